"""Seeded damage to each format: the right matrix or a clear error, and never a crash."""

import numpy as np
import pytest

from connharm.errors import DataError, LimitError
from connharm.formats.binary import encode_relmat_h5
from connharm.formats.connectome import MatrixSource
from connharm.formats.registry import read_connectome
from tests.formats.samples import one_scan
from tests.producers import PRODUCERS

EDGE_LISTS = ("m2g", "ndmg", "cmp-tsv")
# Only these have a checksum. Elsewhere a changed digit is simply another valid file.
CHECKSUMMED = ("qsirecon", "qsiprep", "micapipe", "own-h5", "npz")


def sample(folder, name):
    if name in PRODUCERS:
        return one_scan(folder, name)
    _, matrix = one_scan(folder, "relmat")
    if name == "npz":
        np.savez_compressed(folder / "matrix.npz", weights=matrix)
        return MatrixSource(folder / "matrix.npz", "npz"), matrix
    (folder / "matrix.h5").write_bytes(encode_relmat_h5(matrix, list("abcdefgh")))
    return MatrixSource(folder / "matrix.h5", "hdf5"), matrix


def outcome(source, content):
    source.path.unlink()  # Overwriting would wait for the disk each time.
    source.path.write_bytes(content)
    try:
        return read_connectome(source).matrix
    except (DataError, LimitError) as error:
        assert source.path.name in str(error)
        return None


def mangled(content, random):
    start = random.integers(len(content))
    stop = start + random.choice([1, 1, 4, 30])
    middle = [
        random.bytes(stop - start),
        bytes(stop - start),
        b"\xff" * (stop - start),
        b"",
        content[start:stop] * 2,
        bytes([content[start] ^ 1 << random.integers(8)]) + content[start + 1 : stop],
    ][random.integers(6)]
    return content[:start] + middle + content[stop:]


@pytest.mark.parametrize("name", [*PRODUCERS, "own-h5", "npz"])
def test_a_truncated_file_is_right_or_refused(tmp_path, name):
    source, expected = sample(tmp_path, name)
    content = source.path.read_bytes()
    line_ends = [at + 1 for at, byte in enumerate(content) if byte == ord("\n")][:40]
    cuts = {0, *line_ends, *np.random.default_rng(0).integers(len(content), size=150)}
    for cut in cuts | set(range(len(content) - 12, len(content))):
        if name in EDGE_LISTS and content[:cut].endswith(b"\n"):
            continue  # That is a whole, shorter list.
        matrix = outcome(source, content[:cut])
        assert matrix is None or np.array_equal(matrix, expected), cut


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*PRODUCERS, "own-h5", "npz"])
def test_a_mangled_file_is_valid_or_refused(tmp_path, name):
    source, expected = sample(tmp_path, name)
    content, random = source.path.read_bytes(), np.random.default_rng(1)
    matrices = [outcome(source, mangled(content, random)) for _ in range(250)]
    assert any(matrix is None for matrix in matrices)
    for matrix in (matrix for matrix in matrices if matrix is not None):
        assert np.array_equal(matrix, matrix.T)
        assert np.isfinite(matrix).all() and matrix.min() == matrix.trace() == 0
        assert name in EDGE_LISTS or matrix.shape == expected.shape
        assert name not in CHECKSUMMED or np.array_equal(matrix, expected)
