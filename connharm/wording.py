"""Numbers and lists as the findings and the reports write them."""

import re
from collections.abc import Iterable
from math import floor, isfinite, log10

MISSING = "n/a"
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_TERMS = {
    r"\^2": " squared",
    r"\^3": " cubed",
    r"\^(\d)": r" to the power of \1",
    r"\bspline\(([^:]+),(\d+)\)": r"a spline of \1 (\2 degrees of freedom)",
    r"\bspline\(([^:]+)\)": r"a spline of \1",
    r"\blog\(([^:]+)\)": r"the logarithm of \1",
    r"\bcategory\(([^:]+)\)": r"\1 as a category",
    ":": " × ",
}


def number(value: float, digits: int = 3) -> str:
    """Round to significant digits, but keep the whole part of a number of ordinary size."""
    if not isfinite(value):
        return MISSING
    if value == 0:
        return "0"
    magnitude = floor(log10(abs(value)))
    if -4 <= magnitude < 9:
        decimals = 0 if value == round(value) else max(0, digits - 1 - magnitude)
        return fixed(value, decimals)
    return f"{value:.{digits}g}".replace("-", "−")


def fixed(value: float, decimals: int = 2) -> str:
    if not isfinite(value):
        return MISSING
    return f"{value:z,.{decimals}f}".replace("-", "−")


def percent(share: float) -> str:
    """A share as a percentage that never rounds to all or nothing unless it is."""
    if not isfinite(share):
        return MISSING
    if 0 < share < 0.0005:
        return "<0.1%"
    if 0.9995 <= share < 1:
        return ">99.9%"
    near_an_end = 0 < share < 0.0995 or 0.99 < share < 1
    return f"{fixed(100 * share, 1 if near_an_end else 0)}%"


def counted(count: float, noun: str, plural: str = "") -> str:
    return f"{count:,.0f} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Iterable[object], most: int = 8) -> str:
    """Join names as prose: ``A, B and C``."""
    texts = [str(name) for name in names]
    if len(texts) > most:
        texts = [*texts[: most - 1], f"{len(texts) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def covariates_in_words(cell: str) -> str:
    """``age, age squared and site``, from a table's ``age, age^2, site``."""
    return listed(map(term_in_words, cell.split(", ")), most=99)


def term_in_words(term: str) -> str:
    """``age squared`` for ``age^2``, and ``group × age`` for ``group:age``."""
    words = term.replace("time_since_baseline", "time since the first scan")
    for pattern, phrase in _TERMS.items():
        words = re.sub(pattern, phrase, words)
    return words


def condition_in_words(condition: str) -> str:
    """``the scans whose group was “control”``, for ``group=control``."""
    column, _, value = condition.partition("=")
    return f"the scans whose {column.strip()} was “{value.strip()}”"


def in_full(value: float) -> str:
    """A setting as a paper gives it: ``2.5 × 10⁻⁷``, never ``2.5e-07``."""
    digits, _, power = f"{value:,g}".partition("e")
    if not power:
        return digits
    return f"{digits} × " * (digits != "1") + "10" + str(int(power)).translate(_RAISED)


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else fixed(p, 3)


def p_in_words(p: float) -> str:
    return f"p {'= ' * bool(p >= 0.001)}{p_value(p)}"


def method_name(method: str) -> str:
    return "unharmonized" if method == "none" else method
