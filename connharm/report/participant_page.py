"""The page of a participant run. It is made thousands of times, so it needs no matplotlib."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from connharm.report.pages import render
from connharm.report.plots.tiles import ABSENT, image, png, present, ramp, reach
from connharm.results.vocabulary import USUAL_Z, VOCABULARY
from connharm.weights import AMOUNT, SIGNED, WeightKind

KEPT, DROPPED = (204, 209, 216), (200, 70, 0)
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
    low, high = reach(kind, matrices)
    steps = [
        {"name": name, "image": image(kind, matrix, low, high), **_counts(matrix, earlier, scan)}
        for (name, matrix), earlier in zip(stages.items(), [matrices[0], *matrices], strict=False)
    ]
    had, has = (present(kind, matrix) for matrix in (matrices[0], matrices[-1]))
    fate = png(had.astype(np.uint8) + (had & ~has), np.array([ABSENT, KEPT, DROPPED]))
    return {
        "scan": scan,
        "words": VOCABULARY[kind],
        "steps": steps,
        "low": low,
        "high": high,
        "ramp": ramp(kind),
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
        "image": image(SIGNED, found.matrix.clip(-_FULL_Z, _FULL_Z), -_FULL_Z, _FULL_Z),
        "full": _FULL_Z,
        "ramp": ramp(SIGNED),
    }


def _counts(matrix: np.ndarray, earlier: np.ndarray, scan: ScanView) -> dict[str, Any]:
    """What a step left, and what it dropped from the step before."""
    nodes, has = len(matrix), present(scan.kind, matrix)
    values, dropped = matrix[has], earlier[present(scan.kind, earlier) & ~has]
    return {
        "edges": len(values) // 2,
        "density": len(values) / max(1, nodes * (nodes - 1)),
        "weight": values.sum() / 2,
        "mean": values.mean() if len(values) else np.nan,
        "negative_share": (values < 0).mean() if len(values) else np.nan,
        "dropped_edges": len(dropped) // 2,
        "dropped_share": dropped.sum() / earlier.sum() if len(dropped) else 0.0,
        "isolated": [scan.labels[node] for node in np.flatnonzero(~has.any(axis=1)).tolist()],
    }
