"""Saved models: applied at either level, extended to new sites, and refused where they misfit."""

from dataclasses import replace

import numpy as np
import pytest

import connharm
from connharm.methods.model_file import FORMAT_VERSION
from tests.commands import (
    STATISTICAL,
    matrix_files,
    model_of,
    read_edges,
    read_table,
    run,
    small_cohort,
    stops,
    study_of,
    with_scans,
)

NONE = ("--evaluation", "none")


@pytest.fixture(scope="module")
def everyone():
    return small_cohort((16, 14, 12, 12))


@pytest.fixture(scope="module")
def members(everyone):
    return everyone.select((everyone.scans["site"] != "D").to_numpy())


@pytest.fixture(scope="module")
def consortium(members, tmp_path_factory):
    folder = tmp_path_factory.mktemp("consortium")
    options = ("--normalize", "total", "--fit-on", "group=control", "--method", *STATISTICAL)
    run(study_of(members, folder), folder / "out", "group", *options, *NONE)
    return folder / "out"


def results_of_file(output, scans, method):
    """The group run's own matrices or, where its file is reduced, what Python makes of the file."""
    model = connharm.load_model(model_of(output, method))
    if "covbat" not in method:
        return read_edges(output, scans, method)
    return model.transform(read_edges(output, scans, "thresholded"), covariates=scans.scans)


@pytest.mark.parametrize("method", STATISTICAL)
def test_one_scan_gets_its_group_result(members, consortium, method, tmp_path, out):
    one = members.select(np.array([20]))
    one = replace(one, scans=one.scans.iloc[:, ::-1].drop(columns="group"))
    run(study_of(one, tmp_path), out, "participant", "--model", model_of(consortium, method))
    expected = results_of_file(consortium, one, method)
    np.testing.assert_allclose(read_edges(out, one, method), expected, rtol=1e-9)


def test_the_group_level_applies_a_model_to_one_of_its_sites(members, consortium, tmp_path, out):
    site = members.select((members.scans["site"] == "B").to_numpy())
    run(study_of(site, tmp_path), out, "group", "--model", model_of(consortium, "hurdle"))
    expected = read_edges(consortium, site, "hurdle")
    np.testing.assert_allclose(read_edges(out, site, "hurdle"), expected, rtol=1e-9)
    assert list(out.glob("group_*.html"))


@pytest.mark.parametrize("method", STATISTICAL)
def test_a_hospital_adds_its_site(everyone, members, consortium, method, tmp_path, out):
    newcomers = everyone.select((everyone.scans["site"] == "D").to_numpy())
    hospital, model = study_of(newcomers, tmp_path), model_of(consortium, method)
    assert "--add-sites" in stops(65, hospital, out, "group", "--model", model)
    run(hospital, out, "group", "--model", model, "--add-sites", *NONE)
    assert len(matrix_files(out, method)) == len(newcomers.scans)
    summary = read_table(out, f"model{method.replace('-', '')}")
    assert summary["added"].tolist() == [False, False, False, True]
    assert summary["people"].iloc[-1] == (newcomers.scans["group"] == "control").sum()

    study, again = study_of(everyone, tmp_path, name="everyone"), tmp_path / "again"
    run(study, again, "participant", "--model", model_of(out, method))
    earlier = results_of_file(consortium, members, method), read_edges(out, newcomers, method)
    for scans, expected in zip((members, newcomers), earlier, strict=True):
        np.testing.assert_allclose(read_edges(again, scans, method), expected, rtol=1e-9)


def test_a_model_that_does_not_fit_is_refused(members, consortium, tmp_path, out):
    model = ("--model", model_of(consortium, "combat"))
    study = study_of(members, tmp_path)
    for option in (("--normalize", "none"), ("--consistency", "1"), ("--method", "hurdle")):
        assert option[0] in stops(67, study, out, "group", *model, *option)
    other_measure = study_of(members, tmp_path, "qsirecon", "measure")
    assert "'radius2count'" in stops(67, other_measure, out, "participant", *model)
    larger = study_of(small_cohort(nodes=14), tmp_path, name="larger")
    assert "other nodes than the model" in stops(67, larger, out, "participant", *model)
    other_sex = study_of(with_scans(members, sex="O"), tmp_path, name="level")
    assert "'F', 'M'" in stops(65, other_sex, out, "participant", *model)


def test_a_damaged_or_newer_file_is_refused(consortium, study, tmp_path, out):
    path, original = tmp_path / "model.npz", model_of(consortium)
    assert "no model file" in stops(66, study, out, "participant", "--model", path)
    path.write_bytes(original.read_bytes()[:-100])
    assert "damaged" in stops(67, study, out, "participant", "--model", path)
    np.savez(path, **{**np.load(original), "format_version": FORMAT_VERSION + 1})
    assert "Upgrade" in stops(67, study, out, "participant", "--model", path)


def test_applies_a_model_saved_from_python(cohort, study, tmp_path, out):
    model = connharm.ComBat().fit(cohort.edges, covariates=cohort.scans)
    model.save(tmp_path / "model.npz")
    log = run(study, out, "group", "--model", tmp_path / "model.npz", "--min-fraction", "0", *NONE)
    assert "saved from Python" in log
    expected = model.transform(cohort.edges, covariates=cohort.scans)
    np.testing.assert_allclose(read_edges(out, cohort, "combat"), expected, rtol=1e-9)


def test_extending_in_place_keeps_the_old_results_and_model(everyone, members, tmp_path, out):
    run(study_of(members, tmp_path), out, "group", *NONE)
    before, original = read_edges(out, members, "hurdle"), model_of(out, "hurdle").read_bytes()
    study = study_of(everyone, tmp_path)
    run(study, out, "group", "--model", model_of(out, "hurdle"), "--add-sites", *NONE)
    assert np.array_equal(read_edges(out, members, "hurdle"), before)
    assert connharm.load_model(model_of(out, "hurdle")).sites_ == list("ABCD")
    assert [path.read_bytes() for path in out.glob("logs/superseded/*")] == [original]


@pytest.mark.parametrize("producer", ["mrtrix", "m2g"])
def test_a_node_table_in_another_order_is_aligned(members, consortium, producer, tmp_path, out):
    flipped = replace(members, edges=connharm.to_edges(members.matrices[:, ::-1, ::-1]))
    members.nodes[::-1].to_csv(tmp_path / "nodes.tsv", sep="\t", index=False)
    options = ("--nodes", tmp_path / "nodes.tsv", "--measure", "count=weight")
    study = study_of(flipped, tmp_path, producer)
    run(study, out, "participant", "--model", model_of(consortium), *options)
    expected = read_edges(consortium, members, "gamma-glm")
    np.testing.assert_allclose(read_edges(out, members, "gamma-glm"), expected, rtol=1e-9)


def test_age_in_months_is_refused(members, consortium, tmp_path, out):
    study = study_of(with_scans(members, age=members.scans["age"] * 12), tmp_path)
    model = model_of(consortium, "combat")
    assert "perhaps in months" in stops(65, study, out, "participant", "--model", model)


def test_a_participant_job_does_not_mix_in_another_fit(members, consortium, tmp_path, out):
    study = study_of(members, tmp_path)
    run(study, out, "group", *NONE)
    assert "another fit" in stops(73, study, out, "participant", "--model", model_of(consortium))
    run(study, out, "participant", "--model", model_of(out, "hurdle"))
    assert list(out.glob("group_*.html"))


def test_a_model_extended_from_python_applies(everyone, consortium, tmp_path, out):
    study = study_of(everyone, tmp_path)
    cohort = connharm.load_cohort(study, normalize="total")
    model = connharm.load_model(model_of(consortium))
    model.add_sites(cohort.edges, covariates=cohort.scans).save(tmp_path / "model.npz")
    run(study, out, "participant", "--model", tmp_path / "model.npz")
    assert len(matrix_files(out, "gamma-glm")) == len(everyone.scans)


def test_a_model_that_lacks_its_mask_is_refused(cohort, study, tmp_path, out):
    masked = connharm.ConsistencyThreshold().fit_transform(cohort.edges)
    connharm.ComBat().fit(masked, covariates=cohort.scans).save(tmp_path / "model.npz")
    assert "mask=" in stops(67, study, out, "participant", "--model", tmp_path / "model.npz")


def test_a_saved_model_is_checked_for_inflation_and_range_at_both_levels(members, tmp_path):
    model = connharm.LogComBat().fit(members.edges, covariates=members.scans)
    model.save(tmp_path / "sound.npz")
    model.parameters_["site_shift"][0, members.edges.mean(axis=0)[model.active_].argmax()] += 10
    model.save(tmp_path / "inflating.npz")
    studies = {
        "sound": study_of(members, tmp_path),
        "inflating": study_of(with_scans(members, age=99.5), tmp_path, name="aged"),
    }
    for name, study in studies.items():
        options, is_faulty = ("--model", tmp_path / f"{name}.npz"), name == "inflating"
        log = run(study, tmp_path / f"{name}-participant", "participant", *options)
        assert ("inflated 1 of the weights" in log) == is_faulty
        assert ("outside the model's range" in log) == is_faulty
        run(study, tmp_path / f"{name}-group", "group", *options, *NONE)
        warned = read_table(tmp_path / f"{name}-group", "findings").query("severity == 'warning'")
        expected = {"inflation", "range"} if is_faulty else set()
        assert {"inflation", "range"} & set(warned["topic"]) == expected
