"""Loading a cohort from Python, with the per-scan steps of the command line."""

import sys
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from connharm.cohort import Cohort
from connharm.design.demographics import KINDS, default_terms
from connharm.errors import UsageError
from connharm.workflows.inputs import gather_inputs
from connharm.workflows.loading import load
from connharm.workflows.options import DEFAULT_MIN_FRACTION, DEFAULT_SITE_COLUMN, Options
from connharm.workflows.workspace import Workspace

StrPath = str | PathLike[str]


def load_cohort(
    bids_dir: StrPath,
    *,
    atlas: str | None = None,
    measure: str | None = None,
    participant_label: str | Sequence[str] = (),
    session_id: str | Sequence[str] = (),
    bids_filter_file: StrPath | None = None,
    derivatives: StrPath | Sequence[StrPath] = (),
    covariates: StrPath | None = None,
    nodes: StrPath | None = None,
    site_column: str = DEFAULT_SITE_COLUMN,
    min_weight: float | None = None,
    min_fraction: float = DEFAULT_MIN_FRACTION,
    density: float | None = None,
    normalize: str = "none",
    gmwmi_pattern: str | None = None,
    exclude_incomplete: bool = False,
) -> Cohort:
    """Read a dataset's connectomes into memory: symmetric, thresholded and normalised.

    Each parameter means what the command-line option of the same name means. Nothing is written.
    ``exclude_incomplete`` leaves out empty matrices, and scans that lack their site, age or sex.

    Returns
    -------
    Cohort
        With ``edges`` (scans, edges), ``scans`` (a row of covariates per scan) and ``nodes``.
    """
    for name, share in (("min_fraction", min_fraction), ("density", density)):
        if share is not None and not 0 <= share <= 1:
            raise UsageError(f"{name} is a share from 0 to 1, such as 0.4 for 40%, not {share}.")
    options = Options(
        Path(bids_dir),
        atlas=_several(atlas or ()),
        measure=measure,
        participant_label=_several(participant_label),
        session_id=_several(session_id),
        bids_filter_file=_path(bids_filter_file),
        derivatives=_several(derivatives),
        covariates=_path(covariates),
        nodes=_path(nodes),
        site_column=site_column,
        min_weight=min_weight,
        min_fraction=min_fraction,
        density=density,
        normalize=normalize,
        gmwmi_pattern=gmwmi_pattern,
        exclude_incomplete=exclude_incomplete,
    )
    inputs, *others = gather_inputs(options)
    if others:
        raise UsageError("A cohort holds one atlas. Call load_cohort once for each.")
    table = inputs.covariates(KINDS)
    wanted = [site_column, *default_terms(table)] if exclude_incomplete else []
    needed = [column for column in wanted if column in table]
    with Workspace(Path(), mem_mb=sys.maxsize) as workspace:
        return load(inputs, table, needed, workspace, lengths=True).cohort


def _several(values: StrPath | Sequence[StrPath]) -> tuple[str, ...]:
    return tuple(map(str, [values] if isinstance(values, str | PathLike) else values))


def _path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)
