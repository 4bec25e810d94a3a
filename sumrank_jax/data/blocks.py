"""Split text into terms and blocks, and find the blocks that match a query."""

import itertools
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import Stemmer

GAP = "\n…\n"  # stands between the blocks of an excerpt; no block reaches across it
BLOCK_WORDS = 100

# Lucene's English list, so that both first stages index the same words.
STOP_WORDS = frozenset(
    "a an and are as at be but by for if in into is it no not of on or such that the their then there these they "  # noqa: SIM905
    "this to was will with".split()
)

# Scripts that don't set their words apart: Thai, Lao, Myanmar, Khmer, kana, Han, and Hangul with its particles.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
_LONGEST_WORD = 32
_REMEMBERED_WORDS = 1 << 18
_RUN = re.compile(f"([{_UNSPACED}]+)|([^ {_UNSPACED}]+)")
_WORD = rf"(?:[^\s{_UNSPACED}]{{1,{_LONGEST_WORD}}}+|\S)\s*+"
_ACCENT = re.compile("[\u0300-\u036f]")
_CLITIC = re.compile(r"['\u2019](?:s|t|d|m|ll|re|ve)\b")
_LAST_SENTENCE_END = re.compile(r".*(?:[.!?\u0964\u061f][\"'\u2019\u201d)]?\s|[\u3002\uff01\uff1f]|\n\s*\n)", re.DOTALL)
_LAST_LINE_END = re.compile(r".*\n", re.DOTALL)
_K1, _B = 0.9, 0.4


def terms(text: str) -> list[str]:
    """What `text` is matched by: its stemmed words without stop words, case or accents.

    Text without spaces gives each character and each pair of neighbours.
    """
    return list(itertools.chain.from_iterable(map(_TERMS.__getitem__, text.split())))


def _chunk_terms(chunk: str) -> tuple[str, ...]:
    chunk = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", chunk).casefold()))
    # The re module's \w leaves out the marks with which Indic scripts and Thai write vowels.
    spaces = {ord(character): " " for character in set(chunk) if unicodedata.category(character)[0] not in "LMN"}
    stemmer = Stemmer.Stemmer("english", 0)  # threads can't share one
    found: list[str] = []
    for run, word in _RUN.findall(_CLITIC.sub("", chunk).translate(spaces)):
        if run:
            found += [*run, *map(str.__add__, run, run[1:])]
        elif word not in STOP_WORDS:
            found.append(stemmer.stemWord(word))
    return tuple(found)


class _Terms(dict[str, tuple[str, ...]]):
    """Remembers the terms of words. An LRU cache would spend more on its order than a lookup takes."""

    def __missing__(self, chunk: str) -> tuple[str, ...]:
        found = _chunk_terms(chunk)
        if len(self) >= _REMEMBERED_WORDS:
            self.clear()
        if len(chunk) <= _LONGEST_WORD:
            self[chunk] = found
        return found


_TERMS = _Terms()


def split_blocks(text: str, words: int = BLOCK_WORDS) -> list[str]:
    """`text` in blocks of at most `words` words, which end with a sentence or line where one ends in their last half.

    In text without spaces a character counts as a word.
    """
    longest_block = re.compile(f"(?:{_WORD}){{1,{words}}}+")
    blocks = []
    for part in text.split(GAP):
        part, start = part.strip(), 0
        while match := longest_block.search(part, start):
            start, end = match.span()
            if end < len(part):
                middle = (start + end) // 2
                boundary = _LAST_SENTENCE_END.match(part, middle, end) or _LAST_LINE_END.match(part, middle, end)
                end = boundary.end() if boundary else end
            blocks.append(part[start:end].rstrip())
            start = end
    return blocks


def match_scores(query: str, blocks: Sequence[str]) -> np.ndarray:
    """Each block's BM25 score, with `blocks` as the collection, as a share of the highest that `query` could give."""
    columns = {term: column for column, term in enumerate(dict.fromkeys(terms(query)))}
    if not (columns and blocks):
        return np.zeros(len(blocks))
    lengths, cells = np.zeros(len(blocks)), []
    for row, block in enumerate(blocks):
        found = terms(block)
        lengths[row] = len(found)
        cells += [row * len(columns) + columns[term] for term in filter(columns.__contains__, found)]
    distinct, counts = np.unique(np.array(cells, int), return_counts=True)
    rows, matched = np.divmod(distinct, len(columns))
    frequency = np.bincount(matched, minlength=len(columns))
    rarity = np.log1p((len(blocks) - frequency + 0.5) / (frequency + 0.5))
    saturation = counts / (counts + _K1 * (1 - _B + _B * lengths[rows] / max(lengths.mean(), 1)))
    return np.bincount(rows, rarity[matched] * saturation, len(blocks)) / rarity.sum()


def best_first(scores: Sequence[float] | np.ndarray) -> list[int]:
    """Positions by falling score; ties keep their order."""
    return np.argsort(-np.asarray(scores, float), kind="stable").tolist()


def excerpt(blocks: Sequence[str], chosen: Sequence[int]) -> str:
    """The chosen blocks in document order."""
    return GAP.join(blocks[index] for index in sorted(chosen))


def best_blocks(query: str, text: str, count: int, words: int = BLOCK_WORDS) -> str:
    """An excerpt of the `count` blocks of `text` that match `query` best."""
    blocks = split_blocks(text, words)
    return excerpt(blocks, best_first(match_scores(query, blocks))[:count])
