import re
import subprocess
import sys
from base64 import b64decode
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from connharm.cohort import to_matrices
from connharm.report.participant_page import ABSENT, DROPPED, KEPT, ScanView, render_participant

BEFORE = to_matrices(np.array([90.0, 8, 1, 0, 0, 1]))
AFTER = np.where(BEFORE > 1, BEFORE, 0)


def page(before=BEFORE, after=AFTER, harmonized=None, divisor=1.0, name="sub-01"):
    labels = ["a", "b", "c", "<i>d"]
    scan = ScanView(name, "in.csv", labels, before, after, harmonized, "hurdle", divisor)
    return render_participant(name, [scan], {"--min-weight": "2"})


def images(html):
    encoded = re.findall(r'src="data:image/png;base64,([^"]+)"', html)
    return [np.asarray(Image.open(BytesIO(b64decode(text))).convert("RGB")) for text in encoded]


def row(html, step):
    return re.findall(r"<td[^>]*>(.*?)</td>", re.search(f"<tr><th>{step}.*", html).group())


def test_counts_what_the_thresholds_dropped():
    assert row(page(), "As read") == ["4", "67%", "100", "", "", "none"]
    assert row(page(), "Thresholded") == ["2", "33%", "98", "2", "2.0%", "&lt;i&gt;d"]


def test_marks_each_edge_as_absent_kept_or_dropped():
    fate = images(page())[-1]
    assert [tuple(fate[cell]) for cell in [(1, 2), (0, 1), (0, 3)]] == [ABSENT, KEPT, DROPPED]


@pytest.mark.parametrize("divisor", [1.0, 1e9, 1e-9])
def test_a_kept_edge_has_one_colour_before_and_after(divisor):
    before, after, _ = images(page(after=AFTER / divisor, divisor=divisor))
    assert (before[AFTER > 0] == after[AFTER > 0]).all()
    assert before[0, 1].sum() < before[0, 2].sum() < before[0, 3].sum() < sum(ABSENT)


def test_shows_the_harmonized_matrix():
    html = page(harmonized=np.where(AFTER > 10, 2 * AFTER, 0))
    assert len(images(html)) == 4
    assert row(html, "Harmonized")[:4] == ["1", "17%", "180", "1"]


@pytest.mark.parametrize("weight", [0.0, 1.0])
def test_empty_and_binary_matrices(weight):
    matrix = weight * (BEFORE > 0)
    assert row(page(matrix, matrix), "Thresholded")[3:5] == ["0", "0%"]


def test_names_stay_text_and_bytes_repeat():
    assert page(name="<script>").count("<script") == page().count("<script")
    assert page() == page()


def test_imports_no_heavy_library():
    code = "import sys, connharm.report.participant_page; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "PIL" in loaded.split()
    assert not {"matplotlib", "pandas", "scipy"} & set(loaded.split())
