"""Rank by scoring each passage on its own: whole, or by the best of its blocks (MaxP)."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.progress import progress
from sumrank_jax.core.settings import Settings
from sumrank_jax.data.blocks import best_first
from sumrank_jax.data.questions import Part, query_parts
from sumrank_jax.data.records import Evidence
from sumrank_jax.data.sentences import BLOCK_WORDS, Span
from sumrank_jax.rank.base import Order, Passages, Reading
from sumrank_jax.rank.matching import Block, Match, Matched, match_passages

# If no model knows a block's language, its normalized BM25 score is mapped linearly onto this range of log-odds.
_UNREAD_LOG_ODDS = (-11.0, 9.0)
_LONG_BLOCKS = 5  # `long_passages` counts the passages with at least this many blocks
_BLOCKS_AT_ONCE = 1024  # bounds the tokens in memory, and how long a server's other requests wait
_BLOCK_WEIGHT = 0.5  # a sentence's score is a reader's logit for it, plus this much of its block's score


class Verdict(NamedTuple):
    score: float
    sentences: Sequence[float] | None = None  # a reader's logit for each


_UNREAD = Verdict(_UNREAD_LOG_ODDS[0])


class Scorer:
    """A model that scores a text for a query."""

    gives_log_odds: bool  # whether scores are log-odds of relevance, and so comparable across queries
    reads_long_queries = True

    @property
    def fingerprint(self) -> str:
        raise NotImplementedError

    def score(self, pairs: Sequence[tuple[str, str]]) -> Sequence[float]:
        """A score for each (query, text) pair. Higher is better."""
        raise NotImplementedError

    def read(self, blocks: Sequence[Block]) -> list[Verdict]:
        return [Verdict(float(score)) for score in self.score([(block.query, block.text) for block in blocks])]

    def reader_of(self, query: str, text: str) -> "Scorer | None":
        """The scorer that knows the language of the query and the text, or None if none does."""
        return self

    def quotes(self, passage: str, evidence: Sequence[Evidence]) -> list[Span]:
        """The sentences to show: those of the best block."""
        best = max(sentence.score for sentence in evidence)
        tied = [sentence for sentence in evidence if sentence.score == best]
        return [(sentence.start, sentence.end) for sentence in tied]


class Reread(Settings):
    """A further round of scoring, which reads more blocks of the passages that could still rank at the top."""

    blocks: PositiveInt  # per passage, including those already read
    within: NonNegativeFloat  # a passage is reread if its score so far is within this of the best
    above: float = math.inf  # or if its score is at least this
    top: PositiveInt | None = None  # at most this many are reread

    def choose(self, passages: Sequence["_Passage"]) -> list["_Passage"]:
        ranked = sorted(passages, key=lambda each: (-each.score, each.matched.text))[: self.top]
        return [each for each in ranked if each.score >= min(ranked[0].score - self.within, self.above)]


class PointwiseOptions(Settings):
    blocks: PositiveInt | None = None  # score this many of a passage's best-matching blocks; by default, its head
    block_words: PositiveInt = BLOCK_WORDS
    match_weight: NonNegativeFloat = 0.0  # the weight of the BM25 score (in 0..1) that is added to the model's
    softness: NonNegativeFloat = 0.0  # 0 takes the best block's score; more is a log-sum-exp at that temperature
    reread: tuple[Reread, ...] = ()
    # Of the long passages, the model scores only this many with the best BM25 match.
    long_passages: PositiveInt | None = None
    # A passage's probability is the sigmoid of (score - midpoint) / spread.
    midpoint: float = 0.0
    spread: PositiveFloat = 1.0


# Left out of the fingerprint at their defaults, so that stored results stay valid.
_LATER_OPTIONS = {"reread", "long_passages", "midpoint", "spread"}


@dataclass
class _Passage:
    matched: Matched
    scorer: Scorer | None
    matches: list[Match]
    block_scores: list[float] = field(default_factory=list)  # one for each match
    score: float = 0.0


@dataclass(frozen=True)
class PointwiseRanker:
    scorer: Scorer
    options: PointwiseOptions

    @property
    def fingerprint(self) -> str:
        options = self.options.model_dump(include=PointwiseOptions.model_fields.keys() - _LATER_OPTIONS)
        later = self.options.model_dump(include=_LATER_OPTIONS, exclude_defaults=True)
        return fingerprint(self.scorer.fingerprint, options | later)

    def rank(self, lists: Sequence[Passages]) -> list[Order]:
        found, verdicts = [self._passages(*listed) for listed in lists], dict[Block, Verdict]()
        _read([passage for passages in found for passage in self._worth_reading(passages)], verdicts)
        self._score(itertools.chain(*found), verdicts)
        for reread in self.options.reread if self.options.blocks else ():
            chosen = [passage for passages in found for passage in reread.choose(passages)]
            for passage in chosen:
                passage.matches = max(passage.matches, passage.matched.best(reread.blocks), key=len)
            _read(chosen, verdicts)
            self._score(chosen, verdicts)
        return [self._order(passages, verdicts) for passages in found]

    def _passages(self, query: str, texts: Sequence[str]) -> list[_Passage]:
        """Each passage with the blocks for the first round. If those are half of it, it gets every round's at once."""
        parts = [Part(query)] if self.scorer.reads_long_queries else query_parts(query)
        first, passages = self.options.blocks or 1, []
        most = max([first, *(reread.blocks for reread in self.options.reread)])
        for matched in match_passages(parts, texts, self.options.blocks and self.options.block_words):
            matches = matched.best(most if len(matched.blocks) <= 2 * first else first)
            passages.append(_Passage(matched, self.scorer.reader_of(*matches[0].block[:2]), matches))
        return passages

    def _worth_reading(self, passages: list[_Passage]) -> list[_Passage]:
        """Drop all but the `long_passages` long passages that match best by BM25.

        BM25 already decides which blocks of a long passage are read. It says nothing about a passage in another
        language, so those are always kept.
        """
        long = [each for each in passages if len(each.matched.blocks) >= _LONG_BLOCKS and each.scorer is self.scorer]
        long.sort(key=lambda each: (-max(match.share for match in each.matches), each.matched.text))
        skipped = set(map(id, long[self.options.long_passages or len(long) :]))
        return [each for each in passages if id(each) not in skipped]

    def _score(self, passages: Iterable[_Passage], verdicts: dict[Block, Verdict]) -> None:
        (least, most), softness = _UNREAD_LOG_ODDS, self.options.softness
        for passage in passages:
            weight = self.options.match_weight if passage.scorer else most - least
            passage.block_scores = scores = [
                verdicts.get(match.block, _UNREAD).score + weight * match.share + match.prior
                for match in passage.matches
            ]
            passage.score = best = max(scores)
            if softness and passage.scorer and math.isfinite(best):
                passage.score += softness * math.log(sum(math.exp((score - best) / softness) for score in scores))

    def _order(self, passages: list[_Passage], verdicts: dict[Block, Verdict]) -> Order:
        scores = [passage.score for passage in passages]
        indices, focus = best_first(scores), None
        if passages and len((best := passages[indices[0]]).matched.parts) > 1:
            focus = best.matches[best_first(best.block_scores)[0]].block.query
        log_odds = (np.array(scores) - self.options.midpoint) / self.options.spread
        return Order(
            tuple(indices),
            tuple(scores),
            probabilities=tuple(np.exp(-np.logaddexp(0, -log_odds)).tolist()) if self.scorer.gives_log_odds else None,
            readings=tuple(self._reading(passage, verdicts) for passage in passages),
            focus=focus,
        )

    def _reading(self, passage: _Passage, verdicts: dict[Block, Verdict]) -> Reading:
        """The passage's evidence and quotes. Ties between blocks go to the better BM25 match."""
        scores, scorer = dict[Span, float](), Scorer()
        for place, index in enumerate(best_first(passage.block_scores)):
            match = passage.matches[index]
            if own := verdicts.get(match.block, _UNREAD).sentences:
                scorer = passage.scorer or scorer
            for span, score in zip(match.sentences, own or [0.0] * len(match.sentences), strict=False):
                scores.setdefault(span, _BLOCK_WEIGHT * passage.block_scores[index] + score - 1e-9 * place)
        evidence = tuple(Evidence(*span, score) for span, score in sorted(scores.items()))
        quotes = scorer.quotes(passage.matched.text, evidence) if evidence else ()
        return Reading(evidence, tuple(quotes), unreadable=passage.scorer is not self.scorer)


def _read(passages: Iterable[_Passage], verdicts: dict[Block, Verdict]) -> None:
    """Score the blocks that have no verdict yet. They are sorted, so that input order can't affect rounding."""
    wanted, scorers = defaultdict[int, set[Block]](set), dict[int, Scorer]()
    for passage in passages:
        if passage.scorer is not None:
            scorers[id(passage.scorer)] = passage.scorer
            wanted[id(passage.scorer)].update(match.block for match in passage.matches if match.block not in verdicts)
    for key, scorer in scorers.items():
        with progress("scoring", len(wanted[key]), "block") as bar:
            for blocks in itertools.batched(sorted(wanted[key]), _BLOCKS_AT_ONCE):
                verdicts.update(zip(blocks, scorer.read(blocks), strict=True))
                bar.update(len(blocks))
