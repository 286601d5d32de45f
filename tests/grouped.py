"""Ninety observations in three groups, on which statistics are compared with references."""

import numpy as np

RANDOM = np.random.default_rng(0)
GROUPS = RANDOM.choice([1, 4, 5], 90, p=[0.5, 0.3, 0.2])
COVARIATES = RANDOM.normal(size=(90, 2)) + 0.3 * GROUPS[:, None]
# Counts with zeros and ties, whose mean and spread differ between the groups.
VALUES = np.floor(RANDOM.gamma(1.5, 2 + 0.3 * GROUPS[:, None], (90, 7)))
PARTS = [VALUES[group == GROUPS] for group in (1, 4, 5)]
