"""Which folders are read, and how the people of pooled datasets are labelled."""

import pytest

from connharm.errors import DataError, NothingSelectedError, UsageError
from connharm.workflows.options import for_command_line
from tests.bids.trees import EVERYONE, dataset, names, put, selection
from tests.producers import created, describe


def test_a_derivative_dataset_can_be_bids_dir(tmp_path):
    assert names(dataset(tmp_path)) == EVERYONE


def test_qsirecon_workflows_are_found_below_a_root_with_people_of_its_own(tmp_path):
    put(tmp_path / "derivatives/qsirecon/sub-01/dwi/sub-01_seg-A_dseg.txt")
    root = dataset(tmp_path / "derivatives/qsirecon/derivatives/qsirecon-W", "qsirecon")
    assert {scan.dataset.root for scan in selection(tmp_path).scans} == {root}


def test_own_outputs_are_read_only_when_named(tmp_path):
    dataset(tmp_path / "derivatives/input")
    earlier = dataset(tmp_path / "derivatives/earlier", people=["01"])
    describe(earlier, GeneratedBy=[{"Name": "connharm"}])
    undescribed = dataset(tmp_path / "derivatives/out", people=["02"])
    assert names(tmp_path, output_dir=undescribed) == EVERYONE
    assert names(tmp_path, derivatives=(str(earlier),)) == ["sub-01"]
    with pytest.raises(NothingSelectedError, match="own output"):
        selection(earlier)


def test_an_illegal_label_loses_its_other_characters(tmp_path):
    dataset(tmp_path, people=["a-1", "b"])
    for label in ("a-1", "a1"):
        [scan] = selection(tmp_path, participants=(label,)).scans
        assert (scan.participant, scan.source_participant) == ("a1", "a-1")
    dataset(tmp_path, people=["a1"])
    with pytest.raises(DataError, match="would be sub-a1"):
        selection(tmp_path)


def test_datasets_under_bids_dir_share_their_people(tmp_path):
    dataset(tmp_path / "derivatives/first", people=["01"], sessions=["1"])
    dataset(tmp_path / "derivatives/second", people=["01"], sessions=["2"])
    assert names(tmp_path) == ["sub-01_ses-1", "sub-01_ses-2"]
    third = dataset(tmp_path / "derivatives/third", people=["01"], sessions=["2"])
    with pytest.raises(UsageError, match=r"sub-01_ses-2: .*second/.*third/"):
        selection(tmp_path)
    assert names(tmp_path, derivatives=(str(third),)) == ["sub-01_ses-2"]


def test_pooling_renames_only_the_labels_that_collide(tmp_path):
    first = dataset(tmp_path / "x/mrtrix", "mrtrix", people=["01", "02"])
    second = dataset(tmp_path / "y/mrtrix", "m2g", people=["01", "03"], sessions=["1"])
    pooled = {"derivatives": (f"St Mary={first}", f"Zürich={second}")}
    scans = selection(tmp_path, **pooled).scans
    assert [(s.name, s.source_participant, s.dataset.site) for s in scans] == [
        ("sub-02", "02", "St Mary"),
        ("sub-03_ses-1", "03", "Zürich"),
        ("sub-StMary01", "01", "St Mary"),
        ("sub-Zurich01_ses-1", "01", "Zürich"),
    ]
    assert selection(tmp_path, participants=("01",), **pooled).scans == scans[2:]
    assert selection(tmp_path, participants=("StMary01",), **pooled).scans == scans[2:3]
    assert selection(tmp_path, sessions=("1",), **pooled).scans == scans[1::2]


def test_unnamed_datasets_get_distinct_names(tmp_path):
    roots = [str(dataset(tmp_path / site / "m2g", "m2g", people=["01"])) for site in "xy"]
    scans = selection(created(tmp_path / "bids/x").parent, derivatives=tuple(roots)).scans
    assert [(s.name, s.dataset.name, s.dataset.site) for s in scans] == [
        ("sub-m2g01", "m2g", None),
        ("sub-m2g201", "m2g-2", None),
    ]


def test_a_dataset_without_its_path_is_refused_in_either_interfaces_words(tmp_path):
    with pytest.raises(UsageError, match="Write `derivatives='NAME=PATH'`") as caught:
        selection(tmp_path, derivatives=("Boston=",))
    assert for_command_line(str(caught.value)) == (
        "--derivatives Boston= lacks a name or a path. "
        "Write --derivatives NAME=PATH or --derivatives PATH."
    )
