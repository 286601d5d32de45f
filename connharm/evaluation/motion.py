"""Head motion: how it differs between sites and groups, and how it goes with the weights."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from connharm.checks.diagnoses import is_diagnosis
from connharm.design.columns import level_text
from connharm.design.demographics import demographic_of
from connharm.design.disclosure import FEWEST_SUMMARISED
from connharm.design.motion import motion_column, motion_of
from connharm.design.terms import parse_condition
from connharm.evaluation.splits import Sample, spread_over_sites
from connharm.evaluation.study import Rows, Study, labelled, skipped
from connharm.stats import (
    SIGNIFICANCE,
    anova,
    false_discovery_rates,
    indicators,
    partial_spearman,
    ranks,
)

CHECK = "head motion"
FEWEST_DEGREES_OF_FREEDOM = 8


def check_motion(study: Study, with_weights: bool) -> Rows:
    """The tables ``motionscans`` and ``motion`` and, ``with_weights``, ``motionedges``."""
    scans, sample = study.cohort.scans, study.sample
    if (column := motion_column(scans)) is None:
        text = "No column looks like head motion, which can pass for a difference between people."
        remedy = "Add each scan's mean framewise displacement as a column mean_fd."
        return skipped(CHECK, text, remedy) if sample.kind.is_signed else []
    motion = motion_of(scans, column)
    known = ~np.isnan(motion)
    each = {"scan_id": sample.scan, "site": sample.site_names, "motion": motion}
    people = sample[sample.one_scan_each(known)]
    results = [("motionscans", pd.DataFrame(each)[known])]
    results += [("motion", rows) for rows in _differences(study, people, motion[people.row])]
    if with_weights:
        usable = known if study.cohort.failed is None else known & ~study.cohort.failed
        people = sample[sample.one_scan_each(usable)]
        people = spread_over_sites(people, study.budget.people, study.random("motion"))
        for method in study.methods:
            results += labelled(_with_edges(study, method, people, motion), method=method)
    return labelled(results, column=column)


def _differences(study: Study, people: Sample, motion: np.ndarray) -> Iterator[pd.DataFrame]:
    """Between the sites, and then between the levels of each group given site."""
    yield _compared(motion, people.site_names, people.timing).assign(between="sites", group=None)
    for name in _group_columns(study):
        levels = study.cohort.scans[name].iloc[people.row].map(level_text, na_action="ignore")
        if levels.nunique() > 1:
            known = levels.notna().to_numpy()
            sites = indicators(people.site[known])
            rows = _compared(motion[known], levels[known].to_numpy(str), sites)
            yield rows.assign(between="groups", group=name)


def _group_columns(study: Study) -> Iterator[str]:
    """The diagnoses, and the other categories that the model protects, but for sex."""
    model, scans = study.first_model, study.cohort.scans
    protected = [
        *model.coding_.columns,
        *(parse_condition(model.fit_on)[:1] if model.fit_on else ()),
    ]
    for name in scans.columns.difference([model.site_column], sort=False):
        values = scans[name]
        is_category = not pd.api.types.is_numeric_dtype(values) or values.nunique() == 2
        is_protected_group = name in protected and is_category and not demographic_of(name)
        if is_protected_group or is_diagnosis(values, study.sample.site):
            yield name


def _compared(motion: np.ndarray, levels: np.ndarray, given: np.ndarray) -> pd.DataFrame:
    # A few people move very much, so the test is on ranks.
    test = anova(ranks(motion[:, None]), levels, given)
    rows = pd.Series(motion).groupby(levels).agg(people="size", median="median")
    rows["median"] = rows["median"].where(rows["people"] >= FEWEST_SUMMARISED)
    return rows.reset_index(names="level").assign(share_explained=test.share[0], p=test.p[0])


def _with_edges(study: Study, method: str, people: Sample, motion: np.ndarray) -> Rows:
    """What the functional literature calls QC-FC, within sites and given age and sex."""
    given = [indicators(people.site), indicators(people.sex), people.timing]
    if not np.isnan(people.age).any():
        given.append(people.age[:, None])
    covariates = np.hstack(given)
    if len(people) - covariates.shape[1] < FEWEST_DEGREES_OF_FREEDOM:
        text = "Too few people have a value to relate it to the weights."
        return skipped(CHECK, text, "Give it for every scan.")
    weights = study.harmonized(method).weights(people.row, study.tested_edges)
    values = np.column_stack([weights.mean(axis=1), weights])
    rho, p, freedom = partial_spearman(values, motion[people.row], covariates)
    edges = pd.DataFrame({"size": abs(rho[1:]), "q": false_discovery_rates(p[1:])}).dropna()
    row = {
        "people": len(people),
        "edges": len(edges),
        "median_rho": edges["size"].median(),
        # Without any association, rho squared has this beta distribution.
        "median_rho_chance": np.sqrt(special.betaincinv(0.5, freedom / 2, 0.5)),
        "significant_share": (edges["q"] < SIGNIFICANCE).mean(),
        "mean_weight_rho": rho[0],
        "mean_weight_p": p[0],
    }
    return [("motionedges", pd.DataFrame([row]))]
