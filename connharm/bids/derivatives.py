"""The output folder as a BIDS dataset: its root files, scans' matrices and group results."""

import csv
import hashlib
import io
import json
import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
import pandas as pd

from connharm.bids.datasets import is_own_output
from connharm.bids.scans import Dataset, Scan
from connharm.catalogue import METHODS, desc_label
from connharm.cohort import PERSON
from connharm.errors import MissingInputError, OutputError
from connharm.formats.binary import encode_relmat_h5
from connharm.formats.text import encode_relmat_tsv
from connharm.results.table import Table
from connharm.runtime.files import holds, write_if_changed, write_whole
from connharm.version import __version__

logger = logging.getLogger(__name__)

BIDS_VERSION = "1.11.1"
THRESHOLDED = "thresholded"
STORAGE = {
    "tsv": {"StorageFormat": "Full"},
    "h5": {
        "StorageFormat": "UpperTriangular",
        "Serialization": "Square, with zeros below the diagonal",
    },
}

_DESCRIPTION = "dataset_description.json"
# BIDS has no connectivity matrices, reports or group folder yet. A trailing slash would not match.
_BIDSIGNORE = b"*_relmat.*\n*.html\n/group\n/atlas-*_nodes.*\n"
_PARTICIPANT_COLUMNS = {
    "source_dataset": "The dataset that this person's connectomes came from.",
    "source_participant_id": "This person's identifier in that dataset.",
}
_ENCODERS: dict[str, Callable[[np.ndarray, Sequence[str]], bytes]] = {
    "tsv": encode_relmat_tsv,
    "h5": encode_relmat_h5,
}
_RELMAT_NAME = re.compile(
    r"(sub-.+)_atlas-([^_]+)_meas-([^_]+)_desc-([^_]+)_relmat\.(?:json|tsv|h5)"
)
_MISSING = "n/a"
_DTYPES = {"number": "float64", "integer": "int64", "boolean": "bool", "string": "str"}


def check_output_folder(output: Path, bids_dir: Path) -> None:
    """Stop unless the folder is new, free of other datasets, or connharm's own."""
    folder, source = output.resolve(), bids_dir.resolve()
    remedy = "Choose another `output_dir`, such as `bids_dir`/derivatives/connharm."
    if folder.is_relative_to(source) and source / "derivatives" not in folder.parents:
        raise OutputError(f"{str(output)!r} is part of the input, which is left as it is. {remedy}")
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise OutputError(f"{str(existing)!r} is not a folder that you may write to. {remedy}")
    # Looked at twice, since a job beside this one may be starting the dataset just now.
    if not is_own_output(folder) and _holds_data(folder) and not is_own_output(folder):
        raise OutputError(f"{str(output)!r} holds a dataset that connharm did not write. {remedy}")


def _holds_data(folder: Path) -> bool:
    patterns = (_DESCRIPTION, "participants.tsv", "sub-*", "group", f"*/{_DESCRIPTION}")
    return any(next(folder.glob(pattern), None) for pattern in patterns)


@contextmanager
def locked(output: Path, name: str, busy: str | None = None) -> Iterator[None]:
    """Hold a lock among the jobs that share the folder. With ``busy``, stop rather than wait."""
    from filelock import FileLock, Timeout

    try:
        with FileLock(output / "logs" / f".{name}.lock", timeout=-1 if busy is None else 0):
            yield
    except Timeout:
        raise OutputError(busy) from None


def start_dataset(output: Path, scans: Iterable[Scan]) -> None:
    """Write the root files. They do not depend on which people a job was given."""
    datasets = {scan.dataset for scan in scans}
    if output.resolve() in {dataset.root.resolve() for dataset in datasets}:
        raise OutputError(f"{str(output)!r} is one of the inputs. Choose another `output_dir`.")
    if not holds(output / _DESCRIPTION, _description(output, datasets)):
        with locked(output, "root"):
            write_if_changed(output / _DESCRIPTION, _description(output, datasets))
    write_if_changed(output / ".bidsignore", _BIDSIGNORE)
    write_if_changed(output / "descriptions.tsv", _descriptions())


def _description(output: Path, datasets: Iterable[Dataset]) -> bytes:
    """The description, with what users or other jobs have added to it."""
    known = read_own_json(output / _DESCRIPTION)
    links = known.get("DatasetLinks", {}) | {d.name: d.root.resolve().as_uri() for d in datasets}
    links = dict(sorted(links.items()))
    defaults = {"Name": "Harmonized structural connectomes", "BIDSVersion": BIDS_VERSION}
    ours = {
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "connharm", "Version": __version__}],
        "SourceDatasets": [{"URL": link} for link in links.values()],
        "DatasetLinks": links,
    }
    return encode_json(defaults | known | ours)


def _descriptions() -> bytes:
    texts = {THRESHOLDED: "Symmetric, with a zero diagonal, thresholded and normalised."} | {
        desc_label(name): f"Masked and harmonized with {name}: {method.description}."
        for name, method in METHODS.items()
    }
    rows = {"desc_id": [f"desc-{label}" for label in texts], "description": list(texts.values())}
    return encode_tsv(pd.DataFrame(rows))


def list_participants(output: Path, scans: Sequence[Scan], create: bool) -> None:
    """Bring participants.tsv up to date.

    Only a run that sees the whole folder may ``create`` it: a table written by one job of many
    would leave the others out when their folders are merged.
    """
    path = output / "participants.tsv"
    if not create and not path.exists():
        return
    with locked(output, "root"):
        tables = [
            pd.DataFrame([_participant(s) for s in scans], columns=[PERSON, *_PARTICIPANT_COLUMNS])
        ]
        if path.exists():
            tables.append(_read_tsv(path))
        if create:
            folders = [folder.name for folder in output.glob("sub-*/")]
            tables.append(pd.DataFrame({PERSON: folders}))
        people = pd.concat(tables).groupby(PERSON, as_index=False).first()
        write_if_changed(
            path, encode_tsv(people[people[PERSON].isin(folders)] if create else people)
        )
    columns = {name: {"Description": text} for name, text in _PARTICIPANT_COLUMNS.items()}
    write_if_changed(path.with_suffix(".json"), encode_json(columns))


def _participant(scan: Scan) -> tuple[str, str, str]:
    return f"sub-{scan.participant}", scan.dataset.name, f"sub-{scan.source_participant}"


class Stored(NamedTuple):
    """A matrix in the output dataset, whole or not."""

    folder: Path
    scan: str
    atlas: str
    measure: str
    desc: str

    def path(self, extension: str) -> Path:
        entities = f"atlas-{self.atlas}_meas-{self.measure}_desc-{self.desc}"
        return self.folder / f"{self.scan}_{entities}_relmat.{extension}"

    def sidecar(self) -> dict[str, Any]:
        return read_own_json(self.path("json"))

    def write(
        self, matrix: np.ndarray, labels: Sequence[str], extension: str, sidecar: dict[str, Any]
    ) -> None:
        """Write the matrix unless it is current. The sidecar comes last, and vouches for it."""
        content, description = _ENCODERS[extension](matrix, labels), encode_json(sidecar)
        if holds(self.path("json"), description) and holds(self.path(extension), content):
            return
        self.remove()
        write_whole(self.path(extension), content)
        write_whole(self.path("json"), description)

    def remove(self) -> None:
        for extension in ("json", *_ENCODERS):
            self.path(extension).unlink(missing_ok=True)


@dataclass(frozen=True)
class MatrixStore:
    """The matrices of one atlas and measure."""

    root: Path
    atlas: str
    measure: str

    def entry(self, scan: Scan, desc: str) -> Stored:
        return Stored(scan_folder(self.root, scan), scan.name, self.atlas, self.measure, desc)

    def uri(self, scan: Scan, desc: str, extension: str) -> str:
        return f"bids::{self.entry(scan, desc).path(extension).relative_to(self.root).as_posix()}"

    def entries(self, folders: Iterable[Path]) -> Iterator[Stored]:
        """What these folders hold of this atlas and measure."""
        return (s for s in stored_in(folders) if (s.atlas, s.measure) == (self.atlas, self.measure))


def scan_folder(root: Path, scan: Scan) -> Path:
    return root.joinpath(
        f"sub-{scan.participant}", f"ses-{scan.session}" * bool(scan.session), "dwi"
    )


def page_path(root: Path, folder: Path) -> Path:
    """The participant page that shows the scans in this folder."""
    return root / f"{'_'.join(folder.relative_to(root).parts[:-1])}.html"


def all_folders(root: Path) -> list[Path]:
    return [*root.glob("sub-*/dwi"), *root.glob("sub-*/ses-*/dwi")]


def stored_in(folders: Iterable[Path]) -> Iterator[Stored]:
    for folder in folders:
        with suppress(FileNotFoundError):
            matches = (_RELMAT_NAME.fullmatch(path.name) for path in folder.iterdir())
            found = {match.groups() for match in matches if match}
            yield from (Stored(folder, *groups) for groups in sorted(found))


def remove_if_empty(root: Path, folder: Path) -> None:
    """Remove a scan folder that has lost its last file, with its session's and person's."""
    with suppress(OSError):
        while folder != root:
            folder.rmdir()
            folder = folder.parent


def source_uris(scan: Scan) -> list[str]:
    """The scan's input files, as BIDS URIs."""
    paths = dict.fromkeys(source.path for source in (scan.weights, scan.counts) if source)
    return [
        f"bids:{scan.dataset.name}:{os.path.relpath(path, scan.dataset.root)}" for path in paths
    ]


@dataclass(frozen=True)
class GroupStore:
    """Paths under group/. The run's record is written after its tables, and vouches for them."""

    root: Path
    atlas: str
    measure: str

    @classmethod
    def finished(cls, root: Path) -> list[GroupStore]:
        records = map(read_own_json, sorted(root.glob("group/atlas-*_run.json")))
        return [cls(root, record["atlas"], record["measure"]) for record in records if record]

    @property
    def prefix(self) -> str:
        return f"atlas-{self.atlas}_meas-{self.measure}"

    @property
    def report(self) -> Path:
        return self.root / f"group_{self.prefix}.html"

    @property
    def record(self) -> Path:
        return self.root / "group" / f"{self.prefix}_run.json"

    def path(self, desc: str, ending: str) -> Path:
        return self.root / "group" / f"{self.prefix}_desc-{desc}_{ending}"

    def figure(self, name: str) -> Path:
        return (
            self.root / "group" / "figures" / f"{self.prefix}_desc-{name.replace('.', '_figure.')}"
        )

    def write_table(self, name: str, table: Table) -> None:
        columns = {
            column: {"Description": table.columns[column], "Format": _column_format(values)}
            for column, values in table.rows.items()
        }
        write_whole(self.path(name, "stats.tsv"), encode_tsv(table.rows))
        dictionary = {"Description": table.description, **columns}
        write_whole(self.path(name, "stats.json"), encode_json(dictionary))

    def read_table(self, name: str) -> tuple[pd.DataFrame, dict[str, str]]:
        """A table, and the description of each column."""
        path, dictionary = (
            self.path(name, "stats.tsv"),
            read_own_json(self.path(name, "stats.json")),
        )
        columns = {key: entry for key, entry in dictionary.items() if isinstance(entry, dict)}
        try:
            rows = _read_tsv(path, {key: entry["Format"] for key, entry in columns.items()})
            return rows, {key: columns[key]["Description"] for key in rows}
        except OSError, KeyError, ValueError:
            raise MissingInputError(
                f"{str(path)!r} or its dictionary is missing or changed. Run the group level again."
            ) from None

    def remove_results(self) -> None:
        """Remove everything but the models, starting with what vouches for the rest."""
        citations = (self.root / "logs" / f"CITATION.{kind}" for kind in ("md", "bib"))
        patterns = [f"{self.prefix}_desc-*_{end}.*" for end in ("stats", "mask")]
        patterns.append(f"figures/{self.prefix}_desc-*_figure.*")
        files = [path for pattern in patterns for path in (self.root / "group").glob(pattern)]
        for path in (self.report, self.record, *files, *(citations if files else ())):
            path.unlink(missing_ok=True)

    def models(self) -> dict[str, dict[str, Any]]:
        """The sidecar of each stored model, by its desc label."""
        files = (self.root / "group").glob(f"{self.prefix}_desc-*_model.npz")
        return {
            path.name.split("_")[2].removeprefix("desc-"): read_own_json(path.with_suffix(".json"))
            for path in files
        }

    def retire_model(self, desc: str) -> None:
        """Move a model out of the results. It is kept, since it may have been shared or cited."""
        model, sidecar = self.path(desc, "model.npz"), self.path(desc, "model.json")
        kept = self.root / "logs" / "superseded" / f"{digest(read_own_json(sidecar))}_{model.name}"
        kept.parent.mkdir(parents=True, exist_ok=True)
        model.replace(kept)
        sidecar.unlink(missing_ok=True)
        logger.info("Moved the earlier %s model to %s", desc, kept.parent)


def encode_json(content: Any) -> bytes:
    return (json.dumps(content, indent=2, default=_plain) + "\n").encode()


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


def read_own_json(path: Path) -> dict[str, Any]:
    """One of our own JSON files. One that is absent or damaged is empty, so it is made again."""
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:
        return {}
    return content if isinstance(content, dict) else {}


def digest(description: Any, values: np.ndarray | None = None) -> str:
    """A short fingerprint of anything that JSON can hold, and of an array."""
    hashed = hashlib.sha256(json.dumps(description, default=_plain).encode())
    if values is not None:
        hashed.update(np.ascontiguousarray(values).data)
    return hashed.hexdigest()[:20]


def _column_format(values: pd.Series) -> str:
    """The BIDS ``Format`` of a column."""
    kind = pd.api.types.infer_dtype(values)
    if kind in ("boolean", "integer") and not values.hasnans:
        return kind
    return "number" if kind in ("floating", "integer", "mixed-integer-float") else "string"


def encode_tsv(rows: pd.DataFrame) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerow(rows.columns)
    if len(rows):
        writer.writerows(zip(*(_cells(rows[name]) for name in rows), strict=True))
    return text.getvalue().encode(errors="backslashreplace")


def _cells(values: pd.Series) -> list:
    kind = _column_format(values)
    if kind == "string":
        return values.to_numpy(dtype=object, na_value=_MISSING).tolist()
    # pandas' own writer takes several times as long over floats.
    array = values.to_numpy(_DTYPES[kind], **{"na_value": np.nan} if kind == "number" else {})
    printed = orjson.dumps(np.ascontiguousarray(array), option=orjson.OPT_SERIALIZE_NUMPY)
    return printed[1:-1].decode().replace("null", _MISSING).split(",")


def _read_tsv(path: Path, formats: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Read a table. A column without a format is text."""
    dtypes = defaultdict(lambda: "str", {n: _DTYPES[kind] for n, kind in (formats or {}).items()})
    return pd.read_csv(path, sep="\t", dtype=dtypes, keep_default_na=False, na_values=[_MISSING])
