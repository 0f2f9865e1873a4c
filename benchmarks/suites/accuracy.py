"""Error and fit time of the tabular models and of tree ensembles on public datasets."""

import time
from collections.abc import Iterator

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from matplotlib.figure import Figure
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from benchmarks import table_datasets
from benchmarks.measurement import Job, time_call
from benchmarks.reporting import DOCS_DIRECTORY, Row, format_number, format_table
from benchmarks.suites import SuiteOptions
from benchmarks.table_datasets import SINGLE_FOLD_ABOVE_ROWS, Fold, TableDataset
from ulmus import RVFLClassifier, RVFLRegressor, UlmusClassifier, UlmusRegressor

PAGE = "benchmarks-tables.md"
NEEDS_DATA = True
PACKAGES = ("catboost", "lightgbm")

PLOT_FILENAME = "accuracy-against-time.svg"
MODELS = {  # (classifier, regressor)
    "Ulmus": (UlmusClassifier(), UlmusRegressor()),
    "Ulmus, effort 2": (UlmusClassifier(effort=2), UlmusRegressor(effort=2)),
    "Ulmus, effort 1": (UlmusClassifier(effort=1), UlmusRegressor(effort=1)),
    "RVFL": (RVFLClassifier(), RVFLRegressor()),
}
PEERS = {"CatBoost": "catboost", "LightGBM": "lightgbm", "Random forest": "random_forest"}
QUICK_MAX_ROWS = 220
PEER_THREADS = 2
PAUSE_SECONDS = 0.15  # lets the previous library's threads stop spinning


def run_suite(options: SuiteOptions) -> Iterator[str]:
    peer_scores = table_datasets.read_peer_scores(options.data_directory)
    datasets = table_datasets.load_datasets(options.data_directory)
    if options.quick:
        datasets = [dataset for dataset in datasets if len(dataset.y) <= QUICK_MAX_ROWS]
    _warm_up(datasets[0])
    measured = pd.concat([_score_models(dataset, peer_scores) for dataset in datasets])
    scores = {
        name: rows.set_index("dataset") for name, rows in measured.groupby(level=0, sort=False)
    }
    yield report_summary(
        scores, [dataset.name for dataset in datasets if len(dataset.y) > SINGLE_FOLD_ABOVE_ROWS]
    )
    if not options.quick:
        plot_error_against_time(scores).savefig(
            DOCS_DIRECTORY / PLOT_FILENAME, metadata={"Date": None}
        )
        yield f"![Error ratio against fit time, for Ulmus and tree ensembles]({PLOT_FILENAME})"
    yield report_errors_by_dataset(datasets, scores)


def _warm_up(dataset: TableDataset) -> None:
    """Load the JIT-compiled code for both float32 and float64."""
    UlmusClassifier().fit(dataset.X[:200], dataset.y[:200])
    X = np.random.default_rng(0).normal(size=(2100, 2))
    UlmusRegressor(effort=2).fit(X, np.sign(X[:, 0]))


def make_peer_fit_jobs(fold: Fold, *, is_classification: bool) -> dict[str, Job]:
    """Return each peer's fit with default parameters. Input conversion is not part of the job."""
    X = fold.X_train.set_axis([f"x{j}" for j in range(fold.X_train.shape[1])], axis=1)
    y = fold.y_train
    text_columns = [name for name in X if not pd.api.types.is_numeric_dtype(X[name])]
    X_strings = X.assign(
        **{name: X[name].astype(object).fillna("").astype(str) for name in text_columns}
    )
    X_categories = X_strings.astype(dict.fromkeys(text_columns, "category"))
    X_codes = X_categories.assign(**{name: X_categories[name].cat.codes for name in text_columns})
    catboost = (CatBoostClassifier if is_classification else CatBoostRegressor)(
        thread_count=PEER_THREADS, verbose=0, allow_writing_files=False, cat_features=text_columns
    )
    if is_classification and len(set(y)) > 2 and len(text_columns) > 20:
        catboost.set_params(one_hot_max_size=64)  # The default takes minutes on such data.
    lightgbm = (LGBMClassifier if is_classification else LGBMRegressor)(
        n_jobs=PEER_THREADS, verbose=-1
    )
    forest = (RandomForestClassifier if is_classification else RandomForestRegressor)(
        n_jobs=PEER_THREADS
    )
    return {
        "CatBoost": lambda: catboost.fit(X_strings, y),
        "LightGBM": lambda: lightgbm.fit(X_categories, y),
        "Random forest": lambda: forest.fit(X_codes, y),
    }


def _score_models(dataset: TableDataset, peer_scores: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Return one row per model. The peers' errors are recorded; their times are measured."""
    is_classification = dataset.task == "classification"
    rows = {}
    for name, (classifier, regressor) in MODELS.items():
        time.sleep(PAUSE_SECONDS)
        rows[name] = vars(
            table_datasets.score_dataset(classifier if is_classification else regressor, dataset)
        )
    first_fold = next(table_datasets.iter_folds(dataset))
    for name, job in make_peer_fit_jobs(first_fold, is_classification=is_classification).items():
        time.sleep(PAUSE_SECONDS)
        rows[name] = {
            **peer_scores[PEERS[name]].loc[dataset.name],
            "fit_seconds": time_call(job).seconds,
        }
    return pd.DataFrame.from_dict(rows, orient="index").assign(
        dataset=dataset.name, task=dataset.task
    )


def report_summary(scores: dict[str, pd.DataFrame], large_datasets: list[str]) -> str:
    catboost = scores["CatBoost"]
    rows = [
        {"Model": name, **_format_summary(model_scores, catboost, large_datasets)}
        for name, model_scores in scores.items()
    ]
    counts = " and ".join(f"{n} {task}" for task, n in catboost["task"].value_counts().items())
    return format_table(f"Over {counts} datasets; ratios are relative to CatBoost", rows)


def _format_summary(scores: pd.DataFrame, baseline: pd.DataFrame, large_datasets: list[str]) -> Row:
    ratios = table_datasets.compute_mean_ratios(scores, baseline)
    accuracy = 1 - table_datasets.compute_mean_error(scores, "classification")
    return {
        "Mean accuracy": f"{100 * accuracy:.2f} %",
        "Mean regression error": f"{table_datasets.compute_mean_error(scores, 'regression'):.3f}",
        "Error ratio": f"{ratios['error']:.3f}",
        "Log loss ratio": f"{ratios['log_loss']:.3f}",
        "Speed-up": format_number(ratios["speedup"]),
        "Speed-up above 3,000 rows": format_number(
            table_datasets.compute_mean_ratios(scores.loc[large_datasets], baseline)["speedup"]
        ),
    }


def plot_error_against_time(scores: dict[str, pd.DataFrame]) -> Figure:
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, model_scores in scores.items():
        seconds = np.exp(np.log(model_scores["fit_seconds"]).mean())
        error = table_datasets.compute_mean_ratios(model_scores, scores["CatBoost"])["error"]
        colour = "#6b7280" if name in PEERS else "#15803d"
        axes.plot(seconds, error, "o", color=colour, markersize=9 if name == "Ulmus" else 6)
        axes.annotate(name, (seconds, error), (8, -3), textcoords="offset points", color=colour)
    axes.axhline(1, color="#d1d5db", linewidth=1, zorder=0)
    axes.set(xscale="log", xlabel="Seconds to fit (geometric mean)", ylabel="Error, CatBoost = 1")
    axes.set_title("Lower and further left is better", loc="left", fontsize=10)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(x=0.18, y=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def report_errors_by_dataset(datasets: list[TableDataset], scores: dict[str, pd.DataFrame]) -> str:
    ratios = table_datasets.compute_ratios(scores["Ulmus"], scores["CatBoost"])
    rows = [
        {
            "Dataset": dataset.name,
            "Task": dataset.task,
            "Rows": f"{len(dataset.y):,}",
            **{name: f"{scores[name].at[dataset.name, 'error']:.3f}" for name in ("Ulmus", *PEERS)},
            "Ratio to CatBoost": f"{ratios.at[dataset.name, 'error']:.2f}",
            "Speed-up": format_number(ratios.at[dataset.name, "speedup"]),
        }
        for dataset in datasets
    ]
    return format_table("Error on each dataset", rows, label_columns=2)
