import numpy as np
import pandas as pd
import pytest

from connharm.report.plots.canvas import (
    MOST_NAMED_POINTS,
    SMALL,
    Canvas,
    Drawing,
    export,
    group_style,
)
from connharm.report.plots.labels import LONGEST_LABEL, told_apart
from connharm.report.plots.matrices import MatrixGrid, matrix_grids
from connharm.report.plots.scales import Scale, tick_label
from connharm.report.plots.scatter import scatters, strips


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("values", [[0, 0], [3, 3], [1, 1.001], [-2, 7], [1, 1e6], [np.nan, 1]])
def test_a_scale_reaches_every_value_and_has_distinct_ticks(values, unit):
    values = unit * np.array(values)
    scale = Scale.over(values, may_log=True)
    assert scale.low < np.nanmin(values) <= np.nanmax(values) < scale.high
    labels = [tick_label(tick) for tick in scale.ticks(3)]
    assert len(set(labels)) == len(labels) >= 2


def cloud(count):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, count))
    rows = pd.DataFrame({"x": x, "y": y, "name": np.arange(count).astype(str), "site": "A"})
    rows.loc[0, ["x", "y"]] = 12
    return rows.assign(lane="A", method=np.resize(["none", "hurdle", "combat", "vae"], count))


def test_panels_share_their_axes_and_clip_no_outlier():
    canvas = Canvas()
    strips(canvas, cloud(40), {"x": "x"})
    (limits,) = {panel.get_xlim() for panel in canvas.figure.axes}
    assert limits[1] > 12


def test_an_outlier_keeps_its_name_in_any_crowd():
    picture = export(Drawing(lambda canvas: scatters(canvas, cloud(200_000), ["A"], ("x", "y"))))
    assert len(picture.names) <= MOST_NAMED_POINTS
    assert picture.names[picture.cells[:, 1].argmin()] == "0"


def test_a_cell_shared_by_many_edges_shows_the_most_extreme():
    a, b = np.triu_indices(600, 1)
    edges = pd.DataFrame({"a": a, "b": b, "value": 0.01, "row": "", "column": "A"})
    edges.loc[100_000, "value"] = -5
    canvas = Canvas()
    matrix_grids(canvas, [MatrixGrid(edges, list(map(str, range(600))), "ratio", signed=True)])
    image = canvas.figure.axes[0].images[0].get_array()
    assert len(image) < 600
    assert (image[..., :3].sum(axis=2) < 200).sum() == 2


@pytest.mark.parametrize("nodes", [10, 86, 1000])
def test_a_matrix_names_its_strongest_regions_without_overlap(nodes):
    a, b = np.triu_indices(nodes, 1)
    edges = pd.DataFrame({"a": a, "b": b, "value": 0.01 + (b == 7), "row": "", "column": "A"})
    canvas = Canvas()
    matrix_grids(canvas, [MatrixGrid(edges, [f"region {n}" for n in range(nodes)], "ratio")])
    named = {t.get_text(): t.get_position()[1] for t in canvas.figure.texts}
    heights = {name: y for name, y in named.items() if name.startswith("region ")}
    assert "region 7" in heights and len(heights) >= 10
    assert np.diff(sorted(heights.values())).min() > SMALL / 72


def test_no_two_names_are_cut_to_one_label():
    random = np.random.default_rng(0)
    words = ["a" * 30, "Center ", "1", "12", "_", " ", "\t", "…", " (1)"]
    for _ in range(200):
        names = {"".join(random.choice(words, random.integers(1, 9))) for _ in range(30)}
        cut = told_apart(names)
        assert len(set(cut)) == len(names) and max(map(len, cut)) <= LONGEST_LABEL


def test_twenty_sites_differ_in_colour_or_shape():
    assert len({tuple(group_style(site).values()) for site in range(20)}) == 20
