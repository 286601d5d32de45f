"""The sites, people and covariates of a set of scans, as arrays."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from connharm.stats import group_means, within_groups


@dataclass(frozen=True)
class Design:
    """What a method knows about the scans. Indexing selects scans.

    Attributes
    ----------
    sites
        The sites' names.
    site, person
        Each scan's position in ``sites``, and a code for its person.
    covariates
        The preserved terms, (scans, p), with mean 0 and variance 1 over the fitted scans.
    reference
        The position of the site to map to, or None for the size-weighted pool.
    absorbs_people
        The scans are those of travelling subjects, who serve as their own controls. Site effects
        and slopes then come from differences within a person.
    """

    sites: tuple[str, ...]
    site: np.ndarray
    person: np.ndarray
    covariates: np.ndarray
    reference: int | None = None
    absorbs_people: bool = False

    def __len__(self) -> int:
        return len(self.site)

    def __getitem__(self, rows: Any) -> Design:
        return replace(
            self, site=self.site[rows], person=self.person[rows], covariates=self.covariates[rows]
        )

    @cached_property
    def scans_per_site(self) -> np.ndarray:
        return np.bincount(self.site, minlength=len(self.sites))

    @cached_property
    def site_rows(self) -> list[np.ndarray]:
        """The positions of each site's scans."""
        return np.split(np.argsort(self.site, kind="stable"), self.scans_per_site.cumsum()[:-1])

    @cached_property
    def person_at_site(self) -> np.ndarray:
        """A code from 0 for each pair of a site and a person, in the order of sites."""
        return np.unique(self.site * (self.person.max() + 1) + self.person, return_inverse=True)[1]

    @cached_property
    def person_share(self) -> np.ndarray:
        """Each scan's share of its person at its site, so that each person's scans sum to 1."""
        return 1 / np.bincount(self.person_at_site)[self.person_at_site]

    @cached_property
    def people_per_site(self) -> np.ndarray:
        return np.bincount(self.site, self.person_share, len(self.sites)).round().astype(int)

    @cached_property
    def site_means(self) -> np.ndarray:
        """The mean covariates of each site, (sites, p)."""
        return group_means(self.covariates, self.site)

    @cached_property
    def centred(self) -> np.ndarray:
        """The covariates less their site's means."""
        return np.ascontiguousarray(within_groups(self.covariates, self.site))

    @cached_property
    def grams(self) -> np.ndarray:
        """Each site's sums of products of `centred`, (sites, p, p): what it knows of slopes."""
        return np.array([self.centred[rows].T @ self.centred[rows] for rows in self.site_rows])

    @property
    def strata(self) -> np.ndarray:
        """The groups that a regression compares scans within: sites, or travelling subjects."""
        return self.person if self.absorbs_people else self.site

    @cached_property
    def regressors(self) -> np.ndarray:
        """What varies within `strata`: the covariates and, for travelling subjects, the site."""
        if not self.absorbs_people:
            return self.covariates
        return np.hstack([self.covariates, np.eye(len(self.sites))[self.site, 1:]])

    def slopes_and_site_effects(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split the coefficients of travelling subjects' `regressors`. The first site's are 0."""
        slopes, effects = np.split(coefficients, [self.covariates.shape[1]])
        return slopes, np.pad(effects, ((1, 0), (0, 0)))
