"""Whom norms are learnt from: a model's fitted controls, and at a large site a sample of them."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from connharm.checks.diagnoses import controls_among, is_diagnosis
from connharm.design import Design
from connharm.design.disclosure import FEWEST_SUMMARISED
from connharm.design.leverage import with_shared_covariates
from connharm.methods.regression import Regression

# Norms rest on about this many people, and at least this many of each site. A site's mean is then
# off by a tenth of a standard deviation at most, and a large fit is hardly slowed.
ENOUGH_PEOPLE, ENOUGH_PER_SITE = 600, 100
# The step, in standard deviations, to which a site's mean covariates are rounded.
COVARIATE_STEP = 0.25


def diagnoses_in(scans: pd.DataFrame, site: np.ndarray, skipped: Collection[str]) -> list[str]:
    """The columns that tell patients from controls, and in which these scans differ."""
    columns = (scans[name] for name in scans if name not in skipped)
    return [
        str(column.name)
        for column in columns
        if column.nunique(dropna=False) > 1 and is_diagnosis(column, site)
    ]


def healthy_in(scans: pd.DataFrame, diagnoses: Collection[str]) -> np.ndarray:
    """Mark the scans that are a control's in all of these columns."""
    marks = [controls_among(scans[column]) for column in diagnoses]
    return np.all([np.ones(len(scans), bool), *marks], axis=0)


def chosen(design: Design, healthy: np.ndarray) -> np.ndarray:
    """Mark the scans to learn from. A site of too few controls has none.

    The model also holds each site's mean of all its people, and the difference of the two is the
    mean of those left out here. So they are nobody, or enough to hide in.
    """
    person, most = design.person_at_site, _most_per_site(design)
    is_control = np.bincount(person, ~healthy) == 0
    taken = np.zeros(len(is_control), bool)
    for rows, people in zip(design.site_rows, design.people_per_site, strict=True):
        ranked = rows[np.lexsort([rows, *design.covariates[rows].T[::-1]])]
        controls = pd.unique(person[ranked][is_control[person[ranked]]])
        count = min(len(controls), most if people >= most + FEWEST_SUMMARISED else people)
        count = count if count == people else min(count, people - FEWEST_SUMMARISED)
        if count >= FEWEST_SUMMARISED:
            taken[controls[np.linspace(0, len(controls) - 1, count).round().astype(int)]] = True
    return taken[person]


def _most_per_site(design: Design) -> int:
    """What small sites leave of `ENOUGH_PEOPLE` goes to the large ones."""
    limits = np.arange(ENOUGH_PER_SITE, ENOUGH_PEOPLE + 1)
    totals = np.minimum.outer(limits, design.people_per_site).sum(axis=1)
    return int(limits[totals <= ENOUGH_PEOPLE].max(initial=ENOUGH_PER_SITE))


@dataclass(frozen=True)
class Controls:
    """The chosen scans of a fit, or of the sites that are added to it.

    ``known`` is the precision of the slopes that these scans refine, if there are any.
    """

    design: Design
    known: np.ndarray | None = None

    @classmethod
    def of(cls, design: Design, known: np.ndarray | None) -> Controls:
        present, site = np.unique(design.site, return_inverse=True)
        names = tuple(design.sites[index] for index in present)
        plain = Design(names, site, design.person, design.covariates)
        return cls(with_shared_covariates(plain, may_lose_terms=True), known)

    @cached_property
    def regression(self) -> Regression:
        return Regression(self.design, self.design.person_share)

    @cached_property
    def precision(self) -> np.ndarray:
        """That of the slopes, on an edge that everyone has."""
        return self.regression.precision + (0 if self.known is None else self.known)

    @cached_property
    def site_covariates(self) -> np.ndarray:
        return np.round(self.regression.site_covariates() / COVARIATE_STEP) * COVARIATE_STEP

    @cached_property
    def slope_errors(self) -> np.ndarray:
        offsets = self.design.covariates - self.regression.site_covariates()[self.design.site]
        return slope_errors(offsets, self.precision)


def slope_errors(offsets: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """The variance that the slopes add at these distances from a site's mean, in people's."""
    return (offsets @ np.linalg.pinv(precision, 1e-8, hermitian=True) * offsets).sum(axis=1)
