"""`parse_single_row` against `Schema.parse_table`, which parses whole columns."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.tabular.factories import make_customer_data, predict_outputs
from ulmus import UlmusClassifier, UlmusRegressor
from ulmus.messages import InputError
from ulmus.tabular.schema import Column, Schema
from ulmus.tabular.single_row import parse_single_row

COLUMNS = [
    Column("x", "number"),
    Column("x", "text", levels=("", "007", "1", "2.5", "True", "a b")),
    Column("x", "date"),
    Column("x", "date", zone="Europe/Paris"),
]
VALUES = [
    *(1, 7, 2.5, -0.0, 2**53 + 1, True, np.float32(2.5), np.inf, 1j, Decimal("2.5"), [1, 2]),
    *(None, np.nan, pd.NA, pd.NaT, "", " a b ", "007", "1.0", "n/a", "unknown"),
    *("2024-03-31", "2024-03-31T01:30:00Z", "2024-03-31 09:00+05:00", "2024-13-45", "2024/3/1"),
    dt.date(1950, 2, 3),
    dt.timedelta(hours=3),
    pd.Timestamp("2024-03-31 01:30:15.25"),
    pd.Timestamp("2024-03-31 01:30").as_unit("ns"),
    pd.Timestamp("2024-03-31 01:30", tz="Asia/Tokyo"),
    pd.Period("2024-03"),
]


def iter_tables(value):
    """Yield the one-cell table of `value` in each container and dtype that can hold it."""
    frame = pd.DataFrame({"x": [value]})
    yield from (frame, frame.astype(object), frame.convert_dtypes(), frame.to_numpy(object))
    if not isinstance(value, complex | list | pd.Period):
        yield from (frame.astype("category"), pa.table(frame), pl.from_pandas(frame))


def get_outcome(parse):
    try:
        return parse().get_rows(slice(None))
    except InputError as error:
        return error.code


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: column.kind)
def test_parse_single_row_matches_parse_table(column):
    schema = Schema((column,), has_names=True)
    for value in VALUES:
        for X in iter_tables(value):
            actual = get_outcome(lambda X=X: parse_single_row(schema, X))
            expected = get_outcome(lambda X=X: schema.parse_table(X, "model"))
            np.testing.assert_array_equal(actual, expected, err_msg=f"{value!r} in {X!r}")


def test_parse_single_row_leaves_other_tables_to_parse_table():
    schema = Schema((Column("a", "number"), Column("b", "number")), has_names=True)
    for X in [
        pd.DataFrame({"a": [1, 2], "b": [3, 4]}),
        pd.DataFrame({"a": [1], "c": [2]}),
        pd.DataFrame([[1, 2, 3]], columns=["a", "b", "a"]),
        pd.DataFrame([[1, 2]]),
        np.array([[1, 2, 3]], object),
    ]:
        assert parse_single_row(schema, X) is None


@pytest.mark.parametrize("model", [UlmusClassifier(effort=2), UlmusRegressor(effort=2)], ids=repr)
def test_predict_of_one_row_matches_a_batch_without_parsing_columns(model, monkeypatch):
    X, y = make_customer_data(model, 300)
    model.fit(X, y)
    X = X.assign(unused="?").iloc[:, ::-1]
    expected = predict_outputs(model, X)
    monkeypatch.delattr(Column, "parse")
    for convert in (pd.DataFrame, pl.from_pandas, pa.table):
        actual = [predict_outputs(model, convert(X[i : i + 1]))[0] for i in range(10)]
        np.testing.assert_allclose(actual, expected[:10], atol=1e-9)
