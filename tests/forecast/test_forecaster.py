import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from tests.forecast.factories import (
    STORE_COLUMNS,
    concat_series,
    make_date,
    make_future_covariates,
    make_noisy_pattern,
    make_series,
    make_shop_panel,
    make_store_sales,
    make_weekly_pattern,
)
from ulmus import KUPBI, Forecaster, backtest
from ulmus.messages import InputError

EMPTY = make_series([np.nan] * 5, "empty")


@pytest.fixture(scope="module")
def model():
    return Forecaster(3).fit(make_shop_panel())


def test_predict_returns_row_per_series_and_step(model):
    table = model.predict([80, 97.5])
    assert list(table) == ["unique_id", "ds", "forecast", "lo_80", "hi_80", "lo_97.5", "hi_97.5"]
    assert table["unique_id"].tolist() == list("aaabbbccc")
    assert_allclose(table["forecast"], np.outer([1, 2, 3], [30, 40, 50]).ravel(), rtol=0.05)


def test_fit_accepts_wide_frame_and_custom_column_names(model):
    wide = make_shop_panel().pivot(index="ds", columns="unique_id", values="y").reset_index()
    expected = model.predict()
    assert_frame_equal(
        Forecaster(3).fit(wide).predict(), expected.rename(columns={"unique_id": "series"})
    )
    names = {"unique_id": "shop", "ds": "date", "y": "sales"}
    renamed = Forecaster(3).fit(
        make_shop_panel().rename(columns=names), id_col="shop", time_col="date", target_col="sales"
    )
    assert_frame_equal(renamed.predict(), expected.rename(columns=names))


def test_fit_accepts_pandas_series():
    table = (
        Forecaster(2)
        .fit(make_series(make_weekly_pattern()).set_index("ds")["y"].rename("sales"))
        .predict()
    )
    assert table["series"].tolist() == ["sales", "sales"]
    assert_allclose(table["forecast"], [10, 20], atol=0.1)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table], ids=["polars", "arrow"])
def test_tables_use_input_dataframe_library(convert):
    frame = concat_series(make_shop_panel(60), EMPTY)
    frame["ds"] = frame["ds"].dt.tz_localize("Asia/Tokyo")

    def build_tables(data):
        model, result = Forecaster(3).fit(data), backtest(Forecaster(3), data)
        described = [model.predict(80), model.explain(), model.summary(), model.look_alikes()]
        return [*described, result.metrics, result.metrics_by("id"), result.forecasts()]

    for actual, expected in zip(build_tables(convert(frame)), build_tables(frame), strict=True):
        assert type(actual) is type(convert(frame))
        assert_frame_equal(actual.to_pandas(), expected)


@pytest.mark.parametrize("backbone", ["linear", "rvfl", "recursive"])
@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_named_backbone_is_only_member(backbone, loss):
    model = Forecaster(14, backbone=backbone, loss=loss, lookback=14).fit(
        make_series(make_noisy_pattern(210))
    )
    [(name, weight)] = model.blend_.items()
    assert name.startswith(f"{backbone} (lookback 14")
    assert weight == 1
    assert_allclose(model.predict()["forecast"], make_weekly_pattern(14), atol=3)


def test_recursive_backbone_continues_sine():
    frame = make_series(100 + 20 * np.sin(np.arange(306) / 3))
    model = Forecaster(6, backbone="recursive", season=1, lookback=8).fit(frame[:300])
    assert_allclose(model.predict()["forecast"], frame["y"][300:], atol=0.5)


def test_fit_validation_controls_training_on_held_out_steps():
    def fit_centre(**params):
        model = Forecaster(3, backbone="linear", lookback=7, validation=20, **params)
        return model.fit(
            make_series(make_noisy_pattern())
        ).model_.model.preprocessor.scaling.centre[0]

    assert fit_centre(fit_validation=False) == pytest.approx(make_noisy_pattern()[:80].mean())
    assert fit_centre() == pytest.approx(make_noisy_pattern().mean())


def test_predict_with_history_does_not_train(model):
    expected = model.predict()
    table = model.predict(
        history=make_series(5 * make_noisy_pattern(71, 9), "other", start="2030-01-07")
    )
    assert table["unique_id"].tolist() == ["other"] * 3
    assert_allclose(table["forecast"], [100, 150, 200], rtol=0.1)
    assert_frame_equal(model.predict(), expected)


def test_explain_parts_sum_to_forecast_and_match_sources():
    frame = make_store_sales()
    frame.loc[139, "visits"] = 3
    model = Forecaster(3).fit(frame, **STORE_COLUMNS)
    future = make_future_covariates(frame, 3, promotion=[0, 1, 0], price=[10, 10, 11.5])
    parts = model.explain(future=future)
    assert_allclose(parts["forecast"], model.predict(future=future)["forecast"])
    sources = ["history", "calendar", "promotion", "price", "visits"]
    assert_allclose(parts[sources].sum(axis=1), parts["forecast"])
    assert_allclose(parts["promotion"], [0, 50, 0], atol=3)
    assert_allclose(parts["price"].diff()[1:], [0, -7.5], atol=2.5)
    assert parts["visits"][0] > 2 * parts["visits"][1:].abs().max()


def test_summary_describes_each_series():
    frame = concat_series(
        make_series(make_weekly_pattern()).drop([5, 6]), make_series([7] * 20, "flat"), EMPTY
    )
    table = Forecaster(3).fit(frame).summary()
    assert table["unique_id"].tolist() == ["a", "flat", "empty"]
    assert table["method"].tolist()[1:] == ["simple: constant", "skipped: no values"]
    assert table["frequency"].tolist() == ["D"] * 3
    assert table["n_observed"].tolist() == [68, 20, 0]
    assert table["n_filled"].tolist() == [2, 0, 0]
    assert table["last_observation"].tolist() == [make_date(69), make_date(19), pd.NaT]
    assert_allclose(table["last_value"], [70, 7, np.nan])


def test_fallback_methods_match_summary():
    short_series = [make_series([5, 6, 5], "new"), make_series(make_noisy_pattern(6), "short")]
    frame = concat_series(make_shop_panel(), make_series([7] * 20, "flat"), *short_series)
    model = Forecaster(3).fit(frame)
    methods = model.summary()["method"]
    actual = {method: rows.tolist() for method, rows in model.model_.fallback_methods.items()}
    assert actual == {method: [i] for i, method in methods.items() if "simple" in method}
    assert list(actual) == ["partly simple: short", "simple: constant", "simple: too short"]


@pytest.mark.parametrize(
    "times",
    [
        np.arange(30),
        pd.period_range("2020-01", periods=30, freq="M"),
        pd.date_range("2020-01-01", periods=30).date,
    ],
    ids=["integers", "periods", "dates"],
)
def test_summary_lists_skipped_series_until_it_has_value(times):
    frame = pd.DataFrame({"ds": times, "a": make_noisy_pattern(30), "b": np.nan, "c": np.nan})
    model = Forecaster(2).fit(frame[:28]).update(frame[28:29][["ds", "a"]])
    table = model.summary()
    assert table["series"].tolist() == ["a", "b", "c"]
    assert table["last_observation"][0] == times[28]
    assert table["last_observation"][1:].isna().all()
    table = model.update(frame[29:].assign(c=1.0)).summary()
    assert table[["series", "n_observed"]].to_numpy().tolist() == [["a", 30], ["c", 1], ["b", 0]]


def test_look_alikes_are_windows_of_history(model):
    table = model.look_alikes(2)
    actual = make_shop_panel().set_index(["unique_id", "ds"])["y"]
    assert_allclose(table["value"], actual[list(zip(table["source"], table["ds"], strict=True))])
    assert len(table.groupby(["unique_id", "rank"])) == 6
    assert (table.loc[table["step"] == 1, "ds"].dt.day_of_week == make_date(100).weekday()).all()


def test_look_alikes_are_empty_for_noise(rng):
    assert Forecaster(100).fit(make_series(rng.normal(size=600))).look_alikes().empty


def test_parameters_are_stored_unchanged_and_cloned():
    model = Forecaster(3, backbone="rvfl", continuation=KUPBI(top_k=2), random_state=4)
    params = model.get_params()
    assert params["continuation__top_k"] == 2
    copy = clone(model.fit(make_shop_panel()))
    assert model.get_params() == params
    with pytest.raises(NotFittedError, match="Call fit"):
        copy.predict()
    assert_frame_equal(copy.fit(make_shop_panel()).predict(), model.predict())
    assert (
        not copy.set_params(random_state=5).fit(make_shop_panel()).predict().equals(model.predict())
    )


def test_pickled_forecaster_predicts_same(model):
    assert_frame_equal(pickle.loads(pickle.dumps(model)).predict(80), model.predict(80))


@pytest.mark.parametrize(
    ("params", "code", "pattern"),
    [
        ({"horizon": 0}, "invalid_parameter", "horizon=0"),
        ({"horizon": 2.5}, "invalid_parameter", r"horizon=2\.5"),
        ({"lookback": -1}, "invalid_parameter", "lookback=-1"),
        ({"lookback": 200}, "history_too_short", "203.*'a'.*100.*lookback"),
        ({"backbone": "lstm"}, "invalid_parameter", "backbone='lstm'.*'linear'"),
        ({"loss": "mae"}, "invalid_parameter", "loss='mae'.*'absolute'"),
        ({"continuation": "yes"}, "invalid_parameter", "continuation='yes'.*None.*KUPBI"),
        ({"continuation": 0}, "invalid_parameter", "continuation=0.*None.*KUPBI"),
        ({"continuation": KUPBI(top_k=0)}, "invalid_parameter", "top_k=0"),
        ({"continuation": KUPBI(main_weight=2)}, "invalid_parameter", "main_weight=2"),
        (
            {"continuation": KUPBI(), "lookback": 60},
            "history_too_short",
            "123.*'a'.*100.*continuation='auto'",
        ),
        (
            {"continuation": KUPBI(), "backbone": "recursive"},
            "invalid_parameter",
            "backbone='recursive'.*'linear'.*'rvfl'",
        ),
        ({"validation": 99}, "validation_too_long", "validation=99.*'a'"),
        ({"season": 0}, "invalid_parameter", "season=0"),
        ({"holidays": 1}, "invalid_parameter", "holidays=1.*'US'"),
        ({"holidays": "Atlantis"}, "invalid_parameter", "Atlantis"),
    ],
    ids=str,
)
def test_fit_rejects_invalid_parameter_and_keeps_model(model, params, code, pattern):
    copy = pickle.loads(pickle.dumps(model)).set_params(**params)
    with pytest.raises(InputError, match=pattern) as raised:
        copy.fit(make_shop_panel())
    assert raised.value.code == code
    assert_frame_equal(copy.predict(), model.predict())


@pytest.mark.parametrize(
    ("frame", "code", "pattern"),
    [
        (make_series([1, 2]), "history_too_short", "3.*'a'.*2"),
        (make_series([1, 2, np.inf, 4]), "infinite_value", "'a' at 2024-01-03"),
        (
            make_series([1, 2, 3]).assign(y=["1", "two", "3"]),
            "unparsed_numbers",
            "'two'.*'a' at 2024-01-02",
        ),
        (make_series([1, 2, 3]).drop(columns="ds"), "no_time_column", "time_col"),
        (EMPTY, "no_values", "'empty'"),
        (np.arange(9.0), "unsupported_data_type", r"ndarray.*pandas\.Series"),
    ],
    ids=["short", "infinite", "text", "no time", "empty", "array"],
)
def test_fit_rejects_invalid_data(frame, code, pattern):
    with pytest.raises(InputError, match=pattern) as raised:
        Forecaster(3).fit(frame)
    assert raised.value.code == code


@pytest.mark.parametrize(
    ("arguments", "code", "pattern"),
    [
        ({"level": 0.9}, "invalid_parameter", r"level=0\.9.*90"),
        ({"level": [80, 100]}, "invalid_parameter", "level=100"),
        ({"cumulative": "yes"}, "invalid_parameter", "cumulative='yes'.*True or False"),
        ({"future": EMPTY}, "unused_future", "known"),
        ({"history": make_series(make_noisy_pattern(30), freq="7D")}, "frequency_mismatch", "'D'"),
    ],
)
def test_predict_rejects_invalid_arguments(model, arguments, code, pattern):
    with pytest.raises(InputError, match=pattern) as raised:
        model.predict(**arguments)
    assert raised.value.code == code
