"""A named check that failed, and whether the run goes on."""

import logging
from collections.abc import Collection, Iterable
from typing import NamedTuple

from connharm.catalogue import CHECKS
from connharm.errors import DataError, UsageError, choices, raise_all

logger = logging.getLogger(__name__)


class Failure(NamedTuple):
    """``seen`` says what the check saw, and whom it concerns. ``condition`` is when to go on."""

    check: str
    seen: str
    remedy: str
    condition: str = "the data are right"

    @property
    def error(self) -> DataError:
        accepting = f"If {self.condition}, go on with `accept={[self.check]}`."
        return DataError(f"{self.seen}\n{self.remedy} {accepting}")


def enforce(failures: Iterable[Failure], accept: Collection[str]) -> list[Failure]:
    """Stop with every failure that is not accepted, or else return the accepted ones."""
    if unknown := [name for name in accept if name not in CHECKS]:
        raise UsageError(f"`accept` has no check {unknown[0]!r}. {choices(unknown[0], CHECKS)}")
    failures = list(failures)
    raise_all([failure.error for failure in failures if failure.check not in accept])
    for failure in failures:
        logger.warning("Going on, as `accept=%s` asks. %s", [failure.check], failure.seen)
    return failures
