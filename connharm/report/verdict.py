"""The first screen's answers, in plain words. Held-out figures decide them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from connharm.results.figures import PRESERVATION, REMOVAL
from connharm.results.record import Results
from connharm.results.table import IN_FIT, SAVED_MODEL, UNHARMONIZED
from connharm.wording import figure_value, fixed, in_sentence, listed, percent

GOOD, MIXED, BAD, NEUTRAL = "good", "mixed", "bad", "neutral"
# What makes a site effect moderate, and large: the AUC itself, and Cohen's marks above the floor.
SIZES = {"site_auc": (0.7, 0.9), "edge_eta2": (0.06, 0.14), "graph_f": (0.25, 0.4)}
LITTLE_LEFT, MUCH_LEFT = 0.1, 0.5
# The AUC at which one site is worth naming, however low the mean over sites.
RECOGNISABLE = 0.85
# The AUC on shuffled sites above which a method has itself made them differ.
SELF_MADE = 0.65
# Each check of biology, and the change in it that is worth a word: half of what earns a warning.
NOTICEABLE = {"retest_id": 0.05, "sex_auc": 0.05, "age_r": 0.075, "order_kept": 0.1}
# Below these, a prediction fails even without harmonization, and so shows nothing.
PREDICTABLE = {"sex_auc": 0.6, "age_r": 0.2}

Figures = Mapping[str, Mapping[str, Any]]


class Verdict(NamedTuple):
    headline: str
    tone: str


@dataclass(frozen=True)
class Answer:
    question: str
    verdict: Verdict
    evidence: list[str]


def answers(results: Results, method: str) -> list[Answer]:
    """How large the site effects were, how much this method left, and whether biology was kept."""
    removal, kept = (
        {row["figure"]: row for row in results.records("summary", method=method, role=role)}
        for role in (REMOVAL, PRESERVATION)
    )
    warned = warned_topics(results, method)
    questions = ("How large were the site effects?", f"How much is left after {method}?")
    biology = _biology(results, kept, warned)
    if "site_auc" not in removal:
        before = _untested(results, removal, questions[0], "before")
        return [before, _untested(results, removal, questions[1], "after"), biology]
    # A method's own floor would give it credit for being noisy.
    tested = {
        row["figure"]: removal[row["figure"]] | {"noise": row["floor"]}
        for row in results.records("heldout", method=UNHARMONIZED)
        if row["figure"] in removal
    }
    sites = _recognisable(results, method)
    return [
        Answer(questions[0], _size(tested), list(_what_there_was(tested))),
        Answer(questions[1], _left(tested, warned, sites), list(_what_is_left(tested, sites))),
        biology,
    ]


def warned_topics(results: Results, method: str) -> set[str]:
    return {row["topic"] for row in results.records("findings", method=method, severity="warning")}


def _values(rows: Figures, column: str) -> dict[str, str]:
    return {name: figure_value(name, row[column]) for name, row in rows.items()}


def _shares_left(tested: Figures) -> dict[str, float]:
    """Only figures that were clearly above their floor have one."""
    return {name: row["share_left"] for name, row in tested.items() if row["share_left"] >= 0}


def _untested(results: Results, removal: Figures, question: str, when: str) -> Answer:
    if results.settings["evaluation"] == "none":
        advice = "Run again with --evaluation standard to find out."
        return Answer(question, Verdict("Not measured", NEUTRAL), [advice])
    evidence = ["There are too few sites, or too few people in them, to test on held-out people."]
    if "edges_differing" in removal:
        share = _values(removal, when)["edges_differing"]
        caveat = " Nearly every method passes that test." * (when == "after")
        evidence.append(f"In-sample, {share} of edges differ by site.{caveat}")
    return Answer(question, Verdict("Not known", NEUTRAL), evidence)


def _size(tested: Figures) -> Verdict:
    clear = _shares_left(tested)
    if not clear:
        return Verdict("Not clearly above noise", NEUTRAL)
    effects = {
        name: tested[name]["before"] - (0 if name == "site_auc" else tested[name]["noise"])
        for name in SIZES
        if name in clear
    }
    steps = [sum(effect >= mark for mark in SIZES[name]) for name, effect in effects.items()]
    return Verdict(("Small", "Moderate", "Large")[max(steps, default=0)], NEUTRAL)


def _what_there_was(tested: Figures) -> Iterator[str]:
    before = _values(tested, "before")
    whose = "a scan’s" if tested["site_auc"]["sample"] == SAVED_MODEL else "a new person’s"
    yield f"A classifier told {whose} site with an AUC of {before['site_auc']} (chance is 0.5)."
    if "edge_eta2" in tested:
        yield f"Site explained {before['edge_eta2']} of an edge’s variance."
    if "graph_f" in tested:
        yield f"Graph measures: f = {before['graph_f']} (0.4 is large)."
    if not _shares_left(tested):
        yield "Harmonizing may only add noise here."


def _recognisable(results: Results, method: str) -> list[str]:
    """The sites that are still easy to tell, worst first, each with its AUC."""
    sites = results.records("heldoutsites", method=method)
    areas = {row["site"]: row["site_auc"] for row in sites if row["site_auc"] >= RECOGNISABLE}
    return [
        f"{site} ({fixed(areas[site])})" for site in sorted(areas, key=lambda site: -areas[site])
    ]


def _left(tested: Figures, warned: set[str], recognisable: list[str]) -> Verdict:
    shares = _shares_left(tested).values()
    if "worse" in warned:
        return Verdict("On some figures, more", BAD)
    if not shares:
        return Verdict("There was little to remove", NEUTRAL)
    if min(shares) >= MUCH_LEFT:
        return Verdict("Most of it", BAD)
    if max(shares) >= MUCH_LEFT or recognisable:
        return Verdict("Less, but sites still differ", MIXED)
    if max(shares) >= LITTLE_LEFT or "site effect" in warned:
        return Verdict("Most is gone, some remains", MIXED)
    return Verdict("Little or none beyond noise", GOOD)


def _what_is_left(tested: Figures, recognisable: list[str]) -> Iterator[str]:
    after, floor = _values(tested, "after"), _values(tested, "noise")
    phrases = {
        "site_auc": "Site detection: AUC {} (noise floor: {}).",
        "held_auc": "Learnt from new people: {} (floor: {}).",
        "edge_eta2": "Site explains {} per edge (floor: {}).",
        "graph_f": "Graph measures: f = {} (floor: {}).",
    }
    for name, phrase in phrases.items():
        if name in tested:
            yield phrase.format(after[name], floor[name])
    if recognisable:
        yield f"Still easy to tell: {listed(recognisable, most=4)}."
    if (own := tested["site_auc"]["floor"]) >= SELF_MADE:
        yield f"The method itself marks sites: on shuffled labels, its AUC is {fixed(own)}."
    if tested["site_auc"]["sample"] == SAVED_MODEL:
        yield "If the saved model was fitted on these scans, this is too favourable."


def _biology(results: Results, kept: Figures, warned: set[str]) -> Answer:
    checks = {
        name: row
        for name, row in kept.items()
        if name in NOTICEABLE and max(row["before"], row["after"]) >= PREDICTABLE.get(name, 0)
    }
    changes = {name: row["after"] - row["before"] for name, row in checks.items()}
    fell = [
        in_sentence(checks[name]["title"]) for name in checks if changes[name] < -NOTICEABLE[name]
    ]
    evidence = [*_what_was_kept(kept, checks), *_what_was_dropped(kept)]
    if results.settings["preserve"] and any(
        changes.get(name, 0) > NOTICEABLE[name] for name in PREDICTABLE
    ):
        evidence.append("A rise may be preserved covariates leaking in.")
    if "biology" in warned:
        verdict = Verdict("No: see the warning", BAD)
    elif results.not_found:
        verdict = Verdict(f"{listed(results.not_found).capitalize()} not preserved", MIXED)
    elif all(row["sample"] == IN_FIT for row in checks.values()):
        verdict = Verdict("Not tested on new people", NEUTRAL)
    elif fell:
        verdict = Verdict("Mostly", MIXED)
        evidence.append(f"Noticeably lower: {listed(fell)}.")
    elif warned & {"zeroing", "inflation"}:
        verdict = Verdict("Yes, but see the warnings", MIXED)
    elif set(checks) == {"order_kept"}:
        verdict = Verdict("Little could be tested", NEUTRAL)
    else:
        verdict = Verdict("Yes, on these checks", GOOD)
    return Answer("Was biology kept?", verdict, evidence)


def _what_was_kept(kept: Figures, checks: Figures) -> Iterator[str]:
    before, after = _values(checks, "before"), _values(checks, "after")
    phrases = {
        "retest_id": "Rescans identified: {} (before: {})",
        "sex_auc": "Sex predicted: AUC {} (before: {})",
        "age_r": "Age predicted: r = {} (before: {})",
        "order_kept": "People’s order within sites: ρ = {}",
    }
    for name, phrase in phrases.items():
        if name in checks:
            label = ", in-sample" * (checks[name]["sample"] == IN_FIT)
            yield f"{phrase.format(after[name], before[name])}{label}."
        elif name in kept:
            yield f"{name.split('_')[0].capitalize()} was not predictable, before or after."


def _what_was_dropped(kept: Figures) -> Iterator[str]:
    if "edges_kept" in kept:
        edges, weight = (1 - kept[name]["after"] for name in ("edges_kept", "weight_kept"))
        lost = f"Dropped: {percent(edges)} of connections, {percent(weight)} of weight."
        yield lost if edges > 0 else "No connection was dropped."
