"""The shared statistics against SciPy, statsmodels, scikit-learn or their definitions."""

import subprocess
import sys

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import roc_auc_score
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.multitest import multipletests

from connharm import stats as statistics
from tests.grouped import COVARIATES, GROUPS, PARTS, VALUES


def test_ranks_average_ties():
    assert_allclose(statistics.ranks(VALUES), stats.rankdata(VALUES, axis=0))


def test_kruskal_wallis():
    assert_allclose(statistics.kruskal(VALUES, GROUPS), stats.kruskal(*PARTS))


def test_brown_forsythe():
    assert_allclose(
        statistics.brown_forsythe(VALUES, GROUPS), stats.levene(*PARTS, center="median")
    )


def test_anova_given_covariates():
    found = statistics.anova(VALUES, GROUPS, COVARIATES)
    for column, values in enumerate(VALUES.T):
        data = pd.DataFrame(COVARIATES, columns=["a", "b"]).assign(y=values, site=GROUPS)
        table = anova_lm(smf.ols("y ~ a + b + C(site)", data).fit(), typ=2)
        site, error = table.loc["C(site)"], table.loc["Residual"]
        assert_allclose(found.statistic[column], site["F"])
        assert_allclose(found.p[column], site["PR(>F)"])
        assert_allclose(found.cohens_f[column], np.sqrt(site["sum_sq"] / error["sum_sq"]))


def test_cohens_d_given_covariates():
    found = statistics.adjusted_d(VALUES, GROUPS == 1, COVARIATES)
    data = pd.DataFrame(COVARIATES, columns=["a", "b"]).assign(
        y=VALUES[:, 0], first=1 * (GROUPS == 1)
    )
    fit = smf.ols("y ~ a + b + first", data).fit()
    assert_allclose(found[0], fit.params["first"] / np.sqrt(fit.scale))


def test_false_discovery_rates_leave_out_missing_tests():
    p = np.random.default_rng(1).random(50) ** 3
    found = statistics.false_discovery_rates(np.insert(p, 3, np.nan))
    assert_allclose(found, np.insert(multipletests(p, method="fdr_bh")[1], 3, np.nan))


def test_fdr_matches_statsmodels_over_the_tests_that_were_made():
    p = pd.Series([0.01, np.nan, 0.04, 0.03, 0.5])
    q = statistics.with_q_values(p.to_frame("p")).q
    np.testing.assert_allclose(q.dropna(), multipletests(p.dropna(), method="fdr_bh")[1])
    assert np.isnan(q[1])
    assert statistics.with_q_values(pd.DataFrame({"people": [2]})).q.isna().all()


def test_spearman_without_covariates():
    rho, p, _ = statistics.partial_spearman(VALUES, COVARIATES[:, 0], np.empty((90, 0)))
    expected = [stats.spearmanr(values, COVARIATES[:, 0]) for values in VALUES.T]
    assert_allclose(np.column_stack([rho, p]), expected)


def test_partial_spearman_is_a_regression_of_ranks():
    rho, p, _ = statistics.partial_spearman(VALUES, COVARIATES[:, 0], statistics.indicators(GROUPS))
    data = pd.DataFrame({"y": VALUES[:, 0], "age": COVARIATES[:, 0]}).rank().assign(sex=GROUPS)
    fit = smf.ols("y ~ age + C(sex)", data).fit()
    t = fit.tvalues["age"]
    assert_allclose([rho[0], p[0]], [t / np.sqrt(t**2 + fit.df_resid), fit.pvalues["age"]])


def test_weighted_auc():
    weights = np.linspace(0.1, 1, 90)
    expected = roc_auc_score(GROUPS == 5, VALUES[:, 0], sample_weight=weights)
    assert_allclose(statistics.auc(VALUES[:, 0], GROUPS == 5, weights), expected)


def test_auc_within_strata_ignores_their_means():
    positive = np.arange(90) % 4 < GROUPS / 2
    assert statistics.auc(GROUPS * 1.0, positive, np.ones(90)) > 0.6
    assert statistics.auc(GROUPS * 1.0, positive, np.ones(90), GROUPS) == 0.5


def test_partial_spearman_ranks_the_covariates_as_ppcor_does():
    """ppcor inverts the matrix of Spearman's correlations between all the variables."""
    random = np.random.default_rng(5)
    hidden = random.normal(size=(300, 1))
    score, value = (hidden + 0.5 * random.normal(size=(300, 2))).T
    skewed = np.exp(3 * hidden)
    precision = np.linalg.inv(stats.spearmanr(np.column_stack([value, score, skewed])).statistic)
    rho = -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1])
    p = 2 * stats.t.sf(abs(rho) * np.sqrt(297 / (1 - rho**2)), 297)
    for covariate in (hidden, skewed):
        found = statistics.partial_spearman(value[:, None], score, covariate)
        assert_allclose([found.rho[0], found.p[0], found.freedom], [rho, p, 297])
    # Only the covariate links the two, and unranked it would leave a correlation of over a half.
    assert abs(rho) < 0.2
    ranks = stats.rankdata(np.column_stack([value, score]), axis=0)
    assert np.corrcoef(statistics.residuals(ranks, statistics.basis(skewed)).T)[0, 1] > 0.5


def test_residuals_do_not_depend_on_the_covariates_units():
    expected = sm.OLS(VALUES[:, 0], sm.add_constant(COVARIATES)).fit().resid
    axes = statistics.basis(np.column_stack([COVARIATES * [1e12, 1e-12], np.zeros(90)]))
    assert_allclose(statistics.residuals(VALUES, axes)[:, 0], expected)


def test_only_connections_that_a_scan_had_count_as_dropped():
    before = np.array([[4.0, 0, 1, 2], [0, 0, 0, 0]])
    found = statistics.count_dropped(before, np.array([[1, 0, 0, 0], [1, 0, 0, 0]]) > 0)
    assert np.array(found).tolist() == [[3, 0], [7, 0], [2, 0], [3, 0]]


def test_importing_loads_nothing_heavy():
    code = "import sys, connharm.stats; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "sklearn", "scipy.stats"} & set(loaded)
