"""Documents with the queries that were written about them, and their conversion to a BEIR folder.

A query's one relevant document is the one that it was written about. A query asked of several documents is left out.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sumrank_jax.data.formats.beir import write_beir
from sumrank_jax.data.records import Document

_SPLIT_NAMES = {"val": "dev", "validation": "dev"}


class AnnotatedQuery(NamedTuple):
    text: str
    split: str
    spans: Sequence[tuple[int, int]]  # the evidence, as character offsets in the document's text
    answer: str = ""


class AnnotatedDocument(NamedTuple):
    id: str
    title: str
    text: str
    queries: Sequence[AnnotatedQuery]


def single_spaced(text: str) -> str:
    return " ".join(text.split())


def write_folder(documents: Sequence[AnnotatedDocument], folder: Path) -> None:
    asked_of: dict[str, dict[str, int]] = defaultdict(dict)  # query -> document id -> the query's first index there
    for document in documents:
        for index, query in enumerate(document.queries):
            asked_of[single_spaced(query.text).casefold()].setdefault(document.id, index)
    queries, evidence, relevant = {}, [], defaultdict[str, dict[str, str]](dict)
    for document in documents:
        for index, query in enumerate(document.queries):
            id, text = f"{document.id}-q{index}", single_spaced(query.text)
            if asked_of[text.casefold()] != {document.id: index}:
                continue
            queries[id] = text
            pair: dict[str, str | int] = {"query-id": id, "corpus-id": document.id}
            evidence += [pair | {"start": start, "end": end} for start, end in query.spans]
            if query.answer:
                evidence.append(pair | {"kind": "answer", "text": query.answer})
            relevant[_SPLIT_NAMES.get(query.split, query.split)][id] = document.id
    write_beir(folder, (Document(d.id, d.text, d.title) for d in documents), queries, relevant, evidence)
