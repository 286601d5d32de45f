"""What the name of a measure says: its kind of weight, and which other measures go with it.

A kind is known only if every word of the name is: `mean_FA` has one, and `count_FA_0.2` has none.
A loose name, such as a file's, names a measure if any word of it hints at other weights than
amounts. So a mixed or doubtful name ends in a question, and one without a hint in an amount.
"""

import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import cache, lru_cache

from connharm.bids.entities import comparable
from connharm.weights import AMOUNT, CORRELATION, PROPERTY, SIGNED, WeightKind

# The measure of a file that names none.
UNNAMED_MEASURE = "weight"
UNNAMED_FUNCTIONAL_MEASURE = "functional"


class Producer(Enum):
    """The producers that have names of their own for their measures.

    `USER` stands for a name that was not declared as a measure's, such as a variable's.
    """

    CONNECTOFLOW = auto()
    CONNECTOME_MAPPER = auto()
    DSI_STUDIO = auto()
    MICAPIPE = auto()
    USER = auto()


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
    r"g?fa|[mar]d|adc|[mar]k|kfa|n?qa|n?rdi(?:\d+l?)?|f?icvf|f?isovf|fiso|odi?|ndi|fw|afd(?:fixel|total)?"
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
# AD and MD are also diagnoses, T1 and R1 visits and runs, and corr is also "corrected".
_AMBIGUOUS = r"(?!fa|sc)..?|corr|iso"

# The words of a loose name: those that say no more than "the connectomes", those that hint at
# another kind than amounts, and those that change what a hint after them means.
_FILLER = (
    r"all|connectomes?|conn(?:ectivity)?|adjacency|net(?:work)?s?|edges?|weights?(?!ed)|stacks?"
    r"|data|matrix|matrices|mats?"
)
_HINT = (
    rf"(?!(?:z|corr)$)(?:{_PROPERTY}|{_SIGNED}|{_CORRELATION}|fc)\d*(?:weighted)?"
    r"|.*(?:length|anisotrop|diffusiv|neurite|noddi|icvf|kurtosis|myelin|correl|pearson|fisher).*"
)
_MODIFIER = (
    rf"{_AMOUNT}|{_QUALIFIER}|{_SCALING}|inv(?:erse)?|min|max|per|by|over|log|no|without|number"
    r"|(?:norm|thr|mask|correct|filter).*|.*count.*|fractional|axial|radial|partial"
)

_COMMON: list[tuple[str, WeightKind]] = [
    (_AMOUNT, AMOUNT),
    (rf"{_PROPERTY}|{_QUALIFIER}(?:t[12]|iso){_QUALIFIER}", PROPERTY),
    (_CORRELATION, CORRELATION),
    (_SIGNED, SIGNED),
]
_OF_PRODUCER: dict[Producer | None, list[tuple[str, WeightKind | None]]] = {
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
    Producer.USER: [(_AMBIGUOUS, None)],
}


@cache
def kind_of(measure: str, producer: Producer | None = None) -> WeightKind | None:
    """The kind that this producer, or any, writes under this name, or None if that is not known."""
    rules = [*_OF_PRODUCER.get(producer, ()), *_COMMON]
    return next((kind for names, kind in rules if re.fullmatch(names, comparable(measure))), None)


def words_of(name: str) -> list[str]:
    """The words of a loose name, without those that say no more than "the connectomes"."""
    ends = rf"(?i)^(?:{_FILLER})+|(?:{_FILLER})+$"
    return [bare for word in re.split(r"[\W_]+", name) if (bare := re.sub(ends, "", word))]


def says_nothing(name: str) -> bool:
    """Whether a variable's or a column's name is as plain as ``data``, ``W`` or ``ROI``."""
    plain = r"|adj|dat|arr0|[acemvwx]|var|col(?:umn)?|feat(?:ure)?|roi|node|region|parcel"
    return bool(re.fullmatch(plain, "".join(words_of(name)).lower()))


def measure_in(name: str) -> str | None:
    """The measure in a loose name, as in p01_FA, unless nothing speaks against an amount.

    It runs from the first word that bears on the weights to the end, so that `kind_of` knows it
    only if nothing there is foreign to it.
    """
    words = words_of(name)
    if not any(map(_is_hint, words)):
        return None
    bears = [_is_hint(word) or bool(re.fullmatch(_MODIFIER, comparable(word))) for word in words]
    measure = "".join(words[bears.index(True) :])
    return None if kind_of(measure) == AMOUNT else measure


@lru_cache(maxsize=1024)
def _is_hint(word: str) -> bool:
    parts = re.findall(r"[A-Z]{2,}|[A-Z]?[a-z]+", word)
    return any(re.fullmatch(_HINT, comparable(part)) for part in (word, *parts))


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
