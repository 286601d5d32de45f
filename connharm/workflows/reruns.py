"""Deciding which stored results a run outdates, and removing them before it writes its own.

Whatever survives was made from the same inputs, settings and fit as what is about to be written,
so a run that is killed at any point leaves no mixture. Nothing changes until the removals of
every atlas are known to be wanted.
"""

import logging
import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from connharm.bids.derivatives import (
    DEVIATION,
    THRESHOLDED,
    GroupStore,
    MatrixStore,
    Stored,
    all_folders,
    encode_json,
    possible_folders,
    remove_if_empty,
    source_of,
    source_uris,
)
from connharm.bids.output_dataset import locked, unlist_participants
from connharm.bids.ownership import (
    LEDGERS,
    Ledger,
    ScanFiles,
    group_ledger,
    nodes_ledger,
    refuse_foreign,
    scan_files,
    stored_scans,
)
from connharm.catalogue import desc_label
from connharm.errors import OutputError, itemized, quoted
from connharm.runtime.files import remove_partials
from connharm.wording import counted
from connharm.workflows.deviations import norms_ids
from connharm.workflows.export import content_digest, export_paths
from connharm.workflows.load import Loaded
from connharm.workflows.plan import Plan
from connharm.workflows.same_study import replaced_by_others
from connharm.workflows.write import (
    harmonized_sidecars,
    method_fields,
    node_table_to_write,
    remove_citations,
    store_of,
    thresholded_sidecars,
    write_citations,
)

if TYPE_CHECKING:
    from connharm.methods import Harmonizer

logger = logging.getLogger(__name__)

# Why a run would take a scan's results away.
NOT_SELECTED = "outside this run's selection, but of the fit that it replaces"
INCOMPLETE = "left out as incomplete"
GONE = "that the input does not have"
OTHER_STUDY = "with other weights under the same names, as in another study"


class Freshness:
    """Tells whether a stored result agrees with this run."""

    def __init__(self, store: MatrixStore, loaded: Loaded, models: Sequence[Harmonizer]) -> None:
        names = [scan.name for scan in loaded.scans]
        self._thresholded = dict(zip(names, thresholded_sidecars(loaded), strict=True))
        self._harmonized: dict[str, dict[str, Any]] = {}
        self._fit_ids: set[str] | None = None
        if models:
            sidecars = harmonized_sidecars(store, loaded, models[0])
            self._harmonized = dict(zip(names, sidecars, strict=True))
            self._fit_ids = set(models[0].provenance_["fit_ids"].values())
        self._norms = next(filter(None, map(norms_ids, models)), None)
        self._settings = {m.name: encode_json(method_fields(m)["MethodSettings"]) for m in models}

    def of_matrix(self, entry: Stored, sidecar: Mapping[str, Any]) -> bool:
        ours = self._thresholded.get(entry.scan)
        kind = sidecar.get("SourceWeightKind", sidecar.get("WeightKind"))
        if ours is not None and kind not in (None, ours["WeightKind"]):
            return False
        if (
            entry.desc == DEVIATION
            and self._norms
            and sidecar.get("NormsID") != self._norms.get(sidecar.get("Site", ""))
        ):
            return False
        if entry.desc == THRESHOLDED:
            return ours is None or _agree(sidecar, ours, "Digest", "Settings")
        source = {"Digest": sidecar.get("SourceDigest"), "Settings": sidecar.get("Settings")}
        if not sidecar or (ours is not None and not _agree(source, ours, "Digest", "Settings")):
            return False
        expected = self._harmonized.get(entry.scan)
        return self.of_fit(sidecar, [sidecar.get("FitID")]) and (
            expected is None or _agree(sidecar, expected, "FitID", "CovariateDigest")
        )

    def of_fit(self, sidecar: Mapping[str, Any], fit_ids: Sequence[Any]) -> bool:
        """Another method's results stay if they came from the same data and shared settings."""
        if self._fit_ids is None:
            return True
        settings = encode_json(sidecar.get("MethodSettings"))
        same_settings = self._settings.get(sidecar.get("Method", ""), settings) == settings
        return bool(fit_ids) and set(fit_ids) <= self._fit_ids and same_settings

    def stale(self, files: ScanFiles) -> list[Stored]:
        return [
            entry for entry, found in files.sidecars.items() if not self.of_matrix(entry, found)
        ]


def _agree(first: Mapping[str, Any], second: Mapping[str, Any], *fields: str) -> bool:
    return all(first.get(field) == second[field] for field in fields)


@dataclass
class Changes:
    """What a run is about to do to the stored results of one atlas.

    Attributes
    ----------
    folders
        Where it may tidy up after killed runs.
    stale
        The matrices to remove, by scan.
    lost
        Why it would not replace them, for each scan whose removal the user has not asked for.
    claims
        The files that it will write, with the ledgers that they go into.
    retired
        The labels of the stored models that a group run outdates.
    current_exports
        The labels of the exports that it would write just as they are.
    """

    store: MatrixStore
    scans: dict[str, ScanFiles]
    folders: list[Path]
    stale: dict[str, list[Stored]] = field(default_factory=dict)
    lost: dict[str, str] = field(default_factory=dict)
    claims: dict[Ledger, list[Path]] = field(default_factory=dict)
    retired: list[str] = field(default_factory=list)
    current_exports: list[str] = field(default_factory=list)

    @property
    def group(self) -> GroupStore:
        return GroupStore(self.store.root, self.store.atlas, self.store.measure)

    def drop(self, scan: str, entries: Collection[Stored], why: str | None = None) -> None:
        if entries:
            self.stale[scan] = list(entries)
            if why is not None:
                self.lost[scan] = why


def participant_changes(
    output: Path, plan: Plan, loaded: Loaded | None, model: Harmonizer | None
) -> Changes:
    """Look only at this job's own scans, since other jobs may be at work on the rest.

    ``loaded`` is None if every one of them is left out.
    """
    store = store_of(output, plan)
    names = {scan.name for scan in plan.selection.scans}
    folders = list({f for scan in plan.selection.scans for f in possible_folders(output, scan)})
    changes = Changes(store, stored_scans(store, folders, names), folders)
    _drop_left_out(changes, plan, names if loaded is None else loaded.excluded)
    if loaded is None:
        return changes
    models = [] if model is None else [model]
    freshness = Freshness(store, loaded, models)
    for sidecar in changes.group.models().values():
        # The model may know fewer or more sites than the stored one, but must share its first.
        if not freshness.of_fit(sidecar, list(sidecar.get("FitIDs", {}).values())[:1]):
            raise OutputError(
                f"{str(output)!r} holds the results of another fit than this model's, and the "
                "two must not be mixed. Choose another OUTPUT_DIR."
            )
    _replace_scans(changes, loaded, models, freshness)
    for scan in loaded.scans:
        files = changes.scans[scan.name]
        files.adopt_page()
        changes.claims[files.ledger].append(files.page)
    return changes


def group_changes(output: Path, loaded: Loaded, models: Sequence[Harmonizer]) -> Changes:
    store, folders = store_of(output, loaded.plan), all_folders(output)
    shared = [output / name for name in ("", "logs", LEDGERS, "group", "group/figures")]
    changes = Changes(store, stored_scans(store, folders), [*folders, *shared])
    freshness, group = Freshness(store, loaded, models), changes.group
    _replace_scans(changes, loaded, models, freshness)
    _drop_left_out(changes, loaded.plan, loaded.excluded)
    _drop_unselected(changes, loaded, freshness)
    changes.retired = [
        desc
        for desc, sidecar in group.models().items()
        if not freshness.of_fit(sidecar, list(sidecar.get("FitIDs", {}).values()))
    ]
    changes.current_exports = [
        desc
        for desc, sidecar in group.exports().items()
        if sidecar and sidecar.get("ContentDigest") == content_digest(loaded)
        if freshness.of_fit(sidecar, list(sidecar.get("FitIDs", {}).values()))
    ]
    files = [path for model in models for path in group.model(desc_label(model.name))]
    files += [path for model in models for path in export_paths(group, loaded, model)]
    changes.claims[group_ledger(group)] = [*files, *group.mask, group.record, group.report]
    return changes


def _replace_scans(
    changes: Changes, loaded: Loaded, models: Sequence[Harmonizer], freshness: Freshness
) -> None:
    """Plan for the scans that the run writes."""
    store, extension = changes.store, loaded.plan.settings.output_format
    changes.lost |= dict.fromkeys(replaced_by_others(store, loaded, changes.scans), OTHER_STUDY)
    descs = [THRESHOLDED, *(desc_label(model.name) for model in models)]
    descs += [DEVIATION] * loaded.plan.options.deviations
    for scan in loaded.scans:
        if scan.name not in changes.scans:
            changes.scans[scan.name] = scan_files(store.root, store.entry(scan, THRESHOLDED))
        files = changes.scans[scan.name]
        changes.drop(scan.name, freshness.stale(files))
        changes.claims[files.ledger] = [
            path
            for entry in (store.entry(scan, desc) for desc in descs)
            for path in (entry.path(extension), entry.path("json"), *entry.tables)
        ]
    if table := node_table_to_write(store, loaded):
        changes.claims[nodes_ledger(store.root, table)] = [table]


def _drop_left_out(changes: Changes, plan: Plan, left_out: Collection[str]) -> None:
    """Plan for the selected scans that are excluded or incomplete."""
    kept = []
    for name in sorted(changes.scans.keys() & left_out):
        files = changes.scans[name]
        # Participant jobs threshold a scan whatever it lacks, and that is no reason to stop.
        is_harmless = list(files.sidecars) == [files.thresholded] and (
            files.source.get("Settings") in (None, asdict(plan.settings))
        )
        if name in plan.excluded:
            changes.drop(name, files.sidecars)
        elif plan.options.overwrite or not is_harmless:
            changes.drop(name, files.sidecars, INCOMPLETE)
        else:
            kept.append(name)
    if kept:
        logger.warning(
            "These scans are left out, but keep their thresholded matrices of an earlier run: %s. "
            "`overwrite` removes them.",
            quoted(kept),
        )


def _drop_unselected(changes: Changes, loaded: Loaded, freshness: Freshness) -> None:
    """Plan for the stored scans that a group run did not find, or was not asked for."""
    selection = loaded.plan.selection.scans
    others = sorted(changes.scans.keys() - {scan.name for scan in selection})
    if not others:
        return
    excluded = loaded.plan.exclusions.reasons(others)
    roots = {scan.dataset.name: scan.dataset.root for scan in selection}
    by_digest = dict(zip(loaded.digests, (scan.name for scan in loaded.scans), strict=True))
    stack = loaded.plan.query.stack
    # The scans of a stack share their file, which so tells nothing about any one of them.
    by_source = {source_uris(scan)[0]: scan.name for scan in loaded.scans if stack is None}
    is_other_study = OTHER_STUDY in changes.lost.values()
    for name in others:
        files = changes.scans[name]
        stale, source = freshness.stale(files), files.source
        dataset, relative = source_of(source) if source else (None, "")
        now = by_digest.get(source.get("Digest", "")) or by_source.get(f"bids:{dataset}:{relative}")
        # A dataset that was moved may have another name.
        places = [roots[dataset]] if dataset in roots else roots.values()
        is_absent = not any(os.path.lexists(root / relative) for root in places)
        if stack is not None:
            is_absent = name not in stack.positions
        if name in excluded or (now and _is_relabelled(name, now)):
            changes.drop(name, files.sidecars)
        elif is_other_study or (is_absent and (dataset in roots or stale)):
            changes.drop(name, files.sidecars, GONE)
        else:
            changes.drop(name, stale, NOT_SELECTED)


def _is_relabelled(first: str, second: str) -> bool:
    """A label gains its dataset's name when a pooled dataset has the same one."""
    shorter, longer = sorted((first, second), key=len)
    return longer.endswith(shorter.removeprefix("sub-"))


def require_wanted(planned: Sequence[Changes], overwrite: bool) -> None:
    """Stop at a user's file that is in the way, or at results that would go unasked."""
    claims = (claim for changes in planned for claim in changes.claims.items())
    refuse_foreign([path for ledger, paths in claims for path in ledger.foreign(paths)])
    lines = []
    for changes in planned:
        by_reason = defaultdict(list)
        for scan, why in sorted(changes.lost.items()):
            by_reason[why].append(scan)
        lines += [
            f"{changes.group.prefix}, {counted(len(scans), 'scan')} {why}: {quoted(scans)}"
            for why, scans in by_reason.items()
        ]
    if not lines:
        return
    if overwrite:
        logger.warning("%s", itemized("As `overwrite` allows, results are removed of:", lines))
        return
    matrices = sum(len(each.stale.get(scan, ())) for each in planned for scan in each.lost)
    reasons = {why for each in planned for why in each.lost.values()}
    keep = "Nothing was changed. To keep these results, choose another `output_dir`"
    remedy = (
        f"{keep}. To replace them with this study's, add `overwrite`."
        if OTHER_STUDY in reasons
        else f"{keep}, or bring the scans back into the run. To remove them, name them with "
        "`exclude`, or add `overwrite`."
    )
    raise OutputError(
        itemized(
            f"This run would remove {counted(matrices, 'matrix', 'matrices')} from "
            f"{str(planned[0].store.root)!r}, of scans that it does not replace:",
            lines,
            remedy,
        )
    )


def clear_for_participants(changes: Changes, started: float) -> None:
    group = changes.group
    sidecars = (changes.scans[s].sidecars[e] for s, stale in changes.stale.items() for e in stale)
    if any(sidecars) and (os.path.lexists(group.record) or any(group.exports().values())):
        logger.warning("The group's report and tables are out of date. Run the group level again.")
        with locked(group.root, "root"):
            _remove_results(group, group_ledger(group))
        write_citations(group.root, {})
    _clear(changes, started)


def clear_for_group(changes: Changes, started: float) -> Ledger:
    """Returns the group's ledger, for the tables and figures, whose names are not yet known."""
    group = changes.group
    ledger = next(each for each, paths in changes.claims.items() if group.record in paths)
    _remove_results(group, ledger, changes.current_exports)
    for desc in changes.retired:
        group.retire_model(desc)
    ledger.forget_absent()
    _clear(changes, started)
    return ledger


def _remove_results(group: GroupStore, ledger: Ledger, exports: Collection[str] = ()) -> None:
    """Remove all but the models and these exports, starting with what vouches for the rest."""
    ledger.save()
    if os.path.lexists(group.record):
        remove_citations(group.root)
    outdated = [path for d in group.exports() if d not in exports for path in group.export(d)]
    ledger.remove([*outdated, group.report, group.record, *group.results()])
    ledger.save()


def _clear(changes: Changes, started: float) -> None:
    """Remove the stale matrices, and enter the names of the new files."""
    root = changes.store.root
    if count := sum(map(len, changes.stale.values())):
        logger.info("Removing %d matrices made from other inputs or settings", count)
    for folder in changes.folders:
        remove_partials(folder, older_than=started)
    emptied = set()
    for scan, stale in changes.stale.items():
        files = changes.scans[scan]
        _remove_matrices(files, stale)
        remove_if_empty(root, files.thresholded.folder)
        if files.ledger not in changes.claims:
            files.ledger.save()
            emptied.add(scan.partition("_")[0])
    unlist_participants(root, {person for person in emptied if not (root / person).exists()})
    for ledger, paths in changes.claims.items():
        ledger.claim(paths)


def _remove_matrices(files: ScanFiles, stale: list[Stored]) -> None:
    """Nothing may outlive what it shows or was made from, so the page goes first."""
    page = files.adopt_page()
    methods = (files.sidecars[entry].get("Method") for entry in stale)
    # A page that DataLad has not fetched may show any of them.
    shows_one = not page or any(f"Harmonized ({method})".encode() in page for method in methods)
    paths = [files.page] if shows_one or files.thresholded in stale else []
    for entry in sorted(stale, key=lambda entry: entry.desc == THRESHOLDED):
        paths += entry.paths
    files.ledger.remove(paths)
