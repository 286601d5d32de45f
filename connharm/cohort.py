"""A cohort of connectomes, and the change between matrices and edges."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import isqrt

import numpy as np
import pandas as pd

from connharm.errors import DataError
from connharm.runtime.blocks import EdgeArray, mapped
from connharm.weights import AMOUNT, WeightKind

PERSON = "participant_id"
# What tables call the column of people, in lower case.
PERSON_COLUMNS = (
    *("participant_id", "participantid", "participant-id", "participant", "participant_label"),
    *("subject_id", "subjectid", "subject-id", "subject", "src_subject_id"),
    *("sub_id", "subid", "subj_id", "subjid", "subj", "sub", "id"),
)
SESSION = "session_id"
SCAN = "scan_id"
# A node's place in millimetres: to the right, to the front and upwards.
COORDINATES = ["x", "y", "z"]


@dataclass(frozen=True)
class Cohort:
    """Connectomes with what is known about their scans and nodes.

    Attributes
    ----------
    edges
        Weights, (scans, edges), in the order of ``numpy.triu_indices(nodes, 1)``.
    scans
        One row per scan: ``participant_id``, ``session_id`` (missing without sessions), a unique
        ``scan_id``, and the covariates. Numbers are floats and categories are text.
    nodes
        One row per node: ``label``, and ``hemisphere`` (``L``, ``R`` or missing). A node
        table may add the coordinates ``x``, ``y`` and ``z``.
    lengths
        Mean streamline lengths in millimetres, shaped as ``edges``, if the producer gave them.
    counts
        Streamline counts, shaped as ``edges``, if the weights are a property such as FA.
    failed
        Marks the failed scans, from which no mask or model learns. None until the cohort has
        been checked.
    kind
        What the weights are: ``amount``, ``property``, ``correlation`` or ``signed``.
    """

    edges: EdgeArray
    scans: pd.DataFrame
    nodes: pd.DataFrame
    lengths: EdgeArray | None = None
    counts: EdgeArray | None = None
    failed: np.ndarray | None = None
    kind: str = AMOUNT.name

    @property
    def weight_kind(self) -> WeightKind:
        return WeightKind.named(self.kind)

    @cached_property
    def sizes(self) -> EdgeArray:
        """How large each weight is, and 0 where it is missing."""
        if not self.weight_kind.is_signed:
            return self.edges
        return mapped(self.weight_kind.sizes, self.edges)

    @property
    def amounts(self) -> EdgeArray:
        """What decides the edge mask: the streamline counts, or else the weights' own sizes."""
        return self.sizes if self.counts is None else self.counts

    @property
    def matrices(self) -> np.ndarray:
        """The weights as symmetric matrices, (scans, nodes, nodes)."""
        return to_matrices(np.asarray(self.edges))

    def to_frame(self) -> pd.DataFrame:
        """Covariates and edges in one table, whose edge columns are named 0, 1, 2 and so on.

        connharm's transformers take it without ``covariates``, so it passes through any
        scikit-learn splitter or scorer.
        """
        edges = pd.DataFrame(np.asarray(self.edges), index=self.scans.index)
        frame = pd.concat([self.scans, edges], axis=1)
        frame.attrs["kind"] = self.kind
        return frame

    def select(self, rows: np.ndarray) -> Cohort:
        """A cohort of some scans, chosen by a boolean array or by their positions."""
        lengths, counts = (None if a is None else a[rows] for a in (self.lengths, self.counts))
        failed = None if self.failed is None else self.failed[rows]
        scans = self.scans.iloc[rows].reset_index(drop=True)
        return Cohort(self.edges[rows], scans, self.nodes, lengths, counts, failed, self.kind)

    def without_failed(self) -> Cohort:
        """The cohort less the scans that ``failed`` marks."""
        return self if self.failed is None or not self.failed.any() else self.select(~self.failed)


def is_triangle(edge_count: int) -> bool:
    """Whether this many edges are the upper triangle of a square matrix."""
    return isqrt(1 + 8 * edge_count) ** 2 == 1 + 8 * edge_count


def node_count(edge_count: int) -> int:
    """The number of nodes whose upper triangle has this many edges."""
    if not is_triangle(edge_count):
        raise DataError(
            f"{edge_count} edges are not the upper triangle of a square matrix. "
            "Pass every edge, with zeros for the absent ones."
        )
    return (1 + isqrt(1 + 8 * edge_count)) // 2


@lru_cache(maxsize=4)
def edge_nodes(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """The two nodes of each edge."""
    rows, columns = np.triu_indices(nodes, 1)
    rows.flags.writeable = columns.flags.writeable = False
    return rows, columns


def to_edges(matrices: np.ndarray) -> np.ndarray:
    """Turn matrices, (..., nodes, nodes), into their upper triangles by rows, (..., edges)."""
    nodes = matrices.shape[-1]
    rows, columns = edge_nodes(nodes)
    return matrices.reshape(*matrices.shape[:-2], nodes * nodes).take(rows * nodes + columns, -1)


def to_matrices(edges: np.ndarray) -> np.ndarray:
    """Turn (..., edges) into symmetric matrices with a zero diagonal, (..., nodes, nodes)."""
    nodes = node_count(edges.shape[-1])
    matrices = edges.take(_edge_of_cell(nodes), -1)
    matrices[..., :: nodes + 1] = 0
    return matrices.reshape(*edges.shape[:-1], nodes, nodes)


@lru_cache(maxsize=4)
def _edge_of_cell(nodes: int) -> np.ndarray:
    rows, columns = edge_nodes(nodes)
    cells = np.zeros((nodes, nodes), dtype=np.intp)
    cells[rows, columns] = cells[columns, rows] = np.arange(len(rows))
    return cells.ravel()


def symmetrized(matrices: np.ndarray) -> np.ndarray:
    """The edges of (..., nodes, nodes): a lone triangle as it is, and else the mean of both."""
    upper, lower = to_edges(matrices), to_edges(np.swapaxes(matrices, -1, -2))
    # The empty triangle may hold zeros, or NaN.
    has_upper, has_lower = ((abs(half) > 0).any(axis=-1, keepdims=True) for half in (upper, lower))
    return np.where(has_upper & has_lower, upper / 2 + lower / 2, np.where(has_lower, lower, upper))


def mark_silent_regions(matrix: np.ndarray) -> None:
    """nilearn writes zeros for a region without signal. In a sparse matrix they may be values."""
    has_value = np.abs(matrix) > 0
    silent, others = ~has_value.any(axis=1), has_value.any(axis=1).sum()
    if has_value.sum() > others * (others - 1) / 2:
        matrix[silent] = matrix[:, silent] = np.nan
        np.fill_diagonal(matrix, 0)
