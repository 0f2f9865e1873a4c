"""Leave-one-out residuals of only the last rows of a dual fit, without a full triangular inverse.

For LL' = A, the last v diagonal entries of A^-1 depend only on the last v rows and columns of L.
Inverting that block costs O(v^3), where all n rows cost O(n^3).
"""

import numpy as np
from scipy.linalg import cho_solve

from ulmus.blocks import Array, limit_blas_threads
from ulmus.blocks.linalg import invert_triangular
from ulmus.ridge.factorisation import CholeskyFactorisation, Factorisation
from ulmus.ridge.leave_one_out import LooBlock
from ulmus.ridge.moments import TrainingBlock
from ulmus.ridge.scatter import GramFactor, compute_householder_vector, restore_rows


def compute_trailing_residuals(
    solver: Factorisation, alpha: float, block: TrainingBlock, loo_weight: Array, n_rows: int
) -> Array:
    """Return the last `n_rows` of the residuals that `solver.prepare_loo` gives at `alpha`."""
    start = len(block.weight) - n_rows
    scatter = solver.moments.scatter
    if not (
        start and isinstance(solver, CholeskyFactorisation) and isinstance(scatter, GramFactor)
    ):
        return solver.prepare_loo(block, loo_weight).compute_residuals(alpha)[start:]

    # In the basis of `scatter`, row i of `block` is e_(i - 1) - scale_i normal[1:].
    normal = compute_householder_vector(block.weight)
    scale = normal[start:] / normal[0]
    right_side = np.column_stack([normal[1:], scatter.y])
    with limit_blas_threads():
        solution = cho_solve((solver.factor.T, False), right_side, check_finite=False)
    inverse = invert_triangular(solver.factor[start - 1 :, start - 1 :])
    diagonal = np.einsum("ij,ij->j", inverse, inverse)
    diagonal += scale * (scale * (normal[1:] @ solution[:, 0]) - 2 * solution[start - 1 :, 0])

    weight = block.weight[start:]
    residuals = restore_rows(solution[:, 1:], block.weight)[start:]
    residuals *= alpha / np.sqrt(weight)[:, None]
    fraction = loo_weight[start:] / weight
    one_minus_leverage = 1 - fraction + fraction * alpha * diagonal
    return LooBlock.from_residuals(residuals, one_minus_leverage).compute_residuals(alpha)
