"""Which files become scans, and what is said when that is not clear."""

import json
import os

import numpy as np
import pytest
from scipy.io import savemat

from connharm.bids import discovery as series
from connharm.bids.filters import PYBIDS_CONFIG
from connharm.bids.producers import is_property
from connharm.bids.scans import Query
from connharm.bids.selection import find_scans
from connharm.errors import DataError, MissingInputError, NothingSelectedError, UsageError
from connharm.formats.registry import read_connectome
from tests.bids.trees import dataset, names, put, selection
from tests.producers import created, describe

EVERYONE = ["sub-01", "sub-02", "sub-03"]


def qsirecon(root, person, atlases, measures):
    """Each matrix is filled with its position among the file's matrices, from 1."""
    fields = {}
    for atlas in atlases:
        fields[f"atlas_{atlas}_region_labels"] = np.array(["a", "b", "c"], object)
    pairs = [(atlas, measure) for atlas in atlases for measure in measures]
    for value, (atlas, measure) in enumerate(pairs, 1):
        fields[f"atlas_{atlas}_{measure}_connectivity"] = np.full((3, 3), value)
    savemat(created(root / f"sub-{person}/dwi/sub-{person}_connectivity.mat"), fields)


def value(source):
    return read_connectome(source).matrix[0, 1]


def test_a_derivative_dataset_can_be_bids_dir(tmp_path):
    assert names(dataset(tmp_path)) == EVERYONE


def test_qsirecon_workflows_are_found_below_a_root_with_people_of_its_own(tmp_path):
    put(tmp_path / "derivatives/qsirecon/sub-01/dwi/sub-01_seg-A_dseg.txt")
    root = dataset(tmp_path / "derivatives/qsirecon/derivatives/qsirecon-W", "qsirecon")
    assert {scan.dataset.root for scan in selection(tmp_path).scans} == {root}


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


def test_own_outputs_are_read_only_when_named(tmp_path):
    dataset(tmp_path / "derivatives/input")
    earlier = dataset(tmp_path / "derivatives/earlier", people=["01"])
    describe(earlier, GeneratedBy=[{"Name": "connharm"}])
    undescribed = dataset(tmp_path / "derivatives/out", people=["02"])
    assert names(tmp_path, output_dir=undescribed) == EVERYONE
    assert names(tmp_path, derivatives=(str(earlier),)) == ["sub-01"]
    with pytest.raises(NothingSelectedError, match="own output"):
        selection(earlier)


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


def test_an_illegal_label_loses_its_other_characters(tmp_path):
    dataset(tmp_path, people=["a-1", "b"])
    for label in ("a-1", "a1"):
        [scan] = selection(tmp_path, participants=(label,)).scans
        assert (scan.participant, scan.source_participant) == ("a1", "a-1")
    dataset(tmp_path, people=["a1"])
    with pytest.raises(DataError, match="would be sub-a1"):
        selection(tmp_path)


def test_a_file_in_the_wrong_folder_stops_the_run(tmp_path):
    put(tmp_path / "sub-01/dwi/sub-011_atlas-A_connectome.csv")
    with pytest.raises(DataError, match="another person or session"):
        selection(tmp_path)


def test_labels_select_and_wrong_ones_get_near_matches(tmp_path):
    dataset(tmp_path, people=["alice", "bob"], sessions=["pre", "post"])
    assert names(tmp_path, participants=("sub-bob",), sessions=("ses-pre",)) == ["sub-bob_ses-pre"]
    for options, hint in [
        ({"participants": ("bob", "alise")}, "'alise'. Did you mean 'alice'"),
        ({"sessions": ("pre", "psot")}, "Did you mean 'post'"),
        ({"atlases": ("desican",)}, "Did you mean 'Desikan'"),
        ({"measure": "counts"}, "Did you mean 'count'"),
    ]:
        with pytest.raises(NothingSelectedError, match=hint):
            selection(tmp_path, **options)


def test_nothing_to_read(tmp_path):
    with pytest.raises(NothingSelectedError, match="No structural connectome"):
        selection(tmp_path)
    with pytest.raises(MissingInputError, match="nowhere"):
        selection(tmp_path, derivatives=(f"A={tmp_path}/nowhere",))


def test_atlases_and_measures_within_one_file(tmp_path):
    measures = ["sift_radius2_count", "radius2_meanlength", "radius2_count"]
    qsirecon(tmp_path, "01", ["4S156Parcels", "AAL116"], measures)
    with pytest.raises(UsageError, match=r"(?s)'4S156Parcels', 'AAL116'.*--atlas"):
        selection(tmp_path)
    with pytest.raises(UsageError, match=r"(?s)'radius2count'.*--measure"):
        selection(tmp_path, atlases=("aal116",))
    both = find_scans(Query(tmp_path, atlases=("all",), measure="sift_radius2_count"))
    assert [(s.atlas, s.measure, value(s.scans[0].weights)) for s in both] == [
        ("4S156Parcels", "siftradius2count", 1),
        ("AAL116", "siftradius2count", 4),
    ]
    lengths = selection(tmp_path, atlases=("AAL116",), measure="radius2meanlength")
    assert lengths.is_property
    assert (value(lengths.scans[0].weights), value(lengths.scans[0].counts)) == (5, 6)


def test_a_property_takes_the_counts_and_lengths_of_its_own_streamlines(tmp_path):
    kinds = ("ncount", "count", "mean_length", "gfa")
    qsirecon(
        tmp_path, "01", ["A"], [f"{kind}_{ends}" for ends in ("end", "pass") for kind in kinds]
    )
    [scan] = selection(tmp_path, measure="gfa_pass").scans
    assert [value(source) for source in (scan.counts, scan.lengths, scan.weights)] == [6, 7, 8]


def test_a_property_without_counts_stops_the_run(tmp_path):
    put(tmp_path / "sub-01/dwi/sub-01_atlas-A_meas-FA_relmat.tsv")
    with pytest.raises(MissingInputError, match="No count matrix"):
        selection(tmp_path)


def test_amounts_and_properties_are_told_by_name():
    amounts = "weight sc count ncount_end sift_invnodevol_radius2_count sift2 invlength fbc"
    amounts += " number_of_fibers fiber_density normalized_fiber_density sc_vol_normalized commit2"
    properties = "FA gfa_end dti_fa MD len length mean_length_pass fiber_length_std ADC_mean qa"
    assert not [name for name in amounts.split() if is_property(name)]
    assert not [name for name in properties.split() if not is_property(name)]


def test_only_a_few_mat_files_are_opened_unless_they_lack_the_atlas(tmp_path, monkeypatch):
    for number in range(30):
        qsirecon(tmp_path, f"{number:02}", ["A", "Rare"] if number == 7 else ["A"], ["count"])
    opened, list_contents = [], series.list_contents
    monkeypatch.setattr(series, "list_contents", lambda *a: opened.append(a) or list_contents(*a))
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


def test_datasets_under_bids_dir_share_their_people(tmp_path):
    dataset(tmp_path / "derivatives/first", people=["01"], sessions=["1"])
    dataset(tmp_path / "derivatives/second", people=["01"], sessions=["2"])
    assert names(tmp_path) == ["sub-01_ses-1", "sub-01_ses-2"]
    third = dataset(tmp_path / "derivatives/third", people=["01"], sessions=["2"])
    with pytest.raises(UsageError, match=r"sub-01_ses-2: .*second/.*third/"):
        selection(tmp_path)
    assert names(tmp_path, derivatives=(str(third),)) == ["sub-01_ses-2"]


def test_scans_of_another_measure_are_left_out_aloud(tmp_path, caplog):
    dataset(tmp_path / "derivatives/a", "relmat", people=["01"])
    dataset(tmp_path / "derivatives/b", "m2g", people=["02"])
    assert names(tmp_path, measure="count") == ["sub-01"]
    assert "'sub-02'" in caplog.text


def test_people_on_whom_the_producer_failed_are_named(tmp_path, caplog):
    (dataset(tmp_path) / "sub-04/dwi").mkdir(parents=True)
    assert names(tmp_path) == EVERYONE
    assert "no connectome for 'sub-04'." in caplog.text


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


def test_pooled_producers_names_must_be_declared_equal(tmp_path):
    pooled = tuple(
        f"{site}={dataset(tmp_path / site, producer, people=[site])}"
        for site, producer in zip("AB", ["qsirecon", "probtrackx"], strict=True)
    )
    with pytest.raises(UsageError, match="--atlas Desikan=unknown"):
        selection(tmp_path, derivatives=pooled, atlases=("Desikan",))
    options = {"derivatives": pooled, "atlases": ("Desikan=unknown",)}
    with pytest.raises(UsageError, match="--measure radius2count=weight"):
        selection(tmp_path, measure="radius2_count", **options)
    found = selection(tmp_path, measure="count=radius2_count=weight", **options)
    assert (found.atlas, found.measure, len(found.scans)) == ("Desikan", "count", 2)
    assert all(scan.lengths for scan in found.scans)


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"dwi": {"acquisition": None, "datatype": "dwi"}, "t1w": {"run": 9}}, ["sub-01_run-01"]),
        ({"dwi": {"acquisition": "*", "run": [2, 3]}}, ["sub-01_acq-a_run-02"]),
        ({"run": 1, "acq": ["a", None]}, ["sub-01_acq-a_run-01", "sub-01_run-01"]),
    ],
)
def test_filter_file(tmp_path, filters, expected):
    for entities in ("run-01", "acq-a_run-01", "acq-a_run-02"):
        put(tmp_path / f"sub-01/dwi/sub-01_{entities}_atlas-A_connectome.csv")
    assert names(tmp_path, filter_file=put(tmp_path / "f.json", json.dumps(filters))) == expected


def test_filter_file_settles_versions_and_names_its_mistakes(tmp_path):
    for desc in ("raw", "sift"):
        put(tmp_path / f"sub-01/dwi/sub-01_atlas-A_meas-count_desc-{desc}_relmat.tsv")
    with pytest.raises(UsageError, match="--bids-filter-file"):
        selection(tmp_path)
    file = put(tmp_path / "f.json", '{"connectome": {"desc": "sift", "meas": "count"}}')
    assert "desc-sift" in selection(tmp_path, filter_file=file).scans[0].weights.path.name
    with pytest.raises(UsageError, match="Did you mean 'session'"):
        selection(tmp_path, filter_file=put(file, '{"dwi": {"sesion": "1"}}'))
    with pytest.raises(DataError, match=r"f\.json is damaged"):
        selection(tmp_path, filter_file=put(file, "{'dwi': 1}"))


def test_the_shipped_config_lets_pybids_query_the_measure(tmp_path):
    from bids import BIDSLayout

    config = ["bids", "derivatives", str(PYBIDS_CONFIG)]
    layout = BIDSLayout(dataset(tmp_path), validate=False, config=config)
    assert len(layout.get(meas="length", atlas="Desikan", suffix="relmat")) == 3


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
