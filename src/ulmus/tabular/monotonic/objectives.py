"""The losses of a monotonic fit, as functions of its (n, k) linear outputs."""

from typing import Protocol

import numpy as np
from scipy.special import expit

from ulmus.blocks import Array

MIN_CURVATURE = 1e-5  # bounds the Newton step of a confidently misclassified row


class Objective(Protocol):
    @property
    def is_quadratic(self) -> bool:
        """Whether one Newton step reaches the minimum."""

    def compute_initial_outputs(self, targets: Array, weight: Array) -> Array:
        """Return the (k,) best constant outputs."""

    def compute_losses(self, outputs: Array, targets: Array) -> Array:
        """Return the (n,) loss of each row."""

    def compute_newton_terms(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        """Return the (n, k) Newton steps of the outputs, and half the (n,) second derivatives."""


class SquaredObjective:
    is_quadratic = True

    def compute_initial_outputs(self, targets: Array, weight: Array) -> Array:
        return np.asarray(np.average(targets, axis=0, weights=weight))

    def compute_losses(self, outputs: Array, targets: Array) -> Array:
        return np.asarray(np.square(targets - outputs).sum(axis=1))

    def compute_newton_terms(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        return targets - outputs, np.ones(len(targets))


class LogisticObjective:
    """The binomial deviance of one column of log-odds."""

    is_quadratic = False

    def compute_initial_outputs(self, targets: Array, weight: Array) -> Array:
        return np.asarray(np.log((weight @ targets + 0.5) / (weight @ (1 - targets) + 0.5)))

    def compute_losses(self, outputs: Array, targets: Array) -> Array:
        return np.asarray(2 * (np.logaddexp(0, outputs) - targets * outputs)[:, 0])

    def compute_newton_terms(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        probabilities = expit(outputs)
        curvature = np.maximum(probabilities * (1 - probabilities), MIN_CURVATURE)
        return (targets - probabilities) / curvature, curvature[:, 0]
