"""Deciding whether a cohort's arrays live in memory or in the work directory."""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import astuple, dataclass
from math import ceil
from operator import add
from pathlib import Path

import numpy as np

from connharm.errors import LimitError, StorageError
from connharm.runtime.blocks import EdgeArray
from connharm.runtime.diskarray import ITEM_BYTES, DiskArray
from connharm.runtime.locks import holding
from connharm.runtime.parallel import at_most, resources

logger = logging.getLogger(__name__)

PREFIX = ".connharm-work-"
# An array in memory is copied for the fitted scans, for folds and for a method's result.
COPIES = 4
# Each further worker may copy a fold too.
MOST_FOLDS = 8


def granted_memory_mb() -> int:
    """The machine's memory, or less where SLURM or a cgroup that holds this job sets a limit."""
    from proclimits import get_memory_budget

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20]
    cpus = int(os.environ.get("SLURM_CPUS_ON_NODE", "0"))
    limits.append(int(os.environ.get("SLURM_MEM_PER_NODE", "0")))
    limits.append(int(os.environ.get("SLURM_MEM_PER_CPU", "0")) * cpus)
    if cgroup := get_memory_budget():
        limits.append(cgroup.limit >> 20)
    return min(limit for limit in limits if limit)


@dataclass(frozen=True)
class Need:
    """The bytes that some work takes beside the cohort's arrays.

    Attributes
    ----------
    kept, passing
        Until the run ends, and only while the work's largest step lasts.
    each_worker, libraries
        For each worker, and once for all work.
    """

    kept: int = 0
    passing: int = 0
    each_worker: int = 0
    libraries: int = 0

    def __add__(self, other: Need) -> Need:
        return Need(*map(add, astuple(self), astuple(other), strict=True))

    @classmethod
    def of_steps(cls, steps: Sequence[Need]) -> Need:
        """The need of steps that follow one another."""
        kept, *others = zip(*map(astuple, steps), strict=True)
        return cls(sum(kept), *map(max, others))


class Workspace(ExitStack):
    """Shares out the memory: to the work, then to arrays and further workers.

    Arrays that do not fit go to a folder, which is made on demand and removed.
    """

    def __init__(self, parent: Path, mem_mb: int) -> None:
        super().__init__()
        self._parent, self._mem_mb = parent.absolute(), mem_mb
        self._needs: dict[Callable, Need] = {}
        self._need_of: Callable[[int, int], Need] = lambda scans, edges: Need()
        self._held = 0
        self._folder: Path | None = None

    def expect(self, need_of: Callable[[int, int], Need]) -> None:
        """Say what the next cohort's work needs, given the scans and edges that reading finds."""
        self._need_of = need_of

    def admit(self, need: Need, size: int = 0) -> bool:
        """Stop unless the work fits, limit the workers, and say if ``size`` bytes fit as well."""
        least = sum(astuple(need)) + self._held
        if (spare := self._mem_mb * 2**20 - least) < 0:
            raise LimitError(
                f"This run needs about {ceil(least / 2**20 / 50) * 50:,} MB of memory, even with "
                f"one worker and the cohort on disk, and has {self._mem_mb:,} MB. Give the job "
                "more, and raise `mem_mb` if you set it. Fewer atlases or methods at a time, or a "
                "lower `consistency`, need less."
            )
        others = resources().nprocs - 1
        copies = size * (COPIES + min(others, MOST_FOLDS))
        # Further workers may not push out a cohort that is small beside the memory.
        fits = copies <= max(spare - others * need.each_worker, spare / 2)
        self._held += copies * fits
        self.enter_context(at_most(1 + (spare - copies * fits) // max(need.each_worker, 1)))
        return fits

    def array(self, shape: tuple[int, int]) -> EdgeArray:
        size = shape[0] * shape[1] * ITEM_BYTES
        self._needs[self._need_of] = self._need_of(*shape)
        if self.admit(Need.of_steps([*self._needs.values()]), size):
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
        self._parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=self._parent))
        self.callback(shutil.rmtree, folder, ignore_errors=True)
        self.enter_context(holding(folder / "lock"))
        self._remove_abandoned()
        return folder

    def _remove_abandoned(self) -> None:
        """A killed run leaves its arrays behind, but not its lock."""
        for folder in {array.parent for array in self._parent.glob(f"{PREFIX}*/*.f8")}:
            with suppress(OSError), holding(folder / "lock", wait=False):
                shutil.rmtree(folder)
