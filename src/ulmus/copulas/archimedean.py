"""The Clayton, Frank and Gumbel copulas: C(u) = psi(t), where t = sum_j psi^-1(u_j).

Under strong dependence t overflows or underflows, so all functions work with logarithms.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import ClassVar, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import spence

from ulmus.blocks import Array, checks
from ulmus.copulas.base import Copula, RandomStreams
from ulmus.copulas.holdout import HoldoutSplit
from ulmus.copulas.ranks import Ranks

_MAX_TAU = 0.99
_MAX_THETA = 1e12  # the rounding error of a log density is proportional to theta
_LOG_TINY = -40.0  # for x < exp(-40), 1 - exp(-x) and log(1 + x) equal x in float64


class ArchimedeanCopula(Copula):
    """A copula with a generator psi, and one parameter of positive dependence for all columns.

    `fit` selects the theta whose Kendall's tau is the data's median tau-b, clipped to [0, 0.99].

    Attributes:
        theta_: The strength of dependence.
        tau_: Kendall's tau between any two columns.
    """

    independent_theta: ClassVar[float] = 0.0
    theta_: float

    def __init__(self, theta: float | None = None, dim: int = 2) -> None:
        dim = checks.count("dim", dim, 1)
        if theta is not None:
            min_theta = self.independent_theta
            self.theta_ = checks.check_number("theta", theta, minimum=min_theta, maximum=_MAX_THETA)
            self.dim_ = dim

    @property
    def tau_(self) -> float:
        return self._compute_tau(self.theta_)

    def estimate(self, ranks: Ranks) -> Self:
        self.theta_ = self._compute_theta(min(max(ranks.median_tau, 0.0), _MAX_TAU))
        self.dim_ = ranks.dim
        return self

    def try_out(self, split: HoldoutSplit) -> float:
        fitted = type(self)().estimate(split.training)
        return float(fitted._compute_log_density(split.uniforms).mean())

    @property
    def _is_independent(self) -> bool:
        return self.dim_ == 1 or self.theta_ - self.independent_theta < 1e-15

    def _compute_log_density(self, U: Array) -> Array:
        """Use c(u) = |d-th derivative of psi at t| prod_j |derivative of psi^-1 at u_j|."""
        if self._is_independent:
            return np.zeros(len(U))
        log_inverses, log_slopes = self._invert_generator(U)
        log_derivative = self._compute_log_derivative(_log_sum_exp(log_inverses))
        return np.asarray(log_derivative + log_slopes.sum(axis=1))

    def _draw_samples(self, n: int, streams: RandomStreams) -> Array:
        """Use Marshall and Olkin's method: u_j = psi(E_j / V), with E_j exponential."""
        exponentials = streams.draw_exponential(n, self.dim_)
        if self._is_independent:
            return np.asarray(np.exp(-exponentials))
        log_frailty = self._draw_log_frailty(n, streams)
        return self._evaluate_generator(np.log(exponentials) - log_frailty[:, None])

    @staticmethod
    @abstractmethod
    def _compute_tau(theta: float) -> float: ...

    @staticmethod
    @abstractmethod
    def _compute_theta(tau: float) -> float: ...

    @abstractmethod
    def _evaluate_generator(self, log_t: Array) -> Array:
        """Return psi(t)."""

    @abstractmethod
    def _invert_generator(self, U: Array) -> tuple[Array, Array]:
        """Return log psi^-1(u) and log |derivative of psi^-1 at u|."""

    @abstractmethod
    def _compute_log_derivative(self, log_t: Array) -> Array:
        """Return log |d-th derivative of psi at t|."""

    @abstractmethod
    def _draw_log_frailty(self, n: int, streams: RandomStreams) -> Array:
        """Draw (n,) values of log V, where the distribution of V has the Laplace transform psi."""


class ClaytonCopula(ArchimedeanCopula):
    """Lower-tail dependence: psi(t) = (1 + t)^(-1 / theta). theta = 0 is independence."""

    family = "clayton"

    @staticmethod
    def _compute_tau(theta: float) -> float:
        return theta / (theta + 2)

    @staticmethod
    def _compute_theta(tau: float) -> float:
        return 2 * tau / (1 - tau)

    def _evaluate_generator(self, log_t: Array) -> Array:
        return np.asarray(np.exp(-_log_one_plus(log_t) / self.theta_))

    def _invert_generator(self, U: Array) -> tuple[Array, Array]:
        """Use psi^-1(u) = u^-theta - 1."""
        theta = self.theta_
        log_u = np.log(U)
        return _log_expm1(np.log(-theta * log_u)), np.log(theta) - (theta + 1) * log_u

    def _compute_log_derivative(self, log_t: Array) -> Array:
        power = 1 / self.theta_
        log_constant = np.log(power + np.arange(self.dim_)).sum()
        return np.asarray(log_constant - (power + self.dim_) * _log_one_plus(log_t))

    def _draw_log_frailty(self, n: int, streams: RandomStreams) -> Array:
        """Draw V ~ Gamma(a), a = 1 / theta, as Gamma(a + 1) U^(1 / a) to avoid underflow."""
        log_gamma = np.log(streams.draw_gamma(1 / self.theta_ + 1, n))
        return np.asarray(log_gamma - self.theta_ * streams.draw_exponential(n))


class FrankCopula(ArchimedeanCopula):
    """Symmetric dependence that is strongest at the centre. theta = 0 is independence.

    psi(t) = -log(1 - p exp(-t)) / theta with p = 1 - exp(-theta). It is evaluated as
    log(1 + y) / theta with the odds y = 1 / (exp(t) / p - 1), which is accurate when p rounds to 1.
    """

    family = "frank"

    @staticmethod
    def _compute_tau(theta: float) -> float:
        """Return 1 - 4 (1 - D) / theta for the Debye function D, or its series for small theta."""
        if theta < 0.1:
            return theta / 9 - theta**3 / 900 + theta**5 / 52920
        debye = spence(np.exp(-theta)) / theta
        return float(1 - 4 * (1 - debye) / theta)

    @staticmethod
    def _compute_theta(tau: float) -> float:
        return float(brentq(lambda theta: FrankCopula._compute_tau(theta) - tau, 0, 4 / (1 - tau)))

    def _evaluate_generator(self, log_t: Array) -> Array:
        return np.asarray(_log_one_plus(self._compute_log_odds(log_t)) / self.theta_)

    def _invert_generator(self, U: Array) -> tuple[Array, Array]:
        """Use psi^-1(u) = log(1 + (1 - exp(-theta (1 - u))) / (exp(theta u) - 1))."""
        log_theta = np.log(self.theta_)
        log_numerator = _log_one_minus_exp(log_theta + np.log1p(-U))
        log_denominator = _log_expm1(log_theta + np.log(U))
        return _log_log1p(log_numerator - log_denominator), log_theta - log_denominator

    def _compute_log_derivative(self, log_t: Array) -> Array:
        """Use the form P(y) / theta, where the polynomial P does not depend on theta."""
        log_coefficients = _compute_frank_log_coefficients(self.dim_)
        log_polynomial = _log_polynomial(log_coefficients, self._compute_log_odds(log_t))
        return np.asarray(log_polynomial - np.log(self.theta_))

    def _draw_log_frailty(self, n: int, streams: RandomStreams) -> Array:
        """Draw a log-series V: geometric, with the ratio 1 - exp(-theta U) for a uniform U."""
        log_exponential = np.log(streams.draw_exponential(n))
        log_v = log_exponential - _log_geometric_rate(self.theta_ * streams.draw_uniform(n))
        # Above exp(40), every float is already an integer.
        return np.where(log_v > 40, log_v, np.log1p(np.floor(np.exp(np.minimum(log_v, 40)))))

    def _compute_log_odds(self, log_t: Array) -> Array:
        return -_log_expm1(np.logaddexp(log_t, _log_geometric_rate(np.asarray(self.theta_))))


class GumbelCopula(ArchimedeanCopula):
    """Upper-tail dependence: psi(t) = exp(-t^(1 / theta)). theta = 1 is independence."""

    family = "gumbel"
    independent_theta = 1.0

    @staticmethod
    def _compute_tau(theta: float) -> float:
        return (theta - 1) / theta

    @staticmethod
    def _compute_theta(tau: float) -> float:
        return 1 / (1 - tau)

    def _evaluate_generator(self, log_t: Array) -> Array:
        return np.asarray(np.exp(-np.exp(log_t / self.theta_)))

    def _invert_generator(self, U: Array) -> tuple[Array, Array]:
        """Use psi^-1(u) = (-log u)^theta."""
        log_u = np.log(U)
        log_log_u = np.log(-log_u)
        return self.theta_ * log_log_u, np.log(self.theta_) + (self.theta_ - 1) * log_log_u - log_u

    def _compute_log_derivative(self, log_t: Array) -> Array:
        """Use the form exp(-x) P(x) / (theta t^d), for a polynomial P in x = t^(1 / theta)."""
        log_x = log_t / self.theta_
        log_p = _log_polynomial(_compute_gumbel_log_coefficients(self.dim_, self.theta_), log_x)
        return np.asarray(log_p - np.exp(log_x) - np.log(self.theta_) - self.dim_ * log_t)

    def _draw_log_frailty(self, n: int, streams: RandomStreams) -> Array:
        """Draw a positive stable V with index 1 / theta, by Kanter's representation."""
        angle = np.pi * streams.draw_uniform(n)
        log_ratio = np.log(np.sin(self.tau_ * angle) / streams.draw_exponential(n))
        log_sines = np.log(np.sin(angle / self.theta_)) - self.theta_ * np.log(np.sin(angle))
        return np.asarray(log_sines + (self.theta_ - 1) * log_ratio)


@lru_cache(maxsize=16)
def _compute_frank_log_coefficients(d: int) -> Array:
    """Differentiate repeatedly: the derivative of y^k is -(k y^k + k y^(k + 1))."""
    return _solve_log_recurrence(d, lambda n, k: (k, k))


@lru_cache(maxsize=16)
def _compute_gumbel_log_coefficients(d: int, theta: float) -> Array:
    """Differentiate repeatedly, because the closed form is an alternating sum that cancels.

    The derivative of exp(-x) x^k / t^n is
    -exp(-x) ((n - k / theta) x^k + x^(k + 1) / theta) / t^(n + 1).
    """
    tau = (theta - 1) / theta
    return _solve_log_recurrence(d, lambda n, k: (n - k + tau * k, np.asarray(1 / theta)))


def _solve_log_recurrence(
    d: int, get_factors: Callable[[int, Array], tuple[Array, Array]]
) -> Array:
    """Return the logarithms of row d of a Pascal-like triangle that starts with [1], in O(d^2).

    `get_factors(n, k)` returns the multiples of entry k = 1..n of row n that are added to entries
    k and k + 1 of the next row. They are positive, so nothing cancels.
    """
    row = np.full(d, -np.inf)
    row[0] = 0
    k = np.arange(1.0, d)
    for n in range(1, d):
        same_factors, next_factors = get_factors(n, k[:n])
        carried = row[:n] + np.log(next_factors)
        row[:n] += np.log(same_factors)
        row[1 : n + 1] = carried + _log_one_plus(row[1 : n + 1] - carried)
    return row


def _log_polynomial(log_coefficients: Array, log_x: Array) -> Array:
    """Return log(a_1 x + ... + a_d x^d) for (d,) positive coefficients a and (n,) values x."""
    powers = np.arange(1, len(log_coefficients) + 1)
    return _log_sum_exp(log_coefficients + np.outer(log_x, powers))


def _log_sum_exp(log_terms: Array) -> Array:
    """Return the logarithm of each row's sum."""
    largest = log_terms.max(axis=1)
    return np.asarray(largest + np.log(np.exp(log_terms - largest[:, None]).sum(axis=1)))


def _log_one_plus(log_x: Array) -> Array:
    """Return log(1 + x), several times faster than `np.logaddexp(0, log_x)`."""
    return np.asarray(np.maximum(log_x, 0) + np.log1p(np.exp(-np.abs(log_x))))


def _log_one_minus_exp(log_x: Array) -> Array:
    """Return log(1 - exp(-x))."""
    x = np.exp(np.maximum(log_x, _LOG_TINY))
    return np.where(log_x < _LOG_TINY, log_x, np.log(-np.expm1(-x)))


def _log_expm1(log_x: Array) -> Array:
    """Return log(exp(x) - 1)."""
    return np.asarray(np.exp(log_x) + _log_one_minus_exp(log_x))


def _log_log1p(log_x: Array) -> Array:
    """Return log(log(1 + x)), the inverse of `_log_expm1`."""
    return np.where(log_x < _LOG_TINY, log_x, np.log(_log_one_plus(np.maximum(log_x, _LOG_TINY))))


def _log_geometric_rate(x: Array) -> Array:
    """Return log(-log q), for a geometric distribution with the ratio q = 1 - exp(-x)."""
    return _log_log1p(-_log_expm1(np.log(x)))
