import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import loguniform, norm, randint, ttest_1samp, uniform
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from tests.study.factories import COLUMNS, make_daily_sales, make_quadratic_data
from ulmus import CAWI, ELMRegressor, Forecaster, HeuristicSearchCV, HiddenWeights, backtest, load
from ulmus.messages import InputError
from ulmus.study.optimisers import OPTIMISERS, Problem
from ulmus.study.search import BudgetExhaustedError
from ulmus.study.space import SearchSpace, find_input_names

parametrize_method = pytest.mark.parametrize("method", OPTIMISERS)
ONE_SPLIT = [(np.arange(60), np.arange(60, 90))]


class Paraboloid(BaseEstimator):
    """Its score is a paraboloid in the parameters, with the maximum at a=0.8, b=0.3."""

    def __init__(self, a=0.0, b=0.0):
        self.a = a
        self.b = b

    def fit(self, X, y=None):
        return self

    def score(self, X, y=None):
        return -((self.a - 0.8) ** 2) - (self.b - 0.3) ** 2


def search_paraboloid(space=None, **options):
    space = space or {"a": uniform(0, 1), "b": uniform(0, 1)}
    return HeuristicSearchCV(Paraboloid(), space, cv=ONE_SPLIT, **options).fit(np.zeros((90, 1)))


def compute_log_loss_ratio(method, seed):
    """Return log(optimiser's best loss / random search's), at 300 distinct points each."""
    target = np.array([0.8, 0.3, 0.65, 0.1])
    budget = 300
    rng = np.random.default_rng(seed)
    losses = {}

    def compute_loss(point):
        # As in HeuristicSearchCV, a repeated point is a cache hit and does not use the budget.
        if (key := point.tobytes()) not in losses:
            if len(losses) == budget:
                raise BudgetExhaustedError
            losses[key] = np.square(point - target).sum()
        return losses[key]

    with pytest.raises(BudgetExhaustedError):
        while True:
            OPTIMISERS[method](Problem(compute_loss, 4, budget, 10, rng))
    random_loss = np.square(rng.random((budget, 4)) - target).sum(axis=1).min()
    return np.log(min(losses.values()) / random_loss)


@parametrize_method
def test_optimiser_beats_random_search_with_equal_budget(method):
    # For "hawks" the ratio is 0.50 over 1,000 seeds, so its bound depends on these five seeds.
    # The next test does not depend on the choice of seeds.
    log_ratios = [compute_log_loss_ratio(method, seed) for seed in range(5)]
    assert np.exp(np.mean(log_ratios)) < (0.5 if method == "hawks" else 0.1)


def test_hawks_beat_random_search_significantly():
    log_ratios = [compute_log_loss_ratio("hawks", seed) for seed in range(150)]
    assert ttest_1samp(log_ratios, 0.0, alternative="less").pvalue < 1e-3


@parametrize_method
def test_search_uses_exact_budget_and_is_reproducible(method):
    first, same_seed, other_seed = (
        search_paraboloid(method=method, n_iter=23, random_state=s) for s in (0, 0, 1)
    )
    candidates = first.cv_results_["params"]
    assert len({tuple(each.values()) for each in candidates}) == len(candidates) == 23
    assert candidates == same_seed.cv_results_["params"] != other_seed.cv_results_["params"]
    assert first.best_score_ == first.cv_results_["mean_test_score"].max()


@parametrize_method
def test_search_matches_grid_search_on_small_space(method):
    X, y = make_quadratic_data()
    grid = {"alpha": [0.1, 30.0, 1e4]}
    cv = TimeSeriesSplit(2)
    weight = np.arange(90) % 3
    search = HeuristicSearchCV(Ridge(), grid, method=method, cv=cv).fit(X, y, sample_weight=weight)
    with config_context(enable_metadata_routing=True):  # makes GridSearchCV weight its scores
        ridge = Ridge().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        reference = GridSearchCV(ridge, grid, cv=cv).fit(X, y, sample_weight=weight)
    assert len(search.cv_results_["params"]) == 3
    assert search.best_params_ == reference.best_params_
    assert search.best_score_ == pytest.approx(reference.best_score_)
    assert_allclose(search.predict(X), reference.predict(X))


def test_polish_improves_best_score_within_budget():
    search = search_paraboloid(method="genetic", n_iter=120, polish=True)
    scores = search.cv_results_["mean_test_score"]
    assert len(scores) == 120
    assert -scores.max() < -scores[:90].max() / 3


def test_space_decodes_distributions_to_finite_python_numbers():
    space = SearchSpace.from_dict({"a": randint(3, 6), "b": norm()}, Paraboloid(), None)
    low = space.decode_point(np.zeros(2))
    high = space.decode_point(np.ones(2))
    assert repr((low["a"], high["a"])) == "(3, 5)"
    assert -7 < low["b"] < -5 and 5 < high["b"] < 7


def test_hidden_weights_beat_random_weights_and_round_trip(tmp_path):
    model = ELMRegressor(2, alpha=1e-3, weights="uniform")
    X_test, y_test = make_quadratic_data(300, seed=1)
    space = {"weights": HiddenWeights(2)}
    search = HeuristicSearchCV(
        model, space, method="hawks", n_iter=60, polish=True, cv=ONE_SPLIT
    ).fit(*make_quadratic_data())
    random_models = [clone(model).set_params(random_state=seed) for seed in range(9)]
    random_scores = [
        each.fit(*make_quadratic_data()).score(X_test, y_test) for each in random_models
    ]
    assert search.score(X_test, y_test) > max(np.median(random_scores) + 0.2, 0.85)
    search.save(tmp_path / "best.ulmus")
    assert_allclose(load(tmp_path / "best.ulmus").predict(X_test), search.predict(X_test))


def test_hidden_weights_align_with_fold_encoding(rng):
    X = pd.DataFrame({"size": rng.normal(size=40), "kind": ["a"] * 4 + ["b", "c"] * 18})
    X.loc[0, "size"] = np.nan
    y = rng.normal(size=40)
    name = "elmregressor__weights"
    model = make_pipeline(ELMRegressor(alpha=1.0))
    space = SearchSpace.from_dict({name: HiddenWeights(2)}, model, lambda m: m.fit(X, y))
    params = space.decode_point(rng.random(10))  # inputs: size, size missing, a, b, c
    fold_inputs = find_input_names(model, [name], lambda m: m.fit(X[4:], y[4:]))
    assert_allclose(space.align_weights(params, fold_inputs)[name], params[name][[0, 3, 4]])
    search = HeuristicSearchCV(model, {name: HiddenWeights(2)}, n_iter=2, cv=KFold(3)).fit(X, y)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


def test_search_does_not_modify_estimators_in_space():
    cawi = CAWI("gaussian")
    space = {"weights": [cawi], "weights__shrinkage": [0.7]}
    search = HeuristicSearchCV(ELMRegressor(5), space, cv=2).fit(*make_quadratic_data())
    assert search.best_estimator_.weights.shrinkage == 0.7 != cawi.shrinkage


def test_search_scores_forecaster_by_backtest():
    model = Forecaster(4, backbone="linear", continuation=None)
    search = HeuristicSearchCV(model, {"lookback": [2, 14]}).fit(
        make_daily_sales(), n_windows=5, **COLUMNS
    )
    assert search.best_params_ == {"lookback": 14}
    result = backtest(search.best_estimator_, make_daily_sales(), n_windows=5)
    assert search.best_score_ == pytest.approx(-result.metrics["mase"][0])
    assert search.predict(level=80)["day"][0] == pd.Timestamp("2024-04-10")


def test_search_ranks_failed_candidates_last_and_warns():
    with pytest.warns(FitFailedWarning, match="1 of 2 candidates failed.*alpha"):
        search = HeuristicSearchCV(Ridge(), {"alpha": [-1.0, 1.0]}).fit(*make_quadratic_data())
    results = pd.DataFrame(search.cv_results_).set_index("param_alpha")
    assert results["rank_test_score"].to_dict() == {1.0: 1, -1.0: 2}


def test_search_propagates_error_outside_main_thread():
    with ThreadPoolExecutor(1) as pool, pytest.raises(OverflowError):
        pool.submit(search_paraboloid, {"a": [1e200]}, method="hawks").result()


def test_search_names_extra_if_niapy_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "niapy.algorithms.basic", None)
    with pytest.raises(ModuleNotFoundError, match=r"ulmus\[search\]"):
        search_paraboloid(method="hawks")


def test_search_passes_sklearn_checks():
    space = {"alpha": loguniform(0.1, 1)}
    search = HeuristicSearchCV(Ridge(solver="svd"), space, n_iter=1, cv=2)
    check_estimator(search, on_skip=None)


@pytest.mark.parametrize(
    ("space", "options", "parameter"),
    [
        ({}, {}, "space"),
        ({"depth": [1]}, {}, "space key"),
        ({"alpha": (0.1, 10)}, {}, "space['alpha']"),
        ({"alpha": []}, {}, "space['alpha']"),
        ({"alpha": [-1.0]}, {}, "alpha"),
        ({"alpha": HiddenWeights(3)}, {}, "space key"),
        ({"alpha": [1.0]}, {"method": "unknown"}, "method"),
        ({"alpha": [1.0]}, {"polish": True}, "polish"),
        ({"alpha": [1.0]}, {"population": 2}, "population"),
    ],
)
def test_search_rejects_invalid_parameter(space, options, parameter):
    search = HeuristicSearchCV(ELMRegressor(5), space, **options)
    with pytest.raises(InputError) as raised:
        search.fit(*make_quadratic_data())
    assert raised.value.code == "invalid_parameter"
    assert raised.value.values["parameter"] == parameter
    assert not hasattr(search, "best_estimator_")


def test_search_rejects_n_hidden_together_with_hidden_weights():
    search = HeuristicSearchCV(ELMRegressor(5), {"weights": HiddenWeights(3), "n_hidden": [2]})
    with pytest.raises(InputError) as raised:
        search.fit(*make_quadratic_data())
    assert raised.value.code == "conflicting_space"
    assert raised.value.values["key"] == "n_hidden"
    assert not hasattr(search, "best_estimator_")
