"""Every statistic against SciPy, statsmodels, scikit-learn or its definition."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.multivariate import test_cov_oneway as box_m_of_statsmodels

from connharm import stats as statistics
from connharm.evaluation import ranking
from connharm.evaluation.distributions import fit_distributions
from connharm.evaluation.edge_tests import (
    box_m,
    concordance_at_the_top,
    frobenius_distances,
    leading_components,
)
from connharm.evaluation.forest import site_odds
from connharm.evaluation.graph_tests import compare
from connharm.evaluation.repeats import icc

RANDOM = np.random.default_rng(0)
GROUPS = RANDOM.choice([1, 4, 5], 90, p=[0.5, 0.3, 0.2])
COVARIATES = RANDOM.normal(size=(90, 2)) + 0.3 * GROUPS[:, None]
# Counts with zeros and ties, whose level and spread differ between the groups.
VALUES = np.floor(RANDOM.gamma(1.5, 2 + 0.3 * GROUPS[:, None], (90, 7)))
PARTS = [VALUES[group == GROUPS] for group in (1, 4, 5)]


def test_ranks_average_ties():
    assert_allclose(ranking.ranks(VALUES), stats.rankdata(VALUES, axis=0))


def test_kruskal_wallis():
    assert_allclose(ranking.kruskal(VALUES, GROUPS), stats.kruskal(*PARTS))


def test_brown_forsythe():
    assert_allclose(ranking.brown_forsythe(VALUES, GROUPS), stats.levene(*PARTS, center="median"))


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


@pytest.mark.parametrize("size", [0, 1e-9, 1e9])
def test_a_constant_up_to_rounding_is_not_tested(size):
    values = size * (1 + 1e-15 * GROUPS[:, None])
    assert np.isnan(statistics.anova(values, GROUPS, COVARIATES).p)
    assert np.isnan(compare(values[:45], values[45:])[["d", "p"]]).all(axis=None)


def test_matched_comparison():
    a, b = PARTS[0][:15], PARTS[1][:15]
    found = compare(a, b)
    assert_allclose(found["d"], stats.ttest_ind(a, b).statistic * np.sqrt(2 / 15))
    assert_allclose(
        found["p"], [stats.mannwhitneyu(x, y).pvalue for x, y in zip(a.T, b.T, strict=True)]
    )


def test_false_discovery_rates_leave_out_missing_tests():
    p = np.random.default_rng(1).random(50) ** 3
    found = statistics.false_discovery_rates(np.insert(p, 3, np.nan))
    assert_allclose(found, np.insert(multipletests(p, method="fdr_bh")[1], 3, np.nan))


def test_spearman_without_covariates():
    rho, p = ranking.partial_spearman(VALUES, COVARIATES[:, 0], np.empty((90, 0)))
    expected = [stats.spearmanr(values, COVARIATES[:, 0]) for values in VALUES.T]
    assert_allclose(np.column_stack([rho, p]), expected)


def test_partial_spearman_is_a_regression_of_ranks():
    rho, p = ranking.partial_spearman(VALUES, COVARIATES[:, 0], statistics.indicators(GROUPS))
    data = pd.DataFrame({"y": VALUES[:, 0], "age": COVARIATES[:, 0]}).rank().assign(sex=GROUPS)
    fit = smf.ols("y ~ age + C(sex)", data).fit()
    t = fit.tvalues["age"]
    assert_allclose([rho[0], p[0]], [t / np.sqrt(t**2 + fit.df_resid), fit.pvalues["age"]])


def test_weighted_auc():
    weights = np.linspace(0.1, 1, 90)
    expected = roc_auc_score(GROUPS == 5, VALUES[:, 0], sample_weight=weights)
    assert_allclose(ranking.auc(VALUES[:, 0], GROUPS == 5, weights), expected)


def test_auc_within_strata_ignores_their_levels():
    positive = np.arange(90) % 4 < GROUPS / 2
    assert ranking.auc(GROUPS * 1.0, positive, np.ones(90)) > 0.6
    assert ranking.auc(GROUPS * 1.0, positive, np.ones(90), GROUPS) == 0.5


def test_frobenius_distances():
    expected = [np.linalg.norm(np.cov(a.T) - np.cov(b.T)) for a, b in combinations(PARTS, 2)]
    assert_allclose(next(frobenius_distances(VALUES @ VALUES.T, [GROUPS])), expected)


def test_box_m():
    expected = box_m_of_statsmodels([np.cov(part.T) for part in PARTS], [len(p) for p in PARTS])
    found = box_m(VALUES, GROUPS)
    assert_allclose(
        [found[name] for name in ("m", "chi2", "df", "p")],
        [expected.statistic_base, expected.statistic_chi2, expected.df_chi2, expected.pvalue_chi2],
    )


def test_leading_components():
    centred = VALUES - VALUES.mean(axis=0)
    axes, sizes, _ = np.linalg.svd(centred, full_matrices=False)
    assert_allclose(np.abs(leading_components(centred, 2)), np.abs(axes * sizes)[:, :2], atol=1e-9)


@pytest.mark.parametrize(
    ("name", "family", "fixed"),
    [
        ("normal", stats.norm, {}),
        ("lognormal", stats.lognorm, {"floc": 0}),
        ("gamma", stats.gamma, {"floc": 0}),
    ],
)
def test_kolmogorov_smirnov_fits(name, family, fixed):
    weights = np.column_stack([VALUES, np.ones(90), np.arange(90) < 3])
    fits = fit_distributions(weights)
    present = [values[values > 0] for values in VALUES.T]
    tests = [stats.ks_1samp(x, family(*family.fit(x, **fixed)).cdf) for x in present]
    assert list(fits.index) == list(range(7))
    assert_allclose(fits[f"ks_{name}"], [test.statistic for test in tests], atol=1e-8)
    exact = stats.false_discovery_control([test.pvalue for test in tests])
    assert_allclose(fits[f"q_{name}"], exact, rtol=0.05, atol=0.002)


@pytest.mark.parametrize("truth", ["lognormal", "gamma"])
def test_the_true_distribution_fits_best(truth):
    weights = getattr(np.random.default_rng(2), truth)(1, 1, (300, 40))
    fits = fit_distributions(weights)
    assert fits.filter(like="ks_").mean().idxmin() == f"ks_{truth}"
    assert (fits[f"q_{truth}"] > 0.05).all()
    assert (fits["q_normal"] < 0.05).all()


def test_icc_is_that_of_a_two_way_anova():
    first, second = VALUES[:20, :1], VALUES[:20, :1] + VALUES[20:40, :1]
    data = pd.DataFrame({"y": np.r_[first[:, 0], second[:, 0]], "who": np.arange(40) % 20})
    table = anova_lm(smf.ols("y ~ C(who) + site", data.assign(site=data.index // 20)).fit())
    people, sites, error = table["mean_sq"]
    assert_allclose(icc(first, second), (people - error) / (people + error + (sites - error) / 10))


def test_concordance_is_the_overlap_of_the_top():
    rho, reference = np.random.default_rng(3).normal(size=(2, 200))
    for row in concordance_at_the_top(rho, reference).itertuples():
        first, second = (set(np.argsort(-np.abs(r))[: row.top]) for r in (rho, reference))
        assert row.concordance == len(first & second) / row.top


@pytest.mark.parametrize("effect", ["none", "level", "spread", "zeros"])
def test_the_forest_is_as_sharp_as_scikit_learns(effect):
    random = np.random.default_rng(4)
    site = random.choice(3, 900, p=[0.6, 0.3, 0.1])
    own = random.normal(size=(3, 80))[site]
    values = np.exp(
        random.normal(size=own.shape) * np.exp(0.2 * own * (effect == "spread"))
        + 0.2 * own * (effect == "level")
    )
    values *= random.random(own.shape) > 0.1 * np.exp(0.8 * own * (effect == "zeros"))
    train, test = np.s_[:300], np.s_[300:]
    peer = RandomForestClassifier(200, min_samples_leaf=3, class_weight="balanced_subsample")
    theirs = (
        peer.set_params(random_state=0).fit(values[train], site[train]).predict_proba(values[test])
    )
    ours = site_odds(values[train], site[train], np.ones(300), values[test], random)
    ours, theirs = (roc_auc_score(site[test], odds, multi_class="ovr") for odds in (ours, theirs))
    assert ours == pytest.approx(0.5 if effect == "none" else theirs, abs=0.05)
    assert (theirs > 0.65) == (effect != "none")
