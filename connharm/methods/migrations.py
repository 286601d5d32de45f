"""Bringing model files of earlier formats to the present one, with the same results."""

from typing import Any

import numpy as np

from connharm.design.terms import parse_terms

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]

# Where a file records no range, values within this many standard deviations count as inside it.
USUAL = 3


def from_format_1(header: Header, arrays: Arrays) -> None:
    """Format 1 has no ranges and no largest weights, and its hurdle knows no scale."""
    header["ranges"] = _estimated_ranges(header["coding"], header["census"])
    arrays["largest"] = np.zeros(len(arrays["mask"]))
    if header["method"] == "hurdle":
        sites = len(header["census"])
        arrays |= _hurdle_without_scale(arrays)
        arrays["site_slopes"] = np.tile(arrays["slopes"], (sites, 1, 1))
        arrays["site_scale"] = np.zeros(sites)
    elif header["method"] == "vae":
        inner = {n.removesuffix("_of_hurdle"): a for n, a in arrays.items() if "_of_hurdle" in n}
        arrays |= {f"{name}_of_hurdle": new for name, new in _hurdle_without_scale(inner).items()}
    for unused in ("pattern_variance", "slope_noise", "unadjusted", "least_gap"):
        for name in (unused, f"{unused}_of_hurdle"):
            arrays.pop(name, None)


def _hurdle_without_scale(arrays: Arrays) -> Arrays:
    """With no weight on any edge, every scan has the scale 1."""
    terms, edges = arrays["slopes"].shape
    # A model of travelling subjects has none of what only adding a site needs.
    noise, people = arrays.get("slope_noise", np.zeros((terms, terms))), arrays.get("people", 0)
    # A covariate that had one slope for all edges keeps it about as firmly as any other.
    firmness = np.linalg.pinv(noise) + people * np.diag(noise.diagonal() < 1e-15)
    return {
        "scale_weights": np.zeros(edges),
        "scale_slopes": np.zeros((terms, 1)),
        "scale_centre": np.zeros(()),
        "target_scale": np.zeros(()),
        "slope_precision": firmness,
        "patterns": np.empty((0, 1 + len(arrays["target"]), edges)),
    }


def _estimated_ranges(coding: Header, census: list[Header]) -> Header:
    """No one of n values lies over √(n − 1) standard deviations from their mean (Samuelson 1968).

    Holding effects only beyond that changes no fitted scan. Nothing bounds a site that was added.
    """
    farthest = np.sqrt(sum(site["scans"] for site in census if not site["added"]) - 1)
    usual, possible = {}, {}
    for name in coding["terms"]:
        factor, *others = parse_terms([name])[-1]
        if others or name in coding["levels"] or factor.kind == "power":
            continue
        first = coding["owners"].index(name)
        ends = coding["centre"][first] + coding["scale"][first] * np.outer(
            [USUAL, farthest], [-1, 1]
        )
        ends[0] = ends[0].clip(*ends[1])
        usual[factor.column], possible[factor.column] = (
            np.exp(ends) if factor.kind == "log" else ends
        ).tolist()
    anything = {column: [-np.inf, np.inf] for column in usual}
    sites = {site["site"]: anything if site["added"] else possible for site in census}
    return {"fitted": usual, "sites": sites, "estimated": True}
