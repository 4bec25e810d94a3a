"""The geometry of the report's charts, in pixels, which its template draws as SVG."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sumrank_jax.experiments.datasets import Dataset
from sumrank_jax.experiments.results import Findings
from sumrank_jax.experiments.runtime_tables import percentiles

type Point = tuple[float, float]

WIDTH, HEIGHT = 380, 300  # a phone shows this at about its natural size
LEFT, RIGHT, TOP, BOTTOM = 46, 322, 38, 246  # of the plot
MARGIN = 354  # right of the plot: where a line's badge goes
RADIUS = 8  # of a badge
_SCORE_STEPS = (1, 2, 5, 10, 20)


@dataclass(frozen=True)
class Series:
    system: int  # its index in the legend
    points: Sequence[Point]  # joined by a line, which is dashed if there are no dots
    dots: Sequence[Point]
    tooltip: str
    anchor: Point  # what its badge points at
    badge: Point


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    x_ticks: Sequence[tuple[float, Sequence[str]]]  # each with its lines of text
    y_ticks: Sequence[tuple[float, str]]
    series: Sequence[Series]


def against_latency(findings: Findings, dataset: Dataset) -> Chart:
    """Quality against latency: a dot at P50 with a line to P95. An untimed system is a horizontal line."""
    scores = [100 * findings.score(row, dataset.name, findings.settings.measures[0]) for row in findings.rows]
    spans = []
    for row in findings.rows:
        seconds = [cost.seconds for cost in findings.costs(row, dataset.name)]
        spans.append([math.log10(max(each, 1e-6)) for each in percentiles(seconds)] if seconds else [])
    x = _Axis([each for span in spans for each in span] or [0], [1], LEFT, RIGHT)
    y, series = _Axis(scores, _SCORE_STEPS, BOTTOM, TOP), []
    for index, (span, score) in enumerate(zip(spans, scores, strict=True)):
        if span:
            points = [(x.at(each), y.at(score)) for each in span]
            tooltip = f"{score:.2f}, P50 {10 ** span[0]:.3g} s, P95 {10 ** span[1]:.3g} s"
            series.append(Series(index, points, points[:1], tooltip, points[0], points[0]))
        else:
            series.append(_line(index, [(LEFT, y.at(score)), (RIGHT, y.at(score))], [], f"{score:.2f}, not timed"))
    x_ticks = [(x.at(tick), [f"{10.0**tick:g}"]) for tick in x.ticks]
    x_ticks += [] if all(spans) else [(MARGIN, ["not", "timed"])]
    return Chart(dataset.name, "seconds for one query", x_ticks, y.labels, _apart(series))


def against_evidence(findings: Findings, dataset: Dataset) -> Chart:
    found = [findings.by_evidence(row, dataset) for row in findings.rows]
    step = (RIGHT - LEFT) / len(found[0])
    places = {name: LEFT + (index + 0.5) * step for index, name in enumerate(found[0])}
    y, series = _Axis([100 * value for bins in found for _, value in bins.values()], _SCORE_STEPS, BOTTOM, TOP), []
    for index, bins in enumerate(found):
        # An offset, so that equal scores don't overlap.
        aside = (index - (len(found) - 1) / 2) * min(0.85 * step / len(found), 8)
        points = [(places[name] + aside, y.at(100 * value)) for name, (_, value) in bins.items()]
        series.append(_line(index, points, points, ", ".join(f"{100 * value:.2f}" for _, value in bins.values())))
    x_ticks = [
        (places[name], [name.replace(" to ", "\u2013").replace(" or more", "+"), f"({count})"])
        for name, (count, _) in found[0].items()
    ]
    label = f"words before the {'evidence' if dataset.marked else 'best-matching block'} (queries)"
    return Chart(dataset.name, label, x_ticks, y.labels, _apart(series))


def _line(index: int, points: Sequence[Point], dots: Sequence[Point], tooltip: str) -> Series:
    return Series(index, points, dots, tooltip, points[-1], (MARGIN, points[-1][1]))


def _apart(series: Sequence[Series]) -> list[Series]:
    """Move each badge to the nearest position where it hides no other badge, and no dot of another series."""
    placed: list[Series] = []
    for each in series:
        taken = [(other.badge, 2 * RADIUS + 1) for other in placed]
        taken += [(dot, RADIUS + 4) for other in series if other is not each for dot in other.dots]
        free = (at for at in _around(each.badge) if all(math.dist(at, other) >= gap for other, gap in taken))
        placed.append(replace(each, badge=next(free, each.badge)))
    return placed


def _around(centre: Point) -> Iterator[Point]:
    """The point itself, then ever wider rings of points on its side of the plot's right edge."""
    yield centre
    left, right = (RIGHT + RADIUS, WIDTH - RADIUS) if centre[0] > RIGHT else (LEFT + RADIUS, RIGHT)
    angles = sorted((math.tau * turn / 24 for turn in range(24)), key=lambda angle: abs(math.sin(angle)))
    for distance, angle in itertools.product(range(2 * RADIUS + 4, WIDTH, 4), angles):
        x, y = centre[0] + distance * math.sin(angle), centre[1] - distance * math.cos(angle)
        if left <= x <= right and TOP - RADIUS <= y <= BOTTOM:
            yield x, y


class _Axis:
    def __init__(self, values: Sequence[float], steps: Sequence[int], start: float, end: float) -> None:
        low, high = min(values), max(values)
        step = next((step for step in steps if high - low <= 6 * step), math.ceil((high - low) / 6))
        first, last = math.floor(low / step), math.ceil(high / step)
        self.ticks, self._start, self._end = [step * n for n in range(min(first, last - 1), last + 1)], start, end
        self.labels = [(self.at(tick), str(tick)) for tick in self.ticks]

    def at(self, value: float) -> float:
        return self._start + (self._end - self._start) * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
