"""BM25 by bm25s, over documents that are read once and not kept."""

import importlib
import logging
import sys
from array import array
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType

import numpy as np

from sumrank_jax.core.progress import progress
from sumrank_jax.data.blocks import terms
from sumrank_jax.data.records import Document, Run

K1, B = 0.9, 0.4
_OTHER = 0  # the id of every term that is in no query


def bm25_search(
    documents: Iterable[Document], queries: Mapping[str, str], depth: int, k1: float = K1, b: float = B
) -> Run:
    """For each query, the best documents of those that share a term with it. Ties keep the documents' order."""
    vocabulary = {"": _OTHER}
    asked = {id: [vocabulary.setdefault(term, len(vocabulary)) for term in terms(text)] for id, text in queries.items()}
    ids, corpus = [], _AskedTerms()
    with progress("Indexing", None, "doc") as bar:
        for document in documents:
            ids.append(document.id)
            corpus.add(terms(document.content), vocabulary)
            bar.update()
    if not any(corpus.found):
        return {id: [] for id in queries}
    bm25s = _import_bm25s()
    index = bm25s.BM25(k1=k1, b=b)
    index.index(bm25s.tokenization.Tokenized(corpus, vocabulary), show_progress=False)
    return {id: [ids[at] for at in _best(index.get_scores_from_ids(query), depth)] for id, query in asked.items()}


@cache
def _import_bm25s() -> ModuleType:
    """With JAX hidden: bm25s would start its back end, taking the devices before a cluster or a cache is set up."""
    lax = sys.modules.get("jax.lax")
    sys.modules["jax.lax"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("bm25s")
    finally:
        logging.getLogger("bm25s").setLevel(logging.NOTSET)  # it sets DEBUG
        del sys.modules["jax.lax"]
        if lax:
            sys.modules["jax.lax"] = lax


@dataclass
class _AskedTerms:
    """Documents as term ids. A term in no query adds only to the length, so those are counted and not stored."""

    found: list[array] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)

    def add(self, words: list[str], vocabulary: Mapping[str, int]) -> None:
        self.found.append(array("i", filter(None, map(vocabulary.get, words))))
        self.lengths.append(len(words))

    def __len__(self) -> int:
        return len(self.found)

    def __iter__(self) -> Iterator[list[int]]:
        for found, length in zip(self.found, self.lengths, strict=True):
            yield found.tolist() + [_OTHER] * (length - len(found))


def _best(scores: np.ndarray, depth: int) -> np.ndarray:
    floor = np.partition(scores, -depth)[-depth] if depth < len(scores) else 0
    matches = np.flatnonzero((scores > 0) & (scores >= floor))
    return matches[np.argsort(-scores[matches], kind="stable")[:depth]]
