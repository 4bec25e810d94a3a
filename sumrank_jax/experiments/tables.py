"""The tables of an experiment."""

import re
import statistics
from collections.abc import Iterable, Sequence

import numpy as np

from sumrank_jax.data.metrics import evaluate
from sumrank_jax.experiments.formats import Cell, Number, Table
from sumrank_jax.experiments.results import EVIDENCE_BINS, Findings
from sumrank_jax.experiments.settings import MEAN, SUMMARIZING
from sumrank_jax.experiments.significance import ALPHA
from sumrank_jax.experiments.trials import Outcome

STABLE_TOP = 5


def measure_name(measure: str) -> str:
    """ir_measures names a query's value, and papers name the mean."""
    return re.sub(r"^(AP|RR)\b", r"M\1", measure)


def quality(findings: Findings, measure: str) -> Table:
    comparisons, name = findings.comparisons(measure), measure_name(measure)
    columns: dict[str, list[Cell]] = {}
    for column in findings.columns:
        columns[column] = []
        for system in findings.systems:
            test, mark = comparisons.get((system.name, column)), ""
            if test and test.adjusted_p < ALPHA:
                mark = "\u2191" if test.difference.mean > 0 else "\u2193"
            columns[column].append(Number(100 * findings.score(system, column, measure), mark=mark))
        published = [findings.published(system, column, measure) for system in findings.systems]
        if any(published):
            columns[f"{column} (paper)"] = [None if figure is None else Number(figure) for figure in published]
    note = f"Times 100. Queries: {', '.join(f'{len(each.queries):,} of {each.name}' for each in findings.datasets)}."
    if baselines := dict.fromkeys(test.baseline for test in comparisons.values()):
        note += f" An arrow marks a significant difference from {' or '.join(baselines)}."
    rows = list(zip([system.name for system in findings.systems], *columns.values(), strict=True))
    return Table(name, name, note, ["system", *columns], rows)


def recall(findings: Findings) -> Table:
    rows: list[list[Cell]] = []
    for depth in sorted(set(findings.settings.depths)):
        measure = f"R@{depth}"
        values = [evaluate(each.qrels, each.run, [measure]).means[measure] for each in findings.datasets]
        values = [*values, statistics.fmean(values)][: len(findings.columns)]
        rows.append([depth, *(Number(100 * value) for value in values)])
    note = "Percent of the relevant documents that are among the candidates. No reranker can find the others."
    return Table("recall", "The candidates' recall", note, ["depth", *findings.columns], rows)


def significance(findings: Findings) -> Table:
    rows: list[list[Cell]] = []
    for measure in findings.settings.measures:
        for (system, column), test in findings.comparisons(measure).items():
            difference, margin = Number(100 * test.difference.mean, "+.2f"), test.difference.margin
            ps = Number(test.difference.p, ".2g"), Number(test.adjusted_p, ".2g")
            names = measure_name(measure), column, system, test.baseline
            rows.append([*names, difference, None if margin is None else Number(100 * margin), *ps])
    note = (
        "Two-sided paired t-tests, in which queries with the same relevant documents are one cluster. Holm's "
        f"correction covers all tests of a measure, but not the margins. A corrected p under {ALPHA} is significant."
    )
    header = ["measure", "dataset", "system", "against", "difference", "95% margin", "p", "corrected p"]
    return Table("significance", "Significance", note, header, rows)


def latency(findings: Findings) -> Table:
    header, rows = ["system", "summarize mean", "summarize P50", "summarize P95", "rank P50", "rank P95"], []
    published = [findings.published(system, MEAN, SUMMARIZING) for system in findings.rerankers]
    for system, figure in zip(findings.rerankers, published, strict=True):
        outcomes = findings.outcomes(system)
        summarizing, ranking = (
            [each.summarizing.seconds for each in outcomes],
            [each.ranking.seconds for each in outcomes],
        )
        seconds = statistics.fmean(summarizing), *percentiles(summarizing), *percentiles(ranking)
        row: list[Cell] = [system.name, *(Number(each, ".3f") for each in seconds)]
        rows.append([*row[:2], None if figure is None else Number(figure), *row[2:]] if any(published) else row)
    if any(published):
        header.insert(2, "summarize (paper)")
    every = [outcome for system in findings.rerankers for outcome in findings.outcomes(system)]
    machines = sorted({usage.hardware for each in every for usage in (each.summarizing, each.ranking)})
    note = f"Seconds for one query's candidates, over all datasets, without compiling. Timed on {'; '.join(machines)}."
    return Table("latency", "Latency", note, header, rows)


def tokens(findings: Findings) -> Table:
    rows: list[list[Cell]] = []
    for system in findings.rerankers:
        counts = [_tokens(outcome) for outcome in findings.outcomes(system)]
        rows.append([system.name, *(Number(float(mean), ",.0f") for mean in np.mean(counts, axis=0))])
    note = "The mean for one query. Only chat models' tokens count, not those of encoders or seq2seq models."
    return Table(
        "tokens", "Tokens", note, ["system", "summarizer in", "summarizer out", "ranker in", "ranker out"], rows
    )


def rates(findings: Findings) -> Table:
    rows: list[list[Cell]] = []
    for system in findings.rerankers:
        outcomes = findings.outcomes(system)
        shares = [
            _percent((each.refused, len(each.order)) for each in outcomes),
            _percent((each.cut, len(each.order)) for each in outcomes),
            _percent((each.repaired, each.answers) for each in outcomes),
            _percent((each.unusable, each.answers) for each in outcomes),
        ]
        rows.append([system.name, *shares])
    note = (
        "Percent of documents that the summarizer refused, or that an LLM summarizer read only in part, and percent of "
        "a listwise ranker's permutations that were repaired, or that named no passage at all."
    )
    return Table("rates", "Refusals and repairs", note, ["system", "refused", "cut", "repaired", "unusable"], rows)


def stability(findings: Findings) -> Table:
    rows: list[list[Cell]] = []
    for system in findings.rerankers:
        cells: list[Cell] = []
        for trial in ("repeat", "shuffled"):
            tops = [
                (result.outcomes[query].order[:STABLE_TOP], again.order[:STABLE_TOP])
                for result in findings.of(system)
                for query, again in result.retrials[trial].items()
            ]
            cells.append(_percent((len(set(old) - set(new)), len(old)) for old, new in tops))
            cells.append(_percent((sum(map(int.__ne__, old, new)), len(old)) for old, new in tops))
        rows += [[system.name, len(tops), *cells]] if tops else []
    note = (
        f"Percent of the top {STABLE_TOP} documents that left it, and that changed rank, when the request was repeated "
        "and when its candidates came in a shuffled order."
    )
    header = ["system", "queries", "repeat: left", "repeat: moved", "shuffled: left", "shuffled: moved"]
    return Table("stability", f"Stability of the top {STABLE_TOP}", note, header, rows)


def evidence(findings: Findings) -> Table:
    rows: list[list[Cell]] = []
    for dataset in (each for each in findings.datasets if each.evidence):
        name = dataset.name if dataset.marked else f"{dataset.name} (estimated)"
        found = {system.name: findings.by_evidence(system, dataset) for system in findings.systems}
        counts = next(iter(found.values()))
        rows.append([name, "(queries)", *(counts[bin][0] if bin in counts else 0 for bin in EVIDENCE_BINS)])
        for system, bins in found.items():
            rows.append([name, system, *(Number(100 * bins[bin][1]) if bin in bins else None for bin in EVIDENCE_BINS)])
    note = (
        "By the number of words before the evidence in the most relevant candidate; queries with no relevant candidate "
        "are left out. Where a dataset marks no evidence, it is estimated as the block that matches the query best."
    )
    title = f"{measure_name(findings.settings.measures[0])} by where the evidence lies"
    return Table("evidence", title, note, ["dataset", "system", *EVIDENCE_BINS], rows)


def per_query(findings: Findings) -> Table:
    measures, rows = findings.settings.measures, []
    for system in findings.systems:
        for dataset, result in zip(findings.datasets, findings.of(system), strict=True):
            for query, text in dataset.queries.items():
                values = [result.evaluation.per_query[measure].get(query) for measure in measures]
                row: list[Cell] = [system.name, dataset.name, query, text, dataset.evidence.get(query)]
                row += [None if value is None else Number(value) for value in values]
                if outcome := result.outcomes.get(query):
                    row += [Number(outcome.summarizing.seconds), Number(outcome.ranking.seconds), *_tokens(outcome)]
                rows.append(row if outcome else [*row, *[None] * 6])
    header = ["system", "dataset", "query id", "query", "words before evidence", *measures, "summarize seconds"]
    header += ["rank seconds", "summarizer tokens in", "summarizer tokens out", "ranker tokens in", "ranker tokens out"]
    return Table("queries", "Queries", "", header, rows)


def differences(findings: Findings, changes: Sequence[str]) -> Table:
    paper = findings.settings.paper
    rows = [*(paper.differences.items() if paper else ()), *(("changed for this run", change) for change in changes)]
    note = "Figures under (paper) are the paper's own. This run measured all the others."
    return Table("differences", "Where our settings differ from the paper's", note, ["what", "how"], rows)


def percentiles(seconds: Sequence[float]) -> list[float]:
    """P50 and P95."""
    return np.percentile(seconds, [50, 95]).tolist()


def _tokens(outcome: Outcome) -> list[int]:
    return [count for usage in (outcome.summarizing, outcome.ranking) for count in (usage.tokens_in, usage.tokens_out)]


def _percent(fractions: Iterable[tuple[int, int]]) -> Number | None:
    part, whole = np.sum([(0, 0), *fractions], axis=0).tolist()
    return Number(100 * part / whole, ".1f") if whole else None
