"""The summarizer's prompt: one template for the teacher, SFT, GRPO and inference."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from pydantic import PositiveInt

from sumrank_jax.data.blocks import ranked_blocks, terms
from sumrank_jax.data.questions import Echoes, blanked, query_parts, without_shouting
from sumrank_jax.data.records import Document, ReadDocument
from sumrank_jax.data.sentences import BLOCK_WORDS, GAP, Span, overlapping, quote, split_sentences
from sumrank_jax.model.tokenizer import Tokenizer
from sumrank_jax.rank.template import Template, fit
from sumrank_jax.summarize.base import Pair
from sumrank_jax.summarize.quoting import Choice, Quoting
from sumrank_jax.summarize.refusal import REFUSAL

# The instruction comes first and the document last, so that a list's prompts share the longest possible prefix.
TEMPLATE = f"""\
Summarize what the document says that helps to answer the query. Keep names, numbers and other facts, and add none of \
your own. Write the summary alone, with no introduction or comment.
If nothing in the document helps, write exactly: {REFUSAL}

Query: {{query}}

Document:
{{document}}"""
QUOTING_TEMPLATE = f"""\
Copy the sentences of the document that answer the query, word for word. Write nothing else.
If no sentence helps, write exactly: {REFUSAL}

Query: {{query}}

Document:
{{document}}"""


class PromptSettings(Template):
    required: ClassVar = ("query", "document")

    template: str = TEMPLATE
    document_tokens: PositiveInt = 2048
    reading: Literal["selective", "head"] = "selective"  # which part of a longer document is read
    block_words: PositiveInt = BLOCK_WORDS


@dataclass(frozen=True)
class Offer:
    """A prompt in quoting mode, and the sentences that it lets the model choose from."""

    tokens: list[int]
    text: str  # the part of the document that is in the prompt
    spans: Sequence[Span]  # of the sentences, in the document's text
    quoting: Quoting
    cut: bool

    def nearest(self, summary: str) -> Choice:
        """The sentences that a teacher's summary copies, or else the one that is most like it."""
        wanted = set(terms(summary))
        own = [set(terms(sentence)) for sentence in self.quoting.sentences]
        flat = " ".join(summary.lower().split())
        if copied := [i for i, sentence in enumerate(self.quoting.sentences) if own[i] and sentence.lower() in flat]:
            return tuple(copied)
        return tuple(sorted(range(len(own)), key=lambda i: -len(own[i] & wanted) / max(len(own[i] | wanted), 1))[:1])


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
        """The part of `document` that its prompt contains."""
        return self._fit(query, document)[1]

    def offer(self, query: str, document: Document, max_tokens: int) -> Offer:
        """The quoting prompt: the title and the best whole sentences that fit, by a shortlist's evidence if any."""
        query = without_shouting(" ".join(max(query_parts(query), key=lambda part: part.prior).text.split()))
        budget = min(self.settings.document_tokens, self._room)
        title = self._title(document, budget)
        ranked = self._ranked_sentences(query, document)
        shown = {span: without_shouting(" ".join(document.text[slice(*span)].split())) for span in ranked[:budget]}
        sizes = map(len, self._tokenizer.encode_batch(list(shown.values())))
        chosen = sorted(_that_fit(zip(shown, sizes, strict=True), budget - len(self._tokenizer.encode(title))))
        text = title + "".join(
            (_separator(document.text[before[1] : span[0]]) if before else "") + shown[span]
            for before, span in zip([None, *chosen], chosen, strict=False)
        )

        def encode(texts: list[str]) -> list[int]:
            return self.settings.encode(self._tokenizer, query=query, document=texts[0])

        tokens, _ = fit(self._tokenizer, encode, [text], 2 * budget, self._room)
        read = "".join(document.text[start:end] for start, end in chosen)
        cut = sum(map(str.isalnum, read)) < sum(map(str.isalnum, document.text[: 4 * len(read) + 1000]))
        return Offer(tokens, text, chosen, Quoting(self._tokenizer, [shown[span] for span in chosen], max_tokens), cut)

    def _ranked_sentences(self, query: str, document: Document) -> list[Span]:
        if self.settings.reading == "selective" and isinstance(document, ReadDocument) and document.evidence:
            return [(start, end) for start, end, _ in sorted(document.evidence, key=lambda each: -each.score)]
        text = blanked(document.text, Echoes(query).find(document.text))
        sentences = [span for span in split_sentences(document.text) if text[slice(*span)].strip()]
        if self.settings.reading == "head":
            return sentences
        blocks = ranked_blocks(query, text, self.settings.block_words)
        return list(dict.fromkeys(span for block in blocks for span in overlapping(sentences, *block)))

    def _title(self, document: Document, budget: int) -> str:
        return self._tokenizer.truncate(document.title, budget // 4) + "\n" if document.title else ""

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
        title, gap = self._title(document, budget), len(self._tokenizer.encode(GAP))
        sizes = (
            (block, gap + len(self._tokenizer.encode(document.text[slice(*block)])))
            for block in ranked_blocks(query, document.text, self.settings.block_words)
        )
        chosen = _that_fit(sizes, budget - len(self._tokenizer.encode(title)) + gap)
        return self._tokenizer.truncate(title + quote(document.text, chosen), budget)


def _that_fit(sizes: Iterable[tuple[Span, int]], budget: int) -> list[Span]:
    """The first spans that fit the budget, and at least one."""
    chosen: list[Span] = []
    for span, size in sizes:
        if (budget := budget - size) < 0 and chosen:
            break
        chosen.append(span)
    return chosen


def _separator(between: str) -> str:
    return GAP if between.strip() else "\n" if "\n" in between else " "
