"""Compiling hot loops with numba, and keeping the compiled code between runs.

numba's cache does the saving and loading, but where it is left to choose the folder it does not
serve a cluster. It will not read from a folder that it cannot write, it misses a change in another
module, and its index of a function's signatures can name the wrong code after two jobs have raced
or one was killed. So each signature of a kernel has a folder to itself, named for all that went
into its code. Whichever job writes there writes the same code.

numba loads only code for the CPU that it would compile for. To share code between kinds of CPU,
set ``NUMBA_CPU_NAME`` when compiling and when running, as the container does.
"""

import hashlib
import inspect
import logging
import os
import shutil
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, update_wrapper
from pathlib import Path
from typing import Any, ClassVar

import numba
import numpy as np
from llvmlite import binding as llvm
from numba import extending

from connharm.version import __version__

logger = logging.getLogger(__name__)
config: Any = numba.config  # Its settings appear at run time, from the NUMBA_* variables.

DEFAULT_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
NUMBA_LOCATORS = (
    "UserProvidedCacheLocator,InTreeCacheLocator,UserWideCacheLocator,"
    "IPythonCacheLocator,ZipCacheLocator"
)

_compiling = threading.Lock()


def kernel(**options: Any) -> Callable[[Callable], Callable]:
    """Compile a function on first use. It releases the interpreter lock, so threads can share.

    ``options`` are those of ``numba.njit``. The code of module-level functions is kept until their
    module changes, or a kernel, intrinsic or number that it imports by name.
    """
    options = DEFAULT_OPTIONS | options

    def decorate(function: Callable) -> Callable:
        # numba inlines only its own dispatchers, and their code is kept with the caller's.
        if function.__closure__ is not None or "inline" in options:
            return numba.njit(**options)(function)
        return _Kernel(function, options)

    return decorate


class _Kernel:
    """A function with one numba dispatcher for each signature that Python calls it with."""

    def __init__(self, function: Callable, options: dict[str, Any]) -> None:
        update_wrapper(self, function)
        self.function, self.options = function, options
        self.header = inspect.signature(function)
        # Taken at import, since an upgrade may replace the source while this version runs.
        self.fingerprint = _fingerprint(function)
        self.dispatchers: dict[tuple, Callable] = {}
        self._dispatcher = cache(self._load_or_compile)
        # Also what other kernels call, and whose code they take into their own.
        self.uncached = numba.njit(**options)(function)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if keywords or len(arguments) != len(self.header.parameters):
            bound = self.header.bind(*arguments, **keywords)
            bound.apply_defaults()
            arguments = bound.args
        kinds = tuple(map(_kind, arguments))
        if kinds not in self.dispatchers:
            with _compiling:
                self.dispatchers[kinds] = self._dispatcher(tuple(map(numba.typeof, arguments)))
        return self.dispatchers[kinds](*arguments)

    def __reduce__(self) -> str:
        """Pickle by name, as a function does."""
        return self.function.__qualname__

    def _load_or_compile(self, signature: tuple) -> Callable:
        name = f"{self.function.__module__}.{self.function.__name__}"
        entry = Path(f"{name}.{_digest(signature, _compiler())}.kernel", self.fingerprint)
        bytecode_folder = Path(inspect.getfile(self.function)).with_name("__pycache__")
        for folder in () if config.DISABLE_JIT else _entry_folders(entry, bytecode_folder):
            try:
                return _Locator(self.function, folder).dispatcher(signature, self.options)
            except numba.NumbaError:
                raise
            except Exception as error:  # A damaged pickle can raise anything.
                logger.debug("The compiled code in %s cannot be used: %r", folder, error)
                shutil.rmtree(folder, ignore_errors=True)
        logger.debug("No folder can keep %s, so the next run will compile it again.", name)
        return self.uncached


def _kind(value: Any) -> object:
    """What decides a value's type in numba. ``numba.typeof`` is too slow for every call."""
    if type(value) is np.ndarray:
        return value.dtype, value.ndim, value.flags.num
    if isinstance(value, float | np.number) or (type(value) is int and abs(value) < 2**63):
        return type(value)
    return numba.typeof(value)


@extending.typeof_impl.register(_Kernel)
def _type_of_kernel(callee: _Kernel, context: Any) -> Any:
    return numba.typeof(callee.uncached)


@dataclass
class _Locator:
    """Points numba's cache at one folder. NUMBA_CACHE_LOCATOR_CLASSES asks for these methods."""

    function: Callable
    folder: Path
    current: ClassVar[_Locator | None] = None

    def dispatcher(self, signature: tuple, options: dict[str, Any]) -> Callable:
        """Load this one signature from the folder, or compile it and save it there."""
        # The setting holds for the whole process, so it is put back at once. Until then, another
        # thread's functions pass on to the locators that they would have had.
        usual = config.CACHE_LOCATOR_CLASSES
        config.CACHE_LOCATOR_CLASSES = f"{__name__}._Locator,{usual or NUMBA_LOCATORS}"
        _Locator.current = self
        try:
            dispatcher: Any = numba.njit(cache=True, **options)(self.function)
        finally:
            config.CACHE_LOCATOR_CLASSES = usual
        dispatcher.compile(signature)
        dispatcher.disable_compile()
        return dispatcher

    @classmethod
    def from_function(cls, function: Callable, source_file: str) -> _Locator | None:
        return cls.current if cls.current and cls.current.function is function else None

    def get_cache_path(self) -> str:
        return str(self.folder)

    def ensure_cache_path(self) -> None:
        """`_entry_folders` has made it."""

    def get_source_stamp(self) -> str:
        return self.folder.name

    def get_disambiguator(self) -> str:
        return "0"


def _fingerprint(function: Callable) -> str:
    """Hash a function's module, with the kernels, intrinsics and numbers that it imports."""
    parts: list[object] = [__version__, _source(kernel), _source(function)]
    for value in function.__globals__.values():
        if isinstance(value, _Kernel):
            parts.append(value.fingerprint)
        elif isinstance(value, int | float):
            parts.append(value)
        elif _is_wrapped_by_numba(value) and value.__module__ != function.__module__:
            parts.append(_fingerprint(value.__wrapped__))
    return _digest(*parts)


def _is_wrapped_by_numba(value: object) -> bool:
    return type(value).__module__.startswith("numba.") and hasattr(value, "__wrapped__")


def _source(function: Callable) -> str:
    return hashlib.sha256(Path(inspect.getfile(function)).read_bytes()).hexdigest()


def _compiler() -> tuple:
    """All but the source and the signature that decides what code comes out."""
    cpu, features = config.CPU_NAME or llvm.get_host_cpu_name(), config.CPU_FEATURES
    if features is None:
        with suppress(RuntimeError):  # LLVM cannot tell on every platform.
            features = llvm.get_host_cpu_features().flatten(), config.ENABLE_AVX
    target = llvm.get_process_triple(), cpu, features
    return sys.implementation.cache_tag, numba.__version__, config.BOUNDSCHECK, target


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _entry_folders(entry: Path, bytecode_folder: Path) -> Iterator[Path]:
    """The folders that hold this entry's code, and then empty ones that could."""
    for root in _cache_roots(bytecode_folder, create=False):
        with suppress(OSError):
            if any((root / entry).glob("*.nbc")):
                yield root / entry
    for root in _cache_roots(bytecode_folder, create=True):
        folder = root / entry
        with suppress(OSError):
            folder.parent.mkdir(mode=0o755, exist_ok=True)
            for outdated in set(folder.parent.iterdir()) - {folder}:
                shutil.rmtree(outdated, ignore_errors=True)
            folder.mkdir(mode=0o755, exist_ok=True)
            if os.access(folder, os.W_OK):
                yield folder


def _cache_roots(bytecode_folder: Path, create: bool) -> Iterator[Path]:
    """Where compiled code is kept, in order of preference."""
    yield from _private_folder(config.CACHE_DIR, create)
    # Its owner could as well change the bytecode, so that need not be this user.
    with suppress(OSError):
        if create:
            bytecode_folder.mkdir(mode=0o755, exist_ok=True)
        if not bytecode_folder.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            yield bytecode_folder
    yield from _private_folder(os.environ.get("XDG_CACHE_HOME") or "~/.cache", create)
    yield from _private_folder(os.environ.get("TMPDIR") or "/tmp", create)


def _private_folder(parent: str, create: bool) -> Iterator[Path]:
    """This user's folder under ``parent``, unless someone else could have put code into it."""
    parent = os.path.expanduser(parent)  # noqa: PTH111 (pathlib raises where there is no home)
    if not parent or parent.startswith("~"):
        return
    folder = Path(parent, f"connharm-{os.geteuid()}")
    try:
        if create:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.lstat()
    except OSError:
        return
    is_own = stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
    if is_own and not status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        yield folder
