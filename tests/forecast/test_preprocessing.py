"""The preprocessor's combined steps equal the separate ones, with fewer cleaning passes."""

from dataclasses import astuple
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_equal

from tests.forecast.factories import concat_series, make_store_sales
from ulmus.forecast import preprocessing
from ulmus.forecast.effects import Effects, ExogenousFeatures
from ulmus.forecast.preprocessing import SeriesPreprocessor, fit_scaling
from ulmus.timeseries import ColumnRoles, History

ARRAY_FIELDS = ("targets", "imputed", "effects", "level_shifts", "level_factors", "train_lengths")


def read_disturbed_history(known):
    """Return three series with outliers and level shifts, before and after step 110."""
    frame = concat_series(*(make_store_sales(140, name, i) for i, name in enumerate("abc")))
    frame.loc[[40, 125, 330], "y"] = 5000.0
    frame.loc[200:279, "y"] *= 5
    frame.loc[400:, "y"] += 2000
    return History.from_frame(frame, ColumnRoles(None, None, None, known, ()))


def assert_panels_equal(actual, expected):
    assert_equal(astuple(actual.scaling), astuple(expected.scaling))
    for name in ARRAY_FIELDS:
        assert_equal(getattr(actual, name), getattr(expected, name), name)


@pytest.fixture
def clean_panel_spy(monkeypatch):
    spy = Mock(wraps=preprocessing.clean_panel)
    monkeypatch.setattr(preprocessing, "clean_panel", spy)
    return spy


@pytest.mark.parametrize(("known", "n_passes"), [([], 2), (["promotion", "price"], 4)])
def test_combined_steps_match_separate_steps(clean_panel_spy, known, n_passes):
    history = read_disturbed_history(known)
    panel = history.panel
    train_panel = panel.resize_series(panel.lengths - 30)
    features = ExogenousFeatures.from_history(history, train_panel, 7)
    fitted, data = SeriesPreprocessor.fit_transform(panel, train_panel, (7,), features)
    _, refitted_data = fitted.refit_transform(panel)
    assert clean_panel_spy.call_count == n_passes
    scaling = fit_scaling(train_panel, 7, 7)
    effects = Effects.fit(features, train_panel, scaling, 7)
    expected = SeriesPreprocessor(
        7, len(known), scaling, effects, train_panel.lengths, cleaning_season=7
    )
    assert_panels_equal(data, expected.transform(panel))
    assert_panels_equal(refitted_data, expected.refit_transform(panel)[0].transform(panel))


def test_adapt_to_panel_cleans_only_new_series(clean_panel_spy):
    panel = read_disturbed_history([]).panel
    old_panel = panel.take_series(np.arange(2))
    scaling = fit_scaling(old_panel, 7, 7)
    fitted = SeriesPreprocessor(7, 0, scaling, None, old_panel.lengths, cleaning_season=7)
    clean_panel_spy.reset_mock()
    fitted.adapt_to_panel(old_panel, same_series=True)
    clean_panel_spy.assert_not_called()
    adapted = fitted.adapt_to_panel(panel, same_series=True)
    assert_equal(clean_panel_spy.call_args.args[1], [0, 0, 140])
    assert_equal(astuple(adapted.scaling), astuple(fit_scaling(panel, 7, 7)))
