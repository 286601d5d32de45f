"""What holds for every method, on seeded cohorts."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import clone

import connharm
from connharm.errors import DataError, ModelError, UsageError
from connharm.methods import METHODS, fit_cohort, method_class
from connharm.runtime import parallel
from tests.commands import small_cohort

SETTINGS = {
    1: {},
    2: {"reference_site": "B", "preserve": ["spline(age)", "group:sex"]},
    3: {"fit_on": "group=control"},
}
# The network computes in single precision.
TOLERANCE = {"vae": 1e-4}


def estimator(method, **settings):
    return method_class(method)(**settings, **({"epochs": 3} if method == "vae" else {}))


@pytest.fixture(scope="module", params=[(m, s) for m in METHODS for s in SETTINGS], ids=str)
def case(request):
    method, seed = request.param
    cohort = small_cohort((30, 22, 16), nodes=17, seed=seed, repeat_share=0.3, sparsity=0.3)
    model = estimator(method, **SETTINGS[seed])
    return model, cohort, model.fit_transform(cohort.edges, covariates=cohort.scans)


def assert_same(model, found, expected):
    tolerance = TOLERANCE.get(model.name, 1e-8)
    np.testing.assert_allclose(
        found, expected, rtol=tolerance, atol=1e-3 * tolerance * expected.mean()
    )


def test_output_is_finite_and_invents_nothing(case):
    _, cohort, harmonized = case
    assert np.isfinite(harmonized).all() and (harmonized >= 0).all()
    assert (cohort.edges == 0).any() and not harmonized[cohort.edges == 0].any()
    assert not np.allclose(harmonized, cohort.edges)


def test_the_reference_site_is_unchanged(case):
    model, cohort, harmonized = case
    unchanged = (harmonized == cohort.edges).all(axis=1)
    assert np.array_equal(unchanged, cohort.scans["site"] == model.reference_site)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_change_of_units_only_rescales(case, unit):
    model, cohort, harmonized = case
    rescaled = clone(model).fit_transform(cohort.edges * unit, covariates=cohort.scans)
    assert_same(model, rescaled / unit, harmonized)


def test_the_order_of_scans_and_columns_does_not_matter(case):
    model, cohort, harmonized = case
    order = np.random.default_rng(0).permutation(len(cohort.scans))
    scans = cohort.scans.iloc[order, ::-1]
    assert_same(
        model, clone(model).fit_transform(cohort.edges[order], covariates=scans), harmonized[order]
    )


def test_the_order_of_nodes_does_not_matter(case):
    model, cohort, harmonized = case
    if model.name == "vae":
        pytest.skip("another order of nodes is another random start for the network")
    order = np.random.default_rng(0).permutation(len(cohort.nodes))
    cells = (slice(None), order[:, None], order)
    reordered = clone(model).fit_transform(cohort.matrices[cells], covariates=cohort.scans)
    assert_same(model, reordered, connharm.to_matrices(harmonized)[cells])


def test_a_saved_model_gives_each_scan_its_result_alone(case, tmp_path):
    model, cohort, harmonized = case
    model.save(tmp_path / "model.npz")
    loaded = connharm.load_model(tmp_path / "model.npz")
    assert type(loaded) is type(model) and loaded.get_params() == {
        **model.get_params(),
        "ignore_columns": [],
    }
    if loaded.is_reduced:
        harmonized = loaded.transform(cohort.edges, covariates=cohort.scans)
    for row in range(0, len(harmonized), 7):
        alone = loaded.transform(cohort.edges[[row]], covariates=cohort.scans.iloc[[row]])
        assert_same(model, alone, harmonized[[row]])


def test_a_model_file_holds_no_identifier_and_no_scan(case, tmp_path):
    model, cohort, _ = case
    model.save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz", allow_pickle=False) as archive:
        arrays = dict(archive)
    assert "sub-" not in str(arrays.pop("header"))
    weights = cohort.edges[cohort.edges > 0]
    for name, array in arrays.items():
        assert not np.isin(array, weights).any(), name
        assert not {len(cohort.scans), cohort.scans["participant_id"].nunique()} & {*array.shape}


def test_pickles(case):
    model, cohort, harmonized = case
    copied = pickle.loads(pickle.dumps(model))
    assert np.array_equal(copied.transform(cohort.edges, covariates=cohort.scans), harmonized)


@pytest.mark.parametrize("method", METHODS)
def test_an_added_site_joins_the_others_and_leaves_them_alone(method):
    cohort = small_cohort((40, 40, 40), nodes=14, site_detection=0, sparsity=0)
    is_new = (cohort.scans["site"] == "C").to_numpy()
    edges = cohort.edges * np.where(is_new, 3, 1)[:, None]
    model = estimator(method).fit(edges[~is_new], covariates=cohort.scans[~is_new])
    with pytest.raises(DataError, match="`add_sites`"):
        model.transform(edges, covariates=cohort.scans)
    extended = model.add_sites(edges[is_new], covariates=cohort.scans[is_new])
    assert (model.sites_, extended.sites_) == (["A", "B"], ["A", "B", "C"])
    before = model.transform(edges[~is_new], covariates=cohort.scans[~is_new])
    assert np.array_equal(
        extended.transform(edges[~is_new], covariates=cohort.scans[~is_new]), before
    )
    added = extended.transform(edges[is_new], covariates=cohort.scans[is_new])
    assert np.median(added.mean(axis=0) / before.mean(axis=0)) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("reference", [None, "A", "C"])
@pytest.mark.parametrize("present", [0, 1, 2])
def test_an_edge_that_a_site_all_but_lacks_takes_its_typical_effect(method, reference, present):
    cohort = small_cohort((40, 40, 40), nodes=14, site_detection=0, sparsity=0, site_mean=0.05)
    thin = (cohort.scans["site"] == "C").to_numpy()
    full = cohort.edges * np.where(thin, 2, 1)[:, None]
    edges = full.copy()
    edges[np.flatnonzero(thin)[present:], 5] = 0
    model = estimator(method, reference_site=reference).fit(edges, covariates=cohort.scans)
    assert model.site_summary().rows["thin_edges"].tolist() == [0, 0, 1]
    factors = model.transform(full, covariates=cohort.scans) / full
    assert np.median(factors[thin, 5]) == pytest.approx(np.median(factors[thin]), rel=0.15)
    kept = factors[~thin, 5][factors[~thin, 5] > 0]
    assert np.median(kept) == pytest.approx(np.median(factors[~thin]), rel=0.25)


@pytest.mark.parametrize("method", METHODS)
def test_constant_edges_do_not_move_the_others(method):
    cohort = small_cohort((20, 20, 20), nodes=14, sparsity=0)
    padded = np.pad(cohort.matrices, ((0, 0), (0, 14), (0, 14)))
    harmonized = estimator(method).fit_transform(padded, covariates=cohort.scans)
    assert not harmonized[:, 14:].any()
    if method != "vae":  # Its heads learn graph measures, which isolated nodes change.
        plain = estimator(method).fit_transform(cohort.matrices, covariates=cohort.scans)
        np.testing.assert_allclose(harmonized[:, :14, :14], plain, rtol=1e-8)


@pytest.mark.parametrize("method", METHODS)
def test_travelling_subjects_are_their_own_controls(method):
    """Site B's own people are twice as well connected, which is biology and must stay."""
    flat = {"site_spread": 0, "site_covariance": 0, "site_detection": 0, "sparsity": 0}
    cohort = small_cohort((40, 40), nodes=14, travellers=20, reliability=0.95, **flat)
    scans = cohort.scans
    travels = (scans.groupby("participant_id")["site"].transform("nunique") > 1).to_numpy()
    at_b = (scans["site"] == "B").to_numpy()
    edges = (
        cohort.edges * np.where(at_b & ~travels, 2, 1)[:, None] * np.where(at_b, 1.5, 1)[:, None]
    )
    harmonized = estimator(method, preserve=["participant_id"]).fit_transform(
        edges, covariates=scans
    )

    def ratio(rows):
        return np.median(harmonized[rows & at_b].mean(0) / harmonized[rows & ~at_b].mean(0))

    assert ratio(travels) == pytest.approx(1, abs=0.04)
    assert ratio(~travels) == pytest.approx(2, abs=0.35)


@pytest.mark.parametrize("method", METHODS)
def test_integer_counts_equal_floats_on_any_number_of_workers(method):
    cohort = small_cohort((50, 40, 30), nodes=20 if method == "vae" else 100)
    counts = replace(cohort, edges=cohort.edges.round().astype(np.int32))
    found = []
    for workers, given in ((1, counts), (2, replace(counts, edges=counts.edges.astype(float)))):
        with parallel.using(nprocs=workers):
            model = fit_cohort(estimator(method), given, 0.9)
            found.append(model.transform(given.edges, covariates=given.scans))
    np.testing.assert_allclose(*found, rtol=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_refuses_bad_arrays_by_name(method):
    cohort = small_cohort()
    model = estimator(method).fit(cohort.edges, covariates=cohort.scans)
    for value in (np.nan, np.inf, -1):
        edges = cohort.edges.copy()
        edges[4, 7] = value
        for step in (clone(model).fit, model.transform):
            with pytest.raises(DataError, match=r"sub-05_ses-1: .* at edge 7"):
                step(edges, covariates=cohort.scans)
    with pytest.raises(DataError, match="rows of covariates"):
        model.transform(cohort.edges[1:], covariates=cohort.scans)
    with pytest.raises(ModelError, match="same atlas"):
        model.transform(cohort.edges[:, :55], covariates=cohort.scans)
    with pytest.raises(UsageError, match="No covariates were given"):
        model.transform(cohort.edges)


@pytest.mark.parametrize("method", METHODS)
def test_no_weight_explodes_under_a_small_reference_site(method, sparse_cohort):
    cohort = sparse_cohort.select(
        sparse_cohort.scans[["age", "sex"]].notna().all(axis=1).to_numpy()
    )
    model = estimator(method, reference_site=cohort.scans["site"].value_counts().idxmin())
    assert (
        model.fit_transform(cohort.edges, covariates=cohort.scans).max() < 20 * cohort.edges.max()
    )
