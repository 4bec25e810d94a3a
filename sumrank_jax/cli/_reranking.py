"""The work behind `rerank`: check all input, rank it in batches that are saved as they end, then write the output."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from sumrank_jax.core.errors import InputError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.progress import progress
from sumrank_jax.core.store import DiskStore, MemoryStore, Store
from sumrank_jax.data.candidates import Candidates
from sumrank_jax.data.formats.lines import is_stream, link_target, write_lines
from sumrank_jax.data.formats.rank_llm import RerankRequest, read_requests
from sumrank_jax.data.formats.trec import check_run_ids, run_lines
from sumrank_jax.data.records import Document
from sumrank_jax.pipeline import PipelineSettings
from sumrank_jax.pipeline.request import check_request

type Hits = list[tuple[int, float, str]]  # index, score and summary, best first


@dataclass(frozen=True)
class _Job:
    place: str  # for errors
    query: str
    documents: list[Document]
    lines: Callable[[Hits], Iterable[str]]  # of the output


@dataclass(frozen=True)
class Reranking:
    settings: PipelineSettings
    output: str
    depth: int | None
    batch: int

    def candidates(self, lists: Sequence[Candidates]) -> None:
        def job(each: Candidates) -> _Job:
            check_run_ids([each.query_id, *each.ids])
            return _Job(
                f"query {each.query_id!r}",
                each.query,
                each.documents[: self.depth],
                lambda hits: run_lines([(each.query_id, [each.ids[index] for index, _, _ in hits])]),
            )

        self._run(lambda: map(job, lists), summaries=False)

    def requests(self, path: str) -> None:
        def job(request: RerankRequest) -> _Job:
            place = f"{path}:{request.line.number}"
            documents = request.documents[: self.depth]
            return _Job(place, request.query, documents, lambda hits: [json.dumps(request.answer(hits))])

        held = list(read_requests(path)) if is_stream(path) else None
        self._run(lambda: map(job, read_requests(path) if held is None else held), summaries=True)

    def _run(self, jobs: Callable[[], Iterator[_Job]], summaries: bool) -> None:
        """Goes through the input three times, so that it never has to be in memory."""
        count = _check(jobs())
        pipeline = self.settings.build()
        made_by = fingerprint(pipeline.fingerprint, summaries)
        store = self._store()

        def key(job: _Job) -> str:
            return fingerprint(made_by, job.query, [(document.title, document.text) for document in job.documents])

        def rank(missing: list[_Job]) -> list[Hits]:
            rankings = pipeline.rank_many([(job.query, job.documents) for job in missing])
            return [[(hit.index, hit.score, hit.summary if summaries else "") for hit in each] for each in rankings]

        def ranked() -> Iterator[tuple[_Job, Hits]]:
            for batch in itertools.batched(jobs(), self.batch):
                yield from zip(batch, store.compute(batch, key, rank), strict=True)

        with progress("Reranking", count, "query") as bar:
            for _ in ranked():
                bar.update()
        write_lines(self.output, (line for job, hits in ranked() for line in job.lines(hits)))
        if isinstance(store, DiskStore):
            store.delete()

    def _store(self) -> Store[Hits]:
        if is_stream(self.output):
            return MemoryStore(max_bytes=1 << 40)
        output = link_target(self.output)
        return DiskStore(output.parent / f".{output.name}.sumrank-resume", Hits.__value__)


def _check(jobs: Iterator[_Job]) -> int:
    count = 0
    with progress("Checking", None, "query") as bar:
        for job in jobs:
            try:
                check_request(job.query, job.documents)
            except InputError as error:
                raise InputError(f"{job.place}: {error}") from None
            count += 1
            bar.update()
    return count
