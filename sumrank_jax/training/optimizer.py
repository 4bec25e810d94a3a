"""AdamW with clipping and a learning-rate schedule."""

import math
from typing import Any, Literal

import jax
import optax
from jax import Array
from pydantic import Field, NonNegativeFloat, PositiveFloat

from sumrank_jax.core.settings import Settings

type Moments = optax.ScaleByAdamState


class OptimizerSettings(Settings):
    learning_rate: PositiveFloat = 1e-5
    schedule: Literal["constant", "cosine"] = "constant"
    warmup: float = Field(0.0, ge=0, lt=1)  # the share of all updates
    weight_decay: NonNegativeFloat = 0.01
    max_norm: PositiveFloat = 1.0  # of the gradient

    def rate(self, update: int, updates: int) -> float:
        """The learning rate of update number `update`, counted from 0. It is never 0."""
        rising = int(self.warmup * updates)
        if update < rising:
            return self.learning_rate * (update + 1) / rising
        if self.schedule == "constant":
            return self.learning_rate
        return self.learning_rate * (1 + math.cos(math.pi * (update - rising) / (updates - rising))) / 2

    def apply(self, weights: Any, moments: Moments, gradients: Any, rate: Array) -> tuple[Any, Moments]:
        clipped, _ = optax.clip_by_global_norm(self.max_norm).update(gradients, optax.EmptyState())
        directions, moments = optax.scale_by_adam().update(clipped, moments)
        return jax.tree.map(lambda w, d: w - rate * (d + self.weight_decay * w), weights, directions), moments
