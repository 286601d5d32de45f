"""The edge mask as a transformer, and fitting a method under it."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from connharm.catalogue import CHECKS
from connharm.checks.screening import Screening
from connharm.cohort import Cohort
from connharm.design import rows_where
from connharm.errors import DataError
from connharm.methods.base import Harmonizer
from connharm.methods.transformer import (
    EdgeTransformer,
    as_list,
    is_joint_frame,
    shaped_like,
)
from connharm.runtime.blocks import select
from connharm.thresholding import consistent_edges

FEWEST_CHOSEN_SCANS = 3


class ConsistencyThreshold(EdgeTransformer):
    """Keep the edges that vary least between scans, and set the others to 0.

    Parameters
    ----------
    consistency
        The share of all possible edges to keep, by lowest coefficient of variation.
    fit_on
        ``COLUMN=VALUE``: learn the mask from these scans only. The mask then favours the edges
        that they happen to have, so other groups look sparser.
    rule
        What varies: ``shares`` of each scan's own total, or the ``weights`` (Roberts 2017).
    site, accept, kind
        As for `Harmonizer`. Where the covariates name the sites, the weights are checked, and
        failed scans have no part in the mask.

    Attributes
    ----------
    mask_
        Whether each edge is kept, (edges,).
    """

    def __init__(
        self,
        consistency: float = 0.4,
        fit_on: str | None = None,
        rule: str = "shares",
        site: str | Sequence[str] = "site",
        accept: Sequence[str] = (),
        kind: str = "amount",
    ) -> None:
        self.consistency = consistency
        self.fit_on = fit_on
        self.rule = rule
        self.site = site
        self.accept = accept
        self.kind = kind

    @classmethod
    def of(cls, consistency: float | ConsistencyThreshold) -> ConsistencyThreshold:
        """The threshold itself or, for a share of edges, the default one that keeps that share."""
        return consistency if isinstance(consistency, ConsistencyThreshold) else cls(consistency)

    def fit(self, X: Any, y: Any = None, *, covariates: pd.DataFrame | None = None) -> Self:
        """Learn the mask from edges, matrices or ``Cohort.to_frame()``."""
        cohort = self._cohort(*self._unpack(X, covariates, fitting=True))
        if (site := self.site_column) in cohort.scans and cohort.scans[site].notna().all():
            cohort = Screening(site, as_list(self.accept)).run(cohort).cohort
        self.mask_ = self.mask_of(cohort)
        return self

    def transform(self, X: Any, *, covariates: pd.DataFrame | None = None) -> Any:
        """Return ``X`` in the form given, with zeros outside the mask."""
        check_is_fitted(self, "mask_")
        edges, scans = self._unpack(X, covariates, fitting=False)
        masked = np.asarray(edges) * self.mask_
        if is_joint_frame(X, covariates):
            return self._cohort(masked, scans).to_frame()
        return shaped_like(X, covariates, masked)

    def mask_of(self, cohort: Cohort, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The mask that these scans of a cohort give, from the counts if it has any.

        Nothing is stored, so one threshold can serve many folds at once.
        """
        amounts, failed = (
            cohort.amounts[rows],
            False if cohort.failed is None else cohort.failed[rows],
        )
        rows = rows_where(cohort.scans.iloc[rows], self.fit_on) & np.logical_not(failed)
        if self.fit_on and rows.sum() < FEWEST_CHOSEN_SCANS:
            raise DataError(
                f"The edge mask needs {FEWEST_CHOSEN_SCANS} scans with {self.fit_on}, and finds "
                f"{rows.sum()}. Choose more scans, or leave out `ConsistencyThreshold.fit_on` to "
                "learn it from all."
            )
        return consistent_edges(select(amounts, rows, None), self.consistency, self.rule)


def fit_cohort[Model: Harmonizer](
    estimator: Model, cohort: Cohort, consistency: float | ConsistencyThreshold
) -> Model:
    """Check the cohort, and fit a clone of the estimator on its consistent edges.

    That is what the group level does. The kind of weight is the cohort's.
    ``consistency`` is the share of edges to keep, or a threshold with all the mask's settings.
    The estimator's ``fit_on`` has no part in the mask.
    """
    estimator = _for_kind_of(cohort, estimator)
    if cohort.failed is None and not hasattr(estimator, "parameters_"):
        cohort = estimator.screening(cohort.scans, "fit").run(cohort).cohort
    return fit_masked(estimator, cohort, ConsistencyThreshold.of(consistency).mask_of(cohort))


def fit_masked[Model: Harmonizer](estimator: Model, cohort: Cohort, mask: np.ndarray) -> Model:
    """Fit a clone of the estimator on these edges of the cohort.

    Pass a fitted model to refit it on a part of its cohort, or on shuffled sites. The checks are
    then not run again, since a resample may fail one by chance, nor are they on a checked cohort.
    A refit learns no norms.
    """
    model = clone(_for_kind_of(cohort, estimator))
    if hasattr(estimator, "parameters_") or cohort.failed is not None:
        model.set_params(accept=list(CHECKS))
    if hasattr(estimator, "parameters_"):
        model.learns_norms = False
    cohort = cohort.without_failed()
    model.fit(cohort.edges, covariates=cohort.scans, mask=mask, lengths=cohort.lengths)
    return model.set_params(accept=estimator.accept)


def _for_kind_of[Model: Harmonizer](cohort: Cohort, estimator: Model) -> Model:
    """A new estimator that was told no kind takes the cohort's."""
    if hasattr(estimator, "parameters_") or not estimator.weight_kind.is_amount:
        return estimator
    return clone(estimator).set_params(kind=cohort.kind)
