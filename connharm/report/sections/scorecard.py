"""What people held out of the fit show: the first screen's scorecard, and what is left."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from connharm.report.plots.bars import NOISE_FLOOR, Score, bar_columns, scorecard
from connharm.report.sections.items import Chart, Item, Section, listing, measure_title
from connharm.results.finished_run import Results
from connharm.results.headline import FIGURES, PRESERVATION, REMOVAL
from connharm.results.table import UNHARMONIZED
from connharm.stats import CHANCE
from connharm.wording import fixed, percent

_SCORECARD_ROWS = {
    REMOVAL: "Site effects: lower is better",
    PRESERVATION: "Biology: should not fall",
}
# Each figure's short title, where its bars start, and a value that its axis always reaches.
_SCORECARD_PANELS = {
    "site_auc": ("Site detection (AUC)", 0.5, 1),
    "held_auc": ("Site detection, test half only (AUC)", 0.5, 1),
    "edge_eta2": ("Effect on edges (η²)", 0, 0.06),
    "graph_f": ("Effect on graph measures (f)", 0, 0.4),
    "retest_id": ("Rescans recognised", 0, 1),
    "sex_auc": ("Sex prediction (AUC)", 0.5, 1),
    "age_r": ("Age prediction (r)", 0, 1),
    "order_kept": ("People keep their order (ρ)", 0, 1),
    "weight_kept": ("Weight kept inside the mask", 0, 1),
}
_MOST_PANELS = 4
_FEWEST_REGIONS, _MOST_REGIONS = 5, 15


def scorecard_chart(results: Results) -> Chart | None:
    if not results.has("heldout"):
        return None
    rows = results.tables["heldout"]
    shown = {
        role: [
            name
            for name in _SCORECARD_PANELS
            if FIGURES[name].role == role and name in set(rows["figure"])
        ][:_MOST_PANELS]
        for role in _SCORECARD_ROWS
    }
    groups = {
        _SCORECARD_ROWS[role]: [_score(rows, name) for name in names]
        for role, names in shown.items()
        if names
    }
    return Chart(
        "summary",
        "What was removed, and what was kept",
        "The methods are fitted on half of the people and tested on the other half. A classifier "
        "then tries to name the site of each test scan, having learnt the sites from the fitted "
        "half (first panel) or from other test scans (second). An AUC of 0.5 is guessing, and 1 "
        "is always right.",
        "Upper bars that shrink to the unharmonized data’s noise floor, and lower bars that stay "
        "as they were. A method whose own floor is higher adds site differences itself.",
        partial(scorecard, groups=groups, methods=[UNHARMONIZED, *results.methods]),
        rows["sample"].iloc[0],
    )


def _score(rows: pd.DataFrame, figure: str) -> Score:
    title, origin, reach = _SCORECARD_PANELS[figure]
    return Score(
        title, rows[rows["figure"] == figure], origin, reach, 3 if figure == "edge_eta2" else 2
    )


def _site_detection(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    bars = rows.assign(lane=rows["site"], value=rows["site_auc"])
    marks = {"site_auc_floor": NOISE_FLOOR, "covariate_auc": "the preserved covariates alone"}
    yield Chart(
        "sitedetection",
        "Can a classifier still tell each site?",
        "A random forest learns site from the edges of one half of the people, and names that of "
        "the other half. A site whose people differ in preserved biology, such as age, stays "
        "recognisable by it. The diamond shows how far that goes.",
        "Bars and floors near 0.5. A bar far below 0.5 is a sign of overfitting, and no success.",
        partial(
            bar_columns,
            rows=bars,
            label="AUC for the site against all others (0.5 is chance)",
            marks=marks,
            origin=CHANCE,
        ),
    )


def _graph_effects(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    bars = rows.assign(lane=rows["measure"].map(measure_title), value=rows["f"])
    yield Chart(
        "heldoutgraph",
        "Site effect on each graph measure",
        "Cohen’s f of site, given the preserved covariates: 0.1 is small, 0.25 medium, 0.4 large.",
        "Bars that end at the unharmonized data’s noise floor.",
        partial(bar_columns, rows=bars, label="Cohen’s f", marks={"f_floor": NOISE_FLOOR}),
    )


def _regions(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    unharmonized = rows[rows["method"] == UNHARMONIZED].set_index("node")
    before, noise = unharmonized["eta2"], unharmonized["eta2_floor"]
    for method, own in rows[rows["method"] != UNHARMONIZED].groupby("method", sort=False):
        own = own.sort_values("eta2", ascending=False, kind="stable")
        above = own["eta2"] > noise.max()
        caption = (
            "The share of the variance that site explains (η²), averaged over a region’s edges."
        )
        if noise.notna().any():
            caption += (
                f" Noise alone gives {percent(noise.mean())} on average, and "
                f"{percent(noise.max())} in the highest region. Regions above that: "
                f"{above.sum():,} of {len(own):,}. One or two can be so by chance, and many "
                "where sites are small, since a fit on half of their people is imprecise."
            )
        top = own.assign(
            rank=np.arange(len(own)) + 1,
            before=own["node"].map(before),
            above=above if noise.notna().any() else np.nan,
        ).head(np.clip(above.sum(), _FEWEST_REGIONS, _MOST_REGIONS))
        table = listing(
            results,
            "heldoutnodes",
            top,
            f"Regions with the most site effect left after {method}",
            caption,
            {
                "rank": "Rank",
                "node": "Region",
                "before": ("Unharmonized", percent),
                "eta2": (f"After {method}", percent),
                "above": "Above noise",
            },
            folded=method != results.methods[0],
        )
        yield replace(table, length=len(own))


def _folds(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = rows.iloc[pd.factorize(rows["figure"])[0].argsort(kind="stable")]
    three = partial(fixed, decimals=3)
    yield listing(
        results,
        "heldout",
        rows,
        "Every check, with its range over the folds",
        "A fold is one round of fitting on half of the people and testing on the rest. Methods "
        "whose ranges overlap are not clearly apart.",
        {
            "figure": ("Check", lambda name: FIGURES[name].title),
            "method": "Method",
            "value": ("Mean", three),
            "low": ("Lowest fold", three),
            "high": ("Highest fold", three),
            "floor": ("Noise floor", three),
            "folds": "Folds",
            "people": ("People per fold", partial(fixed, decimals=0)),
        },
        folded=True,
    )


def _definitions(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    terms = pd.DataFrame([FIGURES[name]._asdict() for name in rows["figure"].unique()])
    columns = {"title": "Check", "meaning": "Meaning"}
    yield listing(results, "heldout", terms, "What the checks mean", "", columns, folded=True)


HELD_OUT_SECTION = Section(
    "heldout",
    "What is left",
    "Nearly every method passes a test on the scans that it was fitted on, so these are the "
    "numbers to trust. They are held-out: each method is fitted on half of each site’s people, and "
    "tested on the other half. The noise floor is what the same test gives when the site labels "
    "are shuffled: chance, plus any difference between sites that the method itself creates. "
    "Where nothing was fitted, as in the unharmonized data, an AUC’s floor is simply 0.5.",
    [
        ("heldoutsites", _site_detection),
        ("heldoutgraph", _graph_effects),
        ("heldoutnodes", _regions),
        ("heldout", _folds),
        ("heldout", _definitions),
    ],
    topics=["site effect", "worse"],
)
