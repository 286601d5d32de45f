"""Figures of points and lines. Points are rasterized, so that a figure's size has a bound."""

from collections.abc import Mapping, Sequence
from math import ceil

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from connharm.report.plots.canvas import (
    GUIDE,
    INK,
    Canvas,
    NamedPoints,
    Style,
    group_style,
    margin_for,
    method_colour,
    method_headings,
)
from connharm.report.plots.scales import Scale, label_room, lanes, remark, tick_count

_FLAGGED: Style = {"color": INK, "marker": "x", "markersize": 4, "markeredgewidth": 0.9}
_MEDIAN: Style = {"color": INK, "marker": "|", "markersize": 11, "markeredgewidth": 1.4}
_CENTRE: Style = {"markersize": 7, "markeredgecolor": INK, "markeredgewidth": 0.7}
# Above these numbers of points in a figure, soft edges and then fine detail only cost space.
_MANY_POINTS, _VERY_MANY_POINTS = 8_000, 30_000
_COARSE_DPI = 120


def strips(
    canvas: Canvas,
    rows: pd.DataFrame,
    values: Mapping[str, str],
    flagged_means: str = "",
    headed: bool = True,
    may_log: bool = True,
) -> None:
    """Draw a row of panels for each column in ``values``, which maps it to its axis label.

    Each ``method`` has a panel, and each row is a point in its ``lane``, with a ``name`` to hover
    over. Points that are ``flagged`` are crosses, and a lane's ``remark`` is written beside it.
    """
    names, methods = list(rows["lane"].unique()), rows["method"].unique()
    labels = canvas.labels(names)
    left, lane_height = margin_for(labels), float(np.clip(1.5 / len(names), 0.17, 0.3))
    jitter = np.random.default_rng(0).uniform(-0.33, 0.33, len(rows))
    rows = rows.assign(y=pd.Index(names).get_indexer(rows["lane"]) + jitter)
    dots = _dots(canvas, len(rows), room=2)
    headroom = label_room(len(methods), 0.25) if "remark" in rows else 0
    for column, label in values.items():
        scale = Scale.over(rows[column], may_log=may_log and not headroom, headroom=headroom)
        headings = method_headings(methods) if headed else [""]
        panels = canvas.row(headings, lane_height * len(names), left, gap=0.14)
        for panel, (method, own) in zip(panels, rows.groupby("method", sort=False), strict=True):
            lanes(panel, labels, panel is panels[0])
            scale.across(panel, tick_count(len(methods)))
            style = dots | {"color": method_colour(method)}
            _strip(canvas, panel, own.assign(x=own[column]), names, style)
        canvas.axis_label(label + " (log scale)" * scale.log, left)
    canvas.key([("median", _MEDIAN), *([(flagged_means, _FLAGGED)] if flagged_means else [])])


def _strip(canvas: Canvas, panel: Axes, rows: pd.DataFrame, names: list[str], style: Style) -> None:
    flagged = rows["flagged"].to_numpy(bool) if "flagged" in rows else np.zeros(len(rows), bool)
    _points(canvas, panel, rows[~flagged], style)
    _points(canvas, panel, rows[flagged], _FLAGGED | {"antialiased": style["antialiased"]})
    by_lane = rows.groupby("lane")
    medians = by_lane["x"].median().reindex(names).to_numpy(float)
    panel.plot(medians, np.arange(len(names)), linestyle="none", **_MEDIAN)
    for lane, text in by_lane["remark"].first().items() if "remark" in rows else ():
        remark(panel, names.index(lane), text)


def scatters(
    canvas: Canvas,
    rows: pd.DataFrame,
    sites: Sequence[str],
    labels: tuple[str, str],
    guide_slope: float | None = None,
    centres: bool = False,
) -> None:
    """Draw ``y`` against ``x`` in a panel per ``method``, marking each point's ``site``.

    Points that have a ``name`` can be hovered over. The guide is a line through the origin, and
    ``centres`` adds a large mark at each site's median.
    """
    methods, top, left = rows["method"].unique(), canvas.depth, 0.72
    across = Scale.over(rows["x"], *([rows["y"]] if guide_slope else []))
    upward = across if guide_slope else Scale.over(rows["y"], 0)
    columns = len(methods) if len(methods) <= 4 else (len(methods) + 1) // 2
    height = min(2.6, 7.5 / columns)
    panels = canvas.rows(method_headings(methods), columns, height=height, left=left)
    rows = rows.assign(site=pd.Index(sites).get_indexer(rows["site"]))
    dots = _dots(canvas, len(rows), room=2 * height * len(methods) / columns)
    for place, (_, own) in enumerate(rows.groupby("method", sort=False)):
        panel = panels[place]
        across.across(panel, tick_count(columns))
        upward.upward(panel, labelled=place % columns == 0)
        for site, points in _visible(own, across, upward).groupby("site"):
            _points(canvas, panel, points, dots | group_style(site))
        for site, x, y in own.groupby("site")[["x", "y"]].median().itertuples() if centres else ():
            panel.plot(x, y, **group_style(site), **_CENTRE)
        if guide_slope is not None:
            ends = np.array([across.low, across.high])
            panel.plot(ends, guide_slope * ends, **GUIDE)
    canvas.side_label(labels[1], top)
    canvas.axis_label(labels[0], left)
    canvas.key([(sites[site], group_style(site)) for site in np.unique(rows["site"])])


def _visible(rows: pd.DataFrame, across: Scale, upward: Scale) -> pd.DataFrame:
    """Leave out points that others would cover, at random, so that no site hides the rest."""
    if len(rows) <= _MANY_POINTS:
        return rows
    rows = rows.sample(frac=1, random_state=0)
    x, y = (
        ((rows[name] - scale.low) / (scale.high - scale.low) * 120).round()
        for name, scale in (("x", across), ("y", upward))
    )
    return rows[~(1000 * x + y).duplicated()]


def _dots(canvas: Canvas, count: int, room: float) -> Style:
    """The style of a figure's points: the more of them share the room, the smaller each is."""
    if count > _VERY_MANY_POINTS:
        canvas.dpi = _COARSE_DPI
    return {
        "marker": "o",
        "markersize": float(np.clip(75 * np.sqrt(room / max(count, 1)), 1.8, 4.5)),
        "markeredgewidth": 0,
        "alpha": 0.7 if count <= _MANY_POINTS else 1,
        "antialiased": count <= _MANY_POINTS,
    }


def _points(canvas: Canvas, panel: Axes, rows: pd.DataFrame, style: Style) -> None:
    x, y = rows["x"].to_numpy(float), rows["y"].to_numpy(float)
    panel.plot(x, y, linestyle="none", rasterized=True, **style)
    if "name" in rows:
        canvas.named_points.append(NamedPoints(panel, x, y, rows["name"].to_numpy()))


def curves(
    canvas: Canvas,
    rows: pd.DataFrame,
    styles: Mapping[str, Style],
    labels: tuple[str, str],
) -> None:
    """Draw ``y`` against ``x`` in a panel per ``heading``, with a line in each ``line``'s style."""
    headings, top, left = list(rows["heading"].unique()), canvas.depth, 0.72
    columns = ceil(len(headings) / ceil(len(headings) / 5))
    across, upward = Scale.over(rows["x"], may_log=True), Scale.over(rows["y"], 0)
    panels = canvas.rows(headings, columns, height=1.5, left=left)
    for place, (_, own) in enumerate(rows.groupby("heading", sort=False)):
        across.across(panels[place], tick_count(columns) + 1)
        upward.upward(panels[place], labelled=place % columns == 0)
        for line, points in own.groupby("line", sort=False):
            panels[place].plot(points["x"].to_numpy(), points["y"].to_numpy(), **styles[line])
    canvas.side_label(labels[1], top)
    canvas.axis_label(labels[0], left)
    canvas.key(list(styles.items()))
