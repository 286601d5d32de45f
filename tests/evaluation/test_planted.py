"""The effects that a run plants in the user's own scans."""

from dataclasses import replace

import numpy as np
import pytest

import connharm
from benchmarks.designs import upgrade
from connharm.evaluation.planted import check_planted
from connharm.evaluation.run import study_of
from connharm.evaluation.study import gathered
from connharm.methods import fit_cohort
from connharm.runtime.diskarray import DiskArray
from tests.commands import small_cohort


def planted(estimator, cohort, group=None, refit=True):
    models = {"it": fit_cohort(estimator, cohort, 0.8)}
    study = study_of(cohort, models, "standard", 0.8, 0, refit, None)[0]
    tables = gathered(check_planted(study, group))
    return tables["planted"].set_index("term") if "planted" in tables else tables["notes"]


@pytest.fixture(scope="module")
def unbalanced():
    return small_cohort((50, 50), nodes=16, patient_share=(0.2, 0.8))


def test_an_unprotected_effect_loses_the_share_that_site_explains(unbalanced):
    rows = planted(connharm.GammaGLM(preserve=[], ignore_columns=["group"]), unbalanced, "group")
    is_patient = unbalanced.scans["group"] == "patient"
    explained = np.corrcoef(is_patient, unbalanced.scans["site"] == "A")[0, 1] ** 2
    assert not rows["protected"].any()
    assert rows["recovered"]["group"] == pytest.approx(1 - explained, abs=0.04)


@pytest.mark.parametrize("kind", ["amount", "property", "correlation", "signed"])
def test_protected_effects_come_back_whole(unbalanced, kind):
    shares = unbalanced.edges / (unbalanced.edges + unbalanced.edges.mean(axis=0) + 1e-9)
    edges = {"amount": unbalanced.edges, "property": shares}.get(kind, 1.6 * shares - 0.7)
    cohort = replace(unbalanced, edges=edges, kind=kind)
    rows = planted(connharm.Hurdle(preserve=["age", "group"], accept=["node-order"]), cohort)
    assert rows["protected"].to_dict() == {"age": True, "group": True, "sex": False}
    np.testing.assert_allclose(rows["recovered"][["age", "group"]], 1, atol=0.06)


def test_time_is_planted_where_people_changed_scanner(tmp_path):
    edges, scans = upgrade(people=40, nodes=12)
    cohort = replace(small_cohort(), edges=edges, scans=scans)
    rows = planted(connharm.GammaGLM(), cohort)
    assert rows["recovered"]["time_since_baseline"] == pytest.approx(1, abs=0.05)
    on_disk = DiskArray.create(tmp_path, edges.shape)
    on_disk[:] = edges
    again = planted(connharm.GammaGLM(), replace(cohort, edges=on_disk))
    np.testing.assert_allclose(again["recovered"], rows["recovered"])


def test_a_saved_model_is_not_credited_with_a_fit_that_was_not_tried(unbalanced):
    notes = planted(connharm.GammaGLM(fit_on="group=control"), unbalanced, refit=False)
    assert notes["kind"].tolist() == ["skipped"]
