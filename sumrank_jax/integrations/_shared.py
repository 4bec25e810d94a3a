"""What the adapters have in common."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import BaseModel, Field, GetPydanticSchema, PositiveInt
from pydantic_core import core_schema

from sumrank_jax.data.records import Document
from sumrank_jax.pipeline import Hit, SumRank

KEY = "sumrank"  # in a result's metadata
_AS_IS = GetPydanticSchema(lambda kind, _: core_schema.is_instance_schema(kind))  # pydantic can't check its protocols


@contextmanager
def needs_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{error}: install SumRank-JAX with its `{name}` extra", name=error.name) from None


class ForRAG(BaseModel, extra="forbid"):
    """The base of the RAG adapters, which choose the texts that go into a prompt."""

    ranker: Annotated[SumRank, _AS_IS] = Field(default_factory=SumRank.load, exclude=True, repr=False)
    top_n: PositiveInt | None = 5  # None keeps all
    summaries: bool = False  # whether a result's text is its summary

    def _choose(self, query: str, texts: Sequence[tuple[str, Mapping[str, Any]]]) -> list[tuple[Hit, dict[str, Any]]]:
        """Rank (text, metadata) pairs. Returns the best hits, each with the fields to add to its metadata."""
        # Positions are used as ids, since a retriever's own may be missing or repeated.
        documents = [Document(str(at), text, title(each.get("title")), each) for at, (text, each) in enumerate(texts)]
        ranking = self.ranker.rank(query, documents, top_n=self.top_n)
        if ranking.degraded:
            logging.getLogger(__name__).warning("the order is a fallback's: %s", ranking.failure)
        # The refusal's text would only mislead the model that reads the prompt.
        hits = [hit for hit in ranking if not (self.summaries and hit.refused and not hit.quotes)]
        return [(hit, facts(hit) | {"degraded": ranking.degraded}) for hit in hits]


def facts(hit: Hit) -> dict[str, Any]:
    return {"summary": hit.summary, "quotes": [list(quote) for quote in hit.quotes], "refused": hit.refused}


def title(value: object) -> str:
    """Loaders and data frames give None or NaN for a title that is missing."""
    return value if isinstance(value, str) else ""
