"""The tests and intervals agree with statsmodels, SciPy and brute force."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import linalg, stats

from connharm.analyses.clinical import rank_correlation
from connharm.analyses.inference import (
    each_measure,
    term_effect,
)
from connharm.evaluation.clustered import mean_interval


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    term, covariates = random.integers(2, size=60).astype(float), random.normal(size=(60, 2))
    values = (term + covariates[:, 0])[:, None] + random.normal(size=(60, 3)) * (1 + term[:, None])
    return values, term, covariates


def test_single_scans_give_the_hc2_regression_of_statsmodels(data):
    values, term, covariates = data
    found = term_effect(values, term, covariates, np.arange(60))
    design = sm.add_constant(np.c_[term, covariates])
    fits = [sm.OLS(column, design).fit(cov_type="HC2") for column in values.T]
    errors = (found["estimate_high"] - found["estimate"]) / [fit.bse[1] for fit in fits]
    np.testing.assert_allclose(found["estimate"], [fit.params[1] for fit in fits])
    np.testing.assert_allclose(found["d"], [fit.params[1] / fit.scale**0.5 for fit in fits])
    np.testing.assert_allclose(errors, errors[0])
    assert stats.t.ppf(0.975, 56) < errors[0] < stats.t.ppf(0.975, 40)


def test_two_equal_groups_give_students_t_test(data):
    values, term = data[0], np.arange(60.0) % 2
    found = term_effect(values, term, np.empty((60, 0)), np.arange(60))
    expected = stats.ttest_ind(values[term == 1], values[term == 0])
    np.testing.assert_allclose(found["p"], expected.pvalue)
    np.testing.assert_allclose(
        [found["estimate_low"], found["estimate_high"]], expected.confidence_interval()
    )


def test_repeated_scans_give_the_textbook_cr2_test(data):
    values, term, covariates = data
    people = np.random.default_rng(1).integers(25, size=60)
    weights = 1 / np.bincount(people)[people]
    fit = sm.WLS(values[:, 0], sm.add_constant(np.c_[term, covariates]), weights).fit()
    solver = np.linalg.pinv(fit.model.wexog)
    annihilator = np.eye(60) - fit.model.wexog @ solver
    clusters = [people == person for person in set(people)]
    maps = np.array(
        [
            solver[1, rows]
            @ np.linalg.inv(linalg.sqrtm(annihilator[rows][:, rows]))
            @ annihilator[rows]
            for rows in clusters
        ]
    )
    spectrum = np.linalg.eigvalsh(maps @ maps.T)
    t = fit.params[1] / np.linalg.norm(maps @ fit.model.wendog)

    found = term_effect(values, term, covariates, people)
    assert found["estimate"][0] == pytest.approx(fit.params[1])
    assert found["p"][0] == pytest.approx(
        2 * stats.t.sf(abs(t), spectrum.sum() ** 2 / (spectrum**2).sum())
    )


def test_a_small_noisy_group_of_repeated_scans_keeps_the_false_positive_rate():
    random = np.random.default_rng(4)
    people = np.repeat(np.arange(100), random.integers(1, 5, 100))
    term = (people < 6).astype(float)
    values = random.normal(size=(100, 4000))[people] + 0.5 * random.normal(size=(len(people), 4000))
    found = term_effect(values * (1 + 2 * term[:, None]), term, np.empty((len(people), 0)), people)
    assert (found["p"] < 0.05).mean() == pytest.approx(0.05, abs=0.015)


def test_copies_of_scans_add_no_confidence(data):
    rows = np.repeat(np.arange(60), np.arange(60) % 4 + 1)
    once = term_effect(*data, np.arange(60))
    copied = term_effect(*(part[rows] for part in data), rows)
    pd.testing.assert_frame_equal(pd.DataFrame(copied), pd.DataFrame(once))


def test_units_redundant_covariates_and_a_site_of_one_change_nothing(data):
    values, term, covariates = data
    expected = term_effect(values[1:], term[1:], covariates[1:], np.arange(59))
    padded = np.c_[covariates * 1e8, covariates.sum(1), np.zeros(60), np.arange(60) == 0]
    found = term_effect(values * 1e-12, term, padded, np.arange(60))
    for name in ("d", "d_low", "p"):
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-6)


def test_what_cannot_be_tested_is_missing(data):
    values, term, covariates = data
    assert term_effect(values, term, np.c_[covariates, 1 - term], np.arange(60)) == {}
    assert term_effect(values, term, covariates, np.arange(60) % 5) == {}
    constant = np.c_[np.zeros(60), 1 + 1e-15 * values[:, 0]]
    assert (
        pd.DataFrame(term_effect(constant, term, covariates, np.arange(60))).isna().all(axis=None)
    )
    assert pd.DataFrame(rank_correlation(constant, values[:, 0], covariates)).isna().all(axis=None)


def test_partial_spearman_matches_scipy_and_a_regression_on_ranks(data):
    values, _, covariates = data
    score = values[:, 2].round()
    plain, expected = (
        rank_correlation(values, score, covariates[:, :0]),
        stats.spearmanr(values[:, 0], score),
    )
    assert [plain["rho"][0], plain["p"][0]] == pytest.approx(list(expected))

    ranks = stats.rankdata(np.c_[values[:, 0], score, covariates], axis=0)
    precision = np.linalg.inv(np.corrcoef(ranks.T))
    found = rank_correlation(values, score, covariates)
    assert found["rho"][0] == pytest.approx(
        -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1])
    )
    assert found["p"][0] == pytest.approx(
        sm.OLS(ranks[:, 0], sm.add_constant(ranks[:, 1:])).fit().pvalues[1]
    )


def test_intervals_cover_the_truth_95_times_in_100():
    random = np.random.default_rng(2)
    term, covariates = np.arange(80.0) % 2, random.normal(size=(80, 2))
    found = term_effect(
        0.8 * term[:, None] + random.normal(size=(80, 4000)), term, covariates, np.arange(80)
    )
    assert ((found["d_low"] < 0.8) & (found["d_high"] > 0.8)).mean() == pytest.approx(
        0.95, abs=0.015
    )

    rho, covered = 6 / np.pi * np.arcsin(0.5 / 2), []
    for _ in range(600):
        score, other = random.normal(size=(2, 80))
        found = rank_correlation((0.5 * score + 0.75**0.5 * other)[:, None], score, covariates)
        covered.append(found["rho_low"][0] < rho < found["rho_high"][0])
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)


def test_each_measure_uses_the_rows_that_it_has():
    measures = pd.DataFrame(
        {"b": [1, 2, 3], "a": [1, np.nan, 5], "c": [np.inf, 1, 1], "d": [0, 0, 1]}
    )
    found = each_measure(measures, lambda values, rows: {"sum": values.sum(0), "n": rows.sum()})
    assert found.to_numpy().tolist() == [["b", 6, 3], ["a", 6, 2], ["c", 2, 2], ["d", 1, 3]]


def test_clustering_by_family_is_cr2_by_its_definition():
    random = np.random.default_rng(0)
    family = np.repeat(np.arange(12), random.integers(1, 15, 12))
    columns = np.column_stack([np.ones(len(family)), random.normal(size=(len(family), 3))])
    values = random.normal(size=len(family)) + random.normal(size=12)[family]
    solver = np.linalg.pinv(columns)
    rest = np.eye(len(family)) - columns @ solver
    pulls = np.array(
        [
            rest[:, own]
            @ linalg.fractional_matrix_power(rest[own][:, own], -0.5).real
            @ solver[1, own]
            for own in (family == code for code in range(12))
        ]
    )
    products = pulls @ pulls.T
    error, freedom = np.linalg.norm(pulls @ values), np.trace(products) ** 2 / (products**2).sum()
    people = np.arange(len(family))
    found = term_effect(values[:, None], columns[:, 1], columns[:, 2:], people, family)
    assert found["p"][0] == pytest.approx(2 * stats.t.sf(abs(solver[1] @ values) / error, freedom))


def test_copies_of_people_add_nothing_once_they_are_a_family():
    random = np.random.default_rng(0)
    values, (score, age) = random.normal(size=(200, 3)), random.normal(size=(2, 200, 1))
    twice = np.arange(200).repeat(2)
    once = rank_correlation(values, score[:, 0], age)
    copied = rank_correlation(values[twice], score[twice, 0], age[twice], twice)
    for name in ("rho", "rho_low", "rho_high"):
        np.testing.assert_allclose(copied[name], once[name], atol=0.015)
    ends = mean_interval("mae", values[twice, 0], twice)
    expected = stats.ttest_1samp(values[:, 0], 0).confidence_interval()
    assert (ends["mae_low"], ends["mae_high"]) == pytest.approx(expected)
