"""One table of covariates, with a row per scan, from all the places that can hold them."""

import logging
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from connharm.bids.coding import Coding, code_column, code_site
from connharm.bids.query import Query
from connharm.bids.scans import Scan
from connharm.bids.sheets import PERSON_COLUMNS, SESSION_COLUMNS
from connharm.bids.sidecars import read_sidecar_field
from connharm.bids.sources import Source, find_sources
from connharm.cohort import PERSON, SCAN, SESSION
from connharm.design.demographics import KINDS, contenders, kind_of
from connharm.design.terms import is_diagnosis_like
from connharm.errors import DataError, itemized
from connharm.formats.numbers import parse_numbers
from connharm.formats.spreadsheet import fold

logger = logging.getLogger(__name__)


@dataclass
class _Column:
    """One covariate's clean text for each scan, and what stands against using it."""

    values: list[str | None]
    is_text: bool = False
    problems: list[str] = field(default_factory=list)


def read_covariates(
    query: Query,
    scans: Sequence[Scan],
    site_column: str,
    used: Collection[str],
    as_written: Collection[str] = (),
) -> pd.DataFrame:
    """Join participants.tsv, sessions files, phenotype/ and ``--covariates`` to the scans.

    Parameters
    ----------
    site_column
        A column, or a field of the raw DWI sidecars. It is always text.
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
    places: dict[str, list[tuple[Source, int]]] = defaultdict(list)
    for source in find_sources(query, scans, site_column):
        keys = (source.sheet.find(*PERSON_COLUMNS), source.sheet.find(*SESSION_COLUMNS))
        for position, header in enumerate(source.sheet.header):
            name = fold(header)
            if name not in (PERSON, SESSION, SCAN) and (position not in keys or name in needed):
                places[spellings.setdefault(name, header)].append((source, position))
    columns = {
        name: _merge(
            found,
            scans,
            is_site=name == site_column or fold(name) == "site",
            kind=None if name in as_written else kind_of(name),
        )
        for name, found in places.items()
    }
    if fold(site_column) not in (PERSON, SESSION, SCAN):
        _complete_site(columns, query, scans, site_column)
    filled = [name for name, column in columns.items() if any(column.values)]
    meant = [name for kind in KINDS if kind in needed for name in contenders(filled, kind, used)]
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


def _coding(source: Source, position: int, is_site: bool, kind: str | None) -> Coding:
    cells = {source.sheet.rows[row][position] for _, row in source.pairs}
    if is_site:
        return code_site(cells)
    sidecar = source.sidecar.get(fold(source.sheet.header[position]), {})
    return code_column(source.sheet, position, cells, sidecar, kind)


def _merge(
    places: list[tuple[Source, int]], scans: Sequence[Scan], is_site: bool, kind: str | None
) -> _Column:
    column = _Column([None] * len(scans))
    first_seen: list = [None] * len(scans)
    for source, position in places:
        coding, rows = _coding(source, position, is_site, kind), source.sheet.rows
        column.is_text |= coding.are_codes
        if coding.problem:
            column.problems.append(f"in {source.sheet.path}, {coding.problem}")
        for scan, row in source.pairs:
            value, earlier = coding.values[rows[row][position]], column.values[scan]
            if earlier is None:
                column.values[scan], first_seen[scan] = value, (source, row)
            elif value is not None and value != earlier and (is_site or _differ(value, earlier)):
                first, first_row = first_seen[scan]
                column.problems.append(
                    f"{scans[scan].name} has {earlier!r} in {first.file_of(first_row)} and "
                    f"{value!r} in {'another row' if first is source else source.file_of(row)}"
                )
    return column


def _differ(first: str, second: str) -> bool:
    """Spreadsheets keep 15 digits of a number."""
    numbers, _ = parse_numbers([first, second])
    return len(numbers) < 2 or not math.isclose(*numbers.values(), rel_tol=1e-14)


def _complete_site(
    columns: dict[str, _Column], query: Query, scans: Sequence[Scan], name: str
) -> None:
    """A misspelt ``--site-column`` must not fall back on the datasets' names."""
    if name not in columns and fold(name) != "site":
        values = read_sidecar_field(query, scans, name)
    else:
        given = columns[name].values if name in columns else [None] * len(scans)
        values = [value or scan.dataset.site for value, scan in zip(given, scans, strict=True)]
    if any(values):
        columns.setdefault(name, _Column([], is_text=True)).values = values


def _drop_or_refuse(columns: dict[str, _Column], needed: Collection[str]) -> None:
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


def _typed(column: _Column) -> np.ndarray | pd.api.extensions.ExtensionArray:
    texts = {value for value in column.values if value is not None}
    numbers = {} if column.is_text else parse_numbers(texts)[0]
    if column.is_text or len(numbers) < len(texts):
        return pd.array(column.values, dtype="str")
    return np.array([np.nan if value is None else numbers[value] for value in column.values])
