"""Select the regularisation strength alpha by leave-one-out or generalised cross-validation."""

from dataclasses import replace

import numpy as np

from ulmus.blocks import Array
from ulmus.ridge.cross_validation import CrossValidation, prepare_validation
from ulmus.ridge.factorisation import DualFactorisation, PrimalFactorisation, eigendecompose_moments
from ulmus.ridge.leave_one_out import LooBlock
from ulmus.ridge.moments import Moments, TrainingBlock
from ulmus.ridge.readout import Readout
from ulmus.ridge.scatter import EPS

_STEPS_PER_DECADE = 3
_DEFAULT_TOLERANCE = 5e-4


def make_alpha_grid(spectrum: PrimalFactorisation | DualFactorisation) -> Array:
    """Return ascending alphas, from an almost unregularised fit to an almost constant one.

    They lie on a fixed logarithmic grid, so that rounding in the eigenvalues does not move them.
    """
    largest = float(spectrum.eigenvalues.max(initial=0.0))
    if largest <= spectrum.cutoff:
        return np.ones(1)
    min_alpha = max(spectrum.get_min_eigenvalue(0.0) / 1e5, largest / 1e10, spectrum.cutoff)
    first, last = np.ceil(_STEPS_PER_DECADE * np.log10([min_alpha, 30 * largest]))
    return np.asarray(10 ** (np.arange(first, last + 1) / _STEPS_PER_DECADE))


def select_alpha(alphas: Array, errors: Array, tolerance: float = _DEFAULT_TOLERANCE) -> float:
    """Select the largest, and so best-conditioned, alpha whose error is close to the minimum.

    `alphas` is sorted, and `tolerance` is relative to the minimum of their validation `errors`. If
    all errors are 0, as for constant targets, the middle alpha is selected.
    """
    if not errors.any():
        return float(alphas[len(alphas) // 2])
    return float(alphas[errors <= errors.min() * (1 + tolerance)].max())


def fit_ridge_loo(
    block: TrainingBlock,
    alphas: Array | None = None,
    tolerance: float = _DEFAULT_TOLERANCE,
    groups: Array | None = None,
) -> tuple[Readout, Array]:
    """Fit ridge regression, selecting one alpha by the weighted leave-one-out squared error.

    Args:
        block: Features (n, p), targets (n, k) and weights (n,). It is not modified.
        alphas: Sorted candidates, shape (a,). Defaults to `make_alpha_grid`.
        tolerance: As in `select_alpha`.
        groups: The (n,) hash of each row's group. Whole groups are then held out.

    Returns:
        The readout at the selected alpha, and its leave-one-out residuals, shape (n, k).
    """
    moments = Moments.from_block(replace(block, features=block.features.copy()))
    spectrum = eigendecompose_moments(moments)
    alphas = make_alpha_grid(spectrum) if alphas is None else alphas
    if groups is None:
        loo: LooBlock | CrossValidation = spectrum.prepare_loo(block, block.weight)
    else:
        loo = prepare_validation(block, groups)
    alpha = select_alpha(alphas, block.weight @ loo.compute_squared_errors(alphas), tolerance)
    return Readout.from_factorisation(spectrum, alpha), loo.compute_residuals(alpha)


def compute_gcv_errors(
    spectrum: PrimalFactorisation | DualFactorisation, alphas: Array, n_rows: float
) -> Array:
    """Return the generalised cross-validation error (Golub, Heath and Wahba) for each alpha.

    This is leave-one-out with each leverage replaced by the mean over `n_rows`, so moments suffice.
    """
    total = spectrum.moments.yy.sum()
    residual = np.maximum(total - spectrum.compute_explained_squares(alphas), EPS * total)
    mean_leverage = (1 + spectrum.eigenvalues @ spectrum.invert_eigenvalues(alphas)) / n_rows
    return np.asarray(residual / spectrum.moments.weight / np.maximum(1 - mean_leverage, EPS) ** 2)
