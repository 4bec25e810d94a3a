"""Where in a document its relevance to a query lies, from a folder's evidence.jsonl."""

from collections import defaultdict
from collections.abc import Sequence

from etils import epath
from pydantic import BaseModel, Field

from sumrank_jax.data.formats.fields import Id
from sumrank_jax.data.formats.lines import read_jsonl

type Spans = dict[tuple[str, str], list[tuple[int, int]]]  # (query id, document id) -> character offsets in its text

_PHRASE_WORDS = 8


class _Evidence(BaseModel):
    query: Id = Field(alias="query-id")
    document: Id = Field(alias="corpus-id")
    start: int | None = None  # lines without offsets, such as answers, are passed over
    end: int | None = None


def read_evidence(folder: epath.PathLike) -> Spans:
    """Empty, if the folder has no such file."""
    spans, path = defaultdict(list), epath.Path(folder) / "evidence.jsonl"
    for line in read_jsonl(path, _Evidence) if path.exists() else ():
        if line.start is not None and line.end is not None:
            spans[line.query, line.document].append((line.start, line.end))
    return dict(spans)


def overlaps(excerpt: str, evidence: Sequence[str]) -> bool:
    """Whether `excerpt` holds a phrase of the evidence, too long to be there by chance."""
    text = " ".join(excerpt.split())
    return any(
        " ".join(words[start : start + _PHRASE_WORDS]) in text
        for words in map(str.split, evidence)
        for start in range(max(len(words) - _PHRASE_WORDS, 0) + 1)
    )
