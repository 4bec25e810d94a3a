"""Rows of cells, as programs, spreadsheets and people write them.

The csv module won't do: MS MARCO and TREC leave a text's own quotes unescaped, and it would run such rows together.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from sumrank_jax.data.formats.lines import Line, join_lines

SPACES = " "  # as a delimiter, any run of spaces and tabs

# Field -> names for its column, in lower-case letters, the preferred one first.
type Names = Mapping[str, Sequence[str]]

_QUOTED = r'(?:[^"]++|"")*+'
_FILLER = re.compile(r'[\s,;"]*+|"?sep=.?"?\s*')
_ROUNDED_ID = re.compile(r"\d(?:[.,]\d+)?E\+\d\d")
_NOT_A_LETTER = re.compile(r"[\W_]+")


def split_cells(text: str, delimiter: str) -> list[str]:
    """Split a row. Quotes are CSV quoting only if they enclose a whole cell, and otherwise part of the text."""
    if '"' not in text:
        return text.split(None if delimiter == SPACES else delimiter)
    cells = [
        cell["bare"] if cell["quoted"] is None else cell["quoted"].replace('""', '"')
        for cell in _cells(text, delimiter)
    ]
    return list(filter(None, cells)) if delimiter == SPACES else cells


def trimmed(cells: Sequence[str]) -> list[str]:
    """Without the spaces around each cell, and without the blank cells at the end."""
    stripped = [cell.strip() for cell in cells]
    while stripped and not stripped[-1]:
        stripped.pop()
    return stripped


def is_filler(line: Line) -> bool:
    """A spreadsheet's empty row, or Excel's hint of the delimiter."""
    return _FILLER.fullmatch(line.text) is not None


def join_rows(lines: Iterator[Line], delimiter: str) -> Iterator[Line]:
    """Each row as one Line, though a quoted cell may have line breaks in it."""
    following = next(lines, None)

    def row(first: Line) -> Iterator[Line]:
        nonlocal following
        yield first
        text, following = first.text, next(lines, None)
        while following and delimiter != SPACES and _ends_in_quotes(text, delimiter):
            # In TSV, a quote that is still open at the next line's first tab was part of the text.
            if delimiter == "\t" and "\t" in re.match(_QUOTED, following.text)[0]:  # type: ignore[index]
                return
            yield following
            text, following = f'"{following.text}', next(lines, None)
        if delimiter in ",;" and _ends_in_quotes(text, delimiter):
            raise first.error("a quote in this row is never closed")

    while following:
        line = join_lines(row(following))
        if not is_filler(line):
            yield line


@dataclass(frozen=True)
class Columns:
    """Which column of a table holds each field."""

    delimiter: str
    positions: dict[str, int]
    width: int
    layout: str  # for errors

    @classmethod
    def from_header(cls, text: str, names: Names, optional: Names | None = None) -> "Columns | None":
        """None unless `text` names a column for each of `names`."""
        delimiter = next((mark for mark in "\t;," if mark in text.rstrip()), SPACES)
        cells = trimmed(split_cells(text, delimiter))
        free = {heading(cell): position for position, cell in reversed(list(enumerate(cells)))}
        if any(map(str.isdigit, free)):
            return None
        positions = {}
        for field, choices in {**names, **(optional or {})}.items():
            if (name := next((name for name in choices if name in free), None)) is not None:
                positions[field] = free.pop(name)
        return cls(delimiter, positions, len(cells), " ".join(cells)) if names.keys() <= positions.keys() else None

    def pick(self, line: Line, cells: Sequence[str]) -> dict[str, str]:
        if len(cells) == self.width + 1 and cells[-1] and re.match(r'"\d+"\s', line.text):
            cells = cells[1:]  # R's write.table numbers the rows, in a column that has no heading
        if len(cells) < self.width or any(map(str.strip, cells[self.width :])):
            found = len(trimmed(cells))
            hint = f": put quotes around a text that has {self.delimiter!r} in it" if found > self.width else ""
            raise line.error(f"expected `{self.layout}`, found {found} columns{hint}")
        return {field: cells[position] for field, position in self.positions.items()}


def cell_id(line: Line, cell: str, kind: str) -> str:
    if not (id := cell.strip()):
        raise line.error(f"the row has no {kind} id")
    if "E+" in id and _ROUNDED_ID.fullmatch(id):
        raise line.error(
            f"a spreadsheet has rounded the {kind} id to {id}: import that column as text, and save it again"
        )
    return id


def heading(cell: str) -> str:
    return _NOT_A_LETTER.sub("", cell.lower())


def _cells(text: str, delimiter: str) -> Iterator[re.Match[str]]:
    start = 0
    while (cell := _cell_pattern(delimiter).match(text, start)) is not None:
        yield cell
        if not cell["more"]:
            return
        start = cell.end()


@cache
def _cell_pattern(delimiter: str) -> re.Pattern[str]:
    gap, space = (r"\s", "") if delimiter == SPACES else (delimiter, rf"[^\S{delimiter}]*+")
    return re.compile(rf'(?:{space}"(?P<quoted>{_QUOTED})"{space}|(?P<bare>[^{gap}]*+))(?:(?P<more>{gap})|\Z)')


def _ends_in_quotes(text: str, delimiter: str) -> bool:
    is_open = re.compile(f'"{_QUOTED}\\Z').match
    return '"' in text and any(is_open(text, cell.start()) for cell in _cells(text, delimiter))
