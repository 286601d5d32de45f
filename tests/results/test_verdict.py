"""The first screen must not flatter. Each case plants figures, and reads the answers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from connharm.results.findings import find
from connharm.results.finished_run import Results
from connharm.results.schema import SCHEMAS
from connharm.results.summary import summarise
from connharm.results.verdict import judge

FLOORS = {"site_auc": 0.5, "held_auc": 0.5, "edge_eta2": 0.02, "graph_f": 0.1}
BIOLOGY = {"retest_id": 0.9, "sex_auc": 0.8, "age_r": 0.6, "order_kept": 1}
RAW = {"site_auc": 0.98, "held_auc": 0.98, "edge_eta2": 0.2, "graph_f": 0.6}
HALF = {"site_auc": 0.7, "held_auc": 0.7, "edge_eta2": 0.08, "graph_f": 0.3}


SETTINGS = {"evaluation": "standard", "preserve": ["age"], "ignore_columns": []}


def planted(methods, raw=RAW, own_floors=FLOORS, warnings=(), spread=0.005, people=1000, **tables):
    """A run of two sites with these held-out figures, summed up as the evaluation does."""
    before = BIOLOGY | raw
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
            "people": people / 2,
        }
        for method, figures in values.items()
        for name, value in figures.items()
    ]
    unchanged = dict.fromkeys(["zeroed_share", "zeroed_weight_share", "inflated_edges"], 0.0)
    rows = {
        "heldout": held,
        "sites": [{"site": site, "fitted_people": people / 2} for site in "AB"],
        "heldoutsites": [{"method": "none", "site": site, "site_auc": 0.9} for site in "AB"],
        "siteweights": [{"method": m, "site": "A", "scans": people, **unchanged} for m in values],
        "models": [{"method": m, "kept_edges": 10, "constant_edges": 0} for m in methods],
        "findings": [
            {"severity": "warning", "topic": t, "method": m, "text": t} for m, t in warnings
        ],
    }
    frames = {name: pd.DataFrame(some) for name, some in rows.items()}
    frames["summary"] = summarise(frames, refit=True)
    frames |= {name: pd.DataFrame(some) for name, some in tables.items()}
    return Results({"methods": list(methods), "settings": SETTINGS}, frames, {})


def told(question, after, **more):
    answer = judge(planted({"combat": after}, **more)).answers[question]
    return answer.headline, " ".join(answer.evidence)


def found(after, **more):
    findings = judge(planted({"combat": after}, **more)).findings
    return {finding.topic: finding for finding in findings}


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
    assert "Still easy to recognise (AUC): B (0.95)." in evidence
    finding = found(FLOORS, heldoutsites=sites)["site effect"]
    assert finding.severity == "warning"
    assert "Still easy to recognise (AUC): B (0.95)." in finding.text


def test_a_methods_own_noise_is_no_excuse():
    _, evidence = told(1, RAW, own_floors=RAW)
    assert "AUC of 0.98 (chance: 0.50)" in evidence
    assert "The method itself makes" in evidence


def test_making_it_worse_is_said_first():
    assert told(1, FLOORS | {"graph_f": 0.9})[0] == "On some figures, more"


def test_a_small_share_that_is_beyond_noise_is_not_called_none():
    after = FLOORS | {"edge_eta2": 0.03}
    assert told(1, after)[0] == "Most is gone, some remains"
    assert found(after)["site effect"].severity == "note"


def test_a_fair_share_within_noise_may_remain():
    after = FLOORS | {"site_auc": 0.6}
    assert told(1, after, people=40)[0] == "Most is gone, some remains"
    assert found(after, people=40)["site effect"].text.startswith("A site effect may remain")


@pytest.mark.parametrize(
    ("after", "own_floors"),
    [(FLOORS | {"held_auc": 0.9}, FLOORS), (FLOORS | {"graph_f": 0.5}, FLOORS | {"graph_f": 0.5})],
)
def test_half_of_any_figure_is_a_warning_whatever_the_methods_own_floor(after, own_floors):
    assert found(after, own_floors=own_floors)["site effect"].severity == "warning"


def test_an_effect_that_only_became_clear_is_not_little_to_remove():
    raw, after = FLOORS | {"site_auc": 0.56}, {"site_auc": 0.6}
    assert told(1, after, raw=raw)[0] == "Sites still differ"
    assert found(after, raw=raw)["site effect"].severity == "warning"


@pytest.mark.parametrize(("people", "floor", "is_marked"), [(1000, 0.62, True), (40, 0.7, False)])
def test_both_say_or_neither_that_a_method_marks_sites(people, floor, is_marked):
    run = {"own_floors": FLOORS | {"site_auc": floor}, "people": people}
    for text in (told(1, RAW, **run)[1], found(RAW, **run)["site effect"].text):
        assert ("The method itself makes" in text) == is_marked


def test_findings_that_were_written_by_other_limits_are_judged_anew():
    stored = [("combat", "worse"), ("combat", "zeroing")]
    assert set(found(HALF, warnings=stored)) == {"site effect", "zeroing"}


@pytest.mark.parametrize(
    ("after", "warnings", "headline"),
    [
        ({}, [], "Yes, on these checks"),
        ({"retest_id": 0.83}, [], "Mostly"),
        ({}, [("combat", "zeroing")], "Yes, but see the warnings"),
        ({}, [("hurdle", "biology"), ("hurdle", "zeroing")], "Yes, on these checks"),
        ({"retest_id": 0.1}, [], "No: see the warning"),
    ],
)
def test_biology(after, warnings, headline):
    assert told(2, after, warnings=warnings)[0] == headline


def test_a_prediction_that_failed_anyway_is_no_loss():
    raw, after = RAW | {"age_r": 0.15, "sex_auc": 0.58}, {"age_r": -0.1, "sex_auc": 0.42}
    assert told(2, after, raw=raw)[0] == "Yes, on these checks"
    assert "biology" not in found(after, raw=raw)


def test_an_unprotected_covariate_qualifies_a_yes():
    row = {"column": "group", "share_explained": 0.4, "p": 0.001}
    assert told(2, {}, confounding=[row | {"protected": "preserved"}])[0] == "Yes, on these checks"
    assert told(2, {}, confounding=[row | {"protected": "no"}])[0] == "Yes, but see the warnings"
    results = planted({"combat": {}})
    run = {**results.run, "settings": SETTINGS | {"ignore_columns": ["group"]}}
    assert judge(replace(results, run=run)).answers[2].headline == "Yes, but see the warnings"


class Unremarkable:
    site_column = "site"

    def site_summary(self):
        return SCHEMAS["model"].table(pd.DataFrame([{"site": "A", "people": 99, "thin_edges": 0}]))

    def findings(self):
        return []

    def outside_range(self, covariates):
        return []


def random_run(random):
    """Figures anywhere from their floor to their end, and most of them near a limit."""

    def near(figures, ends):
        return {
            name: value + (ends[name] - value) * random.choice([0, 0.1, 1]) * random.random()
            for name, value in figures.items()
        }

    nothing = dict.fromkeys(BIOLOGY, 0)
    raw = near(FLOORS, RAW) | near(BIOLOGY, nothing)
    start = FLOORS if random.random() < 0.7 else {name: raw[name] for name in FLOORS}
    kept = {name: raw[name] for name in BIOLOGY}
    after = near(start, raw if start is FLOORS else RAW)
    after |= near(kept, nothing) if random.random() < 0.5 else kept
    sites = [{"method": "combat", "site": s, "site_auc": random.uniform(0.4, 0.9)} for s in "AB"]
    people = random.choice([40, 200, 5000])
    return planted({"combat": after}, raw, near(FLOORS, RAW), people=people, heldoutsites=sites)


def test_the_answers_never_disagree_with_the_table_of_findings():
    severity_of = {
        "Little or none beyond noise": None,
        "There was little to remove": None,
        "Too few people to tell": None,
        "Most is gone, some remains": "note",
        "Less, but sites still differ": "warning",
        "Sites still differ": "warning",
        "Most of it": "warning",
    }
    scans = pd.DataFrame(columns=["method", "site", "scan_id", "failed", "outlier", "outlier_z"])
    random, seen = np.random.default_rng(0), set()
    for _ in range(200):
        results = random_run(random)
        written = find({**results.tables, "scans": scans}, {"combat": Unremarkable()}, scans)
        verdict = judge(replace(results, tables={**results.tables, "findings": written}))
        _, left, biology = (answer.headline for answer in verdict.answers)
        severity = dict(zip(written["topic"], written["severity"], strict=True))
        assert sorted(finding.text for finding in verdict.findings) == sorted(written["text"])
        assert ("worse" in severity) == (left == "On some figures, more")
        assert "worse" in severity or severity.get("site effect") == severity_of[left]
        assert ("biology" in severity) == biology.startswith("No:")
        seen |= {left, biology}
    assert seen >= {*severity_of, "On some figures, more", "Mostly", "Yes, on these checks"}
    assert "No: see the warning" in seen


def test_a_better_prediction_is_suspected_of_leaking():
    assert "was given age and sex" in told(2, {"age_r": 0.8})[1]
    assert "was given age and sex" not in told(2, {})[1]


def best(*arguments, **more):
    answer = judge(planted(*arguments, **more)).best
    return answer.headline, " ".join(answer.evidence)


def test_the_method_that_left_least_wins_whatever_the_order():
    methods = {"hurdle": HALF, "combat": RAW, "vae": FLOORS | {"order_kept": 0.9}}
    headline, evidence = best(methods)
    assert headline == best(dict(reversed(methods.items())))[0] == "vae"
    assert "0.50, against 0.70 for the next best" in evidence
    assert "Then come hurdle and combat." in evidence
    assert "hurdle does better on order of people kept (1.00 against 0.90)" in evidence


def test_removing_the_biology_too_does_not_win():
    headline, evidence = best({"vae": FLOORS | {"retest_id": 0.1}, "combat": HALF})
    assert headline == "combat"
    assert "Ranked lower for losing biology: vae." in evidence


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


def test_findings_come_by_harm_and_then_by_the_scans_concerned():
    rows = [
        ("note", "confounding", np.nan),
        ("warning", "thin edges", np.nan),
        ("warning", "outliers", 2),
        ("warning", "small site", 16),
        ("warning", "failed scans", 1),
        ("warning", "change over time", np.nan),
    ]
    stored = pd.DataFrame(rows, columns=["severity", "topic", "scans"])
    stored = stored.assign(method=np.nan, text=stored["topic"])
    results = planted({"combat": FLOORS}, findings=stored)
    assert [finding.topic for finding in judge(results).findings] == list(stored["topic"][::-1])


def test_a_stored_finding_for_every_site_cannot_crowd_out_the_others():
    rows = [*(("outliers", site) for site in "ABC"), ("thin edges", "A")]
    stored = pd.DataFrame(rows, columns=["topic", "site"])
    stored = stored.assign(severity="warning", method=np.nan, text=stored["site"])
    topics = [f.topic for f in judge(planted({"combat": FLOORS}, findings=stored)).findings]
    assert topics == ["outliers", "thin edges", "outliers", "outliers"]


@pytest.mark.parametrize(("people", "is_lost"), [(40, False), (1000, True)])
def test_a_prediction_must_have_beaten_chance_among_this_many_people(people, is_lost):
    raw, after = RAW | {"sex_auc": 0.68, "age_r": 0.35}, {"sex_auc": 0.5, "age_r": 0.1}
    assert ("biology" in found(after, raw=raw, people=people)) == is_lost
    assert ("Sex was not predictable" in told(2, after, raw=raw, people=people)[1]) != is_lost


@pytest.mark.parametrize(("people", "headline"), [(60, "Mostly"), (1000, "No: see the warning")])
def test_a_fall_that_chance_could_give_is_told_but_is_no_loss(people, headline):
    assert told(2, {"sex_auc": 0.68}, people=people)[0] == headline


def test_associations_with_an_age_that_cannot_be_predicted_are_no_loss():
    raw = RAW | {"age_tpr": 1}
    assert "biology" in found({"age_tpr": 0.3}, raw=raw)
    assert "biology" not in found({"age_tpr": 0.3}, raw=raw | {"age_r": 0.05})


@pytest.mark.parametrize(
    ("methods", "raw"),
    [
        ({"combat": FLOORS}, FLOORS),
        ({"combat": HALF, "vae": RAW}, FLOORS),
        ({"combat": RAW}, HALF),
        ({"combat": RAW, "vae": FLOORS | {"retest_id": 0.1}}, HALF),
    ],
)
def test_the_unharmonized_data_can_be_the_answer(methods, raw):
    assert best(methods, raw)[0] == "Use the unharmonized data"


def test_they_are_not_where_a_method_helps_or_few_people_hide_a_large_effect():
    assert best({"combat": RAW, "vae": FLOORS}, HALF)[0] == "vae"
    assert judge(planted({"combat": FLOORS | {"site_auc": 0.9}}, HALF)).best is None
    few = judge(planted({"combat": HALF}, HALF, people=12))
    assert few.best is None and few.answers[1].headline == "Too few people to tell"


def test_a_figure_has_one_value_wherever_it_is_shown():
    methods = {"vae": HALF | {"site_auc": 0.48, "held_auc": 0.876}, "combat": RAW}
    verdict = judge(planted(methods, own_floors=FLOORS | {"held_auc": 0.47}))
    best, left = (" ".join(answer.evidence) for answer in (verdict.best, verdict.answers[1]))
    assert "in new people: 0.48, against 0.98" in best and "AUC of 0.48 (chance: 0.50)" in left
    assert "reaches 0.88 (chance: 0.50)" in left and "explains 8.0% of" in left
    assert "to 0.88 (chance gives 0.50)" in verdict.findings[0].text
    assert "to 8.0% (chance gives 2.0%)" in verdict.findings[0].text
