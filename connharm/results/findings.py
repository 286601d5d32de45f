"""Plain sentences on what needs attention. Their limits are in ``criteria``."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from connharm.catalogue import INFLATION, SITE_JOINER
from connharm.design.disclosure import FEWEST_SUMMARISED
from connharm.design.ranges import Outside
from connharm.errors import quoted
from connharm.results import criteria
from connharm.results.changes import both_changes
from connharm.results.criteria import Outcome
from connharm.results.finished_run import Results
from connharm.results.table import MISSING_DATA, QUALITY, UNHARMONIZED, Frames, Table, records
from connharm.results.vocabulary import VOCABULARY, Vocabulary
from connharm.stats import SIGNIFICANCE
from connharm.weights import AMOUNT, WeightKind
from connharm.wording import counted, fixed, listed, number, p_value, percent, term_in_words

WARNING, _NOTE = "warning", "note"
# The topics that put an Outcome into words.
_OUTCOME_TOPICS = ("biology", "worse", "site effect")


class Finding(NamedTuple):
    """A row of the table findings."""

    severity: str
    topic: str
    text: str
    method: str | None = None
    site: str | None = None


class _Model(Protocol):
    """What the findings ask of a fitted harmonizer."""

    @property
    def site_column(self) -> str: ...

    def site_summary(self) -> Table: ...
    def findings(self) -> list[str]: ...
    def outside_range(self, covariates: pd.DataFrame) -> list[Outside]: ...


def find(
    tables: Frames, models: Mapping[str, _Model], scans: pd.DataFrame, kind: WeightKind = AMOUNT
) -> pd.DataFrame:
    """The table findings, from the evaluation's other tables and the models that it tested."""
    words = VOCABULARY[kind]
    found = [
        *_outcomes(tables, models),
        *_changes_over_time(tables, models, words),
        *_changed_weights(tables),
        *_ranges(next(iter(models.values())), scans),
        *_confounding(tables),
        *_families(tables),
        *_motion(tables),
        *_other_columns(tables),
        *_divided_sites(tables, next(iter(models.values())).site_column),
        *_sites(tables, models),
        *_models(tables, models),
        *_outliers(tables, words),
        *_empty_regions(tables, words),
    ]
    found.sort(key=lambda finding: finding.severity != WARNING)
    return pd.DataFrame(found, columns=Finding._fields, dtype=str)


def findings_of_run(results: Results, lead: str) -> list[Finding]:
    """All that a finished run has to say: its table of findings, and what its settings imply.

    Warnings come before notes, and within each, first what the verdict has not told: what concerns
    the data or the leading method. Topics take turns, so that one with a finding for every site
    cannot crowd out the others.
    """
    rows = results.records("findings")
    stored = (Finding(**{k: v for k, v in row.items() if pd.notna(v)}) for row in rows)
    found = [
        *_settings(results),
        # Judged anew, as the verdict is, since an earlier release wrote them by other limits.
        *_outcomes(results.tables, results.methods),
        *(finding for finding in stored if finding.topic not in _OUTCOME_TOPICS),
    ]
    turns: Counter[tuple] = Counter()
    places: dict[Finding, tuple[bool, bool, int]] = {}
    for finding in found:
        is_aside = finding.method not in (None, lead) or finding.topic == "site effect"
        urgency = (finding.severity != WARNING, is_aside)
        turns[urgency, finding.topic] += 1
        places[finding] = (*urgency, turns[urgency, finding.topic])
    return sorted(places, key=places.__getitem__)


def _severity(is_grave: bool) -> str:
    return WARNING if is_grave else _NOTE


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
        yield Finding(WARNING, "left out", f"Left out for lack of data: {counted(count, 'scan')}.")
    if count := len(results.excluded(QUALITY)):
        yield Finding(_NOTE, "left out", f"Left out by `exclude`: {counted(count, 'scan')}.")
    if people := [row["participant_id"] for row in results.records("unscanned")]:
        text = (
            f"In the table of participants, but without a connectome: "
            f"{counted(len(people), 'person', 'people')} ({listed(people, most=20)}). "
            "Check that their files arrived."
        )
        yield Finding(WARNING, "left out", text)
    if ignored := results.settings["ignore_columns"]:
        text = (
            f"`ignore_columns` left {listed(map(repr, ignored))} unprotected. Any effect of it "
            "that goes with site was removed as if it were site’s."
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
            yield Finding(_severity(is_grave), "biology", _effects_off(method, off), method)
        if worse := outcome.worse:
            text = (
                f"{method} made the sites differ more than they did. "
                f"{_before_and_after(outcome, worse)} "
                "Compare other methods, or use the unharmonized data with site in your models."
            )
            yield Finding(WARNING, "worse", text, method)
        if outcome.left or outcome.recognisable:
            text = " ".join(_what_remains(outcome, tables))
            yield Finding(_severity(outcome.sites_still_differ), "site effect", text, method)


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
    if outcome.left:
        yield _before_and_after(outcome, outcome.left)
    if outcome.recognisable:
        yield easy_to_tell(outcome)
    if "site_auc" in outcome.left:
        # Why site may still be detected, other than through what the scanners did.
        if outcome.marks_sites:
            yield "The method itself marks each site's scans, even where sites do not differ."
        area = tables["heldoutsites"].get("covariate_auc", pd.Series(np.nan)).mean()
        if outcome.tells_site(area):
            yield f"The preserved covariates alone tell site with an AUC of {area:.2f}."
    yield "Keep site in every later model."


def easy_to_tell(outcome: Outcome) -> str:
    """Name the sites that are still recognisable, each with its AUC."""
    sites = [f"{site} ({fixed(auc)})" for site, auc in outcome.recognisable.items()]
    return f"Still easy to tell: {listed(sites, most=4)}."


def _before_and_after(outcome: Outcome, figures: Iterable[str]) -> str:
    sentences = []
    for row in (outcome.figures[name] for name in figures):
        floor = "" if np.isnan(row["floor"]) else f"; {row['floor']:.3f} with shuffled sites"
        change = f"went from {row['before']:.3f} to {row['after']:.3f}"
        sentences.append(f"{row['title']} {change} ({row['sample']}{floor}).")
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
                f"{both_changes(worst, words)} ({_p(worst['p'])}).{others} Keep each scan's "
                "site in your models of change, and check your results in those who stayed."
            )
            yield Finding(_severity(is_grave), "change over time", text, method)


def _changed_weights(tables: Frames) -> Iterator[Finding]:
    for method, sites in tables["siteweights"].groupby("method", sort=False):
        worst = sites.loc[sites["zeroed_share"].fillna(0).idxmax()]
        weight = sites["zeroed_weight_share"].max()
        share = worst["zeroed_share"]
        is_heavy = share >= criteria.ZEROED_EDGES.warning or weight >= criteria.MUCH_ZEROED_WEIGHT
        if is_heavy or share >= criteria.ZEROED_EDGES.mention:
            text = (
                f"{method} set {share:.0%} of the connections at site "
                f"{worst['site']!r} to zero, and at most {weight:.1%} of any site's weight. A "
                "lower `consistency` leaves out the weak edges on which sites disagree."
            )
            yield Finding(_severity(is_heavy), "zeroing", text, method, worst["site"])
        if (inflated := sites["inflated_edges"].sum()) > 0:
            site = sites["site"][sites["inflated_edges"].idxmax()]
            text = (
                f"{method} raised {counted(inflated, 'weight')} to over {INFLATION} times the "
                f"edge's largest input, or to its own limit, most of all at site {site!r}. Such "
                "weights can dominate graph measures: check them, or use another method."
            )
            is_common = inflated >= criteria.OFTEN_INFLATED * sites["scans"].sum()
            yield Finding(_severity(is_common), "inflation", text, method, site)


def _sites(tables: Frames, models: Mapping[str, _Model]) -> Iterator[Finding]:
    """What each site's effect was learnt from, told once where the methods agree."""
    kept = tables["models"]["kept_edges"].iloc[0]
    fits = pd.concat(
        model.site_summary().rows.assign(method=method) for method, model in models.items()
    )
    for site, rows in fits[fits["site"].isin(tables["sites"]["site"])].groupby("site", sort=False):
        if (people := rows["people"].min()) < criteria.SMALL_SITE.mention:
            text = (
                f"The effect of site {site!r} was learnt from only {people} people, so its "
                "estimate is noisy. Check that your results hold without this site."
            )
            if people < FEWEST_SUMMARISED:
                text += " The model's file holds their mean, which says much about each of them."
            is_grave = people < criteria.SMALL_SITE.warning
            yield Finding(_severity(is_grave), "small site", text, site=site)
        for thin, methods in rows[rows["thin_edges"] > 0].groupby("thin_edges")["method"]:
            text = (
                f"At site {site!r}, too few scans have {thin:,} of the {kept:,} {_edge(tables)}s "
                f"for {', '.join(methods)} to estimate its effect. They take the site's typical "
                "effect."
            )
            is_grave = thin > criteria.MANY_THIN_EDGES * kept
            yield Finding(_severity(is_grave), "thin edges", text, site=site)


def _edge(tables: Frames) -> str:
    """What to call an edge that is modelled."""
    edges = tables["models"].iloc[0]
    return "kept edge" if edges["kept_edges"] < edges["possible_edges"] else "edge"


def _models(tables: Frames, models: Mapping[str, _Model]) -> Iterator[Finding]:
    if constant := tables["models"]["constant_edges"].iloc[0]:
        edges = counted(constant, _edge(tables))
        text = f"Absent or constant in the fit, and left unchanged: {edges}."
        yield Finding(_NOTE, "constant edges", text)
    for method, model in models.items():
        yield from (Finding(_NOTE, "model", text, method) for text in model.findings())


def _ranges(model: _Model, scans: pd.DataFrame) -> Iterator[Finding]:
    for text, distance in model.outside_range(scans):
        yield Finding(_severity(distance >= criteria.FAR_OUTSIDE), "range", text)


def _confounding(tables: Frames) -> Iterator[Finding]:
    consequences = {
        "preserved": "Its effect is hard to tell from site's: keep site in every later model.",
        "fitted on": "The fit is protected, but keep site in every later model.",
        "own controls": "Site effects were learnt within people, so its effect is safe.",
        "no": "About that share of its effect goes with site's: name it in `preserve`.",
    }
    for row in criteria.confounded_covariates(tables):
        share, protected = row["share_explained"], row["protected"]
        text = f"Site explains {share:.0%} of the variance in {row['column']!r}. "
        is_grave = share >= criteria.CONFOUNDED.warning or protected == "no"
        is_grave &= protected != "own controls"
        yield Finding(_severity(is_grave), "confounding", text + consequences[protected])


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
            yield Finding(_severity(is_common), "families", text)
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
        f"differs by {name!r} within sites ({_medians(own)}{_p(own['p'].iloc[0])})"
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
        yield Finding(_severity(len(groups) > 0), "motion", text)


def _medians(levels: pd.DataFrame) -> str:
    known = levels.dropna(subset="median").sort_values("median", ascending=False)
    ends = [f"{number(row.median)} in {row.level}" for row in known.itertuples()]
    return f"median {ends[0]}, {ends[-1]}; " if len(ends) > 1 else ""


def _p(p: float) -> str:
    return f"p {'= ' * bool(p >= 0.001)}{p_value(p)}"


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
        yield Finding(_severity(is_grave), "confounding", text)
    if determined := [repr(row["column"]) for row in rows if not row["varies_within_sites"]]:
        text = (
            f"Site determines {listed(determined)}, so any effect of that was removed with site's. "
            "That is right for a scanner or a protocol, but no method can keep such biology."
        )
        yield Finding(_NOTE, "confounding", text)


def _divided_sites(tables: Frames, site_column: str) -> Iterator[Finding]:
    for row in records(tables, "dividedsites"):
        if row["names_acquisition"]:
            differs = row["factor"] >= criteria.DIVIDED_BY_SCANNER and row["p"] < SIGNIFICANCE
        elif not (differs := row["factor"] >= criteria.DIVIDED and row["p"] < criteria.DIVIDED_P):
            continue
        text = (
            f"Column {row['column']!r} divides site {row['site']!r}, which was treated as one. "
            f"Scans with {row['strongest']!r} weigh {row['factor']:.2f} times those with "
            f"{row['weakest']!r} ({_p(row['p'])}). If that is "
            "the scanner's or the study's doing, harmonize them apart with "
            f"`site={[*site_column.split(SITE_JOINER), row['column']]}`"
        )
        yield Finding(_severity(differs), "divided site", text, site=row["site"])


def _outliers(tables: Frames, words: Vocabulary) -> Iterator[Finding]:
    scans = tables["scans"]
    scans = scans[scans["method"] == UNHARMONIZED]
    if failed := scans["scan_id"][scans["failed"]].tolist():
        text = (
            f"{counted(len(failed), 'scan looks', 'scans look')} like a failure: "
            f"{listed(failed, len(failed))}. Nothing was learnt from them. They were harmonized, "
            f"which does not repair them, and are in every analysis. To leave them out, add "
            f"`exclude={failed}`"
        )
        yield Finding(WARNING, "failed scans", text)
    outliers = scans[scans["outlier"].notna() & ~scans["failed"]]
    outliers = outliers.sort_values("outlier_z", ascending=False)
    for site, rows in outliers.groupby("site", sort=False):
        traits = " or ".join(map(words.trait, rows["outlier"].unique()))
        text = (
            f"Far from the rest of site {site!r} in {traits}: "
            f"{counted(len(rows), 'scan')}, kept in the fit since a lesion can look like this. "
            f"Check their {words.origin}. To leave them out, add "
            f"`exclude={rows['scan_id'].tolist()}`"
        )
        yield Finding(WARNING, "outliers", text, site=site)


def _empty_regions(tables: Frames, words: Vocabulary) -> Iterator[Finding]:
    if "emptyregions" not in tables:
        return
    nodes, empty = tables["nodes"], tables["emptyregions"]
    cut_off = nodes["node"][nodes["kept_edges"] == 0]
    if len(cut_off):
        text = (
            f"The mask leaves {counted(len(cut_off), 'region')} without any edge: "
            f"{quoted(cut_off, most=5)}. If they matter, raise `consistency`."
        )
        yield Finding(_NOTE, "empty regions", text)
    empty = empty[(empty["method"] == UNHARMONIZED) & ~empty["node"].isin(cut_off)]
    for site, rows in empty.sort_values("scans", ascending=False).groupby("site", sort=False):
        text = (
            f"At site {site!r}, some scans have no {words.lacked} in "
            f"{counted(len(rows), 'region')} ({quoted(rows['node'], most=5)}), the first in "
            f"{rows['share'].iloc[0]:.1%} of them. No method fills that in: check the field of "
            "view and the parcellation."
        )
        severity = _severity(rows["share"].iloc[0] >= criteria.OFTEN_EMPTY)
        yield Finding(severity, "empty regions", text, site=site)
