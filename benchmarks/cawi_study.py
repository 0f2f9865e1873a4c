"""Protocol of the CAWI study: each weight distribution searches the same grid on the same rows.

`run_grid` returns one row per dataset, seed, network, distribution and layer configuration. It
has the test error at the alpha selected by leave-one-out (`error`) and at the alpha selected by
test error (`best_error`).
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy.special import entr

import ulmus
from benchmarks.table_datasets import TableDataset, compute_normalised_rmse
from ulmus.blocks import hash_rows
from ulmus.copulas import FAMILIES
from ulmus.features.layers import get_node_layers
from ulmus.ridge import Readout, TrainingBlock, eigendecompose_moments
from ulmus.tabular.evaluation import clip_errors

NETWORKS = ("RVFL", "ELM", "DeepRVFL", "BLS")
COPULAS = tuple(FAMILIES)
DISTRIBUTIONS = ("uniform", "normal", *COPULAS)
# Four more draws give uniform weights as many attempts as the five copulas have together.
UNIFORM_REDRAWS = tuple(f"uniform {i}" for i in range(2, 6))
AUTO_CONFIGS = tuple(product(("RVFL", "ELM"), (23, 1024)))  # (network, width)
ALPHAS = 10.0 ** np.arange(-6, 7)
LAYER_COLUMNS = ["width", "nodes"]


@dataclass(frozen=True)
class StudyConfig:
    seeds: int = 3
    rows: int = 1000  # maximum number of training rows, and of test rows
    widths: tuple[int, ...] = (3, 23, 83, 203)
    nodes: tuple[str, ...] = ("relu:auto", "sigmoid:paper")  # "activation:scaling"


class CachedCAWI(ulmus.CAWI):
    """A CAWI that reuses its fit for all layers with the same inputs."""

    cache: ClassVar[dict] = {}

    def fit(self, X, y=None, sample_weight=None):
        key = self.family, hash_rows(X).tobytes()
        if key not in self.cache:
            self.cache[key] = super().fit(X, y, sample_weight)
        return self.cache[key]


class Split:
    """A 75/25 % train/test split of a dataset, with at most `max_rows` rows on each side."""

    def __init__(self, dataset: TableDataset, seed: int, max_rows: int) -> None:
        order = np.random.default_rng(seed).permutation(len(dataset.y))
        n_train = min(len(order) * 3 // 4, max_rows)
        train = order[:n_train]
        test = order[n_train : n_train + max_rows]
        self.dataset = dataset
        self.seed = seed
        self.train, self.test = (
            (dataset.X.iloc[indices], dataset.y[indices]) for indices in (train, test)
        )
        self.data = self.make_estimator("RVFL")._build_dataset(*self.train, None)
        self.test_inputs = self.data.encoder(
            self.data.schema.parse_table(self.test[0], ""), slice(None)
        )
        self.target_std = dataset.y.std(ddof=1) if dataset.task == "regression" else None
        CachedCAWI.cache.clear()

    @property
    def labels(self) -> dict:
        kind = "regression"
        if self.dataset.task == "classification":
            kind = "binary" if len(pd.unique(self.dataset.y)) == 2 else "multiclass"
        return {"dataset": self.dataset.name, "kind": kind, "seed": self.seed}

    @property
    def dependence(self) -> float:
        """The mean absolute rank correlation of two encoded inputs."""
        correlation = np.abs(np.corrcoef(pd.DataFrame(self.data.inputs).rank().T))
        return float(correlation[~np.eye(len(correlation), dtype=bool)].mean())

    def make_estimator(self, network: str, **parameters):
        task = "Classifier" if self.dataset.task == "classification" else "Regressor"
        return getattr(ulmus, network + task)(random_state=self.seed, **parameters)

    def compute_error(self, predicted: np.ndarray) -> float:
        if self.dataset.task == "classification":
            return float(np.mean(predicted != self.test[1]))
        return compute_normalised_rmse(self.test[1], predicted, self.target_std)

    def evaluate_features(self, features) -> dict:
        """Compute the errors at every alpha, and the conditioning, from one factorisation."""
        data = self.data
        cases = self.data.unique_rows
        is_wide = self.data.is_wide(features)
        rows = TrainingBlock(
            features(data.inputs), data.aggregate_targets(cases)[0], cases.unit_weight
        )
        spectrum = eigendecompose_moments(
            data.compute_block_moments(rows.features.copy(), cases, dual=is_wide)
        )
        loo = rows.weight @ clip_errors(
            spectrum.prepare_loo(rows, cases.loo_weight).compute_squared_errors(ALPHAS)
        )
        hidden = features(self.test_inputs)
        readouts = [Readout.from_factorisation(spectrum, alpha) for alpha in ALPHAS]
        errors = [self.compute_error(self._decode_outputs(readout(hidden))) for readout in readouts]
        selected = loo.argmin()
        eigenvalues = spectrum.eigenvalues
        min_eigenvalue = 0.0 if is_wide else eigenvalues[0]
        singular_values = np.sqrt(eigenvalues)
        conditions = (eigenvalues[-1] + ALPHAS) / (min_eigenvalue + ALPHAS)
        return {
            "loo": loo[selected],
            "error": errors[selected],
            "best_error": min(errors),
            "effective_rank": np.exp(entr(singular_values / singular_values.sum()).sum()),
            "condition": conditions[0],
            "condition_selected": conditions[selected],
            "residual": readouts[0].solver_residual,
        }

    def _decode_outputs(self, outputs: np.ndarray) -> np.ndarray:
        targets = self.data.targets
        return (
            targets.labels[outputs.argmax(1)]
            if self.data.is_classification
            else targets.inverse_transform(outputs)
        )


def make_layer_parameters(network: str, width: int, nodes: str) -> dict:
    """Return parameters for about `width` nodes. The scaling "paper" is the published one."""
    activation, _, scaling = nodes.partition(":")
    auto = scaling == "auto"
    if scaling not in ("auto", "paper"):
        raise ValueError(f"nodes must end in ':auto' or ':paper', got {nodes!r}.")
    if network == "BLS":
        size = max(width // 8, 1)
        sizes = {"n_groups": 2, "group_size": size, "n_enhancement": width - 2 * size}
        return sizes | {"activation": activation, "reach": "auto" if auto else 0.8}
    sizes = {"n_hidden": width}
    if network == "DeepRVFL":
        sizes = {"n_hidden": (width + 1) // 2, "depth": 2, "architecture": "stacked"}
    return sizes | {"activation": activation, "scale": "auto" if auto else 1.0}


def run_grid(
    datasets: Iterable[TableDataset],
    config: StudyConfig,
    networks=NETWORKS,
    distributions=DISTRIBUTIONS,
) -> pd.DataFrame:
    splits = _iter_splits(datasets, config)
    return pd.DataFrame(
        row for split in splits for row in _evaluate_split(split, config, networks, distributions)
    )


def _evaluate_split(split: Split, config: StudyConfig, networks, distributions) -> Iterator[dict]:
    layers = list(product(config.widths, config.nodes))
    labels = split.labels | {"dependence": split.dependence}
    for network in networks:
        redraws = UNIFORM_REDRAWS if network == "RVFL" else ()
        for distribution, layer in product([*distributions, *redraws], layers):
            name, _, draw = distribution.partition(" ")
            weights = CachedCAWI(name) if name in COPULAS else name
            model = split.make_estimator(
                network, weights=weights, **make_layer_parameters(network, *layer)
            )
            (features,) = model._design(split.data, split.seed + 1000 * int(draw or 0)).maps
            variant = {
                "network": network,
                "distribution": distribution,
                **dict(zip(LAYER_COLUMNS, layer, strict=True)),
            }
            yield labels | variant | split.evaluate_features(features)


def compare_auto_with_uniform(
    datasets: Iterable[TableDataset], config: StudyConfig
) -> pd.DataFrame:
    """Record the distribution that weights="auto" selects, and the error reduction it gives."""
    rows = []
    pairs = (
        (split, variant) for split in _iter_splits(datasets, config) for variant in AUTO_CONFIGS
    )
    for split, (network, width) in pairs:
        auto, uniform = (
            split.make_estimator(network, n_hidden=width, weights=distribution)
            for distribution in ("auto", "uniform")
        )
        distribution = get_node_layers(auto._design(split.data, split.seed).maps[0])[
            0
        ].initialiser_name
        gain = 0.0
        if distribution != "uniform":  # otherwise the two models are identical
            auto_predictions, uniform_predictions = (
                model.fit(*split.train).predict(split.test[0]) for model in (auto, uniform)
            )
            gain = split.compute_error(uniform_predictions) - split.compute_error(auto_predictions)
        rows.append(
            split.labels
            | {"network": network, "width": width, "distribution": distribution, "gain": gain}
        )
    return pd.DataFrame(rows)


def _iter_splits(datasets: Iterable[TableDataset], config: StudyConfig) -> Iterator[Split]:
    return (
        Split(dataset, seed, config.rows) for dataset in datasets for seed in range(config.seeds)
    )


def run_synthetic_grid(config: StudyConfig, n_datasets: int) -> pd.DataFrame:
    """Compare uniform and Gaussian-copula weights in an ELM, on data with known dependence."""
    single_seed_config = replace(config, seeds=1)
    parts = []
    for signal, correlation in product(("means", "differences"), (0.0, 0.5, 0.9)):
        datasets = [
            _generate_dependent_inputs(correlation, signal, seed) for seed in range(n_datasets)
        ]
        results = run_grid(datasets, single_seed_config, ["ELM"], ["uniform", "gaussian"])
        parts.append(results.assign(signal=signal, correlation=correlation))
    return pd.concat(parts, ignore_index=True)


def _generate_dependent_inputs(correlation: float, signal: str, seed: int) -> TableDataset:
    """Generate 20 inputs in four groups, correlated within each group, and a smooth target.

    The target depends on the group means if `signal` is "means", and otherwise on differences
    within the groups.
    """
    rng = np.random.default_rng(seed)
    group_factor = rng.normal(size=(2000, 4, 1))
    noise = rng.normal(size=(2000, 4, 5))
    X = np.sqrt(correlation) * group_factor + np.sqrt(1 - correlation) * noise
    z = X.mean(axis=2) if signal == "means" else X[:, :, 0] - X[:, :, 1]
    z /= z.std(axis=0)
    y = np.sin(z[:, 0] + z[:, 1]) + 0.5 * z[:, 2] * z[:, 3] + 0.1 * rng.normal(size=len(z))
    # All datasets get the same weights, so permute the columns to make the draws independent.
    columns = X.reshape(-1, 20)[:, rng.permutation(20)]
    return TableDataset(str(seed), "regression", pd.DataFrame(columns), y)
