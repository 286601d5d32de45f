"""Each person's course over time, and whether a change of scanner bends it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from connharm.checks.sites import are_taken_for_travellers
from connharm.cohort import PERSON, SCAN
from connharm.design.columns import level_text
from connharm.design.pairing import FEWEST_PEOPLE
from connharm.design.visits import follow_up
from connharm.evaluation.clustered import fit_term, interval
from connharm.evaluation.splits import Sample
from connharm.evaluation.study import Rows, Study, labelled, skipped
from connharm.results.schema import TRAJECTORY_MEASURES
from connharm.results.table import DIFFERENCE, LOG_RATIO
from connharm.stats import with_q_values

CHECK = "change over time"


def check_trajectories(
    study: Study, tables: Mapping[str, pd.DataFrame], group_column: str | None
) -> Rows:
    """The tables ``trajectories`` and ``changes``, from ``scans`` and, if any, ``graphscans``."""
    sample, scans = study.sample, study.cohort.scans
    if sample.unit is None:
        text = "Nothing says that time passed between a person's sessions, so they are retests."
        remedy = "Give each session's age, or its date as acq_time."
        has_sessions = pd.Series(sample.session).groupby(sample.person).nunique().max() > 1
        return skipped(CHECK, text, remedy) if has_sessions else []
    followed = sample[
        pd.Series(sample.time).groupby(sample.person).transform("nunique").gt(1).to_numpy()
    ]
    ends = _ends(followed)
    about = (
        scans[[SCAN, PERSON]]
        .iloc[followed.row]
        .assign(
            site=followed.site_names,
            time=followed.time,
            unit=sample.unit,
            changed_site=np.isin(followed.person, ends.index[ends["switched"]]),
        )
    )
    if group_column is not None:
        about["group"] = scans[group_column].iloc[followed.row].map(level_text, na_action="ignore")
    usable = followed[followed.eligible]
    results = []
    for method in study.methods:
        measures = _measures(tables, method, sample)
        rows = about.join(measures, on=SCAN)
        changes = list(_changes(measures.loc[usable.scan], usable)) if len(usable) else []
        found = [("changes", with_q_values(pd.DataFrame(changes)))] if changes else []
        results += labelled([("trajectories", rows), *found], method=method)
    if ends["switched"].any() and not changes:
        text = (
            f"Comparing those who changed site with those who stayed takes {FEWEST_PEOPLE} of each."
        )
        results += skipped(CHECK, text)
    return results


def has_presumed_travellers(study: Study) -> bool:
    """Whether this run's fit presumed that a change of scanner at one visit was travel."""
    model, rows = study.first_model, study.sample.eligible
    times = follow_up(study.cohort.scans, model.coding_.columns) if study.refit else None
    design = replace(study.design[rows], absorbs_people=model.absorbs_people)
    return times is not None and are_taken_for_travellers(design, times.of(rows))


def _measures(tables: Mapping[str, pd.DataFrame], method: str, sample: Sample) -> pd.DataFrame:
    """A few whole-brain measures by scan. Only an amount's density is a method's doing."""
    wanted = [name for name in TRAJECTORY_MEASURES if name != "density" or sample.kind.is_amount]
    parts = [
        rows[rows["method"] == method].set_index(SCAN).filter(wanted)
        for name in ("scans", "graphscans")
        if (rows := tables.get(name)) is not None
    ]
    measures = pd.concat(parts, axis=1)
    return measures.loc[:, ~measures.columns.duplicated()]


def _ends(sample: Sample) -> pd.DataFrame:
    """By person, the positions of their first scan and of their last, at another site if any.

    Someone with no later scan has no row.
    """
    rows = pd.DataFrame({"person": sample.person, "site": sample.site, "time": sample.time})
    rows = rows.sort_values("time", kind="stable").reset_index(names="position")
    first = rows.groupby("person").transform("first")
    rows = rows.assign(first=first["position"], switched=rows["site"] != first["site"])
    later = rows[rows["time"] > first["time"]].sort_values("switched", kind="stable")
    return later.groupby("person").last().rename(columns={"position": "last"})


def _changes(measures: pd.DataFrame, sample: Sample) -> Iterator[dict]:
    """For each measure and each move between two sites, the movers' change against the stayers'."""
    for name, column in measures.items():
        values = column.to_numpy(float)
        if not sample.kind.is_signed:
            values = np.log(np.where(values > 0, values, np.nan))
        known, values = sample[np.isfinite(values)], values[np.isfinite(values)]
        ends = _ends(known)
        first, last = ends["first"].to_numpy(), ends["last"].to_numpy()
        start, end, change = known[first], known[last], values[last] - values[first]
        stayed = start.site == end.site
        for a, b in np.unique(np.column_stack([start.site, end.site])[~stayed], axis=0):
            moved, peers = (start.site == a) & (end.site == b), stayed & (start.site == a)
            # Where a whole site was upgraded, only other sites can tell what change to expect.
            peers = peers if peers.sum() >= FEWEST_PEOPLE else stayed
            if min(moved.sum(), peers.sum()) >= FEWEST_PEOPLE:
                both = moved | peers
                yield {
                    "measure": name,
                    "scale": DIFFERENCE if sample.kind.is_signed else LOG_RATIO,
                    "site_a": sample.sites[a],
                    "site_b": sample.sites[b],
                    **_compared(change[both], moved[both], start[both], end[both]),
                }


def _compared(change: np.ndarray, moved: np.ndarray, start: Sample, end: Sample) -> dict:
    elapsed = end.time - start.time
    row: dict = {}
    for name, own in (("switched", moved), ("stayed", ~moved)):
        means = {f"{name}_time": elapsed[own].mean(), f"{name}_change": change[own].mean()}
        row |= {name: own.sum(), **means}
    # Who changed scanner may be older, or more often a patient, and so truly change faster.
    rates = np.column_stack([np.ones(len(start)), start.covariates]) * elapsed[:, None]
    fit = fit_term(change[:, None], 1.0 * moved, rates, start.person, start.family)
    if fit is None:
        return row
    return row | interval("departure", fit.estimate[0], fit.error[0], fit.freedom) | {"p": fit.p[0]}
