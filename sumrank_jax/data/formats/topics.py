"""Queries: a table of ids and texts, JSON, or TREC's tagged topics."""

import html
import itertools
import re
from collections.abc import Iterator, Sequence

from etils import epath

from sumrank_jax.core.errors import InputError
from sumrank_jax.data.formats.fields import QueryFields
from sumrank_jax.data.formats.lines import Line, join_lines, json_values, peek, read_lines
from sumrank_jax.data.formats.tables import SPACES, Columns, cell_id, is_filler, join_rows, split_cells, trimmed
from sumrank_jax.data.formats.trec import QUERY_ID_NAMES

type _Topics = Iterator[tuple[Line, str, str]]  # each query's line, id and text

_NAMES = {
    "id": (*QUERY_ID_NAMES, ""),
    "text": ("text", "query", "querytext", "question", "questiontext", "title", "topic", "topictext"),
}
_NUMBERED_ID = re.compile(r"(?=\D*\d)[\w.:/-]+")
_LEADING_ID = re.compile(r'\s*("[^"]*"|[\w.:/-]+) ?([,;])')
_TOPIC = re.compile(r"<top(?:ic)?(?=[\s>])([^<>]*)>", re.IGNORECASE)
_ID_ATTRIBUTE = re.compile(r"""\s(?:number|num|id)\s*=\s*["']?([^\s"']+)""", re.IGNORECASE)
_ID_TAG = re.compile(r"<num>\s*+(?:Number:)?\s*+([^\s<]+)", re.IGNORECASE)
_TEXT_TAGS = [  # TREC's oldest topics close no tags
    re.compile(rf"<(?:\w\w-)?{tag}(?:\s[^<>]*)?>\s*+(?:Topic:)?(.*?)(?:</?[\w-]+(?:\s[^<>]*)?>|\Z)", re.I | re.DOTALL)
    for tag in ("query", "title")
]
_MARKUP = re.compile(r"&#?\w{1,32};|<!\[CDATA\[|\]\]>")


def read_topics(path: epath.PathLike) -> dict[str, str]:
    """Query id -> text."""
    first, lines = peek(read_lines(path, prose=True), path)
    parse = {"{": _from_json, "[": _from_json, "<": _from_tags}.get(first.text.lstrip()[0], _from_table)
    topics: dict[str, str] = {}
    for line, id, text in parse(lines):
        id = cell_id(line, id, "query")
        if not (text := text.strip()):
            raise line.error(f"query {id!r} has no text")
        if topics.setdefault(id, text) != text:
            raise line.error(f"query {id!r} is listed twice, with different texts")
    if not topics:
        raise InputError(f"{path}: the file has no queries")
    return topics


def _from_json(lines: Iterator[Line]) -> _Topics:
    for line in json_values(lines):
        query = line.parse(QueryFields)
        yield line, query.id, query.text


def _from_tags(lines: Iterator[Line]) -> _Topics:
    whole = join_lines(lines)
    before, *parts = _TOPIC.split(whole.text)
    line = whole._replace(number=whole.number + before.count("\n"))
    for attributes, body in itertools.batched(parts, 2):
        id = _ID_ATTRIBUTE.search(attributes) or _ID_TAG.search(body)
        text = next(filter(None, (tag.search(body) for tag in _TEXT_TAGS)), None)
        if not (id and text):
            raise line.error("a topic needs a <num> or a `number`, and a <title> or a <query>")
        plain = _MARKUP.sub(lambda markup: html.unescape(markup[0]) if markup[0][0] == "&" else "", text[1])
        yield line, id[1], " ".join(plain.split())
        line = line._replace(number=line.number + attributes.count("\n") + body.count("\n"))


def _from_table(lines: Iterator[Line]) -> _Topics:
    rows = list(lines)
    if (first := next(itertools.filterfalse(is_filler, rows), None)) is None:
        return
    columns = Columns.from_header(first.text, _NAMES)
    if columns and (columns.delimiter != SPACES or first.text.startswith('"')):
        for line in itertools.islice(join_rows(iter(rows), columns.delimiter), 1, None):
            fields = columns.pick(line, split_cells(line.text, columns.delimiter))
            yield line, fields["id"], fields["text"]
        return
    # Where spaces separate the id from the text, the text is the rest of the line and can only come last.
    has_header = columns is not None and columns.positions == {"id": 0, "text": 1} and columns.width == 2
    topics = list(_without_header([line for line in rows if not (has_header and line is first)]))
    numbered = [bool(_NUMBERED_ID.fullmatch(id)) for _, id, _ in topics]
    if len(topics) > 1 and not numbered[0] and all(numbered[1:]) and len(topics[0][2].split()) == 1:
        raise topics[0][0].error("this looks like a header: name the columns `id` and `text`, or remove it")
    yield from topics


def _without_header(rows: Sequence[Line]) -> _Topics:
    texts = [line.text for line in rows if not is_filler(line)]
    delimiter = _delimiter(texts)
    for line in join_rows(iter(rows), delimiter if delimiter in ("\t", ",", ";") else SPACES):
        if delimiter in ("||", ":"):
            cells = line.text.split(delimiter, 1)
        elif delimiter != "\t":
            cells = trimmed(split_cells(line.text, delimiter))
        elif len(cells := list(filter(None, trimmed(split_cells(line.text, "\t"))))) == 1:
            cells = split_cells(line.text, SPACES) if line.text.startswith('"') else line.text.split(None, 1)
            # Without a tab, only a digit distinguishes an id from the first word of a stray line.
            if not (cells and _NUMBERED_ID.fullmatch(cells[0])):
                raise line.error("expected a query's id, a tab and its text")
        if len(cells) > 2:
            raise line.error(
                f"expected a query's id and its text, found {len(cells)} columns: add a header that names them "
                f"`id` and `text`, or put quotes around a text that has {delimiter!r} in it"
            )
        id, text, *_ = *cells, "", ""
        yield line, id, text


def _delimiter(texts: Sequence[str]) -> str:
    """The delimiter after the id. A tab is also returned for rows that are separated by spaces."""
    if not texts or "\t" in texts[0].strip():
        return "\t"
    if all(re.match(r"\s*[\w.:/-]+ ?\|\|", text) for text in texts):
        return "||"
    # In `2:7 text`, the colon is part of the id.
    if all(re.match(r"\s*[\w-]*\d:", text) for text in texts) and not all(re.match(r"\S*:\d+\s", t) for t in texts):
        return ":"
    return leading[2] if (leading := _LEADING_ID.match(texts[0])) else "\t"
