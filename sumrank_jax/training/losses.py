"""The objectives of SumRank's stages 1 and 3 (Feng, Liu and Dou, arXiv 2603.24204), and GRPO's variants.

Each loss is a sum over tokens of a weight times a term. The weights come from the whole batch (`token_weights`), so
micro-batches simply add up, and padding, whose weight is 0, changes nothing.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sumrank_jax.core.errors import RecipeError
from sumrank_jax.core.own import OwnPart

type Average = Literal["sequence", "token", "constant"]
type Ratio = Literal["token", "sequence"]
type Terms = dict[str, Array]  # "loss", and other weighted sums to log as metrics

_MAX_LOG_RATIO = 20.0
_MAX_KL = 10.0


class Loss(Protocol):
    """Hashable, since it is compiled into the step."""

    @property
    def temperature(self) -> float:
        """The temperature at which the log-probabilities are computed."""

    @property
    def __call__(self) -> Callable[..., Terms]:
        """Takes the log-probabilities, [rows, tokens], and named columns of that shape."""


def token_weights(lengths: Sequence[int], average: Average, max_tokens: int = 1) -> list[np.ndarray]:
    """Each token's share of the loss.

    sequence   the mean over a sequence's tokens, and then over sequences
    token      one mean over all tokens (DAPO)
    constant   a sequence's sum over `max_tokens`, and then the mean over sequences (Dr. GRPO)
    """
    sequences, tokens = sum(length > 0 for length in lengths), sum(lengths)
    return [
        np.ones(length) / {"sequence": length * sequences, "token": tokens, "constant": max_tokens * sequences}[average]
        for length in lengths
    ]


def advantages(rewards: Sequence[float], scale: bool = True) -> np.ndarray:
    """A_i = (r_i - mean(r)) / std(r), within one group. Dr. GRPO doesn't `scale` by std(r)."""
    r = np.asarray(rewards, np.float64)
    if r.min() == r.max():  # or the mean's rounding error would be divided by almost zero
        return np.zeros(len(r))
    return (r - r.mean()) / (r.std(ddof=1) + 1e-6 if scale else 1)


def kl_estimate(logprobs: Array, reference: Array) -> Array:
    """The k3 estimator of KL(policy || reference), at tokens that the policy sampled."""
    log_ratio = jnp.clip(reference - logprobs, -_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    return jnp.minimum(jnp.expm1(log_ratio) - log_ratio, _MAX_KL)


def sequence_mean(values: Array, sequence: Array, weight: Array) -> Array:
    """For each token, the mean of `values` over its sequence, leaving out tokens whose `weight` is 0.

    A sequence is a run of equal ids in a row of `sequence`.
    """

    def of_row(values: Array, ids: Array, counted: Array) -> Array:
        run = jnp.cumsum(jnp.diff(ids, prepend=ids[:1]) != 0)
        total, count = (jax.ops.segment_sum(x * counted, run, len(run)) for x in (values, jnp.ones_like(values)))
        return total[run] / jnp.maximum(count[run], 1)

    return jax.vmap(of_row)(values, sequence, weight != 0)


@dataclass(frozen=True)
class CrossEntropy:
    temperature: float = 1.0

    def __call__(self, logprobs: Array, weight: Array) -> Terms:
        return {"loss": -(weight * logprobs).sum()}


@dataclass(frozen=True)
class Grpo:
    """-J, where J = mean_i mean_t [ min(rho A_i, clip(rho, 1 - epsilon, 1 + epsilon) A_i) - beta KL_it ]."""

    epsilon: float | tuple[float, float]  # or (low, high), for DAPO's clip-higher
    beta: float
    temperature: float = 1.0
    ratio: Ratio = "token"  # in GSPO, rho is the geometric mean of its sequence's ratios

    def __call__(
        self, logprobs: Array, weight: Array, old: Array, reference: Array, advantage: Array, sequence: Any = None
    ) -> Terms:
        log_ratio = logprobs - old if self.ratio == "token" else sequence_mean(logprobs - old, sequence, weight)
        rho = jnp.exp(jnp.clip(log_ratio, -_MAX_LOG_RATIO, _MAX_LOG_RATIO))
        low, high = self.epsilon if isinstance(self.epsilon, tuple) else (self.epsilon, self.epsilon)
        plain, clipped = rho * advantage, jnp.clip(rho, 1 - low, 1 + high) * advantage
        kl = kl_estimate(logprobs, reference)
        objective = jnp.minimum(plain, clipped) - self.beta * kl
        return {
            "loss": -(weight * objective).sum(),
            "kl": (weight * kl).sum(),
            "clip_fraction": (weight * (clipped < plain)).sum(),
        }


class OwnLossSettings(OwnPart):
    def build(self, temperature: float = 1.0) -> "OwnLoss":
        return OwnLoss(self.kind, self.function(), temperature)


@dataclass(frozen=True, eq=False)
class OwnLoss:
    """A user's loss. It gets the columns that its signature names, and returns a scalar or a dict with a "loss"."""

    name: str
    function: Callable[..., Any]
    temperature: float

    def __call__(self, logprobs: Array, **columns: Array) -> Terms:
        signature = inspect.signature(self.function)
        wanted = {name: column for name, column in columns.items() if name in signature.parameters}
        try:
            signature.bind(logprobs, **wanted)
        except TypeError as error:
            raise RecipeError(f"the loss {self.name} gets logprobs, {', '.join(columns)}: {error}") from None
        given = self.function(logprobs, **wanted)
        terms = given if isinstance(given, dict) else {"loss": given}
        if "loss" not in terms or any(term is None or jnp.ndim(term) for term in terms.values()):
            raise RecipeError(f'the loss {self.name} must give a scalar, or a dict of scalars with the key "loss"')
        return terms
