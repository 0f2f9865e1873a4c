"""Feature screening: finding inputs that are related neither to the target nor to other columns.

Such inputs add noise to kernel distances and attract spurious tree splits. A column that is
correlated with another, as most real ones are, is kept: the learned metric can downweight it.
"""

from dataclasses import replace

import numpy as np

from ulmus.blocks import Array, ceil_div
from ulmus.features.kernels import LaplaceNodes
from ulmus.features.links import DirectLinks
from ulmus.features.metric_learning import LearnedMetric, PilotModel
from ulmus.ridge import Moments, TrainingBlock, factorise_moments

_MIN_ROWS = 60
_MAX_ROWS = 3_000
_MIN_DROPPED_COLUMNS = 3  # fewer are kept: they add little noise, and may matter in updates
_MAX_ROUNDS = 4
_MAX_PAIRS = 2**22
_N_LANDMARKS = 120
_N_QUANTILE_BINS = 16
_KERNEL_ALPHA = 0.1
_MIN_SIGNAL_Z_SCORE = 4.5
_MIN_JOINT_Z_SCORE = 1.5


def find_irrelevant_features(block: TrainingBlock, sources: Array) -> Array:
    """Return a mask (d,) of the irrelevant encoded inputs.

    `sources` (d,) holds the source column of each input. A column is kept or dropped as a whole.
    """
    block = _slice_rows(block, slice(_MAX_ROWS))
    if len(block.weight) < _MIN_ROWS or len(sources) < _MIN_DROPPED_COLUMNS:
        return np.zeros(block.features.shape[1], bool)
    centred = block.features - block.features.mean(axis=0)
    standardised = centred / (centred.std(axis=0) + 1e-6)
    is_irrelevant = ~np.isin(sources, sources[_find_correlated(standardised, sources)])

    def has_enough_columns() -> bool:
        return len(np.unique(sources[is_irrelevant])) >= _MIN_DROPPED_COLUMNS

    # Each round fits the inputs accepted so far, whose residual reveals weaker ones.
    for _ in range(_MAX_ROUNDS):
        if not has_enough_columns():
            break
        z_scores = _test_candidates(block, ~is_irrelevant, standardised[:, is_irrelevant])
        if is_irrelevant.all() and z_scores.max() < _MIN_SIGNAL_Z_SCORE:
            return np.zeros_like(is_irrelevant)  # no signal, but trees may find an interaction
        threshold = 2.2 + 0.35 * np.log(len(z_scores))  # corrects for multiple testing
        relevant_sources = sources[is_irrelevant][z_scores > threshold]
        if not len(relevant_sources):
            break
        is_irrelevant &= ~np.isin(sources, relevant_sources)
    return is_irrelevant & (has_enough_columns() and not _is_jointly_relevant(block, is_irrelevant))


def select_top_features(block: TrainingBlock, max_features: int) -> Array:
    """Return the sorted indices of the inputs x for which x or |x| best correlates with targets."""
    scores = np.zeros(block.features.shape[1])
    if len(scores) <= max_features:
        return np.arange(len(scores))
    residual = block.targets - np.average(block.targets, axis=0, weights=block.weight)
    residual = (residual * block.weight[:, None]).astype(block.features.dtype)
    for x in (block.features, np.abs(block.features)):
        variance = np.einsum("ij,ij->j", x, x) / len(x) - x.mean(axis=0) ** 2
        scores = np.maximum(scores, np.square(x.T @ residual).sum(axis=1) / (variance + 1e-3))
    return np.sort(np.argsort(-scores, kind="stable")[:max_features])


def _find_correlated(standardised: Array, sources: Array) -> Array:
    """Return a mask of the inputs whose largest correlation with another column exceeds chance."""
    n, d = standardised.shape
    compared = slice(None, None, ceil_div(d * d, _MAX_PAIRS))
    products = standardised.T @ np.ascontiguousarray(standardised[:, compared])
    products[sources[:, None] == sources[compared]] = 0
    max_correlation = np.abs(products, out=products).max(axis=1) / n
    return np.asarray(max_correlation * np.sqrt(n) > np.sqrt(2 * np.log(40 * d)))


def _test_candidates(block: TrainingBlock, is_accepted: Array, candidates: Array) -> Array:
    """Return each candidate's largest z-score against the residual of the accepted inputs.

    Four score tests look for a term x f or |x| f, where f is constant or a smooth function of the
    accepted inputs. If x is independent of the rest, each statistic is a sum of squared normals.
    Two more tests look for any function of x alone, and for a product of two candidates.
    """
    links = DirectLinks(np.flatnonzero(is_accepted))
    nodes = LaplaceNodes.from_landmarks(links, block.features[:_N_LANDMARKS])
    kernel_block = replace(block, features=nodes(block.features))
    moments = Moments.from_block(replace(block, features=kernel_block.features.copy()))
    alpha = _KERNEL_ALPHA + 10 * moments.rounding_error
    loo = factorise_moments(moments, alpha).prepare_loo(kernel_block, block.weight)
    residual = loo.compute_residuals(alpha) if is_accepted.any() else block.targets - moments.y_mean
    residual = (residual * block.weight[:, None]).astype(candidates.dtype)
    basis = kernel_block.features - kernel_block.features.mean(axis=0)
    magnitudes = np.abs(candidates) - np.abs(candidates).mean(axis=0)
    magnitudes /= magnitudes.std(axis=0) + 0.05
    components = residual @ np.linalg.eigh(residual.T @ residual)[1][:, -2:]  # top two, by PCA
    products = np.hstack([basis * component[:, None] for component in components.T])
    z_scores = [_test_terms(x, t) for x in (candidates, magnitudes) for t in (residual, products)]
    z_scores += [
        test(candidates, components[:, -1]) for test in (_test_bin_means, compute_pair_z_scores)
    ]
    return np.asarray(np.max(z_scores, axis=0))


def _test_terms(candidates: Array, terms: Array) -> Array:
    """Return z-scores of |terms' x|^2 for each candidate x, by Satterthwaite's approximation."""
    gram = (terms.T @ terms).astype(float)
    if not (null_mean := np.trace(gram)) > 0:
        return np.zeros(candidates.shape[1])
    ratio = np.square(terms.T @ candidates).sum(axis=0) / null_mean
    return to_z_score(ratio, null_mean**2 / np.vdot(gram, gram))


def _test_bin_means(candidates: Array, residual: Array) -> Array:
    """Return z-scores of how the mean `residual` varies over each candidate's quantile bins."""
    centred = residual - residual.mean()
    ordered = centred[np.argsort(np.ascontiguousarray(candidates.T))]
    bin_starts = np.arange(_N_QUANTILE_BINS) * len(centred) // _N_QUANTILE_BINS
    between_bins = np.square(np.add.reduceat(ordered, bin_starts, axis=1)).sum(axis=1)
    return to_z_score(between_bins / (centred @ centred or 1.0), _N_QUANTILE_BINS - 1)


def compute_pair_z_scores(candidates: Array, residual: Array) -> Array:
    """Return z-scores of each candidate's best pairwise product, less the maximum due to chance."""
    if not 1 < (d := candidates.shape[1]) ** 2 <= _MAX_PAIRS:
        return np.zeros(d)
    terms = candidates * residual[:, None]
    chi2 = np.square(terms.T @ candidates) / (np.square(terms).T @ np.square(candidates) + 1e-12)
    np.fill_diagonal(chi2, 0)
    return np.asarray(np.sqrt(np.maximum(chi2.max(axis=1) - 2 * np.log(d), 0)))


def to_z_score(reduced_chi2: Array, degrees_of_freedom: Array | float) -> Array:
    """Apply the Wilson-Hilferty transform to a chi-square statistic divided by its mean."""
    variance = 2 / 9 / degrees_of_freedom
    return np.asarray((np.cbrt(reduced_chi2) - 1 + variance) / np.sqrt(variance))


def _is_jointly_relevant(block: TrainingBlock, mask: Array) -> bool:
    """Return whether the individually weak inputs in `mask` together lower the validation error.

    The error is compared both with those inputs set to 0 and with their rows permuted, because
    even a noise input smooths a pilot model, which lowers the error on a noisy target.
    """
    n_training = len(block.weight) * 2 // 3

    def compute_errors(inputs: Array) -> Array:
        training = _slice_rows(replace(block, features=inputs), slice(n_training))
        validation = _slice_rows(replace(block, features=inputs), slice(n_training, None))
        metric = LearnedMetric.fit(training, n_rounds=1, n_pilot_nodes=2 * _N_LANDMARKS)
        pilot = PilotModel.fit(metric, training, 2 * _N_LANDMARKS)
        return pilot.compute_squared_errors(validation) * validation.weight

    errors = compute_errors(block.features)

    def is_better_than(replacement: Array | int) -> bool:
        gains = compute_errors(np.where(mask, replacement, block.features)) - errors
        return bool(gains.sum() > _MIN_JOINT_Z_SCORE * gains.std() * np.sqrt(len(gains)))

    return is_better_than(0) and is_better_than(np.roll(block.features, 1, axis=0))


def _slice_rows(block: TrainingBlock, rows: slice) -> TrainingBlock:
    return TrainingBlock(block.features[rows], block.targets[rows], block.weight[rows])
