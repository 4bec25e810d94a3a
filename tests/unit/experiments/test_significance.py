import numpy as np
import pytest
from scipy import stats

from sumrank_jax.experiments.significance import averaged, clusters, holm, paired


def test_independent_queries_get_the_paired_t_test():
    generator = np.random.default_rng(0)
    for size in (2, 5, 40):
        ours, theirs = generator.random((2, size))
        expected, found = stats.ttest_rel(ours, theirs), paired(ours - theirs, range(size))
        assert found.p == pytest.approx(expected.pvalue)
        assert found.mean + found.margin == pytest.approx(expected.confidence_interval().high)


def test_more_queries_about_the_same_documents_are_no_more_evidence():
    differences = np.random.default_rng(1).normal(0.1, 1, 8)
    copied = paired(np.repeat(differences, 30), np.repeat(range(8), 30))
    assert copied.p == pytest.approx(paired(differences, range(8)).p)
    groups = clusters({"a": {"x": 1}, "b": {"x": 2, "y": 0}, "c": {"y": 1}, "d": {"x": 0}, "e": {"x": 0}})
    assert groups["a"] == groups["b"] and len(set(groups.values())) == 4


def test_a_mean_over_datasets_is_welchs_test():
    generator = np.random.default_rng(2)
    first, second = generator.normal(0.3, 1, 9), generator.normal(0.1, 3, 20)
    found = averaged([paired(first, range(9)), paired(second, range(20))])
    assert found.mean == pytest.approx((first.mean() + second.mean()) / 2)
    assert found.p == pytest.approx(stats.ttest_ind(first, -second, equal_var=False).pvalue)


@pytest.mark.parametrize(
    ("differences", "groups", "p"),
    [([0.0] * 5, range(5), 1), ([0.3], [0], 1), ([0.1, 0.9], [0, 0], 1), ([0.1] * 3, range(3), 0.25)],
)
def test_too_little_to_go_on_is_not_significant(differences, groups, p):
    difference = paired(differences, groups)
    assert (difference.p, difference.margin, averaged([difference] * 2).p) == (p, None, p)


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.6]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.6])
    assert (holm([0.7, 0.6]), holm([])) == ([1, 1], [])
