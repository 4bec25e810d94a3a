"""Rankers that need no model."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import PositiveInt

from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.settings import Settings
from sumrank_jax.data.blocks import BLOCK_WORDS, best_first, match_scores, split_blocks
from sumrank_jax.rank.base import Order, Passages


class InputOrder(Settings):
    """Leaves every list as it is."""

    kind: Literal["input-order"] = "input-order"

    def build(self) -> Self:
        return self

    @property
    def fingerprint(self) -> str:
        return fingerprint(self)

    def rank(self, lists: Sequence[Passages]) -> list[Order]:
        return [Order(tuple(range(len(passages)))) for _, passages in lists]


class BlockMatching(Settings):
    """Orders passages by the BM25 score of their best block. It reads any language."""

    kind: Literal["block-matching"] = "block-matching"
    block_words: PositiveInt = BLOCK_WORDS

    def build(self) -> Self:
        return self

    @property
    def fingerprint(self) -> str:
        return fingerprint(self)

    def rank(self, lists: Sequence[Passages]) -> list[Order]:
        orders = []
        for query, passages in lists:
            best = [blocks[0] for blocks in matched_blocks(query, passages, self.block_words)]
            scores, excerpts = tuple(score for score, _ in best), tuple(block for _, block in best)
            orders.append(Order(tuple(best_first(scores)), scores, probabilities=scores, excerpts=excerpts))
        return orders


def matched_blocks(query: str, passages: Sequence[str], words: int) -> list[list[tuple[float, str]]]:
    """Each passage's blocks with their match in 0..1, best first. The whole list decides which terms are rare."""
    split = [split_blocks(passage, words) or [""] for passage in passages]
    scores = iter(match_scores(query, [block for blocks in split for block in blocks]).tolist())
    return [sorted(((next(scores), block) for block in blocks), key=lambda pair: -pair[0]) for blocks in split]
