"""What the fit did, as table columns and as sentences."""

import numpy as np
import pandas as pd

from connharm.methods.base import PER_SITE, Parameters
from connharm.methods.hurdle.presence import LIMITS
from connharm.results.schema import SCHEMAS
from connharm.results.table import Table

WORTH_SAYING = 0.01


def with_presence(table: Table, model: Parameters) -> Table:
    schema = SCHEMAS["model"]
    columns = {name: model[PER_SITE + name] for name in ("thin_edges", *schema.optional)}
    return schema.table(table.rows.assign(**columns))


def findings(rows: pd.DataFrame, reference: int | None) -> list[str]:
    return [*_on_dropping(rows), *_on_gaps(rows, reference)]


def _on_gaps(rows: pd.DataFrame, reference: int | None) -> list[str]:
    sentences = []
    for row in rows[rows.matched < 1].itertuples():
        sentences.append(
            f"Site {row.site!r} was taken only {row.matched:.0%} of the way to the common level, "
            f"since a site gives up at most about {LIMITS[0]:.0%} of its connections and "
            f"{LIMITS[1]:.0%} of its weight. It remains denser than the sites that set the level."
        )
    for row in rows[rows.too_sparse | (rows.gap >= WORTH_SAYING)].itertuples():
        if row.too_sparse:
            cause = "detects so few connections that the other sites were not taken down to it"
        elif row.added:
            cause = "was added after the common level was fixed"
        elif reference not in (None, row.Index):
            cause = "is sparser than the reference site"
        else:
            continue
        sentences.append(
            f"Site {row.site!r} {cause}, so it keeps its gap: it lacks {row.gap:.0%} of the "
            "connections that the others have. Keep site in later models, or check its "
            "tractography."
        )
    return sentences


def _on_dropping(rows: pd.DataFrame) -> list[str]:
    connections = np.average(rows.dropped_connections, weights=rows.scans)
    if not connections or not rows.sets_level.any():
        return []
    weight = np.average(rows.dropped_weight, weights=rows.scans)
    setter = rows.loc[rows.sets_level.idxmax()]
    return [
        f"To match how often the sites detect each edge, hurdle set {connections:.2%} of the "
        f"fitted scans' connections to zero, which held {weight:.2%} of their weight. Site "
        f"{setter.site!r} set the level most often: on {setter.sets_level:,} of the "
        f"{rows.sets_level.sum():,} edges where the sites differ."
    ]
