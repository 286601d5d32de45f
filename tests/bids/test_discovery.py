"""Which files become scans, and what is said when that is not clear."""

import os

import numpy as np
import pytest
from scipy.io import savemat

from connharm.bids import discovery
from connharm.errors import DataError, MissingInputError, NothingSelectedError
from tests.bids.trees import EVERYONE, dataset, names, put, qsirecon, selection, value
from tests.producers import created


def test_functional_and_other_matrices_are_not_picked_up(tmp_path):
    dataset(tmp_path / "derivatives/structural", "mrtrix")
    for name in [
        "xcp_d/sub-01/func/sub-01_task-rest_atlas-A_stat-pearsoncorrelation_relmat.tsv",
        "flat/sub-01_task-rest_atlas-A_relmat.tsv",
        "cmp/sub-01/eeg/sub-01_atlas-A_conndata-network_connectivity.tsv",
        "m2g/sub-01/connectomes_f/A/sub-01_func_A_connectome.csv",
        "micapipe/sub-01/dwi/connectomes/sub-01_surf-fsLR-5k_desc-x_full-connectome.shape.gii",
        "MRtrix3_connectome-group/sub-01/connectome/sub-01_desc-Desikan_connectome.csv",
        "structural/sub-01/connectome/._sub-01_desc-Desikan_connectome.csv",
        "structural/sourcedata/old/sub-01/dwi/sub-01_desc-A_connectome.csv",
    ]:
        put(tmp_path / "derivatives" / name)
    assert names(tmp_path) == EVERYONE


def test_a_participant_job_looks_at_nobody_else(tmp_path, monkeypatch):
    root = dataset(tmp_path / "derivatives/qsirecon", "qsirecon", people=["01"])
    for number in range(2, 300):
        (root / f"sub-{number:02}").mkdir()
        (tmp_path / f"sub-{number:02}").mkdir()
    seen, scandir = [], os.scandir

    class Watched:
        def __init__(self, folder):
            self.folder = scandir(folder)

        def __enter__(self):
            return (seen.append(entry.name) or entry for entry in self.folder)

        def __exit__(self, *error):
            self.folder.close()

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", Watched)
        assert names(tmp_path, participants=("01",)) == ["sub-01"]
    assert len(seen) < 12


def test_runs_and_acquisitions_stay_apart_in_bids_order(tmp_path):
    for entities in ("run-2_acq-multi-shell", "acq-b1000_run-1", "acq-b1000_dir-AP"):
        name = f"sub-01_ses-pre_{entities}_space-T1w_atlas-A_connectome.csv"
        put(tmp_path / "sub-01/ses-pre/dwi" / name)
    assert names(tmp_path) == [
        "sub-01_ses-pre_acq-b1000_dir-AP",
        "sub-01_ses-pre_acq-b1000_run-1",
        "sub-01_ses-pre_acq-multishell_run-2",
    ]


def test_files_named_for_people_in_one_folder(tmp_path):
    for person in ("01", "010"):
        put(tmp_path / f"sub-{person}_ses-1_atlas-A_connectome.csv")
    assert names(tmp_path, participants=("01",)) == ["sub-01_ses-1"]


def test_a_file_in_the_wrong_folder_stops_the_run(tmp_path):
    put(tmp_path / "sub-01/dwi/sub-011_atlas-A_connectome.csv")
    with pytest.raises(DataError, match="another person or session"):
        selection(tmp_path)


def test_nothing_to_read(tmp_path):
    with pytest.raises(NothingSelectedError, match="No connectome"):
        selection(tmp_path)
    with pytest.raises(MissingInputError, match="nowhere"):
        selection(tmp_path, derivatives=(f"A={tmp_path}/nowhere",))


def test_only_a_few_mat_files_are_opened_unless_they_lack_the_atlas(tmp_path, monkeypatch):
    for number in range(30):
        qsirecon(tmp_path, f"{number:02}", ["A", "Rare"] if number == 7 else ["A"], ["count"])
    opened, list_contents = [], discovery.list_contents
    monkeypatch.setattr(
        discovery, "list_contents", lambda *a: opened.append(a) or list_contents(*a)
    )
    assert len(names(tmp_path)) == 30
    assert len(opened) == 3
    assert len(names(tmp_path, atlases=("Rare",))) == 30


def test_qsirecon_versions_can_be_mixed_in_a_dataset(tmp_path):
    qsirecon(tmp_path, "01", ["A"], ["count"])
    old = {"A_count_connectivity": np.full((3, 3), 7), "A_region_labels": ["a ", "b ", "cc"]}
    savemat(created(tmp_path / "sub-02/dwi/sub-02_connectivity.mat"), old)
    assert [value(scan.weights) for scan in selection(tmp_path).scans] == [1, 7]


def test_one_damaged_file_does_not_stop_discovery_but_unfetched_data_do(tmp_path):
    paths = sorted(dataset(tmp_path, "qsirecon").rglob("*.mat"))
    paths[0].write_bytes(b"")
    assert names(tmp_path) == EVERYONE
    for path in paths:
        path.unlink()
        path.symlink_to("../../.git/annex/objects/x")
    with pytest.raises(MissingInputError, match="datalad get"):
        selection(tmp_path)


def test_copies_in_several_formats_are_one_scan(tmp_path):
    for producer in ("cmp-tsv", "cmp-graphml", "cmp-mat"):
        dataset(tmp_path, producer)
    put(tmp_path / "sub-01/dwi/sub-01_atlas-Desikan_conndata-network_connectivity.gpickle")
    assert [scan.weights.format for scan in selection(tmp_path).scans] == ["mat"] * 3


def test_people_on_whom_the_producer_failed_are_named(tmp_path, caplog):
    (dataset(tmp_path) / "sub-04/dwi").mkdir(parents=True)
    assert names(tmp_path) == EVERYONE
    assert "no connectome for 'sub-04'." in caplog.text


@pytest.mark.parametrize(
    "place",
    [
        "derivatives/w/desc-Desikan_lookup.txt",
        "derivatives/w/atlas-Desikan_dseg.tsv",
        "derivatives/w/sub-01/dwi/sub-01_atlas-Desikan_dseg.tsv",
        "atlases/atlas-Desikan/atlas-Desikan_dseg.tsv",
        "sourcedata/atlases/tpl-MNI/tpl-MNI_atlas-Desikan_res-01_dseg.tsv",
    ],
)
def test_node_tables_beside_the_data(tmp_path, place):
    dataset(tmp_path / "derivatives/w", "tck2connectome")
    put(tmp_path / "atlases/atlas-Other/atlas-Other_dseg.tsv", "index\tname\n1\tx\n")
    assert selection(tmp_path).nodes is None
    put(tmp_path / place, "index\tname\n1\ta\n2\tb\n")
    assert selection(tmp_path).nodes.label.tolist() == ["a", "b"]


def test_unlabelled_matrices_with_different_node_tables_are_not_pooled(tmp_path):
    for site, lookup in [("A", "1 a\n2 b\n"), ("B", "1 b\n2 a\n")]:
        root = dataset(tmp_path / "derivatives" / site, "mrtrix", people=[site])
        put(root / "desc-Desikan_lookup.txt", lookup)
    with pytest.raises(DataError, match="node tables differ"):
        selection(tmp_path)
