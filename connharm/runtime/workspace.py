"""Deciding whether a cohort's arrays live in memory or in the work directory."""

import logging
import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from connharm.errors import StorageError
from connharm.runtime.blocks import EdgeArray
from connharm.runtime.diskarray import ITEM_BYTES, DiskArray

logger = logging.getLogger(__name__)

PREFIX = ".connharm-work-"
# What the libraries, the evaluation and each worker's blocks take, beside the cohort's arrays.
BASE_MB = 1000
WORKER_MB = 500
# An array in memory is copied for the fitted scans, for folds and for a method's result.
COPIES = 4


def granted_memory_mb() -> int:
    """The machine's memory, or less where SLURM or a container sets a limit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20]
    cpus = int(os.environ.get("SLURM_CPUS_ON_NODE", "0"))
    limits.append(int(os.environ.get("SLURM_MEM_PER_NODE", "0")))
    limits.append(int(os.environ.get("SLURM_MEM_PER_CPU", "0")) * cpus)
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) >> 20)
    return min(limit for limit in limits if limit)


def workers_within(mem_mb: int, wanted: int) -> int:
    """As many of the wanted workers as the memory allows."""
    return max(1, min(wanted, (mem_mb - BASE_MB) // WORKER_MB))


class Workspace(ExitStack):
    """Hands out arrays, in memory while they fit. Its folder is made on demand and removed."""

    def __init__(self, parent: Path, mem_mb: int) -> None:
        super().__init__()
        self._parent = parent.absolute()
        self._free_bytes = max(mem_mb - BASE_MB, mem_mb / 8) * 2**20 / COPIES
        self._folder: Path | None = None

    def array(self, shape: tuple[int, int]) -> EdgeArray:
        size = shape[0] * shape[1] * ITEM_BYTES
        if size <= self._free_bytes:
            self._free_bytes -= size
            return np.empty(shape)
        self._folder = self._folder or self._make_folder()
        # Each method's result takes as much room again while it is being written.
        if shutil.disk_usage(self._folder).free < 2 * size:
            raise StorageError(
                f"The cohort needs {2 * size / 1e9:.1f} GB of work space, and "
                f"{str(self._parent)!r} has less. Name a larger disk with `work_dir`."
            )
        logger.info("Keeping %.2f GB in %s", size / 1e9, self._folder)
        return DiskArray.create(self._folder, shape)

    def _make_folder(self) -> Path:
        from filelock import FileLock

        self._parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=self._parent))
        self.callback(shutil.rmtree, folder, ignore_errors=True)
        self.enter_context(FileLock(folder / "lock"))
        self._remove_abandoned()
        return folder

    def _remove_abandoned(self) -> None:
        """A killed run leaves its arrays behind, but not its lock."""
        from filelock import FileLock

        for folder in {array.parent for array in self._parent.glob(f"{PREFIX}*/*.f8")}:
            with suppress(OSError), FileLock(folder / "lock", timeout=0):
                shutil.rmtree(folder)
