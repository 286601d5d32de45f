"""Loading the real cohort, and running the command line on changed copies of it."""

import argparse
import contextlib
import io
import shlex
import subprocess
from pathlib import Path

from connharm.cohort import Cohort
from tests.cohorts import REAL, load_packed
from tests.commands import call


class MissingCohortError(SystemExit):
    """Ends a script with its message. ``make bench`` reports it, and goes on to the next part."""


class RefusedError(Exception):
    """connharm stopped with an error."""


def load_real(folder: Path = REAL) -> Cohort:
    if not all((folder / name).is_file() for name in ("cohort.npz", "scans.tsv")):
        raise MissingCohortError(
            f"Not measured: there is no real cohort (cohort.npz and scans.tsv) in {str(folder)!r}. "
            "Set CONNHARM_COHORT to its folder. docs/performance.md says where the data come from."
        )
    return load_packed(folder)


def run_group(source: Path, output: Path, *options: object, command: str | None = None) -> None:
    """Run the group level with no evaluation, in this process unless a command is given."""
    words = [str(word) for word in (source, output, "group", "--evaluation", "none", *options)]
    if command is None:
        with contextlib.redirect_stdout(io.StringIO()):
            code, log = call(*words)
    else:
        done = subprocess.run([*shlex.split(command), *words], capture_output=True, text=True)
        code, log = done.returncode, done.stderr
    if code:
        raise RefusedError(f"connharm exited with {code}: {' '.join(log.split())[-500:]}")


def parser_of(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--cohort", type=Path, default=REAL, metavar="FOLDER")
    parser.add_argument("--command", help="run this connharm, and not the one imported")
    return parser
