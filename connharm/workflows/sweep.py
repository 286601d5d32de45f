"""Repeating the analyses under other edge masks, each with models fitted anew."""

import logging
from collections.abc import Callable, Iterator, Mapping

import pandas as pd

from connharm.errors import UsageError
from connharm.evaluation.graph_tests import tabulate_graphs
from connharm.evaluation.run import study_of
from connharm.evaluation.study import gathered
from connharm.methods import Harmonizer, fit_masked
from connharm.results.schema import SCHEMAS, described
from connharm.results.table import Table
from connharm.stats import SIGNIFICANCE
from connharm.workflows.fit import threshold_of
from connharm.workflows.load import Loaded
from connharm.workflows.saved_model import mask_settings

logger = logging.getLogger(__name__)

Models = Mapping[str, Harmonizer]
Tables = Mapping[str, Table]
# Takes the models, and the rows of ``graphscans``.
Analyses = Callable[[Models, pd.DataFrame], Tables]

_EFFECTS = {"contrast": "d", "clinical": "rho", "wherenodes": "d", "whereedges": "d"}


def check_sweep(loaded: Loaded) -> None:
    """Stop at a consistency that leaves no network to measure."""
    nodes, possible = len(loaded.cohort.nodes), loaded.cohort.edges.shape[1]
    lowest = min(loaded.plan.options.sweep)
    if (kept := round(lowest * possible)) < nodes / 2:
        raise UsageError(
            f"`sweep={lowest}` keeps {kept} of {possible} edges, too few to reach all {nodes} "
            f"regions. Give values above {nodes / 2 / possible:.2g}."
        )


def sweep(loaded: Loaded, models: Models, analyses: Analyses, own: Tables) -> dict[str, Table]:
    """The table ``sweep``. ``own`` are the run's tables, whose consistency is always in it."""
    options, cohort = loaded.plan.options, loaded.cohort
    first = next(iter(models.values()))
    settings, parts = mask_settings(first), []
    for consistency in sorted({*options.sweep, settings["consistency"]}):
        mask, tables = first.mask_, own
        if consistency != settings["consistency"]:
            logger.info("Repeating the analyses at a consistency of %g", consistency)
            threshold = threshold_of(settings | {"consistency": consistency})
            mask = threshold.mask_of(cohort)
            refitted = {name: fit_masked(model, cohort, mask) for name, model in models.items()}
            shared = options.evaluation, threshold, options.seed, True, options.family_column
            graphs = tabulate_graphs(study_of(cohort, refitted, *shared)[0], all_scans=True)
            tables = analyses(refitted, gathered(graphs)["graphscans"])
        parts += [
            rows.assign(consistency=consistency, kept_edges=mask.sum()) for rows in _tests(tables)
        ]
    rows = pd.concat(parts, ignore_index=True).reindex(columns=list(SCHEMAS["sweep"].columns))
    return described({"sweep": _without_unfound_places(rows)})


def _tests(tables: Tables) -> Iterator[pd.DataFrame]:
    """The rows of each analysis, under the same names."""
    asked = tables["where"].rows[["method", "term", "column", "case", "control", "subset"]]
    for name, effect in _EFFECTS.items():
        if name in tables:
            rows = tables[name].rows
            if "column" not in rows:
                rows = rows.merge(asked).assign(adjustment="site")
            ends = {effect + end: "effect" + end for end in ("", "_low", "_high")}
            yield rows.rename(columns=ends | {"node": "node_a"}).assign(table=name)


def _without_unfound_places(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep a region or a connection only if it was found at some consistency."""
    found = rows[["p_fwe", "p_network"]].lt(SIGNIFICANCE).any(axis=1) | rows["node_a"].isna()
    place = [rows[name] for name in ("table", "method", "term", "node_a", "node_b")]
    return rows[found.groupby(place, dropna=False).transform("any")]
