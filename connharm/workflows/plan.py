"""What a run will read and with which settings, from its options, a model and stored results."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from connharm.bids.covariates import read_covariates
from connharm.bids.datasets import absolute
from connharm.bids.derivatives import THRESHOLDED, MatrixStore, all_folders, stored_in
from connharm.bids.entities import comparable, legal_label
from connharm.bids.exclusions import Exclusions
from connharm.bids.measures import is_unweighted
from connharm.bids.participant_tables import unscanned_people
from connharm.bids.scans import Query, Scan, Selection
from connharm.bids.selection import find_scans
from connharm.bids.stacks import StackedStudy, is_stack, open_stack
from connharm.bids.weight_kinds import WeightKindError
from connharm.catalogue import SITE_JOINER
from connharm.checks.sites import require_site_column
from connharm.cohort import SCAN
from connharm.design.columns import combined_sites
from connharm.errors import (
    DataError,
    ModelError,
    NothingSelectedError,
    UsageError,
    itemized,
    quoted,
)
from connharm.formats.nodes import read_nodes
from connharm.formats.sheets import fold
from connharm.workflows.node_order import MODEL, NodeOrder
from connharm.workflows.options import DEFAULT_MIN_FRACTION, DEFAULT_SITE_COLUMN, Options, flag

if TYPE_CHECKING:
    from connharm.methods import Harmonizer

logger = logging.getLogger(__name__)

BUILT_IN_NORMALISATIONS = ("none", "total", "gmwmi", "mu")


@dataclass(frozen=True)
class ScanSettings:
    """How each scan is thresholded, normalised and written."""

    min_weight: float = 0.0
    min_fraction: float = DEFAULT_MIN_FRACTION
    density: float = 1.0
    normalize: str = "none"
    gmwmi_pattern: str | None = None
    output_format: str = "tsv"

    @property
    def columns(self) -> list[str]:
        """The covariates that the per-scan steps need."""
        return [] if self.normalize in BUILT_IN_NORMALISATIONS else [self.normalize]

    @property
    def portable(self) -> dict[str, Any]:
        """The settings that decide the weights, which a model carries to other institutions."""
        local = ("gmwmi_pattern", "output_format")
        return {name: value for name, value in asdict(self).items() if name not in local}


@dataclass(frozen=True)
class Plan:
    """The scans of one atlas and measure, and how they are to be prepared.

    ``selection`` includes the scans that ``exclusions`` names. ``as_written`` are a saved model's
    columns that its fit did not read as age or sex.
    """

    options: Options
    query: Query
    selection: Selection
    settings: ScanSettings
    nodes: pd.DataFrame | None
    model_nodes: NodeOrder | None
    exclusions: Exclusions
    as_written: tuple[str, ...] = ()

    @cached_property
    def excluded(self) -> dict[str, str]:
        """The user's reason for leaving out each scan, by its name."""
        return self.exclusions.reasons([scan.name for scan in self.selection.scans])

    @cached_property
    def scans(self) -> list[Scan]:
        """The scans to read."""
        return [scan for scan in self.selection.scans if scan.name not in self.excluded]

    def covariates(self, used: Collection[str], site: str | None = None) -> pd.DataFrame:
        """A row per scan, with every covariate that the dataset has."""
        site = site or self.options.site_column or DEFAULT_SITE_COLUMN
        used = list(dict.fromkeys([*used, *self.settings.columns]))
        (first, table), *others = (
            (part, read_covariates(self.query, self.scans, part, used, self.as_written))
            for part in site.split(SITE_JOINER)
        )
        if not others:
            return table
        for part, other in [(first, table), *others]:
            require_site_column(other, part)
        parts = [table[first], *(other[part] for part, other in others)]
        return table.assign(**{site: combined_sites(parts)})

    def unscanned(self, site: str) -> dict[str, str]:
        """The people whom a table lists in vain, where all people were asked for."""
        if self.options.participant_label:
            return {}
        return unscanned_people(self.query, self.selection.scans, site.split(SITE_JOINER)[0])

    @property
    def pooled_names(self) -> dict[str, str]:
        """The ``A=B`` that gave this atlas or measure its name, if one did."""
        requests = [*(("atlas", a) for a in self.query.atlases), ("measure", self.query.measure)]
        return {
            kind: request
            for kind, request in requests
            if request and "=" in request
            if legal_label(request.partition("=")[0]) == getattr(self.selection, kind)
        }

    def identities(self) -> pd.DataFrame:
        """A row per scan that only names it, for runs that need no covariate."""
        return pd.DataFrame({SCAN: [scan.name for scan in self.scans]})


def make_plans(
    options: Options, model: Harmonizer | None = None, inherit_from: Path | None = None
) -> list[Plan]:
    """Find the scans, one set per atlas.

    Parameters
    ----------
    inherit_from
        An output folder whose participant results supply the options that were left out.
    """
    made = {} if model is None else model.provenance_
    if model is not None and not made and not model.weight_kind.is_amount:
        # One that was saved from Python has no record, but knows what it was told.
        options = replace(options, weight_kind=options.weight_kind or model.weight_kind.name)
    query, selections = _find(options, made, inherit_from)
    if model is not None and len(selections) > 1:
        raise UsageError("A model holds one atlas. Name it alone with `atlas`.")
    if options.nodes is not None and len(selections) > 1:
        raise UsageError("`nodes` describes one atlas. Run each `atlas` with its own table.")
    gathered, exclusions = [], Exclusions(options.exclude)
    for selection in selections:
        if made:
            _require_same_names(selection, made)
        nodes, stored = options.nodes, None
        if inherit_from is not None:
            stored = _stored_settings(inherit_from, selection, options.weight_kind)
            kept = node_table_path(inherit_from, selection.atlas)
            nodes = nodes or (kept if kept.exists() else None)
        gathered.append(
            Plan(
                options,
                query,
                selection,
                _scan_settings(options, made.get("participant"), stored),
                selection.nodes if nodes is None else read_nodes(nodes),
                NodeOrder(tuple(made["nodes"]), MODEL) if made else None,
                exclusions,
                _as_written(model),
            )
        )
        if not made:
            _require_weighted_for_mu(gathered[-1])
    return gathered


def _require_weighted_for_mu(plan: Plan) -> None:
    """SIFT2's coefficient scales its own weights, and means nothing for plain counts."""
    names = plan.pooled_names.get("measure", plan.selection.measure).split("=")
    plain = [name for name in names if is_unweighted(name)]
    if plan.settings.normalize == "mu" and plain:
        raise UsageError(
            f"`normalize='mu'` scales streamlines that SIFT2 has weighted, and {plain[0]!r} counts "
            "them without weights. Choose a weighted measure, such as QSIRecon's "
            "`measure='sift_radius2_count'`, or another `normalize`."
        )


def _find(
    options: Options, made: dict[str, Any], inherit_from: Path | None
) -> tuple[Query, list[Selection]]:
    stack = _open_stack(options) if is_stack(absolute(options.bids_dir)) else None
    query = Query(
        bids_dir=options.bids_dir if stack is None else stack.path.parent,
        derivatives=options.derivatives,
        participants=options.participant_label,
        sessions=options.session_id,
        atlases=options.atlas,
        measure=options.measure,
        filter_file=options.bids_filter_file,
        covariates=options.covariates if stack is None else _table_beside(options),
        output_dir=options.output_dir,
        weight_kind=options.weight_kind or (stack.weight_kind if stack else None),
        has_model=bool(made),
        stack=stack,
    )
    earlier, kinds = set(), {}
    if made:
        earlier = {(made["atlas"], made["measure"])}
        kinds = {made["measure"]: made.get("weight_kind")}
    elif inherit_from is not None:
        earlier, kinds = _stored_requests(inherit_from)
    query = replace(query, earlier_kinds={comparable(m): kind for m, kind in kinds.items() if kind})
    measures = {measure for _, measure in earlier if query.measure in (None, measure)}
    if len(measures) == 1 and not (query.atlases and query.measure):
        atlases = tuple(sorted(atlas for atlas, measure in earlier if measure in measures))
        inherited = replace(
            query, atlases=query.atlases or atlases, measure=query.measure or measures.pop()
        )
        try:
            return inherited, find_scans(inherited)
        except WeightKindError:
            raise
        except NothingSelectedError, UsageError:
            pass  # The inputs may name them otherwise by now; the plain query says what there is.
    return query, find_scans(query)


def _open_stack(options: Options) -> StackedStudy:
    path, scratch = absolute(options.bids_dir), options.work_dir or options.output_dir
    if options.derivatives:
        raise UsageError(f"{path} holds all scans, so leave out `derivatives`.")
    if scratch is not None:  # A run that stops for bad input leaves no new folder behind.
        scratch = next(p for p in (absolute(scratch), *absolute(scratch).parents) if p.exists())
    return open_stack(path, _table_beside(options), options.edge_order, scratch)


def _table_beside(options: Options) -> Path | None:
    """A wide table may well be given as its own covariates."""
    is_itself = options.covariates and absolute(options.covariates) == absolute(options.bids_dir)
    return None if is_itself else options.covariates


def _stored_requests(output: Path) -> tuple[set[tuple[str, str]], dict[str, Any]]:
    """The stored atlases and measures with the names that they pool, and each measure's kind."""
    stored = (entry for entry in stored_in(all_folders(output)) if entry.desc == THRESHOLDED)
    examples = {(entry.atlas, entry.measure): entry for entry in stored}
    requests = set()
    kinds: dict[str, Any] = {}
    for (atlas, measure), entry in examples.items():
        sidecar = entry.sidecar()
        names = sidecar.get("PooledNames", {})
        requests.add((names.get("atlas", atlas), names.get("measure", measure)))
        kinds[measure] = sidecar.get("WeightKind") or kinds.get(measure)
    return requests, kinds


def _scan_settings(
    options: Options,
    model: Mapping[str, Any] | None = None,
    stored: Mapping[str, Mapping[str, Any]] | None = None,
) -> ScanSettings:
    """Take each setting from the model, the options, the stored results or the default.

    Parameters
    ----------
    model
        The settings of a saved model. Options may repeat them, but not differ.
    stored
        The settings of each scan that has a participant result.
    """
    names = [field.name for field in fields(ScanSettings)]
    settings = {name: value for name in names if (value := getattr(options, name)) is not None}
    require_agreement(settings, model or {})
    settings |= model or {}
    problems = []
    for name in names:
        if name in settings or not stored:
            continue
        scans_with = defaultdict(list)
        for scan, recorded in stored.items():
            scans_with[recorded.get(name)].append(scan)
        if len(scans_with) > 1:
            problems += [f"{flag(name)} {v}: {quoted(scans, 3)}" for v, scans in scans_with.items()]
        elif (value := next(iter(scans_with))) not in (None, getattr(ScanSettings, name)):
            logger.info("Using %s %s, as the participant results do.", flag(name), value)
            settings[name] = value
    if problems:
        raise DataError(
            itemized(
                "The stored participant results were made with different settings:",
                problems,
                "Give the value that you want, and the others are recomputed.",
            )
        )
    return ScanSettings(**settings)


def _stored_settings(
    output: Path, selection: Selection, given_kind: str | None
) -> dict[str, dict[str, Any]]:
    """Each scan's settings. The kind came from one stored scan, so the others must share it."""
    store = MatrixStore(output, selection.atlas, selection.measure)
    sidecars = {scan.name: store.entry(scan, THRESHOLDED).sidecar() for scan in selection.scans}
    kinds = {found["WeightKind"] for found in sidecars.values() if "WeightKind" in found}
    if given_kind is None and len(kinds) > 1:
        raise DataError(
            f"The stored participant results are of different kinds: {quoted(sorted(kinds))}. "
            "Give the `weight_kind` that you want, and the others are recomputed."
        )
    return {name: found["Settings"] for name, found in sidecars.items() if "Settings" in found}


def require_agreement(given: Mapping[str, Any], model: Mapping[str, Any]) -> None:
    """Stop if an option asks for something else than a saved model was made with."""
    problems = [
        f"{flag(name)}: the model has {model[name]!r}, not {value!r}"
        for name, value in given.items()
        if name in model and value is not None and value != model[name]
    ]
    if problems:
        raise ModelError(
            itemized(
                "The model was made with other settings:",
                problems,
                "Leave these options out, so that the model's own are used, or fit a new model.",
            )
        )


def _require_same_names(selection: Selection, made: dict[str, Any]) -> None:
    if selection.measure.casefold() != made["measure"].casefold():
        raise ModelError(
            f"The model was fitted on the measure {made['measure']!r}, and these scans have "
            f"{selection.measure!r}. Choose the same --measure, or fit a new model."
        )
    unnamed = not NodeOrder(tuple(made["nodes"]), MODEL).named
    if selection.atlas.casefold() != made["atlas"].casefold():
        difference = f"The model's atlas is {made['atlas']!r}, and the scans' {selection.atlas!r}."
        if unnamed:
            raise ModelError(
                f"{difference} Its nodes have no names to compare. Use the same atlas, by the "
                "same name, or fit a new model."
            )
        logger.warning("%s Check that they are the same.", difference)


def _as_written(model: Harmonizer | None) -> tuple[str, ...]:
    """A model must meet its columns in the units and codes that it was fitted on."""
    if model is None or not model.provenance_:
        return ()
    # Files of format 1 do not list them: only these three names were then known.
    recoded = model.provenance_.get("recoded_columns", ("age", "sex", "gender"))
    return tuple(column for column in model.coding_.columns if fold(column) not in recoded)


def node_table_path(output: Path, atlas: str) -> Path:
    """Where --nodes is kept, so that a later group run can leave the option out."""
    return output / f"atlas-{atlas}_nodes.tsv"
