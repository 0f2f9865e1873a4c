"""Novelty detection with randomised priors, as we interpret Ciosek et al. (2020).

A prior is a fixed random network. A predictor network is fitted to its outputs on the training
rows, and so matches it only near those rows. All priors are targets of one ridge solve.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ulmus.blocks import Array, checks
from ulmus.features import FeatureMap
from ulmus.features.initialisers import BASIC_INITIALISERS
from ulmus.features.layers import LayerConfig
from ulmus.ridge import Readout, factorise_moments
from ulmus.tabular.dataset import Dataset
from ulmus.tabular.encoder import Encoder
from ulmus.tabular.evaluation import LooEvaluator
from ulmus.tabular.schema import ParsedTable
from ulmus.tabular.unlabelled.estimator import EmbeddingModel, SelfSupervisedDataset, Unlabelled
from ulmus.tabular.weight_selection import SCALE_SAMPLE_UNITS

_MIN_ERROR_THRESHOLD = 1e-20  # avoids a division by zero


@dataclass(frozen=True, eq=False)
class PriorNetwork:
    """One random hidden layer with a random linear output for each prior."""

    nodes: FeatureMap
    output_weights: Array  # (nodes, priors)

    @property
    def width(self) -> int:
        return int(self.output_weights.shape[1])

    def __call__(self, inputs: Array) -> Array:
        return np.asarray(self.nodes(inputs) @ self.output_weights)


@dataclass(frozen=True, eq=False)
class NoveltyModel(EmbeddingModel):
    """The priors, and their predictor: `features`, `coef` and `intercept`."""

    priors: PriorNetwork
    coef: Array  # (features, priors)
    intercept: Array
    error_threshold: float  # the `level` percentile of the squared leave-one-out errors

    def compute_novelty(self, table: ParsedTable) -> Array:
        def score_block(rows: slice) -> Array:
            inputs = self.encoder(table, rows)
            residuals = self.priors(inputs) - self.features(inputs) @ self.coef - self.intercept
            scores = np.square(residuals).sum(axis=1) / self.error_threshold
            return np.asarray(scores + _score_unencoded_anomalies(self.encoder, table, rows))

        return self.map_rows(score_block, table.n_rows)


@dataclass(repr=False, eq=False)
class RandomPriorNovelty(Unlabelled):
    """Scores how much a new row differs from the training rows.

    Args:
        n_hidden: The number of hidden nodes, in both the prior and the predictor network.
        n_priors: The number of prior outputs. More reduce the variance of the score.
        alpha: The regularisation strength. With a larger one, a region needs more training rows
            to get a low score.
        level: The percentage of rows from the training distribution that are classed as inliers.
        random_state: Seeds both networks.
    """

    n_hidden: int = 512
    _: KW_ONLY
    n_priors: int = 32
    alpha: float = 1.0
    level: float = 95
    random_state: Any = 0

    def novelty(self, X: Any) -> Array:
        """Return a non-negative score for each row. A score above 1 means novel."""
        model: NoveltyModel = self._model
        return model.compute_novelty(self._parse_table(X))

    def score_samples(self, X: Any) -> Array:
        """Return the negated novelty: as in scikit-learn, lower is more abnormal."""
        return -self.novelty(X)

    def decision_function(self, X: Any) -> Array:
        """Return 1 - novelty, which is negative for a novel row."""
        return np.asarray(self.score_samples(X) - self.offset_)

    def predict(self, X: Any) -> Array:
        """Return -1 for a novel row, and 1 for an inlier."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    @property
    def offset_(self) -> float:
        """The difference between `score_samples` and `decision_function`."""
        return -1.0

    def __sklearn_tags__(self) -> Any:
        # OutlierMixin is not used, since its fit_predict would class every row as an inlier.
        tags = super().__sklearn_tags__()
        tags.estimator_type = "outlier_detector"
        return tags

    def _fit_dataset(self, data: Dataset, X: Any) -> NoveltyModel:
        alpha = checks.check_number("alpha", self.alpha, above=0)
        level = checks.check_level(self.level)
        features, priors = self._sample_networks(data)
        data = SelfSupervisedDataset.from_dataset(data, priors)
        factorisation = factorise_moments(data.compute_moments(features), alpha)
        readout = Readout.from_factorisation(factorisation, alpha)
        loo = LooEvaluator.from_factorisation(data, features, factorisation)
        errors = loo.compute_errors(np.array([alpha]))[:, 0]
        # The conformal correction (n + 1) / n counts the new row too.
        quantile = min(level / 100 * (1 + 1 / loo.sample.effective_sample_size), 1)
        error = np.quantile(errors, quantile, weights=loo.represented_weight, method="inverted_cdf")
        threshold = max(float(error), _MIN_ERROR_THRESHOLD)
        return NoveltyModel(
            data.schema, data.encoder, features, priors, readout.coef, readout.intercept, threshold
        )

    def _sample_networks(self, data: Dataset) -> tuple[FeatureMap, PriorNetwork]:
        """Return the predictor's features, and the priors."""
        n_nodes = checks.count("n_hidden", self.n_hidden)
        n_priors = checks.count("n_priors", self.n_priors)
        rng = np.random.default_rng(checks.resolve_seed(self.random_state))
        data.require_room(n_nodes + data.encoder.width)
        inputs = data.sample_subset(SCALE_SAMPLE_UNITS).inputs

        def sample_layer(*, direct_links: bool) -> FeatureMap:
            seed = checks.resolve_seed(rng)
            config = LayerConfig(n_nodes, "relu", scale=None, direct_links=direct_links, seed=seed)
            return config.sample_layer(inputs, BASIC_INITIALISERS["normal"])

        features = sample_layer(direct_links=True)
        prior_nodes = sample_layer(direct_links=False)
        output_weights = rng.standard_normal((n_nodes, n_priors)) / np.sqrt(n_nodes)
        return features, PriorNetwork(prior_nodes, output_weights)


def _score_unencoded_anomalies(encoder: Encoder, table: ParsedTable, rows: slice) -> Array:
    """Score the anomalies that the encoder removes, and that therefore never reach the networks.

    A clipped outlier adds its squared excess, in standard deviations. An unseen category adds 1,
    and so does a missing value in a column that had none in training.
    """
    numbers = table.get_numeric_rows(rows)
    encoded_tail = np.zeros(len(encoder.clip_lower))
    encoded_tail[encoder.clipped_indices] = 2 * encoder.tail_scale
    with np.errstate(over="ignore"):
        excess = np.maximum(numbers - encoder.clip_upper, encoder.clip_lower - numbers)
        deviations = np.clip((excess - encoded_tail) / encoder.scale, 0, 1e100)
        scores = np.nansum(np.square(deviations), axis=1)
    scores += np.delete(np.isnan(numbers), encoder.missing_indices, axis=1).sum(axis=1)
    for codes, frequencies in zip(table.codes, encoder.category_frequencies, strict=True):
        if frequencies.sum() > 1 - 1e-9:  # every training category has an indicator column
            scores += codes[rows] < 0
    return np.asarray(scores)
