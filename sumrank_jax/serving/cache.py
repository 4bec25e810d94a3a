"""The API's cache of summaries and rankings, keyed by model, prompt, settings and text."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.store import Store
from sumrank_jax.data.records import Document
from sumrank_jax.pipeline import Ranking
from sumrank_jax.summarize.base import Pair, Summarizer, Summary, pair_key


def request_key(query: str, documents: Sequence[Document]) -> str:
    # Texts are hashed separately, since escaping megabytes as JSON would take most of a cached request's time.
    return fingerprint(
        query, [(document.id, _digest(document.title), _digest(document.text)) for document in documents]
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def without_documents(ranking: Ranking) -> Ranking:
    """A repeated request sends its documents again, so they needn't be cached."""
    return with_documents(ranking, [Document("", "")] * len(ranking))


def with_documents(ranking: Ranking, documents: Sequence[Document]) -> Ranking:
    return replace(ranking, hits=tuple(replace(hit, document=documents[hit.index]) for hit in ranking))


@dataclass(frozen=True)
class CachedSummarizer:
    summarizer: Summarizer
    store: Store[Summary]

    @property
    def fingerprint(self) -> str:
        return self.summarizer.fingerprint

    @property
    def with_evidence(self) -> bool:
        return getattr(self.summarizer, "with_evidence", False)

    def summarize(self, pairs: Sequence[Pair]) -> list[Summary]:
        identity = self.fingerprint

        def key(pair: Pair) -> str:
            return fingerprint(identity, pair_key(pair))

        return self.store.compute(pairs, key, self.summarizer.summarize)
