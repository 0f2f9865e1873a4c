"""Copulas in any dimension: the dependence between columns, separated from their marginals."""

from ulmus.copulas.archimedean import ClaytonCopula, FrankCopula, GumbelCopula
from ulmus.copulas.base import Copula
from ulmus.copulas.elliptical import GaussianCopula, StudentCopula
from ulmus.copulas.selection import FAMILIES, choose_copula, fit_copulas, held_out_scores

__all__ = [
    "FAMILIES",
    "ClaytonCopula",
    "Copula",
    "FrankCopula",
    "GaussianCopula",
    "GumbelCopula",
    "StudentCopula",
    "choose_copula",
    "fit_copulas",
    "held_out_scores",
]
