"""Each estimator in `MODELS` gets the tests of conventions, edge cases, updates and saving."""

import pytest
from sklearn.base import clone, is_classifier, is_regressor

from ulmus import (
    BLSClassifier,
    BLSRegressor,
    DeepRVFLClassifier,
    DeepRVFLRegressor,
    ELMClassifier,
    ELMRegressor,
    GrowingRVFLClassifier,
    GrowingRVFLRegressor,
    KernelELMClassifier,
    KernelELMRegressor,
    RVFLClassifier,
    RVFLRegressor,
    UlmusClassifier,
    UlmusRegressor,
)

WIDTH = 48
NETWORKS = [
    cls(n_hidden=WIDTH) for cls in (ELMClassifier, ELMRegressor, RVFLClassifier, RVFLRegressor)
]
FAMILY = [
    cls(**parameters)
    for classes, parameters in {
        (DeepRVFLClassifier, DeepRVFLRegressor): {
            "n_hidden": WIDTH,
            "depth": 2,
            "weights": "uniform",
        },
        (BLSClassifier, BLSRegressor): {
            "n_enhancement": WIDTH,
            "n_groups": 1,
            "weights": "uniform",
        },
        (KernelELMClassifier, KernelELMRegressor): {"n_landmarks": 300},
        (GrowingRVFLClassifier, GrowingRVFLRegressor): {"max_hidden": 32, "weights": "uniform"},
    }.items()
    for cls in classes
]
# The search of weights="auto" takes most of a small fit. ELM shares it with RVFL, which keeps it.
ELMS = [cls(n_hidden=WIDTH, weights="uniform") for cls in (ELMClassifier, ELMRegressor)]
MODELS = [*ELMS, *NETWORKS[2:], *FAMILY, UlmusClassifier(effort=2), UlmusRegressor(effort=2)]
# Classifiers and regressors in turn, for tests of the input handling that all estimators inherit.
ONE_PER_FAMILY = [MODELS[2 * i + i % 2] for i in range(len(MODELS) // 2)]


def make_model_fixture(models):
    """Return a fixture that is parametrised by an unfitted copy of each of `models`."""

    @pytest.fixture(params=list(models), ids=lambda model: type(model).__name__)
    def clone_model(request):
        return clone(request.param)

    return clone_model


model = make_model_fixture(MODELS)
family_model = make_model_fixture(ONE_PER_FAMILY)
classifier = make_model_fixture(filter(is_classifier, MODELS))
regressor = make_model_fixture(filter(is_regressor, MODELS))
network = make_model_fixture(NETWORKS)  # for tests of n_hidden, activation, weights and alpha
