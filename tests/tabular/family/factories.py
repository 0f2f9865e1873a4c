"""Access to the inputs and features of a fitted model."""


def standardise_inputs(X_train, X):
    """Reproduce the encoder for columns without missing values or outliers."""
    return (X - X_train.mean(axis=0)) / X_train.std(axis=0)


def compute_features(model, X_train, X, member_index=0):
    return model.model_.members[member_index].features(standardise_inputs(X_train, X))
