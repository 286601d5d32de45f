"""Where each result lies in the output folder: the scans' matrices and the group's files."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from connharm.bids.entities import DWI, FUNC
from connharm.bids.scans import Scan
from connharm.catalogue import EXPORT_FORMATS, METHODS, desc_label
from connharm.errors import MissingInputError
from connharm.formats.access import is_unfetched
from connharm.formats.binary import encode_relmat_h5
from connharm.formats.connectome import Connectome, MatrixSource
from connharm.formats.registry import read_connectome
from connharm.formats.text import encode_relmat_tsv
from connharm.formats.tsv import column_format, encode_tsv, read_tsv
from connharm.results.table import Table
from connharm.runtime.files import holds, move, write_whole
from connharm.weights import AMOUNT, WeightKind

logger = logging.getLogger(__name__)

THRESHOLDED, DEVIATION = "thresholded", "deviation"
STORAGE = {
    "tsv": {"StorageFormat": "Full"},
    "h5": {
        "StorageFormat": "UpperTriangular",
        "Serialization": "Square, with zeros below the diagonal",
    },
}

_ENCODERS: dict[str, Callable[[np.ndarray, Sequence[str]], bytes]] = {
    "tsv": encode_relmat_tsv,
    "h5": encode_relmat_h5,
}
_RELMAT_NAME = re.compile(
    r"(sub-.+)_atlas-([^_]+)_meas-([^_]+)_desc-([^_]+)_relmat\.(?:json|tsv|h5)"
)
_RECORD_NAME = re.compile(r"atlas-([^_]+)_meas-([^_]+)_run\.json")
_READERS = {"tsv": "dense", "h5": "hdf5"}


class Stored(NamedTuple):
    """A matrix in the output dataset, whole or not."""

    folder: Path
    scan: str
    atlas: str
    measure: str
    desc: str

    @property
    def stem(self) -> str:
        return f"{self.scan}_atlas-{self.atlas}_meas-{self.measure}"

    def path(self, extension: str) -> Path:
        return self.folder / f"{self.stem}_desc-{self.desc}_relmat.{extension}"

    @property
    def tables(self) -> list[Path]:
        """The table of regions that goes with a matrix of deviations, and its dictionary."""
        names = (f"{self.stem}_desc-{self.desc}_regions.{ending}" for ending in ("tsv", "json"))
        return [self.folder / name for name in names] if self.desc == DEVIATION else []

    @property
    def paths(self) -> list[Path]:
        """The files that it may have, with the sidecar last."""
        return [*self.tables, *(self.path(extension) for extension in (*_ENCODERS, "json"))]

    def sidecar(self) -> dict[str, Any]:
        return read_own_json(self.path("json"))

    def read(self, sidecar: Mapping[str, Any]) -> Connectome:
        extension = sidecar.get("Settings", {}).get("output_format", "tsv")
        kind = WeightKind.named(sidecar.get("WeightKind", AMOUNT))
        return read_connectome(MatrixSource(self.path(extension), _READERS[extension]), kind)

    def write(
        self,
        matrix: np.ndarray,
        labels: Sequence[str],
        extension: str,
        sidecar: dict[str, Any],
        writer: str,
        tables: Sequence[bytes] = (),
    ) -> None:
        """Write the matrix unless it is current. The sidecar comes last, and vouches for it."""
        files = dict(zip(self.tables, tables, strict=True))
        files[self.path(extension)] = _ENCODERS[extension](matrix, labels)
        files[self.path("json")] = encode_json(sidecar)
        if all(holds(*file) for file in reversed(files.items())):
            return
        self.path("json").unlink(missing_ok=True)
        for path, content in files.items():
            write_whole(path, content, writer)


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


def scan_folder(root: Path, scan: Scan) -> Path:
    return root.joinpath(
        f"sub-{scan.participant}", f"ses-{scan.session}" * bool(scan.session), scan.datatype
    )


def possible_folders(root: Path, scan: Scan) -> list[Path]:
    """Where results of the scan can lie. Another `weight_kind` may have put them elsewhere."""
    return [scan_folder(root, scan).with_name(datatype) for datatype in (DWI, FUNC)]


def page_path(root: Path, folder: Path) -> Path:
    """The participant page that shows the scans in this folder."""
    return root / f"{'_'.join(folder.relative_to(root).parts[:-1])}.html"


def all_folders(root: Path, person: str = "sub-*") -> list[Path]:
    places = (f"{above}/{d}" for above in (person, f"{person}/ses-*") for d in (DWI, FUNC))
    return [folder for place in places for folder in root.glob(place)]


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


def source_of(sidecar: Mapping[str, Any]) -> tuple[str, str]:
    """The dataset of a thresholded matrix's input file, and its path there."""
    _, dataset, path = sidecar["Sources"][0].split(":", 2)
    return dataset, path


@dataclass(frozen=True)
class GroupStore:
    """Paths under group/. The run's record is written after its tables, and vouches for them."""

    root: Path
    atlas: str
    measure: str

    @classmethod
    def finished(cls, root: Path) -> list[GroupStore]:
        named = (_RECORD_NAME.fullmatch(p.name) for p in sorted(root.glob("group/*_run.json")))
        groups = (cls(root, *match.groups()) for match in named if match)
        return [group for group in groups if group.has_record()]

    def has_record(self) -> bool:
        record = read_own_json(self.record)
        return (record.get("atlas"), record.get("measure")) == (self.atlas, self.measure)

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

    def table(self, name: str, suffix: str = "stats") -> tuple[Path, Path]:
        return self.path(name, f"{suffix}.tsv"), self.path(name, f"{suffix}.json")

    def stack(self, desc: str, extension: str) -> Path:
        return self.path(desc, f"connectomes.{extension}")

    def export(self, desc: str, formats: Iterable[str] = EXPORT_FORMATS) -> list[Path]:
        """A method's files of all scans and their table, after their sidecar."""
        return [*(self.stack(desc, end) for end in ("json", *formats)), *self.table(desc, "scans")]

    def exports(self) -> dict[str, dict[str, Any]]:
        """The sidecar of every method's export, by its desc label. It is empty if there is none."""
        sidecars = {d: read_own_json(self.stack(d, "json")) for d in map(desc_label, METHODS)}
        return {d: s if desc_label(str(s.get("Method"))) == d else {} for d, s in sidecars.items()}

    def model(self, desc: str) -> tuple[Path, Path]:
        return self.path(desc, "model.npz"), self.path(desc, "model.json")

    @property
    def mask(self) -> tuple[Path, Path]:
        return self.path("consistency", "mask.tsv"), self.path("consistency", "mask.json")

    def figures(self) -> list[Path]:
        """Whatever is named like this atlas's figures, ours or not."""
        return list(self.root.glob(f"group/figures/{self.prefix}_desc-*"))

    def results(self) -> list[Path]:
        """Whatever is named like its tables, mask and figures, ours or not."""
        tables = self.root.glob(f"group/{self.prefix}_desc-*_stats.*")
        return [*tables, *self.mask, *self.figures()]

    def write_table(self, name: str, table: Table, suffix: str = "stats") -> None:
        for path, content in zip(self.table(name, suffix), table_files(table), strict=True):
            write_whole(path, content)

    def read_table(
        self, name: str, skip: Collection[str] = ()
    ) -> tuple[pd.DataFrame, dict[str, str]]:
        """A table without the columns to ``skip``, and the description of each column."""
        path, dictionary = self.table(name)
        columns = {k: v for k, v in read_own_json(dictionary).items() if isinstance(v, dict)}
        try:
            rows = read_tsv(path, {key: entry["Format"] for key, entry in columns.items()}, skip)
            return rows, {key: columns[key]["Description"] for key in rows}
        except OSError, KeyError, ValueError:
            read_own(path)  # It may only not be fetched.
            raise MissingInputError(
                f"{str(path)!r} or its dictionary is missing or changed. Run the group level again."
            ) from None

    def models(self) -> dict[str, dict[str, Any]]:
        """The sidecar of each stored model by its desc label, without copies under other labels."""
        sidecars = {desc: read_own_json(self.model(desc)[1]) for desc in map(desc_label, METHODS)}
        return {
            desc: sidecar
            for desc, sidecar in sidecars.items()
            if "FitIDs" in sidecar and desc_label(str(sidecar.get("Method"))) == desc
        }

    def retire_model(self, desc: str) -> None:
        """Move a model out of the results. It is kept, since it may have been shared or cited."""
        model, sidecar = self.model(desc)
        kept = self.root / "logs" / "superseded" / f"{digest(read_own_json(sidecar))}_{model.name}"
        if os.path.lexists(model):
            move(model, kept)
            logger.info("Moved the earlier %s model to %s", desc, kept.parent)
        sidecar.unlink(missing_ok=True)


def table_files(table: Table) -> tuple[bytes, bytes]:
    """A table as TSV, and its dictionary as JSON."""
    columns = {
        column: {"Description": table.columns[column], "Format": column_format(values)}
        for column, values in table.rows.items()
    }
    return encode_tsv(table.rows), encode_json({"Description": table.description, **columns})


def encode_json(content: Any) -> bytes:
    return (json.dumps(content, indent=2, default=_plain) + "\n").encode()


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


def read_own(path: Path, fetched: bool = True) -> bytes:
    """A file of the output folder, which is empty if it is absent.

    What DataLad has not fetched is not absent. It stops the run, unless it need not be ``fetched``.
    """
    try:
        content = path.read_bytes()
    except FileNotFoundError, IsADirectoryError, NotADirectoryError:
        content = b""
    if not is_unfetched(path, content):
        return content
    if fetched:
        raise MissingInputError(
            f"The content of {path} has not been fetched, and connharm needs it to tell what the "
            "output folder holds. In that folder, run: datalad get ."
        )
    return b""


def read_own_json(path: Path) -> dict[str, Any]:
    """One of our own JSON files. One that is absent or damaged is empty, so it is made again."""
    try:
        content = json.loads(read_own(path))
    except ValueError:
        return {}
    return content if isinstance(content, dict) else {}


def digest(description: Any, values: np.ndarray | None = None) -> str:
    """A short fingerprint of anything that JSON can hold, and of an array."""
    hashed = hashlib.sha256(json.dumps(description, default=_plain).encode())
    if values is not None:
        hashed.update(np.ascontiguousarray(values).data)
    return hashed.hexdigest()[:20]
