import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ulmus import load

FAST_FLAGS = "--horizon 3 --set backbone=linear --set lookback=7 --set continuation=none"


def test_forecast_continues_weekly_pattern_and_describes_data(ulmus, week):
    week.drop(index=[20, 30]).assign(empty=None, remark="x").to_csv("week.csv")
    result = ulmus("forecast week.csv --horizon 3 --level 80")
    assert list(result.table) == ["series", "day", "forecast", "lo_80", "hi_80"]
    assert result.table["day"].tolist() == ["2024-03-11", "2024-03-12", "2024-03-13"]
    np.testing.assert_allclose(result.table["forecast"], [10, 20, 30], atol=1)
    for phrase in ("1 series", "68 days", "2 missing", "'empty'", "'remark'", "no name", "Model:"):
        assert phrase in result.err


def test_forecast_preserves_ids_and_names_short_series(ulmus, shops):
    pd.concat([shops, shops.tail(2).assign(shop="=new")]).to_csv("shops.csv", index=False)
    result = ulmus(f"forecast shops.csv --id shop {FAST_FLAGS}")
    assert {line.split(",")[0] for line in result.out.splitlines()[1:]} == {"1.1", "1.10", "'=new"}
    assert "short ('=new')" in result.err


def test_forecast_preserves_parquet_types(ulmus, shops):
    shops.assign(shop=shops["shop"].str.len()).to_parquet("shops.parquet", index=False)
    ulmus(
        f"forecast shops.parquet --time day --id shop --target sales {FAST_FLAGS} -o next.parquet"
    )
    forecasts = pd.read_parquet("next.parquet")
    assert forecasts["shop"].tolist() == [3, 3, 3, 4, 4, 4]
    assert forecasts["day"][0] == pd.Timestamp("2024-03-11")


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (pd.date_range("2024-01-01", periods=48, freq="h"), "2024-01-03 00:00:00"),
        (pd.date_range("2024-03-01", periods=48, tz="Europe/Berlin"), "2024-04-18"),
        (pd.date_range("2024-01-01", periods=48).strftime("%d/%m/%Y"), "2024-02-18"),
        (np.arange(48), "48"),
    ],
)
def test_forecast_formats_times_by_frequency(ulmus, times, expected):
    pd.DataFrame({"when": times, "y": np.arange(48) % 6}).to_csv("f.csv", index=False)
    result = ulmus(f"forecast f.csv --time when {FAST_FLAGS} --horizon 1")
    assert result.out.splitlines()[1].split(",")[1] == expected


def test_forecast_ignores_invalid_unused_column(ulmus, week):
    week.assign(weight=["3 kg", *range(69)]).to_csv("week.csv", index=False)
    assert "Ignored 'weight'" in ulmus(f"forecast week.csv --target sales {FAST_FLAGS}").err
    assert "line 2: '3 kg'" in ulmus(f"forecast week.csv {FAST_FLAGS}", status=2).err


def test_forecast_reads_known_covariates_from_future_file(ulmus, week, rng):
    offer = rng.random(70) < 0.3
    week = week.assign(sales=week["sales"] + 100 * offer, offer=np.where(offer, "on", "off"))
    week.to_csv("week.csv", index=False)
    Path("plan.csv").write_text("day,offer\n2024-03-11,off\n2024-03-12,off\n2024-03-13,on\n")
    assert "--future" in ulmus("forecast week.csv --known offer --horizon 3", status=2).err
    result = ulmus("forecast week.csv --known offer --horizon 3 --future plan.csv --save m")
    np.testing.assert_allclose(result.table["forecast"], [10, 20, 130], atol=15)
    assert ulmus("predict m --future plan.csv").out == result.out


def test_forecast_saves_set_parameters(ulmus, week):
    set_flags = "continuation.top_k=3 loss=absolute holidays=US season=7,14 backbone=linear"
    ulmus(f"forecast week.csv --horizon 3 --save m --set {' --set '.join(set_flags.split())}")
    model = load("m")
    assert (model.continuation.top_k, model.loss, model.season) == (3, "absolute", (7, 14))
    values = ulmus("inspect m").table.set_index(["section", "name"])["value"].to_dict()
    assert values["setting", "holidays"] == "US"
    assert values["setting", "continuation.top_k"] == "3"
    assert values["history", "last"] == "2024-03-10"
    assert values["column", "sales"] == "target"


def test_quantile_flag_adds_columns_that_agree_with_level(ulmus, week, rng):
    week.assign(sales=week["sales"] + rng.normal(size=70)).to_csv("week.csv", index=False)
    flags = "--level 80 --quantile 0.1 --quantile 0.9"
    result = ulmus(f"forecast week.csv {FAST_FLAGS} {flags} --save m")
    table = result.table
    assert list(table)[2:] == ["forecast", "lo_80", "hi_80", "q_0.1", "q_0.9"]
    assert (table["q_0.1"] < table["q_0.9"]).all()
    np.testing.assert_array_equal(table[["q_0.1", "q_0.9"]], table[["lo_80", "hi_80"]])
    assert ulmus(f"predict m {flags}").out == result.out


def test_set_pretrained_passes_name_to_loader(ulmus, week, monkeypatch):
    def raise_missing_extra(name):
        raise ImportError(f"Cannot load {name}.")

    monkeypatch.setattr("ulmus.forecast.fitting.load_pipeline", raise_missing_extra)
    result = ulmus("forecast week.csv --horizon 3 --set pretrained=owner/model-2", status=2)
    assert result.err.splitlines()[-1] == "Error: Cannot load owner/model-2."


def test_forecast_requires_rule_for_duplicate_times(ulmus, week):
    pd.concat([week, week.head(1).assign(sales=5)]).to_csv("week.csv", index=False)
    assert "add --duplicates sum" in ulmus(f"forecast week.csv {FAST_FLAGS}", status=2).err
    assert "Aggregated 1 row" in ulmus(f"forecast week.csv {FAST_FLAGS} --duplicates sum").err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("forecast week.csv --horizon 0", "--horizon 0"),
        ("forecast week.csv --horizon 3 --set backbone=x", "'timesnet', 'xpatch'"),
        ("forecast week.csv --horizon 3 --set continuation=x", "'none', 'kupbi'"),
        ("forecast week.csv --horizon 3 --level 0.9", "--level 0.9. Expected a percentage"),
        ("forecast week.csv --horizon 3 --quantile 90", "--quantile 90.0. Expected a probability"),
        ("forecast week.csv --horizon 3 --freq often", "--freq often"),
        ("forecast week.csv --horizon 3 --target sale", "Did you mean 'sales'"),
        (
            "forecast week.csv --horizon 3 --target sales --past sales",
            "--known, --past and --static",
        ),
        ("forecast week.csv --horizon 3 --set top_k=3", "no parameter 'top_k'"),
        ("forecast week.csv --horizon 3 --future week.csv", "--known"),
        ("forecast week.csv --horizon 3 -o week.csv", "it is an input"),
        ("forecast week.csv --horizon 3 --save m --plot no/f.png", "no directory"),
        ("forecast week.csv --horizon 3 --plot f.doc", ".png"),
        ("forecast week.csv --horizon 3 --save f.png --plot f.png", "its own file"),
        (f"forecast week.csv {FAST_FLAGS} --level 99.9 --save m -o f.csv", "--set validation"),
        ("backtest week.csv --horizon 3 --windows 99", "--windows 99"),
        ("backtest week.csv --horizon 3 --step 0", "--step 0"),
        ("backtest week.csv --horizon 3 --start 2030-01-01", "--start '2030-01-01'"),
        ("backtest week.csv --horizon 3 --start 2024-03-01 --windows 2", "not both"),
    ],
)
def test_error_prints_one_message_and_writes_no_file(ulmus, week, line, message):
    result = ulmus(line, status=2)
    assert message in result.err.splitlines()[-1]
    assert not result.out
    assert [path.name for path in Path().iterdir()] == ["week.csv"]


def test_forecast_writes_plot(ulmus, week):
    ulmus(f"forecast week.csv {FAST_FLAGS} --plot f.png")
    assert Path("f.png").read_bytes().startswith(b"\x89PNG")


def test_backtest_scores_every_origin(ulmus, shops):
    flags = "--id shop --start 2024-03-01 --step 2 --retrain update"
    result = ulmus(f"backtest shops.csv {FAST_FLAGS} {flags} -o all.csv")
    assert result.table["model"].tolist() == ["ulmus", "seasonal_naive"]
    assert result.table["mae"].max() < 1
    assert "8 windows" in result.err
    cutoffs = pd.read_csv("all.csv")["cutoff"].unique().tolist()
    assert cutoffs == ["2024-02-29", "2024-03-02", "2024-03-04", "2024-03-06"]


def test_backtest_transposes_metrics_on_terminal(ulmus, week, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    lines = ulmus(f"backtest week.csv {FAST_FLAGS} --windows 2").out.splitlines()
    assert all(word in lines[0] for word in ("metric", "ulmus", "seasonal_naive"))


def test_backtest_prints_quantile_loss_of_model_only(ulmus, week, rng, monkeypatch):
    week.assign(sales=week["sales"] + rng.normal(size=70)).to_csv("week.csv", index=False)
    losses = ulmus(f"backtest week.csv {FAST_FLAGS}").table["quantile_loss"]
    assert losses.isna().tolist() == [False, True]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    name, value = ulmus(f"backtest week.csv {FAST_FLAGS}").out.splitlines()[-1].split()
    assert (name, float(value)) == ("quantile_loss", pytest.approx(losses[0], rel=1e-3))


def test_predict_forecasts_totals_and_other_history(ulmus, week):
    first = ulmus(f"forecast week.csv {FAST_FLAGS} --save m").table["forecast"]
    np.testing.assert_allclose(ulmus("predict m --cumulative").table["forecast"], first.cumsum())
    week.assign(sales=100 * week["sales"]).to_csv("other.csv", index=False)
    np.testing.assert_allclose(ulmus("predict m other.csv").table["forecast"], 100 * first, 1e-4)
    assert "--level" in ulmus("predict m --proba", status=2).err
