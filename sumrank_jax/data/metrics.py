"""Evaluation by ir_measures."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import ir_measures

from sumrank_jax.core.errors import InputError
from sumrank_jax.data.query_ids import match_queries
from sumrank_jax.data.records import Qrels, Run

ir_measures.util._ast_to_value = ast.literal_eval  # its own needs names that Python 3.14 removed

DEFAULT_MEASURES = ("nDCG@10", "AP@100", "RR", "R@100")


@dataclass(frozen=True)
class Evaluation:
    means: dict[str, float]  # measure, as it was asked for -> value
    per_query: dict[str, dict[str, float]]  # measure -> query id -> value, in the order of the qrels


def evaluate(qrels: Qrels, run: Run, measures: Sequence[str] = DEFAULT_MEASURES) -> Evaluation:
    """Evaluate on the queries of `qrels`. One that the run lacks scores 0, and one without judgments is ignored."""
    # trec_eval crashes on a query whose grades are all negative.
    qrels = {query: row if max(row.values()) >= 0 else dict.fromkeys(row, 0) for query, row in qrels.items() if row}
    if not qrels:
        raise InputError("there are no judgments to evaluate with")
    run = match_queries(run, qrels, "the run")
    if run and run.keys().isdisjoint(qrels):
        raise InputError(
            f"the run has none of the judged queries: its first is {next(iter(run))!r}, "
            f"and the first judged is {next(iter(qrels))!r}"
        )
    # Strictly decreasing whole numbers, since evaluators reorder ties and treat a tiny gap as a tie.
    scores = {
        query: {id: float(len(ids) - rank) for rank, id in enumerate(ids)}
        for query, ids in run.items()
        if ids and query in qrels
    }
    if twice := next((query for query in scores if len(scores[query]) < len(run[query])), None):
        id = next(id for id in run[twice] if run[twice].count(id) > 1)
        raise InputError(f"document {id!r} is listed twice for query {twice!r}")
    evaluation = Evaluation({}, {})
    for name in measures:
        # One call per measure: in a shared call, ir_measures can apply one measure's gains to another.
        measure = parse_measure(name)
        result = ir_measures.evaluator([measure], qrels).calc(scores)
        values = {metric.query_id: float(metric.value) for metric in result.per_query}
        evaluation.means[name] = float(cast(dict, result.aggregated)[measure])
        evaluation.per_query[name] = {query: values[query] for query in qrels if query in values}
    return evaluation


def parse_measure(name: str) -> ir_measures.Measure:
    try:
        measure = ir_measures.parse_measure(name)
        # trec_eval ends the whole process on a cutoff of 0.
        in_range = all(0 < measure.params.get(key, 1) < 2**31 for key in ("cutoff", "rel"))
        if in_range and ir_measures.DefaultPipeline.supports(measure):
            return measure
    except (AssertionError, KeyError, NameError, TypeError, ValueError):
        pass
    raise InputError(f"unknown measure {name!r}: write it as ir_measures does, such as nDCG@10, AP@100 or RR(rel=2)")
