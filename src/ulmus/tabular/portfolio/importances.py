"""The importance of each input to a portfolio, discounted where chance can explain it."""

import numpy as np
from scipy.special import expit

from ulmus.blocks import Array
from ulmus.features.links import DirectLinks
from ulmus.features.screening import compute_pair_z_scores, to_z_score
from ulmus.ridge import TrainingBlock
from ulmus.tabular import defaults
from ulmus.tabular.evaluation import OutOfSamplePredictions
from ulmus.tabular.model import Member
from ulmus.tabular.portfolio.candidates import Candidate
from ulmus.tabular.portfolio.split import PortfolioSplit


def compute_ensemble_importances(
    candidates: list[Candidate], members: tuple[Member, ...], n_inputs: int
) -> Array:
    """Average the members' normalised input importances by ensemble weight: (n_inputs,)."""
    total = np.zeros(n_inputs)
    for candidate, member in zip(candidates, members, strict=True):
        importances = candidate.importances
        if importances is None:  # the linear member: the output variance due to each input
            assert isinstance(member.features, DirectLinks)
            readout = member.fitted_readout
            variances = np.square(readout.coef).sum(axis=1) * readout.moments.scatter.get_diagonal()
            importances = np.bincount(member.features.columns, variances, n_inputs)
        total += member.ensemble_weight * importances / (importances.sum() or 1.0)
    return total


def discount_importances(
    importances: Array, split: PortfolioSplit, predictions: OutOfSamplePredictions
) -> Array:
    """Multiply the (inputs,) `importances` by the evidence that their column affects the target.

    On a noisy target most of what the members fit is noise, and a column attracts it in proportion
    to its degrees of freedom. Main effects and products of two numbers are therefore tested on the
    whole sample. A column may matter in other ways, so the factor has a floor that rises with the
    validation R^2, and with the part of it that no main effect explains.
    """
    r2 = _compute_r2_lower_bound(predictions)
    sources = split.data.encoder.source_indices
    if r2 >= defaults.RELIABLE_IMPORTANCE_R2 or not len(sources):
        return importances
    ratios, degrees_of_freedom, explained = _test_main_effects(split)
    signal_fractions = 1 - 1 / np.maximum(ratios, 1)
    evidence = signal_fractions * _to_probability(to_z_score(ratios, degrees_of_freedom))
    numeric = np.argsort(-importances[: split.data.table.n_numeric])[: defaults.MAX_PAIRED_INPUTS]
    z_scores = _test_interactions(split.sample_block, numeric)
    evidence[numeric] = np.maximum(evidence[numeric], _to_probability(z_scores))
    unexplained = 1 - explained.sum() / r2 if r2 > 0 else 0
    floor = max(r2 / defaults.RELIABLE_IMPORTANCE_R2, unexplained) ** 2
    floor = max(floor, defaults.MIN_IMPORTANCE_FACTOR)
    return np.asarray(importances * np.maximum(evidence, floor)[sources])


def _to_probability(z_scores: Array) -> Array:
    """Return the probability that an effect is real, which is 0 for a z-score of 0 or less."""
    return np.asarray(expit((z_scores**2 - defaults.IMPORTANCE_Z_SCORE**2) / 2) * (z_scores > 0))


def _test_interactions(block: TrainingBlock, inputs: Array) -> Array:
    """Return the z-score of the best product of each of `inputs` with another, beyond chance."""
    residuals = block.targets - np.average(block.targets, axis=0, weights=block.weight)
    residuals *= block.weight[:, None]
    component = residuals @ np.linalg.eigh(residuals.T @ residuals)[1][:, -1]
    return compute_pair_z_scores(block.features[:, inputs], component.astype(np.float32))


def _compute_r2_lower_bound(predictions: OutOfSamplePredictions) -> float:
    """Return the fraction of the targets' variance that is explained, less its margin of error."""
    weight = predictions.weight
    baseline = np.square(predictions.targets - weight @ predictions.targets / weight.sum()).sum(1)
    gains = baseline - np.square(predictions.residuals).sum(axis=1)
    gain = weight @ gains
    margin = defaults.IMPORTANCE_R2_MARGIN * np.linalg.norm(weight * (gains - gain / weight.sum()))
    return float(max(gain - margin, 0) / (weight @ baseline or 1))


def _test_main_effects(split: PortfolioSplit) -> tuple[Array, Array, Array]:
    """Test the main effect of each `ParsedTable` column on the targets.

    A text column is tested by its category means, and a numeric column or one with n-grams by the
    best of its inputs and their magnitudes.

    Returns:
        For each column, the ratio of its sum of squares to that expected by chance, its degrees of
            freedom, and the fraction of the targets' variance that it explains beyond chance.
    """
    block = split.sample_block
    table = split.data.table
    weight = block.weight
    total = weight.sum()
    residuals = block.targets - weight @ block.targets / total
    weighted = residuals * weight[:, None]
    # With `has_repeats`, a weight counts independent observations.
    covariance = weighted.T @ (residuals if split.sample.has_repeats else weighted) / total
    noise = np.trace(covariance) or 1.0  # the sum of squares that one degree of freedom gains
    n_targets = noise**2 / (np.vdot(covariance, covariance) or 1.0)  # Satterthwaite's estimate

    encoder = split.data.encoder
    slices = encoder.output_slices
    numeric = np.r_[: slices.missing.stop, slices.target_means.stop : len(encoder.source_indices)]
    sums_of_squares = np.zeros(table.n_numeric + len(table.codes))
    n_terms = np.ones(len(sums_of_squares))
    for x in (block.features[:, numeric], np.abs(block.features[:, numeric])):
        x = x - weight.astype(x.dtype) @ x / np.float32(total)
        scatter = weight.astype(x.dtype) @ np.square(x) + 1e-6 * total
        gains = np.square(x.T @ weighted.astype(x.dtype)).sum(axis=1) / scatter
        np.maximum.at(sums_of_squares, encoder.source_indices[numeric], gains)
    for j, codes in enumerate(table.codes, table.n_numeric):
        if j - table.n_numeric in table.texts:
            continue
        groups = np.unique(codes[split.sample.unit_rows], return_inverse=True)[1]
        sums = np.array([np.bincount(groups, column) for column in weighted.T])
        sums_of_squares[j] = (np.square(sums) / np.bincount(groups, weight)).sum()
        n_terms[j] = max(int(groups.max()), 1)
    excess = np.maximum(sums_of_squares - n_terms * noise, 0)
    explained = excess / (np.vdot(weighted, residuals) or 1.0)
    return sums_of_squares / (n_terms * noise), n_terms * n_targets, explained
