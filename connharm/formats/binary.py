"""Connectomes in NumPy, HDF5 and GIFTI files. Pickled arrays of objects are never opened."""

import base64
import io
import re
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from connharm.errors import DataError, choices, quoted
from connharm.formats.access import (
    MAX_EXPANDED_BYTES,
    check_expanded,
    check_shape,
    damaged,
)
from connharm.formats.connectome import Connectome, Content, MatrixSource

_GIFTI_HEAD_BYTES = 2**16
_CHUNK_BYTES = 2**14
_BEST_DEFLATE_RATIO = 1032


def read_npy(source: MatrixSource) -> Connectome:
    """Read a file's one array."""
    with source.path.open("rb") as file:
        return _read_array(source.path, file)


def read_npz(source: MatrixSource) -> Connectome:
    """Read the array named by the key, or the only square one."""
    keys = _square_arrays(source.path)
    key = keys[0] if source.key is None and len(keys) == 1 else source.key
    if key not in keys:
        raise DataError(f"{source.path} has no square array {key!r}. {choices(key, keys)}")
    with ZipFile(source.path) as archive, archive.open(f"{key}.npy") as file:
        return _read_array(source.path, file)


def npz_contents(path: Path) -> list[Content]:
    """One matrix per square array."""
    keys = _square_arrays(path)
    return [Content(key if len(keys) > 1 else None, key) for key in keys]


def _square_arrays(path: Path) -> list[str]:
    keys = []
    with ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as file:
                shape, _ = _npy_header(file)
            if len(shape) == 2 and shape[0] == shape[1]:
                keys.append(name.removesuffix(".npy"))
    if not keys:
        raise DataError(f"{path} holds no square array. Save a dense matrix with numpy.save.")
    return keys


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    major, _ = npy.read_magic(file)
    shape, _, dtype = (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(file)
    return shape, dtype


def _read_array(path: Path, file: IO[bytes]) -> Connectome:
    shape, dtype = _npy_header(file)
    if dtype.kind not in "biuf":
        raise DataError(
            f"{path} holds {dtype.name} values, not real numbers; connharm opens no pickles. "
            "Save a numeric matrix with numpy.save."
        )
    check_shape(path, shape)
    file.seek(0)
    matrix = npy.read_array(file, allow_pickle=False)
    if file.read(1):
        raise ValueError("bytes follow the array")
    return Connectome(matrix)


def read_hdf5(source: MatrixSource) -> Connectome:
    """Read ``matrix``, or another writer's only two-dimensional dataset, and any ``labels``."""
    import h5py

    path = source.path
    with path.open("rb") as stream, h5py.File(stream, "r") as file:
        own = [name for name in file if isinstance(file.get(name, getlink=True), h5py.HardLink)]
        datasets = {name: item for name in own if isinstance(item := file[name], h5py.Dataset)}
        found = [name for name, dataset in datasets.items() if dataset.ndim == 2]
        key = source.key or (found[0] if len(found) == 1 else "matrix")
        if key not in found:
            raise DataError(
                f"{path} has no two-dimensional dataset {key!r}; it holds {quoted(datasets)}. "
                "Store the connectome under that name."
            )
        check_shape(path, datasets[key].shape)
        matrix = _hdf5_values(path, datasets[key])
        if "labels" not in datasets:
            return Connectome(matrix)
        return Connectome(
            matrix, tuple(map(_text, _hdf5_values(path, datasets["labels"]).tolist()))
        )


def encode_relmat_h5(matrix: np.ndarray, labels: Sequence[str]) -> bytes:
    """Encode a symmetric matrix, (nodes, nodes), without loss. Equal inputs give equal bytes.

    Only the upper triangle is filled, which halves the file, as the zeros compress away.
    """
    import h5py

    names = np.array([str(label).encode() for label in labels])
    names = names.astype(h5py.string_dtype("utf-8", names.itemsize))
    arrays = {"matrix": np.triu(np.asarray(matrix, dtype=float)), "labels": names}
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", libver=("v110", "v110")) as file:
        for name, array in arrays.items():
            file.create_dataset(
                name,
                data=array,
                chunks=array.shape,
                compression="gzip",
                compression_opts=1,
                track_times=False,
            )
        file["matrix"].attrs["StorageFormat"] = np.bytes_("UpperTriangular")
    return buffer.getvalue()


def _hdf5_values(path: Path, dataset: Any) -> np.ndarray:
    cells = max(dataset.size, int(np.prod(dataset.chunks or 1)))
    check_expanded(path, cells * dataset.dtype.itemsize)
    if dataset.dtype == object:
        _check_strings(path, dataset)
    return dataset[()]


def _check_strings(path: Path, dataset: Any) -> None:
    """Strings of varying length have no checksum, and damaged sizes make HDF5 hang."""
    content = path.read_bytes()
    if (start := dataset.id.get_offset()) is not None:
        lengths = np.frombuffer(content, "<u4", dataset.size * 4, start)[::4]
        if lengths.max(initial=0) > len(content):
            raise damaged(path, "its labels are unreadable")
    for heap in re.finditer(rb"GCOL\x01...(.{8})", content, re.DOTALL):
        offset, end = heap.end(), heap.start() + int.from_bytes(heap[1], "little")
        while offset + 16 <= end:
            index, size = struct.unpack_from("<H6xQ", content, offset)
            step = 16 + size + -size % 8 if index else size
            if not 0 < step <= end - offset:
                raise damaged(path, "its labels are unreadable")
            offset += step


def _text(label: object) -> str:
    return label.decode() if isinstance(label, bytes) else str(label)


def read_gifti(source: MatrixSource) -> Connectome:
    """Read the matrix, which has no labels."""
    from nibabel.gifti import GiftiImage

    path = source.path
    with path.open("rb") as file:
        head = file.read(_GIFTI_HEAD_BYTES)
        array = re.search(rb"<DataArray\s[^>]*>", head)
        if array is None:
            raise damaged(path, "no GIFTI data array")
        check_shape(path, [int(size) for size in re.findall(rb'Dim\d="(\d+)"', array[0])])
        document = head + file.read()
    if b"ExternalFileBinary" in document or b"<!ENTITY" in document:
        raise damaged(path, "its data lie outside the array")
    if len(document) * _BEST_DEFLATE_RATIO > MAX_EXPANDED_BYTES:
        _check_expansion(path, document)
    return Connectome(GiftiImage.from_bytes(document).darrays[0].data)


def _check_expansion(path: Path, document: bytes) -> None:
    """nibabel inflates an array whole before it compares the size with the declared shape."""
    size = 0
    for encoded in re.findall(rb"<DataArray[^>]*GZipBase64.*?<Data>([^<]*)", document, re.DOTALL):
        packed, inflater = base64.b64decode(encoded), zlib.decompressobj()
        for start in range(0, len(packed), _CHUNK_BYTES):
            size += len(inflater.decompress(packed[start : start + _CHUNK_BYTES]))
            check_expanded(path, size)
