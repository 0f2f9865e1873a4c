import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from ulmus import RandomFeatures, __version__


def test_version_flag_prints_version(ulmus):
    assert ulmus("--version").out == f"ulmus {__version__}\n"


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "ulmus", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"matplotlib", "numba", "numpy", "pandas", "pyarrow", "scipy", "sklearn"}
    commands = ("demo", "fit", "forecast", "backtest", "predict", "update", "inspect")
    assert all(name in result.stdout for name in commands)


def test_demo_beats_baselines_and_writes_no_files(ulmus):
    demo = ulmus("demo")
    scores = demo.table.set_index("metric")
    assert scores["model"]["accuracy"] > 0.88 > 0.65 > scores["baseline"]["accuracy"]
    assert scores["model"]["mae"] < scores["baseline"]["mae"]
    assert "Mon 2025-06-30" in demo.err
    assert not list(Path().iterdir())


def test_inspect_lists_columns_parameters_and_diagnostics(ulmus, houses):
    ulmus("fit houses.csv --target price --set n_hidden=32 -o m")
    values = ulmus("inspect m").table.set_index(["section", "name"])["value"].to_dict()
    assert values["model", "kind"] == "RVFLRegressor"
    assert values["model", "target"] == "price"
    assert values["column", "district"] == "text"
    assert values["column", "country"].startswith("ignored")
    assert values["setting", "n_hidden"] == "32"
    assert float(values["fit", "loo_score"]) > 0.95


def test_closed_pipe_prints_no_error(ulmus, houses):
    ulmus("fit houses.csv --target price --set n_hidden=8 -o m")
    command = [sys.executable, "-m", "ulmus", "predict", "m", "houses.csv"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as child:
        child.stdout.close()
        notes = child.stderr.read().splitlines()
    assert [note.split()[0] for note in notes] == ["Read", "Score"]


@pytest.mark.parametrize(
    "arguments", ["inspect m", "predict m houses.csv", "update m houses.csv", "export m"]
)
def test_commands_reject_unlabelled_model(ulmus, houses, arguments):
    RandomFeatures(4).fit(houses).save("m")
    assert "without a target (RandomFeatures)" in ulmus(arguments, status=2).err


def test_export_writes_onnx_or_rejects_the_suffix(ulmus, houses):
    ulmus("fit houses.csv --target price --model elm --set n_hidden=10 -o elm.ulmus")
    assert "Saved elm.onnx" in ulmus("export elm.ulmus --level 90").err
    assert [out.name for out in onnx.load("elm.onnx").graph.output] == [
        "prediction",
        "lo_90",
        "hi_90",
    ]
    assert "expected the suffix .onnx" in ulmus("export elm.ulmus -o houses.csv", status=2).err
    ulmus("fit houses.csv --target price --set effort=1 -o ensemble.ulmus")
    assert "Saved ensemble.onnx" in ulmus("export ensemble.ulmus").err
