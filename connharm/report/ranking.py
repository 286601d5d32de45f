"""Which of several methods did best, and why."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pandas as pd

from connharm.report.verdict import NEUTRAL, Answer, Verdict, warned_topics
from connharm.results.figures import FIGURES, REMOVAL
from connharm.results.record import CHANCE, Results
from connharm.wording import figure_value, in_sentence, listed

QUESTION = "Which method did best?"
CLEARLY_MORE = 0.05
FAULTS = {"biology": "losing biology", "inflation": "inflating weights"}


@dataclass(frozen=True)
class Ranking:
    """The method that the first screen speaks of, and why, if there was a choice."""

    lead: str
    answer: Answer | None = None


def rank_methods(results: Results) -> Ranking:
    """Order the methods by their mean rank on the held-out removal figures, harmless ones first.

    The figures count as they are, and not above each method's own floor, since a method's noise
    ends up in the user's data too.
    """
    methods = results.run["methods"]
    if len(methods) == 1:
        return Ranking(methods[0])
    values, lows, highs = (_removal(results, column) for column in ("value", "low", "high"))
    if len(values) < 2 or values.empty:
        text = f"Without held-out figures they cannot be ranked. The answers are for {methods[0]}."
        return Ranking(methods[0], Answer(QUESTION, Verdict("Not known", NEUTRAL), [text]))
    faults = {method: _faults(results, method) for method in values.index}
    mean_rank = values.rank().mean(axis=1)
    order = sorted(values.index, key=lambda method: (bool(faults[method]), mean_rank[method]))
    best, second = order[:2]
    leads = mean_rank[best] < mean_rank[second] and (highs.loc[best] < lows.loc[second]).any()
    is_close = bool(faults[second]) == bool(faults[best]) and not leads
    sentences = [
        *_merits(values, best),
        *[f"It is not clearly ahead of {second}."] * is_close,
        *_the_rest(results, order, faults),
        *_costs(results, best),
    ]
    headline = f"{best}, narrowly" if is_close else best
    return Ranking(best, Answer(QUESTION, Verdict(headline, NEUTRAL), sentences))


def _merits(values: pd.DataFrame, best: str) -> Iterator[str]:
    others = values.drop(index=best).min()
    lowest = [name for name in values if values[name][best] <= others[name]]
    count = f"all {values.shape[1]} figures"
    if len(lowest) < values.shape[1]:
        rank = f"{values.rank().mean(axis=1)[best]:.1f} of {len(values)}"
        count = f"{len(lowest)} of {values.shape[1]} figures, and its mean rank is {rank}"
    yield f"It left the least site effect on {count}."
    for name in lowest[:1]:
        own, rival = (figure_value(name, value) for value in (values[name][best], others[name]))
        yield f"{FIGURES[name].title}: {own}, against {rival} for the next best."


def _costs(results: Results, best: str) -> Iterator[str]:
    """Where another method kept clearly more, of what cannot be inflated by a leak."""
    for figure in ("retest_id", "order_kept", "edges_kept"):
        kept = {row["method"]: row["after"] for row in results.records("summary", figure=figure)}
        if best in kept and max(kept.values()) - kept[best] > CLEARLY_MORE:
            rival = max(kept, key=kept.__getitem__)
            own, most = (figure_value(figure, kept[method]) for method in (best, rival))
            title = in_sentence(FIGURES[figure].title)
            yield f"{rival} does better on {title} ({most} against {own})."


def _the_rest(results: Results, order: list[str], faults: Mapping[str, set[str]]) -> Iterator[str]:
    if len(order) > 2:
        yield f"Then come {listed(order[1:])}."
    for topic, fault in FAULTS.items():
        if faulty := [method for method in order if topic in faults[method]]:
            yield f"Marked down for {fault}: {listed(faulty)}."
    if unranked := [method for method in results.run["methods"] if method not in order]:
        yield f"Not ranked, since every fold failed: {listed(unranked)}."
    if not any(row["share_left"] >= 0 for row in results.records("summary")):
        yield "With so little to remove, the order mostly shows which method adds least noise."


def _removal(results: Results, column: str) -> pd.DataFrame:
    """Methods by the removal figures that all of them have. Below chance is no better than it."""
    values: dict[str, dict[str, float]] = {}
    for row in results.records("heldout"):
        if row["method"] in results.run["methods"] and FIGURES[row["figure"]].role == REMOVAL:
            least = CHANCE if row["figure"].endswith("_auc") else 0
            values.setdefault(row["method"], {})[row["figure"]] = max(row[column], least)
    return pd.DataFrame.from_dict(values, orient="index").dropna(axis=1)


def _faults(results: Results, method: str) -> set[str]:
    return warned_topics(results, method) & set(FAULTS)
