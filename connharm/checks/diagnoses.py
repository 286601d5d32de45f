"""Refusing to harmonize a disease effect away along with the sites that it is confounded with."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from connharm.checks.failure import Failure
from connharm.cohort import PERSON, SCAN, SESSION
from connharm.design.columns import level_text
from connharm.design.disclosure import without_rare_levels
from connharm.design.matrix import Design
from connharm.design.terms import is_diagnosis_like, parse_condition
from connharm.errors import itemized, quoted
from connharm.stats import SIGNIFICANCE

# People per site, and in all, for each level of each column.
PeopleBySite = dict[str, dict[str, list[float]]]
Totals = dict[str, dict[str, float]]

MOST_LEVELS = 20
TOLERATED_LOSS = 0.02
CONTROL = "control"

# These name a diagnosis in some studies, and a wave or a source in others.
_MAYBE_DIAGNOSIS = re.compile("(study|research|subject)?(cohort|phenotype|arm|class|category)")
_CONTROL = re.compile(
    "healthy.*|(normal|typical|(age)?matched)?controls?|ctrl|ctl|hc|hv|tdc|typicallydeveloping"
    "|neurotypical|unaffected"
)
_PATIENT = re.compile(
    "patients?|.+(disease|disorder|syndrome)|cases?|affected|asd|autism|adhd|[el]?mci|dementia"
    "|alzheimers?|parkinsons?|schizophrenia|scz|psychosis|bipolar|depression|mdd|epilepsy|stroke"
    "|tbi"
)
# These mean a control only in a column of diagnoses: CN is also a country.
_NONE = re.compile("0|no?|false|none|na|negative|(cognitively)?normal|cn|nc|con|td")


def _means(pattern: re.Pattern[str], level: object) -> bool:
    return bool(pattern.fullmatch(re.sub(r"[\W_]", "", level_text(level).casefold())))


def is_diagnosis(values: pd.Series, site: np.ndarray, is_added: bool = False) -> bool:
    """Whether a column tells patients from controls, by its name or by its values.

    A site that ``is_added`` has no others beside it to show what a doubtful column is.
    """
    name, levels = str(values.name), values.dropna().unique()
    if name in (PERSON, SESSION, SCAN) or not 0 < len(levels) <= MOST_LEVELS:
        return False
    if is_diagnosis_like(name):
        return True
    words = [level for level in levels if isinstance(level, str)]
    if any(_means(_CONTROL, word) or _means(_PATIENT, word) for word in words):
        return True
    has_disease = any(map(is_diagnosis_like, words))
    if _means(_MAYBE_DIAGNOSIS, name):
        return is_added or has_disease or values.groupby(site).nunique().max() > 1
    return has_disease and any(_means(_NONE, word) for word in words)


def people_by_site(
    scans: pd.DataFrame, design: Design, protected: Collection[str], is_added: bool = False
) -> PeopleBySite:
    """Count people by site in each diagnosis that is not protected."""
    counts: PeopleBySite = {}
    for column in scans:
        if column in protected or not is_diagnosis(scans[column], design.site, is_added):
            continue
        values = scans[column].astype(object)
        levels = values.map({value: _level(value) for value in values.dropna().unique()})
        # Tables often name the patients' diagnosis, and leave it blank for the controls.
        is_blank_site = levels.groupby(design.site).transform("count") == 0
        levels = levels.mask(is_blank_site | (levels.isna() & (levels.nunique() == 1)), CONTROL)
        counts[column] = {
            level: np.bincount(
                design.site, design.person_share * (levels == level), len(design.sites)
            ).tolist()
            for level in levels.dropna().unique()
        }
    return counts


def _level(value: object) -> str:
    """Sites have many words for a control, which are one group."""
    return CONTROL if _means(_CONTROL, value) or _means(_NONE, value) else level_text(value)


def controls_among(values: pd.Series) -> np.ndarray:
    """Mark the controls in a column of diagnoses. Beside a lone diagnosis, a blank is one."""
    codes, found = pd.factorize(values)
    is_control = [_level(value) == CONTROL for value in found]
    return np.array([*is_control, not any(is_control) and len(found) == 1])[codes]


def totals(counts: PeopleBySite) -> Totals:
    """The totals over sites, which a model keeps in order to check the sites added later."""
    return {
        column: without_rare_levels({level: sum(people) for level, people in levels.items()})
        for column, levels in counts.items()
    }


def with_fitted_people(counts: PeopleBySite, earlier: Totals, fit_on: str | None) -> PeopleBySite:
    """Add a model's fitted people as one more site.

    Where the model knows nothing of a column, its people count as controls. A bare code that
    ``fit_on`` chose is taken to be theirs.
    """
    joint: PeopleBySite = {}
    chosen = parse_condition(fit_on)[0] if fit_on else None
    for column, levels in counts.items():
        known: dict[str, float] = defaultdict(float)
        for level, people in earlier.get(column, {}).items():
            known[_level(level)] += people
        if not known:
            code = next(iter(levels))
            is_chosen_code = column == chosen and (len(code) == 1 or code.isdecimal())
            known[code if is_chosen_code else CONTROL] = sum(map(sum, levels.values()))
        nobody = [0.0] * len(next(iter(levels.values())))
        joint[column] = {
            level: [*levels.get(level, nobody), known.get(level, 0.0)]
            for level in [*levels, *known]
        }
    return joint


def check_balance(counts: PeopleBySite, terms: Sequence[str], is_added: bool) -> Iterator[Failure]:
    """Fail if site predicts a diagnosis, since that share of its effect would be removed."""
    losses = {column: _loss(np.array([*levels.values()])) for column, levels in counts.items()}
    if unbalanced := [column for column, loss in losses.items() if loss > TOLERATED_LOSS]:
        first = str(unbalanced[0])
        keep = "fit the model again with that column preserved" if is_added else "keep its effect"
        sites = "the new site and the model's people" if is_added else "sites"
        yield Failure(
            "diagnosis",
            itemized(
                f"These columns look like a diagnosis, differ between {sites} and are unprotected:",
                [
                    f"{column!r}: harmonizing would erase about {losses[column]:.0%} of its effect "
                    f"(its values: {quoted(_own_levels(counts[column], is_added), 6)})"
                    for column in unbalanced
                ],
            ),
            f"Learn from the controls alone (`fit_on={first + '=VALUE'!r}`), {keep} "
            f"(`preserve={[*terms, first]}`), or say that it is no diagnosis "
            f"(`ignore_columns={[first]}`).",
        )


def _own_levels(levels: dict[str, list[float]], is_added: bool) -> list[str]:
    return [level for level, people in levels.items() if any(people[: -1 if is_added else None])]


def _loss(table: np.ndarray) -> float:
    """The largest share of a level's variance that site explains, or 0 if chance explains it."""
    table = table[table.sum(axis=1) > 0][:, table.sum(axis=0) > 0]
    if min(table.shape) < 2:
        return 0.0
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    by_level = ((table - expected) ** 2 / expected).sum(axis=1)
    if chdtrc((len(table) - 1) * (table.shape[1] - 1), by_level.sum()) >= SIGNIFICANCE:
        return 0.0
    return float((by_level / (table.sum() - table.sum(axis=1))).max())
