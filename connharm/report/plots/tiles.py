"""Single matrices as small images. Thousands are made, so Pillow draws them."""

from collections.abc import Sequence
from io import BytesIO

import numpy as np
from PIL import Image

from connharm.report.plots.labels import told_apart
from connharm.weights import WeightKind

# Lightness falls steadily from weak to strong, so the ramp reads without colour vision.
_RAMP = ((232, 238, 178), (96, 188, 160), (38, 116, 166), (24, 24, 84))
_DIVERGING = ((5, 48, 97), (67, 147, 195), (247, 247, 247), (214, 96, 77), (103, 0, 31))
_SHADES = 63
ABSENT = (255, 255, 255)
# White would read as a signed weight of 0.
MISSING = (110, 110, 110)
_MOST_NAMED = 16


def present(kind: WeightKind, matrix: np.ndarray) -> np.ndarray:
    return kind.present(matrix) & ~np.eye(len(matrix), dtype=bool)


def reach(kind: WeightKind, matrices: Sequence[np.ndarray]) -> tuple[float, float]:
    """The ends of their colour scale. That of signed weights has 0 in its middle."""
    weights = np.concatenate([matrix[present(kind, matrix)] for matrix in matrices])
    if kind.is_signed:
        high = np.abs(weights).max(initial=0) or 1.0
        return -high, high
    return (weights.min(), weights.max()) if len(weights) else (1.0, 1.0)


def ramp(kind: WeightKind) -> tuple[tuple[int, int, int], ...]:
    return _DIVERGING if kind.is_signed else _RAMP


def named_rows(labels: Sequence[str]) -> list[tuple[float, str]]:
    """As many evenly spaced rows as can be named, each with its height in per cent."""
    rows = range(0, len(labels), -(-len(labels) // _MOST_NAMED))
    names = told_apart(labels)
    return [(round(100 * (row + 0.5) / len(labels), 1), names[row]) for row in rows]


def image(kind: WeightKind, matrix: np.ndarray, low: float, high: float) -> bytes:
    values = np.fmax(matrix, low)
    if kind.is_amount:
        position = np.log(values / low) / (np.log(high / low) or 1.0)
    else:
        position = (values - low) / (high - low or 1.0)
    shade = (1 + np.rint(position.clip(0, 1) * (_SHADES - 1))) * kind.present(matrix)
    steps, anchors = np.linspace(0, 1, _SHADES), np.linspace(0, 1, len(ramp(kind)))
    channels = [np.interp(steps, anchors, channel) for channel in np.transpose(ramp(kind))]
    return png(shade, np.vstack([MISSING if kind.is_signed else ABSENT, np.column_stack(channels)]))


def png(indices: np.ndarray, palette: np.ndarray) -> bytes:
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(palette.astype(np.uint8).tobytes())
    buffer = BytesIO()
    picture.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
