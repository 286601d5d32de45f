"""Reading the values of options, with messages that say what was expected."""

import re
from argparse import ArgumentTypeError
from collections.abc import Callable

from connharm.catalogue import CHECKS, METHODS, desc_label
from connharm.errors import choices


def number(low: float, high: float = float("inf"), above: bool = False) -> Callable[[str], float]:
    """A finite number from ``low``, or ``above`` it, up to ``high``."""
    expected = f"{'above' if above else 'from'} {low:g}"
    expected += f" up to {high:g}, such as 0.4 for 40%" if high == 1 else ""

    def read(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = float("nan")
        if not (low <= value <= high and value != float("inf")) or (above and value == low):
            raise ArgumentTypeError(f"expected a number {expected}, not {text!r}")
        return value

    return read


def whole_number(low: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not text.isdecimal() or not low <= int(text) < 2**32:
            raise ArgumentTypeError(f"expected a whole number from {low}, not {text!r}")
        return int(text)

    return read


def megabytes(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([MGT]?)B?", text.upper())
    if not match or not float(match[1]):
        raise ArgumentTypeError(f"expected megabytes, such as 4000 or 16G, not {text!r}")
    return round(float(match[1]) * {"": 1, "M": 1, "G": 1024, "T": 1024**2}[match[2]])


def check(text: str) -> str:
    if (wanted := text.lower().replace("_", "-")) not in CHECKS:
        raise ArgumentTypeError(f"there is no check {text!r}. {choices(text, CHECKS)}")
    return wanted


def method(text: str) -> str:
    known = {desc_label(name): name for name in [*METHODS, "all"]}
    wanted = desc_label(text.lower().replace("_", ""))
    if wanted not in known:
        raise ArgumentTypeError(f"there is no method {text!r}. {choices(text, known.values())}")
    return known[wanted]


def condition(text: str) -> str:
    if not re.fullmatch(r"[^=]*[^=\s][^=]*=\s*[^=\s].*", text):
        raise ArgumentTypeError(f"expected COLUMN=VALUE, such as group=control, not {text!r}")
    return text


def contrast(text: str) -> tuple[str, str, str]:
    match = re.fullmatch(r"([^=]+)=([^,]+),([^,]+)", text)
    if not match:
        raise ArgumentTypeError(
            f"expected COLUMN=CASE,CONTROL, such as group=patient,control, not {text!r}"
        )
    return match[1].strip(), match[2].strip(), match[3].strip()
