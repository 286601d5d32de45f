"""Each method against its peers, on the same arrays and the same cores."""

import contextlib
import io
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from threadpoolctl import threadpool_limits

import connharm
from benchmarks.figures import Figure, best_time
from connharm.runtime.parallel import map_tasks, resources
from connharm.thresholding import consistent_edges

# Scans, edges, and the nodes that the edges are chosen from.
SIZES = ((1503, 1480, 86), (5000, 20000, 317))
SAMPLED_EDGES = 200
OFFSET = 1e-6


def cohorts() -> Iterator[tuple[np.ndarray, pd.DataFrame]]:
    """The most consistent edges of a simulated cohort at each size, and its covariates."""
    for scans, edges, nodes in SIZES:
        cohort = connharm.simulate_cohort(scans, nodes, repeat_share=0).cohort
        mask = consistent_edges(cohort.edges, edges / cohort.edges.shape[1])
        weights, table = cohort.edges.compress(mask, axis=1), cohort.scans
        del cohort
        yield weights, table


def run() -> Iterator[Figure]:
    for weights, table in cohorts():
        scans, edges = weights.shape
        size, repeats = f"{scans:,} × {edges:,}", 7 if scans < 2000 else 1
        # A fit of hundredths of a second is no part of a user's wait, so it has no target.
        is_large = scans >= 2000
        yield _gamma(weights, table, size, 200 if is_large else None, repeats)
        combats = {name: _timed(peer, weights, table, repeats) for name, peer in COMBATS.items()}
        yield _versus(
            connharm.ComBat(), weights, table, size, combats, 8 if is_large else None, repeats
        )
        neurocombat = {"neuroCombat": combats["neuroCombat"]}
        yield _versus(connharm.Hurdle(), weights, table, size, neurocombat, 1, repeats)
        covbats = {name: _timed(peer, weights, table, repeats) for name, peer in COVBATS.items()}
        yield _versus(connharm.CovBat(), weights, table, size, covbats, 4, repeats)


def _versus(
    model: connharm.Harmonizer,
    weights: np.ndarray,
    table: pd.DataFrame,
    size: str,
    peers: dict[str, float],
    target: float | None,
    repeats: int,
) -> Figure:
    model.fit_transform(weights[:, :50], covariates=table)  # Loads the compiled code.
    ours = best_time(lambda: model.fit_transform(weights, covariates=table), repeats)
    times = ", ".join(f"{name} {seconds:.3g} s" for name, seconds in peers.items())
    return Figure(
        f"{model.name} fit and apply, {size}",
        min(peers.values()) / ours,
        "times faster",
        at_least=target,
        detail=f"connharm {ours:.3g} s, {times}.",
    )


def _gamma(
    weights: np.ndarray, table: pd.DataFrame, size: str, target: float | None, repeats: int
) -> Figure:
    model = connharm.GammaGLM(offset=OFFSET)
    ours = best_time(lambda: model.fit(weights, covariates=table), repeats + 1)
    sample = weights[:, :: weights.shape[1] // SAMPLED_EDGES]
    loop = statsmodels_seconds_per_edge(sample, table) * weights.shape[1]
    return Figure(
        f"gamma-glm fit, {size}",
        loop / ours,
        "times faster",
        at_least=target,
        detail=f"connharm {ours:.3g} s, a statsmodels loop spread over the same cores "
        f"{loop:.3g} s (timed on {sample.shape[1]} edges).",
    )


def statsmodels_seconds_per_edge(weights: np.ndarray, table: pd.DataFrame) -> float:
    """Wall time per edge with every core busy, leaving out the workers' start."""
    design = np.column_stack([pd.get_dummies(table["site"]), _covariates(table)]).astype(float)
    shares = np.array_split(weights.T, resources().nprocs)
    with threadpool_limits(1):
        seconds = max(map_tasks(partial(_statsmodels_loop, design), shares, python_bound=True))
    return seconds / weights.shape[1]


def _statsmodels_loop(design: np.ndarray, edges: np.ndarray) -> float:
    family, start = sm.families.Gamma(sm.families.links.Log()), time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        for weights in edges:
            sm.GLM(weights + OFFSET, design, family).fit()
    return time.perf_counter() - start


def _covariates(table: pd.DataFrame) -> pd.DataFrame:
    age = table["age"] - table["age"].mean()
    return pd.DataFrame({"age": age, "age2": age**2, "male": (table["sex"] == "M") * 1.0})


def _timed(peer: Callable, weights: np.ndarray, table: pd.DataFrame, repeats: int) -> float:
    site, covariates = pd.Series(pd.factorize(table["site"])[0]), _covariates(table)
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        peer(weights[:, :50], site, covariates)
        return best_time(lambda: peer(weights, site, covariates), repeats)


def _neurocombat(weights: np.ndarray, site: pd.Series, covariates: pd.DataFrame) -> object:
    from neuroCombat import neuroCombat

    return neuroCombat(weights.T, covariates.assign(site=site), "site", ["male"], ["age", "age2"])


def _neuroharmonize(weights: np.ndarray, site: pd.Series, covariates: pd.DataFrame) -> object:
    from neuroHarmonize import harmonizationLearn

    return harmonizationLearn(weights, covariates.assign(SITE=site))


def _combatlearn(
    weights: np.ndarray, site: pd.Series, covariates: pd.DataFrame, **method
) -> object:
    from combatlearn import ComBat

    columns = {
        "discrete_covariates": covariates[["male"]],
        "continuous_covariates": covariates[["age", "age2"]],
    }
    return ComBat(site, **columns, **method).fit_transform(pd.DataFrame(weights, copy=False))


def _uniharmony(weights: np.ndarray, site: pd.Series, covariates: pd.DataFrame) -> object:
    from uniharmony.combat import CovBat

    # It fails with two continuous covariates, so it is spared the square of age.
    columns = covariates[["male"]].to_numpy(), covariates[["age"]].to_numpy()
    return CovBat().fit_transform(weights, site.to_numpy(), *columns)


COMBATS = {
    "neuroCombat": _neurocombat,
    "neuroHarmonize": _neuroharmonize,
    "combatlearn": partial(_combatlearn, method="fortin"),
}
COVBATS = {
    "combatlearn": partial(_combatlearn, method="chen", covbat_cov_thresh=0.95),
    "uniharmony": _uniharmony,
}
