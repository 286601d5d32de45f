"""Folds, shuffles, samples and matches go by person."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from connharm.evaluation.held_out import halve_people
from connharm.evaluation.splits import first_places, matches, places_by_turns, with_shuffled_sites
from connharm.evaluation.study import Budget, Study, sample_for
from connharm.methods import ConsistencyThreshold, fit_cohort
from connharm.methods.gamma_glm import GammaGLM
from tests.evaluation.studies import CONSISTENCY, simulated, with_columns

COHORT = simulated(120, 8, repeat_share=0.5, sessions=3, travellers=10, patient_share=0.3)


def study_of(cohort, scored_scans=1000, **settings):
    threshold = ConsistencyThreshold(CONSISTENCY)
    model = fit_cohort(GammaGLM(**settings), cohort, threshold)
    budget = Budget(1000, 1000, scored_scans, halvings=2, shuffles=2, effort=1)
    return Study(cohort, {"tried": model}, sample_for(cohort, model)[0], budget, threshold, 0, True)


@pytest.mark.parametrize("scored_scans", [1000, 50])
def test_no_person_is_on_both_sides_of_a_fold(scored_scans):
    study = study_of(COHORT, scored_scans, fit_on="group=control")
    halvings, person = halve_people(study), study.sample.person
    assert [h.shuffled for h in halvings for _ in h.folds] == [False] * 4 + [True] * 4
    for fold in (fold for halving in halvings for fold in halving.folds):
        assert not set(person[fold.held]) & {*person[fold.fitted], *person[fold.train]}
        assert set(fold.train[study.sample.eligible[fold.train]]) <= set(fold.fitted)
        assert (COHORT.scans["group"].iloc[fold.fitted] == "control").all()
        assert (len(fold.train) + len(fold.held) < len(person)) == (scored_scans == 50)


def test_two_folds_hold_everyone_out_once_and_halve_each_site():
    study = study_of(COHORT)
    first, second = (study.sample[fold.held] for fold in halve_people(study)[0].folds)
    assert sorted([*first.row, *second.row]) == list(range(len(COHORT.scans)))
    assert np.abs(first.people_per_site - second.people_per_site).max() <= 2
    assert len(set(first.person[first.travels])) == 5


def test_a_site_too_small_to_halve_stays_in_every_fit():
    halvings = halve_people(study_of(simulated(nodes=8, site_sizes=[30, 20, 5])))
    assert [halving.never_held for halving in halvings] == [5] * 4
    for halving in halvings:
        for fold in halving.folds:
            assert halving.sample[fold.fitted].people_per_site.tolist() == [15, 10, 5]


def test_a_site_that_travellers_halve_unequally_stays_in_every_fit():
    """Site C has six people, but its traveller is halved among others, leaving two and four."""
    visits = ["A"] * 21 + ["B"] * 20 + ["C"] * 5 + ["CD"] + ["D"] * 5
    pairs = [(f"sub-{n}", site) for n, sites in enumerate(visits) for site in sites]
    people, sites = zip(*pairs, strict=True)
    cohort = with_columns(simulated(len(pairs), 8), participant_id=people, site=sites)
    halving = halve_people(study_of(cohort))[0]
    assert halving.never_held == 6
    for fold in halving.folds:
        assert halving.sample[fold.fitted].people_per_site.min() >= 3


def test_a_shuffle_moves_people_and_keeps_the_design():
    sample = study_of(COHORT, fit_on="group=control").sample
    shuffled = with_shuffled_sites(sample, np.random.default_rng(0))
    assert (shuffled.site != sample.site).mean() > 0.4
    assert pd.Series(shuffled.site).groupby(sample.person_at_site).nunique().max() == 1
    assert (shuffled.travels == sample.travels).all()
    for rows in (sample.eligible, ~sample.eligible):
        assert (shuffled[rows].people_per_site == sample[rows].people_per_site).all()


def test_a_shuffle_gives_a_new_scanner_to_people_who_never_moved_to_it():
    cohort = simulated(120, 8, repeat_share=1, session_years=2, upgrade_share=0.5)
    sample = study_of(cohort).sample
    shuffled = with_shuffled_sites(sample, np.random.default_rng(0))
    assert pd.crosstab(shuffled.site, sample.time).equals(pd.crosstab(sample.site, sample.time))
    assert shuffled.travels.sum() == sample.travels.sum()
    assert sample.travels[shuffled.travels].mean() == pytest.approx(sample.travels.mean(), abs=0.2)


def test_tests_get_one_scan_of_each_person_and_travellers_are_shared_out():
    sample = study_of(simulated(12, 8, travellers=12, repeat_share=0.5)).sample
    chosen = sample[sample.one_scan_each(sample.eligible)]
    assert sorted(chosen.person) == list(range(12))
    assert chosen.people_per_site.tolist() == [4, 4, 4]


def test_a_sample_is_even_over_strata_as_far_as_they_reach():
    strata = np.repeat([0, 1, 2], [100, 50, 4])
    chosen = first_places(places_by_turns(strata, np.random.default_rng(0)), 44)
    assert np.bincount(strata[chosen]).tolist() == [20, 20, 4]


@pytest.mark.parametrize("seed", range(3))
def test_matching_is_valid_and_maximal(seed):
    sample = study_of(simulated(120, 8, 2, seed=seed)).sample
    ((a, b),) = matches(sample)
    assert (a.sex == b.sex).all()
    assert np.abs(a.age - b.age).max() <= 1 + 1e-9
    assert len({*a.person, *b.person}) == 2 * len(a)
    first, second = (sample[rows] for rows in sample.site_rows)
    allowed = (first.sex[:, None] == second.sex) & (abs(first.age[:, None] - second.age) < 1 + 1e-9)
    assert len(a) == (maximum_bipartite_matching(csr_array(allowed)) >= 0).sum()
