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
        People serve as their own controls, so site effects come from differences within a person.
    changes
        What else changes within people, such as time, (scans, k). It is None unless the design
        `is_paired`.
    """

    sites: tuple[str, ...]
    site: np.ndarray
    person: np.ndarray
    covariates: np.ndarray
    reference: int | None = None
    absorbs_people: bool = False
    changes: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.site)

    def __getitem__(self, rows: Any) -> Design:
        return replace(
            self,
            site=self.site[rows],
            person=self.person[rows],
            covariates=self.covariates[rows],
            changes=None if self.changes is None else self.changes[rows],
        )

    def renumbered(self) -> Design:
        """The same design with no gaps in its people's codes."""
        return replace(self, person=np.unique(self.person, return_inverse=True)[1])

    @property
    def is_paired(self) -> bool:
        """Whether the fit compares people with themselves, across sites or over time."""
        return self.changes is not None

    @cached_property
    def unpaired(self) -> Design:
        """The same scans as if each were a person's only one, with the changes as covariates."""
        if self.changes is None:
            return self
        covariates = np.hstack([self.covariates, self.changes])
        return replace(self, covariates=covariates, changes=None, absorbs_people=False)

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
        return np.unique(
            self.site * (self.person.max(initial=0) + 1) + self.person, return_inverse=True
        )[1]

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
