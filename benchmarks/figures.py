"""A measured figure beside its target, and how times are taken."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """One line of the benchmark's output. ``detail`` gives the times, and says what was sampled."""

    name: str
    value: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def holds(self) -> bool:
        """NaN, a figure that could not be measured, never does."""
        least = -math.inf if self.at_least is None else self.at_least
        return bool(least <= self.value <= (math.inf if self.at_most is None else self.at_most))

    def __str__(self) -> str:
        if self.at_least is not None and self.at_most is not None:
            target = f"target {self.at_least:g} to {self.at_most:g}"
        elif self.at_least is not None:
            target = f"target ≥ {self.at_least:g}"
        elif self.at_most is not None:
            target = f"target ≤ {self.at_most:g}"
        else:
            target = "no target"
        verdict = "ok    " if self.holds else "MISSED"
        value = f"{self.value:.4g} {self.unit}".rstrip()
        return f"{verdict} {self.name}: {value} ({target}). {self.detail}".rstrip()


def show(figures: Iterable[Figure]) -> int:
    """Print each figure as it comes, and count those that miss their target."""
    missed = 0
    for figure in figures:
        print(figure, flush=True)
        missed += not figure.holds
    return missed


def best_time(work: Callable[[], object], repeats: int = 3) -> float:
    """The shortest wall time of several runs, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
