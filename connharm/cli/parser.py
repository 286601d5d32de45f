"""The options: the one source for --help, the options page and the Boutiques descriptor."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from connharm.catalogue import (
    CHECKS,
    DEFAULT_METHOD,
    DEFAULT_PERMUTATIONS,
    EDGE_ORDERS,
    EXPORT_FORMATS,
    FEWEST_PERMUTATIONS,
    METHODS,
    SITE_JOINER,
    WEIGHT_KINDS,
)
from connharm.cli import values
from connharm.cli.reference import SPEC_LEVELS, boutiques_descriptor, options_page
from connharm.errors import LevelError, UsageError, choices, near_match
from connharm.version import __version__
from connharm.workflows.options import (
    DEFAULT_BOOTSTRAPS,
    DEFAULT_CONSISTENCY,
    DEFAULT_MASK_RULE,
    DEFAULT_MIN_FRACTION,
    DEFAULT_SITE_COLUMN,
    Options,
)

LEVELS = ("participant", "group")
SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend"}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\nSee {self.prog} --help.")


class _PrintDescriptor(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        print(boutiques_descriptor(parser), end="")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="connharm",
        usage="connharm BIDS_DIR OUTPUT_DIR {participant,group} [options]",
        description="Remove scanner and site differences from brain connectomes, and see "
        "whether that worked.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "bids_dir",
        type=Path,
        metavar="BIDS_DIR",
        help="A BIDS dataset with connectomes under derivatives/, a derivative dataset, or "
        "one .mat, .npy, .npz or wide .csv of all scans.",
    )
    add("output_dir", type=Path, metavar="OUTPUT_DIR", help="The folder for the results.")
    add(
        "analysis_level",
        type=_level,
        choices=LEVELS,
        help="participant thresholds and normalises each scan. group does that too, then "
        "harmonizes, evaluates and reports. They may also be called subject and dataset.",
    )
    add(
        "--version",
        action="version",
        version=f"connharm {__version__}",
        help="Print the version and exit.",
    )
    add(
        "--bids-exec-spec",
        action=_PrintDescriptor,
        nargs=0,
        help="Print the Boutiques descriptor and exit.",
    )
    for title, add_options in (
        ("Inputs", _inputs),
        ("Each scan", _each_scan),
        ("Harmonization", _harmonization),
        ("The VAE", _vae),
        ("Evaluation and analyses", _evaluation),
        ("Running", _running),
    ):
        add_options(parser.add_argument_group(title).add_argument)
    return parser


def _level(text: str) -> str:
    text = SPEC_LEVELS.get(text, text)
    if text not in LEVELS:
        raise LevelError(f"There is no analysis level {text!r}. {choices(text, LEVELS)}")
    return text


def _inputs(add: Any) -> None:
    add(
        "--participant-label",
        **SEVERAL,
        metavar="LABEL",
        help="These people only, with or without sub-.",
    )
    add(
        "--session-id",
        "--session-label",
        **SEVERAL,
        metavar="LABEL",
        help="These sessions only, with or without ses-.",
    )
    add(
        "--bids-filter-file",
        type=Path,
        metavar="FILE",
        help="A JSON file of BIDS entities that the connectomes must have.",
    )
    add(
        "-d",
        "--derivatives",
        "--datasets",
        **SEVERAL,
        metavar="[NAME=]PATH",
        help="Datasets to read or pool. NAME is the site where no column gives one. "
        "Default: those under BIDS_DIR.",
    )
    add(
        "--atlas",
        **SEVERAL,
        help="One or more atlases, or all. Each is harmonized apart. A=B pools two names for one "
        "atlas. Default: the only one.",
    )
    add(
        "--measure",
        help="The edge weight to read, such as count. A=B pools two producers' names for one "
        "measure. Default: the only one, lengths aside.",
    )
    add(
        "--weight-kind",
        choices=WEIGHT_KINDS,
        help="What the weights are: an amount of streamlines, a property such as FA, a correlation "
        "or another signed value. Needed only where the producer's name for the measure does not "
        "say.",
    )
    add(
        "--covariates",
        type=Path,
        metavar="FILE",
        help="A table to use beside participants.tsv, sessions files and phenotype/. It may "
        "list the connectome files. Beside a file of all scans, it has a row per scan.",
    )
    add(
        "--edge-order",
        choices=tuple(EDGE_ORDERS),
        help="The order of a flat row of edges that do not name their nodes: the upper triangle "
        "by rows (NumPy) or by columns (MATLAB, R), either with its diagonal, or the full matrix.",
    )
    add(
        "--nodes",
        type=Path,
        metavar="FILE",
        help="Node labels, hemispheres and coordinates, where the input has none.",
    )
    add(
        "--exclude",
        **SEVERAL,
        metavar="LABEL",
        help="Leave out these people (sub-01) or scans (sub-01_ses-2), or those that a file lists, "
        "with or without reasons.",
    )
    add(
        "--exclude-incomplete",
        action="store_true",
        help="Leave out and list scans that lack data, hold NaN or have other nodes than most, "
        "rather than stop.",
    )
    add(
        "--accept",
        **SEVERAL,
        type=values.check,
        metavar="CHECK",
        help=f"Go on although these checks fail, and say so in the report: {', '.join(CHECKS)}.",
    )


def _each_scan(add: Any) -> None:
    add("--min-weight", type=values.number(0), metavar="W", help="Drop edges weaker than this.")
    add(
        "--min-fraction",
        type=values.number(0, 1),
        metavar="F",
        help="Drop edges with less than this share of the scan's streamlines. "
        f"Default: {DEFAULT_MIN_FRACTION:g}.",
    )
    add(
        "--density",
        type=values.number(0, 1, above=True),
        metavar="P",
        help="Keep this share of all possible edges, strongest first, and any tied with the last.",
    )
    add(
        "--normalize",
        "--normalise",
        metavar="BY",
        help="none (the default), total (divide by the sum of the kept edges), gmwmi (divide by "
        "the grey-white interface volume), mu (multiply by SIFT2's coefficient), or the name of "
        "a column to divide by.",
    )
    add(
        "--gmwmi-pattern",
        metavar="GLOB",
        help="Where the interface images are, absolute or relative to BIDS_DIR, with {subject} "
        "and {session}. Default: the one *gmwmi* image beside the scan.",
    )
    add(
        "--output-format",
        choices=("tsv", "h5"),
        help="Write matrices as text (tsv, the default) or as compact HDF5 (h5).",
    )


def _harmonization(add: Any) -> None:
    add(
        "--method",
        **SEVERAL,
        type=values.method,
        metavar="M",
        help=f"One or more of {', '.join(METHODS)}, or all. Each is written and compared. "
        f"Default: {DEFAULT_METHOD}.",
    )
    add(
        "--consistency",
        type=values.number(0, 1, above=True),
        metavar="P",
        help="Keep this share of all possible edges, by lowest coefficient of variation over the "
        f"scans; 1 keeps all. Default: {DEFAULT_CONSISTENCY}, and 1 for signed weights and "
        "for a property without counts.",
    )
    add(
        "--mask-rule",
        choices=("shares", "weights"),
        help="Take that variation over each scan's shares of its own total, or over the weights "
        f"themselves, as Roberts et al. do. Default: {DEFAULT_MASK_RULE}.",
    )
    add(
        "--mask-on",
        type=values.condition,
        metavar="COLUMN=VALUE",
        help="Learn the edge mask from these scans only, as Shen et al. do from controls. Other "
        "groups then look sparser than they are. Default: all scans.",
    )
    add(
        "--site-column",
        nargs="+",
        metavar="COLUMN",
        help="The column, or field of the raw sidecars, that names each scan's site. With "
        f"several, each combination is a site. Default: {DEFAULT_SITE_COLUMN}.",
    )
    add(
        "--preserve",
        **SEVERAL,
        metavar="TERM",
        help="Biology to keep, such as sex, age^2, spline(age), group:age or category(code); "
        "participant_id for travelling subjects; or none. It replaces the default: age age^2 "
        "sex, under those or their usual other names, such as age_at_scan and gender, and task if "
        "there are several.",
    )
    add(
        "--fit-on",
        type=values.condition,
        metavar="COLUMN=VALUE",
        help="Learn the site effects from these scans only, and remove them from all.",
    )
    add(
        "--ignore-column",
        **SEVERAL,
        metavar="COLUMN",
        help="Go on although this diagnosis-like column differs between sites and is unprotected.",
    )
    add(
        "--reference-site",
        metavar="SITE",
        help="Map to this site and leave its weights unchanged. Default: the size-weighted pool.",
    )
    add(
        "--offset",
        type=values.number(0, above=True),
        metavar="C",
        help="The constant to add to the weights, which gives gamma-glm and the log methods in "
        "their published form. By default, the log methods treat zeros as missing.",
    )
    add(
        "--model",
        type=Path,
        metavar="FILE",
        help="Apply this saved model, with its mask and settings, at either level.",
    )
    add(
        "--add-sites",
        action="store_true",
        help="First extend --model to the sites that it has not seen, and save the result.",
    )
    add(
        "--export",
        **SEVERAL,
        choices=EXPORT_FORMATS,
        help="Also write each method's scans to one file, with ids, covariates and node labels: "
        "for MATLAB (mat), Python (npz) or R (csv).",
    )


def _vae(add: Any) -> None:
    add(
        "--vae-preset",
        choices=("compact", "published"),
        help="The layer sizes and loss weights: compact (the default) or as published.",
    )
    add(
        "--vae-learning",
        choices=("joint", "per-measure"),
        help="Learn the twelve network measures together (joint, the default) or one by one.",
    )
    add(
        "--vae-epochs",
        type=values.whole_number(1),
        metavar="N",
        help="The most epochs to train for. Default: the preset's.",
    )
    add(
        "--vae-bootstraps",
        type=values.whole_number(0),
        metavar="N",
        help="Refits on 80%% subsamples, for the report. Default: "
        f"{DEFAULT_BOOTSTRAPS['standard']}, or {DEFAULT_BOOTSTRAPS['full']} at --evaluation full.",
    )
    add("--device", help="Where to train: auto (the default), cpu, cuda, cuda:N or mps.")


def _evaluation(add: Any) -> None:
    add(
        "--evaluation",
        choices=tuple(DEFAULT_BOOTSTRAPS),
        help="How much to check. Default: standard.",
    )
    add(
        "--brain-age",
        metavar="SITE",
        help="Train an age predictor on half of this site, and test it on every site.",
    )
    add(
        "--contrast",
        type=values.contrast,
        metavar="COLUMN=CASE,CONTROL",
        help="Compare two groups on graph measures, edges and regions. The column is preserved.",
    )
    add(
        "--clinical",
        **SEVERAL,
        metavar="COLUMN",
        help="Correlate these scores with graph measures, edges and regions.",
    )
    add(
        "--subset",
        type=values.condition,
        metavar="COLUMN=VALUE",
        help="Limit --contrast and --clinical to these scans, such as sex=M.",
    )
    add(
        "--deviations",
        action="store_true",
        help="Write each scan's z scores against the model's controls, for its connections and "
        "regions. For research only. At the participant level it needs --model.",
    )
    add(
        "--family-column",
        metavar="COLUMN",
        help="The column that relatives share, and that is empty for others. A family is never "
        "split between training and testing, and counts as one in standard errors.",
    )
    add(
        "--permutations",
        type=values.whole_number(FEWEST_PERMUTATIONS),
        metavar="N",
        help="Random permutations for the tests of edges, regions and subnetworks in "
        f"--contrast and --clinical. Default: {DEFAULT_PERMUTATIONS}.",
    )
    add(
        "--sweep",
        **SEVERAL,
        type=values.number(0, 1, above=True),
        metavar="P",
        help="Repeat --contrast and --clinical at these consistencies too, each with its own fit, "
        "to see which findings hold. The matrices are those of --consistency alone.",
    )
    add(
        "--reports-only",
        action="store_true",
        help="Rebuild the group reports from the tables in OUTPUT_DIR, and do nothing else.",
    )


def _running(add: Any) -> None:
    add(
        "--overwrite",
        action="store_true",
        help="Let the run remove stored results of scans that it does not itself replace.",
    )
    add(
        "--nprocs",
        "--nthreads",
        "--n-cpus",
        type=values.whole_number(1),
        metavar="N",
        help="Local workers. Default: the cores that the job was given.",
    )
    add(
        "--mem-mb",
        "--mem",
        type=values.megabytes,
        metavar="MB",
        help="Memory to stay within, over all workers; large cohorts then go to the work "
        "directory, and a run that needs more stops at once. Default: what the job was given.",
    )
    add(
        "-w",
        "--work-dir",
        type=Path,
        metavar="DIR",
        help="Where to keep a cohort that does not fit in memory. Default: inside OUTPUT_DIR.",
    )
    add(
        "--scheduler",
        metavar="ADDRESS",
        help="Send the work to this Dask scheduler, given by its address or scheduler file.",
    )
    add(
        "--seed",
        type=values.whole_number(0),
        metavar="N",
        help="The seed for splits, sampling and the VAE. Default: 0.",
    )
    add("-v", "--verbose", action="count", help="Log more, with the traceback of an error.")


def parse(arguments: Sequence[str]) -> Options:
    """Read a command line. Options may be spelled with underscores."""
    parser = build_parser()
    found, unknown = parser.parse_known_args([_hyphenated(argument) for argument in arguments])
    if unknown:
        flags = [name for action in parser._actions for name in action.option_strings]
        hint = near_match(unknown[0].partition("=")[0], flags)
        parser.error(f"Cannot read {shlex.join(unknown)!r}. {hint}".rstrip())
    given: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in vars(found).items()
    }
    if given.get("preserve") == ("none",):
        given["preserve"] = ()
    if "site_column" in given:
        given["site_column"] = SITE_JOINER.join(given["site_column"])
    options = Options(**given, command=shlex.join(["connharm", *arguments]))
    if options.add_sites and (options.model is None or options.analysis_level != "group"):
        parser.error("--add-sites extends a --model, at the group level. Give both.")
    if options.deviations and options.reports_only:
        parser.error("--deviations needs a run. Leave out --reports-only.")
    if options.deviations and options.model is None and options.analysis_level != "group":
        parser.error("--deviations compares with a model's controls. Give --model, or run group.")
    if options.export and options.reports_only:
        parser.error("--export needs a group run. Leave out --reports-only.")
    if options.subset and not (options.contrast or options.clinical):
        parser.error("--subset limits --contrast and --clinical. Give one of them.")
    if options.permutations and not (options.contrast or options.clinical):
        parser.error("--permutations is for --contrast and --clinical. Give one of them.")
    if options.sweep and not (options.contrast or options.clinical):
        parser.error("--sweep repeats --contrast and --clinical. Give one of them.")
    if options.sweep and (options.model or options.reports_only):
        parser.error(
            "--sweep fits a new model at each consistency, and a saved model has only its own. "
            "Leave out --sweep, or run the group level without --model and --reports-only."
        )
    return options


def _hyphenated(argument: str) -> str:
    name, equals, value = argument.partition("=")
    return name.replace("_", "-") + equals + value if name.startswith("--") else argument


if __name__ == "__main__":
    print(options_page(build_parser()), end="")
