"""BM25 by bm25s, over a stream of documents whose text is not kept."""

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
from sumrank_jax.data.blocks import K1, B, terms
from sumrank_jax.data.records import Document, Run

_OTHER = 0  # the id of every term that is in no query


def bm25_search(
    documents: Iterable[Document], queries: Mapping[str, str], depth: int, k1: float = K1, b: float = B
) -> Run:
    """For each query, the top `depth` documents that share a term with it. Ties keep the corpus's order."""
    vocabulary = {"": _OTHER}
    term_ids = {
        id: [vocabulary.setdefault(term, len(vocabulary)) for term in terms(text)] for id, text in queries.items()
    }
    ids, corpus = [], _QueryTermCorpus()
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
    return {id: [ids[at] for at in _best(index.get_scores_from_ids(query), depth)] for id, query in term_ids.items()}


@cache
def _import_bm25s() -> ModuleType:
    """Import it with two optional libraries hidden.

    It would initialize JAX's back end before the cluster or the cache is set up, and SciPy is slow to import.
    """
    hidden = {name: sys.modules.get(name) for name in ("jax.lax", "scipy.sparse")}
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        return importlib.import_module("bm25s")
    finally:
        logging.getLogger("bm25s").setLevel(logging.NOTSET)  # it sets DEBUG
        for name, module in hidden.items():
            del sys.modules[name]
            if module:
                sys.modules[name] = module


@dataclass
class _QueryTermCorpus:
    """Documents as term ids. Terms that are in no query affect only the length, so they are counted, not stored."""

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
