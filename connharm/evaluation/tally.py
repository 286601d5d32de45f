"""One pass over all scans for each method: totals, what was zeroed or inflated, and outliers."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from connharm.cohort import PERSON, edge_nodes
from connharm.evaluation.dictionary.terms import UNHARMONIZED
from connharm.evaluation.results import Rows, labelled
from connharm.evaluation.roster import Roster, first_places, turns
from connharm.evaluation.statistics import correlations, ratio
from connharm.evaluation.study import Study, inside

if TYPE_CHECKING:
    from connharm.methods import Harmonizer

TYPICAL_SCANS = 200
OUTLIER_Z = 5
FEWEST_FOR_OUTLIERS = 5
MAD_TO_SD = 1.4826
# A spread below this is too small to matter, as where scans were normalised by their total.
LEAST_SPREAD = 0.02


def tally_scans(study: Study) -> Rows:
    mask, roster, results = study.shared.mask_, study.roster, []
    incidence, typical = _incidence(mask, len(study.cohort.nodes)), _typical_scan(study)
    # A few new scans say little of how large an edge may be, but their model knows.
    known = study.shared.largest_ * (not study.refit)
    for method in study.methods:
        count = partial(_count, mask, incidence, typical, study.models.get(method), known)
        parts, highest = [], np.zeros(len(mask))
        label = f"Tallying the scans ({method})"
        for part, largest in study.version(method).blocks(count, roster.row, label=label):
            parts.append(part)
            np.maximum(highest, largest, out=highest)
        counts = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if method == UNHARMONIZED:
            known = np.maximum(known, highest)
        scans = _scans(counts, study)
        tables = [
            ("scans", scans),
            ("siteweights", _site_weights(scans, counts, roster)),
            ("emptyregions", _empty_regions(counts["empty"], study)),
        ]
        results += labelled(tables, method=method)
    return results


def _incidence(mask: np.ndarray, nodes: int) -> sparse.csr_array:
    """(nodes, kept edges): 1 where the edge ends at the node."""
    ends = np.concatenate([end[mask] for end in edge_nodes(nodes)])
    edges = np.tile(np.arange(mask.sum()), 2)
    return sparse.csr_array((np.ones(len(ends), np.float32), (ends, edges)), (nodes, mask.sum()))


def _typical_scan(study: Study) -> np.ndarray:
    """The mean square root of the kept weights, over scans of all sites, each scaled to sum 1."""
    chosen = first_places(turns(study.roster.site, study.random("typical")), TYPICAL_SCANS)
    columns = np.flatnonzero(study.shared.mask_)
    roots = np.sqrt(study.version(UNHARMONIZED).weights(np.flatnonzero(chosen), columns))
    return np.nan_to_num(ratio(1, roots.sum(axis=1))) @ roots


def _count(
    mask: np.ndarray,
    incidence: sparse.csr_array,
    typical: np.ndarray,
    model: Harmonizer | None,
    largest: np.ndarray,
    raw: np.ndarray,
    harmonized: np.ndarray,
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    before, after = inside(mask, raw), inside(mask, harmonized)
    present = after > 0
    zeroed = (before > 0) & ~present
    inflated = raw[:, :0] > 0 if model is None else model.inflated(raw, harmonized, largest)
    counts = {
        "input_weight": before.sum(axis=1),
        "total_weight": after.sum(axis=1),
        "present": present.sum(axis=1),
        "zeroed_edges": zeroed.sum(axis=1),
        "zeroed_weight": before.sum(axis=1, where=zeroed),
        "inflated_edges": inflated.sum(axis=1),
        "similarity": correlations(np.sqrt(after).T, typical[:, None]),
        "empty": (incidence @ present.T.astype(np.float32)).T == 0,
    }
    return counts, raw.max(axis=0)


def _scans(counts: dict[str, np.ndarray], study: Study) -> pd.DataFrame:
    roster = study.roster
    scans = pd.DataFrame(
        {
            "scan_id": roster.scan,
            "site": roster.site_names,
            "participant_id": study.cohort.scans[PERSON].to_numpy(object),
            "age": roster.age,
            "sex": roster.sex_column,
            "total_weight": counts["total_weight"],
            "density": counts["present"] / len(study.shared.mask_),
            "empty_regions": counts["empty"].sum(axis=1),
            "similarity": counts["similarity"],
            "zeroed_edges": counts["zeroed_edges"],
            "zeroed_weight_share": ratio(counts["zeroed_weight"], counts["input_weight"]),
            "inflated_edges": counts["inflated_edges"],
        }
    )
    return scans.assign(**_outliers(scans, roster))


def _outliers(scans: pd.DataFrame, roster: Roster) -> dict[str, pd.Series]:
    tiny = np.finfo(float).tiny
    traits = pd.DataFrame(
        {
            "total weight": np.log(scans["total_weight"].clip(tiny)),
            "density": np.log(scans["density"].clip(tiny)),
            "similarity": np.arctanh(scans["similarity"].fillna(0).clip(-0.999, 0.999)),
        }
    )
    offsets = traits - traits.groupby(roster.site).transform("median")
    # A small site's own spread is often too small by chance, so the cohort's is the least.
    own, pooled = offsets.abs().groupby(roster.site).transform("median"), offsets.abs().median()
    z = offsets / (MAD_TO_SD * own.clip(pooled, axis=1)).clip(LEAST_SPREAD)
    z = z.abs().assign(similarity=-z["similarity"])
    largest = z.max(axis=1).where(roster.scans_per_site[roster.site] >= FEWEST_FOR_OUTLIERS)
    return {"outlier_z": largest, "outlier": z.idxmax(axis=1).where(largest > OUTLIER_Z)}


def _site_weights(
    scans: pd.DataFrame, counts: dict[str, np.ndarray], roster: Roster
) -> pd.DataFrame:
    total = partial(np.bincount, roster.site)
    people = scans[["total_weight", "density"]].groupby([roster.site, roster.person]).mean()
    by_site = people.groupby(level=0)
    zeroed = total(counts["zeroed_edges"])
    inflated = scans["inflated_edges"].groupby(roster.site).sum()
    return pd.concat([by_site.mean(), by_site.std().add_suffix("_sd")], axis=1).assign(
        site=roster.sites,
        scans=roster.scans_per_site,
        zeroed_edges=zeroed.astype(int),
        zeroed_share=ratio(zeroed, zeroed + total(counts["present"])),
        zeroed_weight_share=ratio(total(counts["zeroed_weight"]), total(counts["input_weight"])),
        inflated_edges=inflated,
        scans_with_empty_regions=total(scans["empty_regions"] > 0).astype(int),
        outliers=total(scans["outlier"].notna()).astype(int),
    )


def _empty_regions(empty: np.ndarray, study: Study) -> pd.DataFrame:
    roster = study.roster
    counts = np.array([empty[rows].sum(axis=0) for rows in roster.site_rows])
    site, node = np.nonzero(counts)
    return pd.DataFrame(
        {
            "site": np.array(roster.sites, dtype=object)[site],
            "node": study.cohort.nodes["label"].to_numpy(object)[node],
            "scans": counts[site, node],
            "share": counts[site, node] / roster.scans_per_site[site],
        }
    )
