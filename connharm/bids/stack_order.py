"""What a stack without ids holds of its scans must fit the table's rows that they take."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

from connharm.bids.entities import entities_in
from connharm.bids.participant_tables import BLANKS, labels_in, loose_label
from connharm.design.demographics import demographic_of
from connharm.errors import DataError
from connharm.formats.delimited import NOT_FINITE, is_number, parse_numbers
from connharm.formats.sheets import Sheet, fold

_MOST_WORDS_OF_ID = 4


def require_same_order(own: Sheet, table: Sheet, listed: Sequence[Mapping[str, str]]) -> None:
    """Stop where a variable of the file shows that the table's rows are other scans'.

    Parameters
    ----------
    listed
        The entities of each of the table's rows.
    """
    for position, name in enumerate(own.header):
        labels = labels_in(own, position, "sub")
        if (row := _first_of_another(labels, listed)) is not None:
            raise DataError(
                f"{name!r} of {own.path} holds the ids of {table.path}, in another order: scan "
                f"{row + 1} has {labels[row]!r}, and that row is of {listed[row]['sub']!r}. Save "
                "the scans' ids in the file as participant_id, or put the rows in its order. If "
                f"{name!r} does not say whose the scans are, remove it."
            )
        for at, column in enumerate(table.header):
            if _topic(name) == _topic(column) and not _agree(
                own.column(position), table.column(at)
            ):
                raise DataError(
                    f"{own.path} has no ids, so its scans take the rows of {table.path} in order. "
                    f"But its {name!r} does not agree with the column {column!r} there. Save the "
                    "scans' ids in the file as participant_id, or put the rows in its order. If "
                    f"the order is right, remove {name!r} from the file."
                )


def _first_of_another(labels: list[str], listed: Sequence[Mapping[str, str]]) -> int | None:
    """If these are ids, or names made from them, the first that is not of its row's scan."""
    ids = [loose_label(row["sub"]) for row in listed]
    known = set(ids)
    held = [known & _possible_ids(label) for label in labels]
    found = set().union(*held)
    # Ages and dates hold some small numbers by chance.
    is_numeric = "".join(found).isdecimal()
    if not (found == known and all(held) if is_numeric else 2 * len(found) > len(known)):
        return None
    for at, (label, row) in enumerate(zip(labels, listed, strict=True)):
        named = entities_in(label)
        keys = named.keys() & row.keys() & {"ses", "run"}
        if ids[at] not in held[at] or any(
            loose_label(named[k]) != loose_label(row[k]) for k in keys
        ):
            return at
    return None


def _possible_ids(label: str) -> set[str]:
    words = [] if is_number(label) else re.findall(r"\d+|[^\W\d_]+", label)
    lengths = range(1, _MOST_WORDS_OF_ID + 1)
    runs = ("".join(words[at : at + length]) for at in range(len(words)) for length in lengths)
    return set(map(loose_label, [label, *runs]))


def _topic(name: str) -> str:
    return demographic_of(name) or fold(name).removesuffix("s")


def _agree(first: list[str], second: list[str]) -> bool:
    """Whether one column may be the other, rounded, in other units or under other codes."""
    cells = ((a.strip().lower(), b.strip().lower()) for a, b in zip(first, second, strict=True))
    pairs = {pair for pair in cells if not {*pair} & {*BLANKS, *NOT_FINITE}}
    ours, theirs = {a for a, _ in pairs}, {b for _, b in pairs}
    if len(ours) < 2:
        return True
    (left, _), (right, _) = parse_numbers(ours), parse_numbers(theirs)
    numbers = sorted((left[a], right[b]) for a, b in pairs if a in left and b in right)
    # A few cells, such as an age of 89+, may be words.
    if 2 * len(numbers) > len(pairs):
        return all(earlier <= later for (_, earlier), (_, later) in pairwise(numbers))
    is_swapped = any(a != b and a in theirs and b in ours for a, b in pairs)
    return not is_swapped and len(pairs) == max(len(ours), len(theirs))
