"""The base classes of the unsupervised estimators, and the simplest of them, `RandomFeatures`."""

import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin

from ulmus.blocks import Array, checks, get_block_rows, map_blocks, require_memory
from ulmus.features import FeatureMap
from ulmus.features.initialisers import WeightInitialiser
from ulmus.features.layers import LayerConfig
from ulmus.messages import InputError
from ulmus.store import write_estimator
from ulmus.tabular.column_checks import warn_of_recoding
from ulmus.tabular.dataset import Dataset, UniqueRows
from ulmus.tabular.encoder import Encoder
from ulmus.tabular.estimator import TableEstimator
from ulmus.tabular.inputs import InputTable, RawTargets, read_sample_weight
from ulmus.tabular.schema import ParsedTable, Schema
from ulmus.tabular.targets import RegressionTargets
from ulmus.tabular.weight_selection import SCALE_SAMPLE_UNITS, make_layer_config, select_initialiser

_BLOCK_CELLS = 2**19  # a block of features that stays in the CPU cache
_BLOCK_BYTES = 2**23  # the working memory of one such block
_BYTES_PER_WEIGHT = 24.0  # three float64 copies exist while a layer is built


@dataclass(frozen=True, eq=False)
class EmbeddingModel:
    """A fitted map from table rows to features."""

    schema: Schema
    encoder: Encoder
    features: FeatureMap

    def map_features(self, function: Callable[[Array], Array], table: ParsedTable) -> Array:
        """Apply `function` to the features of each block of rows, and stack the results."""
        return self.map_rows(
            lambda rows: function(self.features(self.encoder(table, rows))), table.n_rows
        )

    def map_rows(self, function: Callable[[slice], Array], n_rows: int) -> Array:
        """Apply `function` to consecutive slices of `n_rows` rows, and stack the results."""
        step = get_block_rows(max(self.features.width, self.encoder.width), cells=_BLOCK_CELLS)
        if n_rows <= step:
            return function(slice(None))
        first_row = function(slice(0, 1))
        operation = f"The result for {n_rows:,} rows"
        require_memory(first_row.nbytes * n_rows, operation, "Pass fewer rows at a time.")
        result = np.empty((n_rows, *first_row.shape[1:]), first_row.dtype)
        for i, block in enumerate(map_blocks(function, n_rows, step, "Transforming", _BLOCK_BYTES)):
            result[i * step : (i + 1) * step] = block
        return result


@dataclass(frozen=True, eq=False, kw_only=True)
class SelfSupervisedDataset(Dataset):
    """A dataset whose targets are computed from its encoded inputs, one block at a time."""

    target_map: FeatureMap

    @classmethod
    def from_dataset(cls, data: Dataset, target_map: FeatureMap) -> SelfSupervisedDataset:
        k = target_map.width
        names = tuple(map(str, range(k)))
        targets = RegressionTargets(names, is_1d=False, offset=np.zeros(k), scale=np.ones(k))
        values = {field.name: getattr(data, field.name) for field in fields(data)}
        return replace(cls(**values, target_map=target_map), targets=targets)

    def compute_row_targets(self, rows: UniqueRows) -> Array:
        return self.target_map(self.encoder(self.table, rows.rows))


class Unlabelled(BaseEstimator):  # type: ignore[misc]
    """The base class of the unsupervised estimators. A subclass implements `_fit_dataset`."""

    model_: Any

    # These properties depend only on the schema, so the supervised ones are reused.
    columns_: Any = TableEstimator.columns_
    n_features_in_: Any = TableEstimator.n_features_in_
    feature_names_in_: Any = TableEstimator.feature_names_in_
    _model: Any = TableEstimator._model

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to `X`: an array, or a pandas, polars or Arrow table. `y` is ignored."""
        table = InputTable.from_data(X)
        weight = read_sample_weight(sample_weight, table.n_rows)
        if not table.n_rows:
            raise InputError("no_rows", "X has 0 sample(s). Pass at least one row.")
        if not weight.any():
            raise InputError("zero_weights", "Every sample weight is zero. Pass a positive one.")
        zeros = RawTargets(np.zeros((table.n_rows, 1)), ("y",), is_1d=True, has_names=False)
        data = Dataset.from_training_data(table, zeros, weight, None, target_encoding="none")
        self.model_ = self._fit_dataset(data, X)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `ulmus.load` reads."""
        write_estimator(path, self, self._model)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    def _fit_dataset(self, data: Dataset, X: Any) -> EmbeddingModel:
        raise NotImplementedError

    def _parse_table(self, X: Any) -> ParsedTable:
        table: ParsedTable = self._model.schema.parse_table(X, type(self).__name__)
        warn_of_recoding(self._model.schema, self._model.encoder, table, X)
        return table


class Embedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Unlabelled):  # type: ignore[misc]
    """The base class of the unsupervised estimators that are scikit-learn transformers."""

    def transform(self, X: Any) -> Array:
        """Return the features of each row in float64, shape (rows, features)."""
        model: EmbeddingModel = self._model
        return model.map_features(lambda features: features, self._parse_table(X))

    @property
    def _n_features_out(self) -> int:
        return int(self._model.features.width)


@dataclass(repr=False, eq=False)
class RandomFeatures(Embedder):
    """The hidden layer H of an ELM or, with `direct_links`, the [X, H] of an RVFL.

    The other parameters are those of `RVFLRegressor`, and give the same features. `weights` cannot
    be "auto" or "aligned", which need targets.
    """

    n_hidden: int = 256
    _: KW_ONLY
    activation: str = "relu"
    weights: Any = "uniform"
    scale: float | str = "auto"
    direct_links: bool = False
    random_state: Any = 0

    def _fit_dataset(self, data: Dataset, X: Any) -> EmbeddingModel:
        direct_links = checks.check_flag("direct_links", self.direct_links)
        seed = checks.resolve_seed(self.random_state)
        config, initialiser = configure_layer(self, data, seed, direct_links=direct_links)
        layer = config.sample_layer(data.sample_subset(SCALE_SAMPLE_UNITS).inputs, initialiser)
        return EmbeddingModel(data.schema, data.encoder, layer)


def configure_layer(
    estimator: Any, data: Dataset, seed: int, *, direct_links: bool
) -> tuple[LayerConfig, WeightInitialiser]:
    """Return the layer configuration for `n_hidden`, `activation`, `weights` and `scale`."""
    if isinstance(weights := estimator.weights, str) and weights in ("auto", "aligned"):
        raise InputError(
            "weights_need_targets",
            "{@weights=} needs targets. Use 'uniform', 'orthogonal' or 'cawi'.",
            weights=weights,
        )
    config = make_layer_config(estimator, data, direct_links=direct_links, seed=seed)
    n_bytes = _BYTES_PER_WEIGHT * config.n_nodes * data.encoder.width
    require_memory(n_bytes, f"A layer of {config.n_nodes:,} nodes", "Reduce n_hidden.")
    return config, select_initialiser(weights, data, config)
