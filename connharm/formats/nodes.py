"""Tables of nodes: BIDS dseg.tsv, the producers' lookup files, and users' lists."""

import logging
import re
from pathlib import Path

import numpy as np
import pandas as pd

from connharm.cohort import COORDINATES
from connharm.errors import DataError
from connharm.formats.access import check_nodes, opening
from connharm.formats.connectome import distinct_labels
from connharm.formats.delimited import read_lines, without_zero_decimals
from connharm.formats.sheets import Sheet, is_sheet, read_sheet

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
# As in brainGraph (x.mni), BIDS and nilearn (x), Schaefer's atlas (R) and Connectome Mapper.
_AXES = (
    *(
        [pattern.format(axis) for axis in COORDINATES]
        for word in (
            "mni",
            "",
            "mm",
            "coord",
            "centroid",
            "center",
            "cog",
            "position",
            "dnposition",
        )
        for pattern in ("{}" + word, word + "{}")
    ),
    ["r", "a", "s"],
)
_NO_COORDINATE = ("", "n/a", "na", "nan")
_MICAPIPE_INDEX = "mics"
_MICAPIPE_SUBCORTEX = "lut_subcortical-cerebellum_mics.csv"
# The thousands of micapipe's cortical indices.
_MICAPIPE_SIDES = {1: "L", 2: "R"}

logger = logging.getLogger(__name__)


def read_nodes(path: Path) -> pd.DataFrame:
    """Read a row per node: ``label``, and ``hemisphere`` (``L``, ``R`` or None) if it is given.

    Coordinates, if there are any, follow as ``x``, ``y`` and ``z``.

    The background, index 0, is no node. Indices that run from 1 to the number of nodes give
    the order; others are atlas values, and the order is that of the file.
    ``attrs["last_index"]`` is the highest index, or 0 if there are none.
    """
    places = None
    if path.suffix == ".node":
        indices, (labels, places) = list[int](), _from_brainnet(path)
        sides: list[str | None] = [None] * len(labels)
    elif path.suffix == ".csv" and is_sheet(path, [_MICAPIPE_INDEX]):
        indices, labels, sides = _from_micapipe(path)
    elif is_sheet(path, _LABELS + _INDICES):
        sheet = read_sheet(path, _LABELS, "'label' or 'name'")
        indices, labels, sides = _from_table(path, sheet)
        places = _coordinates(sheet)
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
    if places is not None:
        nodes[COORDINATES] = places[rows]
    nodes.attrs["last_index"] = max(indices, default=0)
    return nodes


def _from_table(path: Path, sheet: Sheet) -> tuple[list[int], list[str], list[str | None]]:
    names = [sheet.column(at) for name in _LABELS if (at := sheet.find(name)) is not None]
    numbered = [column for column in names if all(cell.isdecimal() for cell in column)]
    labels = next((column for column in names if column not in numbered), names[0])
    index_at, side_at = sheet.find(*_INDICES), sheet.find(*_HEMISPHERES)
    indices = [] if index_at is None else [_index(path, cell) for cell in sheet.column(index_at)]
    sides = [""] * len(labels) if side_at is None else sheet.column(side_at)
    return indices, labels, [_side(path, cell) for cell in sides]


def _coordinates(sheet: Sheet) -> np.ndarray | None:
    """(rows, 3), or None if the table has none that can be read. Only pictures need them."""
    columns = {re.sub(r"[\W_]", "", name.lower()): at for at, name in enumerate(sheet.header)}
    axes = next((names for names in _AXES if set(names) <= columns.keys()), None)
    if axes is None:
        return None
    cells = [cell for name in axes for cell in sheet.column(columns[name])]
    numbers = _millimetres(cells)
    for cell, number in zip(cells, numbers, strict=True):
        if np.isnan(number) and cell.lower() not in _NO_COORDINATE:
            logger.warning(
                "%s: %r is no coordinate, so the report gets no brain view. "
                "Write millimetres, or n/a.",
                sheet.path,
                cell[:40],
            )
            return None
    return numbers.reshape(3, -1).T


def _from_brainnet(path: Path) -> tuple[list[str], np.ndarray]:
    """BrainNet Viewer's rows are x, y, z, colour, size and label, which is - if there is none."""
    with opening(path):
        rows = [row for line in read_lines(path) if (row := line.split()) and row[0][0] != "#"]
    places = np.array([_millimetres(row[:3]) for row in rows if len(row) == 6])
    if len(places) < len(rows) or not np.isfinite(places).all():
        raise DataError(
            f"{path} is no node file of BrainNet Viewer, whose rows are x, y, z, colour, size "
            "and label. Correct it."
        )
    return [str(at) if row[5] == "-" else row[5] for at, row in enumerate(rows, start=1)], places


def _millimetres(cells: list[str]) -> np.ndarray:
    """NaN for what is no number. No head is a metre wide, so a comma is a decimal mark."""
    plain = [cell.replace(",", ".").replace("−", "-") for cell in cells]
    numbers = np.asarray(pd.to_numeric(plain, errors="coerce"), dtype=float)
    return np.where(np.isfinite(numbers), numbers, np.nan)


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
