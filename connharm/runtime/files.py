"""Writing files so that each appears whole or not at all."""

import os
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from connharm.runtime.parallel import resources

PARTIAL_SUFFIX = ".partial"
_PARTIAL = re.compile(rf"\.([0-9a-f]{{8}}-)?[0-9a-f]{{16}}\{PARTIAL_SUFFIX}")


@contextmanager
def whole_file(path: Path, writer: str = "") -> Iterator[Path]:
    """Yield a hidden path to write to, which takes the final name once the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{writer}{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    try:
        yield partial
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def write_whole(path: Path, content: str | bytes, writer: str = "") -> None:
    """Write bytes, or text as UTF-8."""
    with whole_file(path, writer) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def holds(path: Path, content: bytes) -> bool:
    """Whether the file exists with exactly this content."""
    try:
        return path.stat().st_size == len(content) and path.read_bytes() == content
    except FileNotFoundError:
        return False


def write_if_changed(path: Path, content: bytes, writer: str = "") -> None:
    """Write the file, unless it is current: a rerun then leaves it, and its date, alone."""
    if not holds(path, content):
        write_whole(path, content, writer)


def move(path: Path, target: Path) -> None:
    """Move a file. A relative link, as DataLad makes them, still leads to its content."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink():
        with whole_file(target) as partial:
            partial.symlink_to(os.path.relpath(path.resolve(), target.parent.resolve()))
        path.unlink()
    else:
        path.replace(target)


@contextmanager
def workers_writing(folders: Iterable[Path]) -> Iterator[str]:
    """Yield a ``writer`` for the workers' files, by which those left half written are found.

    A killed worker stops the run, except on a Dask cluster.
    """
    writer, has_lost_none = f"{secrets.token_hex(4)}-", False
    try:
        yield writer
        has_lost_none = resources().client is None
    finally:
        for folder in () if has_lost_none else set(folders):
            for partial in folder.glob(f".{writer}*{PARTIAL_SUFFIX}"):
                partial.unlink(missing_ok=True)


def remove_partials(folder: Path, older_than: float) -> None:
    """Remove what killed runs left half written. Newer files may belong to a running job."""
    for partial in folder.glob(f".*{PARTIAL_SUFFIX}"):
        with suppress(FileNotFoundError):
            if _PARTIAL.fullmatch(partial.name) and partial.lstat().st_mtime < older_than:
                partial.unlink()
