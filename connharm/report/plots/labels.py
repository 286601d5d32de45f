"""Long names, cut short enough for a figure and still told apart."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

LONGEST_LABEL = 34
# What is kept of the start that several names share.
_START = 13
_WORD = re.compile(r"[^\W_]+[\W_]*|[\W_]+")


def printable(text: str) -> str:
    """Control characters would make an SVG invalid."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def told_apart(labels: Iterable[str]) -> list[str]:
    """Shorten labels so that those that differ stay distinct, keeping the words that differ."""
    labels = list(labels)
    cut = {label: _ends(label) for label in labels}
    for same in [text for text, count in Counter(cut.values()).items() if count > 1]:
        alike = [label for label, text in cut.items() if text == same]
        cut |= {label: _difference(label, alike) for label in alike}
    while len(counts := Counter(cut.values())) < len(cut):
        cut = {
            label: text if counts[text] == 1 else f"{text[: LONGEST_LABEL - 7]} ({at})"
            for at, (label, text) in enumerate(cut.items(), 1)
        }
    return [cut[label] for label in labels]


def with_short_names(labels: Iterable[str], short: Mapping[str, str]) -> list[str]:
    """Give the long names in these labels their ``short`` forms, and shorten the other labels.

    So a site is called the same in every figure, whichever others stand beside it. Each line of
    a label is cut by itself.
    """
    lines = [label.split("\n") for label in labels]
    names = re.compile("|".join(map(re.escape, sorted(short, key=len, reverse=True))) or "(?!)")
    others = [line for label in lines for line in label if not names.search(line)]
    cut = dict(zip(others, told_apart(others), strict=True))

    def written(line: str) -> str:
        return cut.get(line) or printable(names.sub(lambda name: short[name[0]], line))

    return ["\n".join(map(written, label)) for label in lines]


def _ends(label: str) -> str:
    """Cut in the middle, since similar names tend to differ at either end."""
    half = LONGEST_LABEL // 2
    return printable(
        label if len(label) <= LONGEST_LABEL else f"{label[:half]}…{label[1 - half :]}"
    )


def _difference(label: str, alike: Sequence[str]) -> str:
    """The label's start, and the place where it parts from the one most like it."""
    words = _WORD.findall(label)
    shared = max(_shared(words, _WORD.findall(other)) for other in alike if other != label)
    head = words[0][:_START].rstrip()
    room = LONGEST_LABEL - len(head) - 2
    # The word before often says what a number counts.
    start = shared - 1 if len("".join(words[shared - 1 : shared + 1]).rstrip()) <= room else shared
    start, end = max(start, 1), max(shared + 1, 2)
    while end < len(words) and len("".join(words[start : end + 1]).rstrip()) <= room:
        end += 1
    middle = "".join(words[start:end]).rstrip()[:room]
    return printable(f"{head}…{middle}{'…' * (not label.endswith(middle))}")


def _shared(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(first), len(second)))
