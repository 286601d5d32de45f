"""Matrices as text: grids of numbers, edge lists, connectograms and relmat files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import dropwhile, repeat
from pathlib import Path

import numpy as np
import orjson

from connharm.errors import DataError, choices, quoted
from connharm.formats.access import MAX_NODES, check_nodes, check_shape, damaged
from connharm.formats.connectome import (
    Connectome,
    Content,
    EmptyConnectomeError,
    MatrixSource,
    fill_matrix,
)
from connharm.formats.delimited import (
    NOT_FINITE,
    guarded,
    is_number,
    parse_cells,
    parse_plain_numbers,
    rank_delimiters,
    read_lines,
    split_cells,
    unguarded,
)

# Fewer rising whole numbers than this may well be weights, rather than node numbers.
_UNMISTAKABLE_RUN = 5
_EDGE_LIST_HEADERS = {("source", "target"), ("from", "to"), ("i", "j"), ("node1", "node2")}
_FILLERS = " \t,;\u00a0"
_HEAD_CHARACTERS = 2**20
_MOST_LABEL_COLUMNS = 2
# Files that need real parsing are rewritten with this delimiter, which no label contains.
_UNIT = "\x1f"


def read_dense(source: MatrixSource) -> Connectome:
    """Read a square matrix, with or without a header and row labels."""
    return _from_square(_read_grid(source.path))


def read_directed_means(source: MatrixSource) -> Connectome:
    """Read probtrackx's lengths, where a zero means that only the other direction was tracked."""
    matrix = read_dense(source).matrix
    return Connectome(np.where(matrix == 0, matrix.T, matrix))


def read_matrix_or_edges(source: MatrixSource) -> Connectome:
    """Read a file whose name does not tell which of the two it is."""
    grid = _read_grid(source.path)
    # A matrix of three nodes has a fourth line at most, its header.
    if _names_edge_ends(grid) or (grid.width == 3 and len(grid.lines) > 4):
        return _from_edge_list(grid, source.key)
    if grid.width == 3 and grid.header is None and _could_be_edges(grid):
        raise DataError(
            f"{grid.path} could be a matrix of three nodes or a list of edges. If it is whole, "
            "give it a header: the node labels, or 'source', 'target' and 'weight'."
        )
    return _from_square(grid)


def read_edge_list(source: MatrixSource) -> Connectome:
    """Read the column named by the key, or the third of three. Ids count from 1."""
    return _from_edge_list(_read_grid(source.path), source.key)


def edge_list_contents(path: Path) -> list[Content]:
    """One matrix per column of weights."""
    grid = _read_grid(path)
    names = grid.header[2:] if grid.header and _names_edge_ends(grid) else []
    return [Content(name, name) for name in names] or [Content(None)]


def read_connectogram(source: MatrixSource) -> Connectome:
    """Read the matrix and the region names."""
    grid = _read_grid(source.path)
    names = [cell.strip() for cell in grid.lines[0].split(grid.delimiter)]
    if grid.header is None or names[:2] != ["data", "data"]:
        raise damaged(source.path, "a connectogram's first two rows begin with 'data'")
    body = replace(grid, lines=grid.lines[1:])
    check_shape(source.path, (len(body.lines), len(names) - 2))
    if body.column(1) != names[2:]:
        raise damaged(source.path, "its rows and columns are named differently")
    return Connectome(body.numbers(skip=2), tuple(names[2:]))


def encode_relmat_tsv(matrix: np.ndarray, labels: Sequence[str]) -> bytes:
    """Encode a matrix, (nodes, nodes), with the fewest digits that give each value back."""
    header, row_starts = _margins(tuple(labels))
    text = orjson.dumps(np.ascontiguousarray(matrix, float), option=orjson.OPT_SERIALIZE_NUMPY)
    rows = text[2:-2].replace(b"null", b"n/a").replace(b",", b"\t").split(b"]\t[")
    lines = [start + row for start, row in zip(row_starts, rows, strict=True)]
    return b"\n".join([header, *lines, b""])


@lru_cache(maxsize=4)
def _margins(labels: tuple[str, ...]) -> tuple[bytes, list[bytes]]:
    cells = [_quoted_cell(guarded(str(label))).encode() for label in labels]
    return b"\t".join([b"Node", *cells]), [cell + b"\t" for cell in cells]


def _quoted_cell(label: str) -> str:
    """Quote a label that would otherwise break the table, as BIDS prescribes."""
    if any(mark in label for mark in '\t\n\r"'):
        return '"' + label.replace('"', '""') + '"'
    return label


@dataclass(frozen=True)
class _Grid:
    """A text file's header, if any, and its other lines, each with single delimiters.

    Lines stay whole, since splitting them into cells would take longer than parsing the numbers.
    ``terminated`` says whether the file ends with a line break.
    """

    path: Path
    header: list[str] | None
    lines: list[str]
    delimiter: str
    terminated: bool

    @property
    def width(self) -> int:
        return self.lines[0].count(self.delimiter) + 1

    def numbers(self, skip: int = 0) -> np.ndarray:
        """The values right of the first `skip` columns, (lines, width - skip)."""
        lines = (
            [line.split(self.delimiter, skip)[-1] for line in self.lines] if skip else self.lines
        )
        joined = self.delimiter.join(lines)
        values = parse_plain_numbers(joined, self.delimiter)
        if values is None:
            values = self._written_numbers([c.strip() for c in joined.split(self.delimiter)], skip)
        return values.reshape(len(lines), -1)

    def column(self, index: int) -> list[str]:
        return [line.split(self.delimiter, index + 1)[index].strip() for line in self.lines]

    def _written_numbers(self, cells: list[str], skip: int) -> np.ndarray:
        def place(position: int) -> str:
            row, column = divmod(position, self.width - skip)
            return f"{self.path}, row {row + 1}, column {column + 1}"

        return parse_cells(cells, self.delimiter, place)


def _read_grid(path: Path) -> _Grid:
    """Split a file into lines of equally many cells, skipping comments, titles and blank lines."""
    _check_start(path)
    lines = read_lines(path)
    terminated = not lines[-1]
    lines = list(dropwhile(_is_preamble, [line for line in lines if line.strip(_FILLERS)]))
    if not lines:
        raise _no_numbers(path)
    lines, delimiter = _with_single_delimiters(path, lines)
    first = [cell.strip() for cell in lines[0].split(delimiter)]
    header = first if _is_header(first, lines, delimiter) else None
    grid = _Grid(path, header, lines[header is not None :], delimiter, terminated)
    if not grid.lines:
        raise _no_numbers(path)
    _check_lines(grid)
    return grid


def _check_start(path: Path) -> None:
    """Refuse a vertex-wise matrix or edge list from its first lines."""
    if path.stat().st_size <= 2 * MAX_NODES**2:
        return
    lines = read_lines(path, _HEAD_CHARACTERS)
    whole = lines[:-1] or lines
    delimiter = rank_delimiters(whole[-1])[0].strip(" ") or None
    rows = [line.strip(_FILLERS).split(delimiter) for line in whole[-100:]]
    if len(whole) > 2 * MAX_NODES:  # Too many short lines for a matrix.
        ids = [int(cell) for row in rows for cell in row[:2] if cell.isdecimal()]
        check_nodes(path, max(ids, default=0))
    elif len(rows[-1]) > MAX_NODES + _MOST_LABEL_COLUMNS:
        check_nodes(path, len(rows[-1]))


def _is_preamble(line: str) -> bool:
    """A comment, or the line in which Excel names the delimiter."""
    return line.lstrip(' "').startswith(("#", "%", "sep="))


def _no_numbers(path: Path) -> EmptyConnectomeError:
    return EmptyConnectomeError(f"{path} holds no rows of numbers. Make it again.")


def _with_single_delimiters(path: Path, lines: list[str]) -> tuple[list[str], str]:
    delimiter = rank_delimiters(max(lines[-2:], key=len))[0]  # The last line may be cut short.
    spaced = f" {' '.join(lines)} "  # One search of this is faster than one for each line.
    if '"' in spaced:
        if delimiter == " ":
            lines = [line.strip() for line in lines]
        lines, delimiter = [_UNIT.join(row) for row in split_cells(path, lines, delimiter)], _UNIT
    elif delimiter == " " and "  " in spaced:
        lines = [" ".join(line.split()) for line in lines]
    while len(lines) > 1 and _is_title(lines[0], lines[1], delimiter):
        lines = lines[1:]
    while all(line.endswith(delimiter) for line in lines):
        lines = [line[:-1] for line in lines]
    while all(line.startswith(delimiter) for line in lines):
        lines = [line[1:] for line in lines]
    return lines, delimiter


def _is_title(line: str, following: str, delimiter: str) -> bool:
    cells = line.strip(delimiter).split(delimiter)
    is_short = len(cells) < following.strip(delimiter).count(delimiter) or len(cells) == 1
    return is_short and not _is_value(cells[0].strip())


def _is_header(first: list[str], lines: list[str], delimiter: str) -> bool:
    if not all(map(_is_value, first[1:])):
        return not (first[0] and _is_value(first[0]) and _is_value(first[-1]))
    if first[0] and _is_value(first[0]):
        return False
    # Numbers after a name or a blank are labels only if they look it. Otherwise a symmetric
    # matrix with a spoilt first cell would pass for a smaller one with labels.
    below = lines[1].partition(delimiter)[0].strip() if len(lines) > 1 else ""
    ids = [int(cell) for cell in first[1:] if cell.isdecimal()]
    are_ids = len(ids) == len(first) - 1 and ids == sorted(set(ids))
    beyond_chance = len(ids) >= _UNMISTAKABLE_RUN or ids[:2] in ([0, 1], [1, 2])
    return first[0] == "Node" or (are_ids and beyond_chance and _is_value(below))


def _check_lines(grid: _Grid) -> None:
    counts = list(map(str.count, grid.lines, repeat(grid.delimiter)))
    if counts.count(counts[0]) != len(counts):
        row = next(row for row, count in enumerate(counts) if count != counts[0])
        raise DataError(
            f"{grid.path}: row {row + 1} has {counts[row] + 1} cells, but row 1 has "
            f"{counts[0] + 1}. The file is cut short or damaged, has lines that are no part of "
            "the data, or uses commas both as delimiter and as decimal mark. Make it again."
        )


def _is_value(cell: str) -> bool:
    """Whether a cell holds a number or marks the lack of one, as opposed to a name."""
    return cell.isdigit() or cell.lower() in NOT_FINITE or is_number(cell)


def _from_square(grid: _Grid) -> Connectome:
    grid = _with_blank_rows(_with_counting_header(grid))
    size = len(grid.lines)
    check_nodes(grid.path, min(size, grid.width))
    starts = [line.partition(grid.delimiter)[0].strip() for line in (grid.lines[0], grid.lines[-1])]
    labelled = not any(map(_is_value, starts)) or (bool(grid.header) and grid.width == size + 1)
    check_shape(grid.path, (size, grid.width - labelled))
    if grid.header is not None and len(grid.header) not in (size, grid.width):
        raise DataError(
            f"{grid.path} has {len(grid.header)} names in its header, over {grid.width} columns. "
            "Correct the header, or make the file again."
        )
    matrix = grid.numbers(skip=int(labelled))
    rows = grid.column(0) if labelled else None
    columns = grid.header[-size:] if grid.header is not None else None
    if rows and columns and rows != columns:
        matrix = matrix[_row_order(grid, rows, columns)]
    labels = columns or rows
    unnamed = labels is None or _counts_from(0, labels) or _counts_from(1, labels, prefix="V")
    return Connectome(matrix, None if unnamed else tuple(map(unguarded, labels or ())))


def _with_counting_header(grid: _Grid) -> _Grid:
    """giga_connectome heads the columns with 0, 1, 2..., which looks like a row of weights."""
    if grid.header is not None:
        return grid
    first = grid.lines[0].split(grid.delimiter)
    could_be_weights = len(grid.lines) == grid.width < _UNMISTAKABLE_RUN or len(grid.lines) == 1
    if could_be_weights or not (_counts_from(0, first) or _counts_from(1, first)):
        return grid
    return replace(grid, header=first, lines=grid.lines[1:])


def _with_blank_rows(grid: _Grid) -> _Grid:
    """pandas leaves a region without signal blank, and its row then passes for a blank line."""
    first = grid.lines[0].split(grid.delimiter)
    blank = [index for index, cell in enumerate(first) if not cell.strip()]
    has_label_column = grid.header is not None and grid.header[0] in ("Node", "")
    if not blank or has_label_column or len(grid.lines) + len(blank) != grid.width:
        return grid
    has_label_alone = any(not "".join(line.split(grid.delimiter)[1:]) for line in grid.lines)
    if has_label_alone or any(any(grid.column(index)) for index in blank):
        return grid
    lines = list(grid.lines)
    for index in blank:
        lines.insert(index, grid.delimiter * (grid.width - 1))
    return replace(grid, lines=lines)


def _row_order(grid: _Grid, rows: list[str], columns: list[str]) -> list[int]:
    position = {label: row for row, label in enumerate(rows)}
    if len(position) == len(rows) and position.keys() == set(columns):
        return [position[label] for label in columns]
    if _counts_from(0, rows) or _counts_from(1, rows):
        return list(range(len(rows)))
    differing = next(pair for pair in zip(rows, columns, strict=True) if pair[0] != pair[1])
    raise DataError(
        f"{grid.path} names its rows and columns differently ({quoted(differing)}), or has lost "
        "its last row. Correct the labels, or make the file again."
    )


def _counts_from(start: int, labels: list[str], prefix: str = "") -> bool:
    return all(label == f"{prefix}{number}" for number, label in enumerate(labels, start))


def _names_edge_ends(grid: _Grid) -> bool:
    """Whether the header is that of an edge list."""
    return tuple(name.lower() for name in (grid.header or [])[:2]) in _EDGE_LIST_HEADERS


def _could_be_edges(grid: _Grid) -> bool:
    """Whether a few rows of three have node ids in front, and are not plainly a matrix."""
    if not all(map(_is_value, grid.column(0))) or _with_counting_header(grid) is not grid:
        return False
    rows = grid.numbers()
    ids = rows[:, :2]
    is_matrix = len(rows) == 3 and (np.array_equal(rows, rows.T) or not np.tril(rows, -1).any())
    return bool((ids == np.floor(ids)).all() and (ids.min() >= 1 or not is_matrix))


def _from_edge_list(grid: _Grid, key: str | None) -> Connectome:
    """Make a matrix that reaches to the largest id."""
    if not grid.terminated:
        raise DataError(
            f"{grid.path} does not end with a line break, so it may be cut short, which nothing "
            "else in an edge list would show. Copy it again, or end its last line if it is whole."
        )
    rows = grid.numbers()
    weights = rows[:, _weight_column(grid, key)]
    ids = rows[:, :2]
    legal = (ids >= 1) & (ids == np.floor(ids)) & np.isfinite(ids)
    if not legal.all():
        row, column = np.argwhere(~legal)[0]
        raise DataError(
            f"{grid.path}, row {row + 1}: {ids[row, column]:g} is no node id. "
            "An edge list numbers its nodes 1, 2, 3 and so on. Renumber them."
        )
    nodes = int(ids.max())
    check_nodes(grid.path, nodes)
    return Connectome(fill_matrix(grid.path, ids.astype(np.intp) - 1, weights, nodes), sized=False)


def _weight_column(grid: _Grid, key: str | None) -> int:
    if grid.header and len(grid.header) != grid.width:
        raise damaged(grid.path, f"{len(grid.header)} column names over {grid.width} columns")
    if grid.header and not _names_edge_ends(grid):
        raise damaged(grid.path, "an edge list's header begins with 'source' and 'target'")
    if key is None:
        if grid.width != 3:
            raise damaged(grid.path, f"{grid.width} columns, not two node ids and a weight")
        return 2
    names = grid.header or []
    if key not in names:
        raise DataError(f"{grid.path} has no column {key!r}. {choices(key, names[2:])}")
    return names.index(key)
