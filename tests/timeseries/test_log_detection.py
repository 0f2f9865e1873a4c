"""`missing="auto"` on generated logs of transactions, and on measurements with gaps."""

import numpy as np
import pandas as pd
import pytest

from tests.timeseries.factories import read_history

N_DAYS = 365
DAYS = pd.date_range("2023-01-02", periods=N_DAYS)
WEEKLY = np.resize([0.8, 0.8, 0.9, 1, 1.2, 1.5, 0.8], N_DAYS)


def make_frame(values, is_kept):
    series, days = np.nonzero(is_kept)
    return pd.DataFrame({"unique_id": series, "ds": DAYS[days], "y": values[is_kept] * 1.0})


def draw_counts(rng, n_series, low, high):
    return rng.poisson(rng.uniform(low, high, (n_series, 1)) * WEEKLY)


def draw_occurrences(rng, n_series):
    return rng.random((n_series, N_DAYS)) < rng.uniform(0.1, 0.4, (n_series, 1))


def draw_prices(rng, n_series):
    discounts = np.repeat(rng.choice([1, 1, 0.9, 0.75], (n_series, 13)), 30, axis=1)[:, :N_DAYS]
    return (rng.uniform(1, 30, (n_series, 1)) * discounts).round(2)


def draw_walk(rng, n_series):
    return rng.normal(size=(n_series, N_DAYS)).cumsum(axis=1)


DEMAND = {
    "rare": lambda r, n: draw_counts(r, n, 0.02, 0.1),
    "slow": lambda r, n: draw_counts(r, n, 0.2, 1),
    "steady": lambda r, n: draw_counts(r, n, 2, 3),
    "overdispersed": lambda r, n: r.negative_binomial(1, 1 / 9, (n, N_DAYS)),
    "packs": lambda r, n: 6 * draw_counts(r, n, 0.3, 2),
    "revenue": lambda r, n: draw_counts(r, n, 0.2, 2) * draw_prices(r, n),
    "returns": lambda r, n: draw_counts(r, n, 0.5, 2) - draw_counts(r, n, 0.03, 0.05),
    "lumpy": lambda r, n: draw_occurrences(r, n) * r.integers(1, 40, (n, N_DAYS)),
    "amounts": lambda r, n: draw_occurrences(r, n) * r.lognormal(3, 1, (n, N_DAYS)).round(2),
}
MEASUREMENTS = {
    "counts with zeros": lambda r, n: draw_counts(r, n, 1, 3),
    "counts": lambda r, n: draw_counts(r, n, 10, 30),
    "visits": lambda r, n: (np.exp(5 + 0.1 * draw_walk(r, n)) * WEEKLY).round() + 10,
    "temperature": lambda r, n: (20 + 0.3 * draw_walk(r, n)).round(),
    "price": lambda r, n: 50 * np.exp(0.03 * draw_walk(r, n)),
    "list price": draw_prices,
    "signed": lambda r, n: r.normal(size=(n, N_DAYS)),
    "seasonal": lambda r, n: 1 + 100 * (np.arange(N_DAYS) % 7) + r.random((n, N_DAYS)),
}
LOSSES = {
    "few": lambda r, n: r.random((n, N_DAYS)) < 0.02,
    "some": lambda r, n: r.random((n, N_DAYS)) < 0.25,
    "most": lambda r, n: r.random((n, N_DAYS)) < 0.65,
    "outage": lambda r, n: np.abs(np.arange(N_DAYS) - r.integers(120, 240, (n, 1))) < 100,
}


def make_lines(rng, n_series, rate, *, has_times):
    frame = make_frame(counts := draw_counts(rng, n_series, rate, rate), counts > 0)
    frame = frame.loc[frame.index.repeat(frame["y"].astype(int))]
    seconds = rng.integers(9 * 3600, 20 * 3600, len(frame)) * has_times
    amounts = rng.lognormal(3, 0.3, len(frame))
    return frame.assign(ds=frame["ds"] + pd.to_timedelta(seconds, "s"), y=amounts)


@pytest.mark.parametrize("n_series", [1, 8])
@pytest.mark.parametrize("kind", DEMAND)
def test_auto_takes_zero_for_demand_without_zero_rows(kind, n_series):
    values = DEMAND[kind](np.random.default_rng(0), n_series)
    history = read_history(make_frame(values, values != 0))
    assert (history.missing, history.axis.freq) == ("zero", "D")
    assert history.notes[0].code == "absent_rows_are_zero"


@pytest.mark.parametrize("kind", MEASUREMENTS)
def test_auto_keeps_lost_measurements_unknown(kind):
    rng = np.random.default_rng(0)
    for name, draw_losses in LOSSES.items():
        for n_series in (1, 8):
            frame = make_frame(MEASUREMENTS[kind](rng, n_series), ~draw_losses(rng, n_series))
            assert read_history(frame).missing != "zero", (name, n_series)


@pytest.mark.parametrize("has_times", [False, True])
@pytest.mark.parametrize("rate", [0.2, 1, 3, 30])
def test_auto_takes_zero_for_summed_lines(rate, has_times):
    frame = make_lines(np.random.default_rng(0), 2, rate, has_times=has_times)
    assert read_history(frame, freq="D", duplicates="sum").missing == "zero"
    assert read_history(frame, freq="D", duplicates="mean").missing == "unknown"


def test_auto_keeps_outage_of_summed_readings_unknown():
    rng = np.random.default_rng(0)
    times = pd.date_range("2024-01-01", periods=2400, freq="h")
    frame = pd.DataFrame({"ds": times, "y": rng.gamma(2, size=2400)}).drop(range(500, 1200))
    history = read_history(frame.sample(frac=0.9, random_state=0), freq="D", duplicates="sum")
    assert history.missing == "unknown"


def test_auto_takes_zero_if_gaps_lie_among_low_values():
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.exp(1 + 2.5 * np.sin(np.arange(N_DAYS) / 9)), (2, N_DAYS))
    assert read_history(make_frame(rng.gamma(counts), counts > 0)).missing == "zero"


def test_auto_is_decided_by_the_first_gaps():
    counts = draw_counts(np.random.default_rng(0), 3, 2, 3)
    counts[:, :30] = np.maximum(counts[:, :30], 1)
    frame = make_frame(counts, counts > 0)
    is_early = frame["ds"] < DAYS[30]
    history = read_history(frame[is_early])
    assert (history.missing, history.notes) == ("auto", ())
    history, has_changed = history.append_frame(frame[~is_early])
    assert (history.missing, has_changed) == ("zero", False)
    np.testing.assert_array_equal(history.panel.values, counts.ravel())


def test_step_is_inferred_from_all_series_of_a_log():
    days = [[0], [3, 43], [4, 84], [9, 49, 129], [130]]
    rows = [(item, DAYS[day], 1.0) for item, each in enumerate(days) for day in each]
    history = read_history(pd.DataFrame(rows, columns=["unique_id", "ds", "y"]))
    assert (history.axis.freq, history.panel.lengths.tolist()) == ("D", [131, 128, 127, 122, 1])
