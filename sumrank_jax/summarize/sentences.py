"""An extractive summary of the sentences that a ranker finds most relevant: a teacher that can't hallucinate."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import PositiveInt

from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.settings import Settings
from sumrank_jax.data.blocks import ranked_blocks, split_text
from sumrank_jax.data.records import Document
from sumrank_jax.data.sentences import Span, count_words, overlapping
from sumrank_jax.rank.base import Ranker, checked_orders
from sumrank_jax.rank.settings import RankerSettings
from sumrank_jax.summarize.base import Pair, Summary

_SHORT_LINE = 40  # characters


class KeySentencesSettings(Settings):
    kind: Literal["key-sentences"] = "key-sentences"
    ranker: RankerSettings
    words: PositiveInt = 40  # the maximum length, which only a one-sentence summary can exceed
    blocks: PositiveInt = 4  # sentences are chosen from this many best-matching blocks
    skip_short_lines: bool = False  # such as a heading, or "Okay." in a transcript

    def build(self) -> "KeySentences":
        return KeySentences(self.ranker.build(), self.words, self.blocks, self.skip_short_lines)


@dataclass(frozen=True)
class KeySentences:
    ranker: Ranker
    words: int
    blocks: int
    skip_short_lines: bool = False

    @property
    def fingerprint(self) -> str:
        return fingerprint("key-sentences", self.ranker.fingerprint, self.words, self.blocks, self.skip_short_lines)

    def summarize(self, pairs: Sequence[Pair]) -> list[Summary]:
        found = [self._sentences(query, document) for query, document in pairs]
        lists = [
            (query, [document.content[start:end] for start, end in spans])
            for (query, document), spans in zip(pairs, found, strict=True)
        ]
        orders = checked_orders(self.ranker, lists, "summarizer's ranker")
        return [
            Summary.of_content(document, [spans[index] for index in self._that_fit(texts, order.indices)])
            for (_, document), spans, (_, texts), order in zip(pairs, found, lists, orders, strict=True)
        ]

    def _sentences(self, query: str, document: Document) -> list[Span]:
        """Candidate sentences, as spans of the document's content. The title is one only if there is no text."""
        content = document.content
        title = document.text_start if document.text.strip() else 0
        every, blocks = split_text(content[title:]).sentences, ranked_blocks(query, content[title:])[: self.blocks]
        spans = sorted({(start + title, end + title) for block in blocks for start, end in overlapping(every, *block)})
        if self.skip_short_lines:
            return [span for span in spans if not _is_short_line(content, *span)] or spans
        return spans

    def _that_fit(self, sentences: list[str], order: Sequence[int]) -> Sequence[int]:
        totals = itertools.accumulate(count_words(sentences[index]) for index in order)
        return order[: max(sum(total <= self.words for total in totals), 1)]


def _is_short_line(text: str, start: int, end: int) -> bool:
    before, after = text[max(start - _SHORT_LINE, 0) : start], text[end : end + _SHORT_LINE]
    return len(before.rpartition("\n")[2]) + end - start + len(after.partition("\n")[0]) < _SHORT_LINE
