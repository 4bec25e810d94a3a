"""Which of a text's line breaks end a sentence, and which only wrap it."""

import re
import unicodedata
from collections.abc import Iterator

_FENCED = re.compile(r"^ {0,3}(```)[^\n`]*\n(?:(?! {0,3}```).*\n){0,400}+ {0,3}`{3,}[ \t\r]*$", re.MULTILINE)
_LONE_RETURN = re.compile(r"\r(?!\n)")
_LINES = re.compile(r"\S[^\n]*+(?:\n[^\S\n]*+\S[^\n]*+)*+")  # up to a blank line
_NO_WORDS = re.compile(r"…|[-=*_~#+|:^ ]{3,}")  # an excerpt's gap, or a rule
_HEADING_OR_ROW = re.compile(
    r"#{1,6} |\||.*[^\s.)](?:\t| \| )|.*?\S {3,}\S.*? {3,}\S"  # Markdown, and columns
    r"|(?:[^,;]*[,;](?! |\d{3}\b)){2}.|\[?\d{4}-\d\d-\d\d[ T]\d"  # CSV, and a log
)
_UNFINISHED = re.compile(r"\b(?:the|an?|of|and|or|to|in|by|with|for|from|that)\Z")
_BULLET = re.compile(r"[-*+\u2022\u2023\u25aa\u25e6] |>>> |\$ ")
_LABEL = re.compile(r"\(?(?:\d{1,3}(?:\.\d+)*|[a-zA-Z]|[ivx]{1,4})[.)]\s|(?:[A-Z][\w.'-]* ?){1,3}+: ")
_NARROWEST, _WIDEST = 24, 130  # the columns at which text is wrapped


def paragraphs(text: str) -> Iterator[tuple[int, int, bool]]:
    """The start and end of each paragraph, heading, list item, table row and fenced code, and whether it is code."""
    text, position = _LONE_RETURN.sub("\n", text) if "\r" in text else text, 0
    for code in _FENCED.finditer(text) if "```" in text else ():
        yield from _prose(text, position, code.start())
        yield code.start(1), code.start() + len(code[0].rstrip()), True
        position = code.end()
    yield from _prose(text, position, len(text))


def _prose(text: str, start: int, end: int) -> Iterator[tuple[int, int, bool]]:
    for run in _LINES.finditer(text, start, end):
        lines = run[0].split("\n")
        width, position = max(map(len, lines)), run.start()
        first: int | None = None
        last = 0
        before = previous = ""
        for raw in lines:
            line, indent = raw.strip(), len(raw) - len(raw.lstrip())
            is_rule = bool(_NO_WORDS.fullmatch(line))
            if first is not None and (is_rule or not _wraps(before, previous, line, width, text[first : first + 24])):
                yield first, last, False
                first = None
            if not is_rule:
                first, last = position + indent if first is None else first, position + indent + len(line)
            position += len(raw) + 1
            before, previous = raw, line
        if first is not None:
            yield first, last, False


def _wraps(raw: str, line: str, following: str, width: int, opening: str) -> bool:
    """Whether `following` goes on with `line`, which is `raw` without its indent, in a paragraph with this opening."""
    is_full = width <= _WIDEST and len(raw) + len(following.partition(" ")[0]) >= 0.85 * width
    is_full = is_full and width >= (_NARROWEST // 2 if unicodedata.east_asian_width(line[-1]) == "W" else _NARROWEST)
    if _LABEL.match(following):  # "2. ", "(b) " or a speaker's name, unless a sentence happens to wrap just before it
        wraps = is_full and (line[-1].isalnum() or line[-1] == ",") and not _LABEL.match(opening)
    else:
        goes_on = (following[0].islower() and line[-1] not in ".!?") or bool(_UNFINISHED.search(line[-6:]))
        wraps = is_full or (goes_on and max(len(line), len(following)) >= _NARROWEST)
    return wraps and not (
        _BULLET.match(following) or _HEADING_OR_ROW.match(line[:_WIDEST]) or _HEADING_OR_ROW.match(following[:_WIDEST])
    )
