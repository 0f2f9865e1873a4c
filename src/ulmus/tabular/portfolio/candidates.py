"""The feature maps of the candidate members. They differ in kind, so that their errors differ."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ulmus.blocks import Array, limit_blas_threads, map_parallel
from ulmus.features import FeatureMap
from ulmus.features.kernels import LaplaceNodes
from ulmus.features.links import DirectLinks, Joined
from ulmus.features.metric_learning import LearnedMetric, sample_landmarks
from ulmus.features.screening import select_top_features
from ulmus.features.trees import PiecewiseLinearMap, ThresholdNodes
from ulmus.ridge import TrainingBlock
from ulmus.tabular import defaults
from ulmus.tabular.portfolio.split import PortfolioSplit


@dataclass(frozen=True, eq=False)
class Candidate:
    """A feature map that was fitted without the rows of one validation fold."""

    kind: str  # a key of `defaults.BASE_ALPHAS`
    features: FeatureMap
    importances: Array | None  # of the encoded inputs; None if the readout determines them


def build_candidates(
    split: PortfolioSplit, effort: defaults.EffortConfig, seed: int
) -> list[list[Candidate]]:
    """Return candidates[kind][fold]. A kind is omitted unless every fold has a candidate."""
    with limit_blas_threads():
        _ = split.sample_block, split.irrelevant_inputs  # fill the caches before the threads start
    # Slowest first. The order also assigns the random streams, so append new builders.
    builders = [
        _CandidateBuilder.build_kernel_candidates,
        _CandidateBuilder.build_tree_candidates,
        _CandidateBuilder.build_linear_candidates,
    ]
    rng = np.random.default_rng(seed)
    jobs = [
        partial(build, _CandidateBuilder(split, effort, fold, rng.spawn(1)[0]))
        for build in builders
        for fold in split.folds
    ]
    by_kind: dict[str, list[Candidate]] = {}
    for candidates in map_parallel(lambda job: job(), jobs, "Building features"):
        for candidate in candidates:
            by_kind.setdefault(candidate.kind, []).append(candidate)
    return [by_fold for by_fold in by_kind.values() if len(by_fold) == len(split.folds)]


@dataclass(frozen=True, eq=False)
class _CandidateBuilder:
    """Fits feature maps to the training rows of one fold."""

    split: PortfolioSplit
    effort: defaults.EffortConfig
    fold: int
    rng: np.random.Generator

    def build_kernel_candidates(self) -> list[Candidate]:
        """Build a Matern kernel with a learned metric, for smooth targets along any direction."""
        train = self.split.get_training_block(self.fold)
        effort = self.effort
        metric = LearnedMetric.fit(train, effort.metric_rounds, effort.pilot_nodes, matern=True)
        nodes = self._build_kernel(metric, train, effort.aligned_landmarks)
        return [Candidate("aligned kernel", nodes, metric.relevance * train.features.var(axis=0))]

    def build_tree_candidates(self) -> list[Candidate]:
        """Build tree splits and a kernel that smooths them, for rules and steps in the columns."""
        train = self.split.get_training_block(self.fold)
        max_nodes = int(defaults.MAX_THRESHOLDS_PER_ROW * len(train.weight))
        n_nodes = min(self._scale_width(self.effort.threshold_nodes), max_nodes)
        nodes = ThresholdNodes.fit(train, n_nodes, self.rng)
        if not nodes.width:
            return []
        # Most splits fit noise, so the median gain estimates what any column gains by chance.
        excess = np.maximum(nodes.gains - defaults.CHANCE_GAIN_RATIO * np.median(nodes.gains), 0)
        n_inputs = self.split.data.encoder.width
        importances = np.bincount(nodes.columns, excess + 1e-6 * nodes.gains, n_inputs)
        links = DirectLinks(np.unique(nodes.columns), defaults.THRESHOLD_LINK_GAIN)
        candidates = [Candidate("threshold products", Joined((nodes, links)), importances)]
        if max_landmarks := self.effort.warped_landmarks:
            metric = PiecewiseLinearMap.from_thresholds(nodes, train.features)
            kernel = self._build_kernel(metric, train, max_landmarks)
            candidates.append(Candidate("warped kernel", kernel, importances))
        return candidates

    def build_linear_candidates(self) -> list[Candidate]:
        """Use the inputs themselves, for few rows, noisy targets or very many inputs."""
        columns = np.arange(self.split.data.encoder.width)
        if not self.split.is_small and len(columns) > defaults.MAX_LINEAR_INPUTS:
            train = self.split.get_training_block(self.fold, zero_irrelevant=False)
            columns = select_top_features(train, defaults.MAX_LINEAR_INPUTS)
        return [Candidate("linear", DirectLinks(columns), None)]

    def _build_kernel(
        self, metric: FeatureMap, train: TrainingBlock, max_landmarks: int
    ) -> LaplaceNodes:
        if len(self.split.sample) > defaults.ALL_LANDMARKS_FRACTION * max_landmarks:
            n_landmarks = self._scale_width(max_landmarks)
            pilot_nodes = int(defaults.LANDMARK_PILOT_FRACTION * self.effort.pilot_nodes)
            landmarks = sample_landmarks(metric, train, n_landmarks, pilot_nodes, self.rng)
        else:  # no target is used to select landmarks, so validation rows can be included
            landmarks = self.split.sample_block.features.copy()
            landmarks[:, self.split.irrelevant_inputs] = 0
        return LaplaceNodes.from_landmarks(metric, landmarks, matern=True)

    def _scale_width(self, max_width: int) -> int:
        row_fraction = min(len(self.split.sample) / defaults.FULL_WIDTH_ROWS, 1)
        factor = row_fraction**defaults.WIDTH_EXPONENT
        return max(round(max_width * float(factor)), min(max_width, defaults.MIN_SCALED_WIDTH))
