"""Telling the sites' deviations from the pool apart from the chance of who was scanned there."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from connharm.design import Design
from connharm.methods.hurdle.distributions import TILT, with_absent

MOST_PATTERNS = 3
# A pattern is learnt from no fewer people and edges than this.
SUPPORT_PER_PATTERN = 10
# The sizes that an effect may have, as variances relative to the mean over all effects.
EFFECT_SIZES = np.r_[0, 2.0 ** np.arange(-3, 6)]
EM_STEPS = 30
# A prior that is learnt from a few numbers follows their chance, so their errors count more.
CAUTION = 1.5


class Noise(NamedTuple):
    """How people differ within sites.

    Attributes
    ----------
    people
        Per site, each person's shares less those expected, (people, 1 + KNOTS, sampled edges).
    sampled
        The positions of those edges.
    variances
        By chance, a site's deviation from the pool has this multiple of one person's variance.
    """

    people: list[np.ndarray]
    sampled: np.ndarray
    variances: np.ndarray


def pattern_weights(
    noise: Noise, design: Design, residuals: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Scan weights, (patterns, scans), whose `cumulative_shares` are the patterns.

    These are the leading principal components of how people differ, scaled to one SD each.
    ``residuals`` is the symmetric map that gave the noise from the people's shares.
    """
    ranks = np.vstack([site.mean(axis=1) for site in noise.people])
    freedom = len(ranks) - len(design.sites)
    count = min(MOST_PATTERNS, min(freedom, ranks.shape[1]) // SUPPORT_PER_PATTERN)
    scores = np.linalg.svd(ranks, full_matrices=False)[0][:, :count]
    scores = residuals(scores)[design.person_at_site]
    return np.ascontiguousarray(scores.T * design.person_share / np.sqrt(freedom))


def as_shifts(patterns: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """The patterns as a model stores them: how far each shifts an edge's whole distribution.

    Knot by knot they are sums of a few people's own scores, which tell whose weight lies where.
    """
    heights = _heights(pool)
    return (patterns * heights).sum(axis=1) / ((heights**2).sum(axis=0) + 1e-12)


def patterns_of_shifts(shifts: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """The patterns, (patterns, 1 + KNOTS, edges), that `as_shifts` stands for."""
    return shifts[:, None] * _heights(pool)


def shrink_shares(
    raw: np.ndarray, pool: np.ndarray, patterns: np.ndarray, pooled: np.ndarray, noise: Noise
) -> np.ndarray:
    """Put the best estimates into ``raw``, (sites, 1 + KNOTS, edges), on the ``pooled`` edges.

    Returns the share of each site's deviation that was kept.
    """
    own = [_covariance(people, patterns[..., noise.sampled]) for people in noise.people]
    shared = np.average(own, 0, [len(people) for people in noise.people])
    absent = np.maximum(raw[:, 0].max(axis=0), pool[0])
    presence_kept = _presence_kept(raw[:, 0] - pool[0], noise)
    patterns, kept = patterns[..., pooled], np.empty(len(raw))
    for site, variance in enumerate(noise.variances):
        shares, deviation = pool.copy(), (raw[site] - pool)[:, pooled]
        covariance = variance * (own[site] + shared) / 2
        estimate = _shrunk_deviation(deviation, patterns, covariance, variance)
        kept[site] = np.vdot(estimate, deviation) / (np.vdot(deviation, deviation) + 1e-12)
        shares[:, pooled] += estimate
        # What other edges lack must not be charged to one that nearly everyone has.
        shares[0] = shares[0].clip(0, np.minimum(2 * absent, 1 - TILT))
        raw[site] = with_absent(shares, pool[0] + presence_kept[site] * (shares[0] - pool[0]))
    return kept


def shrunk(values: np.ndarray, errors: np.ndarray | float) -> np.ndarray:
    """`_posterior_mean` of a few single numbers with these standard errors."""
    errors = CAUTION * errors
    return (
        _posterior_mean((values / errors)[None], np.eye(1))[0] * errors if len(values) else values
    )


def _heights(shares: np.ndarray) -> np.ndarray:
    """How fast each share moves, up to a factor, when a normal distribution is shifted."""
    return np.exp(-(ndtri(shares.clip(0, 1)) ** 2) / 2)


def _shrunk_deviation(
    deviation: np.ndarray, patterns: np.ndarray, covariance: np.ndarray, variance: float
) -> np.ndarray:
    """Along the patterns chance is large and moves all edges together, so they go apart."""
    (along,) = _coordinates(deviation[None], patterns)
    rest = deviation - np.tensordot(along, patterns, 1)
    mean = rest.mean(axis=1, keepdims=True)
    kept = np.tensordot(shrunk(along, np.sqrt(variance)), patterns, 1)
    return kept + mean + _posterior_mean(rest - mean, covariance)


def _presence_kept(deviations: np.ndarray, noise: Noise) -> np.ndarray:
    """The share of each site's deviation in presence to keep, by how far its people agree on it.

    All sites are taken down to the lowest of many estimates, which even shrunk noise would lower.
    """
    scores = []
    for deviation, people, variance in zip(deviations, noise.people, noise.variances, strict=True):
        each = people[:, 0] + deviation[noise.sampled] / np.sqrt(variance * len(people))
        # The sum of the products of all pairs of people, and the sum of their squares.
        own = (each**2).sum(axis=1)
        agreement = (each.sum(axis=0) ** 2).sum() - own.sum()
        squares = (np.linalg.svdvals(each) ** 4).sum() - (own**2).sum()
        scores.append(max(agreement, 0) / np.sqrt(2 * abs(squares) + 1e-12))
    return shrunk(np.array(scores), 1.0) / np.maximum(scores, 1e-12)


def _posterior_mean(observed: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Shrink vectors, (size, count), with noise of the given covariance, towards 0.

    The prior is a mixture of normal distributions that differ by a factor, so that the few vectors
    with a large effect keep it. Its covariance and its weights are learnt from the vectors.
    """
    root, count = np.linalg.cholesky(covariance), observed.shape[1]
    white = np.linalg.inv(root) @ observed
    power, directions = np.linalg.eigh(white @ white.T / count)
    parts = directions.T @ white
    variances = 1 + np.outer(EFFECT_SIZES, np.maximum(power - 1, 0))
    fit = -(np.log(variances).sum(axis=1, keepdims=True) + (1 / variances) @ parts**2) / 2
    likelihood, prior = np.exp(fit - fit.max(axis=0)), np.ones(len(EFFECT_SIZES))
    for _ in range(EM_STEPS):
        prior *= likelihood @ (1 / (prior @ likelihood)) / count
    posterior = prior[:, None] * likelihood / (prior @ likelihood)
    return root @ directions @ (parts * ((1 - 1 / variances).T @ posterior))


def _covariance(people: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    """How one person's shares vary apart from the patterns, as a mean over edges."""
    rest = people - np.tensordot(_coordinates(people, patterns), patterns, 1)
    products = (rest @ rest.transpose(0, 2, 1)).sum(axis=0)
    return products / (len(people) - 1) / people.shape[2] + 1e-6 * np.eye(len(products))


def _coordinates(shares: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    """The least-squares multiples, (n, patterns), of the patterns in (n, 1 + KNOTS, edges)."""
    flat = patterns.reshape(len(patterns), shares[0].size)
    return shares.reshape(len(shares), -1) @ flat.T @ np.linalg.pinv(flat @ flat.T, 1e-10)
