"""The per-scan steps: read, put the nodes in order, threshold and normalise."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from connharm.bids.companions import find_interface_image, find_mu
from connharm.bids.derivatives import digest
from connharm.bids.scans import Scan
from connharm.cohort import to_edges
from connharm.errors import ConnharmError, DataError
from connharm.formats.connectome import Connectome, EmptyConnectomeError, MatrixSource
from connharm.formats.registry import read_connectome
from connharm.thresholding import strong_edges
from connharm.workflows.node_order import NodeOrder
from connharm.workflows.settings import ScanSettings


@dataclass(frozen=True)
class Prepared:
    """One scan's edges by name (``edges``, and what else was asked for), or why there are none.

    Attributes
    ----------
    size
        The nodes that an edge list reaches to, if that is more than the order allows for.
    """

    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    divisor: float = 1.0
    digest: str = ""
    problem: ConnharmError | None = None
    size: int = 0


@dataclass(frozen=True)
class Preparation:
    """How to prepare any scan of a run.

    Attributes
    ----------
    extras
        Arrays wanted beside ``edges``: ``counts``, ``lengths``, and the unthresholded ``raw``.
    """

    bids_dir: Path
    settings: ScanSettings
    order: NodeOrder
    extras: tuple[str, ...]

    def __call__(self, block: Sequence[tuple[Scan, float]]) -> list[Prepared]:
        """Prepare scans, each given with its value in the normalising column."""
        prepared = []
        for scan, column_value in block:
            try:
                prepared.append(self._prepare(scan, column_value))
            except ConnharmError as problem:
                prepared.append(Prepared(problem=problem))
        return prepared

    def _prepare(self, scan: Scan, column_value: float) -> Prepared:
        connectome = read_connectome(scan.weights)
        if not self.order.fixed and len(connectome.matrix) > len(self.order.labels):
            return Prepared(size=len(connectome.matrix))
        raw = self._edges(scan.weights, connectome)
        amounts = raw if scan.counts is None else self._edges(scan.counts)
        limits = self.settings
        kept = strong_edges(amounts, limits.min_weight, limits.min_fraction, limits.density)
        edges = raw * kept
        if not edges.any():
            raise EmptyConnectomeError(
                f"No edge of {scan.weights.path} passes the thresholds. Lower them."
            )
        divisor = self._divisor(scan, edges, column_value)
        arrays = {"edges": edges / divisor}
        decisive = arrays["edges"] if scan.counts is None else np.stack([edges, amounts * kept])
        if "raw" in self.extras:
            arrays["raw"] = raw
        if "counts" in self.extras:
            arrays["counts"] = amounts * kept
        if "lengths" in self.extras and scan.lengths is not None:
            arrays["lengths"] = self._edges(scan.lengths) * kept
        return Prepared(arrays, divisor, digest(self.order.labels, decisive))

    def _edges(self, source: MatrixSource, connectome: Connectome | None = None) -> np.ndarray:
        return to_edges(self.order.arrange(connectome or read_connectome(source), str(source.path)))

    def _divisor(self, scan: Scan, edges: np.ndarray, column_value: float) -> float:
        match self.settings.normalize:
            case "none":
                return 1.0
            case "total":
                return float(edges.sum())
            case "mu":
                from connharm.formats.text import read_mu

                return 1 / read_mu(find_mu(scan))
            case "gmwmi":
                from connharm.formats.binary import interface_volume

                pattern = self.settings.gmwmi_pattern
                return interface_volume(find_interface_image(scan, self.bids_dir, pattern))
        if column_value <= 0:
            raise DataError(
                f"{scan.name} has {column_value:g} in column {self.settings.normalize!r}, "
                "which cannot divide its weights. Correct the value."
            )
        return column_value
