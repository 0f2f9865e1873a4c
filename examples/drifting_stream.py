"""Classify a stream with concept drift, using a forgetting factor.

    python examples/drifting_stream.py

Each batch is predicted before the model is updated with it, so every score is on unseen rows.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ulmus import RVFLClassifier

N_BATCHES = 60
BATCH_ROWS = 200
N_HIDDEN = 64
FORGETTING_FACTORS = (1, 0.9, 0.6)


def generate_batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches (X, y) whose decision boundary is a parabola.

    The boundary is fixed for the first quarter of the batches, then rotates by 180 degrees.
    """
    rng = np.random.default_rng(0)
    for angle in np.interp(range(N_BATCHES), [N_BATCHES / 4, N_BATCHES], [0, np.pi]):
        X = rng.normal(size=(BATCH_ROWS, 4))
        along = X[:, 0] * np.cos(angle) + X[:, 1] * np.sin(angle)
        across = X[:, 1] * np.cos(angle) - X[:, 0] * np.sin(angle)
        margin = along + 0.5 * (across**2 - 1) + rng.normal(0, 0.1, BATCH_ROWS)
        yield X, np.where(margin > 0, "normal", "faulty")


def compute_accuracies() -> pd.DataFrame:
    """Return one row per batch after the first, and one column per update strategy."""
    batches = generate_batches()
    first_batch = next(batches)
    static_model = RVFLClassifier(N_HIDDEN).fit(*first_batch)
    online_models = {
        f"forgetting={factor}": RVFLClassifier(N_HIDDEN, forgetting=factor).fit(*first_batch)
        for factor in FORGETTING_FACTORS
    }
    rows = []
    for X, y in batches:
        scores = {name: model.score(X, y) for name, model in online_models.items()}
        rows.append({"never updated": static_model.score(X, y), **scores})
        for model in online_models.values():
            model.partial_fit(X, y)
    return pd.DataFrame(rows, range(1, N_BATCHES))


def main() -> None:
    scores = compute_accuracies()
    quarters = np.array(["steady", "drift begins", "drift continues", "drift ends"])
    means = scores.groupby(quarters[4 * scores.index // N_BATCHES], sort=False).mean()
    print(means.to_string(float_format="{:.1%}".format))


if __name__ == "__main__":
    main()
