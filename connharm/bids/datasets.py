"""The input datasets: which folders hold people, and how people of pooled ones are told apart."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from connharm.bids.entities import legal_label, without_prefix
from connharm.bids.scans import Dataset, Query
from connharm.errors import DataError, MissingInputError, UsageError, itemized, quoted
from connharm.formats.access import ALL_SCANS, read_json

logger = logging.getLogger(__name__)

# The label of each person in the output, by their pool and their label in the dataset.
OutputLabels = Mapping[tuple[str, str], str]

_PERSON_FOLDER = re.compile(r"sub-[^_.]+")
# MRtrix3_connectome's group level holds rescaled copies of its participant level's matrices.
_NOT_INPUTS = {"sourcedata", "code", "logs", "phenotype", "stimuli", "MRtrix3_connectome-group"}
_DEEPEST = 5
_MOST_DATASETS_IN_A_FOLDER = 1000


@dataclass(frozen=True)
class InputFolder:
    """A folder that the user named, with the `Dataset.site` and `Dataset.pool` of all in it."""

    path: Path
    site: str | None
    pool: str


def find_datasets(query: Query) -> dict[Dataset, bool]:
    """Every folder with people in it, and whether each person there is a plain ``sub-X`` folder.

    The people are not listed, since a job for one of them must not depend on their number.
    """
    output = query.output_dir.resolve() if query.output_dir else None
    datasets: dict[Dataset, bool] = {}
    seen: dict[Path, InputFolder] = {}
    for given in input_folders(query):
        named_itself = given.path if query.derivatives else None
        for root, is_nested in _people_folders(given.path, _DEEPEST):
            real = root.resolve()
            if root != named_itself and (real == output or is_own_output(root)):
                continue
            if real in seen:
                _check_same_pool(root, seen[real], given)
                continue
            seen[real] = given
            name = "-".join(filter(None, [given.site, "" if root == named_itself else root.name]))
            name = re.sub(r"[^\w.+-]+", "-", name or root.name, flags=re.ASCII).strip("-")
            name = _unused_name(name or "dataset", [dataset.name for dataset in datasets], "-")
            datasets[Dataset(name, root, given.site, given.pool)] = is_nested
    return datasets


def input_folders(query: Query) -> list[InputFolder]:
    """The folders of `Query.derivatives`, or else `Query.bids_dir`."""
    bids_dir = absolute(query.bids_dir)
    named = list(dict.fromkeys(map(_split_name, query.derivatives))) or [(None, bids_dir)]
    paths = dict.fromkeys([bids_dir, *(path for _, path in named)])
    if absent := [str(path) for path in paths if not path.is_dir()]:
        remedy = "Check the paths; in a container, check that they are mounted."
        if any(Path(path).is_file() for path in absent):
            remedy = f"{ALL_SCANS} To pool several, join them into one."
        raise MissingInputError(itemized("These are not folders:", absent, remedy))
    owners = [site or (bids_dir if path.is_relative_to(bids_dir) else path) for site, path in named]
    pools: dict[str | Path, str] = {}
    for owner in dict.fromkeys(owners):
        label = legal_label(owner if isinstance(owner, str) else owner.name)
        pools[owner] = _unused_name(label or "dataset", list(pools.values()), "")
    return [
        InputFolder(path, site, pools[o]) for (site, path), o in zip(named, owners, strict=True)
    ]


def _split_name(argument: str) -> tuple[str | None, Path]:
    name, equals, path = argument.partition("=")
    if not equals or Path(argument).is_dir():
        return None, absolute(argument)
    if not name.strip() or not path:
        raise UsageError(
            f"`derivatives={argument!r}` lacks a name or a path. "
            "Write `derivatives='NAME=PATH'` or `derivatives='PATH'`."
        )
    return name.strip(), absolute(path)


def _people_folders(folder: Path, depth: int) -> Iterator[tuple[Path, bool]]:
    children, has_people, is_nested = [], False, False
    for entry in entries(folder):
        if entry.name.startswith("sub-"):
            has_people = True
            is_nested = is_nested or bool(_PERSON_FOLDER.fullmatch(entry.name) and entry.is_dir())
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


def _check_same_pool(root: Path, first: InputFolder, second: InputFolder) -> None:
    if first.pool != second.pool:
        raise UsageError(
            f"`derivatives` reaches {root} twice, as {first.site or first.pool!r} and as "
            f"{second.site or second.pool!r}. Name each dataset once."
        )


def _unused_name(name: str, taken: list[str], joint: str) -> str:
    numbered = (f"{name}{joint}{number}" for number in range(2, len(taken) + 2))
    folded = {other.lower() for other in taken}
    return next(option for option in (name, *numbered) if option.lower() not in folded)


def output_labels(people: Iterable[tuple[str, str]]) -> OutputLabels:
    """Give each person a legal label, led by their pool's if another pool has the same one."""
    legal = {(pool, person): legal_label(person) for pool, person in people}
    pools = defaultdict(set)
    for (pool, _), label in legal.items():
        pools[label].add(pool)
    labels = {
        (pool, person): pool + label if len(pools[label]) > 1 else label
        for (pool, person), label in legal.items()
    }
    _check_distinct(labels)
    return labels


def _check_distinct(labels: OutputLabels) -> None:
    owners = defaultdict(list)
    for (pool, person), label in labels.items():
        owners[label].append(f"{person!r} of {pool}")
    problems = [
        f"{' and '.join(sorted(people))} would be sub-{label}"
        for label, people in sorted(owners.items())
        if len(people) > 1 or not label
    ]
    if problems:
        remedy = (
            "Use letters and digits in labels, or give the datasets other names with `derivatives`."
        )
        raise DataError(itemized("These people get no label of their own:", problems, remedy))


def note_renamed(labels: OutputLabels) -> None:
    """Log whose label gained a dataset's name."""
    if shared := {person for (_, person), label in labels.items() if label != legal_label(person)}:
        logger.info(
            "Several datasets have %s. They are taken for different people, whose labels gain "
            "the dataset's name.",
            quoted(f"sub-{person}" for person in sorted(shared)),
        )


def source_labels(requested: Iterable[str], pools: Collection[str]) -> set[str]:
    """The labels that the requested people may have in their datasets."""
    labels = {without_prefix(label, "sub") for label in requested}
    prefixes = pools if len(pools) > 1 else ()
    return labels | {label.removeprefix(pool) for label in labels for pool in prefixes} - {""}


def is_own_output(root: Path) -> bool:
    """Whether connharm wrote this dataset."""
    try:
        description = read_json(root / "dataset_description.json")
    except DataError, MissingInputError:  # Other tools' datasets need no sound description.
        return False
    match description.get("GeneratedBy"):
        case [{"Name": "connharm"}, *_]:
            return True
    return False


def enclosing_datasets(root: Path) -> list[Path]:
    """The datasets that have this folder among their derivatives, nearest first."""
    return [folder.parent for folder in (root, *root.parents) if folder.name == "derivatives"]


def absolute(path: Path | str) -> Path:
    """A path without ``~`` or ``..``. Links stay, since DataLad's lead to files named by hash."""
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111


def entries(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    """A folder's visible entries, read only as far as they are used."""
    try:
        with os.scandir(folder) as found:
            for entry in found:
                if entry.name[0] != ".":
                    yield entry
    except PermissionError:
        raise MissingInputError(
            f"{folder} may not be read. Ask for access, or name the datasets to read with "
            "`derivatives`."
        ) from None
