"""Test whether an integer column acts as a category, as a postcode does."""

import numpy as np

from ulmus.blocks import Array

_MIN_RECURRING_VALUES = 25  # tree splits can isolate each of fewer values, such as hours
_MIN_Z_SCORE = 4.0
_MAX_CONTRAST = 9.0  # limits the evidence from one value, such as a step or an outlier
_MIN_VARIANCE_FRACTION = 0.002  # of the targets' variance; a smaller contrast is no evidence
_MIN_ROUGH_FRACTION = 0.1  # of the variance of the values' means


def is_numeric_code(values: Array, targets: Array, counts: Array) -> bool:
    """Return whether a value's mean target differs from the interpolation of its neighbours'.

    The contrast of a value is that difference. For a smooth effect, its variance is the one that
    the noise within the three values explains. All arguments have shape (n,), and each row
    represents `counts` observations.
    """
    distinct, codes, sizes = np.unique(values, return_inverse=True, return_counts=True)
    is_kept = (sizes > 1) & ~np.isnan(distinct)
    if is_kept.sum() < _MIN_RECURRING_VALUES:
        return False
    totals = np.bincount(codes, counts)
    means = np.bincount(codes, counts * targets) / totals
    scatter = np.bincount(codes, counts * np.square(targets - means[codes]))
    distinct, totals, means, scatter = (x[is_kept] for x in (distinct, totals, means, scatter))
    degrees = sizes[is_kept] - 1
    # The noise may grow with the value, so it is also estimated from the three values alone.
    local_scatter, local_degrees = (np.convolve(x, np.ones(3), "valid") for x in (scatter, degrees))
    noise = np.maximum(local_scatter / local_degrees, scatter.sum() / degrees.sum())

    right = np.diff(distinct)[:-1] / (distinct[2:] - distinct[:-2])
    contrasts = means[1:-1] - (1 - right) * means[:-2] - right * means[2:]
    variances = noise * (1 / totals[1:-1] + (1 - right) ** 2 / totals[:-2] + right**2 / totals[2:])
    variances += _MIN_VARIANCE_FRACTION * (targets.var() or 1)
    ratios = np.minimum(contrasts**2 / variances, _MAX_CONTRAST)
    # Adjacent contrasts are correlated, which doubles the variance of their chi-squared sum.
    z_score = (ratios.mean() - 1) * np.sqrt(len(ratios) / 4)
    return bool(
        z_score > _MIN_Z_SCORE and np.mean(contrasts**2) > _MIN_ROUGH_FRACTION * means.var()
    )
