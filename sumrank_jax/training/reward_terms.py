"""A reward as a weighted sum of terms: the paper's, some beyond it, and a user's own."""

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Discriminator, Field, PositiveInt, Tag

from sumrank_jax.core.errors import TrainingError
from sumrank_jax.core.own import OwnPart
from sumrank_jax.training.reward import Orders, RewardRules, Term, Trial


class EvidenceTerm(Term):
    """1 for a summary that holds its document's marked evidence, and otherwise 0."""

    kind: Literal["evidence"] = "evidence"

    def scores(self, trials: Sequence[Trial], orders: Orders) -> list[float]:
        return [float(bool(trial.holds_evidence)) for trial in trials]


class OverlongTerm(Term):
    """DAPO's soft overlong punishment: it falls from 0 to -1 over the last `tokens` tokens of the length limit."""

    kind: Literal["overlong"] = "overlong"
    tokens: PositiveInt

    def scores(self, trials: Sequence[Trial], orders: Orders) -> list[float]:
        return [min((trial.max_tokens - self.tokens - trial.tokens) / self.tokens, 0.0) for trial in trials]


class OwnTerm(OwnPart, Term, extra="allow"):
    """A user's function from trials to rewards. If it has a parameter `orders`, it also gets the ranker's orders."""

    @cached_property
    def _function(self) -> Callable[..., Any]:
        return self.function()

    @cached_property
    def uses_ranker(self) -> bool:
        return "orders" in inspect.signature(self._function).parameters

    def scores(self, trials: Sequence[Trial], orders: Orders) -> list[float]:
        given = self._function(trials, **({"orders": orders} if self.uses_ranker else {}))
        try:
            scores = np.asarray(given, np.float64)
        except (TypeError, ValueError):
            scores = np.array(np.nan)
        if scores.shape != (len(trials),) or not np.isfinite(scores).all():
            raise TrainingError(
                f"the reward {self.kind} must give a finite number for each of {len(trials)} trials, not {given!r:.200}"
            )
        return scores.tolist()


def _kind(term: Any) -> str:
    kind = str(term.get("kind", "rank") if isinstance(term, dict) else getattr(term, "kind", ""))
    return "own" if ":" in kind else kind


AnyTerm = Annotated[
    Annotated[RewardRules, Tag("rank")]
    | Annotated[EvidenceTerm, Tag("evidence")]
    | Annotated[OverlongTerm, Tag("overlong")]
    | Annotated[OwnTerm, Tag("own")],
    Discriminator(
        _kind, custom_error_type="kind", custom_error_message="its kind must be rank, evidence, overlong or module:name"
    ),
]
RewardSettings = Annotated[
    Annotated[AnyTerm, Tag("")] | Annotated[tuple[AnyTerm, ...], Field(min_length=1), Tag("terms")],
    Discriminator(lambda reward: "terms" if isinstance(reward, list | tuple) else ""),
]
