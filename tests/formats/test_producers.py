"""Every producer's layout gives back the cohort that was written."""

import pickle

import numpy as np
import pytest

from connharm.bids.covariates import read_covariates
from connharm.bids.scans import Query
from connharm.bids.selection import find_scans
from connharm.cohort import Cohort, to_matrices
from connharm.formats.registry import read_connectome
from tests.formats.samples import small_cohort
from tests.producers import PRODUCERS, write_bids


@pytest.mark.parametrize("name", PRODUCERS)
@pytest.mark.parametrize("sessions", [(None,), ("1", "2")])
def test_weights_lengths_and_labels_come_back(tmp_path, name, sessions):
    cohort, producer = small_cohort(sessions=sessions), PRODUCERS[name]
    [selection] = find_scans(Query(write_bids(cohort, tmp_path, name)))
    assert (selection.atlas, selection.measure) == (producer.atlas, producer.measure)
    assert selection.kind.is_amount
    assert [(s.participant, s.session) for s in selection.scans] == [
        (person, session) for person in ("01", "02", "03") for session in sessions
    ]
    assert pickle.loads(pickle.dumps(selection.scans)) == selection.scans
    for scan, matrix, lengths in zip(
        selection.scans, cohort.matrices, to_matrices(cohort.lengths), strict=True
    ):
        connectome = read_connectome(scan.weights)
        np.testing.assert_array_equal(connectome.matrix, matrix, strict=True)
        assert connectome.labels == (tuple(cohort.nodes.label) if producer.labelled else None)
        assert connectome.sized == (name not in ("m2g", "ndmg", "cmp-tsv"))
        assert (scan.lengths is not None) == producer.has_lengths
        if producer.has_lengths:
            np.testing.assert_array_equal(read_connectome(scan.lengths).matrix, lengths)
    [alone] = find_scans(Query(tmp_path, participants=("sub-02",)))
    assert alone.scans == tuple(s for s in selection.scans if s.participant == "02")


@pytest.mark.parametrize("name", PRODUCERS)
def test_sparse_scans_read_alike_from_every_format(tmp_path, sparse_cohort, name):
    cohort = sparse_cohort.select(np.arange(0, len(sparse_cohort.scans), 23))
    assert_comes_back(cohort, write_bids(cohort, tmp_path, name))


@pytest.mark.parametrize("name", PRODUCERS)
def test_unconnected_nodes_missing_values_and_changes_of_site_come_back(tmp_path, name):
    cohort = small_cohort(sessions=("1", "2"))
    edges = cohort.edges.copy()
    edges[::2, np.triu_indices(8, 1)[1] == 7] = 0  # An edge list then never names the last node.
    scans = cohort.scans.assign(
        scan_id=cohort.scans.participant_id + "_" + cohort.scans.session_id,
        site=["A", "A", "A", "B", "01", "01"],
        age=[20.5, 22.25, np.nan, np.nan, 71, np.nan],
        sex=["F", "F", "M", "M", None, None],
    )
    cohort = Cohort(edges, scans, cohort.nodes)
    assert_comes_back(cohort, write_bids(cohort, tmp_path, name))


def assert_comes_back(cohort, bids_dir):
    query = Query(bids_dir)
    [selection] = find_scans(query)
    table = read_covariates(query, selection.scans, "site", ["age", "sex"])
    rows = cohort.scans.reset_index().set_index("scan_id").loc[table.scan_id]
    assert len(rows) == len(cohort.scans)
    for column in ("site", "age", "sex"):
        found, written = (frame[column].astype(object).fillna(0) for frame in (table, rows))
        assert found.tolist() == written.tolist()
    for scan, expected in zip(selection.scans, cohort.matrices[rows["index"]], strict=True):
        matrix = read_connectome(scan.weights).matrix
        np.testing.assert_array_equal(np.pad(matrix, (0, len(expected) - len(matrix))), expected)
