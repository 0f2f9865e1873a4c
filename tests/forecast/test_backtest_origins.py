"""Backtests of series that end at different times, and the season that scales their metrics."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from tests.forecast.factories import (
    STORE_COLUMNS,
    concat_series,
    make_date,
    make_noisy_pattern,
    make_series,
    make_store_sales,
    select_before_day,
    select_series,
)
from ulmus import KUPBI, Forecaster, HeuristicSearchCV, backtest, compare, workflows
from ulmus.forecast.backtest_origins import find_group_starts
from ulmus.forecast.fitting import FittedForecaster

MODELS = {
    "default": Forecaster(4),
    "kupbi": Forecaster(4, backbone="linear", lookback=8, continuation=KUPBI(2, gate=0.0)),
}
OUTPUT_COLUMNS = ["forecast", "lo_80", "hi_80"]
SPANS = [(0, 70), (0, 95), (82, 99), (78, 103), (84, 106), (0, 150), (0, 210), (90, 210)]


def make_ragged_panel(spans):
    return concat_series(
        *(make_store_sales(stop, f"s{i}", i)[start:] for i, (start, stop) in enumerate(spans))
    )


@pytest.mark.parametrize(
    ("name", "retrain", "day", "spans"),
    [
        ("default", "never", 94, SPANS),
        ("kupbi", "never", 90, SPANS),
        ("kupbi", "update", 94, [SPANS[2], SPANS[5]]),
        ("kupbi", "refit", 94, [SPANS[2], SPANS[5]]),
    ],
)
def test_forecasts_ignore_all_data_after_their_cutoff(name, retrain, day, spans, rng):
    frame, perturbed = make_ragged_panel(spans), make_ragged_panel(spans)
    is_later = frame["ds"] > make_date(day)
    perturbed.loc[is_later, ["y", "visits"]] = rng.normal(-500, 300, (is_later.sum(), 2))
    is_later = frame["ds"] > make_date(day + 4)
    perturbed.loc[is_later, ["price", "promotion"]] = rng.normal(0, 90, (is_later.sum(), 2))
    options = {"n_windows": 2, "retrain": retrain, "level": 80, **STORE_COLUMNS}
    expected, actual = (
        backtest(MODELS[name], each, **options).forecasts() for each in (frame, perturbed)
    )
    assert expected["unique_id"].nunique() == len(spans)
    is_early = expected["cutoff"] <= make_date(day)
    assert_allclose(actual[is_early][OUTPUT_COLUMNS], expected[is_early][OUTPUT_COLUMNS])
    assert not np.allclose(actual["forecast"], expected["forecast"])


def test_forecasts_ignore_later_anchor_in_the_same_step():
    frame = concat_series(
        make_series(make_noisy_pattern(60), "monday", "W-MON"),
        make_series(make_noisy_pattern(60, 1), "friday", "W-FRI"),
    )
    expected = select_series(backtest(Forecaster(3), frame, n_windows=1).forecasts(), "monday")
    frame.loc[frame["ds"] > expected["cutoff"].max(), "y"] += 50
    actual = select_series(backtest(Forecaster(3), frame, n_windows=1).forecasts(), "monday")
    assert_allclose(actual["forecast"], expected["forecast"])


@pytest.mark.parametrize("early_offers", [["none", "none", "flyer"], [None]])
def test_categories_come_from_rows_before_the_cutoff(early_offers):
    frame = make_series(make_noisy_pattern(200), offer=np.resize(early_offers, 200))
    frame["y"] += 30 * (frame["offer"] == "flyer")
    frame.loc[199, "offer"] = "flyer"
    frame = concat_series(frame, frame[:30].assign(unique_id="b"))
    # 16 categories, each more frequent than "flyer" or "none" before the end of "b"
    later_offers = frame.index.map(lambda i: f"code {i % 17}")
    perturbed = frame.assign(offer=frame["offer"].mask(frame["ds"] >= make_date(30), later_offers))
    perturbed = concat_series(perturbed, perturbed[30:200].assign(unique_id="c"))
    expected, actual = (
        select_series(backtest(Forecaster(3), each, n_windows=1, known="offer").forecasts(), "b")
        for each in (frame, perturbed)
    )
    assert_allclose(actual["forecast"], expected["forecast"])


def test_group_matches_fit_before_its_cutoff():
    frame = make_ragged_panel([(0, 70), (0, 100)])
    table = backtest(Forecaster(4), frame, n_windows=1).forecasts()
    for name, day in {"s0": 66, "s1": 96}.items():
        expected = Forecaster(4).fit(select_before_day(frame, day)).predict()
        assert_allclose(*(select_series(each, name)["forecast"] for each in (table, expected)))


def test_look_ahead_matches_one_fit_before_each_series_windows(tmp_path):
    frame = make_ragged_panel([(0, 70), (0, 100)])[["unique_id", "ds", "y"]]
    expected = Forecaster(4).fit(frame.groupby("unique_id").head(-4)).predict()
    frame.to_csv(tmp_path / "sales.csv", index=False)
    options = {"n_windows": 1, "look_ahead": True}
    result = workflows.backtest_file(tmp_path / "sales.csv", Forecaster(4), **options).backtest
    assert_allclose(result.forecasts()["forecast"].to_numpy(), expected["forecast"])


@pytest.mark.parametrize(
    ("spans", "n_fits"), [(SPANS, 4), (SPANS[:2], 2), ([(0, 80), (30, 80), (74, 80)], 1)]
)
def test_backtest_fits_at_most_four_models(spans, n_fits, monkeypatch):
    fit, calls = FittedForecaster.fit, []
    monkeypatch.setattr(FittedForecaster, "fit", lambda *args: calls.append(args) or fit(*args))
    backtest(Forecaster(4, backbone="linear"), make_ragged_panel(spans)).forecasts()
    assert len(calls) == n_fits


def test_find_group_starts_matches_exhaustive_search(rng):
    def compute_cost(ticks, starts):
        return sum(np.log1p(tick - max(s for s in starts if s <= tick)) for tick in ticks)

    for _ in range(20):
        ticks = rng.integers(-20, 20, 12) ** 3
        first, *others = np.unique(ticks)
        expected = min(compute_cost(ticks, (first, *rest)) for rest in combinations(others, 3))
        assert compute_cost(ticks, find_group_starts(ticks, 4)) == pytest.approx(expected)
    assert len(find_group_starts(np.arange(5000), 4)) == 4


def test_series_that_starts_after_its_groups_fit_is_scaled_on_its_own_history():
    spans = [(200 * i, 200 * i + 80) for i in range(6)]
    frame = concat_series(
        *(
            make_series(10.0**i * make_noisy_pattern(80, i), i, start=make_date(start))
            for i, (start, _) in enumerate(spans)
        )
    )
    result = backtest(Forecaster(7), frame, level=80)
    assert (result.metrics_by("id")["mase"][:6] < 1.3).all()
    assert 0.65 < result.metrics["coverage"][0] < 0.95


def test_early_group_with_too_little_history_is_reported():
    frame = make_ragged_panel([(0, 14), (0, 100)])
    result = backtest(Forecaster(4, lookback=20), frame, n_windows=3)
    assert [note.code for note in result.run.notes] == ["skipped_windows", "default_ensemble"]
    cutoffs = select_series(result.forecasts(), "s0")["cutoff"].unique().tolist()
    assert cutoffs == [make_date(5), make_date(9)]


@pytest.mark.parametrize("has_dates", [True, False])
def test_metrics_are_scaled_by_the_season_of_the_data(has_dates):
    frame = make_series(make_noisy_pattern(140))
    frame = frame if has_dates else frame.assign(ds=np.arange(140))
    models = {str(season): Forecaster(7, season=season) for season in ("auto", 1, 3)}
    results = [backtest(model, frame) for model in models.values()]
    changes = frame["y"][:-21].diff(7)
    for result in results:
        row = result.metrics.iloc[0]
        assert result.season == 7
        assert row["mase"] == pytest.approx(row["mae"] / changes.abs().mean())
        assert row["rmsse"] == pytest.approx(np.sqrt(row["mse"] / np.square(changes).mean()))
        assert_frame_equal(result.metrics[1:], results[0].metrics[1:])
    expected = pd.Series([result.metrics["mase"][0] for result in results])
    assert_allclose(compare(models, frame, seeds=1).table["score"], expected)


def test_search_selects_the_true_season():
    search = HeuristicSearchCV(Forecaster(7), {"season": [3, 7]}, n_iter=5)
    search.fit(make_series(make_noisy_pattern(140)), look_ahead=False)
    assert search.best_params_ == {"season": 7}
