"""`Forecaster(pretrained=)`. `make test-pretrained` runs the test that downloads a model."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from tests.forecast.factories import (
    concat_series,
    make_series,
    make_shop_panel,
    make_weekly_pattern,
    select_series,
)
from tests.forecast.fake_chronos import patch_chronos
from ulmus import Forecaster, load
from ulmus.messages import InputError


def make_irregular_cycles(rng):
    """Return series that repeat every 53 days, which is longer than any lookback."""
    return concat_series(*(make_series(np.resize(rng.normal(9, 1, 53), 200), i) for i in range(4)))


def test_weight_follows_the_validation_error(rng):
    frame = make_irregular_cycles(rng)
    with patch_chronos():
        exact, wrong = (Forecaster(3, pretrained=f"period-{n}").fit(frame) for n in (53, 2))
    assert exact.blend_["pretrained (period-53)"] > 0.9
    assert wrong.blend_.get("pretrained (period-2)", 0) < 0.2
    assert sum(exact.blend_.values()) == pytest.approx(1)


def test_model_file_names_the_model_and_updates(rng, tmp_path):
    frame = make_irregular_cycles(rng)
    with patch_chronos():
        model = Forecaster(3, pretrained="period-53").fit(frame.groupby("unique_id").head(190))
        model.save(tmp_path / "model.ulmus")
        table = load(tmp_path / "model.ulmus").update(frame).predict(80)
        assert_frame_equal(table, model.update(frame).predict(80))
    assert_allclose(table["forecast"][:3], frame["y"][147:150], atol=0.2)


def test_intervals_exist_beside_an_explicit_lookback():
    with patch_chronos():
        model = Forecaster(3, lookback=7, pretrained="period-7").fit(make_shop_panel(60))
        table = model.predict(80)
    assert "pretrained (period-7)" in model.blend_
    assert (np.diff(table[["lo_80", "forecast", "hi_80"]]) > 0).all()


def test_unusable_pretrained_parameter_is_rejected():
    frame = make_shop_panel(30)
    with patch_chronos(), pytest.raises(InputError, match="'nobody/nothing' could not be loaded"):
        Forecaster(3, pretrained="nobody/nothing").fit(frame)
    with patch_chronos(None), pytest.raises(ImportError, match=r"ulmus\[pretrained\]"):
        Forecaster(3, pretrained="period-7").fit(frame)
    with pytest.raises(InputError, match="hub name"):
        Forecaster(3, pretrained=True).fit(frame)
    with pytest.raises(InputError, match="backbone"):
        Forecaster(3, pretrained="period-7", backbone="linear").fit(frame)


@pytest.mark.skipif("ULMUS_TEST_DOWNLOADS" not in os.environ, reason="downloads 480 MB")
def test_chronos_2_joins_the_ensemble(rng):
    mean = 100 + make_weekly_pattern(207)
    frame = concat_series(*(make_series(rng.normal(mean[:200], 5), i) for i in range(3)))
    frame = concat_series(frame.drop([30, 198]), make_series([5], 3))
    model = Forecaster(7, pretrained="amazon/chronos-2").fit(frame)
    assert model.blend_["pretrained (amazon/chronos-2)"] > 0.1
    table = model.predict(95)
    assert_allclose(select_series(table, 0)["forecast"], mean[200:], atol=5)
    assert (np.diff(table[["lo_95", "forecast", "hi_95"]]) > 0).all()
