"""Hierarchies: aggregates of the user's series, and forecasts that add up across the levels.

The user's series are the bottom level. A second model forecasts the aggregates of all other levels.
"""

from ulmus.forecast.hierarchy.reconciliation import BaseForecasts, reconcile_forecasts
from ulmus.forecast.hierarchy.structure import Groupings, Hierarchy, check_groupings

__all__ = ["BaseForecasts", "Groupings", "Hierarchy", "check_groupings", "reconcile_forecasts"]
