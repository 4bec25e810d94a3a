"""Validation of the pipeline's requests, and their size limits."""

import dataclasses
import itertools
import numbers
import re
from collections.abc import Iterable

from sumrank_jax.core.errors import InputError
from sumrank_jax.data.documents.limits import MAX_DOCUMENT_CHARACTERS
from sumrank_jax.data.records import Document

MAX_DOCUMENTS = 10_000
MAX_QUERY_CHARACTERS = 20_000
MAX_LIST_CHARACTERS = 200_000_000

_SURROGATE = re.compile("[\ud800-\udfff]")

type Candidates = tuple[str, Iterable[str | Document]]  # a query, and its documents in first-stage order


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
    return _valid(query), list(map(_valid_document, by_id.values()))


def check_top_n(top_n: int | None) -> None:
    if top_n is not None and not (isinstance(top_n, numbers.Integral) and top_n >= 0):
        raise InputError(f"top_n must be a whole number that isn't negative, not {top_n!r}")


def _size(document: Document) -> int:
    return len(document.title) + len(document.text)


def _check_limit(what: str, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise InputError(f"{what} has {size:,} {unit}, and the limit is {limit:,}")


def _valid_document(document: Document) -> Document:
    text, title = _valid(document.text), _valid(document.title)
    return (
        document
        if (text, title) == (document.text, document.title)
        else dataclasses.replace(document, text=text, title=title)
    )


def _valid(text: str) -> str:
    """JSON can hold half of a surrogate pair, which no tokenizer takes."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
