"""Compiled code is kept, found again and never mistaken, wherever the package is installed."""

import os
import platform
import shutil
import subprocess
import sys

import numba
import pytest

from connharm.runtime import jit as compiled

LOOPS = """
from connharm.runtime.jit import kernel
from sample.inner import STEP, scaled

@kernel()
def outer(value):
    return scaled(value) + STEP
"""
INNER = """
from connharm.runtime.jit import kernel
from sample.settings import STEP

@kernel()
def scaled(value):
    return value * {factor}
"""
RUN = """
from sample.loops import outer
print(outer({argument}), "compiled" if outer.stats.cache_misses else "loaded")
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

    def start(self, argument=10, before="", **variables):
        inherited = {k: v for k, v in os.environ.items() if k not in CACHE_VARIABLES}
        environment = inherited | {"HOME": str(self.home), "TMPDIR": str(self.temporary)}
        return subprocess.Popen(
            [
                *WITHOUT_PRIVILEGE,
                sys.executable,
                "-B",
                "-c",
                before + RUN.format(argument=argument),
            ],
            cwd=self.root,
            env=environment | variables,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, **variables):
        return self.start(*arguments, **variables).communicate()[0].strip()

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
    assert len(list(install.shipped.iterdir())) == 2


def test_damaged_files_are_replaced(install):
    install.run()
    first, second = install.shipped.iterdir()
    first.write_bytes(first.read_bytes()[:-100])
    second.write_bytes(b"")
    assert install.run() == "21 compiled"
    assert install.run() == "21 loaded"


def test_a_read_only_image_built_on_another_cpu_is_used(install):
    assert install.run(NUMBA_CPU_NAME="generic") == "21 compiled"
    image = install.root / "image"
    image.mkdir()
    shutil.move(install.package, image / "sample")
    before = "import sys; sys.path[0] = 'image'\n"
    for path in (image, *image.rglob("*")):
        path.chmod(0o555)
    install.block(install.home)
    assert install.run(10, before) == "21 loaded"
    assert not install.private.exists()

    assert install.run(0.5, before) == "2.0 compiled"
    assert install.private.stat().st_mode & 0o777 == 0o700
    assert install.run(0.5, before) == "2.0 loaded"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the targets are those of x86")
def test_code_for_newer_instructions_is_used_only_where_it_runs(install):
    if "+avx2" not in numba.core.codegen.get_host_cpu_features():
        pytest.skip("this CPU lacks AVX2")
    assert install.run(NUMBA_CPU_NAME="x86-64-v3", NUMBA_CPU_FEATURES="") == "21 compiled"
    assert install.run() == "21 loaded"
    assert install.run(NUMBA_ENABLE_AVX="0") == "21 compiled"


def test_nothing_writable_costs_only_time(install):
    install.block(install.shipped, install.home, install.temporary)
    assert install.run(NUMBA_CACHE_DIR=str(install.home)) == "21 compiled"


def test_folders_that_others_could_fill_are_passed_over(tmp_path, monkeypatch):
    def usable():
        return list(compiled._private_folder(str(tmp_path), create=True))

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


def test_jobs_that_compile_other_types_at_once_each_find_their_own_code(install):
    results = {"10": "21", "0.5": "2.0", "1j": "(1+2j)"}
    for state in ("compiled", "loaded"):
        jobs = {argument: install.start(argument) for argument in results}
        for argument, job in jobs.items():
            assert job.communicate()[0].split() == [results[argument], state]


def test_a_job_killed_while_saving_leaves_nothing_that_misleads(install):
    install.run()
    install.edit(factor=3)
    killed_midway = (
        "import os, pathlib\n"
        "write = pathlib.Path.write_bytes\n"
        "pathlib.Path.write_bytes = lambda p, b: (write(p, b[:99]), os.kill(os.getpid(), 9))\n"
    )
    job = install.start(10, killed_midway)
    job.communicate()
    assert job.returncode == -9
    assert install.run() == "31 compiled"
