"""pyproject.toml declares what the package imports, and the lock file meets it."""

import ast
import subprocess
import sys
import tomllib
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, packages_distributions, requires

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.cohorts import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
FOR_USERS = [*PROJECT["dependencies"], *EXTRAS["vae"], *EXTRAS["cluster"]]
# Needed, but never imported by name.
INDIRECT = {"dask-jobqueue": "docs/clusters.md starts a cluster with it"}


def imported_modules():
    for path in (ROOT / "connharm").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_what_is_declared_is_what_is_imported():
    packages = {module.partition(".")[0] for module in imported_modules()}
    packages -= {"connharm", *sys.stdlib_module_names}
    providers = packages_distributions()
    imported = {canonicalize_name(providers.get(name, [name])[0]) for name in packages}
    declared = {canonicalize_name(Requirement(line).name) for line in FOR_USERS}
    assert imported == declared - INDIRECT.keys()


def test_the_lock_file_meets_every_requirement():
    pins = (line.split("==") for line in (ROOT / "requirements.lock").read_text().split())
    locked = {canonicalize_name(name): version for name, version in pins}
    for requirement in map(Requirement, [*FOR_USERS, *EXTRAS["test"]]):
        assert locked[canonicalize_name(requirement.name)] in requirement.specifier, requirement


def test_the_lock_file_also_holds_what_its_packages_bring():
    lines = (ROOT / "requirements.lock").read_text().split()
    locked = {canonicalize_name(line.split("==")[0]) for line in lines}
    for name in locked:
        with suppress(PackageNotFoundError):
            for brought in map(Requirement, requires(name) or ()):
                if brought.marker is None or brought.marker.evaluate({"extra": ""}):
                    assert canonicalize_name(brought.name) in locked, (name, brought)


def test_only_the_target_for_all_tests_installs_torch():
    def installs_torch(target):
        steps = ["make", "--dry-run", "--always-make", target]
        return "[vae" in subprocess.check_output(steps, cwd=ROOT, text=True)

    assert installs_torch("test-all") and not any(map(installs_torch, ["test", "lint", "demo"]))
