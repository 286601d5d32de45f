"""The regression with a random effect per person, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import connharm
from connharm.design import Design
from connharm.methods.mixed_model import MixedRegression

pytestmark = pytest.mark.filterwarnings(
    "ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning"
)


def study(edges, absent=0.0):
    """People with one to three visits, who may each time move on to the next of three scanners."""
    random = np.random.default_rng(0)
    person = np.repeat(np.arange(150), random.integers(1, 4, 150))
    time = pd.Series(person).groupby(person).cumcount().to_numpy() * 1.0
    moves = pd.Series((time > 0) * random.integers(2, size=len(time))).groupby(person).cumsum()
    site, covariate = (person + moves.to_numpy()) % 3, random.normal(size=150)[person]
    values = random.normal(size=(len(person), edges)) + (covariate - time)[:, None] / 2
    values += random.normal(0, np.linspace(0.5, 3, edges), (150, edges))[person]
    values += random.normal(0, 8, (3, edges))[site]
    design = Design(("a", "b", "c"), site, person, covariate[:, None], changes=time[:, None])
    return design, values, random.random(values.shape) >= absent


def columns(design):
    return np.hstack([np.eye(3)[design.site], design.unpaired.covariates])


@pytest.mark.parametrize("absent", [0, 0.3])
def test_estimates_and_their_noise_match_restricted_maximum_likelihood(absent):
    design, values, present = study(4, absent)
    fit = MixedRegression(design).fit(values * present, present)
    for edge, rows in enumerate(present.T):
        expected = sm.MixedLM(values[rows, edge], columns(design)[rows], design.person[rows]).fit()
        found = np.r_[fit.intercepts[:, edge], fit.slopes[:, edge]]
        assert np.abs((found - expected.fe_params[:4]) / expected.bse_fe[:4]).max() < 0.15
        gap = expected.t_test(np.array([[1.0, -1, 0, 0, 0]])).sd.item()
        assert np.sqrt(fit.noise[:2, edge].sum()) == pytest.approx(gap, rel=0.1)


def test_own_controls_match_an_indicator_for_each_person():
    design, values, present = study(3, 0.2)
    own = Design(
        design.sites,
        design.site,
        design.person,
        np.empty((len(design), 0)),
        None,
        True,
        design.changes,
    )
    fit = MixedRegression(own).fit(values * present, present)
    full = np.hstack([columns(own)[:, 1:], np.eye(150)[design.person]])
    for edge, rows in enumerate(present.T):
        expected = np.linalg.lstsq(full[rows], values[rows, edge])[0][:2]
        found = fit.intercepts[1:, edge] - fit.intercepts[0, edge]
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_combat_removes_the_site_effects_that_a_mixed_model_finds():
    design, values, _ = study(30)
    scans = pd.DataFrame({"site": design.site, "participant_id": design.person})
    scans = scans.assign(years_since_baseline=design.changes[:, 0], score=design.covariates[:, 0])
    model = connharm.ComBat(kind="signed", preserve=["score"], reference_site=0)
    removed = values - model.fit_transform(values, covariates=scans)
    errors = []
    for edge in range(0, 30, 3):
        mixed = sm.MixedLM(values[:, edge], columns(design), design.person).fit().fe_params
        plain = np.linalg.lstsq(columns(design), values[:, edge])[0]
        found = np.bincount(design.site, removed[:, edge]) / design.scans_per_site
        errors.append([found - (mixed[:3] - mixed[0]), plain[:3] - plain[0] - mixed[:3] + mixed[0]])
    ours, unpaired = np.sqrt(np.mean(np.square(errors), axis=(0, 2)))
    assert ours < 0.2 * unpaired
