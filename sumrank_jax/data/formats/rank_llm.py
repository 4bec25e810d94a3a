"""rank_llm's JSON lines: {"query": {"qid", "text"}, "candidates": [{"docid", "score", "doc": {...}}]}."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from etils import epath
from pydantic import BaseModel, BeforeValidator

from sumrank_jax.data.formats.fields import Id, TextFields
from sumrank_jax.data.formats.lines import Line, read_lines
from sumrank_jax.data.records import Document


def _named_text(value: Any) -> Any:
    return {"text": value} if isinstance(value, str) else value


class _Query(BaseModel, coerce_numbers_to_str=True):
    text: str


class _Candidate(BaseModel):
    docid: Id
    doc: Annotated[TextFields, BeforeValidator(_named_text)]


class _Request(BaseModel):
    query: Annotated[_Query, BeforeValidator(_named_text)]
    candidates: list[_Candidate]


@dataclass(frozen=True)
class RerankRequest:
    line: Line
    query: str
    documents: list[Document]

    def answer(self, changes: Sequence[tuple[int, Mapping[str, Any]]]) -> dict[str, Any]:
        """The request as it was written, with its candidates in the order of these (index, fields to set)."""
        fields = self.line.parse(dict)
        return fields | {"candidates": [{**fields["candidates"][index], **change} for index, change in changes]}


def read_requests(path: epath.PathLike) -> Iterator[RerankRequest]:
    for line in read_lines(path):
        request = line.parse(_Request)
        documents: dict[str, Document] = {}
        for candidate in request.candidates:
            if candidate.docid in documents:
                raise line.error(f"document {candidate.docid!r} is listed twice")
            documents[candidate.docid] = candidate.doc.document(candidate.docid)
        yield RerankRequest(line, request.query.text, list(documents.values()))
