"""Evaluation protocol for public tabular datasets: loading, folds, scores and ratios to a peer.

This module imports no peer, so it also runs in the development environment:

    scores = score_datasets({"classification": RVFLClassifier()}, load_datasets(data_directory))
    compute_ratios(scores, read_peer_scores(data_directory)["catboost"]).sort_values("error")

A frame of scores has one row per dataset and the columns `task`, `error`, `log_loss` and
`fit_seconds`.
"""

import time
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import KFold, StratifiedKFold

TASKS = ("classification", "regression")
MAX_ROWS = 20_000
SINGLE_FOLD_ABOVE_ROWS = 3_000
MIN_PROBABILITY = 1e-6
# Added to both errors of a ratio, so that errors near zero cannot dominate the mean.
RATIO_OFFSET = 0.005


@dataclass(frozen=True)
class TableDataset:
    name: str
    task: str
    X: pd.DataFrame
    y: np.ndarray


@dataclass(frozen=True)
class Fold:
    X_train: pd.DataFrame
    y_train: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray


@dataclass(frozen=True)
class Score:
    error: float  # 1 - accuracy, or the normalised RMSE
    log_loss: float  # NaN for regression
    fit_seconds: float


def load_datasets(
    data_directory: Path | str, tasks: Iterable[str] = TASKS, names: Collection[str] | None = None
) -> list[TableDataset]:
    """Read the datasets in `data_directory/tabular/<task>/`, or only those in `names`."""
    directory = Path(data_directory) / "tabular"
    datasets = [
        _read_dataset(path, task)
        for task in tasks
        for path in sorted((directory / task).glob("*.parquet"))
        if names is None or path.stem in names
    ]
    if not datasets:
        raise FileNotFoundError(f"No dataset matches {directory}/<task>/<name>.parquet.")
    return datasets


def _read_dataset(path: Path, task: str) -> TableDataset:
    frame = pd.read_parquet(path)
    if len(frame) > MAX_ROWS:
        frame = frame.sample(MAX_ROWS, random_state=0)
    return TableDataset(path.stem, task, frame.drop(columns="target"), frame["target"].to_numpy())


def iter_folds(dataset: TableDataset) -> Iterator[Fold]:
    """Yield four shuffled folds, stratified for classification; one for a large dataset."""
    X = dataset.X
    y = dataset.y
    splitter = StratifiedKFold if dataset.task == "classification" else KFold
    with warnings.catch_warnings():
        # Some datasets have classes with only two rows. They are kept.
        warnings.filterwarnings("ignore", "The least populated class")
        splits = list(splitter(4, shuffle=True, random_state=0).split(X, y))
    for train, test in splits[:1] if len(y) > SINGLE_FOLD_ABOVE_ROWS else splits:
        yield Fold(X.iloc[train], y[train], X.iloc[test], y[test])


def compute_normalised_rmse(actual: np.ndarray, predicted: np.ndarray, target_std: float) -> float:
    """Return RMSE / `target_std`, which is about 1 for a constant prediction."""
    return float(np.sqrt(np.mean((actual - np.ravel(predicted)) ** 2)) / target_std)


def compute_log_loss(actual: np.ndarray, probabilities: np.ndarray, classes: np.ndarray) -> float:
    """Return the log loss. A label that is not in `classes` gets `MIN_PROBABILITY`."""
    true_class_probability = np.sum(probabilities, axis=1, where=actual[:, None] == classes)
    return float(-np.log(np.maximum(true_class_probability, MIN_PROBABILITY)).mean())


def score_fold(model: BaseEstimator, dataset: TableDataset, fold: Fold) -> Score:
    """Fit a clone of `model` and score it on the fold's test rows."""
    model = clone(model)
    start = time.perf_counter()
    model.fit(fold.X_train, fold.y_train)
    fit_seconds = time.perf_counter() - start
    predicted = np.ravel(model.predict(fold.X_test))
    if dataset.task == "regression":
        error = compute_normalised_rmse(fold.y_test, predicted, dataset.y.std(ddof=1))
        return Score(error, np.nan, fit_seconds)
    log_loss = compute_log_loss(fold.y_test, model.predict_proba(fold.X_test), model.classes_)
    return Score(float(np.mean(predicted != fold.y_test)), log_loss, fit_seconds)


def score_dataset(model: BaseEstimator, dataset: TableDataset) -> Score:
    """Return the mean of each score over the dataset's folds."""
    scores = pd.DataFrame(score_fold(model, dataset, fold) for fold in iter_folds(dataset))
    return Score(**scores.mean())


def score_datasets(
    models: Mapping[str, BaseEstimator], datasets: Iterable[TableDataset]
) -> pd.DataFrame:
    """Return a frame of scores. `models` maps tasks to models; other tasks are skipped."""
    rows = [
        {"dataset": dataset.name, "task": dataset.task}
        | asdict(score_dataset(models[dataset.task], dataset))
        for dataset in datasets
        if dataset.task in models
    ]
    return pd.DataFrame(rows).set_index("dataset")


def read_peer_scores(data_directory: Path | str) -> dict[str, pd.DataFrame]:
    """Read each peer's recorded scores from `reference/`, a sibling of `data_directory`."""
    path = Path(data_directory).resolve().parent / "reference" / "peers-tables.csv"
    scores = pd.read_csv(path, index_col="set").rename(columns={"fit_s": "fit_seconds"})
    return {peer: rows.drop(columns="model") for peer, rows in scores.groupby("model")}


def compute_ratios(scores: pd.DataFrame, baseline: pd.DataFrame) -> pd.DataFrame:
    """Return each dataset's `error` and `log_loss` relative to `baseline`, and its `speedup`."""
    baseline = baseline.loc[scores.index]
    losses = ["error", "log_loss"]
    ratios = (scores[losses] + RATIO_OFFSET) / (baseline[losses] + RATIO_OFFSET)
    return ratios.assign(speedup=baseline["fit_seconds"] / scores["fit_seconds"])


def compute_mean_ratios(scores: pd.DataFrame, baseline: pd.DataFrame) -> pd.Series:
    """Return the geometric mean over datasets of each column of `compute_ratios`."""
    return np.exp(np.log(compute_ratios(scores, baseline)).mean())


def compute_mean_error(scores: pd.DataFrame, task: str) -> float:
    """Return the arithmetic mean error over the datasets of one task."""
    return float(scores.loc[scores["task"] == task, "error"].mean())
