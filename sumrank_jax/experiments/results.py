"""What an experiment found: a Result for each system on each dataset."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sumrank_jax.data.metrics import Evaluation
from sumrank_jax.data.records import Run
from sumrank_jax.experiments import significance
from sumrank_jax.experiments.datasets import Dataset
from sumrank_jax.experiments.plan import System
from sumrank_jax.experiments.settings import MEAN, ExperimentSettings
from sumrank_jax.experiments.trials import Outcome, Trial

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
    # By query id. A query without candidates has none, and neither has the first stage.
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    retrials: dict[Trial, dict[str, Outcome]] = field(default_factory=dict)


@dataclass(frozen=True)
class Comparison:
    baseline: str
    difference: significance.Difference
    adjusted_p: float


@dataclass(frozen=True)
class Findings:
    settings: ExperimentSettings
    systems: Sequence[System]
    datasets: Sequence[Dataset]
    results: Mapping[tuple[str, str], Result]  # by the names of the system and the dataset

    @property
    def columns(self) -> list[str]:
        names = [dataset.name for dataset in self.datasets]
        return [*names, MEAN] if len(names) > 1 else names

    @property
    def rerankers(self) -> list[System]:
        return [system for system in self.systems if self.outcomes(system)]

    def of(self, system: System) -> list[Result]:
        return [self.results[system.name, dataset.name] for dataset in self.datasets]

    def outcomes(self, system: System) -> list[Outcome]:
        return [outcome for result in self.of(system) for outcome in result.outcomes.values()]

    def score(self, system: System, column: str, measure: str) -> float:
        results = self.of(system) if column == MEAN else [self.results[system.name, column]]
        return statistics.fmean(result.evaluation.means[measure] for result in results)

    def by_evidence(self, system: System, dataset: Dataset) -> dict[str, tuple[int, float]]:
        """For each bin that has queries, their number and their mean of the first measure."""
        values = self.results[system.name, dataset.name].evaluation.per_query[self.settings.measures[0]]
        bins = {
            name: [value for query, value in values.items() if dataset.evidence.get(query, -1) in words]
            for name, words in EVIDENCE_BINS.items()
        }
        return {name: (len(found), statistics.fmean(found)) for name, found in bins.items() if found}

    def published(self, system: System, column: str, measure: str) -> float | None:
        """The paper's figure. Its mean stands only beside a mean of the same datasets."""
        paper = self.settings.paper
        if paper is None or (column == MEAN and set(paper.datasets) != set(self.settings.datasets)):
            return None
        return paper.figures.get(measure, {}).get(system.family, {}).get(column)

    def comparisons(self, measure: str) -> dict[tuple[str, str], Comparison]:
        """Each system against the baseline at its depth, by system and column. All of them are one family of tests."""
        family = self.settings.baseline or self.systems[0].family
        baselines = {system.depth: system for system in reversed(self.systems) if system.family == family}
        groups, tests = [significance.clusters(dataset.qrels) for dataset in self.datasets], {}
        for system in self.systems:
            if (baseline := baselines[system.depth]) is system:
                continue
            parts = []
            for *pair, group in zip(self.of(system), self.of(baseline), groups, strict=True):
                ours, theirs = (result.evaluation.per_query[measure] for result in pair)
                parts.append(significance.paired([ours[q] - theirs[q] for q in ours], [group[q] for q in ours]))
            for column, difference in zip(self.columns, [*parts, significance.averaged(parts)], strict=False):
                tests[system.name, column] = baseline.name, difference
        adjusted = significance.holm([difference.p for _, difference in tests.values()])
        return {key: Comparison(*test, p) for (key, test), p in zip(tests.items(), adjusted, strict=True)}
