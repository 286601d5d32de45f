"""Covariates that were entered in another way at one site, or for one person."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from connharm.checks.failure import Failure
from connharm.design.columns import level_text, scan_name
from connharm.design.demographics import AGE, PER_YEAR, SEX, demographic_of, unit_of
from connharm.design.matrix import Design
from connharm.errors import itemized, quoted
from connharm.wording import number

# In years. Corrected for a premature birth, an age can be a little under zero.
YOUNGEST, OLDEST = -1, 115
# No site has a tenth of its people over this age, but children's ages in months do.
CENTENARIAN = 100
MISSING_CODES = (-9999, -999, -99, -9, -1, 99, 999, 9999)
SEX_WORDS = {"F", "M", "O"}


def check_covariates(
    scans: pd.DataFrame,
    design: Design,
    columns: Collection[str],
    fitted: Mapping[str, Sequence[float]],
    sexes: Sequence[str],
) -> Iterator[Failure]:
    """Check the preserved ``columns``, against a model's ``fitted`` ranges and ``sexes`` if any."""
    for column in (name for name in columns if name in scans):
        if demographic_of(column) == SEX:
            yield from _check_sex(scans[column], design, sexes)
        if not isinstance(scans[column].dtype, pd.CategoricalDtype):
            values = np.asarray(pd.to_numeric(scans[column], errors="coerce"), dtype=float)
            values = pd.Series(values, name=column)[np.isfinite(values)]
            check = _check_ages if demographic_of(column) == AGE else _check_codes
            if len(values):
                yield from check(values, scans, design, fitted.get(column, ()))


def _check_ages(
    values: pd.Series, scans: pd.DataFrame, design: Design, fitted: Sequence[float]
) -> Iterator[Failure]:
    column, unit = str(values.name), unit_of(str(values.name))
    per_year, site = PER_YEAR[unit], design.site[values.index]
    is_code = _are_codes(values, fitted)
    by_site = (values / per_year)[~is_code].groupby(site[~is_code])
    seen = fitted[1] / per_year if fitted else 0
    is_old = by_site.quantile(0.9, "lower") > max(CENTENARIAN, seen)
    is_wrong, problems = is_code.copy(), []
    # Another unit does no harm where every site, and the model, has it. Nor do centred ages.
    if seen <= OLDEST and (fitted or not is_old.all()):
        is_old &= by_site.size() > 1
        for code in is_old.index[is_old]:
            own = values[(site == code) & ~is_code]
            span = f"{number(own.min())} to {number(own.max())}"
            problems.append(f"site {design.sites[code]!r}: {span}, perhaps in months or days")
        is_wrong |= (values / per_year > OLDEST) & ~np.isin(site, is_old.index[is_old])
    if (fitted[0] if fitted else values[~is_code].quantile(0.1, "higher")) / per_year > YOUNGEST:
        is_wrong |= values / per_year <= YOUNGEST
    if problems := problems + _listed(values[is_wrong], scans):
        yield Failure(
            "age",
            itemized(f"These values of {column!r} cannot be ages in {unit}s:", problems),
            "Use one unit at all sites, or give each table's `Units` in its JSON sidecar. Write "
            "n/a, not a code, for a missing age.",
        )


def _check_codes(
    values: pd.Series, scans: pd.DataFrame, design: Design, fitted: Sequence[float]
) -> Iterator[Failure]:
    if problems := _listed(values[_are_codes(values, fitted)], scans):
        yield Failure(
            "missing-codes",
            itemized(f"These values of {values.name!r} look like codes for missing:", problems),
            "Write n/a instead, and leave these scans out (`exclude_incomplete`).",
        )


def _are_codes(values: pd.Series, fitted: Sequence[float]) -> pd.Series:
    """Mark the usual codes for missing that lie farther from the rest than the rest range."""
    is_code = values.isin(MISSING_CODES)
    rest = [*values[~is_code], *fitted]
    if len(set(rest)) < 2:
        return is_code & False
    low, high = min(rest), max(rest)
    # Small numbers are also the codes of true groups and scores, such as -1, 0 and 1.
    reach = max(high - low, 2)
    return is_code & ~values.between(low - reach, high + reach)


def _listed(values: pd.Series, scans: pd.DataFrame) -> list[str]:
    return [f"{scan_name(scans, row)}: {level_text(value)}" for row, value in values.items()]


def codes_of_sex(scans: pd.DataFrame, columns: Collection[str]) -> list[str]:
    """The codes in the preserved column of sex, the commonest first."""
    column = next((name for name in columns if demographic_of(name) == SEX and name in scans), None)
    return [] if column is None else _by_frequency(scans[column])


def _by_frequency(sexes: pd.Series) -> list[str]:
    counts: Counter[str] = Counter()
    for code, count in Counter(sexes.dropna().tolist()).items():
        counts[level_text(code)] += count
    return sorted(counts, key=lambda code: (-counts[code], code))


def _check_sex(sexes: pd.Series, design: Design, known: Sequence[str]) -> Iterator[Failure]:
    """A third code is a third group only at a site that also has the first two."""
    everywhere = list(dict.fromkeys([*known, *_by_frequency(sexes)]))
    if len(everywhere) <= 2 or set(everywhere) <= SEX_WORDS | set(known):
        return
    usual = set(everywhere[:2])
    by_site = {
        repr(site): _by_frequency(sexes.iloc[rows])
        for site, rows in zip(design.sites, design.site_rows, strict=True)
    }
    is_mixed = len({code.lstrip("-").isdecimal() for code in everywhere}) > 1
    if is_mixed or any({*own} - usual and usual - {*own} for own in by_site.values()):
        shown = ({"the model": known} if known else {}) | by_site
        yield Failure(
            "sex",
            itemized(
                f"The codes in {sexes.name!r} do not mean the same everywhere:",
                [f"{site}: {quoted(sorted(codes))}" for site, codes in shown.items()],
            ),
            "Write F and M at every site, or say what each table's codes mean under `Levels` in "
            "its JSON sidecar.",
        )
