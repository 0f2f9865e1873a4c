"""The table estimators follow scikit-learn's conventions."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.tabular.conftest import MODELS
from tests.tabular.factories import (
    assert_same_predictions,
    make_customer_data,
    make_numeric_data,
    predict_outputs,
)
from ulmus import CAWI


@parametrize_with_checks(MODELS)
def test_estimator_passes_scikit_learn_check(estimator, check):
    check(estimator)


def test_estimator_works_in_pipeline_with_frames(model):
    X, y = make_numeric_data(model, 300)
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), model).fit(X, y)
    assert pipeline.score(*make_numeric_data(model, 300, seed=1)) > 0.8
    assert list(pipeline[-1].feature_names_in_) == ["x0", "x1", "x2", "x3"]


def test_grid_search_sets_nested_cawi_parameter(network):
    X, y = make_numeric_data(network, 120)
    X[:, 2] += 3 * X[:, 0]
    network.set_params(weights=CAWI(family="gaussian"))
    scoring = "neg_log_loss" if hasattr(network, "predict_proba") else "r2"
    grid = {"weights__shrinkage": [0.0, 0.9]}
    search = GridSearchCV(network, grid, cv=2, scoring=scoring, error_score="raise").fit(X, y)
    assert np.ptp(search.cv_results_["mean_test_score"]) > 1e-6
    assert search.best_estimator_.weights.shrinkage == search.best_params_["weights__shrinkage"]
    assert network.weights.shrinkage == CAWI().shrinkage


def test_clone_is_unfitted_and_refits_identically(model):
    X, y = make_customer_data(model, 100)
    cloned = clone(model.fit(X, y))
    with pytest.raises(NotFittedError):
        cloned.predict(X)
    assert_same_predictions(cloned.fit(X, y), model, X, tolerance=0)


def test_unpickled_model_predicts_and_updates(model):
    X, y = make_customer_data(model, 150)
    unpickled = pickle.loads(pickle.dumps(model.fit(X[:100], y[:100])))
    np.testing.assert_array_equal(predict_outputs(unpickled, X), predict_outputs(model, X))
    assert_same_predictions(
        unpickled.partial_fit(X[100:], y[100:]), model.partial_fit(X[100:], y[100:]), X
    )


def test_second_fit_discards_previous_state(model):
    X, y = make_numeric_data(model, 80)
    expected = clone(model).fit(X, y)
    assert_same_predictions(
        model.fit(*make_customer_data(model, 80)).fit(X, y), expected, X, tolerance=0
    )
    assert not hasattr(model, "feature_names_in_")
