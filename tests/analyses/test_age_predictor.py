"""The age predictor is scikit-learn's PCA and SVR under a grid search, only faster."""

import numpy as np
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from threadpoolctl import threadpool_limits

from connharm.analyses import brain_age as age_predictor
from connharm.analyses.brain_age import train_age_predictor
from connharm.simulate import simulate_cohort


class UnitVariancePCA(PCA):
    def fit_transform(self, features, y=None):
        return self.fit(features).transform(features)

    def transform(self, features):
        variance = self.explained_variance_.sum() * (1 - 1 / self.n_samples_)
        return super().transform(features) / np.sqrt(variance)


@pytest.fixture(scope="module")
def cohort():
    return simulate_cohort(140, 20, 1, repeat_share=0, sparsity=0, age_effect=0.15).cohort


def test_choices_and_predictions_match_a_grid_search(cohort):
    edges, ages = cohort.edges, cohort.scans.age.to_numpy()
    features = StandardScaler().fit(np.cbrt(edges[:110])).transform(np.cbrt(edges))
    scaler = StandardScaler().fit(ages[:110, None])
    grid = {
        "pca__n_components": age_predictor.COMPONENTS,
        "svr__kernel": age_predictor.KERNELS,
        "svr__C": age_predictor.PENALTIES,
    }
    search = GridSearchCV(
        Pipeline([("pca", UnitVariancePCA(svd_solver="full")), ("svr", SVR())]),
        grid,
        scoring="neg_mean_absolute_error",
        cv=KFold(5, shuffle=True, random_state=3),
    )
    expected = TransformedTargetRegressor(search, transformer=scaler)
    # Ninety small decompositions take ten times as long on threads that compete for a core.
    with threadpool_limits(1):
        expected.fit(features[:110], ages[:110])

    found = train_age_predictor(edges[:110], np.arange(190), ages[:110], seed=3)
    assert expected.regressor_.best_params_ == {
        "pca__n_components": found.axes.shape[1],
        "svr__kernel": found.regression.kernel,
        "svr__C": found.regression.C,
    }
    assert found.cv_mae == pytest.approx(
        -expected.regressor_.best_score_ * ages[:110].std(), rel=1e-3
    )
    np.testing.assert_allclose(
        found.predict(edges[110:]), expected.predict(features[110:]), atol=0.05
    )


def test_units_and_edges_that_training_never_saw_do_not_matter(cohort):
    edges, ages = cohort.edges.copy(), cohort.scans.age.to_numpy()
    expected = train_age_predictor(edges[:30, 1:], np.arange(1, 190), ages[:30], 0).predict(edges)
    edges[:30, 0] = 0
    found = train_age_predictor(edges[:30] * 1e-9, np.arange(190), ages[:30], 0)
    np.testing.assert_allclose(found.predict(edges[30:] * 1e-9), expected[30:], atol=0.05)
