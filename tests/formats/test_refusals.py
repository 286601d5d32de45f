"""Files that are too large, unsafe or absent are refused, and before memory is taken."""

import base64
import pickle
import re
import struct
import tracemalloc
import zipfile
import zlib

import h5py
import nibabel
import numpy as np
import pytest
import scipy.sparse
from scipy.io import savemat

from connharm.errors import DataError, LimitError, MissingInputError
from connharm.formats import access as limits
from connharm.formats.connectome import EmptyConnectomeError, MatrixSource
from connharm.formats.registry import read_connectome
from tests.formats.samples import one_scan

VERTICES = 30_000


def refused_cheaply(source, message, megabytes=16):
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match=message):
            read_connectome(source)
        assert tracemalloc.get_traced_memory()[1] < megabytes * 2**20
    finally:
        tracemalloc.stop()


def _npy_header(file):
    header = {"descr": "<f8", "fortran_order": False, "shape": (VERTICES, VERTICES)}
    np.lib.format.write_array_header_1_0(file, header)


def _npy(path):
    with path.open("wb") as file:
        _npy_header(file)


def _npz(path):
    with zipfile.ZipFile(path, "w") as archive, archive.open("a.npy", "w") as file:
        _npy_header(file)


def _hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("matrix", (VERTICES, VERTICES), "f8", chunks=True)


def _mat(path):
    savemat(path, {"a": scipy.sparse.csc_array((VERTICES, VERTICES))}, appendmat=False)


def _gifti(path):
    array = nibabel.gifti.GiftiDataArray(np.ones((3, 3), np.float32))
    document = nibabel.GiftiImage(darrays=[array]).to_bytes()
    path.write_bytes(re.sub(rb'(Dim\d)="3"', rb'\1="30000"', document))


def _text(path):
    path.write_text(("0," * (VERTICES - 1) + "0\n") * 400)


def _edges(path):
    path.write_text(f"1 {VERTICES} 5\n" * 3_000_000)


@pytest.mark.parametrize("write", [_npy, _npz, _hdf5, _mat, _gifti, _text, _edges])
def test_a_vertex_wise_matrix(tmp_path, write):
    write(tmp_path / "large")
    source = MatrixSource(tmp_path / "large", write.__name__[1:])
    refused_cheaply(source, "30,000 nodes, and the limit is 2,000", megabytes=32)


def test_the_node_limit_is_inclusive(tmp_path):
    source = MatrixSource(tmp_path / "edges", "edges")
    source.path.write_text("1 2000 5\n")
    assert read_connectome(source).matrix[1999, 0] == 5
    source.path.write_text("1 2001 5\n")
    refused_cheaply(source, "2,001 nodes")


def test_an_oversized_file(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    refused_cheaply(MatrixSource(tmp_path / "huge", "text"), "limit is 1,024 MiB")


def test_a_mat_variable_that_expands_hugely(tmp_path):
    path = tmp_path / "a.mat"
    savemat(path, {"a": np.ones((3, 3))})
    header, element = path.read_bytes()[:128], path.read_bytes()[128:]
    for declared, error in [(2**31, LimitError), (len(element) - 8, DataError)]:
        packed = zlib.compress(struct.pack("<II", 14, declared) + element[8:] + bytes(2**22))
        path.write_bytes(header + struct.pack("<II", 15, len(packed)) + packed)
        with pytest.raises(error, match=r"expands to more|not of the size"):
            read_connectome(MatrixSource(path, "mat"))


def test_a_gifti_array_that_expands_hugely(tmp_path, monkeypatch):
    source, _ = one_scan(tmp_path, "micapipe")
    monkeypatch.setattr(limits, "MAX_EXPANDED_BYTES", 2**22)
    packed = base64.b64encode(zlib.compress(bytes(2**26)))
    document = re.sub(rb"<Data>[^<]*", b"<Data>" + packed, source.path.read_bytes())
    source.path.write_bytes(document + b" " * 2**19)
    refused_cheaply(source, "expands to more", megabytes=48)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_pickles_are_never_opened(tmp_path):
    trap = Trap(tmp_path / "opened")
    (tmp_path / "a.gpickle").write_bytes(pickle.dumps(trap))
    np.save(tmp_path / "a.npy", np.full((2, 2), trap))
    np.savez(tmp_path / "a.npz", np.full((2, 2), trap))
    for name, format in [("a.gpickle", "pickle"), ("a.npy", "npy"), ("a.npz", "npz")]:
        with pytest.raises(DataError, match="pickle"):
            read_connectome(MatrixSource(tmp_path / name, format))
    assert not trap.path.exists()


@pytest.mark.parametrize("locked", [True, False])
def test_unfetched_content_gives_the_command(tmp_path, locked):
    path = tmp_path / "my file.mat"
    if locked:
        path.symlink_to("../.git/annex/objects/ab/cd/MD5E-s1--0.mat")
    else:
        path.write_text("/annex/objects/MD5E-s1--0.mat\n")
    with pytest.raises(MissingInputError, match=re.escape(f"datalad get '{path}'")):
        read_connectome(MatrixSource(path, "mat"))


def test_an_absent_file_or_a_folder(tmp_path):
    for path, message in [(tmp_path / "none", "does not exist"), (tmp_path, "is not a file")]:
        with pytest.raises(MissingInputError, match=message):
            read_connectome(MatrixSource(path, "text"))


def test_a_mat_file_without_the_matrix_counts_as_empty(tmp_path):
    source, _ = one_scan(tmp_path, "qsirecon")
    with pytest.raises(EmptyConnectomeError, match=r"lacks the matrix.*atlas_Desikan_radius2"):
        read_connectome(MatrixSource(source.path, "mat", "atlas_AAL_count_connectivity"))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"a": np.ones((3, 3)) * 1j}, "neither real numbers nor text"),
        ({"a": np.ones((3, 3)), "b": np.ones((3, 3))}, "several matrices"),
        ({"A_n_connectivity": np.ones((3, 3)), "A_region_labels": ["x", "y"]}, "2 labels for 3"),
    ],
)
def test_a_mat_file_that_is_no_connectome(tmp_path, fields, message):
    savemat(tmp_path / "a.mat", fields)
    with pytest.raises(DataError, match=message):
        read_connectome(MatrixSource(tmp_path / "a.mat", "mat"))


def test_a_version_7_3_mat_file_is_told_by_name(tmp_path):
    (tmp_path / "a.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(600))
    with pytest.raises(DataError, match="-v7"):
        read_connectome(MatrixSource(tmp_path / "a.mat", "mat"))


def test_damaged_hdf5_labels_do_not_hang(tmp_path):
    source, _ = one_scan(tmp_path, "relmat-h5")
    content = bytearray(source.path.read_bytes())
    first = content.index(b"GCOL") + 16
    content[first : first + 16] = bytes(16)
    source.path.write_bytes(content)
    with pytest.raises(DataError, match="labels are unreadable"):
        read_connectome(source)
