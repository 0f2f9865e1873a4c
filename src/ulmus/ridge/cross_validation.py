"""Cross-validation over groups of rows, which replaces leave-one-out when rows are dependent.

The moments of each fold are computed once. The fit without a fold then needs only the sum of the
other folds' moments, so the cost is one pass over the rows and one factorisation per fold.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ulmus.blocks import Array
from ulmus.ridge.factorisation import Factorisation, eigendecompose_moments, make_factoriser
from ulmus.ridge.leave_one_out import LooBlock
from ulmus.ridge.moments import Moments, TrainingBlock
from ulmus.ridge.readout import Readout

# A fit without a fold lacks some groups, which makes its error too large if groups are few.
_MAX_FEW_GROUPS = 100
_FOLDS_FOR_FEW_GROUPS = 8
_FOLDS_FOR_MANY_GROUPS = 5


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """Predicts each row of `block` without its fold. It has the methods of a `LooBlock`."""

    block: TrainingBlock
    folds: Array  # (n,): each row's index in `training_moments`
    training_moments: Sequence[Moments]  # for each fold, the moments of all rows outside it

    @classmethod
    def from_parts(
        cls, block: TrainingBlock, folds: Array, parts: Sequence[Moments]
    ) -> CrossValidation:
        """`parts` has the moments of each fold, then those of any rows that are never held out."""
        others = ([*parts[:fold], *parts[fold + 1 :]] for fold in range(folds.max() + 1))
        return cls(block, folds, [Moments.from_parts(each) for each in others])

    def predict(self, alpha: float) -> Array:
        """Return the (n, k) outputs, from one Cholesky factorisation per fold."""
        return self._compute_outputs([factorise(alpha) for factorise in self._factorisers], alpha)

    def compute_residuals(self, alpha: float) -> Array:
        """Return the (n, k) targets minus the outputs. All alphas share the factorisations."""
        return np.asarray(self.block.targets - self._compute_outputs(self._spectra, alpha))

    def compute_squared_errors(self, alphas: Array) -> Array:
        """Return the squared residuals, summed over the targets, shape (n, a)."""
        return np.column_stack([np.square(self.compute_residuals(a)).sum(axis=1) for a in alphas])

    def _compute_outputs(self, solvers: Sequence[Factorisation], alpha: float) -> Array:
        outputs = np.empty(self.block.targets.shape)
        for fold, (solver, features) in enumerate(zip(solvers, self._features, strict=True)):
            outputs[self.folds == fold] = Readout.from_factorisation(solver, alpha)(features)
        return outputs

    @cached_property
    def _features(self) -> list[Array]:
        return [self.block.features[self.folds == i] for i in range(len(self.training_moments))]

    @cached_property
    def _factorisers(self) -> list[Callable[[float], Factorisation]]:
        return [make_factoriser(moments) for moments in self.training_moments]

    @cached_property
    def _spectra(self) -> list[Factorisation]:
        return [eigendecompose_moments(moments) for moments in self.training_moments]


def prepare_validation(block: TrainingBlock, groups: Array | None) -> LooBlock | CrossValidation:
    """Prepare out-of-sample residuals: by leave-one-out, or over the (n,) `groups` if given."""

    def compute_moments(rows: Array) -> Moments:
        part = TrainingBlock(block.features[rows], block.targets[rows], block.weight[rows])
        return Moments.from_block(part)

    if groups is None or len(groups) < 2:
        moments = compute_moments(np.arange(len(block.weight)))
        return eigendecompose_moments(moments).prepare_loo(block, block.weight)
    folds = assign_folds(len(groups), count_folds(len(np.unique(groups))), groups)
    parts = [compute_moments(folds == fold) for fold in range(folds.max() + 1)]
    return CrossValidation.from_parts(block, folds, parts)


def assign_folds(n_rows: int, n_folds: int, groups: Array | None = None) -> Array:
    """Return the fold of each row. The rows of one of the (n_rows,) `groups` share a fold.

    The assignment is round-robin, so rows must be in random order, and `groups` must be hashes.
    With fewer groups than `n_folds`, the last folds are empty. A single group, which a sample may
    be left with, cannot be held out, so its rows are assigned as if there were no groups.
    """
    if groups is None or (groups == groups[:1]).all():
        return np.arange(n_rows) % n_folds
    return np.asarray(np.unique(groups, return_inverse=True)[1] % n_folds)


def count_folds(n_groups: int) -> int:
    """Return the number of folds with which to cross-validate `n_groups` groups."""
    return _FOLDS_FOR_FEW_GROUPS if n_groups <= _MAX_FEW_GROUPS else _FOLDS_FOR_MANY_GROUPS
