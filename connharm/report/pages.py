"""Filling the HTML templates, which escape everything that they are given."""

import re
from base64 import b64encode
from functools import cache
from typing import Any
from urllib.parse import quote
from zlib import crc32

from jinja2 import Environment, PackageLoader, StrictUndefined

from connharm import wording
from connharm.report.plots.tiles import named_rows
from connharm.version import __version__

_TAG = re.compile(r"<(?:g|path|use|text) [^>]+>")
_STYLE = re.compile(r' style="([^"]*)"')
_NEEDLESS = re.compile(r' id="[A-Za-z2.]+_\d+"| transform="rotate\(-0 [^"]+"')
_LONE_GROUP = re.compile(r'<g id="\w+">(<text [^<]+</text>|<path [^>]+/>)</g>')
_INDENT = re.compile(r"\n *(?=<)|\n(?! )")


def render(template: str, **content: Any) -> str:
    return _environment().get_template(template).render(content)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("connharm.report"),
        autoescape=True,
        undefined=StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals["version"] = __version__
    environment.filters.update(
        embedded=_embedded,
        embedded_svg=_embedded_svg,
        named_rows=named_rows,
        number=wording.number,
        percent=wording.percent,
        counted=wording.counted,
        in_words=wording.term_in_words,
        listed=wording.listed,
    )
    return environment


def _embedded(png: bytes) -> str:
    return f"data:image/png;base64,{b64encode(png).decode()}"


def _embedded_svg(svg: bytes) -> str:
    """For an attribute in single quotes, where it is safe as it is. Base64 would add a third."""
    return "data:image/svg+xml," + quote(_compact(svg.decode()), safe=' "=:;/,()+')


def _compact(svg: str) -> str:
    """The same drawing in half the markup: each style is written once, and nothing is indented."""
    classes: dict[str, str] = {}

    def as_class(style: re.Match[str]) -> str:
        # Named by content, so that figures which are pasted into one drawing do not clash.
        name = classes.setdefault(style[1], f"s{crc32(style[1].encode()):x}")
        return f' class="{name}"'

    def compacted(tag: re.Match[str]) -> str:
        return _STYLE.sub(as_class, _NEEDLESS.sub("", tag[0]))

    svg = _TAG.sub(compacted, _LONE_GROUP.sub(r"\1", _INDENT.sub("", svg)))
    rules = "".join(f".{name}{{{style}}}" for style, name in classes.items())
    return svg.replace("</style>", f"{rules}</style>", 1)
