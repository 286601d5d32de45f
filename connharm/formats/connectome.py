"""What the readers of all formats share: where a matrix is stored, and what reading it gives."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from connharm.checks.failure import Failure
from connharm.checks.scans import LEAST_MUTUAL
from connharm.errors import DataError

if TYPE_CHECKING:
    from connharm.formats.stacks.stack import StackedScan

# The format of a matrix in a file of all scans.
STACK = "stack"


@dataclass(frozen=True)
class MatrixSource:
    """One matrix in one file.

    Attributes
    ----------
    format
        A name in `connharm.formats.registry.READERS`.
    key
        The variable, column or attribute, in a file that can hold several matrices.
    stacked
        The scan, in a file of all scans.
    """

    path: Path
    format: str
    key: str | None = None
    stacked: StackedScan | None = None

    def __str__(self) -> str:
        if self.stacked is not None:
            return f"{self.path} (scan {self.stacked.position + 1})"
        return f"{self.path} ({self.key!r})" if self.key else str(self.path)


@dataclass(frozen=True)
class Connectome:
    """One scan's weights.

    Attributes
    ----------
    matrix
        Float64, (nodes, nodes). From `read_connectome` it is symmetric, finite and non-negative,
        with a zero diagonal.
    labels
        The node names, or None if the producer gives none.
    sized
        False for an edge list, whose matrix reaches only to its largest node id.
    failures
        The checks that the stored matrix failed. It was read as if they were accepted.
    """

    matrix: np.ndarray
    labels: tuple[str, ...] | None = None
    sized: bool = True
    failures: tuple[Failure, ...] = ()


class Content(NamedTuple):
    """A matrix that a file offers: its key, and its measure and atlas if the file names them."""

    key: str | None
    measure: str | None = None
    atlas: str | None = None


class ImpossibleWeightError(DataError):
    """A matrix holds a weight that its kind cannot have."""


class IncompleteConnectomeError(DataError):
    """A scan's matrix lacks values, so that `exclude_incomplete` may leave it out."""


class EmptyConnectomeError(IncompleteConnectomeError):
    """A scan's matrix is absent from its file, empty or all zero."""


def distinct_labels(labels: Sequence[str]) -> tuple[str, ...]:
    """Add the node's number to each label that is empty or repeated, so that all can be told."""
    if len(set(labels)) == len(labels) and all(labels):
        return tuple(labels)
    uses = Counter(labels)
    return tuple(
        label if label and uses[label] == 1 else f"{label} ({number})".lstrip()
        for number, label in enumerate(labels, 1)
    )


def fill_matrix(path: Path, ends: np.ndarray, weights: np.ndarray, nodes: int) -> np.ndarray:
    """Place weights, (edges,), at zero-based ends, (edges, 2).

    Edges that are each listed once fill a triangle, whichever end comes first. A few that are
    listed both ways are then stray cells.
    """
    cells = ends[:, 0] * nodes + ends[:, 1]
    listed = np.bincount(cells, minlength=nodes * nodes).reshape(nodes, nodes)
    if listed.max(initial=0) > 1:
        first, second = np.argwhere(listed > 1)[0] + 1
        raise DataError(f"{path} lists the edge {first}–{second} twice. Keep one row per edge.")
    np.fill_diagonal(listed, 0)
    is_mutual = listed[ends[:, 1], ends[:, 0]] > 0
    if is_mutual.sum() < LEAST_MUTUAL * len(ends):
        cells = np.where(is_mutual, cells, np.minimum(cells, ends[:, 1] * nodes + ends[:, 0]))
    matrix = np.zeros(nodes * nodes)
    matrix[cells] = weights
    return matrix.reshape(nodes, nodes)
