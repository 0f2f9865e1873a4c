from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ulmus import RVFLRegressor, load


@pytest.fixture
def model(ulmus, houses):
    ulmus("fit houses.csv --target price --set n_hidden=32 -o m")
    return load("m")


def test_predict_preserves_input_cells_and_uses_model_types(ulmus, model):
    Path("new.csv").write_text('id,district,size\n007,56789,50.00\n"a, b",56789,8e1\n')
    header, *rows = (line.rsplit(",", 1) for line in ulmus("predict m new.csv").out.splitlines())
    assert header == ["id,district,size", "prediction"]
    assert [row[0] for row in rows] == ["007,56789,50.00", '"a, b",56789,8e1']
    assert [float(row[1]) for row in rows] == pytest.approx([50, 80], abs=3)


def test_predict_adds_intervals_and_logs_score(ulmus, houses, model):
    result = ulmus("predict m houses.csv --level 90 --level 50")
    for level in (90, 50):
        bounds = result.table[[f"lo_{level}", f"hi_{level}"]]
        np.testing.assert_allclose(bounds, model.predict_interval(houses, level))
    assert f"on 300 rows: r2 {model.score(houses, houses['price']):.4g}" in result.err


def test_predict_adds_probabilities(ulmus, fruit):
    ulmus("fit fruit.csv --target kind -o m")
    table = ulmus("predict m fruit.csv --proba").table
    np.testing.assert_allclose(table[["proba_apple", "proba_pear"]], load("m").predict_proba(fruit))
    assert (table["prediction"] == fruit["kind"]).mean() > 0.9
    assert "Try --proba" in ulmus("predict m fruit.csv --level 90", status=2).err


def test_predict_suffixes_columns_of_several_targets(ulmus, fruit):
    fruit.assign(up=fruit.a + fruit.b, down=fruit.a - fruit.b).to_csv("two.csv", index=False)
    ulmus("fit two.csv --target up --target down -o m")
    table = ulmus("predict m two.csv --level 90").table
    for name in ("up", "down"):
        for prefix in ("prediction", "lo_90", "hi_90"):
            np.testing.assert_allclose(table[f"{prefix}_{name}"], table[name], atol=0.05)


def test_predict_does_not_overwrite_input_column(ulmus, houses, model):
    houses.assign(prediction=-1).to_csv("old.csv", index=False)
    result = ulmus("predict m old.csv")
    assert (result.table["prediction"] == -1).all()
    np.testing.assert_allclose(result.table["prediction_new"], model.predict(houses))
    assert "'prediction_new'" in result.err


def test_predict_round_trips_parquet(ulmus, houses, model):
    houses.to_parquet("houses.parquet")
    assert not ulmus("predict m houses.parquet -o out.parquet").out
    expected = houses.assign(prediction=model.predict(houses))
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), expected)


def test_predict_output_file_equals_standard_output(ulmus, model):
    ulmus("predict m houses.csv -o out.csv")
    assert Path("out.csv").read_text() == ulmus("predict m houses.csv").out


def test_predict_skips_score_of_unreadable_target(ulmus, model):
    Path("new.csv").write_text("size,district,price\n50,56789,ask\n")
    result = ulmus("predict m new.csv")
    assert "No score" in result.err
    assert len(result.table) == 1


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("size,district\n3 kg,01234\n", "-o out.csv", "line 2: '3 kg' in column 'size'"),
        ("district\n01234\n", "-o out.csv", "no column 'size'"),
        ("size,district\n3,01234\n", "--level 0.9 -o out.csv", "level"),
        ("size,district\n3,01234\n", "--proba", "Try --level"),
        ("size,district\n3,01234\n", "-o new.csv", "it is an input"),
        ("size,district\n3,01234\n", "-o m", "it is an input"),
        ("size,district\n3,01234\n", "-o out.json", ".parquet or .xlsx"),
    ],
)
def test_predict_error_prints_one_message_and_changes_no_file(
    ulmus, model, content, flags, message
):
    Path("new.csv").write_text(content)
    Path("out.csv").write_text("earlier results")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in ulmus(f"predict m new.csv {flags}", status=2).err.splitlines()[-1]
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_predict_matches_column_names_with_whitespace(ulmus, houses):
    houses = houses.rename(columns={"size": "size "})
    houses.to_csv("houses.csv", index=False)
    model = RVFLRegressor().fit(houses[["size ", "district"]], houses["price"])
    model.save("m")
    predicted = ulmus("predict m houses.csv").table["prediction"]
    np.testing.assert_allclose(predicted, model.predict(houses))


def test_predict_rejects_table_as_model(ulmus, houses):
    assert "houses.csv" in ulmus("predict houses.csv houses.csv", status=2).err
