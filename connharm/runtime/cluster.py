"""Sending tasks to a Dask cluster, and saying so when it has no workers or is lost."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from connharm.errors import UnavailableError, WorkerError

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_LOOKS = 2
SECONDS_BETWEEN_WARNINGS = 60


@contextmanager
def connected(scheduler: str) -> Iterator[Any]:
    """A client of the scheduler at this address, or in this scheduler file."""
    try:
        from distributed import Client
    except ImportError:
        raise UnavailableError(
            "`scheduler` needs Dask. In connharm's folder, run: pip install '.[cluster]'"
        ) from None
    is_address = ":" in scheduler and not Path(scheduler).is_file()
    if not is_address and not Path(scheduler).is_file():
        raise UnavailableError(
            f"`scheduler={scheduler!r}` is neither a scheduler file nor an address such as "
            "tcp://host:8786. Start the scheduler first."
        )
    try:
        where = {"address" if is_address else "scheduler_file": scheduler}
        client = Client(**where, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UnavailableError(
            f"No Dask scheduler answered at {scheduler!r} ({error}). "
            "Start it, or leave out `scheduler` to work locally."
        ) from None
    # Dask's client logs a traceback for each call that a lost scheduler leaves unanswered.
    dask_log, is_news = logging.getLogger("distributed.client"), lambda line: not line.exc_info
    dask_log.addFilter(is_news)
    try:
        with client:
            yield client
    finally:
        dask_log.removeFilter(is_news)


def threads_of(client: Any) -> int:
    """The tasks that the cluster's workers can take at once."""
    with _explained(client):
        return sum(client.nthreads().values())


@contextmanager
def dask_pool(job: Callable, client: Any) -> Iterator[Callable[[Any], Any]]:
    """Yield a function that submits ``job(task)``."""
    with _explained(client):
        # Submitted, not scattered: the scheduler can then restore it when a worker dies.
        shared = client.submit(_identity, _Opaque(job), pure=False)
        yield lambda task: _Watched(client.submit(_run, shared, _Opaque(task), pure=False))


@contextmanager
def _explained(client: Any) -> Iterator[None]:
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    try:
        yield
    except KilledWorker:
        raise WorkerError(
            "One task killed several Dask workers, most often for lack of memory. "
            "Give each worker more, and run the same command again."
        ) from None
    except Exception as error:
        if client.status == "running" and not isinstance(error, CancelledError | CommClosedError):
            raise
        raise UnavailableError(
            "The connection to the Dask scheduler was lost. Start it again, or leave out "
            "`scheduler` to work locally, and run the same command again."
        ) from None


class _Watched:
    """A task's future, which says why it waits if the cluster has no worker."""

    def __init__(self, future: Any) -> None:
        self.future = future

    def result(self) -> Any:
        from distributed import wait

        next_warning = time.monotonic()
        while not self.future.done():
            with suppress(TimeoutError), self.future.client.as_current():
                wait(self.future, SECONDS_BETWEEN_LOOKS)
            is_due = not self.future.done() and time.monotonic() >= next_warning
            if is_due and not self.future.client.nthreads():
                logger.warning(
                    "The Dask scheduler has no workers, so the run waits. If none is queued, start "
                    "some, or stop the run and leave out `scheduler`."
                )
                next_warning = time.monotonic() + SECONDS_BETWEEN_WARNINGS
        return self.future.result()

    def cancel(self) -> None:
        # The scheduler drops a task that nobody wants, and this needs no answer from it.
        self.future.release()


class _Opaque:
    """Keeps Dask from searching a task for keys, and from copying its containers."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _identity(value: _Opaque) -> _Opaque:
    return value


def _run(job: _Opaque, task: _Opaque) -> Any:
    return job.value(task.value)
