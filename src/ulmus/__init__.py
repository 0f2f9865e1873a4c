"""Closed-form models for tables and time series: fixed features, then a ridge solve."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ulmus.version import __version__ as __version__

if TYPE_CHECKING:
    from ulmus.features import CAWI
    from ulmus.forecast import KUPBI, Forecaster, backtest
    from ulmus.loading import load
    from ulmus.reading import read_table
    from ulmus.study import HeuristicSearchCV, HiddenWeights, compare
    from ulmus.tabular import (
        BLSClassifier,
        BLSRegressor,
        DeepRVFLClassifier,
        DeepRVFLRegressor,
        ELMClassifier,
        ELMRegressor,
        FuzzyTargets,
        GrowingRVFLClassifier,
        GrowingRVFLRegressor,
        IntervalNetwork,
        KernelELMClassifier,
        KernelELMRegressor,
        RVFLClassifier,
        RVFLRegressor,
        UlmusClassifier,
        UlmusRegressor,
    )
    from ulmus.tabular.unlabelled import (
        ELMAutoencoder,
        ELMClustering,
        RandomFeatures,
        RandomPriorNovelty,
    )


__all__ = [
    "CAWI",
    "KUPBI",
    "BLSClassifier",
    "BLSRegressor",
    "DeepRVFLClassifier",
    "DeepRVFLRegressor",
    "ELMAutoencoder",
    "ELMClassifier",
    "ELMClustering",
    "ELMRegressor",
    "Forecaster",
    "FuzzyTargets",
    "GrowingRVFLClassifier",
    "GrowingRVFLRegressor",
    "HeuristicSearchCV",
    "HiddenWeights",
    "IntervalNetwork",
    "KernelELMClassifier",
    "KernelELMRegressor",
    "RVFLClassifier",
    "RVFLRegressor",
    "RandomFeatures",
    "RandomPriorNovelty",
    "UlmusClassifier",
    "UlmusRegressor",
    "backtest",
    "compare",
    "load",
    "read_table",
]

# The module of each name, imported on first use so that `ulmus --help` starts quickly.
_LAZY_IMPORTS = {
    **dict.fromkeys(__all__, "tabular"),  # the default, which the entries below override
    **dict.fromkeys(("Forecaster", "KUPBI", "backtest"), "forecast"),
    **dict.fromkeys(("HeuristicSearchCV", "HiddenWeights", "compare"), "study"),
    **dict.fromkeys(("ELMAutoencoder", "ELMClustering"), "tabular.unlabelled"),
    **dict.fromkeys(("RandomFeatures", "RandomPriorNovelty"), "tabular.unlabelled"),
    "CAWI": "features",
    "load": "loading",
    "read_table": "reading",
}
_LAZY_SUBPACKAGES = ("copulas", "forecast")


def __getattr__(name: str) -> Any:
    if name in _LAZY_SUBPACKAGES:
        return import_module(f"ulmus.{name}")
    if name in _LAZY_IMPORTS:
        return getattr(import_module(f"ulmus.{_LAZY_IMPORTS[name]}"), name)
    raise AttributeError(f"module 'ulmus' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY_IMPORTS, *_LAZY_SUBPACKAGES})
