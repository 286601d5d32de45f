"""Whether healthy people's z scores are standard normal, and whether damage is found."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.figures import Figure
from benchmarks.real import load_real
from connharm.cohort import PERSON, Cohort, edge_nodes
from connharm.methods import Harmonizer, fit_cohort, method_class
from connharm.simulate import simulate_cohort
from tests.cohorts import SHARED

DRAWS, ADDED_PEOPLE, CUT_REGIONS, LEFT = 10, 12, 4, 0.3
LIMIT, LEAST, MOST = 1.96, 4, 6.5
HELD_OUT = ("held out", "added site, others")
Rows = list[dict[str, object]]


def run() -> Iterator[Figure]:
    logging.getLogger("connharm").setLevel(logging.ERROR)
    yield from figures("simulated", simulate_cohort(480, 70, patient_share=0).cohort, 0.4)
    yield from figures("real", load_real(), 0.4)
    functional = replace(load_real(SHARED / "data" / "abide10"), kind="correlation")
    controls = functional.select((functional.scans["group"] == "control").to_numpy())
    yield from figures("functional", controls, 1.0, draws=3)


def figures(data: str, cohort: Cohort, consistency: float, draws: int = DRAWS) -> Iterator[Figure]:
    rows = pd.DataFrame([row for seed in range(draws) for row in trial(cohort, consistency, seed)])
    for who, own in rows.groupby("who", sort=False):
        limits = (LEAST, MOST) if who in HELD_OUT else (None, None)
        for part in ("edges", "regions", "overall"):
            shares = 100 * own[part]
            detail = f"One draw's is {shares.quantile(0.1):.1f} to {shares.quantile(0.9):.1f}."
            name = f"{part} beyond ±{LIMIT}, {data}, {who}"
            yield Figure(name, shares.mean(), "%", *limits * (part != "overall"), detail=detail)
        if who in HELD_OUT:
            detail = f"{100 * own['found'].mean():.1f}% of the cut regions are among them."
            name = f"patients whose cut regions are the top four, {data}, {who}"
            yield Figure(name, 100 * own["on top"].mean(), "%", detail=detail)


def trial(cohort: Cohort, consistency: float, seed: int) -> Rows:
    """Fit on half of each site's people; then on all sites but one, which 12 people add."""
    random, scans = np.random.default_rng(seed), cohort.scans
    people = scans.drop_duplicates(PERSON).sample(frac=1, random_state=seed)
    turn = scans[PERSON].map(people.groupby("site").cumcount().set_axis(people[PERSON])).to_numpy()
    model = _fitted(cohort.select(turn % 2 == 0), consistency)
    has_norms = (
        scans["site"].isin([site["site"] for site in model.require_norms().sites]).to_numpy()
    )
    rows = [
        measured(who, model, cohort.select(has_norms & (turn % 2 == half)), random)
        for half, who in enumerate(("fitted", "held out"))
    ]
    sizes = people["site"].value_counts()
    for site in sizes.index[sizes >= 1.5 * ADDED_PEOPLE]:
        own = (scans["site"] == site).to_numpy()
        controls, others = (cohort.select(own & (part == (turn < ADDED_PEOPLE))) for part in (1, 0))
        model = _fitted(cohort.select(~own), consistency)
        model = model.add_sites(controls.edges, covariates=controls.scans)
        rows.append(measured("added site, its controls", model, controls, random))
        rows.append(measured("added site, others", model, others, random))
    return rows


def measured(who: str, model: Harmonizer, cohort: Cohort, random: np.random.Generator) -> dict:
    found = model.all_deviations(cohort.edges, covariates=cohort.scans)
    damaged, cut = with_cut_regions(cohort, random)
    scores = np.abs(model.region_deviations(damaged, covariates=cohort.scans))
    top = np.take_along_axis(cut, np.argsort(-scores, axis=1)[:, :CUT_REGIONS], axis=1)
    shares = {part: share_beyond(getattr(found, part)) for part in ("edges", "regions", "overall")}
    return {"who": who, **shares, "on top": top.all(axis=1).mean(), "found": top.mean()}


def with_cut_regions(cohort: Cohort, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The edges with some regions of each scan cut, and a mark on those, (scans, nodes)."""
    first, second = edge_nodes(len(cohort.nodes))
    turns = random.random((len(cohort.scans), len(cohort.nodes))).argsort(axis=1)
    cut = turns < CUT_REGIONS
    return cohort.edges * np.where(cut[:, first] | cut[:, second], LEFT, 1), cut


def share_beyond(scores: np.ndarray) -> float:
    return float(np.mean(np.abs(scores[~np.isnan(scores)]) > LIMIT))


def _fitted(cohort: Cohort, consistency: float) -> Harmonizer:
    return fit_cohort(method_class("hurdle")(), cohort, consistency)
