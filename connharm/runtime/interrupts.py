"""Ending a run on Ctrl-C, or on the SIGTERM with which a batch scheduler ends a job."""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM)

_was_signalled = False


@contextmanager
def interruptible() -> Iterator[None]:
    """End the block with KeyboardInterrupt if either signal arrives, so that it can tidy up.

    Python drops an exception that arises in a finalizer or a fork hook, and libraries turn one into
    another. So the signal is also remembered, for `stop_if_interrupted`.
    """
    global _was_signalled
    report = sys.unraisablehook
    with ExitStack() as stack:
        # A shell has its background jobs ignore Ctrl-C.
        for number in (n for n in SIGNALS if signal.getsignal(n) != signal.SIG_IGN):
            stack.callback(signal.signal, number, signal.signal(number, _interrupt))
        stack.callback(setattr, sys, "unraisablehook", report)
        sys.unraisablehook = lambda lost: None if _was_signalled else report(lost)
        try:
            yield
        finally:
            was_signalled, _was_signalled = _was_signalled, False
            if was_signalled:
                raise KeyboardInterrupt


def stop_if_interrupted() -> None:
    if _was_signalled:
        raise KeyboardInterrupt


def _interrupt(*_: Any) -> None:
    global _was_signalled
    _was_signalled = True
    raise KeyboardInterrupt
