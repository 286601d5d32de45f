"""Each method's headline figures, beside the unharmonized ones and the noise floor."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from connharm.results.criteria import noise_margins
from connharm.results.headline import FIGURES
from connharm.results.schema import SCHEMAS
from connharm.results.table import EVERYONE, IN_FIT, SAVED_MODEL, UNHARMONIZED, Frames
from connharm.stats import ratio


def summarise(tables: Frames, refit: bool, may_drop: bool = True) -> pd.DataFrame:
    """The table summary. A figure is the held-out one, wherever there is one.

    How much was kept is a figure only where a method ``may_drop`` edges.
    """
    sample = IN_FIT if refit else SAVED_MODEL
    parts = [part.assign(sample=sample) for part in _in_sample(tables, may_drop)]
    rows = pd.concat([tables.get("heldout", pd.DataFrame()), *parts], ignore_index=True)
    rows = rows.reindex(columns=["method", "figure", "sample", "value", "floor"])
    rows = rows.drop_duplicates(["method", "figure"]).dropna(subset="value")
    before = rows[rows["method"] == UNHARMONIZED].set_index("figure")
    margins, summary = noise_margins(tables), []
    for method in tables["models"]["method"]:
        own = rows[rows["method"] == method].set_index("figure")
        for name in own.index.intersection(before.index, sort=False):
            figure, old, new = FIGURES[name], before.loc[name], own.loc[name]
            # Not the method's own floor, which would give it credit for being noisy.
            effect, left = (row["value"] - old["floor"] for row in (old, new))
            is_clear = effect > margins.get(name, np.inf)
            summary.append(
                {
                    "method": method,
                    "figure": name,
                    "title": figure.title,
                    "role": figure.role,
                    "beside": next((other for other in figure.beside if other in own.index), None),
                    "sample": new["sample"],
                    "before": old["value"],
                    "after": new["value"],
                    "floor": new["floor"],
                    "share_left": np.maximum(left, 0) / effect if is_clear else np.nan,
                }
            )
    return pd.DataFrame(summary, columns=list(SCHEMAS["summary"].columns))


def _in_sample(tables: Frames, may_drop: bool) -> Iterator[pd.DataFrame]:
    if "edgetests" in tables:
        tests = tables["edgetests"]
        tests = tests[(tests["cohort"] == EVERYONE) & (tests["test"] == "kruskal")]
        yield _pooled("edges_differing", tests, tests["significant_q"], tests["edges"])
    if "age" in tables:
        age = tables["age"]
        age = age[(age["cohort"] == EVERYONE) & (age["scope"] == "within")]
        found = age["positive"] + age["negative"]
        yield _pooled("age_tpr", age, age["tpr"] * found, found)
    if "retest" in tables:
        rows = tables["retest"]
        yield _pooled("retest_id", rows, rows["identified"] * rows["people"], rows["people"])
    if "travellers" in tables:
        rows = tables["travellers"]
        weighted = rows["difference"] * rows["people"]
        yield _pooled("traveller_difference", rows, weighted, rows["people"])
    if not may_drop:
        return
    sites = tables["siteweights"]
    for figure, lost in (("weight_kept", "zeroed_weight_share"), ("edges_kept", "zeroed_share")):
        yield _pooled(figure, sites, (1 - sites[lost]) * sites["scans"], sites["scans"])


def _pooled(figure: str, rows: pd.DataFrame, part: pd.Series, whole: pd.Series) -> pd.DataFrame:
    part, whole = (values.groupby(rows["method"], sort=False).sum() for values in (part, whole))
    return pd.DataFrame({"value": ratio(part, whole), "figure": figure}).reset_index()
