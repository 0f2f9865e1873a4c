"""Interventional Shapley values from their definition, by enumerating all coalitions."""

from itertools import product
from math import comb

import numpy as np


def compute_shapley_values(function, rows, background, players=None):
    """Return (rows, players) values of `function`, which maps (n, d) to (n,).

    `players` (d,) groups the columns. By default each column is a player.
    """
    players = np.arange(rows.shape[1]) if players is None else players
    n_players = players.max() + 1
    values = {}
    for coalition in product([False, True], repeat=n_players):
        mixed = np.where(np.array(coalition)[players], rows[:, None], background[None])
        predictions = function(mixed.reshape(-1, rows.shape[1]))
        values[coalition] = predictions.reshape(len(rows), -1).mean(axis=1)
    shapley_values = np.zeros((len(rows), n_players))
    for coalition, value in values.items():
        for j in np.flatnonzero(np.logical_not(coalition)):
            gain = values[*coalition[:j], True, *coalition[j + 1 :]] - value
            shapley_values[:, j] += gain / (n_players * comb(n_players - 1, sum(coalition)))
    return shapley_values


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def predict_quantity(model, X, index=-1):
    """Return the prediction, or the log-odds of the class at `index`."""
    if not hasattr(model, "predict_proba"):
        return model.predict(X).reshape(len(X), -1)[:, index]
    probabilities = model.predict_proba(X)
    return np.log(probabilities[:, index] / np.delete(probabilities, index, axis=1).sum(axis=1))
