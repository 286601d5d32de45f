"""Plain sentences on what needs attention, from the tables."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from connharm.catalogue import INFLATION
from connharm.design.ranges import Outside
from connharm.errors import quoted
from connharm.results.summary import Frames, noise_margins
from connharm.results.table import UNHARMONIZED, Table
from connharm.stats import CHANCE, SIGNIFICANCE
from connharm.wording import counted

WARNING, NOTE = "warning", "note"

# The limits of a note, and of a warning.
SMALL_SITE = (30, 15)
CONFOUNDED = (0.1, 0.3)
ZEROED_EDGES = (0.05, 0.25)
ZEROED_WEIGHT = 0.05
EMPTY_SHARE = 0.1
THIN_SHARE = 0.1
INFLATED_PER_SCAN = 0.1
# The distance beyond a covariate's fitted range, in widths of that range, that is a warning.
FAR_OUTSIDE = 0.25
MOSTLY_LEFT = 0.5
# The largest fall in a preservation figure that goes without a warning.
BIOLOGY_LOST = {"retest_id": 0.1, "sex_auc": 0.1, "age_r": 0.15, "order_kept": 0.2, "age_tpr": 0.5}


class Finding(NamedTuple):
    severity: str
    topic: str
    text: str
    method: str | None = None
    site: str | None = None


class FittedModel(Protocol):
    """What the findings ask of a harmonizer."""

    def site_summary(self) -> Table: ...
    def findings(self) -> list[str]: ...
    def outside_range(self, covariates: pd.DataFrame) -> list[Outside]: ...


def find(tables: Frames, models: Mapping[str, FittedModel], scans: pd.DataFrame) -> pd.DataFrame:
    found = [
        *_outcomes(tables),
        *_changes(tables),
        *_ranges(next(iter(models.values())), scans),
        *_confounding(tables),
        *_sites(tables, models),
        *_models(tables, models),
        *_odd_scans(tables),
    ]
    found.sort(key=lambda finding: finding.severity != WARNING)
    return pd.DataFrame(found, columns=Finding._fields, dtype=str)


def _sites(tables: Frames, models: Mapping[str, FittedModel]) -> Iterator[Finding]:
    """What each site's effect was learnt from, told once where the methods agree."""
    kept = tables["models"]["kept_edges"].iloc[0]
    fits = pd.concat(
        model.site_summary().rows.assign(method=method) for method, model in models.items()
    )
    for site, rows in fits[fits["site"].isin(tables["sites"]["site"])].groupby("site", sort=False):
        if (people := rows["people"].min()) < SMALL_SITE[0]:
            text = (
                f"The effect of site {site!r} was learnt from only {people} people, so its "
                "estimate is noisy. Check that your results hold without this site."
            )
            yield Finding(
                WARNING if people < SMALL_SITE[1] else NOTE, "small site", text, site=site
            )
        for thin, methods in rows[rows["thin_edges"] > 0].groupby("thin_edges")["method"]:
            text = (
                f"At site {site!r}, too few scans have {thin:,} of the {kept:,} kept edges for "
                f"{', '.join(methods)} to estimate its effect. They take the site's typical effect."
            )
            yield Finding(
                WARNING if thin > THIN_SHARE * kept else NOTE, "thin edges", text, site=site
            )


def _models(tables: Frames, models: Mapping[str, FittedModel]) -> Iterator[Finding]:
    if constant := tables["models"]["constant_edges"].iloc[0]:
        text = f"Zero or constant in the fit, and left unchanged: {counted(constant, 'kept edge')}."
        yield Finding(NOTE, "constant edges", text)
    for method, model in models.items():
        yield from (Finding(NOTE, "model", text, method) for text in model.findings())


def _ranges(model: FittedModel, scans: pd.DataFrame) -> Iterator[Finding]:
    for text, distance in model.outside_range(scans):
        yield Finding(WARNING if distance >= FAR_OUTSIDE else NOTE, "range", text)


def _confounding(tables: Frames) -> Iterator[Finding]:
    consequences = {
        "preserved": "Its effect is hard to tell from site's: keep site in every later model.",
        "fitted on": "The fit is protected, but keep site in every later model.",
        "no": "About that share of its effect goes with site's: name it in `preserve`.",
    }
    for row in tables.get("confounding", pd.DataFrame()).itertuples():
        if row.share_explained >= CONFOUNDED[0] and row.p < SIGNIFICANCE / 5:
            text = f"Site explains {row.share_explained:.0%} of the variance in {row.column!r}. "
            is_grave = row.share_explained >= CONFOUNDED[1] or row.protected == "no"
            severity = WARNING if is_grave else NOTE
            yield Finding(severity, "confounding", text + consequences[row.protected])


def _odd_scans(tables: Frames) -> Iterator[Finding]:
    scans = tables["scans"]
    scans = scans[scans["method"] == UNHARMONIZED]
    outliers = scans[scans["outlier"].notna()].sort_values("outlier_z", ascending=False)
    for site, rows in outliers.groupby("site", sort=False):
        text = (
            f"Far from the rest of site {site!r} in {' or '.join(rows['outlier'].unique())}: "
            f"{counted(len(rows), 'scan')} ({quoted(rows['scan_id'], most=5)}). Check their "
            "images and tractography, since harmonization does not repair a failed scan."
        )
        yield Finding(WARNING, "outliers", text, site=site)
    if "emptyregions" not in tables:
        return
    nodes, empty = tables["nodes"], tables["emptyregions"]
    cut_off = nodes["node"][nodes["kept_edges"] == 0]
    if len(cut_off):
        text = (
            f"The mask leaves {counted(len(cut_off), 'region')} without any edge: "
            f"{quoted(cut_off, most=5)}. If they matter, raise `consistency`."
        )
        yield Finding(NOTE, "empty regions", text)
    empty = empty[(empty["method"] == UNHARMONIZED) & ~empty["node"].isin(cut_off)]
    for site, rows in empty.sort_values("scans", ascending=False).groupby("site", sort=False):
        text = (
            f"At site {site!r}, some scans have no edge in {counted(len(rows), 'region')} "
            f"({quoted(rows['node'], most=5)}), the first in {rows['share'].iloc[0]:.1%} of them. "
            "No method restores an edge: check the field of view and the parcellation."
        )
        severity = WARNING if rows["share"].iloc[0] >= EMPTY_SHARE else NOTE
        yield Finding(severity, "empty regions", text, site=site)


def _changes(tables: Frames) -> Iterator[Finding]:
    for method, sites in tables["siteweights"].groupby("method", sort=False):
        worst = sites.loc[sites["zeroed_share"].fillna(0).idxmax()]
        weight = sites["zeroed_weight_share"].max()
        is_heavy = worst["zeroed_share"] >= ZEROED_EDGES[1] or weight >= ZEROED_WEIGHT
        if is_heavy or worst["zeroed_share"] >= ZEROED_EDGES[0]:
            text = (
                f"{method} set {worst['zeroed_share']:.0%} of the connections at site "
                f"{worst['site']!r} to zero, and at most {weight:.1%} of any site's weight. A "
                "lower `consistency` leaves out the weak edges on which sites disagree."
            )
            yield Finding(WARNING if is_heavy else NOTE, "zeroing", text, method, worst["site"])
        if (inflated := sites["inflated_edges"].sum()) > 0:
            site = sites["site"][sites["inflated_edges"].idxmax()]
            text = (
                f"{method} raised {counted(inflated, 'weight')} to over {INFLATION} times the "
                f"edge's largest input, or to its own limit, most of all at site {site!r}. Such "
                "weights can dominate graph measures: check them, or use another method."
            )
            is_common = inflated >= INFLATED_PER_SCAN * sites["scans"].sum()
            yield Finding(WARNING if is_common else NOTE, "inflation", text, method, site)


def _outcomes(tables: Frames) -> Iterator[Finding]:
    """For each method: biology that it lost, site effects that it added, and those that it left."""
    summary, margins = tables["summary"], noise_margins(tables)
    for method, rows in summary.groupby("method", sort=False):
        figure, rise = rows["figure"], rows["after"] - rows["before"]
        margin = figure.map(margins)
        # What a forest learns from one half and finds in the other is no sampling noise.
        excess = rows["after"] - rows["floor"].mask(figure == "site_auc", CHANCE)
        lost, worse = rows[-rise > figure.map(BIOLOGY_LOST)], rows[rise > margin]
        left = rows[(excess > margin) & (rise <= margin) & (figure != "held_auc")]
        if len(lost):
            text = f"{method} lost differences between people. {_figures(lost)}"
            yield Finding(WARNING, "biology", text, method)
        if len(worse):
            text = (
                f"{method} made the sites differ more than they did. {_figures(worse)} "
                "Compare other methods, or use the unharmonized data with site in your models."
            )
            yield Finding(WARNING, "worse", text, method)
        if len(left):
            text = (
                f"A site effect remains after {method}. {_figures(left)}"
                f"{_causes(left, tables)} Keep site in every later model."
            )
            severity = NOTE if (left["share_left"] < MOSTLY_LEFT).all() else WARNING
            yield Finding(severity, "site effect", text, method)


def _figures(rows: pd.DataFrame) -> str:
    sentences = []
    for row in rows.itertuples():
        floor = "" if np.isnan(row.floor) else f"; {row.floor:.3f} with shuffled sites"
        change = f"went from {row.before:.3f} to {row.after:.3f}"
        sentences.append(f"{row.title} {change} ({row.sample}{floor}).")
    return " ".join(sentences)


def _causes(left: pd.DataFrame, tables: Frames) -> str:
    """Why site may still be detected, other than through what the scanners did."""
    floor = left["floor"][left["figure"] == "site_auc"]
    if floor.empty:
        return ""
    text, clear = "", CHANCE + noise_margins(tables)["site_auc"]
    if floor.iloc[0] > clear:
        text += " The method itself marks each site's scans, even where sites do not differ."
    area = tables["heldoutsites"].get("covariate_auc", pd.Series(np.nan)).mean()
    if area > clear:
        text += f" The preserved covariates alone tell site with an AUC of {area:.2f}."
    return text
