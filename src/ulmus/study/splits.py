"""Cross-validation folds and backtests, fixed in advance so that all models get the same ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn import model_selection
from sklearn.base import clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.utils import _safe_indexing, get_tags, indexable  # public, despite the underscore
from sklearn.utils.validation import has_fit_parameter

from ulmus.blocks import Array, checks
from ulmus.dataframes.conversion import to_pandas
from ulmus.forecast import Forecaster, backtest
from ulmus.messages import InputError

type ErrorSeries = pd.Series[float]

_DEFAULT_FOLDS = 5
_MIN_SERIES_COUNT = 10  # with fewer series, errors are averaged by forecast origin instead
_SPLITTERS = {  # by whether the target is a class, and whether there are groups
    (False, False): model_selection.KFold,
    (False, True): model_selection.GroupKFold,
    (True, False): model_selection.StratifiedKFold,
    (True, True): model_selection.StratifiedGroupKFold,
}


@dataclass(frozen=True, eq=False)
class Fold:
    """One split of a table into `train` and `test` row indices."""

    X: Any
    y: Any
    sample_weight: Array | None
    train: Array
    test: Array
    scoring: Any
    groups: Any = None

    def fit_clone(self, model: Any) -> Any:
        X, y, kwargs = self._take_rows(self.train)
        if self.groups is not None:
            kwargs |= select_group_argument(model, _safe_indexing(self.groups, self.train))
        return clone(model).fit(X, y, **kwargs)

    def compute_score(self, model: Any) -> float:
        """Fit a clone to the training rows and score it on the test rows. Higher is better."""
        X, y, kwargs = self._take_rows(self.test)
        return float(check_scoring(model, self.scoring)(self.fit_clone(model), X, y, **kwargs))

    def _take_rows(self, rows: Array) -> tuple[Any, Any, dict[str, Array]]:
        y = None if self.y is None else _safe_indexing(self.y, rows)
        kwargs = {} if self.sample_weight is None else {"sample_weight": self.sample_weight[rows]}
        return _safe_indexing(self.X, rows), y, kwargs


def make_folds(
    model: Any,
    X: Any,
    y: Any,
    *,
    cv: Any,
    scoring: Any,
    seed: int,
    groups: Any = None,
    sample_weight: Array | None = None,
) -> list[Fold]:
    """Split a table. An integer `cv` gives shuffled folds, grouped or stratified as needed."""
    if isinstance(scoring, list | tuple | set | Mapping):
        raise checks.make_parameter_error("scoring", scoring, "a single scorer")
    if y is None and get_tags(model).target_tags.required:
        raise InputError(
            "no_target", "This model requires y to be passed, but the target y is None."
        )
    X, y, groups = indexable(X, y, groups)
    if cv is None or isinstance(cv, Integral):
        n_folds = _DEFAULT_FOLDS if cv is None else checks.count("cv", cv, minimum=2)
        splitter = _SPLITTERS[is_classifier(model), groups is not None]
        cv = splitter(n_folds, shuffle=True, random_state=seed % 2**32)
    splits = list(model_selection.check_cv(cv).split(X, y, groups))
    if not splits:
        raise checks.make_parameter_error("cv", cv, "a number of folds, or at least one split")
    return [Fold(X, y, sample_weight, train, test, scoring, groups) for train, test in splits]


def select_group_argument(model: Any, groups: Any) -> dict[str, Any]:
    """Return the keyword argument `groups` if `model.fit` takes it and can hold out a group."""
    has_groups = groups is not None and pd.Series(np.ravel(groups)).nunique() > 1
    return {"groups": groups} if has_groups and has_fit_parameter(model, "groups") else {}


@dataclass(frozen=True, eq=False)
class BacktestSplit:
    """The data, windows and metric on which forecasters are evaluated."""

    frame: Any
    options: Mapping[str, Any]  # keyword arguments of `backtest`
    metric: str

    @classmethod
    def from_arguments(
        cls, frame: Any, options: Mapping[str, Any], cv: Any, scoring: Any
    ) -> BacktestSplit:
        if cv is not None:
            expected = "None for a forecaster: set start or n_windows in its backtest options"
            raise checks.make_parameter_error("cv", cv, expected)
        metric = "mase" if scoring is None else scoring
        return cls(frame, options, checks.check_choice("scoring", metric, ("mase", "mae", "mse")))

    def compute_errors(self, model: Forecaster) -> ErrorSeries:
        """Backtest a clone, and return its mean errors with an index named "series" or "origin"."""
        result = backtest(clone(model), self.frame, **self.options)
        forecasts = to_pandas(result.forecasts())
        metrics = to_pandas(result.metrics_by("id"))
        metrics = metrics[metrics["model"] == "ulmus"]
        # The first column of both tables is the series id.
        series_indices = pd.Index(metrics.iloc[:, 0]).get_indexer(pd.Index(forecasts.iloc[:, 0]))
        power = 2 if self.metric == "mse" else 1
        errors = (forecasts["forecast"] - forecasts["actual"]).abs() ** power
        if self.metric == "mase":  # recover the backtest's scale factor for each series
            factors = (metrics["mase"] / metrics["mae"]).mask(metrics["mase"] == 0, 0)
            errors *= factors.to_numpy()[series_indices]
        if len(np.unique(series_indices)) >= _MIN_SERIES_COUNT:
            means = errors.groupby(series_indices).mean().rename_axis("series")
        else:
            means = errors.groupby(forecasts["cutoff"]).mean().rename_axis("origin")
        if means.isna().all():
            raise checks.make_parameter_error(
                "scoring", self.metric, "a metric that is defined for these series, such as 'mae'"
            )
        return means.dropna()
