"""Choosing people, sessions, atlases and measures."""

import pytest

from connharm.bids.scans import Query
from connharm.bids.selection import find_scans
from connharm.errors import NothingSelectedError, UsageError
from tests.bids.trees import dataset, names, qsirecon, selection, value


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


def test_atlases_and_measures_within_one_file(tmp_path):
    measures = ["sift_radius2_count", "radius2_meanlength", "radius2_count"]
    qsirecon(tmp_path, "01", ["4S156Parcels", "AAL116"], measures)
    with pytest.raises(UsageError, match=r"(?s)'4S156Parcels', 'AAL116'.*`atlas`"):
        selection(tmp_path)
    with pytest.raises(UsageError, match=r"(?s)'radius2count'.*`measure`"):
        selection(tmp_path, atlases=("aal116",))
    both = find_scans(Query(tmp_path, atlases=("all",), measure="sift_radius2_count"))
    assert [(s.atlas, s.measure, value(s.scans[0].weights)) for s in both] == [
        ("4S156Parcels", "siftradius2count", 1),
        ("AAL116", "siftradius2count", 4),
    ]
    lengths = selection(tmp_path, atlases=("AAL116",), measure="radius2meanlength")
    assert lengths.kind.name == "property"
    assert (value(lengths.scans[0].weights), value(lengths.scans[0].counts)) == (5, 6)


def test_a_property_takes_the_counts_and_lengths_of_its_own_streamlines(tmp_path):
    kinds = ("ncount", "count", "mean_length", "gfa")
    qsirecon(
        tmp_path, "01", ["A"], [f"{kind}_{ends}" for ends in ("end", "pass") for kind in kinds]
    )
    [scan] = selection(tmp_path, measure="gfa_pass").scans
    assert [value(source) for source in (scan.counts, scan.lengths, scan.weights)] == [6, 7, 8]


def test_scans_of_another_measure_are_left_out_aloud(tmp_path, caplog):
    dataset(tmp_path / "derivatives/a", "relmat", people=["01"])
    dataset(tmp_path / "derivatives/b", "m2g", people=["02"])
    assert names(tmp_path, measure="count") == ["sub-01"]
    assert "'sub-02'" in caplog.text


def test_pooled_producers_names_must_be_declared_equal(tmp_path):
    pooled = tuple(
        f"{site}={dataset(tmp_path / site, producer, people=[site])}"
        for site, producer in zip("AB", ["qsirecon", "probtrackx"], strict=True)
    )
    with pytest.raises(UsageError, match="`atlas='Desikan=unknown'`"):
        selection(tmp_path, derivatives=pooled, atlases=("Desikan",))
    options = {"derivatives": pooled, "atlases": ("Desikan=unknown",)}
    with pytest.raises(UsageError, match="`measure='radius2count=weight'`"):
        selection(tmp_path, measure="radius2_count", **options)
    found = selection(tmp_path, measure="count=radius2_count=weight", **options)
    assert (found.atlas, found.measure, len(found.scans)) == ("Desikan", "count", 2)
    assert all(scan.lengths for scan in found.scans)
