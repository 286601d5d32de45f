"""The BIDS filter file, with the query names and conventions of pybids."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from connharm.bids.entities import DWI, FUNC, legal_label, without_prefix
from connharm.errors import UsageError, choices, quoted
from connharm.formats.access import read_json

PYBIDS_CONFIG = Path(__file__).with_name("pybids.json")

_SECTIONS = ("connectome", "relmat")
_SECTIONS_OF_IMAGES = {DWI: ("dwi",), FUNC: ("bold", "func")}
# Filter files shared with QSIPrep or XCP-D describe the images, which connharm does not read.
_ABOUT_IMAGES = ("datatype", "suffix", "extension")
_ANY = "*"


@dataclass(frozen=True)
class Filter:
    """The labels allowed for each entity. None allows its absence, and ``*`` any label."""

    allowed: Mapping[str, list[str | None]]

    def accepts(self, entities: Mapping[str, str]) -> bool:
        return all(
            any(_fits(key, entities.get(key), option) for option in options)
            for key, options in self.allowed.items()
            if key not in ("atlas", "meas")
        )

    def named(self, key: str) -> tuple[str, ...]:
        """The labels given for ``atlas`` or ``meas``, which may lie inside a file."""
        return tuple(option for option in self.allowed.get(key, []) if option and option != _ANY)


def read_filter(path: Path, datatype: str | None = None) -> Filter:
    """Read the section for connectomes, or for the images of the datatype that they come from."""
    content = read_json(path)
    if any(isinstance(value, dict) for value in content.values()):
        names = (*_SECTIONS, *_SECTIONS_OF_IMAGES.get(datatype or "", ()))
        sections = [content[name] for name in names if isinstance(content.get(name), dict)]
        if datatype and not sections:
            raise UsageError(
                f"{path} has filters for {quoted(content)}, and none for these connectomes. "
                'Write them as in {"connectome": {"session": "1"}}.'
            )
        content = sections[0] if sections else {}
    keys = _entity_keys()
    allowed = {}
    for name, value in content.items():
        if name in _ABOUT_IMAGES:
            continue
        if name not in keys:
            raise UsageError(f"{path}: {name!r} is no BIDS entity. {choices(name, keys)}")
        options = value if isinstance(value, list) else [value]
        allowed[keys[name]] = [
            None if option is None else without_prefix(str(option), keys[name])
            for option in options
        ]
    return Filter(allowed)


def _entity_keys() -> dict[str, str]:
    """The key in file names of each entity, by pybids' name for it and by the key itself."""
    from bids.layout import Config

    keys = {}
    for config in ("bids", "derivatives", str(PYBIDS_CONFIG)):
        for name, entity in Config.load(config).entities.items():
            if match := re.search(r"([a-z]+)-(?:0\*)?\(", entity.pattern):
                keys[name] = keys[match[1]] = match[1]
    return keys


def _fits(key: str, label: str | None, option: str | None) -> bool:
    if label is None or option is None:
        return label is option
    if key == "run" and label.isdigit() and option.isdigit():
        return int(label) == int(option)
    return option == _ANY or legal_label(label) == legal_label(option)
