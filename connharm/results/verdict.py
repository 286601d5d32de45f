"""The answers on the report's first screen, in plain words. Held-out figures decide them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pandas as pd

from connharm.results import criteria
from connharm.results.changes import both_changes
from connharm.results.criteria import Outcome
from connharm.results.findings import came_back, easy_to_tell, findings_of_run
from connharm.results.finished_run import Results
from connharm.results.harm import WARNING, Finding
from connharm.results.headline import FIGURES, REMOVAL, figure_value
from connharm.results.losses import what_was_dropped
from connharm.results.table import IN_FIT, METHOD_STEP, SAVED_MODEL
from connharm.stats import CHANCE
from connharm.wording import fixed, listed, percent

_GOOD, _MIXED, _BAD, _NEUTRAL = "good", "mixed", "bad", "neutral"
# The evidence on each figure: its value afterwards, then the floor or the value before.
_LEFT = {
    "site_auc": "A classifier recognises the site with an AUC of {} (chance: {}).",
    "held_auc": "Trained on people outside the fit, it reaches {} (chance: {}).",
    "edge_eta2": "Site explains {} of an edge’s variance (chance: {}).",
    "graph_f": "Graph measures differ by Cohen’s f = {} (chance: {}).",
}
_KEPT = {
    "retest_id": "Repeat scans matched to their person: {} (before: {})",
    "sex_auc": "Sex predicted: AUC {} (before: {})",
    "age_r": "Age predicted: r = {} (before: {})",
    "order_kept": "People keep their order within sites: ρ = {}",
}


class Answer(NamedTuple):
    """``tone`` is good, mixed, bad or neutral."""

    question: str
    headline: str
    tone: str
    evidence: list[str]


class Verdict(NamedTuple):
    """What a run comes to.

    Attributes
    ----------
    best
        Which method did best, if there was a choice, or that the unharmonized data are better.
    answers
        How large the site effects were, how much that method left, and whether it kept biology.
    findings
        What needs attention, most harmful first.
    """

    best: Answer | None
    answers: list[Answer]
    findings: list[Finding]


def judge(results: Results) -> Verdict:
    outcomes = {method: Outcome.of(results.tables, method) for method in results.methods}
    lead, best = _best_method(results, outcomes)
    answers = [*_site_effects(results, outcomes[lead]), _biology(results, outcomes[lead])]
    return Verdict(
        _neither(results, outcomes, lead) or best, answers, findings_of_run(results, lead)
    )


def _is_warned(results: Results, method: str, topic: str) -> bool:
    return bool(results.records("findings", method=method, topic=topic, severity=WARNING))


def _values(outcome: Outcome, when: str) -> dict[str, str]:
    return {name: figure_value(name, row[when]) for name, row in outcome.figures.items()}


def _in_sentence(figure: str) -> str:
    title = FIGURES[figure].title
    return title[:1].lower() + title[1:]


def _site_effects(results: Results, outcome: Outcome) -> tuple[Answer, Answer]:
    before, after = "How large were the site effects?", f"How much is left after {outcome.method}?"
    if not outcome.margins:
        return (
            _untested(results, outcome, before, "before"),
            _untested(results, outcome, after, "after"),
        )
    return (
        Answer(before, _size(outcome), _NEUTRAL, list(_what_there_was(outcome))),
        Answer(after, *_how_much_is_left(outcome), list(_what_is_left(outcome))),
    )


def _untested(results: Results, outcome: Outcome, question: str, when: str) -> Answer:
    if results.settings["evaluation"] == "none":
        advice = "Run again with `level='standard'` to find out."
        return Answer(question, "Not measured", _NEUTRAL, [advice])
    evidence = ["There are too few sites, or too few people in them, to test on new people."]
    if share := _values(outcome, when).get("edges_differing"):
        caveat = " Nearly every method passes that test." * (when == "after")
        evidence.append(f"In the fitted scans, {share} of edges differ by site.{caveat}")
    return Answer(question, "Not known", _NEUTRAL, evidence)


def _size(outcome: Outcome) -> str:
    if not outcome.shares_left:
        return "Not clearly above noise"
    return ("Small", "Moderate", "Large")[outcome.size_before(outcome.shares_left)]


def _what_there_was(outcome: Outcome) -> Iterator[str]:
    before = _values(outcome, "before")
    whose = "a scan’s" if _is_of_saved_model(outcome) else "a new person’s"
    phrases = {
        "site_auc": f"A classifier recognised {whose} site with an AUC of {{}} (chance: 0.50).",
        "edge_eta2": "Site explained {} of an edge’s variance.",
        "graph_f": "Graph measures differed by Cohen’s f = {} (large: 0.4 over the noise floor).",
    }
    yield from (phrases[name].format(before[name]) for name in outcome.margins if name in phrases)
    if outcome.had_nothing_to_remove:
        yield "Harmonizing may only add noise here."
    elif not outcome.shares_left:
        yield "With so few people, chance alone can give such figures."


def _is_of_saved_model(outcome: Outcome) -> bool:
    return any(outcome.figures[name]["sample"] == SAVED_MODEL for name in outcome.margins)


def _how_much_is_left(outcome: Outcome) -> tuple[str, str]:
    shares = outcome.shares_left.values()
    if outcome.worse:
        return "On some figures, more", _BAD
    if outcome.sites_still_differ:
        if not shares:
            return "Sites still differ", _MIXED
        if min(shares) >= criteria.SHARE_LEFT.warning:
            return "Most of it", _BAD
        return "Less, but sites still differ", _MIXED
    if outcome.left:
        return "Most is gone, some remains", _MIXED
    if not shares:
        is_known = outcome.had_nothing_to_remove
        return "There was little to remove" if is_known else "Too few people to tell", _NEUTRAL
    return "Little or none beyond noise", _GOOD


def _what_is_left(outcome: Outcome) -> Iterator[str]:
    after = _values(outcome, "after")
    for name in outcome.margins:
        yield _LEFT[name].format(after[name], figure_value(name, outcome.chance[name]))
    if outcome.recognisable:
        yield easy_to_tell(outcome)
    if outcome.marks_sites:
        own = fixed(outcome.figures["site_auc"]["floor"])
        yield f"The method itself makes sites recognisable, even made-up ones (AUC {own})."
    if _is_of_saved_model(outcome):
        yield "If the saved model was fitted on these scans, this is too favourable."


def _biology(results: Results, outcome: Outcome) -> Answer:
    checks = [name for name in outcome.biology_checks if name in _KEPT]
    departures = criteria.departures(results.tables, outcome.method)
    changes = departures or results.records("changes", method=outcome.method)
    evidence = [f"{both_changes(row, results.words)}." for row in changes[:1]]
    evidence += [*_what_came_back(outcome), *_what_was_kept(outcome)]
    if results.settings["preserve"] and outcome.predicts_better:
        evidence.append("A rise may only reflect that the method was given age and sex.")
    evidence += what_was_dropped(results, outcome.method)
    if outcome.harms_biology or any(map(criteria.is_distorted, departures)):
        answer = "No: see the warning", _BAD
    elif results.not_found:
        answer = f"{listed(results.not_found).capitalize()} not preserved", _MIXED
    elif departures:
        answer = "Mostly", _MIXED
        evidence.append("Change over time may depend on the scanner.")
    elif outcome.effects_off(criteria.PLANTED_OFF.mention):
        answer = "Mostly", _MIXED
    elif all(outcome.figures[name]["sample"] == IN_FIT for name in checks):
        answer = "Not tested on new people", _NEUTRAL
    elif lower := outcome.biology_lower:
        answer = "Mostly", _MIXED
        evidence.append(f"Noticeably lower: {listed(map(_in_sentence, lower))}.")
        evidence.append(
            "Every fit adds some noise: check your result on the unharmonized data too."
        )
    elif _may_have_done_harm(results, outcome.method):
        answer = "Yes, but see the warnings", _MIXED
    elif checks == ["order_kept"] and not outcome.planted:
        answer = "Little could be tested", _NEUTRAL
    else:
        answer = "Yes, on these checks", _GOOD
    return Answer("Was biology kept?", *answer, evidence)


def _may_have_done_harm(results: Results, method: str) -> bool:
    """Whether a warning tells of a loss that the checks of biology would not show."""
    return (
        any(_is_warned(results, method, topic) for topic in ("zeroing", "inflation"))
        or any(row["protected"] == "no" for row in criteria.confounded_covariates(results.tables))
        or bool(results.settings["ignore_columns"])
        or any(pd.isna(f["method"]) for f in results.records("findings", topic="change over time"))
    )


def _what_came_back(outcome: Outcome) -> Iterator[str]:
    if off := outcome.effects_off(criteria.PLANTED_OFF.mention):
        yield f"Planted effects came back at {came_back(off[:3])}."
    elif shares := [row["recovered"] for row in outcome.planted]:
        ends = dict.fromkeys(f"{share:.0%}" for share in (min(shares), max(shares)))
        yield f"Planted effects came back at {' to '.join(ends)}."


def _what_was_kept(outcome: Outcome) -> Iterator[str]:
    before, after = _values(outcome, "before"), _values(outcome, "after")
    for name, phrase in _KEPT.items():
        if name in outcome.biology_checks:
            label = ", in the fitted scans" * (outcome.figures[name]["sample"] == IN_FIT)
            yield f"{phrase.format(after[name], before[name])}{label}."
        elif name in outcome.figures:
            yield f"{name.split('_')[0].capitalize()} was not predictable, before or after."


def _neither(results: Results, outcomes: Mapping[str, Outcome], lead: str) -> Answer | None:
    """The answer where no method does better than leaving the data alone."""
    harmed = [method for method, outcome in outcomes.items() if outcome.harms_biology]
    added = [m for m, outcome in outcomes.items() if outcome.only_adds_differences]
    # A saved model also takes scans to its own cohort's scale, which no figure here shows.
    if outcomes[lead].had_nothing_to_remove and not _is_of_saved_model(outcomes[lead]):
        reasons = ["The sites did not clearly differ, so harmonizing mostly adds noise."]
    elif outcomes.keys() == {*harmed, *added}:
        reasons = []
    else:
        return None
    if added:
        reasons.append(f"The sites differ more after {listed(added)}.")
    if harmed:
        reasons.append(f"Biology was changed by {listed(harmed)}: see what the warning advises.")
    reasons.append("Take the desc-thresholded matrices, and keep site as a covariate.")
    if len(outcomes) > 1:
        reasons.append(f"The other answers are for {lead}.")
    return Answer("Which data should you use?", "Use the unharmonized data", _MIXED, reasons)


def _best_method(results: Results, outcomes: Mapping[str, Outcome]) -> tuple[str, Answer | None]:
    """Order the methods by their mean rank on the held-out removal figures, harmless ones first.

    The figures count as they are, and not above each method's own floor, since a method's noise
    ends up in the user's data too.
    """
    question, first = "Which method did best?", results.methods[0]
    if len(outcomes) == 1:
        return first, None
    measured = _removal(results, "value")
    if len(measured) < 2 or measured.empty:
        text = f"Without a test on new people they cannot be ranked. The answers are for {first}."
        return first, Answer(question, "Not known", _NEUTRAL, [text])
    values, lows, highs = (_ranked_as(_removal(results, of)) for of in ("value", "low", "high"))
    faults = {
        "making sites differ more": {m for m in values.index if outcomes[m].only_adds_differences},
        "losing biology": {m for m in values.index if outcomes[m].harms_biology},
        "distorting change": {
            m for m in values.index if _is_warned(results, m, "change over time")
        },
        "inflating weights": {m for m in values.index if _is_warned(results, m, "inflation")},
    }
    faulty, mean_rank = set().union(*faults.values()), values.rank().mean(axis=1)
    order = sorted(values.index, key=lambda method: (method in faulty, mean_rank[method]))
    best, second = order[:2]
    leads = mean_rank[best] < mean_rank[second] and (highs.loc[best] < lows.loc[second]).any()
    is_close = (second in faulty) == (best in faulty) and not leads
    evidence = [
        *_merits(measured, best),
        *[f"It is not clearly ahead of {second}."] * is_close,
        *_the_others(outcomes, order, faults),
        *_costs(results, best),
    ]
    return best, Answer(question, f"{best}, narrowly" if is_close else best, _NEUTRAL, evidence)


def _removal(results: Results, column: str) -> pd.DataFrame:
    """Methods by the removal figures that all of them have."""
    values: dict[str, dict[str, float]] = {}
    for row in results.records("heldout"):
        if row["method"] in results.methods and FIGURES[row["figure"]].role == REMOVAL:
            values.setdefault(row["method"], {})[row["figure"]] = row[column]
    return pd.DataFrame.from_dict(values, orient="index").dropna(axis=1)


def _ranked_as(values: pd.DataFrame) -> pd.DataFrame:
    """An AUC below chance is no better than chance."""
    return values.clip(lower=[CHANCE * name.endswith("_auc") for name in values], axis=1)


def _merits(measured: pd.DataFrame, best: str) -> Iterator[str]:
    values = _ranked_as(measured)
    others = values.drop(index=best).min()
    lowest = [name for name in values if values[name][best] <= others[name]]
    count = f"all {values.shape[1]} figures"
    if len(lowest) < values.shape[1]:
        rank = f"{values.rank().mean(axis=1)[best]:.1f} of {len(values)}"
        count = f"{len(lowest)} of {values.shape[1]} figures, and its mean rank is {rank}"
    yield f"It left the least site effect on {count}."
    for name in [name for name in lowest if values[name][best] < others[name]][:1]:
        own, rival = (figure_value(name, value) for value in (measured[name][best], others[name]))
        yield f"{FIGURES[name].title}: {own}, against {rival} for the next best."


def _the_others(
    outcomes: Mapping[str, Outcome], order: list[str], faults: Mapping[str, set[str]]
) -> Iterator[str]:
    if len(order) > 2:
        yield f"Then come {listed(order[1:])}."
    for fault, methods in faults.items():
        if methods:
            yield f"Ranked lower for {fault}: {listed(sorted(methods, key=order.index))}."
    if unranked := [method for method in outcomes if method not in order]:
        yield f"Not ranked, since they could not be fitted on half the people: {listed(unranked)}."
    if not any(outcome.shares_left for outcome in outcomes.values()):
        yield "With no clear site effect, the order mostly shows which method adds least noise."


def _costs(results: Results, best: str) -> Iterator[str]:
    """Where another method kept clearly more, of what no preserved covariate can inflate."""
    for figure in ("retest_id", "order_kept"):
        kept = {row["method"]: row["after"] for row in results.records("summary", figure=figure)}
        if rival := _clearly_ahead(kept, best):
            own, most = (figure_value(figure, kept[method]) for method in (best, rival))
            yield f"{rival} does better on {_in_sentence(figure)} ({most} against {own})."
    steps = results.records("steps", step=METHOD_STEP)
    taken = {row["method"]: row["connections_share"] for row in steps}
    if rival := _clearly_ahead({method: -share for method, share in taken.items()}, best):
        least, own = (percent(taken[method]) for method in (rival, best))
        yield f"{rival} drops fewer of the input’s connections ({least} against {own})."


def _clearly_ahead(kept: Mapping[str, float], best: str) -> str | None:
    if best in kept and max(kept.values()) - kept[best] > criteria.KEPT_CLEARLY_MORE:
        return max(kept, key=kept.__getitem__)
    return None
