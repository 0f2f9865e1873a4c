"""The public estimator, which converts between data frames and the fitted model.

Its state is one immutable `model_`, assigned last, so a call that fails changes nothing.
"""

import os
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from ulmus.blocks import checks
from ulmus.blocks.parallel import serialise_calls
from ulmus.blocks.partitions import is_partitioned
from ulmus.forecast.components import compute_components
from ulmus.forecast.config import ForecasterConfig, require_event_overlap, require_exact_updates
from ulmus.forecast.continuation.fusion import KUPBI
from ulmus.forecast.distributed import fit_partitions, predict_partitions
from ulmus.forecast.fitted_values import compute_fitted_values, find_anomalies
from ulmus.forecast.fitting import FittedForecaster
from ulmus.forecast.hierarchy import check_groupings
from ulmus.forecast.members.neural import FittedBackbone
from ulmus.forecast.prediction import PredictionContext, build_neighbour_frame, build_summary_frame
from ulmus.forecast.reconciled import ColumnFunction, build_history_frame, predict_hierarchy
from ulmus.store import write_estimator
from ulmus.timeseries import ColumnRoles, History


class Forecaster(BaseEstimator):  # type: ignore[misc]
    """Forecast one series or thousands, with ridge models pooled over all of them.

    Args:
        horizon: The number of steps to forecast.
        lookback: The number of past steps in a window.
        backbone: "auto" is an ensemble of a phase-aligned model, window models and classical
            local models. "linear", "rvfl", "recursive" or a network of `ulmus.deep` is used alone.
        continuation: A `KUPBI`, None, or "auto" to use one only if it lowers the validation error.
        loss: "squared" forecasts the mean, and "absolute" the median.
        validation: The number of final steps of each series that are held out to select the
            hyperparameters and calibrate the intervals.
        fit_validation: Whether the final fit includes those steps.
        season: The period in steps, or two periods. "auto" derives them from the calendar.
        holidays: A country or region, such as "US" or "AU-VIC". Needs the extra `holidays`.
        events: A table of `name` and `date`, with optional `days_before` and `days_after`. Each
            name gets its own effect. List its future dates too.
        pretrained: A Chronos-2 model to add to the ensemble: a hub name such as "amazon/chronos-2",
            or a directory. Needs the extra `pretrained`.
        random_state: The seed of the hidden nodes.
    """

    model_: FittedForecaster

    def __init__(
        self,
        horizon: int,
        *,
        lookback: int | str = "auto",
        backbone: Any = "auto",
        continuation: KUPBI | str | None = "auto",
        loss: str = "squared",
        validation: int | str = "auto",
        fit_validation: bool = True,
        season: int | tuple[int, int] | str = "auto",
        holidays: str | None = None,
        events: Any = None,
        pretrained: str | os.PathLike[str] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.horizon = horizon
        self.lookback = lookback
        self.backbone = backbone
        self.continuation = continuation
        self.loss = loss
        self.validation = validation
        self.fit_validation = fit_validation
        self.season = season
        self.holidays = holidays
        self.events = events
        self.pretrained = pretrained
        self.random_state = random_state

    def fit(
        self,
        frame: Any,
        *,
        time_col: Any = None,
        target_col: Any = None,
        id_col: Any = None,
        known: Any = (),
        past: Any = (),
        static: Any = (),
        hierarchy: Any = None,
        freq: Any = None,
        duplicates: str | None = None,
        missing: str = "auto",
    ) -> Self:
        """Select, calibrate and fit the model.

        Args:
            frame: A long or wide pandas, polars or Arrow table, a pandas Series, or a long Dask
                frame with each series in one partition.
            time_col: The column of timestamps. It is inferred by default, as are the next two.
            target_col: The column to forecast.
            id_col: The column, or a list of columns, that identifies the series in a long table.
            known: The covariates whose future values are known in advance.
            past: The covariates that are known only for the past.
            static: The columns that are constant within a series, such as its category. A new
                series borrows the pattern of those that share its values.
            hierarchy: The groupings whose sums are forecast too, each a list of keys or static
                columns. `[]` is the grand total. The forecasts of all levels add up.
            freq: A pandas frequency, such as "D". It is inferred by default.
            duplicates: "sum", "mean" or "last", to combine rows that have the same time.
            missing: What an absent row means: "unknown", or "zero" up to the last time of the
                whole frame. "auto" takes zero for a log of transactions, with a note.

        Raises:
            InputError: If a parameter is invalid, or the data is invalid or too short.
        """
        config = ForecasterConfig.from_estimator(self.get_params(deep=False))
        columns = ColumnRoles(time_col, target_col, id_col, known, past, static)
        groupings = check_groupings(hierarchy)
        read = partial(
            History.from_frame,
            freq=freq,
            duplicates=duplicates,
            missing=missing,
            has_common_origin=bool(groupings),
        )
        if is_partitioned(frame):
            self.model_ = fit_partitions(frame, columns, config, groupings, read)
            self._partitions = frame
            return self
        history = read(frame, columns)
        require_event_overlap(history, config)
        self.model_ = FittedForecaster.fit(history, config, groupings)
        return self

    def predict(
        self,
        level: Any = None,
        *,
        quantiles: Any = None,
        future: Any = None,
        history: Any = None,
        cumulative: bool = False,
    ) -> Any:
        """Return a long table of keys, time, `forecast` and bounds such as `lo_80`, `hi_80`.

        Args:
            level: The coverage of the intervals in percent, or a list of them.
            quantiles: A probability or a list of them. 0.9 adds the column `q_0.9`.
            future: A table of the known covariates over the horizon.
            history: Other series to forecast instead. The model is not trained on them.
            cumulative: Whether to forecast running totals.
        """
        compute = partial(
            PredictionContext.compute_forecasts,
            levels=[checks.check_level(each) for each in _to_list(level)],
            quantiles=[checks.check_probability("quantiles", each) for each in _to_list(quantiles)],
            cumulative=checks.check_flag("cumulative", cumulative),
        )
        return self._build_frame(compute, history, future, is_additive=False)

    def explain(self, *, future: Any = None, history: Any = None, components: bool = False) -> Any:
        """Split each forecast into additive parts: history, calendar, each event and covariate.

        With `components`, the parts are trend, seasonal, remainder, and each holiday, event and
        covariate. `future` and `history` are as in `predict`.
        """
        has_components = checks.check_flag("components", components)
        compute = compute_components if has_components else PredictionContext.compute_contributions
        return self._build_frame(compute, history, future, is_additive=True)

    def fitted_values(self, level: Any = None) -> Any:
        """Return one-step forecasts of the history that have not seen their own point.

        The table has the keys, the time, `actual`, `forecast`, and the bounds of each `level`.
        """
        levels = [checks.check_level(each) for each in _to_list(level)]
        return build_history_frame(self._fitted, partial(compute_fitted_values, levels=levels))

    def detect_anomalies(self, level: float = 99) -> Any:
        """Return the rows of `fitted_values(level)` that are outside their interval."""
        compute = partial(find_anomalies, level=checks.check_level(level))
        return build_history_frame(self._fitted, compute)

    @serialise_calls
    def update(self, frame: Any, *, revise: bool = False) -> Self:
        """Train on new rows and new series, with the same hyperparameters.

        Rows that the model already has are ignored. Changed values need `revise=True`, which
        refits. A fit on under 100 steps, or three seasons, is repeated when that length doubles.
        """
        fitted = self._fitted.require_full_history()
        remedy = "Fit again on all rows, or predict from them without training."
        require_exact_updates(fitted.config, remedy)
        revise = checks.check_flag("revise", revise)
        history, is_revised = fitted.history.append_frame(frame, revise=revise)
        self.model_ = fitted.update(history, is_revised=is_revised)
        return self

    def summary(self) -> Any:
        """Return a row for each series: its method, frequency, point counts and last value."""
        return build_summary_frame(self._fitted.require_full_history())

    def look_alikes(self, top_k: int = 3) -> Any:
        """Return the past windows most similar to each series' last one, and what followed them.

        Only correlations of 0.5 or more count, so a series may have fewer than `top_k`, or none.
        """
        fitted = self._fitted.require_full_history()
        return build_neighbour_frame(fitted, checks.count("top_k", top_k))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its history to one file, for `ulmus.load`."""
        write_estimator(path, self, self._fitted)

    @property
    def blend_(self) -> dict[str, float]:
        """The ensemble weight of each member by name, largest first."""
        return self._fitted.model.weights_by_name

    @property
    def network_(self) -> FittedBackbone:
        """The trained network, with its losses by epoch and its torch module."""
        if (network := self._fitted.network) is None:
            raise AttributeError("network_ exists only for a backbone from ulmus.deep. See blend_.")
        return network

    @property
    def notes_(self) -> tuple[str, ...]:
        """Messages on how the data was interpreted, and on what was skipped."""
        return tuple(map(str, self._fitted.history.notes))

    @property
    def _fitted(self) -> FittedForecaster:
        if not hasattr(self, "model_"):
            raise NotFittedError("This Forecaster is not fitted yet. Call fit first.")
        return self.model_.replace_events(self.events)

    def _build_frame(
        self, compute: ColumnFunction, history: Any, future: Any, *, is_additive: bool
    ) -> Any:
        def predict_frame(fitted: FittedForecaster, history: Any, future: Any) -> Any:
            context = PredictionContext.from_fitted(fitted, history, future)
            return context.build_frame(compute(context))

        fitted = self._fitted
        if history is None and fitted.is_partitioned:
            history = getattr(self, "_partitions", None)  # absent after loading from a file
        if fitted.hierarchy:
            return predict_hierarchy(fitted, compute, history, future, is_additive=is_additive)
        if is_partitioned(history):
            return predict_partitions(predict_frame, fitted, history, future)
        return predict_frame(fitted, history, future)


def _to_list(value: Any) -> list[Any]:
    return [] if value is None else [value] if np.ndim(value) == 0 else list(value)
