"""Ridge regression from additive moments.

Every Ulmus model minimises

    sum_i w_i |y_i - h_i B - c|^2 + alpha |B|^2

over the coefficients B (p, k) and the intercept c (k,), for n rows of features h_i, targets y_i
and weights w_i. H (n, p) and Y (n, k) denote those rows, centred and multiplied by sqrt(w_i).

    Moments.from_block(block)                    H'H and H'Y, additive over rows       O(n p^2)
    factorise_moments(moments)                   reused for every target and alpha     O(p^3)
    Readout.from_factorisation(solver, alpha)    B and c                               O(p^2 k)
    solver.prepare_loo(block, weight)            exact leave-one-out residuals         O(n p^2)

scikit-learn's Ridge and RidgeCV need all rows in memory, and cannot add, remove or merge rows.
"""

from ulmus.ridge.cross_validation import (
    CrossValidation,
    assign_folds,
    count_folds,
    prepare_validation,
)
from ulmus.ridge.ensemble import fit_ensemble_weights, solve_simplex_least_squares
from ulmus.ridge.factorisation import (
    Factorisation,
    eigendecompose_moments,
    factorise_moments,
    make_factoriser,
)
from ulmus.ridge.leave_one_out import LooBlock
from ulmus.ridge.moments import Moments, TrainingBlock
from ulmus.ridge.penalty import compute_gcv_errors, fit_ridge_loo, make_alpha_grid, select_alpha
from ulmus.ridge.readout import Readout, clip_residuals, refine_readout
from ulmus.ridge.scatter import Gram, GramFactor
from ulmus.store import RecordSpec, register_records

__all__ = [
    "CrossValidation",
    "Factorisation",
    "Gram",
    "GramFactor",
    "LooBlock",
    "Moments",
    "Readout",
    "TrainingBlock",
    "assign_folds",
    "clip_residuals",
    "compute_gcv_errors",
    "count_folds",
    "eigendecompose_moments",
    "factorise_moments",
    "fit_ensemble_weights",
    "fit_ridge_loo",
    "make_alpha_grid",
    "make_factoriser",
    "prepare_validation",
    "refine_readout",
    "select_alpha",
    "solve_simplex_least_squares",
]

# The classes of this package that a model file can hold.
RECORDS = register_records(
    RecordSpec(Readout, "Readout", "moments alpha coef intercept"),
    RecordSpec(
        Moments,
        "Moments",
        "weight x_mean y_mean scatter yy noise:rounding_error yy_floor negative_weight",
    ),
    RecordSpec(Gram, "Gram", "xx xy"),
    RecordSpec(GramFactor, "Root", "x y"),
)
