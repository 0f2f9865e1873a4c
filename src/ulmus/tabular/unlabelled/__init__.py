"""Unsupervised estimators. The targets of their ridge solves are computed from the inputs."""

from ulmus.store import RecordSpec, register_records
from ulmus.tabular.unlabelled.autoencoder import AutoencoderModel, ELMAutoencoder
from ulmus.tabular.unlabelled.clustering import ClusteringModel, ELMClustering
from ulmus.tabular.unlabelled.estimator import EmbeddingModel, RandomFeatures
from ulmus.tabular.unlabelled.novelty import NoveltyModel, PriorNetwork, RandomPriorNovelty

__all__ = ["ELMAutoencoder", "ELMClustering", "RandomFeatures", "RandomPriorNovelty"]

# The classes of this package that a model file can hold.
RECORDS = register_records(
    RecordSpec(
        RandomFeatures,
        "RandomFeatures",
        "activation direct_links n_hidden random_state scale weights",
    ),
    RecordSpec(
        ELMAutoencoder,
        "ELMAutoencoder",
        "activation n_hidden n_rounds random_state sparsity weights",
    ),
    RecordSpec(
        ELMClustering,
        "ELMClustering",
        "activation n_clusters n_hidden n_rounds random_state sparsity weights",
    ),
    RecordSpec(
        RandomPriorNovelty, "RandomPriorNovelty", "alpha level n_hidden n_priors random_state"
    ),
    RecordSpec(EmbeddingModel, "Embedding", "schema encoder features"),
    RecordSpec(
        AutoencoderModel, "Codec", "schema encoder features back:decoder coef intercept constants"
    ),
    RecordSpec(ClusteringModel, "Clusters", "schema encoder features centres labels"),
    RecordSpec(
        NoveltyModel,
        "Imitation",
        "schema encoder features priors coef intercept usual_miss:error_threshold",
    ),
    RecordSpec(PriorNetwork, "Priors", "nodes mixing:output_weights"),
)
