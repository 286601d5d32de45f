"""Bad input stops the run before any result, with the cause and the remedy."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import connharm
from tests.commands import (
    QUICK,
    STATISTICAL,
    call,
    matrix_files,
    read_edges,
    read_record,
    read_table,
    run,
    small_cohort,
    stops,
    study_of,
    with_scans,
)

ALL = ("--evaluation", "none", "--method", *STATISTICAL)


def inputs(study):
    return sorted(study.rglob("*_relmat.tsv"))


def rewrite(path, change):
    table = pd.read_csv(path, sep="\t", index_col=0)
    change(table).to_csv(path, sep="\t", na_rep="nan")


def test_constant_edges_pass_through_and_are_counted(cohort, tmp_path, out):
    edges = cohort.edges.copy()
    edges[:, :30], edges[:, 30:40] = 0, 7
    run(study_of(replace(cohort, edges=edges), tmp_path), out, "group", *ALL, "--consistency", "1")
    for method in STATISTICAL:
        assert np.array_equal(read_edges(out, cohort, method)[:, :40], edges[:, :40])
    assert read_record(out)["edges"]["constant"] == (edges == edges[0]).all(axis=0).sum()


def test_a_site_of_too_few_people_is_named_however_many_scans_it_has(tmp_path, out):
    cohort = small_cohort((6, 6, 2), repeat_share=1, sessions=10)
    message = stops(65, study_of(cohort, tmp_path), out, "group", *ALL)
    assert "'C': 2 people in 20 scan" in message


def test_a_site_that_filtering_empties_is_named(cohort, tmp_path, out):
    study = study_of(
        with_scans(cohort, arm=np.where(cohort.scans["site"] == "B", "x", "y")), tmp_path
    )
    assert "'B': 0 people" in stops(65, study, out, "group", "--fit-on", "arm=y")
    assert "'y'" in stops(64, study, out, "group", "--fit-on", "arm=yy")


def test_no_site_column_or_one_site_lists_what_could_be_meant(cohort, tmp_path, out):
    renamed = replace(cohort, scans=cohort.scans.rename(columns={"site": "hospital"}))
    study = study_of(renamed, tmp_path)
    assert "'hospital'" in stops(64, study, out, "group")
    single = study_of(with_scans(renamed, site="X"), tmp_path, name="single")
    assert "'hospital'" in stops(65, single, out, "group")
    run(study, out, "group", "--site-column", "Hospital", *QUICK)


def test_bad_cells_of_all_files_are_listed_with_missing_covariates(cohort, tmp_path, out):
    study = study_of(
        with_scans(cohort, age=cohort.scans["age"].mask(cohort.scans.index == 9)), tmp_path
    )
    for path, value in zip(inputs(study), (np.nan, np.inf, -1.0), strict=False):
        rewrite(path, lambda t, value=value: t.mask(np.eye(len(t), k=2, dtype=bool), value))
    message = stops(65, study, out, "group")
    for path in inputs(study)[:3]:
        assert path.name in message
    assert message.count("row 1, column 3") == 3
    assert "sub-10_ses-1: no value for 'age'" in message


def test_incomplete_scans_stop_the_run_or_are_listed(cohort, study, out):
    inputs(study)[0].write_text("")
    rewrite(inputs(study)[1], lambda table: table * 0)
    people = pd.read_csv(study / "participants.tsv", sep="\t")
    people.loc[3, "sex"] = None
    people.drop(index=12).to_csv(study / "participants.tsv", sep="\t", index=False, na_rep="n/a")
    message = stops(65, study, out, "group", *QUICK)
    assert "--exclude-incomplete" in message
    assert all(f"sub-{label}" in message for label in ("01", "02", "04", "13"))
    run(study, out, "group", *QUICK, "--exclude-incomplete", "--min-fraction", "0")
    left_out = set(read_table(out, "excluded")["scan_id"])
    assert left_out == {f"sub-{label}_ses-1" for label in ("01", "02", "04", "13")}
    rest = cohort.select(~cohort.scans["scan_id"].isin(left_out).to_numpy())
    assert np.array_equal(read_edges(out, rest, "thresholded"), rest.edges)
    assert len(matrix_files(out, "gamma-glm")) == len(rest.scans)


def test_determined_covariates_are_named(cohort, tmp_path, out):
    vendor = np.where(cohort.scans["site"] == "A", "GE", "Siemens")
    study = study_of(with_scans(cohort, vendor=vendor, months=cohort.scans["age"] * 12), tmp_path)
    message = stops(65, study, out, "group", "--preserve", "age", "months", "vendor")
    assert "'months' is determined by 'age'" in message
    assert "'vendor' is determined by site" in message


def test_an_unprotected_diagnosis_stops_the_run(tmp_path, out):
    study = study_of(small_cohort((20, 20), patient_share=(0.8, 0.2)), tmp_path)
    message = stops(65, study, out, "group", *QUICK)
    assert "erase about 36%" in message
    for remedy in (
        ("--fit-on", "group=control"),
        ("--preserve", "age", "group"),
        ("--ignore-column", "group"),
    ):
        assert remedy[0] in message
        run(study, out, "group", *QUICK, *remedy)
    run(study, out, "group", *QUICK, "--contrast", "group=patient,control")
    assert read_record(out)["settings"]["preserve"] == ["age", "age^2", "sex", "group"]


def test_sources_that_disagree_are_both_shown(cohort, study, tmp_path, out):
    table = cohort.scans[["participant_id", "age"]].assign(
        age=lambda t: t["age"].mask(t.index == 2, 77)
    )
    table.to_csv(tmp_path / "extra.csv", index=False)
    message = stops(65, study, out, "group", "--covariates", tmp_path / "extra.csv")
    assert all(part in message for part in ("participants.tsv", "extra.csv", "77", "sub-03"))


def test_a_constant_default_is_dropped_and_logged(cohort, tmp_path, out):
    study = study_of(with_scans(cohort, sex="F"), tmp_path)
    assert "'sex' is the same" in stops(65, study, out, "group", "--preserve", "sex")
    assert "Not preserving 'sex'" in run(study, out, "group", *QUICK)


def test_site_labels_are_text(cohort, study, tmp_path, out):
    run(study, tmp_path / "plain", "group", *QUICK, "--reference-site", "B")
    sites = cohort.scans["site"].map({"A": "1", "B": "01", "C": "NA"})
    odd = study_of(with_scans(cohort, site=sites), tmp_path, name="odd")
    run(odd, out, "group", *QUICK, "--reference-site", "01")
    expected = read_edges(tmp_path / "plain", cohort, "gamma-glm")
    np.testing.assert_allclose(read_edges(out, cohort, "gamma-glm"), expected, rtol=1e-9)


def test_a_stray_word_or_a_second_spelling_is_never_a_new_level(cohort, tmp_path, out):
    first = cohort.scans.index == 0
    worded = with_scans(cohort, age=cohort.scans["age"].astype(str).mask(first, "twenty"))
    assert "sub-01_ses-1: 'twenty'" in stops(65, study_of(worded, tmp_path), out, "group")
    respelt = with_scans(cohort, site=cohort.scans["site"].mask(first, "a "))
    assert "'A', 'a'" in stops(65, study_of(respelt, tmp_path, name="respelt"), out, "group")


def test_unknown_names_get_near_matches(study, out):
    for options, code, hint in [
        (("--reference-site", "a"), 64, "Did you mean 'A'?"),
        (("--preserve", "agee"), 64, "Did you mean 'age'?"),
        (("--preserve", "__import__('os')"), 64, "no such column"),
        (("--method", "combta"), 64, "Did you mean 'combat'?"),
        (("--consistancy", "1"), 64, "Did you mean '--consistency'?"),
        (("--participant-label", "011"), 18, "'01'"),
        (("--brain-age", "Z"), 64, "'A'"),
        (("--contrast", "group=patients,control"), 64, "'patient'"),
        (("--add-sites",), 64, "--model"),
    ]:
        assert hint in stops(code, study, out, "group", *options)
    assert "Did you mean 'group'?" in stops(17, study, out, "grup")
    assert call(study / "nowhere", out, "group")[0] == 66


def test_nodes_in_another_order_are_aligned(cohort, study, out):
    rewrite(inputs(study)[4], lambda table: table.iloc[::-1, ::-1])
    run(study, out, "participant", "--min-fraction", "0")
    assert np.array_equal(read_edges(out, cohort, "thresholded"), cohort.edges)


def test_other_nodes_are_shown(cohort, study, tmp_path, out):
    label = cohort.nodes["label"][3]
    rewrite(inputs(study)[4], lambda t: t.rename(index={label: "x"}, columns={label: "x"}))
    assert f"lacks {label!r} and adds 'x'" in stops(65, study, out, "group")
    unnamed = study_of(cohort, tmp_path, "mrtrix", "unnamed")
    np.savetxt(sorted(unnamed.rglob("*.csv"))[4], np.ones((11, 11)), delimiter=",")
    assert "11 nodes, not 12" in stops(65, unnamed, out, "group")


def test_an_empty_region_and_a_split_graph_work(cohort, tmp_path, out):
    matrices = cohort.matrices
    matrices[:5, 0] = matrices[:5, :, 0] = 0
    study = study_of(replace(cohort, edges=connharm.to_edges(matrices)), tmp_path)
    run(study, out, "group", "--method", *STATISTICAL, "--consistency", "1")
    measures = read_table(out, "graphscans")
    assert np.isfinite(measures["global_efficiency"]).all()
    split = measures[measures["scan_id"].isin(cohort.scans["scan_id"][:5])]
    assert (split["unreachable_share"] >= 11 / 66).all()


def test_unfetched_content_gives_the_datalad_command(study, out):
    for path in inputs(study)[:2]:
        path.unlink()
        path.symlink_to("../../../.git/annex/objects/ab/cd/MD5E-s1--0.tsv/MD5E-s1--0.tsv")
    assert "datalad get" in stops(66, study, out, "group")


@pytest.mark.parametrize("level", ["participant", "group"])
def test_a_vertex_wise_matrix_is_refused(cohort, tmp_path, out, level):
    study = study_of(cohort, tmp_path, "m2g")
    sorted(study.rglob("*.csv"))[3].write_text("1 2 5\n3 900000 2\n4 5 1\n1 6 2\n")
    assert "2,000" in stops(68, study, out, level)


def test_numbered_labels_are_aligned_too(cohort, tmp_path, out):
    numbers = cohort.nodes.assign(label=[str(node + 1) for node in range(12)])
    study = study_of(replace(cohort, nodes=numbers), tmp_path)
    order = np.argsort(numbers["label"].to_numpy())
    rewrite(inputs(study)[4], lambda table: table.iloc[order, order])
    run(study, out, "participant", "--min-fraction", "0")
    assert np.array_equal(read_edges(out, cohort, "thresholded"), cohort.edges)


def test_a_diagnosis_that_is_blank_for_controls_is_noticed(tmp_path, out):
    cohort = small_cohort((20, 20), patient_share=(0.8, 0.2))
    blank = with_scans(cohort, group=cohort.scans["group"].replace("control", None))
    assert "erase about 36%" in stops(65, study_of(blank, tmp_path), out, "group")


def test_a_level_outside_the_fitted_scans_stops_before_writing(cohort, tmp_path, out):
    hand = np.where(cohort.scans.index % 2, "left", "right")
    hand[np.flatnonzero(cohort.scans["group"] == "patient")[0]] = "both"
    study = study_of(with_scans(cohort, hand=hand), tmp_path)
    options = ("--fit-on", "group=control", "--preserve", "hand")
    assert "'both'" in stops(65, study, out, "group", *options)


def test_one_persons_job_may_leave_out_its_only_scan(study, out):
    run(study, out, "participant")
    inputs(study)[0].write_text("")
    job = ("participant", "--participant-label", "01")
    stops(65, study, out, *job)
    assert "sub-01_ses-1" in run(study, out, *job, "--exclude-incomplete")
    assert "sub-01_ses-1" in run(study, out, *job, "--exclude-incomplete", "--overwrite")
    assert not list(out.glob("sub-01*"))
