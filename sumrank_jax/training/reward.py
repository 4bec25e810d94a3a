"""SumRank's reward: the nDCG@10 of a list in which one summary is the policy's.

target     summary          reward
positive   any              R
negative   a refusal        1
negative   not a refusal    R - penalty
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import NonNegativeFloat

from sumrank_jax.core.settings import Settings
from sumrank_jax.data.blocks import terms
from sumrank_jax.rank.base import Passages
from sumrank_jax.summarize.refusal import REFUSAL, is_bare_refusal, mentions_refusal

CUTOFF = 10


type Orders = Sequence[Sequence[int] | None]  # the ranker's order for each trial, or None where no term needs it


class Term(Settings):
    """One part of a reward, which is the weighted sum of its terms."""

    kind: str
    weight: float = 1.0
    name: str | None = None  # its name in the metrics; by default, its kind

    @property
    def label(self) -> str:
        return self.name or self.kind.rpartition(":")[2]

    @property
    def uses_ranker(self) -> bool:
        return False

    def needs_order(self, trial: "Trial") -> bool:
        return self.uses_ranker

    @abstractmethod
    def scores(self, trials: Sequence["Trial"], orders: Orders) -> list[float]: ...


class RewardRules(Term):
    kind: Literal["rank"] = "rank"
    penalty: NonNegativeFloat = 0.25
    # The rest is not in the paper.
    refused_positive_is_last: bool = True  # rank a positive last if its summary is a refusal or empty
    only_bare_refusals: bool = True  # a refusal with other text around it doesn't earn 1
    # Subtracted, times the share of the summary's words that aren't in its document.
    support_weight: NonNegativeFloat = 0.0

    @property
    def uses_ranker(self) -> bool:
        return True

    def needs_order(self, trial: "Trial") -> bool:
        return needs_ranking(trial, self)

    def scores(self, trials: Sequence["Trial"], orders: Orders) -> list[float]:
        return [reward(trial, order, self) for trial, order in zip(trials, orders, strict=True)]


@dataclass(frozen=True)
class Trial:
    """A summary of document `target`, to be ranked among the other documents' `background` summaries."""

    query: str
    background: Sequence[str]
    grades: Sequence[int]
    target: int
    document: str
    summary: str
    tokens: int = 0  # of the summary, with its stop token
    max_tokens: int = 0
    holds_evidence: bool | None = None  # None where the document has no marked evidence
    quoted: bool = False  # the summaries are quotes, so one that happens to contain the refusal's words isn't a refusal

    @property
    def positive(self) -> bool:
        return self.grades[self.target] >= 1

    def refuses(self, summary: str) -> bool:
        return summary == REFUSAL if self.quoted else mentions_refusal(summary)

    def passages(self) -> Passages:
        """The whole list to rank.

        Text around a refusal is removed, so that one summary can't both refuse and rank well.
        """
        texts = [*self.background[: self.target], self.summary, *self.background[self.target + 1 :]]
        return self.query, tuple(REFUSAL if self.refuses(text) else text for text in texts)


def ndcg(grades: Sequence[int], order: Sequence[int]) -> float:
    """With trec_eval's linear gain, normalised by the ideal order of this list alone."""

    def dcg(ranked: Sequence[int]) -> float:
        return sum(max(grade, 0) / math.log2(rank + 2) for rank, grade in enumerate(ranked[:CUTOFF]))

    ideal = dcg(sorted(grades, reverse=True))
    return dcg([grades[index] for index in order]) / ideal if ideal else 0.0


def needs_ranking(trial: Trial, rules: RewardRules) -> bool:
    refused = trial.refuses(trial.summary) and (is_bare_refusal(trial.summary) or not rules.only_bare_refusals)
    return trial.positive or not refused


def reward(trial: Trial, order: Sequence[int] | None, rules: RewardRules) -> float:
    """`order` is the ranker's order of `trial.passages()`, or None if `needs_ranking` is false."""
    if not needs_ranking(trial, rules):
        return 1.0
    assert order is not None
    said_nothing = trial.refuses(trial.summary) or not trial.summary.strip()
    if trial.positive and said_nothing and rules.refused_positive_is_last:
        order = [*(index for index in order if index != trial.target), trial.target]
    earned = ndcg(trial.grades, order) - (0 if trial.positive else rules.penalty)
    if rules.support_weight:
        earned -= rules.support_weight * (1 if said_nothing else 1 - support(trial.summary, trial.document))
    return earned


def support(summary: str, document: str) -> float:
    """The share of the summary's content words that the document has."""
    words, known = terms(summary), set(terms(document))
    return sum(word in known for word in words) / len(words) if words else 0.0
