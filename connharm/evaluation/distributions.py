"""Whether edges follow the distributions that the published methods assume."""

import numpy as np
import pandas as pd
from scipy import special

from connharm.errors import quoted
from connharm.evaluation.splits import Sample
from connharm.evaluation.study import MORE_PEOPLE, Rows, Study, note, skipped
from connharm.results.schema import DISTRIBUTIONS
from connharm.results.table import UNHARMONIZED
from connharm.runtime.blocks import select
from connharm.stats import SIGNIFICANCE, false_discovery_rates, ratio
from connharm.thresholding import consistency_ranks

CHECK = "distributions"
FEWEST_WEIGHTS = 8
NEWTON_STEPS = 4
BANDS = np.arange(1, 11) / 10


def check_distributions(study: Study, people: Sample) -> Rows:
    """Fit each site's kept edges, before harmonization."""
    if people.kind.is_signed:
        return skipped(CHECK, "Log-normal and gamma distributions cannot hold signed weights.")
    columns = study.tested_edges
    weights = study.harmonized(UNHARMONIZED).as_written(people.row, columns)
    labels, results, lacking = study.edge_labels(columns), [], []
    for site, rows in people.occupied():
        fits = fit_distributions(weights[rows])
        if len(fits):
            results.append(("distributionedges", fits.join(labels).assign(site=site)))
            results.append(("distributions", _summary(fits).assign(site=site)))
        else:
            lacking.append(site)
    if lacking:
        text = f"Left out, since no edge is present in {FEWEST_WEIGHTS} people: {quoted(lacking)}."
        results += note(CHECK, "restricted" if results else "skipped", text, MORE_PEOPLE)
    return results


def check_consistency_bands(study: Study, people: Sample) -> Rows:
    """Fit these people's edges, inside the mask or not, in bands of the mask's consistency."""
    cohort, results = study.cohort, []
    if people.kind.is_signed:
        return []
    columns = study.sampled_edges(np.ones(cohort.edges.shape[1], dtype=bool))
    weights = np.asarray(cohort.edges[people.row][:, columns])
    amounts = select(cohort.amounts, study.mask_scans(), None)
    ranks = consistency_ranks(amounts, study.threshold.rule)
    band_of = BANDS[np.digitize(ranks[columns], (BANDS[:-1] * len(ranks)).round())]
    for site, rows in people.occupied():
        fits = fit_distributions(weights[rows])
        for band, edges in fits.groupby(band_of[fits.index]):
            summary = _summary(edges).assign(site=site, consistency=band)
            results.append(("distributionlevels", summary))
    if len(columns) < cohort.edges.shape[1]:
        text = f"The consistency levels use {len(columns)} of all possible edges, drawn at random."
        results += note(CHECK, "sampled", text)
    return results


def fit_distributions(weights: np.ndarray) -> pd.DataFrame:
    """Kolmogorov-Smirnov distances and their q-values, for each column that has enough weights.

    Zeros are left out, since two of the three distributions cannot hold them.
    """
    ordered = np.sort(weights.T, axis=1)
    lowest = np.where(ordered > 0, ordered, np.inf).min(axis=1)
    usable = ((ordered > 0).sum(axis=1) >= FEWEST_WEIGHTS) & (ordered[:, -1] > lowest * 1.0001)
    ordered = ordered[usable]
    counts = (ordered > 0).sum(axis=1)
    fits = pd.DataFrame({"people": counts}, np.flatnonzero(usable))
    if not len(fits):
        return fits
    edge, starts = np.arange(len(counts)).repeat(counts), counts.cumsum() - counts
    step = 1 / counts[edge]
    below = (np.arange(len(edge)) - starts[edge]) * step
    for name, fitted in _fitted_cdfs(ordered[ordered > 0], edge, counts).items():
        distance = np.maximum.reduceat(np.maximum(fitted - below, below + step - fitted), starts)
        # Stephens' correction brings the limiting distribution close to the exact one.
        p = special.kolmogorov(distance * (counts**0.5 + 0.12 + 0.11 / counts**0.5))
        fits[f"ks_{name}"], fits[f"q_{name}"] = distance, false_discovery_rates(p)
    return fits


def _fitted_cdfs(values: np.ndarray, edge: np.ndarray, counts: np.ndarray) -> dict[str, np.ndarray]:
    def mean(x: np.ndarray) -> np.ndarray:
        return np.bincount(edge, x) / counts

    def normal(x: np.ndarray) -> np.ndarray:
        centred = x - mean(x)[edge]
        return special.ndtr(centred / np.sqrt(mean(centred**2))[edge])

    scaled = values / mean(values)[edge]
    logs = np.log(scaled)
    shape = _gamma_shape(-mean(logs))[edge]
    gamma = special.gammainc(shape, shape * scaled)
    return dict(zip(DISTRIBUTIONS, (normal(scaled), normal(logs), gamma), strict=True))


def _gamma_shape(gap: np.ndarray) -> np.ndarray:
    """Solve the likelihood equation log(k) - digamma(k) = gap, by Minka's iteration."""
    shape = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
    for _ in range(NEWTON_STEPS):
        error = np.log(shape) - special.digamma(shape) - gap
        shape = 1 / (1 / shape + error / (shape - shape**2 * special.zeta(2, shape)))
    return shape


def _summary(fits: pd.DataFrame) -> pd.DataFrame:
    distances = fits[[f"ks_{name}" for name in DISTRIBUTIONS]].to_numpy()
    rates = fits[[f"q_{name}" for name in DISTRIBUTIONS]].to_numpy()
    gaps, count = distances - fits[["ks_gamma"]].to_numpy(), len(fits)
    t = ratio(gaps.mean(axis=0) * np.sqrt(count - 1), gaps.std(axis=0))
    q1, median, q3 = np.quantile(distances, [0.25, 0.5, 0.75], axis=0)
    return pd.DataFrame(
        {
            "distribution": DISTRIBUTIONS,
            "edges": count,
            "ks_mean": distances.mean(axis=0),
            "ks_q1": q1,
            "ks_median": median,
            "ks_q3": q3,
            "rejected_share": (rates < SIGNIFICANCE).mean(axis=0),
            "p_against_gamma": 2 * special.stdtr(count - 1, -np.abs(t)),
        }
    )
