"""A figure laid out in inches, which is many times faster than a layout solver."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D

from connharm.report.drawing.style import FONT_SIZE, SOFT, Look
from connharm.wording import method_name

WIDTH = 10.0
LINE_HEIGHT = 0.2
EDGE = 0.12
# Room above a panel for its heading, and below it for tick labels.
HEADING, TICKS = 0.26, 0.24
LONGEST_LABEL = 34


@dataclass(frozen=True)
class Spots:
    """Points of a panel, in its data coordinates, with what hovering over each should say."""

    panel: Axes
    x: np.ndarray
    y: np.ndarray
    names: np.ndarray


class Sheet:
    """A figure of fixed width that grows downwards as rows of panels and text are added."""

    def __init__(self) -> None:
        self.figure = Figure((WIDTH, 1))
        self.spots: list[Spots] = []
        self.depth = 0.04
        # Of the clouds of points; everything else is drawn as vectors.
        self.dpi = 240
        self._top = Affine2D()
        self._inches = self._top + self.figure.dpi_scale_trans
        self._boxes: list[tuple[Axes, tuple[float, float, float, float]]] = []

    def panel(self, left: float, top: float, width: float, height: float) -> Axes:
        panel = self.figure.add_axes((0, 0, 1, 1), autoscale_on=False, facecolor="none")
        self._boxes.append((panel, (left, top, width, height)))
        return panel

    def row(
        self,
        headings: Sequence[str],
        height: float,
        left: float,
        columns: int = 0,
        gap: float = 0.2,
    ) -> list[Axes]:
        """Add a panel per heading, side by side, each as wide as one of ``columns``."""
        step = (WIDTH - EDGE - left + gap) / (columns or len(headings))
        self.depth += HEADING if any(headings) else 0.08
        panels = []
        for position, heading in enumerate(headings):
            start = left + position * step
            panels.append(self.panel(start, self.depth, step - gap, height))
            self.heading(start + (step - gap) / 2, self.depth - 0.07, heading, step - 0.08)
        self.depth += height + TICKS
        return panels

    def rows(self, headings: Sequence[str], columns: int, **layout: Any) -> list[Axes]:
        """Add a panel per heading, wrapping after ``columns``."""
        chunks = (headings[start : start + columns] for start in range(0, len(headings), columns))
        return [panel for chunk in chunks for panel in self.row(chunk, columns=columns, **layout)]

    def write(self, x: float, y: float, text: str, **style: Any) -> None:
        """Write text at inches from the top left corner."""
        self.figure.text(x, -y, text, transform=self._inches, **style)

    def heading(self, x: float, y: float, text: str, room: float) -> None:
        if text:
            label = shortened(text)
            size = min(FONT_SIZE, FONT_SIZE * room / text_width([label]))
            self.write(x, y, label, ha="center", size=size)

    def axis_label(self, text: str, left: float) -> None:
        """Name the horizontal axis of the row above."""
        middle = (left + WIDTH - EDGE) / 2
        self.write(middle, self.depth + 0.12, printable(text), ha="center", color=SOFT)
        self.depth += LINE_HEIGHT + 0.04

    def side_label(self, text: str, top: float) -> None:
        """Name the vertical axis of the rows from ``top`` down."""
        middle = (top + self.depth) / 2
        self.write(0.1, middle, text, rotation=90, ha="center", va="center", color=SOFT)

    def key(self, entries: Sequence[tuple[str, Look]]) -> None:
        """Add a legend of labels and line styles."""
        labels = [shortened(label) for label, _ in entries]
        columns = min(len(labels), max(1, int((WIDTH - 2) / (text_width(labels) + 0.7))))
        self.figure.legend(
            [Line2D([], [], **{"linestyle": "none", **style}) for _, style in entries],
            labels,
            loc="upper center",
            bbox_to_anchor=(WIDTH / 2, -self.depth),
            bbox_transform=self._inches,
            ncols=columns,
            borderaxespad=0,
            borderpad=0.2,
            handletextpad=0.4,
            columnspacing=1.4,
        )
        self.depth += 0.04 + LINE_HEIGHT * ceil(len(labels) / columns)

    def finish(self) -> None:
        """Cut the figure to its depth, and put the panels in their places."""
        depth = self.depth + 0.04
        self.figure.set_size_inches(WIDTH, depth)
        self._top.translate(0, depth)
        for panel, (left, top, width, height) in self._boxes:
            bottom = 1 - (top + height) / depth
            panel.set_position((left / WIDTH, bottom, width / WIDTH, height / depth))


def printable(text: str) -> str:
    """Control characters would make the SVG invalid."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def shortened(label: str) -> str:
    """Cut a long label in the middle, since similar names tend to differ at either end."""
    half = LONGEST_LABEL // 2
    return printable(
        label if len(label) <= LONGEST_LABEL else f"{label[:half]}…{label[1 - half :]}"
    )


def text_width(labels: Iterable[str]) -> float:
    """The width of the widest label, in inches."""
    font = FontProperties(size=FONT_SIZE)
    measure = text_to_path.get_text_width_height_descent
    return max(1, *(measure(shortened(label), font, False)[0] for label in labels)) / 72


def margin_for(labels: Iterable[str]) -> float:
    return text_width(labels) + 0.2


def method_headings(methods: Iterable[str]) -> list[str]:
    return [method_name(method) for method in methods]
