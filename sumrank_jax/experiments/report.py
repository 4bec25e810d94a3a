"""One HTML file, with no script and nothing to fetch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import jinja2

from sumrank_jax.data.metrics import evaluate
from sumrank_jax.experiments import charts, tables
from sumrank_jax.experiments.datasets import Dataset
from sumrank_jax.experiments.formats import Table, plain
from sumrank_jax.experiments.reranked import MOVES_SHOWN, TOP, Move
from sumrank_jax.experiments.results import Findings

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class _Change:
    """What one system did with one query."""

    system: int  # its row's index in the legend
    name: str
    score: float
    change: float  # from the first stage
    moves: Sequence[Move]


def report(
    findings: Findings,
    answer: Sequence[str],
    cautions: Sequence[str],
    headline: Sequence[Table],
    details: Sequence[Table],
    resolved: str,
) -> str:
    timed = [
        dataset for dataset in findings.datasets if any(findings.costs(row, dataset.name) for row in findings.rows)
    ]
    return _TEMPLATES.get_template("report.html").render(
        title=findings.settings.title,
        answer=answer,
        cautions=cautions,
        measure=tables.measure_name(findings.settings.measures[0]),
        systems=[row.name for row in findings.rows],
        headline=headline,
        details=details,
        pairs=tables.against_each(findings),
        how_tested=tables.how_tested(findings),
        plot=charts,
        latency=[charts.against_latency(findings, dataset) for dataset in timed],
        evidence=[charts.against_evidence(findings, dataset) for dataset in findings.datasets if dataset.evidence],
        queries=[(dataset, _queries(findings, dataset)) for dataset in findings.datasets],
        resolved=resolved,
        plain=plain,
        top=TOP,
        moves_shown=MOVES_SHOWN,
    )


def _queries(findings: Findings, dataset: Dataset) -> Iterator[tuple[str, list[_Change]]]:
    measure, depths = findings.settings.measures[0], findings.settings.depths
    first = {depth: evaluate(dataset.qrels, dataset.cut(depth), [measure]).per_query[measure] for depth in depths}
    for query in dataset.queries:
        changes = []
        for index, row in enumerate(findings.rows):
            for system in row.systems:
                result = findings.results[system.name, dataset.name]
                if reranked := result.reranked.get(query):
                    score, _ = result.tally(query, measure)
                    change = score - first[row.depth].get(query, 0)
                    changes.append(_Change(index, system.name, 100 * score, 100 * change, reranked.moves))
        yield query, changes
