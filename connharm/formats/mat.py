"""Connectomes in MAT files, as QSIRecon, DSI Studio, Connectome Mapper and users store them."""

import io
import math
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from connharm.errors import DataError, quoted
from connharm.formats.access import MAX_NODES, check_expanded, check_shape, damaged, opening
from connharm.formats.connectome import Connectome, Content, EmptyConnectomeError, MatrixSource

_QSIRECON_MATRIX, _QSIRECON_LABELS = "_connectivity", "_region_labels"
_QSIRECON_PREFIX, _QSIRECON_COMMAND = "atlas_", "command"
_CMP_STRUCT = "sc"
_DSI_MATRIX = "connectivity"
DSI_ENDINGS = (" r2r", " t2r")

# The layout of a version 5 file.
_HEADER_BYTES = 128
_HEADER = b"MATLAB 5.0".ljust(124) + b"\x00\x01IM"
_MATRIX, _COMPRESSED = 14, 15
_NUMBER_TYPES = dict(zip((1, 2, 3, 4, 5, 6, 7, 9, 12, 13), "bBhHiIfdqQ", strict=True))
_DATA_TYPES = {*_NUMBER_TYPES, 16, 17, 18}
_CELL, _STRUCT, _CHAR, _SPARSE, _OBJECT = 1, 2, 4, 5, 17
_NUMERIC = range(6, 16)
_COMPLEX = 0x800
# Enough of a variable's start to hold its shape and name, compressed or not.
_PEEK_BYTES = 1024


def read_mat(source: MatrixSource) -> Connectome:
    """Read the variable named by the key; ``sc.NAME`` is a field of Connectome Mapper's struct."""
    file = MatFile(source.path)
    key = _stored_key(file, source.key)
    if key not in file.variables:
        return _read_connectome_mapper(file, key)
    check_shape(file.path, file.variables[key].shape)
    matrix = file.load(key)
    if not isinstance(matrix, np.ndarray):
        matrix.check_format()
        matrix = matrix.toarray()
    if prefix := _atlas_prefix(file, key):
        labels = mat_texts(file.load_recurring(prefix + _QSIRECON_LABELS))
        if _QSIRECON_COMMAND in file.variables and len(matrix) < len(labels) <= MAX_NODES:
            # tck2connectome stops at the last region that the scan's parcellation has.
            matrix = np.pad(matrix, (0, len(labels) - len(matrix)))
        return Connectome(matrix, labels)
    if key.startswith(_QSIRECON_PREFIX) and key.endswith(_QSIRECON_MATRIX):
        raise damaged(file.path, f"{key!r} has no region labels")
    if "name" in file.variables and (key == _DSI_MATRIX or key.endswith(DSI_ENDINGS)):
        return Connectome(matrix, _dsi_studio_names(file.load("name")))
    return Connectome(matrix)


def mat_contents(path: Path) -> list[Content]:
    """The matrices in a file, whose variables tell which program wrote it."""
    file = MatFile(path)
    if contents := _contents(file):
        return contents
    raise DataError(f"{path} holds no square matrix, only {quoted(file.variables)}. Make it again.")


def _contents(file: MatFile) -> list[Content]:
    if file.variables.get(_CMP_STRUCT, [()])[0] == (1, 1):
        fields = file.load(_CMP_STRUCT).dtype.names or ()
        return [Content(f"{_CMP_STRUCT}.{field}", field) for field in fields]
    squares = _squares(file)
    qsirecon = [
        Content(
            name,
            name.removeprefix(f"{prefix}_").removesuffix(_QSIRECON_MATRIX),
            prefix.removeprefix(_QSIRECON_PREFIX),
        )
        for name in squares
        if (prefix := _atlas_prefix(file, name))
    ]
    # Some DSI Studio versions swap the two endings, so the shape decides.
    dsi_studio = [Content(name, name[:-4]) for name in squares if name.endswith(DSI_ENDINGS)]
    named = [Content(name if len(squares) > 1 else None, name) for name in squares]
    return qsirecon or dsi_studio or ([Content(None)] if _DSI_MATRIX in squares else named)


def _atlas_prefix(file: MatFile, name: str) -> str | None:
    """The part of a QSIRecon variable's name that it shares with its atlas's labels."""
    if not name.endswith(_QSIRECON_MATRIX):
        return None
    prefix = name
    while prefix := prefix.rpartition("_")[0]:
        if prefix + _QSIRECON_LABELS in file.variables:
            return prefix
    return None


def _stored_key(file: MatFile, key: str | None) -> str:
    """Find the key as this file's version of its producer spells it."""
    if key is not None and key.startswith(f"{_CMP_STRUCT}.") and _CMP_STRUCT in file.variables:
        return key
    stored = _squares(file)
    matching = [name for name in stored if key is None or _same_key(name, key)]
    if key is None and _DSI_MATRIX in stored:
        return _DSI_MATRIX
    if len(matching) == 1:
        return matching[0]
    raise _lacking(file, key, stored)


def _same_key(first: str, second: str) -> bool:
    if first.endswith(DSI_ENDINGS) and second.endswith(DSI_ENDINGS):
        return first[:-4] == second[:-4]
    return first.removeprefix(_QSIRECON_PREFIX) == second.removeprefix(_QSIRECON_PREFIX)


def _squares(file: MatFile) -> list[str]:
    shapes = ((name, variable.shape) for name, variable in file.variables.items())
    return [name for name, shape in shapes if len(shape) == 2 and shape[0] == shape[1] > 1]


def _lacking(file: MatFile, key: str | None, stored: list[str]) -> DataError:
    if key is None and stored:
        return DataError(f"{file.path} holds several matrices: {quoted(stored)}. Choose one.")
    return EmptyConnectomeError(
        f"{file.path} lacks the matrix{f' {key!r}' if key else ''}; it holds {quoted(stored)}. "
        "Make it again with the settings of the other scans."
    )


def _read_connectome_mapper(file: MatFile, key: str) -> Connectome:
    measures, field = file.load(_CMP_STRUCT), key.partition(".")[2]
    if field not in (measures.dtype.names or ()):
        raise _lacking(file, field, list(measures.dtype.names or ()))
    labels = None
    if "nodes" in file.variables:
        labels = mat_texts(file.load_recurring("nodes")["dn_name"].item())
    return Connectome(measures[field].item(), labels)


def mat_texts(array: Any) -> tuple[str, ...]:
    """The strings of a cell array, or of a character matrix, which pads them with spaces."""
    if array.dtype != object:
        return tuple(str(text).strip() for text in array.ravel().tolist())
    return tuple(str(cell.item()).strip() if cell.size else "" for cell in array.ravel())


def _dsi_studio_names(array: np.ndarray) -> tuple[str, ...]:
    is_text = array.dtype.kind == "U"
    text = "".join(array.ravel()) if is_text else array.astype(np.uint8).tobytes().decode()
    return tuple(name.strip() for name in text.partition("\0")[0].splitlines())


class _Variable(NamedTuple):
    shape: tuple[int, ...]
    offset: int = 0
    size: int = 0
    is_numeric: bool = True


class MatFile:
    """The names and shapes of a file's variables, each of which can then be loaded.

    ``scipy.io.loadmat`` trusts the sizes and type codes in a version 5 file, so a damaged one can
    exhaust the memory or crash the interpreter. It also has no way to cap decompression. So it
    gets one variable at a time, after these have been checked.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        # MATLAB's tables and strings, which only MATLAB can decode.
        self.objects: list[str] = []
        with path.open("rb") as file:
            header = file.read(_HEADER_BYTES)
            self._is_version_4 = 0 in header[:4]
            if self._is_version_4:
                self.variables = _version_4_variables(path)
            elif header[124:] == _HEADER[124:]:
                self.variables = dict(self._walk(file))
            elif header.startswith(b"MATLAB 7.3"):
                raise DataError(f"{path} is a version 7.3 MAT file. Save it with MATLAB's -v7.")
            else:
                raise damaged(path, "no header of a little-endian MAT file")

    def load(self, name: str) -> Any:
        """A variable, as ``scipy.io.loadmat`` gives it."""
        from scipy.io import loadmat

        if self._is_version_4:
            content = io.BytesIO(self.path.read_bytes())
            return loadmat(content, variable_names=[name], spmatrix=False)[name]
        return _decode(self._element(name), name)

    def load_recurring(self, name: str) -> Any:
        """Load a variable that most files have alike, such as labels. Do not change the result."""
        return self.load(name) if self._is_version_4 else _decode_once(self._element(name), name)

    @contextmanager
    def streaming(self, name: str) -> Iterator[tuple[Callable[[int], bytes], np.dtype]]:
        """Yield what reads the next bytes of a numeric variable's values, and their type."""
        if self._is_version_4:
            values = self.load(name)
            yield io.BytesIO(values.tobytes("F")).read, values.dtype
            return
        with self.path.open("rb") as file:
            file.seek(self.variables[name].offset)
            read: Callable[[int], bytes] = file.read
            if is_compressed := read(8)[0] == _COMPRESSED:
                read = _inflating(file)
                read(8)
            read(16)  # The flags.
            for _ in ("shape", "name"):
                kind, size = struct.unpack("<II", read(8))
                read(0 if kind >> 16 else min(size + -size % 8, _PEEK_BYTES))
            kind, small_size = struct.unpack("<HH", read(4))
            read(0 if small_size else 4)
            yield read, np.dtype(_NUMBER_TYPES[kind])
            # Reading beyond any padding has the checksum compared.
            if is_compressed and len(read(8)) == 8:
                raise ValueError("bytes follow the values")

    def _walk(self, file: BinaryIO) -> Iterator[tuple[str, _Variable]]:
        end = file.seek(0, io.SEEK_END)
        offset = _HEADER_BYTES
        while offset < end:
            file.seek(offset)
            start = file.read(_PEEK_BYTES)
            kind, size = struct.unpack_from("<II", start)
            if offset + 8 + size > end:
                raise damaged(self.path, "it is cut short")
            if kind == _COMPRESSED:
                start = zlib.decompressobj().decompress(start[8 : 8 + size], _PEEK_BYTES)
            parts = _parts(memoryview(start)[8:])
            flags = next(parts)[1]
            is_real = flags[0] in _NUMERIC and not flags.cast("I")[0] & _COMPLEX
            if flags[0] == _OBJECT:
                self.objects.append(bytes(next(parts)[1]).decode("latin-1"))
            else:
                (_, shape), (_, name) = next(parts), next(parts)
                variable = _Variable(_shape(shape), offset, 8 + size, is_real)
                yield bytes(name).decode("latin-1"), variable
            offset += 8 + size

    def _element(self, name: str) -> bytes:
        variable = self.variables[name]
        with self.path.open("rb") as file:
            file.seek(variable.offset)
            element = file.read(variable.size)
        if element[0] != _COMPRESSED:
            return element
        inflater = zlib.decompressobj()
        tag = inflater.decompress(element[8:], 8)
        size = struct.unpack("<II", tag)[1]
        check_expanded(self.path, size)
        body = inflater.decompress(inflater.unconsumed_tail, size + 1)
        if not inflater.eof or len(body) != size:
            raise damaged(self.path, f"{name!r} is not of the size that it declares")
        return tag + body


def _inflating(file: BinaryIO) -> Callable[[int], bytes]:
    inflater = zlib.decompressobj()

    def read(size: int) -> bytes:
        pieces = []
        while size and not inflater.eof:
            packed = inflater.unconsumed_tail or file.read(io.DEFAULT_BUFFER_SIZE)
            pieces.append(inflater.decompress(packed, size))
            if not packed and not pieces[-1]:
                raise ValueError("it is cut short")
            size -= len(pieces[-1])
        return b"".join(pieces)

    return read


def _version_4_variables(path: Path) -> dict[str, _Variable]:
    from scipy.io import whosmat

    with opening(path):  # This version is read whole, even where it holds all scans.
        found = whosmat(io.BytesIO(path.read_bytes()))
    return {
        name: _Variable(shape, is_numeric=kind not in ("char", "sparse"))
        for name, shape, kind in found
    }


def _decode(element: bytes, name: str) -> Any:
    from scipy.io import loadmat

    _check_matrix(memoryview(element)[8:])
    return loadmat(io.BytesIO(_HEADER + element), spmatrix=False)[name]


_decode_once = lru_cache(maxsize=8)(_decode)


def _parts(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The type and content of each tagged part. Parts of up to four bytes sit inside the tag."""
    offset = 0
    while offset < len(data):
        kind, size = struct.unpack_from("<II", data, offset)
        if kind >> 16:
            kind, size, start, offset = kind & 0xFFFF, kind >> 16, offset + 4, offset + 8
        else:
            start, offset = offset + 8, offset + 8 + size + -size % 8
        if start + size > min(offset, len(data)):
            raise ValueError("a part reaches beyond its variable")
        yield kind, data[start : start + size]


def _shape(part: memoryview) -> tuple[int, ...]:
    return tuple(part.cast("I"))


def _check_matrix(data: memoryview) -> None:
    if not data:
        return
    (_, flags), (_, shape), _, *contents = _parts(data)
    kind, count = flags[0], math.prod(_shape(shape))
    is_container = kind in (_CELL, _STRUCT)
    plain = {_CELL: 0, _STRUCT: 2, _SPARSE: 3}.get(kind, 1)
    if (
        not (is_container or kind in (_CHAR, _SPARSE) or kind in _NUMERIC)
        or len(flags) != 8
        or flags.cast("I")[0] & _COMPLEX
        or len(shape) < 8
        or len(contents) < plain
        or (count > len(data) and kind != _SPARSE)
        or any(part_type not in _DATA_TYPES for part_type, _ in contents[:plain])
        or any(part_type != _MATRIX for part_type, _ in contents[plain:])
    ):
        raise ValueError("a variable is neither real numbers nor text")
    for _, member in contents[plain:]:
        _check_matrix(member)
