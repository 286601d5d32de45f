"""Grids of connectivity matrices on one colour scale. Each grid is a single image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from connharm.report.plots.canvas import (
    FONT_SIZE,
    GREY,
    LINE,
    LINE_HEIGHT,
    SMALL,
    SOFT,
    WIDTH,
    Canvas,
    Tiling,
    margin_for,
)
from connharm.report.plots.labels import told_apart
from connharm.report.plots.scales import spread, tick_label

_LARGEST_TILE = 2.1
_CELLS_PER_INCH = 80
_MOST_CELLS = 200_000
# Few shades compress well, and the eye tells no more apart.
_SHADES = 31
_GAP = 0.06
_NAME_HEIGHT, _LEADER = 0.115, 0.2
_MISSING = (110, 110, 110, 255)
SHARED_CELLS = (
    "Hover over a matrix to name the regions. Where edges share a pixel, it shows the most extreme."
)


@dataclass(frozen=True)
class MatrixGrid:
    """A ``value`` per edge: ``row`` and ``column`` name its tile, and ``a`` and ``b`` its nodes.

    ``remarks`` stand below the columns that they name. An edge without a value is left white,
    or grey if the grid ``marks_missing``, since a signed value near 0 is almost white.
    Unless it is ``linear``, a square-root scale shows ordinary values without clipping the others.
    """

    edges: pd.DataFrame
    regions: Sequence[str]
    label: str
    signed: bool = False
    remarks: Mapping[str, str] = field(default_factory=dict)
    marks_missing: bool = False
    linear: bool = False

    @property
    def nodes(self) -> int:
        return len(self.regions)

    @cached_property
    def rows(self) -> list[str]:
        return list(self.edges["row"].unique())

    @cached_property
    def columns(self) -> list[str]:
        return list(self.edges["column"].unique())

    @cached_property
    def reach(self) -> float:
        return float(np.nan_to_num(self.edges["value"].abs().max())) or 1.0

    def on_scale(self, values: np.ndarray) -> np.ndarray:
        """Where the values lie on the colour scale, which ends at 1."""
        shares = values / self.reach
        return shares if self.linear else np.sign(shares) * np.sqrt(np.abs(shares))

    def squares_by_region(self) -> np.ndarray:
        """The sum of the squared values on each region's edges, (rows, regions)."""
        start = self.nodes * pd.Index(self.rows).get_indexer(self.edges["row"])
        squares = np.nan_to_num(self.edges["value"].to_numpy(float)) ** 2
        size = self.nodes * len(self.rows)
        first, second = (np.bincount(start + self.edges[end], squares, size) for end in "ab")
        return (first + second).reshape(-1, self.nodes)

    def widest(self) -> MatrixGrid:
        """Swap rows and columns if that fits the page's width better."""
        if len(self.rows) <= len(self.columns):
            return self
        return replace(self, edges=self.edges.rename(columns={"row": "column", "column": "row"}))


def matrix_grids(canvas: Canvas, grids: Sequence[MatrixGrid]) -> None:
    """Draw each grid with its own colour bar, and with names of regions at its right."""
    names = np.array(told_apart(grids[0].regions))
    are_all_named = [_grid(canvas, grid, names) for grid in grids]
    which = (
        "Rows and columns are the regions, in the same order."
        if all(are_all_named)
        else f"Rows and columns are the {len(names):,} regions. Those with the strongest colours "
        "in each line of matrices are named."
    )
    canvas.note(which)


def _grid(canvas: Canvas, grid: MatrixGrid, names: np.ndarray) -> bool:
    """Draw the grid, and say whether there was room for every name."""
    labels = canvas.labels(grid.rows)
    beside = _LEADER + margin_for(sorted(names, key=len)[-5:]) * SMALL / FONT_SIZE
    margin = margin_for(labels)
    step = min(_LARGEST_TILE, (WIDTH - margin - beside) / len(grid.columns))
    width, height = step * len(grid.columns), step * len(grid.rows)
    finest = min(step * _CELLS_PER_INCH, np.sqrt(_MOST_CELLS / len(grid.rows) / len(grid.columns)))
    cells = min(grid.nodes, int(finest))
    pitch = cells + max(1, round(_GAP * cells))
    side = step * cells / pitch
    left = float(np.clip((WIDTH - width) / 2, margin, max(margin, WIDTH - beside - width)))
    _headings(canvas, canvas.labels(grid.columns), left + side / 2, step)
    tiling = Tiling(left, canvas.depth, step, side, len(grid.columns), len(grid.rows))
    canvas.matrices.append(tiling)
    _paint(canvas.panel(left, tiling.top, width, height), grid, cells, pitch)
    for row, label in enumerate(labels):
        canvas.write(
            left - 0.08, tiling.top + row * step + side / 2, label, ha="right", va="center"
        )
    most = max(1, int(side / _NAME_HEIGHT))
    _name_regions(canvas, grid, tiling, names, most)
    canvas.depth += height + (LINE_HEIGHT - 0.04 if grid.remarks else 0)
    for label, remark in grid.remarks.items():
        x = left + grid.columns.index(label) * step + side / 2
        canvas.write(x, tiling.top + height - step + side + 0.15, remark, ha="center", size=SMALL)
    _colour_bar(canvas, grid, left + width / 2)
    return most >= grid.nodes


def _name_regions(
    canvas: Canvas, grid: MatrixGrid, tiling: Tiling, names: np.ndarray, most: int
) -> None:
    """Name the regions with the largest squared values, each by a line to its row."""
    right, leaders = tiling.left + (tiling.columns - 1) * tiling.step + tiling.side, []
    for row, sums in enumerate(grid.squares_by_region()):
        named = np.argsort(-sums, kind="stable")[:most]
        named = named if most >= grid.nodes else named[sums[named] > 0]
        top, heights = tiling.top + row * tiling.step, (named + 0.5) / grid.nodes * tiling.side
        places = spread(heights, _NAME_HEIGHT, tiling.side) if len(named) else heights
        for name, height, place in zip(names[named], top + heights, top + places, strict=True):
            canvas.write(right + _LEADER + 0.03, place, name, va="center_baseline", size=SMALL)
            leaders += [(right, height), (right + 0.04, height), (right + _LEADER, place)]
            leaders.append((np.nan, np.nan))
    if leaders:
        canvas.line(np.array(leaders), color=GREY, linewidth=0.6)


def _paint(panel: Axes, grid: MatrixGrid, cells: int, pitch: int) -> None:
    image = _colours(grid.on_scale(_mosaic(grid, cells, pitch)), grid.signed)
    if grid.marks_missing:
        for place in _places(grid, grid.edges[grid.edges["value"].isna()], cells, pitch):
            image[place] = _MISSING
    height, width = image.shape[:2]
    panel.set_axis_off()
    panel.imshow(image, interpolation="none", aspect="auto", extent=(0, width, height, 0))
    panel.set(xlim=(0, width), ylim=(height, 0))
    square = cells * np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    corners = product(range(0, width, pitch), range(0, height, pitch))
    frames = [square + corner for corner in corners]
    outline = PolyCollection(frames, facecolor="none", edgecolor=LINE, lw=0.6, clip_on=False)
    panel.add_collection(outline, autolim=False)


def _headings(canvas: Canvas, labels: Sequence[str], first: float, step: float) -> None:
    """Name the columns, upright where they are narrow."""
    length = margin_for(labels)
    if length - 0.2 <= 1.1 * step:
        canvas.headings(labels, first, step)
        return
    canvas.depth += length
    for column, label in enumerate(labels):
        x, y = first + column * step, canvas.depth - 0.07
        canvas.write(x, y, label, rotation=90, rotation_mode="anchor", va="center")


def _places(grid: MatrixGrid, edges: pd.DataFrame, cells: int, pitch: int) -> list[tuple]:
    """The pixels of these edges, above the diagonal and below it."""
    top = pitch * pd.Index(grid.rows).get_indexer(edges["row"])
    left = pitch * pd.Index(grid.columns).get_indexer(edges["column"])
    a, b = (edges[end].to_numpy() * cells // grid.nodes for end in "ab")
    return [(top + a, left + b), (top + b, left + a)]


def _mosaic(grid: MatrixGrid, cells: int, pitch: int) -> np.ndarray:
    """Where several edges share a cell, it shows the most extreme."""
    edges = grid.edges.dropna(subset="value")
    shape = (pitch * len(grid.rows), pitch * len(grid.columns))
    lowest, highest = np.full(shape, np.nan), np.full(shape, np.nan)
    for place in _places(grid, edges, cells, pitch):
        np.fmin.at(lowest, place, edges["value"].to_numpy(float))
        np.fmax.at(highest, place, edges["value"].to_numpy(float))
    return np.where(-lowest > highest, lowest, highest)


def _colours(positions: np.ndarray, signed: bool) -> np.ndarray:
    shades = (
        colormaps["RdBu_r" if signed else "YlGnBu"].resampled(_SHADES).with_extremes(bad="white")
    )
    return shades((positions + 1) / 2 if signed else positions, bytes=True)


def _colour_bar(canvas: Canvas, grid: MatrixGrid, middle: float) -> None:
    start, reach = -1 if grid.signed else 0, grid.reach
    bar = canvas.panel(middle - 1.6, canvas.depth + 0.04, 3.2, 0.09)
    shades = _colours(np.linspace(start, 1, _SHADES)[None], grid.signed)
    bar.imshow(shades, interpolation="none", aspect="auto", extent=(start, 1, 0, 1))
    places = np.linspace(start, 1, 5)
    shares = places if grid.linear else places * abs(places)
    values = np.array([float(f"{reach * share:.2g}") for share in shares])
    bar.set_xticks(np.clip(grid.on_scale(values), -1, 1), [tick_label(v) for v in values])
    bar.set(yticks=[], xlim=(start, 1), ylim=(0, 1), frame_on=False)
    canvas.write(middle, canvas.depth + 0.5, grid.label, ha="center", color=SOFT)
    canvas.depth += 0.6
