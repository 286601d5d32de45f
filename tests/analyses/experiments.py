"""The analyses on repeated simulations.

The tests run these small. `python -m tests.analyses.experiments [METHOD ...]` prints the figures
of docs/brain-age.md and docs/group-differences.md.
"""

import sys

import pandas as pd

from connharm.analyses.brain_age import brain_age
from connharm.analyses.clinical import clinical
from connharm.analyses.contrast import contrast
from connharm.graph import SHEN_MEASURES_UNSCALED, graph_measures
from connharm.methods import fit_cohort, method_class
from connharm.simulate import simulate_cohort

CONSISTENCY = 0.4
PRESERVE = ["age", "age^2", "sex", "group"]
GROUPS = {"column": "group", "case": "patient", "control": "control"}
UNBALANCED = {"site_sizes": [100, 100], "patient_share": [0.9, 0.1]}


def fitted(cohort, methods, **settings):
    return {m: fit_cohort(method_class(m)(**settings), cohort, CONSISTENCY) for m in methods}


def measured(cohort, models, names=SHEN_MEASURES_UNSCALED):
    edges = {"none": cohort.edges * next(iter(models.values())).mask_}
    edges |= {
        m: model.transform(cohort.edges, covariates=cohort.scans) for m, model in models.items()
    }
    sides, ids = cohort.nodes.hemisphere, cohort.scans.scan_id
    return {
        method: graph_measures(values, hemispheres=sides, measures=names).per_scan.assign(
            scan_id=ids
        )
        for method, values in edges.items()
    }


def brain_age_at_other_sites(methods, repeats, **settings):
    """The mean of each figure over the simulations, by protocol and method."""
    tables = []
    for seed in range(repeats):
        cohort = simulate_cohort(seed=seed, **settings).cohort
        found = brain_age(
            cohort, fitted(cohort, methods), site="A", consistency=CONSISTENCY, seed=seed
        )
        tables.append(found["brainage"].rows.query("tested_on == 'all other sites'"))
    rows = pd.concat(tables).assign(better=lambda rows: rows.mae_change < 0)
    columns = ["mae", "r", "better", "mean_mae", "site_mean_mae"]
    return rows.groupby(["protocol", "method"], sort=False)[columns].mean()


def rejection_rates(methods, repeats, names=SHEN_MEASURES_UNSCALED, scores=True, **settings):
    """The share of simulations with p < 0.05, by term, method and adjustment, for each measure.

    It includes what connharm never reports: harmonized data tested without site.
    """
    tables = []
    for seed in range(repeats):
        cohort = simulate_cohort(seed=seed, **settings).cohort
        models = fitted(cohort, methods, preserve=PRESERVE)
        for method, table in measured(cohort, models, names).items():
            groups = contrast(cohort, models, {"none": table}, **GROUPS)["contrast"]
            tables.append(groups.rows.assign(method=method))
            if scores:
                found = clinical(cohort, models, {"none": table}, columns=["score"])["clinical"]
                tables.append(found.rows.assign(method=method, term="score"))
    rows = pd.concat(tables).assign(found=lambda rows: rows.p < 0.05)
    return rows.pivot_table("found", ["term", "method", "adjustment"], "measure", sort=False)


def main(methods):
    def show(title, table):
        print(f"\n{title}\n{table.round(3).to_string()}", flush=True)

    def rates(repeats, **settings):
        table = rejection_rates(methods, repeats, nodes=30, **settings).sort_index()
        return table.assign(mean=table.mean(axis=1))

    show("Brain age", brain_age_at_other_sites(methods, 20))
    show("Brain age, no age effect", brain_age_at_other_sites(methods, 20, age_effect=0))
    show("Power", rates(200, patient_deficit=0.1))
    show("False positives at 90/10", rates(400, patient_deficit=0, **UNBALANCED))


if __name__ == "__main__":
    main(sys.argv[1:] or ["hurdle", "gamma-glm", "combat"])
