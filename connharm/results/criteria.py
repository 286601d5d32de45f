"""Every limit by which a result is judged, and what they make of each method's figures.

The findings and the verdict both put one ``Outcome`` into words, and so cannot disagree.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from connharm.results.table import LOG_RATIO, UNHARMONIZED, Frames, records
from connharm.stats import CHANCE, SIGNIFICANCE, false_discovery_rates


class Limits(NamedTuple):
    """Where a quantity becomes worth a mention, and where it becomes a warning."""

    mention: float
    warning: float


# The cohort. People at a site count downwards.
SMALL_SITE = Limits(30, 15)
# The share of a covariate's variance that site explains, and the p-value below which it counts.
CONFOUNDED, CONFOUNDED_P = Limits(0.1, 0.3), SIGNIFICANCE / 5
# The factor between two parts of a site that counts: where their column names a scanner or the
# like, and where it is any of the many others, which need a smaller p-value too.
DIVIDED_BY_SCANNER, DIVIDED, DIVIDED_P = 1.1, 1.5, SIGNIFICANCE / 50
# A family id probably stands for "none" if it has this many people, and this many times the next.
LARGE_FAMILY, FAR_LARGER = 10, 5
# Ids are probably reused between sites if this share of the families with relatives span sites.
ACROSS_SITES = 0.5
# The rest of the cohort's faults are always mentioned. These make them warnings: the share of a
# site's scans in which a region is empty, the share of the kept edges that are too rare at a site,
# and the distance beyond a covariate's fitted range, in widths of that range.
OFTEN_EMPTY = 0.1
MANY_THIN_EDGES = 0.1
FAR_OUTSIDE = 0.25

# What a method changes: shares of a site's connections and of its weight, and weights per scan.
ZEROED_EDGES = Limits(0.05, 0.25)
MUCH_ZEROED_WEIGHT = 0.05
OFTEN_INFLATED = 0.1

# What makes a site effect moderate, and large: the AUC itself, and Cohen's marks above the floor.
EFFECT_SIZES = {"site_auc": (0.7, 0.9), "edge_eta2": (0.06, 0.14), "graph_f": (0.25, 0.4)}
# The share of a clear site effect that a method leaves.
SHARE_LEFT = Limits(0.1, 0.5)
# The AUC at which one site is a warning, however low the mean over sites.
RECOGNISABLE = 0.85

# The fall in each preservation figure. Age associations come and go with any small change, so
# only the loss of most of them counts.
BIOLOGY_LOST = {
    "retest_id": Limits(0.05, 0.1),
    "sex_auc": Limits(0.05, 0.1),
    "age_r": Limits(0.075, 0.15),
    "order_kept": Limits(0.1, 0.2),
    "age_tpr": Limits(0.5, 0.5),
}
# Below these both before and after, a prediction fails anyway, and so shows nothing. In a small
# cohort, chance reaches further.
PREDICTABLE = {"sex_auc": 0.6, "age_r": 0.2}
# The standard errors by which a figure must beat chance to be clear, and those by which a
# prediction must fall. They are fewer, since before and after share their people.
CLEARLY, FALLEN = 3, 2
# How far the share of a planted effect that comes back may be from 1.
PLANTED_OFF = Limits(0.15, 0.2)
# A change of scanner that bends people's course by more than chance is a warning from this share
# of the change in those who stayed.
CHANGE_DISTORTED = 0.1
# And the least departure that counts, where it is relative: density hardly changes in anyone.
DEPARTURE = Limits(0.001, 0.01)
# The lead in a preservation figure for which a method that did not win is named.
KEPT_CLEARLY_MORE = 0.05


@dataclass(frozen=True)
class Outcome:
    """What one method did, judged from the tables ``summary`` and ``heldoutsites``.

    Attributes
    ----------
    figures
        Its rows of the summary, by figure.
    margins
        The noise margin of each removal figure that was tested on held-out people.
    site_aucs
        How well each site is told from the others afterwards.
    chance
        What each figure is for the unharmonized data with shuffled sites. A method's own would
        give it credit for being noisy.
    errors
        The standard error of each prediction.
    planted
        Its rows of that table, the farthest from whole first.
    """

    method: str
    figures: Mapping[str, Mapping[str, Any]]
    margins: Mapping[str, float]
    site_aucs: Mapping[str, float]
    chance: Mapping[str, float]
    errors: Mapping[str, float]
    planted: Sequence[Mapping[str, Any]]

    @classmethod
    def of(cls, tables: Frames, method: str) -> Outcome:
        figures = {row["figure"]: row for row in records(tables, "summary", method=method)}
        margins = {name: gap for name, gap in noise_margins(tables).items() if name in figures}
        sites = records(tables, "heldoutsites", method=method) if "site_auc" in margins else []
        planted = sorted(records(tables, "planted", method=method), key=_how_far_off, reverse=True)
        aucs = {row["site"]: row["site_auc"] for row in sites}
        raw = records(tables, "heldout", method=UNHARMONIZED)
        chance = {row["figure"]: row["floor"] for row in raw}
        return cls(method, figures, margins, aucs, chance, _prediction_errors(raw), planted)

    def effects_off(self, limit: float) -> list[Mapping[str, Any]]:
        """The planted effects that came back too weak or too strong by more than this."""
        return [row for row in self.planted if _how_far_off(row) > limit]

    @property
    def harms_biology(self) -> bool:
        return bool(self.biology_lost or self.effects_off(PLANTED_OFF.warning))

    @property
    def shares_left(self) -> dict[str, float]:
        """The share that is left of each site effect that was clear to begin with."""
        shares = {name: self.figures[name]["share_left"] for name in self.margins}
        return {name: share for name, share in shares.items() if not np.isnan(share)}

    @property
    def worse(self) -> list[str]:
        """The removal figures that rose by more than chance."""
        return [name for name, margin in self.margins.items() if self._rise(name) > margin]

    @property
    def only_adds_differences(self) -> bool:
        """Whether some removal figure clearly rose, and none clearly fell."""
        fell = (-self._rise(name) > margin for name, margin in self.margins.items())
        return bool(self.worse) and not any(fell)

    def size_before(self, names: Iterable[str]) -> int:
        """The largest site effect of the input on these figures: 0 is small, and 2 large."""
        sizes = [0]
        for name in EFFECT_SIZES.keys() & names:
            effect = self.figures[name]["before"] - (name != "site_auc") * self.chance[name]
            sizes.append(sum(effect >= mark for mark in EFFECT_SIZES[name]))
        return max(sizes)

    @property
    def had_nothing_to_remove(self) -> bool:
        """Whether the sites hardly differed. Among few people, even a large effect is not clear."""
        return bool(self.margins) and not self.shares_left and not self.size_before(self.margins)

    @property
    def left(self) -> list[str]:
        """The other removal figures that are beyond noise, or of which a fair share is left."""
        shares = self.shares_left
        return [
            name
            for name in self.margins
            if name not in self.worse
            and (self.is_beyond_noise(name) or shares.get(name, 0) >= SHARE_LEFT.mention)
        ]

    @property
    def recognisable(self) -> dict[str, float]:
        """The AUC of each site that is still easy to tell, highest first."""
        ranked = pd.Series(self.site_aucs, dtype=float).sort_values(ascending=False, kind="stable")
        return ranked[ranked >= RECOGNISABLE].to_dict()

    @property
    def sites_still_differ(self) -> bool:
        """Whether what is left is a warning. An effect that was not clear before counts whole."""
        shares = (self.shares_left.get(name, 1) for name in self.left)
        return bool(self.recognisable) or any(share >= SHARE_LEFT.warning for share in shares)

    @property
    def marks_sites(self) -> bool:
        """Whether the method makes even shuffled sites detectable."""
        return "site_auc" in self.margins and self.tells_site(self.figures["site_auc"]["floor"])

    def tells_site(self, auc: float) -> bool:
        return auc > CHANCE + self.margins["site_auc"]

    def is_beyond_noise(self, name: str) -> bool:
        """Whether a removal figure is clearly above what this method gives on shuffled sites."""
        row = self.figures[name]
        if name == "site_auc":
            # What a forest learns from one half and finds in the other is no sampling noise.
            return self.tells_site(row["after"])
        # The forest inside the held-out half also learns the fit's noise.
        return name != "held_auc" and row["after"] - row["floor"] > self.margins[name]

    @property
    def biology_checks(self) -> list[str]:
        """The preservation figures that could show a loss."""
        checks = [
            name
            for name, row in self.figures.items()
            if name in BIOLOGY_LOST
            and max(row["before"], row["after"]) >= self._least_to_work(name)
        ]
        # Where age cannot be predicted, its associations are mostly chance.
        return [name for name in checks if name != "age_tpr" or "age_r" in checks]

    @property
    def biology_lost(self) -> list[str]:
        return [
            name
            for name in self.biology_checks
            if -self._rise(name)
            > max(BIOLOGY_LOST[name].warning, FALLEN * self.errors.get(name, 0))
        ]

    @property
    def biology_lower(self) -> list[str]:
        return [n for n in self.biology_checks if -self._rise(n) > BIOLOGY_LOST[n].mention]

    @property
    def predicts_better(self) -> bool:
        """Whether age or sex became noticeably easier to predict."""
        predictions = (name for name in self.biology_checks if name in PREDICTABLE)
        return any(self._rise(name) > BIOLOGY_LOST[name].mention for name in predictions)

    def _least_to_work(self, name: str) -> float:
        if name not in PREDICTABLE:
            return -np.inf
        by_chance = CHANCE * (name == "sex_auc") + CLEARLY * self.errors.get(name, 0)
        return max(PREDICTABLE[name], by_chance)

    def _rise(self, name: str) -> float:
        return self.figures[name]["after"] - self.figures[name]["before"]


def _prediction_errors(held_out: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """The standard error of each prediction among this many people, of whom a fold scores half."""
    variances = {"sex_auc": 1 / 3, "age_r": 1}
    return {
        row["figure"]: np.sqrt(variances[row["figure"]] / (2 * row["people"]))
        for row in held_out
        if row["figure"] in variances
    }


def _how_far_off(planted: Mapping[str, Any]) -> float:
    return abs(planted["recovered"] - 1)


def departures(tables: Frames, method: str) -> list[dict[str, Any]]:
    """The method's rows of the table changes that are beyond chance, the gravest first.

    Each measure is judged over its own moves, so that the others cannot hide it.
    """
    rows = records(tables, "changes", method=method)
    tests = pd.DataFrame(rows, columns=["measure", "p"]).groupby("measure")["p"]
    rates = tests.transform(lambda p: false_discovery_rates(p.to_numpy(float)))
    rows = [row for row, q in zip(rows, rates, strict=True) if min(q, row["q"]) < SIGNIFICANCE]
    rows = [row for row in rows if _reaches(row, DEPARTURE.mention)]
    return sorted(rows, key=lambda row: (not is_distorted(row), row["p"]))


def is_distorted(departure: Mapping[str, Any]) -> bool:
    """Whether it is large, and beyond chance among all measures."""
    is_large = abs(departure["departure"]) >= CHANGE_DISTORTED * abs(departure["stayed_change"])
    return is_large and _reaches(departure, DEPARTURE.warning) and departure["q"] < SIGNIFICANCE


def _reaches(row: Mapping[str, Any], least: float) -> bool:
    return row["scale"] != LOG_RATIO or abs(row["departure"]) >= least


def confounded_covariates(tables: Frames, table: str = "confounding") -> list[dict[str, Any]]:
    """The rows of that table, or of othercolumns, that are worth a mention."""
    return [
        row
        for row in records(tables, table)
        if row["share_explained"] >= CONFOUNDED.mention and row["p"] < CONFOUNDED_P
    ]


def noise_margins(tables: Frames) -> dict[str, float]:
    """The least difference in each held-out removal figure that is more than chance.

    Each is about three standard errors where sites do not differ, and never trivially small.
    """
    if not all(len(tables.get(name, ())) for name in ("sites", "heldout", "heldoutsites")):
        return {}
    sites = tables["sites"]
    people = tables["heldout"]["people"].mean()
    if "participant_id" in tables.get("scans", ()):
        # A traveller is scored at each of their sites.
        people *= sites["people"].sum() / tables["scans"]["participant_id"].nunique()
    scored = sites["fitted_people"][sites["site"].isin(tables["heldoutsites"]["site"])].to_numpy()
    held = np.minimum(scored / 2, np.maximum(people / len(scored), people * scored / scored.sum()))
    for row in records(tables, "families"):
        held = held * row["families"] / row["people"]
    count, total = len(held), held.sum()
    variances = (1 / held + 1 / (total - held)) / 12
    auc = max(0.05, CLEARLY * np.sqrt(variances.mean() / (count - 1)))
    return {
        "site_auc": auc,
        "held_auc": auc,
        "edge_eta2": max(0.005, np.sqrt(2 * (count - 1)) / total),
        "graph_f": max(0.05, 2 / np.sqrt(total)),
    }
