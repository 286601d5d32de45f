"""What follows every method: zeros stay zero, nothing is negative, and the rest is put back."""

import numpy as np

from connharm.design import Design
from connharm.runtime.jit import kernel


def finished(
    block: np.ndarray,
    edges: np.ndarray,
    adjusted: np.ndarray,
    design: Design,
    mask: np.ndarray,
    active: np.ndarray,
) -> np.ndarray | None:
    """The harmonized block, or None if a weight is not finite.

    ``edges`` are the block's active edges, and ``adjusted`` their new values, which it overwrites.
    """
    adjusted = np.ascontiguousarray(adjusted, dtype=float)
    if design.reference is not None:
        unchanged = design.site == design.reference
        adjusted[unchanged] = edges[unchanged]
    if _restore_zeros(adjusted.reshape(-1), edges.reshape(-1)):
        return None
    if active.all():
        return adjusted
    result = np.multiply(block, mask, order="C")
    _scatter(result, np.flatnonzero(active), adjusted)
    return result


@kernel()
def _restore_zeros(adjusted: np.ndarray, original: np.ndarray) -> int:
    """Return how many weights are not finite."""
    not_finite = 0
    for cell in range(len(adjusted)):
        value = adjusted[cell] if original[cell] > 0 else 0.0
        not_finite += not abs(value) < np.inf
        adjusted[cell] = value if value > 0 else 0.0
    return not_finite


@kernel()
def _scatter(result: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    for row in range(len(values)):
        target, source = result[row], values[row]
        for edge in range(len(columns)):
            target[columns[edge]] = source[edge]
