"""The pipeline as a service: with a cache, a scheduler, and a fallback for requests that time out."""

import asyncio
import logging
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from sumrank_jax.core.errors import BackendError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.store import MemoryStore
from sumrank_jax.data.records import Document
from sumrank_jax.model.runtime import release_freed_memory
from sumrank_jax.pipeline import Ranking, SumRank
from sumrank_jax.pipeline.request import check_request
from sumrank_jax.rank.base import Order, Passages, Ranker
from sumrank_jax.serving.cache import CachedSummarizer, request_key, with_documents, without_documents
from sumrank_jax.serving.metrics import Metrics
from sumrank_jax.serving.scheduler import Scheduler
from sumrank_jax.serving.settings import ApiSettings
from sumrank_jax.summarize.base import Pair, Summary

_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Job:
    key: str
    query: str
    documents: list[Document]

    @property
    def size(self) -> int:
        """An estimate of its cost, in documents. A long document counts as several."""
        return sum(1 + len(document.text) // 10_000 for document in self.documents)


class RerankService:
    def __init__(self, pipeline: SumRank, settings: ApiSettings) -> None:
        self.settings, self.metrics = settings, Metrics()
        self.failure: str | None = None  # of the last request that wasn't cached
        half = int(settings.cache_mib * 2**20 / 2)
        self._pipeline = replace(
            pipeline,
            summarizer=CachedSummarizer(pipeline.summarizer, MemoryStore(half)) if half else pipeline.summarizer,
            fallback=pipeline.fallback and _LockedRanker(pipeline.fallback),
        )
        self._timed_out = replace(self._pipeline, summarizer=_TimedOut(settings.timeout), shortlist=None)
        self._rankings = MemoryStore[Ranking](half)
        self._identity: str | None = None  # the pipeline's fingerprint, fetched late since a remote model may be down
        self._scheduler = Scheduler[_Job, Ranking](self._rank_batch, settings.batch_documents, settings.max_queue)
        self.metrics.waiting.set_function(self._scheduler.__len__)

    def warm_up(self) -> None:
        """The two documents are a close call, so that a shortlist's `margin` skips no model."""
        documents = [f"A delta forms where a river slows, and drops its {load}." for load in ("sediment", "silt")]
        self._note(self._pipeline.rank("How does a delta form?", documents))

    async def rank(self, query: str, documents: Sequence[Document]) -> Ranking:
        """Raises InputError for a bad request, and QueueFullError."""
        key = request_key(query, documents)
        if cached := self._rankings.get([fingerprint(self._identity, key)]):
            self.metrics.cache_hits.inc()
            return with_documents(cached.popitem()[1], documents)
        job = _Job(key, *check_request(query, documents))
        try:
            ranking = await asyncio.wait_for(self._scheduler.submit(job, job.size), self.settings.timeout)
        except TimeoutError:
            ranking = await asyncio.to_thread(self._timed_out.rank, job.query, job.documents)
        self._note(ranking)
        if ranking.degraded:
            self.metrics.degraded.inc()
        else:
            self.metrics.count_repeat(key, ranking)
        return ranking

    def _rank_batch(self, jobs: list[_Job]) -> list[Ranking]:
        rankings = self._pipeline.rank_many([(job.query, job.documents) for job in jobs], degrade=True)
        release_freed_memory()
        self.metrics.batches.inc()
        self.metrics.batched.inc(len(jobs))
        self.metrics.answers.inc(sum(ranking.answers for ranking in rankings))
        self.metrics.repaired.inc(sum(ranking.repaired for ranking in rankings))
        if cacheable := {job.key: ranking for job, ranking in zip(jobs, rankings, strict=True) if not ranking.degraded}:
            with suppress(BackendError):
                self._identity = self._identity or self._pipeline.fingerprint
                self._rankings.put(
                    {fingerprint(self._identity, key): without_documents(cacheable[key]) for key in cacheable}
                )
        return rankings

    def _note(self, ranking: Ranking) -> None:
        """Log the cause of a failure. Clients don't get it, since it can name internal servers."""
        if ranking.failure and not self.failure:
            _LOG.warning("answering with the fallback's order: %s", ranking.failure)
        self.failure = ranking.failure


@dataclass(frozen=True)
class _TimedOut:
    """A summarizer that always fails, which sends the pipeline straight to its fallback."""

    seconds: float
    fingerprint: str = ""

    def summarize(self, pairs: Sequence[Pair]) -> list[Summary]:
        raise BackendError(f"no order within {self.seconds:g} s")


@dataclass(frozen=True)
class _LockedRanker:
    """The fallback ranker behind a lock, since requests that time out call it from their own threads."""

    ranker: Ranker
    lock: threading.RLock = field(default_factory=threading.RLock)  # re-entrant, for a request that preempts it

    @property
    def fingerprint(self) -> str:
        return self.ranker.fingerprint

    def rank(self, lists: Sequence[Passages]) -> list[Order]:
        with self.lock:
            return self.ranker.rank(lists)
