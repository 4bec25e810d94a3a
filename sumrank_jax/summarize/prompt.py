"""The summarizer's prompt: one template for the teacher, SFT, GRPO and inference."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from pydantic import PositiveInt

from sumrank_jax.data.blocks import BLOCK_WORDS, GAP, best_first, excerpt, match_scores, split_blocks
from sumrank_jax.data.records import Document
from sumrank_jax.model.tokenizer import Tokenizer
from sumrank_jax.rank.template import Template, fit
from sumrank_jax.summarize.base import Pair
from sumrank_jax.summarize.refusal import REFUSAL

# The instruction comes first and the document last, so that a list's prompts share all that they can.
TEMPLATE = f"""\
Summarize what the document says that helps to answer the query. Keep names, numbers and other facts, and add none of \
your own. Write the summary alone, with no introduction or comment.
If nothing in the document helps, write exactly: {REFUSAL}

Query: {{query}}

Document:
{{document}}"""


class PromptSettings(Template):
    required: ClassVar = ("query", "document")

    template: str = TEMPLATE
    document_tokens: PositiveInt = 2048
    reading: Literal["selective", "head"] = "selective"  # what is read of a document that is longer
    block_words: PositiveInt = BLOCK_WORDS


class Prompt:
    """Makes prompts of at most `room` tokens: the model's context, less the longest summary."""

    def __init__(self, settings: PromptSettings, tokenizer: Tokenizer, room: int) -> None:
        self.settings, self._tokenizer, self._room = settings, tokenizer, room
        self.cut = 0  # documents that were read only in part, so far

    def encode(self, pairs: Sequence[Pair]) -> list[list[int]]:
        return [self.encode_pair(query, document)[0] for query, document in pairs]

    def encode_pair(self, query: str, document: Document) -> tuple[list[int], bool]:
        """The prompt, and whether it holds only a part of the document."""
        tokens, text = self._fit(query, document)
        cut = text != document.content
        self.cut += cut
        return tokens, cut

    def read(self, query: str, document: Document) -> str:
        """What the prompt holds of `document`."""
        return self._fit(query, document)[1]

    def _fit(self, query: str, document: Document) -> tuple[list[int], str]:
        def encode(texts: list[str]) -> list[int]:
            return self.settings.encode(self._tokenizer, query=query, document=texts[0])

        def shorten(content: str, budget: int) -> str:
            head = self._tokenizer.truncate(content, budget)
            return head if head == content or self.settings.reading == "head" else self._select(query, document, budget)

        budget = self.settings.document_tokens
        tokens, [text] = fit(self._tokenizer, encode, [document.content], budget, self._room, shorten)
        return tokens, text

    def _select(self, query: str, document: Document, budget: int) -> str:
        """The title, and as many of the best blocks as fit, in document order."""
        title = self._tokenizer.truncate(document.title, budget // 4) + "\n" if document.title else ""
        blocks = split_blocks(document.text, self.settings.block_words)
        gap = len(self._tokenizer.encode(GAP))
        left = budget - len(self._tokenizer.encode(title)) + gap
        chosen: list[int] = []
        for index in best_first(match_scores(query, blocks)):
            left -= gap + len(self._tokenizer.encode(blocks[index]))
            if left < 0 and chosen:
                break
            chosen.append(index)
        return self._tokenizer.truncate(title + excerpt(blocks, chosen), budget)
