"""A table with a row per scan and a column per edge, read a row at a time."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, dropwhile, islice
from operator import itemgetter
from pathlib import Path
from typing import TextIO

import numpy as np

from connharm.errors import DataError
from connharm.formats.access import (
    MAX_EXPANDED_BYTES,
    MAX_NODES,
    check_expanded,
    check_nodes,
    opening,
)
from connharm.formats.delimited import (
    NOT_FINITE,
    is_number,
    parse_cells,
    parse_plain_numbers,
    rank_delimiters,
    unguarded,
)
from connharm.formats.stacks.layouts import OTHER_FEATURES, EdgeColumns, named_edges, ordered_layout
from connharm.formats.stacks.stack import Rows, Stack, StackFile

# What the nameless first column of pandas and R is called.
ROW_NAMES = "row_names"

_HEADER_WITHIN = 10
_MOST_COLUMNS = MAX_NODES**2 + 10_000
_SUMMARIES = ("total", "sum", "mean", "average")
_NUMBERED = re.compile(r"(.*?)(\d+)", re.DOTALL)


def read_wide_table(path: Path, edge_order: str | None, scratch: Path | None) -> StackFile:
    """Read the edges, and keep the other columns as text."""
    with closing(_cells(path)) as lines:
        delimiter, first = next(lines)
        has_header = not _are_values(first)
        header = [unguarded(name.strip()) for name in first] if has_header else []
        measures = _edge_columns(path, header, len(first), edge_order)
        edges = [at for measure in measures for at in measure.columns]
        others = {at: header[at] or ROW_NAMES for at in _other_columns(header, edges)}
        columns: dict[str, list[str]] = {name: [] for name in others.values()}
        stores = [Rows(len(measure.columns), np.dtype(float), scratch) for measure in measures]
        pick, scans = itemgetter(*edges), 0
        ends = np.cumsum([len(measure.columns) for measure in measures])[:-1]
        for _, cells in lines if has_header else chain([(delimiter, first)], lines):
            is_comment = cells[0].startswith("#") and sum(map(bool, cells)) < len(edges) / 2
            if is_comment or (cells == first and has_header):
                continue
            where = f"{path}, row {scans + 1} ({cells[0][:40]!r})"
            if len(cells) < len(first) or "".join(cells[len(first) :]).strip():
                raise DataError(
                    f"{where} has {len(cells):,} cells, and the first line {len(first):,}. Remove "
                    "it if it is no scan. Otherwise the file is cut short, or a cell contains the "
                    "delimiter without quotation marks: make it again."
                )
            if cells[0].strip().lower() in _SUMMARIES:
                raise DataError(f"{where} sums up the others, and is no scan. Remove it.")
            values = _numbers(pick(cells), delimiter, where, header, edges)
            for rows, part in zip(stores, np.split(values, ends), strict=True):
                rows.write(part, scans)
            for at, name in others.items():
                columns[name].append(unguarded(cells[at].strip()))
            scans += 1
    if not scans:
        raise DataError(f"{path} has no row below its header. Make it again.")
    stacks = [_stack(measure, rows, scans) for measure, rows in zip(measures, stores, strict=True)]
    return StackFile(stacks, columns)


def _stack(measure: EdgeColumns, rows: Rows, scans: int) -> Stack:
    return Stack(measure.name, scans, lambda: measure.layout, lambda: rows)


def _cells(path: Path) -> Generator[tuple[str, list[str]]]:
    """Yield the delimiter and the cells of each row from the header on, but for empty ones."""
    with opening(path, is_streamed=True), path.open(encoding="utf-8-sig") as file:
        filled = (line for line in _lines(path, file) if line.strip(" \t,;\n\u00a0"))
        lines = dropwhile(lambda line: line[0] == "#", filled)
        head = list(islice(lines, _HEADER_WITHIN))
        if not head:
            raise DataError(f"{path} is empty. Make it again.")
        marks = [rank_delimiters(line)[0] for line in head]
        widths = [sum(map(bool, line.split(m))) for line, m in zip(head, marks, strict=True)]
        # Titles are much narrower than the table.
        start = next(at for at, width in enumerate(widths) if 2 * width > max(widths))
        if widths[start] > _MOST_COLUMNS:
            check_nodes(path, int(widths[start] ** 0.5))
        table = chain(head[start:], lines)
        for cells in csv.reader(table, delimiter=marks[start], skipinitialspace=True):
            yield marks[start], cells


def _lines(path: Path, file: TextIO) -> Iterator[str]:
    while line := file.readline(MAX_EXPANDED_BYTES + 1):
        check_expanded(path, len(line))
        yield line


def _are_values(cells: list[str]) -> bool:
    """Whether the first line is a scan. A header may count its columns from 0 or 1."""
    texts = [cell.strip() for cell in cells]
    if not all(is_number(text) or text.lower() in NOT_FINITE for text in texts):
        return False
    filled = list(filter(None, texts))
    return not any(filled == [str(n) for n in range(at, at + len(filled))] for at in (0, 1))


def _edge_columns(
    path: Path, header: list[str], width: int, edge_order: str | None
) -> list[EdgeColumns]:
    if not header:
        return [EdgeColumns("", list(range(width)), ordered_layout(path, width, edge_order))]
    if repeated := [name for name, uses in Counter(header).items() if name and uses > 1]:
        raise DataError(
            f"{path} has several columns named {repeated[0]!r}. Rename or remove one, or add a "
            "header if this is a scan's row."
        )
    if named := named_edges(path, header):
        return named
    series: dict[str, dict[int, int]] = defaultdict(dict)
    for at, name in enumerate(header):
        if match := _NUMBERED.fullmatch(name):
            series[match[1]][int(match[2])] = at
    numbered = max(series.values(), key=len, default={})
    if len(numbered) < 2 or max(numbered) - min(numbered) >= len(numbered):
        raise DataError(
            f"No columns of {path} are named as edges. Name each after its two nodes, as in "
            "Left-Thalamus__Right-Thalamus or edge_1_2, or number them without gaps, as in V1, V2. "
            "If the table lists files, give it as `covariates`, with their folder as `bids_dir`. "
            f"{OTHER_FEATURES}"
        )
    layout = ordered_layout(path, len(numbered), edge_order)
    return [
        EdgeColumns(prefix.strip(" ._-"), [columns[number] for number in sorted(columns)], layout)
        for prefix, columns in series.items()
        if columns.keys() == numbered.keys()
    ]


def _other_columns(header: list[str], edges: list[int]) -> Iterator[int]:
    taken = set(edges)
    return (at for at, name in enumerate(header) if at not in taken and (name or at == 0))


def _numbers(
    cells: tuple[str, ...], delimiter: str, where: str, header: list[str], edges: list[int]
) -> np.ndarray:
    values = parse_plain_numbers(delimiter.join(cells), delimiter)
    if values is not None and len(values) == len(cells):
        return values

    def place(position: int) -> str:
        return f"{where}, column {header[edges[position]] if header else position + 1!r}"

    return parse_cells([cell.strip() for cell in cells], delimiter, place)
