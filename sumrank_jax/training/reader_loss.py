"""The reader's objective for one query: find the evidence, rank its block first, and keep the cross-encoder's scale."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sumrank_jax.training.losses import Terms


class Targets(NamedTuple):
    """The labels of one query's blocks. The first block holds evidence."""

    candidate: Any  # [blocks, tokens]: the tokens of the relevant document's text
    marked: Any  # [blocks, tokens]: those of them that are evidence
    negative: Any  # [blocks]: the blocks of other documents
    offset: Any  # [blocks]: the lexical match term that is added to each block's score
    anchored: Any  # [blocks]: those whose log-odds should stay close to the base cross-encoder's


@dataclass(frozen=True)
class ReaderLoss:
    rank_weight: float
    anchor_weight: float
    block_weight: float = 0.3  # the weight of a block's score in the logits of its sentences
    temperature: float = 2.0  # of the softmax over blocks, whose log-odds span about 20

    def __call__(self, logits: Array, before: Array, targets: Targets) -> Terms:
        """`logits` is the reader's output, and `before` the cross-encoder's.

        A sentence's logit is the log-sum-exp of its tokens', so a softmax over sentences is one over tokens.
        """
        scores = logits[:, 0] + targets.offset
        tokens = logits + self.block_weight * scores[:, None]
        evidence = jax.nn.logsumexp(tokens, where=targets.candidate) - jax.nn.logsumexp(tokens, where=targets.marked)
        competing = jnp.asarray(targets.negative).at[0].set(True)
        rank = jax.nn.logsumexp(scores / self.temperature, where=competing) - scores[0] / self.temperature
        anchor = jnp.mean(targets.anchored * (logits[:, 0] - before) ** 2)
        loss = evidence + self.rank_weight * rank + self.anchor_weight * anchor
        return {"loss": loss, "evidence_loss": evidence, "rank_loss": rank, "anchor_loss": anchor}
