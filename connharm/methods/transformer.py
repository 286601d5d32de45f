"""What connharm's scikit-learn transformers share: the forms of input that they take."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import validate_data

from connharm.checks.failure import enforce
from connharm.checks.scans import check_triangles, refuse_bad_weights
from connharm.cohort import PERSON, SCAN, Cohort, symmetrized, to_matrices
from connharm.design.columns import scan_name
from connharm.errors import DataError, ModelError, UsageError, quoted
from connharm.runtime.blocks import EdgeArray
from connharm.runtime.diskarray import DiskArray
from connharm.weights import AMOUNT, PROPERTY, WeightKind


class EdgeTransformer(TransformerMixin, BaseEstimator):
    """Takes edges, square matrices or ``Cohort.to_frame()``, and asks for ``covariates``."""

    __metadata_request__fit: ClassVar = {"covariates": True}
    __metadata_request__transform: ClassVar = {"covariates": True}

    accept: Sequence[str]
    kind: str
    n_features_in_: int

    @property
    def weight_kind(self) -> WeightKind:
        return WeightKind.named(self.kind)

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
        edges = X if isinstance(X, DiskArray) else _as_edges(X, self.weight_kind)
        scans = pd.DataFrame(index=range(len(edges))) if covariates is None else covariates
        scans = scans if isinstance(scans, pd.DataFrame) else pd.DataFrame(scans)
        if len(scans) != len(edges):
            raise DataError(
                f"There are {len(edges)} scans but {len(scans)} rows of covariates. "
                "Pass one row per scan, in the same order."
            )
        if isinstance(X, pd.DataFrame) and covariates is not None:
            _require_same_order(X.index, scans)
        if np.ndim(X) == 3:
            matrices = enumerate(np.asarray(X, dtype=float))
            failures = (check_triangles(matrix, scan_name(scans, row)) for row, matrix in matrices)
            enforce(chain.from_iterable(failures), as_list(self.accept))
        if fitting:
            self.n_features_in_ = edges.shape[1]
        elif edges.shape[1] != self.n_features_in_:
            raise ModelError(
                f"The model was fitted on {self.n_features_in_} edges, and these scans have "
                f"{edges.shape[1]}. Use connectomes of the same atlas."
            )
        return edges, scans

    def _cohort(self, edges: EdgeArray, scans: pd.DataFrame, counts: Any = None) -> Cohort:
        if counts is not None:
            if self.weight_kind != PROPERTY:
                raise UsageError("`counts` go with a property such as FA. Give `kind='property'`.")
            counts = counts if isinstance(counts, DiskArray) else _as_edges(counts, AMOUNT)
            if counts.shape != edges.shape:
                raise DataError(f"`counts` have the shape {counts.shape}, not {edges.shape}.")
        nodes = pd.DataFrame({"label": []})
        return Cohort(edges, scans, nodes, counts=counts, kind=self.weight_kind.name)


def _require_same_order(index: pd.Index, scans: pd.DataFrame) -> None:
    """Rows are matched by position. Where labels say otherwise, either could be what was meant."""
    keys = [scans.index, *(pd.Index(scans[name]) for name in (SCAN, PERSON) if name in scans)]
    if not any(map(index.equals, keys)) and any(set(index) == set(key) for key in keys):
        raise DataError(
            "The weights and the covariates have the same row labels in different orders. If the "
            "labels are right, reorder the covariates by them, as with covariates.loc[X.index]. "
            "If the positions are right, pass X.to_numpy()."
        )


def as_list(names: str | Sequence[str]) -> list[str]:
    return names.split() if isinstance(names, str) else list(names)


def is_joint_frame(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) and X.columns.inferred_type == "mixed-integer"


def shaped_like(X: Any, edges: EdgeArray) -> Any:
    """Return matrices where matrices were given, and a table of features as that table."""
    if isinstance(X, pd.DataFrame) and not is_joint_frame(X):
        # A property's missing values come back as they were written: as NaN, or as 0.
        return pd.DataFrame(edges, X.index, X.columns).mask(X.isna().to_numpy())
    return edges if isinstance(edges, DiskArray) or np.ndim(X) == 2 else to_matrices(edges)


def _as_edges(X: Any, kind: WeightKind) -> np.ndarray:
    if isinstance(X, pd.DataFrame):
        if text := [name for name, dtype in X.dtypes.items() if dtype.kind not in "biuf"]:
            raise DataError(
                f"These columns hold no numbers: {quoted(text)}. Pass the features alone, and the "
                "other columns as `covariates`."
            )
        X = X.to_numpy(float, na_value=np.nan)
    array = np.asarray(X, dtype=np.float64, order="C")
    if kind == PROPERTY and np.isnan(array).any():
        array = np.where(np.isnan(array), 0, array)
    if array.ndim == 3 and array.shape[1] == array.shape[2] and array.size:
        off_diagonal = ~np.eye(array.shape[1], dtype=bool)
        if kind.impossible(array)[:, off_diagonal].any():
            # Averaging the triangles could hide it.
            refuse_bad_weights(array[:, off_diagonal], pd.DataFrame(), kind)
        return symmetrized(array)
    if array.ndim != 2 or not array.size:
        raise DataError(
            f"Expected (scans, edges) or (scans, nodes, nodes), and got the shape {array.shape}. "
            "For a single scan, add a first axis: matrix[None]."
        )
    return array
