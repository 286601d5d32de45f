"""--deviations: a hospital with a model file and a dozen controls asks about one patient."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import connharm
from connharm.cohort import edge_nodes
from tests.bids.test_functional import correlations, xcpd
from tests.cohorts import ROOT
from tests.commands import (
    QUICK,
    call,
    matrix_files,
    model_of,
    read_table,
    run,
    small_cohort,
    stops,
    study_of,
    with_scans,
)

CUT = [2, 9, 17, 30]
SMALL = small_cohort((16, 14), patient_share=0.35)
PLAIN = ("group", "--evaluation", "none")


def read_one(output, person, ending):
    (path,) = output.glob(f"{person}/**/*_desc-deviation_{ending}")
    return json.loads(path.read_text()) if ending.endswith("json") else pd.read_csv(path, sep="\t")


@pytest.fixture(scope="module")
def hospital(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hospital")
    cohort = small_cohort((40, 30, 13), nodes=40, patient_share=0, person_spread=0.08)
    own = (cohort.scans["site"] == "C").to_numpy()
    consortium, cohort = cohort.select(~own), cohort.select(own)
    cohort.edges[-1] *= np.where(np.isin(edge_nodes(40), CUT).any(axis=0), 0.3, 1)
    cohort = with_scans(cohort, group=["control"] * 12 + ["patient"])
    run(study_of(consortium, folder, name="consortium"), folder / "shared", *PLAIN)
    study, out = study_of(cohort, folder), folder / "out"
    adding = "--model", model_of(folder / "shared", "hurdle"), "--add-sites"
    run(study, out, *PLAIN, *adding, "--fit-on", "group=control", "--deviations")
    patient = cohort.scans["participant_id"].iloc[-1]
    return SimpleNamespace(cohort=cohort, study=study, out=out, patient=patient)


def test_a_participant_job_names_the_cut_regions_as_the_group_run_does(hospital, tmp_path):
    model, patient = model_of(hospital.out, "hurdle"), hospital.patient
    asked = "--participant-label", patient, "--model", model, "--deviations"
    run(hospital.study, tmp_path, "participant", *asked)
    regions, labels = read_one(tmp_path, patient, "regions.tsv"), hospital.cohort.nodes["label"]
    assert sorted(regions["z"].nsmallest(4).index) == CUT
    for ending in ("regions.tsv", "relmat.tsv"):
        assert read_one(tmp_path, patient, ending).equals(read_one(hospital.out, patient, ending))
    last = hospital.cohort.select([12])
    expected = connharm.load_model(model).deviations(last.matrices, covariates=last.scans)[0]
    written = read_one(tmp_path, patient, "relmat.tsv").iloc[:, 1:].to_numpy()
    np.testing.assert_allclose(written, expected, atol=1e-3)
    assert (regions["edges_low"] == (written < -1.96).sum(axis=1)).all()
    assert read_one(tmp_path, patient, "relmat.json")["Norms"]["PeopleAtSite"] == 12
    page = next(tmp_path.glob("*.html")).read_text()
    sentence = page.split(" stand out: ")[1].split("</strong>")[0]
    assert all(label in sentence for label in labels[CUT]) and "research figure" in page


def test_the_group_report_shows_the_calibration_and_the_patient(hospital):
    scans, sites = (read_table(hospital.out, name) for name in ("deviations", "deviationsites"))
    worst = scans.loc[scans["edges_beyond"].idxmax()]
    assert worst["participant_id"] == hospital.patient and worst["who"] == "others"
    assert sites["people"].tolist() == [12, 1] and 0.03 < sites["edges_beyond"][0] < 0.07
    report = next(hospital.out.glob("group_*.html")).read_text()
    assert "In 12 controls" in report and "z scores against the fitted controls" in report


def test_a_model_without_norms_and_a_site_without_controls_are_refused(tmp_path):
    study, out, other = study_of(SMALL, tmp_path), tmp_path / "out", tmp_path / "other"
    run(study, out, "group", *QUICK)
    for model in (model_of(out), ROOT / "tests/data/models/1/hurdle.npz"):
        message = stops(67, study, other, "participant", "--model", model, "--deviations")
        assert "Fit it again with hurdle" in message and "(--deviations)" in message
    code, log = call(study, other, "participant", "--deviations")
    assert code and "Give --model" in log
    few = study_of(small_cohort((16, 4), patient_share=0), tmp_path, name="few")
    assert "no norms for the site 'B'" in stops(67, few, other, "group", *QUICK, "--deviations")


def test_any_method_serves_and_outdated_scores_are_removed(tmp_path):
    study, out = study_of(SMALL, tmp_path), tmp_path / "out"
    run(study, out, "group", *QUICK, "--deviations")
    run(study, tmp_path / "applied", "participant", "--model", model_of(out), "--deviations")
    written = [path.read_bytes() for path in matrix_files(out, "deviation")]
    assert written == [p.read_bytes() for p in matrix_files(tmp_path / "applied", "deviation")]
    run(study, out, *PLAIN)
    assert len(matrix_files(out, "deviation")) == len(written) == 30
    # The fit is the same, but other people are now the controls.
    run(study, out, *PLAIN, "--ignore-column", "group")
    assert not list(out.rglob("*desc-deviation*"))


def test_correlations_are_scored_and_a_silent_region_is_not(tmp_path):
    study = study_of(SMALL, tmp_path)
    for seed, person in enumerate(SMALL.scans["participant_id"]):
        matrix = correlations(seed, silent=[3] * (seed == 0))
        xcpd(study / "derivatives/xcp_d", f"{person}_task-rest", matrix)
    run(study, tmp_path / "out", *PLAIN, "--measure", "pearsoncorrelation", "--deviations")
    regions = read_one(tmp_path / "out", SMALL.scans["participant_id"][0], "regions.tsv")
    assert np.flatnonzero(regions["z"].isna()).tolist() == [3] and regions["edges"][3] == 0
