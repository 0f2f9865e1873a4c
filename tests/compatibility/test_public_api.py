"""The names, parameters, commands and flags of release 0.1.0 still exist. Additions are allowed.

`public_api.json` has a line for each documented import path, with its parameters and members, and
`commands.json` has the flags of each command.
"""

import dataclasses
import inspect
import json
import pkgutil
from importlib import import_module
from pathlib import Path

import pytest
import typer.main

import ulmus
from tests.models.fixtures import FIXTURES

DIRECTORY = Path(__file__).parent
PUBLIC_API = json.loads((DIRECTORY / "public_api.json").read_text())
COMMANDS = json.loads((DIRECTORY / "commands.json").read_text())


def describe_parameters(function):
    """Return the positional parameters in order, and the keyword-only ones, as `name=default`."""
    positional, keyword = [], []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name in ("self", "cls"):
            continue
        text = parameter.name
        if parameter.kind is parameter.VAR_POSITIONAL:
            text = "*"
        elif parameter.kind is parameter.VAR_KEYWORD:
            text = "**"
        elif parameter.default is not parameter.empty:
            text += f"={format_default(parameter.default)}"
        is_keyword = parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
        (keyword if is_keyword else positional).append(text)
    return {"positional": positional, "keyword": keyword}


def format_default(value):
    if isinstance(value, str):
        return repr(str(value))  # a StrEnum member equals its value
    return value.__name__ if inspect.isroutine(value) else repr(value)


def assert_parameters_compatible(function, expected):
    actual = describe_parameters(function)
    assert actual["positional"][: len(expected["positional"])] == expected["positional"], function
    assert set(expected["keyword"]) - {*actual["positional"], *actual["keyword"]} == set(), function


def list_attributes(cls):
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return {*dir(cls), *(field.name for field in fields)}


@pytest.mark.parametrize("path", PUBLIC_API)
def test_documented_name_keeps_parameters_and_members(path):
    if path.startswith("ulmus.integrations.sktime"):
        pytest.importorskip("sktime")
    expected = PUBLIC_API[path]
    value = pkgutil.resolve_name(path)
    assert value is not None
    if "parameters" in expected:
        assert_parameters_compatible(value, expected["parameters"])
    for name, parameters in expected.get("methods", {}).items():
        assert_parameters_compatible(getattr(value, name), parameters)
    assert set(expected.get("attributes", ())) - list_attributes(value) == set()


def test_package_exports_documented_names():
    expected = {path.removeprefix("ulmus:") for path in PUBLIC_API if path.startswith("ulmus:")}
    assert expected - set(ulmus.__all__) == set()


def test_fitted_objects_keep_instance_attributes():
    X, y = FIXTURES["command-fit"].make_data(40, 0)
    search = ulmus.HeuristicSearchCV(ulmus.ELMRegressor(), {"n_hidden": [2, 4]}, n_iter=2, cv=2)
    forecast_case = FIXTURES["command-forecast"]
    expected = [
        (search.fit(X, y), "best_params_ best_score_ best_estimator_ cv_results_"),
        (ulmus.CAWI().fit(X.to_numpy()), "family_ copula_"),
        (ulmus.CAWI("t").fit(X.to_numpy()).copula_, "correlation_ df_ dim_ tau_ family"),
        (ulmus.CAWI("frank").fit(X.to_numpy()).copula_, "theta_ dim_ tau_ family"),
        (ulmus.ELMRegressor(4).fit(X, y), "model_"),
        (
            ulmus.UlmusRegressor(effort=1).fit(X, y).diagnostics_,
            "members target_transform recalls_rows total_weight loo_metric loo_score",
        ),
        (ulmus.GrowingRVFLRegressor(12).fit(X, y).outlook(0.1), "within_reach n_hidden floor"),
        (ulmus.backtest(forecast_case.estimator, forecast_case.frame), "metrics network"),
        (FIXTURES["network-dlinear"].fit().network_.course, "epochs"),
    ]
    for value, names in expected:
        assert [name for name in names.split() if not hasattr(value, name)] == [], type(value)


def describe_commands():
    """Return the flags of each command. The key "ulmus" has those that precede a command."""
    root = typer.main.get_command(import_module("ulmus.cli.app").app)
    return {
        name: sorted(
            flag
            for parameter in command.params
            for flag in (*parameter.opts, *parameter.secondary_opts)
            if flag.startswith("-")
        )
        for name, command in {"ulmus": root, **root.commands}.items()
    }


@pytest.mark.parametrize("command", COMMANDS)
def test_command_keeps_flags(command):
    assert set(COMMANDS[command]) - set(describe_commands()[command]) == set()
