"""The tables of the systems' quality."""

import re
import statistics
from collections.abc import Iterable, Sequence

from sumrank_jax.data.metrics import evaluate
from sumrank_jax.experiments.formats import Cell, Number, Remark, Table
from sumrank_jax.experiments.measures import HELD, OF_FILTERS, OF_SUMMARIES, THRESHOLD, VERBATIM, WORDS
from sumrank_jax.experiments.results import EVIDENCE_BINS, Comparison, Findings, Row
from sumrank_jax.experiments.significance import ALPHA, MIN_CLUSTERS

_TEST_COLUMNS = ["difference", "95% margin", "p", "corrected p", "clusters"]


def measure_name(measure: str) -> str:
    """AP and RR become MAP and MRR, as papers name their means."""
    return re.sub(r"^(AP|RR)\b", r"M\1", measure)


def quality(findings: Findings, measure: str) -> Table:
    tests, name = _by_cell(findings.against_baseline(measure)), measure_name(measure)
    columns: dict[str, list[Cell]] = {}
    for column in findings.columns:
        columns[column] = [_mean(findings, row, column, measure, tests.get((row, column))) for row in findings.rows]
        published = [findings.published(row, column, measure) for row in findings.rows]
        if any(published):
            columns[f"{column} (paper)"] = [None if figure is None else Number(figure) for figure in published]
    counts = (
        f"{len(each.queries):,} of {each.name}{' (model-labelled)' * each.model_labelled}" for each in findings.datasets
    )
    note = f"Times 100. Queries: {', '.join(counts)}."
    taught = (each.row for each in findings.systems if each.trained and each.trained.settings.model_labelled)
    if names := ", ".join(dict.fromkeys(taught)):
        note += f" Trained on model-labelled queries: {names}."
    rows = list(zip([row.name for row in findings.rows], *columns.values(), strict=True))
    return Table(name, name, note + _legend(findings, tests.values()), ["system", *columns], rows)


def summaries(findings: Findings) -> Table:
    tests, rows = _by_cell(findings.against_baseline(HELD)), list[list[Cell]]()
    for column in findings.columns:
        for row in findings.rerankers:
            test = tests.get((row, column))
            held, *others = (
                _mean(findings, row, column, measure, test if measure == HELD else None, ".1f")
                for measure in OF_SUMMARIES
            )
            gain = _test_cells(test)[:2] if test else [None, None]
            rows.append([column, row.name, held, *gain, *others, findings.documents(row, column, HELD) or None])
    note = (
        "Percent, but for the mean length in words. A relevant candidate's summary holds the evidence if it contains "
        "the dataset's short answer, or where the text has none, if it covers 70% or 150 characters of a marked span. "
        "A bare refusal holds nothing, and has no length. The length, and its share of the document's characters, are "
        "those of the same summaries. Verbatim is over all candidates: the summaries whose every sentence is in the "
        "document."
    )
    if baselines := dict.fromkeys(test.against.name for test in tests.values()):
        note += f" The difference is in the evidence held, from {' or '.join(baselines)}."
    header = ["dataset", "system", HELD, *_TEST_COLUMNS[:2], *OF_SUMMARIES[1:], "marked documents"]
    return Table("summaries", "Summaries", note + _legend(findings, tests.values()), header, rows)


def filters(findings: Findings) -> Table:
    rows = [
        [column, row.name, *(_mean(findings, row, column, measure, None, ".1f") for measure in OF_FILTERS)]
        for column in findings.columns
        for row in findings.rerankers
    ]
    note = (
        f"Percent of the relevant candidates, and of the others, that are kept by a score of {THRESHOLD} or more; and "
        "that are refused, among those that the summarizer read. Unjudged documents are among the others."
    )
    return Table("filters", "Scores and refusals as filters", note, ["dataset", "system", *OF_FILTERS], rows)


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
    rows = [row for measure in _tested(findings) for row in _test_rows(measure, findings.against_baseline(measure))]
    return _tests("significance", "Each system against the baseline", findings, rows)


def pairs(findings: Findings) -> Table:
    rows = [row for measure in _tested(findings) for row in _test_rows(measure, findings.all_pairs(measure))]
    return _tests("pairs", "Every pair of systems", findings, rows)


def against_each(findings: Findings) -> list[Table]:
    """A table for each system: every other against it, by the first measure, over all datasets."""
    measure, rows = findings.settings.measures[0], {row: list[list[Cell]]() for row in findings.rows}
    for test in findings.all_pairs(measure):
        if test.column == findings.columns[-1]:
            rows[test.against].append([test.row.name, *_test_cells(test, measure)])
            rows[test.row].append([test.against.name, *_test_cells(test, measure, -1)])
    return [Table(row.name, f"Against {row.name}", "", ["system", *_TEST_COLUMNS], rows[row]) for row in rows]


def seeds(findings: Findings) -> Table:
    rows: list[list[Cell]] = []
    for row in (row for row in findings.rows if len(row.systems) > 1):
        for measure in _tested(findings):
            for column in findings.columns:
                if values := [_scale(measure) * value for value in findings.by_seed(row, column, measure)]:
                    figures = statistics.fmean(values), statistics.stdev(values), *values
                    rows.append([measure_name(measure), column, row.name, *map(Number, figures)])
    header = ["measure", "dataset", "system", "mean", "standard deviation"]
    header += [f"seed {seed}" for seed in dict.fromkeys(findings.settings.seeds or ())]
    return Table("seeds", "Seeds", "For the systems that a seed changes.", header, rows)


def evidence(findings: Findings) -> Table:
    rows: list[list[Cell]] = []
    for dataset in (each for each in findings.datasets if each.evidence):
        name = dataset.name if dataset.marked else f"{dataset.name} (estimated)"
        found = {row.name: findings.by_evidence(row, dataset) for row in findings.rows}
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


def differences(findings: Findings, changes: Sequence[str]) -> Table:
    paper = findings.settings.paper
    rows = [*(paper.differences.items() if paper else ()), *(("changed for this run", change) for change in changes)]
    note = "Figures under (paper) are the paper's own. This run measured all the others."
    return Table("differences", "Where our settings differ from the paper's", note, ["what", "how"], rows)


def how_tested(findings: Findings) -> str:
    seeded = " The variance between seeds is added to that between clusters." * findings.seeded
    return (
        f"Two-sided paired t-tests, in which queries with the same relevant documents are one cluster.{seeded} Where "
        f"every cluster differs by the same amount it is a sign test, and fewer than {MIN_CLUSTERS} clusters are too "
        "few for any. Holm's correction covers all the tests of a measure, but not the margins. A corrected p under "
        f"{ALPHA} is significant."
    )


def _tested(findings: Findings) -> list[str]:
    return list(dict.fromkeys([*findings.settings.measures, HELD, WORDS, VERBATIM]))


def _scale(measure: str) -> int:
    return 1 if measure == WORDS else 100


def _mean(
    findings: Findings, row: Row, column: str, measure: str, test: Comparison | None, format: str = ".2f"
) -> Number | None:
    if not (values := [_scale(measure) * value for value in findings.by_seed(row, column, measure)]):
        return None
    mark = f" \u00b1 {statistics.stdev(values):{format}}" if len(values) > 1 else ""
    return Number(statistics.fmean(values), format, mark + _arrow(test))


def _arrow(test: Comparison | None, sign: int = 1) -> str:
    if test is None or not test.significant:
        return ""
    return "\u2191" if sign * test.difference.mean > 0 else "\u2193"


def _legend(findings: Findings, tests: Iterable[Comparison]) -> str:
    tests, legend = list(tests), " \u00b1 is the standard deviation over seeds." * findings.seeded
    if baselines := dict.fromkeys(test.against.name for test in tests if test.adjusted_p is not None):
        legend += f" An arrow marks a significant difference from {' or '.join(baselines)}."
    if untested := dict.fromkeys(test.column for test in tests if test.adjusted_p is None):
        legend += f" There are too few queries for a test of: {', '.join(untested)}."
    return legend


def _by_cell(tests: Iterable[Comparison]) -> dict[tuple[Row, str], Comparison]:
    return {(test.row, test.column): test for test in tests}


def _tests(name: str, title: str, findings: Findings, rows: Sequence[Sequence[Cell]]) -> Table:
    return Table(name, title, how_tested(findings), ["measure", "dataset", "system", "against", *_TEST_COLUMNS], rows)


def _test_rows(measure: str, tests: Iterable[Comparison]) -> list[list[Cell]]:
    return [
        [measure_name(measure), test.column, test.row.name, test.against.name, *_test_cells(test, measure)]
        for test in tests
    ]


def _test_cells(test: Comparison, measure: str = HELD, sign: int = 1) -> list[Cell]:
    difference, scale = test.difference, _scale(measure)
    mean = Number(sign * scale * difference.mean or 0.0, "+.2f", _arrow(test, sign))
    if difference.p is None or test.adjusted_p is None:
        return [mean, Remark("too few to test"), None, None, difference.clusters]
    margin = None if difference.margin is None else Number(scale * difference.margin)
    return [mean, margin, Number(difference.p, ".2g"), Number(test.adjusted_p, ".2g"), difference.clusters]
