"""The output folder as a BIDS dataset: whether it can be used, its locks, and its root files.

Users add to the root files, so connharm only ever puts its own lines, rows and keys into them.
"""

import csv
import io
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from connharm.bids.datasets import is_own_output
from connharm.bids.derivatives import DEVIATION, THRESHOLDED, encode_json, read_own
from connharm.bids.scans import Dataset, Scan
from connharm.catalogue import METHODS, desc_label
from connharm.cohort import PERSON
from connharm.errors import DataError, OutputError
from connharm.formats.access import opening, read_json, read_text
from connharm.formats.delimited import guarded
from connharm.formats.tsv import MISSING, encode_rows
from connharm.runtime.files import write_whole
from connharm.runtime.locks import holding
from connharm.version import __version__

BIDS_VERSION = "1.11.1"
DESCRIPTION = "dataset_description.json"

# BIDS has no connectivity matrices, reports or group folder yet. A trailing slash would not match.
_IGNORED = ("*_regions.*", "*_relmat.*", "*.html", "/group", "/atlas-*_nodes.*")
_PARTICIPANT_COLUMNS = {
    "source_dataset": "The dataset that this person's connectomes came from.",
    "source_participant_id": "This person's identifier in that dataset.",
}
# Gives a file's new content, or None if it needs no change.
Edit = Callable[[Path], bytes | None]


def check_output_folder(output: Path, bids_dir: Path) -> None:
    """Stop unless the folder is new, free of other datasets, or connharm's own."""
    folder, source = output.resolve(), bids_dir.resolve()
    remedy = "Choose another `output_dir`, such as `bids_dir`/derivatives/connharm."
    if source.is_file() and source.is_relative_to(folder):
        raise OutputError(
            f"{str(output)!r} holds the input, which is left as it is. Choose another `output_dir`."
        )
    if _is_part_of(source, folder):
        raise OutputError(f"{str(output)!r} is part of the input, which is left as it is. {remedy}")
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise OutputError(f"{str(existing)!r} is not a folder that you may write to. {remedy}")
    # Looked at twice, since a job beside this one may be starting the dataset just now.
    if not is_own_output(folder) and _holds_data(folder) and not is_own_output(folder):
        read_own(folder / DESCRIPTION)  # It may be ours after all, and only not fetched.
        raise OutputError(f"{str(output)!r} holds a dataset that connharm did not write. {remedy}")


def _is_part_of(source: Path, folder: Path) -> bool:
    """A plain folder of files may hold the output. A dataset has derivatives/ for that."""
    if not folder.is_relative_to(source) or source / "derivatives" in folder.parents:
        return False
    around = [path for path in folder.parents if path.is_relative_to(source)]
    return (
        folder == source
        or any(name.startswith("sub-") for name in folder.relative_to(source).parts)
        or any((path / DESCRIPTION).exists() for path in around)
    )


def _holds_data(folder: Path) -> bool:
    patterns = (DESCRIPTION, "participants.tsv", "sub-*", "group", f"*/{DESCRIPTION}")
    return any(next(folder.glob(pattern), None) for pattern in patterns)


@contextmanager
def locked(output: Path, name: str, busy: str | None = None) -> Iterator[None]:
    """Hold a lock among the jobs that share the folder. With ``busy``, stop rather than wait."""
    with ExitStack() as stack:
        try:
            stack.enter_context(holding(output / "logs" / f".{name}.lock", wait=busy is None))
        except TimeoutError as error:
            raise OutputError(busy or str(error)) from None
        yield


def check_dataset(output: Path, scans: Iterable[Scan]) -> None:
    """Stop now if the folder is an input, or a root file could not be added to later."""
    datasets = {scan.dataset for scan in scans}
    if output.resolve() in {dataset.root.resolve() for dataset in datasets}:
        raise OutputError(f"{str(output)!r} is one of the inputs. Choose another `output_dir`.")
    for name, edit in _root_edits(datasets).items():
        edit(output / name)
    _Rows.read(output / "participants.tsv", PERSON)
    _with_column_descriptions(output / "participants.json")


def start_dataset(output: Path, scans: Iterable[Scan]) -> None:
    """Write the root files. They do not depend on which people a job was given."""
    for name, edit in _root_edits({scan.dataset for scan in scans}).items():
        _apply(edit, output / name)


def _root_edits(datasets: Collection[Dataset]) -> dict[str, Edit]:
    return {
        DESCRIPTION: partial(_with_sources, datasets),
        ".bidsignore": _with_ignored,
        "descriptions.tsv": _with_descriptions,
    }


def _apply(edit: Edit, path: Path) -> None:
    """Most jobs find nothing to change, and so need no lock."""
    if edit(path) is not None:
        with locked(path.parent, "root"):
            if (content := edit(path)) is not None:
                write_whole(path, content)


def dataset_links(output: Path) -> dict[str, str]:
    """Where each input dataset lay when it was last read."""
    return _fields(output / DESCRIPTION).get("DatasetLinks", {})


def _with_sources(datasets: Iterable[Dataset], path: Path) -> bytes | None:
    known = _fields(path)
    links, sources = dict(known.get("DatasetLinks", {})), list(known.get("SourceDatasets", []))
    for dataset in sorted(datasets, key=lambda dataset: dataset.name):
        link = dataset.root.resolve().as_uri()
        earlier = links.get(dataset.name)
        # A DOI or a web address is the user's, and holds wherever the dataset lies.
        if earlier is None or earlier.startswith("file:"):
            links[dataset.name] = link
            sources = [s | {"URL": link} if earlier and _url(s) == earlier else s for s in sources]
        if earlier is None and link not in map(_url, sources):
            sources.append({"URL": link})
    links = dict(sorted(links.items()))
    if set(links) != set(known.get("DatasetLinks", ())):  # Whichever job came first.
        place = {link: number for number, link in enumerate(links.values())}
        sources.sort(key=lambda source: place.get(_url(source), len(place)))
    maker, *others = known.get("GeneratedBy", [{}])
    defaults = {"Name": "Harmonized connectomes", "BIDSVersion": BIDS_VERSION}
    ours = {
        "DatasetType": "derivative",
        "GeneratedBy": [maker | {"Name": "connharm", "Version": __version__}, *others],
        "SourceDatasets": sources,
        "DatasetLinks": links,
    }
    if known.get("Name") == "Harmonized structural connectomes":  # 0.1.0's, and not the user's.
        ours["Name"] = defaults["Name"]
    fields = defaults | known | ours
    return None if fields == known else encode_json(fields)


def _url(source: object) -> Any:
    return source.get("URL") if isinstance(source, dict) else None


def _with_ignored(path: Path) -> bytes | None:
    lines = read_own(path).splitlines()
    lacking = [line.encode() for line in _IGNORED if line.encode() not in lines]
    # Ours go first, since a later line overrules an earlier one.
    return b"\n".join([*lacking, *lines, b""]) if lacking else None


def _with_descriptions(path: Path) -> bytes | None:
    texts = {THRESHOLDED: "Symmetric, with a zero diagonal, thresholded and normalised."} | {
        desc_label(name): f"Masked and harmonized with {name}: {method.description}."
        for name, method in METHODS.items()
    }
    texts[DEVIATION] = "Z scores against a model's controls, for research only."
    table = _Rows.read(path, "desc_id")
    listed = table.keys()
    lacking = {f"desc-{d}": [text] for d, text in texts.items() if f"desc-{d}" not in listed}
    return table.encode() if table.fill(["description"], lacking) else None


def list_participants(output: Path, scans: Sequence[Scan], create: bool) -> None:
    """Enter those of the scans' people in participants.tsv who have a folder.

    Only a run that sees the whole folder may ``create`` it: a table written by one job of many
    would leave the others out when their folders are merged.
    """
    path = output / "participants.tsv"
    if not create and not os.path.lexists(path):
        return
    people = {
        f"sub-{scan.participant}": [scan.dataset.name, f"sub-{scan.source_participant}"]
        for scan in reversed(scans)
    }
    people = {person: cells for person, cells in people.items() if (output / person).is_dir()}
    unknown = [folder.name for folder in output.glob("sub-*/")] if create else []

    def with_people(path: Path) -> bytes | None:
        table = _Rows.read(path, PERSON)
        listed = table.keys()
        new = {person: [MISSING, MISSING] for person in unknown if person not in listed}
        was_sorted = table.rows == sorted(table.rows, key=table.key_of)
        if not table.fill(list(_PARTICIPANT_COLUMNS), dict(sorted((new | people).items()))):
            return None
        if was_sorted:
            table.rows.sort(key=table.key_of)
        return table.encode()

    _apply(with_people, path)
    _apply(_with_column_descriptions, path.with_suffix(".json"))


def unlist_participants(output: Path, people: Collection[str]) -> None:
    """Take out the rows of people whose folders were removed, unless a user has added to them."""

    def without_people(path: Path) -> bytes | None:
        table = _Rows.read(path, PERSON)
        theirs = [name not in (PERSON, *_PARTICIPANT_COLUMNS) for name in table.header]
        kept = [
            row
            for row in table.rows
            if table.key_of(row) not in people
            or any(added and c not in ("", MISSING) for added, c in zip(theirs, row, strict=False))
        ]
        return None if kept == table.rows else encode_rows(table.header, kept)

    if people:
        _apply(without_people, output / "participants.tsv")


def _with_column_descriptions(path: Path) -> bytes | None:
    known = _fields(path)
    lacking = {n: {"Description": t} for n, t in _PARTICIPANT_COLUMNS.items() if n not in known}
    return encode_json(known | lacking) if lacking else None


def _fields(path: Path) -> dict[str, Any]:
    """A JSON file that users may edit. A slip of theirs stops the run, so that nothing is lost."""
    return read_json(path) if read_own(path).strip() else {}


@dataclass
class _Rows:
    """A table that users may edit, with every cell as it is written."""

    header: list[str]
    rows: list[list[str]]
    key_at: int

    @classmethod
    def read(cls, path: Path, key: str) -> _Rows:
        if not read_own(path).strip():
            return cls([key], [], 0)
        with opening(path):
            cells = csv.reader(io.StringIO(read_text(path)), delimiter="\t", strict=True)
            header, *rows = filter(None, cells)
        if key not in header:
            raise DataError(
                f"{path} has no column {key!r}, so connharm cannot add its rows. Put the column "
                "back, and save the table with tabs between the cells."
            )
        rows = [row + [MISSING] * (len(header) - len(row)) for row in rows]
        return cls(header, rows, header.index(key))

    def key_of(self, row: list[str]) -> str:
        return row[self.key_at].strip()

    def keys(self) -> set[str]:
        return set(map(self.key_of, self.rows))

    def fill(self, columns: list[str], values: dict[str, list[str]]) -> bool:
        """Set these columns in the rows with these keys, and say whether that changed anything."""
        if not values:
            return False
        before, width = [row.copy() for row in self.rows], len(self.header)
        self.header += [name for name in columns if name not in self.header]
        for row in self.rows:
            row[width:width] = [MISSING] * (len(self.header) - width)
        listed = self.keys()
        for key in (key for key in values if key not in listed):
            self.rows.append([MISSING] * len(self.header))
            self.rows[-1][self.key_at] = key
        places = [self.header.index(name) for name in columns]
        for row in self.rows:
            for place, text in zip(places, values.get(self.key_of(row), ()), strict=False):
                row[place] = guarded(text)
        return self.rows != before

    def encode(self) -> bytes:
        return encode_rows(self.header, self.rows)
