"""Slow, direct reference implementations. They import nothing from the package."""

import numpy as np


def predict_ridge(H, y, weight, alpha, new):
    """Minimise sum(weight * (y - H b - c)^2) + alpha |b|^2, and predict the rows `new`."""
    p = H.shape[1]
    sqrt_weight = np.sqrt(weight)
    design = np.column_stack([H, np.ones(len(H))]) * sqrt_weight[:, None]
    regulariser = np.sqrt(alpha) * np.eye(p, p + 1)
    targets = np.append(y * sqrt_weight, np.zeros(p))
    solution = np.linalg.lstsq(np.vstack([design, regulariser]), targets)[0]
    return new @ solution[:p] + solution[p]


def recover_features(regressor, X, alpha):
    """Return the regressor's features of X up to a rotation and a shift, which ridge ignores.

    With d = h(x_i) - h(x_0), ridge on just those two rows and the targets 1 and 0 has the
    coefficients d / (2 alpha + |d|^2). Its predictions therefore give one column of the Gram
    matrix of the features.
    """
    gram = np.zeros((len(X), len(X)))
    for i in range(1, len(X)):
        predicted = regressor.empty_copy().partial_fit(X[[0, i]], [0.0, 1.0]).predict(X)
        difference = predicted - predicted[0]
        gram[:, i] = 2 * alpha * difference / (1 - difference[i])
    values, vectors = np.linalg.eigh((gram + gram.T) / 2)
    return vectors * np.sqrt(np.maximum(values, 0))


def predict_loo(model, X, y, weight, groups):
    """Predict each group of rows with a refit on the other groups, with the same features."""
    predicted = np.empty_like(y)
    for group in np.unique(groups):
        kept = groups != group
        refit = model.empty_copy().partial_fit(X[kept], y[kept], sample_weight=weight[kept])
        predicted[~kept] = refit.predict(X[~kept])
    return predicted
