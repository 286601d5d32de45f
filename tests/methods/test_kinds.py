"""Properties and signed weights: each method that serves a kind, against independent truth."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import connharm
from connharm import ComBat, ConsistencyThreshold, GammaGLM, Hurdle, to_matrices
from connharm.errors import DataError, ModelError, UsageError
from connharm.evaluation import evaluate
from connharm.methods import METHODS, fit_cohort, method_class
from tests.cohorts import REFERENCE, load_packed
from tests.commands import small_cohort

COUNTS = small_cohort((70, 50, 40), nodes=16, sparsity=0.4, patient_share=0.5)
SCANS, PRESENT = COUNTS.scans, COUNTS.edges > 0
SITE, IS_PATIENT = pd.factorize(SCANS["site"])[0], (SCANS["group"] == "patient").to_numpy()
SERVED = [(name, kind) for name, method in METHODS.items() for kind in method.kinds[1:]]
KEPT = {"preserve": ["age", "group"]}


def weights_of(kind, site_effect=1, seed=0):
    """Values with a deficit of half an SD in patients, and gaps where the counts have theirs."""
    random = np.random.default_rng(seed)
    shifts = site_effect * (random.normal([[-1], [0], [1]], 0.5, (3, PRESENT.shape[1])))
    noise = random.normal(size=PRESENT.shape) * np.array([1, 1.3, 0.8])[SITE, None] ** site_effect
    standard = shifts[SITE] + noise - IS_PATIENT[:, None] / 2
    centre = random.uniform(-1, 1, PRESENT.shape[1])
    if kind == "property":
        return (0.5 + centre / 10 + 0.04 * standard) * PRESENT
    values = np.where(PRESENT, centre / 2 + 0.15 * standard, np.nan)
    return np.tanh(values) if kind == "correlation" else values * 10 ** (4 * centre)


def in_deviations(kind, *arrays):
    """Each array in the first one's standard deviations, on the edges that most scans have."""
    common = PRESENT.mean(axis=0) > 0.8
    modelled = (np.arctanh(each) if kind == "correlation" else each for each in arrays)
    first, *others = (pd.DataFrame(np.where(PRESENT, each, np.nan)[:, common]) for each in modelled)
    return [(each - first.mean()) / first.std() for each in (first, *others)]


@pytest.mark.parametrize(("method", "kind"), SERVED)
def test_site_effects_go_and_the_deficit_and_the_gaps_stay(method, kind, tmp_path):
    given = weights_of(kind)
    model = method_class(method)(kind=kind, **KEPT).fit(given, covariates=SCANS)
    result = model.transform(given, covariates=SCANS)
    assert np.array_equal(model.weight_kind.present(result), PRESENT)
    before, after = in_deviations(kind, given, result)
    assert before.groupby(SITE).mean().std().mean() > 0.7
    assert after.groupby(SITE).mean().std().mean() < 0.15
    spreads = after.groupby(SITE).std().mean(axis=1)
    assert method == "gamma-glm" or spreads.max() < 1.2 * spreads.min()
    within = before - before.groupby(SITE).transform("mean")
    deficits = [
        (each[IS_PATIENT].mean() - each[~IS_PATIENT].mean()).mean() for each in (within, after)
    ]
    assert deficits[1] == pytest.approx(deficits[0], rel=0.1)

    model.save(tmp_path / "model.npz")
    loaded = connharm.load_model(tmp_path / "model.npz")
    if not loaded.is_reduced:
        alone = loaded.transform(given[7:8], covariates=SCANS[7:8])
        np.testing.assert_allclose(alone, result[7:8], rtol=1e-9)


@pytest.mark.parametrize(("method", "kind"), SERVED)
def test_sites_that_differ_only_in_their_gaps_are_left_nearly_alone(method, kind):
    given = weights_of(kind, site_effect=0)
    result = method_class(method)(kind=kind, **KEPT).fit_transform(given, covariates=SCANS)
    before, after = in_deviations(kind, given, result)
    assert np.sqrt(np.nanmean((after - before) ** 2)) < (0.3 if "covbat" in method else 0.15)


@pytest.mark.parametrize(("method", "kind"), SERVED)
def test_a_site_is_added(method, kind):
    given, old = weights_of(kind), SITE < 2
    model = method_class(method)(kind=kind, **KEPT).fit(given[old], covariates=SCANS[old])
    result = model.add_sites(given, covariates=SCANS).transform(given, covariates=SCANS)
    assert np.array_equal(model.weight_kind.present(result), PRESENT)
    assert in_deviations(kind, given, result)[1].groupby(SITE).mean().std().mean() < 0.17


@pytest.mark.parametrize(("method", "kind"), SERVED)
def test_travelling_subjects_are_their_own_controls(method, kind):
    # The first 40 people of each site become the same people.
    turn = pd.Series(SITE).groupby(SITE).cumcount().to_numpy()
    scans = SCANS[["site"]].assign(participant_id=np.where(turn < 40, turn, -1 - SCANS.index))
    given = weights_of(kind)
    estimator = method_class(method)(kind=kind, preserve=["participant_id"])
    result = estimator.fit_transform(given, covariates=scans)
    assert np.array_equal(estimator.weight_kind.present(result), PRESENT)
    after = in_deviations(kind, given, result)[1][turn < 40]
    assert after.groupby(SITE[turn < 40]).mean().std().mean() < 0.15


@pytest.mark.parametrize(("method", "kind"), [each for each in SERVED if each[1] != "correlation"])
def test_the_unit_does_not_matter(method, kind):
    estimator, given = method_class(method)(kind=kind, **KEPT), 2 * weights_of(kind)
    plain, tiny = (estimator.fit_transform(given * f, covariates=SCANS) for f in (1, 1e-9))
    np.testing.assert_allclose(tiny * 1e9, plain, rtol=1e-4, atol=1e-9)


@pytest.mark.parametrize("method", [name for name, kind in SERVED if kind == "property"])
def test_a_fraction_stays_above_0_and_within_1(method):
    given = weights_of("property", site_effect=3).clip(0, 1)
    model = method_class(method)(kind="property").fit(given, covariates=SCANS)
    extreme = np.where(np.arange(len(given))[:, None] % 2, 0.99, 0.01) * PRESENT
    result = model.set_params(accept=["units"]).transform(extreme, covariates=SCANS)
    assert result.max() == 1 and np.array_equal(result > 0, PRESENT)


def test_gamma_glm_on_a_property_is_the_regression_on_its_present_values():
    given = weights_of("property")
    model = GammaGLM(kind="property", reference_site="A", **KEPT).fit(given, covariates=SCANS)
    factors = given / model.transform(given, covariates=SCANS).clip(1e-9)
    columns = np.column_stack([np.ones(len(SITE)), SITE == 1, SITE == 2, SCANS["age"], IS_PATIENT])
    shares = pd.DataFrame(PRESENT).groupby(SITE).mean().min()
    edges = np.flatnonzero(shares.between(0.35, 0.9))
    assert len(edges) > 5
    for edge in edges:
        rows, family = PRESENT[:, edge], sm.families.Gamma(sm.families.links.Log())
        expected = sm.GLM(given[rows, edge], columns[rows], family).fit(tol=1e-12).params[1:3]
        found = [factors[rows & (site == SITE), edge][0] for site in (1, 2)]
        np.testing.assert_allclose(np.log(found), expected, atol=1e-6)


def test_combat_on_correlations_is_combat_on_fishers_z():
    """ComBat on amounts is held to R's. Moved well above 0, z values are such amounts."""
    reference = load_packed(REFERENCE)
    z = np.log(reference.edges) / 4 - 1
    settings = {"preserve": ["age", "sex", "group"]}
    expected = ComBat(**settings).fit_transform(z + 10, covariates=reference.scans) - 10
    found = ComBat(kind="correlation", **settings).fit_transform(
        np.tanh(z), covariates=reference.scans
    )
    assert z.min() < 0 < z.max()
    np.testing.assert_allclose(np.arctanh(found), expected, atol=1e-8)


def test_a_method_that_cannot_serve_a_kind_says_which_can():
    with pytest.raises(UsageError, match="These methods can: hurdle, combat, covbat"):
        GammaGLM(kind="correlation").fit(weights_of("correlation"), covariates=SCANS)
    with pytest.raises(UsageError, match="Leave out `offset`"):
        GammaGLM(kind="property", offset=1).fit(weights_of("property"), covariates=SCANS)
    with pytest.raises(UsageError, match="Did you mean 'signed'"):
        Hurdle(kind="signd").fit(weights_of("signed"), covariates=SCANS)


@pytest.mark.parametrize("accept", [(), list(connharm.catalogue.CHECKS)])
def test_weights_of_another_kind_are_refused_with_the_kind_to_give(accept):
    with pytest.raises(DataError, match="`kind='correlation'`"):
        Hurdle(accept=accept).fit(weights_of("correlation"), covariates=SCANS)
    with pytest.raises(DataError, match="For Fisher's z, give `kind='signed'`"):
        Hurdle(kind="correlation", accept=accept).fit(
            3 * weights_of("correlation"), covariates=SCANS
        )
    with pytest.raises(UsageError, match="`kind='property'`"):
        Hurdle(accept=accept).fit(weights_of("property"), covariates=SCANS, counts=COUNTS.edges)


def test_matrices_with_a_diagonal_of_1_and_a_region_without_signal():
    edges = np.tanh(np.nan_to_num(weights_of("signed") / 1e5) + weights_of("property") - 0.3)
    matrices = to_matrices(edges) + np.eye(16)
    matrices[3, 5] = matrices[3, :, 5] = np.nan
    result = Hurdle(kind="correlation").fit_transform(matrices, covariates=SCANS)
    assert np.isnan(result).sum() == 30 and np.isnan(result[3, 5, :5]).all()


@pytest.mark.parametrize("kind", ["property", "signed"])
def test_a_table_of_features_comes_back_as_that_table(kind):
    values = np.where(PRESENT, weights_of(kind), np.nan)[:, :11]
    table = pd.DataFrame(values, SCANS["scan_id"], [f"tract {n}" for n in range(11)])
    result = Hurdle(kind=kind).fit_transform(table.convert_dtypes(), covariates=SCANS)
    pd.testing.assert_frame_equal(result.isna(), table.isna())
    np.testing.assert_array_equal(
        np.nan_to_num(result),
        np.nan_to_num(Hurdle(kind=kind).fit_transform(values, covariates=SCANS)),
    )
    with pytest.raises(DataError, match="no numbers: 'site'"):
        Hurdle(kind=kind).fit(table.assign(site="A"), covariates=SCANS)


def test_the_counts_show_a_failed_scan_and_make_the_mask_of_a_property():
    counts, given = COUNTS.edges.copy(), weights_of("property")
    counts[0] /= 50
    with_counts = Hurdle(kind="property").fit(given, covariates=SCANS, counts=counts)
    assert with_counts.site_summary().rows["scans"].sum() == len(SCANS) - 1
    cohort = replace(COUNTS, edges=given, counts=COUNTS.edges, kind="property")
    model = fit_cohort(Hurdle(), cohort, 0.4)
    assert model.kind == "property"
    assert np.array_equal(model.mask_, ConsistencyThreshold().fit(COUNTS.edges).mask_)


@pytest.mark.parametrize("kind", ["property", "correlation", "signed"])
def test_the_evaluation_sees_site_effects_go_and_takes_no_gap_for_one(kind):
    figures = {}
    for effect in (0, 1):
        cohort = replace(COUNTS, edges=weights_of(kind, effect), kind=kind)
        models = {"hurdle": fit_cohort(Hurdle(**KEPT), cohort, 1)}
        tables = evaluate(cohort, models, level="standard", consistency=1, seed=0)
        figures[effect] = tables["summary"].rows.set_index("figure").loc["site_auc"]
        assert not tables["siteweights"].rows["zeroed_edges"].any()
    assert figures[0]["before"] < 0.62 and figures[0]["after"] < 0.62
    assert figures[1]["before"] > 0.95 and figures[1]["after"] < 0.7


@pytest.mark.parametrize("method", [name for name, kind in SERVED if kind == "correlation"])
def test_a_perfect_correlation_is_kept_and_moves_no_other(method):
    given, edge = weights_of("correlation"), PRESENT.mean(axis=0).argmax()
    perfect, estimator = given.copy(), method_class(method)(kind="correlation")
    given[0, edge], perfect[0, edge] = np.nan, 1
    expected, found = (estimator.fit_transform(each, covariates=SCANS) for each in (given, perfect))
    expected[0, edge] = 1
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_zeros_in_correlations_are_a_silent_region_or_a_threshold():
    matrices = to_matrices(np.tanh(np.nan_to_num(weights_of("correlation"), nan=0.1)))
    matrices[3, 5] = matrices[3, :, 5] = 0
    estimator = ComBat(kind="correlation")
    assert np.isnan(estimator.fit_transform(matrices, covariates=SCANS)).sum() == 30
    edges = connharm.to_edges(matrices)
    assert np.isnan(estimator.fit_transform(edges, covariates=SCANS)).sum() == 15
    assert not np.isnan(edges).any()
    with pytest.raises(DataError, match="exactly 0, as after thresholding"):
        estimator.fit(matrices.clip(0), covariates=SCANS)


def test_a_table_keeps_its_columns_and_a_saved_model_refuses_others(tmp_path):
    table = pd.DataFrame(weights_of("property")[:, :5], columns=[1001, 1002, 1003, "left", "right"])
    model = Hurdle(kind="property").fit(table, covariates=SCANS)
    model.save(tmp_path / "model.npz")
    for each in (model, connharm.load_model(tmp_path / "model.npz")):
        assert each.transform(table, covariates=SCANS).columns.equals(table.columns)
        with pytest.raises(ModelError, match="in another order"):
            each.transform(table[[1001, 1002, 1003, "right", "left"]], covariates=SCANS)


def test_shuffled_covariates_are_noticed_under_any_label():
    people = SCANS["participant_id"]
    covariates = SCANS[["site", "age"]].assign(subject=people)
    for index in (people.str.removeprefix("sub-"), pd.MultiIndex.from_arrays([SITE, people])):
        table = pd.DataFrame(weights_of("property")[:, :5], index)
        model = ComBat(kind="property").fit(table, covariates=covariates)
        with pytest.raises(DataError, match="different orders"):
            model.transform(table, covariates=covariates[::-1].reset_index(drop=True))


def test_a_cohorts_frame_is_not_taken_for_amounts():
    frame = replace(COUNTS, edges=weights_of("property"), kind="property").to_frame()
    masked = ConsistencyThreshold(kind="property").fit_transform(frame)
    for each in (frame.iloc[5:], masked):
        with pytest.raises(UsageError, match="`kind='property'`"):
            Hurdle().fit(each)
