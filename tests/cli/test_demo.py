"""The demo dataset is valid BIDS that holds the simulation, and the demo keeps to its own files."""

import json
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest

from connharm.cli.demo import main
from connharm.cohort import to_matrices
from connharm.errors import OutputError
from connharm.runtime.parallel import using
from connharm.simulate import simulate_cohort
from connharm.workflows.demo_dataset import write_dataset

TINY = ["--people", "12", "--nodes", "6", "--sites", "2", "--data-only"]


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_the_files_hold_the_simulation(tmp_path):
    simulation = simulate_cohort(10, 7, 2, travellers=2, session_years=1)
    cohort = write_dataset(tmp_path, simulation).cohort
    nodes = pd.read_csv(tmp_path / "derivatives/simulation/atlas-Demo_dseg.tsv", sep="\t")
    assert nodes["name"].is_unique and list(nodes["x"] > 0) == list(cohort.nodes.hemisphere == "R")
    for row, scan in cohort.scans.iterrows():
        folder = tmp_path / "derivatives/simulation" / scan.participant_id / scan.session_id / "dwi"
        for measure, edges in [("count", cohort.edges), ("length", cohort.lengths)]:
            path = folder / f"{scan.scan_id}_atlas-Demo_meas-{measure}_relmat.tsv"
            matrix = pd.read_csv(path, sep="\t", index_col="Node")
            np.testing.assert_allclose(matrix, to_matrices(edges[row]), rtol=1e-9)
            assert list(matrix) == list(nodes["name"])
        image = nibabel.load(folder / f"{scan.scan_id}_label-gmwmi_probseg.nii.gz")
        volume = (image.get_fdata() > 0).sum() * np.prod(image.header.get_zooms())
        assert volume == simulation.interface_volumes[row]

    people = pd.read_csv(tmp_path / "participants.tsv", sep="\t")
    sessions = pd.concat(
        pd.read_csv(path, sep="\t").assign(participant_id=path.parent.name)
        for path in sorted(tmp_path.glob("sub-*/*_sessions.tsv"))
    )
    assert list(people) == ["participant_id", "sex", "group", "score"]
    expected = cohort.scans.drop(columns="scan_id")
    pd.testing.assert_frame_equal(people.merge(sessions), expected, check_like=True)


@pytest.mark.parametrize("travellers", [0, 2])
def test_the_dataset_and_its_derivative_pass_the_validator(tmp_path, travellers):
    write_dataset(tmp_path, simulate_cohort(6, 4, 2, travellers=travellers))
    validator = Path(sys.executable).with_name("bids-validator-deno")
    for dataset in (tmp_path, tmp_path / "derivatives/simulation")[travellers > 0 :]:
        run = subprocess.run([validator, dataset, "--format", "json"], capture_output=True)
        issues = json.loads(run.stdout)["issues"]["issues"]
        assert [issue for issue in issues if issue["severity"] == "error"] == []


def test_lean_hdf5_datasets_are_the_same_with_any_workers(tmp_path, monkeypatch):
    monkeypatch.setattr("connharm.workflows.demo_dataset.TASK_VALUES", 50)
    for workers in (1, 2):
        with using(nprocs=workers):
            root, simulation = tmp_path / str(workers), simulate_cohort(10, 6, 2)
            write_dataset(root, simulation, lengths=False, images=False, file_format="h5")
    assert contents(tmp_path / "1") == contents(root)
    assert sorted(path.name for path in root.rglob("dwi/*")) == [
        f"{scan}_atlas-Demo_meas-count_relmat.h5" for scan in simulation.scans.scan_id
    ]
    with pytest.raises(OutputError, match="not an empty folder"):
        write_dataset(root, simulation)


def test_a_second_demo_replaces_the_first_and_nothing_else(tmp_path):
    used, fresh = tmp_path / "used", tmp_path / "fresh"
    assert main([str(used), *TINY, "--people", "120", "--nodes", "8"]) == 0
    (used / "notes.txt").write_text("mine")
    assert main([str(used), *TINY]) == main([str(fresh), *TINY]) == 0
    assert contents(used / "study") == contents(fresh / "study")
    assert len(list(used.glob("study/sub-*"))) == 12
    assert (used / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("after_a_demo", [False, True])
@pytest.mark.parametrize("name", ["study/participants.tsv", "harmonized/group/mine.tsv"])
def test_files_that_the_demo_did_not_make_stop_it(tmp_path, capsys, name, after_a_demo):
    if after_a_demo:
        main([str(tmp_path), *TINY])
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    assert main([str(tmp_path), *TINY]) == OutputError.exit_code
    assert name in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_wrong_sizes_and_folders_get_a_message(tmp_path, capsys):
    assert main([str(tmp_path), *TINY, "--nodes", "1"]) == 64
    assert "nodes is 1" in capsys.readouterr().err
    assert contents(tmp_path) == {}
    (tmp_path / "file").touch()
    assert main([str(tmp_path / "file"), *TINY]) == 74
    assert "Cannot write" in capsys.readouterr().err


def test_the_demo_runs_both_levels_and_ends_with_the_report(tmp_path, capsys):
    assert main([str(tmp_path), "--people", "60", "--nodes", "12", "--sites", "2"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[4] for line in lines if line.startswith("$ ")] == ["participant", "group"]
    report = Path(lines[-1].removeprefix("The report is "))
    assert report == tmp_path.resolve() / "harmonized/group_atlas-Demo_meas-count.html"
    for table in ("brainage", "contrast", "clinical"):
        path = report.with_name("group") / f"atlas-Demo_meas-count_desc-{table}_stats.tsv"
        assert set(pd.read_csv(path, sep="\t").method) == {"none", "hurdle"}

    assert main([str(tmp_path), *TINY]) == 0
    assert not report.exists()
