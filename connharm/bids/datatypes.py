"""Structural or functional: which connectomes a run takes, and where their results go."""

import logging
from collections import defaultdict
from pathlib import PurePath

from connharm.bids.discovery import others_are_structural
from connharm.bids.entities import DWI, FUNC, comparable, scan_entities
from connharm.bids.scans import ConnectomeFile, Query
from connharm.errors import UsageError, itemized, quoted
from connharm.weights import AMOUNT, WeightKind

logger = logging.getLogger(__name__)


def choose_datatype(files: list[ConnectomeFile], query: Query) -> str:
    """Structural connectomes, unless there are none or the request is for functional ones."""
    measures: dict[str, set[str]] = {DWI: set(), FUNC: set()}
    for kind in {file.kind for file in files}:
        measures[kind.datatype].add(comparable(kind.measure or ""))
    if query.measure:
        wanted = {comparable(name) for name in query.measure.split("=")}
        is_asked_for = bool(wanted & measures[FUNC]) and not wanted & measures[DWI]
    else:
        is_asked_for = WeightKind.named(query.weight_kind or AMOUNT).is_signed
    if not measures[FUNC] or (measures[DWI] and not is_asked_for):
        return DWI
    # One person's job must not turn functional because their tractography failed.
    return DWI if query.participants and not is_asked_for and others_are_structural(query) else FUNC


def check_no_pool_drops_out(found: list[ConnectomeFile], kept: list[ConnectomeFile]) -> None:
    pools = {file.dataset.pool for file in kept}
    if lacking := {str(file.dataset.root) for file in found if file.dataset.pool not in pools}:
        raise UsageError(
            itemized(
                "Structural and functional connectomes cannot be pooled, and these datasets have "
                "only the sort that was not chosen:",
                sorted(lacking),
                "Leave them out of `derivatives`, or choose their `measure`.",
            )
        )


def without_joined_runs(files: list[ConnectomeFile]) -> list[ConnectomeFile]:
    """XCP-D can write each run and also all runs joined, which would count the data twice."""
    parts = defaultdict(list)
    for file in files:
        whole = [pair for pair in scan_entities(file.entities) if pair[0] not in ("run", "dir")]
        place = file.dataset.name, file.person, file.entities.get("ses"), file.entities.get("desc")
        parts[*place, file.kind, *whole].append(file)
    chosen, joined = [], set()
    for group in parts.values():
        wholes = [file for file in group if not file.entities.keys() & {"run", "dir"}]
        is_joined = wholes and len(group) - len(wholes) > 1
        chosen += wholes if is_joined else group
        joined |= {f"sub-{group[0].person}"} if is_joined else set()
    if joined:
        logger.info(
            "Taking the joined runs of %s, and not the single ones too. For those, put "
            '"run": "*" in `bids_filter_file`.',
            quoted(sorted(joined)),
        )
    return chosen


def datatype_of(file: ConnectomeFile, kind: WeightKind) -> str:
    """Signed weights are taken for functional, unless they lie among diffusion data."""
    is_elsewhere = kind.is_signed and DWI not in PurePath(file.path).parts[-3:-1]
    return FUNC if is_elsewhere else file.kind.datatype
