"""Rare classes: sampling enough of their rows, and the tail term that calibrates them.

The least-squares output of a rare class stays close to the class's fraction of the rows, while its
true probability spans orders of magnitude. Its logit therefore needs a term on the scale of its own
outputs, and fitting that term needs more of its rows than a uniform sample holds.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ulmus.blocks import Array
from ulmus.tabular.dataset import Dataset
from ulmus.tabular.targets import ClassTargets

# A tail term is linear within about this many standard deviations, and logarithmic beyond.
TAIL_WIDTHS = (2.0, 20.0)  # part of the model-file format

_MAX_RARE_FRACTION = 0.1  # of the total weight
_MAX_RELATIVE_RARE_FRACTION = 0.5  # of the mean class weight, so balanced classes are never rare
_FADE_RATIOS = (3.0, 9.0)  # changes in a class's fraction between which its correction fades out


@dataclass(frozen=True, eq=False)
class TailCorrection:
    """Adds offsets + slopes . compute_tail_terms((outputs - means) * inverse_scales) to logits.

    Each array has a column for each of the k `classes`, which is 0 unless the class is rare.
    """

    classes: ClassTargets
    means: Array  # (k,): of the training targets, so the fraction of each class
    inverse_scales: Array  # (k,): 1 / the standard deviation of the outputs
    slopes: Array  # (len(TAIL_WIDTHS), k)
    offsets: Array  # (k,)

    def __call__(self, outputs: Array) -> Array:
        """Return the (n, k) corrections of the logits. The ONNX export traces this method."""
        terms = compute_tail_terms((outputs - self.means) * self.inverse_scales)
        corrections = (term * slope for term, slope in zip(terms, self.slopes, strict=True))
        return sum(corrections, self.offsets)

    def adapt_to_classes(
        self, classes: ClassTargets, means: Array, base_logits: Callable[[Array], Array]
    ) -> TailCorrection:
        """Return the correction after an update, which leaves `classes` with the fractions `means`.

        The outputs and the odds of a rare class are both proportional to its fraction. After a
        large change the fitted terms no longer describe the outputs, so they fade out.
        `base_logits` maps outputs to the logits that this correction is added to.
        """
        embedding = classes.find_indices(self.classes.labels)[:, None] == np.arange(classes.width)
        fitted_means = self.means @ embedding
        ratios = np.maximum(means, 1e-12) / np.maximum(fitted_means, 1e-12)
        fade = np.interp(np.abs(np.log(ratios)), np.log(_FADE_RATIOS), (1, 0))
        inverse_scales = self.inverse_scales @ embedding
        shifts = np.log(ratios) - (base_logits(means) - base_logits(fitted_means))
        offsets = self.offsets @ embedding + shifts * (inverse_scales > 0)
        slopes = fade * (self.slopes @ embedding)
        return replace(
            self,
            classes=classes,
            means=means,
            inverse_scales=inverse_scales / ratios,
            slopes=slopes,
            offsets=fade * offsets,
        )


def compute_tail_terms(z_scores: Array) -> list[Array]:
    """Return sign(z) c log(1 + |z| / c) for each c in `TAIL_WIDTHS`."""
    above = np.maximum(z_scores, 0.0)
    below = above - z_scores
    return [width * np.log((width + above) / (width + below)) for width in TAIL_WIDTHS]


def compute_oversampling(class_weight: Array) -> Array:
    """Return the (k,) factors that raise each rare class to the largest rare fraction; else 1."""
    limit = min(_MAX_RARE_FRACTION, _MAX_RELATIVE_RARE_FRACTION / len(class_weight))
    fractions = class_weight / class_weight.sum()
    return np.asarray(limit / np.where(fractions > 0, np.minimum(fractions, limit), limit))


def sample_stratified_units(data: Dataset, size: int) -> tuple[Array, Array]:
    """Like `UniqueRows.sample_unit_indices`, but draw the rows of rare classes more often."""
    rows = data.unique_rows
    if not data.is_classification or len(rows) <= size:
        return rows.sample_unit_indices(size)
    labels = data.encoded_targets[rows.rows, 0]
    factors = compute_oversampling(np.bincount(labels, rows.weight))
    if factors.max() == 1:
        return rows.sample_unit_indices(size)
    oversampled = replace(rows, weight=rows.weight * factors[labels])
    indices, weight = oversampled.sample_unit_indices(size)
    return indices, weight * rows.unit_weight[indices] / oversampled.unit_weight[indices]
