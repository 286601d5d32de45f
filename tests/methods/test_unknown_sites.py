"""Sites that a model never saw, and sites that take several columns to name."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline

import connharm
from connharm.errors import DataError, UsageError
from connharm.methods import method_class
from tests.commands import STATISTICAL, small_cohort, with_scans


@pytest.fixture(scope="module")
def cohort():
    return small_cohort((30, 26, 22))


@pytest.mark.parametrize("method", STATISTICAL)
def test_adapting_gives_what_adding_the_site_gives_and_leaves_the_model(cohort, method):
    old, new = (cohort.select((cohort.scans["site"] == "C").to_numpy() == flag) for flag in (0, 1))
    model = method_class(method)(unknown_sites="adapt").fit(old.edges, covariates=old.scans)
    extended = model.add_sites(new.edges, covariates=new.scans.drop(columns="group"))
    np.testing.assert_allclose(
        model.transform(cohort.edges, covariates=cohort.scans),
        extended.transform(cohort.edges, covariates=cohort.scans),
    )
    assert model.sites_ == ["A", "B"]
    with pytest.raises(DataError, match="at least 3 people"):
        model.transform(new.edges[:2], covariates=new.scans[:2])


@pytest.mark.parametrize(
    ("target", "settings"),
    [
        ("age", {}),
        ("age", {"preserve": ["spline(age)", "sex"]}),
        ("group", {"preserve": ["age", "group"]}),
        ("group", {"fit_on": "group=control"}),
    ],
    ids=str,
)
@pytest.mark.parametrize("method", ["hurdle", "gamma-glm"])
def test_a_left_out_sites_answers_are_never_read(cohort, method, target, settings):
    scans, at_c = cohort.scans, (cohort.scans["site"] == "C").to_numpy()
    pipeline = make_pipeline(method_class(method)(unknown_sites="adapt", **settings), Ridge())
    predicted = []
    for order in (slice(None), slice(None, None, -1)):
        column = scans[target].copy()
        column[at_c] = column[at_c].to_numpy()[order]
        answers = column * 12 if target == "age" else column == "patient"
        table, folds = with_scans(cohort, **{target: column}).to_frame(), LeaveOneGroupOut()
        found = cross_val_predict(pipeline, table, answers, cv=folds, groups=scans["site"])
        predicted.append(found[at_c])
    assert np.isfinite(predicted).all()
    np.testing.assert_array_equal(*predicted)


def test_the_default_terms_leave_out_a_target_that_applying_would_read(cohort):
    edges, scans = cohort.edges, cohort.scans
    assert connharm.Hurdle().fit(edges, scans["age"], covariates=scans).preserved == ["sex"]
    classes = pd.cut(scans["age"], 3, labels=["young", "middle", "old"])
    assert connharm.Hurdle().fit(edges, classes, covariates=scans).preserved == ["sex"]
    assert "age" in connharm.GammaGLM().fit(edges, scans["age"], covariates=scans).preserved
    assert "age" in connharm.Hurdle().fit(edges, np.arange(78), covariates=scans).preserved


def test_a_misspelt_choice_is_refused(cohort):
    with pytest.raises(UsageError, match="adapt"):
        connharm.Hurdle(unknown_sites="adpat").fit(cohort.edges, covariates=cohort.scans)


def test_each_combination_of_listed_columns_is_a_site(cohort, tmp_path):
    scanner = np.where(cohort.scans["site"] == "A", np.arange(78) % 2 + 1, np.nan)
    scans = cohort.scans.assign(scanner=scanner)
    model = connharm.Hurdle(site=["site", "scanner"]).fit(cohort.edges, covariates=scans)
    assert model.sites_ == ["A+1", "A+2", "B", "C"]
    named = scans.assign(site=scans["site"] + [{1: "+1", 2: "+2"}.get(s, "") for s in scanner])
    expected = connharm.Hurdle().fit_transform(cohort.edges, covariates=named)
    model.save(tmp_path / "model.npz")
    found = connharm.load_model(tmp_path / "model.npz").transform(cohort.edges, covariates=scans)
    np.testing.assert_array_equal(found, expected)
    connharm.ConsistencyThreshold(site=["site", "scanner"]).fit(cohort.edges, covariates=scans)
    with pytest.raises(UsageError, match="no column 'scanner'"):
        model.transform(cohort.edges, covariates=cohort.scans)
