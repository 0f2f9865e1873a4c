import html
import re
from pathlib import Path

import pandas as pd
import pytest

from ulmus import Forecaster
from ulmus.messages import InputError, escape_unprintable
from ulmus.report import forecast_report, table_report


def extract_text(markup):
    """Return the visible text of a page."""
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup.partition("<body>")[2])).split())


def test_classifier_page_has_score_and_column_encodings(classifier_case, classifier_page):
    model, X, y = classifier_case
    text = extract_text(classifier_page.html)
    assert f"classified {100 * model.score(X, y):.1f} % of 150 held-out rows" in text
    assert f"has an accuracy of {100 * y.value_counts(normalize=True).max():.1f} %" in text
    assert re.search(
        r"noise number [\d.]+ % Standardised. Missing values \(\d\d % of distinct rows", text
    )
    assert re.search(r"day date [\d.]+ % The time itself", text)
    assert "One-hot encoding of 2 values" in text
    assert "W text Ignored: constant." in text


def test_pages_escape_user_text(classifier_page, forecast_page, unsafe_text):
    for page in (classifier_page, forecast_page):
        assert escape_unprintable(unsafe_text) in extract_text(page.html)
        assert "<img src=x" not in page.html


def test_baseline_is_mean_of_training_targets(regressor_case, tmp_path):
    model, X, y = regressor_case
    page = table_report(model, X, y, tmp_path / "r.html", y_train=[90, 110])
    assert f"baseline {(100 - y).mean():.4g} " in extract_text(page.html)
    assert [path.read_text(encoding="utf-8") for path in tmp_path.iterdir()] == [page.html]


def test_large_panel_page_is_small_and_lists_worst_first(
    forecast_page, backtest_result, unsafe_text
):
    drawn = re.findall(r'<h3>(.*) <span class="tag">', forecast_page.html)
    assert [*map(html.unescape, drawn)] == [escape_unprintable(unsafe_text), "s299", "s298"]
    assert f"error is {backtest_result.metrics['mae'][0]:.4g} " in extract_text(forecast_page.html)
    assert "The worst 100 of 300 series" in forecast_page.html
    assert len(forecast_page.html) < 400_000


def test_metrics_table_has_quantile_loss_of_model_only(forecast_page, backtest_result):
    loss = backtest_result.metrics["quantile_loss"][0]
    assert f"Quantile loss {loss:.4g} no quantiles" in extract_text(forecast_page.html)


def test_forecast_report_handles_failed_backtest():
    model = Forecaster(6).fit(pd.Series([1.0, 3.0, 2.0, 4.0, 3.0]))
    assert "These forecasts were not evaluated" in forecast_report(model).html


def test_forecast_report_rejects_backtest_of_other_series(backtest_result):
    with pytest.raises(InputError) as raised:
        forecast_report(Forecaster(7).fit(pd.Series([1.0, 3.0, 2.0])), backtest=backtest_result)
    assert raised.value.code == "series_mismatch"


def test_fit_report_has_printed_scores_and_warnings(ulmus, houses, tmp_path):
    houses.assign(tax=houses["price"] / 5, agent=1).to_csv("taxed.csv", index=False)
    scores = ulmus(f"fit {tmp_path}/taxed.csv --target price --drop agent --report r.html").table
    text = extract_text(Path("r.html").read_text(encoding="utf-8"))
    mae = scores.set_index("metric").loc["mae"]
    assert f"{mae['model']:.4g} baseline {mae['baseline']:.4g}" in text
    assert text.index("'tax' alone nearly determines") < text.index("held-out rows")
    assert "exclude it with --drop" in text
    assert "agent Excluded, and not parsed." in text
    assert str(tmp_path) not in text


def test_fit_report_without_holdout_describes_model(ulmus, houses):
    houses[:6].to_csv("few.csv", index=False)
    ulmus("fit few.csv --target price --model elm --report r.html")
    assert "so there is no score" in Path("r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("command", ["forecast", "backtest"])
def test_series_command_writes_report(ulmus, week, command):
    ulmus(f"{command} week.csv --horizon 7 --backbone linear --report r.html")
    text = extract_text(Path("r.html").read_text(encoding="utf-8"))
    assert text.startswith(f"{command.title()} of sales week.csv · 1 series · 7 days ahead")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit data.html --target y --report data.html", "it is an input"),
        ("backtest data.html --horizon 1 --report ./data.html", "it is an input"),
        ("forecast a.csv --horizon 1 --future data.html --report data.html", "it is an input"),
        ("forecast data.html --horizon 1 --save r.html --report r.html", "its own file"),
        ("fit data.html --target y --report r.pdf", "r.pdf: expected the suffix .html"),
    ],
)
def test_invalid_report_path_is_rejected(ulmus, line, message):
    Path("data.html").write_text("x,y\n1,2\n")
    assert message in ulmus(line, status=2).err
    assert Path("data.html").read_text() == "x,y\n1,2\n"
