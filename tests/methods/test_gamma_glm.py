"""gamma-GLM against statsmodels, its likelihood equations and simulated truth."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import connharm
from tests.commands import small_cohort

OFFSET = 1e-3


def regressors(scans, *others):
    age = scans["age"] - scans["age"].mean()
    sites = pd.get_dummies(scans["site"], dtype=float)
    return np.column_stack([sites, *(others or (age, age**2 / 10, scans["sex"] == "M"))]).astype(
        float
    )


def statsmodels_levels(weights, design, sites):
    """Site levels relative to the first, or None where reweighted least squares fails."""
    family = sm.families.Gamma(sm.families.links.Log())
    with warnings.catch_warnings(action="ignore"):
        try:
            fit = sm.GLM(weights + OFFSET, design, family).fit(
                maxiter=300, tol=1e-10, tol_criterion="params"
            )
        except ValueError:
            return None
    return fit.params[:sites] - fit.params[0] if fit.converged else None


def log_factors(model):
    factors = np.zeros((len(model.sites_), len(model.active_)))
    factors[:, model.active_] = np.log(model.parameters_["site_factor"])
    return factors


@pytest.fixture(scope="module")
def sparse_fit(sparse_cohort):
    model = connharm.GammaGLM(offset=OFFSET, reference_site=sparse_cohort.scans["site"].min())
    model.fit(sparse_cohort.edges, covariates=sparse_cohort.scans)
    present = pd.DataFrame(sparse_cohort.edges > 0).groupby(sparse_cohort.scans["site"])
    people = pd.DataFrame(sparse_cohort.edges > 0).groupby(
        [sparse_cohort.scans["site"], sparse_cohort.scans["participant_id"]]
    )
    everywhere = (present.sum().min() >= 10) & (people.any().groupby("site").sum().min() >= 3)
    return model, np.flatnonzero(everywhere)


def test_matches_converged_statsmodels_on_sparse_edges(sparse_cohort, sparse_fit):
    model, edges = sparse_fit
    design, compared = regressors(sparse_cohort.scans), []
    sparsest_first = edges[np.argsort((sparse_cohort.edges[:, edges] > 0).mean(axis=0))]
    for edge in [*sparsest_first[:30], *sparsest_first[30 :: min(40, len(edges) // 20)]]:
        levels = statsmodels_levels(sparse_cohort.edges[:, edge], design, 4)
        if levels is not None:
            np.testing.assert_allclose(log_factors(model)[:, edge], levels, atol=1e-7)
            compared.append((sparse_cohort.edges[:, edge] == 0).mean())
    assert len(compared) > 35 and max(compared) > 0.8


def test_solves_the_likelihood_equations_on_every_edge(sparse_cohort, sparse_fit):
    model, edges = sparse_fit
    known, design = model.parameters_, regressors(sparse_cohort.scans)
    columns = np.isin(np.flatnonzero(model.active_), edges)
    levels = design[:, :4] @ (np.log(known["site_factor"]) + known["target"])[:, columns]
    means = np.exp(levels + model.coding_.encode(sparse_cohort.scans) @ known["slopes"][:, columns])
    scores = design.T @ ((sparse_cohort.edges[:, edges] + OFFSET) / means - 1)
    assert len(edges) > 0.42 * len(model.active_) and np.abs(scores).max() < 1e-4


def test_a_thin_site_has_no_say_in_the_other_sites_factors():
    cohort = small_cohort((40, 40, 40), sparsity=0)
    edges, others = cohort.edges.copy(), (cohort.scans["site"] != "C").to_numpy()
    edges[np.flatnonzero(~others)[2:], 0] = 0
    model = connharm.GammaGLM(offset=OFFSET, reference_site="A").fit(edges, covariates=cohort.scans)
    expected = statsmodels_levels(edges[others, 0], regressors(cohort.scans[others]), 2)
    np.testing.assert_allclose(log_factors(model)[:2, 0], expected, atol=1e-7)


def test_travelling_subjects_match_estimating_equations_where_sites_differ_greatly():
    cohort = small_cohort((40, 40, 40), nodes=8, travellers=120, sparsity=0)
    cohort = cohort.select(np.random.default_rng(0).random(len(cohort.scans)) < 0.7)
    scans, site = cohort.scans, pd.factorize(cohort.scans["site"], sort=True)[0]
    edges = cohort.edges * np.random.default_rng(1).lognormal(0, 1.5, (3, 28))[site]
    model = connharm.GammaGLM(offset=OFFSET, reference_site="A", preserve=[], accept=["node-order"])
    model.fit(edges, covariates=scans[["participant_id", "site"]])
    family, errors = sm.families.Gamma(sm.families.links.Log()), []
    for found, weights in zip(log_factors(model).T, edges.T, strict=True):
        alone = statsmodels_levels(weights, np.eye(3)[site], 3)
        arguments = weights + OFFSET, np.eye(3)[site], scans["participant_id"]
        paired = sm.GEE(*arguments, family=family, cov_struct=sm.cov_struct.Exchangeable()).fit()
        errors.append(np.array([found, alone]) - paired.params + paired.params[0])
    ours, unpaired = np.sqrt(np.mean(np.square(errors), axis=(0, 2)))
    assert ours < 0.01 and ours < 0.3 * unpaired


def test_recovers_the_simulators_site_factors():
    simulation = connharm.simulate_cohort(3000, 20, patient_share=0, sparsity=0, repeat_share=0)
    model = connharm.GammaGLM().fit(simulation.cohort.edges, covariates=simulation.scans)
    sizes, truth = (
        simulation.scans["site"].value_counts().sort_index(),
        np.log(simulation.site_factors),
    )
    truth -= np.average(truth, axis=0, weights=sizes)
    assert truth.std() > 0.2 and (log_factors(model) - truth).std() < 0.04
    assert np.polyfit(truth.ravel(), log_factors(model).ravel(), 1)[0] == pytest.approx(1, abs=0.02)


def test_without_covariates_it_matches_the_site_means():
    cohort = small_cohort(sparsity=0)
    harmonized = connharm.GammaGLM(preserve=[], offset=1e-12).fit_transform(
        cohort.edges, covariates=cohort.scans
    )
    means = pd.DataFrame(harmonized).groupby(cohort.scans["site"]).mean().to_numpy()
    np.testing.assert_allclose(means, np.tile(means[0], (3, 1)), rtol=1e-9)


def test_slopes_fitted_to_a_handful_of_weights_do_not_reach_the_factors(sparse_fit):
    known = sparse_fit[0].parameters_
    wild = known["site_factor"][:, np.abs(known["slopes"]).max(axis=0) > 100]
    assert wild.size and np.abs(np.log(wild)).max() < 0.5
