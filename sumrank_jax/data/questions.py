"""What a query asks: the parts of a long one, and the places where a document only repeats it."""

import itertools
import math
import re
from typing import NamedTuple

from sumrank_jax.data.blocks import terms
from sumrank_jax.data.sentences import UNSPACED, Span, block_spans, count_words, split_sentences

PART_WORDS = 48  # a longer query is read in parts
_BACKGROUND = -8.0  # the prior of what a query only states, when it also asks something
STUFFED = 3  # repeats. Fewer may be a heading and its line in the table of contents
_QUESTION_WORDS = 4  # a shorter query, such as "WHERE clause", is more likely keywords

_OPENING = "who|whom|whose|what|when|where|why|which|how"
_REQUEST = re.compile(
    r"[?\uff1f\u061f]\W*\Z|\b(?:(?:need|want|like|trying) to (?:know|find|understand)"
    r"|wonder(?:ing)? (?:if|wh|how)|(?:tell|show) (?:me|us)|let (?:me|us) know"
    r"|(?:my|our|the) question|question:|looking for|please (?:find|explain|advise|confirm|clarify))",
    re.IGNORECASE,
)
_AUXILIARY = "can|could|does|do|did|is|are|was|were|should|may|must"
_ASKING = re.compile(rf"\W*(?:{_OPENING}|{_AUXILIARY})\b", re.IGNORECASE)
# Unlike "how to fly a kite" or "Who Framed Roger Rabbit", a question in this form can't be part of a real sentence.
_INVERTED = re.compile(rf"\W*(?:{_OPENING})(?: \w+){{0,2}} (?:{_AUXILIARY}) \w+ \w", re.IGNORECASE)
_CAPITAL_OPENING = re.compile(rf"\b[a-z]+,?\s+({_OPENING.title()})\b")
_REFERRING = re.compile(r"\b(?:it|that|this|these|those|he|she|they|him|her|them|so)\b", re.IGNORECASE)
_WORD = re.compile(rf"[{UNSPACED}]|[^\W_{UNSPACED}]+")
_AT_START = re.compile(r"(?:\A|[\n.!?:\u3002\uff01\uff1f])[^\w\n]*\Z")
_GOING_ON = re.compile(r"[^\w\n.!?\u3002\uff01\uff1f]*(\w)")


class Part(NamedTuple):
    text: str
    prior: float = 0.0  # the log-odds, at most 0, that this is what the query asks
    is_request: bool = False


def query_parts(query: str) -> list[Part]:
    """A short query whole. Of a long one, each question or request, and the rest in pieces of PART_WORDS."""
    if count_words(query) <= PART_WORDS:
        return [Part(query)]
    spans = split_sentences(query) or [(0, len(query))]
    sentences = [query[start:end] for start, end in spans]
    requests = {index for index, sentence in enumerate(sentences) if _REQUEST.search(sentence)}
    # Among many questions, as in a pasted dialogue, the one that matters is more likely to open or close the query.
    edges = {0, len(sentences) - 1}
    parts = [
        Part(_request(sentences, index), 0.0 if index in edges else -math.log(len(requests)), True)
        for index in sorted(requests)
    ]
    for is_request, run in itertools.groupby(range(len(spans)), requests.__contains__):
        blocks = [] if is_request else block_spans(query, PART_WORDS, [spans[index] for index in run])
        parts += [Part(query[start:end], _BACKGROUND if requests else 0.0) for start, end in blocks]
    return list({part.text: part for part in sorted(parts, key=lambda part: part.prior)}.values())


def _request(sentences: list[str], index: int) -> str:
    """Without what runs into it, and with the sentence before if it can't be understood alone."""
    text = sentences[index]
    if not _ASKING.match(text) and (opening := _CAPITAL_OPENING.search(text)):
        text = text[opening.start(1) :]
    if index and len(terms(text)) <= 4 and _REFERRING.search(text):
        text = f"{sentences[index - 1]} {text}"
    return " ".join(text.split()[-2 * PART_WORDS :])


def without_shouting(text: str) -> str:
    """Text in capitals is rare in training data, and a small cased model doesn't recognise its words."""
    return text.capitalize() if text.isupper() and " " in text.strip() else text


class Echoes:
    """Finds where a text repeats the query and says nothing of its own."""

    def __init__(self, query: str) -> None:
        words = _WORD.findall(query)
        pattern = r"[\W_]{0,4}".join(map(re.escape, words))
        self._pattern = re.compile(rf"{pattern}[.?\uff1f\u061f]?", re.IGNORECASE) if len(words) > 1 else None
        self._is_question = bool(_REQUEST.search(query) or (_ASKING.match(query) and len(words) >= _QUESTION_WORDS))
        self._is_inverted = bool(_INVERTED.match(query))

    def find(self, text: str) -> list[Span]:
        """The query as a sentence of its own, or twice in a row, or a question that is there again and again.

        Keywords or a statement that stand once or twice are no echo: they are a title, a heading or a true match.
        """
        found = [match.span() for match in self._pattern.finditer(text)] if self._pattern else []
        if self._is_inverted and len(found) >= STUFFED:
            return found
        twins = [pair for pair in itertools.pairwise(found) if not text[pair[0][1] : pair[1][0]].strip(" \t,;!")]
        echoes = sorted({*itertools.chain(*twins), *(span for span in found if _stands_alone(text, *span))})
        return echoes if self._is_question or len(echoes) >= STUFFED else []


def _stands_alone(text: str, start: int, end: int) -> bool:
    if text[end - 1] in "?\uff1f\u061f":
        return True
    going_on = text[end - 1] != "." and _GOING_ON.match(text, end)
    return bool(_AT_START.search(text[max(start - 8, 0) : start])) and not (going_on and not going_on[1].isupper())


def blanked(text: str, spans: list[Span]) -> str:
    """`text` with spaces in place of `spans`, so that offsets still hold."""
    pieces, last = [], 0
    for start, end in spans:
        pieces += [text[last:start], " " * (end - start)]
        last = end
    return "".join([*pieces, text[last:]])
