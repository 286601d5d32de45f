"""The tables that connharm writes and reads back: tab-separated, as BIDS prescribes."""

import csv
import io
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import orjson
import pandas as pd

from connharm.formats.delimited import guarded, unguarded

MISSING = "n/a"
_DTYPES = {"number": "float64", "integer": "int64", "boolean": "bool", "string": "str"}


def column_format(values: pd.Series) -> str:
    """The BIDS ``Format`` of a column."""
    kind = pd.api.types.infer_dtype(values)
    if kind in ("boolean", "integer") and not values.hasnans:
        return kind
    return "number" if kind in ("floating", "integer", "mixed-integer-float") else "string"


def encode_tsv(rows: pd.DataFrame) -> bytes:
    body = zip(*(_cells(rows[name]) for name in rows), strict=True) if len(rows) else ()
    return encode_rows([guarded(str(name)) for name in rows], body)


def encode_rows(header: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    """Encode cells just as they are."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerow(header)
    writer.writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


def _cells(values: pd.Series) -> list:
    kind = column_format(values)
    if kind == "string":
        cells = values.to_numpy(dtype=object, na_value=MISSING).tolist()
        changed = {c: safe for c in set(cells) if isinstance(c, str) and (safe := guarded(c)) != c}
        return [changed.get(cell, cell) for cell in cells] if changed else cells
    # pandas' own writer takes several times as long over floats.
    array = values.to_numpy(_DTYPES[kind], **{"na_value": np.nan} if kind == "number" else {})
    printed = orjson.dumps(np.ascontiguousarray(array), option=orjson.OPT_SERIALIZE_NUMPY)
    return printed[1:-1].decode().replace("null", MISSING).split(",")


def read_tsv(path: Path, formats: Mapping[str, str], skip: Collection[str] = ()) -> pd.DataFrame:
    """Read what `encode_tsv` wrote. A column without a format is text."""
    dtypes = defaultdict(lambda: "str", {guarded(n): _DTYPES[kind] for n, kind in formats.items()})
    rows = pd.read_csv(
        path,
        sep="\t",
        dtype=dtypes,
        keep_default_na=False,
        na_values=[MISSING],
        usecols=lambda name: unguarded(name) not in skip,
    )
    for name in rows.select_dtypes("str"):
        texts = rows[name].dropna().unique()
        if changed := {text: plain for text in texts if (plain := unguarded(text)) != text}:
            rows[name] = rows[name].replace(changed)
    return rows.rename(columns=unguarded)
