"""GRPO's groups: sample them from the live policy, and learn from them once they have rewards."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sumrank_jax.generation.base import Completion, LanguageModel, Request, Tokens
from sumrank_jax.model.packing import Family
from sumrank_jax.training.losses import Average, Grpo, advantages, token_weights
from sumrank_jax.training.trainer import PerToken, Trainer


@dataclass(frozen=True)
class Group:
    prompt: Tokens
    rollouts: Sequence[Completion]

    @property
    def family(self) -> Family:
        """The sampled ids themselves, under one copy of the prompt."""
        return Family(self.prompt, [rollout.tokens for rollout in self.rollouts])


def roll_out(model: LanguageModel, requests: Sequence[Request], size: int) -> list[Group]:
    """`size` samples for each request, whose seeds follow from its own."""
    copies = [replace(request, seed=request.seed * size + member) for request in requests for member in range(size)]
    rollouts = itertools.batched(model.generate(copies), size)
    return [Group(request.prompt, group) for request, group in zip(requests, rollouts, strict=True)]


def reinforce(
    trainer: Trainer,
    loss: Grpo,
    average: Average,
    groups: Sequence[Group],
    rewards: Sequence[Sequence[float]],
    reference: PerToken,
) -> dict[str, float]:
    """One update. The old policy's log-probabilities are those of the sampler."""
    weights = iter(token_weights([len(rollout.tokens) for group in groups for rollout in group.rollouts], average))
    return trainer.update(
        loss,
        [group.family for group in groups],
        weight=[[next(weights) for _ in group.rollouts] for group in groups],
        old=[[np.array(rollout.logprobs) for rollout in group.rollouts] for group in groups],
        reference=reference,
        advantage=[list(advantages(group)) for group in rewards],
    )
