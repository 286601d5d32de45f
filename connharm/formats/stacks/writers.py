"""Writing all scans to one file, a few at a time. Equal inputs give equal bytes."""

import csv
import io
import re
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import numpy as np
import orjson
import pandas as pd
from numpy.lib import format as npy

from connharm.cohort import edge_nodes, to_matrices
from connharm.formats.delimited import guarded
from connharm.formats.stacks.layouts import EDGE_JOINER
from connharm.formats.stacks.variables import HDF5_MARK
from connharm.runtime.blocks import EdgeArray, spans

MATRICES, LABELS = "connectomes", "labels"
# MATLAB takes no larger variable from a file of version 5.
MOST_VERSION_5_BYTES = 2**31 - 2**10

# The codes of a version 5 file: types of data, classes of arrays, and encodings by their reach.
_INT8, _INT32, _UINT32, _DOUBLES, _VARIABLE = 1, 5, 6, 9, 14
_CELL_CLASS, _CHAR_CLASS, _DOUBLE_CLASS = 1, 4, 6
_ENCODINGS = {2**7: (16, "utf-8"), 2**16: (17, "utf-16-le"), 2**21: (18, "utf-32-le")}
_HEADER_BYTES = 128

_BLOCK_VALUES = 2**18
_LONGEST_NAME = 56
_MATLAB_KEYWORDS = (
    *("break", "case", "catch", "classdef", "continue", "else", "elseif", "end", "for", "function"),
    *("global", "if", "otherwise", "parfor", "persistent", "return", "spmd", "switch", "try"),
    "while",
)


@dataclass(frozen=True)
class Export:
    """A cohort's edges, its row of ids and covariates per scan, and what holds for all scans."""

    edges: EdgeArray
    scans: pd.DataFrame
    labels: Sequence[str]
    about: Mapping[str, str]

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.scans), len(self.labels), len(self.labels)

    @property
    def matrix_bytes(self) -> int:
        return 8 * len(self.scans) * len(self.labels) ** 2

    @property
    def needs_version_7_3(self) -> bool:
        return self.matrix_bytes > MOST_VERSION_5_BYTES

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        for span in spans(len(self.edges), self.edges.shape[1], _BLOCK_VALUES):
            yield span, np.ascontiguousarray(self.edges[span], "<f8")

    def variables(self) -> dict[str, np.ndarray]:
        """All but the matrices, under names that MATLAB allows. Missing text is empty."""
        found = {name: np.array(text) for name, text in self.about.items()}
        found[LABELS] = np.array(self.labels, str)
        for column, values in self.scans.items():
            name = re.sub(r"\W", "_", str(column), flags=re.ASCII)[:_LONGEST_NAME]
            first = name = name if name[:1].isalpha() else f"x{name}"
            number = 1
            while name in (*found, MATRICES, *_MATLAB_KEYWORDS):
                name = f"{first}_{(number := number + 1)}"
            is_number = pd.api.types.is_numeric_dtype(values)
            found[name] = values.to_numpy(float) if is_number else np.array(values.fillna(""), str)
        return found


def write_npz(path: Path, export: Export) -> None:
    """The matrices are scans × nodes × nodes. Nothing is pickled."""

    def member(name: str) -> Any:
        info = ZipInfo(f"{name}.npy")
        info.compress_type, info.compress_level = ZIP_DEFLATED, 1
        return archive.open(info, "w", force_zip64=True)

    with ZipFile(path, "w") as archive:
        for name, values in export.variables().items():
            with member(name) as file:
                npy.write_array(file, values, allow_pickle=False)
        with member(MATRICES) as file:
            header = {"descr": "<f8", "fortran_order": False, "shape": export.shape}
            npy.write_array_header_1_0(file, header)
            for _, edges in export.blocks():
                file.write(to_matrices(edges).tobytes())


def write_csv(path: Path, export: Export) -> None:
    """A row per scan. Each edge's column is named after its two nodes."""
    labels, scans = export.labels, export.scans.assign(**export.about)
    ends = zip(*edge_nodes(len(labels)), strict=True)
    header = [*scans, *(f"{labels[a]}{EDGE_JOINER}{labels[b]}" for a, b in ends)]
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(_csv_cells(header) + "\n")
        for span, edges in export.blocks():
            for cells, values in zip(scans.iloc[span].to_numpy(object), edges, strict=True):
                numbers = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
                file.write(f"{_csv_cells(cells)},{numbers.decode().replace('null', 'NaN')}\n")


def _csv_cells(cells: Sequence[Any]) -> str:
    text = io.StringIO()
    safe = [guarded(c) if isinstance(c, str) else None if pd.isna(c) else c for c in cells]
    csv.writer(text, quoting=csv.QUOTE_STRINGS, lineterminator="").writerow(safe)
    return text.getvalue()


def write_mat(path: Path, export: Export) -> None:
    """The matrices are nodes × nodes × scans. Version 7.3 is used only where it must be."""
    is_small = not export.needs_version_7_3
    (_write_version_5 if is_small else _write_version_7_3)(path, export)
    title, version = (b"5.0", b"\0\1IM") if is_small else (b"7.3", HDF5_MARK)
    with path.open("r+b") as file:
        file.write((b"MATLAB %b MAT-file, by connharm" % title).ljust(116) + bytes(8) + version)


def _write_version_5(path: Path, export: Export) -> None:
    """SciPy's ``savemat`` needs all matrices in memory, and R cannot read its accented text."""
    scans, nodes, _ = export.shape
    with path.open("wb") as file:
        file.seek(_HEADER_BYTES)
        for name, values in export.variables().items():
            if values.dtype.kind != "U":
                numbers = _tagged(_DOUBLES, values.astype("<f8").tobytes())
                file.write(_variable(name, _DOUBLE_CLASS, (len(values), 1), numbers))
            elif values.ndim:
                cells = b"".join(_text("", text) for text in values.tolist())
                file.write(_variable(name, _CELL_CLASS, (len(values), 1), cells))
            else:
                file.write(_text(name, values.item()))
        tag, size = struct.pack("<2I", _DOUBLES, export.matrix_bytes), export.matrix_bytes
        file.write(_variable(MATRICES, _DOUBLE_CLASS, (nodes, nodes, scans), tag, size))
        for _, edges in export.blocks():
            file.write(to_matrices(edges).tobytes())


def _tagged(kind: int, content: bytes) -> bytes:
    return struct.pack("<2I", kind, len(content)) + content + bytes(-len(content) % 8)


def _variable(
    name: str, mat_class: int, shape: Sequence[int], content: bytes, bytes_to_follow: int = 0
) -> bytes:
    head = _tagged(_UINT32, struct.pack("<2I", mat_class, 0))
    head += _tagged(_INT32, np.array(shape, "<i4").tobytes()) + _tagged(_INT8, name.encode())
    return struct.pack("<2I", _VARIABLE, len(head + content) + bytes_to_follow) + head + content


def _text(name: str, text: str) -> bytes:
    """In the narrowest encoding that has one unit for each character."""
    highest = ord(max(text, default=" "))
    kind, encoding = next(each for limit, each in _ENCODINGS.items() if highest < limit)
    shape = (1 if text else 0, len(text))
    return _variable(name, _CHAR_CLASS, shape, _tagged(kind, text.encode(encoding)))


def _write_version_7_3(path: Path, export: Export) -> None:
    """HDF5, with the axes reversed, text as UTF-16 and cells as references."""
    import h5py

    def add(name: str, kind: str, **content: Any) -> Any:
        dataset = file.create_dataset(name, track_times=False, **content)
        dataset.attrs["MATLAB_class"] = np.bytes_(kind)
        return dataset

    def add_text(name: str, text: str) -> Any:
        codes = np.frombuffer(text.encode("utf-16-le"), "<u2")[:, None]
        dataset = add(name, "char", data=codes if text else np.zeros(2, "<u8"))
        dataset.attrs["MATLAB_int_decode" if text else "MATLAB_empty"] = (
            np.int32(2) if text else np.uint8(1)
        )
        return dataset

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in export.variables().items():
            if values.dtype.kind != "U":
                add(name, "double", data=values[None])
            elif not values.ndim:
                add_text(name, values.item())
            else:
                cells = [add_text(f"#refs#/{name}_{n}", text).ref for n, text in enumerate(values)]
                add(name, "cell", data=np.array([cells], h5py.ref_dtype))
        packing = {"chunks": (1, *export.shape[1:]), "compression": "gzip", "compression_opts": 1}
        matrices = add(MATRICES, "double", shape=export.shape, dtype="<f8", **packing)
        for span, edges in export.blocks():
            matrices[span] = to_matrices(edges)


WRITERS: dict[str, Callable[[Path, Export], None]] = {
    "mat": write_mat,
    "npz": write_npz,
    "csv": write_csv,
}
