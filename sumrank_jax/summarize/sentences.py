"""A summary of the sentences that a ranker finds most relevant: a teacher that can't invent."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import PositiveInt

from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.settings import Settings
from sumrank_jax.data.blocks import GAP, best_blocks, split_blocks
from sumrank_jax.rank.base import Ranker
from sumrank_jax.rank.settings import RankerSettings
from sumrank_jax.summarize.base import Pair, Summary

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[.!?][\"'\u2019\u201d)])\s+|(?<=[\u3002\uff01\uff1f])|\n")
_FEWEST_CHARACTERS = 40  # a shorter sentence says too little alone, and joins the next
_SHORT_LINE = re.compile(f"^.{{2,{_FEWEST_CHARACTERS - 1}}}$", re.MULTILINE)  # a GAP's line has one character


class KeySentencesSettings(Settings):
    kind: Literal["key-sentences"] = "key-sentences"
    ranker: RankerSettings
    words: PositiveInt = 40  # the most in a summary
    blocks: PositiveInt = 4  # the best-matching blocks, among whose sentences it chooses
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
        lists = [(query, self._sentences(best_blocks(query, doc.content, self.blocks))) for query, doc in pairs]
        orders = self.ranker.rank(lists)
        return [Summary(self._join(found, order.indices)) for (_, found), order in zip(lists, orders, strict=True)]

    def _sentences(self, text: str) -> list[str]:
        if self.skip_short_lines and split_blocks(kept := _SHORT_LINE.sub("", text)):
            text = kept
        sentences: list[str] = []
        for block in text.split(GAP):
            first = len(sentences)
            for sentence in filter(str.strip, _SENTENCE_END.split(block)):
                if len(sentences) > first and len(sentences[-1]) < _FEWEST_CHARACTERS:
                    sentence = f"{sentences.pop()} {sentence}"
                sentences += split_blocks(sentence, self.words)
        return sentences

    def _join(self, sentences: list[str], order: Sequence[int]) -> str:
        """The best sentences that fit, in the document's order."""
        count = 1
        while (
            count < len(order)
            and len(split_blocks(" ".join(sentences[i] for i in order[: count + 1]), self.words)) == 1
        ):
            count += 1
        return " ".join(sentences[index] for index in sorted(order[:count]))
