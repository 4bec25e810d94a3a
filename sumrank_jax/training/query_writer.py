"""Generate synthetic queries: a language model writes one for each sampled passage of a corpus."""

import heapq
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from pydantic import PositiveInt

from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.store import Store
from sumrank_jax.data.records import Document
from sumrank_jax.data.sentences import block_spans
from sumrank_jax.generation.base import LanguageModel, Request
from sumrank_jax.rank.options import WithModel
from sumrank_jax.rank.template import Template, fit
from sumrank_jax.training import hosts
from sumrank_jax.training.datasets import PAIRS_AT_ONCE, in_batches

_TOKENS_PER_WORD = 8  # a limit, since one "word" can be a page of digits
_PREAMBLE = re.compile(r"^(?:\d+[.)]|[-*]|\**(?:question|query|q)\**:\**)\s*", re.IGNORECASE)


class QueryPrompt(Template):
    required: ClassVar = ("passage",)

    template: str = "Passage: {passage}\n\nWrite one short question that this passage answers. Write only the question."


class WriterSettings(WithModel):
    prompt: QueryPrompt = QueryPrompt()
    passage_words: PositiveInt = 60  # the most in a passage
    max_tokens: PositiveInt = 48

    def build(self) -> "Writer":
        return Writer(self.model.build(), self)


@dataclass(frozen=True)
class Writer:
    model: LanguageModel
    settings: WriterSettings

    @property
    def fingerprint(self) -> str:
        return self.settings.fingerprint(self.model, "query writer")

    def write(self, passages: Sequence[str]) -> list[str]:
        settings, tokenizer = self.settings, self.model.tokenizer
        room = self.model.context_length - settings.max_tokens

        def encode(texts: list[str]) -> list[int]:
            return settings.prompt.encode(tokenizer, passage=texts[0])

        prompts = [
            fit(tokenizer, encode, [text], _TOKENS_PER_WORD * settings.passage_words, room)[0] for text in passages
        ]
        completions = self.model.generate([Request(prompt, settings.max_tokens) for prompt in prompts])
        return [_query_in(tokenizer.decode(completion.tokens)) for completion in completions]


@dataclass(frozen=True)
class Written:
    query: str
    document: str  # its id
    span: dict[str, int]  # the passage's "start" and "end"


def write_queries(writer: Writer, corpus: Iterable[Document], count: int, store: Store[str]) -> dict[str, Written]:
    """Generated queries by their new ids. Those that are empty, repeated or copied from their passage are dropped."""
    passages = _sample(corpus, writer.settings.passage_words, count)

    def write(texts: Sequence[str]) -> list[str]:
        return store.compute(
            texts,
            lambda text: fingerprint(writer.fingerprint, text),
            lambda new: hosts.share(writer.write, new),
        )

    queries = in_batches("writing queries", [text for text, *_ in passages], PAIRS_AT_ONCE // 4, write)
    distinct = {
        query.casefold(): Written(query, id, {"start": start, "end": end})
        for query, (text, id, start, end) in zip(queries, passages, strict=True)
        if query.casefold() not in " ".join(text.casefold().split())
    }
    return {f"written-{number}": each for number, each in enumerate(distinct.values())}


def _sample(corpus: Iterable[Document], words: int, count: int) -> list[tuple[str, str, int, int]]:
    """Sample passages as (text, document id, start, end). A larger `count` gives a superset."""

    passages = (
        (document.text[start:end], document.id, start, end)
        for document in corpus
        for start, end in block_spans(document.text, words)
    )
    return heapq.nsmallest(count, passages, key=fingerprint)


def _query_in(text: str) -> str:
    """Extract the first question, or else the first line, without its number, label or quotation marks."""
    lines = [_PREAMBLE.sub("", line.strip()).strip('"* ') for line in text.splitlines() if line.strip()]
    return next((line[: line.index("?") + 1] for line in lines if "?" in line), lines[0] if lines else "")
