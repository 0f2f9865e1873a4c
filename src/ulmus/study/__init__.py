"""Evaluation on held-out data: model comparison and hyperparameter search."""

from ulmus.study.comparison import Comparison, compare
from ulmus.study.search import HeuristicSearchCV
from ulmus.study.space import HiddenWeights

__all__ = ["Comparison", "HeuristicSearchCV", "HiddenWeights", "compare"]
