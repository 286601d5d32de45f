"""A finding, and the order of findings by the harm that they can do."""

from collections import Counter
from collections.abc import Iterable
from math import inf
from typing import NamedTuple

WARNING, NOTE = "warning", "note"
# From the most harmful to the least. In one group, what concerns more scans comes first.
TOPICS = (
    # The written matrices can give a wrong answer.
    ("biology", "change over time", "worse", "accepted"),
    ("confounding", "failed scans", "inflation", "motion", "families"),
    # Some of the scans are doubtful.
    ("divided site", "outliers", "left out", "small site", "range"),
    # Detail was lost, or a site effect remains, which a later model can allow for.
    ("zeroing", "thin edges", "empty regions"),
    ("site effect", "model", "constant edges"),
)
_PLACES = {
    topic: (group, place) for group, some in enumerate(TOPICS) for place, topic in enumerate(some)
}


class Finding(NamedTuple):
    """A row of the table findings."""

    severity: str
    topic: str
    text: str
    method: str | None = None
    site: str | None = None
    scans: int | None = None


def severity(is_grave: bool) -> str:
    return WARNING if is_grave else NOTE


def by_harm(findings: Iterable[Finding], lead: str | None = None) -> list[Finding]:
    """Warnings before notes and, in each, those on another method than the ``lead`` last."""
    repeats: Counter[str] = Counter()
    places = {}
    for finding in findings:
        group, place = _PLACES[finding.topic]
        # Where each site has a finding of its own, they must not crowd out the other topics.
        is_of_site = finding.site is not None and finding.method is None
        repeats[finding.topic] += is_of_site
        places[finding] = (
            finding.severity != WARNING,
            lead is not None and finding.method not in (None, lead),
            is_of_site and repeats[finding.topic] > 1,
            group,
            -(finding.scans or inf),
            place,
        )
    return sorted(places, key=places.__getitem__)
