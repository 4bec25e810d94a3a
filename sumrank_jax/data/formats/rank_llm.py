"""rank_llm's requests: {"query": {"qid", "text"}, "candidates": [{"docid", "score", "doc": {...}}]}."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from etils import epath
from pydantic import BaseModel, BeforeValidator

from sumrank_jax.data.formats.fields import Id, TextFields
from sumrank_jax.data.formats.lines import Line, json_values, peek, read_lines
from sumrank_jax.data.formats.trec import strictly_decreasing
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

    def answer(self, hits: Sequence[tuple[int, float, str]]) -> dict[str, Any]:
        """The original request, with its candidates in the order of `hits`: (index, score, summary).

        The rest follow.
        """
        fields = self.line.parse(dict)
        rest = dict(enumerate(fields["candidates"]))
        ranked = [rest.pop(index) | {"score": score, "summary": summary} for index, score, summary in hits]
        candidates = ranked + [candidate | {"score": 0.0} for candidate in rest.values()]
        scores = strictly_decreasing(each["score"] for each in candidates)  # rank_llm writes them into TREC runs
        return fields | {"candidates": [each | {"score": s} for each, s in zip(candidates, scores, strict=True)]}


def read_requests(path: epath.PathLike) -> Iterator[RerankRequest]:
    _, lines = peek(json_values(read_lines(path)), path)
    for line in lines:
        request = line.parse(_Request)
        documents: dict[str, Document] = {}
        for candidate in request.candidates:
            if candidate.docid in documents:
                raise line.error(f"document {candidate.docid!r} is listed twice")
            documents[candidate.docid] = candidate.doc.document(candidate.docid)
        yield RerankRequest(line, request.query.text, list(documents.values()))
