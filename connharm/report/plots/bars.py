"""Figures of one value per lane: bars, estimates with intervals, and histograms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from connharm.report.plots.canvas import (
    COLOURS,
    GUIDE,
    INK,
    LINE_HEIGHT,
    Canvas,
    Style,
    margin_for,
    method_colour,
    method_headings,
)
from connharm.report.plots.scales import Scale, boxes, label_room, lanes, remark, tick_count
from connharm.wording import fixed

NOISE_FLOOR = "noise floor (with no true sites)"
_MARK: Style = {"color": INK, "marker": "|", "markersize": 11, "markeredgewidth": 1.6}
_SECOND_MARK: Style = {"color": INK, "marker": "D", "markersize": 4, "markerfacecolor": "white"}
# A value's label is about this wide, in inches.
_LABEL_ROOM = 0.38

_BINS = 20


@dataclass(frozen=True)
class Score:
    """A headline figure: ``value`` and ``floor`` per ``method``, and where its bars start."""

    title: str
    rows: pd.DataFrame
    origin: float
    reach: float
    decimals: int


def scorecard(
    canvas: Canvas, groups: Mapping[str, Sequence[Score]], methods: Sequence[str]
) -> None:
    """Draw a row of panels per group of figures, with a bar per method in each."""
    names = method_headings(methods)
    left, colours = margin_for(names), [method_colour(method) for method in methods]
    columns = max(3, *map(len, groups.values()))
    for title, scores in groups.items():
        canvas.write(0.03, canvas.depth + 0.15, title, weight="bold")
        canvas.depth += 0.17
        panels = canvas.row(
            [score.title for score in scores], LINE_HEIGHT * len(methods), left, columns
        )
        for panel, score in zip(panels, scores, strict=True):
            rows = score.rows.set_index("method").reindex(methods)
            lanes(panel, names, panel is panels[0])
            scale = _with_room(columns, score.origin, score.reach, rows["value"], rows["floor"])
            scale.across(panel, 3)
            _bars(panel, rows["value"], score.origin, colours, rows[["floor"]], score.decimals)
    if any(score.rows["floor"].notna().any() for scores in groups.values() for score in scores):
        canvas.key([(NOISE_FLOOR, _MARK)], cut=False)


def bar_columns(
    canvas: Canvas,
    rows: pd.DataFrame,
    label: str,
    marks: Mapping[str, str] | None = None,
    origin: float = 0,
    decimals: int = 2,
) -> None:
    """Draw a panel per ``method``, with a bar of ``value`` in each ``lane``.

    ``marks`` names up to two columns to show on the bars, each with its legend text. Rows
    that are ``starred`` get an asterisk.
    """
    marked = {name: text for name, text in (marks or {}).items() if rows[name].notna().any()}
    names, methods = _lanes_with_values(rows), rows["method"].unique()
    labels = canvas.labels(names)
    left, lines = margin_for(labels), 1 + max(text.count("\n") for text in labels)
    scale = _with_room(len(methods), origin, rows[["value", *marked]])
    height = (0.05 + 0.15 * lines) * len(names)
    panels = canvas.row(method_headings(methods), height, left, gap=0.12)
    for panel, method in zip(panels, methods, strict=True):
        own = rows[rows["method"] == method].set_index("lane").reindex(names)
        lanes(panel, labels, panel is panels[0])
        scale.across(panel, tick_count(len(methods)))
        colours, starred = [method_colour(method)], own.get("starred")
        _bars(panel, own["value"], origin, colours, own[list(marked)], decimals, starred)
    canvas.axis_label(label + " (* p < 0.05)" * ("starred" in rows), left)
    if marked:
        canvas.key(list(zip(marked.values(), (_MARK, _SECOND_MARK), strict=False)), cut=False)


def _lanes_with_values(rows: pd.DataFrame) -> list[str]:
    known = rows["value"].notna().groupby(rows["lane"], sort=False).any()
    return list(known.index[known] if known.any() else known.index)


def _with_room(columns: int, *values: object) -> Scale:
    return Scale.over(*values, headroom=label_room(columns, _LABEL_ROOM))


def _bars(
    panel: Axes,
    values: pd.Series,
    origin: float,
    colours: Sequence[str],
    marks: pd.DataFrame,
    decimals: int,
    starred: pd.Series | None = None,
) -> None:
    heights = np.arange(len(values))
    bars = boxes(origin, values.fillna(origin), heights, 0.6, facecolor=colours)
    panel.add_collection(bars, autolim=False)
    for name, style in zip(marks, (_MARK, _SECOND_MARK), strict=False):
        panel.plot(marks[name].to_numpy(float), heights, linestyle="none", **style)
    stars = np.zeros(len(values), bool) if starred is None else starred.eq(True)
    for lane, (value, star) in enumerate(zip(values, stars, strict=True)):
        remark(panel, lane, "*" * bool(star) + fixed(value, decimals))


def forest_plot(
    canvas: Canvas, rows: pd.DataFrame, label: str, filled_means: str = "", guide: float = 0
) -> None:
    """Draw a panel per ``heading``, with ``value`` between ``low`` and ``high`` in each ``lane``.

    Panels take the colour of their ``method``. A point is hollow unless it is ``filled``.
    """
    names, headings = _lanes_with_values(rows), list(rows["heading"].unique())
    labels = canvas.labels(names)
    left, heights = margin_for(labels), np.arange(len(names))
    scale = Scale.over(0, guide, rows[["value", "low", "high"]])
    panels = canvas.row(headings, LINE_HEIGHT * len(names), left)
    for panel, (_, own) in zip(panels, rows.groupby("heading", sort=False), strict=True):
        colour = method_colour(own["method"].iloc[0])
        own = own.set_index("lane").reindex(names)
        lanes(panel, labels, panel is panels[0])
        scale.across(panel, tick_count(len(headings)))
        panel.axvline(guide, **GUIDE)
        intervals = boxes(own["low"], own["high"], heights, 0.1, facecolor=colour)
        panel.add_collection(intervals, autolim=False)
        filled, values = own["filled"].eq(True).to_numpy(), own["value"].to_numpy(float)
        for chosen, face in ((filled, colour), (~filled, "white")):
            panel.plot(values[chosen], heights[chosen], "o", ms=5, color=colour, mfc=face)
    canvas.axis_label(label, left)
    if filled_means:
        canvas.key([(filled_means, {"color": INK, "marker": "o", "markersize": 5})], cut=False)


def paired_histograms(
    canvas: Canvas, rows: pd.DataFrame, sites: Sequence[str], remarks: Mapping[tuple[str, str], str]
) -> None:
    """Draw a panel per ``heading``, and in each ``method``'s lane two sites' ``value``.

    The first site's histogram stands on the middle of the lane, and the second's hangs from it.
    ``remarks`` are by heading and method.
    """
    headings, methods = list(rows["heading"].unique()), list(rows["method"].unique())
    names = method_headings(methods)
    height = len(methods) * (0.45 if len(methods) < 4 else 0.3)
    panels = canvas.rows(headings, 4, height=height, left=margin_for(names), gap=0.16)
    for place, (heading, own) in enumerate(rows.groupby("heading", sort=False)):
        panel = panels[place]
        lanes(panel, names, labelled=place % 4 == 0)
        Scale.over(own["value"], headroom=0.3).across(panel, 4)
        _histograms(panel, own, methods, sites)
        for lane, method in enumerate(methods):
            remark(panel, lane, remarks.get((heading, method), ""))
    canvas.note("Each number is |Cohen’s d| between the two sites, and * marks p < 0.05.")
    markers = zip(sites, COLOURS, "^v", strict=False)
    canvas.key([(site, {"color": colour, "marker": marker}) for site, colour, marker in markers])


def _histograms(panel: Axes, rows: pd.DataFrame, methods: list[str], sites: Sequence[str]) -> None:
    scale = Scale.over(rows["value"])
    bounds = np.linspace(scale.low, scale.high, _BINS + 1)
    values, method, site = (rows[name].to_numpy() for name in ("value", "method", "site"))
    shapes = []
    for lane, name in enumerate(methods):
        counts = [np.histogram(values[(method == name) & (site == s)], bounds)[0] for s in sites]
        for count, direction in zip(counts, (-1, 1), strict=True):
            tops = direction * 0.46 * np.repeat(count, 2) / np.max(counts, initial=1)
            shapes.append(np.column_stack([np.repeat(bounds, 2), lane + np.pad(tops, 1)]))
    panel.add_collection(PolyCollection(shapes, facecolor=COLOURS[:2], linewidth=0), autolim=False)
