"""What is in the cohort, and what each method did to its scans."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from connharm.checks.diagnoses import is_diagnosis
from connharm.cohort import COORDINATES, PERSON, SCAN, edge_nodes
from connharm.design.columns import level_text
from connharm.design.demographics import AGE, DEMOGRAPHICS, column_if_clear, demographic_of
from connharm.design.disclosure import summary_of_numbers, with_rare_levels_pooled
from connharm.design.terms import is_diagnosis_like, parse_condition
from connharm.evaluation.confounders import (
    association,
    describe_other_columns,
    is_safe_within_people,
)
from connharm.evaluation.splits import Sample, spread_over_sites
from connharm.evaluation.steps import count_inputs, steps
from connharm.evaluation.study import Rows, Study, inside, labelled, skipped
from connharm.results.table import UNHARMONIZED
from connharm.stats import Dropped, correlations, count_dropped, ratio, robust_deviations
from connharm.weights import WeightKind

if TYPE_CHECKING:
    from connharm.methods import Harmonizer

TYPICAL_SCANS = 200
OUTLIER_Z = 5
FEWEST_FOR_OUTLIERS = 5


def describe_cohort(study: Study) -> Rows:
    """The tables of sites, nodes, models and covariates, which need no weights."""
    return [
        ("sites", _sites(study.sample)),
        ("nodes", _nodes(study)),
        ("models", _models(study)),
        *_covariates(study),
    ]


def describe_scans(study: Study, thresholded: Dropped | None = None) -> Rows:
    """The tables of what each method leaves of every scan, from one pass over the weights."""
    mask, sample, results = study.mask, study.sample, []
    incidence, typical = _incidence(mask, len(study.cohort.nodes)), _typical_scan(study)
    # A few new scans say little of how large an edge may be, but their model knows.
    known = study.first_model.largest_ * (not study.refit)
    for method in study.methods:
        count = partial(
            _count, sample.kind, mask, incidence, typical, study.models.get(method), known
        )
        parts, highest = [], np.zeros(len(mask))
        label = f"Describing the scans ({method})"
        for part, largest in study.harmonized(method).blocks(count, sample.row, label=label):
            parts.append(part)
            np.maximum(highest, largest, out=highest)
        counts = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if method == UNHARMONIZED:
            known, described = np.maximum(known, highest), _columns_of_interest(study)
            results += describe_other_columns(study, described, counts["size"])
        scans = _scans(counts, study)
        tables = [
            ("scans", scans),
            ("siteweights", _site_weights(scans, counts, sample)),
            ("emptyregions", _empty_regions(counts["empty"], study)),
        ]
        if method != UNHARMONIZED:
            tables.append(("steps", steps(counts, thresholded, sample.kind)))
        results += labelled(tables, method=method)
    return results


def _sites(sample: Sample) -> pd.DataFrame:
    def people(marked: np.ndarray) -> np.ndarray:
        firsts = np.unique(sample.person_at_site[marked], return_index=True)[1]
        return np.bincount(sample.site[marked][firsts], minlength=len(sample.sites))

    return pd.DataFrame(
        {
            "site": sample.sites,
            "people": sample.people_per_site,
            "scans": sample.scans_per_site,
            "fitted_people": people(sample.eligible),
            "repeated_people": people(sample.person_share < 1),
            "travellers": people(sample.travels),
        }
    )


def _nodes(study: Study) -> pd.DataFrame:
    nodes = study.cohort.nodes
    ends = np.concatenate([end[study.mask] for end in edge_nodes(len(nodes))])
    kept = np.bincount(ends, minlength=len(nodes))
    table = {"node": nodes["label"], "hemisphere": nodes["hemisphere"], "kept_edges": kept}
    return pd.DataFrame(table).join(nodes.filter(COORDINATES))


def _models(study: Study) -> pd.DataFrame:
    # Imported late, so that importing this package loads neither numba nor scikit-learn.
    from connharm.evaluation.rare_edges import advised_consistency

    rows = pd.DataFrame(
        {
            "method": method,
            "possible_edges": len(model.mask_),
            "kept_edges": model.mask_.sum(),
            "modelled_edges": model.active_.sum(),
            "constant_edges": (model.mask_ & ~model.active_).sum(),
        }
        for method, model in study.models.items()
    )
    return rows.assign(advised_consistency=advised_consistency(study)).dropna(axis=1)


def _covariates(study: Study) -> Rows:
    sample, results = study.sample, []
    everyone = np.ones(len(sample), dtype=bool)
    visits, once = sample.first_visits, sample.one_scan_each(everyone)
    for column, protected in _columns_of_interest(study).items():
        values = _values(study, column)
        known = pd.notna(values)
        rows = _by_site(values[visits & known], sample[visits & known])
        results.append(("covariates", rows.assign(column=column)))
        values, site = values[once & known], sample.site[once & known]
        if len(set(site)) > 1 and len(set(values)) > 1:
            row = {
                "column": column,
                "protected": protected,
                **association(values, sample[once & known]),
            }
            results.append(("confounding", pd.DataFrame([row])))
    if all(name != "confounding" for name, _ in results):
        text = "It needs two sites, and age, sex or a preserved column that varies."
        results += skipped("confounding", text, "Add the columns to participants.tsv.")
    return results


def _columns_of_interest(study: Study) -> dict[str, str]:
    """The covariates to describe, and how the model protects each."""
    model, scans = study.first_model, study.cohort.scans
    fitted_on = parse_condition(model.fit_on)[0] if model.fit_on else None
    demographics = [column_if_clear(scans, kind, model.coding_.columns) for kind in DEMOGRAPHICS]
    columns = {}
    for name in scans.columns.difference(
        [model.site_column, PERSON, SCAN, study.family_column], sort=False
    ):
        if name in model.coding_.columns:
            columns[name] = "preserved"
        elif name == fitted_on:
            columns[name] = "fitted on"
        elif name in demographics or is_diagnosis(scans[name], study.sample.site):
            columns[name] = "own controls" if is_safe_within_people(study, name) else "no"
    return {name: how for name, how in columns.items() if scans[name].notna().any()}


def _values(study: Study, column: str) -> np.ndarray:
    """Floats for a quantity, and text objects for a category."""
    values = study.cohort.scans[column]
    if demographic_of(column) == AGE:
        ages = np.asarray(pd.to_numeric(values, errors="coerce"), dtype=float)
        if np.isfinite(ages).any():
            return np.where(np.isfinite(ages), ages, np.nan)
    is_coded = (
        is_diagnosis_like(column) or f"category({column})" in study.first_model.coding_.levels
    )
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > 2 and not is_coded:
        return values.to_numpy(float)
    return values.map(level_text, na_action="ignore").to_numpy(object)


def _by_site(values: np.ndarray, sample: Sample) -> pd.DataFrame:
    rows: list[dict[str, object]] = []
    for code in np.unique(sample.site):
        site, own = sample.sites[code], pd.Series(values[sample.site == code])
        if values.dtype == float:
            rows.append({"site": site, "people": len(own), **summary_of_numbers(own)})
        else:
            rows += (
                {"site": site, "level": level, "people": people, "share": people / len(own)}
                for level, people in with_rare_levels_pooled(
                    own.value_counts().sort_index()
                ).items()
            )
    return pd.DataFrame(rows)


def _incidence(mask: np.ndarray, nodes: int) -> sparse.csr_array:
    """(nodes, kept edges): 1 where the edge ends at the node."""
    ends = np.concatenate([end[mask] for end in edge_nodes(nodes)])
    edges = np.tile(np.arange(mask.sum()), 2)
    return sparse.csr_array((np.ones(len(ends), np.float32), (ends, edges)), (nodes, mask.sum()))


def _typical_scan(study: Study) -> np.ndarray:
    """The mean of the evened, kept weights, over scans of all sites that are scaled alike."""
    chosen = spread_over_sites(study.sample, TYPICAL_SCANS, study.random("typical"))
    weights = study.harmonized(UNHARMONIZED).weights(chosen.row, np.flatnonzero(study.mask))
    values = chosen.kind.evened(weights)
    return np.average(values, 0, np.nan_to_num(ratio(1, abs(values).sum(axis=1))))


def _count(
    kind: WeightKind,
    mask: np.ndarray,
    incidence: sparse.csr_array,
    typical: np.ndarray,
    model: Harmonizer | None,
    largest: np.ndarray,
    raw: np.ndarray,
    harmonized: np.ndarray,
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """A block's counts per scan, and the largest input on each of its edges."""
    after = inside(mask, harmonized)
    present, total = kind.present(after), np.nansum(after, axis=1)
    # A missing value counts as a typical one, so that it leaves the scan's similarity alone.
    evened = np.where(present | kind.is_amount, kind.evened(after), typical)
    inflated = raw[:, :0] > 0 if model is None else model.inflated(raw, harmonized, largest)
    counts = {
        **count_dropped(kind.sizes(inside(mask, raw)), present)._asdict(),
        **count_inputs(kind, raw, mask),
        "total_weight": total if kind.is_amount else ratio(total, present.sum(axis=1)),
        "size": total if kind.is_amount else ratio(np.nansum(abs(after), 1), present.sum(axis=1)),
        "present": present.sum(axis=1),
        "inflated_edges": inflated.sum(axis=1),
        "similarity": correlations(evened.T, typical[:, None]),
        "empty": (incidence @ present.T.astype(np.float32)).T == 0,
    }
    return counts, kind.sizes(raw).max(axis=0)


def _scans(counts: dict[str, np.ndarray], study: Study) -> pd.DataFrame:
    sample = study.sample
    scans = pd.DataFrame(
        {
            "scan_id": sample.scan,
            "site": sample.site_names,
            "participant_id": study.cohort.scans[PERSON].to_numpy(object),
            "age": sample.age,
            "sex": sample.sex_column,
            "total_weight": counts["total_weight"],
            "density": counts["present"] / len(study.mask),
            "empty_regions": counts["empty"].sum(axis=1),
            "similarity": counts["similarity"],
            "zeroed_edges": counts["dropped_edges"],
            "zeroed_weight_share": ratio(counts["dropped_weight"], counts["weight"]),
            "inflated_edges": counts["inflated_edges"],
            "failed": False if study.cohort.failed is None else study.cohort.failed,
        }
    )
    return scans.assign(**_outliers(scans, sample))


def _outliers(scans: pd.DataFrame, sample: Sample) -> dict[str, pd.Series]:
    tiny, total = np.finfo(float).tiny, scans["total_weight"]
    traits = pd.DataFrame(
        {
            "total weight": total if sample.kind.is_signed else np.log(total.clip(tiny)),
            "density": np.log(scans["density"].clip(tiny)),
            "similarity": np.arctanh(scans["similarity"].fillna(0).clip(-0.999, 0.999)),
        }
    )
    z = pd.DataFrame(robust_deviations(traits.to_numpy(), sample.site)[1], columns=traits.columns)
    z = z.abs().assign(similarity=-z["similarity"])
    largest = z.max(axis=1).where(sample.scans_per_site[sample.site] >= FEWEST_FOR_OUTLIERS)
    return {"outlier_z": largest, "outlier": z.idxmax(axis=1).where(largest > OUTLIER_Z)}


def _site_weights(
    scans: pd.DataFrame, counts: dict[str, np.ndarray], sample: Sample
) -> pd.DataFrame:
    total = partial(np.bincount, sample.site)
    people = scans[["total_weight", "density"]].groupby([sample.site, sample.person]).mean()
    by_site = people.groupby(level=0)
    zeroed = total(counts["dropped_edges"])
    inflated = scans["inflated_edges"].groupby(sample.site).sum()
    return pd.concat([by_site.mean(), by_site.std().add_suffix("_sd")], axis=1).assign(
        site=sample.sites,
        scans=sample.scans_per_site,
        zeroed_edges=zeroed.astype(int),
        zeroed_share=ratio(zeroed, total(counts["edges"])),
        zeroed_weight_share=ratio(total(counts["dropped_weight"]), total(counts["weight"])),
        inflated_edges=inflated,
        scans_with_empty_regions=total(scans["empty_regions"] > 0).astype(int),
        outliers=total(scans["outlier"].notna()).astype(int),
    )


def _empty_regions(empty: np.ndarray, study: Study) -> pd.DataFrame:
    sample = study.sample
    counts = np.array([empty[rows].sum(axis=0) for rows in sample.site_rows])
    site, node = np.nonzero(counts)
    return pd.DataFrame(
        {
            "site": np.array(sample.sites, dtype=object)[site],
            "node": study.cohort.nodes["label"].to_numpy(object)[node],
            "scans": counts[site, node],
            "share": counts[site, node] / sample.scans_per_site[site],
        }
    )
