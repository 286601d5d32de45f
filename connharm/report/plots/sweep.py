"""A grid of results: a lane per measure, and a column per consistency."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from connharm.report.plots.canvas import INK, LINE_HEIGHT, SMALL, Canvas, Style, margin_for
from connharm.report.plots.network import HIGHER, LOWER
from connharm.report.plots.scales import boxes, lanes

_CELLS_ACROSS = 16
_PALE = 0.22


def sweep_grid(
    canvas: Canvas, cells: pd.DataFrame, own: float, title: str, meanings: list[str]
) -> None:
    """Draw a panel per ``heading``, with a ``text`` for each ``lane`` and ``consistency``.

    A cell is dark if it is ``found`` and pale if it is ``hinted``, in the colour of its ``sign``.
    The ``own`` consistency is in bold.
    """
    canvas.title(title)
    names, steps = list(cells["lane"].unique()), np.unique(cells["consistency"])
    headings, labels = list(cells["heading"].unique()), canvas.labels(names)
    left = margin_for(labels)
    columns = min(len(headings), max(1, _CELLS_ACROSS // len(steps)), 4)
    panels = canvas.rows(headings, columns, height=LINE_HEIGHT * len(names), left=left)
    for place, (_, rows) in enumerate(cells.groupby("heading", sort=False)):
        panel = panels[place]
        lanes(panel, labels, labelled=place % columns == 0)
        panel.set_xticks(range(len(steps)), [f"{step:g}" for step in steps])
        panel.set_xlim(-0.5, len(steps) - 0.5)
        panel.get_xticklabels()[np.searchsorted(steps, own)].set(weight="bold", color=INK)
        x, y = (
            np.searchsorted(steps, rows["consistency"]),
            pd.Index(names).get_indexer(rows["lane"]),
        )
        _cells(panel, rows, x, y)
    canvas.axis_label("Consistency: the share of connections that is kept (bold: this run’s)", left)
    square = {"marker": "s", "markersize": 9, "markeredgewidth": 0}
    canvas.key(
        [
            ("found, below 0", square | {"color": LOWER}),
            ("found, above 0", square | {"color": HIGHER}),
            (
                "pale: uncorrected p below 0.05",
                square | {"color": to_rgba(LOWER, _PALE)},
            ),
        ],
        cut=False,
    )
    for meaning in meanings:
        canvas.note(meaning)


def _cells(panel: Axes, rows: pd.DataFrame, x: np.ndarray, y: np.ndarray) -> None:
    strengths = np.select([rows["found"], rows["hinted"]], [1, _PALE], 0)
    hues = np.where(rows["sign"] < 0, LOWER, HIGHER)
    colours = [to_rgba(hue, strength) for hue, strength in zip(hues, strengths, strict=True)]
    panel.add_collection(boxes(x - 0.47, x + 0.47, y, 0.9, facecolor=colours), autolim=False)
    for at, lane, text, found in zip(x, y, rows["text"], rows["found"], strict=True):
        style: Style = {"color": "white", "weight": "bold"} if found else {}
        panel.text(at, lane, text, ha="center", va="center_baseline", size=SMALL, **style)
