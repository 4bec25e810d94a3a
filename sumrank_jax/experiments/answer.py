"""An experiment's answer, in sentences: the best system, whether its lead is significant, and its latency."""

from collections.abc import Iterator

from sumrank_jax.experiments.measures import HELD, WORDS
from sumrank_jax.experiments.results import Findings, Row
from sumrank_jax.experiments.runtime_tables import percentiles
from sumrank_jax.experiments.significance import ALPHA, MIN_CLUSTERS, Difference
from sumrank_jax.experiments.tables import measure_name


def answer(findings: Findings) -> list[str]:
    """By the first measure, over all datasets. The first sentence is the headline."""
    measure, column, count = findings.settings.measures[0], findings.columns[-1], len(findings.datasets)
    best, *others = sorted(findings.rows, key=lambda row: -round(findings.score(row, column, measure), 12))
    where = f"on {column}" if count == 1 else f"in the mean of {count} datasets"
    score = f"{100 * findings.score(best, column, measure):.1f} {measure_name(measure)} {where}"
    leads = {row.name: findings.difference(best, row, column, measure) for row in others}
    tied = [name for name, lead in leads.items() if abs(lead.mean) < 1e-12]
    if not others:
        opening = [f"{best.name} scores {score}."]
    elif tied:
        opening = [f"{best.name} ties for best with {' and '.join(tied)}, at {score}."]
    else:
        opening = [f"{best.name} is best, at {score}.", *_lead(leads)]
    return [*opening, _latency(findings, best), *_summaries(findings, best)]


def _lead(leads: dict[str, Difference]) -> Iterator[str]:
    (second, lead), *rest = leads.items()
    start = f"Its lead of {100 * lead.mean:.1f} points over {second}, the next one,"
    if lead.p is None:
        few = f"a test needs {MIN_CLUSTERS}" if lead.clusters < MIN_CLUSTERS else "one dataset has only one"
        clusters = f"{lead.clusters} cluster{'s' * (lead.clusters > 1)}"
        yield f"{start} can't be tested: there are too few queries. They form {clusters} by document, and {few}."
        return
    test, interval = "sign test", ""
    if lead.margin is not None:
        test = "paired t-test"
        interval = f", and the 95% interval is {100 * (lead.mean - lead.margin):.1f} to "
        interval += f"{100 * (lead.mean + lead.margin):.1f}"
    seeds = f" and {len(lead.by_seed)} seeds" * (len(lead.by_seed) > 1)
    yield (
        f"{start} is {'significant' if lead.p < ALPHA else 'not significant'}: p = {lead.p:.2g}{interval}, by one "
        f"two-sided {test} over {lead.clusters:,} clusters of queries{seeds}."
    )
    if close := [name for name, other in rest if other.p is not None and other.p >= ALPHA]:
        yield f"It has no significant lead over {' or '.join(close)}{' either' * (lead.p >= ALPHA)}."


def _latency(findings: Findings, row: Row) -> str:
    if not (costs := findings.costs(row)):
        return f"{row.name} was not timed."
    middle, slow = percentiles([cost.seconds for cost in costs])
    return f"{row.name} takes {middle:.3g} s in all to rerank a query's candidates at P50, and {slow:.3g} s at P95."


def _summaries(findings: Findings, row: Row) -> Iterator[str]:
    if all(findings.by_seed(row, findings.columns[-1], measure) for measure in (HELD, WORDS)):
        held, words = (findings.score(row, findings.columns[-1], measure) for measure in (HELD, WORDS))
        yield f"Its summaries hold the evidence in {held:.0%} of relevant candidates, at a mean of {words:.0f} words."
