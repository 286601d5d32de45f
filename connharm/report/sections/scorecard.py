"""What people held out of the fit show: the first screen's scorecard, and what is left."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from connharm.report.plots.bars import NOISE_FLOOR, Score, bar_columns, scorecard
from connharm.report.sections.items import Chart, Item, Section, listing, measure_title
from connharm.results.finished_run import Results
from connharm.results.headline import FIGURES, PRESERVATION, REMOVAL
from connharm.results.table import UNHARMONIZED
from connharm.stats import CHANCE
from connharm.wording import fixed

_SCORECARD_ROWS = {
    REMOVAL: "Site effects: lower is better",
    PRESERVATION: "Biology: should not fall",
}
# Each figure's short title, where its bars start, and a value that its axis always reaches.
_SCORECARD_PANELS = {
    "site_auc": ("Site detection (AUC)", 0.5, 1),
    "held_auc": ("Learnt from new people (AUC)", 0.5, 1),
    "edge_eta2": ("Effect on edges (η²)", 0, 0.06),
    "graph_f": ("Effect on graph measures (f)", 0, 0.4),
    "retest_id": ("Rescans identified", 0, 1),
    "sex_auc": ("Sex prediction (AUC)", 0.5, 1),
    "age_r": ("Age prediction (r)", 0, 1),
    "order_kept": ("Order of people (ρ)", 0, 1),
    "weight_kept": ("Weight kept inside the mask", 0, 1),
}
_MOST_PANELS = 4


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
        "A random forest detects site in new people, having learnt it from the fitted half (first "
        "panel) or from other new people (second).",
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
        "recognisable by it.",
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


def _folds(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = rows.iloc[pd.factorize(rows["figure"])[0].argsort(kind="stable")]
    three = partial(fixed, decimals=3)
    yield listing(
        results,
        "heldout",
        rows,
        "Every figure, with its range over the folds",
        "Methods whose ranges overlap are not clearly apart.",
        {
            "figure": ("Figure", lambda name: FIGURES[name].title),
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
    columns = {"title": "Figure", "meaning": "Meaning"}
    yield listing(results, "heldout", terms, "What the figures mean", "", columns, folded=True)


HELD_OUT_SECTION = Section(
    "heldout",
    "What is left",
    "Nearly every method passes a test on the scans that it was fitted on, so these are the "
    "figures to trust. People are halved within each site, and one half is scored. The noise "
    "floor is the same procedure on shuffled site labels: what sampling alone gives, plus any "
    "difference between sites that the method itself creates.",
    [
        ("heldoutsites", _site_detection),
        ("heldoutgraph", _graph_effects),
        ("heldout", _folds),
        ("heldout", _definitions),
    ],
    topics=["site effect", "worse"],
)
