"""Whole commands, from the start of Python to the last file."""

import io
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import bct
import numpy as np

from benchmarks.figures import Figure, best_time
from benchmarks.methods import statsmodels_seconds_per_edge
from benchmarks.real import load_real
from connharm import ConsistencyThreshold, simulate_cohort, to_matrices
from connharm.cohort import Cohort
from connharm.runtime.parallel import map_tasks, resources
from connharm.simulate import Simulation
from connharm.workflows.demo_dataset import write_dataset
from tests.producers import write_bids

CONNHARM = Path(sys.executable).with_name("connharm")
PAPER_SCANS = 1503
SAMPLED_SCANS, SAMPLED_EDGES = 4, 200


def seconds(study: Path, *arguments: object, repeats: int = 1) -> float:
    """The time of a run into a new output folder beside the study."""
    output, times = study.with_name("out"), []
    for _ in range(repeats):
        shutil.rmtree(output, ignore_errors=True)
        start = time.perf_counter()
        subprocess.run([CONNHARM, study, output, *arguments], check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return min(times)


def simulated(study: Path, people: int, nodes: int = 86) -> Simulation:
    simulation = simulate_cohort(people, nodes, repeat_share=0)
    return write_dataset(study, simulation, lengths=False, images=False)


def run() -> Iterator[Figure]:
    help_time = best_time(lambda: subprocess.run([CONNHARM, "--help"], capture_output=True), 5)
    yield Figure("--help", help_time, "s", at_most=0.3)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        simulated(folder / "warm", 120, 20)
        seconds(folder / "warm", "group")  # Compiles, once per installation.
        yield from _group_runs(folder)
        yield from _participant_jobs(folder)
        real = seconds(write_bids(load_real(), folder / "real", "qsirecon"), "group")
        yield Figure("default group run, 910 real scans", real, "s", at_most=30)


def _group_runs(folder: Path) -> Iterator[Figure]:
    cohort = simulated(folder / "paper", PAPER_SCANS).cohort
    ours, theirs = seconds(folder / "paper", "group", repeats=2), _authors_seconds(cohort)
    shutil.copy(next(folder.glob("out/group/*_model.npz")), folder / "model.npz")
    yield Figure(
        "default group run with its report, 1,503 scans × 86 nodes × 6 sites",
        theirs / ours,
        "times faster",
        at_least=100,
        detail=f"connharm {ours:.1f} s, the authors' stack spread over the same cores "
        f"{theirs:.0f} s (timed on {SAMPLED_SCANS} scans and {SAMPLED_EDGES} edges).",
    )
    simulated(folder / "tenfold", 10 * PAPER_SCANS)
    tenfold = seconds(folder / "tenfold", "group")
    detail = f"{tenfold:.0f} s for 15,030 scans."
    yield Figure("ten times the scans", tenfold / ours, "times as long", at_most=12, detail=detail)


def _authors_seconds(cohort: Cohort) -> float:
    masked = ConsistencyThreshold().fit_transform(cohort.edges)
    kept = masked[:, masked.any(axis=0)]
    sample = kept[:, :: kept.shape[1] // SAMPLED_EDGES]
    fits = statsmodels_seconds_per_edge(sample, cohort.scans) * kept.shape[1]
    matrices = list(to_matrices(masked[:: len(masked) // SAMPLED_SCANS][:SAMPLED_SCANS]))
    per_scan = np.mean([*map_tasks(_authors_scan, matrices, python_bound=True)])
    return fits + per_scan * len(masked) / resources().nprocs


def _authors_scan(matrix: np.ndarray) -> float:
    """Read a scan, take the paper's graph measures before and after, and write it."""
    text = io.StringIO()
    np.savetxt(text, matrix)
    start = time.perf_counter()
    weights = np.loadtxt(text.getvalue().splitlines())
    for _ in ("before", "after"):
        with warnings.catch_warnings(action="ignore"):
            scaled = weights / weights.max()
            lengths = bct.invert(scaled)
            bct.strengths_und(weights)
            bct.betweenness_wei(lengths)
            bct.efficiency_wei(scaled, local=True)
            bct.clustering_coef_wu(scaled)
            bct.charpath(bct.distance_wei(lengths)[0])
            bct.modularity_louvain_und(weights, seed=0)
    np.savetxt(io.StringIO(), weights)
    return time.perf_counter() - start


def _participant_jobs(folder: Path) -> Iterator[Figure]:
    times = {}
    for people in (20, 20_000):
        study = folder / str(people)
        simulated(study, people)
        job = ("participant", "--participant-label", "7".zfill(len(str(people))))
        times[people] = seconds(study, *job, repeats=5)
        yield Figure(f"participant job among {people:,} people", times[people], "s", at_most=2)
    yield Figure(
        "participant job among 20,000 against 20",
        times[20_000] / times[20],
        "times as long",
        at_most=1.1,
        detail="A tenth is allowed for timing noise.",
    )
    applied = seconds(study, *job, "--model", folder / "model.npz", repeats=5)
    yield Figure("participant job with a hurdle model, among 20,000", applied, "s", at_most=2)
