import re

import pytest

from connharm.catalogue import METHODS
from connharm.report.methods_text import write_methods
from connharm.results.finished_run import Results
from tests.report.runs import SITES


def written(run, **record):
    return write_methods(Results(run.record | record, run.tables, run.dictionaries))


@pytest.mark.parametrize(
    ("method", "cited"),
    {
        "hurdle": [],
        "gamma-glm": ["shen2025"],
        "combat": ["fortin2017", "johnson2007"],
        "covbat": ["chen2022", "johnson2007"],
        "log-combat": ["johnson2007", "shen2025"],
        "log-covbat": ["chen2022", "shen2025"],
        "vae": ["newlin2025"],
    }.items(),
)
def test_cites_what_ran_and_nothing_else(full_run, method, cited):
    options = {"vae": {"preset": "compact", "learning": "joint"}}
    text = written(full_run.only("sites"), methods=[method], method_settings=options)
    assert method in METHODS
    keys = re.findall(r"@article\{(\w+),", text.bibtex)
    assert keys == sorted([*cited, "beer2020", "nygaard2016", "roberts2017"])
    assert text.markdown.count("doi:") == len(keys)
    assert ("not been peer reviewed" in text.markdown) == (method in ("hurdle", "vae"))
    assert "Keep site as a covariate" in text.markdown


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"fit_on": "group=control"}, "only from the scans whose group was “control”"),
        ({"mask_on": "group=control"}, "over the scans whose group was “control” were"),
        ({"mask_rule": "weights"}, "whose weight had the lowest"),
        ({"mask_rule": None}, "in the saved model’s mask were kept."),
        ({"reference_site": "01"}, "Site 01 was the reference"),
        ({"preserve": ["participant_id"]}, "as their own controls"),
        ({"preserve": ["spline(age,5)"]}, "effects of a spline of age (5 degrees of freedom) were"),
        ({"preserve": ["log(icv)", "age^3:sex"]}, "the logarithm of icv and age cubed × sex"),
        ({"offset": 2.5e-7}, "before fitting was 2.5 × 10⁻⁷."),
        ({"offset": 0.5}, "before fitting was 0.5"),
        ({"model": "m.npz", "added_sites": ["G"]}, "extended to G"),
    ],
)
def test_follows_the_settings(full_run, settings, phrase):
    assert phrase not in written(full_run).markdown
    assert phrase in written(full_run.with_settings(**settings)).markdown


def test_follows_the_participant_steps(full_run):
    steps = {"min_weight": 5, "min_fraction": None, "density": 0.125, "normalize": "gmwmi"}
    text = written(full_run.with_settings(consistency=1), participant=steps).markdown
    assert "weight was below 5 or outside the strongest 12.5% of possible edges" in text
    assert "volume of the grey–white matter interface" in text
    assert "Roberts et al." not in text


def test_names_are_not_read_as_markdown(report):
    assert r"half of site \<script\>alert(1)\</script\>" in report.methods.markdown


def test_nothing_is_left_in_the_notation_of_code(full_run):
    run = full_run.with_settings(fit_on="group=control", subset="sex=F", preserve=["age^2:sex"])
    text = " ".join(written(run).paragraphs).replace(SITES[0], "")
    assert "below 10⁻⁷ of the scan’s total" in text
    assert re.search(r"controlling for [\w, ]+ and site\.", text)
    assert not re.findall(r"\de[-+]\d|\^|=|\w:\w|`|\b(?:nan|None|n/a)\b|\w, site\.", text)


def test_only_what_was_shuffled_is_said_to_be(full_run):
    floors = full_run.tables["heldout"].query("method == 'none' and shuffles > 0")
    constant = floors["figure"][floors["floor"] == 0.5]
    assert set(constant) == {"site_auc", "held_auc"}
    assert "The AUC was compared with the chance level of 0.5" in written(full_run).markdown
    assert "refitted" not in written(full_run.with_settings(model="m.npz")).markdown
