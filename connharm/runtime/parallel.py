"""The one interface for parallel work, on local workers or Dask, and for its progress."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from threadpoolctl import ThreadpoolController

from connharm.errors import WorkerError
from connharm.runtime.cluster import connected, dask_pool, threads_of
from connharm.runtime.interrupts import stop_if_interrupted

logger = logging.getLogger("connharm")

SECONDS_BETWEEN_LINES = 30
# Forked workers skip a second of imports each; elsewhere than on Linux, forking is unsafe.
CAN_FORK = sys.platform == "linux"


def tracked[Item](items: Iterable[Item], label: str | None, total: int) -> Iterator[Item]:
    """Yield the items and show how far along they are, if the log is on."""
    if label is None or not logger.isEnabledFor(logging.INFO):
        yield from items
        return
    logger.info("%s", label)
    if sys.stderr.isatty():
        from tqdm import tqdm

        layout = "{percentage:3.0f}% {bar:40} {elapsed}, {remaining} left"
        yield from tqdm(items, total=total, leave=False, delay=0.3, bar_format=layout)
        return
    last_line = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
            logger.info("%s: %d%%", label, 100 * done // total)
            last_line = time.monotonic()


Submit = Callable[[Any], Future]


@dataclass(frozen=True)
class Resources:
    """What the current work may use. Inside a task, ``nprocs`` is 1."""

    nprocs: int
    mem_mb: int | None = None
    client: Any = None


_resources: ContextVar[Resources | None] = ContextVar("resources", default=None)


def resources() -> Resources:
    return _resources.get() or Resources(_granted_cores())


@cache
def _granted_cores() -> int:
    """The cores given to this job, by affinity, a container's quota or a batch scheduler."""
    from joblib import cpu_count

    variables = ("SLURM_CPUS_PER_TASK", "NSLOTS", "NCPUS", "PBS_NUM_PPN", "LSB_DJOB_NUMPROC")
    grants = [int(value) for name in variables if (value := os.environ.get(name, "")).isdigit()]
    return max(1, min([cpu_count(), *grants]))


@contextmanager
def using(
    nprocs: int | None = None, mem_mb: int | None = None, scheduler: str | None = None
) -> Iterator[None]:
    """Set the workers and memory for all of connharm's work inside the block.

    Parameters
    ----------
    nprocs
        Local workers. The default is the number of cores that the job was given.
    mem_mb
        Memory that the work should stay within.
    scheduler
        The address or scheduler file of a Dask cluster, which then takes the tasks.
    """
    with ExitStack() as stack:
        client = stack.enter_context(connected(scheduler)) if scheduler else None
        token = _resources.set(Resources(nprocs or _granted_cores(), mem_mb, client))
        stack.callback(_resources.reset, token)
        yield


@contextmanager
def at_most(nprocs: int) -> Iterator[None]:
    """Use no more than this many local workers inside the block."""
    token = _resources.set(replace(resources(), nprocs=min(resources().nprocs, nprocs)))
    try:
        yield
    finally:
        _resources.reset(token)


def map_tasks[Task, Result](
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    *,
    python_bound: bool = False,
    label: str | None = None,
) -> Iterator[Result]:
    """Yield ``function(task)`` for each task, in order, computed by the current workers.

    The function and the tasks must pickle, and the function must return its result rather than
    change shared state. Bind what all tasks share with ``functools.partial``: it is sent to each
    worker once. Work nested in a task runs serially, so thread pools do not multiply.

    Parameters
    ----------
    python_bound
        The function holds the interpreter lock, so local workers must be processes, not threads.
    label
        What to call the step in the progress display.
    """
    return tracked(_results(function, tasks, python_bound), label, len(tasks))


def _results[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], python_bound: bool
) -> Iterator[Result]:
    given = resources()
    workers = min(given.nprocs, len(tasks))
    if len(tasks) == 1 or (given.client is None and workers <= 1):
        # As on a worker, since the libraries' threads change the last digits.
        with _native_threads().limit(limits=1):
            for task in tasks:
                stop_if_interrupted()
                yield function(task)
        return
    job = partial(_run_alone, function, replace(given, nprocs=1, client=None))
    if given.client is not None:
        workers = max(workers, threads_of(given.client))
        pool = dask_pool(partial(_on_one_thread, job), given.client)
    else:
        pool = (_process_pool if python_bound else _thread_pool)(job, workers)
    with _native_threads().limit(limits=1), pool as submit:
        # Few tasks are in flight, so that unread results cannot fill the memory.
        pending: deque[Future] = deque()
        try:
            for task in tasks:
                stop_if_interrupted()
                pending.append(submit(task))
                if len(pending) > 2 * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()
    stop_if_interrupted()


def _run_alone[Task, Result](
    function: Callable[[Task], Result], alone: Resources, task: Task
) -> Result:
    token = _resources.set(alone)
    try:
        return function(task)
    finally:
        _resources.reset(token)


def _native_threads() -> ThreadpoolController:
    return _controller_after_imports(len(sys.modules))


@cache
def _controller_after_imports(module_count: int) -> ThreadpoolController:
    """Finding the native libraries is slow, and only an import can add one."""
    return ThreadpoolController()


@contextmanager
def _thread_pool(job: Callable, workers: int) -> Iterator[Submit]:
    # OpenMP keeps its limit per thread.
    limit = partial(_native_threads().select(user_api="openmp").limit, limits=1)
    with ThreadPoolExecutor(workers, initializer=limit) as executor:
        yield lambda task: executor.submit(job, task)


@contextmanager
def _process_pool(job: Callable, workers: int) -> Iterator[Submit]:
    start: dict[str, Any] = {"initializer": _start_process, "initargs": (job, os.getpid())}
    if CAN_FORK:
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), **start)
    else:
        # Python's own fresh workers run the user's script again, unless it has a __main__ guard.
        from joblib.externals import loky

        pool = loky.ProcessPoolExecutor(workers, **start)
    try:
        with pool:
            yield lambda task: pool.submit(_run_in_process, task)
    except BrokenProcessPool:
        raise WorkerError(
            "A worker process was killed, most often for lack of memory. "
            "Run it again with `mem_mb` or a lower `nprocs`."
        ) from None


_process_job: Callable


def _start_process(job: Callable, parent: int) -> None:
    global _process_job
    _process_job = job
    # A terminal or a batch scheduler signals every process, and the parent speaks for them all.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, args=[parent], daemon=True).start()


def _exit_with_parent(parent: int) -> None:
    """A worker that outlived a killed run would go on writing beside the next one."""
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)


def _run_in_process(task: Any) -> Any:
    return _on_one_thread(_process_job, task)


def _on_one_thread(job: Callable, task: Any) -> Any:
    with _native_threads().limit(limits=1):
        return job(task)
