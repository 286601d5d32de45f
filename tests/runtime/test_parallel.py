"""Workers, and arrays on disk."""

import gc
import os
import pickle

import numpy as np
import proclimits
import pytest
from threadpoolctl import threadpool_info

from connharm.errors import WorkerError
from connharm.runtime import parallel
from connharm.runtime.blocks import spans
from connharm.runtime.diskarray import DiskArray
from connharm.runtime.workspace import granted_memory_mb


def threads_inside(_):
    return parallel.resources().nprocs, max(pool["num_threads"] for pool in threadpool_info())


@pytest.mark.parametrize("python_bound", [False, True])
def test_results_come_in_order_and_pools_do_not_multiply(python_bound):
    with parallel.using(nprocs=2):
        assert [*parallel.map_tasks(abs, range(0, -30, -1), python_bound=python_bound)] == [
            *range(30)
        ]
        assert {*parallel.map_tasks(threads_inside, range(4), python_bound=python_bound)} == {
            (1, 1)
        }


def test_a_killed_worker_is_explained():
    with parallel.using(nprocs=2), pytest.raises(WorkerError, match="`mem_mb`"):
        list(parallel.map_tasks(os._exit, [1, 1], python_bound=True))


def test_the_defaults_are_what_the_job_was_given(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "3000")
    assert parallel._granted_cores.__wrapped__() == 1
    assert granted_memory_mb() == 3000


@pytest.mark.parametrize(
    ("line", "mount", "limit", "usage", "unlimited"),
    [
        ("0::", "cgroup2 cgroup2 rw", "memory.max", "memory.current", "max"),
        (
            "4:memory:",
            "cgroup cgroup rw,memory",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
            2**62,
        ),
    ],
    ids=["v2", "v1"],
)
def test_the_limit_is_that_of_the_jobs_own_cgroup(
    tmp_path, monkeypatch, line, mount, limit, usage, unlimited
):
    """SLURM limits the job, and runs each task in a group beneath it."""
    task = tmp_path / "slurm" / "job_7" / "step_0"
    task.mkdir(parents=True)
    for folder in (tmp_path, *task.parents[:2], task):
        (folder / limit).write_text(f"{900 << 20 if folder == task.parent else unlimited}\n")
        (folder / usage).write_text("4096\n")
        (folder / "memory.stat").write_text("inactive_file 0\ntotal_inactive_file 0\n")
        (folder / "cgroup.controllers").write_text("memory\n")
    (tmp_path / "cgroup").write_text(f"{line}/slurm/job_7/step_0\n")
    (tmp_path / "mountinfo").write_text(f"36 27 0:32 / {tmp_path} rw - {mount}\n")
    monkeypatch.setattr("proclimits._cgroup._PROC_SELF_CGROUP", tmp_path / "cgroup")
    monkeypatch.setattr("proclimits._cgroup._PROC_SELF_MOUNTINFO", tmp_path / "mountinfo")
    proclimits.clear_cache()
    try:
        assert granted_memory_mb() == 900
    finally:
        proclimits.clear_cache()


@pytest.mark.parametrize("shape", [(1, 1), (7, 10**7), (10**5, 3), (0, 5)])
def test_spans_cover_everything_once(shape):
    assert [i for span in spans(*shape) for i in range(shape[0])[span]] == [*range(shape[0])]


def test_a_disk_array_selects_as_numpy_does_and_cleans_up(tmp_path):
    values, rows = np.random.default_rng(0).random((9, 14)), np.array([7, 0, 3])
    array = DiskArray.create(tmp_path, values.shape)
    array[:4], array[4:] = values[:4], values[4:]
    selection = array[rows][:, values[0] > 0.5][1:]
    del array
    expected = values[rows][:, values[0] > 0.5][1:]
    assert np.array_equal(pickle.loads(pickle.dumps(selection)), expected)
    del selection
    gc.collect()
    assert not any(tmp_path.iterdir())
