"""Model files of every format load, predict and update as they did when they were written."""

import json
import re

import pandas as pd
import pytest
from safetensors.numpy import load_file

import ulmus
from tests.compatibility.assertions import assert_outputs_match
from tests.models import write
from tests.models.fixtures import FIXTURES
from tests.models.outputs import encode_outputs
from tests.models.write import MODELS_DIRECTORY, read_header, write_fixture
from ulmus.loading import KINDS, NETWORK_KINDS

MODEL_PATHS = sorted(MODELS_DIRECTORY.glob("format-*/*.ulmus"))
# The JSON files of these fixtures hold their inputs too, so they have no entry in FIXTURES.
SELF_CONTAINED_TABLES = ("classifier", "regressor", "portfolio")
SELF_CONTAINED = (*SELF_CONTAINED_TABLES, "forecaster")


def parametrize_paths(predicate):
    paths = [path for path in MODEL_PATHS if predicate(path.stem)]
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}/{p.stem}")


def read_expected(path):
    return json.loads(path.with_suffix(".json").read_text())


@pytest.fixture(params=["original", "resaved"])
def load_model(request, tmp_path):
    """Load a file directly, or through a copy that is saved in the current format."""

    def load_path(path, **options):
        model = ulmus.load(path, **options)
        if request.param == "original":
            return model
        model.save(tmp_path / path.name)
        return ulmus.load(tmp_path / path.name, **options)

    return load_path


@parametrize_paths(lambda name: name not in SELF_CONTAINED)
def test_fixture_predicts_and_updates_as_recorded(path, load_model):
    case = FIXTURES[path.stem]
    model = load_model(path, **case.get_load_options())
    assert_outputs_match(case.evaluate(model), read_expected(path), case.tolerance)


@parametrize_paths(lambda name: name in SELF_CONTAINED_TABLES)
def test_table_fixture_predicts_and_updates_on_stored_rows(path, load_model):
    expected = read_expected(path)
    X = pd.DataFrame(expected["X"])
    models = {
        "as_saved": load_model(path),
        "after_partial_fit": load_model(path).partial_fit(X, expected["y"]),
    }
    for stage, model in models.items():
        outputs = {method: getattr(model, method)(X) for method in expected[stage]}
        assert_outputs_match(outputs, encode_outputs(expected[stage]), 1e-9)


@parametrize_paths(lambda name: name == "forecaster")
def test_forecaster_fixture_predicts_and_updates_on_stored_rows(path, load_model):
    expected = read_expected(path)
    frame = pd.DataFrame(expected.pop("rows"))
    models = {"as_saved": load_model(path), "after_update": load_model(path).update(frame[:5])}
    outputs = {
        stage: model.predict(80, future=frame).iloc[:, 2:].to_numpy()
        for stage, model in models.items()
    }
    assert_outputs_match(outputs, encode_outputs(expected), 1e-7)


def read_hashes(path):
    tensors = load_file(path).values()
    return {int(value) for tensor in tensors if tensor.dtype == "uint64" for value in tensor}


@parametrize_paths(lambda name: name in ("forecast-zone", "portfolio-duplicates"))
def test_series_and_row_hashes_match_fixture(path, tmp_path):
    FIXTURES[path.stem].save(tmp_path / path.name)
    assert len(read_hashes(path)) > 1
    assert read_hashes(tmp_path / path.name) == read_hashes(path)


def test_fixtures_contain_every_record_tag():
    headers = json.dumps([read_header(path) for path in MODEL_PATHS])
    assert {*KINDS, *NETWORK_KINDS} - set(re.findall(r'"record": "(\w+)"', headers)) == set()


def test_fixtures_exist_for_every_case():
    assert {*FIXTURES, *SELF_CONTAINED} - {path.stem for path in MODEL_PATHS} == set()


def test_fixtures_exist_for_current_format(tmp_path):
    directory_name = write_fixture("random-features", tmp_path).parent.name
    assert directory_name in {path.parent.name for path in MODEL_PATHS}


def test_write_fixture_rejects_overwriting_released_format(tmp_path, monkeypatch):
    path = write_fixture("random-features", tmp_path)
    monkeypatch.setattr(write, "RELEASED_FORMATS", {read_header(path)["format"]})
    path.write_bytes(b"released")
    with pytest.raises(FileExistsError, match="released format"):
        write_fixture("random-features", tmp_path)
    assert path.read_bytes() == b"released"
