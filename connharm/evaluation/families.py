"""What the family column says of the cohort, and whether it can be one."""

import numpy as np
import pandas as pd

from connharm.design.families import families_of, family_ids
from connharm.design.pairing import FEWEST_PEOPLE
from connharm.errors import DataError
from connharm.evaluation.study import Rows, Study
from connharm.wording import counted

FEWEST_FAMILIES = 2 * FEWEST_PEOPLE


def check_families(scans: pd.DataFrame, column: str | None, site_column: str) -> None:
    """Stop if the column leaves nobody to compare a family with."""
    if column is None:
        return
    family = pd.Series(families_of(scans, column))
    if family.groupby(scans[site_column].to_numpy(), sort=False).nunique().max() == 1:
        problem = "makes one family of each site, so nobody could be held out"
    elif (count := family.nunique()) < FEWEST_FAMILIES:
        problem = f"makes {counted(count, 'family', 'families')}, and {FEWEST_FAMILIES} are needed"
    else:
        return
    raise DataError(
        f"`family_column` {column!r} {problem}. Name a column whose value only relatives share, "
        "with n/a for people without any, or leave it out."
    )


def describe_families(study: Study) -> Rows:
    """The table ``families``, if a column names them."""
    if study.family_column is None:
        return []
    sample, ids = study.sample, family_ids(study.cohort.scans, study.family_column)
    people = sample[np.unique(sample.person, return_index=True)[1]]
    sizes = np.sort(np.bincount(people.family))[::-1]
    ids_each = pd.Series(ids[ids >= 0]).groupby(sample.person[ids >= 0]).nunique()
    per_site = sample.by_family.people_per_site
    with_relatives = per_site[per_site < sample.people_per_site]
    row = {
        "column": study.family_column,
        "people": len(people),
        "families": len(sizes),
        "with_relatives": (sizes > 1).sum(),
        "largest": sizes[0],
        "second_largest": sizes[1],
        "fewest_at_a_site": with_relatives.min() if len(with_relatives) else np.nan,
        "across_sites": (pd.Series(people.site).groupby(people.family).nunique() > 1).sum(),
        "in_two_families": (ids_each > 1).sum(),
    }
    return [("families", pd.DataFrame([row]))]
