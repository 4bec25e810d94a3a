"""The tables of how the systems ran: their time, tokens, repairs and stability, and each query's figures."""

import statistics
from collections.abc import Iterable, Sequence

import numpy as np

from sumrank_jax.experiments.formats import Cell, Number, Table
from sumrank_jax.experiments.measures import OF_SUMMARIES
from sumrank_jax.experiments.outcome import Cost
from sumrank_jax.experiments.reranked import RERUNS
from sumrank_jax.experiments.results import Findings
from sumrank_jax.experiments.settings import MEAN, SUMMARIZING

STABLE_TOP = 5
_RATES = ("refused", "cut", "repaired", "unusable")


def latency(findings: Findings) -> Table:
    header = ["system", "summarize mean", "summarize P50", "summarize P95", "rank P50", "rank P95"]
    timed, rows = {row: costs for row in findings.rows if (costs := findings.costs(row))}, []
    published = [findings.published(row, MEAN, SUMMARIZING) for row in timed]
    for (row, costs), figure in zip(timed.items(), published, strict=True):
        summarizing = [cost.summarizing.seconds for cost in costs]
        seconds = [statistics.fmean(summarizing), *percentiles(summarizing)]
        seconds += percentiles([cost.ranking.seconds for cost in costs]) + percentiles([cost.seconds for cost in costs])
        cells: list[Cell] = [row.name, *(Number(each, ".3f") for each in seconds)]
        rows.append([*cells[:2], None if figure is None else Number(figure), *cells[2:]] if any(published) else cells)
    if any(published):
        header.insert(2, "summarize (paper)")
    machines = sorted({cost.hardware for costs in timed.values() for cost in costs})
    note = (
        "Seconds to rerank one query's candidates, over all datasets, without compiling. The total includes the "
        f"pipeline's own work, and not the first stage's. Timed on {'; '.join(machines)}."
    )
    return Table("latency", "Latency", note, [*header, "total P50", "total P95"], rows)


def tokens(findings: Findings) -> Table:
    rows: list[list[Cell]] = []
    for row in findings.rows:
        if counts := list(map(_tokens, findings.costs(row))):
            rows.append([row.name, *(Number(float(mean), ",.0f") for mean in np.mean(counts, axis=0))])
    note = "The mean for one query. Only chat models' tokens count, not those of encoders or seq2seq models."
    header = ["system", "summarizer in", "summarizer out", "ranker in", "ranker out"]
    return Table("tokens", "Tokens", note, header, rows)


def rates(findings: Findings) -> Table:
    rows: list[list[Cell]] = [
        [row.name, *(_percent(each.tallies[rate] for each in findings.reranked(row)) for rate in _RATES)]
        for row in findings.rerankers
    ]
    note = (
        "Percent of documents that the summarizer refused, or that an LLM summarizer read only in part, and percent of "
        "a listwise ranker's permutations that were repaired, or that named no passage at all."
    )
    return Table("rates", "Refusals and repairs", note, ["system", *_RATES], rows)


def stability(findings: Findings) -> Table:
    rows: list[list[Cell]] = []
    for row in findings.rerankers:
        if sampled := [each for each in findings.reranked(row) if each.reruns]:
            cells: list[Cell] = [row.name, len(sampled) // len(row.systems)]
            for rerun in RERUNS:
                tops = [(each.order[:STABLE_TOP], each.reruns[rerun][:STABLE_TOP]) for each in sampled]
                cells.append(_percent((len(set(old) - set(new)), len(old)) for old, new in tops))
                cells.append(_percent((sum(map(int.__ne__, old, new)), len(old)) for old, new in tops))
            rows.append(cells)
    note = (
        f"Percent of the top {STABLE_TOP} documents that left it, and that changed rank, when the request was repeated "
        "and when its candidates came in a shuffled order."
    )
    header = ["system", "queries", "repeat: left", "repeat: moved", "shuffled: left", "shuffled: moved"]
    return Table("stability", f"Stability of the top {STABLE_TOP}", note, header, rows)


def per_query(findings: Findings) -> Table:
    measures, rows = [*findings.settings.measures, *OF_SUMMARIES], []
    costs = ["summarize seconds", "rank seconds", "total seconds", "summarizer tokens in", "summarizer tokens out"]
    costs += ["ranker tokens in", "ranker tokens out"]
    for system in findings.systems:
        for dataset in findings.datasets:
            result = findings.results[system.name, dataset.name]
            for query, text in dataset.queries.items():
                tallies = (result.tally(query, measure) for measure in measures)
                row: list[Cell] = [system.name, dataset.name, query, text, dataset.evidence.get(query)]
                row += [Number(total / count) if count else None for total, count in tallies]
                if cost := query in result.reranked and result.reranked[query].cost:
                    row += [
                        *map(Number, (cost.summarizing.seconds, cost.ranking.seconds, cost.seconds)),
                        *_tokens(cost),
                    ]
                rows.append(row if cost else [*row, *[None] * len(costs)])
    header = ["system", "dataset", "query id", "query", "words before evidence", *measures, *costs]
    return Table("queries", "Queries", "", header, rows)


def percentiles(seconds: Sequence[float]) -> list[float]:
    """P50 and P95."""
    return np.percentile(seconds, [50, 95]).tolist()


def _tokens(cost: Cost) -> list[int]:
    return [count for usage in (cost.summarizing, cost.ranking) for count in (usage.tokens_in, usage.tokens_out)]


def _percent(fractions: Iterable[tuple[float, int]]) -> Number | None:
    part, whole = np.sum([(0, 0), *fractions], axis=0).tolist()
    return Number(100 * part / whole, ".1f") if whole else None
