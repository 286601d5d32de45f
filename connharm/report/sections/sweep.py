"""Whether the findings hold when more or fewer connections are kept."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from connharm.report.plots.sweep import sweep_grid
from connharm.report.sections.items import (
    Chart,
    Item,
    Remark,
    Section,
    groups_compared,
    interval,
    listing,
    measure_title,
)
from connharm.results.finished_run import Results
from connharm.stats import SIGNIFICANCE
from connharm.wording import counted, fixed, listed, p_value

_MOST_PANELS = 6
_PLACES = {"wherenodes": "region", "whereedges": "connection"}


@dataclass(frozen=True)
class _Question:
    """The first method's rows on one term: of the whole brain, and of places that were found."""

    heading: str
    meaning: str
    measures: pd.DataFrame
    places: dict[str, pd.DataFrame]

    @property
    def steps(self) -> np.ndarray:
        return np.unique(self.measures["consistency"])

    @property
    def in_subnetworks(self) -> pd.DataFrame:
        rows = self.places["connection"]
        return rows[rows["p_network"] < SIGNIFICANCE]

    def sentences(self) -> Iterator[str]:
        always, sometimes, reversed_ = [], [], []
        for title, rows in self.measures.groupby("lane", sort=False):
            found = rows[rows["found"]]
            if found["sign"].nunique() > 1:
                reversed_.append(title)
            elif len(found) == len(self.steps):
                always.append(title)
            elif len(found):
                sometimes.append(f"{title} (at {_steps(found['consistency'])})")
        if not (always or sometimes or reversed_):
            yield f"For {self.heading}, no whole-brain measure shows an effect at any consistency."
        else:
            holds = f"the effect on {_names(always)}" if always else "no whole-brain finding"
            yield f"For {self.heading}, {holds} holds at every consistency."
        if sometimes:
            yield f"Found only at some: {_names(sometimes)}."
        if reversed_:
            yield f"Found in opposite directions at different ones: {_names(reversed_)}."
        for noun, rows in self.places.items():
            yield _of_places(noun, rows, len(self.steps))
        if self.places and len(steps := np.unique(self.in_subnetworks["consistency"])):
            at = "every consistency" if len(steps) == len(self.steps) else f"{_steps(steps)} only"
            yield f"Subnetworks are found at {at}."

    def cells(self) -> pd.DataFrame:
        rows = self.measures
        parts = [rows.assign(text=rows["effect"].map(fixed), hinted=rows["p"] < SIGNIFICANCE)]
        for noun, places in self.places.items():
            parts.append(self._counts(f"{noun.capitalize()}s found", places[places["found"]]))
        if self.places:
            parts.append(self._counts("Connections in subnetworks", self.in_subnetworks))
        return pd.concat(parts).assign(heading=self.heading)

    def _counts(self, lane: str, rows: pd.DataFrame) -> pd.DataFrame:
        counts = rows["consistency"].value_counts().reindex(self.steps, fill_value=0)
        cells = pd.DataFrame({"consistency": self.steps, "text": [f"{n:,}" for n in counts]})
        return cells.assign(lane=lane, found=False, hinted=False)


def _steps(consistencies: pd.Series | np.ndarray) -> str:
    return listed((f"{step:g}" for step in consistencies), most=99)


def _names(titles: list[str]) -> str:
    return listed((title[0].lower() + title[1:] for title in titles), most=99)


def _of_places(noun: str, rows: pd.DataFrame, steps: int) -> str:
    found = rows.groupby(["node_a", "node_b"], dropna=False, sort=False)["found"]
    if not (ever := found.any().sum()):
        return f"No single {noun} is found at any consistency."
    if noun == "connection":
        count, where = found.all().sum(), "at every one that keeps the connection"
    else:
        always = found.sum().index[found.sum() == steps].get_level_values(0)
        count, where = len(always), "at every one" + f": {listed(always)}" * bool(len(always))
    hold = f"{count:,} hold{'s' if count == 1 else ''}" if count else "none holds"
    return f"Of {counted(ever, noun)} found at some consistency, {hold} {where}."


def _questions(results: Results) -> list[_Question]:
    rows = results.tables["sweep"]
    rows = rows[(rows["method"] == results.methods[0]) & (rows["adjustment"] == "site")]
    whole = rows[~rows["table"].isin(_PLACES)]
    whole = whole.assign(
        lane=whole["measure"].map(measure_title),
        found=whole["q"] < SIGNIFICANCE,
        sign=np.sign(whole["effect"]),
    )
    questions = []
    for _, own in whole.groupby(["table", "column", "term"], dropna=False, sort=False):
        first = own.iloc[0]
        if (
            first["term"] == "group:time"
            and not results.has("trajectories")
            and not own["found"].any()
        ):
            continue
        is_score, has_places = first["table"] == "clinical", first["term"] == "group"
        if is_score:
            heading, has_places = first["column"], True
            meaning = f"Spearman’s correlation with {heading}"
        else:
            heading = groups_compared(first)
            meaning = f"{heading}, in standard deviations (d)"
            if not has_places:
                over = first["term"].partition(":")[2]
                unit = "standard deviation of age" if over == "age" else _time_unit(results)
                heading, meaning = f"the difference in change with {over}", f"{meaning}, per {unit}"
        asked = rows[(rows["column"] == first["column"]) & (rows["case"].isna() == is_score)]
        places = {
            noun: _clearest(asked[asked["table"] == table]) for table, noun in _PLACES.items()
        }
        questions.append(_Question(heading, meaning, own, places if has_places else {}))
    return questions


def _time_unit(results: Results) -> str:
    return results.tables["contrast"]["time_unit"].dropna().iloc[0]


def _clearest(rows: pd.DataFrame) -> pd.DataFrame:
    """A row per place and consistency, the clearest first, and whether it was found there."""
    rows = rows.assign(found=rows["p_fwe"] < SIGNIFICANCE, size=-rows["effect"].abs())
    return rows.sort_values(["p_fwe", "size"]).drop_duplicates(["node_a", "node_b", "consistency"])


def _opening(results: Results) -> str:
    return " ".join(_questions(results)[0].sentences())


def _sweep(results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    questions, method = _questions(results), results.methods[0]
    for question in questions[1:]:
        yield Remark(" ".join(question.sentences()), is_answer=True)
    drawn = questions[:_MOST_PANELS]
    among = "" if (subset := rows["subset"].iloc[0]) == "all" else f", in scans with {subset}"
    by = (
        ""
        if results.has_thresholds
        else (
            " For weights of this kind, the kept connections are those whose own "
            "size is steadiest, which favours the strongest."
        )
    )
    yield Chart(
        "sweep",
        "The findings at each consistency",
        f"The kept connections were chosen, and {method} was fitted, anew each time. A measure "
        "is found if its false discovery rate is below 0.05, and a region or a connection if its "
        f"corrected p is.{by}",
        "A row that is dark, in one colour, all the way across. Report every consistency that you "
        "tried: to pick the best one makes a false finding more likely.",
        partial(
            sweep_grid,
            cells=pd.concat([question.cells() for question in drawn]),
            own=results.settings["consistency"],
            title=f"Effects at each consistency{among}, after {method}",
            meanings=[f"Panel {n}: {each.meaning}." for n, each in enumerate(drawn, start=1)],
        ),
        needs_title=False,
    )
    tests = pd.concat(each.measures.assign(heading=each.heading) for each in questions)
    strongest = tests.groupby(["heading", "lane"])["p"].transform("min")
    tests = tests.assign(strongest=strongest, effect=interval(tests, "effect"))
    yield listing(
        results,
        "sweep",
        tests.sort_values(["strongest", "heading", "lane", "consistency"]),
        "The whole-brain tests at each consistency, strongest first",
        f"After {method}. The effect is d for groups, and Spearman’s correlation for a score.",
        {
            "heading": "Question",
            "lane": "Measure",
            "consistency": ("Consistency", "{:g}".format),
            "kept_edges": "Connections kept",
            "effect": "Effect (95% interval)",
            "p": ("p", p_value),
            "q": ("False discovery rate", p_value),
        },
        folded=True,
    )


SWEEP_SECTION = Section("sweep", "Other consistencies", _opening, [("sweep", _sweep)], answers=True)
