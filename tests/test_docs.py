"""The commands and Python that the docs show run, in order, and the docs' links lead somewhere."""

import re
import shlex

import pytest

from connharm import simulate_cohort
from connharm.cli.main import main
from connharm.workflows.demo_dataset import write_dataset
from tests.cohorts import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("connharm ")]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The demo dataset, with fewer nodes."""
    root = tmp_path_factory.mktemp("docs") / "study"
    write_dataset(root, simulate_cohort(people=180, nodes=16))
    return root


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_examples_run(page, study, tmp_path, monkeypatch):
    (tmp_path / "study").symlink_to(study)
    monkeypatch.chdir(tmp_path)
    names, ran = {}, 0
    for language, block in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(block, page, "exec"), names)
            ran += 1
        for arguments in commands(block) if language == "sh" else ():
            assert main(arguments) == 0, arguments
            ran += 1
    assert ran


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_options_exist(page):
    text = page.read_text()
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    known = (ROOT / "docs" / "options.md").read_text()
    for line in text.replace("\\\n", " ").splitlines():
        for option in re.findall(r" (--[a-z-]+)", line) if line.startswith("connharm ") else ():
            assert re.search(rf"{option}\b", known), option
