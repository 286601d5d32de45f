"""Tests of edges, regions and subnetworks: their speed, their false alarms and their power."""

import logging
import tracemalloc
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import tfnbs
from threadpoolctl import threadpool_limits

from benchmarks.figures import Figure, best_time
from benchmarks.real import load_real
from connharm import ComBat, ConsistencyThreshold, Hurdle, compare_edges, simulate_cohort
from connharm.catalogue import CHECKS
from connharm.cohort import PERSON, Cohort, edge_nodes
from connharm.design import people_of
from connharm.design.terms import DEFAULT_TERMS
from connharm.errors import DataError
from connharm.methods import Harmonizer
from connharm.runtime import parallel
from connharm.stats import SIGNIFICANCE

TERM = "group=patient,control"
PRESERVED = {"preserve": [*DEFAULT_TERMS, "group"]}
DRAWS, POWER_DRAWS = 400, 20
# Then 10 in 200 p-values are at most 0.05.
PERMUTATIONS = 199
# People and nodes, and the permutations that the peer is timed on.
SIZES = {(335, 70): 1000, (2000, 200): 20}


def run() -> Iterator[Figure]:
    logging.getLogger("connharm").setLevel(logging.ERROR)
    with parallel.using(nprocs=1), threadpool_limits(1):
        for (people, nodes), sampled in SIZES.items():
            yield speed(people, nodes, sampled)
        yield memory()
    cohort = study()
    yield from false_alarms(cohort)
    yield from made_by_harmonizing(cohort)
    yield from power(cohort)


def study() -> Cohort:
    """Everyone's first scan, and the later scans of every tenth person."""
    cohort = load_real()
    is_first = ~cohort.scans[PERSON].duplicated().to_numpy()
    return cohort.select(is_first | (people_of(cohort.scans) % 10 == 0))


def speed(people: int, nodes: int, sampled: int) -> Figure:
    cohort = simulate_cohort(people, nodes, repeat_share=0, patient_deficit=0).cohort
    is_patient, matrices = (cohort.scans["group"] == "patient").to_numpy(), cohort.matrices
    groups = matrices[is_patient], matrices[~is_patient]

    def peer(count: int) -> float:
        test = partial(tfnbs.compute_p_val, *groups, count, "two-sample", use_mp=False)
        return best_time(test, 2)

    once = peer(1)
    theirs = once + (peer(sampled) - once) * 999 / (sampled - 1)
    ours = best_time(partial(_compare, cohort, permutations=1000, measures=()), 2)
    how = "" if sampled == 1000 else f", estimated from {sampled}"
    return Figure(
        f"threshold-free NBS against tfnbs, {people} people, {nodes} nodes",
        theirs / ours,
        "times faster",
        at_least=8,
        detail=f"One core, 1000 permutations: {ours:.2g} s, and {theirs:.3g} s for tfnbs{how}.",
    )


def memory() -> Figure:
    cohort, peaks = simulate_cohort(335, 70, repeat_share=0).cohort, []
    for permutations in (500, 50_000):
        tracemalloc.start()
        _compare(cohort, permutations=permutations, measures=())
        peaks.append(tracemalloc.get_traced_memory()[1] / 2**20)
        tracemalloc.stop()
    name, detail = "peak memory, 100 times the permutations", f"{peaks[1]:.0f} MB."
    return Figure(name, peaks[1] / peaks[0], "times as much", at_most=1.05, detail=detail)


def with_random_groups(cohort: Cohort, seed: int) -> Cohort:
    """Patients are older, and their share of the sites runs from 20% to 80%."""
    random, people = np.random.default_rng(seed), cohort.scans.drop_duplicates(PERSON)
    sites, patients = people.groupby("site"), []
    shares = random.permutation(np.linspace(0.2, 0.8, len(sites)))
    for share, (_, own) in zip(shares, sites, strict=True):
        odds = 1.5 * own["age"] / own["age"].std() + random.logistic(size=len(own))
        patients += own.loc[odds.nlargest(round(share * len(own))).index, PERSON].tolist()
    group = np.where(cohort.scans[PERSON].isin(patients), "patient", "control")
    return replace(cohort, scans=cohort.scans.assign(group=group))


def false_alarms(cohort: Cohort, draws: int = DRAWS) -> Iterator[Figure]:
    mask = ConsistencyThreshold().mask_of(cohort)
    found = pd.DataFrame(parallel.map_tasks(partial(_alarms, cohort, mask), range(draws)))
    for name, alarms in found.items():
        detail = f"{alarms.count()} draws."
        yield Figure(f"false alarms, {name}", 100 * alarms.mean(), "%", at_most=7, detail=detail)


def _alarms(cohort: Cohort, mask: np.ndarray, seed: int) -> dict[str, bool]:
    cohort = with_random_groups(cohort, seed)
    preserving = _fitted(Hurdle(**PRESERVED), cohort, mask)
    compare = partial(_compare, permutations=PERMUTATIONS, seed=seed)
    results = {
        "unharmonized": compare(replace(cohort, edges=cohort.edges * mask)),
        "preserve": compare(cohort, model=preserving),
        "preserve, as written": compare(_harmonized(cohort, preserving)),
    }
    # A model of young controls refuses the one patient of 61.
    with suppress(DataError):
        on_controls = _fitted(Hurdle(fit_on="group=control"), cohort, mask)
        results["fit_on"] = compare(cohort, model=on_controls)
    return {
        f"{name}, {family}": p.min() <= SIGNIFICANCE
        for name, result in results.items()
        for family, p in {
            "edges": result.edges["p_fwe"],
            "regions": result.nodes["p_fwe"],
            "subnetworks": result.edges["p_network"],
            "edges by FDR": result.edges["q"],
        }.items()
    }


def made_by_harmonizing(cohort: Cohort, draws: int = DRAWS // 2) -> Iterator[Figure]:
    """With no mask, a method that knows the groups can make its sparsest edges differ."""
    found = pd.DataFrame(parallel.map_tasks(partial(_made, cohort), range(draws)))
    for name, share in found.mean().items():
        yield Figure(f"false alarms, all edges, {name}", 100 * share, "%", detail=f"{draws} draws.")


def _made(cohort: Cohort, seed: int) -> dict[str, bool]:
    cohort = with_random_groups(cohort, seed)
    model = _fitted(ComBat(**PRESERVED), cohort, None)
    knowing = _harmonized(cohort, model)
    compare = partial(_compare, permutations=PERMUTATIONS, seed=seed, measures=())
    results = {"knowing": compare(knowing), "blind to": compare(cohort, model=model)}
    return {
        f"ComBat {name} the groups": result.edges["p_fwe"].min() <= SIGNIFICANCE
        for name, result in results.items()
    }


def power(cohort: Cohort, draws: int = POWER_DRAWS) -> Iterator[Figure]:
    """Patients lose a fifth of the weight on three regions' edges, or on as many at random."""
    mask = ConsistencyThreshold().mask_of(cohort)
    for shape in ("regions", "scattered"):
        planted = partial(_found, cohort, mask, shape == "regions")
        found = pd.DataFrame(parallel.map_tasks(planted, range(draws)))
        for name in found.columns[::2]:
            wrong = found[f"{name}, others"].sum()
            detail = f"{wrong / draws:.1f} other edges per draw, over {draws} draws."
            yield Figure(f"power, {shape}, {name}", 100 * found[name].mean(), "%", detail=detail)


def _found(cohort: Cohort, mask: np.ndarray, is_joined: bool, seed: int) -> dict[str, float]:
    cohort, random = with_random_groups(cohort, seed), np.random.default_rng([seed, 1])
    regions = random.choice(len(cohort.nodes), 3, replace=False)
    hit = np.isin(edge_nodes(len(cohort.nodes)), regions).any(axis=0) & mask
    if not is_joined:
        hit[mask] = random.permutation(hit[mask])
    loss = 0.2 * np.outer(cohort.scans["group"] == "patient", hit)
    # Each streamline is lost by chance, so that counts stay whole and keep their ties.
    edges = random.binomial(np.rint(cohort.edges).astype(int), 1 - loss).astype(float)
    cohort, shares = replace(cohort, edges=edges), {}
    compare = partial(_compare, permutations=999, seed=seed, measures=())
    for name, result in {
        "unharmonized": compare(replace(cohort, edges=edges * mask)),
        "hurdle": compare(cohort, model=_fitted(Hurdle(**PRESERVED), cohort, mask)),
    }.items():
        for column in ("q", "p_fwe", "p_network"):
            is_found = (result.edges[column] < SIGNIFICANCE).to_numpy()
            shares[f"{name}, {column}"] = is_found[hit].mean()
            shares[f"{name}, {column}, others"] = is_found[~hit].sum()
    return shares


def _fitted(model: Harmonizer, cohort: Cohort, mask: np.ndarray | None) -> Harmonizer:
    model.set_params(accept=list(CHECKS))
    return model.fit(cohort.edges, covariates=cohort.scans, mask=mask)


def _harmonized(cohort: Cohort, model: Harmonizer) -> Cohort:
    return replace(cohort, edges=model.transform(cohort.edges, covariates=cohort.scans))


def _compare(cohort: Cohort, **settings):
    return compare_edges(cohort.edges, covariates=cohort.scans, term=TERM, **settings)
