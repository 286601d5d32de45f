"""What connharm's scikit-learn transformers share: the forms of input that they take."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin

from connharm.catalogue import SITE_JOINER
from connharm.checks.failure import enforce
from connharm.checks.scans import check_triangles, refuse_bad_weights
from connharm.checks.sites import require_site_column
from connharm.cohort import (
    Cohort,
    is_triangle,
    mark_silent_regions,
    symmetrized,
    to_edges,
    to_matrices,
)
from connharm.design.columns import combined_sites, scan_name
from connharm.errors import DataError, ModelError, UsageError, quoted
from connharm.runtime.blocks import EdgeArray
from connharm.runtime.diskarray import DiskArray
from connharm.weights import AMOUNT, PROPERTY, WeightKind


class EdgeTransformer(TransformerMixin, BaseEstimator):
    """Takes edges, square matrices or ``Cohort.to_frame()``, and asks for ``covariates``."""

    __metadata_request__fit: ClassVar = {"covariates": True}
    __metadata_request__transform: ClassVar = {"covariates": True}

    site: str | Sequence[str]
    accept: Sequence[str]
    kind: str
    n_features_in_: int
    # The columns of the fitted DataFrame, if they had names.
    features_: list[str] | None = None

    @property
    def weight_kind(self) -> WeightKind:
        return WeightKind.named(self.kind)

    @property
    def site_column(self) -> str:
        """The one column that names the sites, which `_unpack` adds if ``site`` lists several."""
        return self.site if isinstance(self.site, str) else SITE_JOINER.join(self.site)

    def fit_transform(
        self, X: Any, y: Any = None, *, covariates: pd.DataFrame | None = None, **fit: Any
    ) -> Any:
        """Fit on ``X``, then transform it."""
        return self.fit(X, y, covariates=covariates, **fit).transform(X, covariates=covariates)

    def _unpack(self, X: Any, covariates: Any, fitting: bool) -> tuple[EdgeArray, pd.DataFrame]:
        """The edges, (scans, edges), and a table with as many rows."""
        if isinstance(X, pd.DataFrame) and self.weight_kind.is_amount:
            _require_amounts(X.attrs.get("kind", AMOUNT.name))
        if is_joint_frame(X, covariates):
            numbered = sorted(name for name in X if not isinstance(name, str))
            covariates = X.drop(columns=numbered) if covariates is None else covariates
            X = X[numbered]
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
        # A table is often indexed by its people, whose repeated scans must stay together.
        if named := [name for name in scans.index.names if name is not None and name not in scans]:
            scans = scans.reset_index(named)
        if np.ndim(X) == 3:
            matrices = enumerate(np.asarray(X, dtype=float))
            failures = (check_triangles(matrix, scan_name(scans, row)) for row, matrix in matrices)
            enforce(chain.from_iterable(failures), as_list(self.accept))
        if fitting:
            self.n_features_in_, self.features_ = edges.shape[1], _features_of(X)
        elif self.features_ and (features := _features_of(X)) and features != self.features_:
            raise ModelError(
                "The table has other columns than the fitted one, or has them in another order. "
                f"Pass {quoted(self.features_, 4)}, as with X[model.features_]."
            )
        elif edges.shape[1] != self.n_features_in_:
            raise ModelError(
                f"The model was fitted on {self.n_features_in_} edges, and these scans have "
                f"{edges.shape[1]}. Use connectomes of the same atlas."
            )
        parts = self.site_column.split(SITE_JOINER)
        if self.site_column not in scans and any(part in scans for part in parts):
            for part in parts:
                require_site_column(scans, part)
            scans = scans.assign(
                **{self.site_column: combined_sites([scans[part] for part in parts])}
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


def _require_amounts(kind: str) -> None:
    if kind != AMOUNT.name:
        raise UsageError(f"These weights are no amounts of streamlines. Give `kind={kind!r}`.")


def _features_of(X: Any) -> list[str] | None:
    if not isinstance(X, pd.DataFrame) or X.columns.equals(pd.RangeIndex(X.shape[1])):
        return None
    return [str(name) for name in X]


def _require_same_order(index: pd.Index, scans: pd.DataFrame) -> None:
    """Rows are matched by position. Where labels say otherwise, either could be what was meant."""
    if index.equals(scans.index):
        return
    columns = [_labels(column) for _, column in scans.items() if column.dtype.kind != "f"]
    keys = _levels(scans.index) + columns
    if any(labels not in keys and sorted(labels) in map(sorted, keys) for labels in _levels(index)):
        raise DataError(
            "The weights and the covariates have the same row labels in different orders. If the "
            "labels are right, reorder the covariates by them, as with covariates.loc[X.index]. "
            "If the positions are right, pass X.to_numpy()."
        )


def _levels(index: pd.Index) -> list[list[str]]:
    return [_labels(index.get_level_values(level)) for level in range(index.nlevels)]


def _labels(values: pd.Index | pd.Series) -> list[str]:
    return [str(value).removeprefix("sub-") for value in values]


def as_list(names: str | Sequence[str]) -> list[str]:
    return names.split() if isinstance(names, str) else list(names)


def is_joint_frame(X: Any, covariates: Any) -> bool:
    """Whether it has covariates beside numbered edges, and not partly numbered features."""
    if not isinstance(X, pd.DataFrame) or X.columns.inferred_type != "mixed-integer":
        return False
    return covariates is None or any(isinstance(name, str) and name in covariates for name in X)


def shaped_like(X: Any, covariates: Any, edges: EdgeArray) -> Any:
    """Return matrices where matrices were given, and a table of features as that table."""
    if isinstance(X, pd.DataFrame) and not is_joint_frame(X, covariates):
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
        return _without_silent_regions(symmetrized(array), kind.is_signed)
    if array.ndim != 2 or not array.size:
        raise DataError(
            f"Expected (scans, edges) or (scans, nodes, nodes), and got the shape {array.shape}. "
            "For a single scan, add a first axis: matrix[None]."
        )
    return _without_silent_regions(array, kind.is_correlation and is_triangle(array.shape[1]))


def _without_silent_regions(edges: np.ndarray, applies: bool) -> np.ndarray:
    """Make regions of zeros missing, as they are in a file."""
    if not applies or edges.all():
        return edges
    edges = edges.copy()
    for row in np.flatnonzero(~edges.all(axis=1)):
        mark_silent_regions(matrix := to_matrices(edges[row]))
        edges[row] = to_edges(matrix)
    return edges
