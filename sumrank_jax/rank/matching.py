"""Split a list's passages, and find the blocks of each that are worth reading for a query."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sumrank_jax.core.progress import progress
from sumrank_jax.data.blocks import BlockTerms, Split, best_first, bm25, split_text
from sumrank_jax.data.questions import STUFFED, Echoes, Part, blanked
from sumrank_jax.data.sentences import Span, overlapping

_PARTS_READ = 3  # how many parts of a long query each passage is scored against
_UNSPLIT = Split((), (), BlockTerms.of([]))


class Block(NamedTuple):
    """One model input: a query (or a part of one), and a piece of a passage with the query's echoes blanked out."""

    query: str
    text: str
    sentences: tuple[Span, ...] = ()  # in `text`


class Match(NamedTuple):
    block: Block
    sentences: Sequence[Span]  # the block's sentences, unclipped, as offsets into the passage
    share: float  # the block's BM25 score, as a share of the highest score possible for its query
    prior: float  # the prior of the query part that it was matched against


@dataclass(frozen=True)
class Matched:
    """A passage, with the BM25 score of each of its blocks for each part of the query."""

    parts: Sequence[Part]
    text: str  # without echoes
    sentences: Sequence[Span]
    blocks: Sequence[Span]
    scores: np.ndarray  # [parts, blocks]
    highest: np.ndarray  # [parts]

    def best(self, count: int) -> list[Match]:
        """The `count` best blocks for each of the query parts that match this passage best."""
        return [self._match(part, block) for part in self._parts() for block in best_first(self.scores[part])[:count]]

    def _parts(self) -> list[int]:
        """The query parts to score this passage against.

        Parts that ask for something come first. One place is reserved for a statement, since a request may be only a
        courtesy.
        """
        priors = np.array([part.prior for part in self.parts])
        ranked = best_first(self.scores.max(1) / np.sqrt(self.highest) * np.exp(priors / 8))
        requests, statements = ([i for i in ranked if self.parts[i].is_request == kind] for kind in (True, False))
        return [*requests[: _PARTS_READ - 1], *statements, *requests[_PARTS_READ - 1 :]][:_PARTS_READ]

    def _match(self, part: int, block: int) -> Match:
        (start, end), (query, prior, _) = self.blocks[block], self.parts[part]
        whole = overlapping(self.sentences, start, end)
        within = tuple((max(first, start) - start, min(last, end) - start) for first, last in whole)
        share = float(self.scores[part, block] / self.highest[part])
        return Match(Block(query, self.text[start:end], within), whole, share, prior)


def match_passages(parts: Sequence[Part], passages: Sequence[str], words: int | None) -> list[Matched]:
    """If `words` is None, each passage is a single block. IDF is computed over the whole list."""
    finders = [Echoes(part.text) for part in parts if part.is_request or len(parts) == 1][-8:]
    split, terms = [], []
    with progress("reading", len(passages), "document") as bar:
        for passage in passages:
            sentences, blocks, own = split_text(passage, words) if words else _UNSPLIT
            shown = matched = passage
            for finder in finders:
                if echoes := finder.find(shown):
                    shown = blanked(shown, echoes)
                    # An echo may be a heading above the answer, so BM25 still sees it, unless there are many.
                    matched = blanked(matched, echoes) if len(echoes) >= STUFFED else matched
            if shown is not passage:  # a sentence that is mostly an echo isn't quoted
                sentences = [
                    s for s in sentences if 2 * len(shown[slice(*s)].split()) > len(passage[slice(*s)].split())
                ]
            if matched is not passage or not blocks:
                blocks = blocks or [(0, len(passage))]
                own = BlockTerms.of(matched[start:end] for start, end in blocks)
            split.append((shown, sentences, blocks))
            terms.append(own)
            bar.update()
    scores, highest = bm25([part.text for part in parts], terms)
    ends = np.cumsum([len(blocks) for *_, blocks in split], dtype=int)
    return [Matched(parts, *each, own, highest) for each, own in zip(split, np.split(scores, ends, 1), strict=False)]
