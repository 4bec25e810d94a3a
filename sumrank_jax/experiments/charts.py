"""The geometry of the report's charts, which its template draws as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sumrank_jax.experiments.datasets import Dataset
from sumrank_jax.experiments.results import Findings
from sumrank_jax.experiments.tables import percentiles

type Point = tuple[float, float]


@dataclass(frozen=True)
class Series:
    system: int  # its place in the legend
    points: Sequence[Point]  # joined by a line
    dots: int  # how many of them get a dot
    tooltip: str


@dataclass(frozen=True)
class Chart:
    """Coordinates run from 0 to 1, rightwards and upwards."""

    title: str
    x_label: str
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    series: Sequence[Series]


def against_latency(findings: Findings, dataset: Dataset) -> Chart:
    """A dot at P50, with a line to P95. The first stage has no time, and is a line across."""
    scores = [100 * findings.score(system, dataset.name, findings.settings.measures[0]) for system in findings.systems]
    spans = []
    for system in findings.systems:
        outcomes = findings.results[system.name, dataset.name].outcomes.values()
        seconds = [each.summarizing.seconds + each.ranking.seconds for each in outcomes]
        spans.append([math.log10(max(each, 1e-6)) for each in percentiles(seconds)] if seconds else [])
    x, y = _Axis([each for span in spans for each in span] or [0], [1]), _Axis(scores, _SCORE_STEPS)
    series = []
    for index, (span, score) in enumerate(zip(spans, scores, strict=True)):
        points = [(at, y.at(score)) for at in (map(x.at, span) if span else (0, 1))]
        times = "".join(f", {name} {10**each:.3g} s" for name, each in zip(("P50", "P95"), span, strict=False))
        series.append(Series(index, points, min(len(span), 1), f"{score:.2f}{times}"))
    x_ticks = [(x.at(tick), f"{10.0**tick:g}") for tick in x.ticks]
    return Chart(dataset.name, "seconds for one query", x_ticks, y.labels, series)


def against_evidence(findings: Findings, dataset: Dataset) -> Chart:
    found = [findings.by_evidence(system, dataset) for system in findings.systems]
    places = {name: (index + 0.5) / len(found[0]) for index, name in enumerate(found[0])}
    y, series = _Axis([100 * value for bins in found for _, value in bins.values()], _SCORE_STEPS), []
    for index, bins in enumerate(found):
        aside = ((index + 0.5) / len(found) - 0.5) * 0.7 / len(places)  # so that equal scores don't hide each other
        points = [(places[name] + aside, y.at(100 * value)) for name, (_, value) in bins.items()]
        series.append(Series(index, points, len(points), ", ".join(f"{100 * value:.2f}" for _, value in bins.values())))
    x_ticks = [(places[name], f"{name} ({count})") for name, (count, _) in found[0].items()]
    label = f"words before the {'evidence' if dataset.marked else 'best-matching block'} (queries)"
    return Chart(dataset.name, label, x_ticks, y.labels, series)


_SCORE_STEPS = (1, 2, 5, 10, 20)


class _Axis:
    def __init__(self, values: Sequence[float], steps: Sequence[int]) -> None:
        low, high = min(values), max(values)
        step = next((step for step in steps if high - low <= 6 * step), math.ceil((high - low) / 6))
        first, last = math.floor(low / step), math.ceil(high / step)
        self.ticks = [step * index for index in range(min(first, last - 1), last + 1)]
        self.labels = [(self.at(tick), str(tick)) for tick in self.ticks]

    def at(self, value: float) -> float:
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
