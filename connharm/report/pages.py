"""Filling the HTML templates, which escape everything that they are given."""

from base64 import b64encode
from functools import cache
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from connharm import wording
from connharm.version import __version__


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
        number=wording.number,
        percent=wording.percent,
        counted=wording.counted,
        listed=wording.listed,
    )
    return environment


def _embedded(png: bytes) -> str:
    return f"data:image/png;base64,{b64encode(png).decode()}"


def _embedded_svg(svg: bytes) -> str:
    """For an attribute in single quotes, where it is safe as it is. Base64 would add a third."""
    return "data:image/svg+xml," + quote(svg, safe=' "=:;/,()+')
