import numpy as np
import pytest

from ulmus import backtest, report
from ulmus.report.forecast_data import iter_backtest_data


@pytest.mark.parametrize("retrain", ["never", "update"])
def test_backtest_data_has_last_non_overlapping_windows(forecaster, panel, retrain):
    frame = panel[["day", "s1", "s2"]]
    result = backtest(
        forecaster, frame, target_col=["s1", "s2"], n_windows=4, step_size=4, retrain=retrain
    )
    (data,) = iter_backtest_data(result, np.array([1]))
    table = result.forecasts().query("series == 's2'")
    values = frame["s2"].to_numpy()
    for row, origin in enumerate([69, 77]):
        window = table[table["cutoff"] == frame["day"][origin - 1]]
        steps = slice(data.origins[row], data.origins[row] + 7)
        np.testing.assert_array_equal(data.times[steps], window["day"])
        np.testing.assert_allclose(data.actual[steps], window["actual"])
        np.testing.assert_allclose(data.forecasts[row], window["forecast"])
        np.testing.assert_allclose(data.bounds[1, row], window["hi_90"])
        np.testing.assert_allclose(data.naive_forecasts[row], values[origin - 7 : origin])


def test_plot_backtest_defaults_to_worst_series(backtest_result):
    assert report.plot_backtest(backtest_result).axes[0].get_title("left").startswith("</title>")
    assert report.plot_backtest(backtest_result, series="s9").axes[0].get_title("left") == "s9"


def test_step_plots_match_backtest_metrics(backtest_result):
    steps = backtest_result.metrics_by("step")
    errors = [
        line.get_ydata() for line in report.plot_errors_by_step(backtest_result).axes[0].lines
    ]
    np.testing.assert_allclose(np.concatenate(errors), steps["mae"])
    coverage = report.plot_coverage_by_step(backtest_result).axes[0].lines[0]
    np.testing.assert_allclose(coverage.get_ydata(), steps["coverage"][:7])


def test_error_ratios_below_one_count_better_series(backtest_result):
    errors, naive = backtest_result.metrics_by("id")["mae"].to_numpy().reshape(2, -1)
    heights = [
        bar.get_height() for bar in report.plot_error_ratios(backtest_result).axes[0].patches
    ]
    assert (sum(heights[:16]), sum(heights)) == ((errors < naive).sum(), 300)
