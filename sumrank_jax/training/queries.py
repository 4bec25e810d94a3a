"""Judged queries with their first stage's candidates, drawn from a mix of collections."""

import random
import re
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from etils import epath
from pydantic import PositiveInt

from sumrank_jax.core.errors import InputError, RecipeError
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.settings import Settings
from sumrank_jax.data.collection import Collection, open_collection, qrels_files
from sumrank_jax.data.evidence import Annotation, Spans, holds_evidence, overlaps, read_annotations, read_evidence
from sumrank_jax.data.first_stage import Bm25sSettings, FirstStage
from sumrank_jax.data.formats.trec import read_qrels
from sumrank_jax.data.records import Document, Qrels
from sumrank_jax.rank.base import Ranker
from sumrank_jax.summarize.refusal import is_bare_refusal
from sumrank_jax.training.datasets import in_batches

MODEL_LABELLED = "model-labelled"  # the collection that the `label` stage makes
LABELS_FILE = "model-labelled.json"  # marks its folder
# Left out of the fingerprint, which covers the content that they name instead.
_NAMES = {"collection", "split", "first_stage"}


class Source(Settings):
    collection: str
    split: str | None = None  # train for training, dev for dev
    first_stage: FirstStage = Bm25sSettings()
    depth: PositiveInt = 20  # candidates for each query
    queries: PositiveInt | None = None  # at most this many, which also weights a mix
    # Documents whose ids match are near-duplicates, and never each other's negatives.
    alike: re.Pattern[str] | None = None
    evidence: bool = False  # drop a positive whose excerpt misses the spans in the folder's evidence.jsonl

    @property
    def model_labelled(self) -> bool:
        return self.collection == MODEL_LABELLED or (epath.Path(self.collection) / LABELS_FILE).exists()


@dataclass(frozen=True)
class Query:
    id: str
    text: str
    candidates: Sequence[str]  # ids, best first
    collection: Collection
    evidence: Spans

    def grade(self, document: str) -> int:
        """An unjudged document counts as negative."""
        return max(self.collection.qrels[self.id].get(document, 0), 0)

    @property
    def positives(self) -> list[str]:
        return [id for id in self.collection.qrels[self.id] if self.grade(id) >= 1]

    @property
    def negatives(self) -> list[str]:
        return [id for id in self.candidates if self.grade(id) < 1]

    def documents(self, ids: Sequence[str]) -> list[Document]:
        return self.collection.documents(ids)

    def is_shown(self, document: str, excerpt: str) -> bool:
        """Whether `excerpt` overlaps the document's marked evidence. True if none is marked."""
        if not (spans := self.evidence.get((self.id, document))):
            return True
        text = self.documents([document])[0].text
        return overlaps(excerpt, [text[start:end] for start, end in spans])


class Queries:
    def __init__(self, sources: Sequence[Source], split: str, seed: int, screen: Ranker | None = None) -> None:
        """`screen` filters likely false negatives: unjudged candidates that it ranks above every positive."""
        self._sources, self._split, self._seed, self._screen = sources, split, seed, screen

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(
            [
                (collection.fingerprint, source.first_stage.fingerprint, source.model_dump(mode="json", exclude=_NAMES))
                for source, collection in zip(self._sources, self._collections, strict=True)
            ],
            [list(spans.items()) for spans in self._evidence],
            self._seed,
            self._screen and self._screen.fingerprint,
        )

    @cached_property
    def model_labelled(self) -> bool:
        return any(source.model_labelled for source in self._sources)

    def metadata(self) -> dict[str, str]:
        """Saved with a model that is trained on these queries."""
        return {"labels": MODEL_LABELLED} if self.model_labelled else {}

    @property
    def has_evidence(self) -> bool:
        return bool(self._marked)

    @property
    def evidence_fingerprint(self) -> str:
        return fingerprint({query: [each[1:] for each in marks] for query, marks in self._marked.items()})

    def annotation(self, query: str, document: str) -> Annotation | None:
        """The annotation for this query text and document id, if there is one."""
        return next((annotation for _, id, annotation in self._marked.get(query, ()) if id == document), None)

    def holds_evidence(self, query: str, summary: str) -> bool | None:
        """Whether the summary holds the evidence that is marked for this query text. None if none is marked."""
        if query not in self._marked:
            return None
        return not is_bare_refusal(summary) and any(
            holds_evidence(summary, collection.documents([id])[0].text, annotation)
            for collection, id, annotation in self._marked[query]
        )

    def draw(self, count: int | None, purpose: str) -> list[Query]:
        """Up to `count` queries that have a positive, in a random order that depends on `purpose`."""
        pool = []
        for index, (source, collection) in enumerate(zip(self._sources, self._collections, strict=True)):
            ids = [id for id in collection.queries if max(collection.qrels.get(id, {}).values(), default=0) >= 1]
            if not ids:
                raise InputError(f"{source.collection} has no query with a relevant document")
            random.Random(self._seed).shuffle(ids)
            pool += [(index, id) for id in ids[: source.queries]]
        random.Random(f"{self._seed} {purpose}").shuffle(pool)
        pool, found = pool[:count], {}
        for index, (source, whole) in enumerate(zip(self._sources, self._collections, strict=True)):
            collection = whole.subset(id for owner, id in pool if owner == index)
            within = _Outside(_held_out(whole)) if self._split == "train" else None
            for id, candidates in source.first_stage.retrieve(collection, source.depth, within).items():
                query = Query(id, collection.queries[id], candidates, collection, self._evidence[index])
                if source.alike and any(map(source.alike.match, query.positives)):
                    query = _without(query, set(filter(source.alike.match, query.negatives)))
                found[index, id] = query
        drawn = [found[key] for key in pool]
        return in_batches("filtering", drawn, 32, partial(_screened, self._screen)) if self._screen else drawn

    @cached_property
    def _collections(self) -> list[Collection]:
        if not self._sources:
            raise RecipeError("train.data names no collection")
        return [open_collection(source.collection, source.split or self._split) for source in self._sources]

    @cached_property
    def _marked(self) -> dict[str, list[tuple[Collection, str, Annotation]]]:
        marked = defaultdict(list)
        for collection in self._collections:
            for (query, id), annotation in (read_annotations(collection.folder) if collection.folder else {}).items():
                if collection.qrels.get(query, {}).get(id, 0) >= 1:
                    marked[collection.queries[query]].append((collection, id, annotation))
        return dict(marked)

    @cached_property
    def _evidence(self) -> list[Spans]:
        return [
            read_evidence(c.folder) if s.evidence and c.folder else {}
            for s, c in zip(self._sources, self._collections, strict=True)
        ]


def _screened(screen: Ranker, queries: Sequence[Query]) -> list[Query]:
    lists = [q.positives + [id for id in q.negatives if id not in q.collection.qrels[q.id]] for q in queries]
    shown = [
        (q.text, [document.content for document in q.documents(ids)]) for q, ids in zip(queries, lists, strict=True)
    ]
    kept = []
    for query, ids, order in zip(queries, lists, screen.rank(shown), strict=True):
        ranked = [ids[index] for index in order.indices]
        kept.append(_without(query, ranked[: min(map(ranked.index, query.positives))]))
    return kept


def _without(query: Query, ids: Container[str]) -> Query:
    return replace(query, candidates=[id for id in query.candidates if id not in ids])


def _held_out(collection: Collection) -> set[str]:
    """Documents that are relevant only in dev or test.

    As training negatives, they would bias the model against them.
    """

    def relevant(qrels: Qrels) -> set[str]:
        return {id for grades in qrels.values() for id, grade in grades.items() if grade >= 1}

    splits = qrels_files(collection.folder) if collection.folder else {}
    files = [file for split, file in splits.items() if split.lower() in ("dev", "test")]
    return {id for file in files for id in relevant(read_qrels(file))} - relevant(collection.qrels)


@dataclass(frozen=True)
class _Outside(Container[str]):
    ids: set[str]

    def __contains__(self, id: object) -> bool:
        return id not in self.ids
