"""The light page of a participant run. It is made thousands of times, so it plots with Pillow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from statistics import NormalDist
from typing import Any

import numpy as np
from PIL import Image

from connharm.report.pages import render
from connharm.results.vocabulary import USUAL_Z, VOCABULARY
from connharm.weights import AMOUNT, SIGNED, WeightKind

# Lightness falls steadily from weak to strong, so the ramp reads without colour vision.
_RAMP = ((232, 238, 178), (96, 188, 160), (38, 116, 166), (24, 24, 84))
_DIVERGING = ((5, 48, 97), (67, 147, 195), (247, 247, 247), (214, 96, 77), (103, 0, 31))
_SHADES = 63
ABSENT, KEPT, DROPPED = (255, 255, 255), (204, 209, 216), (200, 70, 0)
# White would read as a signed weight of 0.
MISSING = (110, 110, 110)
# The z score at which colours and bars end, unless a region lies beyond.
_FULL_Z = 4.0


@dataclass(frozen=True)
class Unusual:
    """A scan's z scores against a model's controls.

    Attributes
    ----------
    matrix, regions, overall
        Those of its connections, the rows of its table of regions, and the z score of its level.
    people, people_at_site, given
        The controls, those of them at its site, and the covariates that are allowed for.
    cautions
        Sentences on covariates that lie outside the fitted range.
    """

    matrix: np.ndarray
    regions: Sequence[Mapping[str, Any]]
    overall: float
    people: int
    people_at_site: int
    given: Sequence[str]
    cautions: Sequence[str]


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
    is_thresholded, is_masked
        Whether the thresholds apply to these weights, and whether the model leaves edges out.
    """

    name: str
    source: str
    labels: Sequence[str]
    before: np.ndarray
    after: np.ndarray
    harmonized: np.ndarray | None
    method: str | None
    divisor: float
    kind: WeightKind = AMOUNT
    is_thresholded: bool = True
    is_masked: bool = True
    unusual: Unusual | None = None


def render_participant(title: str, scans: Sequence[ScanView], settings: Mapping[str, str]) -> str:
    """Make one offline HTML page that shows each scan before and after, and what was dropped."""
    shown = [_describe(scan) for scan in scans]
    return render("participant.html", title=title, scans=shown, settings=settings)


def _describe(scan: ScanView) -> dict[str, Any]:
    kind, stages = scan.kind, {"As read": scan.before / scan.divisor}
    if scan.is_thresholded:
        stages["Thresholded"] = scan.after
    if scan.harmonized is not None:
        stages[f"Harmonized ({scan.method})"] = scan.harmonized
    matrices = list(stages.values())
    low, high = _reach(kind, np.concatenate([m[_present(kind, m)] for m in matrices]))
    steps = [
        {"name": name, "image": _image(kind, matrix, low, high), **_counts(matrix, earlier, scan)}
        for (name, matrix), earlier in zip(stages.items(), [matrices[0], *matrices], strict=False)
    ]
    had, has = (_present(kind, matrix) for matrix in (matrices[0], matrices[-1]))
    fate = _png(had.astype(np.uint8) + (had & ~has), np.array([ABSENT, KEPT, DROPPED]))
    return {
        "scan": scan,
        "words": VOCABULARY[kind],
        "steps": steps,
        "low": low,
        "high": high,
        "ramp": _ramp(kind),
        "dropped": fate if len(steps) > 1 and not kind.is_signed else None,
        "unusual": scan.unusual and _standing_out(scan.unusual),
    }


def _standing_out(found: Unusual) -> dict[str, Any]:
    """The regions beyond the usual limit. Those beyond Bonferroni's for all regions stand out."""
    scored = [row for row in found.regions if not np.isnan(row["z"])]
    limit = -NormalDist().inv_cdf(0.025 / max(len(scored), 1))
    rows = sorted((r for r in scored if abs(r["z"]) > USUAL_Z), key=lambda row: -abs(row["z"]))
    beyond = sum(row["edges_low"] + row["edges_high"] for row in found.regions)
    return {
        "rows": rows,
        "striking": [row["node"] for row in rows if abs(row["z"]) > limit],
        "regions": len(scored),
        "usual": USUAL_Z,
        "limit": limit,
        "reach": max([_FULL_Z, *(abs(row["z"]) for row in rows)]),
        "beyond": beyond / max(sum(row["edges"] for row in found.regions), 1),
        "image": _image(SIGNED, found.matrix.clip(-_FULL_Z, _FULL_Z), -_FULL_Z, _FULL_Z),
        "full": _FULL_Z,
        "ramp": _DIVERGING,
    }


def _present(kind: WeightKind, matrix: np.ndarray) -> np.ndarray:
    return kind.present(matrix) & ~np.eye(len(matrix), dtype=bool)


def _reach(kind: WeightKind, weights: np.ndarray) -> tuple[float, float]:
    """The ends of the colour scale. That of signed weights has 0 in its middle."""
    if kind.is_signed:
        high = np.abs(weights).max(initial=0) or 1.0
        return -high, high
    return (weights.min(), weights.max()) if len(weights) else (1.0, 1.0)


def _ramp(kind: WeightKind) -> tuple[tuple[int, int, int], ...]:
    return _DIVERGING if kind.is_signed else _RAMP


def _counts(matrix: np.ndarray, earlier: np.ndarray, scan: ScanView) -> dict[str, Any]:
    """What a step left, and what it dropped from the step before."""
    nodes, present = len(matrix), _present(scan.kind, matrix)
    values, dropped = matrix[present], earlier[_present(scan.kind, earlier) & ~present]
    return {
        "edges": len(values) // 2,
        "density": len(values) / max(1, nodes * (nodes - 1)),
        "weight": values.sum() / 2,
        "mean": values.mean() if len(values) else np.nan,
        "negative_share": (values < 0).mean() if len(values) else np.nan,
        "dropped_edges": len(dropped) // 2,
        "dropped_share": dropped.sum() / earlier.sum() if len(dropped) else 0.0,
        "isolated": [scan.labels[node] for node in np.flatnonzero(~present.any(axis=1)).tolist()],
    }


def _image(kind: WeightKind, matrix: np.ndarray, low: float, high: float) -> bytes:
    values = np.fmax(matrix, low)
    if kind.is_amount:
        position = np.log(values / low) / (np.log(high / low) or 1.0)
    else:
        position = (values - low) / (high - low or 1.0)
    shade = (1 + np.rint(position * (_SHADES - 1))) * kind.present(matrix)
    steps, anchors = np.linspace(0, 1, _SHADES), np.linspace(0, 1, len(_ramp(kind)))
    channels = [np.interp(steps, anchors, channel) for channel in np.transpose(_ramp(kind))]
    return _png(
        shade, np.vstack([MISSING if kind.is_signed else ABSENT, np.column_stack(channels)])
    )


def _png(indices: np.ndarray, palette: np.ndarray) -> bytes:
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(palette.astype(np.uint8).tobytes())
    buffer = BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
