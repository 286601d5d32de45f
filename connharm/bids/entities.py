"""BIDS entities and their labels, as producers and people write them."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache

Entities = tuple[tuple[str, str], ...]

# The datatypes, which name the folders of structural and functional scans.
DWI, FUNC = "dwi", "func"

# In BIDS order. Space and description are left out: they tell versions of one scan apart.
_SCAN_ENTITIES = ("task", "acq", "ce", "rec", "dir", "run")
_ILLEGAL = re.compile(r"[^0-9a-zA-Z+]")
_ENTITY = re.compile(r"(?:^|[_/])([a-z]+)-([^_./]+)")


def legal_label(name: str) -> str:
    """A name without its accents, and without the characters that BIDS forbids in a label."""
    if name.isascii() and name.isalnum():
        return name
    return _ILLEGAL.sub("", unicodedata.normalize("NFKD", name))


@lru_cache(maxsize=1024)
def comparable(name: str) -> str:
    """The form in which two spellings of an atlas, a measure or a dataset are equal."""
    return legal_label(name).lower() or name


def without_prefix(text: str, entity: str) -> str:
    """``01`` from ``sub-01``, in any case."""
    text = text.strip()
    cut = len(entity) + 1
    return text[cut:] if text[:cut].lower() in (f"{entity}-", f"{entity}_") else text


def entities_in(name: str) -> dict[str, str]:
    """The ``key-value`` pairs of a file's name or path. Values keep their hyphens."""
    return dict(_ENTITY.findall(name))


def scan_entities(entities: Mapping[str, str]) -> Entities:
    """The entities that keep the scans of one session apart."""
    return tuple([(key, legal_label(entities[key])) for key in _SCAN_ENTITIES if key in entities])
