"""Whether people scanned repeatedly keep their identity, and travellers agree across sites."""

from itertools import combinations

import numpy as np
import pandas as pd

from connharm.design.visits import LONG
from connharm.evaluation.splits import Sample, first_places, places_by_turns
from connharm.evaluation.study import MORE_PEOPLE, Rows, Study, labelled, note, skipped
from connharm.stats import mean_known, ratio, squares, standardised

FEWEST_FOR_ICC = 3
_NO_TRAVELLERS = "Nobody was scanned at two sites at about the same time."


def check_repeats(study: Study, method: str) -> Rows:
    sample, results = study.sample, []
    columns = study.tested_edges
    sessions = pd.Series(sample.session).groupby(sample.person_at_site).transform("nunique")
    retested = sessions.to_numpy() > 1
    checks = [
        ("retest", retest, retested, "Nobody was scanned in two sessions at one site."),
        ("travellers", travellers, sample.travels, _NO_TRAVELLERS),
    ]
    for name, check, repeated, reason in checks:
        if not repeated.any():
            results += skipped(name, reason, "Include such scans, if there are any.")
            continue
        chosen = _drawn(study, repeated)
        if len(chosen) < repeated.sum():
            text = f"It uses {len(chosen)} of the {repeated.sum()} scans of such people."
            results += note(name, "sampled", text, study.budget.remedy)
        rows = check(study.harmonized(method).weights(chosen.row, columns, chosen.site), chosen)
        if len(rows):
            results.append((name, rows))
        elif check is travellers:
            results += skipped(name, reason)
        else:
            text = "No site has two people with repeated scans to tell apart."
            results += skipped(name, text, MORE_PEOPLE)
    return labelled(results, method=method)


def _drawn(study: Study, repeated: np.ndarray) -> Sample:
    sample = study.sample[repeated]
    _, firsts, person = np.unique(sample.person, return_index=True, return_inverse=True)
    place = places_by_turns(sample.site[firsts], study.random("repeats"))[person]
    return sample[first_places(place, study.budget.people)]


def retest(weights: np.ndarray, sample: Sample) -> pd.DataFrame:
    """A row per site at which someone has scans of several sessions, and is not alone."""
    profiles, rows = _profiles(sample.kind.evened(weights)), []
    for site, own in sample.occupied():
        here = sample[own]
        same_person = here.person[:, None] == here.person
        retests = same_person & (here.session[:, None] != here.session)
        repeated = retests.any(axis=1)
        if not repeated.any() or same_person.all():
            continue
        similarity = profiles[own] @ profiles[own].T
        best_own = np.where(retests, similarity, -np.inf).max(axis=1)
        best_other = np.where(same_person, -np.inf, similarity).max(axis=1)
        per_scan = {
            "identified": best_own > best_other,
            "own_similarity": ratio((similarity * retests).sum(axis=1), retests.sum(axis=1)),
            "other_similarity": similarity.mean(axis=1, where=~same_person),
            "difference": _difference(weights[own], weights[own[retests.argmax(axis=1)]]),
        }
        people = pd.DataFrame(per_scan)[repeated].groupby(here.person[repeated]).mean()
        rows.append({"site": site, "people": len(people), **people.mean()})
    return pd.DataFrame(rows)


def travellers(weights: np.ndarray, sample: Sample) -> pd.DataFrame:
    """A row per pair of sites at both of which someone was scanned, at about the same time.

    Scans that are further apart should differ, and a method that erased that would look best.
    """
    once = (
        ~pd.DataFrame({"who": sample.person_at_site, "when": sample.time}).duplicated().to_numpy()
    )
    weights, sample = weights[once], sample[once]
    profiles, rows = _profiles(sample.kind.evened(weights)), []
    for (site_a, a), (site_b, b) in combinations(sample.occupied(), 2):
        is_pair = sample.person[a, None] == sample.person[b]
        in_a, in_b = np.nonzero(is_pair)
        is_close = abs(sample.time[a[in_a]] - sample.time[b[in_b]]) < LONG
        firsts = np.unique(sample.person[a[in_a[is_close]]], return_index=True)[1]
        in_a, in_b = in_a[is_close][firsts], in_b[is_close][firsts]
        if not len(in_a):
            continue
        first, second = weights[a[in_a]], weights[b[in_b]]
        gains = ratio(abs(second).sum(axis=1), abs(first).sum(axis=1))
        rows.append(
            {
                "site_a": site_a,
                "site_b": site_b,
                "people": len(first),
                "difference": mean_known(_difference(first, second)),
                "total_ratio": np.exp(mean_known(np.log(gains[gains > 0]))),
                "icc": mean_known(icc(first, second)) if len(first) >= FEWEST_FOR_ICC else np.nan,
                "identified": _identified(profiles[a[in_a]] @ profiles[b[in_b]].T),
            }
        )
    return pd.DataFrame(rows)


def icc(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """ICC(A,1) of McGraw and Wong between two ratings of the same people, for each column."""
    count, sums, gaps = len(first), first + second, first - second
    people = squares(sums - sums.mean(axis=0)) / (2 * (count - 1))
    error = squares(gaps - gaps.mean(axis=0)) / (2 * (count - 1))
    raters = count * gaps.mean(axis=0) ** 2 / 2
    return ratio(people - error, people + error + 2 * (raters - error) / count)


def _profiles(values: np.ndarray) -> np.ndarray:
    """Rows whose products are the correlations between scans' standardised values."""
    return standardised(standardised(values).T).T / np.sqrt(values.shape[1])


def _difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return ratio(np.abs(first - second).sum(axis=1), (abs(first) + abs(second)).sum(axis=1) / 2)


def _identified(similarity: np.ndarray) -> float:
    if len(similarity) < 2:
        return np.nan
    return float(
        np.mean([similarity.argmax(axis) == np.arange(len(similarity)) for axis in (0, 1)])
    )
