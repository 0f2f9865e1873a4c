"""Invalid input raises one specific error, and leaves the model unchanged."""

import datetime
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.exceptions import NotFittedError

from tests.tabular.assertions import assert_input_error
from tests.tabular.factories import make_customer_data, make_numeric_data, predict_outputs
from ulmus import CAWI

# The expected code, the expected values, and the parameter with its invalid value.
INVALID_PARAMETERS = [
    ("invalid_parameter", {"match": "n_hidden=0"}, "n_hidden", 0),
    ("invalid_parameter", {"match": r"n_hidden=2\.5"}, "n_hidden", 2.5),
    ("insufficient_memory", {}, "n_hidden", 10**12),
    ("invalid_parameter", {"match": "activation='step'.*'sigmoid'"}, "activation", "step"),
    ("invalid_parameter", {"match": "weights='copula'"}, "weights", "copula"),
    ("invalid_explicit_weights", {"n_inputs": 4}, "weights", np.ones((3, 5))),
    ("invalid_explicit_weights", {"match": "finite"}, "weights", np.full((4, 5), np.nan)),
    ("invalid_explicit_weights", {"match": "unequal length"}, "weights", [[1, 2], [3], [4], [5]]),
    ("invalid_explicit_weights", {"match": "text"}, "weights", [["a"]] * 4),
    ("invalid_parameter", {"match": "family='joe'"}, "weights", CAWI(family="joe")),
    ("invalid_parameter", {"match": "shrinkage=2"}, "weights", CAWI(shrinkage=2)),
    ("invalid_parameter", {"match": "scale=0"}, "scale", 0),
    ("invalid_parameter", {"match": "alpha=-1"}, "alpha", -1),
    ("invalid_parameter", {"match": "alpha=nan"}, "alpha", np.nan),
    ("invalid_parameter", {"match": "alpha='best'"}, "alpha", "best"),
    ("invalid_parameter", {"match": "dtype='float16'"}, "dtype", "float16"),
    ("invalid_parameter", {"match": "random_state=-1"}, "random_state", -1),
]


def list_invalid_data(X, y):
    """Return the expected code, the expected values, and X, y[, sample_weight] for 40 rows."""
    return [
        ("infinite_value", {"column": "age", "match": "rows 0, 1"}, X.assign(age=np.inf), y),
        ("duplicate_columns", {"column": "age"}, X.rename(columns={"income": "age"}), y),
        ("complex_data", {"column": "age"}, X.assign(age=1j), y),
        ("complex_data", {"column": "y"}, X, np.arange(40) * 1j),
        ("no_rows", {}, X[:0], y[:0]),
        ("not_a_table", {"match": re.escape("X.to_frame()")}, X["age"], y),
        ("not_a_table", {"match": re.escape("X.collect()")}, pl.from_pandas(X).lazy(), y),
        ("not_a_table", {"match": re.escape("pandas.DataFrame(X)")}, X.to_dict("records"), y),
        ("not_a_table", {"match": "read_table"}, "customers.csv", y),
        ("ragged_rows", {}, [[1, 2], [3]], y[:2]),
        ("row_count_mismatch", {"n_rows": 40, "n_targets": 39}, X, y[1:]),
        ("invalid_target_shape", {"type": "str"}, X, "age"),
        ("missing_target", {"rows": "row 2"}, X, np.ma.array(y, mask=np.arange(40) == 2)),
        ("missing_target", {"rows": "rows 0, 1"}, X, ["", " ", *map(str, y[2:])]),
        ("infinite_target", {"column": "y", "rows": "row 0"}, X, [np.inf, *range(39)]),
        ("invalid_weight_shape", {"shape": (2,)}, X, y, [1, 2]),
        ("invalid_weight", {"weight": -1.0, "rows": "row 0"}, X, y, np.arange(40) - 1),
        ("unparsed_numbers", {"column": "sample_weight", "value": "age"}, X, y, "age"),
        ("invalid_weight_range", {"largest": 1e308}, X, y, np.full(40, 1e308)),
        ("invalid_weight_range", {"largest": 1e-300}, X, y, np.full(40, 1e-300)),
        ("zero_weights", {}, X, y, np.zeros(40)),
    ]


def test_invalid_data_raises_and_keeps_model(model):
    X, y = make_customer_data(model, 40)
    before = predict_outputs(model.fit(X, y), X)
    state = model.model_
    for code, values, *data in list_invalid_data(X, y):
        arguments = dict(zip(("X", "y", "sample_weight"), data, strict=False))
        for method in (model.fit, model.partial_fit, model.forget):
            with assert_input_error(code, **values):
                method(**arguments)
            assert model.model_ is state
    np.testing.assert_array_equal(predict_outputs(model, X), before)


def test_invalid_parameter_raises_and_keeps_model(network):
    X, y = make_numeric_data(network, 40)
    before = predict_outputs(network.fit(X, y), X)
    valid_parameters = network.get_params()
    for code, values, name, value in INVALID_PARAMETERS:
        with assert_input_error(code, **values):
            network.set_params(**valid_parameters | {name: value}).fit(X, y)
        np.testing.assert_array_equal(predict_outputs(network, X), before)


def test_failed_first_fit_leaves_model_unfitted(model):
    X, y = make_numeric_data(model, 40)
    X[5, 2] = np.inf
    with assert_input_error("infinite_value", column="x2", rows="row 5"):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize(
    ("y", "code"),
    [
        ([0.5, 1.5], "continuous_labels"),
        ([1, "one"], "mixed_labels"),
        (pd.Series([[1], [1, 2]]), "unhashable_labels"),
        (pd.Series([(1, 2), (3, 4)]), "unsupported_label"),
        ([1, datetime.date(2024, 1, 1)], "unsortable_labels"),
        (2 * np.eye(2), "multiple_label_columns"),
    ],
)
def test_classifier_rejects_invalid_labels(classifier, y, code):
    with assert_input_error(code):
        classifier.fit(np.eye(2), y)


@pytest.mark.parametrize("classes", [3, "yes", []], ids=repr)
def test_partial_fit_rejects_invalid_classes(classifier, classes):
    with assert_input_error("invalid_parameter", parameter="classes"):
        classifier.partial_fit(np.eye(2), [0, 1], classes=classes)


def test_regressor_rejects_text_targets(regressor):
    with assert_input_error(
        "unparsed_numbers", match="use a classifier", value="yes", rows="row 0"
    ):
        regressor.fit(np.eye(2), ["yes", "no"])
