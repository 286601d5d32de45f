"""The errors that users can cause, each with its exit code, and help in wording them."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class ConnharmError(Exception):
    """A problem whose message names the cause and the remedy, and needs no traceback.

    Every error that bad input causes is one. Its remedy names what to set as Python does, in
    backticks: `preserve` or `device='cpu'`. The command line words these as its options.
    """

    exit_code = 1


class LevelError(ConnharmError):
    """The analysis level is neither participant nor group."""

    exit_code = 17


class NothingSelectedError(ConnharmError, LookupError):
    """No connectome was found, or the filters matched none."""

    exit_code = 18


class UsageError(ConnharmError, ValueError):
    """An option is wrong, or one is needed to settle a choice."""

    exit_code = 64


class DataError(ConnharmError, ValueError):
    """A matrix or table is malformed, ambiguous or cannot support the model."""

    exit_code = 65


class MissingInputError(ConnharmError):
    """An input file is absent, unreadable or not fetched."""

    exit_code = 66


class ModelError(ConnharmError, ValueError):
    """A model file is damaged, too new, or does not fit the data."""

    exit_code = 67


class LimitError(ConnharmError, ValueError):
    """An input exceeds a stated limit."""

    exit_code = 68


class UnavailableError(ConnharmError):
    """An optional package, a device or the scheduler is not available."""

    exit_code = 69


class OutputError(ConnharmError):
    """The output folder cannot be used."""

    exit_code = 73


class StorageError(ConnharmError):
    """Reading or writing failed midway, as on a full disk."""

    exit_code = 74


class WorkerError(ConnharmError):
    """A worker process was killed."""

    exit_code = 75


def quoted(names: Iterable[object], most: int = 12) -> str:
    """List names for a message. Quoting shows stray spaces and defuses control characters."""
    texts = [repr(str(name)) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest if texts else "none"


def near_match(wrong: object, known: Iterable[object]) -> str:
    """Ask whether a similar known name was meant, or say nothing if there is none."""
    folded = {str(name).casefold(): str(name) for name in known}
    close = get_close_matches(str(wrong).casefold(), folded, n=1)
    return f"Did you mean {folded[close[0]]!r}? " if close else ""


def choices(wrong: object, known: Iterable[object]) -> str:
    """Say which known name was probably meant, and list them all."""
    names = list(known)
    return f"{near_match(wrong, names)}The choices are: {quoted(names, most=40)}."


def itemized(headline: str, problems: Sequence[str], remedy: str = "", most: int = 50) -> str:
    """Lay out several problems of one kind, so that users can fix them in one go."""
    lines = [headline, *(f"  - {problem}" for problem in problems[:most])]
    if len(problems) > most:
        lines.append(f"  ... and {len(problems) - most} more")
    return "\n".join([*lines, remedy] if remedy else lines)


def raise_all(errors: Sequence[ConnharmError]) -> None:
    """Stop with all of these problems, if there are any, under the first one's exit code."""
    if len(errors) == 1:
        raise errors[0]
    if errors:
        messages = [str(error).replace("\n", "\n    ") for error in errors]
        raise type(errors[0])(itemized(f"There are {len(errors)} problems:", messages))
