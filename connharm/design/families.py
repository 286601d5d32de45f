"""Which scans are not independent: those of one person, and those of relatives."""

import numpy as np
import pandas as pd
from scipy import sparse

from connharm.design.columns import levels_of, people_of, require_columns

_NO_FAMILY = ("", "n/a")


def families_of(scans: pd.DataFrame, column: str | None) -> np.ndarray:
    """A code from 0 for each scan's family. Without a column, these are the codes of `people_of`.

    Someone with no id is a family of one, and an id on any of a person's scans holds for all.
    One id is one family, at whichever sites, and a person with two ids joins their families.
    Joining strangers only costs power, whereas parting relatives gives false findings.
    """
    person = people_of(scans)
    if column is None or not len(scans):
        return person
    # Imported late, since a participant job has no use for it.
    from scipy.sparse.csgraph import connected_components

    ids, people = family_ids(scans, column), person.max() + 1
    known, size = ids >= 0, people + ids.max() + 1
    links = sparse.coo_array((known[known], (person[known], people + ids[known])), (size, size))
    return pd.factorize(connected_components(links, directed=False)[1][person])[0]


def family_ids(scans: pd.DataFrame, column: str) -> np.ndarray:
    """A code for the id in each scan's own row, and -1 where that has none."""
    require_columns(scans.iloc[:0], [column])
    ids = scans[[column]]
    is_blank = ids[column].astype(str).str.strip().str.lower().isin(_NO_FAMILY)
    return levels_of(ids.mask(is_blank, axis=0), column)[0]
