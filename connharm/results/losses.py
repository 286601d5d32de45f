"""The table ``steps`` in words: what the written matrices lost, and to which step."""

from collections.abc import Iterator

from connharm.results.finished_run import Results
from connharm.results.table import MASK_STEP, METHOD_STEP, THRESHOLD_STEP
from connharm.wording import listed, percent


def what_was_dropped(results: Results, method: str) -> Iterator[str]:
    if not (steps := results.records("steps", method=method)):
        yield from _inside_the_mask(results, method)
    elif steps := [row for row in steps if row["connections_share"] > 0]:
        names = {THRESHOLD_STEP: "the thresholds", MASK_STEP: "the edge mask", METHOD_STEP: method}
        edges, weight = (sum(r[f"{of}_share"] for r in steps) for of in ("connections", "weight"))
        held = f" and {percent(weight)} of its weight" * results.kind.is_amount
        parts = (f"{percent(row['connections_share'])} to {names[row['step']]}" for row in steps)
        lost = f"The input lost {percent(edges)} of its connections{held}"
        if len(steps) == 1:
            yield f"{lost}, all to {names[steps[0]['step']]}."
        else:
            yield f"{lost}. Of its connections, it lost {listed(parts)}."
    elif results.has_thresholds:
        yield "Every connection of the input was kept."


def _inside_the_mask(results: Results, method: str) -> Iterator[str]:
    """All that a run without that table can tell."""
    if results.has_thresholds and (rows := results.records("siteweights", method=method)):
        most = max(row["zeroed_share"] for row in rows)
        dropped = f"at most {percent(most)} at any site" if most else "none"
        yield (
            "What the thresholds and the edge mask took was not recorded. Of the connections that "
            f"they left, {method} dropped {dropped}."
        )
