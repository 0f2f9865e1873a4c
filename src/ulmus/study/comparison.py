"""Model comparison: scores on paired splits, with confidence intervals and significance tests."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import clone, is_classifier, is_regressor

from ulmus.blocks import Array, checks, report_progress
from ulmus.forecast import Forecaster
from ulmus.messages import InputError, format_count
from ulmus.study.splits import BacktestSplit, make_folds

_DEFAULT_METRICS = {"forecaster": "mase", "classifier": "accuracy", "regressor": "r2"}
_TIE_TOLERANCE = 1e-12  # relative; means of equal scores can differ by rounding


def compare(
    models: Mapping[str, Any] | Sequence[Any],
    datasets: Any,
    seeds: int | Iterable[int] = 3,
    *,
    cv: Any = None,
    scoring: Any = None,
    baseline: str | None = None,
    level: float = 95,
) -> Comparison:
    """Score clones of all models on the same splits, and test their differences.

    Args:
        models: A dict by name or a list, of scikit-learn estimators for one task or forecasters.
        datasets: A dict by name, a list, or one data set. A table is `(X, y)` or `(X, y, groups)`.
            Series are a frame, or `(frame, options)` with arguments of `backtest`.
        seeds: The number of seeds, or the seeds. Each shuffles the folds and sets `random_state`.
        cv: For tables, a number of folds (5 by default) or a splitter.
        scoring: For tables, a scikit-learn scorer; by default the model's `score`. For
            forecasters, "mase" (the default), "mae" or "mse".
        baseline: The name of the model that the others are compared with; by default the first.
        level: The confidence level, in percent.
    """
    models = _check_models(models)
    baseline = next(iter(models)) if baseline is None else baseline
    checks.check_choice("baseline", baseline, models)
    level = checks.check_level(level)
    task = _get_common_task(models)
    seeds = _check_seeds(seeds)
    datasets = _check_datasets(datasets)
    score_dataset = _score_series if task == "forecaster" else _score_table
    scores = {}
    for name, data in datasets.items():
        try:
            scores[name] = score_dataset(models, data, seeds, cv, scoring)
        except Exception as error:
            error.add_note(f"Raised for the data set {name!r}.")
            raise
        report_progress("Comparing", len(scores), len(datasets))
    metric = _DEFAULT_METRICS.get(task) if scoring is None else scoring
    metric = metric if isinstance(metric, str) else "score"
    return Comparison(scores, metric, baseline, higher_is_better=task != "forecaster", level=level)


@dataclass(frozen=True, eq=False)
class BlockScores:
    """Paired scores. A block is one observation of every model, such as a fold."""

    scores: pd.DataFrame  # (blocks, models)
    block_type: str  # "fold", "series", "origin" or "data set"
    overlap: float = 0.0  # as in `estimate_mean_difference`; 0 for independent blocks

    def __str__(self) -> str:
        n = len(self.scores)
        return f"{n:,} series" if self.block_type == "series" else format_count(n, self.block_type)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of `compare`. Its tables are pandas frames."""

    datasets: Mapping[str, BlockScores]
    metric: str
    baseline: str
    higher_is_better: bool = True
    level: float = 95

    @classmethod
    def of_scores(
        cls, scores: pd.DataFrame, *, higher_is_better: bool = True, level: float = 95
    ) -> Comparison:
        """Compare existing `scores` (data sets, models). The first column is the baseline."""
        if scores.shape[1] < 2 or scores.empty or not np.isfinite(scores.to_numpy(float)).all():
            raise InputError(
                "invalid_scores",
                "scores has shape {shape} and {n_missing} missing values. Pass a finite score for "
                "every data set and each of two or more models.",
                shape=scores.shape,
                n_missing=scores.isna().sum().sum(),
            )
        datasets = {"all": BlockScores(scores.rename(columns=str), "data set")}
        baseline = str(scores.columns[0])
        return cls(datasets, "score", baseline, higher_is_better, checks.check_level(level))

    @cached_property
    def blocks(self) -> BlockScores:
        """The observations to test: one data set's blocks, or one mean for each of several."""
        if len(self.datasets) == 1:
            return next(iter(self.datasets.values()))
        means = {name: blocks.scores.mean() for name, blocks in self.datasets.items()}
        return BlockScores(pd.DataFrame(means).T, "data set")

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row per model: its score, its difference from the baseline, and its rank."""
        return self._build_table(self.blocks)

    @cached_property
    def by_dataset(self) -> pd.DataFrame:
        """The `table` of each data set."""
        tables = {name: self._build_table(blocks) for name, blocks in self.datasets.items()}
        return pd.concat(tables, names=["dataset"])

    @cached_property
    def scores(self) -> pd.DataFrame:
        """All individual scores, with one column per model."""
        tables = {name: blocks.scores for name, blocks in self.datasets.items()}
        return pd.concat(tables, names=["dataset"])

    @property
    def friedman_p_value(self) -> float | None:
        """The p-value of Friedman's test. None if blocks overlap: rank tests need independence."""
        if self.blocks.overlap:
            return None
        return compute_friedman_p_value(_rank_models(self._orient_scores(self.blocks)))

    @property
    def critical_difference(self) -> float | None:
        """The smallest significant difference of mean ranks (Nemenyi). None if blocks overlap."""
        if self.blocks.overlap:
            return None
        n_blocks, n_models = self.blocks.scores.shape
        quantile = stats.studentized_range.ppf(self.level / 100, n_models, np.inf)
        return float(quantile * np.sqrt(n_models * (n_models + 1) / (12 * n_blocks)))

    def __repr__(self) -> str:
        tests = "the corrected t test"
        if (friedman := self.friedman_p_value) is not None:
            tests = f"Wilcoxon's test; Friedman's gives {friedman:.2g}"
        return (
            f"Mean {self.metric} over {self.blocks}, "
            f"{'higher' if self.higher_is_better else 'lower'} is better. "
            f"Differences from {self.baseline!r} have {self.level:g} % intervals.\n"
            f"{self.table.to_string(float_format='{:.4g}'.format, na_rep='')}\n"
            f"P-values are Holm-adjusted, from {tests}."
        )

    def _orient_scores(self, blocks: BlockScores) -> Array:
        """Return the scores with the sign that makes higher better."""
        return np.asarray(blocks.scores if self.higher_is_better else -blocks.scores, float)

    def _build_table(self, blocks: BlockScores) -> pd.DataFrame:
        scores = blocks.scores.to_numpy(float)
        names = list(blocks.scores.columns)
        baseline_index = names.index(self.baseline)
        rows = {}
        for name, differences in zip(names, _subtract_model(scores, baseline_index).T, strict=True):
            if name != self.baseline:
                rows[name] = estimate_mean_difference(differences, self.level, blocks.overlap)
                if not blocks.overlap:
                    rows[name]["p_value"] = _compute_wilcoxon_p_value(differences)
        tests = pd.DataFrame(rows).T
        tests["p_value"] = _apply_holm_correction(tests["p_value"].to_numpy())
        table = pd.DataFrame({"score": scores.mean(axis=0)}, pd.Index(names, name="model"))
        oriented = self._orient_scores(blocks)
        gains = _subtract_model(oriented, baseline_index)
        return table.join(tests).assign(
            wins=(gains > 0).sum(axis=0),
            losses=(gains < 0).sum(axis=0),
            rank=_rank_models(oriented).mean(axis=0),
        )


def estimate_mean_difference(differences: Array, level: float, overlap: float) -> dict[str, float]:
    """Return the mean of n paired differences, its t interval and its two-sided p-value.

    The variance of the mean is s^2 (1/n + overlap). For folds of one table, which have training
    rows in common, `overlap` is the ratio of test to training rows (Nadeau and Bengio). Without
    it, enough seeds would make any difference significant.
    """
    n = len(differences)
    mean = float(differences.mean())
    margin = p_value = np.nan
    if n >= 2:
        std_error = float(differences.std(ddof=1) * np.sqrt(1 / n + overlap))
        margin = stats.t.ppf(0.5 + level / 200, n - 1) * std_error
        p_value = 2 * stats.t.sf(abs(mean) / std_error, n - 1) if std_error else float(mean == 0)
    return {"difference": mean, "low": mean - margin, "high": mean + margin, "p_value": p_value}


def compute_friedman_p_value(ranks: Array) -> float:
    """Run Friedman's test with the tie correction. Unlike SciPy's, it accepts two models."""
    n_models = ranks.shape[1]
    centred = ranks - (n_models + 1) / 2
    if not centred.any():
        return 1.0
    statistic = (n_models - 1) * np.square(centred.sum(axis=0)).sum() / np.square(centred).sum()
    return float(stats.chi2.sf(statistic, n_models - 1))


def _compute_wilcoxon_p_value(differences: Array) -> float:
    nonzero = differences[differences != 0]
    return float(stats.wilcoxon(nonzero).pvalue) if len(nonzero) > 1 else 1.0


def _apply_holm_correction(p_values: Array) -> Array:
    """Adjust the p-values to control the family-wise error rate."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.asarray(np.minimum(adjusted, 1)[np.argsort(order)])


def _subtract_model(scores: Array, index: int) -> Array:
    """Subtract column `index` from `scores` (blocks, models), with exact zeros for ties."""
    differences = scores - scores[:, [index]]
    return np.where(np.abs(differences) > _TIE_TOLERANCE * np.abs(scores), differences, 0.0)


def _rank_models(scores: Array) -> Array:
    """Rank each block from 1 (highest). Unlike in `stats.rankdata`, near-equal scores tie."""
    n_models = scores.shape[1]
    net_losses = [np.sign(_subtract_model(scores, j)).sum(axis=1) for j in range(n_models)]
    return np.asarray((1 + n_models + np.column_stack(net_losses)) / 2)


def _score_table(
    models: Mapping[str, Any], data: Any, seeds: list[int], cv: Any, scoring: Any
) -> BlockScores:
    if not isinstance(data, tuple) or len(data) not in (2, 3):
        raise InputError(
            "invalid_table_dataset",
            "A data set for table models must be (X, y) or (X, y, groups), not this {type}.",
            type=type(data).__name__,
        )
    X, y, groups = data if len(data) == 3 else (*data, None)
    first_model = next(iter(models.values()))
    rows = {}
    test_ratios = []
    for seed in seeds:
        folds = make_folds(first_model, X, y, cv=cv, scoring=scoring, seed=seed, groups=groups)
        for index, fold in enumerate(folds):
            rows[seed, index] = _evaluate_models(models, fold.compute_score, seed)
            test_ratios.append(len(fold.test) / len(fold.train))
    scores = pd.DataFrame(rows).T.rename_axis(["seed", "fold"])
    _require_finite_scores(scores)
    return BlockScores(scores, "fold", float(np.mean(test_ratios)))


def _score_series(
    models: Mapping[str, Any], data: Any, seeds: list[int], cv: Any, scoring: Any
) -> BlockScores:
    frame, options = data if isinstance(data, tuple) and len(data) == 2 else (data, {})
    if not isinstance(options, Mapping) or isinstance(frame, tuple):
        raise InputError(
            "invalid_series_dataset",
            "A data set for forecasters must be a frame that includes the target, or "
            "(frame, options) with a dict of arguments for backtest.",
        )
    split = BacktestSplit.from_arguments(frame, options, cv, scoring)
    # All seeds use the same windows, so they add no observations and are averaged.
    runs = [pd.DataFrame(_evaluate_models(models, split.compute_errors, seed)) for seed in seeds]
    scores = sum(runs[1:], runs[0]) / len(runs)
    _require_finite_scores(scores)
    block_type = str(scores.index.name)
    horizon = next(iter(models.values())).horizon
    step_size = options.get("step_size") or horizon
    overlapping_windows = max(horizon / step_size - 1, 0) if block_type == "origin" else 0
    return BlockScores(scores, block_type, overlapping_windows / len(scores))


def _evaluate_models[T](
    models: Mapping[str, Any], evaluate: Callable[[Any], T], seed: int
) -> dict[str, T]:
    """Call `evaluate` on a clone of each model in which every `random_state` is `seed`."""
    results = {}
    for name, model in models.items():
        params = {key: seed for key in model.get_params() if key.split("__")[-1] == "random_state"}
        try:
            results[name] = evaluate(clone(model).set_params(**params))
        except Exception as error:
            error.add_note(f"Raised for the model {name!r} with the seed {seed}.")
            raise
    return results


def _require_finite_scores(scores: pd.DataFrame) -> None:
    for name in scores:
        if not np.isfinite(scores[name]).all():
            raise InputError(
                "non_finite_score",
                "The model {model!r} has a score that is not finite. Use fewer folds, or a "
                "{@scoring} that is defined on every fold.",
                model=name,
            )


def _check_models(models: Any) -> dict[str, Any]:
    """Return the models by name. In a list, a model's name is its repr."""
    if isinstance(models, list | tuple):
        names = [" ".join(repr(model).split()) for model in models]
        if len(set(names)) < len(names):
            raise InputError(
                "duplicate_models", "Two models have the same repr. Pass a dict that names them."
            )
        models = dict(zip(names, models, strict=True))
    if not isinstance(models, Mapping) or len(models) < 2:
        raise InputError(
            "too_few_models", "{@models} must be a dict or a list of two or more estimators."
        )
    for name, model in models.items():
        if isinstance(model, type) or not hasattr(model, "get_params"):
            raise checks.make_parameter_error(f"models[{name!r}]", model, "an estimator instance")
    return {str(name): model for name, model in models.items()}


def _check_datasets(datasets: Any) -> dict[str, Any]:
    if isinstance(datasets, list):
        datasets = dict(enumerate(datasets))
    if not isinstance(datasets, Mapping):
        return {"data": datasets}
    if not datasets:
        raise InputError("no_datasets", "{@datasets} is empty. Pass at least one data set.")
    return {str(name): data for name, data in datasets.items()}


def _check_seeds(seeds: Any) -> list[int]:
    if not isinstance(seeds, Iterable):
        return list(range(checks.count("seeds", seeds)))
    values = [checks.count("seeds", seed, minimum=0, maximum=2**32 - 1) for seed in seeds]
    if not values or len(set(values)) < len(values):
        raise checks.make_parameter_error("seeds", values, "a count, or a list of distinct seeds")
    return values


def _get_common_task(models: Mapping[str, Any]) -> str:
    """Return "forecaster", "classifier", "regressor" or "unsupervised", if all models agree."""
    tasks = {name: _describe_task(model) for name, model in models.items()}
    if len(set(tasks.values())) > 1:
        raise InputError(
            "mixed_tasks",
            "The models have different tasks: {tasks}. Pass models of one task.",
            tasks=tasks,
        )
    return next(iter(tasks.values())).split()[0]


def _describe_task(model: Any) -> str:
    if isinstance(model, Forecaster):  # different horizons would give different backtest windows
        return f"forecaster with horizon {model.horizon}"
    if is_classifier(model):
        return "classifier"
    return "regressor" if is_regressor(model) else "unsupervised"
