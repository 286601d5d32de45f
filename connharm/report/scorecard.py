"""The first screen's figure: what was removed, above what was kept."""

from functools import partial

import pandas as pd

from connharm.report.plots.bars import Score, scorecard
from connharm.report.sections.items import Chart
from connharm.results.figures import FIGURES, PRESERVATION, REMOVAL
from connharm.results.record import Results
from connharm.results.table import UNHARMONIZED

GROUPS = {REMOVAL: "Site effects: lower is better", PRESERVATION: "Biology: should not fall"}
# Each figure's short title, where its bars start, and a value that its axis always reaches.
PANELS = {
    "site_auc": ("Site detection (AUC)", 0.5, 1),
    "held_auc": ("Learnt from new people (AUC)", 0.5, 1),
    "edge_eta2": ("Effect on edges (η²)", 0, 0.06),
    "graph_f": ("Effect on graph measures (f)", 0, 0.4),
    "retest_id": ("Rescans identified", 0, 1),
    "sex_auc": ("Sex prediction (AUC)", 0.5, 1),
    "age_r": ("Age prediction (r)", 0, 1),
    "order_kept": ("Order of people (ρ)", 0, 1),
    "weight_kept": ("Weight kept", 0, 1),
}
MOST_PANELS = 4


def scorecard_chart(results: Results) -> Chart | None:
    if not results.has("heldout"):
        return None
    rows = results.tables["heldout"]
    shown = {
        role: [
            name for name in PANELS if FIGURES[name].role == role and name in set(rows["figure"])
        ][:MOST_PANELS]
        for role in GROUPS
    }
    groups = {
        GROUPS[role]: [_score(rows, name) for name in names]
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
    title, origin, reach = PANELS[figure]
    return Score(
        title, rows[rows["figure"] == figure], origin, reach, 3 if figure == "edge_eta2" else 2
    )
