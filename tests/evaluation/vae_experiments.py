"""Newlin et al.'s experiment, which the tests run small and the benchmark at the paper's size."""

from dataclasses import replace

import numpy as np

from connharm.evaluation.vae import matched_split, sample_of, site_differences
from connharm.methods import fit_cohort
from connharm.methods.vae import SiteVAE
from connharm.simulate import simulate_cohort

CONSISTENCY = 0.4


def matched_d(cohort, seed, pairs=np.inf):
    """Mean |d| of the twelve measures by source, with all the unmatched people as training."""
    everyone = sample_of(cohort.scans, "site", None)
    split = matched_split(everyone, np.random.default_rng(seed), pairs)
    assert pairs in (np.inf, split.pairs)
    training, test = cohort.select(split.others.row), cohort.select(split.matched.row)
    model = fit_cohort(SiteVAE(device="cpu", seed=seed), training, CONSISTENCY)
    differences = site_differences(test, model, seed)
    return differences["d"].abs().groupby(differences["source"]).mean()


def simulated_d(training_scans, pairs, nodes, seed):
    """The same on two simulated sites of healthy people. Even seeds have streamline lengths."""
    sizes = [scans + pairs for scans in training_scans]
    healthy = {"patient_share": 0, "repeat_share": 0}
    cohort = simulate_cohort(nodes=nodes, seed=seed, site_sizes=sizes, **healthy).cohort
    return matched_d(replace(cohort, lengths=None) if seed % 2 else cohort, seed, pairs)
