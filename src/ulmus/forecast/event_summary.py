"""The fitted effect of each named holiday and event, for reports."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ulmus.blocks import Array
from ulmus.forecast.effects import EffectSource
from ulmus.forecast.effects.event_design import TickRows
from ulmus.forecast.fitting import FittedForecaster

_MIN_LEVEL = 0.1  # standard deviations; a ratio to a smaller mean has no meaning


@dataclass(frozen=True, eq=False)
class EventSummary:
    """The mean effect of one holiday or event on the steps that contain its dates."""

    source: EffectSource
    n_occurrences: int  # in the history; consecutive dates count as one
    effects: Array  # (S,): in the original units, at each series' mean level
    relative_effects: Array  # (S,): as a fraction of that level; NaN if a series has no such level


def summarise_events(fitted: FittedForecaster) -> list[EventSummary]:
    """Return a summary of each holiday and event that has a date in the history."""
    preprocessor = fitted.model.preprocessor
    if not (events := preprocessor.events):
        return []
    ticks = TickRows.from_panel(fitted.history.panel).ticks
    design = events.calendar.build_design(ticks)
    scaling = preprocessor.scaling
    has_level = scaling.centre > np.where(scaling.naive_mae > 0, scaling.scale, 0) * _MIN_LEVEL
    levels = np.where(has_level, scaling.centre, np.nan)
    units = scaling.centre if events.is_multiplicative else events.levels
    summaries = []
    for source, rows in design.date_rows.items():
        matrix = design.select_source(source).build_matrix(events.columns)[rows]
        mean_row = sparse.csr_array(matrix.mean(axis=0)[None])
        series = np.arange(len(units))
        relative, is_closed = events.predict_rows(mean_row, series, np.zeros_like(series))
        effects = np.where(is_closed, -scaling.centre, relative * units)
        n_occurrences = 1 + np.count_nonzero(np.diff(ticks[rows]) > 1)
        summaries.append(EventSummary(source, int(n_occurrences), effects, effects / levels))
    return summaries
