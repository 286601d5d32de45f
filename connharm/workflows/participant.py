"""The participant level: prepare each scan on its own, and apply a saved model if given one."""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from connharm.bids.derivatives import page_path, scan_folder, source_uris
from connharm.bids.output_dataset import check_dataset, list_participants, start_dataset
from connharm.cohort import to_matrices
from connharm.report.participant_page import ScanView, Unusual, render_participant
from connharm.runtime.blocks import EdgeArray, spans
from connharm.runtime.files import workers_writing, write_if_changed
from connharm.runtime.parallel import map_tasks
from connharm.runtime.workspace import Workspace
from connharm.version import __version__
from connharm.workflows.deviations import norms_of_site, region_rows, write_deviations
from connharm.workflows.load import Loaded, NothingLeftError, load
from connharm.workflows.memory import participant_need
from connharm.workflows.options import Options, flag
from connharm.workflows.plan import Plan, make_plans
from connharm.workflows.reruns import clear_for_participants, participant_changes, require_wanted
from connharm.workflows.saved_model import checked_against, columns_to_apply, open_model
from connharm.workflows.write import store_of, write_harmonized, write_thresholded

if TYPE_CHECKING:
    from connharm.methods import Harmonizer
    from connharm.methods.deviations import Deviations

logger = logging.getLogger(__name__)

PAGES_PER_TASK = 32
# The fields of a ScanView, with each matrix still as one row of its array.
Fields = dict[str, Any]
MATRICES = ("before", "after", "harmonized")


def run_participant(options: Options, output: Path, workspace: Workspace) -> None:
    started = time.time()
    model = open_model(options)
    if options.method and model is None:
        logger.info("Methods are fitted at the group level, so --method has no effect here.")
    if options.export:
        logger.warning("All scans are exported at the group level, so --export has no effect here.")
    atlases, planned = [], []
    for plan in make_plans(options, model):
        try:
            atlases.append(_load(plan, model, workspace))
            planned.append(participant_changes(output, plan, atlases[-1], model))
        except NothingLeftError as error:
            # One person's job must not fail a whole array that was told to leave such scans out.
            logger.warning("%s", error)
            planned.append(participant_changes(output, plan, None, model))
    scans = [scan for loaded in atlases for scan in loaded.scans]
    check_dataset(output, scans)
    require_wanted(planned, options.overwrite)
    if scans:
        start_dataset(output, scans)
    for changes in planned:
        clear_for_participants(changes, started)
    if not scans:
        return

    harmonized = deviations = None
    for loaded in atlases:
        store = store_of(output, loaded.plan)
        write_thresholded(store, loaded)
        if model is not None:
            harmonized = write_harmonized(store, loaded, model)
            _warn_of_inflation(loaded, model, harmonized)
            if options.deviations:
                deviations = write_deviations(store, loaded, model)
    _write_pages(output, atlases, model, harmonized, deviations)
    list_participants(output, scans, create=False)
    logger.info("Done. The results are in %s", output)


def _load(plan: Plan, model: Harmonizer | None, workspace: Workspace) -> Loaded:
    workspace.expect(partial(participant_need, model))
    if model is None:
        covariates = plan.covariates([]) if plan.settings.columns else plan.identities()
        return load(plan, covariates, [], workspace, raw=True)
    covariates = plan.covariates(model.coding_.columns, model.site_column)
    loaded = load(plan, covariates, columns_to_apply(model, plan.options), workspace, raw=True)
    loaded = checked_against(model, loaded)
    if plan.options.deviations:
        model.norms_design_of(loaded.cohort.scans)
    return loaded


def _warn_of_inflation(loaded: Loaded, model: Harmonizer, harmonized: EdgeArray) -> None:
    for row, scan in enumerate(loaded.scans):
        before, after = (np.asarray(a[row : row + 1]) for a in (loaded.cohort.edges, harmonized))
        if count := model.inflated(before, after, model.largest_).sum():
            logger.warning(
                "%s inflated %d of the weights of %s. Check that the model suits this scan.",
                model.name,
                count,
                scan.name,
            )


def _write_pages(
    output: Path,
    atlases: Sequence[Loaded],
    model: Harmonizer | None,
    edges: EdgeArray | None,
    deviations: Deviations | None,
) -> None:
    """Write each session's page. ``edges`` are the model's results, if one was applied."""
    pages: dict[Path, list[Fields]] = defaultdict(list)
    thresholded = [_is_thresholded(loaded) for loaded in atlases]
    for loaded, is_thresholded in zip(atlases, thresholded, strict=True):
        selection, labels = loaded.plan.selection, tuple(loaded.cohort.nodes["label"])
        arrays = dict(zip(MATRICES, (loaded.raw, loaded.cohort.edges, edges), strict=True))
        for row, (scan, divisor) in enumerate(zip(loaded.scans, loaded.divisors, strict=True)):
            pages[page_path(output, scan_folder(output, scan))].append(
                {
                    "name": f"{scan.name}_atlas-{selection.atlas}_meas-{selection.measure}",
                    "source": source_uris(scan)[0],
                    "labels": labels,
                    "method": None if model is None else model.name,
                    "divisor": divisor,
                    "kind": selection.kind,
                    "is_thresholded": is_thresholded,
                    "is_masked": model is not None and not model.mask_.all(),
                    "unusual": model and deviations and _unusual(loaded, model, deviations, row),
                    **{key: a if a is None else a[row : row + 1] for key, a in arrays.items()},
                }
            )
    steps = atlases[0].plan.settings.portable if any(thresholded) else {}
    settings = {flag(name): str(value) for name, value in steps.items()}
    work = list(pages.items())
    with workers_writing([output]) as writer:
        for _ in map_tasks(
            partial(_write_some_pages, settings | {"connharm": __version__}, writer),
            [work[span] for span in spans(len(work), 1, PAGES_PER_TASK)],
            python_bound=True,
            label="Writing the participant pages",
        ):
            pass


def _unusual(loaded: Loaded, model: Harmonizer, found: Deviations, row: int) -> Fields:
    """The fields of a scan's `Unusual`, with its z scores still as rows of their arrays."""
    scan = loaded.cohort.scans[row : row + 1]
    norms = norms_of_site(model, scan[model.site_column].iloc[0])
    return {
        "matrix": found.edges[row : row + 1],
        "regions": found.regions[row],
        "overall": found.overall[row],
        "people": norms["People"],
        "people_at_site": norms["PeopleAtSite"],
        "given": norms["Given"],
        "cautions": [outside.text for outside in model.outside_range(scan)],
    }


def _is_thresholded(loaded: Loaded) -> bool:
    return loaded.cohort.weight_kind.is_amount or any(scan.counts for scan in loaded.scans)


def _write_some_pages(
    settings: Mapping[str, str], writer: str, pages: Sequence[tuple[Path, list[Fields]]]
) -> None:
    for path, scans in pages:
        views = [ScanView(**fields | _matrices(fields)) for fields in scans]
        write_if_changed(path, render_participant(path.stem, views, settings).encode(), writer)


def _matrices(fields: Fields) -> Fields:
    present = [key for key in MATRICES if fields[key] is not None]
    matrices: Fields = {key: to_matrices(np.asarray(fields[key])[0]) for key in present}
    if own := fields["unusual"]:
        matrix = to_matrices(np.asarray(own["matrix"])[0])
        regions = region_rows(fields["labels"], matrix, own["regions"]).to_dict("records")
        matrices["unusual"] = Unusual(**own | {"matrix": matrix, "regions": regions})
    return matrices
