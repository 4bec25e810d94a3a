"""Paired t-tests that account for clustered queries and for seeds, and Holm's correction."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtr, stdtrit

from sumrank_jax.data.records import Qrels

ALPHA = 0.05
MIN_CLUSTERS = 6  # with fewer, not even a win in every one is significant by the sign test

# [seeds, queries, 2]: each query's numerator and denominator. A measure is the ratio of their sums.
type Tallies = np.ndarray


@dataclass(frozen=True)
class Difference:
    by_seed: tuple[float, ...]  # one, if neither system is random
    variance: float  # of the mean
    freedom: float  # degrees of freedom; 0 if no test is possible
    clusters: int

    @property
    def mean(self) -> float:
        return float(np.mean(self.by_seed))

    @property
    def p(self) -> float | None:
        """Two-sided. None if there are too few clusters for a test."""
        if self.clusters < MIN_CLUSTERS or not self.freedom:
            return None
        if abs(self.mean) < 1e-12:
            return 1.0
        if not self.variance:  # all clusters differ equally, so t would be infinite: use the sign test
            return 2.0**-self.freedom
        return float(2 * stdtr(self.freedom, -abs(self.mean) / math.sqrt(self.variance)))

    @property
    def margin(self) -> float | None:
        """Half the width of the 95% interval."""
        if self.p is None or not self.variance:
            return None
        return float(stdtrit(self.freedom, 1 - ALPHA / 2)) * math.sqrt(self.variance)


def clusters(qrels: Qrels) -> np.ndarray:
    """Each query's cluster. Queries with the same relevant documents share one, since their scores are correlated."""
    numbers: dict[Hashable, int] = {}
    keys = (frozenset(id for id in row if row[id] >= 1) or query for query, row in qrels.items())
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def ratios(tallies: Tallies) -> np.ndarray:
    """The measure for each seed."""
    return tallies[..., 0].sum(1) / tallies[..., 1].sum(1)


def paired(ours: Tallies, theirs: Tallies, groups: np.ndarray) -> Difference:
    """A paired difference with cluster-robust variance. With one query per cluster, this is the plain paired t-test."""
    count = len(np.unique(groups[ours[..., 1].any(0) | theirs[..., 1].any(0)]))
    squares = float(np.square(np.bincount(groups, _influence(ours) - _influence(theirs))).sum())
    variance = squares * count / (count - 1) if count > 1 and squares > 1e-24 else 0.0
    return Difference(tuple((ratios(ours) - ratios(theirs)).tolist()), variance, count - 1, count)


def averaged(parts: Sequence[Difference]) -> Difference:
    """The mean of independent datasets' differences."""
    by_seed = tuple(np.mean([part.by_seed for part in parts], axis=0).tolist())
    variance, freedom = _added([(part.variance / len(parts) ** 2, part.freedom) for part in parts])
    return Difference(by_seed, variance, freedom, sum(part.clusters for part in parts))


def over_seeds(difference: Difference) -> Difference:
    """Add the variance between seeds. Call this after `averaged`, since a seed affects all datasets alike."""
    if (seeds := len(difference.by_seed)) == 1 or np.ptp(difference.by_seed) < 1e-12:
        return difference
    between = float(np.var(difference.by_seed, ddof=1)) / seeds
    variance, freedom = _added([(difference.variance, difference.freedom), (between, seeds - 1)])
    return replace(difference, variance=variance, freedom=freedom)


def holm(ps: Sequence[float]) -> list[float]:
    order, adjusted = np.argsort(ps, kind="stable"), np.empty(len(ps))
    adjusted[order] = np.maximum.accumulate(np.array(ps)[order] * np.arange(len(ps), 0, -1)).clip(max=1)
    return adjusted.tolist()


def _influence(tallies: Tallies) -> np.ndarray:
    """Each query's influence on the ratio, by the delta method, averaged over seeds."""
    numerators, denominators = tallies[..., 0], tallies[..., 1]
    return ((numerators - ratios(tallies)[:, None] * denominators) / denominators.sum(1, keepdims=True)).mean(0)


def _added(terms: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """The sum of independent variances, with Welch and Satterthwaite's degrees of freedom."""
    total, least = sum(variance for variance, _ in terms), min(freedom for _, freedom in terms)
    if not (total and least):
        return 0.0, least
    return total, total**2 / sum(variance**2 / freedom for variance, freedom in terms)
