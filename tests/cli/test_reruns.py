"""A rerun recomputes what a change affects, and leaves nothing stale."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from tests.commands import (
    QUICK,
    matrix_files,
    model_of,
    read_edges,
    read_record,
    results,
    run,
    small_cohort,
    stops,
    study_of,
    with_scans,
)
from tests.producers import write_connectomes, write_covariates

NONE = ("--evaluation", "none")


def add_atlas(study, name):
    for path in list(study.rglob("*_relmat.tsv")):
        shutil.copy(path, path.with_name(path.name.replace("Desikan", name)))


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
    return ("--overwrite",)


def emptied_scan(cohort, study):
    next(study.rglob("sub-04*_relmat.tsv")).write_text("")
    return ("--exclude-incomplete", "--overwrite")


@pytest.mark.parametrize(
    "change",
    [
        changed_weight,
        changed_age,
        removed_person,
        emptied_scan,
        lambda *_: ("--exclude", "sub-04"),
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


def test_a_fit_on_fewer_people_stops_unless_the_others_may_go(cohort, study, out):
    run(study, out, "group", *QUICK)
    options = ("group", *QUICK, "--participant-label", *cohort.scans["participant_id"][2:])
    message = stops(73, study, out, *options)
    assert "remove 2 matrices" in message and "'sub-01_ses-1', 'sub-02_ses-1'" in message
    assert all(remedy in message for remedy in ("OUTPUT_DIR", "--exclude", "--overwrite"))
    assert "sub-01" not in stops(73, study, out, *options, "--exclude", "sub-01")
    assert "'sub-02_ses-1'" in run(study, out, *options, "--overwrite")
    assert len(matrix_files(out, "gamma-glm")) == len(cohort.scans) - 2
    assert len(matrix_files(out, "thresholded")) == len(cohort.scans)


def test_no_atlas_is_written_if_another_would_lose_results(study, out):
    add_atlas(study, "Small")
    run(study, out, "group", *QUICK, "--atlas", "all")
    next(study.rglob("sub-04*Small*.tsv")).unlink()
    message = stops(73, study, out, "group", *QUICK, "--atlas", "all", "--consistency", "0.6")
    assert "atlas-Small_meas-count, 1 scan that the input does not have" in message


@pytest.mark.parametrize("level", [("group", *QUICK), ("participant", "--participant-label", "04")])
def test_a_scan_that_became_incomplete_keeps_its_results_until_it_is_named(
    cohort, study, out, level
):
    run(study, out, "group", *QUICK)
    emptied_scan(cohort, study)
    assert "incomplete: 'sub-04_ses-1'" in stops(73, study, out, *level, "--exclude-incomplete")
    run(study, out, *level, "--exclude", "sub-04")
    assert not list(out.rglob("sub-04*")) and "sub-04" not in (out / "participants.tsv").read_text()


def test_participant_results_of_an_incomplete_scan_stop_nothing(cohort, tmp_path, out):
    ages = cohort.scans["age"].mask(cohort.scans.index == 3)
    study = study_of(with_scans(cohort, age=ages), tmp_path)
    run(study, out, "participant")
    run(study, out, "group", *QUICK, "--exclude-incomplete")
    assert len(matrix_files(out, "thresholded")) == len(cohort.scans)
    assert len(matrix_files(out, "gamma-glm")) == len(cohort.scans) - 1


@pytest.mark.parametrize(
    "options",
    [
        ("group", *QUICK),
        ("group", *QUICK, "--normalize", "total"),
        ("participant", "--participant-label", "01"),
    ],
)
def test_another_study_with_the_same_labels_and_path_is_refused(study, out, options):
    run(study, out, "group", *QUICK)
    shutil.rmtree(study)
    study_of(small_cohort(seed=5), study.parent)
    message = stops(73, study, out, *options)
    assert "another study: 'sub-01_ses-1'" in message and "--overwrite" in message


def test_another_study_replaces_the_first_when_told_to(study, out, tmp_path):
    run(study, out, "group", *QUICK)
    other = study_of(small_cohort((8, 8, 8), seed=5), tmp_path, name="other")
    for folder in (out, tmp_path / "fresh"):
        run(other, folder, "group", *QUICK, "--overwrite")
    assert results(out) == results(tmp_path / "fresh")


def test_a_study_that_was_moved_corrected_and_enlarged_is_the_same(cohort, study, out, tmp_path):
    people = cohort.scans["participant_id"]
    run(study, out, "group", *QUICK, "--participant-label", *people[:-2])
    edges = cohort.edges.copy()
    edges[:3] *= np.random.default_rng(0).uniform(0.8, 1.2, edges[:3].shape)
    shutil.rmtree(study)
    moved = study_of(replace(cohort, edges=edges), tmp_path, name="moved")
    (moved / "derivatives" / "connectomes").rename(moved / "derivatives" / "renamed")
    assert "changed: 'sub-01_ses-1'" in run(moved, out, "participant", "--participant-label", "01")
    run(moved, out, "group", *QUICK, "--normalize", "total", "--density", "0.9")
    assert len(matrix_files(out, "gamma-glm")) == len(people)


def test_a_folder_of_one_person_goes_by_where_its_input_lay(study, out, tmp_path):
    job = ("participant", "--participant-label", "01")
    run(study, out, *job)
    other = small_cohort(seed=5)
    assert "another study" in stops(73, study_of(other, tmp_path, name="other"), out, *job)
    assert "weights changed" in run(study_of(other, tmp_path), out, *job)


def test_people_whose_labels_gain_a_datasets_name_are_replaced(cohort, tmp_path, out):
    datasets = []
    for site, first in zip("ABC", (0, 50, 0), strict=True):
        part = cohort.select((cohort.scans["site"] == site).to_numpy())
        labels = [f"sub-{first + number:02}" for number in range(len(part.scans))]
        part = with_scans(part, participant_id=labels)
        write_connectomes(part, tmp_path / site, "relmat")
        write_covariates(part.scans.drop(columns="site"), tmp_path / site)
        datasets.append(f"{site}={tmp_path / site}")
    (pool := tmp_path / "pool").mkdir()
    run(pool, out, "group", *QUICK, "-d", *datasets[:2])
    for folder in (out, tmp_path / "fresh"):
        run(pool, folder, "group", *QUICK, "-d", *datasets)
    assert results(out) == results(tmp_path / "fresh")


def test_a_page_goes_with_the_fit_that_it_shows(study, out, tmp_path):
    run(study, out, "group", *QUICK)
    model = shutil.copy(model_of(out), tmp_path)
    run(study, out, "participant", "--participant-label", "01", "--model", model)
    run(study, out, "participant", "--participant-label", "02")
    run(study, out, "group", *QUICK)
    assert len(list(out.glob("sub-*.html"))) == 2
    run(study, out, "group", *QUICK, "--reference-site", "B")
    assert [page.name for page in out.glob("sub-*.html")] == ["sub-02_ses-1.html"]


def test_the_citation_files_cover_every_finished_atlas(study, out):
    def cited():
        text, works = ((out / "logs" / f"CITATION.{kind}").read_text() for kind in ("md", "bib"))
        return re.findall(r"\((\w+) atlas", text), re.findall(r"@article\{(\w+)", works)

    add_atlas(study, "Small")
    run(study, out, "group", *QUICK, "--atlas", "all")
    assert cited() == (["Desikan", "Small"], ["nygaard2016", "roberts2017", "shen2025"])
    run(study, out, "group", *NONE, "--atlas", "Small", "--method", "combat")
    atlases, works = cited()
    assert atlases == ["Desikan", "Small"] and {"shen2025", "johnson2007"} <= set(works)
    run(study, out, "participant", "--atlas", "Small", "--density", "0.5")
    assert cited() == (["Desikan"], ["nygaard2016", "roberts2017", "shen2025"])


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
