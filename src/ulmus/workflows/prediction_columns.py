"""The columns that `predict_file` appends for a table model, and the scores of its predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from ulmus.blocks import Array
from ulmus.messages import InputError, format_count, format_number, get_error_note
from ulmus.reading import RawTable, normalise_name
from ulmus.report.holdout import is_multi_label, score_target
from ulmus.workflows import table_files
from ulmus.workflows.notes import log_note, log_warning
from ulmus.workflows.training_data import read_weights

_MAX_SCORED_ROWS = 500_000
_MAX_SCORED_CELLS = 2**23  # rows times classes; bounds the memory of the sampled probabilities


@dataclass(frozen=True)
class ResultColumns:
    """The results that were requested besides the predictions, as `predict_file` describes them."""

    proba: bool
    levels: list[float]
    quantiles: list[float]
    explain: bool
    label: Any

    def check_model(self, model: Any) -> None:
        """Raise if `model`, a table model or a forecaster, is of the wrong task for a result."""
        if self.proba and not is_classifier(model):
            template = "{@proba} needs a classifier. Try {@level=}."
            raise InputError("classifier_only", template, level=90)
        if self.levels and is_classifier(model):
            template = "{@level} does not apply to classes. Try {@proba}."
            raise InputError("level_unsupported", template)
        if self.quantiles and is_classifier(model):
            template = "{@quantiles} does not apply to classes. Try {@proba}."
            raise InputError("quantiles_unsupported", template)
        if self.label is not None and not self.explain:
            template = "{@label} selects the class or target to explain. Add {@explain}."
            raise InputError("label_without_explain", template)

    def compute_columns(
        self, model: Any, inputs: pd.DataFrame, probabilities: Array | None
    ) -> dict[str, Array]:
        """Return the result columns by name, starting with the prediction of each target."""
        targets = model.target_names_
        suffixes = [f"_{name}" for name in targets] if len(targets) > 1 else [""]
        if probabilities is None or is_multi_label(model):
            predicted = model.predict(inputs).reshape(len(inputs), -1)
        else:
            predicted = model.classes_[probabilities.argmax(axis=1), None]
        columns = {f"prediction{suffix}": predicted[:, j] for j, suffix in enumerate(suffixes)}
        if self.proba and probabilities is not None:
            for label, values in zip(_list_labels(model), probabilities.T, strict=True):
                columns[f"proba_{label}"] = values
        for level in self.levels:
            bounds = model.predict_interval(inputs, level).reshape(len(inputs), -1, 2)
            for j, suffix in enumerate(suffixes):
                lower, upper = bounds[:, j].T
                columns |= {f"lo_{level:g}{suffix}": lower, f"hi_{level:g}{suffix}": upper}
        if self.quantiles:
            values = model.predict_quantiles(inputs, self.quantiles)
            values = values.reshape(len(inputs), len(targets), -1)
            for i, probability in enumerate(self.quantiles):
                for j, suffix in enumerate(suffixes):
                    columns[f"q_{probability:g}{suffix}"] = values[:, j, i]
        if self.explain:
            baseline, *terms = model.explain(inputs, label=self.find_label(model)).to_numpy().T
            columns["baseline"] = baseline
            for column, values in zip(model.columns_, terms, strict=True):
                if not column.ignored:
                    columns[f"contribution_{column.name}"] = values
        return columns

    def find_label(self, model: Any) -> Any:
        """Return the class or target to explain. A flag can give it only as text."""
        labels = _list_labels(model)
        if self.label is None:
            return labels[-1]
        return next((label for label in labels if str(label) == str(self.label)), self.label)


class StreamingScorer:
    """Scores the targets that the file contains, on a random sample of bounded size."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._rng = np.random.default_rng(0)
        self._samples: dict[str, pd.DataFrame | None] = dict.fromkeys(model.target_names_)
        self._n_probabilities = len(_list_labels(model)) if is_classifier(model) else 0
        self._max_rows = min(_MAX_SCORED_ROWS, _MAX_SCORED_CELLS // max(self._n_probabilities, 1))
        self._weight_column: str | None = None  # set if the file has the model's

    def add_batch(
        self, table: RawTable, predictions: list[Array], probabilities: Array | None
    ) -> None:
        # Names match case-insensitively, but an input "y" must not be read as the target "Y".
        non_targets = {None, *map(normalise_name, self._model.feature_names_in_)}
        weight_column = table_files.get_weight_column(self._model)
        self._weight_column = weight_column and table.find_column(weight_column)
        for target, predicted in zip(self._model.target_names_, predictions, strict=False):
            if target not in self._samples or table.find_column(target) in non_targets:
                continue
            try:
                actual = table_files.read_target(self._model, table, target)
                weight = read_weights(table, self._weight_column, actual.index)
            except ValueError as error:  # the predictions do not depend on these columns
                log_warning("unreadable_target", "No score. {reason}", reason=get_error_note(error))
                del self._samples[target]
                continue
            rows = pd.DataFrame({"actual": actual, "predicted": predicted[actual.index]})
            rows["weight"] = 1.0 if weight is None else weight
            rows["random_key"] = self._rng.random(len(rows))
            if probabilities is not None:  # they become the columns 0, 1, ...
                rows = rows.join(pd.DataFrame(probabilities))
            rows = pd.concat([self._samples[target], rows[rows["weight"] > 0]], ignore_index=True)
            self._samples[target] = rows.nsmallest(self._max_rows, "random_key")

    def log_scores(self) -> None:
        for target, rows in self._samples.items():
            if rows is None or rows.empty:
                continue
            actual, predicted, weight = (
                rows[k].to_numpy() for k in ("actual", "predicted", "weight")
            )
            probabilities = rows[list(range(self._n_probabilities))].to_numpy()
            scores = score_target(self._model, target, actual, predicted, probabilities, weight)
            log_note(
                "prediction_scores",
                "Score for {target!r} on {rows}{sampling}{weighting}: {text}.",
                target=target,
                rows=format_count(len(rows), "row"),
                sampling=", drawn at random" if len(rows) == self._max_rows else "",
                weighting=f", weighted by {self._weight_column!r}" if self._weight_column else "",
                text=", ".join(f"{name} {format_number(value)}" for name, value in scores.items()),
                scores=scores,
            )


def _list_labels(model: Any) -> list[Any]:
    """Return the classes of a classifier with one target, or else the names of the targets."""
    has_classes = is_classifier(model) and not is_multi_label(model)
    return list(model.classes_ if has_classes else model.target_names_)
