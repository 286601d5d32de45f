"""``connharm-demo``: simulate a multi-site study and run both levels on it."""

import argparse
import json
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from connharm.errors import ConnharmError, OutputError, StorageError, itemized
from connharm.runtime.files import write_whole

STUDY, HARMONIZED = "study", "harmonized"
RECORD = ".connharm-demo.json"
ANALYSES = ["--brain-age", "A", "--contrast", "group=patient,control", "--clinical", "score"]
PEOPLE_PER_SITE_FOR_ANALYSES = 20


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="connharm-demo",
        description="Simulate a multi-site study, harmonize it, and print the report's path.",
    )
    parser.add_argument(
        "output_dir",
        type=Path,
        metavar="OUTPUT_DIR",
        help=f"where {STUDY}/ and {HARMONIZED}/ go; those of an earlier demo are replaced",
    )
    for name, default, meaning in [
        ("people", 240, "people, a fifth of whom are scanned twice"),
        ("nodes", 86, "regions of the atlas"),
        ("sites", 6, "sites, of unequal size"),
        ("seed", 0, "the random seed"),
    ]:
        parser.add_argument(
            f"--{name}",
            type=int,
            default=default,
            metavar="N",
            help=f"{meaning} (default {default})",
        )
    parser.add_argument("--data-only", action="store_true", help=f"write {STUDY}/ and stop")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the demo and return its exit code."""
    options = build_parser().parse_args(argv)
    try:
        return _run(options)
    except OSError as error:
        failure: ConnharmError = StorageError(f"Cannot write to {options.output_dir}: {error}")
    except ConnharmError as error:
        failure = error
    print(f"connharm-demo: {failure}", file=sys.stderr)
    return failure.exit_code


def _run(options: argparse.Namespace) -> int:
    from connharm.simulate import simulate_cohort
    from connharm.workflows.demo_dataset import write_dataset

    simulation = simulate_cohort(options.people, options.nodes, options.sites, options.seed)
    study, harmonized = options.output_dir / STUDY, options.output_dir / HARMONIZED
    with _replacing_earlier_demo(options.output_dir):
        print(
            f"Simulating {len(simulation.scans)} scans of {options.people} people "
            f"at {options.sites} sites, on {options.nodes} nodes.",
            flush=True,
        )
        write_dataset(study, simulation)
        if options.data_only:
            print(f"The dataset is {study.resolve()}")
            return 0
        is_large = options.people >= PEOPLE_PER_SITE_FOR_ANALYSES * options.sites
        for level, extra in [("participant", []), ("group", ANALYSES if is_large else [])]:
            arguments = [str(study), str(harmonized), level, "--measure", "count", *extra]
            if code := _connharm(arguments):
                return code
    print(f"\nThe report is {next(harmonized.glob('group_*.html')).resolve()}")
    return 0


def _connharm(arguments: list[str]) -> int:
    from connharm.cli.main import main as connharm

    print(f"\n$ connharm {shlex.join(arguments)}", flush=True)
    return connharm(arguments)


@contextmanager
def _replacing_earlier_demo(folder: Path) -> Iterator[None]:
    """Remove what an earlier demo wrote, and afterwards record what this one wrote."""
    record = folder / RECORD
    try:
        made = json.loads(record.read_bytes())
    except FileNotFoundError, ValueError:
        made = {}
    found = _stamps(folder)
    if foreign := [name for name, stamp in found.items() if made.get(name) != stamp]:
        raise OutputError(
            itemized(
                f"{folder} holds files that the demo did not make, or that have changed since:",
                foreign,
                f"Name another folder, or remove {STUDY}/ and {HARMONIZED}/ from this one.",
                most=5,
            )
        )
    for name in found:
        (folder / name).unlink()
    for emptied in sorted(_contents(folder), reverse=True):
        emptied.rmdir()
    try:
        yield
    finally:
        if made := _stamps(folder):
            write_whole(record, json.dumps(made))


def _contents(folder: Path) -> list[Path]:
    return [path for name in (STUDY, HARMONIZED) for path in (folder / name).rglob("*")]


def _stamps(folder: Path) -> dict[str, list[int]]:
    """The size and modification time of each file in the demo's two folders."""
    files = [path for path in _contents(folder) if path.is_symlink() or not path.is_dir()]
    return {
        path.relative_to(folder).as_posix(): [(status := path.lstat()).st_size, status.st_mtime_ns]
        for path in files
    }
