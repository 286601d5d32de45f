"""Marked regions and connections: on a circle, and where they lie in the brain."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from connharm.cohort import COORDINATES
from connharm.report.plots.canvas import (
    COLOURS,
    FONT_SIZE,
    GREY,
    INK,
    LINE,
    SMALL,
    SOFT,
    WASH,
    WIDTH,
    Canvas,
    NamedPoints,
    Style,
    margin_for,
)
from connharm.report.plots.labels import told_apart
from connharm.report.plots.scales import spread

LOWER, HIGHER = COLOURS[0], COLOURS[5]
# More lines than this merge into a blot.
MOST_LINES = 300
MOST_NUMBERED = 20
ALL_NAMED_UP_TO, MOST_NAMED = 120, 60

_RADIUS, _BAR = 2.45, 0.2
_GAP = np.radians(3)
_LABEL_PITCH = 0.125
_FAINT = 0.3


@dataclass(frozen=True)
class Network:
    """What to draw.

    Attributes
    ----------
    nodes
        A row per node, in the order of the matrices: ``node``, ``hemisphere``, the coordinates if
        there are any, and a ``value`` that is missing unless the region is marked.
    edges
        The marked connections, foremost first: their nodes' positions ``a`` and ``b``, and a
        ``value``.
    ranked
        The positions of the nodes that deserve a name, foremost first.
    title, lower, higher
        What the figure shows, and what a value below and above 0 means.
    faint_node, faint_edge
        What it means if a row is ``faint``, which is a column that either table may have.
    """

    nodes: pd.DataFrame
    edges: pd.DataFrame
    ranked: np.ndarray
    title: str
    lower: str
    higher: str
    faint_node: str = ""
    faint_edge: str = ""

    @cached_property
    def lines(self) -> pd.DataFrame:
        """The connections that are drawn, with the foremost last, and so on top."""
        return self.edges.head(MOST_LINES)[::-1]

    @cached_property
    def degrees(self) -> np.ndarray:
        ends = self.edges[["a", "b"]].to_numpy(int).ravel()
        return np.bincount(ends, minlength=len(self.nodes))

    @cached_property
    def names(self) -> np.ndarray:
        return np.array(told_apart(self.nodes["node"]), object)

    @property
    def values(self) -> np.ndarray:
        return self.nodes["value"].to_numpy(float)

    @cached_property
    def filled(self) -> np.ndarray:
        return ~np.isnan(self.values) & ~np.asarray(self.nodes.get("faint", False))


def _strokes(panel: Axes, points: np.ndarray, **style: Any) -> None:
    """Lines through two points or curves through three, (lines, points, 2), as one small shape."""
    if len(points):
        codes = [Path.MOVETO, *([Path.LINETO] if points.shape[1] == 2 else [Path.CURVE3] * 2)]
        shape = Path(points.reshape(-1, 2), codes * len(points))
        panel.add_artist(PathPatch(shape, fill=False, **style))


def _dots(panel: Axes, points: np.ndarray, size: float, colour: str) -> None:
    """A marker for each of a thousand regions would take three times the space."""
    strokes = np.stack([points, points + 1e-3], axis=1)
    _strokes(panel, strokes, color=colour, lw=size, capstyle="round", zorder=2)


def _regions(panel: Axes, network: Network, points: np.ndarray, shown: Any, size: float) -> None:
    colours = _colours(network.values)
    _dots(panel, points[shown & (colours == GREY)], size, GREY)
    for colour in (LOWER, HIGHER):
        _dots(panel, points[shown & (colours == colour)], size + 4, colour)
    _dots(panel, points[shown & (colours != GREY) & ~network.filled], size + 1.6, "white")


def _connections(panel: Axes, network: Network, lines: pd.DataFrame, points: np.ndarray) -> None:
    """The more lines there are, the finer each is."""
    widest = 2.8 - 1.8 * np.sqrt(len(network.lines) / MOST_LINES)
    widths = np.ceil(4 * lines["value"].abs() / network.lines["value"].abs().max()) / 4 * widest
    looks = pd.DataFrame({"firm": ~np.asarray(lines.get("faint", False)), "width": widths})
    looks["colour"] = _colours(lines["value"].to_numpy(float))
    for _, alike in looks.reset_index(drop=True).groupby(list(looks)):
        firm, width, colour = alike.iloc[0]
        style = (
            {"lw": width, "alpha": 0.85} if firm else {"lw": max(0.6, 0.6 * width), "alpha": _FAINT}
        )
        _strokes(panel, points[alike.index], color=colour, **style)


def _colours(values: np.ndarray, unmarked: str = GREY) -> np.ndarray:
    return np.select([values < 0, values >= 0], [LOWER, HIGHER], unmarked)


def _sheet(canvas: Canvas, height: float) -> Axes:
    """A panel across the page, whose units are inches from its middle."""
    panel = canvas.panel(0, canvas.depth, WIDTH, height)
    panel.set(xlim=(-WIDTH / 2, WIDTH / 2), ylim=(-height / 2, height / 2))
    panel.set_axis_off()
    canvas.depth += height
    return panel


def _key(canvas: Canvas, network: Network, *others: tuple[str, Style]) -> None:
    style = {"marker": "o", "markersize": 6, "linestyle": "-" if len(network.edges) else "none"}
    meanings = ((network.lower, LOWER), (network.higher, HIGHER))
    canvas.key([(text, style | {"color": colour}) for text, colour in meanings], cut=False)
    entries = list(others)
    if (network.nodes["value"].notna() & ~network.filled).any():
        entries.append((network.faint_node, {"color": SOFT, "marker": "o", "mfc": "white"}))
    if np.any(network.lines.get("faint", False)):
        entries.append((network.faint_edge, {"color": SOFT, "linestyle": "-", "alpha": _FAINT}))
    if entries:
        canvas.key(entries, cut=False)
    if len(network.edges) > MOST_LINES:
        canvas.note(f"The first {MOST_LINES} of {len(network.edges):,} connections are drawn.")


def connectogram(canvas: Canvas, network: Network) -> None:
    """Put the regions on a circle, each hemisphere on its side, and join them by curves."""
    canvas.title(network.title)
    count, angles = len(network.nodes), _angles(network.nodes["hemisphere"])
    named = np.arange(count) if count <= ALL_NAMED_UP_TO else network.ranked[:MOST_NAMED]
    # The names are in a smaller font, and some are bold.
    room = 0.92 * margin_for(network.names[named]) if len(named) else 0
    ring = _BAR + (0.14 if count <= ALL_NAMED_UP_TO else 0.34)
    radius = min(_RADIUS, 1.2 + count / 50, WIDTH / 2 - room - ring)
    rim = radius + ring
    panel, outward = _sheet(canvas, 2 * (rim + room)), _directions(angles)

    lines = network.lines
    first, second = (radius * outward[lines[end].to_numpy(int)] for end in "ab")
    # Neighbours are joined near the rim, and distant regions through the middle.
    pull = 0.85 * (1 - np.linalg.norm(first - second, axis=1, keepdims=True) / (2 * radius))
    _connections(panel, network, lines, np.stack([first, pull * (first + second) / 2, second], 1))

    pitch, reached = 72 * 2 * np.pi * radius / count, network.degrees > 0
    lengths = _BAR * network.degrees / max(1, network.degrees.max())
    bars = outward[:, None] * (radius + 0.08 + lengths[:, None] * [0, 1])[..., None]
    _strokes(panel, bars[reached], color=GREY, lw=min(5, 0.7 * pitch))
    _regions(panel, network, radius * outward, True, min(3.5, 0.6 * pitch))

    places = angles if len(named) == count else spread(angles[named], _LABEL_PITCH / rim, 2 * np.pi)
    for node, place in zip(named, places, strict=True):
        style = {"weight": "bold"} if network.filled[node] else {"color": SOFT}
        _radial_label(panel, network.names[node], place, rim, style)
    if count > ALL_NAMED_UP_TO:
        starts = (radius + 0.1 + lengths[named, None]) * outward[named]
        leaders = np.stack([starts, (rim - 0.03) * _directions(places)], axis=1)
        _strokes(panel, leaders, color=LINE, lw=0.6)
    if {"L", "R"} <= set(network.nodes["hemisphere"]):
        for x, side in ((-1, "Left"), (1, "Right")):
            top = panel.get_ylim()[1] - 0.5
            panel.text(x * (rim + 0.6), top, side, ha="center", color=SOFT, size=FONT_SIZE + 2)
    full_names = network.nodes["node"].to_numpy(object)
    canvas.named_points.append(
        NamedPoints(panel, radius * outward[:, 0], radius * outward[:, 1], full_names)
    )
    bar = {"color": GREY, "marker": "|", "markersize": 9, "markeredgewidth": 4}
    counted = (f"its connections found (up to {network.degrees.max():,})", bar)
    _key(canvas, network, *[counted] * bool(reached.any()))


def _angles(hemispheres: pd.Series) -> np.ndarray:
    """Clockwise from the top. Both hemispheres run downwards, so twin regions face each other."""
    right, left = (np.flatnonzero(hemispheres == side) for side in "RL")
    others = np.flatnonzero(~hemispheres.isin(["L", "R"]))
    groups = [group for group in (right, others, left[::-1]) if len(group)]
    step = (2 * np.pi - _GAP * len(groups)) / len(hemispheres)
    gaps = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    angles = np.empty(len(hemispheres))
    angles[np.concatenate(groups)] = (np.arange(len(angles)) + 0.5) * step + (gaps + 0.5) * _GAP
    return angles


def _directions(angles: np.ndarray) -> np.ndarray:
    return np.column_stack([np.sin(angles), np.cos(angles)])


def _radial_label(panel: Axes, text: str, angle: float, radius: float, style: Style) -> None:
    on_right = angle < np.pi
    panel.text(
        radius * np.sin(angle),
        radius * np.cos(angle),
        text,
        rotation=(90 if on_right else 270) - np.degrees(angle),
        rotation_mode="anchor",
        ha="left" if on_right else "right",
        va="center",
        size=SMALL,
        **style,
    )


@dataclass(frozen=True)
class _View:
    """A projection, its captions at the left and the right, and the side that it shows."""

    heading: str
    axes: tuple[tuple[int, int, int], tuple[int, int, int]]
    ends: tuple[str, str]
    side: int


_VIEWS = (
    _View("Left half, from the left", ((0, -1, 0), (0, 0, 1)), ("front", "back"), -1),
    _View("From above, front at the top", ((1, 0, 0), (0, 1, 0)), ("left", "right"), 0),
    _View("Right half, from the right", ((0, 1, 0), (0, 0, 1)), ("back", "front"), 1),
)


def brain_view(canvas: Canvas, network: Network) -> None:
    """Show the regions that have coordinates from both sides and from above.

    The outline is drawn around the regions themselves, so it suits any atlas.
    """
    canvas.title(network.title)
    places = network.nodes[COORDINATES].to_numpy(float)
    known = ~np.isnan(places).any(axis=1)
    low, high = places[known].min(axis=0), places[known].max(axis=0)
    # Coordinates in voxels have their midline in the middle.
    sides = np.sign(places[:, 0] - (0 if low[0] <= 0 else (low[0] + high[0]) / 2))
    places = (places - (low + high) / 2) * 2.9 / ((high - low).max() or 1)
    height = 2 * np.abs(places[known, 1:]).max() + 0.95
    panel = _sheet(canvas, height)
    numbered = network.ranked[:MOST_NUMBERED]
    for x, view in zip((-3.25, 0, 3.25), _VIEWS, strict=True):
        points = places @ np.transpose(view.axes) + (x, 0)
        outline = _outline(points[known])
        panel.fill(*outline.T, facecolor=WASH, edgecolor=LINE, lw=1, zorder=0)
        panel.text(x, height / 2 - 0.17, view.heading, ha="center")
        for end, text in zip((-1, 1), view.ends, strict=True):
            bottom = outline[:, 1].min()
            panel.text(
                x + end * 1.2, bottom - 0.1, text, ha="center", color=SOFT, size=FONT_SIZE - 1
            )
        shown = known & (sides * view.side >= 0)
        _project(panel, network, points, shown, numbered)
        names = network.nodes["node"].to_numpy(object)[shown]
        canvas.named_points.append(NamedPoints(panel, points[shown, 0], points[shown, 1], names))
    _numbers_key(canvas, network.names[numbered])
    _key(canvas, network)
    if not known.all():
        canvas.note(f"Regions without coordinates are not drawn: {(~known).sum():,}.")


def _outline(points: np.ndarray) -> np.ndarray:
    """A rounded shape that holds all the points, a little way outside them."""
    around = _directions(np.linspace(0, 2 * np.pi, 72, endpoint=False))
    reach = points @ around.T
    # Each direction's outermost point, blended with those that are nearly as far out.
    weights = np.exp((reach - reach.max(axis=0)) / 0.06)
    return (weights / weights.sum(axis=0)).T @ points + 0.2 * around


def _project(
    panel: Axes, network: Network, points: np.ndarray, shown: np.ndarray, numbered: np.ndarray
) -> None:
    lines = network.lines
    lines = lines[shown[lines["a"].to_numpy(int)] & shown[lines["b"].to_numpy(int)]]
    _connections(panel, network, lines, points[lines[["a", "b"]].to_numpy(int)])
    _regions(panel, network, points, shown, np.clip(40 / np.sqrt(len(points)), 1.5, 3.5))
    visible = np.flatnonzero(shown[numbered])
    nodes = numbered[visible]
    discs = _without_overlap(points[nodes], 0.185)
    _strokes(panel, np.stack([points[nodes], discs], axis=1), color=INK, lw=0.6)
    colours = _colours(network.values[nodes], SOFT)
    panel.scatter(discs[:, 0], discs[:, 1], 13**2, colours, edgecolors="white", lw=0.6, zorder=4)
    for number, (x, y) in zip(visible + 1, discs, strict=True):
        look: Style = {"color": "white", "size": SMALL, "weight": "bold", "zorder": 5}
        panel.text(x, y, str(number), ha="center", va="center_baseline", **look)


def _without_overlap(points: np.ndarray, least: float) -> np.ndarray:
    """Move each disc that would hide an earlier one to the nearest free place."""
    turns = np.arange(200)
    spiral = 0.4 * least * np.sqrt(turns)[:, None] * _directions(turns * np.pi * (3 - np.sqrt(5)))
    placed = points.copy()
    for at in range(1, len(points)):
        distances = np.linalg.norm((points[at] + spiral)[:, None] - placed[:at], axis=2)
        placed[at] += spiral[np.argmax(distances.min(axis=1) >= least)]
    return placed


def _numbers_key(canvas: Canvas, names: np.ndarray) -> None:
    if not len(names):
        return
    step = margin_for(names) + 0.35
    rows = ceil(len(names) / int((WIDTH - 0.4) / step))
    left = (WIDTH - step * ceil(len(names) / rows)) / 2 + 0.3
    for at, name in enumerate(names):
        x, y = left + at // rows * step, canvas.depth + 0.12 + at % rows * 0.17
        canvas.write(x, y, str(at + 1), ha="right", weight="bold")
        canvas.write(x + 0.08, y, name)
    canvas.depth += rows * 0.17 + 0.1
