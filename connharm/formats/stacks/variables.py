"""The variables of NumPy and MAT files: large arrays to read in slabs, and short lists."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from connharm.errors import LimitError
from connharm.formats.access import MAX_STACKED_SCANS, check_expanded, opening
from connharm.formats.mat import MatFile, mat_texts

# How the header of a MAT file of version 7.3 ends.
HDF5_MARK = b"\0\2IM"

_SLAB_BYTES = 16 * 2**20
_MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")


class Array(NamedTuple):
    """An array of numbers that has not been read yet.

    Attributes
    ----------
    shape
        As NumPy or MATLAB shows it, without axes of length 1.
    is_reversed
        It is stored with the first axis running fastest, as MATLAB does.
    slabs
        Yields its values as they are stored, in pieces along the slowest axis.
    """

    shape: tuple[int, ...]
    is_reversed: bool
    slabs: Callable[[], Iterator[np.ndarray]]

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.shape[::-1] if self.is_reversed else self.shape


@dataclass
class Variables:
    """A file's arrays of several axes, its vectors as text, and the names of all the rest."""

    arrays: dict[str, Array] = field(default_factory=dict)
    lists: dict[str, list[str]] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)

    def add_numbers(
        self, name: str, shape: tuple[int, ...], is_reversed: bool, slabs: Callable
    ) -> None:
        long_axes = tuple(size for size in shape if size != 1)
        if len(long_axes) > 1 and all(long_axes):
            self.arrays[name] = Array(long_axes, is_reversed, slabs)
        elif 0 < math.prod(shape) <= MAX_STACKED_SCANS:
            values = np.concatenate([slab.ravel() for slab in slabs()])
            self.lists[name] = [str(value).removesuffix(".0") for value in values + 0]


def read_variables(path: Path) -> Variables:
    """List a ``.npy``, ``.npz`` or ``.mat`` file. Pickles are never opened."""
    with opening(path, is_streamed=True):
        if path.suffix.lower() != ".mat":
            return _of_numpy(path)
        with path.open("rb") as file:
            is_hdf5 = file.read(128).endswith(HDF5_MARK)
        return _of_hdf5(path) if is_hdf5 else _of_mat(path)


def _slabs(
    read: Callable[[int], bytes], shape: tuple[int, ...], dtype: np.dtype
) -> Iterator[np.ndarray]:
    slowest, *others = [size for size in shape if size != 1] or [1]
    each = math.prod(others) * dtype.itemsize
    step = max(1, _SLAB_BYTES // each)
    for start in range(0, slowest, step):
        size = min(step, slowest - start) * each
        if len(content := read(size)) < size:
            raise ValueError("it is cut short")
        yield np.frombuffer(content, dtype)


def _of_numpy(path: Path) -> Variables:
    members: list[str | None] = [None]
    if path.suffix.lower() == ".npz":
        with ZipFile(path) as archive:
            members = list(archive.namelist())
    found = Variables()
    for member in members:
        name = (member or "").removesuffix(".npy")
        with _numpy_values(path, member) as (file, shape, is_reversed, dtype):
            if dtype.kind in "biuf":
                found.add_numbers(name, shape, is_reversed, partial(_numpy_slabs, path, member))
            elif dtype.kind in "US" and 0 < math.prod(shape) == max(shape, default=1):
                check_expanded(path, size := math.prod(shape) * dtype.itemsize)
                texts = np.frombuffer(file.read(size), dtype).tolist()
                found.lists[name] = [t.decode() if isinstance(t, bytes) else t for t in texts]
            else:
                found.unread.append(name)
    return found


@contextmanager
def _numpy_values(
    path: Path, member: str | None
) -> Iterator[tuple[IO[bytes], tuple[int, ...], bool, np.dtype]]:
    with path.open("rb") as outer, ZipFile(outer).open(member) if member else outer as file:
        is_first = npy.read_magic(file)[0] == 1
        yield file, *(npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)


def _numpy_slabs(path: Path, member: str | None) -> Iterator[np.ndarray]:
    with opening(path, is_streamed=True), _numpy_values(path, member) as found:
        file, shape, is_reversed, dtype = found
        yield from _slabs(file.read, shape[::-1] if is_reversed else shape, dtype)
        if file.read(1):
            raise ValueError("bytes follow the array")


def _of_mat(path: Path) -> Variables:
    file = MatFile(path)
    found = Variables(unread=list(file.objects))
    for name, variable in file.variables.items():
        if not name:  # Where MATLAB keeps the content of its objects.
            continue
        if not variable.is_numeric:
            try:
                check_expanded(path, variable.size)
                found.lists[name] = _mat_list(file.load(name))
            except AttributeError, ValueError, LimitError:  # It holds something else than text.
                found.unread.append(name)
        else:
            found.add_numbers(name, variable.shape, True, partial(_mat_slabs, file, name))
    return found


def _mat_list(value: Any) -> list[str]:
    if not isinstance(value, np.ndarray) or value.dtype.names or value.squeeze().ndim > 1:
        raise ValueError("It is sparse, a struct or a grid.")
    return list(mat_texts(value))


def _mat_slabs(file: MatFile, name: str) -> Iterator[np.ndarray]:
    with opening(file.path, is_streamed=True), file.streaming(name) as (read, dtype):
        yield from _slabs(read, file.variables[name].shape[::-1], dtype)


def _of_hdf5(path: Path) -> Variables:
    import h5py

    found = Variables()
    with path.open("rb") as stream, h5py.File(stream, "r") as file:
        for name in file:
            if name[0] == "#" or not isinstance(file.get(name, getlink=True), h5py.HardLink):
                continue
            item = file[name]
            is_plain = isinstance(item, h5py.Dataset) and not (item.external or item.is_virtual)
            kind = _matlab_class(item) if is_plain else ""
            if kind.startswith(_MATLAB_NUMBERS) and item.dtype.kind in "biuf":
                found.add_numbers(name, item.shape[::-1], True, partial(_hdf5_slabs, path, name))
            elif kind in ("char", "cell") and (texts := _hdf5_list(path, item)) is not None:
                found.lists[name] = texts
            else:
                found.unread.append(name)
    return found


def _matlab_class(item: Any) -> str:
    if item.attrs.get("MATLAB_empty"):
        return "empty"
    return np.asarray(item.attrs.get("MATLAB_class", "")).astype(str).item()


def _hdf5_list(path: Path, item: Any) -> list[str] | None:
    """The rows of a character matrix, or the cells of a vector of texts or of single numbers."""
    check_expanded(path, item.nbytes)
    if _matlab_class(item) == "char":
        return [row.astype("<u2").tobytes().decode("utf-16-le").strip() for row in item[()].T]
    if item.size != max(item.shape):
        return None
    texts = []
    for cell in (item.file[reference] for reference in item[()].ravel()):
        kind = _matlab_class(cell)
        if kind == "empty":
            texts.append("")
        elif kind == "char":
            texts.append("".join(_hdf5_list(path, cell) or ()))
        elif kind.startswith(_MATLAB_NUMBERS) and getattr(cell, "size", 0) == 1:
            texts.append(str(cell[()].item()))
        else:
            return None
    return texts


def _hdf5_slabs(path: Path, name: str) -> Iterator[np.ndarray]:
    import h5py

    with opening(path, is_streamed=True), path.open("rb") as stream, h5py.File(stream) as file:
        dataset = file[name]
        axis = next((at for at, size in enumerate(dataset.shape) if size > 1), 0)
        chunks = dataset.chunks or (1,) * dataset.ndim
        check_expanded(path, math.prod(chunks) * dataset.dtype.itemsize)
        each = dataset.nbytes // dataset.shape[axis]
        step = max(1, _SLAB_BYTES // each)
        # A chunk that two slabs share is inflated twice, which is worth some memory to avoid.
        step = min(-(-step // chunks[axis]) * chunks[axis], 8 * step)
        for start in range(0, dataset.shape[axis], step):
            yield dataset[(0,) * axis + (slice(start, start + step),)]
