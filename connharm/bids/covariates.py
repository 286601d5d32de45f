"""One table of covariates, with a row per scan, from all the places that can hold them."""

import logging
import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from connharm.bids.datasets import absolute, enclosing_datasets, entries, input_folders
from connharm.bids.entities import DWI, FUNC, entities_in, legal_label
from connharm.bids.participant_tables import (
    BLANKS,
    SESSION_COLUMNS,
    MatchedTable,
    find_tables,
    metadata_folders,
)
from connharm.bids.scans import Dataset, Query, Scan
from connharm.cohort import PERSON, PERSON_COLUMNS, SCAN, SESSION
from connharm.design.demographics import (
    AGE,
    DEMOGRAPHICS,
    PER_YEAR,
    SEX,
    TASK,
    contenders,
    demographic_of,
    unit_of,
)
from connharm.design.terms import is_diagnosis_like
from connharm.errors import DataError, itemized
from connharm.formats.access import read_json
from connharm.formats.delimited import explain_ambiguity, is_number, parse_numbers
from connharm.formats.sheets import Sheet, fold

logger = logging.getLogger(__name__)

_MISSING = {*BLANKS, "na", "n.a.", "nan", "null", "#n/a", "<na>", "."}
_SEXES = {
    **dict.fromkeys(["f", "female", "w", "woman", "women", "girl"], "F"),
    **dict.fromkeys(["m", "male", "man", "men", "boy"], "M"),
    **dict.fromkeys(["o", "other"], "O"),
}
_LOOKALIKES = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},
    **{0x00A0: " ", 0x200B: None, 0xFEFF: None},
}
_CAPPED_AGES = {"89+": "89", "90+": "90"}
_ZERO_PADDED = re.compile(r"0\d+")
_IMAGE_SUFFIXES = {DWI: "dwi", FUNC: "bold"}
_IMAGE_EXTENSIONS = ("json", "nii.gz", "nii")


@dataclass
class _Covariate:
    """One covariate's clean text for each scan, and what stands against using it."""

    values: list[str | None]
    is_text: bool = False
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _CleanCells:
    """What some cells of a column mean.

    Attributes
    ----------
    values
        The clean text of each cell, or None if it is missing.
    are_codes
        Numbers among them are text: the sidecar lists them as levels, or some are like ``007``.
    problem
        Why some cells, which keep their text, could not be read.
    """

    values: Mapping[str, str | None]
    are_codes: bool = False
    problem: str | None = None


def read_covariates(
    query: Query,
    scans: Sequence[Scan],
    site_column: str,
    used: Collection[str],
    as_written: Collection[str] = (),
) -> pd.DataFrame:
    """Join participants.tsv, sessions files, phenotype/ and `Query.covariates` to the scans.

    Parameters
    ----------
    site_column
        A column, or a field of the raw images' sidecars. It is always text.
    used
        The columns that the run needs. They keep this spelling, and may be absent. ``age`` and
        ``sex`` also stand for their other names.
    as_written
        Columns not to read as age or sex, whatever their names.

    Returns
    -------
    pandas.DataFrame
        A row per scan, in order: ``participant_id``, ``session_id``, ``scan_id`` and every
        covariate. Numbers are floats, categories are text, and missing values are NaN.

    Raises
    ------
    DataError
        A used or diagnosis-like column has sources that disagree, or an ambiguous number.
        Any other such column is left out.
    """
    needed = {fold(name): name for name in (*used, site_column)}
    spellings = {"age": "age", "sex": "sex", "site": "site"} | needed
    places: dict[str, list[tuple[MatchedTable, int]]] = defaultdict(list)
    for table in find_tables(query, scans, site_column):
        keys = (table.sheet.find(*PERSON_COLUMNS), table.sheet.find(*SESSION_COLUMNS))
        for position, header in enumerate(table.sheet.header):
            name = fold(header)
            if name not in (PERSON, SESSION, SCAN) and (position not in keys or name in needed):
                places[spellings.setdefault(name, header)].append((table, position))
    columns = {
        name: _merge(
            found,
            scans,
            is_site=name == site_column or fold(name) == "site",
            kind=None if name in as_written else demographic_of(name),
        )
        for name, found in places.items()
    }
    if fold(site_column) not in (PERSON, SESSION, SCAN):
        _complete_site(columns, query, scans, site_column)
    tasks = [dict(scan.entities).get(TASK) for scan in scans]
    if any(tasks) and (TASK in needed or len(set(tasks)) > 1):
        columns.setdefault(needed.get(TASK, TASK), _Covariate(tasks, is_text=True))
    filled = [name for name, column in columns.items() if any(column.values)]
    meant = [
        name for kind in DEMOGRAPHICS if kind in needed for name in contenders(filled, kind, used)
    ]
    _drop_or_refuse(columns, [*needed.values(), *meant])
    identity = {
        PERSON: [f"sub-{scan.participant}" for scan in scans],
        SESSION: [scan.session and f"ses-{scan.session}" for scan in scans],
        SCAN: [scan.name for scan in scans],
    }
    return pd.DataFrame(
        {name: pd.array(values, dtype="str") for name, values in identity.items()}
        | {name: _typed(column) for name, column in columns.items()}
    )


def _merge(
    places: list[tuple[MatchedTable, int]], scans: Sequence[Scan], is_site: bool, kind: str | None
) -> _Covariate:
    column = _Covariate([None] * len(scans))
    first_seen: dict[int, tuple[MatchedTable, int]] = {}
    for table, position in places:
        clean = _clean_site(table, position) if is_site else _clean(table, position, kind)
        rows = table.sheet.rows
        column.is_text |= clean.are_codes
        if clean.problem:
            column.problems.append(f"in {table.sheet.path}, {clean.problem}")
        for scan, row in table.pairs:
            value, earlier = clean.values[rows[row][position]], column.values[scan]
            if earlier is None or (
                kind == AGE and _is_later_age(value, earlier, (table, row), first_seen[scan])
            ):
                column.values[scan], first_seen[scan] = value, (table, row)
            elif value is not None and value != earlier and (is_site or _differ(value, earlier)):
                first, first_row = first_seen[scan]
                column.problems.append(
                    f"{scans[scan].name} has {earlier!r} in {first.file_of(first_row)} and "
                    f"{value!r} in {'another row' if first is table else table.file_of(row)}"
                )
    return column


def _is_later_age(
    age: str | None, earlier: str, place: tuple[MatchedTable, int], first: tuple[MatchedTable, int]
) -> bool:
    """Whether a session's age follows a person's age at enrolment, and is not in another unit."""
    numbers, _ = parse_numbers([age or "", earlier])
    if age is None or len(numbers) < 2 or not _is_of_session(*place) or _is_of_session(*first):
        return False
    now, then = numbers[age], numbers[earlier]
    return then - 1 < now < PER_YEAR["month"] * 0.9 * then


def _is_of_session(table: MatchedTable, row: int) -> bool:
    position = table.sheet.find(*SESSION_COLUMNS)
    return position is not None and table.sheet.rows[row][position].strip() not in BLANKS


def _differ(first: str, second: str) -> bool:
    """Spreadsheets keep 15 digits of a number."""
    numbers, _ = parse_numbers([first, second])
    return len(numbers) < 2 or not math.isclose(*numbers.values(), rel_tol=1e-14)


def _complete_site(
    columns: dict[str, _Covariate], query: Query, scans: Sequence[Scan], name: str
) -> None:
    """A misspelt site column must not fall back on the datasets' names."""
    if name not in columns and fold(name) != "site":
        values = _sidecar_field(query, scans, name)
    else:
        given = columns[name].values if name in columns else [None] * len(scans)
        values = [value or scan.dataset.site for value, scan in zip(given, scans, strict=True)]
    if any(values):
        columns.setdefault(name, _Covariate([], is_text=True)).values = values


def _drop_or_refuse(columns: dict[str, _Covariate], needed: Collection[str]) -> None:
    problems = []
    for name, column in list(columns.items()):
        if column.problems and (name in needed or is_diagnosis_like(name)):
            problems += [f"{name!r}: {problem}" for problem in column.problems]
        elif column.problems:
            logger.info("The unused column %r is left out: %s", name, column.problems[0])
            del columns[name]
    if problems:
        remedy = (
            "Correct the tables. A value that changes between sessions or runs belongs in one "
            "table only, with a column 'session_id' or 'run'."
        )
        raise DataError(itemized("These covariates have no single value:", problems, remedy))


def _typed(column: _Covariate) -> np.ndarray | pd.api.extensions.ExtensionArray:
    texts = {value for value in column.values if value is not None}
    numbers = {} if column.is_text else parse_numbers(texts)[0]
    if column.is_text or len(numbers) < len(texts):
        return pd.array(column.values, dtype="str")
    return np.array([np.nan if value is None else numbers[value] for value in column.values])


def _clean_site(table: MatchedTable, position: int) -> _CleanCells:
    """Sites are always text, and only a blank or ``n/a`` is missing."""
    cells = table.matched_cells(position)
    return _CleanCells({c: None if c.strip().lower() in BLANKS else _tidy(c) for c in cells}, True)


def _clean(table: MatchedTable, position: int, kind: str | None) -> _CleanCells:
    """Read the scans' cells of a column, in the light of its other cells and of its sidecar entry.

    ``kind`` says whether to read it as age or as sex.
    """
    name, cells = fold(table.sheet.header[position]), table.matched_cells(position)
    sidecar = table.sidecar.get(name, {})
    texts = {cell: _tidy(cell) for cell in cells if cell.strip().lower() not in _MISSING}
    if kind == AGE or name.startswith("age_"):
        texts = {cell: _CAPPED_AGES.get(text, text) for cell, text in texts.items()}
    if kind is None and _holds_padded_codes(table.sheet, position, sidecar):
        return _CleanCells({cell: texts.get(cell) for cell in cells}, are_codes=True)
    numbers, ambiguous = _numbers(table.sheet, position, set(texts.values()))
    unit = str(sidecar.get("Units", "")).lower().removesuffix("s")
    if kind == AGE and unit in PER_YEAR:
        # Into the unit that the name implies, so that one name means the same in every dataset.
        step = PER_YEAR[unit] / PER_YEAR[unit_of(name)]
        numbers = {text: value / step for text, value in numbers.items()}
    texts = {c: _number_text(numbers[t]) if t in numbers else t for c, t in texts.items()}
    levels = _levels(sidecar)
    are_codes = "Format" not in sidecar and bool(texts) and levels.keys() >= set(texts.values())
    if kind == SEX:
        texts = {cell: _sex(text, levels) for cell, text in texts.items()}
    problem = explain_ambiguity(ambiguous[0]) if ambiguous else None
    return _CleanCells({cell: texts.get(cell) for cell in cells}, are_codes, problem)


def _holds_padded_codes(sheet: Sheet, position: int, sidecar: Mapping[str, Any]) -> bool:
    """Whether a column has ids such as ``007``, which would be other ids without their zeros."""
    if "Units" in sidecar or "Format" in sidecar or is_diagnosis_like(sheet.header[position]):
        return False
    return any(_ZERO_PADDED.fullmatch(cell.strip()) for cell in sheet.column(position))


def _tidy(cell: str) -> str:
    """Without what does not show, and with full-width digits and letters as plain ones."""
    if cell.isascii():
        return cell.strip()
    return unicodedata.normalize("NFC", cell.translate(_LOOKALIKES)).strip()


def _numbers(sheet: Sheet, position: int, texts: set[str]) -> tuple[dict[str, float], list[str]]:
    numbers, ambiguous = parse_numbers(texts, commas_nearby=True)
    if not ambiguous and not any("," in text for text in texts):
        return numbers, []
    # A cell must read the same whichever people a run selects, so the whole column decides.
    column = texts.union(sheet.column(position))
    numbers, ambiguous = parse_numbers(column, sheet.has_decimal_commas)
    return numbers, [text for text in ambiguous if text in texts]


def _number_text(value: float) -> str:
    """The shortest text that gives the number back."""
    return repr(value + 0.0).removesuffix(".0")


def _levels(sidecar: Mapping[str, Any]) -> dict[str, str]:
    levels = sidecar.get("Levels")
    if not isinstance(levels, dict):
        return {}
    numbers, _ = parse_numbers([code for code in levels if is_number(code)])
    return {
        _number_text(numbers[code]) if code in numbers else code: str(
            meaning.get("Description", "") if isinstance(meaning, dict) else meaning
        )
        for code, meaning in levels.items()
    }


def _sex(text: str, levels: Mapping[str, str]) -> str:
    words = levels.get(text, "").lower().replace(".", " ").replace(",", " ").split()
    meant = {_SEXES[word] for word in words if word in _SEXES}
    return meant.pop() if len(meant) == 1 else _SEXES.get(text.lower().rstrip("."), text)


def _sidecar_field(query: Query, scans: Sequence[Scan], name: str) -> list[str | None]:
    """A field of each scan's raw sidecars as text, by the inheritance principle, or None."""
    given, bids_dir = input_folders(query), absolute(query.bids_dir)

    @cache
    def roots_of(dataset: Dataset) -> list[Path]:
        own = [dataset.root, *enclosing_datasets(dataset.root)]
        return list(dict.fromkeys([*own, *metadata_folders(dataset, bids_dir, given)]))

    @cache
    def value_in(path: str) -> str | None:
        fields = read_json(Path(path)) if os.path.lexists(path) else {}
        found = [str(value).strip() for key, value in fields.items() if fold(key) == fold(name)]
        return next((text for text in found if text.lower() not in (*BLANKS, "none")), None)

    values, problems = [], []
    for scan in scans:
        found: dict[str, str] = {}
        for root in roots_of(scan.dataset):
            for sidecars in _inheritance_chains(root, scan):
                if path := next(filter(value_in, sidecars), None):
                    found.setdefault(str(value_in(path)), path)
            if found:
                break
        if len(found) > 1:
            problems.append(f"{scan.name}: " + ", ".join(f"{v!r} in {p}" for v, p in found.items()))
        values.append(next(iter(found), None))
    if problems:
        remedy = "Correct the sidecars, or give the site in a column of a table."
        raise DataError(itemized(f"The images' sidecars disagree on {name}:", problems, remedy))
    return values


def _inheritance_chains(root: Path, scan: Scan) -> Iterator[list[str]]:
    """For each raw image of the scan, the sidecars that can apply to it, nearest first."""
    parts = [f"sub-{scan.source_participant}", *([f"ses-{scan.session}"] if scan.session else [])]
    folder, suffix = root.joinpath(*parts, scan.datatype), _IMAGE_SUFFIXES[scan.datatype]
    if not folder.is_dir():
        return
    endings = tuple(f"_{suffix}.{extension}" for extension in _IMAGE_EXTENSIONS)
    names = [entry.name for entry in entries(folder) if entry.name.endswith(endings)]
    for stem in sorted({name.partition(".")[0] for name in names}):
        named = entities_in(stem)
        if any(legal_label(named.get(key, label)) != label for key, label in scan.entities):
            continue
        own = [f"{key}-{named[key]}" for key in ("task", "acq") if key in named]
        extras = [some for size in range(len(own), -1, -1) for some in combinations(own, size)]
        chain = [f"{folder}/{stem}.json"]
        for depth in range(len(parts), -1, -1):
            above = "/".join([str(root), *parts[:depth]])
            for extra in extras:
                chain.append(f"{above}/{'_'.join([*parts[:depth], *extra, suffix])}.json")
        yield chain
