"""The page that a figure is drawn on, its style, and its export as one SVG."""

import re
import textwrap
import threading
import warnings
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from math import ceil
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D
from PIL import Image

from connharm.catalogue import METHODS
from connharm.report.plots.labels import printable, told_apart, with_short_names
from connharm.wording import method_name

Style = dict[str, Any]

INK, SOFT, LINE, WASH, GREY = "#1c2430", "#566070", "#c9ced6", "#f1f3f6", "#8b939f"
# Okabe and Ito's colours, with a wine red in place of their yellow, which is faint on white.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#994455")
_MARKERS = ("o", "^", "s", "D", "v", "P", "X")
_DASHES = ("-", (0, (5, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)))
GUIDE: Style = {"color": INK, "linewidth": 0.8, "linestyle": "--"}
FONT_SIZE = 9
# No text is smaller: it is 10 pixels high where the page shows a figure at its narrowest.
SMALL = 7.5

_SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,
    "text.color": INK,
    "font.size": FONT_SIZE,
    "font.sans-serif": ["DejaVu Sans", "Arial", "Helvetica"],
    "svg.fonttype": "none",
    "svg.hashsalt": "connharm",
    "image.composite_image": False,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    **{f"{axis}tick.color": SOFT for axis in "xy"},
    **{f"{axis}tick.labelsize": FONT_SIZE - 1 for axis in "xy"},
    **{f"{axis}tick.major.size": 2.5 for axis in "xy"},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
}

WIDTH = 10.0
LINE_HEIGHT = 0.2
RIGHT_MARGIN = 0.12
# Room above a panel for its heading, and below it for tick labels.
HEADING, _TICKS = 0.26, 0.24

# Points are located on a grid with this many cells across the figure.
CELLS_ACROSS = 640
MOST_NAMED_POINTS = 10_000
_LARGE_IMAGE = re.compile(rb"(?<=image/png;base64,)[^\"]{12000,}")
_SHAPE = re.compile(rb"<(?:path|use|text) [^>]+>")
_BEYOND_HUNDREDTHS = re.compile(rb"(\.\d\d)\d+| (?=\n)")
_PLACES = re.compile(rb' (?:d|x|y)="[^"]+"')

# matplotlib's settings are global, and a Dask worker runs its tasks in threads.
_drawing = threading.Lock()


def method_colour(method: str) -> str:
    """Each method keeps its colour from run to run. Unharmonized data are grey."""
    return COLOURS[list(METHODS).index(method) % len(COLOURS)] if method in METHODS else GREY


def method_line(method: str) -> Style:
    place = list(METHODS).index(method) if method in METHODS else 0
    return {"color": method_colour(method), "linestyle": _DASHES[place % len(_DASHES)], "lw": 1.5}


def group_style(position: int) -> Style:
    """A colour and marker, of which no pair repeats within 49 groups."""
    turn, colour = divmod(position, len(COLOURS))
    return {"color": COLOURS[colour], "marker": _MARKERS[(colour + turn) % len(_MARKERS)]}


@dataclass(frozen=True)
class NamedPoints:
    """Points of a panel, in its data coordinates, with what hovering over each should say."""

    panel: Axes
    x: np.ndarray
    y: np.ndarray
    names: np.ndarray


class Tiling(NamedTuple):
    """Where a grid of matrices lies: its corner, from one to the next, and each one's side."""

    left: float
    top: float
    step: float
    side: float
    columns: int
    rows: int


class Canvas:
    """A figure of fixed width that grows downwards as rows of panels and text are added."""

    def __init__(self, sites: Sequence[str] = ()) -> None:
        self.figure = Figure((WIDTH, 1))
        self.named_points: list[NamedPoints] = []
        self.matrices: list[Tiling] = []
        pairs = zip(sites, told_apart(sites), strict=True)
        self._short = {site: short for site, short in pairs if site != short}
        self.depth = 0.04
        # Of the scattered points; everything else is drawn as vectors.
        self.dpi = 240
        self._top = Affine2D()
        self._inches = self._top + self.figure.dpi_scale_trans
        self._boxes: list[tuple[Axes, tuple[float, float, float, float]]] = []

    def labels(self, names: Iterable[str]) -> list[str]:
        """These names as the figure writes them: short, and still told apart."""
        return with_short_names(names, self._short)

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
        step = (WIDTH - RIGHT_MARGIN - left + gap) / (columns or len(headings))
        self.headings(headings, left + (step - gap) / 2, step)
        starts = left + step * np.arange(len(headings))
        panels = [self.panel(start, self.depth, step - gap, height) for start in starts]
        self.depth += height + _TICKS
        return panels

    def rows(self, headings: Sequence[str], columns: int, **layout: Any) -> list[Axes]:
        """Add a panel per heading, wrapping after ``columns``."""
        headings = self.labels(headings)
        chunks = (headings[start : start + columns] for start in range(0, len(headings), columns))
        return [panel for chunk in chunks for panel in self.row(chunk, columns=columns, **layout)]

    def write(self, x: float, y: float, text: str, **style: Any) -> None:
        """Write text at inches from the top left corner."""
        self.figure.text(x, -y, text, transform=self._inches, **style)

    def line(self, points: np.ndarray, **style: Any) -> None:
        """Draw a line through points in those inches, (points, 2). A missing one breaks it."""
        self.figure.add_artist(Line2D(points[:, 0], -points[:, 1], transform=self._inches, **style))

    def headings(self, texts: Sequence[str], first: float, step: float) -> None:
        """Name columns by their middles, in smaller type and then in more lines where needed."""
        labels, room = list(map(printable, texts)), step - 0.08
        size = float(np.clip(FONT_SIZE * room / _text_width(labels), SMALL, FONT_SIZE))
        wrapped = [_wrapped(label, 1.001 * room * FONT_SIZE / size) for label in labels]
        self.depth += HEADING + 0.13 * (max(map(len, wrapped)) - 1) if any(texts) else 0.08
        for column, lines in enumerate(wrapped if any(texts) else ()):
            text = "\n".join(lines)
            self.write(first + column * step, self.depth - 0.07, text, ha="center", size=size)

    def title(self, text: str) -> None:
        """Say in full what the figure shows, so that a saved copy does too."""
        for line in textwrap.wrap(printable(text), 95):
            self.write(WIDTH / 2, self.depth + 0.17, line, ha="center", size=FONT_SIZE + 1.5)
            self.depth += LINE_HEIGHT + 0.02

    def note(self, text: str) -> None:
        for line in textwrap.wrap(printable(text), 125):
            self.write(WIDTH / 2, self.depth + 0.13, line, ha="center", color=SOFT)
            self.depth += LINE_HEIGHT

    def axis_label(self, text: str, left: float) -> None:
        """Name the horizontal axis of the row above."""
        middle = (left + WIDTH - RIGHT_MARGIN) / 2
        for line in _wrapped(printable(text), WIDTH - RIGHT_MARGIN - left):
            self.write(middle, self.depth + 0.12, line, ha="center", color=SOFT)
            self.depth += LINE_HEIGHT
        self.depth += 0.04

    def side_label(self, text: str, top: float) -> None:
        """Name the vertical axis of the rows from ``top`` down."""
        middle = (top + self.depth) / 2
        self.write(0.1, middle, text, rotation=90, ha="center", va="center", color=SOFT)

    def key(self, entries: Sequence[tuple[str, Style]], cut: bool = True) -> None:
        """Add a legend of labels and line styles. Sentences should not be ``cut`` as names are."""
        labels = [label for label, _ in entries]
        labels = self.labels(labels) if cut else list(map(printable, labels))
        room = WIDTH - 2 if cut else WIDTH
        columns = min(len(labels), max(1, int(room / (_text_width(labels) + 0.7))))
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


def _text_width(labels: Iterable[str]) -> float:
    """The width of the widest label, in inches."""
    return max(_points_wide(line) for label in labels for line in label.split("\n")) / 72


@lru_cache(maxsize=4096)
def _points_wide(text: str) -> float:
    font = FontProperties(size=FONT_SIZE)
    return max(1, text_to_path.get_text_width_height_descent(text, font, False)[0])


def _wrapped(text: str, room: float) -> list[str]:
    """The text in as few lines as are each no wider than this."""
    letters, lines = len(text), [text]
    while letters > 1 and _text_width(lines) > room:
        letters = int(0.9 * letters)
        lines = textwrap.wrap(text, letters) or [""]
    return lines


def margin_for(labels: Iterable[str]) -> float:
    return _text_width(labels) + 0.2


def method_headings(methods: Iterable[str]) -> list[str]:
    return [method_name(method) for method in methods]


@dataclass(frozen=True)
class Picture:
    """A figure, and what the page needs to know of the part below its title.

    That is its height over its width, its matrices in shares of the width, and its named points
    as (x, y) cells, (points, 2).
    """

    svg: bytes
    aspect: float
    matrices: list[list[float]]
    cells: np.ndarray
    names: np.ndarray


class Drawing(NamedTuple):
    """How to draw a figure, what no saved copy of it may lose, and all sites of its study."""

    draw: Callable[[Canvas], None]
    title: str = ""
    study: str = ""
    sample: str = ""
    sites: Sequence[str] = ()


def export(drawing: Drawing) -> Picture:
    with _drawing, matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        # Text stays text, so the viewer's own fonts supply what matplotlib's lack.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        canvas = Canvas(drawing.sites)
        canvas.title(drawing.title)
        canvas.note(drawing.study)
        top = canvas.depth = canvas.depth + 0.04
        canvas.depth += 0.04
        drawing.draw(canvas)
        canvas.write(0.03, canvas.depth - 0.08, drawing.sample, size=SMALL, color=SOFT)
        canvas.finish()
        buffer = BytesIO()
        canvas.figure.savefig(buffer, format="svg", dpi=canvas.dpi, metadata={"Date": None})
    svg = _LARGE_IMAGE.sub(_with_palette, buffer.getvalue())
    svg = _SHAPE.sub(lambda tag: _PLACES.sub(_rounded, tag[0]), svg)
    units = (WIDTH, WIDTH, WIDTH, WIDTH, 1, 1)
    matrices = [
        np.divide(grid._replace(top=grid.top - top), units).round(5).tolist()
        for grid in canvas.matrices
    ]
    aspect = (canvas.figure.get_figheight() - top) / WIDTH
    return Picture(svg, aspect, matrices, *_named_cells(canvas, top))


def _rounded(places: re.Match[bytes]) -> bytes:
    """matplotlib writes millionths of a point, which take a third of a drawing's space."""
    return _BEYOND_HUNDREDTHS.sub(rb"\1", places[0])


def _with_palette(image: re.Match[bytes]) -> bytes:
    """matplotlib embeds full-colour images, which take three times the space."""
    buffer = BytesIO()
    Image.open(BytesIO(b64decode(image[0]))).quantize(128).save(buffer, "PNG")
    return b64encode(buffer.getvalue())


def _named_cells(canvas: Canvas, top: float) -> tuple[np.ndarray, np.ndarray]:
    """Name the topmost point of each cell, or in a crowd, of each block of cells.

    That bounds the page's size, and a point that stands apart always keeps its name.
    """
    if not canvas.named_points:
        return np.empty((0, 2), int), np.empty(0, object)
    places = np.concatenate([_places(points) for points in canvas.named_points])[::-1]
    places[:, 1] -= top * CELLS_ACROSS / WIDTH
    names = np.concatenate([points.names for points in canvas.named_points])[::-1]
    known = np.isfinite(places).all(axis=1)
    cells, block = places[known].astype(int), 1
    while len(first := _first_in_each(cells // block)) > MOST_NAMED_POINTS:
        block += 1
    return cells[first], names[known][first]


def _places(points: NamedPoints) -> np.ndarray:
    page = points.panel.figure.bbox
    x, y = points.panel.transData.transform(np.column_stack([points.x, points.y])).T
    return np.column_stack([x, page.height - y]) * CELLS_ACROSS / page.width


def _first_in_each(cells: np.ndarray) -> np.ndarray:
    return np.unique(cells[:, 1] * CELLS_ACROSS + cells[:, 0], return_index=True)[1]
