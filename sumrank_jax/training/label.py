"""Make a training collection without human judgments: a model labels the queries, and may also write them."""

import json
import logging
import math
import os
import random
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from etils import epath
from pydantic import Field, PositiveInt, model_validator

from sumrank_jax.core.errors import InputError
from sumrank_jax.core.files import atomic_path
from sumrank_jax.core.fingerprint import fingerprint
from sumrank_jax.core.settings import Settings
from sumrank_jax.core.store import Store
from sumrank_jax.data.collection import Collection, open_collection, open_documents
from sumrank_jax.data.documents import read_documents
from sumrank_jax.data.first_stage import Bm25sSettings, FirstStage
from sumrank_jax.data.formats.beir import write_beir
from sumrank_jax.data.formats.topics import read_topics
from sumrank_jax.data.records import Document
from sumrank_jax.rank.base import Passages
from sumrank_jax.rank.cross_encoder import CrossEncoderSettings
from sumrank_jax.rank.settings import RankerSettings
from sumrank_jax.training import hosts
from sumrank_jax.training.datasets import Cache, in_batches
from sumrank_jax.training.judge import Judge, Patience
from sumrank_jax.training.queries import LABELS_FILE
from sumrank_jax.training.query_writer import WriterSettings, Written, write_queries

_QUERIES_AT_ONCE = 16  # also the most work that an interruption can lose


class LabelSettings(Settings):
    documents: str  # a folder of files, or a collection
    # Give exactly one of these three sources of queries.
    topics: str | None = None  # a file
    split: str | None = None  # of the collection. Its judgments are not used
    writer: WriterSettings | None = None
    queries: PositiveInt = 2000  # at most this many
    first_stage: FirstStage = Bm25sSettings()
    depth: PositiveInt = 20  # candidates that the teacher ranks
    teacher: RankerSettings = CrossEncoderSettings(blocks=4, match_weight=6, softness=2)
    # A query is dropped if the teacher gives its best candidate a lower probability of relevance.
    min_probability: float = Field(0.0, ge=0, le=1)
    dev_share: float = Field(0.1, ge=0, lt=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if [self.topics, self.split, self.writer].count(None) != 2:
            raise ValueError(
                "give one of `topics` (a file of queries), `split` (a collection's) and `writer` (a model)"
            )
        return self


def label(folder: epath.Path, settings: LabelSettings, cache: Cache) -> None:
    """Write a BEIR folder in which each query's relevant document is the one that the teacher ranks first."""
    collection, teacher = _open(settings), Judge(settings.teacher.build(), Patience())
    writer = settings.writer and settings.writer.build()
    own = settings.model_dump(include={"queries", "depth", "min_probability", "dev_share"})
    parts = [part and part.fingerprint for part in (collection, settings.first_stage, teacher, writer)]
    made_by = fingerprint(own, parts)
    if hosts.on_leader(lambda: _made_by(folder)) == made_by:
        return
    written: dict[str, Written] = {}
    if writer:
        written = write_queries(writer, collection.corpus, settings.queries, cache.store(settings.writer))
        collection = replace(collection, queries={id: each.query for id, each in written.items()})
    ids = random.Random(0).sample(list(collection.queries), min(settings.queries, len(collection.queries)))
    run = settings.first_stage.retrieve(collection.subset(ids), settings.depth)
    for id, each in written.items():
        run[id] = list(dict.fromkeys([*run[id], each.document]))
    lists = [(id, run[id]) for id in ids if run[id]]
    best = _best(collection, lists, teacher, settings.min_probability, cache.store(settings.teacher))
    # Round-trip filtering: a generated query is kept only if the teacher ranks its source document first.
    labels = {id: found for id, found in best.items() if not written or found == written[id].document}
    if not labels:
        raise InputError(f"the teacher found a relevant document for none of {len(ids)} queries: see train.label")
    facts = {"labels": "model-labelled", "asked": len(ids), "labelled": len(labels), "fingerprint": made_by}
    facts["settings"] = settings.model_dump(mode="json")
    hosts.on_leader(lambda: _write(folder, collection, labels, written, settings.dev_share, facts))
    print(f"{folder}: {len(labels)} of {len(ids)} queries are model-labelled", file=sys.stderr)


def _open(settings: LabelSettings) -> Collection:
    """The documents and queries to label, without any judgments that they came with."""
    name = settings.documents
    if os.path.isdir(name) and not any(Path(name).glob("corpus.*sv*")) and not any(Path(name).glob("corpus.jsonl*")):
        if settings.split:
            raise InputError(f"{name} is a folder of files, which has no split: give `topics` or a `writer`")
        files = read_documents([name], logging.getLogger(__name__).warning)
        documents = {
            (id := quote(os.path.relpath(file.id, name))): Document(id, file.text, file.title) for file in files
        }
        if not documents:
            raise InputError(f"{name} has no document that can be read")
        return Collection(name, read_topics(settings.topics) if settings.topics else {}, {}, _Files(documents))
    if settings.writer:
        return open_documents(name)
    return replace(open_collection(name, settings.split, settings.topics), qrels={})


@dataclass(frozen=True)
class _Files:
    """A Corpus in memory."""

    documents: dict[str, Document]

    @property
    def fingerprint(self) -> str:
        return fingerprint([(each.id, each.title, each.text) for each in self])

    def __iter__(self) -> Iterator[Document]:
        return iter(self.documents.values())

    def find(self, ids: Iterable[str]) -> dict[str, Document]:
        return {id: self.documents[id] for id in ids if id in self.documents}


def _best(
    collection: Collection, lists: Sequence[tuple[str, list[str]]], teacher: Judge, floor: float, store: Store[str]
) -> dict[str, str]:
    """For each query, the teacher's first candidate, if its probability reaches `floor`."""

    def rank(shown: Sequence[Passages]) -> list[str]:
        orders = [(order.indices[0], order.probabilities) for order in teacher.rank(shown)]
        return [json.dumps([first, probabilities[first] if probabilities else 1]) for first, probabilities in orders]

    def judge(batch: Sequence[tuple[str, list[str]]]) -> list[str]:
        shown = [
            (collection.queries[id], [each.content for each in collection.documents(found)]) for id, found in batch
        ]
        return store.compute(shown, lambda passages: fingerprint(teacher.fingerprint, passages), rank)

    verdicts = map(json.loads, in_batches("labelling", lists, _QUERIES_AT_ONCE, judge))
    return {id: found[first] for (id, found), (first, chance) in zip(lists, verdicts, strict=True) if chance >= floor}


def _made_by(folder: epath.Path) -> str | None:
    if (folder / LABELS_FILE).exists():
        return json.loads((folder / LABELS_FILE).read_text())["fingerprint"]
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} exists and holds no model-labelled collection: choose another --output")
    return None


def _write(
    folder: epath.Path,
    collection: Collection,
    labels: dict[str, str],
    written: dict[str, Written],
    dev_share: float,
    facts: dict[str, Any],
) -> None:
    ids, held_out = list(labels), min(math.ceil(dev_share * len(labels)), len(labels) - 1)
    splits = {"dev": ids[:held_out], "train": ids[held_out:]}
    relevant = {split: {id: labels[id] for id in chosen} for split, chosen in splits.items() if chosen}
    spans = [{"query-id": id, "corpus-id": labels[id], **written[id].span} for id in ids if written]
    with atomic_path(folder) as new:
        write_beir(new, collection.corpus, {id: collection.queries[id] for id in ids}, relevant, spans)
        (new / LABELS_FILE).write_text(json.dumps(facts, indent=2))
        folder.rmtree(missing_ok=True)
