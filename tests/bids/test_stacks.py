"""One file of all scans gives each scan's own matrix, or says what it cannot tell."""

import io
import itertools
import re
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat
from scipy.spatial.distance import squareform

import connharm
from connharm import load_cohort
from connharm.errors import (
    DataError,
    LimitError,
    MissingInputError,
    NothingSelectedError,
    UsageError,
)
from connharm.formats import access
from connharm.formats.stacks import variables
from tests.commands import small_cohort
from tests.stacks import save_mat_7_3, table_of, wide_table

COHORT = small_cohort(sizes=(4, 3), nodes=8)
MATRICES, IDS = COHORT.matrices, COHORT.scans["participant_id"].tolist()
LABELS = COHORT.nodes["label"].tolist()
SCANS_LAST = np.moveaxis(MATRICES, 0, -1)
SHUFFLED = [3, 0, 6, 1, 5, 2, 4]

CLUTTER = {"n": 7, "about": {"a": 1}, "none": {}, "few": np.uint8([1, 2, 3]), "phase": [1j, 2j]}

WRITERS = {
    "c.npy": lambda path, array: np.save(path, np.ascontiguousarray(array)),
    "fortran.npy": lambda path, array: np.save(path, np.asfortranarray(array)),
    "packed.npz": lambda path, array: np.savez_compressed(path, array, volumes=np.ones((7, 8))),
    "plain.mat": lambda path, array: savemat(path, {"conn": array, **CLUTTER}),
    "packed.mat": lambda path, array: savemat(path, {"W": array, **CLUTTER}, do_compression=True),
    "hdf5.mat": lambda path, array: save_mat_7_3(path, connectomes=array),
}


@pytest.fixture
def table(tmp_path):
    return table_of(COHORT, tmp_path / "scans.csv")


def require_cohort(found, truth=COHORT):
    assert found.scans.scan_id.tolist() == truth.scans.scan_id.tolist()
    assert found.scans.site.tolist() == truth.scans.site.tolist()
    np.testing.assert_allclose(found.scans.age, truth.scans.age)
    np.testing.assert_array_equal(found.edges, truth.edges)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("array", [MATRICES, SCANS_LAST, COHORT.edges, COHORT.edges.T])
def test_any_axis_order_in_any_container(name, array, table, tmp_path, monkeypatch):
    monkeypatch.setattr(variables, "_SLAB_BYTES", 1000)
    WRITERS[name](tmp_path / name, array)
    require_cohort(load_cohort(tmp_path / name, covariates=table, edge_order="rows"))


def test_flat_rows_in_a_mat_file_of_version_4(table, tmp_path):
    savemat(
        tmp_path / "s.mat",
        {"X": COHORT.edges[SHUFFLED], "ids": np.array(IDS)[SHUFFLED]},
        format="4",
    )
    require_cohort(load_cohort(tmp_path / "s.mat", covariates=table, edge_order="rows"))


@pytest.mark.parametrize("name", ["c.npy", "plain.mat"])
@pytest.mark.parametrize("axis", [0, -1])
def test_as_many_scans_as_nodes(name, axis, tmp_path):
    cohort = small_cohort(sizes=(4, 4), nodes=8)
    table = table_of(cohort, tmp_path / "t.csv")
    for matrices in (cohort.matrices, np.triu(cohort.matrices)):
        WRITERS[name](tmp_path / name, np.moveaxis(matrices, 0, axis))
        require_cohort(load_cohort(tmp_path / name, covariates=table), cohort)
    WRITERS[name](tmp_path / name, np.random.default_rng(0).random((8, 8, 8)))
    with pytest.raises(DataError, match="scans cannot be told"):
        load_cohort(tmp_path / name, covariates=table)


# Boolean indexing of the transpose is how MATLAB and R walk a matrix.
FLATTENED = {
    "rows": lambda matrix: squareform(matrix),
    "columns": lambda matrix: matrix.T[np.triu(np.ones((8, 8), bool), 1).T],
    "rows-diagonal": lambda matrix: matrix[np.triu_indices(8)],
    "columns-diagonal": lambda matrix: matrix.T[np.triu(np.ones((8, 8), bool)).T],
    "full": np.ravel,
}


@pytest.mark.parametrize("order", FLATTENED)
def test_the_order_of_unnamed_edges_is_never_guessed(order, table, tmp_path):
    flat = np.array([FLATTENED[order](matrix) for matrix in MATRICES])
    np.save(tmp_path / "flat.npy", flat)
    np.savetxt(tmp_path / "bare.txt", flat)
    pd.DataFrame(flat).to_csv(tmp_path / "pandas.csv")
    pd.DataFrame(flat, IDS).add_prefix("V").iloc[SHUFFLED].to_csv(tmp_path / "r.csv")
    for name in ("flat.npy", "bare.txt", "pandas.csv", "r.csv"):
        with pytest.raises(UsageError, match=f"edge_order='{order}'`, 8 nodes"):
            load_cohort(tmp_path / name, covariates=table)
        require_cohort(load_cohort(tmp_path / name, covariates=table, edge_order=order))


UPPER = list(itertools.combinations(range(8), 2))
PAIRS = {
    "rows": UPPER,
    "columns": sorted(UPPER, key=lambda pair: pair[::-1]),
    "lower": [(b, a) for a, b in UPPER],
    "full": list(itertools.product(range(8), repeat=2)),
}


@pytest.mark.parametrize("pairs", PAIRS)
@pytest.mark.parametrize("form", ["{}__{}", "{}_{}", "{}.{}", "{} to {}", "sc_{}-{}"])
def test_columns_that_name_their_nodes(pairs, form, tmp_path):
    labels = [f"{side}_ctx-{part}" for side in ("lh", "rh") for part in ("a", "a_b", "c.d", "e 1")]
    cohort = replace(COHORT, nodes=COHORT.nodes.assign(label=labels))
    scans = cohort.scans.assign(lh_volume=1.0, rh_volume=2.0, age_at_onset=3.0)
    wide = pd.concat([scans, wide_table(cohort, form.format, PAIRS[pairs])], axis=1)
    wide.iloc[SHUFFLED].to_csv(tmp_path / "wide.csv", index=False)
    found = load_cohort(tmp_path / "wide.csv")
    require_cohort(found)
    assert found.nodes.label.tolist() == labels
    assert set(found.scans) == set(scans)


@pytest.mark.parametrize("form", ["edge_{}_{}", "X{}.{}", "{}-{}", "ROI{}_ROI{}"])
def test_numbered_nodes_in_any_order_of_columns(form, table, tmp_path):
    cohort = replace(COHORT, nodes=COHORT.nodes.assign(label=range(5, 13)))
    wide = wide_table(cohort, form.format).sort_index(axis=1)
    wide.to_csv(tmp_path / "wide.csv", index=False, sep=";", decimal=",")
    found = load_cohort(tmp_path / "wide.csv", covariates=table)
    order = [int(label.removeprefix("ROI")) - 5 for label in found.nodes.label]
    np.testing.assert_array_equal(found.matrices, MATRICES[:, order][:, :, order])


@pytest.mark.parametrize("name", ["s.npz", "s.mat", "hdf5.mat"])
def test_ids_go_before_the_position(name, table, tmp_path):
    held = {"data": MATRICES[SHUFFLED], "subjects": [IDS[i] for i in SHUFFLED], "labels": LABELS}
    save = {"s.npz": np.savez, "s.mat": lambda p, **v: savemat(p, v), "hdf5.mat": save_mat_7_3}
    save[name](tmp_path / name, **held)
    found = load_cohort(tmp_path / name, covariates=table)
    require_cohort(found)
    assert found.nodes.label.tolist() == LABELS
    held["who"] = held.pop("subjects")
    save[name](tmp_path / name, **held)
    with pytest.raises(DataError, match=r"'who' .* in another order"):
        load_cohort(tmp_path / name, covariates=table)


def test_sessions_come_from_the_table_only_where_the_rows_are_certain(tmp_path):
    table = tmp_path / "t.csv"
    table.write_text("id,session,age\n007,a,20\n007,b,21\n8,a,30\n")
    np.savez(tmp_path / "s.npz", MATRICES[:3], ids=[7, 7, 8])
    found = load_cohort(tmp_path / "s.npz", covariates=table)
    assert found.scans.scan_id.tolist() == ["sub-007_ses-a", "sub-007_ses-b", "sub-8_ses-a"]
    assert found.scans.age.tolist() == [20, 21, 30]
    np.savez(tmp_path / "s.npz", MATRICES[:3], ids=[7, 8, 7])
    with pytest.raises(UsageError, match=r"(?s)scan 1.*scan 3.*'session_id'"):
        load_cohort(tmp_path / "s.npz", covariates=table)


def test_a_wide_table_as_a_spreadsheet_saves_it(tmp_path):
    scans = COHORT.scans.drop(columns="scan_id").assign(participant_id=[f"#{n}" for n in range(7)])
    wide = pd.concat([scans, wide_table(COHORT)], axis=1).to_csv(sep=";", decimal=",", index=False)
    text = f"\ufeffOur study;;\n;;\n{wide}\n# Checked in May\n"
    (tmp_path / "wide.csv").write_text(text, newline="\r\n")
    found = load_cohort(tmp_path / "wide.csv", covariates=tmp_path / "wide.csv")
    np.testing.assert_array_equal(found.edges, COHORT.edges)
    np.testing.assert_allclose(found.scans.age, scans.age)


def test_variables_are_measures(table, tmp_path):
    fa = (MATRICES > 0) * 0.5
    savemat(tmp_path / "s.mat", {"count": MATRICES, "FA": fa, "length": fa * 100})
    with pytest.raises(UsageError, match="Choose one with `measure`"):
        load_cohort(tmp_path / "s.mat", covariates=table)
    found = load_cohort(tmp_path / "s.mat", covariates=table, measure="fa")
    assert found.kind == "property"
    np.testing.assert_array_equal(found.matrices, fa)
    np.testing.assert_array_equal(found.counts, COHORT.edges)
    np.testing.assert_array_equal(found.lengths, found.edges * 100)


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("property", "fa_matrices neurite_density FAmatrices allFA FA/all s:mean_FA"),
        ("amount", "all_scans sc_inv_length s:count"),
        (None, "MD_all counts_length_corrected s:myelination s:AD s:T1 s:avg_connectome s:mean_r"),
    ],
)
def test_the_name_of_a_file_or_variable_gives_the_kind_or_the_run_asks(
    kind, names, table, tmp_path
):
    (tmp_path / "FA").mkdir()
    for name in names.split():
        stem, _, variable = name.partition(":")
        np.savez(path := tmp_path / f"{stem}.npz", **{variable or "data": MATRICES})
        if kind is None:
            with pytest.raises(UsageError, match="weight_kind='property'"):
                load_cohort(path, covariates=table)
        found = load_cohort(path, covariates=table, weight_kind=None if kind else "amount")
        assert found.kind == (kind or "amount"), name


def test_a_request_does_not_rename_a_file_that_plainly_holds_another_kind(table, tmp_path):
    np.save(tmp_path / "FA.npy", MATRICES)
    with pytest.raises(NothingSelectedError, match="'FA'"):
        load_cohort(tmp_path / "FA.npy", covariates=table, measure="count")


@pytest.mark.parametrize("form", ["{m}_{a}_{b}", "{a}_{b}_{m}", "{m}.R{a}__R{b}", "{m}{n}"])
def test_what_columns_say_besides_the_edge_is_their_measure(form, tmp_path):
    truth = {"count": COHORT.edges, "FA": (COHORT.edges > 0) / 2}
    truth["mean_neurite_density"] = truth["FA"] / 2

    def load(*measures, skip=0, **options):
        columns = {
            form.format(m=measure, a=a + 1, b=b + 1, n=n + 1): truth[measure][:, n]
            for measure in measures
            for n, (a, b) in enumerate(UPPER)
        }
        wide = pd.concat([COHORT.scans, pd.DataFrame(columns).iloc[:, skip:]], axis=1)
        wide.to_csv(tmp_path / "wide.csv", index=False)
        return load_cohort(tmp_path / "wide.csv", edge_order="rows", **options)

    for measure, edges in truth.items():
        for found in (load(measure), load(*truth, measure=measure)):
            assert found.kind == ("amount" if measure == "count" else "property")
            np.testing.assert_array_equal(found.edges, edges)
            assert set(found.scans) == set(COHORT.scans)
    np.testing.assert_array_equal(load(*truth, measure="FA").counts, COHORT.edges)
    with pytest.raises(UsageError, match="Choose one with `measure`"):
        load(*truth)
    with pytest.raises(NothingSelectedError):
        load("FA", measure="count")
    if "{a}" in form:
        with pytest.raises(DataError, match="no column of 'count' for the edge"):
            load(*truth, skip=1, measure="FA")


SITES = COHORT.scans.site.to_numpy(str)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("age", COHORT.scans.age.to_numpy("f4")),
        ("age_months", np.round(COHORT.scans.age.to_numpy() * 12)),
        ("sites", SITES),
        ("site", np.unique(SITES, return_inverse=True)[1]),
        ("filenames", [f"/data/{person}_conn.csv" for person in IDS]),
    ],
)
def test_a_files_own_variables_must_fit_the_rows_that_it_takes(name, values, table, tmp_path):
    np.savez(path := tmp_path / "s.npz", MATRICES, **{name: values})
    require_cohort(load_cohort(path, covariates=table))
    pd.read_csv(table).iloc[SHUFFLED].to_csv(table, index=False)
    with pytest.raises(DataError, match=f"'{name.replace('sites', 'site')}'.*rows in its order"):
        load_cohort(path, covariates=table)


def test_weights_of_another_kind_are_one_error(table, tmp_path):
    np.save(tmp_path / "s.npy", -MATRICES)
    with pytest.raises(DataError, match="kind 'amount', in 7 scans") as raised:
        load_cohort(tmp_path / "s.npy", covariates=table)
    assert str(raised.value).count("For correlations") == 1


def test_the_line_quoted_for_other_features_keeps_their_zeros(tmp_path):
    scans = small_cohort().scans
    fa = np.random.default_rng(0).uniform(0.3, 0.6, (len(scans), 48))
    fa[[0, 20], [1, 5]] = 0
    (regions := pd.DataFrame(fa).add_prefix("FA_")).to_csv(tmp_path / "regions.csv")
    with pytest.raises(DataError) as raised:
        load_cohort(tmp_path / "regions.csv")
    (line,) = re.findall(r"connharm\.ComBat.*?covariates=scans\)", str(raised.value))
    harmonized = eval(line, {"connharm": connharm, "features": regions, "scans": scans})
    pd.testing.assert_frame_equal(harmonized > 0, regions > 0)
    assert not np.allclose(harmonized, regions)


def cells(arrays):
    held = np.empty(len(arrays), object)
    held[:] = list(arrays)
    return held


def features():
    return pd.DataFrame(np.ones((7, 48))).add_prefix("FA_").assign(id=IDS)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.npy", lambda p: np.save(p, MATRICES[:6]), "6 scans and no ids.* 7 rows"),
        ("a.npy", lambda p: np.save(p, MATRICES[0]), "no stack.*8 × 8.*list their files"),
        ("a.npy", lambda p: np.save(p, MATRICES.swapaxes(0, 1)), "no stack.*8 × 7 × 8"),
        ("a.mat", lambda p: savemat(p, {"c": cells(MATRICES)}), r"cat\(3"),
        ("a.npz", lambda p: np.savez(p, MATRICES, ids=cells(IDS)), "dtype=str"),
        ("a.npz", lambda p: np.savez(p, MATRICES, ids=IDS[:6]), "7 scans, but 6 ids"),
        ("a.npz", lambda p: np.savez(p, MATRICES, ids=list("abcdefg")), "are not those of"),
        ("a.npz", lambda p: np.savez(p, a=MATRICES, b=MATRICES[:3]), "7 in 'a', 3 in 'b'"),
        ("a.csv", lambda p: features().to_csv(p), "48 values.*harmonized in Python"),
        ("a.csv", lambda p: wide_table(COHORT).iloc[:, 1:].to_csv(p), "no column for the edge"),
        ("a.csv", lambda p: wide_table(COHORT).astype(str).add("x").to_csv(p), "row 1.*column"),
        ("a.csv", lambda p: p.write_text(wide_table(COHORT).to_csv()[:-99]), "row 7.*cut short"),
        ("a.csv", lambda p: p.write_text("id,site,file\n1,A,a.csv\n"), "as `covariates`"),
        ("a.csv", lambda p: wide_table(COHORT).rename({6: "Total"}).to_csv(p), "row 7.*no scan"),
        ("a.xlsx", lambda p: p.write_text("x"), "Save the scans as"),
    ],
)
def test_what_cannot_be_read_says_how(name, write, message, table, tmp_path):
    write(tmp_path / name)
    with pytest.raises((DataError, UsageError), match=message):
        load_cohort(tmp_path / name, covariates=table)


def test_a_stack_in_the_wrong_place_says_where_it_goes(table, tmp_path):
    np.save(stack := tmp_path / "all.npy", MATRICES)
    COHORT.scans.assign(connectome="all.npy").to_csv(listing := tmp_path / "listing.csv")
    for given in ({"covariates": table}, {"covariates": listing}, {"derivatives": stack}):
        with pytest.raises(Exception, match="all scans is given as `bids_dir`"):
            load_cohort(tmp_path, **given)
    with pytest.raises(UsageError, match="Give `covariates` a table"):
        load_cohort(stack)
    with pytest.raises(MissingInputError, match="does not exist"):
        load_cohort(tmp_path / "gone.mat", covariates=table)


@pytest.mark.parametrize("name", WRITERS)
def test_damage_is_one_error(name, table, tmp_path):
    WRITERS[name](path := tmp_path / name, MATRICES)
    whole = path.read_bytes()
    spoilt = [whole[: len(whole) // 2]]
    if name.startswith("packed"):
        spoilt.append(whole[:600] + bytes([whole[600] ^ 1]) + whole[601:])
    for content in spoilt:
        path.write_bytes(content)
        with pytest.raises(DataError, match=r"^\S+ is damaged"):
            load_cohort(path, covariates=table)


@pytest.mark.parametrize(
    ("size", "message"), [((7, 3000, 3000), "3,000 nodes"), ((10**9, 8, 8), "000 scans")]
)
def test_limits_are_judged_from_the_header(size, message, table, tmp_path):
    header = io.BytesIO()
    shape = {"descr": "<f8", "fortran_order": False, "shape": size}
    np.lib.format.write_array_header_1_0(header, shape)
    with zipfile.ZipFile(tmp_path / "large.npz", "w") as archive:
        archive.writestr("data.npy", header.getvalue())
    with pytest.raises(LimitError, match=message):
        load_cohort(tmp_path / "large.npz", covariates=table)


def test_a_stack_may_exceed_the_limits_of_one_scans_file(table, tmp_path, monkeypatch):
    monkeypatch.setattr(access, "MAX_FILE_BYTES", 2000)
    monkeypatch.setattr(access, "MAX_EXPANDED_BYTES", 2000)
    WRITERS["packed.mat"](tmp_path / "s.mat", MATRICES)
    require_cohort(load_cohort(tmp_path / "s.mat", covariates=table))
