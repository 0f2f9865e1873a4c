"""Forecasting in closed form: pooled ridge models on windows, in an ensemble with local models.

Start at `fitting` for a fit, and at `prediction` for a forecast. In array shapes, S is the number
of series, N of points and n of windows; L is the lookback and H the horizon.
"""

from ulmus.forecast import records
from ulmus.forecast.backtesting import Backtest, backtest
from ulmus.forecast.continuation import ContinuationLibrary
from ulmus.forecast.continuation.fusion import KUPBI
from ulmus.forecast.forecaster import Forecaster

__all__ = ["KUPBI", "Backtest", "ContinuationLibrary", "Forecaster", "backtest", "records"]
