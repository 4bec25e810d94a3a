"""The reader: a cross-encoder that also scores each sentence of a block, and selects a summary by those scores."""

import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.data.blocks import best_first
from sumrank_jax.data.records import Evidence
from sumrank_jax.data.sentences import Span, count_words
from sumrank_jax.model.reader import Reader
from sumrank_jax.rank.cross_encoder import CrossEncoder, EncoderOptions
from sumrank_jax.rank.matching import Block
from sumrank_jax.rank.pointwise import PointwiseRanker, Verdict

_HEADLESS_WEIGHT = 0.4  # scales a plain cross-encoder's log-odds for a sentence to resemble a sentence head's logit
_WORTH_SPLITTING = -6.0  # without a head, the sentences of a block with lower log-odds aren't scored
_SENTENCE_COST = 8  # words added to each sentence's length, so that fragments aren't chosen just for being short


class ReaderSettings(EncoderOptions):
    kind: Literal["reader"] = "reader"
    model: str = "built-in:reader"
    blocks: PositiveInt = 4
    summary_words: PositiveInt = 80  # the maximum length, which only a one-sentence summary can exceed
    # A sentence is added only if its probability of holding the answer, per word, is at least this.
    min_gain: NonNegativeFloat = 0.001

    def build(self) -> PointwiseRanker:
        return PointwiseRanker(SentenceReader(self), self)


class SentenceReader(CrossEncoder[ReaderSettings]):
    @property
    def fingerprint(self) -> str:
        return fingerprint("reader", super().fingerprint, self.options.summary_words, self.options.min_gain)

    def read(self, blocks: Sequence[Block]) -> list[Verdict]:
        if not isinstance(self.model.network, Reader):
            return self._read_without_head(blocks)
        rows = self.model.tokenizer.pairs([(block.query, pieces(block)) for block in blocks])
        return [
            Verdict(float(logits[0]), _pooled(logits, row.pieces))
            for row, logits in zip(rows, self.model(rows), strict=True)
        ]

    def quotes(self, passage: str, evidence: Sequence[Evidence]) -> list[Span]:
        """The most probable sentence, and then those that add the most probability for their length."""
        scores = np.array([sentence.score for sentence in evidence])
        chances = np.exp(scores - np.logaddexp.reduce(scores))
        texts = [" ".join(passage[start:end].split()) for start, end, _ in evidence]
        words = np.array(list(map(count_words, texts)))
        gains, best = chances / (words + _SENTENCE_COST), int(chances.argmax())
        chosen, room = {texts[best]: best}, self.options.summary_words - words[best]
        for index in best_first(gains):
            if gains[index] >= self.options.min_gain and words[index] <= room and texts[index] not in chosen:
                chosen[texts[index]] = index
                room -= words[index]
        return [evidence[index][:2] for index in sorted(chosen.values())]

    def _read_without_head(self, blocks: Sequence[Block]) -> list[Verdict]:
        """Any cross-encoder can score a sentence on its own, at the cost of a second pass."""
        scores = self.score([(block.query, block.text) for block in blocks])
        split = [block for block, score in zip(blocks, scores, strict=True) if score > _WORTH_SPLITTING]
        pairs = sorted({(block.query, piece.strip()) for block in split for piece in pieces(block)})
        own = dict(zip(pairs, self.score(pairs), strict=True))
        return [
            Verdict(score, [_HEADLESS_WEIGHT * own.get((block.query, piece.strip()), score) for piece in pieces(block)])
            for block, score in zip(blocks, scores, strict=True)
        ]


def pieces(block: Block) -> list[str]:
    """The block's text, cut after each sentence."""
    ends = [0, *(end for _, end in block.sentences[:-1]), len(block.text)]
    return [block.text[start:end] for start, end in itertools.pairwise(ends)]


def _pooled(logits: np.ndarray, starts: Sequence[int]) -> list[float]:
    """The log-sum-exp of each sentence's token logits. A sentence cut off by the model's context gets a low score."""
    totals = np.logaddexp.reduceat(logits, starts).tolist()
    return [total if end > start else -30.0 for total, start, end in zip(totals, starts, starts[1:], strict=False)]
