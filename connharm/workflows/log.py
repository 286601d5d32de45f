"""The log of a run, on the console and under logs/."""

import io
import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from connharm.workflows.options import for_command_line

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class PlainFormatter(logging.Formatter):
    """One plain line per step. Control characters in users' text cannot reach the terminal."""

    def format(self, record: logging.LogRecord) -> str:
        clock = time.strftime("%H:%M:%S", time.localtime(record.created))
        kind = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
        text = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], super().format(record))
        return f"{clock} {kind}{for_command_line(text)}"


@contextmanager
def recording() -> Iterator[io.StringIO]:
    """Keep the log in memory, so that nothing is written before the input has passed its checks."""
    lines = io.StringIO()
    handler = logging.StreamHandler(lines)
    handler.setFormatter(PlainFormatter())
    logger = logging.getLogger("connharm")
    logger.addHandler(handler)
    try:
        yield lines
    finally:
        logger.removeHandler(handler)
