"""Who is in the cohort, and how far site predicts their covariates."""

import numpy as np
import pandas as pd
from scipy import special

from connharm.cohort import PERSON, SCAN, edge_nodes
from connharm.design.columns import level_text
from connharm.design.demographics import AGE, KINDS, column_if_clear, kind_of
from connharm.design.diagnoses import MOST_LEVELS
from connharm.design.terms import is_diagnosis_like, parse_condition
from connharm.evaluation.results import Rows, skipped
from connharm.evaluation.roster import Roster
from connharm.evaluation.statistics import anova, indicators
from connharm.evaluation.study import Study


def describe_cohort(study: Study) -> Rows:
    return [
        ("sites", _sites(study.roster)),
        ("nodes", _nodes(study)),
        ("models", _models(study)),
        *_covariates(study),
    ]


def _sites(roster: Roster) -> pd.DataFrame:
    def people(marked: np.ndarray) -> np.ndarray:
        firsts = np.unique(roster.visitor[marked], return_index=True)[1]
        return np.bincount(roster.site[marked][firsts], minlength=len(roster.sites))

    return pd.DataFrame(
        {
            "site": roster.sites,
            "people": roster.people_per_site,
            "scans": roster.scans_per_site,
            "fitted_people": people(roster.eligible),
            "repeated_people": people(roster.person_share < 1),
            "travellers": people(roster.travels),
        }
    )


def _nodes(study: Study) -> pd.DataFrame:
    nodes = study.cohort.nodes
    ends = np.concatenate([end[study.shared.mask_] for end in edge_nodes(len(nodes))])
    kept = np.bincount(ends, minlength=len(nodes))
    return pd.DataFrame(
        {"node": nodes["label"], "hemisphere": nodes["hemisphere"], "kept_edges": kept}
    )


def _models(study: Study) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "method": method,
            "possible_edges": len(model.mask_),
            "kept_edges": model.mask_.sum(),
            "modelled_edges": model.active_.sum(),
            "constant_edges": (model.mask_ & ~model.active_).sum(),
        }
        for method, model in study.models.items()
    )


def _covariates(study: Study) -> Rows:
    roster, results = study.roster, []
    everyone = np.ones(len(roster), dtype=bool)
    visits, once = roster.first_visits, roster.one_scan_each(everyone)
    for column, protected in _columns_of_interest(study).items():
        values = _values(study, column)
        known = pd.notna(values)
        rows = _by_site(values[visits & known], roster[visits & known])
        results.append(("covariates", rows.assign(column=column)))
        values, site = values[once & known], roster.site[once & known]
        if len(set(site)) > 1 and len(set(values)) > 1:
            row = {"column": column, "protected": protected, **_association(values, site)}
            results.append(("confounding", pd.DataFrame([row])))
    if all(name != "confounding" for name, _ in results):
        text = "It needs two sites, and age, sex or a preserved column that varies."
        results += skipped("confounding", text, "Add the columns to participants.tsv.")
    return results


def _columns_of_interest(study: Study) -> dict[str, str]:
    """The covariates to describe, and how the model protects each."""
    model, scans = study.shared, study.cohort.scans
    fitted_on = parse_condition(model.fit_on)[0] if model.fit_on else None
    demographics = [column_if_clear(scans, kind, model.coding_.columns) for kind in KINDS]
    columns = {}
    for name in scans.columns.difference([model.site, PERSON, SCAN], sort=False):
        is_diagnosis = is_diagnosis_like(str(name)) and scans[name].nunique() <= MOST_LEVELS
        if name in model.coding_.columns:
            columns[name] = "preserved"
        elif name == fitted_on:
            columns[name] = "fitted on"
        elif is_diagnosis or name in demographics:
            columns[name] = "no"
    return {name: how for name, how in columns.items() if scans[name].notna().any()}


def _values(study: Study, column: str) -> np.ndarray:
    """Floats for a quantity, and text objects for a category."""
    values = study.cohort.scans[column]
    if kind_of(column) == AGE:
        ages = np.asarray(pd.to_numeric(values, errors="coerce"), dtype=float)
        if np.isfinite(ages).any():
            return np.where(np.isfinite(ages), ages, np.nan)
    is_coded = is_diagnosis_like(column) or f"category({column})" in study.shared.coding_.levels
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > 2 and not is_coded:
        return values.to_numpy(float)
    return values.map(level_text, na_action="ignore").to_numpy(object)


def _by_site(values: np.ndarray, roster: Roster) -> pd.DataFrame:
    site = pd.Categorical.from_codes(roster.site, pd.Index(roster.sites))
    grouped = pd.Series(values, name="level").groupby(site, observed=True)
    if values.dtype == float:
        rows = grouped.agg(people="size", mean="mean", sd="std", min="min", max="max")
    else:
        rows = grouped.value_counts().sort_index().to_frame("people").reset_index("level")
        rows["share"] = rows["people"] / rows["people"].groupby(level=0).transform("sum")
    return rows.assign(site=rows.index.astype(str)).reset_index(drop=True)


def _association(values: np.ndarray, site: np.ndarray) -> dict[str, object]:
    if values.dtype == float:
        test = anova(values[:, None], site)
        kind, share, p = "number", test.share[0], test.p[0]
    else:
        levels = indicators(values)
        shares = anova(levels, site).share
        # Pearson's statistic is this weighted sum of the levels' explained shares.
        statistic = len(site) * (shares * (1 - levels.mean(axis=0))).sum()
        freedom = (len(shares) - 1) * (len(set(site)) - 1)
        kind, share, p = "category", shares.max(), special.chdtrc(freedom, statistic)
    return {"kind": kind, "people": len(site), "share_explained": share, "p": p}
