"""Follow the tutorial, and save its pictures in docs/images: ``python -m scripts.pictures``.

It needs Chromium on the PATH.
"""

import shutil
from contextlib import chdir
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from playwright.sync_api import sync_playwright

from tests.examples import examples

DOCS = Path(__file__).resolve().parents[1] / "docs"
REPORT = Path("out/group_atlas-Demo_meas-count.html")
WHERE = Path("out/group/figures/atlas-Demo_meas-count_desc-where_figure.svg")
COLOURS = 64


def save(png: bytes, name: str) -> None:
    """With few colours, which keeps the repository small."""
    image = Image.open(BytesIO(png)).convert("RGB")
    image = image.quantize(COLOURS, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE)
    image.save(DOCS / "images" / f"{name}.png", optimize=True)


def photograph(file: Path, name: str) -> None:
    """The first screen of a page, or the whole of a figure."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 884}, color_scheme="light")
        page.goto(file.resolve().as_uri())
        save((page.locator("svg") if file.suffix == ".svg" else page).screenshot(), name)


def main() -> None:
    with TemporaryDirectory() as folder, chdir(folder):
        steps = examples(DOCS / "tutorial.md")
        while not REPORT.exists():
            next(steps)
        photograph(REPORT, "report")
        *_, names = steps
        photograph(WHERE, "where")
        names["figure"].savefig(png := BytesIO(), dpi=130)
        save(png.getvalue(), "strength")


if __name__ == "__main__":
    main()
