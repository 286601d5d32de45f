"""Site effects on each edge and on their covariance, and the edges' associations with age."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special
from sklearn.utils.extmath import randomized_svd

from connharm.errors import quoted
from connharm.evaluation.splits import Sample, spread_over_sites
from connharm.evaluation.study import MORE_PEOPLE, Rows, Study, inside, labelled, note, skipped
from connharm.results.table import UNHARMONIZED
from connharm.stats import (
    SIGNIFICANCE,
    basis,
    brown_forsythe,
    correlations,
    false_discovery_rates,
    group_sums,
    indicators,
    kruskal,
    partial_spearman,
    ratio,
    residuals,
    squares,
    standardised,
    within_groups,
)
from connharm.thresholding import TIE_DIGITS
from connharm.weights import WeightKind

TESTS = {"kruskal": ("h", kruskal), "brown_forsythe": ("f", brown_forsythe)}
SHUFFLES = 99
SHUFFLES_AT_ONCE = 20
MOST_COMPONENTS = 10
FEWEST_TO_PROJECT = 3

AGE_CHECK = "age associations"
FEWEST_FOR_AGE = 10
CURVE_POINTS = 60


def check_edges(study: Study, method: str, people: Sample) -> Rows:
    """Test each edge's residuals for site effects on location and spread, then their covariance."""
    people = people[people.comparable()]
    if not len(people):
        text = "They need two sites with three people each."
        return skipped("site effects on edges and covariance", text, MORE_PEOPLE)
    columns = study.tested_edges
    left = residuals(
        study.harmonized(method).weights(people.row, columns), basis(people.adjustments)
    )
    # People alike in weight and covariates, as many with a zero are, must tie despite rounding.
    rounded = standardised(left).round(TIE_DIGITS)
    edges, counts = study.edge_labels(columns), []
    for name, (letter, test) in TESTS.items():
        statistic, p = test(rounded, people.site)
        q = false_discovery_rates(p)
        edges = edges.assign(**{f"{name}_{letter}": statistic, f"{name}_p": p, f"{name}_q": q})
        counts.append(
            {
                "test": name,
                "people": len(people),
                "edges": np.isfinite(p).sum(),
                "significant_p": (p < SIGNIFICANCE).sum(),
                "significant_q": (q < SIGNIFICANCE).sum(),
            }
        )
    return [
        ("edgeeffects", edges),
        ("edgetests", pd.DataFrame(counts)),
        *_check_covariance(left, people, study.random("covariance")),
    ]


def _check_covariance(values: np.ndarray, people: Sample, random: np.random.Generator) -> Rows:
    """Compare the sites' covariances of ``values``, (people, edges), of which each has three."""
    centred = within_groups(values, people.site)
    if not centred.any():
        return skipped("covariance", "No edge varies within the sites.")
    products = centred @ centred.T
    shuffles = [random.permutation(people.site) for _ in range(SHUFFLES)]
    distances, *shuffled = frobenius_distances(products, [people.site, *shuffles])
    names = [site for site, _ in people.occupied()]
    scale = np.linalg.norm(products) / (len(people) - len(names))
    pairs = pd.DataFrame(combinations(names, 2), columns=["site_a", "site_b"]).assign(
        frobenius=distances,
        relative=distances / scale,
        relative_floor=np.mean(shuffled, axis=0) / scale,
        p=(1 + (np.array(shuffled) >= distances).sum(axis=0)) / (1 + SHUFFLES),
    )
    smallest = min(len(rows) for _, rows in people.occupied())
    scores = leading_components(centred, min(MOST_COMPONENTS, smallest // 2))
    return [("covariance", pairs), ("boxm", pd.DataFrame([box_m(scores, people.site)]))]


def frobenius_distances(products: np.ndarray, groupings: list[np.ndarray]) -> Iterator[np.ndarray]:
    """For each grouping of the rows, the distances between its groups' covariance matrices.

    ``products`` holds the products of every two rows, which spares forming edges × edges matrices.
    """
    squared = products**2
    for start in range(0, len(groupings), SHUFFLES_AT_ONCE):
        members = [indicators(groups) for groups in groupings[start : start + SHUFFLES_AT_ONCE]]
        sums = (np.hsplit(x @ np.hstack(members), len(members)) for x in (products, squared))
        yield from map(_distances, members, *sums, strict=False)


def _distances(members: np.ndarray, sums: np.ndarray, sums_of_squares: np.ndarray) -> np.ndarray:
    """From each row's sums of products with each group, and of their squares, (rows, groups)."""
    sizes = members.sum(axis=0)
    # The squared norm of a block of products, once each side is centred on its group's mean.
    one_side = members.T @ sums**2 / sizes
    both_sides = (members.T @ sums) ** 2 / np.outer(sizes, sizes)
    inner = members.T @ sums_of_squares - one_side - one_side.T + both_sides
    inner /= np.outer(sizes - 1, sizes - 1)
    first, second = np.triu_indices(len(sizes), 1)
    own = inner.diagonal()
    return np.sqrt(np.maximum(own[first] + own[second] - 2 * inner[first, second], 0))


def leading_components(centred: np.ndarray, most: int) -> np.ndarray:
    """The rows' scores on the leading principal components that have any variance."""
    axes, sizes, _ = randomized_svd(centred, min(most, *centred.shape), random_state=0)
    return (axes * sizes)[:, sizes > 1e-8 * sizes[0]]


def box_m(values: np.ndarray, groups: np.ndarray) -> dict[str, float]:
    """Box's test that the groups share one covariance, with his chi-squared approximation."""
    width, parts = values.shape[1], [values[groups == group] for group in np.unique(groups)]
    freedom = np.array([len(part) - 1 for part in parts])
    own = np.array([np.atleast_2d(np.cov(part.T)) for part in parts])
    pooled = np.average(own, axis=0, weights=freedom)
    m = freedom @ (np.linalg.slogdet(pooled)[1] - np.linalg.slogdet(own)[1])
    correction = ((1 / freedom).sum() - 1 / freedom.sum()) * (2 * width**2 + 3 * width - 1)
    chi2 = m * (1 - correction / (6 * (width + 1) * (len(parts) - 1)))
    df = width * (width + 1) * (len(parts) - 1) // 2
    sizes = {"people": len(values), "sites": len(parts), "components": width}
    return {**sizes, "m": m, "chi2": chi2, "df": df, "p": special.chdtrc(df, chi2)}


def site_means(study: Study, method: str, people: Sample) -> Rows:
    """Each site's mean weights, and their MA values against the mean of the other sites."""
    sites, codes = np.unique(people.site, return_inverse=True)
    sums = partial(_site_sums, study.mask, len(sites), people.kind)
    means = ratio(*np.asarray(sum(study.harmonized(method).blocks(sums, people.row, codes))))
    edges, results = study.edge_labels(np.flatnonzero(study.mask)), []
    most = study.budget.mean_matrices(len(edges))
    for index, (site, _) in enumerate(people.occupied()[:most]):
        others = np.delete(means, index, axis=0)
        own, rest = means[index], ratio(np.nansum(others, axis=0), (~np.isnan(others)).sum(axis=0))
        if not people.kind.is_signed:
            own, rest = (np.log2(np.where(x > 0, x, np.nan)) for x in (own, rest))
        rows = edges.assign(site=site, mean=means[index], a=(own + rest) / 2, m=own - rest)
        results.append(("sitemeans", rows))
    if len(means) > most:
        text = f"They are tabled for the {most} largest sites."
        results += note("mean matrices", "restricted", text, study.budget.remedy)
    return results


def _site_sums(
    mask: np.ndarray,
    sites: int,
    kind: WeightKind,
    raw: np.ndarray,
    harmonized: np.ndarray,
    site: np.ndarray,
) -> np.ndarray:
    """Each site's sum of each edge, and its number of values. An amount's zeros are values."""
    weights = inside(mask, harmonized)
    parts = np.nan_to_num(weights), (kind.present(weights) | kind.is_amount) * 1.0
    return np.array([group_sums(part, site, count=sites) for part in parts])


def project_scans(study: Study, method: str) -> Rows:
    """Place the scans on their first two principal components."""
    sample = study.sample
    if len(sample) < FEWEST_TO_PROJECT:
        return skipped("projection", "It needs three scans.", MORE_PEOPLE)
    shown = spread_over_sites(sample, study.budget.people, study.random("shown"))
    weights = study.harmonized(method).weights(shown.row, study.tested_edges)
    values = standardised(sample.kind.evened(weights))
    found = leading_components(values, 2)
    scores = np.pad(found, [(0, 0), (0, 2 - found.shape[1])])
    shares = ratio(squares(scores), squares(values).sum())
    rows = pd.DataFrame(scores, columns=["pc1", "pc2"]).assign(
        scan_id=shown.scan, site=shown.site_names, pc1_share=shares[0], pc2_share=shares[1]
    )
    results = [("projection", rows)]
    if len(shown) < len(sample):
        text = f"It shows {len(shown)} of the {len(sample)} scans, drawn evenly from the sites."
        results += note("projection", "sampled", text, study.budget.remedy)
    return results


class _Associations(NamedTuple):
    """Each edge's correlation with age and its p-value, among so many people."""

    rho: np.ndarray
    p: np.ndarray
    people: int

    @property
    def direction(self) -> np.ndarray:
        """1 or -1 where the correlation is significant, else 0."""
        return np.where(self.p < SIGNIFICANCE, np.sign(self.rho), 0)


def check_age(study: Study, people: Sample) -> Rows:
    """Whether each method keeps the edges' correlations with age, within and across sites."""
    everywhere = [site for site, _ in people.occupied()]
    people = people[~np.isnan(people.age)]
    sites = {
        site: rows
        for site, rows in people.occupied()
        if len(rows) >= FEWEST_FOR_AGE and np.ptp(people.age[rows]) > 0
    }
    needs = f"{FEWEST_FOR_AGE} people whose ages are known and differ"
    if not sites:
        return skipped(AGE_CHECK, f"They need a site with {needs}.", "Give a column 'age'.")
    results = []
    if lacking := [site for site in everywhere if site not in sites]:
        text = f"These sites lack {needs}, and are left out: {quoted(lacking)}."
        results += note(AGE_CHECK, "restricted", text, MORE_PEOPLE)
    columns = study.tested_edges
    edges, pooled = study.edge_labels(columns), np.concatenate([*sites.values()])
    for method in study.methods:
        weights = study.harmonized(method).weights(people.row, columns, people.site)
        within = {site: _associations(weights[rows], people[rows]) for site, rows in sites.items()}
        if method == UNHARMONIZED:
            before = within
        for site, found in within.items():
            tables = _agreement(found, before[site], edges)
            results += labelled(tables, method=method, scope="within", site=site)
        if len(sites) > 1:
            found = _associations(weights[pooled], people[pooled])
            tables = [*_agreement(found, _combined(before), edges), _age_distances(within, before)]
            results += labelled(tables, method=method, scope="across")
    return results


def _associations(weights: np.ndarray, people: Sample) -> _Associations:
    found = partial_spearman(
        weights, people.age, np.hstack([indicators(people.sex), people.timing])
    )
    return _Associations(found.rho, found.p, len(people))


def _combined(within: dict[str, _Associations]) -> _Associations:
    """The sites' correlations, averaged on Fisher's scale: no site effect can reach these."""
    z = np.arctanh(np.clip([found.rho for found in within.values()], -0.999, 0.999))
    people = np.array([found.people for found in within.values()])
    # Each site spends three degrees of freedom on the correlation, and one on sex.
    precision = (people - 4)[:, None] * ~np.isnan(z)
    mean = ratio((precision * np.nan_to_num(z)).sum(axis=0), precision.sum(axis=0))
    p = 2 * special.ndtr(-np.abs(mean) * np.sqrt(precision.sum(axis=0)))
    return _Associations(np.tanh(mean), p, people.sum())


def _agreement(found: _Associations, reference: _Associations, edges: pd.DataFrame) -> Rows:
    expected, kept = reference.direction, found.direction == reference.direction
    groups = {"tpr_positive": expected > 0, "tpr_negative": expected < 0, "tpr": expected != 0}
    both = ~np.isnan(found.rho + reference.rho)
    pair = found.rho[both, None], reference.rho[both, None]
    row = {
        "people": found.people,
        "positive": (expected > 0).sum(),
        "negative": (expected < 0).sum(),
        **{name: float(ratio(kept[own].sum(), own.sum())) for name, own in groups.items()},
        "significant": np.count_nonzero(found.direction),
        "agreement": correlations(*pair)[0] if both.any() else np.nan,
    }
    return [
        ("ageedges", edges.assign(rho=found.rho, p=found.p, change=found.rho - reference.rho)),
        ("age", pd.DataFrame([row])),
        ("agecat", concordance_at_the_top(found.rho, reference.rho)),
    ]


def concordance_at_the_top(rho: np.ndarray, reference: np.ndarray) -> pd.DataFrame:
    """The overlap of the K strongest correlations, over the edges that have a reference."""
    known = ~np.isnan(reference)
    count = int(known.sum())
    places = [np.argsort(np.argsort(-np.abs(r[known]), kind="stable")) for r in (rho, reference)]
    shared = np.bincount(np.maximum(*places), minlength=count).cumsum()
    spread = [space(1, max(count, 1), CURVE_POINTS // 2) for space in (np.geomspace, np.linspace)]
    top = np.unique(np.round(spread).astype(int))[:count]
    return pd.DataFrame({"top": top, "concordance": shared[top - 1] / top, "chance": top / count})


def _age_distances(
    within: dict[str, _Associations], before: dict[str, _Associations]
) -> tuple[str, pd.DataFrame]:
    pairs = list(combinations(within, 2))
    # Each edge stands twice in a symmetric matrix.
    now, then = (
        np.sqrt([2 * np.nansum((found[a].rho - found[b].rho) ** 2) for a, b in pairs])
        for found in (within, before)
    )
    rows = pd.DataFrame(pairs, columns=["site_a", "site_b"])
    return "agedistance", rows.assign(frobenius=now, change=now - then)
