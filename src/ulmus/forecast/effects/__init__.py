"""The additive effects of the calendar and of known covariates. The members forecast the rest.

They are fitted to seasonal differences, which contain neither the level nor the seasonal pattern:

    y[t] - y[t - lag] = (x[t] - x[t - lag]) (shared_coef + series_coef) + error

`shared_coef` is pooled over all standardised series, and only a long series has a `series_coef`.
Time points are passed as `Windows`: each origin is the index of one point.
"""

from ulmus.forecast.effects.features import CALENDAR, EffectSource, ExogenousFeatures
from ulmus.forecast.effects.fitted import Effects

__all__ = ["CALENDAR", "EffectSource", "Effects", "ExogenousFeatures"]
