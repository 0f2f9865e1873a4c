"""The removal of multipliers, holidays and events from a panel, before any other step.

value = multiplier * (adjusted value + shift)
"""

from dataclasses import dataclass, replace

import numpy as np

from ulmus.blocks import Array
from ulmus.forecast.effects.events import EventEffects
from ulmus.forecast.effects.multipliers import Multipliers
from ulmus.forecast.scaling import divide_by_multipliers
from ulmus.timeseries.panel import Panel


@dataclass(frozen=True, eq=False)
class Adjustment:
    """A panel of adjusted values, with arrays (N,) in the original units, or None for no effect."""

    panel: Panel
    multipliers: Array | None = None
    shifts: Array | None = None
    spreads: Array | None = None  # the standard deviation of the events' effect

    @classmethod
    def from_effects(
        cls, panel: Panel, covariates: Multipliers | None, events: EventEffects | None
    ) -> Adjustment:
        multipliers = covariates.predict(panel) if covariates else None
        shifts = spreads = None
        if events and len((prediction := events.predict(panel))[0]):
            indices, effects, is_closed = prediction
            levels = events.levels[np.searchsorted(panel.offsets, indices, "right") - 1]
            spreads = np.zeros(len(panel.values), np.float32)
            spreads[indices] = events.spread * np.abs(effects) * levels * ~is_closed
            if events.is_multiplicative or is_closed.any():
                multipliers = np.ones(len(panel.values)) if multipliers is None else multipliers
                factors = np.maximum(1 + effects * events.is_multiplicative, 0)
                multipliers[indices] *= factors * ~is_closed
            if not events.is_multiplicative:
                shifts = np.zeros(len(panel.values))
                shifts[indices] = effects * levels
        if multipliers is None and shifts is None:
            return cls(panel)
        values = divide_by_multipliers(panel.values, multipliers)
        values = values if shifts is None else values - shifts
        return cls(replace(panel, values=values), multipliers, shifts, spreads)
