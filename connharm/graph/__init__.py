"""Network measures, over many scans at once."""

from typing import TYPE_CHECKING, Any

from connharm.graph.hemispheres import hemispheres_of
from connharm.graph.names import (
    DESCRIPTIONS,
    HEMISPHERIC_MEASURES,
    NEWLIN_MEASURES,
    NEWLIN_MEASURES_MM,
    NEWLIN_MEASURES_RELATIVE,
    NODAL_MEASURES,
    RELATIVE,
    SHEN_MEASURES,
    SHEN_MEASURES_UNSCALED,
    TITLES,
    UNREACHABLE_SHARE,
    counted_once,
    is_nodal,
    measures_of,
)

if TYPE_CHECKING:
    from connharm.graph.measures import GraphMeasures, graph_measures

__all__ = [
    "DESCRIPTIONS",
    "HEMISPHERIC_MEASURES",
    "NEWLIN_MEASURES",
    "NEWLIN_MEASURES_MM",
    "NEWLIN_MEASURES_RELATIVE",
    "NODAL_MEASURES",
    "RELATIVE",
    "SHEN_MEASURES",
    "SHEN_MEASURES_UNSCALED",
    "TITLES",
    "UNREACHABLE_SHARE",
    "GraphMeasures",
    "counted_once",
    "graph_measures",
    "hemispheres_of",
    "is_nodal",
    "measures_of",
]


def __getattr__(name: str) -> Any:
    # Participant jobs and the report need only the names above, and should not wait for numba.
    if name not in ("GraphMeasures", "graph_measures"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from connharm.graph import measures

    return getattr(measures, name)
