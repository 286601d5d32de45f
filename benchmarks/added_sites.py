"""On the real cohort: each site left out and added to the model, against a joint fit."""

import logging
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from benchmarks.figures import Figure
from benchmarks.real import load_real
from connharm.catalogue import METHODS
from connharm.cohort import Cohort
from connharm.methods import fit_cohort, method_class


def run() -> Iterator[Figure]:
    logging.getLogger("connharm").setLevel(logging.ERROR)
    cohort = load_real()
    for method in METHODS:
        shifts = site_shifts(cohort, method).mean()
        yield Figure(
            f"shift of an added site, {method}",
            shifts["added"],
            "SD",
            detail=f"{shifts['joint']:.3f} after a joint fit, {shifts['before']:.3f} before.",
        )


def site_shifts(cohort: Cohort, method: str) -> pd.DataFrame:
    """A row per site: how far it lies from the other sites, in people that no fit has seen."""
    people = cohort.scans.drop_duplicates("participant_id")
    half = people["participant_id"][people.groupby("site").cumcount() % 2 == 0]
    is_fitted = cohort.scans["participant_id"].isin(half).to_numpy()
    fitted, held = cohort.select(is_fitted), cohort.select(~is_fitted)
    joint, rows = fit_cohort(method_class(method)(), fitted, 0.4), {}
    for site in joint.sites_:
        model = fit_cohort(joint, fitted.select((fitted.scans["site"] != site).to_numpy()), 0.4)
        newcomers = fitted.select((fitted.scans["site"] == site).to_numpy())
        model = model.add_sites(newcomers.edges, covariates=newcomers.scans)
        results = {
            "before": held.edges,
            "joint": joint.transform(held.edges, covariates=held.scans),
            "added": model.transform(held.edges, covariates=held.scans),
        }
        shared = joint.mask_ & model.mask_
        rows[site] = {name: _shift(e[:, shared], held.scans, site) for name, e in results.items()}
    return pd.DataFrame(rows).T


def _shift(edges: np.ndarray, scans: pd.DataFrame, site: str) -> float:
    """The site's absolute effect on standardised ranks, given age and sex, over edges."""
    ranks = rankdata(edges, axis=0)
    ranks = ranks[:, ranks.std(axis=0) > 0]
    columns = [scans["site"] == site, np.ones(len(scans)), scans["age"], scans["sex"] == "M"]
    effects = np.linalg.lstsq(np.column_stack(columns).astype(float), ranks)[0][0]
    return float(np.abs(effects / ranks.std(axis=0)).mean())
