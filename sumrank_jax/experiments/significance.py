"""Paired t-tests that allow for queries about the same documents, and Holm's correction."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from sumrank_jax.data.records import Qrels

ALPHA = 0.05


@dataclass(frozen=True)
class Difference:
    mean: float
    variance: float  # of the mean
    freedom: float  # degrees; 0 if there is nothing to test with

    @property
    def p(self) -> float:
        """Two-sided."""
        if not self.freedom or abs(self.mean) < 1e-12:
            return 1.0
        if not self.variance:  # all agree, which t would call certain however few they are: this is the sign test
            return 2.0**-self.freedom
        return float(2 * stdtr(self.freedom, -abs(self.mean) / math.sqrt(self.variance)))

    @property
    def margin(self) -> float | None:
        """Half the width of the 95% interval."""
        return float(stdtrit(self.freedom, 1 - ALPHA / 2)) * math.sqrt(self.variance) if self.variance else None


def clusters(qrels: Qrels) -> dict[str, Hashable]:
    """Queries with the same relevant documents succeed and fail together, so they aren't independent samples."""
    return {query: frozenset(id for id in row if row[id] >= 1) or query for query, row in qrels.items()}


def paired(differences: Sequence[float], groups: Sequence[Hashable]) -> Difference:
    """With a cluster-robust variance, which is the plain paired t-test's when every group has one member."""
    mean, residuals = float(np.mean(differences)), defaultdict[Hashable, float](float)
    for group, difference in zip(groups, differences, strict=True):
        residuals[group] += (difference - mean) / len(differences)
    count, squares = len(residuals), sum(residual**2 for residual in residuals.values())
    return Difference(mean, squares * count / (count - 1) if squares > 1e-24 else 0.0, count - 1)


def averaged(parts: Sequence[Difference]) -> Difference:
    """The mean of independent datasets' differences, with Welch and Satterthwaite's degrees of freedom."""
    variance = sum(part.variance for part in parts)
    if not all(part.freedom for part in parts):
        variance, freedom = 0.0, 0.0
    elif variance:
        freedom = variance**2 / sum(part.variance**2 / part.freedom for part in parts)
    else:
        freedom = min(part.freedom for part in parts)
    return Difference(float(np.mean([part.mean for part in parts])), variance / len(parts) ** 2, freedom)


def holm(ps: Sequence[float]) -> list[float]:
    order, adjusted = np.argsort(ps, kind="stable"), np.empty(len(ps))
    adjusted[order] = np.maximum.accumulate(np.array(ps)[order] * np.arange(len(ps), 0, -1)).clip(max=1)
    return adjusted.tolist()
