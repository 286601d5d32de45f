"""People's lines over time. They are rasterized, so that the figure's size has a bound."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke

from connharm.report.plots.canvas import COLOURS, Canvas, NamedPoints, Style, method_headings
from connharm.report.plots.scales import Scale, tick_count

MOST_PEOPLE = 300
_MOST_STAGES = 4
_FEWEST_FOR_MEAN = 3
_LEFT = 0.72
_LEAST_DPI = 110
_MEAN: Style = {"linewidth": 2.2, "path_effects": [withStroke(linewidth=3.8, foreground="white")]}


def trajectories(
    canvas: Canvas, rows: pd.DataFrame, measures: Mapping[str, str], time_label: str
) -> None:
    """Draw a row of panels for each of ``measures``, which maps a column to its axis label.

    Each ``method`` has a panel, and each ``person`` a line over ``time``, coloured by ``kind``,
    which is categorical. A scan has a ``name`` to hover over.
    """
    methods, kinds = rows["method"].unique(), rows["kind"].cat.categories
    # The more panels, the more lines cross in each pixel, and the more an image weighs.
    canvas.dpi = min(canvas.dpi, max(_LEAST_DPI, 2 * canvas.dpi // len(methods)))
    rows = rows.sort_values("time", kind="stable")
    shown, across = rows["person"].isin(_drawn(rows)), Scale.over(rows["time"])
    alpha = float(np.clip(3 / np.sqrt(rows["person"][shown].nunique()), 0.2, 0.7))
    styles: dict[str, Style] = {
        kind: {"color": COLOURS[at % len(COLOURS)]} for at, kind in enumerate(kinds)
    }
    for column, label in measures.items():
        top, known = canvas.depth, rows[column].notna()
        headings = (
            method_headings(methods) if column == next(iter(measures)) else [""] * len(methods)
        )
        panels = canvas.row(headings, 1.9, _LEFT)
        upward = Scale.over(rows[column][shown])
        for panel, method in zip(panels, methods, strict=True):
            across.across(panel, min(tick_count(len(methods)), 6))
            upward.upward(panel, labelled=panel is panels[0])
            own = rows[known & (rows["method"] == method)].assign(y=lambda r, c=column: r[c])
            for kind, lines in own.groupby("kind", observed=True):
                _lines(canvas, panel, lines[shown[lines.index]], styles[kind] | {"alpha": alpha})
                panel.plot(*_mean_course(lines), **_MEAN, **styles[kind], zorder=3)
        canvas.side_label(label, top)
    canvas.axis_label(time_label, _LEFT)
    canvas.key([(kind, {"linestyle": "-", "linewidth": 2.2} | styles[kind]) for kind in kinds])


def _drawn(rows: pd.DataFrame) -> pd.Series:
    """The kinds take turns, so that a rare one is drawn whole."""
    people = rows.drop_duplicates("person").sample(frac=1, random_state=0)
    turns = people.groupby("kind", observed=True).cumcount()
    return people["person"][turns.sort_values(kind="stable").index[:MOST_PEOPLE]]


def _lines(canvas: Canvas, panel: Axes, rows: pd.DataFrame, style: Style) -> None:
    points = rows[["time", "y"]].to_numpy(float)
    lines = [points[own] for own in rows.groupby("person").indices.values()]
    panel.add_collection(LineCollection(lines, linewidth=0.6, rasterized=True, **style), False)
    canvas.named_points.append(
        NamedPoints(panel, points[:, 0], points[:, 1], rows["name"].to_numpy())
    )


def _mean_course(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The mean first value plus the mean change since, which who drops out cannot bend."""
    first = rows.groupby("person")["y"].transform("first")
    later = rows.assign(y=rows["y"] - first)[rows["time"] > 0]
    # Scans at one time share a stage, however many they are.
    stage = np.ceil(_MOST_STAGES * later["time"].rank(pct=True))
    stages = later.groupby(stage)[["time", "y"]]
    means = stages.mean()[stages.size() >= _FEWEST_FOR_MEAN]
    level = first[~rows["person"].duplicated()].mean()
    return np.r_[0, means["time"]], level + np.r_[0, means["y"]]
