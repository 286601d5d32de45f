"""Follow one weight through hurdle's map by hand, and draw the map for the documentation."""

from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy import stats

from connharm import Hurdle
from connharm.methods.hurdle import mapping
from connharm.methods.hurdle.distributions import Distribution

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "images" / "hurdle-map.png"
PEOPLE, EDGES, EDGE = 200, 60, 30
# Per site: the gamma shape, the mean, and the share of weakest weights that it misses.
SITES = {"A": (1.5, 1.0, 0.03), "B": (6.0, 1.5, 0.2)}
COLOURS = ("#0072B2", "#D55E00")
WEIGHT_RANGE = (1, 500)


@dataclass(frozen=True)
class Way:
    """The steps that one scan's weight on `EDGE` takes."""

    age: float
    weight: float
    log_scale: float
    effect: float
    centre: float
    cut: float
    source: np.ndarray
    target: np.ndarray
    site_scale: float

    @property
    def expected(self) -> float:
        """The log weight that the relative ones are measured from."""
        return self.log_scale + self.effect + self.centre

    @property
    def relative(self) -> float:
        return np.log(self.weight) - self.expected

    def results(self, weights: np.ndarray | float) -> np.ndarray:
        """The map, written out apart from connharm's kernel so that each checks the other."""
        relative = np.log(weights) - self.expected
        change = np.interp(relative, self.source, self.target - self.source) - self.site_scale
        return weights * np.exp(change) * (relative >= self.cut)


def simulated() -> tuple[np.ndarray, pd.DataFrame]:
    random, blocks = np.random.default_rng(0), []
    for shape, mean, missed in SITES.values():
        ranks = random.random((PEOPLE, EDGES))
        blocks.append(stats.gamma.ppf(ranks, shape, scale=mean / shape) * (ranks > missed))
    sites = np.repeat(list(SITES), PEOPLE)
    age = random.integers(20, 71, len(sites))
    ageing = np.outer(age - 45, np.where(np.arange(EDGES) % 5 == 0, -0.01, 0))
    factors = np.exp(ageing + random.normal(0, 0.15, (len(sites), 1)))
    edges = np.round(np.vstack(blocks) * factors * np.geomspace(10, 1000, EDGES))
    return edges, pd.DataFrame({"site": sites, "age": age})


def way_of(model: Hurdle, edges: np.ndarray, scans: pd.DataFrame, scan: int) -> Way:
    learnt, design = model.parameters_, model.design_of(scans)
    site = design.site[scan]
    return Way(
        age=scans.age[scan],
        weight=edges[scan, EDGE],
        log_scale=np.log(edges[scan] @ learnt["scale_weights"]),
        effect=design.covariates[scan] @ learnt["site_slopes"][site, :, EDGE],
        centre=learnt["centre"][EDGE],
        cut=float(learnt["site_cut"][site, EDGE]),
        source=learnt["site_source"][site, :, EDGE].astype(float),
        target=learnt["target"][:, EDGE].astype(float),
        site_scale=learnt["site_scale"][site],
    )


def print_way(way: Way, transformed: float) -> None:
    result = float(way.results(way.weight))
    np.testing.assert_allclose(result, transformed, rtol=1e-6)
    steps = {
        "weight": way.weight,
        "log weight": np.log(way.weight),
        "log of the scan's scale": way.log_scale,
        "covariates' effect": way.effect,
        "centre": way.centre,
        "relative log weight": way.relative,
        "cut": way.cut,
    }
    if result:
        upper = int(np.searchsorted(way.source, way.relative))
        low, high = way.source[upper - 1 : upper + 1]
        for name, knots in {"source": way.source, "target": way.target}.items():
            steps |= {f"{name} knot {k + 1}": knots[k] for k in (upper - 1, upper)}
        steps["share of the way between them"] = (way.relative - low) / (high - low)
        steps["mapped relative log weight"] = np.interp(way.relative, way.source, way.target)
        steps["log of the site's scale"] = way.site_scale
    for name, value in (steps | {"result": result, "transform gives": transformed}).items():
        print(f"  {name:<30}{value:9.4f}")


def draw_distributions(axes: Axes, way: Way, sites: list[Distribution], level: float) -> None:
    for name, site, colour in zip(SITES, sites, COLOURS, strict=True):
        weights = np.r_[1e-3, np.exp(site.logs[:, EDGE] + way.expected), 1e6]
        label = f"Site {name}: {site.absent[EDGE]:.0%} lack the edge"
        axes.plot(weights, np.pad(site.shares[:, EDGE], 1, "edge"), color=colour, label=label)
    cut = np.exp(way.cut + way.expected)
    axes.axhline(level, color="0.3", linestyle=":", linewidth=1)
    axes.text(WEIGHT_RANGE[1] * 0.93, level + 0.015, f"common level: {level:.0%}", ha="right")
    axes.plot([cut, cut], [0, level], color=COLOURS[0], linestyle="--", linewidth=1)
    axes.text(cut + 8, 0.05, "A's cut: its weaker weights become 0", color=COLOURS[0])
    axes.set(ylim=(0, 1.02), xlabel="Weight, for scans of the same scale and age")
    axes.set(ylabel="People with no edge, or a weaker one", title="1. One edge at two sites")
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def draw_map(axes: Axes, way: Way) -> None:
    weights, cut = np.linspace(*WEIGHT_RANGE, 400), np.exp(way.cut + way.expected)
    axes.plot(weights, weights, color="0.6", linestyle=":", label="No change")
    axes.plot(weights, np.where(weights > cut, way.results(weights), np.nan), color=COLOURS[0])
    knots = np.exp(way.source + way.expected)
    axes.plot(knots, way.results(knots), ".-", color=COLOURS[0], label="The map, and its knots")
    axes.plot([WEIGHT_RANGE[0], cut], [0, 0], color=COLOURS[0])
    axes.plot([cut, cut], [0, way.results(cut * 1.001)], "--", color=COLOURS[0], linewidth=1)
    axes.text(cut + 8, 2, "A's cut", color=COLOURS[0])
    point, arrow = (way.weight, float(way.results(way.weight))), {"arrowstyle": "->"}
    axes.plot(*point, "ko")
    axes.annotate(f"{point[0]:.0f} becomes {point[1]:.0f}", point, (20, 290), arrowprops=arrow)
    axes.set(ylim=(-10, 500), xlabel="Weight before", ylabel="Weight after")
    axes.set_title("2. The map for one scan of site A")


def draw(way: Way, sites: list[Distribution], level: float) -> None:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw_distributions(left, way, sites, level)
    draw_map(right, way)
    for axes in (left, right):
        axes.set(xlim=(0, WEIGHT_RANGE[1]))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="center right" if axes is left else "upper left")
    figure.savefig(PICTURE, dpi=90, metadata={"Software": None})


def main() -> None:
    edges, scans = simulated()
    # The model keeps only quantiles, so the whole distributions are caught on their way.
    with patch.object(mapping, "target_quantiles", wraps=mapping.target_quantiles) as spy:
        model = Hurdle(preserve=["age"]).fit(edges, covariates=scans)
    sites, _, levels = spy.call_args.args
    after = model.transform(edges, covariates=scans)[:, EDGE]
    for name, site in zip(SITES, sites, strict=True):
        print(f"Share that lacks the edge at site {name}: {site.absent[EDGE]:.4f}")
    print(f"Common level: {levels[EDGE]:.4f}")

    dense = edges[:PEOPLE, EDGE]
    kept = int(np.argmin(abs(dense - 100)))
    dropped = int(np.argmax((dense > 0) & (after[:PEOPLE] == 0)))
    for title, scan in {"A kept": kept, "A dropped": dropped}.items():
        way = way_of(model, edges, scans, scan)
        print(f"{title} weight: scan {scan}, site A, age {way.age}")
        print_way(way, after[scan])
    draw(way_of(model, edges, scans, kept), sites, levels[EDGE])


if __name__ == "__main__":
    main()
