"""The sites' shares where people are compared with themselves, and the noise of those shares.

A person's scans at one site count as one *visitor*. Visitors of the same person agree, by one
variance ratio for all edges and knots, and the sites' shares are generalised least squares at it.
"""

import numpy as np
from scipy import sparse

from connharm.design import Design
from connharm.methods.hurdle.distributions import cumulative_shares
from connharm.methods.mixed_model import OWN_CONTROLS, from_pool
from connharm.stats import within_groups

# Scans that agree better than this are copies but for the site.
HIGHEST_RATIO = 1e3


class Pairs:
    """What the visitors' ``shares``, (visitors, 1 + KNOTS, sampled edges), show of the pairing.

    Attributes
    ----------
    variances
        By chance, a site's deviation from the pool has this multiple of one visitor's variance.
    """

    def __init__(self, design: Design, shares: np.ndarray) -> None:
        assert design.changes is not None
        first = np.unique(design.person_at_site, return_index=True)[1]
        self.design, self._site, self._person = design, design.site[first], design.person[first]
        self._ratio = ratio = self._variance_ratio(within_groups(shares, self._site))
        assumed = OWN_CONTROLS if design.absorbs_people else ratio
        sites = len(design.sites)
        # Time may change a distribution's shape too, which taking away its slope leaves in.
        weights, self._covariance = _normal_equations(design, design.changes, assumed)
        self._weights = weights.tocoo()
        # The values are less the covariates' slopes, whose error is part of the noise.
        covariance = _normal_equations(design, design.unpaired.covariates, assumed)[1]
        self.variances = from_pool(covariance[:, :sites], design.people_per_site) / (1 + ratio)

    def site_shares(self, values: np.ndarray, knots: np.ndarray) -> np.ndarray:
        """Each site's shares, (sites, 1 + KNOTS, edges), of the scans' ``values``."""
        column, scan = (index.astype(np.intp) for index in self._weights.coords)
        sums = cumulative_shares(values[scan], knots, self._weights.data, column)
        return np.tensordot(self._covariance, sums, 1)

    def residuals(self, visitors: np.ndarray) -> np.ndarray:
        """Rows less their site's mean and, for a traveller, their own, each with a whole variance.

        The map is symmetric, so it also takes weights on its results to weights on the visitors.
        """
        rows, visits = within_groups(visitors, self._site), np.bincount(self._person)[self._person]
        gains = np.sqrt((1 + self._ratio) * visits / np.maximum(visits - 1, 1))
        rows = np.where(visits > 1, within_groups(rows, self._person).T * gains, rows.T).T
        return within_groups(rows, self._site)

    def _variance_ratio(self, rows: np.ndarray) -> float:
        sites = within_groups(np.eye(len(self.design.sites))[self._site], self._person)
        freedom = len(rows) - len(np.unique(self._person)) - np.linalg.matrix_rank(sites, 1e-9)
        if freedom < 1:
            return 0.0
        total = (rows**2).sum() / (len(rows) - len(self.design.sites))
        within = (within_groups(rows, self._person) ** 2).sum() / freedom
        return float(np.clip(total / (within + 1e-30) - 1, 0, HIGHEST_RATIO))


def _normal_equations(
    design: Design, terms: np.ndarray, ratio: float
) -> tuple[sparse.csr_array, np.ndarray]:
    """The scans' weights in the sums of the sites and then the terms, and the sites' solution.

    Those are (sites + terms, scans) and (sites, sites + terms). A scan has a weight only for the
    sites that its person went to, so many sites cost little.
    """
    rows, share = np.arange(len(design)), design.person_share
    columns = np.hstack([np.eye(len(design.sites))[design.site], terms])
    people = sparse.csr_array((share, (design.person, rows)))
    own = sparse.diags_array(ratio / (1 + people.sum(axis=1) * ratio))
    weights = (
        sparse.csr_array(columns.T * share) - sparse.csr_array(people @ columns).T @ own @ people
    )
    information = weights @ columns + 1e-12 * np.eye(columns.shape[1])
    return weights, np.linalg.inv(information)[: len(design.sites)]
