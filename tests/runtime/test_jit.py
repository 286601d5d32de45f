"""Compiled code is kept, found again and never mistaken, wherever the package is installed."""

import os
import pickle
import runpy
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numba
import numpy as np
import pytest

from connharm.runtime import jit
from connharm.runtime.jit import kernel
from tests.cohorts import ROOT

CPU_TARGET = ROOT / "container" / "cpu_target.py"
LOOPS = """
from connharm.runtime.jit import kernel
from sample.inner import scaled
from sample.settings import STEP

@kernel()
def outer(value):
    return scaled(value) + STEP
"""
INNER = """
from connharm.runtime.jit import kernel

@kernel()
def scaled(value):
    return value * {factor}
"""
RUN = """
from numba.core import event
from sample.loops import outer
for argument in [{arguments}]:
    with event.install_recorder("numba:compile") as compilations:
        result = outer(argument)
    print(result, "compiled" if compilations.buffer else "loaded")
"""
# numba saves an index and then the code, and renames each into place.
KILLED_BEFORE_THE_CODE = """
import os
replace = os.replace
os.replace = lambda old, new: os.kill(os.getpid(), 9) if new.endswith(".nbc") else replace(old, new)
"""
SAVING_IN_STEP = """
import glob, os, time
def replace_together(old, new, replace=os.replace):
    open(f"arrived-{os.getpid()}", "w").close()
    deadline = time.monotonic() + 60
    while len(glob.glob("arrived-*")) < 3 and time.monotonic() < deadline:
        time.sleep(0.01)
    replace(old, new)
os.replace = replace_together
"""
DISK_FULL = """
import errno, os
def replace(old, new):
    raise OSError(errno.ENOSPC, "No space left on device")
os.replace = replace
"""
CACHE_VARIABLES = ("NUMBA_CACHE_DIR", "NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "XDG_CACHE_HOME")
# Root writes to read-only folders unless it gives that right up.
WITHOUT_PRIVILEGE = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


class Install:
    """A package with two kernels, and a user with a home and a folder for temporary files."""

    def __init__(self, root):
        self.root, self.package = root, root / "sample"
        self.shipped = self.package / "__pycache__"
        self.home, self.temporary = root / "home", root / "temporary"
        self.private = self.temporary / f"connharm-{os.geteuid()}"
        self.package.mkdir()
        self.temporary.mkdir()
        (self.package / "loops.py").write_text(LOOPS)
        self.edit()

    def edit(self, factor=2, step=1):
        (self.package / "inner.py").write_text(INNER.format(factor=factor))
        (self.package / "settings.py").write_text(f"STEP = {step}")

    def start(self, arguments=10, before="", **variables):
        inherited = {k: v for k, v in os.environ.items() if k not in CACHE_VARIABLES}
        environment = inherited | {"HOME": str(self.home), "TMPDIR": str(self.temporary)}
        script = before + RUN.format(arguments=arguments)
        return subprocess.Popen(
            [*WITHOUT_PRIVILEGE, sys.executable, "-B", "-c", script],
            cwd=self.root,
            env=environment | variables,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, **variables):
        return ", ".join(self.start(*arguments, **variables).communicate()[0].splitlines())

    def block(self, *folders):
        """Put a file where a folder would be made."""
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
            folder.touch()


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


def test_code_is_reused_until_anything_compiled_into_it_changes(install):
    assert install.run() == "21 compiled"
    assert install.run() == "21 loaded"
    install.edit(factor=3)
    assert install.run() == "31 compiled"
    install.edit(factor=3, step=5)
    assert install.run() == "35 compiled"
    (install.package / "loops.py").write_text(LOOPS.replace("+ STEP", "- STEP"))
    assert install.run() == "25 compiled"
    assert len(list(install.shipped.rglob("*.nbc"))) == 1


def test_a_changed_intrinsic_counts_as_a_changed_kernel(monkeypatch):
    from connharm.graph import paths, simd

    function, source = paths._floyd_warshall.function, jit._source
    before = jit._fingerprint(function)
    monkeypatch.setattr(jit, "_source", lambda f: source(f) + "!" * (f.__module__ == simd.__name__))
    assert jit._fingerprint(function) != before


def test_damaged_files_are_replaced(install):
    install.run("10, 0.5")
    first, second = install.shipped.rglob("*.nbc")
    first.write_bytes(first.read_bytes()[:-100])
    next(second.parent.glob("*.nbi")).write_bytes(b"")
    assert install.run("10, 0.5") == "21 compiled, 2.0 compiled"
    assert install.run("10, 0.5") == "21 loaded, 2.0 loaded"


def test_a_read_only_image_built_on_another_cpu_is_used(install):
    target = image_target()
    assert install.run(NUMBA_CPU_NAME=target, NUMBA_CPU_FEATURES="") == "21 compiled"
    image = install.root / "image"
    image.mkdir()
    shutil.move(install.package, image / "sample")
    shutil.copy(CPU_TARGET, image)
    before = "import sys; sys.path[0] = 'image'; import cpu_target\n"
    for path in (image, *image.rglob("*")):
        path.chmod(0o555)
    install.block(install.home)
    assert install.run(10, before) == "21 loaded"
    assert not install.private.exists()

    assert install.run(0.5, before) == "2.0 compiled"
    assert install.private.stat().st_mode & 0o777 == 0o700
    assert install.run("10, 0.5", before) == "21 loaded, 2.0 loaded"


def image_target(*cpuinfo):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", {})
        return runpy.run_path(CPU_TARGET)["best_target"](*cpuinfo)


def test_the_image_takes_code_for_newer_instructions_only_where_it_runs(tmp_path):
    cpuinfo = tmp_path / "cpuinfo"
    assert image_target(cpuinfo) == "generic"
    sandy_bridge = "processor\t: 0\nflags\t\t: fpu sse2 sse4_2 xsave avx"
    for text, target in {
        "processor\t: 0\nFeatures\t: fp asimd": "generic",
        sandy_bridge: "generic",
        f"{sandy_bridge} fma movbe f16c abm bmi1 avx2 bmi2": "x86-64-v3",
    }.items():
        cpuinfo.write_text(text)
        assert image_target(cpuinfo) == target


def test_each_kind_of_cpu_keeps_its_own_code(install):
    assert install.run(NUMBA_CPU_NAME="generic") == "21 compiled"
    assert install.run() == "21 compiled"
    assert len({code.parent for code in install.shipped.rglob("*.nbc")}) == 2


def test_nothing_writable_costs_only_time(install):
    assert install.run(10, DISK_FULL) == "21 compiled"
    install.block(install.shipped, install.home, install.temporary)
    assert install.run(NUMBA_CACHE_DIR=str(install.home)) == "21 compiled"


def test_code_is_not_loaded_from_a_folder_that_others_can_write(install):
    install.run()
    install.shipped.chmod(0o775)
    assert install.run() == "21 compiled"
    (install.home / ".cache" / install.private.name).chmod(0o777)
    assert install.run() == "21 compiled"


def test_folders_that_others_could_fill_are_passed_over(tmp_path, monkeypatch):
    def usable():
        return list(jit._private_folder(str(tmp_path), create=True))

    (folder,) = usable()
    folder.chmod(0o777)
    assert not usable()

    folder.chmod(0o700)
    folder.symlink_to(folder.rename(tmp_path / "elsewhere"))
    assert not usable()

    stranger = os.geteuid() + 1
    (tmp_path / f"connharm-{stranger}").mkdir(mode=0o700)
    monkeypatch.setattr(os, "geteuid", lambda: stranger)
    assert not usable()


def test_jobs_that_save_at_once_each_leave_their_own_code(install):
    jobs = [install.start(argument, SAVING_IN_STEP) for argument in (10, 10, 0.5)]
    outputs = [job.communicate()[0].strip() for job in jobs]
    assert outputs == ["21 compiled", "21 compiled", "2.0 compiled"]
    assert install.run("10, 0.5") == "21 loaded, 2.0 loaded"


def test_a_job_killed_while_saving_leaves_nothing_that_misleads(install):
    install.run()
    install.edit(factor=3)
    job = install.start(10, KILLED_BEFORE_THE_CODE)
    job.communicate()
    assert job.returncode == -9
    assert install.run() == "31 compiled"


@kernel()
def total(values, start=0):
    return start + values.sum()


def users_own(value):
    return value + 1


@pytest.mark.parametrize("locators", ["", "UserProvidedCacheLocator"])
def test_the_users_own_functions_are_cached_as_numba_would(locators, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", locators)
    fresh = kernel()(total.function)
    settings, njit = dict(vars(numba.config)), numba.njit
    folders = [njit(cache=True)(users_own).stats.cache_path]

    def while_another_thread_decorates(**options):
        folders.append(njit(cache=True)(users_own).stats.cache_path)
        return njit(**options)

    spy = SimpleNamespace(**vars(numba) | {"njit": while_another_thread_decorates})
    monkeypatch.setattr(jit, "numba", spy)
    assert fresh(np.arange(3)) == 3
    folders.append(njit(cache=True)(users_own).stats.cache_path)
    assert folders == folders[:1] * 3
    assert vars(numba.config) == settings


def test_a_kernel_is_called_and_pickled_like_a_function():
    assert total(np.arange(3), start=0.5) == 3.5
    for values in (np.arange(6)[::2], np.ones((2, 3)), np.ones((2, 3), "f4").T, np.ones(2, bool)):
        assert total(values, 1) == 1 + values.sum()
    assert pickle.loads(pickle.dumps(total)) is total
    with pytest.raises(numba.TypingError):
        total(1j, "text")
