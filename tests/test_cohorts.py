"""The simulated sparse cohort is awkward in the ways that the real one is."""

import numpy as np
import pandas as pd


def test_weights_are_sparse_counts_with_ties(sparse_cohort):
    edges = sparse_cohort.edges
    assert np.array_equal(edges, edges.round())
    assert 0.45 < (edges == 0).mean() < 0.7
    assert all(len(np.unique(scan[scan > 0])) < np.count_nonzero(scan) for scan in edges)


def test_some_edges_are_rare_and_some_nodes_isolated(sparse_cohort):
    seen = np.count_nonzero(sparse_cohort.edges, axis=0)
    assert {0, 1, 2, len(sparse_cohort.scans)} <= set(seen)
    at_site = pd.DataFrame(sparse_cohort.edges > 0).groupby(sparse_cohort.scans["site"]).sum()
    assert ((at_site.min() == 0) & (at_site.max() >= 10)).any()
    assert not sparse_cohort.matrices.any(axis=2).all()


def test_sites_are_unequal_and_people_return(sparse_cohort):
    people = sparse_cohort.scans.groupby("site")["participant_id"]
    assert len(people) == 4 and people.nunique().max() > 4 * people.nunique().min()
    assert (people.size() > people.nunique()).all()
