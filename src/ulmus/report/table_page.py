"""The HTML report of a table model."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ulmus.blocks import Array
from ulmus.messages import InputError, Note, format_count, format_list, format_number, truncate_text
from ulmus.report import table_plots
from ulmus.report.contribution_plots import plot_contributions
from ulmus.report.figures import OptionalPath
from ulmus.report.holdout import HoldoutResult, compute_importances, is_multi_label
from ulmus.report.page import Page, render_page
from ulmus.tabular.encoder import Encoder
from ulmus.tabular.model import TableModel
from ulmus.tabular.schema import Column

_MAX_PLOTTED_TARGETS = 6
_MAX_EXPLAINED_ROWS = 200
# A page is shared, so it quotes no value that could identify a person.
_MAX_QUOTED_CATEGORIES = 12
_MIN_QUOTED_COVERAGE = 0.95  # the fraction of the rows that have one of the categories
_PERSONAL_TEXT = re.compile(r"\S@\S|\d{4}|.{32}")  # an email address, a long number or long text
_MAX_LISTED_CATEGORIES = 4
_DIAGNOSTIC_LABELS = {
    "weights": "Hidden weights",
    "n_hidden": "Hidden nodes",
    "alpha": "Regularisation strength",
    "recalls_rows": "Exact-match lookup",
    "loo_score": "Leave-one-out score",
}
_OMITTED_FIELDS = ("members", "shares", "dtype", "total_weight", "loo_metric", "solver_residual")


@dataclass(frozen=True)
class _ColumnSummary:
    name: str
    kind: str
    encoding: str
    importance: float  # NaN if it was not measured
    is_used: bool


def table_report(
    model: Any,
    X: Any,
    y: Any,
    path: OptionalPath = None,
    *,
    y_train: Any = None,
    title: str | None = None,
) -> Page:
    """Return a report of a table model's scores, calibration, importances and columns.

    Args:
        model: A fitted Ulmus classifier or regressor.
        X: Rows that the model was not fitted on.
        y: Their targets.
        path: An HTML file to write.
        y_train: The targets whose majority class or mean is the baseline. The default is `y`.
        title: The page's title.
    """
    holdout = HoldoutResult.from_model(model, X, y, y_train)
    return render_table_page(model, path, holdout=holdout, title=title)


def render_table_page(
    model: Any,
    path: OptionalPath,
    *,
    holdout: HoldoutResult | None,
    title: str | None = None,
    source: str = "",
    excluded_columns: Sequence[str] = (),
    notes: Sequence[Note] = (),
) -> Page:
    """Describe `model`, with the scores of `holdout.model`, which may be a clone of it."""
    importances = compute_importances(model, holdout)
    figure = None
    if importances is not None and importances.any():
        figure = table_plots.draw_importances(importances)
    return render_page(
        "table.html",
        path,
        notes,
        title=title or f"Predicting {', '.join(model.target_names_[:_MAX_PLOTTED_TARGETS])}",
        source=source,
        model_name=type(model).__name__,
        n_train_rows=model.diagnostics_.total_weight,
        holdout=holdout,
        is_multi_label=is_multi_label(model),
        constant="median" if model.model_.fit_metadata.loss == "absolute" else "mean",
        is_scored_by_clone=holdout is not None and holdout.model is not model,
        targets=list(_summarise_targets(holdout)) if holdout else [],
        is_permutation_importance=not hasattr(model, "feature_importances_"),
        importance_figure=figure,
        contribution_figure=_draw_contributions(holdout),
        members=getattr(model.diagnostics_, "members", ()),
        diagnostics=dict(_format_diagnostics(model)),
        columns=_summarise_columns(model, importances, excluded_columns),
        max_classes=table_plots.MAX_PLOTTED_CLASSES,
        max_points=table_plots.MAX_PLOTTED_POINTS,
    )


def _draw_contributions(holdout: HoldoutResult | None) -> Figure | None:
    if holdout is None or len(holdout.inputs) < 2:  # the plot of one row would quote its values
        return None
    n_rows = min(len(holdout.inputs), _MAX_EXPLAINED_ROWS)
    rows = holdout.inputs.sample(n_rows, random_state=np.random.default_rng(0))
    try:
        return plot_contributions(holdout.model, rows)
    except InputError:  # the last class has no finite log-odds
        return None


def _summarise_targets(holdout: HoldoutResult) -> Iterator[dict[str, Any]]:
    for name, rows in holdout.scores.groupby("target", sort=False):
        index = holdout.model.target_names_.index(name)
        figures = {}
        if index < _MAX_PLOTTED_TARGETS and not is_multi_label(holdout.model):
            figures["calibration"] = table_plots.draw_calibration(holdout, index, None)
            if holdout.is_classification:
                figures["confusion"] = table_plots.draw_confusion(holdout)
            else:
                figures["predictions"] = table_plots.draw_predictions(holdout, index, None)
                figures["residuals"] = table_plots.draw_residuals(holdout, index, None)
        scores, baseline = (rows.set_index("metric")[column] for column in ("model", "baseline"))
        yield {
            "name": name,
            "index": index,
            "scores": scores,
            "baseline": baseline,
            "figures": figures,
        }


def _format_diagnostics(model: Any) -> Iterator[tuple[str, str]]:
    """Yield a label and a text for each diagnostic, and then the estimator's parameters."""
    diagnostics = model.diagnostics_
    for field in fields(diagnostics):
        value = getattr(diagnostics, field.name)
        if field.name in _OMITTED_FIELDS or value in (None, "none"):
            continue
        if isinstance(value, bool):
            value = "yes" if value else "no"
        label = _DIAGNOSTIC_LABELS.get(field.name, field.name.replace("_", " ").capitalize())
        yield label, format_number(value) if isinstance(value, float) else str(value)
    yield "Parameters", " ".join(repr(model).split())


def _summarise_columns(
    model: Any, importances: pd.Series | None, excluded_names: Sequence[str]
) -> list[_ColumnSummary]:
    """Return the used columns by descending importance, and then the unused ones."""
    values = [np.nan] * len(model.columns_) if importances is None else importances.tolist()
    encodings = _describe_encodings(model.model_)
    rows = [
        _ColumnSummary(column.name, column.kind, encoding, importance, is_used=not column.ignored)
        for column, encoding, importance in zip(model.columns_, encodings, values, strict=True)
    ]
    for name in excluded_names:
        rows.append(_ColumnSummary(name, "", "Excluded, and not parsed.", np.nan, is_used=False))
    return sorted(rows, key=lambda row: (not row.is_used, -np.nan_to_num(row.importance)))


def _describe_encodings(model: TableModel) -> Iterator[str]:
    encoder = model.encoder
    # The encoder's inputs are the numeric ones (a date has several), and then the text columns.
    used_columns, input_indices = np.unique(model.schema.source_columns, return_index=True)
    first_inputs = dict(zip(used_columns, input_indices, strict=True))
    missing_fractions = dict(zip(encoder.missing_indices, encoder.missing_fraction, strict=True))
    for j, column in enumerate(model.schema.columns):
        if column.ignored:
            yield f"Ignored: {column.ignored}."
        elif column.kind == "text":
            text_index = first_inputs[j] - encoder.output_slices.numeric.stop
            yield _describe_text_encoding(column, encoder, text_index)
        else:
            text = "Standardised."
            if column.kind == "date":
                text = "The time itself, and its phase in the year, the week and the day."
            elif first_inputs[j] in encoder.clipped_indices:
                text = "Standardised, with a scale that is robust to outliers."
            if (fraction := missing_fractions.get(first_inputs[j])) is not None:
                percent = "under 1" if fraction < 0.01 else f"{100 * fraction:.0f}"
                text += f" Missing values ({percent} % of distinct rows) get the mean and a flag."
            yield text


def _describe_text_encoding(column: Column, encoder: Encoder, text_index: int) -> str:
    methods = ["one-hot"] if encoder.category_counts[text_index] else []
    if encoder.target_encoder and text_index in encoder.target_encoder.columns:
        methods.append("target")
    method = " and ".join(methods).capitalize() or "No"
    text = f"{method} encoding of {format_count(len(column.levels), 'value')}"
    if column.has_ngrams:
        return f"{text}, and n-grams." if methods else "Word and character n-grams."
    frequencies = encoder.category_frequencies[text_index]
    if not _can_quote_categories(column.levels, frequencies):
        return f"{text}."
    names = (truncate_text(category, 24) or "(empty)" for category in column.levels)
    return f"{text}: {format_list(names, len(column.levels), _MAX_LISTED_CATEGORIES)}"


def _can_quote_categories(categories: tuple[str, ...], frequencies: Array) -> bool:
    """Return whether these are a few short labels that cover the column, not ids or free text."""
    return (
        len(categories) <= _MAX_QUOTED_CATEGORIES
        and bool(frequencies.sum() >= _MIN_QUOTED_COVERAGE)
        and not any(map(_PERSONAL_TEXT.search, categories))
    )
