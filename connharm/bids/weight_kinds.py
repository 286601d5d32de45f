"""Settling a selection's kind of weight from its producers, its name and the user's word."""

from collections.abc import Collection
from pathlib import Path

from connharm.bids.datasets import is_own_output
from connharm.bids.derivatives import read_own_json
from connharm.bids.discovery import Series
from connharm.bids.entities import comparable
from connharm.bids.listed_files import LISTED
from connharm.bids.measures import UNNAMED_MEASURE, kind_of
from connharm.bids.scans import Query
from connharm.errors import UsageError, itemized
from connharm.weights import AMOUNT, CORRELATION, SIGNED, WeightKind


class WeightKindError(UsageError):
    """The kind is not known, differs between pooled measures, or is not the one given."""


def settle_kind(label: str, series: Collection[Series], query: Query) -> WeightKind:
    """The kind of the series that go under one measure's label.

    The user's word, or else that of a model or stored results, decides where it is not known to be
    wrong. Renaming a measure says that its old name misleads.
    """
    known = {item.measure: kind for item in series if (kind := written_kind(item))}
    _require_one_kind(known)
    stated = query.weight_kind or query.earlier_kinds.get(comparable(label))
    if all(comparable(label) != comparable(item.measure) for item in series):
        known = {} if stated else known
        if label != UNNAMED_MEASURE and (named := kind_of(label)):
            known[label] = named
        _require_one_kind(known)
    given = None if stated is None else WeightKind.named(stated)
    if not known:
        return given or _kind_of_unknown(label, series)
    name, kind = next(iter(known.items()))
    # Fisher's z is often stored under the name of the correlation that it was made from.
    if (kind, given) == (CORRELATION, SIGNED):
        if query.has_model and query.weight_kind is None:
            raise WeightKindError(
                f"The model was fitted on weights of the kind 'signed', such as Fisher's z, and "
                f"the name {name!r} says that these are correlations. If they are Fisher's z too, "
                "give `weight_kind='signed'`. If they are correlations, turn them into z with "
                "arctanh first, or use a model that was fitted on correlations."
            )
        return SIGNED
    if query.weight_kind not in (None, kind.name):
        raise WeightKindError(
            f"The weights of {name!r} are of the kind {kind.name!r}, and would come out wrong as "
            f"{stated!r}. Leave out `weight_kind`. If the files hold something else than their "
            f"name says, keep it and rename them, as in `measure='NAME={name}'`."
        )
    return kind


def written_kind(series: Series) -> WeightKind | None:
    """What the producer is known to write there. A file that names no measure says nothing."""
    file = series.files[0]
    dataset, sidecar = series.dataset, Path(file.path).with_suffix(".json")
    may_be_ours = sidecar.stem.endswith("_relmat") and (
        dataset.pool == LISTED or is_own_output(dataset.root)
    )
    if may_be_ours and (stated := read_own_json(sidecar).get("WeightKind")):
        return WeightKind.named(stated)
    if series.measure == UNNAMED_MEASURE:
        return None
    return kind_of(series.measure, file.kind.producer)


def _kind_of_unknown(label: str, series: Collection[Series]) -> WeightKind:
    if all(item.measure == UNNAMED_MEASURE for item in series):
        return AMOUNT
    raise WeightKindError(
        itemized(
            f"The name {label!r} does not say what its weights are. Say so with one of:",
            [
                "`weight_kind='amount'`: more means a stronger connection, as with streamlines",
                "`weight_kind='property'`: they describe a connection, as FA and length do",
                "`weight_kind='correlation'`: correlations, from -1 to 1",
                "`weight_kind='signed'`: other values that can be negative, such as Fisher's z",
            ],
        )
    )


def _require_one_kind(known: dict[str, WeightKind]) -> None:
    if len(set(known.values())) > 1:
        raise WeightKindError(
            itemized(
                "These measures are of different kinds, so they are not the same thing:",
                [f"{name!r}: {kind.name}" for name, kind in sorted(known.items())],
                "Join only names of one measure in `measure`.",
            )
        )
