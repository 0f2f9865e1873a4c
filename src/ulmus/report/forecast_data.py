"""Extract the arrays that forecast plots show. This module does not import matplotlib."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ulmus.blocks import Array, ceil_div, checks
from ulmus.dataframes.conversion import to_pandas
from ulmus.forecast import Backtest, Forecaster
from ulmus.forecast.prediction import build_neighbour_frame
from ulmus.messages import InputError
from ulmus.timeseries import History
from ulmus.timeseries.ids import join_key_values
from ulmus.timeseries.panel import Windows

_MAX_SERIES = 24
_DEFAULT_LEVELS = (80.0, 95.0)
_MAX_NEIGHBOURS = 3
_HISTORY_HORIZONS = 5  # the plotted history, in multiples of the horizon
_MIN_HISTORY_STEPS = 72
_LONG_HISTORY_STEPS = 300  # beyond these, at most two horizons are plotted
# A plot of neighbours shows up to two horizons before the origin. It averages over bins of steps
# if its lines would have more seasons or points than this.
_MIN_NEIGHBOUR_HISTORY_STEPS = 28
_MAX_NEIGHBOUR_SEASONS = 13
_MAX_NEIGHBOUR_POINTS = 160
# A backtest plot shows 3 to 12 windows that span about 100 steps, after some history.
_MIN_BACKTEST_WINDOWS = 3
_MAX_BACKTEST_WINDOWS = 12
_BACKTEST_SPAN_STEPS = 100
_MIN_BACKTEST_HISTORY_STEPS = 24


@dataclass(frozen=True, eq=False)
class Neighbour:
    """A past window that correlates with the last window of a series, and its continuation."""

    series_name: str
    end_time: str  # of step 0
    correlation: float
    steps: Array  # the window ends at 0, and the continuation starts at 1
    values: Array  # rescaled to the mean and standard deviation of the last window


@dataclass(frozen=True, eq=False)
class ForecastPlotData:
    """The recent history and the H forecast steps of one series."""

    name: str
    end_time: str  # of the history
    times: Array  # of the history, then of the forecast
    history: Array
    forecast: Array
    bounds: dict[float, Array]  # (2, H) for each level
    neighbours: list[Neighbour]
    season: int

    @property
    def n_compared_steps(self) -> int:
        """The steps before the origin that a plot of the neighbours shows."""
        n_steps = max(2 * len(self.forecast), _MIN_NEIGHBOUR_HISTORY_STEPS)
        return min(n_steps, int(1 - self.neighbours[0].steps[0]))

    @property
    def bin_size(self) -> int:
        """The steps that each point of that plot averages: 1, or whole seasons."""
        n_steps = self.n_compared_steps + len(self.forecast)
        if n_steps <= max(_MAX_NEIGHBOUR_SEASONS * self.season, _MIN_HISTORY_STEPS):
            return 1
        return self.season * ceil_div(n_steps, self.season * _MAX_NEIGHBOUR_POINTS)


@dataclass(frozen=True, eq=False)
class BacktestPlotData:
    """The last n non-overlapping backtest windows of one series."""

    times: Array
    actual: Array
    origins: Array  # (n,): the index in `times` of each window's first step
    forecasts: Array  # (n, H)
    naive_forecasts: Array  # (n, H)
    bounds: Array | None  # (2, n, H)
    level: float


def format_times(times: Any, history: History) -> pd.Series:
    """Format times as dates, with the time of day if the frequency is sub-daily. Keep integers."""
    column = pd.Series(times)
    if column.dtype.kind in "iu":
        return column
    codes, distinct = pd.factorize(column)
    # `astype` would omit the time of day if every time happened to be midnight.
    text = distinct.map(str) if history.axis.unit == "us" else distinct.astype(str)
    return pd.Series(text.take(codes), index=column.index)


def is_series_count(series: Any) -> bool:
    """Return whether the argument `series` is a number of series rather than ids."""
    return np.ndim(series) == 0 and not isinstance(series, str)


def select_series(history: History, series: Any, ranking: Array) -> Array:
    """Return the indices of the ids in `series`, or `ranking[:series]` if it is a number."""
    if is_series_count(series):
        return ranking[: checks.count("series", series, maximum=_MAX_SERIES)]
    if len(history.key_names) > 1:  # a tuple has a value for each key
        series = [series] if isinstance(series, str | tuple) else series
        series = [join_key_values(each) if isinstance(each, tuple) else each for each in series]
    ids = np.atleast_1d(np.asarray(series, dtype=object)).tolist()
    if not 1 <= len(ids) <= _MAX_SERIES:
        raise checks.make_parameter_error("series", series, f"1 to {_MAX_SERIES} ids")
    indices = pd.Index(history.names).get_indexer(pd.Index([str(name) for name in ids]))
    if (indices < 0).any():
        name = ids[int(np.argmin(indices))]
        raise InputError("unknown_series", "There is no series {name!r}. See summary().", name=name)
    return np.asarray(indices)


def select_largest_series(history: History, series: Any) -> Array:
    """Return the indices of the ids in `series`, or of that many largest series in data order."""
    indices = select_series(history, series, rank_by_magnitude(history))
    return np.sort(indices) if is_series_count(series) else indices


def describe_selection(history: History, series: Any, n_selected: int) -> str:
    """Return the end of a title that says which series `select_largest_series` has selected."""
    if n_selected == len(history.names):
        return ""
    selection = f"the largest {n_selected}" if is_series_count(series) else n_selected
    return f", for {selection} of {len(history.names):,} series"


def rank_by_magnitude(history: History) -> Array:
    """Return the series indices by descending mean absolute value."""
    panel = history.panel
    magnitudes = panel.sum_by_series(np.abs(np.nan_to_num(panel.values))) / panel.lengths
    return np.argsort(-magnitudes, kind="stable")


def rank_by_error(metrics: pd.DataFrame) -> Array:
    """Return the series indices by descending MASE. Those without one follow, by descending MAE."""
    return np.asarray(metrics.sort_values(["mase", "mae"], ascending=False, kind="stable").index)


def tabulate_metrics(result: Backtest, by: str | None = None) -> pd.DataFrame:
    """Return the columns `mae`, `naive_mae` and so on: overall, or by "id" or "step"."""
    if not isinstance(result, Backtest):
        raise checks.make_parameter_error("result", type(result), "the result of backtest")
    table = to_pandas(result.metrics_by(by) if by else result.metrics)
    metrics = table.loc[:, "mse":"quantile_loss"].astype(float)
    n_rows = len(table) // 2  # the model's rows precede the seasonal naive forecast's
    naive = metrics.iloc[n_rows:].add_prefix("naive_").reset_index(drop=True)
    return metrics.iloc[:n_rows].reset_index(drop=True).join(naive)


def list_levels(level: Any) -> list[float]:
    return [] if level is None else [checks.check_level(x) for x in np.atleast_1d(level).tolist()]


def resolve_levels(model: Forecaster, level: Any) -> list[float]:
    """Return `level` as a list. None gives the default levels that the model can calibrate."""
    if level is not None:
        return list_levels(level)
    highest_level = model.model_.model.intervals.highest_level
    return [value for value in _DEFAULT_LEVELS if value <= highest_level]


def iter_forecast_data(
    model: Forecaster, forecasts: pd.DataFrame, series_indices: Array, levels: Sequence[float]
) -> Iterator[ForecastPlotData]:
    """Yield the data of each series, given the `forecasts` of `model.predict(levels)`."""
    fitted = model.model_
    history = fitted.history
    panel = history.panel
    matches = to_pandas(build_neighbour_frame(fitted, _MAX_NEIGHBOURS, np.unique(series_indices)))
    horizon = fitted.model.horizon
    n_history_steps = min(_HISTORY_HORIZONS * horizon, max(2 * horizon, _LONG_HISTORY_STEPS))
    for series in series_indices:
        rows = forecasts.iloc[series * horizon : (series + 1) * horizon]
        values = panel.values[panel.offsets[series] : panel.offsets[series + 1]]
        keys = to_pandas(history.build_series_frame(np.array([series]), {})).to_numpy(object)
        series_matches = matches[
            (matches.iloc[:, : keys.size].to_numpy(object) == keys).all(axis=1)
        ]
        lookback = series_matches["step"][series_matches["step"] <= 0].nunique()
        length = min(max(n_history_steps, lookback, _MIN_HISTORY_STEPS), len(values))
        indices = np.arange(len(values) - length, len(values) + horizon)
        times = history.get_local_times(np.full(len(indices), series), indices)
        by_rank = series_matches.groupby("rank")
        yield ForecastPlotData(
            name=history.names[series],
            end_time=str(format_times(times[:length], history).iloc[-1]),
            times=times,
            history=values[-length:],
            forecast=rows["forecast"].to_numpy(),
            bounds={
                level: rows[[f"lo_{level:g}", f"hi_{level:g}"]].to_numpy().T for level in levels
            },
            neighbours=[_build_neighbour(match, values, history) for _, match in by_rank],
            season=fitted.model.preprocessor.season,
        )


def iter_backtest_data(result: Backtest, selection: Array) -> Iterator[BacktestPlotData | None]:
    """Yield the data of each series index in `selection`, or None if it was not scored."""
    history = result.run.history
    horizon = result.run.origins.horizon
    step_size = result.run.origins.step
    windows, forecasts, bounds = _collect_windows(result, selection)
    stride = ceil_div(horizon, step_size)  # the fewest origins for windows not to overlap
    n_windows = _BACKTEST_SPAN_STEPS // (stride * step_size)
    n_windows = np.clip(n_windows, _MIN_BACKTEST_WINDOWS, _MAX_BACKTEST_WINDOWS)
    for series in selection:
        rows = np.flatnonzero(windows.series == series)[::-stride][:n_windows][::-1]
        if not len(rows):
            yield None
            continue
        origins = windows.origins[rows]
        start = max(origins[0] - max(horizon, _MIN_BACKTEST_HISTORY_STEPS), 0)
        indices = np.arange(start, origins[-1] + horizon)
        yield BacktestPlotData(
            times=history.get_local_times(np.full(len(indices), series), indices),
            actual=history.panel.values[history.panel.offsets[series] + indices],
            origins=origins - start,
            forecasts=forecasts[rows],
            naive_forecasts=result.naive(windows[rows]),
            bounds=None if bounds is None else bounds[:, rows],
            level=result.run.level,
        )


def average_bins(values: Array, bin_size: int) -> tuple[Array, Array]:
    """Return the middle index and the mean of each complete bin of `values`, ignoring NaN."""
    bins = pd.DataFrame(values[: len(values) // bin_size * bin_size].reshape(-1, bin_size))
    return (np.arange(len(bins)) + 0.5) * bin_size - 0.5, bins.mean(axis=1).to_numpy()


def _build_neighbour(rows: pd.DataFrame, series_values: Array, history: History) -> Neighbour:
    """Rescale a neighbour to the last window, as their correlation ignores offset and scale."""
    window = rows["value"][rows["step"] <= 0]
    last_window = pd.Series(series_values[-len(window) :])
    scale = last_window.std() / window.std() if window.std() > 0 else 1.0
    end_row = rows[rows["step"] == 0]
    end_times = end_row.iloc[:, -2]  # the time column has a suffix if its name is taken
    return Neighbour(
        series_name=end_row["source"].iloc[0],
        end_time=str(format_times(end_times, history).iloc[0]),
        correlation=end_row["correlation"].iloc[0],
        steps=rows["step"].to_numpy(),
        values=((rows["value"] - window.mean()) * scale + last_window.mean()).to_numpy(),
    )


def _collect_windows(result: Backtest, indices: Array) -> tuple[Windows, Array, Array | None]:
    """Return the windows of the series `indices` in time order, their forecasts and bounds."""
    parts = []
    for batch in result.batches():
        rows = np.isin(batch.windows.series, indices)
        batch_bounds = None if batch.bounds is None else batch.bounds[:, rows]
        selected = batch.windows[rows]
        parts.append((selected.series, selected.origins, batch.forecast[rows], batch_bounds))
    series, origins, forecasts, bounds = zip(*parts, strict=True)
    windows = Windows(np.concatenate(series), np.concatenate(origins))
    has_bounds = all(part is not None for part in bounds)
    return windows, np.vstack(forecasts), np.concatenate(bounds, axis=1) if has_bounds else None
