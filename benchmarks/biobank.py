"""10,000 scans × 456 nodes × 20 sites, with hurdle and the standard evaluation, in 4 GB."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.commands import CONNHARM
from benchmarks.figures import Figure
from connharm import simulate_cohort
from connharm.workflows.demo_dataset import write_dataset

SCANS, NODES, SITES, MEM_MB = 10_000, 456, 20, 4000
DISK_NEEDED = 45e9


def run() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        if shutil.disk_usage(scratch).free < DISK_NEEDED:
            print(f"Skipped: this needs {DISK_NEEDED / 1e9:.0f} GB under TMPDIR.")
            return
        study = Path(scratch, "study")
        simulation = simulate_cohort(SCANS, NODES, SITES, repeat_share=0)
        write_dataset(study, simulation, lengths=False, images=False, file_format="h5")
        yield from measured(study, Path(scratch, "out"))


def measured(study: Path, output: Path) -> Iterator[Figure]:
    options = ["--mem-mb", str(MEM_MB), "--output-format", "h5"]
    cpu_before = sum(os.times()[2:4])
    start, free = time.perf_counter(), shutil.disk_usage(study).free
    job, memory, disk = psutil.Popen([CONNHARM, study, output, "group", *options]), 0, 0
    while job.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            # Each worker's size includes the pages that it shares, so this is an upper bound.
            everyone = [job, *job.children(recursive=True)]
            memory = max(memory, sum(process.memory_info().rss for process in everyone))
        disk = max(disk, free - shutil.disk_usage(study).free)
        time.sleep(0.2)
    minutes = (time.perf_counter() - start) / 60
    cpu_minutes = (sum(os.times()[2:4]) - cpu_before) / 60
    assert job.returncode == 0
    written = sum(path.stat().st_size for path in output.rglob("*"))
    yield Figure(
        "peak memory over all workers, 10,000 scans × 456 nodes × 20 sites",
        memory / 1e9,
        "GB",
        at_most=4,
        detail=f"{minutes:.1f} minutes, {cpu_minutes:.1f} of CPU; {disk / 1e9:.1f} GB of disk at "
        f"most, and {written / 1e9:.1f} GB of results.",
    )
    report = next(output.glob("group_*.html")).stat().st_size
    yield Figure("size of its report", report / 1e6, "MB", at_most=8)
