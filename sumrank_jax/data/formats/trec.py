"""TREC's runs, qrels and topics, and their BEIR and MS MARCO relatives."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from etils import epath

from sumrank_jax.core.errors import InputError
from sumrank_jax.data.formats.fields import QueryFields
from sumrank_jax.data.formats.lines import Line, read_lines, write_lines
from sumrank_jax.data.records import Qrels, Run

MAX_GRADE = 10_000  # trec_eval allocates a counter for every grade up to the highest

# A file's layout follows from its number of columns. The value is in the column named in capitals.
_RUN_LAYOUTS = {6: "query Q0 document rank SCORE tag", 3: "query document RANK"}
_QRELS_LAYOUTS = {4: "query 0 document GRADE", 3: "query document GRADE"}
_QUERY_HEADING = re.compile(r"(q|query|topic)?[-_ ]?(id)?", re.IGNORECASE)
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_NUMBERED_ID = re.compile(r"(?=.*\d)[\w.:/-]+")
_VALUE_HEADINGS = {"SCORE": ("score",), "RANK": ("rank",), "GRADE": ("score", "relevance", "rel", "grade", "label")}


def read_run(path: epath.PathLike) -> Run:
    """In trec_eval's order: by falling score, then by falling document id. Beside a score, the rank has no say."""
    scores: dict[str, dict[str, float]] = {}
    for line, query, document, kind, value in _rows(path, _RUN_LAYOUTS):
        if document in scores.setdefault(query, {}):
            raise line.error(f"document {document!r} is listed twice for query {query!r}")
        if kind == "RANK" and not value.is_integer():
            raise line.error(f"expected a whole number as the rank in `{_RUN_LAYOUTS[3].lower()}`, found {value}")
        scores[query][document] = -value if kind == "RANK" else value
    return {query: sorted(row, key=lambda id: (row[id], id), reverse=True) for query, row in scores.items()}


def write_run(path: epath.PathLike, run: Run, tag: str = "sumrank") -> None:
    write_lines(path, run_lines(run.items(), tag))


def run_lines(rankings: Iterable[tuple[str, Sequence[str]]], tag: str = "sumrank") -> Iterator[str]:
    """Scores count down to 1: a model's own may tie, and every evaluator breaks ties in its own way."""
    tag = "_".join(tag.split())
    for query, documents in rankings:
        check_run_ids([query, *documents])
        for rank, document in enumerate(documents):
            yield f"{query} Q0 {document} {rank + 1} {len(documents) - rank} {tag}"


def check_run_ids(ids: Iterable[str]) -> None:
    for id in ids:
        if id.split() != [id]:
            raise InputError(f"the id {id!r} can't be written to a TREC run, where spaces separate the columns")


def read_qrels(path: epath.PathLike) -> Qrels:
    qrels: Qrels = {}
    for line, query, document, _, grade in _rows(path, _QRELS_LAYOUTS):
        if not grade.is_integer() or abs(grade) > MAX_GRADE:
            raise line.error(f"a grade is a whole number up to {MAX_GRADE:,}, found {grade:g}")
        if (first := qrels.setdefault(query, {}).setdefault(document, int(grade))) != grade:
            raise line.error(f"document {document!r} has the grades {first} and {grade:g} for query {query!r}")
    return qrels


def read_topics(path: epath.PathLike) -> dict[str, str]:
    """Query id -> text, from lines of `id text`, from JSON lines, or from the titles of TREC's <top> blocks."""
    lines = read_lines(path)
    if (first := next(lines, None)) is None:
        raise InputError(f"{path}: the file is empty")
    parse = {"{": _json_topics, "<": _tagged_topics}.get(first.text.lstrip()[0], _plain_topics)
    topics: dict[str, str] = {}
    for line, id, text in parse(chain([first], lines)):
        if not (text := text.strip()):
            raise line.error(f"query {id!r} has no text")
        if topics.setdefault(id, text) != text:
            raise line.error(f"query {id!r} is listed twice, with different texts")
    if not topics:
        raise InputError(f"{path}: the file has no queries")
    return topics


def _json_topics(lines: Iterator[Line]) -> Iterator[tuple[Line, str, str]]:
    for line in lines:
        query = line.parse(QueryFields)
        yield line, query.id, query.text


def _plain_topics(lines: Iterator[Line]) -> Iterator[tuple[Line, str, str]]:
    for index, line in enumerate(lines):
        cells = _cells(line)
        id, text, *more = cells if len(cells) > 1 else [*line.text.split(None, 1), ""][:2]
        if index == 0 and _QUERY_HEADING.fullmatch(id) and text.strip().lower() in ("query", "text", "title"):
            continue
        # Without a tab, only a digit tells an id from the first word of a stray line.
        if more or not (len(cells) > 1 or _NUMBERED_ID.fullmatch(id)):
            raise line.error("expected a query's id, a tab and its text")
        yield line, id, text


def _tagged_topics(lines: Iterator[Line]) -> Iterator[tuple[Line, str, str]]:
    blocks: list[list[Line]] = []
    for line in lines:
        if line.text.lstrip().lower().startswith("<top>"):
            blocks.append([])
        if blocks:
            blocks[-1].append(line)
    for block in blocks:
        text = " ".join(line.text for line in block)
        number = re.search(r"<num>\s*(?:Number:)?\s*([^\s<]+)", text, re.IGNORECASE)
        title = re.search(r"<title>\s*(?:Topic:)?(.*?)(?:</?\w+>|$)", text, re.IGNORECASE)
        if not (number and title):
            raise block[0].error("a topic needs a <num> and a <title>")
        yield block[0], number[1], " ".join(title[1].split())


def _rows(path: epath.PathLike, layouts: Mapping[int, str]) -> Iterator[tuple[Line, str, str, str, float]]:
    """Each line, with its query, its document, and the name and number in its value's column."""
    lines = (line for line in read_lines(path) if not line.text.startswith("# "))
    if (first := next(lines, None)) is None:
        raise InputError(f"{path}: the file is empty")
    header = [field.strip('"').lower() for field in first.text.split()]
    if len(header) not in layouts:
        expected = " or ".join(f"`{layout.lower()}`" for layout in layouts.values())
        raise first.error(f"expected {expected}, separated by tabs or spaces; found {len(header)} columns")
    columns = layouts[len(header)].split()
    kind = next(name for name in columns if name in _VALUE_HEADINGS)
    document_at, value_at = columns.index("document"), columns.index(kind)
    has_header = _QUERY_HEADING.fullmatch(header[0]) and header[value_at] in _VALUE_HEADINGS[kind]
    is_table = has_header and "\t" in first.text  # BEIR's: ids may hold spaces, and quotes are CSV's
    if has_header and (first := next(lines, None)) is None:
        raise InputError(f"{path}: the file has only a header")
    for line in chain([first], lines):
        fields = _cells(line) if is_table and "\t" in line.text else line.text.split()
        if len(fields) != len(columns):
            raise line.error(f"expected `{' '.join(columns).lower()}`, found {len(fields)} columns")
        try:
            value = float(fields[value_at])
        except ValueError:
            value = math.nan
        if math.isnan(value):
            raise line.error(f"expected a number as the {kind.lower()}, found {fields[value_at]!r}")
        yield line, fields[0], fields[document_at], kind, value


def _cells(line: Line) -> list[str]:
    """The cells between tabs that aren't blank, without the quotes that a spreadsheet puts around a whole cell."""
    cells = filter(None, map(str.strip, line.text.split("\t")))
    return [cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell for cell in cells]
