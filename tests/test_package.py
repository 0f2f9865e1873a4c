import inspect
import subprocess
import sys
from importlib import import_module
from pkgutil import iter_modules, walk_packages

import pytest

import ulmus

PACKAGES = ["ulmus", *(m.name for m in iter_modules(ulmus.__path__, "ulmus.") if m.ispkg)]
MODULES = [m.name for m in walk_packages(ulmus.__path__, "ulmus.") if m.name != "ulmus.__main__"]


@pytest.mark.parametrize(
    "arguments", [["-c", "import ulmus"], ["-m", "ulmus", "--help"]], ids=["import", "help"]
)
def test_starting_loads_no_heavy_library(arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "ulmus" in loaded
    assert not loaded & {"sklearn", "pandas", "numba"}


@pytest.mark.parametrize("name", PACKAGES)
def test_every_exported_name_resolves(name):
    package = import_module(name)
    assert [export for export in package.__all__ if not hasattr(package, export)] == []


def test_lazy_names_are_listed_for_completion():
    assert {*ulmus.__all__, "copulas"} <= set(dir(ulmus))


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'Oak'"):
        _ = ulmus.Oak


def iter_annotated_objects(module):
    for value in vars(module).values():
        if getattr(value, "__module__", None) != module.__name__:
            continue
        members = vars(value).values() if inspect.isclass(value) else ()
        for item in (value, *members):
            item = getattr(item, "__func__", item)  # unwrap class and static methods
            if inspect.isfunction(item) or inspect.isclass(item):
                yield item


@pytest.mark.parametrize("name", MODULES)
def test_annotations_can_be_evaluated(name):
    """`inspect.signature`, `help` and cloudpickle evaluate annotations, which are lazy."""
    if name == "ulmus.integrations.sktime":
        pytest.importorskip("sktime")
    for item in iter_annotated_objects(import_module(name)):
        assert isinstance(inspect.get_annotations(item), dict)
