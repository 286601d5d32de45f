"""``make bench``: measure each figure, and print it beside its target."""

import platform
import sys
from importlib import import_module

from benchmarks.figures import show
from benchmarks.real import MissingCohortError, RefusedError
from connharm.runtime.parallel import resources

PARTS = (
    "methods",
    "graph",
    "commands",
    "vae",
    "added_sites",
    "designs",
    "upgrades",
    "deviations",
    "checks",
    "functional",
    "where",
    "privacy",
    "scorecard",
    "trials",
    "false_positives",
    "ablation",
    "biobank",
)


def main(parts: list[str]) -> int:
    print(f"{resources().nprocs} cores, {platform.machine()}, Python {platform.python_version()}")
    missed = 0
    for part in parts or PARTS:
        print(f"\n{part}", flush=True)
        try:
            missed += show(import_module(f"benchmarks.{part}").run())
        except (MissingCohortError, RefusedError) as error:
            print(f"MISSED {error}", flush=True)
            missed += 1
    return 1 if missed else 0


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
