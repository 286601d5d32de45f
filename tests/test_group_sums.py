import numpy as np
import pytest

from connharm.stats import group_means, group_sums, within_groups

GROUPS = np.array([2, 0, 2, 2, 0])
WEIGHTS = np.array([1.0, 2.0, 0.5, 0.0, 3.0])


@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 4)])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_sums_and_means_match_a_loop_over_the_groups(shape, weights):
    values = np.random.default_rng(0).normal(size=(len(GROUPS), *shape))
    each = np.ones(len(GROUPS)) if weights is None else weights
    sums, means = np.zeros((2, 4, *shape))
    for group in (0, 2):
        own = each * (group == GROUPS)
        sums[group] = np.tensordot(own, values, 1)
        means[group] = sums[group] / own.sum()
    np.testing.assert_allclose(group_sums(values, GROUPS, weights, count=4), sums)
    np.testing.assert_allclose(group_means(values, GROUPS, weights), means[:3])
    np.testing.assert_allclose(within_groups(values, GROUPS, weights), values - means[GROUPS])


def test_marks_are_counted():
    marks = np.array([[True], [True], [False], [True], [True]])
    assert group_sums(marks, GROUPS).tolist() == [[2], [0], [2]]
