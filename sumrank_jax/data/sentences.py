"""The one splitter: a text's sentences, and its blocks of sentences, as spans."""

import bisect
import itertools
import re
from collections.abc import Iterable, Sequence

import sentencex

from sumrank_jax.data.layout import paragraphs

type Span = tuple[int, int]  # the start and end of a piece of text, in code points

GAP = "\n…\n"  # stands between the pieces of an excerpt; no sentence or block reaches across it
BLOCK_WORDS = 100
SENTENCE_WORDS = 160  # text that runs on for longer than this is split at a pause, or else at a space

# Scripts that don't set their words apart: Thai, Lao, Myanmar, Khmer, kana, Han, and Hangul with its particles.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
_WORD = rf"(?:[^\s{UNSPACED}]{{1,32}}+|\S)\s*+"
_WORDS = re.compile(_WORD)
_UNSPACED = re.compile(f"[{UNSPACED}]")
_WINDOW = 4000  # characters
_LONG_QUOTATION = 300  # characters; a shorter quotation or parenthesis stays in one piece
_ENCLOSING = re.compile("[\"'()[\\]{}`\u2018\u2019\u201c\u201d\xab\xbb\u300c\u300d]")
_STOP = re.compile("[.!?]")
_PLAIN_END = re.compile(r"(?<=[a-z\d)\]%]{3}[.!?]) [A-Z]")  # most are, and need no more checks
_CLOSING = re.compile("[\"')\\]}\u2019\u201d\xbb\u300d]*+(?:\\[\\d+\\])*+")
_ABBREVIATED = re.compile(r"(?:^|[\s.(])[^\W\d]{1,3}\.\Z")
_TITLE = re.compile(r"\b(?:Mrs?|Ms|Dr|Prof|Hon)\.\Z")
_NUMBERING = re.compile(r"\W*(?:[\d.]*|[A-Za-z]|[ivxIVX]+)\W*")
_LAST_PAUSE = re.compile(r".*(?:[;:]\s|\n|\uff1b)|.*(?:,\s|[\uff0c\u3001])|.*\s", re.DOTALL)


def count_words(text: str) -> int:
    """In text without spaces, a character counts as a word."""
    words = text.split()
    is_spaced = len(text) < 12 * len(words) and (text.isascii() or not _UNSPACED.search(text))
    return len(words) if is_spaced else len(_WORDS.findall(text))


def split_sentences(text: str) -> list[Span]:
    """In order, without the space around them. A heading, a list's item and a table's row are sentences too."""
    spans: list[Span] = []
    for start, end, is_code in paragraphs(text):
        for sentence in [(start, end)] if is_code else _sentences(text, start, end):
            if sentence[1] - sentence[0] <= SENTENCE_WORDS:
                spans.append(sentence)
            else:
                spans += (piece[:2] for piece in _cut(text, *sentence, SENTENCE_WORDS))
    return spans


def block_spans(text: str, words: int = BLOCK_WORDS, sentences: Sequence[Span] | None = None) -> list[Span]:
    """Runs of whole sentences, of at most `words` words each. Only a longer sentence is cut."""
    blocks: list[Span] = []
    room = 0
    for sentence in split_sentences(text) if sentences is None else sentences:
        for start, end, size in _cut(text, *sentence, words):
            if size <= room and GAP not in text[blocks[-1][1] : start]:
                blocks[-1], room = (blocks[-1][0], end), room - size
            else:
                blocks.append((start, end))
                room = words - size
    return blocks


def overlapping(sentences: Sequence[Span], start: int, end: int) -> Sequence[Span]:
    first = bisect.bisect_right(sentences, start, key=lambda span: span[1])
    return sentences[first : bisect.bisect_left(sentences, end, key=lambda span: span[0])]


def quote(text: str, spans: Iterable[Span]) -> str:
    """The spans' text in the document's order, with GAP between two that don't touch."""
    pieces, last = [], None
    for start, end in sorted(spans):
        if last is not None:
            between = text[last:start]
            pieces.append(GAP if between.strip() else between)
        pieces.append(text[start:end])
        last = end
    return "".join(pieces)


def _sentences(text: str, start: int, end: int) -> list[Span]:
    """Of one paragraph. The library splits no quotation, so it sees a long sentence again without the marks."""
    flat = text[start:end].replace("\r", " ").replace("\n", " ")
    if flat.isascii() and not _STOP.search(flat, 0, len(flat) - 1):
        return [(start, end)]
    cuts = [0]
    for cut in _boundaries(flat, flat):
        last = cuts[-1]
        if cut - last > _LONG_QUOTATION and _ENCLOSING.search(sentence := flat[last:cut]):
            cuts += [last + inner for inner in _boundaries(sentence, _ENCLOSING.sub("\u2060", sentence))]
        else:
            cuts.append(cut)
    return [_stripped(text, start + first, start + last) for first, last in itertools.pairwise(cuts)]


def _boundaries(text: str, shown: str) -> list[int]:
    """Where each sentence ends, and last of all where the text does. The library sees `shown` in place of `text`."""
    cuts, last, end = [], 0, len(text.rstrip())
    for cut in _proposed(shown):
        if cut - last < 16 or not _PLAIN_END.match(text, cut):
            cut = _CLOSING.match(text, cut).end()  # type: ignore[union-attr]
            if not (last < cut < end and _ends_sentence(text[max(last, cut - 32) : cut], text[cut : cut + 8])):
                continue
        cuts.append(last := cut)
    return [*cuts, len(text)]


def _proposed(text: str) -> list[int]:
    """The library's boundaries. Its time can grow with the square of a paragraph, so it sees a window at a time."""
    start, proposed = 0, []
    while start < len(text):
        found = sentencex.get_sentence_boundaries("en", text[start : start + _WINDOW])[:-1]
        proposed += (cuts := [start + each["start_index"] + len(each["text"].rstrip()) for each in found])
        # The next window takes up the unfinished sentence, unless that is most of this one.
        is_cut_short = start + _WINDOW < len(text) and cuts and cuts[-1] > start + _WINDOW // 4
        start = cuts[-1] if is_cut_short else start + _WINDOW
    return proposed


def _ends_sentence(before: str, after: str) -> bool:
    """The library also splits java.util.List, other languages' abbreviations, and the number of a clause."""
    if before[-1].isascii() and after[0].isascii() and not after[0].isspace():
        return False
    if after.lstrip()[:1].islower() and (before[-1] not in ".!?" or _ABBREVIATED.search(before[-5:])):
        return False
    return not (before.isspace() or _TITLE.search(before[-6:]) or (len(before) < 16 and _NUMBERING.fullmatch(before)))


def _cut(text: str, start: int, stop: int, words: int) -> list[tuple[int, int, int]]:
    """The start, end and size of pieces of at most `words` words, each ending at the best pause in its last half."""
    if (size := count_words(text[start:stop])) <= words:
        return [(start, stop, size)]
    pieces = []
    longest = re.compile(f"(?:{_WORD}){{1,{words}}}+")
    while match := longest.search(text, start, stop):
        start, end = match.span()
        if end < stop and (pause := _LAST_PAUSE.match(text, (start + end) // 2, end)):
            end = pause.end()
        pieces.append((*_stripped(text, start, end), count_words(text[start:end])))
        start = end
    return pieces


def _stripped(text: str, start: int, end: int) -> Span:
    piece = text[start:end]
    return end - len(piece.lstrip()), start + len(piece.rstrip())
