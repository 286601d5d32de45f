"""The ``datalad get`` command that fetches some files, from whichever folder it is run in."""

import glob
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from connharm.errors import ConnharmError, MissingInputError
from connharm.wording import counted

# More files of one kind than this are named by a wildcard.
MOST_NAMED = 3
# More paths than this may not fit on one command line.
MOST_ARGUMENTS = 1000
_LABEL = re.compile(r"(?<=sub-|ses-)[^_./]+")


class UnfetchedError(MissingInputError):
    """DataLad has not fetched the content of the ``paths``."""

    paths: frozenset[Path] = frozenset()

    @classmethod
    def of(cls, paths: Iterable[Path]) -> UnfetchedError:
        first, *others = files = sorted({*paths})
        what = f"{first} and {counted(len(others), 'more file')}" if others else first
        error = cls(f"The content of {what} has not been fetched. Run: {get_command(files)}")
        error.paths = frozenset(files)
        return error


def with_unfetched_as_one(problems: list[ConnharmError]) -> list[ConnharmError]:
    paths = [path for p in problems if isinstance(p, UnfetchedError) for path in p.paths]
    others = [problem for problem in problems if not isinstance(problem, UnfetchedError)]
    return [UnfetchedError.of(paths), *others] if paths else problems


def install_command(folder: Path) -> str:
    """The command that installs the subdatasets under a folder, without their content."""
    return shlex.join([*_get_from(_outermost_dataset(folder.resolve())), "-n", "-r", str(folder)])


def _get_from(dataset: Path | None) -> list[str]:
    return ["datalad", "get", *(["-d", str(dataset)] if dataset else [])]


def get_command(paths: Iterable[Path]) -> str:
    """One line for the shell, which names each file's dataset since DataLad would look here."""
    real, dataset_of = cache(Path.resolve), cache(_outermost_dataset)
    by_dataset = defaultdict(list)
    for path in paths:
        by_dataset[dataset_of(real(path.parent))].append(real(path.parent) / path.name)
    commands = []
    for dataset, files in by_dataset.items():
        get = shlex.join(_get_from(dataset))
        words = " ".join(_shell_words(files, dataset))
        is_long = len(files) > MOST_ARGUMENTS
        commands.append(f"printf '%s\\0' {words} | xargs -0 {get}" if is_long else f"{get} {words}")
    return " && ".join(commands)


def _shell_words(files: list[Path], dataset: Path | None) -> list[str]:
    """The files, with a wildcard for the person and the session of those that are alike."""
    top, alike = f"{dataset or ''}/", defaultdict(list)
    for file in map(str, files):
        alike[tuple(_LABEL.split(file.removeprefix(top)))].append(file)
    words = []
    for (first, *rest), names in alike.items():
        parts = [top + first, *rest]
        # A wildcard must not fetch the people who were not asked for.
        pattern = "*".join(map(glob.escape, parts))
        matches = glob.iglob(pattern) if len(names) > MOST_NAMED else ()  # noqa: PTH207
        unasked = (name for name in {*matches} - {*names} if not Path(name).exists())
        if len(names) > MOST_NAMED and not any(unasked):
            words.append("*".join(shlex.quote(part) if part else "" for part in parts))
        else:
            words += map(shlex.quote, names)
    return words


def _outermost_dataset(folder: Path) -> Path | None:
    """The repository that holds the folder, or the last of those that have it as a subdataset."""
    found = None
    for root in (path for path in (folder, *folder.parents) if (path / ".git").exists()):
        modules = root / ".gitmodules"
        listed = modules.read_text(errors="replace") if modules.is_file() else ""
        if found is not None and f"path = {found.relative_to(root)}\n" not in listed:
            break
        found = root
    return found
