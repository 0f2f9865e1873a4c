"""The public `explain` method, and the frame that it returns."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import is_classifier

from ulmus.blocks import Array
from ulmus.dataframes.conversion import from_pandas
from ulmus.tabular.explanation.contributions import compute_contributions
from ulmus.tabular.explanation.quantities import Quantity, find_label
from ulmus.tabular.inputs import InputTable
from ulmus.tabular.model import TableModel

BASELINE = "baseline"


class ExplainMixin:
    """Adds `explain` to a table classifier or regressor."""

    def explain(self: Any, X: Any, label: Any = None) -> Any:
        """Return each column's contribution to the prediction of each row.

        Args:
            X: The rows to explain, as for `predict`.
            label: A class, or the name of one of several targets. The default is the last.

        Returns:
            A frame with the library and index of `X`, or a pandas frame for an array: the constant
            `baseline`, then one column for each column of `X`. A row adds up to the prediction or,
            for a classifier, to the log-odds of `label`.

        Raises:
            InputError: If `X` does not match the model's columns, or `label` is unknown.
        """
        model = self._model
        quantity = Quantity(model, find_label(model, label))
        table = self._parse_table(X)
        predictions = self.predict_proba(X) if is_classifier(self) else self.predict(X)
        values = quantity.convert_predictions(predictions)
        return _build_frame(model, X, *compute_contributions(quantity, table, values))


def _build_frame(model: TableModel, X: Any, baselines: Array, contributions: Array) -> Any:
    """Arrange the contributions like the columns of `X`. One that the model lacks gets 0."""
    source = InputTable.from_data(X)
    indices = model.schema.locate_columns(source)
    values = np.zeros((source.n_rows, 1 + source.n_columns))
    values[:, 0] = baselines
    values[:, 1 + np.array(list(indices.values()), int)] = contributions[:, list(indices)]
    is_pandas = isinstance(X, pd.DataFrame)
    names = list(X.columns) if is_pandas else source.names or [c.name for c in model.schema.columns]
    if BASELINE in names:
        alias = f"{BASELINE}_"
        while alias in names:
            alias += "_"
        names[names.index(BASELINE)] = alias
    frame = pd.DataFrame(values, X.index if is_pandas else None, [BASELINE, *names], copy=False)
    if nw.dependencies.is_polars_dataframe(X):
        return from_pandas(frame, "polars")
    return from_pandas(frame, "pyarrow") if isinstance(X, pa.Table | pa.RecordBatch) else frame
