"""Compiling hot loops with numba, and keeping the compiled code between runs.

numba's own cache does not serve a cluster. It will not read from a folder that it cannot write,
it ignores code for any CPU but the very same model, and its index can name the wrong code after
two jobs have raced or one was killed. Here, each compiled kernel is one checksummed file.

To ship compiled code in an image, run the program there once for each portable target, as the
owner of the installed package: with ``NUMBA_CPU_NAME=generic``, and on x86 also with
``NUMBA_CPU_NAME=x86-64-v3 NUMBA_CPU_FEATURES=``. A later run without these variables takes the
best code that its CPU supports.
"""

import hashlib
import inspect
import logging
import os
import pickle
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, extending, runtime, serialize

from connharm.runtime.files import write_whole

logger = logging.getLogger(__name__)
config: Any = numba.config  # Its settings appear at run time, from the NUMBA_* variables.

X86_64_V3 = {"+avx", "+avx2", "+bmi", "+bmi2", "+f16c", "+fma", "+lzcnt", "+movbe", "+xsave"}
CHECKSUM_BYTES = 32

# The platform, the CPU's name and its features, as LLVM spells them.
Target = tuple[str, str, str]


def kernel(**options: Any) -> Callable[[Callable], Callable]:
    """Compile a function on first use. It releases the interpreter lock, so threads can share.

    ``options`` are those of ``numba.njit``. The code of module-level functions is kept.
    """
    defaults: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

    def decorate(function: Callable) -> Callable:
        dispatcher: Any = numba.njit(**defaults | options)(function)
        if function.__closure__ is None:
            dispatcher._cache = _KernelCache(function)
        return dispatcher

    return decorate


class _KernelCache(caching.NullCache):
    """What a numba dispatcher asks before it compiles, and tells afterwards."""

    def __init__(self, function: Callable) -> None:
        self.name = f"{function.__module__}.{function.__name__}"
        self.bytecode_folder = Path(inspect.getfile(function)).with_name("__pycache__")
        # Taken at import, since an upgrade may replace the source while this version runs.
        self.fingerprint = _fingerprint(function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        targets = _runnable_targets(context.codegen().magic_tuple())
        for target, folder in product(targets, _folders(self.bytecode_folder, create=False)):
            try:
                content = (folder / self._file_name(signature, target)).read_bytes()
            except OSError:
                continue
            checksum, payload = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
            if checksum == self._checksum(payload):
                # Compiled code needs numba's runtime, but not the compiler's slow start.
                runtime.rtsys.initialize(context)
                return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # Addresses that hold in this process only.
            return
        name = self._file_name(signature, compiled.codegen.magic_tuple())
        payload = serialize.dumps(compiled._reduce())
        for folder in _folders(self.bytecode_folder, create=True):
            with suppress(OSError):
                write_whole(folder / name, self._checksum(payload) + payload)
                return
        logger.debug("No folder can keep %s, so the next run will compile it again.", self.name)

    def _file_name(self, signature: Any, target: Target) -> str:
        compiler_build = sys.implementation.cache_tag, numba.__version__, config.BOUNDSCHECK
        variant = hashlib.sha256(repr((signature, target, compiler_build)).encode())
        return f"{self.name}.{variant.hexdigest()[:20]}.kernel"

    def _checksum(self, payload: bytes) -> bytes:
        """Differs if the file is damaged, or was compiled from other source."""
        return hashlib.sha256(self.fingerprint + payload).digest()


def _fingerprint(function: Callable) -> bytes:
    """Hash a function's module, with the kernels, intrinsics and numbers that it imports."""
    digest = hashlib.sha256(_source(kernel) + _source(function))
    for value in function.__globals__.values():
        if extending.is_jitted(value) and isinstance(kept := vars(value)["_cache"], _KernelCache):
            digest.update(kept.fingerprint)
        elif isinstance(value, extending._Intrinsic):
            digest.update(_source(value._defn))
        elif isinstance(value, int | float):
            digest.update(f"{value!r},".encode())
    return digest.digest()


def _source(function: Callable) -> bytes:
    return Path(inspect.getfile(function)).read_bytes()


def _runnable_targets(own: Target) -> list[Target]:
    """The targets whose code this CPU can run, fastest first; only its own if one was named."""
    if config.CPU_NAME is not None:
        return [own]
    platform, _, features = own
    portable = ["x86-64-v3", "generic"] if set(features.split(",")) >= X86_64_V3 else ["generic"]
    return [own, *((platform, cpu, "") for cpu in portable)]


def _folders(bytecode_folder: Path, create: bool) -> Iterator[Path]:
    """Where compiled code is kept, in order of preference."""
    yield from _private_folder(config.CACHE_DIR, create)
    # Whoever can write here could as well change the bytecode, so this needs no check.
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
