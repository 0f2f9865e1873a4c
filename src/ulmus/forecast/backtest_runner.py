"""The fits and forecasts of a backtest. No forecast depends on a value after its cutoff."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ulmus.blocks import Array
from ulmus.dataframes.parsing import find_missing_values
from ulmus.forecast.backtest_origins import BacktestOrigins
from ulmus.forecast.config import ForecasterConfig, require_history
from ulmus.forecast.distribution import ForecastDistribution
from ulmus.forecast.fitting import FittedForecaster
from ulmus.forecast.hierarchy import Groupings
from ulmus.forecast.model import ForecastModel
from ulmus.forecast.peers import PeerProfiles, PeerSource
from ulmus.forecast.preprocessing import SeriesPreprocessor
from ulmus.forecast.scaling import is_binary
from ulmus.messages import InputError, Note, format_count
from ulmus.timeseries import History
from ulmus.timeseries.columns import Covariate
from ulmus.timeseries.panel import Panel, Windows
from ulmus.timeseries.timestamps import Timestamps

_MAX_BATCH_CELLS = 2**21  # windows times horizon steps
_SCORED_PROBABILITIES = np.arange(1, 10) / 10
_MIN_FITTED_FRACTION = 0.5  # of a series' known steps; with fewer in the fit, it is scaled again

type ForecastFunction = Callable[[Windows], ForecastDistribution]


@dataclass(frozen=True, eq=False)
class BacktestBatch:
    windows: Windows
    forecast: Array  # (n, H)
    bounds: Array | None  # (2, n, H), or None if the model has too few errors for the level
    quantile_losses: Array | None = None  # (n, H), or None if the model has no errors


@dataclass(frozen=True, eq=False)
class BacktestRunner:
    """Fits a model for each group of series, and retrains it between folds."""

    origins: BacktestOrigins
    config: ForecasterConfig
    retrain: str
    level: float
    frame: Any = None  # the source of the history, from which each fit takes its categories
    groupings: Groupings = ()

    @property
    def history(self) -> History:
        return self.origins.history

    @property
    def bottom_history(self) -> History:
        """The series of the user's frame, with which `history` starts."""
        return self.history

    @cached_property
    def initial_fits(self) -> list[tuple[FittedForecaster, History]]:
        """The first fit of each group, and the whole history in the encoding of that fit."""
        return [self._fit_group(group, 0) for group in self.origins.groups]

    @property
    def notes(self) -> list[Note]:
        """Messages on the windows that are not forecast as the arguments specify."""
        notes = []
        if n_skipped := self.origins.n_skipped:
            template = "Skipped {windows} before which no series is long enough for a fit."
            windows = format_count(n_skipped, "window")
            notes.append(Note("skipped_windows", template, windows=windows))
        pairs = zip(self.origins.groups, self.initial_fits, strict=True)
        groups = [group for group, (fitted, _) in pairs if fitted.config is not self.config]
        if n_series := sum(len(np.unique(group.series)) for group in groups):
            template = (
                "The data before the cutoffs of {count:,} series is too short for the model's "
                "parameters, so their first fit uses the default ensemble."
            )
            notes.append(Note("default_ensemble", template, count=n_series))
        return notes

    def iter_batches(self) -> Iterator[BacktestBatch]:
        for group, (fitted, history) in zip(self.origins.groups, self.initial_fits, strict=True):
            if self.retrain == "never":
                yield from self._forecast_windows(fitted, history, group, 0)
                continue
            folds = self.origins.get_folds(group)
            for fold in np.unique(folds):
                if fold and self.retrain == "update":
                    lengths = self.origins.get_train_lengths(group, fold)[: len(history.panel)]
                    fitted = fitted.update(history.resize_series(lengths))
                elif fold:
                    fitted, history = self._fit_group(group, fold)
                yield from self._forecast_windows(fitted, history, group[folds == fold], fold)

    def _fit_group(self, group: Windows, fold: int) -> tuple[FittedForecaster, History]:
        lengths = self.origins.get_train_lengths(group, fold)[: len(self.bottom_history.panel)]
        history = self._encode_categories(lengths).replay_endings(lengths)
        train = history.resize_series(lengths)
        config = self.config
        if group is not self.origins.groups[-1]:
            try:
                require_history(train, config)
            except InputError:  # as in a single fit, a short series gets a simpler forecast
                automatic: dict[str, Any] = {"backbone": "auto", "continuation": "auto"}
                config = replace(config, lookback=None, validation=None, **automatic)
        return FittedForecaster.fit(train, config, self.groupings), history

    def _encode_categories(self, train_lengths: Array) -> History:
        """Return the history with its text covariates encoded by their training categories."""
        history = self.bottom_history
        schema = history.schema
        if self.frame is None or not any(each.categories for each in schema.covariates):
            return history
        rows = schema.match_frame(self.frame, [])[0]
        rows = rows[~find_missing_values(rows[history.columns.time])]
        timestamps, indices = Timestamps.from_column(rows[history.columns.time], history.clock)
        stop = (history.panel.first_ticks + train_lengths)[train_lengths > 0].max()
        rows = rows[history.axis.to_ticks(timestamps.wall_times)[indices] < stop]

        def fit_categories(covariate: Covariate) -> Covariate:
            fitted = Covariate.fit(rows[covariate.name].astype("category"))
            return replace(fitted, categories=fitted.categories or ())

        covariates = tuple(fit_categories(c) if c.categories else c for c in schema.covariates)
        if covariates == schema.covariates:
            return history
        schema = replace(schema, covariates=covariates)
        return replace(history, schema=schema).read_compatible(self.frame)

    def _forecast_windows(
        self, fitted: FittedForecaster, history: History, windows: Windows, fold: int
    ) -> Iterator[BacktestBatch]:
        batch_size = max(_MAX_BATCH_CELLS // max(self.config.horizon, 128), 1)
        known_lengths = self.origins.get_known_lengths(fold)
        for forecast, part in iter_forecast_functions(fitted, history, windows, known_lengths):
            for start in range(0, len(part), batch_size):
                batch = part[start : start + batch_size]
                yield self._score_batch(forecast(batch), batch)

    def _score_batch(self, distribution: ForecastDistribution, windows: Windows) -> BacktestBatch:
        """Compare `distribution` with the values of `windows`, which index `history`."""
        model = distribution.model
        bounds = losses = None
        if self.level <= model.intervals.highest_level:
            bounds = distribution.compute_bounds(self.level)
        if model.intervals.n_points:
            panel = self.history.panel
            actual = windows.get_targets(panel, panel.values, model.horizon)
            losses = _compute_quantile_losses(distribution, actual)
        return BacktestBatch(windows, distribution.forecasts, bounds, losses)


def iter_forecast_functions(
    fitted: FittedForecaster, history: History, windows: Windows, known_lengths: Array
) -> Iterator[tuple[ForecastFunction, Windows]]:
    """Split `windows` by model: a series that mostly follows the fit is scaled on its own."""
    panel = history.panel

    def bind_model(model: ForecastModel, part: Windows) -> tuple[ForecastFunction, Windows]:
        peers = PeerProfiles.fit([PeerSource(history, model, panel)], part)
        data = model.preprocessor.transform(panel)
        return partial(ForecastDistribution.from_model, model, data, peers=peers), part

    model = fitted.model
    train_panel = fitted.history.panel
    is_late = train_panel.lengths < _MIN_FITTED_FRACTION * known_lengths
    if is_late[windows.series].any():
        late_panel = panel.resize_series(np.where(is_late, known_lengths, train_panel.lengths))
        adapted = _adapt_preprocessor(model.preprocessor, train_panel, late_panel)
        # The intervals of a constant series depend on the scaling of the other series.
        is_adapted = (is_late & (adapted.scaling.naive_mae > 0))[windows.series]
        yield bind_model(replace(model, preprocessor=adapted), windows[is_adapted])
        windows = windows[~is_adapted]
    yield bind_model(model, windows)


def _compute_quantile_losses(distribution: ForecastDistribution, actual: Array) -> Array:
    """Return twice the mean pinball loss (n, H), which is the absolute error of a point mass."""
    total = np.zeros_like(actual)
    for probability in _SCORED_PROBABILITIES:
        errors = actual - distribution.compute_quantile(probability)
        total += errors * (probability - (errors < 0))
    return total * (2 / len(_SCORED_PROBABILITIES))


def _adapt_preprocessor(
    preprocessor: SeriesPreprocessor, train_panel: Panel, panel: Panel
) -> SeriesPreprocessor:
    """Fit the per-series parameters on `panel`, which extends some series of `train_panel`.

    The added rows of one series must not affect another. So they cannot change whether a covariate
    is an indicator, and an extended series is no source for KUP-BI retrieval.
    """
    covariates = panel.covariates.copy()
    for column, train_column in zip(covariates.T, train_panel.covariates.T, strict=True):
        if is_binary(train_column):
            column[(column != 0) & (column != 1)] = np.nan
    adapted = preprocessor.adapt_to_panel(replace(panel, covariates=covariates), same_series=False)
    is_extended = panel.lengths > train_panel.lengths
    return replace(adapted, train_lengths=np.where(is_extended, 0, preprocessor.train_lengths))
