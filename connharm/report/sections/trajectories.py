"""People's trajectories before and after harmonization, and what a change of scanner does."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from connharm.design.columns import level_text
from connharm.design.visits import YEAR
from connharm.report.plots.canvas import COLOURS
from connharm.report.plots.trajectories import MOST_PEOPLE, trajectories
from connharm.report.sections.items import Chart, Item, Section, listing
from connharm.results.changes import change_text, title_of
from connharm.results.finished_run import Results
from connharm.results.schema import TRAJECTORY_MEASURES
from connharm.wording import p_value

_STAYED, _SWITCHED = "same scanner", "changed scanner"
_MEANS = "Thick lines add the mean change to the mean of the first scans."


def _drawing(results: Results, rows: pd.DataFrame, kind: pd.Categorical) -> partial:
    rows = rows.assign(person=rows["participant_id"], name=rows["scan_id"], kind=kind)
    rows = rows.dropna(subset="kind")
    measures = {
        name: title_of(name, results.words)
        for name in TRAJECTORY_MEASURES
        if name in rows and rows[name].notna().any()
    }
    label = "Years" if rows["unit"].iloc[0] == YEAR else "Visits"
    rows = rows.assign(kind=rows["kind"].cat.remove_unused_categories())
    return partial(
        trajectories, rows=rows, measures=measures, time_label=f"{label} since the first scan"
    )


def _charts(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    people = rows.drop_duplicates("participant_id")
    drawn = f" {MOST_PEOPLE} of them are drawn." * (len(people) > MOST_PEOPLE)
    lines = f"One line for each of the {len(people):,} people who were scanned again.{drawn}"
    switched = rows["changed_site"].map({False: _STAYED, True: _SWITCHED})
    yield Chart(
        "trajectories",
        "Each person over time",
        f"{lines} {_MEANS}",
        "Thick lines that are parallel after harmonization, and as steep as that of the "
        "unharmonized people who kept their scanner."
        if people["changed_site"].any()
        else "Thick lines with the same slope before and after harmonization.",
        _drawing(results, rows, pd.Categorical(switched, [_STAYED, _SWITCHED])),
    )
    if "group" in rows and rows["group"].notna().any():
        first = rows.sort_values("time").groupby("participant_id")["group"].transform("first")
        groups = first.reindex(rows.index).map(level_text, na_action="ignore")
        commonest = groups.value_counts().index[: len(COLOURS)]
        yield Chart(
            "trajectoriesgroups",
            "Each person over time, by group",
            f"The lines are coloured by the group at the first scan. {_MEANS}",
            "A difference in slope that harmonization leaves as it was, unless the groups "
            "changed scanner unequally often.",
            _drawing(results, rows, pd.Categorical(groups.where(groups.isin(commonest)))),
        )


def _changes(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    def text(column: str) -> pd.Series:
        return pd.Series(map(change_text, rows[column], rows["scale"], strict=True), rows.index)

    ends = " (" + text("departure_low") + " to " + text("departure_high") + ")"
    rows = rows.assign(
        sites=rows["site_a"] + " to " + rows["site_b"],
        measure=[title_of(name, results.words) for name in rows["measure"]],
        switched_change=text("switched_change"),
        stayed_change=text("stayed_change"),
        departure=(text("departure") + ends).where(rows["departure"].notna()),
    )
    order = rows.groupby(["sites", "measure"], sort=False).ngroup().argsort(kind="stable")
    yield listing(
        results,
        "changes",
        rows.iloc[order],
        "Did those who changed scanner change as the others did?",
        "The mean change from the first scan to the last. The extra change is what those who "
        "changed scanner show on top of the change in those who stayed, allowing for the time "
        "between the scans and the preserved covariates. Percentages multiply: −50% on top of −10% "
        "is −55%. The extra change should be near 0 after harmonization.",
        {
            "sites": "Change of site",
            "measure": "Measure",
            "method": "Method",
            "switched": "Changed scanner",
            "switched_change": "Their change",
            "stayed": "Stayed",
            "stayed_change": "Their change",
            "departure": "Extra change (95% interval)",
            "q": ("False discovery rate", p_value),
        },
    )


TRAJECTORIES_SECTION = Section(
    "trajectories",
    "Change over time",
    "A new scanner adds a step to a person’s course. Harmonization should remove that step, and "
    "leave the change that those who kept their scanner show too.",
    [("trajectories", _charts), ("changes", _changes)],
    in_sample=True,
    topics=["change over time"],
)
