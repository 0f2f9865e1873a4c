"""Compare validation results with those on new groups: `python -m benchmarks.groups`."""

import numpy as np
import pandas as pd

from ulmus import UlmusClassifier, UlmusRegressor
from ulmus.tabular.column_checks import suppress_recoding_warning

_N_TEST_PATIENTS = 2000
# The number of rows of each patient, and the number of data sets to average over.
_CASES = {
    "5 of 30 rows": ([30] * 5, 20),
    "20 of 10 rows": ([10] * 20, 10),
    "100 of 5 rows": ([5] * 100, 4),
    "5,000 of 2 rows": ([2] * 5000, 1),
    "40 of 4 rows, 1 of 400": ([4] * 40 + [400], 5),
}


def generate_patients(sizes: list[int], seed: int) -> tuple[pd.DataFrame, pd.Series]:
    """Return X and y. Each patient has a random effect, and three measurements that identify it."""
    rng = np.random.default_rng(seed)
    patients = np.repeat(np.arange(len(sizes)), sizes)
    X = pd.DataFrame(rng.normal(size=(len(sizes), 3))[patients], columns=["a", "b", "c"])
    X["dose"] = rng.normal(size=len(X))
    X["patient"] = [f"p{seed}-{index}" for index in patients]
    noise = rng.normal(size=len(sizes))[patients] + 0.3 * rng.normal(size=len(X))
    return X, 0.5 * X["a"] + 0.7 * np.sin(1.5 * X["dose"]) + noise


def measure_fit(sizes: list[int], seed: int, groups: str | None) -> dict[str, float | None]:
    X, y = generate_patients(sizes, 2 * seed)
    X_test, y_test = generate_patients([1] * _N_TEST_PATIENTS, 2 * seed + 1)
    regressor = UlmusRegressor(effort=1).fit(X, y, groups=groups)
    classifier = UlmusClassifier(effort=1).fit(X, y > 0, groups=groups)
    return {
        "validation_r2": regressor.diagnostics_.loo_score,
        "test_r2": regressor.score(X_test, y_test),
        "coverage": y_test.between(*regressor.predict_interval(X_test, 90).T).mean(),
        "confidence": classifier.predict_proba(X_test).max(axis=1).mean(),
        "accuracy": classifier.score(X_test, y_test > 0),
    }


def main() -> None:
    means = {}
    for name, (sizes, n_seeds) in _CASES.items():
        for groups in (None, "patient"):
            with suppress_recoding_warning():
                results = pd.DataFrame(measure_fit(sizes, seed, groups) for seed in range(n_seeds))
            means[name, "with groups" if groups else "without"] = results.mean()
    print(pd.DataFrame(means).T.round(2).to_string())


if __name__ == "__main__":
    main()
