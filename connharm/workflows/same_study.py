"""Telling whether the stored results are of the study that a run reads.

Paths cannot tell: studies move, and every container sees its input as /data. So the weights do.
"""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from connharm.bids.datasets import entries
from connharm.bids.derivatives import MatrixStore, all_folders, source_of
from connharm.bids.output_dataset import dataset_links
from connharm.bids.ownership import ScanFiles, stored_scans
from connharm.bids.scans import Scan
from connharm.bids.stacks import StackedStudy
from connharm.errors import ConnharmError, quoted
from connharm.formats.connectome import Connectome, MatrixSource
from connharm.formats.registry import read_connectome
from connharm.weights import SIGNED
from connharm.workflows.load import Loaded

logger = logging.getLogger(__name__)

MOST_COMPARED = 25
# A study that was exported again may have been rounded otherwise.
TOLERANCE = 1e-3


def replaced_by_others(
    store: MatrixStore, loaded: Loaded, stored: Mapping[str, ScanFiles]
) -> list[str]:
    """The scans that have a stored namesake with other weights, if the study is another one.

    It is the same study if at least half of the run's scans that are stored have kept their
    weights. A run may be about the corrected scans alone, so a stored scan of
    someone else can vouch for it.
    """
    shared = {
        scan.name: (scan, digest)
        for scan, digest in zip(loaded.scans, loaded.digests, strict=True)
        if scan.name in stored and stored[scan.name].source
    }
    unequal = [scan for name, (scan, d) in shared.items() if stored[name].source.get("Digest") != d]
    if 2 * len(unequal) <= len(shared):
        return []
    # Other settings change the digest too.
    sample = unequal[:: -(-len(unequal) // MOST_COMPARED)]
    changed = sum(not _has_weights_of(stored[scan.name], scan.weights) for scan in sample)
    if 2 * len(unequal) * changed <= len(shared) * len(sample):
        return []
    names = [scan.name for scan in unequal]
    vouched = _is_vouched_for(store, loaded.scans, loaded.plan.query.stack)
    if vouched or (vouched is None and _is_one_in_place(store.root, unequal)):
        logger.warning("Replacing the results of scans whose weights changed: %s.", quoted(names))
        return []
    return names


def _is_vouched_for(
    store: MatrixStore, scans: Sequence[Scan], stack: StackedStudy | None
) -> bool | None:
    """Whether the input holds the weights of another stored person, or None if it has nobody."""
    verdict = None
    examples = {scan.dataset.name: scan for scan in scans}
    people = {f"sub-{scan.participant}" for scan in scans}
    others = (e.name for e in entries(store.root) if e.name.startswith("sub-") and e.is_dir())
    for person in islice((name for name in others if name not in people), MOST_COMPARED):
        for files in stored_scans(store, all_folders(store.root, person)).values():
            if files.source:
                dataset, relative = source_of(files.source)
                # A dataset is named after its folder, so a move can rename it.
                like = examples.get(dataset, scans[0])
                source = replace(like.weights, path=like.dataset.root / relative)
                if stack is not None and like.weights.stacked is not None:
                    if (position := stack.positions.get(files.thresholded.scan)) is None:
                        continue
                    source = replace(
                        source, stacked=like.weights.stacked._replace(position=position)
                    )
                if same := _has_weights_of(files, source):
                    return True
                verdict = verdict if same is None else False
    return verdict


def _is_one_in_place(output: Path, scans: Collection[Scan]) -> bool:
    """A folder of one person has nobody to vouch for it, so it goes by where its input lay."""
    links = dataset_links(output)
    is_one = len({scan.participant for scan in scans}) == 1
    return is_one and all(
        links.get(scan.dataset.name) == scan.dataset.root.resolve().as_uri() for scan in scans
    )


def _has_weights_of(files: ScanFiles, source: MatrixSource) -> bool | None:
    """Whether thresholds and a divisor could make the stored matrix of this input."""
    try:
        stored, given = files.thresholded.read(files.source), read_connectome(source, SIGNED)
    except ConnharmError:
        return None
    kept = np.abs(stored.matrix) > 0
    ratios = _in_order_of(stored, given)[kept] / stored.matrix[kept]
    return bool(ratios.min() > (1 - TOLERANCE) * ratios.max())


def _in_order_of(stored: Connectome, given: Connectome) -> np.ndarray:
    if stored.labels and given.labels and set(stored.labels) == set(given.labels):
        order = [given.labels.index(label) for label in stored.labels]
        return given.matrix[np.ix_(order, order)]
    size = len(stored.matrix)
    if given.labels is None and len(given.matrix) == size + 1:  # Its first node is the unassigned.
        return given.matrix[1:, 1:]
    return np.pad(given.matrix, (0, max(0, size - len(given.matrix))))[:size, :size]
