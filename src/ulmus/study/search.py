"""`HeuristicSearchCV`: a hyperparameter search with the interface of scikit-learn's searches."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import check_scoring
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ulmus.blocks import Array, checks, report_progress
from ulmus.forecast import Forecaster
from ulmus.messages import InputError
from ulmus.study.optimisers import OPTIMISERS, Problem, run_nelder_mead
from ulmus.study.space import SearchSpace, find_input_names
from ulmus.study.splits import BacktestSplit, make_folds, select_group_argument
from ulmus.tabular.inputs import InputTable, read_sample_weight

_POLISH_FRACTION = 0.25  # of `n_iter`
_FAILURE_LOSS = 1e30  # finite, because optimisers subtract losses from each other
_BACKTEST_ONLY_OPTIONS = ("start", "n_windows", "step_size", "retrain", "level", "look_ahead")


def _delegate_method(name: str) -> Any:
    def call_best_estimator(self: HeuristicSearchCV, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._fitted_estimator, name)(*args, **kwargs)

    call_best_estimator.__name__ = name
    call_best_estimator.__doc__ = f"Call `{name}` of the best estimator."
    return available_if(lambda self: hasattr(self.estimator, name))(call_best_estimator)


@dataclass(repr=False, eq=False)
class HeuristicSearchCV(MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """Finds the parameters with the best held-out score, and refits with them on all rows.

    Args:
        estimator: Any scikit-learn estimator, or a `Forecaster`.
        space: For each parameter, a list, a `scipy.stats` distribution or `HiddenWeights`.
        method: "evolution" or "annealing", from SciPy; "hawks" or "genetic", from NiaPy.
        n_iter: The maximum number of distinct candidates to evaluate, including those of `polish`.
        population: The population size. Annealing has no population.
        polish: Whether to use the last quarter of `n_iter` for a local search from the best point.
        cv: A number of shuffled folds (5 by default), or a splitter.
        scoring: A scikit-learn scorer. For a forecaster, "mase", "mae" or "mse" (negated).
        random_state: Seeds the search and the folds.
    """

    estimator: Any
    space: Mapping[str, Any]
    _: KW_ONLY
    method: str = "evolution"
    n_iter: int = 100
    population: int = 10
    polish: bool = False
    cv: Any = None
    scoring: Any = None
    random_state: Any = 0

    def fit(self, X: Any, y: Any = None, **options: Any) -> Self:
        """Run the search. `options` are `groups` and `sample_weight`, or those of `backtest`."""
        seed = checks.resolve_seed(self.random_state)
        if isinstance(self.estimator, Forecaster):
            task = self._prepare_series_task(X, y, options)
        else:
            task = self._prepare_table_task(X, y, seed, **options)
        cache = self._run_optimiser(task, np.random.default_rng(seed))
        cache.report_failures()
        params = task.space.decode_point(cache.best.point)
        self.best_estimator_ = task.refit(self._make_estimator(params))
        self.best_params_ = params
        self.best_score_ = -cache.best.loss
        self.best_index_ = cache.best_index
        self.cv_results_ = cache.build_cv_results()
        return self

    predict = _delegate_method("predict")
    predict_proba = _delegate_method("predict_proba")
    predict_interval = _delegate_method("predict_interval")
    decision_function = _delegate_method("decision_function")
    transform = _delegate_method("transform")
    save = _delegate_method("save")

    def score(self, X: Any, y: Any = None, **options: Any) -> float:
        """Score the best estimator with `scoring`."""
        estimator = self._fitted_estimator
        return float(check_scoring(estimator, self.scoring)(estimator, X, y, **options))

    @property
    def classes_(self) -> Any:
        return self._fitted_estimator.classes_

    @property
    def n_features_in_(self) -> Any:
        return self._fitted_estimator.n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        return self._fitted_estimator.feature_names_in_

    def __sklearn_tags__(self) -> Any:
        tags = get_tags(self.estimator)
        tags.array_api_support = False  # the folds are NumPy index arrays
        return tags

    @property
    def _fitted_estimator(self) -> Any:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    def _make_estimator(self, params: Mapping[str, Any]) -> Any:
        return clone(self.estimator).set_params(**clone(params, safe=False))

    def _prepare_table_task(
        self, X: Any, y: Any, seed: int, groups: Any = None, sample_weight: Any = None
    ) -> _SearchTask:
        kwargs = {}
        if sample_weight is not None:
            n_rows = InputTable.from_data(X).n_rows
            kwargs["sample_weight"] = read_sample_weight(sample_weight, n_rows)

        def refit(model: Any) -> Any:
            return model.fit(X, y, **kwargs, **select_group_argument(model, groups))

        space = SearchSpace.from_dict(self.space, self.estimator, refit)
        folds = make_folds(
            self.estimator,
            X,
            y,
            cv=self.cv,
            scoring=self.scoring,
            seed=seed,
            groups=groups,
            **kwargs,
        )
        names = list(space.input_names)
        fold_inputs = [find_input_names(self.estimator, names, fold.fit_clone) for fold in folds]

        def score_params(params: Mapping[str, Any]) -> Array:
            models = (self._make_estimator(space.align_weights(params, i)) for i in fold_inputs)
            pairs = zip(folds, models, strict=True)
            return np.array([fold.compute_score(model) for fold, model in pairs])

        return _SearchTask(space, score_params, refit)

    def _prepare_series_task(self, frame: Any, y: Any, options: Mapping[str, Any]) -> _SearchTask:
        if y is not None:
            raise InputError("unexpected_target", "A forecaster takes no y. Put the target in X.")
        kwargs = {key: value for key, value in options.items() if key not in _BACKTEST_ONLY_OPTIONS}

        def refit(model: Any) -> Any:
            return model.fit(frame, **kwargs)

        space = SearchSpace.from_dict(self.space, self.estimator, refit)
        if "horizon" in space.parameters:
            raise InputError(
                "conflicting_space",
                "{@horizon} changes the backtest windows. Remove it from space.",
            )
        split = BacktestSplit.from_arguments(frame, options, self.cv, self.scoring)

        def score_params(params: Mapping[str, Any]) -> Array:
            return -split.compute_errors(self._make_estimator(params)).to_numpy()

        return _SearchTask(space, score_params, refit)

    def _run_optimiser(self, task: _SearchTask, rng: np.random.Generator) -> EvaluationCache:
        optimise = OPTIMISERS[checks.check_choice("method", self.method, OPTIMISERS)]
        n_iter = checks.count("n_iter", self.n_iter)
        population = checks.count("population", self.population, minimum=5)
        polish = checks.check_flag("polish", self.polish)
        is_continuous = task.space.is_continuous
        if polish and not is_continuous.any():
            expected = "False, because space has no continuous parameter"
            raise checks.make_parameter_error("polish", polish, expected)
        polish_budget = int(_POLISH_FRACTION * n_iter) if polish else 0
        cache = EvaluationCache(task, n_iter, budget=n_iter - polish_budget)
        problem = Problem(cache.compute_loss, len(is_continuous), n_iter, population, rng)
        with suppress(BudgetExhaustedError):
            n_evaluated = -1
            while n_evaluated < len(cache.evaluations):  # restart until a run adds no candidate
                n_evaluated = len(cache.evaluations)
                optimise(replace(problem, budget=max(cache.budget - n_evaluated, population)))
        if polish:
            cache.budget = n_iter
            with suppress(BudgetExhaustedError):
                run_nelder_mead(problem, cache.best.point, np.flatnonzero(is_continuous))
        return cache


@dataclass(frozen=True)
class _SearchTask:
    space: SearchSpace
    # Returns one score per fold, series or origin. Higher is better.
    score_params: Callable[[Mapping[str, Any]], Array]
    refit: Callable[[Any], Any]  # fits an estimator to all rows


class BudgetExhaustedError(Exception):
    """Raised by the objective to stop the optimiser."""


@dataclass(frozen=True, eq=False)
class _Evaluation:
    point: Array
    scores: Array  # a single NaN after an error
    error: Exception | None = None

    @property
    def loss(self) -> float:
        mean = float(self.scores.mean())
        return -mean if np.isfinite(mean) else _FAILURE_LOSS


@dataclass(eq=False)
class EvaluationCache:
    """The objective of a search. It evaluates each distinct candidate once, up to a budget."""

    task: _SearchTask
    n_iter: int  # the total for progress reports
    budget: int  # the current limit on the number of evaluations
    evaluations: dict[Any, _Evaluation] = field(default_factory=dict)

    def compute_loss(self, point: Array) -> float:
        if (key := self.task.space.make_key(point)) not in self.evaluations:
            if len(self.evaluations) >= self.budget:
                raise BudgetExhaustedError
            try:
                scores = self.task.score_params(self.task.space.decode_point(point))
                self.evaluations[key] = _Evaluation(point.copy(), scores)
            except (TypeError, ValueError) as error:  # such as a lookback longer than the data
                error.with_traceback(None)  # releases the data in its stack frames
                self.evaluations[key] = _Evaluation(point.copy(), np.array([np.nan]), error)
            report_progress("Searching", len(self.evaluations), self.n_iter)
        return self.evaluations[key].loss

    @property
    def best_index(self) -> int:
        return int(np.argmin([each.loss for each in self.evaluations.values()]))

    @property
    def best(self) -> _Evaluation:
        return list(self.evaluations.values())[self.best_index]

    def report_failures(self) -> None:
        """Raise if no candidate has a finite score, and warn if some candidates raised."""
        errors = [each.error for each in self.evaluations.values() if each.error]
        if not np.isfinite(self.best.scores).all():
            if errors:
                raise errors[0]
            raise InputError(
                "non_finite_score",
                "No candidate has a finite score. Use fewer folds, or another {@scoring}.",
            )
        if errors:
            summary = f"{len(errors)} of {len(self.evaluations)} candidates failed."
            warnings.warn(f"{summary} The first: {errors[0]}", FitFailedWarning, stacklevel=3)

    def build_cv_results(self) -> dict[str, Any]:
        """Return `cv_results_` as in scikit-learn, in the order of evaluation."""
        evaluations = self.evaluations.values()
        n_splits = max(len(each.scores) for each in evaluations)
        scores = np.array([np.broadcast_to(each.scores, n_splits) for each in evaluations])
        params = [self.task.space.decode_point(each.point) for each in evaluations]
        return {
            "params": params,
            **{f"param_{name}": [each[name] for each in params] for name in params[0]},
            **{f"split{i}_test_score": column for i, column in enumerate(scores.T)},
            "mean_test_score": scores.mean(axis=1),
            "std_test_score": scores.std(axis=1),
            "rank_test_score": rankdata([each.loss for each in evaluations], "min").astype(int),
        }
