"""The scans' graph measures, and the site effects on them."""

from collections.abc import Sequence
from functools import partial
from math import comb
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from connharm.errors import DataError
from connharm.evaluation.splits import (
    FEWEST_PAIRS,
    MOST_MATCHED_SITES,
    NO_MATCHES,
    Match,
    Sample,
    first_places,
    matches,
)
from connharm.evaluation.study import MORE_PEOPLE, Harmonized, Rows, Study, labelled, note, skipped
from connharm.graph import RELATIVE, counted_once, is_nodal, measures_of
from connharm.graph.measures import BLOCK_CELLS, GraphMeasures, graph_measures
from connharm.results.table import EVERYONE, MATCHED
from connharm.stats import adjusted_d, anova, complete_parts, with_q_values

CHECK = "graph measures"


def tabulate_graphs(study: Study, all_scans: bool) -> Rows:
    """The tables ``graphscans`` and ``graphnodes``, of as many scans as are affordable."""
    nodes, budget, count = len(study.cohort.nodes), study.budget, len(study.sample)
    sizes = {
        "The global measures": count if all_scans else budget.graph_scans(nodes),
        "Local efficiency": budget.local_efficiency_scans(nodes),
        "The nodal measures": budget.nodal_scans(nodes),
    }
    _, place = study.tested_scans()
    measured, detailed, tabled = (first_places(place, size) for size in sizes.values())
    names = list(measures_of(study.cohort.kind, lengths=study.cohort.lengths is not None))
    if "local_efficiency" not in names:
        del sizes["Local efficiency"]
        detailed = tabled
    results = _notes(study, sizes)
    for method in study.methods:
        work = partial(_tables, study, method, measured, detailed, tabled)
        try:
            results += work(names)
        except DataError:
            names = [name for name in names if not name.endswith("_mm")]
            results += work(names)
            text = "Some present edges have no positive length."
            results += skipped("measures in millimetres", text, "Check the length matrices.")
    return results


def _tables(
    study: Study,
    method: str,
    measured: np.ndarray,
    detailed: np.ndarray,
    tabled: np.ndarray,
    names: list[str],
) -> Rows:
    sample, label = study.sample, f"Measuring graphs ({method})"
    measure = partial(measure_scans, study.harmonized(method), seed=study.seed, label=label)
    whole = measure(sample.row[detailed], names)
    per_scan = whole.per_scan
    if (rest := sample.row[measured & ~detailed]).size:
        cheap = [n for n in names if not is_nodal(n) and "local_efficiency" not in n]
        per_scan = pd.concat([per_scan, measure(rest, cheap).per_scan]).sort_index()
    per_node = {name: values[tabled[detailed]].ravel() for name, values in whole.per_node.items()}
    labels = study.cohort.nodes["label"].astype(str).array
    nodes = _names(sample[tabled]).iloc[np.arange(tabled.sum()).repeat(len(labels))]
    nodes = nodes.assign(node=labels[np.tile(np.arange(len(labels)), tabled.sum())], **per_node)
    scans = _names(sample[measured]).join(per_scan)
    return labelled([("graphscans", scans), ("graphnodes", nodes)], method=method)


def _names(sample: Sample) -> pd.DataFrame:
    return pd.DataFrame({"scan_id": sample.scan, "site": sample.site_names}, sample.row)


def _notes(study: Study, sizes: dict[str, int]) -> Rows:
    results, count, kind = [], len(study.sample), study.cohort.weight_kind
    remedy = "Call connharm.graph_measures on the harmonized matrices."
    for what, size in sizes.items():
        if size < count:
            text = f"{what}: {size} of the {count} scans, drawn evenly from the sites."
            results += note(CHECK, "sampled", text, remedy)
    if not {"L", "R"} <= set(study.cohort.nodes["hemisphere"].dropna()):
        what = "strength" if kind.is_amount else "weight"
        text = "The node labels do not tell the hemispheres."
        remedy = "Give a table with the columns label and hemisphere (L or R) with `nodes`."
        results += skipped(f"intra- and inter-hemispheric {what}", text, remedy)
    if study.cohort.lengths is None and not kind.is_signed:
        text = "There are no length matrices, so an edge's length is its inverse weight."
        remedy = "Provide mean streamline lengths beside the connectomes."
        results += skipped("measures in millimetres", text, remedy)
    return results


def measure_scans(
    harmonized: Harmonized,
    rows: np.ndarray,
    names: Sequence[str],
    seed: int,
    label: str | None = None,
) -> GraphMeasures:
    """Harmonize and measure the scans at ``rows``, a block at a time."""
    cohort = harmonized.cohort
    options = {"hemispheres": list(cohort.nodes["hemisphere"]), "seed": seed, "measures": names}
    in_mm = any(name.endswith("_mm") for name in names)
    lengths = [cohort.lengths[rows]] if in_mm and cohort.lengths is not None else []
    measure = partial(_measure_block, options | {"kind": cohort.kind})
    parts = list(
        harmonized.blocks(measure, rows, *lengths, block_values=2 * BLOCK_CELLS, label=label)
    )
    return GraphMeasures(
        pd.concat([part.per_scan for part in parts]).set_axis(rows),
        {name: np.concatenate([p.per_node[name] for p in parts]) for name in parts[0].per_node},
    )


def _measure_block(
    options: dict[str, Any], raw: np.ndarray, harmonized: np.ndarray, *lengths: np.ndarray
) -> GraphMeasures:
    return graph_measures(harmonized, lengths=next(iter(lengths), None), **options)


def check_graphs(
    study: Study, scans: pd.DataFrame, nodes: pd.DataFrame, cohorts: dict[str, Sample]
) -> Rows:
    """Test the measures in ``graphscans`` and ``graphnodes``, for each cohort's people."""
    people = cohorts[EVERYONE]
    measured = pd.Index(people.scan).isin(scans["scan_id"])
    pairs = matches(people[measured & (people.site < MOST_MATCHED_SITES)])
    results = _matched_pairs(study, pairs)
    cohorts = {**cohorts, EVERYONE: study.sample[study.tested_scans()[0]]}
    for method in study.methods:
        per_scan = _measures(scans, method)
        unscaled = per_scan[counted_once(per_scan.columns)]
        found = [("matchedeffects", _matched_effects(unscaled, pair)) for pair in pairs]
        per_node = _measures(nodes, method)
        for cohort, sample in cohorts.items():
            effects = _global_effects(per_scan, sample) + _nodal_effects(study, per_node, sample)
            found += labelled(effects, cohort=cohort)
        results += labelled(found, method=method)
    return results


def _measures(table: pd.DataFrame, method: str) -> pd.DataFrame:
    return table[table["method"] == method].set_index("scan_id").select_dtypes(float)


def _global_effects(measures: pd.DataFrame, sample: Sample) -> Rows:
    effects = _site_effects(measures.reindex(sample.scan).to_numpy(), sample)
    if effects.empty:
        text = "They need two sites with three people each."
        return skipped("site effects on graph measures", text, MORE_PEOPLE)
    effects = effects.assign(measure=measures.columns[effects.index])
    # The relative measures are a family of their own, so that none counts twice.
    families = effects.groupby(effects["measure"].isin(RELATIVE.values()))
    return [("grapheffects", with_q_values(family)) for _, family in families]


def _nodal_effects(study: Study, measures: pd.DataFrame, sample: Sample) -> Rows:
    labels, results = study.cohort.nodes["label"].to_numpy(object), []
    position = measures.index[:: len(labels)].get_indexer(sample.scan)
    position, sample = position[position >= 0], sample[position >= 0]
    for name in filter(is_nodal, measures_of(study.cohort.kind)):
        effects = _site_effects(
            measures[name].to_numpy().reshape(-1, len(labels))[position], sample
        )
        if len(effects):
            effects = effects.assign(measure=name, node=labels[effects.index])
            results.append(("nodeeffects", with_q_values(effects)))
    return results


def _site_effects(values: np.ndarray, sample: Sample) -> pd.DataFrame:
    """A row per column of ``values`` that is known at two sites, indexed by its position."""
    parts = [pd.DataFrame()]
    for known, columns in complete_parts(values):
        rows = np.flatnonzero(known)[sample[known].comparable()]
        if len(rows):
            parts.append(_effects(values[rows][:, columns], sample[rows]).set_axis(columns))
    return pd.concat(parts).sort_index()


def _effects(values: np.ndarray, sample: Sample) -> pd.DataFrame:
    test = anova(values, sample.site, sample.adjustments)
    effects = pd.DataFrame(
        {"people": len(sample), "f": test.cohens_f, "statistic": test.statistic, "p": test.p}
    )
    if len(sample.occupied()) == 2:
        effects["d"] = adjusted_d(values, sample.site == sample.site.min(), sample.adjustments)
    return effects


def _matched_pairs(study: Study, pairs: list[Match]) -> Rows:
    if not pairs:
        return skipped(f"{MATCHED} sites", *NO_MATCHES)
    results = []
    for a, b in pairs:
        rows = {"site_a": a.site_names, "site_b": b.site_names, "scan_a": a.scan, "scan_b": b.scan}
        results.append(
            ("matchedpairs", pd.DataFrame(rows).assign(sex=a.sex_column, age_a=a.age, age_b=b.age))
        )
    if len(pairs) < (possible := comb(len(study.sample.sites), 2)):
        text = (
            f"Matched people are compared for {len(pairs)} of the {possible} pairs of sites. Both "
            f"must be among the {MOST_MATCHED_SITES} largest, and have {FEWEST_PAIRS} or more "
            "pairs of people who match in age and sex."
        )
        results += note(f"{MATCHED} sites", "restricted", text)
    return results


def _matched_effects(measures: pd.DataFrame, pair: Match) -> pd.DataFrame:
    a, b = (measures.loc[side.scan].to_numpy() for side in pair)
    parts = []
    for rows, columns in complete_parts(a + b):
        if rows.sum() > 1:
            effects = compare_matched(a[rows][:, columns], b[rows][:, columns])
            parts.append(effects.assign(measure=measures.columns[columns]).set_axis(columns))
    site_a, site_b = (side.site_names[0] for side in pair)
    return pd.concat(parts).sort_index().assign(site_a=site_a, site_b=site_b)


def compare_matched(a: np.ndarray, b: np.ndarray) -> pd.DataFrame:
    """Cohen's d and the Mann-Whitney test of each column, between two samples of equal size."""
    both = np.concatenate([a, b])
    d = adjusted_d(both, np.arange(len(both)) < len(a), np.empty((len(both), 0)))
    u, p = mannwhitneyu(a, b, method="asymptotic")
    # Ranks would make data of the rounding errors in a constant measure.
    return pd.DataFrame({"pairs": len(a), "d": d, "u": u, "p": np.where(np.isnan(d), np.nan, p)})
