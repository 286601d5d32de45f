"""Connectomes outside BIDS: the files that a table of covariates lists."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path, PurePath

from connharm.bids.datasets import absolute
from connharm.bids.entities import entities_in
from connharm.bids.measures import Producer, kind_of, measure_in, words_of
from connharm.bids.participant_tables import (
    BLANKS,
    ENTITY_COLUMNS,
    PERSON_COLUMNS,
    SESSION_COLUMNS,
    file_column,
    labels_in,
)
from connharm.bids.producers import (
    FORMAT_OF_EXTENSION,
    FileKind,
    FileName,
    could_be_matrix,
    recognise,
)
from connharm.bids.scans import ConnectomeFile, Dataset
from connharm.errors import DataError, quoted
from connharm.formats.access import ALL_SCANS
from connharm.formats.sheets import Sheet

logger = logging.getLogger(__name__)

# The dataset of the files that a table lists.
LISTED = "listed"
_MEASURE_OF_COLUMN = {"lengths": "meanlength", "counts": "count"}
_NAMING_FOLDERS = 3


def listed_files(sheet: Sheet, bids_dir: Path, by_name: bool) -> list[ConnectomeFile]:
    """The files that the table lists, if it does.

    Relative paths start at the table's folder, or else at `bids_dir`. Optional columns give the
    ``atlas``, the ``measure``, and files of ``lengths`` and ``counts``.
    """
    position = file_column(sheet, by_name)
    if position is None:
        return []
    paths = _listed_paths(sheet, position, bids_dir)
    if len(paths) > 2 and len(set(paths)) == 1 and paths[0]:
        raise DataError(f"{sheet.path} lists {paths[0]} for every scan. {ALL_SCANS}")
    other_paths = {
        measure: _listed_paths(sheet, at, bids_dir)
        for name, measure in _MEASURE_OF_COLUMN.items()
        if (at := sheet.find(name)) is not None and any(map(could_be_matrix, sheet.column(at)))
    }
    folders = {
        path.rpartition(os.sep)[0] for c in (paths, *other_paths.values()) for path in c if path
    }
    dataset = Dataset(LISTED, Path(os.path.commonpath([f or os.sep for f in folders])), pool=LISTED)
    rows = list(row_entities(sheet))
    named = _loose_measures(
        paths, [row.get("sub", "") for row in rows], absolute(sheet.path).parent
    )
    files, unlisted = [], []
    for row, entities in enumerate(rows):
        if not paths[row]:
            unlisted.append(entities.get("sub", ""))
            continue
        if "sub" not in entities:
            raise DataError(f"{sheet.path}: the row of {paths[row]!r} has no id. Give it one.")
        kind = _listed_kind(paths[row], entities)
        kind = kind._replace(measure=kind.measure or named[row])
        files.append(ConnectomeFile(paths[row], dataset, entities["sub"], entities, kind))
        for measure, column in other_paths.items():
            if column[row]:
                beside = _listed_kind(column[row], {})._replace(atlas=kind.atlas, measure=measure)
                files.append(
                    ConnectomeFile(column[row], dataset, entities["sub"], entities, beside)
                )
    logger.info("Taking the connectomes from column %r of %s.", sheet.header[position], sheet.path)
    if unlisted:
        logger.warning("%s lists no file for %s.", sheet.path, quoted(unlisted))
    return files


def _loose_measures(paths: list[str], people: list[str], table_folder: Path) -> list[str | None]:
    """The measure that each file's name gives, or else its nearest folders' below the table's.

    A word that only some files have may be a diagnosis or a site, so it must be unambiguous.
    """
    for folders in (0, _NAMING_FOLDERS):
        names = [
            _words(path, person, table_folder, folders) if path else {}
            for path, person in zip(paths, people, strict=True)
        ]
        first, *others = [words for words, path in zip(names, paths, strict=True) if path]
        shared = [word for key, word in first.items() if all(key in words for words in others)]
        if measure := measure_in("_".join(shared)):
            return [measure] * len(paths)
        own = [measure_in("_".join(words.values())) for words in names]
        if any(plain := [name if name and kind_of(name, Producer.USER) else None for name in own]):
            return plain
    return [None] * len(paths)


def _words(path: str, person: str, table_folder: Path, folders: int) -> dict[str, str]:
    """The words at the end of a path, but for the person's id, by their lower case."""
    relative = PurePath(os.path.relpath(path, table_folder))
    parts = [*relative.parent.parts, relative.stem]
    ids = ("sub", person.lower())
    words = words_of("_".join(parts[-1 - folders :]))
    return {word.lower(): word for word in words if word.lower() not in ids}


def _listed_paths(sheet: Sheet, position: int, bids_dir: Path) -> list[str]:
    cells = [
        "" if cell.lower() in BLANKS else cell.replace("\\", "/") for cell in sheet.column(position)
    ]
    bases = [absolute(sheet.path).parent, absolute(bids_dir)]
    some = [cell for cell in cells if cell][:20]
    base = max(bases, key=lambda base: sum(os.path.lexists(base / cell) for cell in some))
    return [_located(str(base), cell) if cell else "" for cell in cells]


def _located(base: str, cell: str) -> str:
    return str(absolute(cell)) if cell[0] in "/~" else os.path.normpath(f"{base}/{cell}")


def row_entities(sheet: Sheet) -> Iterator[dict[str, str]]:
    """The person, session, run, atlas and so on of each row, as far as it gives them."""
    spellings = {"sub": PERSON_COLUMNS, "ses": SESSION_COLUMNS, "meas": ("measure", "meas")}
    keys = {**spellings, **{key: (key,) for key in (*ENTITY_COLUMNS, "atlas")}}
    columns = [labels_in(sheet, sheet.find(*names), key) for key, names in keys.items()]
    for labels in zip(*columns, strict=True):
        yield {key: label for key, label in zip(keys, labels, strict=True) if label}


def _listed_kind(path: str, given: dict[str, str]) -> FileKind:
    """The table's word goes before that of the file's name."""
    *folders, name = PurePath(path).parts
    if not could_be_matrix(name):
        if PurePath(name).suffix:
            raise DataError(
                f"{path} is in no format that connharm reads. Save it as one of "
                f"{quoted(e for e, form in FORMAT_OF_EXTENSION.items() if form != 'pickle')}."
            )
        return FileKind("text", given.get("atlas"), given.get("meas"))
    described = FileName(name, ("dwi", *folders[-2:]), entities_in(name))
    kind = recognise(described) or FileKind(
        described.format, None, described.measure, described.namer
    )
    if "meas" in given:
        kind = kind._replace(measure=given["meas"], producer=None)
    return kind._replace(atlas=given.get("atlas", kind.atlas))
