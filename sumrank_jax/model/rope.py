"""Rotary position embeddings, with Llama 3's and YaRN's (arXiv 2309.00071) scaling for longer contexts."""

import math
from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

ROPE_TYPES = ("default", "llama3", "yarn")

type Angles = tuple[Array, Array]  # the cosines and sines that rotate queries and keys


@dataclass(frozen=True)
class Rope:
    theta: float
    scales: tuple[float, ...]  # the factor on each frequency
    amplitude: float = 1.0  # the factor on queries and keys

    @classmethod
    def of(cls, parameters: dict[str, Any], head_size: int) -> Self:
        """From the keys of a config.json. Both scalings divide low frequencies by `factor`, and keep high ones."""
        theta, kind, pairs = float(parameters.get("rope_theta", 10_000)), rope_type(parameters), head_size // 2
        if kind == "default":
            return cls(theta, (1.0,) * pairs)
        trained_length = parameters.get("original_max_position_embeddings") or parameters["max_position_embeddings"]
        factor = parameters["factor"] or parameters["max_position_embeddings"] / trained_length
        # Each pair's full rotations over the trained length.
        turns = trained_length * theta ** (-np.arange(pairs) / pairs) / (2 * math.pi)
        if kind == "llama3":
            limits = parameters["low_freq_factor"], parameters["high_freq_factor"]
            return cls(theta, tuple(np.interp(turns, limits, (1 / factor, 1)).tolist()))

        # YaRN's ramp is linear in the pair's index, between the pairs that make `fast` and `slow` rotations.
        fast, slow = parameters.get("beta_fast") or 32, parameters.get("beta_slow") or 1
        first, last = (pairs * math.log(turns[0] / count, theta) for count in (fast, slow))
        if parameters.get("truncate", True):
            first, last = math.floor(first), math.ceil(last)
        first, last = max(first, 0), min(last, head_size - 1)
        scales = np.interp(np.arange(pairs), (first, max(last, first + 0.001)), (1, 1 / factor))
        return cls(theta, tuple(scales.tolist()), parameters.get("attention_factor") or _amplitude(parameters, factor))

    def angles(self, positions: Array) -> Angles:
        pairs = len(self.scales)
        turns = positions[..., None, None] * (self.theta ** (-jnp.arange(pairs) / pairs) * jnp.array(self.scales))
        return self.amplitude * jnp.cos(turns), self.amplitude * jnp.sin(turns)


def rope_type(parameters: dict[str, Any]) -> str:
    return parameters.get("rope_type", parameters.get("type", "default"))


def rotate(x: Array, cos: Array, sin: Array) -> Array:
    first, second = jnp.split(x, 2, -1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def _amplitude(parameters: dict[str, Any], factor: float) -> float:
    growth, above, below = 0.1 * math.log(max(factor, 1)), parameters.get("mscale"), parameters.get("mscale_all_dim")
    return (1 + above * growth) / (1 + below * growth) if above and below else 1 + growth
