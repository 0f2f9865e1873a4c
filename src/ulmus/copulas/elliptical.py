"""The Gaussian and Student t copulas, which are parametrised by a correlation matrix."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import betaincinv, betaln, gammaln, ndtr, ndtri, stdtr, stdtrit

from ulmus.blocks import Array, checks
from ulmus.copulas.base import Copula, RandomStreams
from ulmus.copulas.correlation import (
    MIN_SHRINKAGE,
    Correlation,
    DenseCorrelation,
    compute_squared_norms,
)
from ulmus.copulas.holdout import HoldoutSplit
from ulmus.copulas.ranks import Ranks
from ulmus.messages import InputError

_SHRINKAGE_GRID = np.concatenate([np.geomspace(MIN_SHRINKAGE, 0.1, 16), np.linspace(0.15, 1, 18)])
_MIN_FITTED_DF = 2.0
_MAX_FITTED_DF = 50.0


class EllipticalCopula(Copula):
    """A copula with a correlation matrix R. `fit` shrinks it to (1 - shrinkage) R + shrinkage I.

    Attributes:
        correlation_: R, (d, d) and positive definite. For wide data it is built on each access.
        tau_: The (d, d) Kendall's tau of the copula, 2 arcsin(R) / pi.
    """

    def __init__(self, correlation: ArrayLike | None = None, *, shrinkage: float = 0.0) -> None:
        self.shrinkage = checks.check_number("shrinkage", shrinkage, minimum=0, maximum=1)
        if correlation is not None:
            self._set_correlation(DenseCorrelation.from_matrix(correlation))

    @property
    def correlation_(self) -> Array:
        return self._correlation.matrix

    @property
    def tau_(self) -> Array:
        return np.asarray(2 / np.pi * np.arcsin(np.minimum(self.correlation_, 1)))

    def _set_correlation(self, correlation: Correlation) -> None:
        self._correlation = correlation
        self.dim_ = correlation.dim


class GaussianCopula(EllipticalCopula):
    """The copula of a normal distribution with correlation R. It has no tail dependence.

    With z the normal quantiles of u, log c(u) = -(log det R + z' R^-1 z - z'z) / 2.
    `fit` estimates R as the correlation of the normal scores of the ranks.
    """

    family = "gaussian"

    def estimate(self, ranks: Ranks) -> Self:
        self._set_correlation(ranks.score_correlation.apply_shrinkage(self.shrinkage))
        return self

    def try_out(self, split: HoldoutSplit) -> float:
        R = _apply_best_shrinkage(split.training.score_correlation, split)
        return float(_compute_gaussian_log_density(split.normal_scores, R).mean())

    def _compute_log_density(self, U: Array) -> Array:
        return _compute_gaussian_log_density(ndtri(U), self._correlation)

    def _draw_samples(self, n: int, streams: RandomStreams) -> Array:
        return np.asarray(ndtr(self._correlation.sample(n, streams.draw_normal)))


class StudentCopula(EllipticalCopula):
    """The copula of a t distribution with correlation R. It has dependence in both tails.

    c(u) is the joint t density at the t quantiles of u, divided by the marginal densities.
    `fit` estimates R = sin(pi tau / 2), and `df` from 2 to 50 by the validation likelihood.

    Attributes:
        df_: The degrees of freedom, or 50 if there is too little data to estimate them.
    """

    family = "t"
    df_: float

    def __init__(
        self,
        correlation: ArrayLike | None = None,
        df: float | None = None,
        *,
        shrinkage: float = 0.0,
    ) -> None:
        if (correlation is None) != (df is None):
            raise InputError(
                "incomplete_parameters",
                "Only {parameter} is given. Pass both correlation and df, or neither and call fit.",
                parameter="correlation" if df is None else "df",
            )
        super().__init__(correlation, shrinkage=shrinkage)
        if df is not None:
            self.df_ = checks.check_number("df", df, minimum=1, maximum=1e6)

    def fit_ranks(self, ranks: Ranks) -> Self:
        self.df_ = _MAX_FITTED_DF
        if split := HoldoutSplit.from_ranks(ranks):
            self.try_out(split)  # tunes df_
        return self.estimate(ranks)

    def estimate(self, ranks: Ranks) -> Self:
        # sin(pi tau / 2) has no low-rank form, and the normal scores estimate nearly the same R.
        R = ranks.score_correlation if ranks.is_wide else DenseCorrelation.from_tau(ranks.tau)
        self._set_correlation(R.apply_shrinkage(self.shrinkage))
        return self

    def try_out(self, split: HoldoutSplit) -> float:
        R = _apply_best_shrinkage(DenseCorrelation.from_tau(split.training.tau), split)
        optimum = minimize_scalar(
            lambda log_df: -_score_t_copula(split, R, np.exp(log_df)),
            bounds=np.log([_MIN_FITTED_DF, _MAX_FITTED_DF]),
            method="bounded",
            options={"xatol": 0.1},
        )
        self.df_ = float(np.exp(optimum.x))
        # The BIC term for tuning df on these rows. Without it, Gaussian data often selects t.
        n_rows = len(split.validation)
        return float(-optimum.fun - np.log(n_rows) / (2 * n_rows))

    def _compute_log_density(self, U: Array) -> Array:
        R = self._correlation
        T = _compute_t_quantiles(U, self.df_)
        log_marginals = _compute_t_log_density(T, 1, self.df_).sum(axis=1)
        scales = np.maximum(np.abs(T).max(axis=1), 1)  # the square of a quantile can overflow
        radii = scales * np.sqrt(R.compute_squared_distances(T / scales[:, None]))
        log_joint = _compute_t_log_density(radii, R.dim, self.df_) - R.log_determinant / 2
        return np.asarray(log_joint - log_marginals)

    def _draw_samples(self, n: int, streams: RandomStreams) -> Array:
        scales = np.sqrt(streams.draw_gamma(self.df_ / 2, n, 1) * 2 / self.df_)
        return np.asarray(
            stdtr(self.df_, self._correlation.sample(n, streams.draw_normal) / scales)
        )


def _apply_best_shrinkage(R: Correlation, split: HoldoutSplit) -> Correlation:
    """Shrink R by the amount that maximises the likelihood of the validation normal scores.

    Otherwise the noise in R's d^2 / 2 estimates would dominate the comparison of families.
    Shrinkage preserves the eigenvectors, so one decomposition scores the whole grid.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(R.matrix)
    variances = np.mean((split.normal_scores @ eigenvectors) ** 2, axis=0)
    shrunk_eigenvalues = eigenvalues + np.outer(_SHRINKAGE_GRID, 1 - eigenvalues)
    deviances = np.sum(np.log(shrunk_eigenvalues) + variances / shrunk_eigenvalues, axis=1)
    return R.apply_shrinkage(_SHRINKAGE_GRID[deviances.argmin()])


def _compute_gaussian_log_density(Z: Array, R: Correlation) -> Array:
    squared_distances = R.compute_squared_distances(Z)
    return np.asarray((compute_squared_norms(Z) - squared_distances - R.log_determinant) / 2)


def _score_t_copula(split: HoldoutSplit, R: Correlation, df: float) -> float:
    """Return the mean validation log density. The grid is symmetric, so half of it is computed."""
    n_rows = len(split.grid)
    lower_half = stdtrit(df, split.grid[: n_rows // 2])
    quantiles = np.concatenate([lower_half, np.zeros(n_rows % 2), -lower_half[::-1]])
    radii = np.sqrt(R.compute_squared_distances(quantiles.take(split.validation)))
    log_joint = _compute_t_log_density(radii, R.dim, df) - R.log_determinant / 2
    return float(log_joint.mean() - R.dim * _compute_t_log_density(quantiles, 1, df).mean())


def _compute_t_log_density(radii: Array, d: int, df: float) -> Array:
    """Evaluate the standard t distribution in `d` dimensions at these distances from its centre."""
    constant = gammaln((df + d) / 2) - gammaln(df / 2) - d / 2 * np.log(np.pi * df)
    return np.asarray(constant - (df + d) * np.log(np.hypot(1, radii / np.sqrt(df))))


def _compute_t_quantiles(U: Array, df: float) -> Array:
    """Extend `stdtrit` to the extreme lower tail, where it is inaccurate or infinite."""
    is_extreme = U < 1e-20
    T: Array = stdtrit(df, np.where(is_extreme, 0.5, U))
    # 2u is the incomplete beta function I_x(a, 1 / 2) at a = df / 2 and x = df / (df + t^2).
    a = df / 2
    twice_u = 2 * np.maximum(U[is_extreme], 1e-300)
    log_x = (np.log(a * twice_u) + betaln(a, 0.5)) / a  # the leading term, exact for tiny x
    is_inexact = log_x > -40
    log_x[is_inexact] = np.log(betaincinv(a, 0.5, twice_u[is_inexact]))
    T[is_extreme] = -np.sqrt(-df * np.expm1(log_x)) * np.exp(-log_x / 2)
    return T
