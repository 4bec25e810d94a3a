"""A table as Markdown, CSV and LaTeX. Text is escaped in each, so that it never becomes markup or a formula."""

import csv
import io
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Number:
    value: float
    format: str = ".2f"
    mark: str = ""  # a suffix such as an arrow, which CSV leaves out

    def __str__(self) -> str:
        return f"{self.value:{self.format}}{self.mark}"


class Remark(str):
    """Words in a column of numbers, which say why there is none. CSV leaves them out."""


type Cell = str | int | Number | None


@dataclass(frozen=True)
class Table:
    name: str  # of its file
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    @property
    def is_text(self) -> list[bool]:
        return [any(type(row[column]) is str for row in self.rows) for column in range(len(self.header))]


_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$#]|:(?=//)")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*`"}  # `\\` takes [ and * for its own, and !` is a ligature
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"\u2191": r"$\uparrow$", "\u2193": r"$\downarrow$", "\u00b1": r"$\pm$"}
)
_LATEX_ROWS = 36  # a float can't break across pages
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def plain(cell: Cell) -> str:
    """The cell on one line, with control characters replaced."""
    words = ("" if cell is None else str(cell)).split()
    return "".join(character if character.isprintable() else "\ufffd" for character in " ".join(words))


def markdown_text(cell: Cell) -> str:
    return str(cell) if isinstance(cell, Number) else _MARKDOWN_SPECIAL.sub(r"\\\g<0>", plain(cell))


def markdown(table: Table) -> str:
    rows = [list(map(markdown_text, row)) for row in (table.header, *table.rows)]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    layout = list(zip(widths, table.is_text, strict=True))
    rows.insert(1, ["-" * width if text else "-" * (width - 1) + ":" for width, text in layout])
    lines = [
        " | ".join(
            cell.ljust(width) if text else cell.rjust(width) for cell, (width, text) in zip(row, layout, strict=True)
        )
        for row in rows
    ]
    body = "".join(f"| {line} |\n" for line in lines)
    return f"## {markdown_text(table.title)}\n\n{body}\n{markdown_text(table.note)}\n"


def latex(table: Table) -> str:
    """Needs no package."""
    head, *body = (" & ".join(map(_latex_text, row)) + r" \\" for row in (table.header, *table.rows))
    columns = "".join("l" if text else "r" for text in table.is_text)
    floats: list[str] = []
    for rows in itertools.batched(body, _LATEX_ROWS):
        caption = _latex_text(f"{table.title}, continued" if floats else f"{table.title}. {table.note}")
        floats += [
            r"\begin{table*}",
            r"\centering\small",
            rf"\caption{{{caption}}}",
            rf"\begin{{tabular}}{{{columns}}}",
        ]
        floats += [r"\hline", head, r"\hline", *rows, r"\hline", r"\end{tabular}", r"\end{table*}", ""]
    return "\n".join(floats)


def _latex_text(cell: Cell) -> str:
    return plain(cell).translate(_LATEX).replace("--", "-{}-")


def comma_separated(table: Table) -> str:
    def field(cell: Cell) -> object:
        if isinstance(cell, Remark):
            return None
        if isinstance(cell, str):  # a spreadsheet would run a formula
            return f"'{cell}" if _FORMULA.match(cell) else cell
        return f"{cell.value:.8g}" if isinstance(cell, Number) else cell

    text = io.StringIO()
    csv.writer(text).writerows(map(field, row) for row in (table.header, *table.rows))
    return text.getvalue()
