"""A hyperparameter space, mapped onto the unit cube in which the optimisers search."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from ulmus.blocks import Array, checks
from ulmus.messages import InputError
from ulmus.tabular.model import TableModel

type InputNames = Mapping[str, list[str]]  # the encoded inputs of each `HiddenWeights` parameter

_MIN_QUANTILE = 1e-9  # the quantiles 0 and 1 of an unbounded distribution are infinite


@dataclass(frozen=True)
class HiddenWeights:
    """A search space entry for all weights of `n_hidden` hidden nodes, each from -1 to 1."""

    n_hidden: int


@dataclass(frozen=True)
class _Parameter:
    n_coordinates: int
    decode: Callable[[Array], Any]  # from those coordinates to the parameter's value
    is_continuous: bool


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """Maps points of the unit cube to keyword arguments for `set_params`."""

    parameters: Mapping[str, _Parameter]
    input_names: InputNames

    @classmethod
    def from_dict(cls, space: Any, model: Any, fit: Callable[[Any], Any]) -> SearchSpace:
        """Validate `space`. `fit` fits a model to all rows, which `HiddenWeights` requires."""
        if not isinstance(space, Mapping) or not space:
            raise checks.make_parameter_error("space", space, "a dict of parameter name: values")
        for name in space:
            checks.check_choice("space key", str(name).split("__")[0], model.get_params())
        weight_names = [name for name, values in space.items() if isinstance(values, HiddenWeights)]
        for name in weight_names:
            if name.split("__")[-1] != "weights":
                raise checks.make_parameter_error("space key", name, "'weights' for HiddenWeights")
            if (key := name.removesuffix("weights") + "n_hidden") in space:
                raise InputError(
                    "conflicting_space",
                    "HiddenWeights sets {key!r}. Remove it from space.",
                    key=key,
                )
        input_names = find_input_names(model, weight_names, fit)
        parameters = {name: _parse_entry(name, space[name], input_names) for name in space}
        return cls(parameters, input_names)

    @property
    def is_continuous(self) -> Array:
        """For each coordinate, whether its parameter is continuous."""
        sizes = [each.n_coordinates for each in self.parameters.values()]
        return np.repeat([each.is_continuous for each in self.parameters.values()], sizes)

    def decode_point(self, point: Array) -> dict[str, Any]:
        ends = np.cumsum([each.n_coordinates for each in self.parameters.values()])
        parts = np.split(np.clip(point, _MIN_QUANTILE, 1 - _MIN_QUANTILE), ends[:-1])
        pairs = zip(self.parameters.items(), parts, strict=True)
        return {name: parameter.decode(part) for (name, parameter), part in pairs}

    def make_key(self, point: Array) -> tuple[Any, ...]:
        """Return a hashable key that is equal for points with the same parameter values."""
        return tuple(map(_make_value_key, self.decode_point(point).values()))

    def align_weights(self, params: Mapping[str, Any], input_names: InputNames) -> dict[str, Any]:
        """Match the rows of hidden weights to a fold's inputs by name. New inputs get zeros."""
        aligned = dict(params)
        for name, fold_inputs in input_names.items():
            rows = dict(zip(self.input_names[name], params[name], strict=True))
            zeros = np.zeros(params[name].shape[1])
            aligned[name] = np.array([rows.get(input_name, zeros) for input_name in fold_inputs])
        return aligned


def find_input_names(model: Any, names: Sequence[str], fit: Callable[[Any], Any]) -> InputNames:
    """Fit a clone, and list the encoded inputs for each `weights` parameter in `names`."""
    if not names:
        return {}
    fitted = fit(clone(model).set_params(**dict.fromkeys(names, "uniform")))
    input_names = {}
    for name in names:
        prefix = name.rpartition("__")[0]
        network = getattr(fitted.get_params()[prefix] if prefix else fitted, "model_", None)
        if not isinstance(network, TableModel):
            expected = "the weights of an Ulmus network for HiddenWeights; otherwise pass a list"
            raise checks.make_parameter_error("space key", name, expected)
        input_names[name] = network.encoder.get_feature_names(network.schema)
    return input_names


def _parse_entry(name: str, values: Any, input_names: InputNames) -> _Parameter:
    if isinstance(values, HiddenWeights):
        shape = len(input_names[name]), checks.count("n_hidden", values.n_hidden)
        size = shape[0] * shape[1]
        return _Parameter(size, lambda u: (2 * u - 1).reshape(shape), is_continuous=True)
    if hasattr(values, "ppf"):  # a SciPy distribution
        cast = int if hasattr(values, "pmf") else float
        return _Parameter(1, lambda u: cast(values.ppf(u[0])), is_continuous=cast is float)
    if not isinstance(values, list | range | np.ndarray) or not len(values):
        expected = "a list of choices, or a scipy.stats distribution such as loguniform(0.01, 100)"
        raise checks.make_parameter_error(f"space[{name!r}]", values, expected)
    choices = values if isinstance(values, range) else list(values)
    return _Parameter(1, lambda u: choices[int(u[0] * len(choices))], is_continuous=False)


def _make_value_key(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return (type(value), value) if isinstance(value, int | float | str) else id(value)
