import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from tests.forecast.factories import (
    concat_series,
    make_date,
    make_noisy_pattern,
    make_series,
    make_shop_panel,
    make_weekly_pattern,
    preprocess_history,
    select_before_day,
    select_series,
)
from tests.ridge.reference import fit_ridge
from ulmus import KUPBI, Forecaster
from ulmus.forecast.members.window import WindowModel
from ulmus.messages import InputError
from ulmus.timeseries.panel import Windows

HORIZON = 3
PARAMS = {
    "ensemble": {"continuation": None},
    "linear": {"backbone": "linear", "continuation": None},
    "rvfl": {"backbone": "rvfl", "continuation": None},
    "kupbi": {"backbone": "linear", "lookback": 8, "continuation": KUPBI(2, gate=0.0)},
}


def get_window_models(forecaster):
    members = [m for m in forecaster.model_.model.members if isinstance(m, WindowModel)]
    assert members
    return members


def build_reference_rows(member, data):
    """Return the features, targets and weight of every window, one window at a time."""
    config, rows = member.design.config, []
    for s, length in enumerate(data.panel.lengths):
        targets = data.targets[data.panel.offsets[s] :]
        for origin in range(config.min_history, length - HORIZON + 1):
            window = Windows(np.array([s]), np.array([origin]))
            [encoded] = member.design.map_encoded(lambda _, encoded: encoded, data, window)
            target = (targets[origin : origin + HORIZON] - encoded.offset[0]) / encoded.scale[0]
            weight = member.design.build_training_block(data, window, encoded).weight[0]
            rows.append(((s, origin), (encoded.features[0], target, weight)))
    return dict(rows)


@pytest.mark.parametrize("name", PARAMS)
def test_update_equals_ridge_fit_on_all_windows(name):
    """Old windows keep their features, and their weights decay."""
    frame = make_shop_panel(70)
    model = Forecaster(HORIZON, **PARAMS[name]).fit(select_before_day(frame, 60))
    old = [
        build_reference_rows(member, preprocess_history(model))
        for member in get_window_models(model)
    ]
    model.update(frame[frame["ds"] >= make_date(60)])
    for member, old_rows in zip(get_window_models(model), old, strict=True):
        rows = build_reference_rows(member, preprocess_history(model))
        assert len(rows) == len(old_rows) + 30
        decay = 0.5 ** (10 / (member.design.config.half_life or np.inf))
        rows |= {key: (h, y, w * decay) for key, (h, y, w) in old_rows.items()}
        H, Y, w = map(np.array, zip(*rows.values(), strict=True))
        coef, intercept = fit_ridge(H, Y, w, member.readout.alpha)
        assert_allclose(member.readout(H), H @ coef + intercept, atol=1e-5)


@pytest.mark.parametrize("name", PARAMS)
def test_many_updates_equal_one_and_keep_hyperparameters(name):
    frame = make_shop_panel(80)
    daily, once = (
        Forecaster(HORIZON, **PARAMS[name]).fit(select_before_day(frame, 65)) for _ in range(2)
    )
    weights, scale = daily.blend_, daily.model_.model.preprocessor.scaling.scale
    for index in range(65, 80):
        daily.update(frame[frame["ds"] == make_date(index)])
    assert_frame_equal(daily.predict(80), once.update(frame).predict(80), rtol=1e-6)
    assert daily.blend_ == weights
    assert_allclose(daily.model_.model.preprocessor.scaling.scale, scale)


@pytest.fixture
def model():
    return Forecaster(HORIZON).fit(make_shop_panel(60))


def test_update_ignores_repeated_rows(model):
    expected = model.predict(80)
    assert_frame_equal(
        model.update(make_shop_panel(60)[50:130]).predict(80), expected, check_exact=True
    )


@pytest.mark.parametrize(
    ("rows", "code", "pattern"),
    [
        (
            make_series([1, 2], start=make_date(59)),
            "revised_value",
            r"'a' at 2024-02-29.*revise=True",
        ),
        (
            make_series([1, 2]).assign(ds=make_date(60)),
            "conflicting_rows",
            r"2024-03-01.*duplicates",
        ),
        (make_series([1, np.inf], start=make_date(60)), "infinite_value", "'a' at 2024-03-02"),
        (make_series([1, 2], start="2024-03-01 07:00"), "irregular_times", "2024-03-01 07:00"),
    ],
    ids=["changed", "repeated", "infinite", "off the grid"],
)
def test_rejected_update_keeps_model(model, rows, code, pattern):
    expected = model.predict(80)
    with pytest.raises(InputError, match=pattern) as raised:
        model.update(concat_series(make_series([5], "b", start=make_date(60)), rows))
    assert raised.value.code == code
    assert_frame_equal(model.predict(80), expected, check_exact=True)


def test_update_treats_skipped_dates_as_missing(model):
    model.update(make_series(make_weekly_pattern())[63:])
    assert model.summary()["n_filled"].tolist() == [3, 0, 0]
    table = select_series(model.predict(), "a")
    assert table["ds"].tolist() == [make_date(70), make_date(71), make_date(72)]
    assert_allclose(table["forecast"], [10, 20, 30], atol=2)


def test_reverted_revision_restores_forecast(model):
    expected, rows = model.predict(), make_shop_panel(60)[57:60]
    changed = model.update(rows.assign(y=500.0), revise=True).predict()
    assert not np.allclose(changed["forecast"], expected["forecast"], atol=1)
    assert_frame_equal(model.update(rows, revise=True).predict(), expected, rtol=1e-6)


def test_new_series_gets_fallback_until_long_enough(model):
    new = make_series(1000 * make_noisy_pattern(70, 7), "new")
    assert "simple" in model.update(new[:2]).summary()["method"][3]
    for start in range(2, 70, 17):
        model.update(new[start : start + 17])
    assert "simple" not in model.summary()["method"][3]
    table = model.predict()
    assert_allclose(select_series(table, "new")["forecast"], [10_000, 20_000, 30_000], atol=2500)
    assert_allclose(select_series(table, "a")["forecast"], [50, 60, 70], atol=2.5)


@pytest.mark.parametrize("revise", [False, True])
def test_short_first_fit_is_repeated_as_history_doubles(revise):
    frame = make_series(make_noisy_pattern(84))
    model = Forecaster(7).fit(frame[:5].assign(y=lambda rows: rows["y"] + revise))
    for stop in range(6, 85):
        model.update(frame[:stop].assign(y=frame["y"] + revise * (stop % 2)), revise=revise)
    notes = [(note.code, note.values["length"]) for note in model.model_.history.notes]
    assert notes == [("refitted", length) for length in (10, 20, 40, 80)]
    assert_allclose(model.predict(80)["forecast"], make_weekly_pattern(7), atol=3)


def test_long_first_fit_keeps_ensemble_weights():
    frame = make_series(make_noisy_pattern(400))
    model = Forecaster(HORIZON).fit(frame[:100])
    weights = model.blend_
    assert model.update(frame).blend_ == weights
