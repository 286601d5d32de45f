"""What needs attention, most urgent first."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from connharm.results.record import Results
from connharm.wording import counted, listed

WARNING, NOTE = "warning", "note"
# The section that shows each topic of the evaluation's findings.
ANCHORS = {
    **dict.fromkeys(["small site", "confounding", "range", "left out"], "cohort"),
    **dict.fromkeys(
        ["outliers", "empty regions", "zeroing", "inflation", "thin edges", "model"], "scans"
    ),
    **dict.fromkeys(["site effect", "worse"], "heldout"),
    "biology": "biology",
}


@dataclass(frozen=True)
class Finding:
    severity: str
    topic: str
    text: str
    method: str | None = None

    @property
    def anchor(self) -> str | None:
        return ANCHORS.get(self.topic)


def findings(results: Results, lead: str) -> list[Finding]:
    """Warnings before notes, and within each, first what the answers above have not told.

    That is what concerns the data or the leading method. Topics take turns, so that one with a
    finding for every site cannot crowd out the others.
    """
    turns: Counter[tuple] = Counter()
    places: dict[Finding, tuple[bool, bool, int]] = {}
    for finding in (*_of_the_run(results), *_of_the_tables(results)):
        is_aside = finding.method not in (None, lead) or finding.topic == "site effect"
        urgency = (finding.severity != WARNING, is_aside)
        turns[urgency, finding.topic] += 1
        places[finding] = (*urgency, turns[urgency, finding.topic])
    return sorted(places, key=places.__getitem__)


def _of_the_run(results: Results) -> Iterator[Finding]:
    if lacking := results.not_found:
        outcome = "it was not" if len(lacking) == 1 else "neither was"
        text = (
            f"No column looks like {' or '.join(lacking)}, so {outcome} preserved: any such effect "
            "that goes with site was removed. Add the column, or name it with --preserve."
        )
        yield Finding(WARNING, "confounding", text)
    if results.has("excluded"):
        count = counted(results.tables["excluded"]["scan_id"].nunique(), "scan")
        yield Finding(WARNING, "left out", f"Left out for lack of data: {count}.")
    if ignored := results.settings["ignore_columns"]:
        text = (
            f"--ignore-column left {listed(map(repr, ignored))} unprotected. Any effect of it that "
            "goes with site was removed as if it were site’s."
        )
        yield Finding(WARNING, "confounding", text)


def _of_the_tables(results: Results) -> Iterator[Finding]:
    for row in results.records("findings"):
        method = row["method"] if isinstance(row["method"], str) else None
        yield Finding(row["severity"], row["topic"], row["text"], method)
    told = " ".join(row["text"] for row in results.records("findings"))
    for row in results.records("modelfindings"):
        if row["text"] not in told:
            yield Finding(NOTE, "model", row["text"], row["method"])
