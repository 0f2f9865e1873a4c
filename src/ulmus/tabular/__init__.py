"""Estimators for tables. Each is an encoder, a fixed feature map and a ridge readout."""

from ulmus.blocks.partitions import Stream
from ulmus.tabular import records
from ulmus.tabular.diagnostics import Diagnostics
from ulmus.tabular.family.broad import BLSClassifier, BLSRegressor
from ulmus.tabular.family.deep import DeepRVFLClassifier, DeepRVFLRegressor
from ulmus.tabular.family.growing import GrowingRVFLClassifier, GrowingRVFLRegressor
from ulmus.tabular.family.kernel import KernelELMClassifier, KernelELMRegressor
from ulmus.tabular.grid import score_grid
from ulmus.tabular.interval_network import IntervalNetwork
from ulmus.tabular.losses import FuzzyTargets
from ulmus.tabular.portfolio.estimators import UlmusClassifier, UlmusRegressor
from ulmus.tabular.random_networks import ELMClassifier, ELMRegressor, RVFLClassifier, RVFLRegressor
from ulmus.tabular.schema import Column

__all__ = [
    "BLSClassifier",
    "BLSRegressor",
    "Column",
    "DeepRVFLClassifier",
    "DeepRVFLRegressor",
    "Diagnostics",
    "ELMClassifier",
    "ELMRegressor",
    "FuzzyTargets",
    "GrowingRVFLClassifier",
    "GrowingRVFLRegressor",
    "IntervalNetwork",
    "KernelELMClassifier",
    "KernelELMRegressor",
    "RVFLClassifier",
    "RVFLRegressor",
    "Stream",
    "UlmusClassifier",
    "UlmusRegressor",
    "records",
    "score_grid",
]
