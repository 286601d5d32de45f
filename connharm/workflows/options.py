"""What the user asked for. An option that may be inherited is None where it was left out."""

import ast
import re
import shlex
from dataclasses import dataclass, fields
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
    weight_kind: str | None = None
    covariates: Path | None = None
    edge_order: str | None = None
    nodes: Path | None = None
    exclude: tuple[str, ...] = ()
    exclude_incomplete: bool = False
    accept: tuple[str, ...] = ()

    min_weight: float | None = None
    min_fraction: float | None = None
    density: float | None = None
    normalize: str | None = None
    gmwmi_pattern: str | None = None
    output_format: str | None = None
    export: tuple[str, ...] = ()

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
    deviations: bool = False
    family_column: str | None = None
    permutations: int | None = None
    sweep: tuple[float, ...] = ()

    overwrite: bool = False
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


# The option for each of Python's parameters. Most have the same name.
FLAGS = {field.name: flag(field.name) for field in fields(Options)} | {
    "ConsistencyThreshold.fit_on": "--mask-on",
    "bids_dir": "BIDS_DIR",
    "bootstraps": "--vae-bootstraps",
    "epochs": "--vae-epochs",
    "ignore_columns": "--ignore-column",
    "kind": "--weight-kind",
    "learn_norms": "--deviations",
    "learning": "--vae-learning",
    "level": "--evaluation",
    "output_dir": "OUTPUT_DIR",
    "preset": "--vae-preset",
    "site": "--site-column",
}
_PARAMETER = re.compile(rf"`({'|'.join(map(re.escape, FLAGS))})(?:=([^`]+))?`")


def for_command_line(message: str) -> str:
    """Word a message's parameters as options: `level='full'` becomes --evaluation full."""
    return _PARAMETER.sub(_as_option, message)


def _as_option(parameter: re.Match[str]) -> str:
    try:
        value = ast.literal_eval(parameter[2] or "[]")
    except SyntaxError, ValueError:  # Not ours, but part of a user's label.
        return parameter[0]
    values = value if isinstance(value, list) else [value]
    # Terms such as age^2 are shown bare, as the manual shows them.
    words = [
        text if re.fullmatch(r"[\w^=,.:+-]+", text) else shlex.quote(text)
        for text in map(str, values)
    ]
    return " ".join([FLAGS[parameter[1]], *words])
