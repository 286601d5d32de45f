"""One measure of all scans, which is read from its file once and then gives any scan."""

import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

import numpy as np

from connharm.formats.connectome import Connectome
from connharm.formats.stacks.layouts import Layout

# What a file may state of all its scans, as connharm's exports do.
ABOUT_ALL = ("atlas", "measure", "weight_kind")

_MOST_BYTES_IN_MEMORY = 64 * 2**20


class Rows:
    """A row of values per scan. Many rows move to a nameless file in ``scratch``, if given."""

    def __init__(self, width: int, dtype: np.dtype, scratch: Path | None) -> None:
        self._width, self._dtype = width, dtype
        most = sys.maxsize if scratch is None else _MOST_BYTES_IN_MEMORY
        self._file = SpooledTemporaryFile(most, dir=str(scratch))  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def reserve(self, scans: int) -> None:
        """Move to the disk now if this many rows will have to."""
        self._file.truncate(scans * self._width * self._dtype.itemsize)

    def write(self, values: np.ndarray, row: int, column: int = 0) -> None:
        self._file.seek((row * self._width + column) * self._dtype.itemsize)
        self._file.write(np.ascontiguousarray(values, self._dtype).data)

    def __getitem__(self, row: int) -> np.ndarray:
        size = self._width * self._dtype.itemsize
        self._file.seek(row * size)
        return np.frombuffer(self._file.read(size), self._dtype)


class Stack:
    """The scans of one variable or table.

    Parameters
    ----------
    name
        The variable's, if it has one.
    layout, rows
        Give the place of each value, and read all scans. Neither is called until it is needed.
    """

    def __init__(
        self, name: str, scans: int, layout: Callable[[], Layout], rows: Callable[[], Rows]
    ) -> None:
        self.name, self.scans = name, scans
        self.layout, self.rows = cache(layout), cache(rows)


class StackedScan(NamedTuple):
    """One scan of a stack, counted from 0. It cannot be sent to another process."""

    stack: Stack
    position: int

    def read(self) -> Connectome:
        layout = self.stack.layout()
        return Connectome(layout.matrix(self.stack.rows()[self.position]), layout.labels)


@dataclass(frozen=True)
class StackFile:
    """What a file of all scans holds.

    Attributes
    ----------
    stacks
        One for each measure, all of the same scans.
    columns
        Whatever else it says of each scan, as text.
    """

    stacks: list[Stack]
    columns: dict[str, list[str]]
