"""One HTML file, with no script and nothing to fetch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import jinja2

from sumrank_jax.data.metrics import evaluate
from sumrank_jax.experiments import charts
from sumrank_jax.experiments.datasets import Dataset
from sumrank_jax.experiments.formats import Table, plain
from sumrank_jax.experiments.results import Findings
from sumrank_jax.experiments.tables import measure_name
from sumrank_jax.experiments.trials import TOP, Outcome

MOVES_SHOWN = 3  # each way

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class Move:
    id: str
    grade: int | None
    before: int
    after: int
    summary: str

    @property
    def weight(self) -> tuple[int, float]:
        """Relevant documents first, then by how much nDCG's discount changed."""
        return max(self.grade or 0, 0), abs(1 / math.log2(1 + self.before) - 1 / math.log2(1 + self.after))


@dataclass(frozen=True)
class Reranked:
    system: int  # its place in the legend
    score: float
    change: float  # from the first stage
    moves: Sequence[Move]


def report(findings: Findings, headline: Sequence[Table], details: Sequence[Table], resolved: str) -> str:
    return _TEMPLATES.get_template("report.html").render(
        title=findings.settings.title,
        measure=measure_name(findings.settings.measures[0]),
        systems=[system.name for system in findings.systems],
        headline=headline,
        details=details,
        latency=[charts.against_latency(findings, dataset) for dataset in findings.datasets],
        evidence=[charts.against_evidence(findings, dataset) for dataset in findings.datasets if dataset.evidence],
        queries=[(dataset, _queries(findings, dataset)) for dataset in findings.datasets],
        resolved=resolved,
        plain=plain,
        top=TOP,
        moves_shown=MOVES_SHOWN,
    )


def _queries(findings: Findings, dataset: Dataset) -> Iterator[tuple[str, list[Reranked]]]:
    measure, depths = findings.settings.measures[0], findings.settings.depths
    first = {depth: evaluate(dataset.qrels, dataset.cut(depth), [measure]).per_query[measure] for depth in depths}
    for query in dataset.queries:
        reranked = []
        for index, system in enumerate(findings.systems):
            result = findings.results[system.name, dataset.name]
            if outcome := result.outcomes.get(query):
                score = result.evaluation.per_query[measure].get(query, 0)
                change = score - first[system.depth].get(query, 0)
                reranked.append(Reranked(index, 100 * score, 100 * change, _moves(dataset, query, outcome)))
        yield query, reranked


def _moves(dataset: Dataset, query: str, outcome: Outcome) -> list[Move]:
    ids, grades = dataset.run[query], dataset.qrels[query]
    moves = [
        Move(ids[position], grades.get(ids[position]), position + 1, outcome.order.index(position) + 1, summary)
        for position, summary in outcome.moved.items()
    ]
    moves.sort(key=lambda move: move.weight, reverse=True)
    up, down = (
        [move for move in moves if move.after < move.before],
        [move for move in moves if move.after > move.before],
    )
    return sorted(up[:MOVES_SHOWN] + down[:MOVES_SHOWN], key=lambda move: move.after)
