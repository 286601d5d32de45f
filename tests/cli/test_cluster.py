"""Signals, workers that cannot be forked, file systems without flock, and a failing Dask."""

import errno
import fcntl
import logging
import os
import re
import signal
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest

from connharm.errors import UnavailableError
from connharm.report import group_page
from connharm.runtime import cluster, parallel
from tests.cohorts import ROOT
from tests.commands import QUICK, call, run


def in_a_finalizer():
    weakref.finalize(np.empty(1), signal.raise_signal, signal.SIGTERM)


def as_another_error():
    try:
        signal.raise_signal(signal.SIGTERM)
    except KeyboardInterrupt:
        raise ValueError("as matplotlib's compiled code reports it") from None


@pytest.mark.parametrize("arrive", [in_a_finalizer, as_another_error])
def test_a_sigterm_that_python_drops_still_ends_the_run(study, out, monkeypatch, arrive):
    chart = group_page.scorecard_chart
    monkeypatch.setattr(group_page, "scorecard_chart", lambda r: arrive() or chart(r))
    code, log = call(study, out, "group", *QUICK)
    assert code == 130 and "Interrupted" in log and "Traceback" not in log
    assert not list(out.glob("group_*.html"))


def test_a_run_needs_no_flock(study, out, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "flock", refuse)
    run(study, out, "group", *QUICK)
    assert list(out.glob("group_*.html")) and not list(out.rglob("*.lease"))


def test_the_python_example_needs_no_guard_where_workers_are_not_forked(study, tmp_path):
    example = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)[0]
    reading = next(line for line in example.splitlines() if "load_cohort" in line)
    script = f"""
import connharm, connharm.runtime.parallel, connharm.workflows.load, resource
connharm.runtime.parallel.CAN_FORK = False
connharm.workflows.load.READ_BLOCK_VALUES = 2**9
with connharm.using(nprocs=2):
    {reading.replace('"study", atlas="Demo"', repr(str(study)))}
print(len(cohort.edges), resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime > 0.1)
"""
    (tmp_path / "example.py").write_text(script)
    done = subprocess.run([sys.executable, tmp_path / "example.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("27 True\n", "")


SCHEDULER = """
import asyncio, distributed
async def serve():
    loopback = {"host": "127.0.0.1", "port": 0, "dashboard_address": "127.0.0.1:0"}
    async with distributed.Scheduler(**loopback) as s:
        print(s.address, flush=True)
        await s.finished()
asyncio.run(serve())
"""


def test_a_scheduler_without_workers_is_named_and_so_is_its_death(caplog, monkeypatch):
    import dask

    # Its defaults must load first, or restoring the setting below takes them all away.
    import distributed  # noqa: F401

    monkeypatch.setattr(cluster, "SECONDS_BETWEEN_LOOKS", 0.1)
    command = [sys.executable, "-c", SCHEDULER]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as scheduler:
        # It dies as soon as the run has said what it waits for.
        monkeypatch.setattr(cluster.logger, "filters", [lambda _: scheduler.kill() or True])
        (deadline := threading.Timer(120, scheduler.kill)).start()
        try:
            with (
                dask.config.set({"distributed.comm.timeouts.connect": "3s"}),
                pytest.raises(UnavailableError, match="scheduler was lost"),
                parallel.using(scheduler=scheduler.stdout.readline().strip()),
            ):
                logging.getLogger("distributed.client").addHandler(caplog.handler)
                list(parallel.map_tasks(abs, [1, 2]))
        finally:
            logging.getLogger("distributed.client").removeHandler(caplog.handler)
            deadline.cancel()
            scheduler.kill()
    assert "has no workers" in caplog.text and "Traceback" not in caplog.text
