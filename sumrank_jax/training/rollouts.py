"""GRPO's groups: sample them from the live policy, and learn from them once they have rewards."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sumrank_jax.generation.base import Completion, LanguageModel, Request, Tokens
from sumrank_jax.model.packing import Family
from sumrank_jax.training.losses import Average, Loss, advantages, token_weights
from sumrank_jax.training.trainer import PerToken, Trainer


@dataclass(frozen=True)
class Group:
    request: Request
    rollouts: Sequence[Completion]

    @cached_property
    def family(self) -> Family:
        """The rollouts' sampled token ids, as continuations of their shared prompt."""
        return constrained(self.request, [rollout.tokens for rollout in self.rollouts])


def constrained(request: Request, continuations: Sequence[Tokens]) -> Family:
    """Continuations of a request, with the allowed tokens at each position, over which the loss renormalises."""
    if (constraint := request.constraint) is None:
        return Family(request.prompt, continuations)
    allowed = [[constraint(tokens[:place]) for place in range(len(tokens))] for tokens in continuations]
    return Family(request.prompt, continuations, allowed)


def free_tokens(family: Family) -> list[np.ndarray]:
    """For each continuation, which of its tokens the policy chose. The constraint forced the others."""
    if not family.allowed:
        return [np.ones(len(tokens), bool) for tokens in family.continuations]
    return [np.array([len(ids) > 1 for ids in allowed], bool) for allowed in family.allowed]


def weights_of(families: Sequence[Family], average: Average, max_tokens: int = 1) -> list[list[np.ndarray]]:
    """`token_weights` over the free tokens, and 0 for the forced ones."""
    masks = [free_tokens(family) for family in families]
    shares = iter(token_weights([int(mask.sum()) for own in masks for mask in own], average, max_tokens))

    def spread(mask: np.ndarray) -> np.ndarray:
        weights = np.zeros(len(mask))
        weights[mask] = next(shares)
        return weights

    return [list(map(spread, own)) for own in masks]


def roll_out(model: LanguageModel, requests: Sequence[Request], size: int) -> list[Group]:
    """A group of `size` samples for each request. Their seeds are derived from the request's."""
    copies = [replace(request, seed=request.seed * size + member) for request in requests for member in range(size)]
    rollouts = itertools.batched(model.generate(copies), size)
    return [Group(request, group) for request, group in zip(requests, rollouts, strict=True)]


def sampled_logprobs(groups: Sequence[Group]) -> PerToken:
    return [[np.array(rollout.logprobs or ()) for rollout in group.rollouts] for group in groups]


def reinforce(
    trainer: Trainer,
    loss: Loss,
    average: Average,
    groups: Sequence[Group],
    rewards: Sequence[Sequence[float]],
    reference: PerToken,
    scale_rewards: bool = True,
) -> dict[str, float]:
    """One policy-gradient update. The old policy's log-probabilities are those that the sampler returned."""
    families, ids = [group.family for group in groups], itertools.count(1)
    return trainer.update(
        loss,
        families,
        weight=weights_of(families, average, groups[0].request.max_tokens),
        old=sampled_logprobs(groups),
        reference=reference,
        advantage=[list(advantages(group, scale_rewards)) for group in rewards],
        sequence=[[np.array(next(ids)) for _ in group.rollouts] for group in groups],
    )
