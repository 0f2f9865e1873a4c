import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ulmus import ELMRegressor, UlmusRegressor, load


def fit_frame(ulmus, frame, flags):
    frame.to_csv("table.csv", index=False)
    return ulmus(f"fit table.csv {flags}")


def test_fit_regression_error_is_near_noise_level(ulmus, houses):
    result = ulmus("fit houses.csv --target price")
    rmse = result.table.set_index("metric").loc["rmse"]
    assert 3.5 < rmse["model"] < 6.5
    assert rmse["baseline"] == pytest.approx(houses["price"].std(), rel=0.2)
    assert "regression of 'price'" in result.err
    assert "Ignored 'country'" in result.err
    assert "Warning" not in result.err


def test_fit_saves_model_trained_on_all_rows(ulmus, houses):
    ulmus("fit houses.csv --target price -o m")
    expected = UlmusRegressor().fit(houses.drop(columns="price"), houses["price"])
    np.testing.assert_allclose(load("m").predict(houses), expected.predict(houses))


@pytest.mark.parametrize(
    ("labels", "classes"),
    [(("no", "yes"),) * 2, ((0, 1),) * 2, ((False, True),) * 2, (("0.50", "1.5"),) * 2],
)
def test_fit_infers_classification_from_text_or_two_values(ulmus, fruit, labels, classes):
    fruit["kind"] = fruit["kind"].map(dict(zip(["apple", "pear"], labels, strict=True)))
    fruit["kind"] = fruit["kind"].astype(object).mask(fruit.index < 3)
    result = fit_frame(ulmus, fruit, "--target kind -o m")
    assert list(map(repr, load("m").classes_.tolist())) == list(map(repr, classes))
    assert "Dropped 3 rows without a value for 'kind'" in result.err
    assert result.table["model"][0] > 0.85
    assert re.search(r"on 297 rows: accuracy (1,|0\.9)", ulmus("predict m table.csv").err)


def test_fit_task_flag_overrides_inference(ulmus, fruit):
    fruit["kind"] = 10 * (fruit["a"] > 0) + 10 * (fruit["b"] > 0)
    assert "regression" in fit_frame(ulmus, fruit, "--target kind").err
    fit_frame(ulmus, fruit, "--target kind --task classification -o m")
    assert load("m").classes_.tolist() == [0, 10, 20]


def test_fit_score_is_independent_of_row_order(ulmus, houses):
    shuffled = fit_frame(ulmus, houses.sample(frac=1, random_state=0), "--target price").table
    pd.testing.assert_frame_equal(shuffled, ulmus("fit houses.csv --target price").table)


def test_fit_duplicates_do_not_inflate_score(ulmus, rng):
    noise = pd.DataFrame(rng.normal(size=(100, 6))).add_prefix("x")
    result = fit_frame(ulmus, pd.concat([noise] * 5), "--target x0 --set alpha=0.001")
    assert "400 duplicates" in result.err
    assert result.table["model"][0] < 0.2


def test_fit_time_flag_holds_out_latest_rows(ulmus, rng):
    days = pd.date_range("2024-01-01", periods=100)
    frame = pd.DataFrame({"day": days, "x": rng.normal(size=100), "y": np.arange(100.0)})
    result = fit_frame(
        ulmus, frame.sample(frac=1, random_state=0), "--target y --time day --drop day"
    )
    assert "Held out 20 rows, the latest by 'day', from 2024-03-21" in result.err
    assert result.table.set_index("metric")["baseline"]["mae"] == 89.5 - 39.5


def test_fit_warns_of_leaking_column(ulmus, houses, fruit):
    houses["tax"] = np.log(houses["price"])
    fruit["shelf"] = fruit["kind"].str.upper()
    assert "'tax' alone nearly determines 'price'" in fit_frame(ulmus, houses, "--target price").err
    assert "'shelf' alone nearly determines 'kind'" in fit_frame(ulmus, fruit, "--target kind").err
    assert "Warning" not in fit_frame(ulmus, fruit, "--target kind --drop shelf").err


def test_fit_skips_dropped_and_unnamed_columns(ulmus, houses):
    houses.assign(notes=["oops", *range(299)]).to_csv("table.csv")
    ulmus("fit table.csv --target price --drop notes -o m")
    assert list(load("m").feature_names_in_) == ["size", "district", "country"]


def test_fit_set_flag_sets_parameters(ulmus, houses):
    set_flags = "--set weights.family=t --set weights=cawi --set n_hidden=16 --set alpha=0.5"
    ulmus(f"fit houses.csv --target price --model elm {set_flags} -o m")
    model = load("m")
    assert isinstance(model, ELMRegressor)
    assert (model.n_hidden, model.alpha, model.weights.family) == (16, 0.5, "t")


def test_fit_on_few_rows_saves_model_without_score(ulmus, houses):
    result = fit_frame(ulmus, houses.head(5), "--target price -o m")
    assert result.table.empty
    assert "too few" in result.err
    assert load("m").target_names_ == ("price",)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent.csv --target price", "absent.csv: No such file"),
        ("houses.csv --target prise", "Did you mean 'price'?"),
        ("houses.csv --target price --drop age", "no column 'age'"),
        ("houses.csv --target price --drop price", "'price' is a target"),
        ("houses.csv --target price --drop size --drop district", "nothing to fit"),
        ("houses.csv --target price --target country", "Several targets"),
        ("houses.csv --target country --task regression", "line 2: 'NL'"),
        ("houses.csv --target price --time country", "not a date"),
        ("houses.csv --target price --set n_hidden", "NAME=VALUE"),
        ("houses.csv --target price --set nodes=3", "no parameter 'nodes'"),
        ("houses.csv --target price --set n_hidden=many", "--set n_hidden=many"),
        ("houses.csv --target price --set weights.family=x", "family"),
        ("houses.csv --target price --set weights=normal --set weights.family=t", "no parameters"),
        ("houses.csv --target price -o ./houses.csv", "it is an input"),
        ("absent.csv --target price -o nowhere/m", "no directory nowhere"),
        ("absent.csv --target price -o .", "a directory"),
        ("absent.csv --target price -o houses.csv", "a suffix for tables"),
    ],
)
def test_fit_error_prints_one_message_and_changes_no_file(ulmus, houses, line, message):
    before = Path("houses.csv").read_bytes()
    result = ulmus(f"fit {line}", status=2)
    assert message in result.err.splitlines()[-1]
    assert not result.out
    assert [path.read_bytes() for path in Path().iterdir()] == [before]
