"""Score a table model on held-out rows, and find columns that leak the target."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype
from sklearn.base import clone, is_classifier

from ulmus.blocks import Array, checks, splitmix64
from ulmus.blocks.progress import show_progress_bar
from ulmus.dataframes.conversion import to_pandas
from ulmus.messages import InputError, Note, format_count
from ulmus.report.holdout import HoldoutResult, require_table_model
from ulmus.tabular.column_checks import suppress_recoding_warning
from ulmus.tabular.groups import get_group_labels, read_groups
from ulmus.tabular.inputs import InputTable, read_sample_weight
from ulmus.workflows.group_columns import find_group_column
from ulmus.workflows.notes import collect_notes, log_note, log_warning
from ulmus.workflows.training_data import Task, TrainingData

_HOLDOUT_DIVISOR = 5  # a fifth of the rows is held out
_MIN_DISTINCT_ROWS = 10
_MAX_GROUP_GAP = 0.1  # in R^2, accuracy or AUC; a larger loss on new groups gives a warning
_LEAK_THRESHOLD = 0.95
_MIN_LEAK_ROWS = 20
_MAX_LEAK_ROWS = 5000
_MIN_EXPECTED_CLASS_CHANGES = 8  # with fewer, the rows of a rare class can be adjacent by chance


@dataclass(frozen=True)
class LeakResult:
    """The leaking `columns` of each target, with a warning in `notes` for each."""

    columns: dict[str, list[str]]
    notes: tuple[Note, ...]


@dataclass(frozen=True, eq=False)
class _HoldoutSplit:
    is_train: Array
    is_test: Array
    selection: str  # describes the test rows


def evaluate_holdout(
    model: Any, X: Any, y: Any, *, times: Any = None, groups: Any = None, sample_weight: Any = None
) -> HoldoutResult:
    """Fit a clone of `model` on four fifths of the rows, and score it on the rest.

    A hash of the inputs selects the held-out rows. Thus row order has no effect, and duplicate
    rows stay in one split. Drop id columns first, as they make every row distinct.

    Args:
        model: An Ulmus classifier or regressor. It is not modified.
        X: A pandas, polars or Arrow table of inputs.
        y: The targets, with shape (rows,) or (rows, targets).
        times: A date or number for each row. If given, the latest rows are held out instead.
        groups: As in `fit`. If given, a fifth of the groups is held out instead.
        sample_weight: As in `fit`. It also weights the scores.

    Raises:
        InputError: If there are fewer than 10 distinct rows, 3 groups or 2 distinct times.
    """
    require_table_model(model)
    task: Task = "classification" if is_classifier(model) else "regression"
    data = _build_data(X, y, task, times, groups, sample_weight)
    if (result := score_on_holdout(model, data, hash_frame_rows(data.inputs))) is None:
        template = "A hold-out set needs {minimum} distinct rows or, with groups, 3 groups."
        raise InputError("too_few_rows", template, minimum=_MIN_DISTINCT_ROWS)
    return result


def find_leaking_columns(X: Any, y: Any, *, task: Task) -> LeakResult:
    """Find the columns that alone nearly determine a target.

    If a target is any function of a column, then rows that are adjacent when sorted by that column
    have similar targets, as in Chatterjee's rank correlation. A column is reported if
    1 - (disagreement of adjacent rows) / (disagreement of random pairs) is at least 0.95.

    Args:
        X: A pandas, polars or Arrow table of inputs. With under 20 distinct rows, none is reported.
        y: The targets, with shape (rows,) or (rows, targets).
        task: "classification" or "regression".
    """
    checks.check_choice("task", task, ("classification", "regression"))
    data = _build_data(X, y, task)
    return detect_leaks(data, hash_frame_rows(data.inputs))


def hash_frame_rows(frame: pd.DataFrame) -> Array:
    """Return a hash of each row that does not depend on the order of the columns."""
    return pd.util.hash_pandas_object(frame.sort_index(axis="columns"), index=False).to_numpy()


def score_on_holdout(model: Any, data: TrainingData, row_hashes: Array) -> HoldoutResult | None:
    """Like `evaluate_holdout`, but return None if there are too few distinct rows or groups."""
    if (split := _split_rows(data, row_hashes)) is None:
        return None
    baseline = "median" if getattr(model, "loss", None) == "absolute" else "mean"
    with collect_notes() as notes:
        log_note(
            "holdout_split",
            "Held out {rows}, {selection}. The baseline is the {baseline}.",
            rows=format_count(split.is_test.sum(), "row"),
            selection=split.selection,
            baseline=baseline if data.task == "regression" else "majority class",
        )
        result = _score_split(model, data, split)
    return replace(result, notes=tuple(notes))


def add_new_group_scores(holdout: HoldoutResult, data: TrainingData) -> HoldoutResult:
    """If an input looks like a group, add the scores on held-out groups as `new_groups`.

    The model is fitted without `groups`, so these scores describe the model that the user gets.
    """
    if data.groups is not None or (name := find_group_column(data.inputs)) is None:
        return holdout
    labels = pd.factorize(data.inputs[name], sort=True, use_na_sentinel=False)[0]
    if (split := _split_groups(splitmix64(labels.astype(np.uint64)), name, data.times)) is None:
        return holdout
    try:
        with suppress_recoding_warning():  # every held-out label is unknown by design
            new_scores = _score_split(holdout.model, data, split).scores
    except InputError:  # the remaining groups may lack what a fit needs, such as a second class
        return holdout
    new_scores = new_scores.drop(columns="baseline").rename(columns={"model": "new_groups"})
    scores = holdout.scores.merge(new_scores, "left")
    compared = scores[scores["metric"].isin(("r2", "accuracy", "roc_auc"))]
    worst = compared.iloc[int((compared["model"] - compared["new_groups"]).fillna(0).argmax())]
    log = log_warning if worst["model"] - worst["new_groups"] > _MAX_GROUP_GAP else log_note
    with collect_notes() as notes:
        log(
            "suspected_groups",
            "{group_col!r} looks like a group of rows. For new groups, {metric} is {new_score} "
            "(column new_groups), against {score} for new rows of known groups. If the model is "
            "for new groups, add {@group_col=}.",
            group_col=name,
            metric=worst["metric"],
            new_score=f"{worst['new_groups']:.2f}",
            score=f"{worst['model']:.2f}",
        )
    return replace(holdout, scores=scores, notes=(*holdout.notes, *notes))


def detect_leaks(data: TrainingData, row_hashes: Array) -> LeakResult:
    # Sorting by hash removes duplicate rows and the effect of the file's row order.
    rows = np.unique(row_hashes, return_index=True)[1][:_MAX_LEAK_ROWS]
    inputs = data.inputs.iloc[rows]
    leaks = {}
    with collect_notes() as notes:
        for target, values in data.targets.iloc[rows].items():
            has_value = values.notna()
            leaks[str(target)] = _find_determining_columns(
                inputs[has_value], values[has_value], data.task
            )
            for column in leaks[str(target)]:
                log_warning(
                    "leaking_column",
                    "{column!r} alone nearly determines {target!r}. If it is not known at "
                    "prediction time, exclude it with {@drop}.",
                    column=column,
                    target=target,
                )
    return LeakResult(leaks, tuple(notes))


def _build_data(
    X: Any, y: Any, task: Task, times: Any = None, groups: Any = None, sample_weight: Any = None
) -> TrainingData:
    """Convert the arguments to pandas, aligned by position, and drop the rows of zero weight."""
    inputs = to_pandas(X).reset_index(drop=True)
    targets = to_pandas(y) if hasattr(y, "columns") else pd.DataFrame(y)
    times = None if times is None else pd.Series(times).reset_index(drop=True)
    if len(targets) != len(inputs) or (times is not None and len(times) != len(inputs)):
        raise InputError("length_mismatch", "X, y and times must have the same number of rows.")
    if groups is not None:
        groups = get_group_labels(groups, InputTable.from_data(inputs)).reset_index(drop=True)
    data = TrainingData(inputs, targets.reset_index(drop=True), task, times, groups)
    if sample_weight is None:
        return data
    weight = read_sample_weight(sample_weight, len(inputs))
    data = replace(data, weight=pd.Series(weight)).select_rows(weight > 0)
    return replace(data, times=None if times is None else times[weight > 0])


def _split_rows(data: TrainingData, row_hashes: Array) -> _HoldoutSplit | None:
    if data.groups is not None:
        hashes = read_groups(data.groups, InputTable.from_data(data.inputs))
        return _split_groups(hashes, data.groups.name, data.times)
    if data.times is not None:
        return _split_times(data.times)
    distinct = np.unique(row_hashes)
    if len(distinct) < _MIN_DISTINCT_ROWS:
        return None
    is_test = row_hashes < distinct[len(distinct) // _HOLDOUT_DIVISOR]
    return _HoldoutSplit(~is_test, is_test, "whose inputs are not among the training rows")


def _split_times(times: pd.Series) -> _HoldoutSplit:
    is_test = _select_latest(times)
    is_train = ~is_test & times.notna().to_numpy()  # an unknown time could be later
    selection = f"the latest by {times.name!r}, from {times[is_test].min()}"
    return _HoldoutSplit(is_train, is_test, selection)


def _split_groups(hashes: Array, name: Any, times: pd.Series | None) -> _HoldoutSplit | None:
    """Hold out a fifth of the groups. With `times`, test only their latest rows."""
    everything = np.ones(len(hashes), bool)
    by_time = _HoldoutSplit(everything, everything, "") if times is None else _split_times(times)
    distinct, sizes = np.unique(hashes[by_time.is_test], return_counts=True)
    n_held_out = max(len(distinct) // _HOLDOUT_DIVISOR, 1)
    # A group with most of the rows would leave a model that is unlike the one fitted on all rows.
    held_out = distinct[np.argsort(sizes > len(hashes) / 2, kind="stable")[:n_held_out]]
    is_held_out = np.isin(hashes, held_out)
    is_train = by_time.is_train & ~is_held_out
    if len(np.unique(hashes[is_train])) < 2:
        return None
    selection = f"in {format_count(n_held_out, 'new group')}" + (f" of {name!r}" if name else "")
    selection += f", and {by_time.selection}" if by_time.selection else ""
    return _HoldoutSplit(is_train, by_time.is_test & is_held_out, selection)


def _score_split(model: Any, data: TrainingData, split: _HoldoutSplit) -> HoldoutResult:
    train, test = data.select_rows(split.is_train), data.select_rows(split.is_test)
    weight, train_weight = (
        None if d.weight is None else d.weight.to_numpy() for d in (test, train)
    )
    with show_progress_bar("Hold-out fit"):
        fitted = train.fit_model(clone(model))
        return HoldoutResult.from_model(
            fitted, test.inputs, test.y, train.y, weight=weight, train_weight=train_weight
        )


def _select_latest(times: pd.Series) -> Array:
    """Return a mask of the latest rows. Rows with equal times stay in one split."""
    ordered = times.dropna().sort_values()
    cutoff = ordered.iloc[-max(len(ordered) // _HOLDOUT_DIVISOR, 1) - 1]
    is_later = times >= cutoff if cutoff == ordered.iloc[-1] else times > cutoff
    return np.asarray(is_later.fillna(False), bool)


def _find_determining_columns(inputs: pd.DataFrame, target: pd.Series, task: Task) -> list[str]:
    if len(target) < _MIN_LEAK_ROWS or target.nunique() < 2:
        return []
    is_regression = task == "regression"
    values = target.rank().to_numpy() if is_regression else pd.factorize(target)[0]
    compute_agreement = _compute_rank_agreement if is_regression else _compute_class_agreement
    names = []
    for name, column in inputs.items():
        # Text is grouped but not sorted, as a model does not see alphabetical order.
        is_ordered = is_numeric_dtype(column) or is_datetime64_any_dtype(column)
        order = np.argsort(pd.factorize(column, sort=is_ordered)[0], kind="stable")
        if compute_agreement(values[order]) >= _LEAK_THRESHOLD:
            names.append(str(name))
    return names


def _compute_class_agreement(codes: Array) -> float:
    fractions = np.bincount(codes) / len(codes)
    min_changes = len(fractions) - 1  # even a perfect order changes class this many times
    changes = np.count_nonzero(np.diff(codes)) - min_changes
    expected = len(codes) * (1 - fractions @ fractions) - min_changes
    return float(1 - changes / expected) if expected >= _MIN_EXPECTED_CLASS_CHANGES else 0.0


def _compute_rank_agreement(ranks: Array) -> float:
    return float(1 - np.mean(np.diff(ranks) ** 2) / (2 * ranks.var()))
