"""Reading a connectome of any format into one checked, symmetric form."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from connharm.checks.failure import Failure
from connharm.checks.scans import check_triangles
from connharm.cohort import mark_silent_regions, symmetrized, to_matrices
from connharm.errors import DataError
from connharm.formats.access import check_shape, opening
from connharm.formats.binary import npz_contents, read_gifti, read_hdf5, read_npy, read_npz
from connharm.formats.connectome import (
    Connectome,
    Content,
    EmptyConnectomeError,
    ImpossibleWeightError,
    IncompleteConnectomeError,
    MatrixSource,
    distinct_labels,
)
from connharm.formats.graphml import graphml_contents, read_graphml
from connharm.formats.mat import mat_contents, read_mat
from connharm.formats.text import (
    edge_list_contents,
    read_connectogram,
    read_dense,
    read_directed_means,
    read_edge_list,
    read_matrix_or_edges,
)
from connharm.weights import AMOUNT, PROPERTY, WeightKind


def _refuse_pickle(source: MatrixSource) -> Connectome:
    raise DataError(
        f"{source.path} is a pickle. Opening one can run any code, so connharm never does. "
        "Export the connectome as MAT, GraphML, TSV or NumPy."
    )


# Where a producer writes one matrix in several formats, the earliest here is read.
READERS: dict[str, Callable[[MatrixSource], Connectome]] = {
    "mat": read_mat,
    "hdf5": read_hdf5,
    "npy": read_npy,
    "npz": read_npz,
    "gifti": read_gifti,
    "graphml": read_graphml,
    "dense": read_dense,
    "directed-means": read_directed_means,
    "text": read_matrix_or_edges,
    "edges": read_edge_list,
    "edge-table": read_edge_list,
    "connectogram": read_connectogram,
    "pickle": _refuse_pickle,
}

# The formats whose files can hold several matrices.
CONTAINERS: dict[str, Callable[[Path], list[Content]]] = {
    "mat": mat_contents,
    "npz": npz_contents,
    "graphml": graphml_contents,
    "edge-table": edge_list_contents,
}


def read_connectome(source: MatrixSource, kind: WeightKind = AMOUNT) -> Connectome:
    """Read one matrix, and make it symmetric with a zero diagonal.

    A triangular matrix is mirrored, and an asymmetric one is averaged with its transpose. NaN
    stays in signed weights, and is 0 in a property: either way, that edge has no value.

    Raises
    ------
    IncompleteConnectomeError
        The matrix is absent from the file, empty or all zero, or holds NaN.
    DataError, LimitError, MissingInputError
        The file is damaged or has a weight that its kind cannot have; is too large; is not there.
    """
    stored = _read_file(source) if source.stacked is None else source.stacked.read()
    matrix = np.array(stored.matrix, dtype=float, order="C")
    np.fill_diagonal(matrix, 0)
    if kind == PROPERTY:
        matrix[np.isnan(matrix)] = 0
    _check_weights(source, matrix, stored.labels, kind)
    labels = stored.labels and distinct_labels(stored.labels)
    failures: tuple[Failure, ...] = ()
    if not np.array_equal(matrix, matrix.T, equal_nan=kind.is_signed):
        failures = tuple(check_triangles(matrix, str(source), labels))
        matrix = to_matrices(symmetrized(matrix))
    if kind.is_signed:
        mark_silent_regions(matrix)
    return Connectome(matrix, labels, stored.sized, failures)


def _read_file(source: MatrixSource) -> Connectome:
    with opening(source.path) as size:
        _require_content(source.path, size)
        stored = READERS[source.format](source)
        _check_layout(source.path, stored)
    return stored


def list_contents(path: Path, format: str) -> list[Content]:
    """The matrices in a file of one of the `CONTAINERS` formats."""
    with opening(path) as size:
        _require_content(path, size)
        return CONTAINERS[format](path)


def _require_content(path: Path, size: int) -> None:
    if not size:
        raise EmptyConnectomeError(f"{path} is empty. Make it again.")


def _check_layout(path: Path, stored: Connectome) -> None:
    check_shape(path, stored.matrix.shape)
    if stored.matrix.dtype.kind not in "biuf":
        raise DataError(f"{path} holds no real numbers. Save the connectome as a numeric matrix.")
    if stored.labels is not None and len(stored.labels) != len(stored.matrix):
        raise DataError(
            f"{path} has {len(stored.labels)} labels for {len(stored.matrix)} nodes, so the "
            "regions cannot be told. Make it again."
        )


def _check_weights(
    source: MatrixSource, matrix: np.ndarray, labels: tuple[str, ...] | None, kind: WeightKind
) -> None:
    where = str(source)
    if matrix.size and not kind.allows(matrix):
        cells = np.argwhere(kind.impossible(matrix))
        row, column = cells[0]
        names = f" ({labels[row]!r} to {labels[column]!r})" if labels else ""
        others = f", and {len(cells) - 1} more such cells" if len(cells) > 1 else ""
        is_gap = np.isnan(matrix[tuple(cells.T)]).all()
        raise (IncompleteConnectomeError if is_gap else ImpossibleWeightError)(
            f"{where} has {matrix[row, column]:g} in row {row + 1}, column {column + 1}{names}"
            f"{others}. {kind.rule}"
        )
    if not kind.sizes(matrix).any():
        raise EmptyConnectomeError(f"{where} is all zero or missing. Check how it was made.")
