"""The light page of a participant run. It is made thousands of times, so it plots with Pillow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image

from connharm.report.pages import render

# Lightness falls steadily from weak to strong, so the ramp reads without colour vision.
_RAMP = ((232, 238, 178), (96, 188, 160), (38, 116, 166), (24, 24, 84))
_SHADES = 63
ABSENT, KEPT, DROPPED = (255, 255, 255), (204, 209, 216), (200, 70, 0)


@dataclass(frozen=True)
class ScanView:
    """One scan at each step of a participant run.

    Attributes
    ----------
    name, source
        The scan, and the file that it was read from.
    labels
        The label of each node.
    before
        The symmetric input, (nodes, nodes).
    after
        The thresholded input, divided by ``divisor``.
    harmonized, method
        The result of a saved model and the name of its method, if one was applied.
    """

    name: str
    source: str
    labels: Sequence[str]
    before: np.ndarray
    after: np.ndarray
    harmonized: np.ndarray | None
    method: str | None
    divisor: float


def render_participant(title: str, scans: Sequence[ScanView], settings: Mapping[str, str]) -> str:
    """Make one offline HTML page that shows each scan before and after, and what was dropped."""
    shown = [_describe(scan) for scan in scans]
    return render("participant.html", title=title, scans=shown, settings=settings, ramp=_RAMP)


def _describe(scan: ScanView) -> dict[str, Any]:
    stages = {"As read": scan.before / scan.divisor, "Thresholded": scan.after}
    if scan.harmonized is not None:
        stages[f"Harmonized ({scan.method})"] = scan.harmonized
    weights = np.concatenate([matrix[matrix > 0] for matrix in stages.values()])
    low, high = (weights.min(), weights.max()) if len(weights) else (1.0, 1.0)
    matrices = list(stages.values())
    steps = [
        {"name": name, "image": _weights_image(matrix, low, high), **_counts(matrix, earlier, scan)}
        for (name, matrix), earlier in zip(stages.items(), [matrices[0], *matrices], strict=False)
    ]
    fate = (scan.before > 0).astype(np.uint8) + ((scan.before > 0) & (matrices[-1] <= 0))
    return {
        "scan": scan,
        "steps": steps,
        "low": low,
        "high": high,
        "dropped": _png(fate, np.array([ABSENT, KEPT, DROPPED])),
    }


def _counts(matrix: np.ndarray, earlier: np.ndarray, scan: ScanView) -> dict[str, Any]:
    """What a step left, and what it dropped from the step before."""
    nodes, present = len(matrix), matrix > 0
    dropped = earlier[(earlier > 0) & ~present]
    return {
        "edges": present.sum() // 2,
        "density": present.sum() / max(1, nodes * (nodes - 1)),
        "weight": matrix.sum() / 2,
        "dropped_edges": len(dropped) // 2,
        "dropped_share": dropped.sum() / earlier.sum() if len(dropped) else 0.0,
        "isolated": [scan.labels[node] for node in np.flatnonzero(~present.any(axis=1)).tolist()],
    }


def _weights_image(matrix: np.ndarray, low: float, high: float) -> bytes:
    position = np.log(np.maximum(matrix, low) / low) / (np.log(high / low) or 1.0)
    shade = (1 + np.rint(position * (_SHADES - 1))) * (matrix > 0)
    steps, anchors = np.linspace(0, 1, _SHADES), np.linspace(0, 1, len(_RAMP))
    ramp = np.column_stack([np.interp(steps, anchors, channel) for channel in np.transpose(_RAMP)])
    return _png(shade, np.vstack([ABSENT, ramp]))


def _png(indices: np.ndarray, palette: np.ndarray) -> bytes:
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(palette.astype(np.uint8).tobytes())
    buffer = BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
