"""Copula-aligned weight initialisation (Akhtar, Tanveer and Arshad, arXiv 2605.12580)."""

from collections.abc import Callable
from typing import Self

from numpy.typing import ArrayLike
from scipy.special import ndtri
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from ulmus.blocks import Array, checks
from ulmus.copulas import FAMILIES, Copula, choose_copula, fit_copulas
from ulmus.copulas.correlation import Seed

_DEFAULT_SHRINKAGE = 0.1
_INVERSE_CDFS: dict[str, Callable[..., Array]] = {"uniform": lambda u: 2 * u - 1, "normal": ndtri}


class CAWI(BaseEstimator):  # type: ignore[misc]
    """Random hidden weights with the same dependence structure as the input columns.

    `fit` fits a copula to the ranks of the inputs. Each node's weight vector is then one sample
    from that copula, transformed by the inverse CDF of a fixed marginal distribution.

    Args:
        family: "gaussian", "t", "clayton", "frank", "gumbel", or "auto" for the family with the
            highest likelihood on held-out rows.
        marginal: The distribution of each weight: "uniform" on (-1, 1), or standard "normal".
        shrinkage: From 0 to 1: how far the Gaussian and t correlation matrices are shrunk towards
            the identity. The other families have no correlation matrix, and ignore it.

    Attributes:
        family_: The family that was fitted.
        copula_: The fitted copula, from `ulmus.copulas`.
        n_features_in_: The number of input columns.
    """

    def __init__(
        self, family: str = "auto", marginal: str = "uniform", shrinkage: float = _DEFAULT_SHRINKAGE
    ) -> None:
        self.family = family
        self.marginal = marginal
        self.shrinkage = shrinkage

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the copula to numeric `X` (n, d), weighted by `sample_weight`. `y` is ignored."""
        family = checks.check_choice("family", self.family, ("auto", *FAMILIES))
        checks.check_choice("marginal", self.marginal, _INVERSE_CDFS)
        if family == "auto":
            return self._set_copula(choose_copula(X, sample_weight, shrinkage=self.shrinkage))
        [copula] = fit_copulas(X, sample_weight, families=[family], shrinkage=self.shrinkage)
        return self._set_copula(copula)

    def sample_weights(self, n_nodes: int, random_state: Seed = 0) -> Array:
        """Return float64 weights (d, n_nodes). More nodes with the same seed append columns."""
        if not hasattr(self, "copula_"):
            raise NotFittedError("This CAWI is not fitted. Call fit(X) before sample_weights.")
        inverse_cdf = _INVERSE_CDFS[checks.check_choice("marginal", self.marginal, _INVERSE_CDFS)]
        uniforms = self.copula_.sample(checks.count("n_nodes", n_nodes, 0), random_state)
        return inverse_cdf(uniforms).T.copy()

    def _set_copula(self, copula: Copula) -> Self:
        self.copula_ = copula
        self.family_ = copula.family
        self.n_features_in_ = copula.dim_
        return self


def fit_every_family(X: ArrayLike, sample_weight: ArrayLike | None = None) -> list[CAWI]:
    """Return a fitted `CAWI` of each of the five families, computing ranks and tau only once."""
    copulas = fit_copulas(X, sample_weight, shrinkage=_DEFAULT_SHRINKAGE)
    return [CAWI(copula.family)._set_copula(copula) for copula in copulas]
