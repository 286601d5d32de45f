"""Files outside any BIDS layout, listed in the covariates table."""

import numpy as np
import pytest
import scipy.sparse
from scipy.io import savemat

from connharm.bids.covariates import read_covariates
from connharm.bids.scans import Query
from connharm.errors import DataError, MissingInputError, UsageError
from connharm.formats.registry import read_connectome
from tests.bids.trees import names, put, selection

MATRIX = np.array([[0, 1, 2, 3.5], [1, 0, 4, 5], [2, 4, 0, 6], [3.5, 5, 6, 0]])


def test_a_table_of_paths_is_enough(tmp_path):
    put(tmp_path / "m/a.csv")
    np.save(tmp_path / "m/b.npy", MATRIX.astype(np.float32))
    np.savez(tmp_path / "m/c.npz", weights=MATRIX, ids=np.arange(4))
    savemat(tmp_path / "m/d.mat", {"SC": MATRIX, "note": "x"})
    savemat(tmp_path / "m/e.mat", {"W": scipy.sparse.csc_array(MATRIX)}, do_compression=True)
    put(tmp_path / "m/f.txt", "1 2 1\n1 3 2\n1 4 3.5\n2 3 4\n2 4 5\n3 4 6\n")
    files = ["m/a.csv", "m\\b.npy", tmp_path / "m/c.npz", "./m/d.mat", "m/e.mat", "m/f.txt"]
    rows = "".join(f"{file};{'AB'[n % 2]};{20 + n},5\n" for n, file in enumerate(files))
    table = put(tmp_path / "table.csv", f"File;Site;Age\n{rows}")
    found = selection(tmp_path, covariates=table, atlases=("My atlas",))
    assert (found.atlas, found.measure) == ("Myatlas", "weight")
    assert [scan.participant for scan in found.scans] == list("abcdef")
    for scan in found.scans:
        assert np.array_equal(read_connectome(scan.weights).matrix, MATRIX)
        assert scan.weights.path.is_relative_to(scan.dataset.root)
    covariates = read_covariates(Query(tmp_path, covariates=table), found.scans, "site", ["age"])
    assert covariates.age.tolist() == [20.5, 21.5, 22.5, 23.5, 24.5, 25.5]
    assert covariates.site.tolist() == list("ABABAB")
    assert selection(tmp_path, covariates=table, participants=("c",)).scans == found.scans[2:3]


def test_sessions_runs_and_companions(tmp_path):
    header = "subject,session,run,measure,connectome,counts,lengths,motion\n"
    rows = "".join(f"P_1,v1,{run},FA,fa{run}.csv,n{run}.csv,l{run}.csv,0.{run}\n" for run in "12")
    table = put(tmp_path / "table.csv", header + rows)
    found = selection(tmp_path, covariates=table, measure="FA")
    assert [(s.name, s.counts.path.name, s.lengths.path.name) for s in found.scans] == [
        ("sub-P1_ses-v1_run-1", "n1.csv", "l1.csv"),
        ("sub-P1_ses-v1_run-2", "n2.csv", "l2.csv"),
    ]
    covariates = read_covariates(Query(tmp_path, covariates=table), found.scans, "site", ["motion"])
    assert covariates.motion.tolist() == [0.1, 0.2]


def test_ids_come_from_the_paths_if_the_table_has_none(tmp_path):
    table = put(tmp_path / "t.csv", "path\nx/sub-01_ses-a.csv\nx/sub-01_ses-b.csv\n")
    assert names(tmp_path, covariates=table) == ["sub-01_ses-a", "sub-01_ses-b"]
    put(table, "path\np1/fdt_network_matrix\np2/fdt_network_matrix\n")
    assert len(set(names(tmp_path, covariates=table))) == 2


def test_any_name_will_do_for_the_only_column_of_files(tmp_path):
    put(tmp_path / "data/a.csv")
    table = put(tmp_path / "tables/t.csv", "id,where\n7,a.csv\n")
    [scan] = selection(tmp_path / "data", covariates=table).scans
    assert (scan.name, scan.weights.path) == ("sub-7", tmp_path / "data/a.csv")


def test_mistakes_in_the_table(tmp_path):
    table = put(tmp_path / "t.csv", "id,file\n1,a.csv\n1,b.csv\n")
    with pytest.raises(UsageError, match="'session_id' or 'run'"):
        selection(tmp_path, covariates=table)
    with pytest.raises(DataError, match="no format that connharm reads"):
        selection(tmp_path, covariates=put(table, "id,file\n1,a.csv\n2,b.xlsx\n"))
    with pytest.raises(DataError, match="several columns of files"):
        selection(tmp_path, covariates=put(table, "id,x,y\n1,a.csv,b.csv\n"))
    [scan] = selection(tmp_path, covariates=put(table, "id,file\n1,gone.mat\n")).scans
    with pytest.raises(MissingInputError, match=r"gone\.mat does not exist"):
        read_connectome(scan.weights)
