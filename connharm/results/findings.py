"""Plain sentences on what needs attention. Their limits are in ``criteria``."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np
import pandas as pd

from connharm.catalogue import INFLATION
from connharm.design.ranges import Outside
from connharm.errors import quoted
from connharm.results import criteria
from connharm.results.changes import both_changes
from connharm.results.criteria import Outcome
from connharm.results.finished_run import Results
from connharm.results.harm import NOTE, WARNING, Finding, by_harm, severity
from connharm.results.headline import FIGURES, figure_value
from connharm.results.site_findings import at_sites, edge_name
from connharm.results.table import MISSING_DATA, QUALITY, UNHARMONIZED, Frames, Table, records
from connharm.results.vocabulary import VOCABULARY, Vocabulary
from connharm.stats import SIGNIFICANCE
from connharm.weights import AMOUNT, WeightKind
from connharm.wording import counted, fixed, listed, number, p_in_words, percent, term_in_words

# The topics that put an Outcome into words.
_OUTCOME_TOPICS = ("biology", "worse", "site effect")
_TAKEN_FOR_TRAVELLERS = Finding(
    WARNING,
    "change over time",
    "Everyone changed scanner at the same visit, and no column shows that months passed. They were "
    "taken for travelling subjects, so any true change between the visits was removed with the "
    "scanner's effect. If time did pass, give each session its age or its acq_time. If not, say "
    "so with `preserve=['participant_id']`",
)


class _Model(Protocol):
    """What the findings ask of a fitted harmonizer."""

    @property
    def site_column(self) -> str: ...

    def site_summary(self) -> Table: ...
    def findings(self) -> list[str]: ...
    def outside_range(self, covariates: pd.DataFrame) -> list[Outside]: ...


def find(
    tables: Frames,
    models: Mapping[str, _Model],
    scans: pd.DataFrame,
    kind: WeightKind = AMOUNT,
    taken_for_travellers: bool = False,
) -> pd.DataFrame:
    """The table findings, from the evaluation's other tables and the models that it tested."""
    words, first = VOCABULARY[kind], next(iter(models.values()))
    fits = pd.concat(model.site_summary().rows for model in models.values())
    found = [
        *_outcomes(tables, models),
        *[_TAKEN_FOR_TRAVELLERS] * taken_for_travellers,
        *_changes_over_time(tables, models, words),
        *_changed_weights(tables),
        *_ranges(first, scans),
        *_confounding(tables),
        *_families(tables),
        *_motion(tables),
        *_other_columns(tables),
        *at_sites(tables, fits, first.site_column, words),
        *_models(tables, models),
    ]
    types = dict.fromkeys(Finding._fields, "str") | {"scans": "Int64"}
    return pd.DataFrame(by_harm(found), columns=Finding._fields).astype(types)


def findings_of_run(results: Results, lead: str) -> list[Finding]:
    """All that a finished run has to say: its table of findings, and what its settings imply."""
    rows = results.records("findings")
    stored = (Finding(**{k: v for k, v in row.items() if pd.notna(v)}) for row in rows)
    found = [
        *_settings(results),
        # Judged anew, as the verdict is, since an earlier release wrote them by other limits.
        *_outcomes(results.tables, results.methods),
        *(finding for finding in stored if finding.topic not in _OUTCOME_TOPICS),
    ]
    return by_harm(found, lead)


def _settings(results: Results) -> Iterator[Finding]:
    if lacking := results.not_found:
        outcome = "it was not" if len(lacking) == 1 else "neither was"
        text = (
            f"No column looks like {' or '.join(lacking)}, so {outcome} preserved: any such effect "
            "that goes with site was removed. Add the column, or name it with `preserve`."
        )
        yield Finding(WARNING, "confounding", text)
    for row in results.accepted:
        seen = " ".join(re.sub(r"(?<!:)\n  - ", "; ", row["seen"]).replace("  - ", "").split())
        text = f"A check failed, and `accept={[row['check']]}` passed over it. {seen}"
        yield Finding(WARNING, "accepted", text.removesuffix(".") + ".")
    for method, reason in results.run.get("unsaved", {}).items():
        yield Finding(WARNING, "model", f"The {method} model was not saved. {reason}", method)
    if count := len(results.excluded(MISSING_DATA)):
        text = f"Left out for lack of data: {counted(count, 'scan')}."
        yield Finding(WARNING, "left out", text, scans=count)
    if count := len(results.excluded(QUALITY)):
        text = f"Left out by `exclude`: {counted(count, 'scan')}."
        yield Finding(NOTE, "left out", text, scans=count)
    if people := [row["participant_id"] for row in results.records("unscanned")]:
        text = (
            f"In the table of participants, but without a connectome: "
            f"{counted(len(people), 'person', 'people')} ({listed(people, most=20)}). "
            "Check that their files arrived."
        )
        yield Finding(WARNING, "left out", text, scans=len(people))
    if ignored := results.settings["ignore_columns"]:
        text = (
            f"With `ignore_columns`, {listed(map(repr, ignored))} was not preserved. Any effect of "
            "it that goes with site was removed as if it were site’s."
        )
        yield Finding(WARNING, "confounding", text)


def _outcomes(tables: Frames, methods: Iterable[str]) -> Iterator[Finding]:
    """For each method: biology that it lost, site effects that it added, and those that it left."""
    for method in methods:
        outcome = Outcome.of(tables, method)
        if lost := outcome.biology_lost:
            text = f"{method} lost differences between people. {_before_and_after(outcome, lost)}"
            yield Finding(WARNING, "biology", text, method)
        if off := outcome.effects_off(criteria.PLANTED_OFF.mention):
            is_grave = bool(outcome.effects_off(criteria.PLANTED_OFF.warning))
            yield Finding(severity(is_grave), "biology", _effects_off(method, off), method)
        if worse := outcome.worse:
            text = (
                f"{method} made the sites differ more than they did. "
                f"{_before_and_after(outcome, worse)} "
                "Compare other methods, or use the unharmonized data with site in your models."
            )
            yield Finding(WARNING, "worse", text, method)
        if outcome.left or outcome.recognisable:
            text = " ".join(_what_remains(outcome, tables))
            yield Finding(severity(outcome.sites_still_differ), "site effect", text, method)


def came_back(planted: Iterable[Mapping[str, Any]]) -> str:
    """Rows of the table planted, as in ``98% for age and 101% for sex``."""
    return listed(f"{row['recovered']:.0%} for {term_in_words(row['term'])}" for row in planted)


def _effects_off(method: str, planted: list[Mapping[str, Any]]) -> str:
    text = (
        f"{method} changed the size of effects that were planted in your data. "
        f"What came back was {came_back(planted)}."
    )
    if unprotected := [row["term"] for row in planted if not row["protected"]]:
        text += f" To keep {quoted(unprotected)}, add that to `preserve`."
    if len(unprotected) < len(planted):
        text += " Keep site in every later model, and compare with the unharmonized data."
    return text


def _what_remains(outcome: Outcome, tables: Frames) -> Iterator[str]:
    is_clear = outcome.recognisable or any(map(outcome.is_beyond_noise, outcome.left))
    yield f"A site effect {'remains' if is_clear else 'may remain'} after {outcome.method}."
    if not is_clear:
        yield "The sites differ in held-out people, but the fit’s own noise could explain that."
    if outcome.left:
        yield _before_and_after(outcome, outcome.left)
    if outcome.recognisable:
        yield easy_to_tell(outcome)
    if "site_auc" in outcome.left:
        # Why site may still be detected, other than through what the scanners did.
        if outcome.marks_sites:
            yield "The method itself makes sites recognisable, even where they do not differ."
        area = tables["heldoutsites"].get("covariate_auc", pd.Series(np.nan)).mean()
        if outcome.tells_site(area):
            yield f"The preserved covariates alone give the site away with an AUC of {area:.2f}."
    yield "Keep site as a covariate in every later model."


def easy_to_tell(outcome: Outcome) -> str:
    """Name the sites that are still recognisable, each with its AUC."""
    sites = [f"{site} ({fixed(auc)})" for site, auc in outcome.recognisable.items()]
    return f"Still easy to recognise (AUC): {listed(sites, most=4)}."


def _before_and_after(outcome: Outcome, figures: Iterable[str]) -> str:
    """In the words and the digits of the verdict's answers, which stand beside these."""
    sentences = []
    for name in figures:
        before, after = (
            figure_value(name, outcome.figures[name][at]) for at in ("before", "after")
        )
        floor = outcome.chance.get(name, np.nan)
        chance = "" if np.isnan(floor) else f" (chance gives {figure_value(name, floor)})"
        sentences.append(f"{FIGURES[name].title} went from {before} to {after}{chance}.")
    return " ".join(sentences)


def _changes_over_time(
    tables: Frames, methods: Iterable[str], words: Vocabulary
) -> Iterator[Finding]:
    for method in methods:
        if rows := criteria.departures(tables, method):
            worst = rows[0]
            is_grave = criteria.is_distorted(worst)
            verb, more = "depends" if is_grave else "may depend", len(rows) - 1
            others = f" The same holds in {counted(more, 'more comparison')}." * bool(more)
            text = (
                f"After {method}, change over time {verb} on the scanner. "
                f"{both_changes(worst, words)} ({p_in_words(worst['p'])}).{others} Keep each "
                "scan's site in your models of change, and check your results in those who stayed."
            )
            yield Finding(severity(is_grave), "change over time", text, method)


def _changed_weights(tables: Frames) -> Iterator[Finding]:
    for method, sites in tables["siteweights"].groupby("method", sort=False):
        worst = sites.loc[sites["zeroed_share"].fillna(0).idxmax()]
        weight = sites["zeroed_weight_share"].max()
        share = worst["zeroed_share"]
        is_heavy = share >= criteria.ZEROED_EDGES.warning or weight >= criteria.MUCH_ZEROED_WEIGHT
        if is_heavy or share >= criteria.ZEROED_EDGES.mention:
            text = (
                f"{method} set to zero {percent(share)} of the connections that it was given at "
                f"site {worst['site']!r}, and at most {percent(weight)} of any site's weight. A "
                "lower `consistency` leaves out the weak edges on which sites disagree."
            )
            yield Finding(severity(is_heavy), "zeroing", text, method, worst["site"])
        if (inflated := sites["inflated_edges"].sum()) > 0:
            site = sites["site"][sites["inflated_edges"].idxmax()]
            text = (
                f"{method} raised {counted(inflated, 'weight')} to over {INFLATION} times the "
                f"edge's largest input, or to its own limit, most of all at site {site!r}. Such "
                "weights can dominate graph measures: check them, or use another method."
            )
            is_common = inflated >= criteria.OFTEN_INFLATED * sites["scans"].sum()
            yield Finding(severity(is_common), "inflation", text, method, site)


def _models(tables: Frames, models: Mapping[str, _Model]) -> Iterator[Finding]:
    if constant := tables["models"]["constant_edges"].iloc[0]:
        edges = counted(constant, edge_name(tables))
        text = f"Left unchanged, for being absent or the same in every fitted scan: {edges}."
        yield Finding(NOTE, "constant edges", text)
    for method, model in models.items():
        yield from (Finding(NOTE, "model", text, method) for text in model.findings())


def _ranges(model: _Model, scans: pd.DataFrame) -> Iterator[Finding]:
    for text, distance in model.outside_range(scans):
        yield Finding(severity(distance >= criteria.FAR_OUTSIDE), "range", text)


def _confounding(tables: Frames) -> Iterator[Finding]:
    consequences = {
        "preserved": "Its effect is hard to tell from site's: keep site in every later model.",
        "fitted on": "The fit used only one of its groups, but keep site in every later model.",
        "own controls": "Site effects were learnt within people, so its effect is safe.",
        "no": "About that share of its effect goes with site's: name it in `preserve`.",
    }
    for row in criteria.confounded_covariates(tables):
        share, protected = row["share_explained"], row["protected"]
        text = f"Site explains {percent(share)} of the variance in {row['column']!r}. "
        is_grave = share >= criteria.CONFOUNDED.warning or protected == "no"
        is_grave &= protected != "own controls"
        yield Finding(severity(is_grave), "confounding", text + consequences[protected])


def _families(tables: Frames) -> Iterator[Finding]:
    for row in records(tables, "families"):
        column, across, largest = repr(row["column"]), row["across_sites"], row["largest"]
        if not row["with_relatives"]:
            text = f"No two people share a value of {column}, so all count as unrelated."
            yield Finding(WARNING, "families", text)
        if largest >= max(criteria.LARGE_FAMILY, criteria.FAR_LARGER * row["second_largest"]):
            text = (
                f"One value of {column} makes a family of {largest:,} people, which weakens every "
                "test. If it stands for having no relatives, write n/a in its place."
            )
            yield Finding(WARNING, "families", text)
        if (fewest := row["fewest_at_a_site"]) < criteria.SMALL_SITE.warning:
            text = (
                f"A site has only {counted(fewest, 'family', 'families')}, so its effect is hard "
                "to tell from theirs. Part of what sets them apart is removed, and the checks "
                "are weak."
            )
            yield Finding(WARNING, "families", text)
        if across:
            text = (
                f"In {column}, {across:,} of the {row['with_relatives']:,} families with relatives "
                "span several sites, and each counts as one. If the sites number their families "
                "apart, that weakens every test: put the site's name in front of each id."
            )
            is_common = across > criteria.ACROSS_SITES * row["with_relatives"]
            yield Finding(severity(is_common), "families", text)
        if joined := row["in_two_families"]:
            text = (
                f"The scans of {counted(joined, 'person', 'people')} have several values of "
                f"{column}, so those families count as one. Check that this is no mistake."
            )
            yield Finding(WARNING, "families", text)


def _motion(tables: Frames) -> Iterator[Finding]:
    if "motion" not in tables:
        return
    rows = tables["motion"]
    differing = rows[rows["p"] < SIGNIFICANCE]
    sites, groups = (differing[differing["between"] == name] for name in ("sites", "groups"))
    facts = [
        f"differs by {name!r} within sites ({_medians(own)}{p_in_words(own['p'].iloc[0])})"
        for name, own in groups.groupby("group", sort=False)
    ]
    if len(sites):
        share = percent(sites["share_explained"].iloc[0])
        facts.append(f"differs between sites ({share} of its variance)")
    for row in records(tables, "motionedges", method=UNHARMONIZED):
        if row["significant_share"] > 0:
            facts.append(f"goes with {percent(row['significant_share'])} of the edges")
    if facts:
        text = (
            f"Head motion ({rows['column'].iloc[0]!r}) {listed(facts)}. Harmonization leaves what "
            "motion does within a site: keep it as a covariate in later models, and check your "
            "results without the scans that moved most."
        )
        yield Finding(severity(len(groups) > 0), "motion", text)


def _medians(levels: pd.DataFrame) -> str:
    known = levels.dropna(subset="median").sort_values("median", ascending=False)
    ends = [f"{number(row.median)} in {row.level}" for row in known.itertuples()]
    return f"median {ends[0]}, {ends[-1]}; " if len(ends) > 1 else ""


def _other_columns(tables: Frames) -> Iterator[Finding]:
    # Motion is no biology to preserve, and has a finding of its own.
    motion = {row["column"] for row in records(tables, "motion")}
    rows = criteria.confounded_covariates(tables, "othercolumns")
    rows = [row for row in rows if row["column"] not in motion]
    rows.sort(key=lambda row: -row["share_explained"])
    if varying := [row for row in rows if row["varies_within_sites"]]:
        shares = (f"{row['column']!r} ({row['share_explained']:.0%})" for row in varying)
        text = (
            f"Site explains part of the variance in {listed(shares)}. About that share of any "
            "effect goes with site's: if such a column is biology, name it in `preserve`."
        )
        is_grave = varying[0]["share_explained"] >= criteria.CONFOUNDED.warning
        yield Finding(severity(is_grave), "confounding", text)
    if determined := [repr(row["column"]) for row in rows if not row["varies_within_sites"]]:
        text = (
            f"Site determines {listed(determined)}, so any effect of that was removed with site's. "
            "That is right for a scanner or a protocol, but no method can keep such biology."
        )
        yield Finding(NOTE, "confounding", text)
