"""--export writes one file of all scans, which other programs read and which is never stale."""

import csv
import shutil
import tracemalloc
from dataclasses import replace

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat

from connharm import load_cohort, to_matrices
from connharm.formats.stacks import writers
from connharm.runtime.diskarray import DiskArray
from tests.commands import (
    QUICK,
    contents,
    read_edges,
    run,
    small_cohort,
    stops,
    study_of,
    with_scans,
)
from tests.stacks import table_of

ALL = ("--export", "mat", "npz", "csv")
LABELS = ["=A1", "-left", 'a,"b"', "Précuneus", "x__y", "a;b", *(f"R {n}" for n in range(6))]
PLAIN = small_cohort()
COHORT = with_scans(
    replace(PLAIN, nodes=PLAIN.nodes.assign(label=LABELS)),
    **{"IQ (full)": [np.nan, *range(26)], "case": ["=1+1", None, *"x" * 25], "measure": "cm"},
)


def exported(output, ending, desc="gammaglm"):
    (path,) = output.glob(f"group/*_desc-{desc}_{ending}")
    return path


def names(output):
    paths = [*output.glob("group/*_connectomes.*"), *output.glob("group/*_scans.*")]
    return {path.name.partition("desc-")[2] for path in paths}


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    run(study_of(COHORT, folder), folder / "out", "group", *QUICK, *ALL)
    return folder / "out"


@pytest.fixture(scope="module")
def truth(output):
    return to_matrices(read_edges(output, COHORT, "gamma-glm"))


def test_scipy_and_numpy_read_it(output, truth):
    mat = loadmat(exported(output, "connectomes.mat"), simplify_cells=True)
    npz = np.load(exported(output, "connectomes.npz"))
    np.testing.assert_array_equal(np.moveaxis(mat["connectomes"], -1, 0), truth)
    np.testing.assert_array_equal(npz["connectomes"], truth)
    table = pd.read_csv(exported(output, "scans.tsv"), sep="\t")
    for found in (mat, npz, table):
        for column in ("scan_id", "participant_id", "site", "sex"):
            assert list(found[column]) == COHORT.scans[column].tolist()
        np.testing.assert_allclose(found["age"], COHORT.scans.age)
    for found in (mat, npz):
        assert list(found["labels"]) == LABELS
        assert (found["case_2"][0], found["weight_kind"]) == ("=1+1", "amount")
        np.testing.assert_array_equal(found["IQ__full_"], COHORT.scans["IQ (full)"])


def test_accented_text_is_stored_as_matlab_does(output):
    """R.matlab stops at UTF-8 that takes more bytes than it has characters."""
    assert "Précuneus".encode("utf-16-le") in exported(output, "connectomes.mat").read_bytes()


def test_the_csv_names_its_edges_and_holds_no_formula(output, truth):
    with exported(output, "connectomes.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert not any(cell.startswith(tuple("=+-@")) for cell in [*rows[0], *rows[0].values()])
    assert [float(row["'-left__R 2"]) for row in rows] == truth[:, 1, 8].tolist()
    assert [row["scan_id"] for row in rows] == COHORT.scans.scan_id.tolist()


@pytest.mark.parametrize("extension", ["mat", "npz", "csv"])
@pytest.mark.parametrize("with_table", [False, True])
def test_it_reads_back_as_a_stack(extension, with_table, output, truth):
    table = exported(output, "scans.tsv") if with_table else None
    found = load_cohort(exported(output, f"connectomes.{extension}"), covariates=table)
    np.testing.assert_array_equal(found.matrices, truth)
    assert found.nodes.label.tolist() == LABELS
    for column in ("scan_id", "site", "sex", "age"):
        assert found.scans[column].tolist() == COHORT.scans[column].tolist()


def test_a_large_mat_file_is_of_version_7_3(truth, tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "MOST_VERSION_5_BYTES", 1000)
    log = run(study_of(COHORT, tmp_path), tmp_path / "out", "group", *QUICK, "--export", "mat")
    path = exported(tmp_path / "out", "connectomes.mat")
    assert "version 7.3" in log and path.read_bytes().startswith(b"MATLAB 7.3")
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["connectomes"], truth)
    found = load_cohort(path)
    np.testing.assert_array_equal(found.matrices, truth)
    assert (found.nodes.label.tolist(), found.scans.case_2.isna().sum()) == (LABELS, 1)


@pytest.mark.parametrize("kind", ["property", "correlation", "signed"])
def test_each_kind_goes_in_and_out_with_its_gaps(kind, tmp_path):
    values = np.random.default_rng(0).normal(0, 0.05, PLAIN.edges.shape)
    values += np.linspace(0.3, 0.7, values.shape[1]) - (kind != "property") * 0.5
    values[2, :11] = gap = 0 if kind == "property" else np.nan
    np.save(stack := tmp_path / "all.npy", to_matrices(values))
    given = ("--covariates", table_of(PLAIN, tmp_path / "t.csv"), "--weight-kind", kind)
    quick = ("--evaluation", "none", "--method", "combat", "--consistency", "1")
    run(stack, tmp_path / "out", "group", *given, *quick, *ALL)
    written = [
        pd.read_csv(path, sep="\t", index_col=0).to_numpy()
        for path in sorted(tmp_path.glob("out/sub-*/**/*combat_relmat.tsv"))
    ]
    for extension in ALL[1:]:
        found = load_cohort(exported(tmp_path / "out", f"connectomes.{extension}", "combat"))
        assert found.kind == kind
        np.testing.assert_array_equal(found.matrices, written)
        np.testing.assert_array_equal(found.edges[2, :11], gap)


def test_an_export_stays_only_while_it_is_current(tmp_path):
    study, output = study_of(PLAIN, tmp_path), tmp_path / "out"
    command = (study, output, "group", *QUICK)
    run(*command, "--export", "mat")
    first, mat = names(output), exported(output, "connectomes.mat").read_bytes()
    assert first == {f"gammaglm_{e}" for e in ("connectomes.mat", "connectomes.json")} | {
        f"gammaglm_scans.{e}" for e in ("tsv", "json")
    }
    run(study, output, "group", "--evaluation", "none", "--method", "combat")
    assert names(output) == first
    run(*command, "--export", "mat")
    assert exported(output, "connectomes.mat").read_bytes() == mat

    (own := exported(output, "connectomes.mat").with_suffix(".csv")).write_text("mine")
    assert own.name in stops(73, *command, "--export", "csv")
    # A covariate that no fit uses is in the export all the same.
    (study / "phenotype").mkdir()
    (study / "phenotype/iq.tsv").write_text(f"id\tiq\n{PLAIN.scans.participant_id[0]}\t99\n")
    shutil.rmtree(output / "logs")
    run(*command)
    assert (names(output), own.read_text()) == ({"gammaglm_connectomes.csv"}, "mine")

    own.unlink()
    for change in (("group", *QUICK, "--consistency", "0.5"), ("participant", "--density", "0.5")):
        run(*command, "--export", "npz")
        run(study, output, *change)
        assert not names(output)


def test_an_export_is_no_input_to_its_own_folder(output):
    before = contents(output)
    assert "holds the input" in stops(73, exported(output, "connectomes.mat"), output, "group")
    assert contents(output) == before


@pytest.mark.parametrize("extension", writers.WRITERS)
def test_a_cohort_on_disk_is_never_in_memory_whole(extension, tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "_BLOCK_VALUES", 2**13)
    edges = DiskArray.create(tmp_path, (400, 1770))
    scans = pd.DataFrame({"scan_id": [f"sub-{n}" for n in range(400)]})
    tracemalloc.start()
    writers.WRITERS[extension](
        tmp_path / "x", writers.Export(edges, scans, [*map(str, range(60))], {})
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * 1770 * 8 / 3
