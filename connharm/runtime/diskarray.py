"""A two-dimensional array that lives in a file and is read one block at a time."""

import os
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np

ITEM_BYTES = 8


class DiskArray:
    """Rows × columns of float64 in a file.

    Indexing by rows, or by ``[rows, columns]``, selects along each axis separately and reads
    nothing; ``numpy.asarray`` reads the selection. A selection pickles as its path and indices,
    so workers that share the folder read their own blocks. Plain reads are used instead of a
    memory map, whose touched pages would count against a job's memory limit.
    """

    ndim = 2

    def __init__(self, path: Path, width: int, rows: np.ndarray, columns: np.ndarray) -> None:
        self.path, self._width, self._rows, self._columns = path, width, rows, columns
        self._owner: DiskArray | None = None

    @classmethod
    def create(cls, folder: Path, shape: tuple[int, int]) -> DiskArray:
        """Make an array of zeros, whose file is removed once no selection of it is in use."""
        descriptor, name = tempfile.mkstemp(".f8", dir=folder)
        os.ftruncate(descriptor, shape[0] * shape[1] * ITEM_BYTES)
        os.close(descriptor)
        array = cls(Path(name), shape[1], np.arange(shape[0]), np.arange(shape[1]))
        weakref.finalize(array, _remove, array.path, os.getpid())
        return array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self._rows), len(self._columns)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, key: Any) -> DiskArray:
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        selection = DiskArray(self.path, self._width, self._rows[rows], self._columns[columns])
        selection._owner = self
        return selection

    def __setitem__(self, rows: Any, values: np.ndarray) -> None:
        if not np.array_equal(self._columns, np.arange(self._width)):
            raise IndexError("Only whole rows can be written.")
        with self.path.open("r+b") as file:
            for row, line in zip(self._rows[rows], values, strict=True):
                file.seek(row * self._width * ITEM_BYTES)
                file.write(np.ascontiguousarray(line, dtype=np.float64).data)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        block = np.empty(self.shape)
        if block.size:
            first = self._columns.min()
            span = np.empty(self._columns.max() + 1 - first)
            wanted = self._columns - first
            with self.path.open("rb", buffering=0) as file:
                for row, line in zip(self._rows, block, strict=True):
                    offset = (row * self._width + first) * ITEM_BYTES
                    if os.preadv(file.fileno(), [span.data], offset) != span.nbytes:
                        raise OSError(f"{self.path} was cut short while in use.")
                    np.take(span, wanted, out=line, mode="clip")
        return np.asarray(block, dtype=dtype)

    def __reduce__(self) -> tuple[type, tuple]:
        return DiskArray, (self.path, self._width, self._rows, self._columns)


def _remove(path: Path, creator: int) -> None:
    # A forked worker inherits this finalizer, but the file is not its own.
    if os.getpid() == creator:
        path.unlink(missing_ok=True)
