"""The rerank protocols: Cohere's with our additions, Infinity's variant of it, and TEI's."""

import json
import uuid
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    NonNegativeInt,
    PositiveInt,
    Tag,
    field_validator,
    model_validator,
)

from sumrank_jax.core.errors import InputError
from sumrank_jax.data.records import Document
from sumrank_jax.pipeline import Hit, Ranking

MODEL = "sumrank"
# Clients send these by default. The recipe decides how much is read, so they only cause a warning.
_TRUNCATION_FIELDS = ("max_tokens_per_doc", "max_chunks_per_doc", "truncate_prompt_tokens")


class _Request(BaseModel):
    """Unknown fields are errors, so that none is silently ignored."""

    model_config = ConfigDict(extra="forbid")

    query: str
    model: str | None = Field(None, description="Any name: a server has one recipe")
    raw_scores: bool = Field(False, description="Only false")

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, fields: Any) -> Any:
        """A null field counts as absent, even an unknown one."""
        return {name: value for name, value in fields.items() if value is not None} if type(fields) is dict else fields

    @field_validator("raw_scores")
    @classmethod
    def _refuse_raw_scores(cls, wanted: bool) -> bool:
        if wanted:
            raise ValueError("scores are always in 0..1, so this must be false")
        return wanted

    def _check_count(self, count: int, limit: int) -> None:
        if count > limit:
            raise InputError(f"the request has {count:,} documents, and the limit is {limit:,}")


class TeiRequest(_Request):
    """The request of Hugging Face's Text Embeddings Inference."""

    texts: list[str]
    return_text: bool = False
    truncate: bool = Field(False, description="Either way, a long text is accepted")
    truncation_direction: Literal["right", "Right"] = "right"

    def read_documents(self, limit: int) -> list[Document]:
        self._check_count(len(self.texts), limit)
        return [Document(f"texts[{index}]", text) for index, text in enumerate(self.texts)]

    def reply(self, ranking: Ranking, max_per_source: int | None) -> list[dict[str, Any]]:
        return [
            {"index": hit.index, "score": hit.score} | ({"text": self.texts[hit.index]} if self.return_text else {})
            for hit in ranking
        ]


class CohereRequest(_Request):
    documents: list[Any] = Field(description="Strings, or objects with `text` and optionally `title`, `id`, `source`")
    top_n: NonNegativeInt | None = Field(None, description="0 means all, as it does to vLLM")
    top_k: NonNegativeInt | None = Field(None, description="Another name for top_n")
    return_documents: bool = False
    rank_fields: list[str] | None = Field(None, max_length=100, description="Fields to read in place of title and text")
    max_per_source: PositiveInt | None = Field(None, description="Results beyond this many from one source are dropped")
    priority: Literal[0] = 0
    max_tokens_per_doc: int | None = Field(None, description="No effect but a warning")
    max_chunks_per_doc: int | None = Field(None, description="No effect but a warning")
    truncate_prompt_tokens: int | None = Field(None, description="No effect but a warning")

    @model_validator(mode="after")
    def _merge_top(self) -> Self:
        if len({self.top_n, self.top_k} - {None}) > 1:
            raise ValueError("top_n and top_k are two names for one thing, and they differ")
        self.top_n = self.top_n or self.top_k
        return self

    def read_documents(self, limit: int) -> list[Document]:
        self._check_count(len(self.documents), limit)
        return [self._document(index, item) for index, item in enumerate(self.documents)]

    def _document(self, index: int, item: Any) -> Document:
        if isinstance(item, str):
            return Document(f"documents[{index}]", item)
        if not isinstance(item, dict):
            raise InputError(f"document {index} is neither a string nor an object")

        def text(name: str, default: str | None = None) -> str:
            if not isinstance(value := default if item.get(name) is None else item[name], str):
                raise InputError(f"document {index} needs text in its field {name!r}")
            return value

        name = f"documents[{index}]" if item.get("id") is None else str(item["id"])
        if self.rank_fields:
            return Document(name, "\n".join(map(text, dict.fromkeys(self.rank_fields))))
        return Document(name, text("text"), text("title", ""))

    def reply(self, ranking: Ranking, max_per_source: int | None) -> dict[str, Any]:
        total = sum(hit.score for hit in ranking)
        hits = self._capped(ranking, self.max_per_source or max_per_source)[: self.top_n or None]
        # Infinity's clients require `usage`. Infinity also counts it in characters by default.
        size = sum(len(self.query) + len(self._document(*each).content) for each in enumerate(self.documents))
        reply = {
            "id": str(uuid.uuid4()),
            "model": MODEL,
            "results": [self._result(hit, total) for hit in hits],
            "degraded": ranking.degraded,
            "usage": {"prompt_tokens": size, "total_tokens": size},
        }
        ignored = [name for name in _TRUNCATION_FIELDS if name in self.model_fields_set]
        warnings = [f"{name} has no effect: the server's recipe decides what is read" for name in ignored]
        return reply | ({"meta": {"warnings": warnings}} if warnings else {})

    def _capped(self, ranking: Ranking, cap: int | None) -> list[Hit]:
        kept, counts = [], Counter[str]()
        for hit in ranking:
            item = self.documents[hit.index]
            if cap and isinstance(item, dict) and item.get("source") is not None:
                counts[source := json.dumps(item["source"], sort_keys=True)] += 1
                if counts[source] > cap:
                    continue
            kept.append(hit)
        return kept

    def _result(self, hit: Hit, total: float) -> dict[str, Any]:
        result = {
            "index": hit.index,
            "relevance_score": hit.score,
            "confidence": hit.score / total if total else 0.0,
            "summary": hit.summary,
            "quotes": [{"start": start, "end": end} for start, end in hit.quotes],
            "refused": hit.refused,
        }
        if self.return_documents:
            result["document"] = self._returned(self.documents[hit.index])
        return result

    def _returned(self, item: Any) -> Any:
        return item if isinstance(item, dict) else {"text": item}


class InfinityRequest(CohereRequest):
    """Cohere's request, whose documents come back as they were sent: a string stays a string."""

    def _returned(self, item: Any) -> Any:
        return item


def _protocol(body: Any) -> str:
    return "tei" if isinstance(body, dict) and "texts" in body else "infinity"


# TEI and Infinity use the same path.
TeiOrInfinityRequest = Annotated[
    Annotated[TeiRequest, Tag("tei")] | Annotated[InfinityRequest, Tag("infinity")], Discriminator(_protocol)
]


def describe(problem: dict[str, Any]) -> str:
    """Describe one of pydantic's errors in a request's body."""
    place = ".".join(str(part) for part in problem["loc"][1:] if part not in ("tei", "infinity")) or "body"
    cause = "this server can't honour this field" if problem["type"] == "extra_forbidden" else problem["msg"]
    return f"{place}: {cause.removeprefix('Value error, ')}"
