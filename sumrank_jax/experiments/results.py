"""What an experiment found: a Result for each system on each dataset, and the tests between them."""

import itertools
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sumrank_jax.data.metrics import Evaluation
from sumrank_jax.data.records import Run
from sumrank_jax.experiments import significance
from sumrank_jax.experiments.datasets import Dataset
from sumrank_jax.experiments.outcome import Cost
from sumrank_jax.experiments.plan import System
from sumrank_jax.experiments.reranked import Reranked
from sumrank_jax.experiments.settings import MEAN, ExperimentSettings
from sumrank_jax.experiments.significance import Difference, Tallies

# Where the evidence starts, in words from the head of the document.
EVIDENCE_BINS = {
    "under 100": range(100),
    "100 to 399": range(100, 400),
    "400 to 1,599": range(400, 1600),
    "1,600 or more": range(1600, 2**62),
}


@dataclass(frozen=True)
class Result:
    run: Run
    evaluation: Evaluation
    # By query id. Empty for the first stage, and without the queries that have no candidates.
    reranked: dict[str, Reranked] = field(default_factory=dict)

    def tally(self, query: str, measure: str) -> tuple[float, int]:
        if query in (values := self.evaluation.per_query.get(measure, {})):
            return values[query], 1
        return self.reranked[query].tallies.get(measure, (0, 0)) if query in self.reranked else (0, 0)


@dataclass(frozen=True)
class Row:
    """A row of the tables: a system with all its seeds."""

    name: str
    family: str
    depth: int
    systems: Sequence[System] = field(compare=False)


@dataclass(frozen=True)
class Comparison:
    row: Row
    against: Row
    column: str
    difference: Difference
    adjusted_p: float | None

    @property
    def significant(self) -> bool:
        return self.adjusted_p is not None and self.adjusted_p < significance.ALPHA


@dataclass(frozen=True)
class Findings:
    settings: ExperimentSettings
    systems: Sequence[System]
    datasets: Sequence[Dataset]
    results: Mapping[tuple[str, str], Result]  # by the names of the system and the dataset
    _tallied: dict[tuple[Row, str, str], Tallies] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        """The datasets' names, then their mean if there are several. The last column is the overall result."""
        names = [dataset.name for dataset in self.datasets]
        return [*names, MEAN] if len(names) > 1 else names

    @cached_property
    def rows(self) -> list[Row]:
        grouped = dict[tuple[str, str, int], list[System]]()
        for system in self.systems:
            grouped.setdefault((system.row, system.family, system.depth), []).append(system)
        return [Row(*key, systems) for key, systems in grouped.items()]

    @property
    def rerankers(self) -> list[Row]:
        return [row for row in self.rows if self.reranked(row)]

    @property
    def seeded(self) -> bool:
        return len(self.rows) < len(self.systems)

    def reranked(self, row: Row, column: str = MEAN) -> list[Reranked]:
        pairs = itertools.product(row.systems, self._datasets(column))
        return [each for system, dataset in pairs for each in self.results[system.name, dataset.name].reranked.values()]

    def costs(self, row: Row, column: str = MEAN) -> list[Cost]:
        return [each.cost for each in self.reranked(row, column) if each.cost]

    def tallies(self, row: Row, dataset: Dataset, measure: str) -> Tallies:
        if (key := (row, dataset.name, measure)) not in self._tallied:
            results = [self.results[system.name, dataset.name] for system in row.systems]
            values = [[result.tally(query, measure) for query in dataset.queries] for result in results]
            self._tallied[key] = np.array(values, float)
        return self._tallied[key]

    def by_seed(self, row: Row, column: str, measure: str) -> list[float]:
        """Empty if the measure applies to no document of some dataset."""
        tallies = [self.tallies(row, dataset, measure) for dataset in self._datasets(column)]
        if not all(each[..., 1].sum(1).all() for each in tallies):
            return []
        return np.mean([significance.ratios(each) for each in tallies], axis=0).tolist()

    def documents(self, row: Row, column: str, measure: str) -> int:
        """The number of documents that the measure applies to."""
        return sum(int(self.tallies(row, dataset, measure)[0, :, 1].sum()) for dataset in self._datasets(column))

    def score(self, row: Row, column: str, measure: str) -> float:
        return statistics.fmean(self.by_seed(row, column, measure))

    def by_evidence(self, row: Row, dataset: Dataset) -> dict[str, tuple[int, float]]:
        """For each bin that has queries, their number and their mean of the first measure."""
        means = self.tallies(row, dataset, self.settings.measures[0])[..., 0].mean(0).tolist()
        values = dict(zip(dataset.queries, means, strict=True))
        bins = {
            name: [value for query, value in values.items() if dataset.evidence.get(query, -1) in words]
            for name, words in EVIDENCE_BINS.items()
        }
        return {name: (len(found), statistics.fmean(found)) for name, found in bins.items() if found}

    def published(self, row: Row, column: str, measure: str) -> float | None:
        """The paper's figure. Its mean is given only if the experiment has the same datasets."""
        paper = self.settings.paper
        if paper is None or (column == MEAN and set(paper.datasets) != set(self.settings.datasets)):
            return None
        return paper.figures.get(measure, {}).get(row.family, {}).get(column)

    def difference(self, row: Row, against: Row, column: str, measure: str) -> Difference:
        parts = [
            significance.paired(self.tallies(row, each, measure), self.tallies(against, each, measure), each.clusters)
            for each in self._datasets(column)
        ]
        return significance.over_seeds(significance.averaged(parts))

    def against_baseline(self, measure: str) -> list[Comparison]:
        """Each row against the baseline at its depth, or else against the first row there that has the measure."""
        rows = [row for row in self.rows if any(self.by_seed(row, column, measure) for column in self.columns)]
        baselines = dict[int, Row]()
        for row in sorted(rows, key=lambda row: self.settings.baseline not in (row.family, row.name)):
            baselines.setdefault(row.depth, row)
        return self._tests([(row, baselines[row.depth]) for row in rows if row != baselines[row.depth]], measure)

    def all_pairs(self, measure: str) -> list[Comparison]:
        return self._tests([(later, earlier) for earlier, later in itertools.combinations(self.rows, 2)], measure)

    def _tests(self, pairs: Iterable[tuple[Row, Row]], measure: str) -> list[Comparison]:
        """Test the pairs as one family, with Holm's correction."""
        measured = {(row, column) for row in self.rows for column in self.columns if self.by_seed(row, column, measure)}
        tests = {
            (row, against, column): self.difference(row, against, column, measure)
            for (row, against), column in itertools.product(pairs, self.columns)
            if {(row, column), (against, column)} <= measured
        }
        ps = {key: p for key, difference in tests.items() if (p := difference.p) is not None}
        adjusted = dict(zip(ps, significance.holm(list(ps.values())), strict=True))
        return [Comparison(*key, difference, adjusted.get(key)) for key, difference in tests.items()]

    def _datasets(self, column: str) -> list[Dataset]:
        return [dataset for dataset in self.datasets if column in (dataset.name, MEAN)]
