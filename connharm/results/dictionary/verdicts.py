"""The tables that sum the others up."""

from connharm.results.figures import FIGURE
from connharm.results.terms import SAMPLE

TABLES = {
    "summary": (
        "The headline figures of each method, held-out ones first.",
        {
            "method": "The harmonization method.",
            **FIGURE,
            "title": "The figure's name in plain words.",
            "role": "removal: lower is better. preservation: higher is better.",
            "beside": "For a removal figure, the preservation figure to read with it.",
            **SAMPLE,
            "before": "The figure for the masked, unharmonized data.",
            "after": "The figure after this method.",
            "floor": (
                "What this method gives on shuffled site labels: sampling noise alone, the fit's "
                "included unless a saved model was applied. For site_auc, a floor well above 0.5 "
                "is no excuse: it means that the method itself marks each site's scans."
            ),
            "share_left": (
                "After as a share of before, both less the unharmonized data's floor, and not "
                "below 0. It includes the noise that the fit adds. Missing where there was no "
                "clear site effect before."
            ),
        },
    ),
    "findings": (
        "What needs attention, in plain words, warnings first.",
        {
            "severity": "warning: it may change conclusions. note: it is worth knowing.",
            "topic": (
                "small site, confounding, outliers, empty regions, constant edges, thin edges, "
                "range, zeroing, inflation, model, site effect, worse, or biology."
            ),
            "method": "The method concerned; missing if the finding is about the data.",
            "site": "The site concerned; missing if there is no single one.",
            "text": "What was found, and what to do about it.",
        },
    ),
    "notes": (
        "What the evaluation skipped, sampled or restricted.",
        {
            "check": "The check concerned.",
            "kind": "skipped, sampled or restricted.",
            "text": "What was left out, and why.",
            "remedy": "How to get it; missing if there is no way.",
        },
    ),
}
