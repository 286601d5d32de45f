"""The pages in headless Chromium."""

import shutil
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from connharm.report.participant_page import ScanView, render_participant
from connharm.report.plots.canvas import GREY
from tests.report.runs import SITES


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


def test_a_phone_scrolls_the_figures_and_not_the_page(browser, report, tmp_path):
    page, _ = opened(browser, report.html, tmp_path / "group.html")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.locator("img[data-figure=where]").bounding_box()["width"] >= 900

    page.emulate_media(color_scheme="dark")
    colour = "node => getComputedStyle(node).backgroundColor"
    assert page.locator("body").evaluate(colour) == "rgb(20, 26, 34)"
    assert page.locator("img[data-figure=where]").evaluate(colour) == "rgb(255, 255, 255)"

    page.set_viewport_size({"width": 700, "height": 800})
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("details:not([open])").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
