"""What connharm's scikit-learn transformers share: the forms of input that they take."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import validate_data

from connharm.cohort import symmetrized, to_matrices
from connharm.design.columns import scan_name
from connharm.errors import DataError, ModelError, itemized
from connharm.runtime.blocks import EdgeArray
from connharm.runtime.diskarray import DiskArray


class EdgeTransformer(TransformerMixin, BaseEstimator):
    """Takes edges, square matrices or ``Cohort.to_frame()``, and asks for ``covariates``."""

    __metadata_request__fit: ClassVar = {"covariates": True}
    __metadata_request__transform: ClassVar = {"covariates": True}

    n_features_in_: int

    def fit_transform(
        self, X: Any, y: Any = None, *, covariates: pd.DataFrame | None = None, **fit: Any
    ) -> Any:
        """Fit on ``X``, then transform it."""
        return self.fit(X, y, covariates=covariates, **fit).transform(X, covariates=covariates)

    def _unpack(self, X: Any, covariates: Any, fitting: bool) -> tuple[EdgeArray, pd.DataFrame]:
        """The edges, (scans, edges), and a table with as many rows."""
        if is_joint_frame(X):
            numbered = sorted(name for name in X if not isinstance(name, str))
            covariates = X.drop(columns=numbered) if covariates is None else covariates
            X = X[numbered]
        elif isinstance(X, pd.DataFrame):
            validate_data(self, X, reset=fitting, skip_check_array=True)
        edges = X if isinstance(X, DiskArray) else _as_edges(X)
        scans = pd.DataFrame(index=range(len(edges))) if covariates is None else covariates
        scans = scans if isinstance(scans, pd.DataFrame) else pd.DataFrame(scans)
        if len(scans) != len(edges):
            raise DataError(
                f"There are {len(edges)} scans but {len(scans)} rows of covariates. "
                "Pass one row per scan, in the same order."
            )
        if fitting:
            self.n_features_in_ = edges.shape[1]
        elif edges.shape[1] != self.n_features_in_:
            raise ModelError(
                f"The model was fitted on {self.n_features_in_} edges, and these scans have "
                f"{edges.shape[1]}. Use connectomes of the same atlas."
            )
        return edges, scans


def is_joint_frame(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) and X.columns.inferred_type == "mixed-integer"


def shaped_like(X: Any, edges: EdgeArray) -> Any:
    """Return matrices where matrices were given."""
    return edges if isinstance(edges, DiskArray) or np.ndim(X) == 2 else to_matrices(edges)


def _as_edges(X: Any) -> np.ndarray:
    array = np.asarray(X, dtype=np.float64, order="C")
    if array.ndim == 3 and array.shape[1] == array.shape[2] and array.size:
        off_diagonal = ~np.eye(array.shape[1], dtype=bool)
        if (array < 0)[:, off_diagonal].any():
            # Averaging the triangles could hide it.
            refuse_bad_weights(array[:, off_diagonal], pd.DataFrame())
        return symmetrized(array)
    if array.ndim != 2 or not array.size:
        raise DataError(
            f"Expected (scans, edges) or (scans, nodes, nodes), and got the shape {array.shape}. "
            "For a single scan, add a first axis: matrix[None]."
        )
    return array


def are_weights(block: np.ndarray) -> bool:
    """Whether all values are finite, and none is negative."""
    return block.min() >= 0 and block.max() < np.inf


def refuse_bad_weights(edges: EdgeArray, scans: pd.DataFrame) -> None:
    """Stop and name the scans that hold NaN, infinity or a negative weight."""
    problems = []
    for row in range(len(edges)):
        weights = np.asarray(edges[row : row + 1])[0]
        bad = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
        if len(bad):
            problems.append(f"{scan_name(scans, row)}: {weights[bad[0]]} at edge {bad[0]}")
    raise DataError(
        itemized(
            "Weights must be finite and not negative, and these scans hold others:",
            problems,
            "Write an absent edge as 0. connharm is for structural, not functional, connectomes.",
        )
    )
