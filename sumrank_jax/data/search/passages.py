"""BM25 over passages, for a stream of documents whose text is not kept."""

import zlib

import numpy as np

from sumrank_jax.data.blocks import bm25_factors, terms

STRIDE = 32  # terms; a passage is two strides, about 100 words, and overlaps the next by half
WHOLE_WEIGHT = 0.5  # of the whole document's score, which is added to its best passage's


def term_ids(text: str) -> np.ndarray:
    """Checksums serve as ids, so that no vocabulary has to be stored."""
    return np.fromiter(map(zlib.crc32, map(str.encode, terms(text))), np.uint32)


class PassageMatcher:
    """Scores documents for one query. It keeps only their lengths and the positions of the query's terms."""

    def __init__(self, query: str) -> None:
        self._query_terms = np.unique(term_ids(query))
        self._lengths: list[int] = []
        self._positions: list[np.ndarray] = []
        self._terms: list[np.ndarray] = []

    def add(self, ids: np.ndarray) -> None:
        positions = np.flatnonzero(np.isin(ids, self._query_terms, kind="sort"))
        self._lengths.append(len(ids))
        self._positions.append(positions.astype(np.int32))
        self._terms.append(np.searchsorted(self._query_terms, ids[positions]).astype(np.int32))

    def scores(self) -> np.ndarray:
        """Each document's score, in the order added. It is 0 for a document with none of the query's terms."""
        lengths = np.array(self._lengths)
        documents = np.repeat(np.arange(len(lengths)), [len(each) for each in self._positions])
        strides, matched = np.concatenate(self._positions) // STRIDE, np.concatenate(self._terms)
        counts = np.maximum(-(-lengths // STRIDE) - 1, 1)  # of passages, in each document
        firsts = np.cumsum(counts) - counts
        starts = (np.arange(counts.sum()) - np.repeat(firsts, counts)) * STRIDE
        passage_lengths = np.minimum(np.repeat(lengths, counts) - starts, 2 * STRIDE)
        # A term is in the passage that starts with its stride, and in the one before.
        within = np.stack([strides, strides - 1])
        exists = (within >= 0) & (within < counts[documents])
        passages = (within + firsts[documents])[exists]
        best = np.maximum.reduceat(_bm25(passages, np.stack([matched, matched])[exists], passage_lengths), firsts)
        return best + WHOLE_WEIGHT * _bm25(documents, matched, lengths)


def _bm25(texts: np.ndarray, matched: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Each text's BM25 score. `texts` and `matched` have the text and the term of every occurrence of a query term."""
    width = matched.max(initial=0) + 1
    texts, matched, idf, saturation = bm25_factors(texts * width + matched, width, lengths)
    return np.bincount(texts, idf[matched] * saturation, len(lengths)).astype(float)
