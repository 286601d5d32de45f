"""Reading the selected scans into a cohort, with every problem listed at once."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from connharm.bids.scans import Scan
from connharm.cohort import Cohort
from connharm.design.columns import missing_values, numbers_of, require_columns
from connharm.errors import ConnharmError, DataError, UsageError, itemized, raise_all
from connharm.formats.connectome import Connectome, EmptyConnectomeError
from connharm.formats.registry import read_connectome
from connharm.runtime.blocks import EdgeArray, spans
from connharm.runtime.parallel import map_tasks
from connharm.workflows.inputs import Inputs
from connharm.workflows.node_order import NodeOrder, choose_order, numbered
from connharm.workflows.preparing import Preparation, Prepared
from connharm.workflows.workspace import Workspace

logger = logging.getLogger(__name__)

READ_BLOCK_VALUES = 2**18


class NothingLeftError(DataError):
    """Every selected scan is incomplete."""


@dataclass(frozen=True)
class Loaded:
    """A cohort, with what the outputs say about each of its scans.

    Attributes
    ----------
    excluded
        Why each scan that is not in the cohort was left out, by name.
    raw
        The weights before thresholding, if they were asked for.
    """

    inputs: Inputs
    cohort: Cohort
    scans: list[Scan]
    divisors: list[float]
    digests: list[str]
    excluded: dict[str, str]
    raw: EdgeArray | None


def load(
    inputs: Inputs,
    covariates: pd.DataFrame,
    needed: Sequence[str],
    workspace: Workspace,
    *,
    lengths: bool = False,
    raw: bool = False,
) -> Loaded:
    """Prepare every scan that has values in the ``needed`` columns."""
    scans, exclude = list(inputs.selection.scans), inputs.options.exclude_incomplete
    needed = list(dict.fromkeys([*needed, *inputs.settings.columns]))
    require_columns(covariates[:0], needed)
    gaps = missing_values(covariates, needed)
    complete = [row for row in range(len(scans)) if row not in gaps]
    problems: list[ConnharmError] = []
    if not exclude:
        try:
            require_columns(covariates, needed)
        except DataError as error:
            problems.append(error)
    excluded = {scans[row].name: reason for row, reason in gaps.items()}
    if not complete:
        raise_all(problems or [_nothing_left(excluded)])
    scans, covariates = [scans[row] for row in complete], covariates.iloc[complete]

    order, arrays, results = _read(inputs, scans, covariates, workspace, lengths, raw)
    for scan, result in zip(scans, results, strict=True):
        if exclude and isinstance(result.problem, EmptyConnectomeError):
            excluded[scan.name] = str(result.problem)
        elif result.problem is not None:
            problems.append(_with_remedy(result.problem))
    raise_all(problems)
    for name, reason in excluded.items():
        logger.warning("Left out %s: %s", name, reason)
    kept = [row for row, result in enumerate(results) if result.problem is None]
    if not kept:
        raise _nothing_left(excluded)
    arrays = {name: array[: len(kept)] for name, array in arrays.items()}
    cohort = Cohort(
        arrays["edges"],
        covariates.iloc[kept].reset_index(drop=True),
        order.table(inputs.nodes),
        arrays.get("lengths"),
        arrays.get("counts"),
    )
    return Loaded(
        inputs,
        cohort,
        [scans[row] for row in kept],
        [results[row].divisor for row in kept],
        [results[row].digest for row in kept],
        excluded,
        arrays.get("raw"),
    )


def _with_remedy(problem: ConnharmError) -> ConnharmError:
    if isinstance(problem, EmptyConnectomeError):
        return DataError(f"{problem} Or leave it out with --exclude-incomplete.")
    return problem


def _nothing_left(excluded: dict[str, str]) -> DataError:
    reasons = [f"{name}: {reason}" for name, reason in excluded.items()]
    return NothingLeftError(
        itemized("Every scan is incomplete:", reasons, "Supply what they lack.")
    )


def _read(
    inputs: Inputs,
    scans: list[Scan],
    covariates: pd.DataFrame,
    workspace: Workspace,
    lengths: bool,
    raw: bool,
) -> tuple[NodeOrder, dict[str, EdgeArray], list[Prepared]]:
    """The node order, the arrays of the scans that could be read, and each scan's outcome."""
    settings = inputs.settings
    if inputs.selection.is_property and settings.normalize != "none":
        raise UsageError(
            f"{inputs.selection.measure!r} is a property of streamlines, not an amount, so it "
            "cannot be normalised. Use --normalize none."
        )
    wanted = {
        "raw": raw,
        "counts": all(scan.counts for scan in scans),
        "lengths": lengths and all(scan.lengths for scan in scans),
    }
    extras = tuple(name for name, is_wanted in wanted.items() if is_wanted)
    column = numbers_of(covariates, *settings.columns) if settings.columns else np.ones(len(scans))
    work = list(zip(scans, column.tolist(), strict=True))
    order = _node_order(inputs, scans)
    while True:
        preparation = Preparation(inputs.options.bids_dir, settings, order, extras)
        arrays, results = _fill(preparation, work, workspace)
        largest = max(result.size for result in results)
        if not largest:
            return order, arrays, results
        # Edge lists leave out isolated nodes, so the first one may have been too small.
        order = replace(order, labels=numbered(largest))


def _fill(
    preparation: Preparation, work: list[tuple[Scan, float]], workspace: Workspace
) -> tuple[dict[str, EdgeArray], list[Prepared]]:
    nodes = len(preparation.order.labels)
    shape = (len(work), nodes * (nodes - 1) // 2)
    arrays = {name: workspace.array(shape) for name in ("edges", *preparation.extras)}
    blocks = [work[span] for span in spans(*shape, READ_BLOCK_VALUES)]
    results, row = [], 0
    label = f"Reading {len(work):,} scan{'s' * (len(work) > 1)} of {nodes} nodes"
    for block in map_tasks(preparation, blocks, python_bound=True, label=label):
        for result in block:
            for name, values in result.arrays.items():
                arrays[name][row : row + 1] = values[None]
            row += bool(result.arrays)
            results.append(replace(result, arrays={}))
    return arrays, results


def _node_order(inputs: Inputs, scans: list[Scan]) -> NodeOrder:
    samples: dict[tuple, tuple[str, Connectome]] = {}
    for scan in scans:
        kind = (scan.dataset, scan.weights.format)
        if kind not in samples:
            # A scan that cannot be read is reported later, together with the others.
            with suppress(ConnharmError):
                samples[kind] = str(scan.weights.path), read_connectome(scan.weights)
    table = None
    if inputs.nodes is not None:
        table = NodeOrder(tuple(inputs.nodes["label"]), "the node table")
    given = inputs.options.nodes is not None
    return choose_order(dict(samples.values()), table, inputs.model_nodes, given)
