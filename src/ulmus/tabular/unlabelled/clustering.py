"""K-means clustering of the embedding of an ELM autoencoder."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.cluster import KMeans

from ulmus.blocks import Array, checks
from ulmus.features.kernels import compute_squared_distances
from ulmus.messages import InputError
from ulmus.tabular.dataset import Dataset
from ulmus.tabular.schema import ParsedTable
from ulmus.tabular.unlabelled.autoencoder import AutoencoderMixin
from ulmus.tabular.unlabelled.estimator import EmbeddingModel, Unlabelled

_KMEANS_SAMPLE_UNITS = 2**14  # distinct rows on which k-means runs
_MIN_UNITS_PER_CLUSTER = 16  # enlarges that sample if there are very many clusters
_KMEANS_INITIALISATIONS = 10


@dataclass(frozen=True, eq=False)
class ClusteringModel(EmbeddingModel):
    centres: Array  # (clusters, embedding dimension), by decreasing total row weight
    labels: Array  # of the training rows


@dataclass(repr=False, eq=False)
class ELMClustering(ClusterMixin, AutoencoderMixin, Unlabelled):  # type: ignore[misc]
    """Groups rows into `n_clusters` by the distance of their embeddings. Cluster 0 is the largest.

    The other parameters are those of `ELMAutoencoder`.
    """

    n_clusters: int = 8

    def predict(self, X: Any) -> Array:
        """Return the index of the cluster centre that is nearest to each row's embedding."""
        return _assign_clusters(self._model, self._model.centres, self._parse_table(X))

    @property
    def labels_(self) -> Array:
        """The cluster of each training row."""
        return np.asarray(self._model.labels)

    @property
    def cluster_centers_(self) -> Array:
        """The centres in the embedding space, shape (n_clusters, n_hidden)."""
        return np.asarray(self._model.centres)

    def _fit_dataset(self, data: Dataset, X: Any) -> ClusteringModel:
        n_clusters = checks.count("n_clusters", self.n_clusters)
        seed = checks.resolve_seed(self.random_state)
        if n_clusters > len(data.unique_rows):
            raise InputError(
                "too_many_clusters",
                "{@n_clusters=} exceeds the distinct rows of X (n_samples={n_rows}). Reduce it.",
                n_clusters=n_clusters,
                n_rows=len(data.unique_rows),
            )
        embedding = EmbeddingModel(data.schema, data.encoder, self._fit_embedding(data, seed))
        sample_size = max(_KMEANS_SAMPLE_UNITS, _MIN_UNITS_PER_CLUSTER * n_clusters)
        sample, weight = data.unique_rows.sample_units(sample_size)
        kmeans = KMeans(n_clusters, n_init=_KMEANS_INITIALISATIONS, random_state=seed % 2**32)
        kmeans.fit(data.compute_features(embedding.features, sample, "float64"), None, weight)
        order = np.argsort(-np.bincount(kmeans.labels_, weight, n_clusters), kind="stable")
        centres = kmeans.cluster_centers_[order]
        labels = _assign_clusters(embedding, centres, data.table)
        return ClusteringModel(data.schema, data.encoder, embedding.features, centres, labels)


def _assign_clusters(embedding: EmbeddingModel, centres: Array, table: ParsedTable) -> Array:
    return embedding.map_features(
        lambda points: compute_squared_distances(points, centres).argmin(axis=1), table
    )
