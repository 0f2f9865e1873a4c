"""The accuracy and speed of `explain`, for `docs/explanations.md`.

python -m benchmarks.explanations accuracy
python -m benchmarks.explanations speed DATA_DIRECTORY [NAME ...]
"""

import argparse
import copy
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator
from threadpoolctl import threadpool_limits

from benchmarks.reporting import format_duration, format_table
from benchmarks.table_datasets import TableDataset, load_datasets
from tests.tabular.explanation import reference
from ulmus import RVFLRegressor, UlmusClassifier, UlmusRegressor

N_TRAINING_ROWS = 3000
N_COMPARED_ROWS = 20
N_BACKGROUND_ROWS = 500
N_TIMED_ROWS = 1000
DATASETS = ("concrete", "california-housing", "spambase", "vehicle")

type Row = dict[str, str]


def generate_cases() -> Iterator[tuple[str, BaseEstimator, np.ndarray, np.ndarray]]:
    """Yield a name, a model, X and y."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (N_TRAINING_ROWS, 4))
    a, b, c, d = X.T
    noise = 0.1 * rng.normal(size=len(X))
    additive = 2 * a + np.sin(4 * b) + 2 * c**2
    products = a + 2 * a * b + np.sin(3 * b * c)
    yield "Additive", UlmusRegressor(), X, additive + noise
    yield "Additive and skewed", UlmusRegressor(), X, np.exp(3 * a) + b + np.sin(3 * c) + noise
    yield "Smooth interactions", UlmusRegressor(), X, products + noise
    yield "Smooth interactions, RVFL", RVFLRegressor(n_hidden=200), X, products + noise
    yield "Rules", UlmusRegressor(), X, 2 * (a > 0) * (b > 0.3) + a * c * (d > 0) + noise
    yield "Multiplicative", UlmusRegressor(), X, np.exp(0.7 * additive + noise)
    yield "Poisson loss", UlmusRegressor(loss="poisson"), X, rng.poisson(np.exp(0.7 * additive))
    yield "Two classes", UlmusClassifier(), X, 2 * additive + rng.logistic(size=len(X)) > 1
    yield "Three classes", UlmusClassifier(), X, np.digitize(a + 2 * b * c + 3 * noise, [-0.4, 0.4])
    Z = rng.normal(size=X.shape) @ (0.6 * np.eye(4) + 0.25)
    yield "Correlated columns", UlmusRegressor(), Z, Z[:, 0] * Z[:, 1] + np.abs(Z[:, 2]) + noise


def measure_accuracy(name: str, model: BaseEstimator, X: np.ndarray, y: np.ndarray) -> Row:
    predict = partial(reference.predict_quantity, model.fit(X, y))
    rows = X[:N_COMPARED_ROWS]
    expected = reference.compute_shapley_values(predict, rows, X[-N_BACKGROUND_ROWS:])
    explanation = model.explain(rows).to_numpy()
    actual = explanation[:, 1:]
    predictions = predict(X)
    return {
        "Target": name,
        "Correlation": f"{np.corrcoef(actual.ravel(), expected.ravel())[0, 1]:.3f}",
        "Relative error": f"{reference.compute_relative_error(actual, expected):.0%}",
        "Baseline error": f"{abs(explanation[0, 0] - predictions.mean()) / predictions.std():.1%}",
    }


def measure_cpu_seconds(job: Callable[[], object]) -> float:
    start = time.process_time()
    job()
    return time.process_time() - start


def time_ulmus(dataset: TableDataset) -> tuple[float, float]:
    """Return the seconds of a model's first call, which builds its background, and of a second."""
    model = UlmusRegressor() if dataset.task == "regression" else UlmusClassifier()
    model.fit(dataset.X, dataset.y)
    rows = dataset.X.sample(N_TIMED_ROWS, replace=True, random_state=0)
    copy.deepcopy(model).explain(rows[:1])  # loads the compiled code
    job = partial(model.explain, rows)
    return measure_cpu_seconds(job), measure_cpu_seconds(job)


def time_catboost(dataset: TableDataset) -> float:
    from catboost import CatBoostClassifier, CatBoostRegressor, Pool

    text_columns = dataset.X.select_dtypes(exclude="number").columns.tolist()
    X = dataset.X.astype(dict.fromkeys(text_columns, str)).fillna(dict.fromkeys(text_columns, ""))
    model_class = CatBoostRegressor if dataset.task == "regression" else CatBoostClassifier
    model = model_class(verbose=0, thread_count=1, allow_writing_files=False)
    model.fit(X, dataset.y, cat_features=text_columns)
    rows = Pool(X.sample(N_TIMED_ROWS, replace=True, random_state=0), cat_features=text_columns)
    return measure_cpu_seconds(
        partial(model.get_feature_importance, rows, "ShapValues", thread_count=1)
    )


def measure_speed(dataset: TableDataset) -> Row:
    first, second = time_ulmus(dataset)
    catboost = time_catboost(dataset)
    return {
        "Dataset": dataset.name,
        "Shape": "{:,} by {}".format(*dataset.X.shape),
        "First call": format_duration(first),
        "Later calls": format_duration(second),
        "CatBoost": format_duration(catboost),
        "Speed-up, first call": f"{catboost / first:.1f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("accuracy")
    speed = commands.add_parser("speed")
    speed.add_argument("data_directory")
    speed.add_argument("names", nargs="*", default=DATASETS)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        if arguments.command == "accuracy":
            rows = [measure_accuracy(*case) for case in generate_cases()]
        else:
            datasets = load_datasets(arguments.data_directory, names=arguments.names)
            rows = [measure_speed(dataset) for dataset in datasets]
    print(format_table(arguments.command.capitalize(), rows))


if __name__ == "__main__":
    main()
