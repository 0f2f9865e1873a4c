"""Columns that start to vary, were recoded, or hold collections."""

import warnings

import numpy as np
import pandas as pd
import pytest

from tests.tabular.assertions import assert_input_error, assert_round_trip
from ulmus import RVFLRegressor
from ulmus.tabular import Stream
from ulmus.workflows import predict_file, update_from_file

DAY = pd.Timestamp("2024-01-01")
CHANGES = [(0, 1), (0, "yes"), ("a", "b"), (np.nan, 2.5), (None, "a"), (DAY, DAY.replace(day=2))]


@pytest.fixture
def model():
    return RVFLRegressor(8, weights="uniform")


@pytest.fixture
def X(rng):
    return pd.DataFrame({"a": rng.normal(size=60), "sex": ["male", "female"] * 30})


@pytest.mark.parametrize(("old", "new"), CHANGES)
def test_update_rejects_new_values_in_a_constant_column(old, new, model, X, tmp_path):
    y = X["a"].rename("y")
    model = assert_round_trip(model.fit(X.assign(promo=old), y), X, tmp_path)
    changed = X.assign(promo=new)
    changed.assign(y=y).to_csv(tmp_path / "new.csv", index=False)
    before = model.model_
    for update in (
        lambda: model.partial_fit(changed[:1], y[:1]),
        lambda: model.empty_copy().partial_fit(changed, y),
        lambda: model.partial_fit(Stream(lambda: [(X.assign(promo=old), y), (changed, y)])),
        lambda: model.merge(RVFLRegressor(8).fit(changed, y)),
    ):
        with assert_input_error("ignored_column_varies", column="promo"):
            update()
    with pytest.raises(ValueError, match="promo"):
        update_from_file(model, tmp_path / "new.csv")
    assert model.model_ is before

    X.assign(promo=old, y=y).to_csv(tmp_path / "same.csv", index=False)
    update_from_file(model, tmp_path / "same.csv")
    model.partial_fit(X, y).partial_fit(X.assign(promo=None), y)
    model.partial_fit(X[:2].assign(promo=[old, new]), y[:2], sample_weight=[1, 0])
    assert model.diagnostics_.total_weight == 241


def test_constant_in_float32_is_not_a_new_value(model, rng):
    X = np.column_stack([rng.normal(size=30), np.full(30, 0.1)])
    model.fit(X, X[:, 0]).partial_fit(X.astype(np.float32), X[:, 0])
    with assert_input_error("ignored_column_varies", column="x1"):
        model.partial_fit(X + 1e-6, X[:, 0])


def test_stream_fit_uses_a_column_that_varies_only_in_a_later_batch(model, X):
    batches = [(X.assign(promo=promo), X["a"] + 10 * promo) for promo in (0, 0, 1)]
    assert model.fit(Stream(lambda: batches)).score(*batches[-1]) > 0.99


@pytest.mark.parametrize(
    ("training", "new", "is_recoded"),
    [
        (["male", "female"], ["M", "F"] * 10, True),
        (["male", "female"], [0, 1] * 10, True),
        (["male", "female", None], ["M", None] * 20, True),
        (list("abcdefghij"), ["z"] * 20, True),
        (list("abcdefghijk"), ["z"] * 20, False),
        (["male", "female"], ["M"] * 19, False),
        (["male", "female"], ["M"] * 30 + ["male"], False),
        (["male", "female"], [None] * 30, False),
        (["1", "2"], [1, 2] * 10, False),
        (["a", "a", *map("name {}".format, range(58))], ["z"] * 20, False),
    ],
)
def test_recoded_column_warns_in_python_and_stops_workflows(
    training, new, is_recoded, model, X, tmp_path
):
    model.fit(X.assign(sex=np.resize(np.array(training, object), 60)), X["a"].rename("y"))
    rows = X[: len(new)].assign(sex=new, y=0.5)
    rows.to_csv(tmp_path / "new.csv", index=False)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.predict(rows)
        for workflow in (predict_file, update_from_file):
            if is_recoded:
                with assert_input_error("recoded_column", column="sex"):
                    workflow(model, tmp_path / "new.csv")
            else:
                workflow(model, tmp_path / "new.csv")
    assert ["'sex'" in str(warning.message) for warning in caught] == [True] * is_recoded


@pytest.mark.parametrize(("last", "is_recoded"), [("M", True), ("male", False)])
def test_recoding_is_decided_on_all_batches(last, is_recoded, model, X, tmp_path):
    model.fit(X, X["a"])
    for i, value in enumerate(["M", "F", last]):
        X[:10].assign(sex=value).to_csv(tmp_path / f"{i}.csv", index=False)
    if is_recoded:
        with assert_input_error("recoded_column", n_rows=30):
            predict_file(model, tmp_path)
    else:
        assert len(predict_file(model, tmp_path).predictions) == 30


@pytest.mark.parametrize(
    "cells",
    [
        [["a", "b"], ["c"], []],
        [(1, 2), (3,), (4, None)],
        [[[1.5], [2]], [[0.123456789012]], [[0.123456789013]]],
        [{"k": [1, 2]}, {"j": "a", "k": [1]}, {"j": "b"}],
        [[DAY], [DAY, DAY], None],
    ],
)
@pytest.mark.parametrize("options", [{}, {"dtype_backend": "pyarrow"}])
def test_collections_survive_a_parquet_round_trip(cells, options, model, tmp_path):
    X = pd.DataFrame({"tags": cells * 10})
    y = np.resize([0.0, 10, 20], 30)
    X.to_parquet(tmp_path / "tags.parquet")
    predicted = model.fit(X, y).predict(pd.read_parquet(tmp_path / "tags.parquet", **options))
    np.testing.assert_allclose(predicted, y, atol=0.1)


def test_collections_match_the_labels_of_format_1(model):
    model.fit(pd.DataFrame({"tags": ["['a' 'b']", "('c',)"] * 10}), [0.0, 10.0] * 10)
    X = pd.DataFrame({"tags": [np.array(["a", "b"], object), ("c",)]})
    np.testing.assert_allclose(model.predict(X), [0, 10], atol=0.1)
