"""Removing the stored results that a run outdates, before it writes its own.

Whatever survives was made from the same inputs, settings and fit as what is about to be written,
so a run that is killed at any point leaves no mixture.
"""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from connharm.bids.derivatives import (
    THRESHOLDED,
    GroupStore,
    MatrixStore,
    Stored,
    all_folders,
    encode_json,
    page_path,
    remove_if_empty,
    scan_folder,
    source_uris,
)
from connharm.bids.scans import Scan
from connharm.errors import OutputError
from connharm.runtime.files import remove_partials
from connharm.workflows.load import Loaded
from connharm.workflows.write import harmonized_sidecars, method_fields, thresholded_sidecars

if TYPE_CHECKING:
    from connharm.methods import Harmonizer

logger = logging.getLogger(__name__)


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
        self._settings = {m.name: encode_json(method_fields(m)["MethodSettings"]) for m in models}

    def of_matrix(self, entry: Stored, sidecar: Mapping[str, Any]) -> bool:
        ours = self._thresholded.get(entry.scan)
        if entry.desc == THRESHOLDED:
            return ours is None or _agree(sidecar, ours, "Digest", "Settings")
        source = {"Digest": sidecar.get("SourceDigest"), "Settings": sidecar.get("Settings")}
        if ours is not None and not _agree(source, ours, "Digest", "Settings"):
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


def _agree(first: Mapping[str, Any], second: Mapping[str, Any], *fields: str) -> bool:
    return all(first.get(field) == second[field] for field in fields)


def clear_for_participants(
    store: MatrixStore, loaded: Loaded, model: Harmonizer | None, started: float
) -> None:
    """Look only at this job's own scans, since other jobs may be at work on the rest."""
    freshness = Freshness(store, loaded, [] if model is None else [model])
    for sidecar in GroupStore(store.root, store.atlas, store.measure).models().values():
        # The model may know fewer or more sites than the stored one, but must share its first.
        if not freshness.of_fit(sidecar, list(sidecar.get("FitIDs", {}).values())[:1]):
            raise OutputError(
                f"{str(store.root)!r} holds the results of another fit than this model's, and the "
                "two must not be mixed. Choose another OUTPUT_DIR."
            )

    def is_current(entry: Stored, sidecar: Mapping[str, Any]) -> bool:
        return entry.scan not in loaded.excluded and freshness.of_matrix(entry, sidecar)

    clear_scans(store, loaded.plan.selection.scans, is_current, started)


def clear_scans(
    store: MatrixStore,
    scans: Sequence[Scan],
    is_current: Callable[[Stored, Mapping[str, Any]], bool],
    started: float,
) -> None:
    folders, names = {scan_folder(store.root, scan) for scan in scans}, {s.name for s in scans}
    stale = [
        entry
        for entry in store.entries(folders)
        if entry.scan in names and (sidecar := entry.sidecar()) and not is_current(entry, sidecar)
    ]
    group = GroupStore(store.root, store.atlas, store.measure)
    if stale and group.record.exists():
        logger.warning("The group's report and tables are out of date. Run the group level again.")
        group.remove_results()
    _remove(store.root, stale, list(folders), started)


def clear_for_group(
    store: MatrixStore, loaded: Loaded, models: Sequence[Harmonizer], started: float
) -> None:
    group, freshness = (
        GroupStore(store.root, store.atlas, store.measure),
        Freshness(store, loaded, models),
    )
    group.remove_results()
    for desc, sidecar in group.models().items():
        if not freshness.of_fit(sidecar, list(sidecar.get("FitIDs", {}).values())):
            group.retire_model(desc)
    folders = all_folders(store.root)
    stored = {entry: entry.sidecar() for entry in store.entries(folders)}
    gone = {*loaded.excluded, *_without_input(stored, loaded)}
    stale = [
        entry
        for entry, sidecar in stored.items()
        if entry.scan in gone or not sidecar or not freshness.of_matrix(entry, sidecar)
    ]
    group_folder = store.root / "group"
    shared = [store.root, store.root / "logs", group_folder, group_folder / "figures"]
    _remove(store.root, stale, [*folders, *shared], started)


def _without_input(stored: Mapping[Stored, Mapping[str, Any]], loaded: Loaded) -> set[str]:
    """The scans whose file has left one of this run's datasets, or now goes by another name."""
    roots = {scan.dataset.name: scan.dataset.root for scan in loaded.scans}
    names, in_use = {s.name for s in loaded.scans}, {source_uris(s)[0] for s in loaded.scans}
    gone = set()
    for entry, sidecar in stored.items():
        if entry.desc == THRESHOLDED and entry.scan not in names and "Sources" in sidecar:
            source = sidecar["Sources"][0]
            _, dataset, path = source.split(":", 2)
            if source in in_use or (
                dataset in roots and not os.path.lexists(roots[dataset] / path)
            ):
                gone.add(entry.scan)
    return gone


def _remove(root: Path, stale: list[Stored], folders: list[Path], started: float) -> None:
    if stale:
        logger.info("Removing %d matrices made from other inputs or settings", len(stale))
    for folder in folders:
        remove_partials(folder, older_than=started)
    # Harmonized matrices go first, so that none outlives the one that it was made from.
    for entry in sorted(stale, key=lambda entry: entry.desc == THRESHOLDED):
        if entry.desc == THRESHOLDED:
            page_path(root, entry.folder).unlink(missing_ok=True)
        entry.remove()
    for folder in {entry.folder for entry in stale}:
        remove_if_empty(root, folder)
