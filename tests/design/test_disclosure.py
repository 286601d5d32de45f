"""Nothing that is written describes fewer than five people, by itself or by subtraction."""

import json

import numpy as np
import pandas as pd
import pytest

import connharm
from connharm.design.disclosure import WITHHELD, with_rare_levels_pooled
from tests.commands import QUICK, read_table, run, small_cohort, study_of, with_scans


@pytest.mark.parametrize(
    ("people", "written"),
    [
        ({"a": 5, "b": 20}, {"a": 5, "b": 20}),
        ({"a": 3, "b": 20}, {WITHHELD: 23}),
        ({"a": 1, "b": 20, "c": 9}, {"b": 20, WITHHELD: 10}),
        ({"a": 3, "b": 20, "c": 4, "d": 2}, {"b": 20, WITHHELD: 9}),
        ({"a": 4}, {WITHHELD: 4}),
    ],
)
def test_a_rare_level_cannot_be_worked_out(people, written):
    assert with_rare_levels_pooled(pd.Series(people)).to_dict() == written


def test_the_table_and_the_report_withhold_a_small_site(tmp_path):
    cohort = small_cohort((14, 12, 3))
    ages = np.r_[np.linspace(20.3, 59.7, 26), 41.7, 43.1, 47.9]
    sexes = [*"FM" * 7, *"FF", *"M" * 10, *"FFM"]
    output = tmp_path / "out"
    run(study_of(with_scans(cohort, age=ages, sex=sexes), tmp_path), output, "group", *QUICK)
    rows = read_table(output, "covariates").set_index(["column", "site"]).sort_index()
    age, numbers = rows.loc["age"], ["mean", "sd", "min", "max"]
    assert age.loc["C", numbers].tolist() == ["n/a"] * 4
    assert age.loc["A", numbers].astype(float).tolist() == pytest.approx(
        [ages[:14].mean(), ages[:14].std(ddof=1), 20, 45], rel=1e-4
    )
    assert rows.loc["sex", "level"].tolist() == ["F", "M", WITHHELD, WITHHELD]
    (report,) = output.glob("group_*.html")
    assert report.read_text().count(WITHHELD) >= 3 and "44.2 ±" not in report.read_text()


def test_a_model_counts_no_rare_diagnosis(tmp_path):
    cohort = small_cohort((15, 15))
    scans = cohort.scans.assign(group=["rare", *["control"] * 10, *["patient"] * 4] * 2)
    connharm.GammaGLM().fit(cohort.edges, covariates=scans).save(tmp_path / "model.npz")
    header = json.loads(str(np.load(tmp_path / "model.npz")["header"]))
    assert header["diagnoses"] == {"group": {"control": 22, "patient": 8}}


def test_a_small_added_site_has_no_range_of_its_own():
    cohort = small_cohort((15, 15, 5, 4), patient_share=0)
    new = cohort.scans["site"].isin(["C", "D"]).to_numpy()
    model = connharm.GammaGLM().fit(cohort.edges[~new], covariates=cohort.scans[~new])
    assert list(model.add_sites(cohort.edges, covariates=cohort.scans).ranges_.sites) == ["C"]
