"""A rerun recomputes what a change affects, and leaves nothing stale."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from tests.commands import (
    QUICK,
    matrix_files,
    read_edges,
    read_record,
    results,
    run,
    stops,
    study_of,
    with_scans,
)

NONE = ("--evaluation", "none")


def test_an_unchanged_rerun_rewrites_no_matrix(study, out):
    run(study, out, "group", *QUICK)
    dates = {path: path.stat().st_mtime_ns for path in out.glob("sub-*/**/*_relmat.*")}
    run(study, out, "participant")
    run(study, out, "group", *QUICK)
    assert dates == {path: path.stat().st_mtime_ns for path in dates}


def test_group_inherits_settings_unless_they_are_given(cohort, study, out):
    run(study, out, "participant", "--normalize", "total", "--density", "0.5")
    run(study, out, "group", *QUICK)
    np.testing.assert_allclose(read_edges(out, cohort, "thresholded").sum(axis=1), 1)
    run(study, out, "group", *QUICK, "--normalize", "none")
    assert read_record(out)["participant"] | {"min_fraction": None} == {
        "min_weight": None,
        "min_fraction": None,
        "density": 0.5,
        "normalize": "none",
    }
    assert not list(out.glob("sub-*.html"))


def test_stored_results_that_disagree_stop_the_run(study, out):
    run(study, out, "participant")
    run(study, out, "participant", "--participant-label", "02", "--density", "0.5")
    assert "--density 0.5: 'sub-02_ses-1'" in stops(65, study, out, "group", *QUICK)
    run(study, out, "group", *QUICK, "--density", "1")


def changed_weight(cohort, study):
    edges = cohort.edges.copy()
    edges[3] *= 1.5
    study_of(replace(cohort, edges=edges), study.parent)
    return ()


def changed_age(cohort, study):
    study_of(with_scans(cohort, age=cohort.scans["age"] + (cohort.scans.index == 3)), study.parent)
    return ()


def removed_person(cohort, study):
    shutil.rmtree(study / "derivatives" / "connectomes" / "sub-04")
    return ()


def emptied_scan(cohort, study):
    next(study.rglob("sub-04*_relmat.tsv")).write_text("")
    return ("--exclude-incomplete",)


@pytest.mark.parametrize(
    "change",
    [
        changed_weight,
        changed_age,
        removed_person,
        emptied_scan,
        lambda *_: ("--consistency", "0.6"),
        lambda *_: ("--mask-rule", "weights"),
        lambda *_: ("--mask-on", "group=control"),
        lambda *_: ("--reference-site", "B"),
        lambda *_: ("--min-fraction", "0.01"),
    ],
)
def test_a_rerun_after_a_change_equals_a_fresh_run(cohort, study, out, tmp_path, change):
    run(study, out, "group", *NONE, "--method", "combat", "gamma-glm", "--clinical", "score")
    options = change(cohort, study)
    run(study, out, "group", *QUICK, *options)
    run(study, tmp_path / "fresh", "group", *QUICK, *options)
    assert results(out) == results(tmp_path / "fresh")
    assert list(out.glob("logs/superseded/*combat_model.npz"))


def test_another_output_format_replaces_every_matrix(cohort, study, out):
    run(study, out, "group", *NONE, "--method", "combat", "gamma-glm")
    run(study, out, "group", *QUICK, "--output-format", "h5")
    assert not list(out.glob("sub-*/**/*.tsv"))
    assert len(matrix_files(out, "gamma-glm", "h5")) == len(cohort.scans)


def test_another_methods_results_stay_while_they_are_current(cohort, study, out):
    run(study, out, "group", *NONE, "--method", "combat")
    run(study, out, "group", *QUICK)
    assert len(matrix_files(out, "combat")) == len(cohort.scans)
    assert read_record(out)["methods"] == ["gamma-glm"]


def test_a_fit_on_fewer_people_leaves_none_of_the_old_fit(cohort, study, out):
    run(study, out, "group", *QUICK)
    run(study, out, "group", *QUICK, "--participant-label", *cohort.scans["participant_id"][2:])
    assert len(matrix_files(out, "gamma-glm")) == len(cohort.scans) - 2
    assert len(matrix_files(out, "thresholded")) == len(cohort.scans)


def test_a_participant_rerun_takes_down_the_group_results_that_it_outdates(cohort, study, out):
    run(study, out, "group", *QUICK)
    changed_weight(cohort, study)
    run(study, out, "participant", "--participant-label", "01")
    assert list(out.glob("group_*.html"))
    assert "out of date" in run(study, out, "participant", "--participant-label", "04")
    assert not list(out.glob("group_*.html")) and not list(out.glob("group/*_stats.*"))
    assert not list(out.glob("sub-04/**/*gammaglm*"))


def test_a_damaged_result_is_written_again(study, out):
    run(study, out, "group", *QUICK)
    before = results(out)
    matrix_files(out, "thresholded")[0].write_text("Node\n")
    matrix_files(out, "thresholded", "json")[1].write_text("{")
    matrix_files(out, "gamma-glm")[2].unlink()
    run(study, out, "group", *QUICK)
    assert results(out) == before


def test_group_inherits_the_names_that_a_measure_pools(cohort, study, out):
    for path in sorted(study.rglob("*_relmat.tsv"))[-8:]:
        path.rename(path.with_name(path.name.replace("meas-count", "meas-nos")))
    run(study, out, "participant", "--measure", "count=nos")
    run(study, out, "group", *QUICK)
    assert len(matrix_files(out, "gamma-glm")) == len(cohort.scans)
