"""TREC's runs and qrels, and their variants from BEIR, MS MARCO and spreadsheets."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from etils import epath

from sumrank_jax.core.errors import InputError
from sumrank_jax.data.formats.lines import Line, peek, read_lines, write_lines
from sumrank_jax.data.formats.tables import SPACES, Columns, cell_id, heading, is_filler, split_cells, trimmed
from sumrank_jax.data.records import Qrels, Run

MAX_GRADE = 10_000  # trec_eval allocates a counter for every grade up to the highest

QUERY_ID_NAMES = ("qid", "queryid", "topicid", "questionid", "qno", "id", "num", "number", "topic", "query", "q")
DOCUMENT_ID_NAMES = ("docid", "documentid", "docno", "pid", "passageid", "did", "document", "doc")

_SCORE_GAP = 1e-6  # wide enough for the 32-bit floats of trec_eval
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class _Format:
    layouts: Mapping[int, str]  # number of columns -> their meaning, for files without a header
    documents: Sequence[str]  # names of the document's column
    values: Mapping[str, Sequence[str]]  # each kind of value, and the names of its column


_RUN = _Format(
    {6: "query q0 document rank score tag", 3: "query document rank"},
    DOCUMENT_ID_NAMES,  # without BEIR's `corpus-id`, so that its qrels aren't mistaken for a run
    {"score": ("score", "sim", "similarity"), "rank": ("rank",)},
)
_QRELS = _Format(
    {4: "query 0 document grade", 3: "query document grade"},
    ("corpusid", *DOCUMENT_ID_NAMES),
    {"grade": ("relevance", "rel", "grade", "label", "judgment", "judgement", "rating", "score")},
)


def read_run(path: epath.PathLike) -> Run:
    """In trec_eval's order: by descending score, then descending document id.

    Ranks count only if there are no scores.
    """
    scores: dict[str, dict[str, float]] = {}
    for line, query, document, kind, value in _rows(path, _RUN):
        if document in scores.setdefault(query, {}):
            raise line.error(f"document {document!r} is listed twice for query {query!r}")
        if kind == "rank" and not value.is_integer():
            raise line.error(f"expected a whole number as the rank in `query document rank`, found {value}")
        scores[query][document] = -value if kind == "rank" else value
    return {query: sorted(row, key=lambda id: (row[id], id), reverse=True) for query, row in scores.items()}


def write_run(path: epath.PathLike, run: Run, tag: str = "sumrank") -> None:
    write_lines(path, run_lines(run.items(), tag))


def run_lines(rankings: Iterable[tuple[str, Sequence[str]]], tag: str = "sumrank") -> Iterator[str]:
    """The written scores count down to 1, since a model's own may tie and evaluators break ties differently."""
    tag = "_".join(tag.split())
    for query, documents in rankings:
        check_run_ids([query, *documents])
        for rank, document in enumerate(documents):
            yield f"{query} Q0 {document} {rank + 1} {len(documents) - rank} {tag}"


def strictly_decreasing(scores: Iterable[float]) -> Iterator[float]:
    """Lower each score just enough to be below the one before, since trec_eval would reorder ties by document id."""
    return accumulate(scores, lambda above, score: min(score, above - _SCORE_GAP))


def check_run_ids(ids: Iterable[str]) -> None:
    for id in ids:
        if id.split() != [id]:
            raise InputError(f"the id {id!r} can't be written to a TREC run, where spaces separate the columns")


def read_qrels(path: epath.PathLike) -> Qrels:
    qrels: Qrels = {}
    for line, query, document, _, grade in _rows(path, _QRELS):
        if not grade.is_integer() or abs(grade) > MAX_GRADE:
            raise line.error(f"a grade is a whole number up to {MAX_GRADE:,}, found {grade:g}")
        if (first := qrels.setdefault(query, {}).setdefault(document, int(grade))) != grade:
            raise line.error(f"document {document!r} has the grades {first} and {grade:g} for query {query!r}")
    return qrels


def _rows(path: epath.PathLike, format: _Format) -> Iterator[tuple[Line, str, str, str, float]]:
    """Each row as (line, query, document, kind of value, value)."""
    first, lines = peek(
        (line for line in read_lines(path) if not (is_filler(line) or line.text.startswith("# "))), path
    )
    columns, has_header = _columns(first, format)
    kind = next(kind for kind in format.values if kind in columns.positions)
    if has_header:
        next(lines)
    line = None
    for line in lines:
        fields = columns.pick(line, _split(line.text, columns))
        query, document = cell_id(line, fields["query"], "query"), cell_id(line, fields["document"], "document")
        if math.isnan(value := _number(text := fields[kind], columns.delimiter)):
            hint = ": write it with a decimal point, and no separator of thousands" if "," in text else ""
            raise line.error(f"expected a number as the {kind}, found {text!r}{hint}")
        yield line, query, document, kind, value
    if line is None:
        raise InputError(f"{path}: the file has only a header")


def _columns(first: Line, format: _Format) -> tuple[Columns, bool]:
    """The table's columns, and whether its first line is a header."""
    for kind, names in format.values.items():
        if named := Columns.from_header(
            first.text, {"query": QUERY_ID_NAMES, "document": format.documents, kind: names}
        ):
            return replace(named, delimiter=SPACES) if named.delimiter == "\t" else named, True
    fitting = None
    for delimiter in (";", ",", SPACES):
        for width, layout in format.layouts.items():
            fields = layout.split()
            kind = next(kind for kind in format.values if kind in fields)
            columns = Columns(
                delimiter, {name: fields.index(name) for name in ("query", "document", kind)}, width, layout
            )
            if len(cells := _split(first.text, columns)) == width:
                value = cells[fields.index(kind)]
                has_header = heading(cells[0]) in QUERY_ID_NAMES and heading(value) in format.values[kind]
                if has_header or not math.isnan(_number(value, delimiter)):
                    return columns, has_header
                fitting = columns
    if fitting:
        return fitting, False  # its first row's error will say what is wrong
    expected = " or ".join(f"`{layout}`" for layout in format.layouts.values())
    found = max(len(trimmed(split_cells(first.text, delimiter))) for delimiter in (";", ",", SPACES))
    raise first.error(f"expected {expected}, or a header with those names; found {found} columns")


def _split(text: str, columns: Columns) -> list[str]:
    if columns.delimiter != SPACES:
        cells = [cell.strip() for cell in split_cells(text, columns.delimiter)]
        return cells if len(cells) <= columns.width else cells[: columns.width] + trimmed(cells[columns.width :])
    # Tabs and spaces may be mixed. Where the tabs alone give the columns, a cell may be blank or have spaces in it.
    if "\t" in text:
        cells = [cell.strip() for cell in split_cells(text, "\t")]
        if len(cells) >= columns.width and len(trimmed(cells)) <= columns.width and _fits(cells, columns):
            return cells[: columns.width]
    cells = split_cells(text, SPACES)
    # trec_eval ignores what follows a run's tag. An id with a space in it would put the score in the tag's place.
    if columns.layout.endswith("score tag") and len(cells) > 6 and math.isnan(_number(cells[5], SPACES)):
        return cells if math.isnan(_number(cells[3], SPACES)) else cells[:6]
    return cells


def _fits(cells: Sequence[str], columns: Columns) -> bool:
    """Whether the tab-separated cells are the real columns, and not a space-separated row with trailing tabs."""
    return bool(cells[max(columns.positions.values())]) or " " not in cells[0]


def _number(text: str, delimiter: str) -> float:
    """The number, or NaN. A comma is a decimal comma unless it could be a thousands separator."""
    if "," in text and (delimiter == ";" or not _THOUSANDS.fullmatch(text)):
        text = text.replace(",", ".")
    try:
        return float(text)
    except ValueError:
        return math.nan
