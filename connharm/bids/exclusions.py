"""The people and scans that a user leaves out: named one by one, or listed in files."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from connharm.bids.entities import entities_in, scan_entities, without_prefix
from connharm.bids.participant_tables import (
    BLANKS,
    ENTITY_COLUMNS,
    SESSION_COLUMNS,
    labels_in,
    loose_label,
)
from connharm.cohort import PERSON_COLUMNS, SCAN
from connharm.errors import DataError, UsageError, itemized, near_match, quoted
from connharm.formats.delimited import read_lines
from connharm.formats.sheets import fold, is_sheet, read_sheet

logger = logging.getLogger(__name__)

_ID_COLUMNS = (SCAN, "scan", *PERSON_COLUMNS)
_REASON_COLUMNS = (
    *("reason", "reasons", "exclusion_reason", "why"),
    *("comment", "comments", "note", "notes", "remark", "remarks"),
)
# In place of a reason, one of these may mean a session, or that the scan is to stay.
_NO_REASON = re.compile(
    r"(sub|ses|run|acq)-.*|[\d.]+|pass(ed)?|ok(ay)?|good|keep|included?|no|false"
)
_LINE = re.compile(r'"?([^\s,;:#"]+)"?[\s,;:#]*(.*)')


class Exclusion(NamedTuple):
    """One label as it was given, the entities that it asks for, and the file that lists it."""

    text: str
    entities: dict[str, str]
    reason: str = ""
    file: Path | None = None

    @classmethod
    def of(cls, text: str, reason: str = "", file: Path | None = None) -> Exclusion:
        name = re.sub(r"_(?i:ses)-", "_ses-", f"sub-{without_prefix(text, 'sub')}").rstrip("/")
        entities = _entities(name)
        if not re.search(r"[_/][a-z]+-", name):
            entities = {"sub": name.removeprefix("sub-")}
        reason = reason.strip(' \t,;"')
        if _NO_REASON.fullmatch(reason.casefold()):
            raise DataError(
                f"{file} has {reason[:30]!r} where the reason for {text!r} belongs. List only the "
                "scans to leave out, one per line, and name a session as in sub-01_ses-2."
            )
        return cls(text, entities, "" if reason.lower() in BLANKS else reason, file)


class Exclusions:
    """Tells which scans the labels name. A person's label names all their scans."""

    def __init__(self, arguments: Iterable[str]) -> None:
        self._requests: list[Exclusion] = []
        for argument in arguments:
            if not (requests := _read(argument)):
                logger.warning("%r in `exclude` lists nobody.", argument)
            self._requests += requests

    def reasons(self, scans: Collection[str]) -> dict[str, str]:
        """Why each of the named ones among these scans is left out."""
        found = {scan: request.reason for request, named in self._match(scans) for scan in named}
        return dict(sorted(found.items()))

    def require_known(self, scans: Collection[str], is_whole_study: bool) -> None:
        """Stop at a label that names nobody, since a scan meant to go would then stay.

        A file may serve several studies, so it need only name somebody. Where the scans are only
        a part of the study, no label need.
        """
        unknown = [request for request, named in self._match(scans) if not named]
        useful = {request.file for request in self._requests if request not in unknown} - {None}
        if wrong := [
            request for request in unknown if is_whole_study and request.file not in useful
        ]:
            names = {*scans, *(scan.partition("_")[0] for scan in scans)}
            raise UsageError(
                itemized(
                    "`exclude` names no scan of this study with these labels:",
                    [f"{each.text!r}. {near_match(each.text, names)}".strip() for each in wrong],
                    "Write a person as sub-01, and one scan as sub-01_ses-2 or sub-01_ses-2_run-1.",
                )
            )
        if unknown:
            texts = quoted((request.text for request in unknown), most=len(unknown))
            logger.warning("These labels of `exclude` name no scan of this run: %s.", texts)

    def _match(self, scans: Collection[str]) -> Iterator[tuple[Exclusion, list[str]]]:
        by_person: dict[str, dict[str, dict[str, str]]] = defaultdict(dict)
        for scan in scans if self._requests else ():
            entities = _entities(scan)
            by_person[loose_label(entities["sub"])][scan] = entities
        for request in self._requests:
            named = by_person[loose_label(request.entities.get("sub", ""))]
            for key, label in request.entities.items():
                named = _with_label(named, key, label, request)
            yield request, list(named)


def _entities(name: str) -> dict[str, str]:
    found = entities_in(name)
    return {key: found[key] for key in ("sub", "ses") if key in found} | dict(scan_entities(found))


def _with_label(
    scans: dict[str, dict[str, str]], key: str, label: str, request: Exclusion
) -> dict[str, dict[str, str]]:
    """The scans with this label, or else with the only one that a spreadsheet could make it of."""
    written = {entities[key] for entities in scans.values() if key in entities}
    spellings = {each for each in written if loose_label(each) == loose_label(label)}
    spellings = {label} & spellings or spellings
    if len(spellings) > 1:
        raise UsageError(
            f"{request.text!r} in `exclude` could mean {quoted(sorted(spellings))}. "
            "Write it as the folders do."
        )
    return {scan: entities for scan, entities in scans.items() if entities.get(key) in spellings}


def _read(argument: str) -> list[Exclusion]:
    path = Path(argument)
    if not path.is_file() and (not path.suffix or argument.startswith("sub-")):
        return [Exclusion.of(label) for label in argument.split(",") if label.strip()]
    if is_sheet(path, _ID_COLUMNS):
        return _read_table(path)
    lines = (_LINE.fullmatch(line.strip()) for line in read_lines(path))
    return [Exclusion.of(line[1], line[2], path) for line in lines if line]


def _read_table(path: Path) -> list[Exclusion]:
    sheet = read_sheet(path, _ID_COLUMNS, "'participant_id'")
    keys = {"ses": SESSION_COLUMNS} | {key: (key,) for key in ENTITY_COLUMNS}
    known = {*_ID_COLUMNS, *SESSION_COLUMNS, *ENTITY_COLUMNS, *_REASON_COLUMNS, "site"}
    if others := [name for name in sheet.header if fold(name) not in known]:
        raise DataError(
            f"{path} has the columns {quoted(others)}, which may mean that some of its scans are "
            "to stay. Keep only the rows to leave out, and the columns participant_id, session_id, "
            "run, acq and reason."
        )
    narrower = {key: labels_in(sheet, sheet.find(*names), key) for key, names in keys.items()}
    because = sheet.find(*_REASON_COLUMNS)
    requests = []
    for row, person in enumerate(labels_in(sheet, sheet.find(*_ID_COLUMNS), "sub")):
        parts = (f"{key}-{labels[row]}" for key, labels in narrower.items() if labels[row])
        reason = "" if because is None else sheet.rows[row][because]
        if not person:
            cells = quoted(filter(None, sheet.rows[row]))
            raise DataError(
                f"{path}: the row with {cells} names nobody. Give it an id, or remove it."
            )
        if not person.startswith("#"):
            requests.append(Exclusion.of("_".join([f"sub-{person}", *parts]), reason, path))
    return requests
