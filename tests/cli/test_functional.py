"""Both levels on a study that has structural and functional connectomes."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from connharm import ComBat, load_cohort
from tests.bids.test_functional import correlations, fishers_z, xcpd
from tests.bids.trees import put
from tests.commands import contents, matrix_files, model_of, run, small_cohort, stops, study_of

COMBAT = ("--evaluation", "none", "--method", "combat")
FUNCTIONAL = ("--measure", "pearsoncorrelation")


@pytest.fixture
def study(tmp_path):
    """Its functional matrices hold Fisher's z, under the name of a correlation."""
    cohort = small_cohort(sizes=(8, 8))
    root = study_of(cohort, tmp_path)
    for seed, person in enumerate(cohort.scans["participant_id"]):
        matrix = fishers_z(correlations(seed, silent=[2] * (seed == 3)))
        xcpd(root / "derivatives/xcp_d", f"{person}_task-rest", matrix)
    return root


def kinds(output, desc):
    sidecars = matrix_files(output, desc, "json")
    return {(path.parent.name, json.loads(path.read_text())["WeightKind"]) for path in sidecars}


def test_the_kind_is_given_once_for_a_study_and_again_for_its_model(study, tmp_path, out):
    assert "--weight-kind signed" in stops(65, study, out, "participant", *FUNCTIONAL)
    run(study, out, "participant", *FUNCTIONAL, "--weight-kind", "signed")
    run(study, out, "group", *COMBAT, "--preserve", "sex")
    assert kinds(out, "combat") == {("func", "signed")}
    applied = tmp_path / "applied"
    applying = (study, applied, "participant", "--model", model_of(out, "combat"))
    assert "If they are Fisher's z too, give --weight-kind signed" in stops(64, *applying)
    run(*applying, "--weight-kind", "signed")
    wanted = put(tmp_path / "filter.json", '{"desc": "combat"}')
    first, second = (
        load_cohort(study, derivatives=folder, bids_filter_file=wanted) for folder in (out, applied)
    )
    assert np.isnan(first.edges).sum(axis=1).tolist() == [0, 0, 0, 5] + [0] * 12
    np.testing.assert_allclose(second.edges, first.edges, rtol=1e-12)


def test_stored_results_of_two_kinds_are_not_mixed(tmp_path, out):
    study = study_of(small_cohort(sizes=(8, 8)), tmp_path, "tck2connectome")
    run(study, out, "participant", "--weight-kind", "property")
    run(study, out, "participant", "--participant-label", "01")
    assert "different kinds" in stops(65, study, out, "group", *COMBAT)
    run(study, out, "group", *COMBAT, "--weight-kind", "property")
    assert kinds(out, "thresholded") == {("dwi", "property")}


def test_both_lie_in_one_valid_output(study, out):
    run(study, out, "group", *COMBAT)
    structural = contents(out, "CITATION*", "participants.*", "dataset_description.json")
    run(study, out, "group", *COMBAT, *FUNCTIONAL, "--weight-kind", "signed")
    assert contents(out).items() >= structural.items()
    assert kinds(out, "combat") == {("dwi", "amount"), ("func", "signed")}
    validator = Path(sys.executable).with_name("bids-validator-deno")
    done = subprocess.run([validator, out], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_task_is_preserved_by_default(tmp_path, out):
    """One site has mostly the task, and the other mostly rest. The sites do not differ."""
    rows = ["participant_id\tsite"]
    for number in range(40):
        is_task = number % 20 < (15 if number < 20 else 5)
        matrix = correlations(number) / 10 + 0.3 + 0.2 * is_task
        xcpd(tmp_path / "in", f"sub-{number:02}_task-{'nback' if is_task else 'rest'}", matrix)
        rows.append(f"sub-{number:02}\t{'AB'[number // 20]}")
    put(tmp_path / "in/participants.tsv", "\n".join(rows))
    assert "does not name task" in run(tmp_path / "in", out, "group", *COMBAT, "--preserve", "none")
    assert "Preserved: 'task'" in run(tmp_path / "in", out, "group", *COMBAT)
    wanted = put(tmp_path / "filter.json", '{"desc": "combat"}')
    cohort = load_cohort(tmp_path / "in", derivatives=out, bids_filter_file=wanted)
    is_task = cohort.scans["scan_id"].str.endswith("nback")
    assert cohort.edges[is_task].mean() - cohort.edges[~is_task].mean() == pytest.approx(0.2, 0.08)
    cohort = load_cohort(tmp_path / "in")
    fitted = ComBat(kind=cohort.kind).fit_transform(cohort.edges, covariates=cohort.scans)
    assert fitted[is_task].mean() - fitted[~is_task].mean() == pytest.approx(0.2, 0.08)


def test_a_model_from_python_brings_its_kind(study, tmp_path, out):
    cohort = load_cohort(study, weight_kind="signed")
    model = ComBat(kind="signed").fit(cohort.edges, covariates=cohort.scans)
    model.save(tmp_path / "model.npz")
    run(study, out, "participant", "--model", tmp_path / "model.npz")
    assert kinds(out, "combat") == {("func", "signed")}
