"""What connharm writes comes back exactly, through its own readers and through others."""

import io

import h5py
import numpy as np
import pandas as pd
import pytest

from connharm.formats.binary import encode_relmat_h5
from connharm.formats.connectome import MatrixSource
from connharm.formats.registry import read_connectome
from connharm.formats.text import encode_relmat_tsv

LABEL_SETS = [
    ("1", "2", "3", "4", "5", "6"),
    ("01", "NA", "n/a", "=1+1", "<script>", "1e3"),
    ("#a", "a,b", "x; y", "Zürich 1 2", "$x$", "V5/MT+_R"),
    ('say "a"', "tab\there", "two\nlines", "Node", "a|b", "%"),
    ("-", "+a", "@b", "'=c", "-1", "'d"),
    ("2001", "17", "9170", "3", "5", "8"),
]


@pytest.fixture
def matrix():
    upper = np.triu(10 ** np.random.default_rng(0).uniform(-12, 12, (6, 6)), 1)
    upper[0, 3] = 0
    return upper + upper.T


@pytest.mark.parametrize("labels", LABEL_SETS)
@pytest.mark.parametrize(
    ("encode", "format"), [(encode_relmat_tsv, "dense"), (encode_relmat_h5, "hdf5")]
)
def test_round_trip(tmp_path, matrix, labels, encode, format):
    content = encode(matrix, labels)
    assert content == encode(np.asfortranarray(matrix), list(labels))
    (tmp_path / "file").write_bytes(content)
    connectome = read_connectome(MatrixSource(tmp_path / "file", format))
    assert connectome.labels == labels
    assert np.array_equal(connectome.matrix, matrix)


@pytest.mark.parametrize("labels", LABEL_SETS)
def test_pandas_reads_the_tsv(matrix, labels):
    content = io.BytesIO(encode_relmat_tsv(matrix, labels))
    table = pd.read_csv(content, sep="\t", header=None, dtype=str, keep_default_na=False)
    formulas = ("=1+1", "-", "+a", "@b", "'=c")
    labels = [f"'{label}" if label in formulas else label for label in labels]
    assert tuple(table.iloc[0]) == tuple(table[0]) == ("Node", *labels)
    assert np.array_equal(table.iloc[1:, 1:].map(float), matrix)


def test_h5py_reads_the_upper_triangle_and_finds_no_time_stamp(matrix):
    with h5py.File(io.BytesIO(encode_relmat_h5(matrix, LABEL_SETS[2]))) as file:
        assert np.array_equal(file["matrix"], np.triu(matrix))
        assert file["matrix"].attrs["StorageFormat"] == b"UpperTriangular"
        assert tuple(file["labels"].asstr()) == LABEL_SETS[2]
        assert not any(h5py.h5o.get_info(file[name].id).ctime for name in ("/", *file))
