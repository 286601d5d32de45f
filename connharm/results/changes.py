"""The table ``changes`` in words: whether those who changed scanner changed as the others did."""

from collections.abc import Mapping
from math import expm1, isfinite
from typing import Any

from connharm.graph import TITLES
from connharm.results.table import LOG_RATIO
from connharm.results.vocabulary import Vocabulary
from connharm.wording import MISSING, fixed, number


def title_of(measure: str, words: Vocabulary) -> str:
    return {"total_weight": words.level, "density": words.coverage}.get(measure) or TITLES[measure]


def change_text(change: float, scale: str) -> str:
    """A change with its sign, and as a percentage if it is a ratio's logarithm."""
    if not isfinite(change):
        return MISSING
    text = f"{fixed(100 * expm1(change), 1)}%" if scale == LOG_RATIO else number(change, 2)
    return "+" * (change > 0) + text


def both_changes(row: Mapping[str, Any], words: Vocabulary) -> str:
    """A row's two changes, as a sentence without its full stop."""
    switched, stayed = (
        change_text(row[f"{who}_change"], row["scale"]) for who in ("switched", "stayed")
    )
    return (
        f"{title_of(row['measure'], words)} changed by {switched} in the {row['switched']:,} who "
        f"moved from {row['site_a']!r} to {row['site_b']!r}, and by {stayed} in {row['stayed']:,} "
        "who stayed"
    )
