"""What the user asked for. An option that may be inherited is None where it was left out."""

from dataclasses import dataclass
from pathlib import Path

DEFAULT_CONSISTENCY = 0.4
DEFAULT_MASK_RULE = "shares"
DEFAULT_SITE_COLUMN = "site"
DEFAULT_MIN_FRACTION = 1e-7
DEFAULT_BOOTSTRAPS = {"none": 0, "standard": 2, "full": 10}


@dataclass(frozen=True)
class Options:
    """One field per command-line option; the parser describes them."""

    bids_dir: Path
    output_dir: Path | None = None
    analysis_level: str = "group"
    command: str = ""

    participant_label: tuple[str, ...] = ()
    session_id: tuple[str, ...] = ()
    bids_filter_file: Path | None = None
    derivatives: tuple[str, ...] = ()
    atlas: tuple[str, ...] = ()
    measure: str | None = None
    covariates: Path | None = None
    nodes: Path | None = None
    exclude_incomplete: bool = False

    min_weight: float | None = None
    min_fraction: float | None = None
    density: float | None = None
    normalize: str | None = None
    gmwmi_pattern: str | None = None
    output_format: str | None = None

    method: tuple[str, ...] = ()
    consistency: float | None = None
    mask_rule: str | None = None
    mask_on: str | None = None
    site_column: str | None = None
    preserve: tuple[str, ...] | None = None
    fit_on: str | None = None
    ignore_column: tuple[str, ...] = ()
    reference_site: str | None = None
    offset: float | None = None
    model: Path | None = None
    add_sites: bool = False

    vae_preset: str = "compact"
    vae_learning: str = "joint"
    vae_epochs: int | None = None
    vae_bootstraps: int | None = None

    evaluation: str = "standard"
    brain_age: str | None = None
    contrast: tuple[str, str, str] | None = None
    clinical: tuple[str, ...] = ()
    subset: str | None = None

    nprocs: int | None = None
    mem_mb: int | None = None
    work_dir: Path | None = None
    scheduler: str | None = None
    device: str = "auto"
    seed: int = 0
    reports_only: bool = False
    verbose: int = 0


def flag(field: str) -> str:
    """The option behind a field."""
    return "--" + field.replace("_", "-")
