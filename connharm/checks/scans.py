"""What can be wrong with single scans: bad weights, stray cells, copies and failures."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple, NoReturn

import numpy as np
import pandas as pd

from connharm.checks.failure import Failure
from connharm.checks.profiles import FEWEST_TO_COMPARE, Baseline, Profile, sampled
from connharm.cohort import is_triangle, to_edges, to_matrices
from connharm.design.columns import scan_name
from connharm.design.matrix import Design
from connharm.errors import DataError, itemized, quoted
from connharm.runtime.blocks import EdgeArray, joined, map_scan_blocks
from connharm.stats import ratio, robust_deviations
from connharm.weights import WeightKind
from connharm.wording import counted, number, percent

# Even directed tractography finds most edges from both ends.
LEAST_MUTUAL = 0.25
# Correlations that were saved with two decimals have about 2% of zeros.
MOST_ZEROS = 0.05
# FA is below 1 and mostly above this, whereas counts in any unit span orders of magnitude.
LEAST_USUAL_FRACTION = 0.1
# Copies agree this closely even if they were saved with five digits. Rescans differ by percents.
SAME_WEIGHTS = 1e-4
# With fewer different weights and fewer connections, two scans can be equal by chance.
FEWEST_VALUES, FEWEST_CONNECTIONS = 10, 100

# A failed scan passes one of these limits, relative to its site's median, and is also an outlier
# there, so that a site of babies and adults keeps both.
MOST_WEIGHT, LEAST_WEIGHT, LEAST_CONNECTIONS, LEAST_LIKENESS = 4, 1 / 3, 0.6, 0.5
OUTLYING = 3.5
TELLING_LIKENESS = 0.4
# Two batches, each with this share of a site's scans, may not be this many times apart.
BATCH_SHARE, BATCH_FACTOR = 0.35, 8
# A lesion spares some regions, even where it takes a hemisphere. A failure weakens them all.
SPARED_REGIONS, SPARED_WEIGHT, SPARED_CONNECTIONS = 0.45, 0.4, 0.8


def refuse_bad_weights(edges: EdgeArray, scans: pd.DataFrame, kind: WeightKind) -> NoReturn:
    """Stop and name the scans that hold a weight which their kind cannot have."""
    problems = []
    for row in range(len(edges)):
        weights = np.asarray(edges[row : row + 1])[0]
        if len(bad := np.flatnonzero(kind.impossible(weights))):
            problems.append(f"{scan_name(scans, row)}: {weights[bad[0]]} at edge {bad[0]}")
    raise DataError(itemized("These scans hold impossible weights:", problems, kind.rule))


def require_weights(edges: EdgeArray, scans: pd.DataFrame, kind: WeightKind) -> None:
    if not all(map_scan_blocks(kind.allows, edges)):
        refuse_bad_weights(edges, scans, kind)


def check_triangles(
    matrix: np.ndarray, where: str, labels: Sequence[str] | None = None
) -> Iterator[Failure]:
    """Fail if a matrix is a triangle but for a few cells, since averaging would halve it."""
    present = np.abs(matrix) > 0
    np.fill_diagonal(present, False)
    strays, triangle = sorted((np.tril(present), np.triu(present)), key=np.sum)
    if not 0 < strays.sum() < LEAST_MUTUAL * triangle.sum():
        return
    cells = [
        f"row {row + 1}, column {column + 1}"
        + (f" ({labels[row]!r} to {labels[column]!r})" if labels else "")
        + f": {matrix[row, column]:g}"
        for row, column in np.argwhere(strays)[:10]
    ]
    yield Failure(
        "triangle",
        itemized(
            f"{where} gives most edges on one side of the diagonal only, so averaging the two "
            "sides would halve them. It would be mirrored, but for "
            f"{counted(strays.sum(), 'cell')}:",
            cells,
        ),
        "Set these to 0, or save the whole symmetric matrix.",
    )


def check_amounts(edges: EdgeArray) -> Iterator[Failure]:
    """Fail if what is taken for streamline counts looks like FA."""
    some = np.asarray(edges[sampled(np.arange(len(edges)))])
    present = some[some > 0]
    # A whole table of features has no mask and no weak connections to lose.
    if present.size == some.size and not is_triangle(edges.shape[1]):
        return
    if not len(present) or (largest := present.max()) >= 1:
        return
    if (usual := np.quantile(present, 0.05)) > LEAST_USUAL_FRACTION:
        yield Failure(
            "kind",
            f"The weights are taken for amounts of streamlines, but nearly all lie between "
            f"{number(usual)} and {number(largest)}, as FA does. Low values would be dropped as "
            "weak connections.",
            "Say what they are, such as `kind='property'` for FA.",
        )


def check_zeros(edges: EdgeArray) -> Iterator[Failure]:
    """Fail if signed weights were thresholded. Edges that are 0 in all scans stay so anyway."""
    zeros = reduce(np.add, map_scan_blocks(_zeros_per_edge, edges))
    zeros = zeros[zeros < len(edges)]
    if len(zeros) and (share := zeros.mean() / len(edges)) > MOST_ZEROS:
        yield Failure(
            "zeros",
            f"{percent(share)} of the weights are exactly 0, as after thresholding. In signed "
            "weights a zero is a value, so harmonizing would turn these into connections.",
            "Harmonize the unthresholded matrices, and threshold them afterwards. Or write n/a in "
            "place of the zeros, which then stay missing.",
        )


def _zeros_per_edge(block: np.ndarray) -> np.ndarray:
    return np.count_nonzero(block == 0, axis=0)


class Traits(NamedTuple):
    """A few numbers per scan.

    Attributes
    ----------
    likeness
        How far its weight lies on the edges that are usually strong: 0 is chance, and 1 the most.
    fingerprint
        A sum of its weights that a change in any of them is likely to alter.
    """

    total: np.ndarray
    connections: np.ndarray
    likeness: np.ndarray
    fingerprint: np.ndarray

    @classmethod
    def of(cls, edges: EdgeArray, usual_ranks: np.ndarray) -> Traits:
        strength = (usual_ranks - usual_ranks.mean()) / max(np.ptp(usual_ranks) / 2, 1)
        probes = np.array([strength, np.random.default_rng(0).random(len(strength))])
        return cls(*joined(map_scan_blocks(partial(_traits, probes), edges)))


def _traits(probes: np.ndarray, block: np.ndarray) -> tuple[np.ndarray, ...]:
    total, (on_strong, fingerprint) = block.sum(axis=1), (block @ probe for probe in probes)
    likeness = np.nan_to_num(ratio(on_strong, total))
    return total, np.array([np.count_nonzero(scan) for scan in block != 0]), likeness, fingerprint


def check_duplicates(
    edges: EdgeArray, scans: pd.DataFrame, design: Design, traits: Traits, divisors: np.ndarray
) -> Iterator[Failure]:
    """Find the scans with the same weights, before each was divided by its ``divisors``."""
    sums = np.column_stack([traits.fingerprint, traits.total, traits.total * traits.likeness])
    sums *= divisors[:, None]
    order = np.argsort(sums[:, 0])
    order = order[traits.connections[order] >= FEWEST_VALUES]
    reach = np.searchsorted(sums[order, 0], sums[order, 0] * (1 + SAME_WEIGHTS), "right")
    original: dict[int, int] = {}
    for place in np.flatnonzero(reach > np.arange(len(order)) + 1):
        row, near = order[place], order[place + 1 : reach[place]]
        if row in original:
            continue
        is_close = (np.abs(sums[near] - sums[row]) <= SAME_WEIGHTS * sums[row, 1]).all(axis=1)
        for other in near[is_close & (traits.connections[near] == traits.connections[row])]:
            pair = np.asarray(edges[[row, other]]) * divisors[[row, other], None]
            # A row that is repeated with all its covariates was drawn twice, as by a bootstrap.
            is_resampled = scans.iloc[row].equals(scans.iloc[other])
            present = pair[0][pair[0] > 0]
            is_telling = len(present) >= FEWEST_CONNECTIONS or len(set(present)) >= FEWEST_VALUES
            if is_telling and not is_resampled and np.allclose(pair[0], pair[1], SAME_WEIGHTS, 0):
                original[other] = row
    if original:
        yield _copies(original, scans, design)


def _copies(original: dict[int, int], scans: pd.DataFrame, design: Design) -> Failure:
    copies = defaultdict(list)
    for row, first in original.items():
        copies[first].append(row)
    groups = sorted(sorted([first, *rows]) for first, rows in copies.items())
    lines = [
        " = ".join(f"{scan_name(scans, row)} ({design.sites[design.site[row]]!r})" for row in group)
        for group in groups
    ]
    sites = pd.Series([tuple(np.unique(design.site[group])) for group in groups]).value_counts()
    twice = [
        f"The sites {quoted(design.sites[code] for code in codes)} share {count} scans, so one "
        "may have been entered twice. "
        for codes, count in sites.items()
        if len(codes) > 1 and count > design.scans_per_site[list(codes)].min() / 2
    ]
    return Failure(
        "duplicates",
        itemized(f"{''.join(twice)}These scans have the same matrix:", lines),
        "Find out whose each is, and correct the file or leave the others out (`exclude`).",
    )


def check_batches(scans: pd.DataFrame, design: Design, traits: Traits) -> Iterator[Failure]:
    """Find the sites with so many odd scans that the median cannot say which are sound."""
    for site, rows in zip(design.sites, design.site_rows, strict=True):
        fewest = max(2, int(np.ceil(BATCH_SHARE * len(rows))))
        if len(rows) < 2 * fewest:
            continue
        ranked = rows[np.argsort(traits.total[rows])]
        steps = ratio(traits.total[ranked[1:]], traits.total[ranked[:-1]])
        cut = fewest + np.nan_to_num(steps[fewest - 1 : len(rows) - fewest], nan=np.inf).argmax()
        usual = np.quantile(traits.likeness[rows], 1 - BATCH_SHARE, method="higher")
        unlike = rows[traits.likeness[rows] < LEAST_LIKENESS * usual]
        if not steps[cut - 1] < BATCH_FACTOR:
            check, odd = "units", ranked[:cut]
            how = f"weigh at most {percent(1 / steps[cut - 1])} of the others"
        elif usual > TELLING_LIKENESS and len(unlike) >= fewest:
            check, odd, how = "node-order", unlike, "have other strong edges than the rest"
        else:
            continue
        names = quoted((scan_name(scans, row) for row in np.sort(odd)), most=50)
        yield Failure(
            check,
            f"Site {site!r} holds two kinds of scan. {len(odd)} of its {len(rows)} {how}: {names}.",
            "Make them all in the same way, name the two batches as two sites, or leave the wrong "
            "ones out (`exclude`).",
        )


def failed_scans(
    amounts: EdgeArray, design: Design, traits: Traits, divisors: np.ndarray
) -> dict[int, str]:
    """Why each scan that is far from the rest of its site looks like a failure, by position.

    Normalising by ``divisors`` mends a scan that is too large, but only hides a faint one.
    """
    if amounts.shape[1] < FEWEST_VALUES:
        return {}
    tiny = np.finfo(float).tiny
    logs = np.log(np.maximum(np.column_stack([*traits[:3], traits.total * divisors]), tiny))
    # Where weights hardly favour some edges, as those of FA, no scan can be unlike the rest.
    logs[:, 2] *= np.median(traits.likeness) > TELLING_LIKENESS
    offsets, deviations = robust_deviations(logs, design.site)
    is_judged = design.scans_per_site[design.site, None] >= FEWEST_TO_COMPARE
    with np.errstate(over="ignore"):
        relative = np.exp(offsets)
    weight, connections, likeness, as_read = np.where(
        is_judged & (abs(deviations) > OUTLYING), relative, 1
    ).T
    is_faint = (np.minimum(weight, as_read) < LEAST_WEIGHT) | (connections < LEAST_CONNECTIONS)
    for site in np.unique(design.site[is_faint]):
        rows = np.flatnonzero(is_faint & (design.site == site))
        is_faint[rows] = ~_are_lesioned(amounts, divisors, rows, design.site_rows[site])
    reasons = {}
    for row in np.flatnonzero(is_faint | (weight > MOST_WEIGHT) | (likeness < LEAST_LIKENESS)):
        if is_faint[row] or weight[row] > MOST_WEIGHT:
            reasons[int(row)] = _against_usual(*relative[row, [3 if as_read[row] < 1 else 0, 1]])
        else:
            reasons[int(row)] = "its strong edges are not the usual ones, as in another node order"
    return reasons


def _are_lesioned(
    amounts: EdgeArray, divisors: np.ndarray, rows: np.ndarray, site: np.ndarray
) -> np.ndarray:
    """Whether each scan is nearly as usual among the regions in which it has lost least."""
    if not is_triangle(amounts.shape[1]):
        return np.zeros(len(rows), bool)
    usual = np.asarray(amounts[sampled(site)]) * divisors[sampled(site), None]
    usual_degrees = to_matrices((usual > 0).mean(axis=0)).sum(axis=0)
    lesioned = []
    for row in rows:
        scan = np.asarray(amounts[[row]]) * divisors[row]
        kept = np.nan_to_num(ratio(to_matrices(scan[0] > 0).sum(axis=0), usual_degrees))
        is_spared = kept >= np.quantile(kept, 1 - SPARED_REGIONS, method="higher")
        ours, theirs = (each[:, to_edges(np.outer(is_spared, is_spared))] for each in (scan, usual))
        lesioned.append(
            ours.sum() > SPARED_WEIGHT * np.median(theirs.sum(axis=1))
            and (ours > 0).sum() > SPARED_CONNECTIONS * np.median((theirs > 0).sum(axis=1))
        )
    return np.array(lesioned)


def _against_usual(weight: float, connections: float) -> str:
    size = f"{number(weight, 2)} times" if weight > 2 else f"{percent(weight)} of"
    return f"{size} its site's usual weight, and {percent(connections)} of its connections"


def lone_failures(
    profiles: Sequence[Profile], design: Design, traits: Traits, baseline: Baseline
) -> dict[int, str]:
    """As `failed_scans`, where a site brings too few scans, but the model knows its usual ones.

    The model cannot tell which regions are spared, so a scan must lose more than a lesion takes.
    """
    reasons = {}
    for profile in profiles:
        usual = baseline.magnitudes.get(profile.site)
        if usual is not None and profile.scans < FEWEST_TO_COMPARE:
            for row in design.site_rows[design.sites.index(profile.site)]:
                weight = traits.total[row] / usual.total
                connections = traits.connections[row] / len(profile.ranks) / usual.density
                if max(weight, ratio(1, min(weight, connections))) > MOST_WEIGHT or not weight:
                    reasons[int(row)] = _against_usual(weight, connections)
    return reasons
