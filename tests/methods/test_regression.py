"""The regression of log weights against statsmodels, and the log methods that rest on it."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from connharm import GammaGLM, LogComBat, LogCovBat
from connharm.design import Design
from connharm.methods.regression import LEAST_SPREAD, Regression
from connharm.simulate import simulate_cohort

EDGES = 12
SITE = np.repeat([0, 1, 2, 3], [50, 40, 20, 10])
DUMMIES = np.eye(4)[SITE]


def study(absent):
    """A design whose covariates differ by site, scan weights, log weights and their presence."""
    random = np.random.default_rng(0)
    covariates = random.normal(size=(len(SITE), 2)) + random.normal(size=(4, 2))[SITE]
    covariates = (covariates - covariates.mean(axis=0)) / covariates.std(axis=0)
    values = np.hstack([DUMMIES, covariates]) @ random.normal(size=(6, EDGES))
    values += random.normal(0, 0.5, values.shape)
    present = random.random(values.shape) >= absent
    design = Design(tuple("ABCD"), SITE, np.arange(len(SITE)), covariates)
    return design, 1 / random.integers(1, 4, len(SITE)), values * present, present


def prior_rows(design, weights, has):
    """The prior as observations of 0: the scans' covariates, weighing the absent share of one."""
    missing = 1 - weights[has].sum() / weights.sum()
    return design.covariates * np.sqrt(missing * weights / weights.sum())[:, None]


@pytest.mark.parametrize("marked", [False, True])
def test_complete_edges_get_weighted_least_squares(marked):
    design, weights, values, present = study(absent=0)
    fit = Regression(design, weights).fit(values, present if marked else None)
    for edge in range(EDGES):
        expected = sm.WLS(values[:, edge], np.hstack([DUMMIES, design.covariates]), weights).fit()
        assert np.r_[fit.intercepts[:, edge], fit.slopes[:, edge]] == pytest.approx(expected.params)
        assert fit.residuals[:, edge] == pytest.approx(expected.resid, abs=1e-8)
        # A weight is a share of one person, so the weights add up to the sample's size.
        variance = expected.ssr / (weights.sum() - len(expected.params))
        assert fit.error[edge] ** 2 == pytest.approx(variance + LEAST_SPREAD**2)


def test_incomplete_edges_get_least_squares_on_their_own_scans_with_a_small_prior():
    design, weights, values, present = study(absent=0.3)
    fit = Regression(design, weights).fit(values, present)
    assert fit.counts == pytest.approx(DUMMIES.T * weights @ present)
    assert not fit.residuals[~present].any()
    for edge, has in enumerate(present.T):
        columns, own = np.hstack([DUMMIES, design.covariates])[has], values[has, edge]
        expected = sm.WLS(
            np.r_[own, np.zeros(len(SITE))],
            np.vstack([columns, np.hstack([0 * DUMMIES, prior_rows(design, weights, has)])]),
            np.r_[weights[has], np.ones(len(SITE))],
        ).fit()
        found = np.r_[fit.intercepts[:, edge], fit.slopes[:, edge]]
        assert found == pytest.approx(expected.params)
        assert fit.residuals[has, edge] == pytest.approx(expected.resid[: len(own)], abs=1e-8)
        plain = sm.WLS(own, columns, weights[has]).fit()
        slopes = plain.params[-2:]
        assert np.linalg.norm(fit.slopes[:, edge] - slopes) < 0.03 * np.linalg.norm(slopes)


@pytest.mark.parametrize("absent", [0, 0.3])
@pytest.mark.parametrize("site_variance", [0.05, 4])
def test_random_sites_get_generalized_least_squares(site_variance, absent):
    design, weights, values, present = study(absent)
    fit = Regression(design, weights, site_variance).fit(values, present)
    covariance = np.diag(1 / weights) + site_variance * DUMMIES @ DUMMIES.T
    for edge, has in enumerate(present.T):
        count, prior = has.sum(), prior_rows(design, weights, has)
        sigma = np.eye(count + len(prior))
        sigma[:count, :count] = covariance[np.ix_(has, has)]
        constant = np.r_[np.ones(count), np.zeros(len(prior))]
        columns = np.column_stack([constant, np.vstack([design.covariates[has], prior])])
        expected = sm.GLS(np.r_[values[has, edge], np.zeros(len(prior))], columns, sigma).fit()
        assert fit.slopes[:, edge] == pytest.approx(expected.params[1:])


@pytest.mark.parametrize("method", [LogComBat, LogCovBat])
def test_without_zeros_the_default_is_the_published_form(method):
    cohort = simulate_cohort(90, 12, 3, sparsity=0).cohort
    assert cohort.edges.all()
    default, published = (
        method(offset=offset).fit_transform(cohort.edges, covariates=cohort.scans)
        for offset in (None, 1e-12)
    )
    np.testing.assert_allclose(default, published, rtol=1e-6)


def sites_that_differ_in_zeros_alone():
    """Weights with 10% of zeros at one site and 40% at the other, and each site's rows."""
    random = np.random.default_rng(0)
    scans = pd.DataFrame({"site": np.repeat(["dense", "sparse"], 150)})
    sparse = (scans["site"] == "sparse").to_numpy()
    edges = random.lognormal(0, 0.5, (len(scans), 105)) * np.geomspace(10, 1000, 105)
    edges *= random.random(edges.shape) > np.where(sparse, 0.4, 0.1)[:, None]
    return edges, scans, (sparse, ~sparse)


@pytest.mark.parametrize("method", [LogComBat, LogCovBat])
def test_zeros_inflate_weights_only_in_the_published_form(method):
    edges, scans, sites = sites_that_differ_in_zeros_alone()
    default, published = (
        method(offset=offset).fit_transform(edges, covariates=scans) for offset in (None, 1e-6)
    )
    np.testing.assert_array_equal(default > 0, edges > 0)
    for site in sites:
        assert default[site].sum(axis=0) / edges[site].sum(axis=0) == pytest.approx(1, abs=0.1)
        assert abs(np.log(published[site].sum() / edges[site].sum())) > np.log(1.5)


@pytest.mark.parametrize("method", [LogComBat, LogCovBat])
def test_zeros_change_neither_a_sites_mean_nor_its_spread(method):
    edges, scans, sites = sites_that_differ_in_zeros_alone()
    after = method().fit_transform(edges, covariates=scans)
    for site in sites:
        factors = after[site].sum(axis=0) / edges[site].sum(axis=0)
        assert np.median(factors) == pytest.approx(1, abs=0.03)
        assert np.ma.log(after[site]).std(axis=0).mean() == pytest.approx(0.5, rel=0.03)


@pytest.mark.parametrize("method", [LogComBat, LogCovBat])
def test_an_empty_scan_does_not_move_the_others(method):
    cohort = simulate_cohort(90, 12, 3).cohort
    spoilt = np.vstack([cohort.edges[:1] * 0, cohort.edges[1:]])
    clean, beside = (
        method().fit_transform(edges, covariates=cohort.scans)[1:]
        for edges in (cohort.edges, spoilt)
    )
    assert np.median(abs(np.log(beside.sum(axis=1) / clean.sum(axis=1)))) < 0.02


@pytest.mark.parametrize("method", [GammaGLM, LogComBat, LogCovBat])
def test_a_huge_factor_does_not_blow_up_a_sites_one_strong_weight(method):
    edges, scans, (sparse, _) = sites_that_differ_in_zeros_alone()
    strong = np.flatnonzero(sparse)[0]
    edges[sparse, 0] /= 1000
    edges[strong, 0] = edges[:, 0].max()
    model = method(reference_site="dense").fit(edges, covariates=scans)
    after = model.transform(edges, covariates=scans)
    assert after[:, 0].max() <= 4 * edges[:, 0].max()
    assert np.argwhere(model.inflated(edges, after, model.largest_)).tolist() == [[strong, 0]]
