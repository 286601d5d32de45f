"""Opening input files: errors that name the file, text and JSON, and the limits on size."""

import errno
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson

from connharm.errors import ConnharmError, DataError, LimitError, MissingInputError, StorageError
from connharm.formats.datalad import UnfetchedError

MAX_NODES = 2000
MAX_STACKED_SCANS = 10**6
MAX_FILE_BYTES = 1024 * 2**20
MAX_EXPANDED_BYTES = 512 * 2**20

ALL_SCANS = "A file of all scans is given as `bids_dir`, in place of a folder."

_ANNEX_POINTER = b"/annex/objects/"
_LONGEST_POINTER = 1024


@contextmanager
def opening(path: Path, is_streamed: bool = False) -> Iterator[int]:
    """Check that a file is present and within the limit, yield its size, and explain failures.

    A file that ``is_streamed`` is never in memory whole, and may have any size.
    """
    try:
        yield _checked_size(path, is_streamed)
    except ConnharmError, MemoryError:
        raise
    except PermissionError:
        raise MissingInputError(f"{path} may not be read. Ask for access to it.") from None
    except UnicodeDecodeError:
        raise DataError(
            f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: 'CSV UTF-8')."
        ) from None
    except Exception as error:  # Parsers meet damaged files with exceptions of every kind.
        if isinstance(error, OSError) and error.errno in (errno.EIO, errno.ESTALE):
            raise StorageError(f"Reading {path} failed ({error}). Run again.") from error
        raise damaged(path, f"{type(error).__name__}: {str(error)[:200]!r}") from error


def read_text(path: Path, most_characters: int = -1) -> str:
    """The text of a file, without a byte-order mark and with plain line ends."""
    with path.open(encoding="utf-8-sig") as file:
        return file.read(most_characters)


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON object, such as a sidecar."""
    with opening(path):
        content = orjson.loads(read_text(path))
    if not isinstance(content, dict):
        raise DataError(f"{path} holds no JSON object. Put its fields between braces.")
    return content


def damaged(path: Path, finding: str) -> DataError:
    """The error for a file that does not follow its format."""
    return DataError(
        f"{path} is damaged, or not in the format that its name suggests ({finding}). "
        "Copy or make it again."
    )


def check_nodes(path: Path, nodes: int) -> None:
    """Refuse more nodes than a parcellation has."""
    if nodes > MAX_NODES:
        raise LimitError(
            f"{path} has {nodes:,} nodes, and the limit is {MAX_NODES:,}. connharm takes "
            "connectomes between regions, not between vertices or voxels: use a coarser atlas."
        )


def check_shape(path: Path, shape: Sequence[int]) -> None:
    """Refuse a shape that is not square, or too large."""
    if len(shape) != 2 or shape[0] != shape[1]:
        found = " × ".join(map(str, shape)) or "1"
        raise DataError(
            f"{path} holds {found} values, not a square matrix. It may be cut short, or no "
            f"connectome. Copy or make it again. {ALL_SCANS}"
        )
    check_nodes(path, shape[0])


def check_expanded(path: Path, size: int) -> None:
    """Refuse compressed content that would take this many bytes."""
    if size > MAX_EXPANDED_BYTES:
        raise LimitError(
            f"{path} expands to more than the limit of {MAX_EXPANDED_BYTES // 2**20} MiB. "
            "It is damaged, or holds more than connharm needs: save the data to a file of its own."
        )


def _checked_size(path: Path, is_streamed: bool) -> int:
    try:
        status = path.stat()
    except FileNotFoundError, NotADirectoryError:
        if is_unfetched(path):
            raise UnfetchedError.of([path]) from None
        finding = "is a link to nothing" if path.is_symlink() else "does not exist"
        raise MissingInputError(f"{path} {finding}. Check the path.") from None
    if not stat.S_ISREG(status.st_mode):
        raise MissingInputError(f"{path} is not a file. Check the path.")
    if status.st_size > MAX_FILE_BYTES and not is_streamed:
        raise LimitError(
            f"{path} takes {status.st_size / 2**20:,.0f} MiB, and the limit is "
            f"{MAX_FILE_BYTES // 2**20:,} MiB. Save what connharm needs to a file of its own."
        )
    if status.st_size < _LONGEST_POINTER and lacks_content(path):
        raise UnfetchedError.of([path])
    return status.st_size


def is_unfetched(path: Path, content: bytes = b"") -> bool:
    """Whether a file with this content, or with none, stands in for one that DataLad can get."""
    if content:
        return content.startswith(_ANNEX_POINTER)
    return path.is_symlink() and not path.exists() and "annex/objects" in str(path.readlink())


def lacks_content(path: Path) -> bool:
    """Whether the file is one that DataLad has not fetched, locked or unlocked."""
    is_small = path.is_file() and path.stat().st_size < _LONGEST_POINTER
    return is_unfetched(path, path.read_bytes() if is_small else b"")
