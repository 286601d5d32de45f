"""Measures of who connects to whom: clustering, assortativity and the rich club."""

import numpy as np

from connharm.cohort import edge_nodes
from connharm.runtime.jit import kernel


def clustering(roots: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Onnela's coefficient, (scans, nodes), from the weights' cube roots, (scans, nodes, nodes)."""
    triangles = np.zeros(degrees.shape)
    _sum_triangles(roots, triangles)
    return triangles / np.maximum(degrees * (degrees - 1), 1)


# Unlike a BLAS product, this skips absent edges and sums alike with any number of threads.
@kernel(fastmath={"reassoc", "contract"})
def _sum_triangles(roots: np.ndarray, triangles: np.ndarray) -> None:
    scans, nodes = triangles.shape
    for scan in range(scans):
        for i in range(nodes):
            for j in range(i):
                if roots[scan, i, j] > 0:
                    closing = 0.0
                    for k in range(nodes):
                        closing += roots[scan, i, k] * roots[scan, j, k]
                    triangles[scan, i] += roots[scan, i, j] * closing
                    triangles[scan, j] += roots[scan, i, j] * closing


def assortativity(present: np.ndarray, strengths: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """The correlation of strengths across edges, (scans,). ``present`` is (scans, nodes, nodes)."""
    ends = degrees.sum(1, keepdims=True)
    mean = (degrees * strengths).sum(1, keepdims=True) / ends
    excess = strengths / mean - 1
    covariance = ((present * excess[:, None, :]).sum(2) * excess).sum(1)
    variance = (degrees * excess**2).sum(1)
    # Equal strengths can differ by rounding, whose correlation would mean nothing.
    return np.where(variance > 1e-24 * ends[:, 0], covariance / variance, np.nan)


def rich_club(edges: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Opsahl's coefficient, (scans,), averaged over the degrees that leave some node out."""
    scans, nodes = degrees.shape
    rows, columns = edge_nodes(nodes)
    # An edge belongs to every club up to the lower degree of its ends.
    levels = np.minimum(degrees.take(rows, 1), degrees.take(columns, 1))
    levels += nodes * np.arange(scans)[:, None]

    def per_club(values: np.ndarray) -> np.ndarray:
        sums = np.bincount(levels.ravel(), values.ravel(), scans * nodes).reshape(scans, nodes)
        return sums[:, ::-1].cumsum(1)[:, ::-1]

    sizes = per_club(edges > 0).astype(np.intp)
    strongest = np.sort(edges)[:, ::-1].cumsum(1)
    coefficients = per_club(edges) / np.take_along_axis(strongest, sizes - 1, 1)
    defined = (sizes > 0) & (np.arange(nodes) > degrees.min(1, keepdims=True))
    return np.where(defined, coefficients, 0).sum(1) / defined.sum(1)
