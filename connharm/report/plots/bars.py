"""Figures of one value per lane: bars beside a yardstick, and estimates with intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from connharm.report.plots.canvas import (
    GUIDE,
    INK,
    LINE_HEIGHT,
    Canvas,
    Look,
    margin_for,
    method_colour,
    method_headings,
)
from connharm.report.plots.scales import Scale, boxes, label_room, lanes, remark, tick_count
from connharm.wording import fixed

NOISE_FLOOR = "noise floor (shuffled site labels)"
YARDSTICK: Look = {"color": INK, "marker": "|", "markersize": 11, "markeredgewidth": 1.6}
SECOND_YARDSTICK: Look = {"color": INK, "marker": "D", "markersize": 4, "markerfacecolor": "white"}
# A value's label is about this wide, in inches.
LABEL_ROOM = 0.38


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
            _bars(
                panel,
                rows["value"],
                score.origin,
                colours,
                {"floor": rows["floor"]},
                score.decimals,
            )
    if any(score.rows["floor"].notna().any() for scores in groups.values() for score in scores):
        canvas.key([(NOISE_FLOOR, YARDSTICK)])


def bar_columns(
    canvas: Canvas,
    rows: pd.DataFrame,
    label: str,
    yardsticks: Mapping[str, str] | None = None,
    origin: float = 0,
    decimals: int = 2,
) -> None:
    """Draw a panel per ``method``, with a bar of ``value`` in each ``lane``.

    ``yardsticks`` names up to two columns to mark on the bars, each with its legend text. Rows
    that are ``starred`` get an asterisk.
    """
    marked = {name: text for name, text in (yardsticks or {}).items() if rows[name].notna().any()}
    names, methods = _lanes_with_values(rows), rows["method"].unique()
    left = margin_for(names)
    scale = _with_room(len(methods), origin, rows[["value", *marked]])
    panels = canvas.row(method_headings(methods), LINE_HEIGHT * len(names), left, gap=0.12)
    for panel, method in zip(panels, methods, strict=True):
        own = rows[rows["method"] == method].set_index("lane").reindex(names)
        lanes(panel, names, panel is panels[0])
        scale.across(panel, tick_count(len(methods)))
        marks = {name: own[name] for name in marked}
        _bars(
            panel,
            own["value"],
            origin,
            [method_colour(method)],
            marks,
            decimals,
            own.get("starred"),
        )
    canvas.axis_label(label, left)
    if marked:
        canvas.key(list(zip(marked.values(), (YARDSTICK, SECOND_YARDSTICK), strict=False)))


def _lanes_with_values(rows: pd.DataFrame) -> list[str]:
    known = rows["value"].notna().groupby(rows["lane"], sort=False).any()
    return list(known.index[known] if known.any() else known.index)


def _with_room(columns: int, *values: object) -> Scale:
    return Scale.over(*values, headroom=label_room(columns, LABEL_ROOM))


def _bars(
    panel: Axes,
    values: pd.Series,
    origin: float,
    colours: Sequence[str],
    marks: Mapping[str, pd.Series],
    decimals: int,
    starred: pd.Series | None = None,
) -> None:
    heights = np.arange(len(values))
    bars = boxes(origin, values.fillna(origin), heights, 0.6, facecolor=colours)
    panel.add_collection(bars, autolim=False)
    for mark, style in zip(marks.values(), (YARDSTICK, SECOND_YARDSTICK), strict=False):
        panel.plot(mark.to_numpy(float), heights, linestyle="none", **style)
    stars = np.zeros(len(values), bool) if starred is None else starred.eq(True)
    for lane, (value, star) in enumerate(zip(values, stars, strict=True)):
        remark(panel, lane, "*" * bool(star) + fixed(value, decimals))


def forest(
    canvas: Canvas, rows: pd.DataFrame, label: str, filled_means: str = "", guide: float = 0
) -> None:
    """Draw a panel per ``heading``, with ``value`` between ``low`` and ``high`` in each ``lane``.

    Panels take the colour of their ``method``. A point is hollow unless it is ``filled``.
    """
    names, headings = _lanes_with_values(rows), list(rows["heading"].unique())
    left, heights = margin_for(names), np.arange(len(names))
    scale = Scale.over(0, guide, rows[["value", "low", "high"]])
    panels = canvas.row(headings, LINE_HEIGHT * len(names), left, gap=0.12)
    for panel, (_, own) in zip(panels, rows.groupby("heading", sort=False), strict=True):
        colour = method_colour(own["method"].iloc[0])
        own = own.set_index("lane").reindex(names)
        lanes(panel, names, panel is panels[0])
        scale.across(panel, tick_count(len(headings)))
        panel.axvline(guide, **GUIDE)
        intervals = boxes(own["low"], own["high"], heights, 0.1, facecolor=colour)
        panel.add_collection(intervals, autolim=False)
        filled, values = own["filled"].eq(True).to_numpy(), own["value"].to_numpy(float)
        for chosen, face in ((filled, colour), (~filled, "white")):
            panel.plot(values[chosen], heights[chosen], "o", ms=5, color=colour, mfc=face)
    canvas.axis_label(label, left)
    if filled_means:
        canvas.key([(filled_means, {"color": INK, "marker": "o", "markersize": 5})])
