from pathlib import Path

import numpy as np
import pandas as pd

from ulmus import Forecaster, load

FAST_FLAGS = "--horizon 3 --set backbone=linear --set lookback=7 --set continuation=none"


def test_update_extends_forecaster_and_revises_only_with_flag(ulmus, shops):
    ulmus(f"forecast shops.csv --id shop {FAST_FLAGS} --save m")
    Path("new.csv").write_text("shop,day,sales\n1.10,2024-03-11,20\n")
    assert "1 new point and 0 new series" in ulmus("update m new.csv").err
    assert ulmus("predict m").table["day"][[0, 3]].tolist() == ["2024-03-11", "2024-03-12"]

    before = Path("m").read_bytes()
    Path("new.csv").write_text("shop,day,sales\n1.10,2024-03-11,25\n")
    assert "Pass --revise" in ulmus("update m new.csv", status=2).err
    ulmus("update m new.csv --revise -o revised")
    assert Path("m").read_bytes() == before
    assert load("revised").summary()["last_value"].tolist() == [70, 25]


def test_update_accepts_forecaster_fitted_on_polars(ulmus, week):
    import polars as pl

    frame = pl.from_pandas(week.head(60)).with_columns(pl.col("day").dt.date())
    Forecaster(3, backbone="linear", lookback=7, continuation=None).fit(frame).save("m")
    assert "10 new points" in ulmus("update m week.csv").err
    assert ulmus("predict m").table["day"][0] == "2024-03-11"


def test_update_matches_partial_fit(ulmus, houses):
    ulmus("fit houses.csv --target price --set n_hidden=16 -o m")
    more = houses.head(50).assign(price=houses["price"] + 30)
    pd.concat([more, houses.tail(1).assign(price=None)]).to_csv("more.csv", index=False)
    expected = load("m").partial_fit(more.drop(columns="price"), more["price"]).predict(houses)
    assert "Added 50 rows" in ulmus("update m more.csv").err
    np.testing.assert_allclose(load("m").predict(houses), expected)
    assert "forecasters" in ulmus("update m more.csv --revise", status=2).err
    assert "forecasters" in ulmus("predict m more.csv --cumulative", status=2).err
    assert "FILE" in ulmus("predict m", status=2).err


def test_update_casts_new_labels_to_class_type(ulmus, fruit):
    fruit.assign(kind=(fruit["kind"] == "pear") * 1).to_csv("fruit.csv", index=False)
    ulmus("fit fruit.csv --target kind --set n_hidden=16 -o m")
    Path("more.csv").write_text("a,b,kind\n0.1,0.2,2\n0.3,0.4,\n")
    assert "New classes: 2." in ulmus("update m more.csv").err
    Path("more.csv").write_text("a,b,kind\n0.1,0.2,2.5\n")
    assert "2.5" in ulmus("update m more.csv", status=2).err
    assert load("m").classes_.tolist() == [0, 1, 2]
