"""Selection of each term's alpha by cross-validation.

Screening bounds the number of nonlinear covariate terms. Coordinate descent then tries each alpha
for one term at a time. A trial changes a few diagonal entries of each fold's system, so it is a
low-rank update of that system's inverse, and not a new solve.
"""

from dataclasses import dataclass, replace

import numpy as np

from ulmus.blocks import Array, ceil_div, splitmix64
from ulmus.forecast import defaults
from ulmus.forecast.effects.regression import (
    CONSTANT,
    FEATURES,
    TARGET,
    DifferenceRegression,
    PointGroups,
    compute_weighted_grams,
)

_N_SWEEPS = 2


def select_alphas(
    regression: DifferenceRegression, samples: PointGroups, base_coef: Array | None = None
) -> tuple[Array, Array]:
    """Return the alphas (terms,) with the least held-out error, and their mean coefficients (q,).

    Each group of `samples` is cross-validated separately, and the errors are summed. The targets
    are the residuals of `base_coef` (q,).
    """
    is_candidate = screen_terms(regression, samples, base_coef)
    is_column = np.repeat(is_candidate, regression.widths)
    candidates = regression.select_terms(is_candidate)
    folds = _split_folds(regression, samples)
    grams = candidates.compute_grams(folds, None if base_coef is None else base_coef[is_column])
    grams = grams.reshape(len(samples.sizes), defaults.EFFECT_FOLDS, *grams.shape[1:])
    alphas = np.full(len(regression.terms), np.inf)
    alphas[is_candidate] = descend_alphas(candidates, grams)
    coef = np.zeros(len(is_column))
    coef[is_column] = candidates.solve_coef(grams.sum(axis=1), alphas[is_candidate]).mean(axis=0)
    return alphas, coef


def screen_terms(
    regression: DifferenceRegression, samples: PointGroups, base_coef: Array | None = None
) -> Array:
    """Return a mask of the terms to cross-validate.

    It includes the linear and calendar terms, and those of `base_coef`. The other terms are ranked
    by how much of the residuals of those terms each explains alone, beyond chance.
    """
    is_candidate = np.array([term.linear_term is None for term in regression.terms])
    if base_coef is not None:
        term_starts = np.cumsum(regression.widths) - regression.widths
        is_candidate |= np.logical_or.reduceat(base_coef != 0, term_starts)
        base_coef = base_coef[np.repeat(is_candidate, regression.widths)]
    screened = np.flatnonzero(~is_candidate)
    min_count, max_count = defaults.SCREENED_TERM_BOUNDS
    if len(screened) <= min_count or not len(samples.points):
        return np.ones(len(is_candidate), bool)
    gains = _estimate_gains(
        regression, _subsample_points(regression, samples), is_candidate, base_coef
    )
    min_gains = _compute_min_gains(regression, len(samples.points))[screened]
    scores = gains / min_gains
    count = np.clip(np.count_nonzero(scores > defaults.MIN_SCREENING_SCORE), min_count, max_count)
    is_candidate[screened[np.argsort(-scores, kind="stable")[:count]]] = True
    return is_candidate


def descend_alphas(regression: DifferenceRegression, fold_grams: Array) -> Array:
    """Return the alphas found by coordinate descent on `fold_grams` (samples, folds, ., .)."""
    grid = defaults.EFFECT_ALPHAS
    choices = np.array([len(grid) - 1 if term.is_default else 0 for term in regression.terms])
    fits = _FoldFits(regression, fold_grams, grid[choices])
    min_gains = _compute_min_gains(regression, fold_grams[..., CONSTANT, CONSTANT].sum())
    stops = np.cumsum(regression.widths)
    n_unchanged = 0
    for j in [*range(len(choices))] * _N_SWEEPS:
        columns = slice(stops[j] - regression.widths[j], stops[j])
        update = fits.compute_update(columns, grid[choices[j]])
        changes = fits.compute_error_changes(update)
        best = np.argmin(changes)
        if changes[best] < -min_gains[j] * abs(fits.error):
            fits.apply_update(update, best)
            choices[j] = best
            n_unchanged = 0
        n_unchanged += 1
        if n_unchanged == len(choices):
            break
    return np.asarray(grid[choices])


@dataclass(frozen=True, eq=False)
class _TermUpdate:
    """The effect on K fits of moving a term of width w to each of the T alphas of the grid.

    With U = `directions` and D = diag(`scales[:, t]`), alpha t adds U D U' to the inverse, and
    U D `projections` to the coefficients.
    """

    columns: slice
    directions: Array  # (K, q, w)
    projections: Array  # (K, w)
    scales: Array  # (K, T, w)


class _FoldFits:
    """K ridge fits, each without one fold, on features that are normalised for that fit."""

    def __init__(self, regression: DifferenceRegression, fold_grams: Array, alphas: Array) -> None:
        n_samples, n_folds, size, _ = fold_grams.shape
        # Summing the other folds avoids the cancellation error of a subtraction from the total.
        train = (1 - np.eye(n_folds)) @ fold_grams.reshape(n_samples, n_folds, -1)
        held_out = fold_grams.reshape(-1, size, size)
        self.xx, self.xy, factors = regression.normalise_grams(
            train.reshape(held_out.shape), np.ones(len(alphas))
        )
        self.held_out_xx = held_out[:, FEATURES, FEATURES] * factors[:, :, None] * factors[:, None]
        self.held_out_xy = held_out[:, FEATURES, TARGET] * factors
        self.held_out_yy = held_out[:, TARGET, TARGET].sum()
        penalties = np.repeat(alphas, regression.widths)
        kept = np.flatnonzero(np.isfinite(penalties))
        block = (slice(None), kept[:, None], kept)
        self.inverse = np.zeros_like(self.xx)  # of X'X + diag(alphas); 0 for a dropped feature
        self.inverse[block] = np.linalg.inv(self.xx[block] + np.diag(penalties[kept]))
        self._set_coef((self.inverse @ self.xy[..., None])[..., 0])

    def compute_update(self, columns: slice, alpha: float) -> _TermUpdate:
        """Diagonalise the Schur complement of the term in `columns`, which now has `alpha`."""
        if np.isfinite(alpha):
            eigenvalues, basis = np.linalg.eigh(self.inverse[:, columns, columns])
            directions = self.inverse[:, :, columns] @ (basis / eigenvalues[:, None])
            eigenvalues = 1 / eigenvalues - alpha
        else:
            directions = -(self.inverse @ self.xx[:, :, columns])
            directions[:, columns] = np.eye(directions.shape[2])
            eigenvalues, basis = np.linalg.eigh(self.xx[:, columns] @ directions)
            directions = directions @ basis
        eigenvalues = np.maximum(eigenvalues, 0)[:, None]
        scales = 1 / (eigenvalues + defaults.EFFECT_ALPHAS[:, None]) - 1 / (eigenvalues + alpha)
        return _TermUpdate(columns, directions, (self.xy[:, None] @ directions)[:, 0], scales)

    def compute_error_changes(self, update: _TermUpdate) -> Array:
        """Return the change of `error` for each alpha of the grid."""
        steps = update.scales * update.projections[:, None]
        slopes = self.gradient[:, None] @ update.directions
        curvatures = update.directions.mT @ (self.held_out_xx @ update.directions)
        return np.asarray(np.vecdot(steps, 2 * slopes + steps @ curvatures).sum(axis=0))

    def apply_update(self, update: _TermUpdate, choice: int | np.integer) -> None:
        scaled = update.directions * update.scales[:, choice, None]
        self.inverse += scaled @ update.directions.mT
        coef = self.coef + (scaled @ update.projections[..., None])[..., 0]
        if np.isinf(defaults.EFFECT_ALPHAS[choice]):  # remove the rounding error
            self.inverse[:, update.columns] = 0
            self.inverse[:, :, update.columns] = 0
            coef[:, update.columns] = 0
        self._set_coef(coef)

    def _set_coef(self, coef: Array) -> None:
        self.coef = coef
        # Half the gradient of `error`, the held-out squared error over all fits.
        self.gradient = (self.held_out_xx @ coef[..., None])[..., 0] - self.held_out_xy
        self.error = self.held_out_yy + np.vdot(coef, self.gradient - self.held_out_xy)


def _compute_min_gains(regression: DifferenceRegression, n_points: float) -> Array:
    """Return the relative error reduction that each term's features could give by chance."""
    n_seasons = n_points / regression.lag
    return np.asarray(
        np.clip(regression.widths / (2 * n_seasons + 1), *defaults.EFFECT_GAIN_BOUNDS)
    )


def _split_folds(regression: DifferenceRegression, samples: PointGroups) -> PointGroups:
    """Split each sample by time, so that correlated series are held out together."""
    sample_indices = np.repeat(np.arange(len(samples.sizes)), samples.sizes)
    order = np.lexsort((samples.points.get_ticks(regression.panel), sample_indices))
    size, remainder = np.divmod(samples.sizes[:, None], defaults.EFFECT_FOLDS)
    sizes = size + (np.arange(defaults.EFFECT_FOLDS) < remainder)
    return PointGroups(samples.points[order], sizes.ravel())


def _subsample_points(regression: DifferenceRegression, samples: PointGroups) -> PointGroups:
    """Sample by a hash, because evenly spaced points could miss some times of day."""
    panel = regression.panel
    points = samples.points
    hashes = splitmix64(panel.id_hashes[points.series] + points.get_ticks(panel).view(np.uint64))
    return samples.filter_points(hashes % ceil_div(len(points), defaults.MAX_SCREENING_POINTS) == 0)


def _estimate_gains(
    regression: DifferenceRegression, samples: PointGroups, is_base: Array, base_coef: Array | None
) -> Array:
    """Return the fraction of the residuals of the `is_base` terms that each other term explains."""
    base = regression.select_terms(is_base)
    # A hinge needs its linear term, whose slope it changes on one side.
    pairs = [
        replace(regression, terms=[term.linear_term, term])
        for term, is_excluded in zip(regression.terms, is_base, strict=True)
        if term.linear_term and not is_excluded
    ]
    alphas = np.full(2, defaults.SCREENING_ALPHA)
    explained = np.zeros(len(pairs))
    total = 0.0
    for indices in samples.split_batches(base.widths.sum()):
        points, is_real = samples.pad_groups(indices)
        design = base.build_design(points, len(indices), base_coef)
        weights = base.fit_weights(design, points, is_real)
        residuals = base.compute_pilot_residuals(design, weights)
        squares = np.vecdot(residuals, weights * residuals)
        total += squares.sum()
        chance_per_feature = (squares / samples.sizes[indices]).sum()
        for j, pair in enumerate(pairs):
            design = pair.build_design(points, len(indices))
            design[:, TARGET] = residuals
            grams = compute_weighted_grams(design, weights)
            explained[j] += np.vdot(pair.solve_coef(grams, alphas), grams[:, FEATURES, TARGET])
            explained[j] -= chance_per_feature * pair.widths[1]
    return explained / (total or 1.0)
