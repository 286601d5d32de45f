"""The first screen must not flatter. Each case plants figures, and reads the answers."""

import numpy as np
import pandas as pd
import pytest

from connharm.report.attention import findings
from connharm.report.ranking import rank_methods
from connharm.report.verdict import answers
from connharm.results.figures import FIGURES
from connharm.results.record import Results

FLOORS = {"site_auc": 0.5, "held_auc": 0.5, "edge_eta2": 0.02, "graph_f": 0.1}
BIOLOGY = {"retest_id": 0.9, "sex_auc": 0.8, "age_r": 0.6, "order_kept": 1}
RAW = {"site_auc": 0.98, "held_auc": 0.98, "edge_eta2": 0.2, "graph_f": 0.6}
HALF = {"site_auc": 0.7, "held_auc": 0.7, "edge_eta2": 0.08, "graph_f": 0.3}


def planted(methods, raw=RAW, own_floors=FLOORS, warnings=(), spread=0.005, **tables):
    before = raw | BIOLOGY
    values = {"none": before} | {name: before | after for name, after in methods.items()}
    held = [
        {
            "method": method,
            "figure": name,
            "value": value,
            "low": value - spread,
            "high": value + spread,
            "floor": (FLOORS if method == "none" else own_floors).get(name, np.nan),
            "sample": "held-out",
        }
        for method, figures in values.items()
        for name, value in figures.items()
    ]
    summary = []
    for row in held[len(before) :]:
        name, floor = row["figure"], FLOORS.get(row["figure"], np.nan)
        left = (row["value"] - floor) / (before[name] - floor) if before[name] > floor else np.nan
        changes = {"before": before[name], "after": row["value"], "share_left": left}
        summary.append(row | FIGURES[name]._asdict() | changes)
    found = [{"severity": "warning", "topic": t, "method": m, "text": t} for m, t in warnings]
    rows = {"heldout": held, "summary": summary, "findings": found, **tables}
    settings = {"evaluation": "standard", "preserve": ["age"], "ignore_columns": []}
    run = {"methods": list(methods), "settings": settings}
    return Results(run, {name: pd.DataFrame(some) for name, some in rows.items()}, {})


def told(question, after, **more):
    answer = answers(planted({"combat": after}, **more), "combat")[question]
    return answer.verdict.headline, " ".join(answer.evidence)


@pytest.mark.parametrize(
    ("raw", "headline"),
    [
        (RAW, "Large"),
        (HALF, "Moderate"),
        (FLOORS | {"site_auc": 0.6}, "Small"),
        (FLOORS | {"graph_f": 0.6}, "Large"),
        (FLOORS, "Not clearly above noise"),
    ],
)
def test_size(raw, headline):
    assert told(0, FLOORS, raw=raw)[0] == headline


@pytest.mark.parametrize(
    ("after", "headline"),
    [
        (FLOORS, "Little or none beyond noise"),
        (HALF, "Most is gone, some remains"),
        (FLOORS | {"held_auc": 0.9}, "Less, but sites still differ"),
        (RAW, "Most of it"),
    ],
)
def test_the_worst_figure_decides_what_is_left(after, headline):
    assert told(1, after)[0] == headline


def test_one_recognisable_site_is_not_hidden_by_the_mean():
    sites = [{"method": "combat", "site": s, "site_auc": a} for s, a in [("A", 0.5), ("B", 0.95)]]
    headline, evidence = told(1, FLOORS, heldoutsites=sites)
    assert headline == "Less, but sites still differ"
    assert "Still easy to tell: B (0.95)." in evidence


def test_a_methods_own_noise_is_no_excuse():
    _, evidence = told(1, RAW, own_floors=RAW)
    assert "AUC 0.98 (noise floor: 0.50)" in evidence
    assert "The method itself marks sites" in evidence


def test_making_it_worse_is_said_first():
    assert told(1, FLOORS, warnings=[("combat", "worse")])[0] == "On some figures, more"


@pytest.mark.parametrize(
    ("after", "warnings", "headline"),
    [
        ({}, [], "Yes, on these checks"),
        ({"retest_id": 0.83}, [], "Mostly"),
        ({}, [("combat", "zeroing")], "Yes, but see the warnings"),
        ({}, [("hurdle", "biology")], "Yes, on these checks"),
        ({"retest_id": 0.1}, [("combat", "biology")], "No: see the warning"),
    ],
)
def test_biology(after, warnings, headline):
    assert told(2, after, warnings=warnings)[0] == headline


def test_a_better_prediction_is_suspected_of_leaking():
    assert "leaking" in told(2, {"age_r": 0.8})[1]
    assert "leaking" not in told(2, {})[1]


def best(*arguments, **more):
    answer = rank_methods(planted(*arguments, **more)).answer
    return answer.verdict.headline, " ".join(answer.evidence)


def test_the_method_that_left_least_wins_whatever_the_order():
    methods = {"hurdle": HALF, "combat": RAW, "vae": FLOORS | {"order_kept": 0.9}}
    headline, evidence = best(methods)
    assert headline == best(dict(reversed(methods.items())))[0] == "vae"
    assert "0.50, against 0.70 for the next best" in evidence
    assert "Then come hurdle and combat." in evidence
    assert "hurdle does better on order of people kept (1.00 against 0.90)" in evidence


def test_removing_the_biology_too_does_not_win():
    headline, evidence = best({"vae": FLOORS, "combat": HALF}, warnings=[("vae", "biology")])
    assert headline == "combat"
    assert "Marked down for losing biology: vae." in evidence


def test_an_auc_below_chance_earns_nothing():
    overfitted = {"site_auc": 0.2, "held_auc": 0.2, "edge_eta2": 0.03, "graph_f": 0.1}
    assert best({"vae": overfitted, "combat": FLOORS})[0].startswith("combat")


def test_a_lead_within_the_spread_of_the_folds_is_narrow():
    assert best({"vae": FLOORS, "combat": HALF}, spread=0.2)[0] == "vae, narrowly"


def test_a_tie_in_rank_is_narrow():
    methods = {"vae": HALF | {"site_auc": 0.5}, "combat": HALF | {"graph_f": 0.1}}
    assert best(methods)[0].endswith(", narrowly")


def test_methods_are_not_ranked_without_held_out_figures():
    assert best({"vae": FLOORS, "combat": HALF}, heldout=[])[0] == "Not known"


def test_one_topic_cannot_crowd_out_the_others():
    rows = [("note", "small site"), *[("warning", "outliers")] * 5, ("warning", "confounding")]
    found = [
        {"severity": severity, "topic": topic, "method": np.nan, "text": str(number)}
        for number, (severity, topic) in enumerate(rows)
    ]
    results = planted({"combat": HALF}, findings=found, excluded=[{"scan_id": "sub-1"}])
    topics = [finding.topic for finding in findings(results, "combat")]
    assert topics == ["left out", "outliers", "confounding", *["outliers"] * 4, "small site"]
