"""The grammar of preserved terms, and names that mark a diagnosis. Nothing here runs as code."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import combinations

from connharm.errors import UsageError

DEFAULT_TERMS = ("age", "age^2", "sex")
DEFAULT_SPLINE_DF = 4
GRAMMAR = (
    "A term is a column (age), a power (age^2), spline(age), spline(age,5), log(volume), "
    "category(code), or a product of those (group:age). Separate terms with spaces."
)

_CALL = re.compile(r"(\w+)\(\s*(.+?)\s*(?:,\s*(?:df\s*=\s*)?(\d+)\s*)?\)")
_POWER = re.compile(r"(.+?)\s*\^\s*(.*)")
_FUNCTIONS = {"spline": "spline", "log": "log", "category": "category", "c": "category"}
_DIAGNOSIS_WORD = re.compile(
    "(study|subject|research|clinical|patient|dx)?(group|grp)|diagnos.*|diag|dx|condition|patient"
    "|case|control|casecontrol|casectrl|disease|disorder|pathology|asd|autism|adhd|mci|dementia"
    "|schizophrenia|scz|mdd|tbi"
)
# These also name scores and durations, as pd_years does, so they count only on their own.
_DISEASE = re.compile(
    "ad|als|bd|bipolar|depression|dlb|epilepsy|ftd|hd|hiv|ms|ocd|pd|parkinsons?|psychosis|ptsd"
    "|stroke|sz|tle|affected"
)
_OTHER_TOPICS = frozenset(("age", "id", "date", "site", "scanner", "quality", "number"))


@dataclass(frozen=True, order=True)
class Factor:
    """One column, as it is (``plain``) or as a ``power``, ``spline``, ``log`` or ``category``."""

    column: str
    kind: str = "plain"
    degree: int = 1

    def __str__(self) -> str:
        if self.kind == "plain":
            return self.column
        if self.kind == "power":
            return f"{self.column}^{self.degree}"
        own_df = self.kind == "spline" and self.degree != DEFAULT_SPLINE_DF
        return f"{self.kind}({self.column}{f',{self.degree}' if own_df else ''})"


Term = tuple[Factor, ...]


def term_name(term: Term) -> str:
    return ":".join(map(str, term))


def parse_terms(texts: Iterable[str]) -> list[Term]:
    """Parse terms. A product brings its parts along, so that it means the same in any coding."""
    terms: list[Term] = []
    for text in texts:
        parts = re.split(r"[:*]", text.replace("**", "^").replace("²", "^2"))
        factors = sorted({_parse_factor(part.strip(), text) for part in parts})
        for size in range(1, len(factors) + 1):
            terms += combinations(factors, size)
    # A spline includes the straight line.
    lines = {_straightened(term) for term in terms if _straightened(term) != term}
    return [term for term in dict.fromkeys(terms) if term not in lines]


def _straightened(term: Term) -> Term:
    return tuple(sorted(Factor(f.column) if f.kind == "spline" else f for f in term))


def _parse_factor(part: str, text: str) -> Factor:
    if (call := _CALL.fullmatch(part)) and (kind := _FUNCTIONS.get(call[1].lower())):
        if kind != "spline" and not call[3]:
            return Factor(call[2], kind)
        if kind == "spline" and 3 <= (df := int(call[3] or DEFAULT_SPLINE_DF)) <= 20:
            return Factor(call[2], kind, df)
    elif power := _POWER.fullmatch(part):
        if power[2] in tuple("123456"):
            return Factor(power[1]) if power[2] == "1" else Factor(power[1], "power", int(power[2]))
    elif part:
        return Factor(part)
    raise UsageError(
        f"Cannot read the preserved term {text!r}. {GRAMMAR} "
        "Powers go up to 6, and a spline has 3 to 20 degrees of freedom."
    )


def columns_of(texts: Iterable[str]) -> list[str]:
    """The columns that these terms read."""
    return list(dict.fromkeys(factor.column for term in parse_terms(texts) for factor in term))


def without_columns(texts: Iterable[str], columns: Collection[str]) -> list[str]:
    """The terms that read none of these columns."""
    terms = parse_terms(texts)
    return [term_name(term) for term in terms if not any(f.column in columns for f in term)]


def parse_condition(text: str) -> tuple[str, str]:
    """Split ``COLUMN=VALUE``."""
    column, _, value = (part.strip() for part in text.partition("="))
    if not column or not value:
        raise UsageError(f"Cannot read {text!r}. Write COLUMN=VALUE, such as group=control.")
    return column, value


def is_diagnosis_like(column: str) -> bool:
    """Whether a column's name suggests that it tells patients from controls."""
    words = {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", column)}
    is_disease = _DISEASE.fullmatch(" ".join(words - {"has", "is", "status"}))
    suggestive = words == {"status"} or any([is_disease, *map(_DIAGNOSIS_WORD.fullmatch, words)])
    return suggestive and not words & _OTHER_TOPICS
