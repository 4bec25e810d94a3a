"""The objectives of SumRank's stages 1 and 3 (Feng, Liu and Dou, arXiv 2603.24204).

Each loss is a sum over tokens of a weight times a term. The weights come from the whole batch (`token_weights`), so
micro-batches simply add up, and padding, whose weight is 0, changes nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

type Average = Literal["sequence", "token"]
type Terms = dict[str, Array]  # "loss", and other weighted sums that are worth watching

_MAX_LOG_RATIO = 20.0
_MAX_KL = 10.0


def token_weights(lengths: Sequence[int], average: Average) -> list[np.ndarray]:
    """ "sequence" is the mean over a sequence's tokens and then over sequences; "token" is one mean over all."""
    sequences, tokens = np.count_nonzero(lengths), sum(lengths)
    return [np.ones(length) / (length * sequences if average == "sequence" else tokens) for length in lengths]


def advantages(rewards: Sequence[float]) -> np.ndarray:
    """A_i = (r_i - mean(r)) / std(r), within one group."""
    r = np.asarray(rewards, np.float64)
    if r.min() == r.max():  # rounding in the mean would otherwise be divided by almost nothing
        return np.zeros(len(r))
    return (r - r.mean()) / (r.std(ddof=1) + 1e-6)


def kl_estimate(logprobs: Array, reference: Array) -> Array:
    """The k3 estimator of KL(policy || reference), at tokens that the policy sampled."""
    log_ratio = jnp.clip(reference - logprobs, -_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    return jnp.minimum(jnp.expm1(log_ratio) - log_ratio, _MAX_KL)


@dataclass(frozen=True)
class CrossEntropy:
    temperature: float = 1.0

    def __call__(self, logprobs: Array, weight: Array) -> Terms:
        return {"loss": -(weight * logprobs).sum()}


@dataclass(frozen=True)
class Grpo:
    """-J, where J = mean_i mean_t [ min(rho A_i, clip(rho, 1 - epsilon, 1 + epsilon) A_i) - beta KL_it ]."""

    epsilon: float
    beta: float
    temperature: float = 1.0  # at which all three log-probabilities are taken

    def __call__(self, logprobs: Array, weight: Array, old: Array, reference: Array, advantage: Array) -> Terms:
        rho = jnp.exp(jnp.clip(logprobs - old, -_MAX_LOG_RATIO, _MAX_LOG_RATIO))
        plain, clipped = rho * advantage, jnp.clip(rho, 1 - self.epsilon, 1 + self.epsilon) * advantage
        kl = kl_estimate(logprobs, reference)
        objective = jnp.minimum(plain, clipped) - self.beta * kl
        return {
            "loss": -(weight * objective).sum(),
            "kl": (weight * kl).sum(),
            "clip_fraction": (weight * (clipped < plain)).sum(),
        }
