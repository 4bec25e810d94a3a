"""The work behind `rerank`: check all input, rank it in batches that are saved as they end, then write the output.

On several hosts each ranks whole batches, so that the result is that of one process, and only the leader writes.
"""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

from sumrank_jax.core.code import Code, code_of
from sumrank_jax.core.errors import InputError
from sumrank_jax.core.files import absolute, cache_folder, cached_text
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.locks import locked
from sumrank_jax.core.progress import progress
from sumrank_jax.core.store import DiskStore, MemoryStore, Store
from sumrank_jax.data.candidates import Candidates
from sumrank_jax.data.formats.lines import is_stream, link_target, write_lines
from sumrank_jax.data.formats.rank_llm import RerankRequest, read_requests
from sumrank_jax.data.formats.trec import check_run_ids, run_lines
from sumrank_jax.data.records import Document
from sumrank_jax.model.programs import PACKAGE_SOURCE
from sumrank_jax.pipeline import PipelineSettings, SumRank
from sumrank_jax.pipeline.request import check_request
from sumrank_jax.summarize.base import pair_key
from sumrank_jax.training import hosts


class _Hit(NamedTuple):
    place: int  # in the input
    score: float
    summary: str = ""
    quotes: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class Job:
    place: str  # for errors
    query: str
    documents: list[Document]
    lines: Callable[[list[_Hit]], Iterable[str]]  # of the output


type Jobs = Callable[[], Iterator[Job]]  # the input is read several times, so that it never has to be in memory


def candidate_jobs(lists: Sequence[Candidates], depth: int | None) -> Jobs:
    def job(each: Candidates) -> Job:
        def lines(hits: list[_Hit]) -> Iterable[str]:
            return run_lines([(each.query_id, [each.ids[hit.place] for hit in hits])])

        check_run_ids([each.query_id, *each.ids])
        return Job(f"query {each.query_id!r}", each.query, each.documents[:depth], lines)

    return lambda: map(job, lists)


def request_jobs(path: str, depth: int | None) -> Jobs:
    def job(request: RerankRequest) -> Job:
        def lines(hits: list[_Hit]) -> Iterable[str]:
            answer = request.answer([(hit.place, hit.score, hit.summary) for hit in hits])
            for candidate, hit in zip(answer["candidates"], hits, strict=False):  # those past the depth follow
                candidate["quotes"] = [{"start": start, "end": end} for start, end in hit.quotes]
            return [json.dumps(answer)]

        return Job(f"{path}:{request.line.number}", request.query, request.documents[:depth], lines)

    held = list(read_requests(path)) if is_stream(path) else None
    return lambda: map(job, read_requests(path) if held is None else held)


def rerank(settings: PipelineSettings, jobs: Jobs, output: str, batch: int, summaries: bool) -> None:
    with ExitStack() as stack:
        with hosts.together():
            count, digest = _check(jobs())
            store = _claim(output, stack)
            pipeline = settings.build()
            made_by = fingerprint(pipeline.fingerprint, _code(settings), summaries)
        if len(set(hosts.gather((digest, made_by, batch)))) > 1:
            raise InputError("the hosts differ in their input, recipe, weights or code: give them all the same")
        reranking = _Reranking(pipeline, made_by, summaries, store)
        with progress("Reranking", count, "query") as bar:
            for batches in itertools.batched(itertools.batched(jobs(), batch), hosts.count()):
                reranking.rank(batches)
                bar.update(sum(map(len, batches)))
        hosts.on_leader(lambda: reranking.write(jobs(), output))


def _code(settings: PipelineSettings) -> Code:
    """Parsing the source takes a third of a second, so the result is kept for as long as it names only our files."""

    def is_ours(text: str) -> bool:
        return all(file.startswith("sumrank_jax/") for file in json.loads(text))

    key = fingerprint(PACKAGE_SOURCE, settings)
    return json.loads(cached_text(f"code/{key}", lambda: json.dumps(code_of(settings)), is_ours))


def _claim(output: str, stack: ExitStack) -> Store[list[_Hit]]:
    """Where the leader saves its progress. Another command with this output waits, or one would delete the other's."""
    if is_stream(output) or not hosts.is_leader():
        return MemoryStore(max_bytes=1 << 40)
    file = absolute(link_target(output))
    stack.enter_context(locked(cache_folder() / "locks" / fingerprint(str(file)), f"writing {output}"))
    return DiskStore(file.parent / f".{file.name}.sumrank-resume", list[_Hit])


@dataclass(frozen=True)
class _Reranking:
    pipeline: SumRank
    made_by: str
    summaries: bool
    store: Store[list[_Hit]]

    def rank(self, batches: Sequence[Sequence[Job]]) -> None:
        """Rank and save the jobs that aren't saved yet."""
        keyed = [{self._key(job): job for job in batch} for batch in batches]
        saved = hosts.on_leader(lambda: set(self.store.get(itertools.chain(*keyed))))
        missing = [{key: job for key, job in batch.items() if key not in saved} for batch in keyed]
        ranked = hosts.share(lambda mine: [*map(self._rank_batch, mine)], [*filter(None, missing)])
        hosts.on_leader(lambda: self.store.put({key: hits for batch in ranked for key, hits in batch.items()}))

    def write(self, jobs: Iterable[Job], output: str) -> None:
        def lines(job: Job) -> Iterable[str]:
            [hits] = self.store.get([self._key(job)]).values()
            return job.lines(hits)

        write_lines(output, itertools.chain.from_iterable(map(lines, jobs)))
        if isinstance(self.store, DiskStore):
            self.store.delete()

    def _key(self, job: Job) -> str:
        return fingerprint(self.made_by, _content(job))

    def _rank_batch(self, jobs: dict[str, Job]) -> dict[str, list[_Hit]]:
        rankings = self.pipeline.rank_many([(job.query, job.documents) for job in jobs.values()])
        return {
            key: [_Hit(hit.index, hit.score, *((hit.summary, hit.quotes) if self.summaries else ())) for hit in hits]
            for key, hits in zip(jobs, rankings, strict=True)
        }


def _content(job: Job) -> str:
    return fingerprint(job.query, [pair_key((job.query, document)) for document in job.documents])


def _check(jobs: Iterator[Job]) -> tuple[int, str]:
    """The number of jobs, and a digest of them all."""
    contents = []
    with progress("Checking", None, "query") as bar:
        for job in jobs:
            try:
                check_request(job.query, job.documents)
            except InputError as error:
                raise InputError(f"{job.place}: {error}") from None
            contents.append(_content(job))
            bar.update()
    return len(contents), fingerprint(contents)
