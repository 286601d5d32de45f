"""Site effects in people that the fit never saw."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from connharm.report.plots.bars import NOISE_FLOOR, bar_columns
from connharm.report.sections.items import Chart, Item, Section, listing, measure_title
from connharm.results.figures import FIGURES
from connharm.results.record import Results
from connharm.stats import CHANCE
from connharm.wording import fixed


def _sites(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    bars = rows.assign(lane=rows["site"], value=rows["site_auc"])
    yardsticks = {"site_auc_floor": NOISE_FLOOR, "covariate_auc": "the preserved covariates alone"}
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
            yardsticks=yardsticks,
            origin=CHANCE,
        ),
    )


def _graph(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    bars = rows.assign(lane=rows["measure"].map(measure_title), value=rows["f"])
    yield Chart(
        "heldoutgraph",
        "Site effect on each graph measure",
        "Cohen’s f of site, given the preserved covariates: 0.1 is small, 0.25 medium, 0.4 large.",
        "Bars that end at the unharmonized data’s noise floor.",
        partial(bar_columns, rows=bars, label="Cohen’s f", yardsticks={"f_floor": NOISE_FLOOR}),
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


SECTION = Section(
    "heldout",
    "What is left",
    "Nearly every method passes a test on the scans that it was fitted on, so these are the "
    "figures to trust. People are halved within each site, and one half is scored. The noise "
    "floor is the same procedure on shuffled site labels: what sampling alone gives, plus any "
    "difference between sites that the method itself creates.",
    [
        ("heldoutsites", _sites),
        ("heldoutgraph", _graph),
        ("heldout", _folds),
        ("heldout", _definitions),
    ],
    topics=["site effect", "worse"],
)
