"""Finding the folders that hold people, without listing the people."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from connharm.bids.entities import legal_label
from connharm.bids.scans import Dataset, Query
from connharm.errors import DataError, MissingInputError, UsageError, itemized
from connharm.formats.access import read_json

PERSON_FOLDER = re.compile(r"sub-[^_.]+")

# MRtrix3_connectome's group level holds rescaled copies of its participant level's matrices.
_NOT_INPUTS = {"sourcedata", "code", "logs", "phenotype", "stimuli", "MRtrix3_connectome-group"}
_DEEPEST = 5
_MOST_DATASETS_IN_A_FOLDER = 1000


@dataclass(frozen=True)
class Origin:
    """A folder that the user named, with the `Dataset.site` and `Dataset.pool` of all in it."""

    path: Path
    site: str | None
    pool: str


def absolute(path: Path | str) -> Path:
    """A path without ``~`` or ``..``. Links stay, since DataLad's lead to files named by hash."""
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111


def origins(query: Query) -> list[Origin]:
    """The folders given with ``-d``, or else BIDS_DIR."""
    bids_dir = absolute(query.bids_dir)
    named = list(dict.fromkeys(map(_split_name, query.derivatives))) or [(None, bids_dir)]
    paths = dict.fromkeys([bids_dir, *(path for _, path in named)])
    if absent := [str(path) for path in paths if not path.is_dir()]:
        remedy = "Check the paths; in a container, check that they are mounted."
        raise MissingInputError(itemized("These are not folders:", absent, remedy))
    owners = [site or (bids_dir if path.is_relative_to(bids_dir) else path) for site, path in named]
    pools: dict[str | Path, str] = {}
    for owner in dict.fromkeys(owners):
        label = legal_label(owner if isinstance(owner, str) else owner.name)
        pools[owner] = _unused(label or "dataset", list(pools.values()), "")
    return [Origin(path, site, pools[o]) for (site, path), o in zip(named, owners, strict=True)]


def find_datasets(query: Query) -> dict[Dataset, bool]:
    """Every folder with people in it, and whether each person there is a plain ``sub-X`` folder."""
    output = query.output_dir.resolve() if query.output_dir else None
    datasets: dict[Dataset, bool] = {}
    seen: dict[Path, Origin] = {}
    for origin in origins(query):
        outright = origin.path if query.derivatives else None
        for root, is_nested in _people_folders(origin.path, _DEEPEST):
            real = root.resolve()
            if root != outright and (real == output or is_own_output(root)):
                continue
            if real in seen:
                _check_same_pool(root, seen[real], origin)
                continue
            seen[real] = origin
            name = "-".join(filter(None, [origin.site, "" if root == outright else root.name]))
            name = re.sub(r"[^\w.+-]+", "-", name or root.name, flags=re.ASCII).strip("-")
            name = _unused(name or "dataset", [dataset.name for dataset in datasets], "-")
            datasets[Dataset(name, root, origin.site, origin.pool)] = is_nested
    return datasets


def is_own_output(root: Path) -> bool:
    """Whether connharm wrote this dataset."""
    try:
        description = read_json(root / "dataset_description.json")
    except (DataError, MissingInputError):  # Other tools' datasets need no sound description.
        return False
    match description.get("GeneratedBy"):
        case [{"Name": "connharm"}, *_]:
            return True
    return False


def enclosing_datasets(root: Path) -> list[Path]:
    """The datasets that have this folder among their derivatives, nearest first."""
    return [folder.parent for folder in (root, *root.parents) if folder.name == "derivatives"]


def entries(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    """A folder's visible entries, read only as far as they are used."""
    try:
        with os.scandir(folder) as found:
            for entry in found:
                if entry.name[0] != ".":
                    yield entry
    except PermissionError:
        raise MissingInputError(
            f"{folder} may not be read. Ask for access, or name the datasets to read with -d."
        ) from None


def _split_name(argument: str) -> tuple[str | None, Path]:
    name, equals, path = argument.partition("=")
    if not equals or Path(argument).is_dir():
        return None, absolute(argument)
    if not name.strip() or not path:
        raise UsageError(f"-d {argument!r} lacks a name or a path. Write -d NAME=PATH or -d PATH.")
    return name.strip(), absolute(path)


def _unused(name: str, taken: list[str], joint: str) -> str:
    numbered = (f"{name}{joint}{number}" for number in range(2, len(taken) + 2))
    folded = {other.lower() for other in taken}
    return next(option for option in (name, *numbered) if option.lower() not in folded)


def _check_same_pool(root: Path, first: Origin, second: Origin) -> None:
    if first.pool != second.pool:
        raise UsageError(
            f"-d reaches {root} twice, as {first.site or first.pool!r} and as "
            f"{second.site or second.pool!r}. Name each dataset once."
        )


def _people_folders(folder: Path, depth: int) -> Iterator[tuple[Path, bool]]:
    children, has_people, is_nested = [], False, False
    for entry in entries(folder):
        if entry.name.startswith("sub-"):
            has_people = True
            is_nested = is_nested or bool(PERSON_FOLDER.fullmatch(entry.name) and entry.is_dir())
            if is_nested and folder.name != "derivatives":
                # The rest are more people. Other datasets can only be in derivatives/.
                children = ["derivatives"] if (folder / "derivatives").is_dir() else []
                break
        elif entry.name not in _NOT_INPUTS and entry.is_dir():
            children.append(entry.name)
    if has_people:
        yield folder, is_nested
    if len(children) > _MOST_DATASETS_IN_A_FOLDER:
        children = [name for name in children if name == "derivatives"]
    for name in sorted(children) if depth else ():
        yield from _people_folders(folder / name, depth - (name != "derivatives"))
