"""Tables of nodes: BIDS dseg.tsv, the producers' lookup files, and users' lists."""

import logging
import re
from pathlib import Path

import pandas as pd

from connharm.errors import DataError
from connharm.formats.access import check_nodes, opening
from connharm.formats.connectome import distinct_labels
from connharm.formats.delimited import read_lines, without_zero_decimals
from connharm.formats.sheets import is_sheet, read_sheet

_LABELS = ("label", "name", "region", "node", "roi", "region_name", "label_name", "roi_name")
_INDICES = ("index", "id", "node_id", "number")
_HEMISPHERES = ("hemisphere", "hemi", "side")
_SIDES = {
    **dict.fromkeys(["l", "lh", "left"], "L"),
    **dict.fromkeys(["r", "rh", "right"], "R"),
}
_UNSIDED = (
    *("", "n/a", "na", "none", "b", "both", "bilateral"),
    *("m", "mid", "middle", "midline", "central"),
)
_MICAPIPE_INDEX = "mics"
_MICAPIPE_SUBCORTEX = "lut_subcortical-cerebellum_mics.csv"
# The thousands of micapipe's cortical indices.
_MICAPIPE_SIDES = {1: "L", 2: "R"}

logger = logging.getLogger(__name__)


def read_nodes(path: Path) -> pd.DataFrame:
    """Read a row per node: ``label``, and ``hemisphere`` (``L``, ``R`` or None) if it is given.

    The background, index 0, is no node. Indices that run from 1 to the number of nodes give
    the order; others are atlas values, and the order is that of the file.
    ``attrs["last_index"]`` is the highest index, or 0 if there are none.
    """
    if path.suffix == ".csv" and is_sheet(path, [_MICAPIPE_INDEX]):
        indices, labels, sides = _from_micapipe(path)
    elif is_sheet(path, _LABELS + _INDICES):
        indices, labels, sides = _from_table(path)
    else:
        indices, labels = _from_lookup(path)
        sides = [None] * len(labels)
    rows = _in_matrix_order(indices) if indices else list(range(len(labels)))
    if not rows or not all(labels[row] for row in rows):
        raise DataError(f"{path} does not name every node. Give each row a label.")
    check_nodes(path, len(rows))
    hemispheres = pd.Series([sides[row] for row in rows], dtype=object)
    names = distinct_labels([labels[row] for row in rows])
    nodes = pd.DataFrame({"label": names, "hemisphere": hemispheres})
    nodes.attrs["last_index"] = max(indices, default=0)
    return nodes


def _from_table(path: Path) -> tuple[list[int], list[str], list[str | None]]:
    sheet = read_sheet(path, _LABELS, "'label' or 'name'")
    names = [sheet.column(at) for name in _LABELS if (at := sheet.find(name)) is not None]
    numbered = [column for column in names if all(cell.isdecimal() for cell in column)]
    labels = next((column for column in names if column not in numbered), names[0])
    index_at, side_at = sheet.find(*_INDICES), sheet.find(*_HEMISPHERES)
    indices = [] if index_at is None else [_index(path, cell) for cell in sheet.column(index_at)]
    sides = [""] * len(labels) if side_at is None else sheet.column(side_at)
    return indices, labels, [_side(path, cell) for cell in sides]


def _from_micapipe(path: Path) -> tuple[list[int], list[str], list[str | None]]:
    """Its matrices have the nodes of two tables, the subcortex's and an atlas's, by their index."""
    nodes = _micapipe_nodes(path)
    subcortex = path.with_name(_MICAPIPE_SUBCORTEX)
    if nodes and min(nodes) // 1000 in _MICAPIPE_SIDES:
        if subcortex.exists():
            nodes |= _micapipe_nodes(subcortex)
        else:
            logger.warning(
                "%s names only the cortex. For micapipe's whole matrices, put its %s beside it.",
                path,
                _MICAPIPE_SUBCORTEX,
            )
    indices = sorted(nodes)
    return indices, [nodes[index][0] for index in indices], [nodes[index][1] for index in indices]


def _micapipe_nodes(path: Path) -> dict[int, tuple[str, str | None]]:
    """The label and side by index. Some rows end early, and some regions have no label."""
    sheet = read_sheet(path, [_MICAPIPE_INDEX], repr(_MICAPIPE_INDEX), short_rows=True)
    places = (sheet.find(name) for name in (_MICAPIPE_INDEX, "label", "side"))
    columns = [[""] * len(sheet.rows) if at is None else sheet.column(at) for at in places]
    nodes = {}
    for cell, label, side in zip(*columns, strict=True):
        if cell != _MICAPIPE_INDEX:  # Two tables in one file have two headers.
            index = _index(path, cell)
            cortical = _MICAPIPE_SIDES.get(index // 1000)
            nodes[index] = label or str(index), cortical or _side(path, side)
    return nodes


def _from_lookup(path: Path) -> tuple[list[int], list[str]]:
    """Tell lookup files apart by their columns, as MRtrix3 does; one column is a list of names."""
    with opening(path):
        lines = [line for line in map(str.strip, read_lines(path)) if line and line[0] != "#"]
    rows = [re.findall(r'"[^"]*"|[^\s,;]+', line.partition(" #")[0]) for line in lines]
    rows = [row for row in rows if row]
    if not any(len(row) > 1 and row[0].isdecimal() for row in rows):
        if all(len(row) == 3 and row[2].isdecimal() for row in rows):  # AAL: code, name, index
            return [int(row[2]) for row in rows], [row[1] for row in rows]
        if any(re.search("[\t,;]", line) for line in lines):
            raise DataError(f"{path} has no column 'label' or 'name'. Add it to the header.")
        return [], [line.strip('"') for line in lines]
    return [_index(path, row[0]) for row in rows], [_lookup_name(row).strip('"') for row in rows]


def _lookup_name(row: list[str]) -> str:
    if len(row) == 8 and all(cell.isdecimal() for cell in row[1:4]):  # ITK-SNAP
        return row[7]
    if len(row) in (6, 7) and all(cell.isdecimal() for cell in row[-4:]):  # FreeSurfer, MRtrix3
        return row[-5]
    return " ".join(row[1:])


def _index(path: Path, cell: str) -> int:
    index = without_zero_decimals(cell)
    if not index.isdecimal():
        raise DataError(f"{path}: {cell[:40]!r} is no node index. Correct or remove its row.")
    return int(index)


def _side(path: Path, cell: str) -> str | None:
    if cell.lower() not in _SIDES and cell.lower() not in _UNSIDED:
        raise DataError(f"{path}: {cell[:40]!r} is no hemisphere. Write L, R or n/a.")
    return _SIDES.get(cell.lower())


def _in_matrix_order(indices: list[int]) -> list[int]:
    first_rows: dict[int, int] = {}
    for row, index in enumerate(indices):
        first_rows.setdefault(index, row)
    first_rows.pop(0, None)
    if max(first_rows, default=0) == len(first_rows):
        return [first_rows[index] for index in sorted(first_rows)]
    return list(first_rows.values())
