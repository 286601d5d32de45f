"""Reading scans into a cohort: each is put in node order, thresholded and normalised."""

import logging
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from connharm.bids.derivatives import all_folders, digest, stored_in
from connharm.bids.normalization_files import (
    find_interface_image,
    find_mu,
    interface_volume,
    read_mu,
)
from connharm.bids.scans import Scan
from connharm.catalogue import SITE_JOINER
from connharm.checks.failure import Failure, enforce
from connharm.checks.screening import Screening
from connharm.cohort import Cohort, to_edges
from connharm.design.columns import missing_values, numbers_of, require_columns
from connharm.design.demographics import DEMOGRAPHICS, default_terms
from connharm.errors import ConnharmError, DataError, UsageError, itemized, quoted, raise_all
from connharm.formats.connectome import (
    Connectome,
    EmptyConnectomeError,
    ImpossibleWeightError,
    IncompleteConnectomeError,
    MatrixSource,
)
from connharm.formats.datalad import with_unfetched_as_one
from connharm.formats.registry import read_connectome
from connharm.runtime.blocks import EdgeArray, joined, spans
from connharm.runtime.parallel import map_tasks, tracked
from connharm.runtime.workspace import Workspace
from connharm.stats import Dropped, count_dropped
from connharm.thresholding import strong_edges
from connharm.weights import PROPERTY, WeightKind
from connharm.wording import counted
from connharm.workflows.fetching import naming_all_unfetched
from connharm.workflows.node_order import (
    NodeOrder,
    OtherNodesError,
    choose_order,
    numbered,
    order_of_table,
)
from connharm.workflows.options import DEFAULT_MIN_FRACTION, DEFAULT_SITE_COLUMN, Options
from connharm.workflows.plan import Plan, ScanSettings, make_plans

logger = logging.getLogger(__name__)

READ_BLOCK_VALUES = 2**18
StrPath = str | PathLike[str]


class NothingLeftError(DataError):
    """Every selected scan is incomplete or excluded."""


@dataclass(frozen=True)
class Loaded:
    """A cohort, with what the outputs say about each of its scans.

    Attributes
    ----------
    excluded
        Why each scan that is not in the cohort was left out, by name.
    raw
        The weights before thresholding, if they were asked for.
    accepted
        The checks that failed, and that the user chose to pass over.
    thresholded
        What the thresholds took from each scan.
    unscanned
        The people without a connectome, each with the table that lists them.
    """

    plan: Plan
    cohort: Cohort
    scans: list[Scan]
    divisors: list[float]
    digests: list[str]
    excluded: dict[str, str]
    raw: EdgeArray | None
    accepted: list[Failure]
    thresholded: Dropped
    unscanned: dict[str, str] = field(default_factory=dict)

    def screened(self, screening: Screening) -> Loaded:
        """Run the checks that compare scans, with the user's choice of those to accept."""
        screening = replace(screening, accept=self.plan.options.accept)
        cohort, accepted = screening.run(self.cohort, np.array(self.divisors))
        return replace(self, cohort=cohort, accepted=self.accepted + accepted)


def load_cohort(
    bids_dir: StrPath,
    *,
    atlas: str | None = None,
    measure: str | None = None,
    weight_kind: str | None = None,
    participant_label: str | Sequence[str] = (),
    session_id: str | Sequence[str] = (),
    bids_filter_file: StrPath | None = None,
    derivatives: StrPath | Sequence[StrPath] = (),
    covariates: StrPath | None = None,
    edge_order: str | None = None,
    nodes: StrPath | None = None,
    site_column: str | Sequence[str] = DEFAULT_SITE_COLUMN,
    min_weight: float | None = None,
    min_fraction: float = DEFAULT_MIN_FRACTION,
    density: float | None = None,
    normalize: str = "none",
    gmwmi_pattern: str | None = None,
    exclude: StrPath | Sequence[StrPath] = (),
    exclude_incomplete: bool = False,
    accept: str | Sequence[str] = (),
) -> Cohort:
    """Read a dataset, or one file of all scans, into memory.

    The scans are made symmetric, thresholded and normalised, but not masked or harmonized.
    Each parameter means what the command-line option of the same name means. Nothing is written.
    ``exclude_incomplete`` leaves out incomplete matrices, and scans that lack their site, age or
    sex. The checks that compare scans are left to the estimators.

    Returns
    -------
    Cohort
        With ``edges`` (scans, edges), ``scans`` (a row of covariates per scan) and ``nodes``.
    """
    for name, share in (("min_fraction", min_fraction), ("density", density)):
        if share is not None and not 0 <= share <= 1:
            raise UsageError(f"{name} is a share from 0 to 1, such as 0.4 for 40%, not {share}.")
    site_column = SITE_JOINER.join(_several(site_column))
    options = Options(
        Path(bids_dir),
        atlas=_several(atlas or ()),
        measure=measure,
        weight_kind=weight_kind,
        participant_label=_several(participant_label),
        session_id=_several(session_id),
        bids_filter_file=_path(bids_filter_file),
        derivatives=_several(derivatives),
        covariates=_path(covariates),
        edge_order=edge_order,
        nodes=_path(nodes),
        site_column=site_column,
        min_weight=min_weight,
        min_fraction=min_fraction,
        density=density,
        normalize=normalize,
        gmwmi_pattern=gmwmi_pattern,
        exclude=_several(exclude),
        exclude_incomplete=exclude_incomplete,
        accept=_several(accept),
    )
    with naming_all_unfetched(options):
        return _cohort_of(options, site_column)


def _cohort_of(options: Options, site_column: str) -> Cohort:
    plan, *others = make_plans(options)
    if others:
        raise UsageError("A cohort holds one atlas. Call load_cohort once for each.")
    table = plan.covariates(DEMOGRAPHICS)
    wanted = [site_column, *default_terms(table)] if options.exclude_incomplete else []
    needed = [column for column in wanted if column in table]
    with Workspace(Path(), mem_mb=sys.maxsize) as workspace:
        return load_study(plan, table, needed, workspace, site_column, lengths=True).cohort


def _several(values: StrPath | Sequence[StrPath]) -> tuple[str, ...]:
    return tuple(map(str, [values] if isinstance(values, str | PathLike) else values))


def _path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)


def load_study(
    plan: Plan,
    covariates: pd.DataFrame,
    needed: Sequence[str],
    workspace: Workspace,
    site: str,
    lengths: bool,
) -> Loaded:
    """`load` a whole study, in which everyone whom the tables or `exclude` name is expected."""
    options, unscanned = plan.options, plan.unscanned(site)
    if options.exclude:
        stored = [] if options.output_dir is None else stored_in(all_folders(options.output_dir))
        names = {scan.name for scan in plan.selection.scans} | {entry.scan for entry in stored}
        is_part = options.participant_label or options.session_id or options.bids_filter_file
        plan.exclusions.require_known(names | unscanned.keys(), is_whole_study=not is_part)
        named = plan.exclusions.reasons(unscanned)
        unscanned = {person: table for person, table in unscanned.items() if person not in named}
    if unscanned:
        logger.warning(
            "Listed as participants, but without a connectome: %s (%s).",
            counted(len(unscanned), "person", "people"),
            ", ".join(unscanned),
        )
    return replace(load(plan, covariates, needed, workspace, lengths=lengths), unscanned=unscanned)


def load(
    plan: Plan,
    covariates: pd.DataFrame,
    needed: Sequence[str],
    workspace: Workspace,
    *,
    lengths: bool = False,
    raw: bool = False,
) -> Loaded:
    """Prepare every scan that has values in the ``needed`` columns."""
    scans, exclude = plan.scans, plan.options.exclude_incomplete
    needed = list(dict.fromkeys([*needed, *plan.settings.columns]))
    if not scans:
        raise _nothing_left(plan.excluded)
    require_columns(covariates[:0], needed)
    gaps = missing_values(covariates, needed)
    complete = [row for row in range(len(scans)) if row not in gaps]
    problems: list[ConnharmError] = []
    if not exclude:
        try:
            require_columns(covariates, needed)
        except DataError as error:
            problems.append(error)
    excluded = plan.excluded | {scans[row].name: reason for row, reason in gaps.items()}
    if not complete:
        raise_all(problems or [_nothing_left(excluded)])
    scans, covariates = [scans[row] for row in complete], covariates.iloc[complete]

    order, arrays, results = _read(plan, scans, covariates, workspace, lengths, raw)
    impossible = []
    for scan, result in zip(scans, results, strict=True):
        if exclude and isinstance(result.problem, IncompleteConnectomeError):
            excluded[scan.name] = str(result.problem)
        elif isinstance(result.problem, ImpossibleWeightError):
            impossible.append(result.problem)
        elif result.problem is not None:
            problems.append(_with_remedy(result.problem))
    problems = [*with_unfetched_as_one(problems), *_as_one(impossible, plan)]
    failures = [failure for result in results for failure in result.failures]
    raise_all(problems + [f.error for f in failures if f.check not in plan.options.accept])
    if plan.excluded:
        logger.info("Left out, as `exclude` asks: %s", ", ".join(plan.excluded))
    for name in (name for name in excluded if name not in plan.excluded):
        logger.warning("Left out %s: %s", name, excluded[name])
    if shifted := [
        s.name for s, result in zip(scans, results, strict=True) if result.had_unassigned
    ]:
        logger.warning(
            "Dropped the first row and column of %s, which have one node more than the node table, "
            "as with tck2connectome -keep_unassigned. If the table lacks a region instead, add it.",
            quoted(shifted, 3),
        )
    kept = [row for row, result in enumerate(results) if result.problem is None]
    if not kept:
        raise _nothing_left(excluded)
    arrays = {name: array[: len(kept)] for name, array in arrays.items()}
    cohort = Cohort(
        arrays["edges"],
        covariates.iloc[kept].reset_index(drop=True),
        order.table(plan.nodes),
        arrays.get("lengths"),
        arrays.get("counts"),
        kind=plan.selection.kind.name,
    )
    return Loaded(
        plan,
        cohort,
        [scans[row] for row in kept],
        [results[row].divisor for row in kept],
        [results[row].digest for row in kept],
        excluded,
        arrays.get("raw"),
        enforce(failures, plan.options.accept),
        Dropped(*joined((results[row].thresholded for row in kept), axis=0)),
    )


def _with_remedy(problem: ConnharmError) -> ConnharmError:
    if isinstance(problem, IncompleteConnectomeError):
        return type(problem)(f"{problem} Or leave it out with `exclude_incomplete`.")
    return problem


def _as_one(problems: list[ImpossibleWeightError], plan: Plan) -> Sequence[ConnharmError]:
    """Impossible weights in many scans have one cause, which is mostly the wrong kind."""
    kind, has_model = plan.selection.kind, plan.query.has_model
    if not problems or (len(problems) == 1 and not has_model):
        return problems
    remedy = kind.rule
    if has_model:
        remedy = (
            f"The model was fitted on weights of the kind {kind.name!r}, and takes no others. "
            "Correct or convert the files, or use a model that was fitted on weights like theirs."
        )
    headline = (
        f"Impossible weights for the kind {kind.name!r}, in {counted(len(problems), 'scan')}:"
    )
    cells = [str(problem).removesuffix(kind.rule).rstrip() for problem in problems]
    return [ImpossibleWeightError(itemized(headline, cells, remedy, most=5))]


def _nothing_left(excluded: dict[str, str]) -> DataError:
    reasons = [f"{name}: {reason or 'named by `exclude`'}" for name, reason in excluded.items()]
    return NothingLeftError(
        itemized("Every scan is left out:", reasons, "Supply what they lack, or exclude fewer.")
    )


@dataclass(frozen=True)
class ReadScan:
    """One scan's edges by name (``edges``, and what else was asked for), or why there are none.

    Attributes
    ----------
    size
        The nodes that an edge list reaches to, if that is more than the order allows for.
    nodes
        The same for all scans whose weights have the same nodes, if these are not the order's.
    """

    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    divisor: float = 1.0
    digest: str = ""
    problem: ConnharmError | None = None
    size: int = 0
    nodes: str = ""
    failures: tuple[Failure, ...] = ()
    had_unassigned: bool = False
    thresholded: tuple[np.ndarray, ...] = ()


@dataclass(frozen=True)
class ScanReader:
    """How to prepare any scan of a run.

    Attributes
    ----------
    extras
        Arrays wanted beside ``edges``: ``counts``, ``lengths``, and the unthresholded ``raw``.
    """

    bids_dir: Path
    settings: ScanSettings
    kind: WeightKind
    order: NodeOrder
    extras: tuple[str, ...]

    def __call__(self, block: Sequence[tuple[Scan, float]]) -> list[ReadScan]:
        """Prepare scans, each given with its value in the normalising column."""
        prepared = []
        for scan, column_value in block:
            try:
                prepared.append(self._prepare(scan, column_value))
            except ConnharmError as problem:
                prepared.append(ReadScan(problem=problem))
        return prepared

    def _prepare(self, scan: Scan, column_value: float) -> ReadScan:
        connectome = read_connectome(scan.weights, self.kind)
        if not self.order.fixed and len(connectome.matrix) > len(self.order.labels):
            return ReadScan(size=len(connectome.matrix))
        try:
            raw = self._edges(scan.weights, connectome)
        except OtherNodesError as problem:
            labels = connectome.labels or numbered(len(connectome.matrix))
            return ReadScan(problem=problem, nodes=digest(sorted(labels)))
        amounts, failures = raw, connectome.failures
        if scan.counts is not None:
            counts = read_connectome(scan.counts)
            amounts, failures = self._edges(scan.counts, counts), failures + counts.failures
        limits, kept = self.settings, np.ones(len(raw), bool)
        if self.kind.is_amount or scan.counts is not None:
            kept = strong_edges(amounts, limits.min_weight, limits.min_fraction, limits.density)
        edges = raw * kept
        if not edges.any():
            raise EmptyConnectomeError(
                f"No edge of {scan.weights} passes the thresholds. Lower them."
            )
        divisor = self._divisor(scan, edges, column_value)
        arrays = {"edges": edges / divisor}
        decisive = arrays["edges"] if scan.counts is None else np.stack([edges, amounts * kept])
        if "raw" in self.extras:
            arrays["raw"] = raw
        if "counts" in self.extras:
            arrays["counts"] = amounts * kept
        if "lengths" in self.extras and scan.lengths is not None:
            lengths = read_connectome(scan.lengths, PROPERTY)
            arrays["lengths"] = self._edges(scan.lengths, lengths) * kept
            failures += lengths.failures
        read = ReadScan(arrays, divisor, digest(self.order.labels, decisive), failures=failures)
        return replace(
            read,
            had_unassigned=self.order.has_unassigned(connectome),
            thresholded=count_dropped(self.kind.sizes(raw)[None], kept),
        )

    def _edges(self, source: MatrixSource, connectome: Connectome) -> np.ndarray:
        return to_edges(self.order.arrange(connectome, str(source.path)))

    def _divisor(self, scan: Scan, edges: np.ndarray, column_value: float) -> float:
        match self.settings.normalize:
            case "none":
                return 1.0
            case "total":
                return float(edges.sum())
            case "mu":
                return 1 / read_mu(find_mu(scan))
            case "gmwmi":
                pattern = self.settings.gmwmi_pattern
                return interface_volume(find_interface_image(scan, self.bids_dir, pattern))
        if column_value <= 0:
            raise DataError(
                f"{scan.name} has {column_value:g} in column {self.settings.normalize!r}, "
                "which cannot divide its weights. Correct the value."
            )
        return column_value


def _read(
    plan: Plan,
    scans: list[Scan],
    covariates: pd.DataFrame,
    workspace: Workspace,
    lengths: bool,
    raw: bool,
) -> tuple[NodeOrder, dict[str, EdgeArray], list[ReadScan]]:
    """The node order, the arrays of the scans that could be read, and each scan's outcome."""
    settings = plan.settings
    _require_amounts_for_steps(plan, scans)
    wanted = {
        "raw": raw,
        "counts": all(scan.counts for scan in scans),
        "lengths": lengths and all(scan.lengths for scan in scans),
    }
    extras = tuple(name for name, is_wanted in wanted.items() if is_wanted)
    column = numbers_of(covariates, *settings.columns) if settings.columns else np.ones(len(scans))
    work = list(zip(scans, column.tolist(), strict=True))
    # A damaged stack is one problem, not one for each scan.
    for source in (scans[0].weights, scans[0].counts, scans[0].lengths if lengths else None):
        if source is not None and source.stacked is not None:
            source.stacked.read()
    order = _node_order(plan, scans)
    tried = {order.labels}
    while True:
        reader = ScanReader(plan.query.bids_dir, settings, plan.selection.kind, order, extras)
        arrays, results = _fill(reader, work, workspace)
        if largest := max(result.size for result in results):
            # Edge lists leave out isolated nodes, so the first one may have been too small.
            order = replace(order, labels=numbered(largest))
        elif (usual := _usual_order(plan, scans, results)) and usual.labels not in tried:
            order = usual
        else:
            return order, arrays, results
        tried.add(order.labels)


def _require_amounts_for_steps(plan: Plan, scans: list[Scan]) -> None:
    """A low FA or a weak correlation is no weak detection, and has no total to be a share of."""
    selection, settings = plan.selection, plan.settings
    if selection.kind.is_amount:
        return
    what = f"The weights of {selection.measure!r} are of the kind {selection.kind.name!r}, so they"
    if settings.normalize != "none":
        raise UsageError(f"{what} cannot be normalised. Use `normalize='none'`.")
    has_limits = settings.min_weight or settings.density < 1
    has_limits = has_limits or settings.min_fraction not in (0, DEFAULT_MIN_FRACTION)
    if has_limits and not all(scan.counts for scan in scans):
        raise UsageError(
            f"{what} can be thresholded only by streamline counts beside them, and there are none. "
            "Leave out `min_weight`, `min_fraction` and `density`, and threshold after harmonizing."
        )


def _usual_order(plan: Plan, scans: list[Scan], results: list[ReadScan]) -> NodeOrder | None:
    """The nodes of most scans, if the first scan, whose nodes were tried, is the odd one."""
    others = Counter(result.nodes for result in results if result.nodes)
    for nodes, count in others.most_common(1):
        if count > sum(result.problem is None for result in results):
            return _node_order(
                plan, [s for s, r in zip(scans, results, strict=True) if r.nodes == nodes]
            )
    return None


def _node_order(plan: Plan, scans: list[Scan]) -> NodeOrder:
    samples: dict[tuple, tuple[str, Connectome]] = {}
    for scan in scans:
        kind = (scan.dataset, scan.weights.format)
        if kind not in samples:
            # A scan that cannot be read is reported later, together with the others.
            with suppress(ConnharmError):
                samples[kind] = (
                    str(scan.weights.path),
                    read_connectome(scan.weights, plan.selection.kind),
                )
    table = None if plan.nodes is None else order_of_table(plan.nodes, plan.selection.kind)
    given = plan.options.nodes is not None
    return choose_order(dict(samples.values()), table, plan.model_nodes, given)


def _fill(
    reader: ScanReader, work: list[tuple[Scan, float]], workspace: Workspace
) -> tuple[dict[str, EdgeArray], list[ReadScan]]:
    nodes = len(reader.order.labels)
    shape = (len(work), nodes * (nodes - 1) // 2)
    arrays = {name: workspace.array(shape) for name in ("edges", *reader.extras)}
    blocks = [work[span] for span in spans(*shape, READ_BLOCK_VALUES)]
    results, row = [], 0
    label = f"Reading {len(work):,} scan{'s' * (len(work) > 1)} of {nodes} nodes"
    if work[0][0].weights.stacked is None:
        prepared = map_tasks(reader, blocks, python_bound=True, label=label)
    else:  # This process holds the stack, and each worker would have to read it again.
        prepared = tracked(map(reader, blocks), label, len(blocks))
    for block in prepared:
        for result in block:
            for name, values in result.arrays.items():
                arrays[name][row : row + 1] = values[None]
            row += bool(result.arrays)
            results.append(replace(result, arrays={}))
    return arrays, results
