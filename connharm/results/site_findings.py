"""What needs attention at the sites and in their scans. Each thing is said once for all sites."""

from collections.abc import Iterable, Iterator, Mapping

import pandas as pd

from connharm.catalogue import SITE_JOINER
from connharm.design.disclosure import FEWEST_SUMMARISED
from connharm.errors import quoted
from connharm.results import criteria
from connharm.results.harm import NOTE, WARNING, Finding, severity
from connharm.results.table import UNHARMONIZED, Frames, records
from connharm.results.vocabulary import Vocabulary
from connharm.stats import SIGNIFICANCE
from connharm.wording import counted, listed, p_in_words, percent


def at_sites(
    tables: Frames, fits: pd.DataFrame, site_column: str, words: Vocabulary
) -> Iterator[Finding]:
    """``fits`` has each method's rows of the table ``model``."""
    fits = fits[fits["site"].isin(tables["sites"]["site"])]
    yield from _small_sites(tables, fits)
    yield from _rare_edges(tables, fits)
    yield from _divided_sites(tables, site_column)
    yield from _failed_scans(tables)
    yield from _outliers(tables, words)
    yield from _empty_regions(tables, words)


def edge_name(tables: Frames) -> str:
    """What to call an edge that is modelled."""
    edges = tables["models"].iloc[0]
    return "kept edge" if edges["kept_edges"] < edges["possible_edges"] else "edge"


def _each(facts: Mapping[str, str] | pd.Series) -> str:
    """As in ``sites 'A' (8 people) and 'B' (9 people)``."""
    named = (f"{site!r} ({fact})" for site, fact in facts.items())
    return f"site{'s' * (len(facts) > 1)} {listed(named)}"


def _only(sites: Iterable[str]) -> str | None:
    first, *others = dict.fromkeys(sites)
    return None if others else first


def _scans_at(tables: Frames, sites: Iterable[str]) -> int:
    rows = tables["sites"]
    return int(rows["scans"][rows["site"].isin(sites)].sum())


def _small_sites(tables: Frames, fits: pd.DataFrame) -> Iterator[Finding]:
    people = fits.groupby("site", sort=False)["people"].min().sort_values(kind="stable")
    people = people[people < criteria.SMALL_SITE.mention]
    if people.empty:
        return
    which = "each of them" if len(people) > 1 else "it"
    text = (
        f"The site effect is uncertain at {_each(people.map('{} people'.format))}, since it was "
        f"learnt from few people. Check that your results hold without {which}."
    )
    if len(tiny := people.index[people < FEWEST_SUMMARISED]):
        text += (
            f" The model's file holds the mean at {listed(map(repr, tiny))}, which says much about "
            "each person there."
        )
    grave = people.index[people < criteria.SMALL_SITE.warning]
    scans = _scans_at(tables, grave if len(grave) else people.index)
    yield Finding(severity(len(grave) > 0), "small site", text, None, _only(people.index), scans)


def _rare_edges(tables: Frames, fits: pd.DataFrame) -> Iterator[Finding]:
    fits, edges = fits[fits["thin_edges"] > 0], tables["models"].iloc[0]
    if fits.empty:
        return
    by_site = fits.groupby("site", sort=False)["thin_edges"]
    rare = by_site.max().sort_values(ascending=False, kind="stable")
    most = ""
    if (by_site.min() < by_site.max()).any() or len(fits) < len(rare) * len(tables["models"]):
        most = " Those are the highest counts of any method."
    text = (
        f"Of the {edges['kept_edges']:,} {edge_name(tables)}s, some occur in too few of a site's "
        f"scans to learn its effect on them: at {_each(rare.map('{:,}'.format))}.{most} They were "
        "corrected by the site's typical effect instead."
    )
    is_grave = rare.iloc[0] > criteria.MANY_THIN_EDGES * edges["kept_edges"]
    if is_grave and pd.notna(advised := edges.get("advised_consistency")):
        text += (
            f" To keep only the {round(advised * edges['possible_edges']):,} steadiest edges, "
            f"of which every site has nine in ten often enough, use `consistency={advised:g}`"
        )
    yield Finding(severity(is_grave), "thin edges", text, site=_only(rare.index))


def _divided_sites(tables: Frames, site_column: str) -> Iterator[Finding]:
    columns: dict[str, list[dict]] = {}
    for row in sorted(records(tables, "dividedsites"), key=lambda row: -row["factor"]):
        if row["names_acquisition"] or _parts_differ(row):
            columns.setdefault(row["column"], []).append(row)
    for column, rows in columns.items():
        differing = [row for row in rows if _parts_differ(row)]
        worst, sites = (differing or rows)[0], [row["site"] for row in rows]
        divided = (
            f"site {sites[0]!r}, which was treated as one. Scans"
            if len(sites) == 1
            else f"sites {listed(map(repr, sites))}, each of which was treated as one. At "
            f"{worst['site']!r}, scans"
        )
        text = (
            f"Column {column!r} divides {divided} with {worst['strongest']!r} weigh "
            f"{worst['factor']:.2f} times those with {worst['weakest']!r} "
            f"({p_in_words(worst['p'])}). If that is the scanner's or the study's doing, harmonize "
            f"them apart with `site={[*site_column.split(SITE_JOINER), column]}`"
        )
        scans = _scans_at(tables, [row["site"] for row in differing or rows])
        yield Finding(severity(bool(differing)), "divided site", text, None, _only(sites), scans)


def _parts_differ(row: Mapping) -> bool:
    if row["names_acquisition"]:
        return row["factor"] >= criteria.DIVIDED_BY_SCANNER and row["p"] < SIGNIFICANCE
    return row["factor"] >= criteria.DIVIDED and row["p"] < criteria.DIVIDED_P


def _inputs(tables: Frames, table: str) -> pd.DataFrame:
    return tables[table][tables[table]["method"] == UNHARMONIZED]


def _failed_scans(tables: Frames) -> Iterator[Finding]:
    scans = _inputs(tables, "scans")
    if failed := scans["scan_id"][scans["failed"]].tolist():
        text = (
            f"{counted(len(failed), 'scan looks', 'scans look')} like a failure: "
            f"{listed(failed, len(failed))}. They are in no fit and no test of groups or scores. "
            f"They were harmonized, which does not repair them. To leave them out, add "
            f"`exclude={failed}`"
        )
        yield Finding(WARNING, "failed scans", text, scans=len(failed))


def _outliers(tables: Frames, words: Vocabulary) -> Iterator[Finding]:
    scans = _inputs(tables, "scans")
    rows = scans[scans["outlier"].notna() & ~scans["failed"]]
    if rows.empty:
        return
    rows = rows.sort_values("outlier_z", ascending=False)
    traits = " or ".join(map(words.trait, rows["outlier"].unique()))
    counts = rows["site"].value_counts().map(lambda count: counted(count, "scan"))
    text = (
        f"Some scans are far from the rest of their site in {traits}: at {_each(counts)}. They "
        f"were kept, since a lesion can look like this. Check their {words.origin}. To leave "
        f"them out, add `exclude={rows['scan_id'].tolist()}`"
    )
    yield Finding(WARNING, "outliers", text, site=_only(rows["site"]), scans=len(rows))


def _empty_regions(tables: Frames, words: Vocabulary) -> Iterator[Finding]:
    if "emptyregions" not in tables:
        return
    nodes, empty = tables["nodes"], _inputs(tables, "emptyregions")
    cut_off = nodes["node"][nodes["kept_edges"] == 0]
    if len(cut_off):
        text = (
            f"The edge mask leaves {counted(len(cut_off), 'region')} without any edge: "
            f"{quoted(cut_off, most=5)}. If they matter, raise `consistency`."
        )
        yield Finding(NOTE, "empty regions", text)
    empty = empty[~empty["node"].isin(cut_off)].sort_values("share", ascending=False, kind="stable")
    if empty.empty:
        return
    regions, sites, worst = empty["node"].unique(), empty["site"].unique(), empty.iloc[0]
    text = (
        f"Some scans at site{'s' * (len(sites) > 1)} {listed(map(repr, sites))} have no "
        f"{words.lacked} in a region. In all, that concerns {counted(len(regions), 'region')} "
        f"({quoted(regions, most=5)}). "
        f"The worst is {worst['node']!r}, in {percent(worst['share'])} of the scans at "
        f"{worst['site']!r}. No method fills that in: check the field of view and the parcellation."
    )
    is_often = worst["share"] >= criteria.OFTEN_EMPTY
    yield Finding(severity(is_often), "empty regions", text, site=_only(sites))
