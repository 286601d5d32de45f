"""The checks in Python: what the estimators refuse, and what they must let pass."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import connharm
from connharm import ComBat, ConsistencyThreshold, graph_measures, to_matrices
from connharm.catalogue import METHODS
from connharm.cohort import edge_nodes
from connharm.errors import DataError, UsageError
from connharm.evaluation import evaluate
from connharm.formats.connectome import MatrixSource
from connharm.formats.registry import read_connectome
from connharm.methods import fit_cohort, method_class
from tests import mistakes
from tests.cohorts import SHARED, load_packed
from tests.commands import small_cohort, with_scans
from tests.mistakes import at, changed

COHORT = small_cohort((14, 12, 10), nodes=30, patient_share=0, sparsity=0.4)
NEW, SCANS = at(COHORT, "C"), COHORT.scans


def fitted(cohort, **settings):
    return ComBat(**settings).fit(cohort.edges, covariates=cohort.scans)


def screened(cohort):
    return ComBat().screening(cohort.scans, "fit").run(cohort)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_checks_before_it_fits(method):
    wrong = changed(COHORT, NEW, np.log1p)
    with pytest.raises(DataError, match=r"(?s)'C'.*`accept=\['units'\]`"):
        method_class(method)().fit(wrong.edges, covariates=wrong.scans)


def test_transform_add_sites_and_the_threshold_check_too(tmp_path):
    wrong = changed(COHORT, NEW, mistakes.in_order(mistakes.shuffled))
    fitted(COHORT, accept="node-order").save(tmp_path / "model.npz")
    saved, without = connharm.load_model(tmp_path / "model.npz"), fitted(COHORT.select(~NEW))
    for step in (saved.transform, without.add_sites, ConsistencyThreshold().fit):
        with pytest.raises(DataError, match="node-order"):
            step(wrong.edges, covariates=wrong.scans)
    saved.set_params(accept=["node-order"]).transform(wrong.edges, covariates=wrong.scans)
    with pytest.raises(UsageError, match="Did you mean 'node-order'"):
        fitted(COHORT, accept=["node_order"])


def test_a_file_of_format_1_knows_the_order_and_the_codes_of_sex(tmp_path):
    scans = SCANS.assign(sex=1 + (SCANS["sex"] == "M"))
    fit_cohort(ComBat(), replace(COHORT, scans=scans), 0.4).save(path := tmp_path / "model.npz")
    members = dict(np.load(path))
    header = json.loads(str(members["header"]))
    for newer in ("sexes", "magnitudes", "unlike_sites", "ranges"):
        del header[newer]
    del header["arrays"]["ranks"]
    np.savez(path, **members | {"format_version": 1, "header": json.dumps(header)})
    model = connharm.load_model(path)
    model.transform(COHORT.edges, covariates=scans)
    with pytest.raises(DataError, match="node-order"):
        model.transform(mistakes.in_order(mistakes.shuffled)(COHORT.edges), covariates=scans)
    with pytest.raises(DataError, match="the model: '1', '2'"):
        model.transform(COHORT.edges, covariates=scans.assign(sex=scans["sex"] - 1))


def test_failed_scans_have_no_part_in_the_mask_the_fit_or_the_evaluation(sparse_cohort):
    rows = np.flatnonzero(at(sparse_cohort, sparse_cohort.scans["site"].iloc[0]))[:4]
    wrong = changed(sparse_cohort, rows, mistakes.thinned)
    sound = wrong.select(~np.isin(np.arange(len(wrong.scans)), rows))
    with_them, without = (fit_cohort(ComBat(), cohort, 0.4) for cohort in (wrong, sound))
    threshold = ConsistencyThreshold().fit(wrong.to_frame())
    assert with_them.mask_.tolist() == without.mask_.tolist() == threshold.mask_.tolist()
    direct = ComBat().fit(wrong.to_frame(), mask=threshold.mask_)
    for model in (with_them, direct):
        assert np.array_equal(*(m.transform(sound.to_frame()) for m in (model, without)))
    scans = evaluate(wrong, {"combat": direct}, level="none", consistency=0.4, seed=0)["scans"].rows
    assert np.flatnonzero(scans["failed"][: len(wrong.scans)]).tolist() == rows.tolist()


@pytest.mark.parametrize("name", mistakes.NO_FAILURES)
def test_healthy_extremes_and_lesions_are_no_failures(name, sparse_cohort):
    totals = pd.Series(sparse_cohort.edges.sum(axis=1)).groupby(sparse_cohort.scans["site"])
    typical = (totals.rank(pct=True) - 0.5).abs().groupby(sparse_cohort.scans["site"]).nsmallest(3)
    rows = typical.index.get_level_values(1)
    assert screened(changed(sparse_cohort, rows, mistakes.NO_FAILURES[name])).usable.all()


def test_a_site_of_babies_and_adults_keeps_both():
    growth = np.geomspace(0.1, 1, NEW.sum())[:, None]
    assert screened(changed(COHORT, NEW, lambda edges: edges * growth)).usable.all()


@pytest.mark.parametrize(
    "change",
    [
        lambda edges: edges * 10,
        lambda edges: edges**0.7,
        lambda edges: edges * (edges > np.quantile(edges, 0.9, axis=1, keepdims=True)),
        lambda edges: edges + edges.mean() * np.random.default_rng(0).random(edges.shape) / 50,
    ],
    ids=["ten times the streamlines", "a flatter weighting", "very sparse", "fully dense"],
)
def test_sites_that_truly_differ_a_lot_pass(change, sparse_cohort):
    rows = at(sparse_cohort, sparse_cohort.scans["site"].iloc[-1])
    assert screened(changed(sparse_cohort, rows, change)).usable.all()


def test_swapped_hemispheres_are_found_in_real_scans(real_cohort):
    wrong = changed(real_cohort, at(real_cohort, "BNU1"), mistakes.in_order(mistakes.swapped))
    with pytest.raises(DataError, match=r"'BNU1'.*left and right were swapped"):
        screened(wrong)


@pytest.mark.parametrize(
    "columns",
    [
        {"age": SCANS["age"] * 12},
        {"age": SCANS["age"] - SCANS["age"].mean()},
        {"age": np.where(NEW, 60 + SCANS["age"] / 2, SCANS["age"] / 5)},
        {"age": SCANS["age"].mask(SCANS.index == 0, 104)},
        {"sex": np.where(NEW, "F", SCANS["sex"])},
        {"sex": SCANS["sex"].mask(SCANS.index < 2, "X")},
    ],
    ids=["all in months", "centred", "children and the old", "104", "only women", "a third sex"],
)
def test_unusual_but_consistent_covariates_pass(columns):
    cohort = with_scans(COHORT, **columns)
    assert fitted(cohort).transform(cohort.to_frame()).shape == cohort.edges.shape


def test_a_bootstrap_is_no_duplicate():
    cohort = COHORT.select(np.random.default_rng(0).integers(len(NEW), size=2 * len(NEW)))
    assert screened(cohort).usable.all()


def test_features_without_a_common_pattern_are_not_taken_for_another_order():
    noise = np.random.default_rng(0).gamma(5, size=(len(NEW), 100))
    assert ComBat().fit_transform(noise, covariates=SCANS).shape == noise.shape


@pytest.mark.parametrize("labels", [SCANS.index, SCANS["scan_id"]])
def test_rows_with_the_same_labels_in_another_order_are_refused(labels):
    X, table = pd.DataFrame(COHORT.edges, index=labels), SCANS.set_axis(labels)
    model = ComBat().fit(X, covariates=table)
    for step in (ComBat().fit, model.transform, model.add_sites, ConsistencyThreshold().fit):
        for covariates in (table[::-1], SCANS[::-1]):
            with pytest.raises(DataError, match="same row labels in different orders"):
                step(X, covariates=covariates)
    expected = model.transform(X, covariates=table)
    assert np.array_equal(model.transform(X[::-1], covariates=table[::-1]), expected[::-1])


def test_a_stray_cell_is_refused_and_a_directed_matrix_is_not():
    matrices = np.triu(to_matrices(COHORT.edges))
    matrices[4, 9, 1] = 2
    for step in (lambda X: ComBat().fit(X, covariates=SCANS), graph_measures):
        with pytest.raises(DataError, match="row 10, column 2"):
            step(matrices)
    directed = np.random.default_rng(0).poisson(to_matrices(COHORT.edges) / 100)
    expected = connharm.to_edges(directed + directed.swapaxes(1, 2)) / 2
    averaged, given = (ComBat().fit_transform(X, covariates=SCANS) for X in (expected, directed))
    assert np.array_equal(to_matrices(averaged), given)


def test_an_edge_list_that_gives_one_edge_both_ways_is_not_halved(tmp_path):
    pairs = [(1, 2), (3, 1), (1, 4), (5, 1), (2, 3), (4, 2), (2, 5), (4, 3), (3, 5), (2, 1)]
    (path := tmp_path / "edges.csv").write_text("".join(f"{a} {b} 8\n" for a, b in pairs))
    (failure,) = read_connectome(MatrixSource(path, "edges")).failures
    assert failure.seen.endswith("1 cell:\n  - row 2, column 1: 8")


def test_another_order_is_found_in_weights_that_were_masked_first(sparse_cohort):
    rows = at(sparse_cohort, sparse_cohort.scans["site"].iloc[0])
    wrong = changed(sparse_cohort, rows, mistakes.in_order(mistakes.shuffled))
    clean, masked = (ConsistencyThreshold().fit_transform(c.edges) for c in (sparse_cohort, wrong))
    ComBat().fit(clean, covariates=wrong.scans)
    with pytest.raises(DataError, match="node-order"):
        ComBat().fit(masked, covariates=wrong.scans)


@pytest.fixture(scope="module")
def functional():
    if not (folder := SHARED / "data" / "abide10").is_dir():
        pytest.skip(f"the functional cohort is not at {folder}")
    return replace(load_packed(folder), kind="correlation")


def test_real_functional_scans_pass_alone_and_with_missing_regions(functional):
    model = fit_cohort(ComBat(preserve=["age", "group"]), functional, 1)
    for row in range(0, len(functional.scans), 10):
        model.transform(functional.edges[[row]], covariates=functional.scans.iloc[[row]])
    rows = at(functional, "OHSU")
    gaps = changed(functional, rows, lambda edges: np.where(edge_nodes(67)[0] < 10, np.nan, edges))
    assert fit_cohort(ComBat(preserve=["group"]), gaps, 1).site_summary().rows["scans"].sum() == 562
    wrong = changed(functional, rows, mistakes.in_order(mistakes.ORDERS["sorted as text"]))
    with pytest.raises(DataError, match=r"'OHSU'.*sorted as text"):
        fit_cohort(ComBat(preserve=["group"]), wrong, 1)


def test_z_scores_whose_sites_lean_opposite_ways_pass():
    random = np.random.default_rng(0)
    values = random.normal(size=COHORT.edges.shape) + np.outer(NEW, random.normal(size=435))
    values -= values.mean(axis=0)
    model = ComBat(kind="signed").fit(values, covariates=SCANS)
    assert np.isfinite(model.transform(values[:1], covariates=SCANS[:1])).all()


def test_fa_is_not_harmonized_as_if_it_were_counts():
    fa = replace(COHORT, edges=np.where(COHORT.edges > 0, 0.3 + np.log1p(COHORT.edges) / 40, 0))
    with pytest.raises(DataError, match=r"(?s)as FA does.*`kind='property'`"):
        fitted(fa)
    fitted(fa, kind="property")
    fitted(fa, accept=["kind"])
    table = np.random.default_rng(0).uniform(0.3, 0.6, (len(fa.scans), 20))
    connharm.ComBat().fit(table, covariates=fa.scans.drop(columns="group"))
    for divisor in (COHORT.edges.sum(axis=1, keepdims=True), 1.01 * COHORT.edges.max()):
        fitted(replace(COHORT, edges=COHORT.edges / divisor))
