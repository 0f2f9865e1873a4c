"""Score the self-tuning models on six large and text tables, beside the peers' recorded errors.

    python -m benchmarks.large_tables DATA_DIRECTORY [NAME ...]

It reads `DATA_DIRECTORY/tabular/large/*.parquet`, and `reference/peers-large-tables.csv` from a
sibling of that directory. A random quarter of the rows of each table is its test set.
"""

import argparse
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks.table_datasets import Fold, Score, TableDataset, score_fold
from ulmus import UlmusClassifier, UlmusRegressor

PEERS = ["catboost", "lightgbm", "skrub"]


def score_table(path: Path, task: str) -> Score:
    frame = pd.read_parquet(path)
    dataset = TableDataset(
        path.stem, task, frame.drop(columns="target"), frame["target"].to_numpy()
    )
    X_train, X_test, y_train, y_test = train_test_split(
        dataset.X, dataset.y, test_size=0.25, random_state=0
    )
    model = UlmusRegressor() if task == "regression" else UlmusClassifier()
    return score_fold(model, dataset, Fold(X_train, y_train, X_test, y_test))


def compare_with_peers(data_directory: Path, names: list[str]) -> pd.DataFrame:
    """Return a row for each table: our score, each peer's error, and the ratio to the best."""
    recorded = pd.read_csv(data_directory.resolve().parent / "reference" / "peers-large-tables.csv")
    tasks = recorded.groupby("set")["task"].first()
    directory = data_directory / "tabular" / "large"
    scores = {
        name: asdict(score_table(directory / f"{name}.parquet", tasks[name]))
        for name in names or tasks.index
    }
    peers = recorded.pivot_table("error", "set", "model")[PEERS]
    results = pd.DataFrame(scores).T.join(peers)
    return results.assign(ratio=results["error"] / results[PEERS].min(axis=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("names", nargs="*", help="The tables to score. The default is all.")
    arguments = parser.parse_args()
    results = compare_with_peers(arguments.data_directory, arguments.names)
    print(results.round(4).to_string())
    print(f"Geometric mean of the ratios: {np.exp(np.log(results['ratio']).mean()):.3f}")


if __name__ == "__main__":
    main()
