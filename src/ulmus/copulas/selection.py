"""Fit and compare several families on the same data, computing ranks and Kendall's tau once."""

from collections.abc import Sequence

from numpy.typing import ArrayLike

from ulmus.blocks import checks, limit_blas_threads
from ulmus.copulas.archimedean import ClaytonCopula, FrankCopula, GumbelCopula
from ulmus.copulas.base import Copula
from ulmus.copulas.elliptical import GaussianCopula, StudentCopula
from ulmus.copulas.holdout import HoldoutSplit
from ulmus.copulas.ranks import Ranks

FAMILIES = ("gaussian", "t", "clayton", "frank", "gumbel")


def fit_copulas(
    X: ArrayLike,
    sample_weight: ArrayLike | None = None,
    *,
    families: Sequence[str] = FAMILIES,
    shrinkage: float = 0.0,
) -> list[Copula]:
    """Fit each of `families` to the (n, d) data. Each result equals that of its own `fit`."""
    copulas = _make_copulas(shrinkage)
    names = [checks.check_choice("family", family, FAMILIES) for family in families]
    with limit_blas_threads():
        ranks = Ranks.from_data(X, sample_weight)
        return [copulas[name].fit_ranks(ranks) for name in names]


def held_out_scores(X: ArrayLike, sample_weight: ArrayLike | None = None) -> dict[str, float]:
    """Return each family's mean log density on validation rows. Independence scores 0.

    With fewer than 12 rows or two non-constant columns, every score is 0.
    """
    with limit_blas_threads():
        return _evaluate_copulas(_make_copulas(), Ranks.from_data(X, sample_weight))


def choose_copula(
    X: ArrayLike, sample_weight: ArrayLike | None = None, *, shrinkage: float = 0.0
) -> Copula:
    """Fit the family with the highest of the `held_out_scores`. A tie selects the Gaussian.

    `shrinkage` applies to the result, and does not affect the selection.
    """
    copulas = _make_copulas(shrinkage)
    with limit_blas_threads():
        ranks = Ranks.from_data(X, sample_weight)
        scores = _evaluate_copulas(copulas, ranks)
        # Several families can reduce to independence, and rounding error must not break that tie.
        best = max(scores, key=lambda family: round(scores[family], 9))
        return copulas[best].estimate(ranks)


def _make_copulas(shrinkage: float = 0.0) -> dict[str, Copula]:
    elliptical = [GaussianCopula(shrinkage=shrinkage), StudentCopula(shrinkage=shrinkage)]
    archimedean = [ClaytonCopula(), FrankCopula(), GumbelCopula()]
    return {copula.family: copula for copula in (*elliptical, *archimedean)}


def _evaluate_copulas(copulas: dict[str, Copula], ranks: Ranks) -> dict[str, float]:
    split = HoldoutSplit.from_ranks(ranks)
    return {name: copulas[name].try_out(split) if split else 0.0 for name in copulas}
