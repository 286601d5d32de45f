"""Print docs/reference.md, from the docstrings: ``python -m scripts.reference``."""

import inspect
import pkgutil
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import batched
from typing import Any

from connharm.catalogue import METHODS

SECTIONS = {
    "Data": ["load_cohort", "Cohort", "to_edges", "to_matrices"],
    "Harmonizing": [
        "ConsistencyThreshold",
        "Harmonizer",
        *(method.estimator for method in METHODS.values()),
        "load_model",
        "methods.fit_cohort",
        "results.table.Table",
    ],
    "Analyses": [
        "graph_measures",
        "graph.GraphMeasures",
        "graph.measures_of",
        "graph.is_nodal",
        "graph.hemispheres_of",
        "compare_edges",
        "analyses.edges.comparison.EdgeComparison",
    ],
    "Simulation": [
        "simulate_cohort",
        "simulate.settings.Settings",
        "simulate.simulation.Simulation",
    ],
    "Workers and errors": ["using", "ConnharmError"],
}
# Users get these from functions, and never make one.
RETURNED = {"EdgeComparison", "GraphMeasures", "Simulation", "Table"}
# These have no underscore because other layers of connharm call them, but users do not.
BETWEEN_LAYERS = {
    *("absorbs_people", "amounts", "design_of", "harmonize_block", "inflated", "limit"),
    *("mask_of", "norms_design_of", "of", "preserved", "require_backend", "require_kind"),
    *("require_norms", "reworded", "screening", "settings", "sizes", "terms", "weight_kind"),
    *("blocks", "cohort_on_disk", "draw", "people_per_site", "spans"),
}
HEAD = """\
# Python reference

<!-- Generated from the docstrings by `make docs`. -->

Look up a function's parameters here. [Using Python](python.md) shows how the pieces fit together,
and [the glossary](glossary.md) explains the terms. Every method has the parameters and the
functions of [`Harmonizer`](#harmonizer)."""
_HEADING = re.compile(r"^(\w+)\n-{3,}\n", re.MULTILINE)
_WIDTH = 88


def page() -> str:
    parts = [HEAD]
    for title, paths in SECTIONS.items():
        parts.append(f"## {title}")
        for path in paths:
            parts += _entry(f"connharm.{path}")
    return "\n\n".join(parts) + "\n"


def _entry(path: str) -> Iterator[str]:
    thing, name = pkgutil.resolve_name(path), path.rpartition(".")[2]
    yield f"### `{name}`"
    is_error = inspect.isclass(thing) and issubclass(thing, Exception)
    yield _code(path if is_error or name in RETURNED else _call(path, thing))
    yield from _markdown(thing)
    for member, value in _members(thing):
        yield f"#### `{name}.{member}`"
        if inspect.isfunction(value):
            yield _code(_call(member, value))
        yield from _markdown(getattr(thing, member))


def _members(thing: Any) -> Iterator[tuple[str, Any]]:
    """A class's own functions and properties, as they were before scikit-learn wrapped them."""
    for name, value in vars(thing).items() if inspect.isclass(thing) else ():
        is_public = not name.startswith("_") and name not in BETWEEN_LAYERS
        if is_public and (
            inspect.isfunction(value) or isinstance(value, property | cached_property)
        ):
            yield name, value


def _call(name: str, thing: Any) -> str:
    """The signature without its types, which the descriptions give in words."""
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(thing).parameters.values()
        if parameter.name != "self"
    ]
    signature = inspect.Signature(bare).format(max_width=_WIDTH - len(name))
    return name + signature.replace("'", '"')


def _code(text: str) -> str:
    return f"```py\n{text}\n```"


def _markdown(thing: Any) -> Iterator[str]:
    """A numpydoc docstring: its prose as it is, and each section as a list."""
    if not (text := inspect.getdoc(thing)):
        raise ValueError(f"{thing} needs a docstring, or a place in BETWEEN_LAYERS.")
    prose, *sections = _HEADING.split(re.sub(r":\w+:(?=`)", "", text).replace("``", "`"))
    yield prose.strip()
    for title, body in batched(sections, 2, strict=True):
        yield f"**{title}**"
        yield "\n".join(
            f"- `{'`, `'.join(names.split(', '))}`: {' '.join(meaning.split())}"
            for names, meaning in re.findall(r"^(\S.*)((?:\n +.*)*)", body, re.MULTILINE)
        )


if __name__ == "__main__":
    print(page(), end="")
