"""Cohere's rerank request and reply, with our additions."""

import json
import uuid
from collections import Counter
from typing import Any

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from sumrank_jax.core.errors import InputError
from sumrank_jax.data.records import Document
from sumrank_jax.pipeline import Hit, Ranking


class RerankRequest(BaseModel):
    """Other fields, such as `model` and `max_tokens_per_doc`, are ignored: the server's recipe decides those."""

    query: str
    documents: list[Any] = Field(description="Strings, or objects with `text` and optionally `title`, `id`, `source`")
    top_n: NonNegativeInt | None = Field(None, description="0 means all, as it does to vLLM")
    return_documents: bool | None = None
    rank_fields: list[str] | None = Field(None, max_length=100, description="Fields to read in place of title and text")
    max_per_source: PositiveInt | None = Field(None, description="Results beyond this many from one source are dropped")

    def read_documents(self, limit: int) -> list[Document]:
        if len(self.documents) > limit:
            raise InputError(f"the request has {len(self.documents):,} documents, and the limit is {limit:,}")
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
        results = [self._result(hit, total) for hit in hits]
        return {"id": str(uuid.uuid4()), "results": results, "degraded": ranking.degraded}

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
            "refused": hit.refused,
        }
        if self.return_documents:
            item = self.documents[hit.index]
            result["document"] = item if isinstance(item, dict) else {"text": item}
        return result
