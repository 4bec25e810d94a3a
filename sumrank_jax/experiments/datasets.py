"""A dataset of an experiment: judged queries, their candidates, and where each one's evidence lies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from etils import epath

from sumrank_jax.core.errors import InputError, RecipeError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.progress import progress
from sumrank_jax.core.store import DiskStore
from sumrank_jax.data.blocks import best_first, match_scores, split_blocks
from sumrank_jax.data.candidates import Candidates, RunCandidates, read_candidates
from sumrank_jax.data.collection import open_collection
from sumrank_jax.data.evidence import Spans, read_evidence
from sumrank_jax.data.first_stage import Bm25sSettings
from sumrank_jax.data.formats.trec import check_run_ids
from sumrank_jax.data.records import Qrels, Run
from sumrank_jax.data.stored import is_stored
from sumrank_jax.experiments.settings import DatasetSettings
from sumrank_jax.pipeline.request import check_request


@dataclass
class Dataset:
    """Iterating reads each query's documents anew: they are never all in memory."""

    name: str
    fingerprint: str
    source: Sequence[Candidates]
    chosen: Sequence[int]  # of the source
    marked: bool  # whether it has marked evidence; if not, the block that matches the query best stands for it
    queries: dict[str, str] = field(default_factory=dict)
    qrels: Qrels = field(default_factory=dict)
    run: Run = field(default_factory=dict)
    evidence: dict[str, int] = field(default_factory=dict)  # query id -> words before it, if a candidate has it

    def __iter__(self) -> Iterator[Candidates]:
        return (self.source[index] for index in self.chosen)

    def cut(self, depth: int) -> Run:
        return {query: ids[:depth] for query, ids in self.run.items()}


def sample(query_ids: Sequence[str], count: int | None) -> list[str]:
    """A fixed sample, in the given order. A larger one holds every smaller one."""
    chosen = set(sorted(query_ids, key=fingerprint)[:count])
    return [id for id in query_ids if id in chosen]


def open_dataset(name: str, settings: DatasetSettings, depth: int, runs: epath.Path) -> Dataset:
    """Reads all of it once, so that a fault shows before any model's work. The first stage's run is kept in `runs`."""
    source: Sequence[Candidates]
    if is_stored(settings.collection):
        if settings.split or settings.first_stage:
            raise RecipeError(f"dataset {name!r} is prepared candidates, so `split` and `first_stage` don't apply")
        stored = source = read_candidates(settings.collection)
        judged = {each.query_id: index for index, each in enumerate(source) if each.judged_ids}
        chosen = [judged[id] for id in sample(list(judged), settings.queries)]
        made_by, folder = fingerprint(stored.fingerprint, chosen), None
    else:
        whole, stage = open_collection(settings.collection, settings.split), settings.first_stage or Bm25sSettings()
        collection = whole.subset(sample([id for id in whole.queries if id in whole.qrels], settings.queries))
        made_by, folder = fingerprint(collection.fingerprint, stage.fingerprint, depth), collection.folder
        store = DiskStore[Run](runs / made_by, Run.__value__)
        [run] = store.compute([made_by], str, lambda _: [stage.retrieve(collection, depth) if collection.qrels else {}])
        source, chosen = RunCandidates(collection, run), list(range(len(run)))
    if not chosen:
        raise InputError(f"dataset {name!r} has no judged queries")
    spans = read_evidence(place) if (place := settings.evidence or folder) else {}
    if settings.evidence and not spans:
        raise InputError(f"{settings.evidence} has no evidence.jsonl with offsets in it")
    dataset = Dataset(name, made_by, source, chosen, bool(spans))
    with progress(f"Checking {name}", len(chosen), "query") as bar:
        for each in dataset:
            try:
                check_run_ids([each.query_id, *each.ids[:depth]])
                check_request(each.query, each.documents[:depth])
            except InputError as error:
                raise InputError(f"dataset {name!r}, query {each.query_id!r}: {error}") from None
            dataset.queries[each.query_id], dataset.qrels[each.query_id] = each.query, each.judgments
            dataset.run[each.query_id] = list(each.ids[:depth])
            if (words := _words_before_evidence(each, depth, spans)) is not None:
                dataset.evidence[each.query_id] = words
            bar.update()
    return dataset


def _words_before_evidence(candidates: Candidates, depth: int, spans: Spans) -> int | None:
    """In the most relevant candidate; of several, the first stage's first."""
    grades = candidates.judgments
    relevant = [document for document in candidates.documents[:depth] if grades.get(document.id, 0) >= 1]
    if spans:
        relevant = [document for document in relevant if (candidates.query_id, document.id) in spans]
    if not relevant:
        return None
    document = max(relevant, key=lambda document: grades[document.id])
    if spans:
        start, _ = min(spans[candidates.query_id, document.id])
        return len(document.text[:start].split())
    blocks = split_blocks(document.text) or [""]
    return sum(len(block.split()) for block in blocks[: best_first(match_scores(candidates.query, blocks))[0]])
