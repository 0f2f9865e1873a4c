"""An adapter from `ulmus.Forecaster` to sktime's forecaster interface."""

import os
import warnings
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from ulmus.forecast import KUPBI, Forecaster
from ulmus.messages import InputError

try:
    from sktime.forecasting.base import BaseForecaster, ForecastingHorizon
except ModuleNotFoundError as error:
    raise ImportError(
        "The sktime adapter needs the sktime package. Run: pip install 'ulmus[sktime]'"
    ) from error

_MTYPES = ["pd.DataFrame", "pd-multiindex", "pd_multiindex_hier"]
_KEY_COLUMNS = ["unique_id", "ds"]

type _Index = pd.Index[Any]  # evaluated lazily: the class is generic only for type checkers


class UlmusForecaster(BaseForecaster):  # type: ignore[misc]
    """`ulmus.Forecaster` for sktime, with the same parameters. `fh` in `fit` sets the horizon.

    The series of a panel or a hierarchy share one model, and each column of `y` has its own.
    `X` holds covariates that are known in advance, so `predict` needs them for every step up to
    the last of `fh`. A coverage too high for the history to calibrate gets the widest calibrated
    interval, with a warning. The fitted `ulmus.Forecaster` is `forecaster_`.

    Examples:
        >>> from sktime.datasets import load_airline
        >>> from ulmus.integrations.sktime import UlmusForecaster
        >>> model = UlmusForecaster().fit(load_airline(), fh=[1, 2, 3])
        >>> model.predict_interval(coverage=0.8).shape
        (3, 2)
    """

    _tags: ClassVar[dict[str, Any]] = {
        "authors": "Ulmus developers",
        "maintainers": "Ulmus developers",
        "y_inner_mtype": _MTYPES,
        "X_inner_mtype": _MTYPES,
        "requires-fh-in-fit": True,
        "capability:exogenous": True,
        "capability:non_contiguous_X": False,
        "capability:missing_values": True,
        "capability:insample": False,
        "capability:pred_int": True,
        "capability:pred_int:insample": False,
        "capability:update": True,
        "capability:random_state": True,
        "property:randomness": "derandomized",
    }

    def __init__(
        self,
        lookback: int | str = "auto",
        backbone: Any = "auto",
        continuation: KUPBI | str | None = "auto",
        loss: str = "squared",
        validation: int | str = "auto",
        fit_validation: bool = True,  # noqa: FBT001, FBT002 - positional in the public API
        season: int | tuple[int, int] | str = "auto",
        holidays: str | None = None,
        random_state: Any = 0,
        pretrained: str | os.PathLike[str] | None = None,
        events: Any = None,
    ) -> None:
        self.lookback = lookback
        self.backbone = backbone
        self.continuation = continuation
        self.loss = loss
        self.validation = validation
        self.fit_validation = fit_validation
        self.season = season
        self.holidays = holidays
        self.random_state = random_state
        self.pretrained = pretrained
        self.events = events
        super().__init__()

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """Return single small models, as sktime's checks fit each of them hundreds of times."""
        parameters = {"lookback": 2, "backbone": "linear", "continuation": None}
        return [parameters, {**parameters, "fit_validation": False}]

    def _fit(self, y: pd.DataFrame, X: pd.DataFrame | None, fh: ForecastingHorizon) -> Self:
        self._series_ids = _get_series_ids(y).unique()
        self._target_columns = y.columns
        self._index_names = list(y.index.names)
        self._covariate_names = [] if X is None else list(X.columns)
        self._observations = self._build_observations(y, X)
        self._has_pending_rows = False
        horizon = int(max(fh.to_relative(self.cutoff)))
        self.forecaster_ = Forecaster(horizon, **self.get_params(deep=False))
        self.forecaster_.fit(
            self._observations,
            known=list(self._observations.columns.drop([*_KEY_COLUMNS, "y"])),
            freq=1 if pd.api.types.is_integer_dtype(self._observations["ds"]) else None,
            missing="unknown",  # in sktime, an absent time is never a zero
        )
        return self

    def _update(
        self,
        y: pd.DataFrame,
        X: pd.DataFrame | None = None,
        update_params: bool = True,  # noqa: FBT001, FBT002 - sktime's signature
    ) -> Self:
        """Move the forecast origin. Without `update_params`, defer fitting to a later update."""
        self._series_ids = self._series_ids.append(_get_series_ids(y)).unique()
        new_rows = self._build_observations(y, X)
        rows = pd.concat([self._observations, new_rows]).drop_duplicates(_KEY_COLUMNS, keep="last")
        if update_params:
            self.forecaster_.update(rows if self._has_pending_rows else new_rows, revise=True)
        self._observations = rows
        self._has_pending_rows = not update_params
        return self

    def _predict(self, fh: ForecastingHorizon, X: pd.DataFrame | None) -> pd.DataFrame:
        table = self._compute_forecasts(fh, X, [])
        return table[["forecast"]].set_axis(self._target_columns, axis=1)

    def _predict_quantiles(
        self, fh: ForecastingHorizon, X: pd.DataFrame | None, alpha: list[float]
    ) -> pd.DataFrame:
        probabilities = [self._clip_probability(probability) for probability in alpha]
        table = self._compute_forecasts(fh, X, probabilities)
        columns = [f"q_{probability:g}" for probability in probabilities]
        return table[columns].set_axis(self._get_columns("predict_quantiles", alpha=alpha), axis=1)

    def _clip_probability(self, probability: float) -> float:
        """Clip to the highest calibrated level, as sktime expects an interval at any level."""
        max_level = self.forecaster_.model_.model.intervals.highest_level
        level = round(abs(200 * probability - 100), 10)
        if not 1 < max_level < level:
            return probability
        warnings.warn(
            f"There are too few held-out points for a {level:g} % interval, so this one is "
            f"calibrated for {max_level:g} %. Fit on more history or with a larger `validation`.",
            stacklevel=2,
        )
        return 0.5 + (max_level if probability > 0.5 else -max_level) / 200

    def _compute_forecasts(
        self, fh: ForecastingHorizon, X: pd.DataFrame | None, quantiles: list[float]
    ) -> pd.DataFrame:
        """Return the rows that `fh` selects. Relative steps count from the end of each series."""
        table: pd.DataFrame = self.forecaster_.predict(
            quantiles=quantiles,
            future=self._to_long_format(X) if self._covariate_names and X is not None else None,
            history=self._observations if self._has_pending_rows else None,
        )
        times = pd.Index(table["ds"])
        if isinstance(self.cutoff, pd.PeriodIndex):
            times = pd.DatetimeIndex(times).to_period(self.cutoff.freqstr)
        steps = table.groupby("unique_id").cumcount() + 1
        is_selected = np.asarray((steps if fh.is_relative else times).isin(fh.to_pandas()))
        if is_selected.sum() != len(fh) * len(self._series_ids):
            raise InputError(
                "fh_out_of_range",
                "fh must lie within {horizon} steps after the end of every series. "
                "Pass a relative fh, which counts from the end of each series.",
                horizon=self.forecaster_.horizon,
            )
        series_ids = self._series_ids[table["unique_id"].to_numpy()]
        id_arrays = [series_ids.get_level_values(i) for i in range(len(self._index_names) - 1)]
        index = pd.MultiIndex.from_arrays([*id_arrays, times]) if id_arrays else times
        return table.set_axis(index.set_names(self._index_names))[is_selected]

    def _build_observations(self, y: pd.DataFrame, X: pd.DataFrame | None) -> pd.DataFrame:
        covariates = pd.DataFrame() if X is None else X
        return self._to_long_format(covariates.reindex(y.index)).assign(y=y.iloc[:, 0].to_numpy())

    def _to_long_format(self, X: pd.DataFrame) -> pd.DataFrame:
        """Convert to Ulmus's long format. Series and covariates are numbered to avoid clashes."""
        times = X.index.get_level_values(-1)
        covariates = X.reindex(columns=self._covariate_names).reset_index(drop=True)
        return covariates.set_axis([f"x{i}" for i in range(covariates.shape[1])], axis=1).assign(
            unique_id=self._series_ids.get_indexer(_get_series_ids(X)),
            ds=times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times,
        )


def _get_series_ids(frame: pd.DataFrame) -> _Index:
    """Return the series id of each row: the index without its last level, which is time."""
    if isinstance(frame.index, pd.MultiIndex):
        return frame.index.droplevel(-1)
    return pd.Index(np.zeros(len(frame), int))
