"""What the names of sessions say of time: their order and, as in ``m06`` or ``1y``, how much."""

import re

import numpy as np

from connharm.design.columns import level_text
from connharm.design.demographics import PER_YEAR, letters_of

_UNIT = (
    "(?P<year>y|yrs?|years?)|(?P<month>m|mos?|mon|months?)|(?P<week>w|wks?|weeks?)|(?P<day>d|days?)"
)
_ELAPSED = [
    re.compile(rf"(fu|followup|post)?(?P<count>\d+)({_UNIT})(fu|follow.*|post)?"),
    re.compile(rf"(fu|followup|post)?({_UNIT})(?P<count>\d+)"),
    # The annual visits of the ABCD study.
    re.compile(r"(?P<count>\d\d)(?P<year>a)"),
]
_BASELINE = "base.*|bl"
# In the order of time. Any other name, such as a number, stands at the empty pattern.
_STAGES = [
    re.compile(pattern)
    for pattern in (
        "screen.*|sc",
        f"{_BASELINE}|pre(op|test|treatment|scan)?|before|initial",
        "",
        "post.*|after",
        r".*follow.*|fu\d*",
    )
]
_UNNAMED = 2
_OF_A_STUDY_OVER_TIME = re.compile(rf"{_BASELINE}|.*(follow|wave).*|post.*|after|fu\d*")


def in_order_of_time(session: object) -> tuple[int, list[str]]:
    """A key to sort by, where the names give no `years_in`."""
    parts = re.split(r"(\d+)", _label(session))
    return _stage(session), [part.zfill(20) if part.isdecimal() else part for part in parts]


def years_in(session: object) -> float:
    """The years since the first visit that a name states, or NaN."""
    for pattern in _ELAPSED:
        if match := pattern.fullmatch(_label(session)):
            unit = next(name for name in PER_YEAR if match.groupdict().get(name))
            return int(match["count"]) / PER_YEAR[unit]
    return 0 if _stage(session) < _UNNAMED else np.nan


def speaks_of_time(session: object) -> bool:
    """Whether the name belongs to a study that looks for change, however soon."""
    return bool(_OF_A_STUDY_OVER_TIME.fullmatch(_label(session)))


def _stage(session: object) -> int:
    label = _label(session)
    return next((i for i, name in enumerate(_STAGES) if name.fullmatch(label)), _UNNAMED)


def _label(session: object) -> str:
    return letters_of(level_text(session).removeprefix("ses-"))
