import numpy as np
import pandas as pd
import pytest

from benchmarks import cawi_study
from benchmarks.suites import cawi
from benchmarks.table_datasets import TableDataset
from ulmus import CAWI


def make_dataset(task, n_rows=80):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (n_rows, 2))
    y = X[:, 0] ** 2 + X[:, 1] + 0.1 * rng.normal(size=n_rows)
    if task == "classification":
        y = np.where(y > 1, "high", "low")
    return TableDataset("curve", task, pd.DataFrame(np.column_stack([X, X.sum(axis=1) ** 3])), y)


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("network", cawi_study.NETWORKS)
def test_run_grid_matches_fitted_estimators(network, task, monkeypatch):
    monkeypatch.setattr(cawi_study, "ALPHAS", np.array([1e-3, 3.0]))
    config = cawi_study.StudyConfig(1, widths=(9,), nodes=("sigmoid:paper",))
    result = cawi_study.run_grid([make_dataset(task)], config, [network], ["gaussian"]).iloc[0]
    split = cawi_study.Split(make_dataset(task), 0, config.rows)
    parameters = cawi_study.make_layer_parameters(network, 9, "sigmoid:paper") | {
        "weights": CAWI("gaussian")
    }
    fits = [
        split.make_estimator(network, alpha=alpha, **parameters).fit(*split.train)
        for alpha in (1e-3, 3.0)
    ]
    errors = [split.compute_error(fit.predict(split.test[0])) for fit in fits]
    assert result["best_error"] == pytest.approx(min(errors))
    assert result["error"] == pytest.approx(
        errors[np.argmax([fit.diagnostics_.loo_score for fit in fits])]
    )
    assert result["condition"] == pytest.approx(fits[0].diagnostics_.condition_number)


def test_compute_selected_errors_selects_by_loo_not_test_error():
    results = {
        "dataset": "a",
        "seed": 0,
        "distribution": "uniform",
        "loo": [1, 2],
        "error": [0.4, 0.1],
    }
    assert cawi.compute_selected_errors(pd.DataFrame(results)).at["a", "uniform"] == 0.4
