"""Keeping any one person from making up most of what a model stores.

A slope, or a principal component, is a weighted sum of the fitted scans. A person's *leverage* is
the largest share of the squared weights that they can have in any mix of such sums. Near 1, that
mix is their scan: the slope of age² can be the one old person among students.
"""

from dataclasses import replace

import numpy as np

from connharm.design.disclosure import FEWEST_SUMMARISED
from connharm.design.matrix import Design
from connharm.stats import group_sums, within_groups

MOST_IN_SLOPES = 0.5
MOST_IN_COMPONENTS = 1 / FEWEST_SUMMARISED
# The share of the people who may lie beyond each bound in a fit.
MOST_BOUNDED = 0.1


def people_to_bound(design: Design, may_lose_terms: bool = False) -> int | None:
    """How many people at each end of each covariate to bound, so that none decides the slopes.

    A fit must still preserve its terms, so it may bound only a few, and this is None if they are
    not enough. Where the slopes are a spare, or have a model's to fall back on, any number will do.
    """
    if not design.covariates.size:
        return 0
    people = design.people_per_site.sum()
    few = min(FEWEST_SUMMARISED - 1, int(np.ceil(MOST_BOUNDED * people)))
    for count in range(1 + (people if may_lose_terms else few)):
        if _leverage(_bounded(design, count, may_lose_terms), design) <= MOST_IN_SLOPES:
            return count
    return None


def with_shared_covariates(design: Design, may_lose_terms: bool = False) -> Design:
    """The design whose slopes no one person decides, or ``design`` if no bounds are used.

    Within sites, the covariates are replaced by their regression on the bounded ones. That is
    two-stage least squares, so the slopes lose some precision and gain no bias.
    """
    if not (beyond := people_to_bound(design, may_lose_terms)):
        return design
    basis = _basis(within_groups(_bounded(design, beyond, may_lose_terms), design.site))
    shared = design.site_means[design.site] + basis @ (basis.T @ design.centred)
    return replace(design, covariates=shared)


def _bounded(design: Design, beyond: int, may_lose_terms: bool) -> np.ndarray:
    """The covariates, with the values of this many people at each end taken as the next nearest."""
    values, share = design.covariates, design.person_share
    bounded = values.clip(*inner_range(values, share, beyond))
    if beyond > 1 and not may_lose_terms:
        # That would flatten a small group, whose effect must be kept unless it is one person's.
        is_flat = np.ptp(bounded, axis=0) == 0
        bounded[:, is_flat] = values.clip(*inner_range(values, share, 1))[:, is_flat]
    return bounded


def inner_range(values: np.ndarray, person_share: np.ndarray, beyond: int) -> np.ndarray:
    """The lowest and the highest of the rows, without this many people at each end."""
    share = min((beyond + 0.5) / person_share.sum(), 0.5) if beyond else 0
    return np.quantile(values, [share, 1 - share], 0, method="inverted_cdf", weights=person_share)


def shared_components(scores: np.ndarray, design: Design) -> np.ndarray:
    """Mark, from the first on, the components that can be stored together.

    ``scores`` are (scans, components), with orthogonal columns.
    """
    shares = group_sums(scores**2, design.person)
    shares /= np.maximum(shares.sum(axis=0), np.finfo(float).tiny)
    leverage, shared = np.zeros(len(shares)), np.zeros(scores.shape[1], bool)
    for component, added in enumerate(shares.T):
        if (leverage + added).max() <= MOST_IN_COMPONENTS:
            leverage += added
            shared[component] = True
    return shared


def _leverage(covariates: np.ndarray, design: Design) -> float:
    """The highest of any person, whether a method counts each scan once or each person."""
    bases = (
        _basis(within_groups(covariates, design.site, weights) * np.sqrt(weights)[:, None])
        for weights in (np.ones(len(design)), design.person_share)
    )
    return max(np.bincount(design.person, (basis**2).sum(axis=1)).max() for basis in bases)


def _basis(columns: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span these standardised ones."""
    vectors, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, sizes > 1e-7]
