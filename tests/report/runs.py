"""Reading a run's tables, and blowing them up to the largest size that the report must take."""

import json
import re
from html import unescape
from itertools import combinations
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd

from connharm.bids.derivatives import GroupStore
from connharm.catalogue import METHODS, desc_label
from connharm.evaluation.flagged_scans import MOST_ACROSS, MOST_CELLS, MOST_SCANS
from connharm.evaluation.study import BUDGETS
from connharm.graph import NEWLIN_MEASURES_RELATIVE
from connharm.report.group_page import GroupReport
from connharm.report.methods_text import MethodsText
from connharm.results.schema import SCHEMAS
from tests import commands

SITES = ("<script>alert(1)</script>", "$x$_\\frac", "北京 01")
LONG_SITES = [
    *(f"Massachusetts General Hospital, scanner {n} of the Martinos Center" for n in range(12)),
    *(f"Oxford_Centre_for_Functional_MRI_Prisma_{n}_with_64_channel_head_coil" for n in "ABCDEFGH"),
]


class Run(NamedTuple):
    record: dict
    tables: dict
    dictionaries: dict

    def only(self, *names):
        return self._replace(tables={name: self.tables[name] for name in names})

    def with_tables(self, **tables):
        return self._replace(tables=self.tables | tables)

    def with_settings(self, **settings):
        settings = self.record["settings"] | settings
        return self._replace(record=self.record | {"settings": settings})


def group_run(study, output, *options):
    """Run the group level without drawing its report, and read what the report is made from."""
    blank = GroupReport("", {}, MethodsText([], "", []))
    with patch("connharm.report.group_page.render_group", return_value=blank):
        commands.run(study, output, "group", *options)
    (store,) = GroupStore.finished(output)
    record = json.loads(store.record.read_text())
    read = {name: store.read_table(name) for name in record["tables"]}
    return Run(record, *({name: pair[part] for name, pair in read.items()} for part in (0, 1)))


def text_of(html):
    """What a reader sees."""
    body = re.sub(r"<(style|script)\b.*?</\1>|<[^>]+>", " ", html, flags=re.DOTALL)
    return " ".join(unescape(body).split())


def vae_results():
    """The VAE's tables with made-up values, which saves training one."""
    matched = {"sample": "held-out", "site_a": "A", "site_b": "B", "pairs": 77, "bootstraps": 5}
    sources = {"unharmonized": "none", "recomputed": "vae", "predicted": "vae"}
    rows = {
        "vaematched": [
            {**matched, "method": method, "source": source, "measure": measure}
            for source, method in sources.items()
            for measure in NEWLIN_MEASURES_RELATIVE
        ],
        "vaeheads": [{**matched, "figure": figure} for figure in ("sex_accuracy", "age_mae")],
        "vaenotes": [{"note": "Only two sites were matched."}],
    }
    return {
        name: pd.DataFrame(some).reindex(columns=list(SCHEMAS[name].columns), fill_value=0.25)
        for name, some in rows.items()
    }


def enlarged(run, scans=10_000, nodes=456, sites=20):
    """The run's tables for all methods and this cohort, filled with noise, which packs worst."""
    random, budget = np.random.default_rng(0), BUDGETS["full"]
    names = np.array(LONG_SITES[:sites])
    labels = np.array([f"17Networks_LH_Region_{number}" for number in range(nodes)])
    ids = [f"sub-NDARINV{number:08X}_ses-baseline" for number in random.permutation(scans)]
    ends = random.permutation(np.column_stack(np.triu_indices(nodes, 1)))
    kept = pd.DataFrame(labels[ends[: int(0.4 * len(ends))]], columns=["node_a", "node_b"])
    keys = {
        "method": pd.DataFrame({"method": ["none", *METHODS]}),
        "scan_id": pd.DataFrame(
            {"scan_id": ids, "participant_id": ids, "site": np.resize(names, scans)}
        ),
        "site_a": pd.DataFrame(combinations(names, 2), columns=["site_a", "site_b"]),
        "site": pd.DataFrame({"site": names}),
        "node_a": kept[: budget.edges],
        "node": pd.DataFrame({"node": labels}),
    }
    special = {
        "clinical": {"column": pd.DataFrame({"column": list("abcdef")})},
        # These edges fill every pixel of their figures, so more would only cost time.
        "sitemeans": {
            "site": keys["site"][: budget.mean_matrices(len(kept))],
            "node_a": kept[:12_000],
        },
        **{name: {"method": keys["method"][1:]} for name in ("summary", "findings")},
    }
    made_apart = ("graphnodes", "matchedpairs", "flaggedscans", "sweep")
    tables = {
        name: _repeated(rows, keys | special.get(name, {}), random)
        for name, rows in run.tables.items()
        if len(rows) and name not in made_apart and "model" not in name
    }
    tables |= _found_everywhere(tables, random) | _followed(tables, random)
    swept = run.tables["sweep"].query("consistency == 0.3 and method == 'hurdle'")
    tables["sweep"] = pd.concat(
        swept.assign(consistency=step / 10, column=column)
        for step in range(1, 9)
        for column in "abc"
    )
    tables["flaggedscans"] = _flagged(tables, nodes, random)
    tables["matchedeffects"]["pairs"] = scans // sites
    pairs = {"scan_a": ids[0::sites], "scan_b": ids[1::sites]}
    tables["matchedpairs"] = pd.DataFrame({"site_a": names[0], "site_b": names[1], **pairs})
    models = {f"model{desc_label(method)}": "modelhurdle" for method in METHODS}
    tables |= {name: _repeated(run.tables[like], keys, random) for name, like in models.items()}
    record = run.record | {"scans": scans, "nodes": nodes, "methods": list(METHODS)}
    record["method_settings"] = {"vae": {"preset": "compact", "learning": "joint"}}
    meanings = run.dictionaries | {name: run.dictionaries[like] for name, like in models.items()}
    return Run(record, tables | vae_results(), meanings)


def _followed(tables, random):
    """Everyone has three scans, and half of them change scanner."""
    scans = tables["scans"]
    person, visit = np.divmod(scans.groupby("method").cumcount(), 3)
    rows = scans[["method", "scan_id", "site"]].assign(
        participant_id=person,
        time=visit * random.uniform(0.8, 1.2, len(scans)),
        unit="year",
        changed_site=person % 2 == 0,
        group=person % 3,
        **dict(
            zip(
                ("total_weight", "density", "global_efficiency"),
                random.random((3, len(scans))),
                strict=True,
            )
        ),
    )
    moves = tables["covariance"].query("cohort == 'all'")[["method", "site_a", "site_b"]]
    moves = moves.assign(measure="density", scale="log ratio")
    changes = moves.reindex(columns=list(SCHEMAS["changes"].columns), fill_value=0.25)
    return {"trajectories": rows, "changes": changes}


def _flagged(tables, nodes, random):
    """As many pictures as a run makes, of the first scans, which become outliers."""
    pooled = -(-nodes // MOST_ACROSS)
    across, scans = -(-nodes // pooled), tables["scans"]
    chosen = scans["scan_id"][: min(MOST_SCANS, MOST_CELLS // across**2)]
    scans["outlier"] = pd.Series("density", scans.index).where(scans["scan_id"].isin(chosen))
    cells = pd.DataFrame(np.transpose(np.triu_indices(across)), columns=["row", "column"])
    cells = chosen.to_frame().merge(cells, how="cross")
    weight, typical = random.lognormal(size=(2, len(cells)))
    return cells.assign(pooled=pooled, weight=weight, typical=typical)


def _found_everywhere(tables, random):
    """A contrast and six scores, each with thousands of findings, on nodes with coordinates."""
    places = random.normal(0, 30, (3, len(tables["nodes"])))
    found = {"nodes": tables["nodes"].assign(x=places[0], y=places[1], z=places[2])}
    for name in ("where", "whereedges", "wherenodes"):
        rows = tables[name].query("method == 'hurdle'")
        rows = pd.concat([rows.assign(term=term) for term in ["group=a,b", *"abcdef"]])
        if name == "where":
            found[name] = rows.assign(case=rows["case"].where(rows["term"] == "group=a,b"))
            found[name] = found[name].drop_duplicates("term")
        else:
            found[name] = rows.assign(p_fwe=random.uniform(0, 0.07, len(rows)))
    return found


def _repeated(rows, keys, random):
    """Repeat the rows of one method, site, scan or edge for each of the new ones."""
    pattern, frames = rows, []
    for key, frame in keys.items():
        if key in pattern and pattern[key].notna().any():
            pattern = pattern[pattern[key] == pattern[key].dropna().iloc[-1]]
            shared = [name for name in frame if name in pattern]
            if key in ("site_a", "node_a"):
                pattern = pattern[pattern[shared[1]] == pattern[shared[1]].iloc[-1]]
            pattern = pattern.drop(columns=shared)
            frames.append(frame[shared])
    for frame in reversed(frames):
        pattern = frame.merge(pattern, how="cross")
    for name in rows.select_dtypes(float).columns.difference(["consistency", "chance"]):
        values = random.choice(rows[name], len(pattern))
        pattern[name] = values * random.uniform(0.8, 1, len(pattern))
    if "cohort" in pattern and "site" in pattern:
        matched = pattern["site"].isin(keys["site"]["site"][:2])
        pattern = pattern[(pattern["cohort"] == "all") | matched]
    return pattern
