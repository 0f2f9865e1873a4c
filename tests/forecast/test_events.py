"""Named holidays and the user's events, through the estimator and against direct references."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil.easter import easter
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone

from tests.forecast.factories import concat_series, make_series
from tests.timeseries.factories import expect_error
from ulmus import Forecaster, backtest, load
from ulmus.forecast.effects.event_baselines import Neighbours
from ulmus.forecast.effects.event_design import EventCalendar, TickRows
from ulmus.forecast.effects.event_table import EventTable
from ulmus.forecast.effects.events import EventEffects
from ulmus.forecast.effects.shrinkage import fit_prior_variances, solve_with_prior
from ulmus.forecast.event_summary import summarise_events
from ulmus.timeseries import ColumnRoles, History
from ulmus.timeseries.panel import Windows

WEEKDAY_FACTORS = np.array([0.8, 0.8, 0.9, 1.0, 1.2, 1.6, 0.7])
FAIR_DAYS = pd.date_range("2024-01-01", periods=214)
FAIR_DATES = FAIR_DAYS[[30, 75, 111, 160, 205]]
FAIR = {"name": "fair", "date": FAIR_DATES, "days_before": 1, "days_after": 1}


def build_frame(values, times):
    rows = enumerate(np.atleast_2d(values))
    return concat_series(*(make_series(y, f"s{i:02}").assign(ds=times) for i, y in rows))


def read_history(frame):
    return History.from_frame(frame, ColumnRoles(None, None, None, (), ()))


def forecast_end(values, times, horizon, **parameters):
    """Return the forecasts (S, horizon) of the last steps, by the quickest backbone."""
    frame = build_frame(np.atleast_2d(values)[:, :-horizon], times[:-horizon])
    model = Forecaster(horizon, backbone="linear", **parameters).fit(frame)
    return model.predict()["forecast"].to_numpy().reshape(-1, horizon)


def make_fair_means(is_additive=False):
    effects = np.zeros(len(FAIR_DAYS))
    for offset, effect in {-1: 0.5, 0: 2.0, 1: -0.3}.items():
        effects[FAIR_DAYS.isin(FAIR_DATES + pd.Timedelta(days=offset))] = effect
    pattern = WEEKDAY_FACTORS[FAIR_DAYS.day_of_week]
    return 100 * (pattern + effects if is_additive else pattern * (1 + effects))


@pytest.fixture
def fair_frame(rng):
    return build_frame(make_fair_means() + rng.normal(0, 2, len(FAIR_DAYS)), FAIR_DAYS)


def fit_fair(frame, events=FAIR, n_days=200):
    return Forecaster(14, backbone="linear", events=events).fit(frame[:n_days])


@pytest.mark.parametrize("is_additive", [False, True])
def test_event_window_is_forecast_on_a_new_weekday(rng, is_additive):
    means = make_fair_means(is_additive)
    forecast = forecast_end(means + rng.normal(0, 2, len(means)), FAIR_DAYS, 14, events=FAIR)
    assert_allclose(forecast[0], means[-14:], rtol=0.07)


def test_event_effect_is_separated_from_an_additive_covariate(rng):
    promotion = (rng.random(len(FAIR_DAYS)) < 0.3) * 1.0
    means = make_fair_means(is_additive=True) + 150 * promotion
    frame = build_frame(means + rng.normal(0, 2, len(means)), FAIR_DAYS).assign(promotion=promotion)
    model = Forecaster(14, backbone="linear", events=FAIR).fit(frame[:200], known=["promotion"])
    forecast = model.predict(future=frame[200:].drop(columns="y"))["forecast"]
    assert_allclose(forecast, means[200:], atol=8)


def test_closure_needs_one_christmas_in_a_panel(rng):
    days = pd.date_range("2023-10-01", "2024-12-31")
    means = rng.uniform(8, 30, (20, 1)) * WEEKDAY_FACTORS[days.day_of_week]
    means[::2, (days.month == 12) & (days.day == 25)] = 0
    forecast = forecast_end(rng.poisson(means), days, 14, holidays="US")
    assert_array_equal(forecast[::2, 7], 0)
    assert_allclose(forecast[1::2, 7], means[1::2, -7], rtol=0.3)
    assert forecast[:, [6, 8]].min() > 4


def test_closure_of_slow_items_is_pooled(rng):
    days = pd.date_range("2023-10-01", "2024-12-31")
    means = np.ones((30, 1)) * ((days.month != 12) | (days.day != 25))
    assert forecast_end(rng.poisson(means), days, 14, holidays="US")[:, 7].mean() < 0.1


def test_series_keep_their_own_holiday_effects(rng):
    days = pd.date_range("2023-10-01", "2024-12-31")
    means = 100 * np.where((days.month == 12) & (days.day == 25), [[2], [1], [0.5]], 1)
    forecast = forecast_end(means + rng.normal(0, 3, means.shape), days, 14, holidays="US")
    assert_allclose(forecast[:, 7], [200, 100, 50], rtol=0.12)


@pytest.mark.parametrize(("seed", "n_series"), [(0, 1), (1, 1), (2, 10)])
def test_holidays_without_effect_add_little_noise(seed, n_series):
    days = pd.date_range("2021-01-01", "2023-12-31")
    values = np.random.default_rng(seed).poisson(20, (n_series, len(days)))
    history = read_history(build_frame(values, days))
    events = EventEffects.fit(EventCalendar(history.axis, "US", None), history.panel, None)
    effects = events.predict(history.panel)[1]
    assert np.square(effects).sum() / values.size < 0.01 / 20  # of the noise's variance


def test_observed_day_has_the_effect_of_a_day_off(rng):
    holidays = pytest.importorskip("holidays").US()
    days = pd.date_range("2018-01-01", "2021-07-10")  # 4 July 2021 is a Sunday
    is_off = np.array([day in holidays for day in days]) | (days.day_of_week > 4)
    means = np.where(is_off, 60.0, 100.0)
    forecast = forecast_end(means + rng.normal(0, 2, len(days)), days, 10, holidays="US")
    assert_allclose(forecast[0], means[-10:], atol=6)


def test_hourly_event_keeps_its_time_of_day(rng):
    hours = pd.date_range("2024-01-01", periods=60 * 24, freq="h")
    dates = hours[24 * np.array([9, 20, 33, 45, 59])]
    means = 50 + 40 * (hours.normalize().isin(dates) & (hours.hour >= 18))
    values = means + rng.normal(0, 2, len(hours))
    forecast = forecast_end(values, hours, 24, events={"name": "concert", "date": dates})
    assert_allclose(forecast[0], means[-24:], atol=6)


def test_easter_moves_weekly_data(rng):
    weeks = pd.date_range(end="2025-05-25", periods=260, freq="W")
    means = 100.0 + 60 * np.array([week.date() == easter(week.year) for week in weeks])
    forecast = forecast_end(means + rng.normal(0, 3, 260), weeks, 13, holidays="DE")
    assert_allclose(forecast[0], means[-13:], atol=12)


def test_easter_moves_monthly_data(rng):
    months = pd.date_range("2013-01-01", "2024-06-01", freq="MS")
    dates = [easter(year) for year in range(2013, 2025)]
    is_easter = np.array([easter(month.year).month == month.month for month in months])
    means = 100 + 0.5 * np.arange(len(months)) + 20 * np.sin(months.month) + 25 * is_easter
    values = means + rng.normal(0, 1, len(months))
    forecast = forecast_end(values, months, 6, events={"name": "Easter", "date": dates})
    assert_allclose(forecast[0], means[-6:], atol=6)


def test_explain_adds_up_with_a_column_for_each_event(fair_frame):
    events = pd.concat([pd.DataFrame(FAIR), pd.DataFrame({"name": ["new"], "date": FAIR_DAYS[-1]})])
    model = fit_fair(fair_frame, events)
    table = model.explain()
    assert_allclose(table[["history", "calendar", "fair", "new"]].sum(axis=1), table["forecast"])
    assert_allclose(table["history"], 100 * WEEKDAY_FACTORS[table["ds"].dt.day_of_week], rtol=0.05)
    assert not table["new"].any()
    assert [note.code for note in model.model_.history.notes] == ["unseen_events"]


def test_unseen_event_takes_the_common_effect(rng):
    dates = FAIR_DAYS[[20, 45, 70, 95, 120, 145, 170, 205]]
    means = np.where(FAIR_DAYS.isin(dates), 150.0, 100.0)
    events = {"name": list("abcdefgh"), "date": dates}
    forecast = forecast_end(means + rng.normal(0, 2, len(means)), FAIR_DAYS, 14, events=events)
    assert forecast[0, 5] == pytest.approx(150, abs=8)


def test_summarise_events_gives_the_effect_on_the_date(fair_frame):
    (summary,) = summarise_events(fit_fair(fair_frame).model_)
    assert (summary.source.kind, summary.source.name, summary.n_occurrences) == ("event", "fair", 4)
    assert_allclose([*summary.effects, *summary.relative_effects], [200, 2], rtol=0.05)


def test_update_fits_the_first_occurrence(fair_frame):
    model = fit_fair(fair_frame, n_days=28).update(fair_frame[:200])
    assert_allclose(model.predict()["forecast"], make_fair_means()[200:], rtol=0.1)
    assert "unseen_events" not in [note.code for note in model.model_.history.notes]


def test_backtest_does_not_read_later_occurrences(fair_frame):
    changed = fair_frame.assign(y=fair_frame["y"] * np.where(fair_frame.index >= 200, 3, 1))
    model = Forecaster(14, backbone="linear", events=FAIR)
    first, second = (backtest(model, each, n_windows=1) for each in (fair_frame, changed))
    assert_array_equal(first.forecasts()["forecast"], second.forecasts()["forecast"])


def test_saved_model_keeps_its_events(fair_frame, tmp_path):
    model = fit_fair(fair_frame, pd.DataFrame(FAIR))
    model.save(tmp_path / "model.ulmus")
    loaded = load(tmp_path / "model.ulmus")
    assert_frame_equal(loaded.predict(80), model.predict(80))
    assert_frame_equal(clone(loaded).fit(fair_frame[:200]).predict(), model.predict())


@pytest.mark.parametrize("kept", [[0, 1, 2, 3], [1, 2, 3]])
def test_set_params_uses_added_dates(fair_frame, kept):
    model = fit_fair(fair_frame, FAIR | {"date": FAIR_DATES[kept]})
    model.set_params(events=FAIR)
    assert_allclose(model.predict()["forecast"], make_fair_means()[200:], rtol=0.1)
    with expect_error("events_need_fit"):
        model.set_params(events=None).predict()


@pytest.mark.parametrize(
    "table",
    [
        {"name": ["a"], "date": ["2024-03-05"]},
        {"name": [" a"], "date": ["2024-03-05T23:30:00-08:00"], "days_after": [None]},
        {"name": ["a", "a"], "date": [dt.date(2024, 3, 5)] * 2},
        {"name": ["a"], "date": [pd.Timestamp("2024-03-05 00:30", tz="Asia/Tokyo")]},
        pl.DataFrame({"name": ["a"], "date": [dt.date(2024, 3, 5)]}),
        pa.table({"name": ["a"], "date": ["2024-03-05 10:00"], "days_before": [0]}),
    ],
)
def test_event_table_reads_local_dates(table):
    assert EventTable.from_parameter(table) == EventTable(("a",), (19787,), (0,), (0,))


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"date": ["soon"]}, "unparsed_dates"),
        ({"date": [5]}, "unparsed_dates"),
        ({"date": [None]}, "missing_event_value"),
        ({"name": [""]}, "missing_event_value"),
        ({"days_before": [-1]}, "invalid_event_window"),
        ({"days_after": [1.5]}, "invalid_event_window"),
        ({"lower_window": [1]}, "invalid_event_columns"),
        ({"name": ["a", "b", "c"], "date": ["2024-03-05"] * 2}, "invalid_parameter"),
        ({"name": [], "date": []}, "no_events"),
    ],
)
def test_event_table_rejects_invalid_input(change, code):
    with expect_error(code, mentions=["events"]):
        EventTable.from_parameter({"name": ["a"], "date": ["2024-03-05"]} | change)


def test_event_table_must_match_the_data(fair_frame):
    table = EventTable.from_parameter({"name": ["a"], "date": ["2024-08-10"]})
    table.require_overlap(read_history(fair_frame), 14)
    with expect_error("events_out_of_range", first="2024-08-10", stop="2024-08-08"):
        Forecaster(7, events=table.to_columns()).fit(fair_frame)
    with expect_error("events_without_dates"):
        fit_fair(fair_frame.assign(ds=np.arange(len(fair_frame))))


@pytest.mark.parametrize("seed", range(5))
def test_neighbours_match_reference(seed):
    rng = np.random.default_rng(seed)
    starts = ["2024-01-01", "2024-02-03", "2025-01-01"]
    frame = concat_series(*(make_series(rng.normal(size=60), s, start=s) for s in starts))
    panel = read_history(frame.drop(index=[7, 20, 70])).panel
    ticks = TickRows.from_panel(panel)
    is_ordinary = rng.random(len(ticks.ticks)) < 0.7
    points = Windows.from_ranges(np.zeros(3, int), panel.lengths)
    expected = []
    for series, tick in zip(points.series, points.get_ticks(panel), strict=True):
        distances = [t - tick for t in ticks.ticks[is_ordinary] if (t - tick) % 7 == 0]
        nearest = [d for d in distances if d < 0][-2:] + [d for d in distances if d > 0][:2]
        values = dict(enumerate(panel.take_series([series]).values, panel.first_ticks[series]))
        found = {d: values[tick + d] for d in nearest if np.isfinite(values.get(tick + d, np.nan))}
        weights = [1 / abs(d) for d in found]
        expected.append(np.average(list(found.values()), weights=weights) if found else np.nan)
    rows = ticks.first_rows[points.series] + points.origins
    neighbours = Neighbours.from_ticks(ticks.ticks, is_ordinary, 7, 0)
    assert_allclose(neighbours.interpolate_values(panel, panel.values, points, rows), expected)


def test_solve_with_prior_matches_reference(rng):
    x, y, variances = rng.normal(size=(30, 4)), rng.normal(size=30), rng.uniform(0.1, 2, 4)
    covariance = np.linalg.inv(x.T @ x + np.diag(1 / variances))
    coef, factors = solve_with_prior(x.T @ x, x.T @ y, variances)
    assert_allclose(coef, covariance @ x.T @ y)
    assert_allclose(factors, 1 - covariance.diagonal() / variances)


def test_prior_variances_keep_one_large_effect_among_null_ones(rng):
    estimates = np.append(20.0, rng.normal(size=40))
    variances = fit_prior_variances(np.eye(41), estimates, np.zeros(41, int), np.full(41, 40.0))
    coef = solve_with_prior(np.eye(41), estimates, variances)[0]
    assert coef[0] == pytest.approx(20, rel=0.01)
    assert np.abs(coef[1:]).max() < 0.2
