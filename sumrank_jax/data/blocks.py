"""Match a text's blocks to a query by BM25."""

import array
import hashlib
import itertools
import re
import string
import threading
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import cachetools
import numpy as np
import Stemmer

from sumrank_jax.data.sentences import BLOCK_WORDS, UNSPACED, Span, block_spans, split_sentences

# Lucene's English list, so that both first stages index the same words.
STOP_WORDS = frozenset(
    "a an and are as at be but by for if in into is it no not of on or such that the their then there these they "  # noqa: SIM905
    "this to was will with".split()
)

_LONGEST_WORD = 48
_REMEMBERED_WORDS = 1 << 18
_CACHE_BYTES = 80 << 20  # of splits
_SPAN_BYTES, _ENTRY_BYTES = 130, 1000
# Without capitals and punctuation there are far fewer distinct words to look up.
_PUNCTUATION = string.punctuation.replace("'", "").encode()
_PLAIN = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION)).lower()
_ASCII_WORD = re.compile("[a-z0-9]+")
_RUN = re.compile(f"([{UNSPACED}]+)|([^ {UNSPACED}]+)")
_ACCENT = re.compile("[\u0300-\u036f]")
_CLITIC = re.compile(r"['\u2019](?:s|t|d|m|ll|re|ve)\b")
K1, B = 0.9, 0.4  # BM25's parameters


def terms(text: str) -> list[str]:
    """What `text` is matched by: its stemmed words without stop words, case or accents.

    Text without spaces gives each character and each pair of neighbours.
    """
    return list(itertools.chain.from_iterable(map(_TERMS.__getitem__, text.split())))


def _chunk_terms(chunk: str) -> tuple[str, ...]:
    if chunk.isascii():
        runs = [("", word) for word in _ASCII_WORD.findall(_CLITIC.sub("", chunk.lower()))]
    else:
        chunk = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", chunk).casefold()))
        # The re module's \w leaves out the marks with which Indic scripts and Thai write vowels.
        spaces = {ord(character): " " for character in set(chunk) if unicodedata.category(character)[0] not in "LMN"}
        runs = _RUN.findall(_CLITIC.sub("", chunk).translate(spaces))
    found: list[str] = []
    for run, word in runs:
        if run:
            found += [*run, *map(str.__add__, run, run[1:])]
        elif word not in STOP_WORDS:
            found.append(word if word.isdigit() else _THREAD.stemmer.stemWord(word))
    return tuple(found)


def _chunk_hashes(chunk: bytes) -> bytes:
    return array.array("q", map(hash, _chunk_terms(chunk.decode(errors="surrogatepass")))).tobytes()


class _Thread(threading.local):
    def __init__(self) -> None:
        self.stemmer = Stemmer.Stemmer("english", 0)  # threads can't share one


class _ByWord[Word: (str, bytes), T](dict[Word, T]):
    """Remembers a function of words. An LRU cache would spend more on its order than a lookup takes."""

    def __init__(self, function: Callable[[Word], T]) -> None:
        self._function: Callable[[Word], T] = function

    def __missing__(self, chunk: Word) -> T:
        found = self._function(chunk)
        if len(self) >= _REMEMBERED_WORDS:
            self.clear()
        if len(chunk) <= _LONGEST_WORD:
            self[chunk] = found
        return found


_THREAD, _TERMS = _Thread(), _ByWord(_chunk_terms)
_HASHES = _ByWord(_chunk_hashes)


class BlockTerms(NamedTuple):
    """The terms of some blocks, as 64-bit hashes that hold in this process alone."""

    hashes: np.ndarray  # of each block's terms in turn
    lengths: np.ndarray  # [blocks]

    @staticmethod
    def of(blocks: Iterable[str]) -> "BlockTerms":
        plain = (block.encode(errors="surrogatepass").translate(_PLAIN) for block in blocks)
        packed = [b"".join(map(_HASHES.__getitem__, block.split())) for block in plain]
        return BlockTerms(np.frombuffer(b"".join(packed), np.int64), np.fromiter(map(len, packed), int) // 8)


class Split(NamedTuple):
    sentences: Sequence[Span]
    blocks: Sequence[Span]
    terms: BlockTerms


def _bytes(split: Split) -> int:
    return _ENTRY_BYTES + split.terms.hashes.nbytes + _SPAN_BYTES * (len(split.sentences) + len(split.blocks))


@cachetools.cached(
    cachetools.LRUCache(_CACHE_BYTES, _bytes),
    lambda text, words=BLOCK_WORDS: (hashlib.sha256(text.encode(errors="surrogatepass")).digest(), words),
    threading.Lock(),
)
def split_text(text: str, words: int = BLOCK_WORDS) -> Split:
    """Recent results are kept, though not their texts, since queries often share candidates."""
    sentences = split_sentences(text)
    blocks = block_spans(text, words, sentences)
    return Split(sentences, blocks, BlockTerms.of(text[start:end] for start, end in blocks))


def split_blocks(text: str, words: int = BLOCK_WORDS) -> list[str]:
    return [text[start:end] for start, end in block_spans(text, words)]


def bm25_factors(cells: np.ndarray, width: int, lengths: np.ndarray) -> tuple[np.ndarray, ...]:
    """The text and the term of each distinct match, each term's IDF, and each match's saturated frequency.

    `cells` has `text * width + term` for every occurrence of one of `width` terms.
    """
    distinct, counts = np.unique(cells, return_counts=True)
    texts, matched = np.divmod(distinct, width)
    frequency = np.bincount(matched, minlength=width)
    idf = np.log1p((len(lengths) - frequency + 0.5) / (frequency + 0.5))
    saturation = counts / (counts + K1 * (1 - B + B * lengths[texts] / max(lengths.mean(), 1)))
    return texts, matched, idf, saturation


def bm25(queries: Sequence[str], texts: Sequence[BlockTerms]) -> tuple[np.ndarray, np.ndarray]:
    """Scores [queries, blocks], with all the texts' blocks as the collection, and the highest that each could give."""
    wanted = [BlockTerms.of([query]).hashes for query in queries]
    columns = np.array(list(dict.fromkeys(np.concatenate(wanted).tolist())), np.int64)
    hashes, lengths = map(np.concatenate, zip(BlockTerms.of([]), *texts, strict=True))
    places = np.flatnonzero(np.isin(hashes, columns))
    if not len(places):
        return np.zeros((len(queries), len(lengths))), np.ones(len(queries))
    order = columns.argsort()
    cells = lengths.cumsum().searchsorted(places, "right") * len(columns)
    cells += order[columns.searchsorted(hashes[places], sorter=order)]
    rows, matched, idf, saturation = bm25_factors(cells, len(columns), lengths)
    weights = np.array([np.isin(columns, own) * idf for own in wanted])
    scores = np.stack([np.bincount(rows, weight[matched] * saturation, len(lengths)) for weight in weights])
    return scores, np.maximum(weights.sum(1), 1e-9)


def match_scores(query: str, blocks: Sequence[str]) -> np.ndarray:
    """Each block's BM25 score, as a share of the highest that `query` could give."""
    [scores], [highest] = bm25([query], [BlockTerms.of(blocks)])
    return scores / highest


def best_first(scores: Sequence[float] | np.ndarray) -> list[int]:
    """Positions by falling score; ties keep their order."""
    return np.argsort(-np.asarray(scores, float), kind="stable").tolist()


def ranked_blocks(query: str, text: str, words: int = BLOCK_WORDS) -> list[Span]:
    """The blocks of `text`, with the one that matches `query` best first."""
    _, blocks, own = split_text(text, words)
    return [blocks[index] for index in best_first(bm25([query], [own])[0][0])]
