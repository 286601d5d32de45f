"""How unusual each scan is, and whether those z scores can be taken at their word."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from connharm.report.plots.scatter import strips
from connharm.report.sections.items import Chart, Item, Remark, Section, listing
from connharm.results.deviation_schema import CONTROLS, OTHERS
from connharm.results.finished_run import Results
from connharm.results.table import UNHARMONIZED
from connharm.results.vocabulary import USUAL_Z
from connharm.wording import counted, fixed, percent

MOST_SCANS = 10
_SHARES = {
    "edges_beyond": (f"Connections beyond ±{USUAL_Z}", percent),
    "regions_beyond": (f"Regions beyond ±{USUAL_Z}", percent),
}


def _calibration(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    controls = rows[rows["who"] == CONTROLS].dropna(subset=list(_SHARES))
    if len(controls):
        edges, regions = np.average(controls[list(_SHARES)], 0, controls["people"])
        yield Remark(
            f"In {counted(controls['people'].sum(), 'control')}, {percent(edges)} of the "
            f"connections and {percent(regions)} of the regions lie beyond ±{USUAL_Z}. Expect "
            "about 5%, and less of the connections where many are often absent."
        )
    yield listing(
        results,
        "deviationsites",
        results.by_site(rows),
        "Are as few controls unusual as should be?",
        "People who were in the fit are scored about as if they had been left out. If a site’s "
        "controls are far from 5%, its z scores cannot be trusted.",
        {
            "site": "Site",
            "who": "Who",
            "people": "People",
            "norm_people": "Controls to compare with",
        }
        | _SHARES,
    )


def _scans(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    rows = results.by_site(rows)
    points = rows.assign(
        lane=rows["site"].astype(str) + np.where(rows["who"] == OTHERS, ", others", ""),
        name=rows["scan_id"],
        method=UNHARMONIZED,
        share=100 * rows["edges_beyond"],
    )
    values = {"share": f"Connections beyond ±{USUAL_Z} (%)"}
    yield Chart(
        "deviations",
        "Unusual connections in each scan",
        "One point per scan. Patients, and anyone else outside the fitted group, are “others”.",
        "The controls of every site lie around 5%.",
        partial(
            strips, rows=points.sort_values("lane"), values=values, headed=False, may_log=False
        ),
    )
    yield listing(
        results,
        "deviations",
        rows.sort_values("edges_beyond", ascending=False, kind="stable").head(MOST_SCANS),
        "The most unusual scans",
        "A poor scan is unusual too, so look at these before you read anything into them. Each "
        "scan’s desc-deviation files have all its connections and regions.",
        {
            "scan_id": "Scan",
            "site": "Site",
            "who": "Who",
            **_SHARES,
            "overall_z": ("Overall z", fixed),
            "node": "Most unusual region",
            "node_z": ("Its z", fixed),
        },
    )


DEVIATIONS_SECTION = Section(
    "deviations",
    "How unusual is each scan?",
    "Each connection and region has a z score against the model’s controls, given the scan’s site "
    "and preserved covariates. These are research figures, and no diagnosis.",
    [("deviationsites", _calibration), ("deviations", _scans)],
)
