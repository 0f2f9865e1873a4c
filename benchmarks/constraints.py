"""Compare `monotonic=` with LightGBM, and a fit with missing targets with separate fits.

Usage: python -m benchmarks.constraints [TABLE.parquet ...]. A table's last column is its target.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import expit
from sklearn.metrics import log_loss, root_mean_squared_error

from ulmus import UlmusClassifier, UlmusRegressor

type Case = tuple[str, pd.DataFrame, Any, dict[int, int]]

_SEED = 1
_MAX_ROWS = 6000  # half of them train


def generate_cases() -> Iterator[Case]:
    """Yield targets that are monotonic in the constrained columns, which interact with others."""
    rng = np.random.default_rng(_SEED)
    X = pd.DataFrame(rng.uniform(-1, 1, (_MAX_ROWS, 8)))
    x, noise = X.to_numpy().T, rng.normal(0, 0.3, _MAX_ROWS)
    yield "varying elasticity", X, np.exp(-x[0] * (1 + 0.8 * np.sin(3 * x[1]))) + noise, {0: -1}
    yield "rules", X, 2 * (x[0] > 0.2) * (x[1] > 0) + (x[2] > 0) * (x[3] > 0) + noise, {0: 1}
    y = np.tanh(2 * (x[0] + x[1] - x[2])) + np.maximum(x[3], x[4]) + noise
    yield "five constraints", X, y, {0: 1, 1: 1, 2: -1, 3: 1, 4: 1}
    y = rng.logistic(size=_MAX_ROWS) < 3 * x[0] * (x[1] > 0) + 2 * x[2] * x[3]
    yield "binary", X, y, {0: 1}


def read_case(path: Path) -> Case:
    """Constrain the two columns with the largest rank correlation on the training rows."""
    frame = pd.read_parquet(path)
    frame = frame.sample(min(len(frame), _MAX_ROWS), random_state=_SEED)
    X, y = frame.iloc[:, :-1].select_dtypes("number"), frame.iloc[:, -1]
    X = X.set_axis(range(X.shape[1]), axis=1)
    y = y == y.iloc[0] if y.nunique() == 2 else y
    correlations = X[: len(X) // 2].corrwith(y.astype(float), method="spearman").fillna(0)
    signs = {j: int(np.sign(correlations[j])) for j in correlations.abs().nlargest(2).index}
    return path.stem, X, y.to_numpy(), signs


def compare_monotonic(name: str, X: pd.DataFrame, y: Any, signs: dict[int, int]) -> None:
    """Print the ratio of the test errors, and the CPU time of Ulmus's fit."""
    n, is_binary = len(X) // 2, y.dtype == bool
    model = (UlmusClassifier if is_binary else UlmusRegressor)(monotonic=signs)
    constraints = [signs.get(j, 0) for j in X]
    peer = (LGBMClassifier if is_binary else LGBMRegressor)(monotone_constraints=constraints)
    start = time.process_time()
    model.fit(X[:n], y[:n])
    seconds = time.process_time() - start
    peer.set_params(verbose=-1).fit(X[:n], y[:n])
    if is_binary:
        errors = [log_loss(y[n:], each.predict_proba(X[n:])) for each in (model, peer)]
    else:
        errors = [root_mean_squared_error(y[n:], each.predict(X[n:])) for each in (model, peer)]
    print(f"{name}: {errors[0] / errors[1]:.2f}, {seconds:.1f} s", flush=True)


def compare_missing_targets() -> None:
    """Print each target's RMSE relative to a separate fit. The first column decides who has it."""
    rng = np.random.default_rng(_SEED)
    X = rng.uniform(-1, 1, (_MAX_ROWS // 2, 10))
    x, n = X.T, len(X) // 2
    common = np.sin(2 * (x[0] + x[1])) + x[2] * x[3]
    cases = {
        "related": [common, common**2 + x[4], np.exp(common)],
        "unrelated": [common, (x[4] > 0) * (x[5] > 0.3), np.abs(x[6] - x[7]) + x[8] * x[9]],
    }
    for name, means in cases.items():
        y = np.column_stack([mean + rng.normal(0, 0.15 * mean.std(), len(X)) for mean in means])
        masks = rng.random((3, n)) < expit(np.outer([3, -3, 0], x[0, :n]))
        joint = UlmusRegressor().fit(X[:n], np.where(masks.T, y[:n], np.nan)).predict(X[n:])
        fits = [UlmusRegressor().fit(X[:n][rows], y[:n][rows, j]) for j, rows in enumerate(masks)]
        separate = np.column_stack([each.predict(X[n:]) for each in fits])
        errors = [np.linalg.norm(each - y[n:], axis=0) for each in (joint, separate)]
        print(f"{name}: {np.round(errors[0] / errors[1], 2)}", flush=True)


if __name__ == "__main__":
    for case in (*generate_cases(), *(read_case(Path(path)) for path in sys.argv[1:])):
        compare_monotonic(*case)
    compare_missing_targets()
