"""``--deviations``: writing each scan's z scores and its table of regions, and summing them up."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from connharm.bids.derivatives import DEVIATION, MatrixStore, Stored, digest, table_files
from connharm.checks.diagnoses import controls_among, is_diagnosis
from connharm.cohort import PERSON, SCAN, to_matrices
from connharm.design import rows_where
from connharm.design.terms import parse_condition
from connharm.errors import ConnharmError
from connharm.results.deviation_schema import CONTROLS, OTHERS, REGIONS
from connharm.results.schema import described
from connharm.results.table import Table
from connharm.results.vocabulary import USUAL_Z
from connharm.runtime.blocks import map_scan_blocks
from connharm.runtime.files import workers_writing
from connharm.stats import ratio
from connharm.weights import SIGNED
from connharm.workflows.load import Loaded
from connharm.workflows.write import WRITE_BLOCK_VALUES, Sidecar, harmonized_sidecars

if TYPE_CHECKING:
    from connharm.methods import Harmonizer
    from connharm.methods.deviations import Deviations

# A z score is not known more closely, and its files are a third of the size.
DECIMALS = 3


def norms_ids(model: Harmonizer) -> dict[str, str]:
    """A fingerprint of each site's norms, which also depend on who counted as a control."""
    if isinstance(norms := model.norms_, str):
        return {}
    means = norms.parts["regions"].site_mean
    return {site["site"]: digest(site, row) for site, row in zip(norms.sites, means, strict=True)}


def write_deviations(store: MatrixStore, loaded: Loaded, model: Harmonizer) -> Deviations:
    """Score the cohort, write the scores, and return them."""
    cohort, extension = loaded.cohort, loaded.plan.settings.output_format
    found = model.all_deviations(cohort.edges, covariates=cohort.scans)
    entries = [store.entry(scan, DEVIATION) for scan in loaded.scans]
    with workers_writing(entry.folder for entry in entries) as writer:
        for _ in map_scan_blocks(
            partial(_write_block, tuple(cohort.nodes["label"]), extension, writer),
            found.edges,
            found.regions,
            entries,
            _sidecars(store, loaded, model, found.overall),
            block_values=WRITE_BLOCK_VALUES,
            python_bound=True,
            label=f"Writing the desc-{DEVIATION} matrices",
        ):
            pass
    return found


def region_rows(labels: Sequence[str], matrix: np.ndarray, regions: np.ndarray) -> pd.DataFrame:
    """The rows of `REGIONS`, given the z scores of a scan's connections and of its regions."""
    matrix = matrix.round(DECIMALS)
    return pd.DataFrame(
        {
            "node": labels,
            "z": regions.round(DECIMALS),
            "edges": np.isfinite(matrix).sum(axis=1) - 1,
            "edges_low": (matrix < -USUAL_Z).sum(axis=1),
            "edges_high": (matrix > USUAL_Z).sum(axis=1),
        }
    )


def norms_of_site(model: Harmonizer, site: str) -> dict[str, Any]:
    """Whom a scan of this site is compared with, and what is allowed for."""
    norms = model.require_norms()
    owners = zip(model.coding_.owners, norms.terms, strict=True)
    own = next(each for each in norms.sites if each["site"] == site)
    return {
        "People": sum(each["people"] for each in norms.sites if each["fit"] in (0, own["fit"])),
        "PeopleAtSite": own["people"],
        "ControlsBy": list(norms.diagnoses),
        "Given": list(dict.fromkeys(term for term, is_used in owners if is_used)),
    }


def deviation_tables(loaded: Loaded, model: Harmonizer, found: Deviations) -> dict[str, Table]:
    """A row for each scan, and the calibration at each site."""
    scans, labels = loaded.cohort.scans, loaded.cohort.nodes["label"].to_numpy()
    farthest = np.nan_to_num(np.abs(found.regions), nan=-1).argmax(axis=1)
    rows = pd.DataFrame(
        {
            SCAN: scans[SCAN].to_numpy(),
            "site": scans[model.site_column].to_numpy(),
            "who": np.where(_are_controls(loaded, model), CONTROLS, OTHERS),
            "edges_beyond": np.concatenate([*map_scan_blocks(_shares_beyond, found.edges)]),
            "regions_beyond": _shares_beyond(found.regions),
            "overall_z": found.overall.round(DECIMALS),
            "node": labels[farthest],
            "node_z": found.regions[np.arange(len(scans)), farthest].round(DECIMALS),
        }
    )
    shares = ["edges_beyond", "regions_beyond"]
    people = rows.groupby(["site", "who", scans[PERSON].to_numpy()])[shares].mean()
    by_site = people.groupby(["site", "who"])
    sites = by_site.mean().assign(people=by_site.size()).reset_index()
    norms = [norms_of_site(model, site) for site in sites["site"]]
    sites["norm_people"] = [each["PeopleAtSite"] for each in norms]
    sites["given"] = ", ".join(norms[0]["Given"]) or None
    return described({"deviations": rows, "deviationsites": sites})


def _are_controls(loaded: Loaded, model: Harmonizer) -> np.ndarray:
    """By the fitted group and by any diagnosis. A saved model may be given patients alone."""
    scans, fit_on = loaded.cohort.scans, loaded.plan.options.fit_on or model.fit_on
    site, marks = pd.factorize(scans[model.site_column])[0], np.ones(len(scans), bool)
    chosen = parse_condition(fit_on)[0] if fit_on else None
    for name in scans.columns.difference([model.site_column, *model.ignore_columns]):
        values = scans[name]
        if name == chosen:
            marks &= _meets(scans, fit_on)
        elif is_diagnosis(values, site) and (is_control := controls_among(values)).any():
            marks &= is_control
        elif name in model.require_norms().diagnoses and values.notna().any():
            marks[:] = False
    return marks


def _meets(scans: pd.DataFrame, condition: str | None) -> np.ndarray:
    try:
        return rows_where(scans, condition)
    except ConnharmError:
        return np.zeros(len(scans), bool)


def _shares_beyond(scores: np.ndarray) -> np.ndarray:
    return ratio((np.abs(scores) > USUAL_Z).sum(axis=1), np.isfinite(scores).sum(axis=1))


def _sidecars(
    store: MatrixStore, loaded: Loaded, model: Harmonizer, overall: np.ndarray
) -> list[Sidecar]:
    shared = {
        "Description": "Each connection's z score against the model's controls, and n/a where it "
        "has none. For research only.",
        "NonNegative": False,
        "WeightKind": SIGNED.name,
        "SourceWeightKind": loaded.cohort.kind,
    }
    sites = {
        site: {"NormsID": known, "Norms": norms_of_site(model, site)}
        for site, known in norms_ids(model).items()
    }
    return [
        sidecar | shared | sites[sidecar["Site"]] | {"OverallZ": None if np.isnan(z) else z}
        for sidecar, z in zip(
            harmonized_sidecars(store, loaded, model), overall.round(DECIMALS), strict=True
        )
    ]


def _write_block(
    labels: Sequence[str],
    extension: str,
    writer: str,
    block: np.ndarray,
    regions: np.ndarray,
    entries: Sequence[Stored],
    sidecars: Sequence[Sidecar],
) -> None:
    for edges, scores, entry, sidecar in zip(block, regions, entries, sidecars, strict=True):
        matrix = to_matrices(edges)
        table = table_files(REGIONS.table(region_rows(labels, matrix, scores)))
        entry.write(matrix.round(DECIMALS), labels, extension, sidecar, writer, table)
