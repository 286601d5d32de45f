"""On real functional connectomes: what is left of site and of a diagnosis in held-out people."""

import contextlib
import io
import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.figures import Figure
from benchmarks.real import load_real
from connharm import ComBat
from connharm.cohort import Cohort
from connharm.methods import fit_cohort, method_class
from tests.cohorts import SHARED

COHORT = Path(os.environ.get("CONNHARM_FUNCTIONAL") or SHARED / "data" / "abide10")
SPLITS = 4


def run() -> Iterator[Figure]:
    logging.getLogger("connharm").setLevel(logging.ERROR)
    cohort = replace(load_real(COHORT), kind="correlation")
    cohort = cohort.select(~np.isnan(cohort.edges).any(axis=1))
    yield _against_neurocombat(cohort)
    scores = {name: held_out(cohort, name) for name in ("none", "combat", "covbat", "hurdle")}
    for name, (site, diagnosis) in scores.items():
        is_default = name == "hurdle"
        most, least = (scores["combat"][0], scores["none"][1]) if is_default else (None, None)
        yield Figure(f"functional, {name}, site", site, "AUC", at_most=most)
        yield Figure(f"functional, {name}, diagnosis", diagnosis, "AUC", at_least=least)


def held_out(cohort: Cohort, method: str) -> np.ndarray:
    """The mean AUCs of site and of diagnosis. No harmonizer is told the diagnosis."""
    scans, scores = cohort.scans.drop(columns="group"), []
    is_patient, sites = (cohort.scans["group"] != "control").to_numpy(), scans["site"].to_numpy()
    for seed in range(SPLITS):
        for fitted, held in StratifiedKFold(2, shuffle=True, random_state=seed).split(sites, sites):
            edges = cohort.edges
            if method != "none":
                model = fit_cohort(
                    method_class(method)(), replace(cohort, scans=scans).select(fitted), 1
                )
                edges = model.transform(edges, covariates=scans)
            z = np.arctanh(edges)
            forest = RandomForestClassifier(
                200, min_samples_leaf=3, class_weight="balanced", random_state=seed, n_jobs=-1
            )
            votes = cross_val_predict(forest, z[held], sites[held], cv=3, method="predict_proba")
            ridge = make_pipeline(StandardScaler(), RidgeClassifier(z.shape[1]))
            guesses = ridge.fit(z[fitted], is_patient[fitted]).decision_function(z[held])
            site = roc_auc_score(sites[held], votes, multi_class="ovr")
            scores.append((site, roc_auc_score(is_patient[held], guesses)))
    return np.mean(scores, axis=0)


def _against_neurocombat(cohort: Cohort) -> Figure:
    from neuroCombat import neuroCombat

    table = cohort.scans[["site", "age", "sex", "group"]]
    with contextlib.redirect_stdout(io.StringIO()):
        theirs = neuroCombat(np.arctanh(cohort.edges).T, table, "site", ["sex", "group"], ["age"])
    model = ComBat(kind="correlation", preserve=["age", "sex", "group"])
    ours = np.arctanh(model.fit_transform(cohort.edges, covariates=cohort.scans))
    gap = np.abs(ours - theirs["data"].T).max()
    return Figure(
        "functional, ComBat's largest difference from neuroCombat", gap, "z", at_most=1e-6
    )
