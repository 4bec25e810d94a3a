"""SumRank: summarize each document for the query, then rank the summaries."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import overload

from etils import epath
from pydantic import Field

from sumrank_jax.core.errors import BackendError, InputError, RejectionError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.recipes import load_recipe
from sumrank_jax.core.settings import Settings
from sumrank_jax.data.records import Document
from sumrank_jax.rank.base import Order, Ranker
from sumrank_jax.rank.settings import RankerSettings
from sumrank_jax.summarize.base import Summarizer, Summary
from sumrank_jax.summarize.extractive import BestBlocks
from sumrank_jax.summarize.settings import SummarizerSettings

MAX_DOCUMENTS = 10_000
MAX_QUERY_CHARACTERS = 20_000
MAX_DOCUMENT_CHARACTERS = 20_000_000
MAX_LIST_CHARACTERS = 200_000_000

_SURROGATE = re.compile("[\ud800-\udfff]")

type Candidates = tuple[str, Iterable[str | Document]]  # a query, and its documents in first-stage order


@dataclass(frozen=True)
class Hit:
    index: int  # the document's position in the input
    id: str
    score: float  # in 0..1, and never above the hit before
    summary: str
    refused: bool = False
    cut: bool = False  # an LLM summarizer had room for only a part of the document


@dataclass(frozen=True)
class Ranking(Sequence[Hit]):
    """Hits, best first, each document once."""

    hits: tuple[Hit, ...]
    failure: str | None = None  # why the order is a fallback's
    answers: int = 0  # permutations that an LLM wrote
    repaired: int = 0  # those that were malformed
    unusable: int = 0  # those among the repaired that named no passage

    @property
    def degraded(self) -> bool:
        return self.failure is not None

    @property
    def refusals(self) -> int:
        return sum(hit.refused for hit in self.hits)

    @overload
    def __getitem__(self, index: int) -> Hit: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Hit]: ...
    def __getitem__(self, index: int | slice) -> Hit | Sequence[Hit]:
        return self.hits[index]

    def __len__(self) -> int:
        return len(self.hits)


class PipelineSettings(Settings):
    """The top level of a recipe."""

    summarizer: SummarizerSettings
    ranker: RankerSettings
    fallback: RankerSettings | None = None  # without one, a degraded ranking has the input's order
    skip_refusals: bool = True  # refusals follow the rest without being ranked
    max_unusable: float = Field(default=0.0, ge=0, le=1)  # the share of a list's answers that may name no passage

    def build(self) -> "SumRank":
        fallback = self.fallback.build() if self.fallback else None
        return SumRank(self.summarizer.build(), self.ranker.build(), fallback, self.skip_refusals, self.max_unusable)


@dataclass(frozen=True)
class SumRank:
    """To wrap or swap a part, use `dataclasses.replace`."""

    summarizer: Summarizer
    ranker: Ranker
    fallback: Ranker | None = None
    skip_refusals: bool = True
    max_unusable: float = 0.0

    @staticmethod
    def load(recipe: epath.PathLike = "default", overrides: Sequence[str] = ()) -> "SumRank":
        """From a recipe's name or YAML file, with `key=value` overrides."""
        return load_recipe(PipelineSettings, recipe, overrides).build()

    @property
    def fingerprint(self) -> str:
        """Covers whatever decides a ranking that isn't degraded."""
        return fingerprint(self.summarizer.fingerprint, self.ranker.fingerprint, self.skip_refusals, self.max_unusable)

    def rank(self, query: str, documents: Iterable[str | Document]) -> Ranking:
        """If a model's server fails or its answer is unusable, the ranking is the fallback's, and `degraded`."""
        return self.rank_many([(query, documents)], degrade=True)[0]

    def rank_many(self, requests: Iterable[Candidates], degrade: bool = False) -> list[Ranking]:
        """Rank several lists in shared batches. A failure raises BackendError, unless `degrade` allows the fallback."""
        lists = [_List(*check_request(query, documents)) for query, documents in requests]
        try:
            _summarize(self.summarizer, lists)
            orders = self.ranker.rank([(listed.query, listed.passages(self.skip_refusals)) for listed in lists])
        except BackendError as error:
            if not degrade:
                raise
            if isinstance(error, RejectionError) and len(lists) > 1:  # one list's fault mustn't degrade the others
                return [self.rank(listed.query, listed.documents) for listed in lists]
            _summarize(BestBlocks(), [listed for listed in lists if not listed.summaries])
            return [self._degrade(listed, str(error)) for listed in lists]
        return [self._accept(listed, order, degrade) for listed, order in zip(lists, orders, strict=True)]

    def _accept(self, listed: "_List", order: Order, degrade: bool) -> Ranking:
        counts = {"answers": order.answers, "repaired": order.repaired, "unusable": order.unusable}
        if order.unusable <= self.max_unusable * order.answers:
            return Ranking(listed.hits(order, self.skip_refusals), None, **counts)
        failure = f"{order.unusable} of the ranker's {order.answers} answers named no passage"
        if not degrade:
            remedy = "set ranker.mode=constrained, or max_unusable to keep such windows in their order"
            raise BackendError(f"{failure}, for the query {listed.query[:80]!r}: {remedy}")
        return Ranking(self._degrade(listed, failure).hits, failure, **counts)

    def _degrade(self, listed: "_List", failure: str) -> Ranking:
        if self.fallback is not None:
            try:
                [order] = self.fallback.rank([(listed.query, listed.passages(self.skip_refusals))])
                if not order.unusable:
                    return Ranking(listed.hits(order, self.skip_refusals), failure)
            except BackendError as error:
                failure += f"; the fallback failed too: {error}"
        return Ranking(listed.hits(Order(tuple(range(len(listed.passages(False))))), False), failure)


def check_request(query: str, documents: Iterable[str | Document]) -> tuple[str, list[Document]]:
    """A request as the models will read it, or an InputError. A string's id is its position."""
    if not isinstance(query, str) or not query.strip():
        raise InputError(f"the query must be text that isn't blank, not {query!r:.80}")
    _check_limit("the query", len(query), MAX_QUERY_CHARACTERS, "characters")
    if isinstance(documents, str | bytes | dict) or not isinstance(documents, Iterable):
        raise InputError(f"documents must be a list of strings or Documents, not one {type(documents).__name__}")
    given = list(itertools.islice(documents, MAX_DOCUMENTS + 1))
    if len(given) > MAX_DOCUMENTS:
        raise InputError(f"the list has more than {MAX_DOCUMENTS:,} documents, which is the limit")
    by_id: dict[str, Document] = {}
    for index, item in enumerate(given):
        document = Document(str(index), item) if isinstance(item, str) else item
        if not (isinstance(document, Document) and isinstance(document.text, str) and isinstance(document.title, str)):
            raise InputError(f"document {index} is neither a string nor a Document of strings: {item!r:.80}")
        if document.id in by_id:
            raise InputError(f"document id {document.id!r} is in the list twice")
        _check_limit(f"document {document.id!r}", _size(document), MAX_DOCUMENT_CHARACTERS, "characters")
        by_id[document.id] = document
    _check_limit("the list", sum(map(_size, by_id.values())), MAX_LIST_CHARACTERS, "characters")
    valid = [dataclasses.replace(doc, text=_valid(doc.text), title=_valid(doc.title)) for doc in by_id.values()]
    return _valid(query), valid


def _size(document: Document) -> int:
    return len(document.title) + len(document.text)


def _check_limit(what: str, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise InputError(f"{what} has {size:,} {unit}, and the limit is {limit:,}")


def _valid(text: str) -> str:
    """JSON can hold half of a surrogate pair, which no tokenizer takes."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


@dataclass
class _List:
    """One query's documents on their way through the pipeline."""

    query: str
    documents: list[Document]
    summaries: list[Summary] = dataclasses.field(default_factory=list)

    def passages(self, skip_refusals: bool) -> list[str]:
        return [self.summaries[index].text for index in self._ranked(skip_refusals)]

    def hits(self, order: Order, skip_refusals: bool) -> tuple[Hit, ...]:
        """The ranked summaries, then the skipped refusals with the least sure first, then whatever is blank."""
        ranked = self._ranked(skip_refusals)
        skipped = sorted(
            set(range(len(self.documents))) - set(ranked), key=lambda i: (-self._hope(i), self._blank(i), i)
        )
        excerpts = dict(zip(ranked, order.excerpts or (), strict=False))
        scores = itertools.accumulate([*self._scores(ranked, order), *map(self._hope, skipped)], min)
        hits = []
        for index, score in zip([ranked[position] for position in order.indices] + skipped, scores, strict=True):
            summary = self.summaries[index]
            shown = excerpts.get(index) or summary.text
            hits.append(Hit(index, self.documents[index].id, score, shown, summary.refused, summary.cut))
        return tuple(hits)

    def _scores(self, ranked: list[int], order: Order) -> list[float]:
        """By rank. Where relevance can be told, the k-th hit gets the k-th highest probability."""
        if order.probabilities is not None:
            return sorted(order.probabilities, reverse=True)
        if all(self.summaries[index].refusal_probability is not None for index in ranked):
            return sorted(map(self._hope, ranked), reverse=True)
        kept = sum(not self.summaries[index].refused for index in ranked)
        return [1 / (place + 2) if place < kept else 0.0 for place in range(len(ranked))]

    def _ranked(self, skip_refusals: bool) -> list[int]:
        return [
            i for i, summary in enumerate(self.summaries) if not (self._blank(i) or (skip_refusals and summary.refused))
        ]

    def _blank(self, index: int) -> bool:
        return not self.summaries[index].text.strip()

    def _hope(self, index: int) -> float:
        """The chance of no refusal, where that is known."""
        probability = self.summaries[index].refusal_probability
        return 0.0 if probability is None or self._blank(index) else max(1 - probability, 0.0)


def _summarize(summarizer: Summarizer, lists: list[_List]) -> None:
    """Give every list its summaries, from one batch. Blank documents need none, and equal pairs share one."""
    keys = [[(listed.query, document.title, document.text) for document in listed.documents] for listed in lists]
    pairs = {
        key: (listed.query, document)
        for listed, listed_keys in zip(lists, keys, strict=True)
        for key, document in zip(listed_keys, listed.documents, strict=True)
        if document.text.strip() or document.title.strip()
    }
    summaries = dict(zip(pairs, summarizer.summarize(list(pairs.values())), strict=True))
    for listed, listed_keys in zip(lists, keys, strict=True):
        listed.summaries = [summaries.get(key, Summary("")) for key in listed_keys]
