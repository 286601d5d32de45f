"""Locks between jobs, also on a file system that has no ``flock``, as Lustre and NFS may not."""

import errno
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

logger = logging.getLogger(__name__)

NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
# The holder renews its lease several times in this many seconds. It is long enough for that to show
# through NFS's cache of file attributes, and all jobs that share a folder must agree on it.
LEASE_SECONDS = 90.0


@contextmanager
def holding(path: Path, wait: bool = True) -> Iterator[None]:
    """Hold the lock at ``path``. Unless it is to ``wait``, raise TimeoutError if a live job has it.

    A killed job's ``flock`` ends with it. Its lease ends once it is seen to be renewed no longer.
    """
    from filelock import FileLock, SoftFileLease

    with ExitStack() as stack:
        try:
            _forget_saved(path)
            stack.enter_context(FileLock(path, timeout=-1 if wait else 0, fallback_to_soft=False))
        except OSError as error:
            if error.errno not in NO_FLOCK:
                raise
            _forget_saved(path := path.with_suffix(".lease"))
            lease = SoftFileLease(
                path, lease_duration=LEASE_SECONDS, heartbeat_interval=LEASE_SECONDS / 9
            )
            try:
                stack.enter_context(lease.acquire(timeout=0))
            except TimeoutError:
                logger.info("Another job holds %s. Waiting to see whether it still runs.", path)
                stack.enter_context(lease.acquire(timeout=-1 if wait else 1.5 * LEASE_SECONDS))
        yield


def _forget_saved(path: Path) -> None:
    if path.is_symlink():  # DataLad has saved it, and a link cannot be locked.
        path.unlink(missing_ok=True)
