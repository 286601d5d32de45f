"""What connharm and its manual say to run in a DataLad dataset does fetch all that a run needs."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from connharm.formats import datalad
from tests.cohorts import ROOT
from tests.commands import QUICK, contents, run, small_cohort, stops, study_of

OPTIONS = ("group", *QUICK, "--normalize", "mu")
ENVIRONMENT = {
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "protocol.file.allow",
    "GIT_CONFIG_VALUE_0": "always",
    **{f"GIT_{who}_NAME": "Test" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "test@example.org" for who in ("AUTHOR", "COMMITTER")},
}


def shell(script, folder):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")} | ENVIRONMENT
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    """A study with SIFT2's coefficients, and an image that no run reads."""
    study = study_of(small_cohort((5, 5), nodes=8), tmp_path, "mrtrix", "the source")
    for number, path in enumerate(sorted(study.rglob("*_connectome.csv")), 1):
        path.with_name(path.name.split("_")[0] + "_mu.txt").write_text(f"0.1{number:02}\n")
    path.with_name(path.name.split("_")[0] + "_tractogram.tck").write_text("streamlines")
    return study


def printed_command(study, out, *options):
    (command,) = re.findall(r"Run: (.*)", stops(66, study, out, *options))
    return command


@pytest.mark.parametrize("most_arguments", [1000, 5])
def test_one_command_names_every_missing_file(source, out, monkeypatch, most_arguments):
    monkeypatch.setattr(datalad, "MOST_ARGUMENTS", most_arguments)
    files = {path for path in source.rglob("*") if path.is_file()}
    (source / ".git").mkdir()
    for path in files:
        path.unlink()
        path.symlink_to("../.git/annex/objects/ab/cd/MD5E-s1--0")

    def named(*options):
        command = printed_command(source, out, *options).replace("datalad get", "printf '%s\\n'")
        option, dataset, *paths = shell(command, "/").splitlines()
        assert (option, dataset) == ("-d", str(source))
        return set(map(Path, paths))

    needed = {path for path in files if path.suffix != ".tck"}
    assert named(*OPTIONS) == needed
    some = ["01", "02", "03", "04"]
    theirs = {path for path in needed if not re.search(r"/sub-(?!0[1-4])", str(path))}
    assert named("participant", "--participant-label", *some) == theirs


@pytest.mark.skipif(not shutil.which("datalad"), reason="DataLad is not installed")
def test_the_manuals_recipe_gives_the_results_of_the_whole_dataset(source, tmp_path, monkeypatch):
    run(source, tmp_path / "whole", *OPTIONS)
    (derivative,) = source.glob("derivatives/*")
    shell(f"datalad create -f . && datalad create -f -d . '{derivative}'; datalad save -r", source)
    manual = (ROOT / "docs/clusters.md").read_text()
    clone, install, _ = re.search(r"```text\n(datalad clone.*?)\n```", manual, re.S)[1].split("\n")
    shell(f"{clone.replace('URL', repr(str(source)))}\n{install}", tmp_path)
    monkeypatch.chdir(tmp_path)
    shell(printed_command("study", Path("out"), *OPTIONS), tmp_path)
    run("study", "out", *OPTIONS)
    found, expected = (contents(tmp_path / f, "*.json", "*.html") for f in ("out", "whole"))
    assert found == expected
    assert not next((tmp_path / "study").rglob("*_tractogram.tck")).exists()
