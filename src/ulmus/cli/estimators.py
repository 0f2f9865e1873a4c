"""Build estimators from `--model`, `--backbone` and `--set NAME=VALUE`."""

from collections.abc import Iterable
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

from ulmus.messages import InputError

_CLASS_PREFIXES = {
    "ulmus": "Ulmus",
    "rvfl": "RVFL",
    "elm": "ELM",
    "deep-rvfl": "DeepRVFL",
    "bls": "BLS",
    "kernel-elm": "KernelELM",
    "growing-rvfl": "GrowingRVFL",
}
_NETWORKS = ("DLinear", "PatchTST", "TimesNet", "XPatch")
# By parameter: the string values that stand for an object with parameters of its own. The classes
# are imported on use, as the networks need PyTorch.
_ALIASES = {
    "backbone": {name.lower(): f"ulmus.deep:{name}" for name in _NETWORKS},
    "weights": dict.fromkeys(("auto", "cawi"), "ulmus:CAWI"),
    "loss": {"fuzzy": "ulmus:FuzzyTargets"},
    "intervals": dict.fromkeys(("constant", "network"), "ulmus:IntervalNetwork"),
    "continuation": dict.fromkeys(("auto", "kupbi"), "ulmus:KUPBI"),
}
_NETWORK_LOSSES = ("huber", "quartic", "fuzzy")  # the default models have other losses
_KEYWORD_VALUES = {"none": None, "true": True, "false": False}


def build_table_model(name: str | None, assignments: Iterable[str], task: str) -> Any:
    """Build the model `name`. The default is "ulmus", or "rvfl" if it accepts more assignments."""
    parameters = dict(map(_parse_assignment, assignments))
    suffix = "Classifier" if task == "classification" else "Regressor"
    names = [name] if name else ["ulmus", "rvfl"]
    if not name and parameters.get("loss") in _NETWORK_LOSSES:
        names = ["rvfl"]
    models = [resolve_name(f"ulmus:{_CLASS_PREFIXES[key]}{suffix}")() for key in names]
    top_level_names = {key.partition(".")[0] for key in parameters}
    model = max(models, key=lambda m: len(top_level_names & m.get_params(deep=False).keys()))
    _set_parameters(model, parameters)
    return model


def build_forecaster(horizon: int, backbone: str, assignments: Iterable[str]) -> Any:
    model = resolve_name("ulmus:Forecaster")(horizon, backbone=backbone)
    _set_parameters(model, dict(map(_parse_assignment, assignments)))
    if model.backbone in _ALIASES["backbone"]:
        _expand_alias(model, "backbone")
    if model.continuation == "kupbi":
        _expand_alias(model, "continuation")
    return model


def _parse_assignment(assignment: str) -> tuple[str, Any]:
    """Parse NAME=VALUE, where the value is a number, integers with commas, a keyword or text."""
    name, _, text = (part.strip() for part in assignment.partition("="))
    if not name or not text:
        template = "Invalid --set {text!r}. Expected NAME=VALUE, such as random_state=1."
        raise InputError("invalid_assignment", template, text=assignment)
    for number_type in (int, float):
        with suppress(ValueError):
            return name, number_type(text)
    with suppress(ValueError):
        return name, tuple(map(int, text.split(",")))
    return name, _KEYWORD_VALUES.get(text.lower(), text)


def _set_parameters(model: Any, parameters: dict[str, Any]) -> None:
    """Set parameters by dotted path. `weights` is set before `weights.family`."""
    for path in sorted(parameters, key=lambda path: path.count(".")):
        if path.startswith("monotonic."):  # the rest is a column name, which may have dots
            directions = _get_parameter(model, "monotonic", path)
            directions = directions if isinstance(directions, dict) else {}
            model.set_params(monotonic=directions | {path.partition(".")[2]: parameters[path]})
            continue
        *parents, name = path.split(".")
        estimator = model
        for parent in parents:
            child = _get_parameter(estimator, parent, path)
            estimator = child if hasattr(child, "set_params") else _expand_alias(estimator, parent)
        _get_parameter(estimator, name, path)
        estimator.set_params(**{name: parameters[path]})


def _get_parameter(estimator: Any, name: str, path: str) -> Any:
    if name not in (parameters := estimator.get_params(deep=False)):
        raise InputError(
            "unknown_parameter",
            "There is no parameter {path!r}. {owner} has {names}.",
            path=path,
            owner=type(estimator).__name__,
            names=", ".join(parameters),
        )
    return parameters[name]


def _expand_alias(estimator: Any, name: str) -> Any:
    """Replace the string value of the parameter `name` by its object, and return the object."""
    value = estimator.get_params(deep=False)[name]
    if value not in _ALIASES.get(name, {}):
        template = "{name}={value} has no parameters of its own."
        raise InputError("no_nested_parameters", template, name=name, value=value)
    child = resolve_name(_ALIASES[name][value])()
    estimator.set_params(**{name: child})
    return child
