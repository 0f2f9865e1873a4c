"""Collect a model's outputs as JSON values, through the public API only."""

import numpy as np
import pandas as pd

PREDICTION_METHODS = (
    "predict",
    "predict_proba",
    "predict_interval",
    "transform",
    "novelty",
    "decision_function",
)
FITTED_ATTRIBUTES = ("classes_", "feature_importances_", "cluster_centers_", "n_features_in_")


def encode_outputs(outputs, prefix=""):
    """Flatten nested dicts and frames to {path: list}, with floats of 12 significant digits."""
    encoded = {}
    for key, value in outputs.items():
        path = f"{prefix}{key}"
        if isinstance(value, dict | pd.DataFrame):
            encoded |= encode_outputs(value, f"{path}.")
            continue
        array = np.asarray(value)
        if array.ndim > 1:
            encoded[f"{path}.shape"] = list(array.shape)
        items = array.ravel()
        if array.dtype.kind == "f":
            encoded[path] = [float(f"{item:.12g}") for item in items]
        elif array.dtype.kind in "biu":
            encoded[path] = items.tolist()
        elif array.dtype.kind == "M":
            encoded[path] = np.datetime_as_string(items, unit="s").tolist()
        else:
            encoded[path] = [None if pd.isna(item) else str(item) for item in items]
    return encoded


def collect_table_outputs(model, X):
    """Return the result of each prediction method on X, and the fitted attributes."""
    outputs = {name: getattr(model, name)(X) for name in PREDICTION_METHODS if hasattr(model, name)}
    outputs |= {name: getattr(model, name) for name in FITTED_ATTRIBUTES if hasattr(model, name)}
    if hasattr(model, "inverse_transform"):
        outputs["inverse_transform"] = model.inverse_transform(outputs["transform"])
    if hasattr(model, "diagnostics_"):
        outputs["total_weight"] = model.diagnostics_.total_weight
        outputs["loo_score"] = model.diagnostics_.loo_score
    return outputs


def collect_forecast_outputs(model, future=None):
    """Return the forecasts and the attributes. Notes and member names are prose, so are counted."""
    summary = model.summary()
    outputs = {
        "predict": model.predict(80, future=future),
        "cumulative": model.predict(80, future=future, cumulative=True).iloc[:, 2:],
        "explain": model.explain(future=future).iloc[:, 2:],
        "summary": summary[["n_observed", "n_filled", "last_value"]],
        "ensemble_weights": sorted(model.blend_.values()),
        "note_count": len(model.notes_),
    }
    if hasattr(model, "network_"):
        outputs["losses"] = np.asarray(model.network_.losses)
        outputs["state_keys"] = sorted(model.network_.module().state_dict())
    return outputs
