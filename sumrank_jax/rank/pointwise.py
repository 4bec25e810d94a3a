"""Rank by scoring each passage on its own: whole, or by the best of its blocks (MaxP)."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.settings import Settings
from sumrank_jax.data.blocks import BLOCK_WORDS, best_first, match_scores
from sumrank_jax.rank.base import Order, Passages
from sumrank_jax.rank.simple import BlockMatching, matched_blocks


class Scorer(Protocol):
    @property
    def fingerprint(self) -> str: ...

    @property
    def gives_log_odds(self) -> bool:
        """Whether a score is the log-odds of relevance, and so means the same for every query."""

    def score(self, pairs: Sequence[tuple[str, str]]) -> Sequence[float]:
        """For each (query, text). Higher is better."""

    def can_read(self, text: str) -> bool:
        return True


class PointwiseOptions(Settings):
    blocks: PositiveInt | None = None  # score this many of a passage's best-matching blocks; by default, its head
    block_words: PositiveInt = BLOCK_WORDS
    match_weight: NonNegativeFloat = 0.0  # of block matching's score in 0..1, added to the model's
    softness: NonNegativeFloat = 0.0  # 0 takes the best block's score; more is a log-sum-exp at that temperature


@dataclass(frozen=True)
class PointwiseRanker:
    """A list that the scorer can't read is ordered by block matching."""

    scorer: Scorer
    options: PointwiseOptions

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.scorer.fingerprint, self.options.model_dump(include=set(PointwiseOptions.model_fields)))

    def rank(self, lists: Sequence[Passages]) -> list[Order]:
        texts = [self._texts(query, passages) for query, passages in lists]
        pairs = dict.fromkeys(
            (query, text)
            for (query, _), listed in zip(lists, texts, strict=True)
            for _, text in itertools.chain.from_iterable(listed or ())
        )
        scores = dict(zip(pairs, self.scorer.score(list(pairs)), strict=True))
        matching = BlockMatching(block_words=self.options.block_words)
        return [
            self._order([[(scores[query, text], match, text) for match, text in parts] for parts in listed])
            if listed
            else replace(matching.rank([(query, passages)])[0], unreadable=listed is None)
            for (query, passages), listed in zip(lists, texts, strict=True)
        ]

    def _texts(self, query: str, passages: Sequence[str]) -> list[list[tuple[float, str]]] | None:
        """What to score of each passage, with its match; None if the scorer can't read the query's best matches."""
        if self.options.blocks is None:
            texts = [[pair] for pair in zip(match_scores(query, passages).tolist(), passages, strict=True)]
        else:
            texts = [
                parts[: self.options.blocks] for parts in matched_blocks(query, passages, self.options.block_words)
            ]
        best = sorted((parts[0] for parts in texts), key=lambda pair: -pair[0])[:3]
        sample = [text[:1000] for match, text in best if match >= best[0][0] / 2]
        return texts if self.scorer.can_read(" ".join([query, *sample])) else None

    def _order(self, passages: list[list[tuple[float, float, str]]]) -> Order:
        """From each passage's (score, match, text) parts."""
        softness, scores, log_odds, excerpts = self.options.softness, [], [], []
        for parts in passages:
            own, matches, texts = zip(*parts, strict=True)
            fused = np.array(own) + self.options.match_weight * np.array(matches)
            scores.append(float(softness * np.logaddexp.reduce(fused / softness) if softness else fused.max()))
            log_odds.append(max(own))
            excerpts.append(texts[fused.argmax()])
        probabilities = np.exp(-np.logaddexp(0, -np.array(log_odds)))
        return Order(
            tuple(best_first(scores)),
            tuple(scores),
            probabilities=tuple(probabilities.tolist()) if self.scorer.gives_log_odds else None,
            excerpts=tuple(excerpts) if self.options.blocks else None,
        )
