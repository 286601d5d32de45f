"""The checks' own statistics against SciPy, statsmodels, scikit-learn or its definition."""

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
from statsmodels.stats.multivariate import test_cov_oneway as box_m_of_statsmodels

from connharm.evaluation.distributions import fit_distributions
from connharm.evaluation.edge_tests import (
    box_m,
    concordance_at_the_top,
    frobenius_distances,
    leading_components,
)
from connharm.evaluation.forest import site_votes
from connharm.evaluation.graph_tests import compare_matched
from connharm.evaluation.repeats import icc
from connharm.stats import anova
from tests.grouped import COVARIATES, GROUPS, PARTS, VALUES


@pytest.mark.parametrize("size", [0, 1e-9, 1e9])
def test_a_constant_up_to_rounding_is_not_tested(size):
    values = size * (1 + 1e-15 * GROUPS[:, None])
    assert np.isnan(anova(values, GROUPS, COVARIATES).p)
    assert np.isnan(compare_matched(values[:45], values[45:])[["d", "p"]]).all(axis=None)


def test_matched_comparison():
    a, b = PARTS[0][:15], PARTS[1][:15]
    found = compare_matched(a, b)
    assert_allclose(found["d"], stats.ttest_ind(a, b).statistic * np.sqrt(2 / 15))
    assert_allclose(
        found["p"], [stats.mannwhitneyu(x, y).pvalue for x, y in zip(a.T, b.T, strict=True)]
    )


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


@pytest.mark.parametrize("effect", ["none", "mean", "spread", "zeros"])
def test_the_forest_is_as_sharp_as_scikit_learns(effect):
    random = np.random.default_rng(4)
    site = random.choice(3, 900, p=[0.6, 0.3, 0.1])
    own = random.normal(size=(3, 80))[site]
    values = np.exp(
        random.normal(size=own.shape) * np.exp(0.2 * own * (effect == "spread"))
        + 0.2 * own * (effect == "mean")
    )
    values *= random.random(own.shape) > 0.1 * np.exp(0.8 * own * (effect == "zeros"))
    train, test = np.s_[:300], np.s_[300:]
    peer = RandomForestClassifier(200, min_samples_leaf=3, class_weight="balanced_subsample")
    theirs = (
        peer.set_params(random_state=0).fit(values[train], site[train]).predict_proba(values[test])
    )
    ours = site_votes(values[train], site[train], np.ones(300), values[test], random)
    ours, theirs = (roc_auc_score(site[test], odds, multi_class="ovr") for odds in (ours, theirs))
    assert ours == pytest.approx(0.5 if effect == "none" else theirs, abs=0.05)
    assert (theirs > 0.65) == (effect != "none")
