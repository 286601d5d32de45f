"""Refusing to harmonize a disease effect away along with the sites that it is confounded with."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from connharm.design.columns import level_text
from connharm.design.disclosure import without_rare_levels
from connharm.design.matrix import Design
from connharm.design.terms import DEFAULT_TERMS, is_diagnosis_like
from connharm.errors import DataError, itemized
from connharm.stats import SIGNIFICANCE

# People per site, for each level of each column.
PeopleBySite = dict[str, dict[str, list[float]]]

MOST_LEVELS = 20
TOLERATED_LOSS = 0.02


def people_by_site(scans: pd.DataFrame, design: Design, protected: Collection[str]) -> PeopleBySite:
    """Count people by site in each diagnosis-like column that is not protected."""
    counts: PeopleBySite = {}
    for column in scans:
        if column in protected or not is_diagnosis_like(str(column)):
            continue
        codes, values = pd.factorize(scans[column].array)
        if len(values) == 1 and (codes < 0).any():
            # Tables often name the patients' diagnosis, and leave the controls' blank.
            codes, values = np.abs(codes), [*values, "n/a"]
        if 0 < len(values) <= MOST_LEVELS:
            counts[column] = {
                level_text(value): np.bincount(
                    design.site, design.person_share * (codes == code), len(design.sites)
                ).tolist()
                for code, value in enumerate(values)
            }
    return counts


def totals(counts: PeopleBySite) -> dict[str, dict[str, float]]:
    """The totals over sites, which a model keeps in order to check the sites added later."""
    return {
        column: without_rare_levels({level: sum(people) for level, people in levels.items()})
        for column, levels in counts.items()
    }


def with_fitted_people(counts: PeopleBySite, earlier: dict[str, dict[str, float]]) -> PeopleBySite:
    """Add a model's fitted people as one more site.

    Where the model knows nothing of a column, its people count as of the commonest level.
    """
    joint: PeopleBySite = {}
    for column, levels in counts.items():
        own = {level: sum(people) for level, people in sorted(levels.items())}
        known = earlier.get(column) or {max(own, key=own.__getitem__): sum(own.values())}
        nobody = [0.0] * len(next(iter(levels.values())))
        joint[column] = {
            level: [*levels.get(level, nobody), known.get(level, 0.0)] for level in levels | known
        }
    return joint


def require_balance(counts: PeopleBySite) -> None:
    """Stop if site predicts a diagnosis, since that share of its effect would be removed."""
    losses = {column: _loss(np.array([*levels.values()])) for column, levels in counts.items()}
    unbalanced = [column for column, loss in losses.items() if loss > TOLERATED_LOSS]
    if unbalanced:
        first = str(unbalanced[0])
        raise DataError(
            itemized(
                "These columns look like a diagnosis, differ between sites and are unprotected:",
                [
                    f"{column!r}: harmonizing would erase about {losses[column]:.0%} of its effect"
                    for column in unbalanced
                ],
                f"Learn from the controls alone (`fit_on={first + '=VALUE'!r}`), keep its effect "
                f"(`preserve={[*DEFAULT_TERMS, first]}`), or go on regardless "
                f"(`ignore_columns={[first]}`).",
            )
        )


def _loss(table: np.ndarray) -> float:
    """The largest share of a level's variance that site explains, or 0 if chance explains it."""
    table = table[:, table.sum(axis=0) > 0]
    if min(table.shape) < 2:
        return 0.0
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    by_level = ((table - expected) ** 2 / expected).sum(axis=1)
    if chdtrc((len(table) - 1) * (table.shape[1] - 1), by_level.sum()) >= SIGNIFICANCE:
        return 0.0
    return float((by_level / (table.sum() - table.sum(axis=1))).max())
