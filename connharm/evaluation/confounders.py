"""Columns that the model was not told of: those that go with site, and those that divide one."""

import re
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd
from scipy import special

from connharm.catalogue import SITE_JOINER
from connharm.checks.diagnoses import MOST_LEVELS, is_diagnosis
from connharm.cohort import PERSON, SCAN, SESSION
from connharm.design.columns import level_text
from connharm.design.demographics import AGE, demographic_of
from connharm.design.pairing import FEWEST_PEOPLE
from connharm.evaluation.splits import Sample
from connharm.evaluation.study import Rows, Study
from connharm.stats import anova, indicators

_ACQUISITION = re.compile(
    "scanner|machine|magnet|manufacturer|vendor|serial|device|coil|software|protocol|sequence"
    "|fieldstrength|tesla|upgrade|pipeline|batch|^(source)?(study|dataset|project)(id|name)?$"
)


def describe_other_columns(study: Study, described: Collection[str], totals: np.ndarray) -> Rows:
    """Look at every column but the ``described`` ones. ``totals`` are the scans' weights."""
    scans, sample, site = study.cohort.scans, study.sample, study.first_model.site_column
    once = sample.one_scan_each(np.ones(len(sample), dtype=bool))
    others: list[dict] = []
    splits: list[dict] = []
    for column in scans.columns.difference(
        [PERSON, SESSION, SCAN, site, *site.split(SITE_JOINER), study.family_column, *described],
        sort=False,
    ):
        values, levels = scans[column], scans[column].nunique()
        is_number = pd.api.types.is_numeric_dtype(values)
        if 1 < levels <= MOST_LEVELS and not (
            demographic_of(column) or is_diagnosis(values, sample.site)
        ):
            splits += _divisions(values, sample, totals)
        if not is_number and levels > min(MOST_LEVELS, once.sum() / FEWEST_PEOPLE):
            continue
        if is_safe_within_people(study, column):
            continue
        known = once & values.notna().to_numpy()
        values, sites = values[known], sample.site[known]
        if values.nunique() > 1 and len(set(sites)) > 1:
            found = association(values.to_numpy(float if is_number else str), sample[known])
            varies = values.groupby(sites).nunique().max() > 1
            others.append({"column": column, **found, "varies_within_sites": varies})
    tables = {"othercolumns": others, "dividedsites": splits}
    return [(name, pd.DataFrame(rows)) for name, rows in tables.items() if rows]


def is_safe_within_people(study: Study, column: str) -> bool:
    """Whether people are their own controls, and keep their value of the column or only age."""
    if not study.first_model.absorbs_people:
        return False
    values = study.cohort.scans[column].groupby(study.sample.person)
    return demographic_of(column) == AGE or values.nunique().max() <= 1


def association(values: np.ndarray, sample: Sample) -> dict[str, object]:
    """How far site predicts a quantity, given as floats, or a category, at a given time.

    A scanner of later visits sees older people, but the fit keeps change over time apart.
    """
    site, timing = sample.site, sample.timing
    if values.dtype == float:
        test = anova(values[:, None], site, timing)
        kind, share, p = "number", test.share[0], test.p[0]
    else:
        levels = indicators(values)
        shares = np.nan_to_num(anova(levels, site, timing).share)
        # Pearson's statistic is this weighted sum of the levels' explained shares.
        statistic = len(site) * (shares * (1 - levels.mean(axis=0))).sum()
        freedom = (len(shares) - 1) * (len(set(site)) - 1)
        kind, share, p = "category", shares.max(), special.chdtrc(freedom, statistic)
    return {"kind": kind, "people": len(site), "share_explained": share, "p": p}


def _divisions(values: pd.Series, sample: Sample, totals: np.ndarray) -> Iterator[dict]:
    """A row for each site that this column cuts into parts that could be sites themselves."""
    usable = sample.eligible & (totals > 0) & values.notna().to_numpy()
    logs = pd.Series(np.log(totals[usable]))
    keys = sample.site[usable], values[usable].to_numpy(object), sample.family[usable]
    for site, people in logs.groupby(list(keys), sort=False).mean().groupby(level=0):
        people = people[people.groupby(level=1).transform("size") >= FEWEST_PEOPLE]
        parts = people.groupby(level=1, sort=False)
        if parts.ngroups > 1:
            medians = parts.median()
            yield {
                "column": values.name,
                "site": sample.sites[site],
                "names_acquisition": bool(
                    _ACQUISITION.search(re.sub(r"[\W_]", "", str(values.name).casefold()))
                ),
                "strongest": level_text(medians.idxmax()),
                "weakest": level_text(medians.idxmin()),
                "factor": np.exp(np.ptp(medians)),
                "p": anova(people.to_numpy()[:, None], parts.ngroup().to_numpy()).p[0],
            }
