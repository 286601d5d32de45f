"""Figures of lines and histograms."""

from collections.abc import Mapping, Sequence
from math import ceil

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from connharm.report.plots.canvas import COLOURS, Canvas, Look, margin_for, method_headings
from connharm.report.plots.scales import Scale, lanes, remark, tick_count

BINS = 20


def curves(
    canvas: Canvas,
    rows: pd.DataFrame,
    styles: Mapping[str, Look],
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
    markers = zip(sites, COLOURS, "^v", strict=False)
    canvas.key([(site, {"color": colour, "marker": marker}) for site, colour, marker in markers])


def _histograms(panel: Axes, rows: pd.DataFrame, methods: list[str], sites: Sequence[str]) -> None:
    scale = Scale.over(rows["value"])
    bounds = np.linspace(scale.low, scale.high, BINS + 1)
    values, method, site = (rows[name].to_numpy() for name in ("value", "method", "site"))
    shapes = []
    for lane, name in enumerate(methods):
        counts = [np.histogram(values[(method == name) & (site == s)], bounds)[0] for s in sites]
        for count, direction in zip(counts, (-1, 1), strict=True):
            tops = direction * 0.46 * np.repeat(count, 2) / max(1, np.max(counts))
            shapes.append(np.column_stack([np.repeat(bounds, 2), lane + np.pad(tops, 1)]))
    panel.add_collection(PolyCollection(shapes, facecolor=COLOURS[:2], linewidth=0), autolim=False)
