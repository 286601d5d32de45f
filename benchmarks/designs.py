"""Follow-up visits and travelling subjects: what each method keeps, and what the pairing gains."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

import connharm
from connharm.methods import Harmonizer, method_class

ON_HARMONY = Path(__file__).parents[2] / "shared" / "data" / "onharmony" / "fa.tsv"
METHODS = ("hurdle", "gamma-glm", "combat", "log-combat", "covbat")
DECLINE = 0.88


def upgrade(people: int = 120, nodes: int = 16, seed: int = 0) -> tuple[np.ndarray, pd.DataFrame]:
    """Everyone declines in two years, and every other person returns on a new scanner."""
    flat = {"site_mean": 0, "site_spread": 0, "site_covariance": 0, "site_detection": 0}
    first = connharm.simulate_cohort(
        people, nodes, 2, repeat_share=0, patient_share=0, sparsity=0.1, seed=seed, **flat
    ).cohort
    random, moved = np.random.default_rng(seed), np.arange(people) % 2 == 0
    before, after = first.edges * random.gamma(50, 1 / 50, (2, *first.edges.shape))
    after *= DECLINE * np.where(moved[:, None], random.lognormal(0.2, 0.3, after.shape[1]), 1)
    scans = first.scans[["participant_id", "age", "sex"]]
    visits = [
        scans.assign(session_id="ses-1", site="old"),
        scans.assign(session_id="ses-2", site=np.where(moved, "new", "old"), age=scans["age"] + 2),
    ]
    return np.vstack([before, after]), pd.concat(visits, ignore_index=True)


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


def simulated_travellers(people: int = 21, nodes: int = 30) -> tuple[np.ndarray, pd.DataFrame]:
    """People who were each scanned at three sites."""
    settings = {"travellers": people, "repeat_share": 0, "patient_share": 0}
    cohort = connharm.simulate_cohort(people, nodes, 3, **settings).cohort
    return connharm.ConsistencyThreshold().fit_transform(cohort.edges), cohort.scans


def on_harmony(everyone: bool) -> tuple[np.ndarray, pd.DataFrame]:
    """The table's scans: all of them, or those from the scanners that ``everyone`` went to."""
    table = pd.read_csv(ON_HARMONY, sep="\t")
    if everyone:
        table = table[table.groupby("site")["site"].transform("size") == 20]
    features = table.filter(like="dMRI")
    return features.to_numpy(), table.drop(columns=features.columns)


def _traveller_rows() -> Iterator[dict]:
    studies = [("simulated", "amount", n, *simulated_travellers()) for n in (3, 10, 20)]
    if ON_HARMONY.exists():
        studies += [("ON-Harmony", "property", n, *on_harmony(n < 19)) for n in (3, 10, 19)]
    for study, kind, count, edges, scans in studies:
        row = {"study": study, "travellers": count, "none": own_distance(None, edges, scans, count)}
        for method in METHODS:
            paired, alone = (
                own_distance(
                    method_class(method)(preserve=terms, kind=kind),
                    edges,
                    scans,
                    count,
                    bool(terms),
                )
                for terms in (["participant_id"], [])
            )
            row[method] = f"{paired:.3f} ({alone:.3f})"
        yield row


def main() -> None:
    logging.disable(logging.WARNING)
    print("A left-out traveller's distance from themselves (and with the pairing ignored):")
    print(pd.DataFrame(_traveller_rows()).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
