"""The pages in headless Chromium."""

import re
import shutil
from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from connharm.report.group_page import render_group
from connharm.report.participant_page import ScanView, render_participant
from connharm.report.plots.canvas import GREY, WIDTH
from connharm.runtime.parallel import using
from tests.commands import QUICK
from tests.report.runs import LONG_SITES, SITES, group_run


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def opened(browser, html, path):
    """The page, and everything that it did but should not have."""
    path.write_text(html, encoding="utf-8")
    page, faults = browser.new_page(viewport={"width": 1280, "height": 800}), []
    for event in ("console", "pageerror", "requestfailed"):
        page.on(event, faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
    own = (path.as_uri(), "data:")
    page.on("request", lambda request: request.url.startswith(own) or faults.append(request))
    page.goto(path.as_uri())
    return page, faults


@pytest.fixture(scope="module")
def group_page(browser, report, tmp_path_factory):
    return opened(browser, report.html, tmp_path_factory.mktemp("page") / "group.html")


def test_opens_offline_without_errors(group_page):
    page, faults = group_page
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert not faults


def test_a_site_named_script_stays_text(group_page):
    page, _ = group_page
    assert page.locator("script").count() == 2
    assert set(SITES) <= set(page.locator("#cohort td").all_inner_texts())


def test_every_link_leads_somewhere(group_page):
    page, _ = group_page
    targets = page.eval_on_selector_all("a[href^='#']", "links => links.map(link => link.hash)")
    assert len(targets) > 10
    assert all(page.locator(target).count() == 1 for target in set(targets))


def test_the_answers_fit_the_first_screen(group_page):
    page, _ = group_page
    assert page.locator(".answer").count() == 4
    assert page.evaluate("document.querySelector('.attention').offsetTop") < 500
    assert page.locator(".attention").bounding_box()["height"] < 300


def test_hovering_names_the_scan_that_is_drawn_there(group_page, full_run):
    page, faults = group_page
    figure = page.locator("img[data-figure=ages]")
    pixels = np.asarray(Image.open(BytesIO(figure.screenshot())).convert("RGB"), dtype=int)
    grey = np.array(list(bytes.fromhex(GREY[1:])))
    is_dot = (np.abs(pixels - (0.7 * grey + 0.3 * 250)) < 8).all(axis=2)
    is_dot = is_dot[:-2, :-2] & is_dot[2:, 2:] & is_dot[2:, :-2] & is_dot[:-2, 2:]
    y, x = np.nonzero(is_dot[: int(0.55 * len(is_dot))])
    box = figure.bounding_box()
    page.mouse.move(box["x"] + int(x.max()) + 1, box["y"] + int(y[x.argmax()]) + 1)
    scans = full_run.tables["scans"].drop_duplicates(["participant_id", "site"])
    oldest = scans["scan_id"][scans["age"] == scans["age"].max()]
    assert page.locator("#pointer span").inner_text() in set(oldest)
    page.mouse.move(5, 5)
    assert page.locator("#pointer").is_hidden()
    assert not faults


def test_the_participant_page(browser, tmp_path):
    matrix = 1 - np.eye(3)
    scan = ScanView(SITES[0], SITES[0], SITES, matrix, matrix, None, None, 1.0)
    html = render_participant(SITES[0], [scan], {SITES[0]: SITES[0]})
    page, faults = opened(browser, html, tmp_path / "sub.html")
    assert page.locator("h1").inner_text() == SITES[0]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [3, 3, 3]
    assert not faults


def test_hovering_over_a_matrix_names_the_edge_that_is_drawn_there(browser, full_run, tmp_path):
    rows = full_run.tables["edgeeffects"].query("cohort == 'all'").assign(kruskal_h=0.0)
    rows.loc[rows.index[-3], "kruskal_h"] = 9.0
    run = full_run.only("sites", "nodes").with_tables(edgeeffects=rows)
    page, faults = opened(browser, render_group(*run).html, tmp_path / "group.html")
    figure = page.locator("img[data-figure=edgeeffects]")
    pixels = np.asarray(Image.open(BytesIO(figure.screenshot())).convert("RGB"), dtype=int)
    y, x = np.argwhere((np.abs(pixels - (8, 29, 88)) < 3).all(axis=2))[0] + 5
    figure.hover(position={"x": int(x), "y": int(y)})
    assert page.locator("#pointer").inner_text() == "{node_a} – {node_b}".format(**rows.iloc[-3])
    assert not faults


def participant_page():
    labels = [f"{name}_{number}" for number in range(20) for name in LONG_SITES]
    matrix = np.outer(*[np.arange(len(labels)) // 20] * 2) * 1.0
    scan = ScanView(LONG_SITES[-1], LONG_SITES[-1] * 3, labels, matrix, matrix, matrix, "vae", 1.0)
    return render_participant(LONG_SITES[-1], [scan], {"--model": LONG_SITES[-1] * 3})


@pytest.fixture(scope="module", params=["group", "participant"])
def long_names(request, browser, tmp_path_factory):
    is_group = request.param == "group"
    html = request.getfixturevalue("largest").html if is_group else participant_page()
    page, faults = opened(browser, html, tmp_path_factory.mktemp("page") / "long.html")
    yield page
    page.close()
    assert not faults


def test_a_phone_scrolls_the_figures_and_not_the_page(long_names):
    page = long_names
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(media="screen", color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    colour = "node => getComputedStyle(node).backgroundColor"
    assert page.locator("body").evaluate(colour) == "rgb(20, 26, 34)"


def test_print_folds_nothing_and_cuts_nothing_off(long_names):
    page = long_names
    # A4, less its margins.
    page.set_viewport_size({"width": 718, "height": 1000})
    page.emulate_media(media="print", color_scheme="dark")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("details:not([open])").count() == 0
    beyond = "nodes => nodes.filter(node => node.getBoundingClientRect().right > 719).length"
    assert page.eval_on_selector_all("table, img, .rows span", beyond) == 0
    assert page.locator("body").evaluate("n => getComputedStyle(n).color") == "rgb(28, 36, 48)"


def test_no_text_in_a_figure_is_under_ten_pixels_on_a_phone(browser, report, largest, tmp_path):
    page, _ = opened(browser, report.html, tmp_path / "group.html")
    page.set_viewport_size({"width": 390, "height": 800})
    scale = page.locator("img[data-figure=where]").bounding_box()["width"] / (72 * WIDTH)
    sizes = re.findall(rb"font-size: ([\d.]+)px", b"".join(largest.figures.values()))
    assert scale * min(map(float, sizes)) >= 10


def test_a_flagged_scan_leads_to_its_picture(browser, study, tmp_path):
    study = shutil.copytree(study, tmp_path / "study")
    path = min(study.rglob("*_relmat.tsv"))
    (pd.read_csv(path, sep="\t", index_col=0) * 30).to_csv(path, sep="\t")
    run = group_run(study, tmp_path / "out", *QUICK)
    with using(1):
        html = render_group(*run.only("sites", "nodes", "scans", "flaggedscans", "findings")).html
    page, faults = opened(browser, html, tmp_path / "group.html")
    scan = path.name.split("_atlas")[0]
    page.evaluate("document.querySelectorAll('details').forEach(node => node.open = true)")
    for link in (page.locator(".findings li", has_text=scan), page.locator("td", has_text=scan)):
        page.evaluate("location.hash = ''")
        link.first.locator("a").click()
        assert page.locator(":target b").inner_text() == scan
        assert page.locator(":target img").count() == 2
    assert not faults
