"""The ``connharm`` command: set up the process, run a level, and turn errors into exit codes."""

import atexit
import errno
import gc
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from connharm.cli.parser import parse
from connharm.errors import ConnharmError, LimitError, OutputError, StorageError
from connharm.runtime.interrupts import interruptible
from connharm.workflows.log import PlainFormatter
from connharm.workflows.options import Options

logger = logging.getLogger("connharm")

NATIVE_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit code."""
    if arguments is None:
        # Searching the libraries' objects for cycles, during imports and again at exit, takes a
        # quarter of a participant job. The process is ours alone, so that can be done seldom.
        gc.set_threshold(200_000)
        atexit.register(_skip_last_search)
    with _console() as console:
        try:
            options = parse(sys.argv[1:] if arguments is None else arguments)
            console.setLevel(logging.DEBUG if options.verbose else logging.INFO)
            with interruptible():
                _run(options)
        except KeyboardInterrupt:
            logger.error("Interrupted. Run the same command again to finish.")
            return INTERRUPTED
        except (ConnharmError, OSError, MemoryError) as error:
            problem = _explained(error)
            logger.debug("The error arose here:", exc_info=True)
            logger.error("%s", problem)
            return problem.exit_code
    return 0


def _skip_last_search() -> None:
    # PyTorch's GPU compiler would list each of its objects that was left as a leak.
    if "triton" not in sys.modules:
        gc.freeze()


def _run(options: Options) -> None:
    # Workers, not libraries, use the cores. This must be set before NumPy loads.
    os.environ.update(dict.fromkeys(NATIVE_THREADS, "1"))
    # Without a home, as in a container, matplotlib uses a temporary folder and says so at length.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    from connharm.workflows.run import run

    for report in run(options):
        print(report)


def _explained(error: BaseException) -> ConnharmError:
    if isinstance(error, ConnharmError):
        return error
    if isinstance(error, MemoryError):
        return LimitError("The memory ran out. Give --mem-mb, so that the cohort goes to disk.")
    if isinstance(error, PermissionError):
        return OutputError(f"{error}. Choose a folder that you may write to.")
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    remedy = "Make room on the disk" if is_full else "Check the path and its disk"
    return StorageError(
        f"{error}. No half-written result was kept. {remedy}, and run the same command again."
    )


@contextmanager
def _console() -> Iterator[logging.Handler]:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(PlainFormatter())
    handler.setLevel(logging.INFO)
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield handler
    finally:
        logger.setLevel(level)
        logger.removeHandler(handler)
