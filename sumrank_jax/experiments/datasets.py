"""A dataset of an experiment: judged queries, their candidates, and where each one's evidence lies."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from etils import epath

from sumrank_jax.core.errors import InputError, RecipeError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.progress import progress
from sumrank_jax.core.store import DiskStore
from sumrank_jax.data.blocks import best_first, match_scores, split_blocks
from sumrank_jax.data.candidates import Candidates, RunCandidates, read_candidates
from sumrank_jax.data.collection import Collection, open_collection
from sumrank_jax.data.corpus import Corpus
from sumrank_jax.data.evidence import Annotation, read_annotations
from sumrank_jax.data.first_stage import Bm25sSettings
from sumrank_jax.data.formats.trec import check_run_ids
from sumrank_jax.data.records import Qrels, Run
from sumrank_jax.data.stored import is_stored
from sumrank_jax.experiments import significance
from sumrank_jax.experiments.settings import DatasetSettings
from sumrank_jax.pipeline.request import check_request
from sumrank_jax.training.queries import LABELS_FILE


@dataclass
class Dataset:
    """Judged queries with their candidates. Documents are read on demand, so they are never all in memory."""

    name: str
    fingerprint: str
    source: Sequence[Candidates]
    chosen: Sequence[int]  # the indices in `source` of the sampled queries
    shuffle: bool
    model_labelled: bool
    annotations: dict[str, dict[str, Annotation]] = field(default_factory=dict)  # by query id and document id
    queries: dict[str, str] = field(default_factory=dict)
    qrels: Qrels = field(default_factory=dict)
    run: Run = field(default_factory=dict)
    # Query id -> words before its evidence, if a candidate has any.
    evidence: dict[str, int] = field(default_factory=dict)
    cautions: list[str] = field(default_factory=list)  # warnings about labels, and about skipped or unscorable queries

    def __getitem__(self, place: int) -> Candidates:
        return self.source[self.chosen[place]]

    @cached_property
    def marked(self) -> bool:
        """Whether it has marked spans. If not, the best-matching block is used as the evidence."""
        return any(annotation.spans for each in self.annotations.values() for annotation in each.values())

    @cached_property
    def clusters(self) -> np.ndarray:
        return significance.clusters(self.qrels)

    def cut(self, depth: int) -> Run:
        return {query: ids[:depth] for query, ids in self.run.items()}


def sample(query_ids: Sequence[str], count: int | None) -> list[str]:
    """A deterministic sample, in the given order. A larger `count` gives a superset."""
    chosen = set(sorted(query_ids, key=fingerprint)[:count])
    return [id for id in query_ids if id in chosen]


def open_dataset(name: str, settings: DatasetSettings, depth: int, runs: epath.Path) -> Dataset:
    """Read the whole dataset once, so that errors show before any model runs.

    The first stage's run is kept in `runs`.
    """
    source: Sequence[Candidates]
    if is_stored(settings.collection):
        if settings.split or settings.first_stage or settings.corpus:
            raise RecipeError(f"dataset {name!r} is prepared: `split`, `corpus` and `first_stage` don't apply")
        stored = source = read_candidates(settings.collection)
        is_judged = {each.query_id: bool(each.judged_ids) for each in source}
        wanted = set(sample([id for id in is_judged if is_judged[id]], settings.queries))
        chosen = [index for index, id in enumerate(is_judged) if id in wanted]
        made_by, folder, corpus = fingerprint(stored.fingerprint, chosen), None, None
    else:
        whole, stage = _open_collection(settings), settings.first_stage or Bm25sSettings()
        is_judged = {id: bool(whole.qrels.get(id)) for id in whole.queries}
        collection = whole.subset(sample([id for id in is_judged if is_judged[id]], settings.queries))
        made_by = fingerprint(collection.fingerprint, stage.fingerprint, depth)
        store, folder, corpus = DiskStore[Run](runs / made_by, Run.__value__), collection.folder, collection.corpus
        [run] = store.compute([made_by], str, lambda _: [stage.retrieve(collection, depth) if collection.qrels else {}])
        source, chosen = RunCandidates(collection, run), list(range(len(run)))
    if not chosen:
        raise InputError(f"dataset {name!r} has no judged queries")
    model_labelled = (epath.Path(settings.collection) / LABELS_FILE).exists()
    dataset = Dataset(name, made_by, source, chosen, settings.shuffle, model_labelled)
    for (query, id), annotation in (read_annotations(place) if (place := settings.evidence or folder) else {}).items():
        dataset.annotations.setdefault(query, {})[id] = annotation
    if settings.evidence and not dataset.annotations:
        raise InputError(f"{settings.evidence} has no evidence.jsonl with offsets or answers in it")
    _read(dataset, depth)
    if unjudged := [id for id in is_judged if not is_judged[id]]:
        dataset.cautions.append(_caution(name, "Left out, with no judgments", unjudged, len(is_judged)))
    if model_labelled:
        dataset.cautions.append(f"{name} is model-labelled: its scores measure agreement with that model.")
    dataset.cautions += _unscorable(dataset, corpus)
    return dataset


def _open_collection(settings: DatasetSettings) -> Collection:
    collection = open_collection(settings.collection, settings.split)
    if settings.corpus is None:
        return collection
    other = open_collection(settings.corpus, settings.split)  # its folder's evidence has offsets in its own text
    return replace(other, queries=collection.queries, qrels=collection.qrels)


def _read(dataset: Dataset, depth: int) -> None:
    with progress(f"Checking {dataset.name}", len(dataset.chosen), "query") as bar:
        for each in map(dataset.source.__getitem__, dataset.chosen):
            try:
                check_run_ids([each.query_id, *each.ids[:depth]])
                check_request(each.query, each.documents[:depth])
            except InputError as error:
                raise InputError(f"dataset {dataset.name!r}, query {each.query_id!r}: {error}") from None
            dataset.queries[each.query_id], dataset.qrels[each.query_id] = each.query, each.judgments
            dataset.run[each.query_id] = list(each.ids[:depth])
            annotations = dataset.annotations.get(each.query_id, {}) if dataset.marked else None
            if (words := _words_before_evidence(each, depth, annotations)) is not None:
                dataset.evidence[each.query_id] = words
            bar.update()


def _unscorable(dataset: Dataset, corpus: Corpus | None) -> Iterator[str]:
    """Warnings about queries that must score 0, for lack of judgments or candidates. If all must, that is an error."""
    causes, zeros = dict[str, list[str]](), 0
    for query, ids in dataset.run.items():
        if (relevant := {id for id, grade in dataset.qrels[query].items() if grade >= 1}).isdisjoint(ids):
            zeros += 1
            if not relevant:
                causes.setdefault("no document is judged relevant", []).append(query)
            elif corpus is not None and not corpus.find(relevant):
                causes.setdefault("the corpus has none of the relevant documents", []).append(query)
            elif not ids:
                causes.setdefault("the first stage gave no candidates", []).append(query)
    if zeros == len(dataset.run):
        query = next(iter(dataset.run))
        raise InputError(
            f"dataset {dataset.name!r}: every system would score 0, since "
            f"{', or '.join(causes) or 'no candidate is judged relevant'}. Query {query!r} has judgments for "
            f"{list(dataset.qrels[query])[:3]}, and the candidates {dataset.run[query][:3]}"
        )
    for cause, queries in causes.items():
        yield _caution(dataset.name, f"Scored 0, since {cause}", queries, len(dataset.run))


def _caution(name: str, what: str, queries: Sequence[str], total: int) -> str:
    examples = ", ".join(queries[:3]) + ", ..." * (len(queries) > 3)
    return f"{what}: {len(queries):,} of the {total:,} queries of {name} ({examples})."


def _words_before_evidence(
    candidates: Candidates, depth: int, annotations: Mapping[str, Annotation] | None
) -> int | None:
    """Counted in the most relevant candidate. Among equals, the first stage's order decides."""
    grades = candidates.judgments
    relevant = [document for document in candidates.documents[:depth] if grades.get(document.id, 0) >= 1]
    if annotations is not None:
        relevant = [document for document in relevant if annotations.get(document.id, Annotation()).spans]
    if not relevant:
        return None
    document = max(relevant, key=lambda document: grades[document.id])
    if annotations is not None:
        start, _ = min(annotations[document.id].spans)
        return len(document.text[:start].split())
    blocks = split_blocks(document.text) or [""]
    return sum(len(block.split()) for block in blocks[: best_first(match_scores(candidates.query, blocks))[0]])
