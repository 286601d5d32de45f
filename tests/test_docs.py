"""The commands and Python that the docs show run, in order, and the docs' links lead somewhere."""

import re
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from scipy.io import savemat

import connharm
from connharm import simulate_cohort
from connharm.workflows.demo_dataset import write_dataset
from scripts import reference
from tests.cohorts import ROOT
from tests.commands import small_cohort, with_scans
from tests.examples import BLOCK, examples
from tests.stacks import table_of, wide_table

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SMALL_DEMO = ["--people", "180", "--nodes", "16"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The demo dataset, with fewer nodes."""
    root = tmp_path_factory.mktemp("docs") / "study"
    write_dataset(root, simulate_cohort(people=180, nodes=16))
    return root


def write_files_outside_bids(folder):
    """The files that the page of that name speaks of."""
    cohort = small_cohort()
    files = [f"matrices/{scan}.csv" for scan in cohort.scans["scan_id"]]
    (folder / "matrices").mkdir()
    for file, matrix in zip(files, cohort.matrices, strict=True):
        np.savetxt(folder / file, matrix, delimiter=",")
    table_of(with_scans(cohort, connectome=files), folder / "scans.csv")
    table_of(cohort, folder / "people.csv")
    savemat(folder / "all_scans.mat", {"connectomes": np.moveaxis(cohort.matrices, 0, -1)})
    np.save(folder / "edges.npy", cohort.edges)
    cohort.scans.join(wide_table(cohort, "{}__{}".format)).to_csv(folder / "wide.csv", index=False)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_examples_run(page, study, tmp_path, monkeypatch):
    if page.name != "tutorial.md":
        (tmp_path / "study").symlink_to(study)
    if page.name == "outside-bids.md":
        write_files_outside_bids(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert list(examples(page, SMALL_DEMO))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_options_exist(page):
    text = page.read_text()
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    known = (ROOT / "docs" / "options.md").read_text()
    for line in text.replace("\\\n", " ").splitlines():
        for option in re.findall(r" (--[a-z-]+)", line) if line.startswith("connharm ") else ():
            assert re.search(rf"{option}\b", known), option


def test_the_python_reference_is_current_and_whole():
    text = (ROOT / "docs" / "reference.md").read_text()
    assert text == reference.page(), "run: make docs"
    assert set(connharm.__all__) <= set(re.findall(r"^### `(\w+)`", text, re.MULTILINE))
    assert "#### `Harmonizer.add_sites`" in text and "- `reference_site`: Map to" in text


def test_the_site_lists_every_page():
    nav = tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"]
    listed = [name for section in nav for names in section.values() for name in names]
    assert sorted(listed) == [page.name for page in PAGES[1:]]


def test_the_site_is_searched_from_its_folder_without_a_network(tmp_path):
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copy(ROOT / "zensical.toml", tmp_path)
    subprocess.run([sys.executable, "-m", "zensical", "build"], cwd=tmp_path, check=True)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program).new_page(offline=True)
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "build/site/index.html").as_uri())
        page.locator(".md-search__button").click()
        page.keyboard.type("micapipe")
        expect(page.locator("a[href*='inputs.html'][href*=micapipe]").first).to_be_visible()
    assert [url for url in requests if not url.startswith(("file:", "data:"))] == []
