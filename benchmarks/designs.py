"""Follow-up visits and travelling subjects: what each method keeps, and what the pairing gains."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

import connharm
from benchmarks.figures import Figure
from connharm.catalogue import CHECKS
from connharm.methods import Harmonizer, method_class
from connharm.simulate import NO_SITE_EFFECTS
from tests.cohorts import SHARED

ON_HARMONY = SHARED / "data" / "onharmony" / "fa.tsv"
METHODS = ("hurdle", "gamma-glm", "combat", "log-combat", "covbat")
DECLINE = 0.88
COHORTS = 5
# Distances that differ by less than this change places with the draw of the travellers.
TIE = 0.005


def upgrade(people: int = 120, nodes: int = 16, seed: int = 0) -> tuple[np.ndarray, pd.DataFrame]:
    """A simulated cohort `with_second_visit`."""
    settings = NO_SITE_EFFECTS | {"repeat_share": 0, "patient_share": 0, "sparsity": 0.1}
    first = connharm.simulate_cohort(people, nodes, 2, seed=seed, **settings).cohort
    return with_second_visit(first.edges, first.scans, np.random.default_rng(seed))


def with_second_visit(
    edges: np.ndarray, scans: pd.DataFrame, random: np.random.Generator
) -> tuple[np.ndarray, pd.DataFrame]:
    """Everyone declines in two years, and every other person returns on a new scanner."""
    moved = np.arange(len(edges)) % 2 == 0
    after = DECLINE * edges * random.gamma(25, 1 / 25, edges.shape)
    after[moved] *= random.lognormal(0.2, 0.3, edges.shape[1])
    scans = scans[["participant_id", "age", "sex"]]
    visits = [
        scans.assign(session_id="ses-1", site="old"),
        scans.assign(session_id="ses-2", site=np.where(moved, "new", "old"), age=scans["age"] + 2),
    ]
    scans = pd.concat(visits, ignore_index=True)
    names = scans["participant_id"] + "_" + scans["session_id"]
    return np.vstack([edges, after]), scans.assign(scan_id=names)


def decline_kept(edges: np.ndarray, scans: pd.DataFrame) -> pd.Series:
    """The share of the true change in total weight that an `upgrade` shows, by later scanner."""
    before, after = np.log(edges.sum(axis=1)).reshape(2, -1)
    later = scans["site"].to_numpy()[len(before) :]
    return pd.Series((after - before) / np.log(DECLINE)).groupby(later).mean()


def own_distance(
    estimator: Harmonizer | None,
    edges: np.ndarray,
    scans: pd.DataFrame,
    travellers: int,
    pairs: bool = True,
) -> float:
    """A left-out person's distance from themselves across sites, over that from other people.

    Each is scored under a model of so many other travellers, who were at every site that they were.
    """
    person, site = pd.factorize(scans["participant_id"])[0], scans["site"].to_numpy()
    told, random = scans if pairs else scans[["site"]], np.random.default_rng(0)
    own, others = [], []
    for left_out in range(person.max() + 1):
        is_own = person == left_out
        rest = random.permutation(np.unique(person[~is_own]))
        is_fitted = np.isin(person, rest[:travellers])
        result = edges
        if estimator is not None:
            estimator.fit(edges[is_fitted], covariates=told[is_fitted])
            result = estimator.transform(edges, covariates=told)
        distances, is_apart = cdist(result[is_own], result), site[is_own, None] != site
        own.append(distances[is_apart & is_own].mean())
        others.append(distances[is_apart & ~is_own].mean())
    return float(np.mean(own) / np.mean(others))


def simulated_travellers(
    people: int = 12, nodes: int = 24, seed: int = 0
) -> tuple[np.ndarray, pd.DataFrame]:
    """People who were each scanned at three sites."""
    settings = {"travellers": people, "repeat_share": 0, "patient_share": 0}
    cohort = connharm.simulate_cohort(people, nodes, 3, seed=seed, **settings).cohort
    return connharm.ConsistencyThreshold().fit_transform(cohort.edges), cohort.scans


def on_harmony(everyone: bool) -> tuple[np.ndarray, pd.DataFrame]:
    """The table's scans: all of them, or those from the scanners that ``everyone`` went to."""
    table = pd.read_csv(ON_HARMONY, sep="\t")
    if everyone:
        table = table[table.groupby("site")["site"].transform("size") == 20]
    features = table.filter(like="dMRI")
    return features.to_numpy(), table.drop(columns=features.columns)


def run() -> Iterator[Figure]:
    simulated = [simulated_travellers(seed=seed) for seed in range(COHORTS)]
    studies = [("simulated", "amount", count, simulated) for count in (3, 10)]
    if ON_HARMONY.exists():
        studies += [("ON-Harmony", "property", n, [on_harmony(n < 19)]) for n in (3, 10, 19)]
    for study, kind, count, cohorts in studies:
        distance = partial(_mean_distance, cohorts, count)
        before = distance(None)
        for method in METHODS:
            estimator = partial(method_class(method), kind=kind, accept=list(CHECKS))
            alone = distance(estimator(preserve=[]), pairs=False)
            yield Figure(
                f"{study}, {count} travellers, {method}, distance from oneself",
                distance(estimator(preserve=["participant_id"])),
                at_most=round(min(before, alone + TIE), 3),
                detail=f"Pairing ignored: {alone:.3f}. Unharmonized: {before:.3f}.",
            )


def _mean_distance(
    cohorts: list, travellers: int, estimator: Harmonizer | None, pairs: bool = True
) -> float:
    return float(np.mean([own_distance(estimator, *each, travellers, pairs) for each in cohorts]))
