import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.base import clone

from tests.forecast.factories import (
    STORE_COLUMNS,
    concat_series,
    make_date,
    make_noisy_pattern,
    make_series,
    make_shop_panel,
    make_store_sales,
    select_before_day,
    select_series,
)
from tests.forecast.reference import compute_metrics
from ulmus import KUPBI, Forecaster, backtest
from ulmus.forecast import backtest_runner, backtesting
from ulmus.messages import InputError

RETRAIN_MODES = ["never", "update", "refit"]
MODELS = {
    "default": Forecaster(4),
    "absolute": Forecaster(4, loss="absolute"),
    "kupbi": Forecaster(4, backbone="rvfl", lookback=8, continuation=KUPBI(2, gate=0.0)),
    "recursive": Forecaster(4, backbone="recursive"),
}
OUTPUT_COLUMNS = ["forecast", "lo_80", "hi_80"]


def make_store_panel():
    """Return a panel with missing rows around day 104, and a series too short for a chain."""
    frame = concat_series(
        make_store_sales(112), make_store_sales(112, "b", 5), make_store_sales(112, "short", 9)[75:]
    )
    return frame.drop([20, 21, 98, 103, 105, 112 + 99])


@pytest.mark.parametrize("retrain", RETRAIN_MODES)
@pytest.mark.parametrize("name", MODELS)
def test_backtest_ignores_data_after_origin(name, retrain, rng):
    frame, perturbed = make_store_panel(), make_store_panel()
    later = perturbed["ds"] >= make_date(104)
    perturbed.loc[later, ["y", "visits"]] = rng.normal(-500, 300, (later.sum(), 2))
    after_horizon = perturbed["ds"] >= make_date(108)
    perturbed.loc[after_horizon, ["price", "promotion"]] = rng.normal(
        0, 90, (after_horizon.sum(), 2)
    )
    options = {"start": make_date(100), "retrain": retrain, "level": 80, **STORE_COLUMNS}
    results = [backtest(MODELS[name], each, **options) for each in (frame, perturbed)]
    assert results[0].blend == results[1].blend
    expected, actual = (result.forecasts() for result in results)
    early = expected["cutoff"] < make_date(104)
    assert_allclose(
        actual.loc[early, OUTPUT_COLUMNS], expected.loc[early, OUTPUT_COLUMNS], rtol=1e-9
    )
    assert not np.allclose(actual.loc[~early, "forecast"], expected.loc[~early, "forecast"], atol=1)


def test_backtest_ignores_category_first_seen_after_origin():
    frame = make_series(make_noisy_pattern(112), offer=np.resize(["none", "none", "flyer"], 112))
    frame["y"] += 30 * (frame["offer"] == "flyer")
    perturbed = frame.assign(offer=frame["offer"].mask(frame.index >= 104, "coupon"))
    expected, actual = (
        backtest(Forecaster(4), each, start=make_date(100), known="offer").forecasts()["forecast"][
            :4
        ]
        for each in (frame, perturbed)
    )
    assert_allclose(actual, expected, rtol=1e-9)


@pytest.mark.parametrize("retrain", RETRAIN_MODES)
@pytest.mark.parametrize("name", ["default", "kupbi"])
def test_backtest_matches_predict_at_same_origin(name, retrain):
    frame, model = make_store_panel(), clone(MODELS[name])
    frame = frame.merge(make_store_sales(112)[["unique_id", "ds"]], how="outer").ffill()
    table = backtest(
        model, frame, start=make_date(104), retrain=retrain, level=80, **STORE_COLUMNS
    ).forecasts()
    assert not hasattr(model, "model_")
    for origin in [104] if retrain == "never" else [104, 108]:
        if origin > 104 and retrain == "update":
            model.update(select_before_day(frame, origin))
        else:
            model.fit(select_before_day(frame, origin), **STORE_COLUMNS)
        expected = model.predict(80, future=frame)
        actual = table[table["cutoff"] == make_date(origin - 1)].reset_index(drop=True)
        assert_frame_equal(actual[list(expected)], expected, rtol=1e-7)


@pytest.fixture(scope="module")
def scored():
    """A backtest with zero and missing actuals, and a series whose training part is constant."""
    frame = concat_series(make_shop_panel(90), make_series([4] * 70 + [5] * 20, "flat"))
    frame.loc[[72, 170], "y"], frame.loc[[10, 75, 260], "y"] = 0, np.nan
    training = {
        name: y.to_numpy() for name, y in select_before_day(frame, 70).groupby("unique_id")["y"]
    }
    return (
        backtest(Forecaster(5), frame, start=make_date(70), step_size=3, level=80),
        frame,
        training,
    )


def assert_metrics(row, table, training):
    expected = compute_metrics(table, training, season=7)
    assert row[list(expected)].to_dict() == pytest.approx(expected, nan_ok=True)


def test_metrics_match_reference(scored):
    result, _, training = scored
    names = ["mse", "mae", "mase", "rmsse", "mape", "wape", "bias", "coverage", "n_undefined"]
    assert list(result.metrics) == ["model", *names, "quantile_loss"]
    assert result.metrics["model"].tolist() == ["ulmus", "seasonal_naive"]
    assert_metrics(result.metrics.iloc[0], result.forecasts(), training)


def test_metrics_by_id_and_step_match_reference(scored):
    result, _, training = scored
    table = result.forecasts()
    for _, row in result.metrics_by("id").query("model == 'ulmus'").iterrows():
        assert_metrics(row, select_series(table, row["unique_id"]), training)
    steps = (table["ds"] - table["cutoff"]).dt.days
    for _, row in result.metrics_by("step").query("model == 'ulmus'").iterrows():
        assert_metrics(row, table[steps == row["step"]], training)


def test_baseline_repeats_last_season():
    values = make_noisy_pattern(80)
    result = backtest(Forecaster(5), make_series(values), start=make_date(70))
    table = make_series(values)[70:].assign(actual=values[70:], forecast=values[63:73])
    assert_metrics(result.metrics.iloc[1], table, {"a": values[:70]})


def test_metrics_count_zero_and_missing_actuals():
    values = make_noisy_pattern(77)
    values[[71, 72]] = 0, np.nan
    result = backtest(Forecaster(7), make_series(values), n_windows=1)
    assert result.metrics["n_undefined"].tolist() == [2, 2]
    assert len(result.forecasts()) == 7


def test_origins_require_complete_horizon(scored):
    table = select_series(scored[0].forecasts(), "a")
    assert table["cutoff"].unique().tolist() == [make_date(i - 1) for i in range(70, 86, 3)]
    assert_allclose(
        table["actual"], select_series(scored[1], "a").set_index("ds")["y"][table["ds"]]
    )


def test_batched_backtest_scores_every_window(monkeypatch):
    def run_backtest():
        return backtest(Forecaster(2), make_series(make_noisy_pattern()), n_windows=33, step_size=1)

    unbatched = run_backtest()
    monkeypatch.setattr(backtest_runner, "_MAX_BATCH_CELLS", 32 * 128)
    monkeypatch.setattr(backtesting, "_MAX_CACHED_CELLS", 0)
    batched = run_backtest()
    assert batched.forecasts()["cutoff"].nunique() == batched.n_windows == 33
    assert_frame_equal(batched.forecasts(), unbatched.forecasts())
    assert_frame_equal(batched.metrics, unbatched.metrics)


@pytest.mark.parametrize("retrain", RETRAIN_MODES)
def test_backtest_scores_series_that_start_late_or_end_early(retrain):
    frame = concat_series(
        make_series(make_noisy_pattern(82)),
        make_series(make_noisy_pattern(75), "ended"),
        make_series(make_noisy_pattern(82), "new")[72:],
    )
    table = backtest(Forecaster(4), frame, start=make_date(70), retrain=retrain).forecasts()
    assert table.groupby("unique_id")["cutoff"].nunique().to_dict() == {
        "a": 3,
        "ended": 1,
        "new": 2,
    }
    assert np.isfinite(table["forecast"]).all()


def test_backtest_reuses_only_columns_of_fitted_model():
    frame = make_store_sales().rename(columns={"y": "sales"})
    columns = {"target_col": "sales", "id_col": "unique_id", **STORE_COLUMNS}
    fitted = Forecaster(3).fit(frame, **columns)
    expected = backtest(Forecaster(3), frame, **columns).forecasts()
    assert_frame_equal(backtest(fitted, frame).forecasts(), expected)


@pytest.mark.parametrize(
    ("options", "code", "argument"),
    [
        ({"start": make_date(50), "n_windows": 2}, "conflicting_origins", "start or n_windows"),
        ({"start": "2020-01-01"}, "no_training_rows", "start='2020-01-01'"),
        ({"start": make_date(99)}, "no_backtest_windows", "horizon=3"),
        ({"n_windows": 50}, "no_training_rows", "n_windows=50"),
        ({"step_size": 0}, "invalid_parameter", "step_size=0"),
        ({"retrain": True}, "invalid_parameter", "retrain=True.*'refit'"),
    ],
)
def test_backtest_rejects_invalid_options(options, code, argument):
    with pytest.raises(InputError, match=argument) as raised:
        backtest(Forecaster(3), make_series(make_noisy_pattern()), **options)
    assert raised.value.code == code


def test_backtest_rejects_non_forecaster():
    with pytest.raises(InputError) as raised:
        backtest(pd.DataFrame(), Forecaster(3))
    assert raised.value.code == "not_a_forecaster"
    assert raised.value.values == {"type": "DataFrame"}
