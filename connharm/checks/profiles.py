"""What each site's connectomes look like, and whether the sites can be pooled by that.

Scanners, pipelines and ages change weights a good deal, but not which edges are strong, nor the
order of magnitude. In six clean cohorts, two sites' mean matrices never had a rank correlation
under 0.70, nor totals more than threefold apart.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from connharm.checks.failure import Failure
from connharm.cohort import is_triangle, node_count, to_edges, to_matrices
from connharm.design.matrix import Design
from connharm.errors import itemized, quoted
from connharm.runtime.blocks import EdgeArray
from connharm.runtime.parallel import map_tasks
from connharm.stats import correlations, ranks, ratio
from connharm.weights import WeightKind
from connharm.wording import fixed, number

logger = logging.getLogger(__name__)

SAMPLED_SCANS = 16
# The strongest half of all possible edges, the strongest quarter, and so on.
STRONGEST_SHARES = 0.5 ** np.arange(1, 8)
RANK_STEPS = 16

LEAST_AGREEMENT, GOOD_AGREEMENT = 0.5, 0.9
LEAST_AMONG_PRESENT = 0.2
# With fewer edges, chance alone can make two sites disagree.
FEWEST_EDGES = 45
# The mean of this many functional scans is about half signal and half noise.
NOISY_SCANS = 3
# Asymmetries are opposite if they correlate below minus the first, and the second over √edges.
MIRRORED, MIRRORED_BY_CHANCE = 0.2, 6
# Another order fits if it divides a site's disagreement with the others by this much.
BETTER_FIT = 1.5
# Tracking ten times as many streamlines is a site effect like any other.
MOST_FACTOR = 30
# A saved model's correction is fixed, so its own sites must stay near what it knows of them. It
# takes this many scans to tell such a change from a failed scan.
MOST_DRIFT, FEWEST_TO_COMPARE = 4, 3
# A square root halves the range of the log weights, and a logarithm leaves a quarter or less.
LEAST_RANGE = 0.4

BINARY = "is binary"
_SHARES = " If one can only give shares of its total, give every site those (`normalize='total'`)."
THE_MODEL = "the model's scans"


class Magnitude(NamedTuple):
    """How large the weights of a site's typical scan are.

    Attributes
    ----------
    quantiles
        The least weight within each of ``STRONGEST_SHARES``.
    form
        What was visibly done to every scan, in words, or the empty text.
    """

    total: float
    density: float
    quantiles: Sequence[float]
    form: str


@dataclass(frozen=True)
class Profile:
    """A site's typical scan. ``ranks`` order its edges, and are all equal if that is chance."""

    site: str
    scans: int
    ranks: np.ndarray
    magnitude: Magnitude
    kind: WeightKind

    @property
    def least_agreement(self) -> float:
        """One functional scan is mostly noise, and other signed values need share no pattern."""
        if not self.kind.is_signed:
            return LEAST_AGREEMENT
        steadiness = self.scans / (self.scans + NOISY_SCANS)
        return LEAST_AGREEMENT * steadiness if self.kind.is_correlation else -np.inf


@dataclass(frozen=True)
class Baseline:
    """The little that a model keeps of its sites' profiles, in order to check later scans.

    Attributes
    ----------
    ranks
        Each edge's place in the pool, in ``RANK_STEPS`` steps.
    magnitudes
        By site. A file of format 1 has none.
    unlike
        The sites that were fitted although they did not resemble the pool.
    """

    ranks: np.ndarray
    magnitudes: Mapping[str, Magnitude]
    unlike: Sequence[str] = ()

    @classmethod
    def of(cls, profiles: Sequence[Profile]) -> Baseline:
        pool = _ranks(np.sum([profile.ranks for profile in _majority(profiles)], axis=0))
        steps = (RANK_STEPS * (pool - 1) / len(pool)).astype(np.uint8)
        return cls(steps, {}).with_sites(profiles)

    def with_sites(self, profiles: Sequence[Profile]) -> Baseline:
        unlike = [p.site for p in profiles if _disorder(p, self.ranks, ()) is not None]
        magnitudes = {profile.site: _rounded(profile.magnitude) for profile in profiles}
        return replace(
            self, magnitudes={**self.magnitudes, **magnitudes}, unlike=[*self.unlike, *unlike]
        )


def sampled(rows: np.ndarray) -> np.ndarray:
    """Enough of a site's scans to show what is typical of it."""
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), SAMPLED_SCANS)).astype(int)]


def profiles_of(edges: EdgeArray, design: Design, kind: WeightKind) -> list[Profile]:
    sites = [pair for pair in zip(design.sites, design.site_rows, strict=True) if len(pair[1])]
    return list(map_tasks(partial(_profile, edges, kind), sites))


def _profile(edges: EdgeArray, kind: WeightKind, site_and_rows: tuple[str, np.ndarray]) -> Profile:
    site, rows = site_and_rows
    values = np.asarray(edges[sampled(rows)])
    weights = kind.sizes(values)
    ordered, totals = np.sort(weights), weights.sum(axis=1)
    densities = (weights > 0).mean(axis=1)
    places = -np.ceil(STRONGEST_SHARES * weights.shape[1]).astype(int)
    magnitude = Magnitude(
        float(np.median(totals)),
        float(np.median(densities)),
        np.median(ordered[:, places], axis=0).tolist(),
        _form(totals, ordered[:, -1], densities * weights.shape[1]),
    )
    if kind.is_signed:
        # Among its own scan's values, a missing one counts as middling.
        gaps = np.ma.masked_invalid(values)
        shapes = (gaps - gaps.mean(axis=1, keepdims=True)).filled(0)
    else:
        shapes = np.sqrt(np.nan_to_num(ratio(weights, totals[:, None])))
    mean = shapes.mean(axis=0)
    is_noise = len(shapes) > 1 and mean.var() < 2 * shapes.var(axis=0, ddof=1).mean() / len(shapes)
    return Profile(site, len(rows), _ranks(mean * (not is_noise)), magnitude, kind)


def _form(totals: np.ndarray, largest: np.ndarray, connections: np.ndarray) -> str:
    if np.allclose(totals, largest * connections, atol=0):
        return BINARY
    # Either triangle, or the whole matrix, as shares or as percentages.
    if len(totals) > 1 and any(np.allclose(totals, whole, 1e-3) for whole in (0.5, 1, 50, 100)):
        return "has a fixed sum"
    return "is divided by its largest weight" if len(totals) > 1 and (largest == 1).all() else ""


def _rounded(magnitude: Magnitude) -> Magnitude:
    """To two digits, since a median is some one person's value."""
    total, density, *quantiles = (
        float(f"{value:.2g}") for value in (*magnitude[:2], *magnitude.quantiles)
    )
    return Magnitude(total, density, quantiles, magnitude.form)


def check_node_order(
    profiles: Sequence[Profile], baseline: Baseline | None, labels: Sequence[str]
) -> Iterator[Failure]:
    """Find the sites whose strong edges are not those of most sites, or of the model."""
    majority = {} if baseline else {profile.site: profile for profile in _majority(profiles)}
    pool = sum(profile.ranks for profile in majority.values())
    problems = []
    for profile in sorted(profiles, key=lambda profile: profile.scans):
        others = [site for site in majority if site != profile.site]
        if baseline and profile.site not in baseline.unlike:
            expected, whose = baseline.ranks, THE_MODEL
        elif others:
            expected, whose = pool - profile.ranks * (profile.site in majority), quoted(others, 3)
        else:
            continue
        if seen := _disorder(profile, expected, labels):
            problems.append(f"{profile.site!r}: with {whose}, {seen}")
            if majority.pop(profile.site, None):
                pool = pool - profile.ranks
    if problems:
        yield Failure(
            "node-order",
            itemized("These sites seem to have another node order, or another atlas:", problems),
            "Write their matrices in the others' order, or with node labels, by which they are "
            "then aligned.",
        )


def _majority(profiles: Sequence[Profile]) -> list[Profile]:
    """The sites that agree with the one that most agree with."""
    step = max(1, len(profiles[0].ranks) // 20_000)
    some = np.array([profile.ranks[::step] for profile in profiles])
    with np.errstate(invalid="ignore", divide="ignore"):
        agree = np.atleast_2d(np.corrcoef(some)) >= min(p.least_agreement for p in profiles)
    np.fill_diagonal(agree, True)
    centre = np.argmax(agree @ _votes([profile.scans for profile in profiles]))
    return [profile for profile, agrees in zip(profiles, agree[centre], strict=True) if agrees]


def _votes(scans: Sequence[int]) -> np.ndarray:
    """Each site makes its own mistakes, so each has one vote. Size only breaks ties."""
    return 1 + np.array(scans) / (sum(scans) + 1)


def _disorder(profile: Profile, expected: np.ndarray, labels: Sequence[str]) -> str | None:
    """Say how a site's ranks fail to match, and which common order explains it. None if they do."""
    found, least = profile.ranks, profile.least_agreement
    if len(found) < FEWEST_EDGES or not np.ptp(found) or not np.ptp(expected):
        return None
    expected = _ranks(expected)
    # Absent edges tie, so a sparse site is judged by the most that its ties allow.
    most = _correlation(np.sort(found), np.sort(expected))
    given = _correlation(found, expected) / most
    seen = f"its mean matrix has a rank correlation of {fixed(given)}"
    if given < GOOD_AGREEMENT and is_triangle(len(found)):
        fits = (
            (_correlation(found, _reordered(expected, order)) / most, name)
            for name, order in _common_orders(node_count(len(found)), labels)
        )
        best, name = max(fits, key=lambda fit: fit[0])
        if best >= LEAST_AGREEMENT and 1 - given > BETTER_FIT * (1 - best):
            return f"{seen}, but of {fixed(best)} if {name}"
    if given < least:
        return f"{seen}, where sites usually reach 0.7"
    if profile.kind.is_signed and least < 0.8 * LEAST_AGREEMENT:
        return None  # The signs that follow are too faint for noisy scans.
    # Weights that were masked before they came here agree on their zeros, whatever their order.
    inside = expected > expected.min()
    among = correlations(found[inside, None], expected[inside, None])[0]
    if inside.sum() >= FEWEST_EDGES and among < LEAST_AMONG_PRESENT:
        return f"{seen}, but only of {fixed(among)} over the edges that are present"
    limit = max(MIRRORED, MIRRORED_BY_CHANCE / np.sqrt(len(found)))
    if (shared := _shared_asymmetry(found, expected)) < -limit:
        return (
            f"its differences between the hemispheres have a correlation of {fixed(shared)}, as if "
            "left and right were swapped"
        )
    return None


def _ranks(values: np.ndarray) -> np.ndarray:
    return ranks(values[:, None])[:, 0]


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return np.nan_to_num(correlations(first[:, None], second[:, None])[0])


def _reordered(edges: np.ndarray, order: np.ndarray) -> np.ndarray:
    return to_edges(to_matrices(edges)[np.ix_(order, order)])


def _shared_asymmetry(found: np.ndarray, expected: np.ndarray) -> float:
    """A brain resembles its mirror image, so only its asymmetries can show a swap.

    The hemispheres may fill a half of the nodes each, or take turns.
    """
    if not is_triangle(len(found)) or (count := node_count(len(found))) % 2:
        return 0
    return min(
        _correlation(found - _reordered(found, mirror), expected - _reordered(expected, mirror))
        for mirror in (np.roll(np.arange(count), count // 2), np.arange(count) ^ 1)
    )


def _common_orders(count: int, labels: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
    """The orders that tools give to nodes, each with what it would mean for a site."""
    nodes = np.arange(count)
    yield "its nodes are in reverse order", nodes[::-1]
    orders = [
        ("sorted as text (1, 10, 11, …, 2)", np.argsort((nodes + 1).astype(str))),
        ("sorted as text (0, 1, 10, 11, …, 2)", np.argsort(nodes.astype(str))),
        ("shifted by one", np.roll(nodes, 1)),
    ]
    if len(labels) == count:
        orders.append(("sorted by name", np.argsort(np.array(labels))))
    if count % 2 == 0:
        orders.append(("interleaved left and right", nodes.reshape(2, -1).T.ravel()))
    for text, order in orders:
        yield f"its nodes are {text}", order
        yield f"the others' nodes are {text}, and its own are not", np.argsort(order)


def check_units(
    profiles: Sequence[Profile], baseline: Baseline | None, kind: WeightKind
) -> Iterator[Failure]:
    """Find the sites whose weights are another quantity than most sites', or than the model's."""
    if baseline is None:
        known = {profile.site: profile.magnitude for profile in profiles}
        votes = _votes([profile.scans for profile in profiles])
    else:
        known, votes = dict(baseline.magnitudes), np.ones(len(baseline.magnitudes))
    if not known:
        logger.info("The model's file records no totals, so the weights' units cannot be checked.")
        return
    usual, problems = _usual_site(known, votes), []
    for profile in profiles:
        peer = profile.site if baseline and profile.site in known else usual
        # One scan cannot show that all of its site's have one sum.
        ours = profile.magnitude if profile.scans > 1 else _like(profile.magnitude, known[peer])
        has_drifted = baseline and peer == profile.site and profile.scans >= FEWEST_TO_COMPARE
        factor = MOST_DRIFT if has_drifted else MOST_FACTOR
        whose = THE_MODEL if baseline else f"those of {peer!r}"
        if seen := _other_units(ours, known[peer], whose, kind, factor):
            problems.append(f"{profile.site!r}: {seen}")
    if problems:
        yield Failure(
            "units",
            itemized("These sites' weights seem to be in other units:", problems),
            "Ask each site for the same measure in the same unit, neither normalised nor "
            "transformed." + _SHARES * (kind.is_amount and baseline is None),
        )


def _like(magnitude: Magnitude, other: Magnitude) -> Magnitude:
    return magnitude._replace(form=magnitude.form or other.form * (other.form != BINARY))


def _usual_site(magnitudes: Mapping[str, Magnitude], votes: np.ndarray) -> str:
    """The site of the middle total, among those with untouched weights if there are any."""
    is_plain = np.array([not magnitude.form for magnitude in magnitudes.values()])
    votes = votes * is_plain if is_plain.any() else votes
    order = np.argsort([magnitude.total for magnitude in magnitudes.values()])
    # Of two equal halves, the larger weights are the likelier to be as they were counted.
    return list(magnitudes)[order[np.argmax(votes[order].cumsum() > votes.sum() / 2)]]


def _other_units(
    ours: Magnitude, theirs: Magnitude, whose: str, kind: WeightKind, factor: float
) -> str | None:
    totals = f"A typical scan totals {number(ours.total)}, against {number(theirs.total)}"
    if ours.form != theirs.form:
        if ours.form:
            return f"each scan {ours.form}, unlike {whose}. {totals}"
        return f"each of {whose} {theirs.form}, and its own do not. {totals}"
    # Near its weakest edges, a site's weights say more of its threshold than of its units.
    both = np.array([ours.quantiles, theirs.quantiles])
    both = both[:, (both > 0).all(axis=0)][:, 1:]
    if kind.is_amount and both.shape[1] > 2 and ours.form != BINARY:
        ranges = both[:, -1] / both[:, 0]
        if ranges.max() > 2 and np.log(ranges).min() < LEAST_RANGE * np.log(ranges).max():
            whose_logs = "it" if ranges.argmin() == 0 else "they"
            return (
                f"its strong edges weigh {number(ranges[0])} times its middling ones, against "
                f"{number(ranges[1])} in {whose}, as if {whose_logs} held logarithms. {totals}"
            )
    # In a table, one feature can make up the total, and be missing.
    sizes = (ours.total, theirs.total) if kind.is_amount or not both.size else both[:, 0]
    if max(sizes) > factor * min(sizes):
        return f"its weights are of another size than {whose}. {totals}"
    return None
