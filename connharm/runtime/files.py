"""Writing files so that each appears whole or not at all."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PARTIAL_SUFFIX = ".partial"


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write to, which takes the final name once the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    try:
        yield partial
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def write_whole(path: Path, content: str | bytes) -> None:
    """Write bytes, or text as UTF-8."""
    with whole_file(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def holds(path: Path, content: bytes) -> bool:
    """Whether the file exists with exactly this content."""
    try:
        return path.stat().st_size == len(content) and path.read_bytes() == content
    except FileNotFoundError:
        return False


def write_if_changed(path: Path, content: bytes) -> None:
    """Write the file, unless it is current: a rerun then leaves it, and its date, alone."""
    if not holds(path, content):
        write_whole(path, content)


def remove_partials(folder: Path, older_than: float) -> None:
    """Remove what killed runs left half written. Newer files may belong to a running job."""
    for partial in folder.glob(f".*{PARTIAL_SUFFIX}"):
        with suppress(FileNotFoundError):
            if partial.stat().st_mtime < older_than:
                partial.unlink()
