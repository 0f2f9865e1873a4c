"""Load a saved estimator. `KINDS` and `NETWORK_KINDS` list every class that a file can name."""

import os
from dataclasses import replace
from importlib import import_module
from typing import Any

from ulmus import features, ridge, timeseries
from ulmus.forecast import records as forecast_records
from ulmus.messages import InputError
from ulmus.reading import options as reading_options
from ulmus.store import RecordSpec, get_record_spec, read_model, schema
from ulmus.tabular import compact, labels, unlabelled
from ulmus.tabular import records as tabular_records
from ulmus.tabular.monotonic import ramps

_RECORD_MODULES = (
    schema,
    ridge,
    features,
    tabular_records,
    compact,
    labels,
    ramps,
    unlabelled,
    timeseries,
    forecast_records,
    reading_options,
)

# The class for each record tag.
KINDS = {spec.tag: spec.cls for module in _RECORD_MODULES for spec in module.RECORDS}

# The module for each tag whose class needs PyTorch. It is imported when a file names the tag.
NETWORK_KINDS = dict.fromkeys(
    ("DLinear", "PatchTST", "TimesNet", "XPatch", "Custom", "TrainedNetwork", "Channels", "Course"),
    "ulmus.deep",
)


def load(path: str | os.PathLike[str], *, module: Any = None) -> Any:
    """Load the estimator that `save` wrote. No code from the file is executed.

    Args:
        path: The model file, in the current format or any released one.
        module: For a `Custom` backbone, a `torch.nn.Module` with the architecture of the trained
            one. The file holds its weights, but not its code.

    Returns:
        The fitted estimator.

    Raises:
        InputError: If the file is invalid, or `module` is missing, unneeded or incompatible.
        OSError: If the file is missing or unreadable.
    """
    saved_module_names: list[str] = []

    def build_custom_backbone(**parameters: Any) -> Any:
        saved_module_names.append(parameters["module"])
        return get_record_spec("Custom").cls(**parameters | {"module": module})

    def get_spec(tag: str) -> RecordSpec:
        if tag in NETWORK_KINDS:
            import_module(NETWORK_KINDS[tag])
        spec = get_record_spec(tag)
        return replace(spec, factory=build_custom_backbone) if tag == "Custom" else spec

    parts = read_model(path, get_spec)
    if not hasattr(parts.get("estimator"), "save") or "model" not in parts:
        raise InputError(
            "no_estimator", "{path} holds no fitted estimator. Fit the model again.", path=path
        )
    _check_module(path, module, saved_module_names)
    estimator = parts["estimator"]
    estimator.model_ = parts["model"]
    if "conventions" in parts:
        estimator.conventions_ = parts["conventions"]
    if saved_module_names and hasattr(estimator, "network_"):
        estimator.network_.module()  # raises now, not in `predict`, if the weights do not match
    return estimator


def _check_module(path: str | os.PathLike[str], module: Any, saved_names: list[str]) -> None:
    if saved_names and not hasattr(module, "state_dict"):
        raise InputError(
            "missing_module",
            "{path} holds the weights of the module {name!r}, but not its code. "
            "In Python, pass an instance of it: ulmus.load(path, module=...).",
            path=path,
            name=saved_names[0],
        )
    if module is not None and not saved_names:
        raise InputError(
            "unexpected_module", "{path} holds no Custom backbone. Omit {@module}.", path=path
        )
