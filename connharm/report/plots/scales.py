"""Axes that panels share, and that reach every value."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator, NullLocator
from matplotlib.transforms import ScaledTranslation
from scipy.optimize import isotonic_regression

from connharm.report.plots.canvas import FONT_SIZE, WASH

_PADDING = 0.04
# Beyond this ratio, a linear axis would squeeze most values into a corner.
_LOG_RATIO = 50


@dataclass(frozen=True)
class Scale:
    """An axis from ``low`` to ``high``, with ``spare`` room beyond that for labels."""

    low: float
    high: float
    log: bool = False
    spare: float = 0

    @classmethod
    def over(cls, *values: Any, may_log: bool = False, headroom: float = 0) -> Scale:
        """Span all finite values, with ``headroom`` as a share of the span for labels."""
        numbers = np.concatenate([np.ravel(np.asarray(value, dtype=float)) for value in values])
        numbers = numbers[np.isfinite(numbers)]
        low, high = (numbers.min(), numbers.max()) if len(numbers) else (0.0, 1.0)
        if may_log and low > 0 and high > _LOG_RATIO * low:
            margin = (high / low) ** _PADDING
            return cls(low / margin, high * margin, log=True)
        span = high - low if high - low > 1e-9 * abs(high) else abs(high) or 1.0
        return cls(low - _PADDING * span, high + _PADDING * span, spare=headroom * span)

    def ticks(self, most: int) -> np.ndarray:
        low, high = np.log10([self.low, self.high]) if self.log else (self.low, self.high)
        locator = MaxNLocator(most, steps=[1, 2, 5, 10], integer=self.log)
        ticks = np.asarray(locator.tick_values(low, high))
        ticks = ticks[(low <= ticks) & (ticks <= high)]
        return 10**ticks if self.log else ticks

    def across(self, panel: Axes, most: int = 5) -> None:
        """Make this the panel's horizontal axis."""
        if self.log:
            panel.set_xscale("log")
            panel.xaxis.set_minor_locator(NullLocator())
        ticks = self.ticks(most)
        panel.set_xticks(ticks, [tick_label(tick) for tick in ticks])
        panel.set_xlim(self.low, self.high + self.spare)

    def upward(self, panel: Axes, labelled: bool = True) -> None:
        """Make this the panel's vertical axis."""
        ticks = self.ticks(5) if labelled else np.empty(0)
        panel.set_yticks(ticks, [tick_label(tick) for tick in ticks])
        panel.set_ylim(self.low, self.high)


def label_room(columns: int, inches: float) -> float:
    """The headroom that leaves this much of each of so many panels free."""
    return inches / max(7.5 / columns - inches, 0.4)


def tick_count(columns: int) -> int:
    """How many intervals fit along one of this many panels."""
    return max(2, 16 // columns)


def tick_label(value: float) -> str:
    for size, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1000 * size:
            return tick_label(value / size) + suffix
    return f"{value:zg}".replace("e-0", "e-").replace("-", "−")


def spread(places: np.ndarray, least: float, end: float) -> np.ndarray:
    """The nearest places between 0 and ``end``, in the same order, at least this far apart."""
    order, steps = np.argsort(places), least * np.arange(len(places))
    slack = isotonic_regression(places[order] - steps).x
    found = np.empty(len(places))
    found[order] = slack.clip(least / 2, end - least * (len(places) - 0.5)) + steps
    return found


def lanes(panel: Axes, labels: Sequence[str], labelled: bool) -> None:
    """Give the panel a horizontal lane per label, at heights 0, 1, 2 from the top."""
    panel.set_yticks([])
    panel.set_ylim(len(labels) - 0.5, -0.5)
    panel.spines["left"].set_visible(False)
    along = panel.get_yaxis_transform()
    stripes = boxes(0, 1, np.arange(0, len(labels), 2), 1, color=WASH, linewidth=0, zorder=0)
    stripes.set_transform(along)
    panel.add_collection(stripes, autolim=False)
    beside = along + ScaledTranslation(-0.08, 0, panel.figure.dpi_scale_trans)
    for lane, label in enumerate(labels if labelled else ()):
        panel.text(0, lane, label, ha="right", va="center", transform=beside)


def remark(panel: Axes, lane: int, text: str) -> None:
    """Write at the right end of a lane."""
    along = panel.get_yaxis_transform()
    panel.text(0.99, lane, text, ha="right", va="center", size=FONT_SIZE - 1, transform=along)


def boxes(start: Any, end: Any, middle: Any, height: float, **style: Any) -> PolyCollection:
    """Horizontal bars as one artist. A missing value has no bar."""
    left, right, y = np.broadcast_arrays(*(np.asarray(v, float) for v in (start, end, middle)))
    low, high = y - height / 2, y + height / 2
    corners = np.array([[left, low], [right, low], [right, high], [left, high]])
    return PolyCollection(list(corners.transpose(2, 0, 1)[np.isfinite(left + right)]), **style)
