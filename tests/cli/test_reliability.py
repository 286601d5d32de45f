"""Many jobs at once, killed runs, full disks, little memory and Dask all give the same results."""

import errno
import json
import multiprocessing
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.commands import (
    QUICK,
    STATISTICAL,
    call,
    contents,
    read_edges,
    results,
    run,
    small_cohort,
    stops,
    study_of,
)

# Forked jobs skip the imports, which are most of a small job.
FORKED = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")

SMALL_BLOCKS = {
    "connharm.runtime.blocks.SMALLEST_BLOCK_VALUES": 2**13,
    "connharm.workflows.load.READ_BLOCK_VALUES": 2**13,
    "connharm.workflows.write.WRITE_BLOCK_VALUES": 2**13,
}
# Run in each Dask worker. The first to finish a harmonized matrix dies before it can rename it.
MORTAL_WORKER = """
import os, pathlib, signal
import connharm.runtime.blocks

connharm.runtime.blocks.SMALLEST_BLOCK_VALUES = 2**13

def die_once(partial, path):
    if str(path).endswith("hurdle_relmat.tsv"):
        try:
            os.symlink(partial, {death!r})
            os.kill(os.getpid(), signal.SIGKILL)
        except FileExistsError:
            pass
    os.replace(partial, path)

pathlib.Path.replace = die_once
"""


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("larger")
    cohort = small_cohort((16, 14, 14), nodes=36)
    study = study_of(cohort, folder)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in SMALL_BLOCKS.items():
            patch.setattr(name, value)
        run(study, folder / "out", "group", *QUICK)
    return cohort, study, results(folder / "out")


@pytest.fixture
def larger(undisturbed, monkeypatch):
    """A study that is cut into several blocks, with the results of an undisturbed run."""
    for name, value in SMALL_BLOCKS.items():
        monkeypatch.setattr(name, value)
    return undisturbed


def at_once(study, out, people, *options):
    """Run a participant job for each person, all from the same instant."""
    start = FORKED.Barrier(len(people))

    def job(person):
        start.wait()
        run(study, out, "participant", "--participant-label", person, *options)

    jobs = [FORKED.Process(target=job, args=[person]) for person in people]
    for step in ("start", "join"):
        for each in jobs:
            getattr(each, step)()
    assert [each.exitcode for each in jobs] == [0] * len(people)


def test_twenty_jobs_at_once_give_what_one_gives(cohort, study, out, tmp_path):
    people = cohort.scans["participant_id"][:20].tolist()
    cohort.nodes.to_csv(tmp_path / "nodes.tsv", sep="\t", index=False)
    nodes = ("--nodes", tmp_path / "nodes.tsv")
    run(study, tmp_path / "single", "participant", "--participant-label", *people, *nodes)
    at_once(study, out, people, *nodes)
    assert contents(out) == contents(tmp_path / "single")

    # Now each job outdates the group's results, and some add a row to its table of people.
    for folder in (out, tmp_path / "single"):
        run(study, folder, "group", *QUICK, "--exclude", *people[::7])
    run(study, tmp_path / "single", "participant", "--participant-label", *people, "--density", 0.5)
    at_once(study, out, people, "--density", 0.5)
    assert contents(out) == contents(tmp_path / "single")


def test_separate_folders_merge_into_what_one_run_gives(cohort, study, out, tmp_path):
    for person in cohort.scans["participant_id"]:
        run(
            study, tmp_path / person, "participant", "--participant-label", person, "--density", 0.8
        )
        shutil.copytree(tmp_path / person, out, dirs_exist_ok=True)
    run(study, tmp_path / "single", "participant", "--density", 0.8)
    assert contents(out) == contents(tmp_path / "single")
    for folder in (out, tmp_path / "single"):
        run(study, folder, "group", *QUICK)
    assert results(out) == results(tmp_path / "single")


def is_at_work(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("sign", ["sub-09*thresholded*.json", "sub-09*gammaglm*", "*_stats.json"])
def test_a_killed_run_leaves_whole_files_and_resumes(larger, out, sign):
    _, study, expected = larger
    options, replace = ("group", *QUICK, "--nprocs", "2"), Path.replace
    reached = FORKED.Event()

    def wait_for_the_end(partial, path):
        if path.match(sign):
            reached.set()
            signal.pause()
        return replace(partial, path)

    def job():
        Path.replace = wait_for_the_end
        run(study, out, *options)

    (process := FORKED.Process(target=job)).start()
    assert reached.wait(120)
    workers = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.join()
    assert process.exitcode == -9 and list(out.rglob(".*.partial"))
    assert bool(workers) == sign.startswith("sub-")
    deadline = time.monotonic() + 5
    while any(map(is_at_work, workers)):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    for name, content in results(out).items():
        assert name.endswith(".partial") or content == expected[name]
    run(study, out, *options)
    assert results(out) == expected


@pytest.mark.parametrize("files_that_fit", [0, 2, 31, 75, 170, 240])
def test_a_full_disk_leaves_no_partial_file(larger, out, monkeypatch, files_that_fit):
    _, study, expected = larger
    write, room = Path.write_bytes, iter(range(files_that_fit))

    def write_until_full(path, content):
        if next(room, None) is None:
            write(path, content[: len(content) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_until_full)
        code, log = call(study, out, "group", *QUICK)
    assert code == 74 and "Make room" in log and "Traceback" not in log
    assert results(out).items() <= expected.items()
    run(study, out, "group", *QUICK)
    assert results(out) == expected


def test_a_second_group_run_does_not_write_beside_the_first(study, out):
    from filelock import FileLock

    run(study, out, "group", *QUICK)
    with FileLock(out / "logs" / ".atlas-Desikan_meas-count.lock"):
        assert "Another group run" in stops(73, study, out, "group", *QUICK, "--consistency", "1")


def test_workers_and_the_work_directory_change_nothing(larger, out, tmp_path, monkeypatch):
    cohort, study, _ = larger
    methods = [method for method in STATISTICAL if "covbat" not in method]
    options = ("group", "--evaluation", "none", "--method")
    run(study, out, *options, *STATISTICAL)
    run(study, tmp_path / "two", *options, *STATISTICAL, "--nprocs", "2")
    assert results(tmp_path / "two") == results(out)

    work, stale = tmp_path / "work", tmp_path / "work" / ".connharm-work-killed"
    stale.mkdir(parents=True)
    (stale / "left.f8").touch()
    monkeypatch.setattr("connharm.runtime.workspace.COPIES", 10**9)
    log = run(study, tmp_path / "disk", *options, *methods, "-w", work)
    assert f"GB in {work}" in log and not any(work.iterdir())
    for method in methods:
        on_disk = read_edges(tmp_path / "disk", cohort, method)
        np.testing.assert_allclose(on_disk, read_edges(out, cohort, method), rtol=1e-12)


def test_dask_gives_the_local_results_although_a_worker_dies(larger, out, tmp_path, monkeypatch):
    from distributed import LocalCluster

    _, study, _ = larger
    run(study, tmp_path / "local", "group")
    death, script = tmp_path / "death", tmp_path / "mortal_worker.py"
    script.write_text(MORTAL_WORKER.format(death=str(death)))
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path,
        preload=[str(script)],
    )
    with cluster:
        address = tmp_path / "scheduler.json"
        address.write_text(json.dumps({"address": cluster.scheduler_address}))
        monkeypatch.chdir(out.parent)
        run(study, out.name, "group", "--scheduler", address)
    assert death.readlink().suffix == ".partial"
    assert results(out) == results(tmp_path / "local")


def test_an_absent_scheduler_file_is_explained(study, out, tmp_path):
    assert "Start the scheduler" in stops(
        69, study, out, "group", "--scheduler", tmp_path / "x.json"
    )
