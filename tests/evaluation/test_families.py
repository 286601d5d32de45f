"""Relatives stay on one side of every split, and count once in every test."""

import numpy as np
import pandas as pd
import pytest

from connharm.analyses.brain_age import split_people
from connharm.errors import DataError
from connharm.evaluation.held_out import halve_people
from connharm.evaluation.splits import halve_families
from connharm.evaluation.study import BUDGETS, Study, sample_for
from connharm.evaluation.vae import matched_split
from connharm.methods import ConsistencyThreshold, fit_cohort
from connharm.methods.gamma_glm import GammaGLM
from tests.evaluation.studies import evaluated, one, pick, simulated, with_columns

TRIPLETS = simulated(180, 8, family_size=3, repeat_share=0.3, travellers=4)
FAMILY, PERSON = TRIPLETS.scans.family, TRIPLETS.scans.participant_id
NUMBER = FAMILY.groupby(TRIPLETS.scans.site).transform(lambda ids: pd.factorize(ids)[0])
TABLES = {
    "plain": FAMILY,
    "some without an id": FAMILY.mask(pd.factorize(FAMILY)[0] % 2 == 0),
    "across sites": "f" + (PERSON.str[4:].astype(int) % 60).astype(str),
    "large": "f" + (PERSON.str[4:].astype(int) // 7).astype(str),
}


def study_of(families):
    cohort = with_columns(TRIPLETS, family=families)
    model, threshold = fit_cohort(GammaGLM(), cohort, 1), ConsistencyThreshold(1)
    sample = sample_for(cohort, model, "family")[0]
    return Study(cohort, {"tried": model}, sample, BUDGETS["full"], threshold, 0, True, "family")


@pytest.mark.parametrize("table", TABLES)
def test_no_family_is_on_both_sides_of_a_split(table):
    study, ids = study_of(TABLES[table]), TABLES[table].fillna(PERSON).to_numpy()
    halvings = halve_people(study)
    ages = split_people(study.cohort.scans, GammaGLM(), "A", 0, True, "family")
    folds = [fold for halving in halvings for fold in halving.folds]
    assert len(folds) == 10
    for fold in [*folds, *ages.folds]:
        seen = np.concatenate([fold.masked, fold.fitted, fold.train])
        assert not set(ids[seen]) & set(ids[fold.held])
    assert all(0.4 < len(fold.held) / len(ids) < 0.6 for fold in folds)
    tested = ids[study.tested_scans()[0]]
    assert sorted(tested) == sorted(set(ids))


def test_the_vae_never_trains_on_a_matched_persons_relatives():
    cohort = simulated(400, 4, 2, family_size=2)
    model, random = fit_cohort(GammaGLM(), cohort, 1), np.random.default_rng(0)
    split = matched_split(sample_for(cohort, model, "family")[0], random)
    trained = cohort.scans.family[split.subsample(random)]
    assert not set(trained) & set(cohort.scans.family[split.matched.row])
    assert (trained.value_counts() == 2).all()


def test_a_family_at_one_site_is_shuffled_whole():
    study = study_of(FAMILY)
    shuffled = halve_people(study)[-1].sample
    stays = ~study.sample.by_family.travels
    assert (pd.Series(shuffled.site)[stays].groupby(FAMILY).nunique() == 1).all()
    assert (shuffled.site != study.sample.site).mean() > 0.4


def test_small_families_even_out_the_large():
    members = np.array([[30, 0], [2, 9], *[[1, 0]] * 40, *[[0, 1]] * 21], dtype=float)
    half = halve_families(members, np.random.default_rng(0))
    assert members[half].sum(axis=0).tolist() == [36, 15]


def test_twins_give_a_site_away_only_if_they_are_split():
    quiet = {"site_mean": 0, "site_spread": 0, "site_covariance": 0, "site_detection": 0}
    twins = simulated(160, 16, 2, family_size=4, kinship=1, site_age_gap=0, **quiet)
    aucs = [
        one(evaluated(twins, family_column=column)["heldout"], method="none", figure="site_auc")
        for column in (None, "family")
    ]
    assert aucs[0].value > 0.8 and aucs[1].value < 0.65


@pytest.mark.parametrize(
    ("families", "text"),
    [
        (NUMBER.groupby(PERSON).transform("first"), "span several sites"),
        (FAMILY.where(FAMILY < "fam-060", "0"), "makes a family of 120 people"),
        (FAMILY.mask(FAMILY.index == PERSON.duplicated().idxmax(), "fam-100"), "several values"),
        (TABLES["large"], "A site has only"),
        (PERSON, "No two people share"),
    ],
)
def test_a_doubtful_column_is_a_warning(families, text):
    cohort = with_columns(TRIPLETS, family=families)
    found = pick(
        evaluated(cohort, level="none", family_column="family")["findings"], topic="families"
    )
    assert sum(text in each for each in found.text[found.severity == "warning"]) == 1


@pytest.mark.parametrize(
    ("column", "text"), [("site", "one family of each site"), ("sex", "2 fam")]
)
def test_a_column_that_cannot_hold_families_is_refused(column, text):
    with pytest.raises(DataError, match=text):
        evaluated(simulated(60, 6), level="none", family_column=column)
