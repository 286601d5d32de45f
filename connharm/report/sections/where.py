"""Where in the brain groups differ, and where a score goes with the connections."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from connharm.cohort import COORDINATES
from connharm.formats.brainnet import encode_edge, encode_node
from connharm.report.plots.network import MOST_NUMBERED, Network, brain_view, connectogram
from connharm.report.sections.items import (
    Attachment,
    Chart,
    Item,
    Listing,
    Remark,
    Section,
    interval,
    listing,
    measure_title,
)
from connharm.results.finished_run import Results
from connharm.results.where import CENTRAL_RATIO, Answer
from connharm.wording import covariates_in_words, fixed, method_name, p_value

_MOST_DRAWN_SCORES = 4
_MOST_REGIONS, _MOST_CONNECTIONS, _FEWEST_ROWS = 40, 15, 5
_CORRECTED = (
    "The corrected p allows for all {}: where there is no effect, only one study in twenty has "
    "any below 0.05."
)


def _answers(results: Results, of_groups: bool) -> list[Answer]:
    return [answer for answer in Answer.each(results) if answer.has_groups == of_groups]


def _opening(of_groups: bool, results: Results) -> str:
    return _answers(results, of_groups)[0].text


def _items(of_groups: bool, results: Results, rows: pd.DataFrame) -> Iterator[Item]:
    drawn = 0
    for number, answer in enumerate(_answers(results, of_groups), start=1):
        name = "where" if of_groups else f"wherescore{number}"
        if number > 1:
            yield Remark(answer.text, is_answer=True)
        yield Remark(" ".join(_basis(answer)))
        is_drawn = not answer.is_nowhere and drawn < _MOST_DRAWN_SCORES
        if is_drawn:
            drawn += 1
            yield from _charts(answer, name)
        for table in _listings(answer, rows):
            yield table if is_drawn else replace(table, folded=True)
        if not answer.is_nowhere:
            yield _for_brainnet(answer, name)


def _basis(answer: Answer) -> Iterator[str]:
    asked, results = answer.asked, answer.results
    who = f"{asked['people']:,} people"
    if answer.has_groups:
        sizes = zip(answer.groups, (asked["cases"], asked["controls"]), strict=True)
        who += f" ({', '.join(f'{group}: {size:,.0f}' for group, size in sizes)})"
    among = "" if asked["subset"] == "all" else f" with {asked['subset']}"
    blind = ", applied here without each scan’s group" * answer.has_groups
    yield (
        f"This rests on {who}{among}, harmonized with {asked['method']}{blind}. The tests "
        f"allow for {covariates_in_words(asked['covariates'])}."
    )
    moved = [row["column"] for row in results.records("motion")[:1]]
    if not answer.has_motion and set(moved) - {asked["column"]}:
        yield "They do not allow for head motion, which can make a difference or hide one."
    if "x" not in results.tables["nodes"] and not answer.is_nowhere:
        yield "For a brain view, give --nodes a table with the regions’ coordinates x, y and z."


def _network(answer: Answer) -> Network:
    regions = answer.regions[answer.regions["found"]].set_index("place")
    edges = answer.connections[answer.connections["found"]]
    # The sign of z is the one that was tested.
    nodes = answer.results.tables["nodes"].reset_index(drop=True)
    nodes = nodes.assign(value=regions["z"], faint=~nodes.index.isin(answer.named["place"]))
    values = np.copysign(edges["d"], edges["z"])
    among = "" if answer.asked["subset"] == "all" else f", in scans with {answer.asked['subset']}"
    return Network(
        nodes,
        edges[["a", "b"]].assign(value=values, faint=~edges["alone"]),
        answer.named["place"].to_numpy(),
        f"{answer.subject}{among}, after {answer.asked['method']} (corrected p below 0.05)",
        answer.meaning("lower"),
        answer.meaning("higher"),
        faint_node="region found, but not central",
        faint_edge="found only within a subnetwork",
    )


def _charts(answer: Answer, name: str) -> Iterator[Chart]:
    network = _network(answer)
    yield Chart(
        name,
        f"Connections and regions: {answer.subject}",
        "Each dot is a region; hover to name it. A coloured dot is a region that shows the effect, "
        "in the direction of its clearest measure. A line is a connection, and a wider line a "
        "larger effect. A pale line belongs to a subnetwork that has an effect somewhere, which "
        "need not be in that very connection.",
        "",
        partial(connectogram, network=network),
        needs_title=False,
    )
    if "x" in network.nodes:
        yield Chart(
            f"{name}brain",
            f"Where they lie: {answer.subject}",
            f"The same findings at the regions’ coordinates, with up to {MOST_NUMBERED} regions "
            "numbered. The side views leave out connections between the halves. The outline "
            "surrounds the regions, and is not the brain’s surface.",
            "",
            partial(brain_view, network=network),
            needs_title=False,
        )


def _listings(answer: Answer, overview: pd.DataFrame) -> Iterator[Listing]:
    unit = "" if answer.has_groups else f" for each standard deviation of {answer.asked['column']}"
    effect = (
        f"d is the effect in standard deviations{unit}; below 0 it is {answer.meaning('lower')}."
    )
    tests = {
        "d": "d (95% interval)",
        "p_fwe": ("Corrected p", p_value),
        "q": ("False discovery rate", p_value),
    }
    if answer.has_motion:
        tests["p_fwe_motion"] = ("Corrected p, allowing for head motion", p_value)
    if len(regions := answer.regions):
        status = np.select([regions["central"], regions["found"]], ["yes, central", "yes"], "no")
        yield _ranked(
            answer,
            "wherenodes",
            regions.assign(measure=regions["measure"].map(measure_title), status=status),
            _MOST_REGIONS,
            "Regions",
            f"{effect} {_CORRECTED.format('regions and measures')} A region is central if its own "
            f"part in its connections’ effects is over {CENTRAL_RATIO} times that of the regions "
            "at their other ends. That describes the pattern, and is no further test.",
            {"node": "Region", "status": "Found", "measure": "Clearest measure"}
            | tests
            | {"connections": "Its connections found"},
        )
    if len(edges := answer.connections):
        status = np.select([edges["alone"], edges["found"]], ["yes", "in a subnetwork"], "no")
        yield _ranked(
            answer,
            "whereedges",
            edges.assign(status=status),
            _MOST_CONNECTIONS,
            "Connections",
            f"{effect} {_CORRECTED.format('connections')} The false discovery rate is milder: of "
            "those below 0.05, about one in twenty is a false finding. The largest of many "
            "effects tend to be overstated. The last column also counts the evidence of linked "
            "connections: below 0.05, the connection lies in a subnetwork.",
            {"node_a": "Between", "node_b": "And", "status": "Found"}
            | tests
            | {"p_network": ("Corrected p, with its neighbours", p_value)},
        )
    if len(networks := answer.rows("wherenetworks")):
        yield listing(
            answer.results,
            "wherenetworks",
            networks.assign(direction=networks["direction"].map(answer.meaning)),
            f"Subnetworks: {answer.subject}",
            "A subnetwork is a set of linked connections that lean the same way. Together they "
            "can show an effect that is too weak to show in any one of them. Only those that pass "
            "the test are counted, so one can stand alone on the evidence of weaker neighbours. "
            "The corrected p is that of the clearest.",
            {
                "network": "Number",
                "direction": "Direction",
                "edges": "Connections",
                "nodes": "Regions",
                "hubs": "Regions with the most connections",
                "d_mean": ("Mean d", fixed),
                "p_network": ("Corrected p", p_value),
            },
        )
    yield listing(
        answer.results,
        "where",
        overview[overview["term"] == answer.asked["term"]],
        f"What is found with and without harmonization: {answer.subject}",
        "Every row allows for site. A method is not better for finding more.",
        {
            "method": ("Data", method_name),
            "nodes_fwe": "Regions",
            "edges_fwe": "Connections, tested alone",
            "edges_fdr": "Connections, by false discovery rate",
            "edges_network": "Connections in subnetworks",
        },
        folded=True,
    )


def _ranked(
    answer: Answer,
    source: str,
    rows: pd.DataFrame,
    most: int,
    what: str,
    caption: str,
    columns: dict,
) -> Listing:
    """Those that were found or, if they are few, the strongest few."""
    count = int(rows["found"].sum())
    top = rows.head(np.clip(count, _FEWEST_ROWS, most))
    top = top.assign(d=interval(top, "d"), rank=np.arange(len(top)) + 1)
    title = f"{what}, ranked" if count else f"{what} that came closest"
    columns = {"rank": "Rank", **columns}
    table = listing(answer.results, source, top, f"{title}: {answer.subject}", caption, columns)
    return replace(table, length=len(rows), folded=False)


def _for_brainnet(answer: Answer, name: str) -> Attachment:
    nodes, edges = answer.results.tables["nodes"], answer.connections
    has_places = "x" in nodes
    kept = nodes["x"].notna().to_numpy() if has_places else np.ones(len(nodes), bool)
    files = {}
    if has_places:
        regions = answer.regions[answer.regions["found"]].set_index("place")
        regions = regions.reindex(np.flatnonzero(kept))
        files[f"{name}.node"] = encode_node(
            nodes[COORDINATES].to_numpy()[kept],
            np.select([regions["z"] < 0, regions["z"] > 0], [2, 3], 1),
            1 + regions["z"].abs().fillna(0).to_numpy(),
            nodes["node"].where(nodes["node"].isin(answer.named["node"]), "")[kept],
        )
    for stem, column in ((name, "alone"), (f"{name}subnetworks", "in_network")):
        matrix, some = np.zeros((len(nodes), len(nodes))), edges[edges[column]]
        matrix[some["a"], some["b"]] = some["d"]
        if (matrix := (matrix + matrix.T)[np.ix_(kept, kept)]).any():
            files[f"{stem}.edge"] = encode_edge(matrix)
    return Attachment("For BrainNet Viewer", files)


GROUPS_SECTION = Section(
    "where",
    "Where groups differ",
    partial(_opening, True),
    [("where", partial(_items, True))],
    answers=True,
)
SCORES_SECTION = Section(
    "wherescores",
    "Where scores matter",
    partial(_opening, False),
    [("where", partial(_items, False))],
    answers=True,
)
