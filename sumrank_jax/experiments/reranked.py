"""Rerank a dataset's queries, and keep of each only what the tables and the report show."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sumrank_jax.core.progress import progress
from sumrank_jax.data.candidates import Candidates
from sumrank_jax.data.records import Document
from sumrank_jax.experiments import measures
from sumrank_jax.experiments.datasets import Dataset, sample
from sumrank_jax.experiments.outcome import Cost, Outcome, StoredHit
from sumrank_jax.experiments.system_runner import QueryDocuments, SystemRunner
from sumrank_jax.training import hosts

TOP = 10  # a move counts if it starts or ends within these ranks
MOVES_SHOWN = 3  # each way
RERUNS = ("repeat", "shuffled")
_SHOWN_CHARACTERS = 700
_BATCH_DOCUMENTS = 512


@dataclass(frozen=True)
class Move:
    id: str
    grade: int | None
    before: int
    after: int
    score: float
    summary: str
    remark: str  # why it has no summary, if it has none

    @property
    def weight(self) -> tuple[int, float]:
        """Relevant documents first, then by how much nDCG's discount changed."""
        return max(self.grade or 0, 0), abs(1 / math.log2(1 + self.before) - 1 / math.log2(1 + self.after))


@dataclass(frozen=True)
class Reranked:
    order: tuple[int, ...]  # positions in the first stage's list, best first
    reruns: dict[str, tuple[int, ...]]  # the order in each of RERUNS, for the stability sample
    tallies: dict[str, tuple[float, int]]  # by measure
    moves: Sequence[Move]
    cost: Cost | None


def rerank(runner: SystemRunner, dataset: Dataset, depth: int, stability_queries: int) -> dict[str, Reranked]:
    """By query id, for the queries that have candidates. Each host takes its share of them."""
    places = {query: place for place, query in enumerate(dataset.run) if dataset.run[query]}
    stability_sample = set(sample(list(places), stability_queries))

    def work(queries: Sequence[str]) -> list[Reranked]:
        done: list[Reranked] = []
        with progress(dataset.name, len(queries), "query") as bar:
            for batch in itertools.batched(queries, 1 if runner.timed else max(_BATCH_DOCUMENTS // depth, 1)):
                done += _rerank(runner, dataset, [dataset[places[query]] for query in batch], depth, stability_sample)
                bar.update(len(batch))
        return done

    return dict(zip(places, hosts.share(work, list(places)), strict=True))


def _rerank(
    runner: SystemRunner, dataset: Dataset, batch: Sequence[Candidates], depth: int, stability_sample: set[str]
) -> Iterator[Reranked]:
    lists = [(each.query, each.documents[:depth]) for each in batch]
    for each, given, outcome in zip(batch, lists, _outcomes(runner, lists, dataset.shuffle), strict=True):
        reruns, documents, grades = {}, given[1], each.judgments
        if each.query_id in stability_sample:
            reruns["repeat"] = _outcomes(runner, [given], dataset.shuffle, repeat=True)[0].order
            reruns["shuffled"] = _outcomes(runner, [given], dataset.shuffle + 1)[0].order
        annotations = dataset.annotations.get(each.query_id, {}) if dataset.annotations else None
        tallies = measures.tally(outcome, documents, grades, annotations) | {
            "refused": (sum(hit.refused for hit in outcome.hits), len(documents)),
            "cut": (sum(hit.cut for hit in outcome.hits), len(documents)),
            "repaired": (outcome.repaired, outcome.answers),
            "unusable": (outcome.unusable, outcome.answers),
        }
        yield Reranked(outcome.order, reruns, tallies, _moves(outcome, documents, grades), outcome.cost)


def _outcomes(
    runner: SystemRunner, lists: Sequence[QueryDocuments], shuffles: int, repeat: bool = False
) -> list[Outcome]:
    """Rank each list after `shuffles` shuffles. The outcomes' positions refer to the unshuffled list."""
    orders = [_shuffled(query, len(documents), shuffles) for query, documents in lists]
    shown = [(query, [documents[at] for at in order]) for (query, documents), order in zip(lists, orders, strict=True)]
    return [
        replace(outcome, hits=tuple(replace(hit, position=order[hit.position]) for hit in outcome.hits))
        for outcome, order in zip(runner.outcomes(shown, repeat), orders, strict=True)
    ]


def _shuffled(query: str, count: int, shuffles: int) -> list[int]:
    order, generator = list(range(count)), random.Random(query)
    for _ in range(shuffles if count > 1 else 0):
        last = order.copy()
        while order == last:
            generator.shuffle(order)
    return order


def _moves(outcome: Outcome, documents: Sequence[Document], grades: dict[str, int]) -> list[Move]:
    moves = []
    for rank, hit in enumerate(outcome.hits):
        if rank != hit.position and min(rank, hit.position) < TOP:
            document = documents[hit.position]
            text, ranks = hit.text(document), (hit.position + 1, rank + 1)
            shown = text[:_SHOWN_CHARACTERS] + "\u2026" * (len(text) > _SHOWN_CHARACTERS)
            moves.append(Move(document.id, grades.get(document.id), *ranks, hit.score, shown, _remark(hit, document)))
    moves.sort(key=lambda move: move.weight, reverse=True)
    up, down = ([move for move in moves if (move.after < move.before) == rose][:MOVES_SHOWN] for rose in (True, False))
    return sorted(up + down, key=lambda move: move.after)


def _remark(hit: StoredHit, document: Document) -> str:
    if not hit.summarized:
        return "missed the shortlist" if document.content.strip() else "blank"
    return "refused" if hit.refused else ""
