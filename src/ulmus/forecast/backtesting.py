"""Backtests: forecasts from rolling origins, compared with the seasonal naive forecast."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ulmus.blocks import Array, checks, report_progress
from ulmus.forecast.backtest_hierarchy import build_runner
from ulmus.forecast.backtest_runner import BacktestBatch, BacktestRunner
from ulmus.forecast.config import ForecasterConfig, require_event_overlap, require_exact_updates
from ulmus.forecast.forecaster import Forecaster
from ulmus.forecast.hierarchy import Groupings, check_groupings
from ulmus.forecast.members.local import SeasonalNaive
from ulmus.forecast.preprocessing import SeriesPreprocessor
from ulmus.forecast.scaling import Scaling, compute_naive_errors
from ulmus.forecast.seasonality import find_seasons
from ulmus.messages import InputError
from ulmus.timeseries import ColumnRoles, History
from ulmus.timeseries.panel import Panel, Windows

_MAX_CACHED_CELLS = 2**23  # a larger backtest recomputes its forecasts on request


def backtest(
    model: Forecaster,
    frame: Any,
    *,
    start: Any = None,
    n_windows: int | None = None,
    step_size: int | None = None,
    retrain: str = "never",
    level: float = 90,
    look_ahead: bool = False,
    **columns: Any,
) -> Backtest:
    """Fit a clone of `model` on the early rows, and forecast the later ones.

    Args:
        model: The forecaster to evaluate. It is not modified.
        frame: The data, as for `Forecaster.fit`.
        start: The first time that is forecast. The first fit uses only earlier rows.
        n_windows: Instead of `start`, the number of windows to hold out at the end of each series;
            3 by default. Series that end at different times form up to four groups, and each
            group's model is fitted on the rows up to its earliest cutoff.
        step_size: The steps between origins; the horizon by default.
        retrain: "never", "update" or "refit", at each later origin.
        level: The coverage, in percent, of the intervals that are scored.
        look_ahead: Whether to fit a single model on the rows before each series' own windows. It
            then trains on later dates of other series, so the scores may be optimistic.
        **columns: As for `Forecaster.fit`; by default those that `model` was fitted with.
    """
    if not isinstance(model, Forecaster):
        template = "backtest takes a Forecaster as its model, not a {type}."
        raise InputError("not_a_forecaster", template, type=type(model).__name__)
    config = ForecasterConfig.from_estimator(model.get_params(deep=False))
    retrain = checks.check_choice("retrain", retrain, ("never", "update", "refit"))
    level = checks.check_level(level)
    if retrain == "update":
        require_exact_updates(config, "Set retrain to 'refit' or 'never'.")
    history, groupings = _read_history(model, frame, **columns)
    require_event_overlap(history, config)
    runner = build_runner(
        history,
        config,
        groupings,
        retrain=retrain,
        level=level,
        frame=frame,
        start=start,
        n_windows=n_windows,
        step_size=step_size,
        look_ahead=checks.check_flag("look_ahead", look_ahead),
    )
    return Backtest(runner)


class Backtest:
    """The result of `backtest`.

    Attributes:
        metrics: A table with a row for `ulmus` and one for `seasonal_naive`.
        n_windows: The number of scored windows, over all series.
        season: The period of the seasonal naive forecast, which also scales MASE and RMSSE. It is
            inferred from the data, so that models with any `season` are comparable.
        blend: The ensemble weights of the first fit for the series that end last.
        network: The trained network of that fit, or None.
        notes: Messages on how the data was interpreted.
    """

    def __init__(self, run: BacktestRunner) -> None:
        panel = run.history.panel
        horizon = run.origins.horizon
        fitted, _ = run.initial_fits[-1]
        train_panel = panel.resize_series(run.origins.get_known_lengths(0))
        self.run = run
        self.notes = tuple(map(str, [*run.history.notes, *run.notes]))
        self.n_windows = len(run.origins.windows)
        self.season = find_seasons(train_panel, run.history.axis)[0]
        self.blend = fitted.model.weights_by_name
        self.network = fitted.network
        scaling = Scaling.fit(train_panel, self.season)
        baseline = SeriesPreprocessor(self.season, 0, scaling, None, train_panel.lengths)
        self._baseline_data = baseline.standardise_panel(panel)
        self._cache: list[BacktestBatch] = []
        self._model_sums = MetricAccumulator(train_panel, self.season, horizon)
        self._naive_sums = MetricAccumulator(train_panel, self.season, horizon)
        n_done = 0
        for batch in run.iter_batches():
            windows = batch.windows
            actual = windows.get_targets(panel, panel.values, horizon)
            self._model_sums.add_batch(batch, actual)
            self._naive_sums.add_batch(BacktestBatch(windows, self.naive(windows), None), actual)
            if self.n_windows * horizon <= _MAX_CACHED_CELLS:
                self._cache.append(batch)
            n_done += len(windows)
            report_progress("Backtesting", n_done, self.n_windows)
        self.metrics = run.history.build_frame(self._compute_metrics(None))

    def metrics_by(self, what: str) -> Any:
        """Return the metrics for each "id" or for each "step"."""
        columns = self._compute_metrics(checks.check_choice("what", what, ("id", "step")))
        index = np.tile(np.arange(len(columns["model"]) // 2), 2)
        if what == "id":
            return self.run.history.build_series_frame(index, columns)
        return self.run.history.build_frame({"step": index + 1, **columns})

    def forecasts(self) -> Any:
        """Return a long table: keys, time, `cutoff`, `forecast`, `actual` and the bounds."""
        history = self.run.history
        horizon = self.run.origins.horizon
        batches = list(self.batches())
        series = np.concatenate([batch.windows.series for batch in batches])
        origins = np.concatenate([batch.windows.origins for batch in batches])
        order = np.lexsort((origins, series))
        series = np.repeat(series[order], horizon)
        indices = (origins[order, None] + np.arange(horizon)).ravel()
        columns = {
            history.time_name: history.get_timestamps(series, indices),
            "cutoff": history.get_timestamps(series, np.repeat(origins[order] - 1, horizon)),
            "forecast": np.vstack([batch.forecast for batch in batches])[order].ravel(),
            "actual": history.panel.values[history.panel.offsets[series] + indices],
        }
        if any(batch.bounds is not None for batch in batches):
            bounds = [
                np.full((2, len(batch.windows), horizon), np.nan)
                if batch.bounds is None
                else batch.bounds
                for batch in batches
            ]
            low, high = np.concatenate(bounds, axis=1)[:, order].reshape(2, -1)
            columns |= {f"lo_{self.run.level:g}": low, f"hi_{self.run.level:g}": high}
        return history.build_series_frame(series, columns)

    def batches(self) -> Iterator[BacktestBatch]:
        """Iterate over the same forecasts as arrays, in batches of windows."""
        return iter(self._cache) if self._cache else self.run.iter_batches()

    def naive(self, windows: Windows) -> Array:
        """Return the seasonal naive forecasts: (n, H)."""
        data = self._baseline_data
        forecasts = SeasonalNaive(data.season).forecast(data, windows, self.run.origins.horizon)
        return data.inverse_transform(windows, forecasts)

    def __repr__(self) -> str:
        return f"Backtest of {self.n_windows:,} windows\n{self.metrics}"

    def _compute_metrics(self, by: str | None) -> dict[str, Array]:
        metrics = self._model_sums.compute_metrics(by)
        baseline = self._naive_sums.compute_metrics(by)
        columns = {name: np.concatenate([metrics[name], baseline[name]]) for name in metrics}
        return {"model": np.repeat(["ulmus", "seasonal_naive"], len(metrics["mse"])), **columns}


class MetricAccumulator:
    """Error sums (S, H), added by batch so that a backtest need not hold all its forecasts."""

    def __init__(self, train_panel: Panel, season: int, horizon: int) -> None:
        self.naive_mae = compute_naive_errors(train_panel, season, power=1)
        self.naive_mse = compute_naive_errors(train_panel, season, power=2)
        names = "n error absolute squared actual n_nonzero relative n_undefined n_bounded covered"
        names += " n_quantiles pinball"
        self.sums = {name: np.zeros((len(train_panel), horizon)) for name in names.split()}

    def add_batch(self, batch: BacktestBatch, actual: Array) -> None:
        """Add the errors of n windows, which are sorted by series."""
        series = batch.windows.series
        error = batch.forecast - actual
        is_missing = np.isnan(error)
        error[is_missing] = 0
        absolute = np.abs(error)
        magnitude = np.where(is_missing, 0, np.abs(actual))
        is_nonzero = magnitude > 0
        terms = {
            "n": ~is_missing,
            "error": error,
            "absolute": absolute,
            "squared": np.square(error),
            "actual": magnitude,
            "n_nonzero": is_nonzero,
            "relative": np.divide(absolute, magnitude, out=np.zeros_like(error), where=is_nonzero),
            "n_undefined": ~(is_nonzero & (self.naive_mae[series, None] > 0)),  # for MAPE or MASE
        }
        if (bounds := batch.bounds) is not None:
            terms["n_bounded"] = ~is_missing
            terms["covered"] = (bounds[0] <= actual) & (actual <= bounds[1])
        if batch.quantile_losses is not None:
            terms["n_quantiles"] = ~is_missing
            terms["pinball"] = np.nan_to_num(batch.quantile_losses)
        unique_series, first_rows = np.unique(series, return_index=True)
        for name, term in terms.items():
            self.sums[name][unique_series] += np.add.reduceat(term, first_rows, dtype=float)

    def compute_metrics(self, by: str | None) -> dict[str, Array]:
        """Return each metric overall (1,), by "id" (S,) or by "step" (H,)."""
        sums = self.sums
        if by != "step":
            sums = {name: values.sum(axis=1, keepdims=True) for name, values in sums.items()}

        def reduce_series(values: Array) -> Array:
            return np.asarray(values[:, 0] if by == "id" else values.sum(axis=0))

        def compute_ratio(numerator: Array, denominator: Array) -> Array:
            return _divide_or_nan(reduce_series(numerator), reduce_series(denominator))

        mase = _divide_or_nan(sums["absolute"], sums["n"] * self.naive_mae[:, None])
        rmsse = np.sqrt(_divide_or_nan(sums["squared"], sums["n"] * self.naive_mse[:, None]))
        pinball = _divide_or_nan(sums["pinball"], sums["n_quantiles"] * self.naive_mae[:, None])
        return {
            "mse": compute_ratio(sums["squared"], sums["n"]),
            "mae": compute_ratio(sums["absolute"], sums["n"]),
            "mase": compute_ratio(np.nan_to_num(mase), ~np.isnan(mase)),
            "rmsse": compute_ratio(np.nan_to_num(rmsse), ~np.isnan(rmsse)),
            "mape": compute_ratio(sums["relative"], sums["n_nonzero"]),
            "wape": compute_ratio(sums["absolute"], sums["actual"]),
            "bias": compute_ratio(sums["error"], sums["n"]),
            "coverage": compute_ratio(sums["covered"], sums["n_bounded"]),
            "n_undefined": reduce_series(sums["n_undefined"]).astype(int),
            "quantile_loss": compute_ratio(np.nan_to_num(pinball), ~np.isnan(pinball)),
        }


def _divide_or_nan(numerator: Array, denominator: Array) -> Array:
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.nan))


def _read_history(
    model: Forecaster,
    frame: Any,
    *,
    time_col: Any = None,
    target_col: Any = None,
    id_col: Any = None,
    known: Any = None,
    past: Any = None,
    static: Any = None,
    hierarchy: Any = None,
    freq: Any = None,
    duplicates: str | None = None,
    missing: str | None = None,
) -> tuple[History, Groupings]:
    """Parse `frame`. A fitted `model` supplies the defaults of the other arguments."""
    roles = {"time": time_col, "target": target_col, "id": id_col, "known": known, "past": past}
    roles["static"] = static
    columns = ColumnRoles()
    if hasattr(model, "model_"):
        fitted = model.model_.history
        columns = fitted.columns
        duplicates = duplicates or fitted.schema.duplicates
        missing = missing or fitted.missing
        if hierarchy is None and model.model_.hierarchy:
            hierarchy = model.model_.hierarchy.groupings
        freq = freq or (fitted.axis.freq if fitted.axis.is_binned else None)
    columns = replace(columns, **{role: name for role, name in roles.items() if name is not None})
    groupings = check_groupings(hierarchy)
    history = History.from_frame(
        frame,
        columns,
        freq=freq,
        duplicates=duplicates,
        missing=missing or "auto",
        has_common_origin=bool(groupings),
    )
    return history, groupings
