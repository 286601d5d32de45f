"""Locks on file systems that refuse flock."""

import errno
import fcntl
import multiprocessing
import os
import socket
import time

import pytest

from connharm.runtime import locks
from connharm.runtime.locks import holding

FORKED = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK], ids=["Lustre", "NFS"])
def path(request, monkeypatch, tmp_path):
    def refuse(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.5)
    return tmp_path / "a.lock"


def held_on_another_node(path):
    is_held = FORKED.Event()

    def job():
        with holding(path):
            is_held.set()
            time.sleep(60)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "gethostname", lambda: "another-node")
        (process := FORKED.Process(target=job, daemon=True)).start()
    assert is_held.wait(60) and "another-node" in path.with_suffix(".lease").read_text()
    return process


def test_a_live_job_keeps_its_lock_and_a_killed_one_loses_it(path):
    other = held_on_another_node(path)
    with pytest.raises(TimeoutError), holding(path, wait=False):
        pass
    other.kill()
    other.join()
    with holding(path, wait=False):
        assert "another-node" not in path.with_suffix(".lease").read_text()
    assert not path.with_suffix(".lease").exists()


def test_jobs_take_turns(path):
    count = path.with_name("count")
    count.write_text("0")

    def job():
        with holding(path):
            seen = int(count.read_text())
            time.sleep(0.02)
            count.write_text(str(seen + 1))

    jobs = [FORKED.Process(target=job) for _ in range(4)]
    for step in ("start", "join"):
        for each in jobs:
            getattr(each, step)()
    assert count.read_text() == "4"
