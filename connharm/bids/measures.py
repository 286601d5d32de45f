"""What the name of a measure says: its kind of weight, and which other measures go with it.

Only whole names are known. Guessing from a part would take a neurite density for a count.
"""

import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import cache

from connharm.bids.entities import comparable
from connharm.weights import AMOUNT, CORRELATION, PROPERTY, SIGNED, WeightKind

# The measure of a file that names none.
UNNAMED_MEASURE = "weight"
UNNAMED_FUNCTIONAL_MEASURE = "functional"


class Producer(Enum):
    """The producers that have names of their own for their measures."""

    CONNECTOFLOW = auto()
    CONNECTOME_MAPPER = auto()
    DSI_STUDIO = auto()
    MICAPIPE = auto()


# All patterns are of names in their `comparable` form.
_STREAMLINES = r"(?:streamline|fiber|fibre|tract|track)s?"
_CONTEXT = rf"{_STREAMLINES}|radius\d*|sift2?|edge|pass|end"
_STATISTIC = r"mean|median|std|average|avg"
_PLAIN_COUNT = rf"counts?|(?:numberof|num|n){_STREAMLINES}|nos|sc|weights?"
_SCALING = r"inv(?:nodevol|length|len)|raw|total|scaled|weighted|normali[sz]ed"
_AMOUNT = (
    rf"(?:{_CONTEXT}|{_SCALING})*"
    rf"(?:{_PLAIN_COUNT}|ncount2?|sift2?|commit[12]?|fbc|inv(?:nodevol|length))"
    rf"(?:{_CONTEXT}|{_SCALING}|weights?)*"
)
_LENGTH = r"lengths?(?:mm)?|len"
_SCALAR = (
    r"g?fa|[mar]d|adc|[mar]k|kfa|n?qa|n?rdi\w*|f?icvf|f?isovf|fiso|odi?|ndi|fw|afd(?:fixel|total)?"
    r"|nufo|rt[oap]p|msd|mtr|mtsat|ihmt(?:r|sat)?|r[12](?:star)?|qt[12]|mwf|gratio|myelin"
    r"|neuritedensity|fractionalanisotropy|(?:mean|axial|radial)diffusivity"
)
_QUALIFIER = rf"(?:{_CONTEXT}|{_STATISTIC}|dti|dki|noddi|mapmri|shore)*"
_PROPERTY = rf"{_QUALIFIER}(?:{_LENGTH}|{_SCALAR}){_QUALIFIER}"
_CORRELATION = r"(?:(?:pearson|spearman|partial|full)s?)*(?:pearson|spearman|corr|correlations?)r?"
_SIGNED = (
    rf"(?:{_CORRELATION})?(?:fishers?z|rtoz|z|zscores?)(?:{_CORRELATION})?"
    r"|(?:sparse|inverse)*(?:covariance|precision)|tangent"
)
# A mean of counts, or a count scaled by length, is no property.
_OF_ANOTHER_KIND = r"count|numberof|nos$|sift2?$|density|proportion|normal|weight|scaled|inv|co[rv]"

_COMMON: list[tuple[str, WeightKind]] = [
    (_AMOUNT, AMOUNT),
    (rf"{_PROPERTY}|{_QUALIFIER}(?:t[12]|iso){_QUALIFIER}", PROPERTY),
    (_CORRELATION, CORRELATION),
    (_SIGNED, SIGNED),
    (rf"(?!.*(?:{_OF_ANOTHER_KIND}|fisher|fc))(?=.*(?:{_STATISTIC}|length)).*", PROPERTY),
]
_OF_PRODUCER: dict[Producer | None, list[tuple[str, WeightKind]]] = {
    Producer.CONNECTOFLOW: [
        (r"sc\w*normalized|(?:tot)?commit[12]?weights", AMOUNT),
        (r"vol|sim|rdfixel", PROPERTY),
    ],
    Producer.CONNECTOME_MAPPER: [
        (r"fiberproportion|(?:normalized)?fiberdensity", AMOUNT),
        (r".+(?:mean|median|std)", PROPERTY),
    ],
    # Whatever is no count is the tracts' shape, or the mean of an image along them.
    Producer.DSI_STUDIO: [(_AMOUNT, AMOUNT), (r".+", PROPERTY)],
    Producer.MICAPIPE: [(r"weighted", PROPERTY)],
}


@cache
def kind_of(measure: str, producer: Producer | None = None) -> WeightKind | None:
    """The kind that this producer, or any, writes under this name, or None if that is not known."""
    rules = [*_OF_PRODUCER.get(producer, ()), *_COMMON]
    return next((kind for names, kind in rules if re.fullmatch(names, comparable(measure))), None)


@cache
def names_other_than_amount(word: str) -> bool:
    """Whether a word that may stand for anything, as ``desc`` does, plainly names no amount."""
    return bool(
        re.fullmatch(rf"(?:{_PROPERTY})(?:weighted)?|{_SIGNED}|{_CORRELATION}", comparable(word))
    ) and comparable(word) not in ("z", "corr")


def measure_among(words: Iterable[str]) -> str | None:
    """The measure that a loose word of a file's name gives, as in p01_FA.csv.

    AD, MD and the like may as well be a diagnosis, so they get a name of no known kind.
    """
    word = min(filter(names_other_than_amount, words), default=None)
    return word if word is None or len(word) > 2 or word.lower() == "fa" else f"{word}weights"


def is_unweighted(measure: str) -> bool:
    """Whether a producer writes this name for streamlines that SIFT2 has not weighted."""
    plain = rf"radius\d*count|n?count2?(?:pass|end)|numberof{_STREAMLINES}(?:pass|end)?|nos"
    return bool(re.fullmatch(plain, comparable(measure)))


@cache
def is_length(measure: str) -> bool:
    """Whether the measure is the mean, median or spread of the streamlines' lengths."""
    return kind_of(measure) == PROPERTY and bool(re.search("length|len$", comparable(measure)))


def counts_for(measure: str, amounts: Iterable[str]) -> list[str]:
    """The amounts that can give a property its thresholds and mask, best first."""
    return sorted(
        amounts, key=lambda name: (_other_ends(name, measure), not _is_count(name), len(name), name)
    )


def lengths_for(measure: str, offered: Iterable[str]) -> list[str]:
    """The measures that are mean lengths of the same streamlines, best first."""
    means = [n for n in offered if is_length(n) and not re.search("std|median", comparable(n))]
    return sorted(means, key=lambda name: (_other_ends(name, measure), len(name), name))


def _is_count(measure: str) -> bool:
    return bool(re.fullmatch(rf"(?:radius\d)?(?:{_PLAIN_COUNT})(?:pass|end)?", comparable(measure)))


def _other_ends(first: str, second: str) -> bool:
    """DSI Studio assigns streamlines to the regions that they pass, or to those they end in."""
    return comparable(first).endswith("pass") != comparable(second).endswith("pass")
