import errno
import json
import os
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal
from safetensors import safe_open
from safetensors.numpy import save

from ulmus import __version__
from ulmus.features import CAWI
from ulmus.messages import InputError, Note
from ulmus.ridge import Gram
from ulmus.store import FORMAT_VERSION, get_record_spec, read_model, write_model

GRAM = Gram(np.arange(4.0).reshape(2, 2), np.array([[5.0], [6.0]]))
MATRIX = np.arange(12.0).reshape(3, 4)
ARRAYS = {
    "Fortran order": np.asfortranarray(MATRIX),
    "strided": MATRIX[::-1, ::2],
    "broadcast": np.broadcast_to(MATRIX[0], (3, 4)),
    "no dimensions": np.array(2.5),
    "empty": np.empty((0, 3)),
    "text": np.array(["Zürich", "", "東京"]),
    "objects": np.array(["a", 1, None, True, 2.5], dtype=object),
}
OTHER_FILES = {
    "text": b"age,survived\n22,0\n",
    "pickle": pickle.dumps({"coef": [1.0]}),
    "bare safetensors": save({"w": MATRIX}),
    "other metadata": save({"w": MATRIX}, metadata={"format": "pt"}),
    "header not JSON": save({}, metadata={"ulmus": "{"}),
    "header a list": save({}, metadata={"ulmus": "[]"}),
    "version not a number": save({}, metadata={"ulmus": '{"format": "one"}'}),
}


@dataclass
class Unregistered:
    value: int = 0


@pytest.fixture(scope="module")
def round_trip(tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "model.ulmus"

    def write_and_read(value):
        write_model(path, value=value)
        return read_model(path)["value"]

    return write_and_read


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "model.ulmus"
    write_model(path, gram=GRAM, alpha=0.125)
    return path


def get_read_error(*arguments):
    with pytest.raises(InputError) as raised:
        read_model(*arguments)
    return raised.value


def test_round_trip_preserves_records_and_parameters(round_trip):
    gram, cawi = round_trip([GRAM, CAWI(family="t", shrinkage=0.25)])
    assert_array_equal(gram.xx, GRAM.xx)
    assert_array_equal(gram.xy, GRAM.xy)
    assert cawi.get_params() == CAWI(family="t", shrinkage=0.25).get_params()


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
        lambda items: st.lists(items, max_size=3).map(tuple),
        max_leaves=6,
    )
)
def test_round_trip_preserves_builtin_values(round_trip, value):
    assert repr(round_trip(value)) == repr(value)


def test_round_trip_converts_numpy_scalars_to_builtins(round_trip):
    assert repr(round_trip([np.int8(3), np.float32(0.5), np.True_])) == "(3, 0.5, True)"


@given(arrays(st.sampled_from(["?", "u1", "i8", "u8", "f4", "f8", ">f8", ">i4"]), array_shapes()))
def test_round_trip_preserves_array_values_and_dtype(round_trip, array):
    assert_array_equal(round_trip(array.T), array.T.astype(array.dtype.name), strict=True)


@pytest.mark.parametrize("name", ARRAYS)
def test_round_trip_accepts_any_array_layout(name, round_trip):
    assert_array_equal(round_trip(ARRAYS[name]), ARRAYS[name], strict=True)


def test_round_trip_preserves_mapping_keys_and_order(round_trip):
    mapping = {2: 0.5, "record": "Gram", None: {("a", 1): True}}
    assert repr(round_trip(mapping)) == repr(mapping)


def test_round_trip_preserves_arrays_in_mapping(round_trip):
    assert_array_equal(round_trip({"a": MATRIX, "b": -MATRIX})["b"], -MATRIX)


def test_round_trip_preserves_note(round_trip):
    note = Note("dropped_rows", "Dropped {n_rows:,} rows of {name}.", n_rows=1200, name="{a}")
    assert round_trip(note) == note


def test_model_file_is_readable_with_safetensors(path):
    with safe_open(path, framework="numpy") as content:
        header = json.loads(content.metadata()["ulmus"])
        assert_array_equal(content.get_tensor("gram.xx"), GRAM.xx)
    assert header["format"] == FORMAT_VERSION
    assert header["ulmus_version"] == __version__
    assert header["parts"] == {
        "alpha": 0.125,
        "gram": {"record": "Gram", "xx": {"array": "gram.xx"}, "xy": {"array": "gram.xy"}},
    }


def test_write_model_is_deterministic(path):
    write_model(copy_path := path.with_name("copy_path.ulmus"), **read_model(path))
    assert copy_path.read_bytes() == path.read_bytes()


def test_read_model_copies_arrays_from_file(path):
    gram = read_model(path)["gram"]
    with path.open("rb+") as file:
        file.write(bytes(path.stat().st_size))
    assert_array_equal(gram.xx, GRAM.xx)


@pytest.mark.parametrize(
    "value",
    [
        len,
        Unregistered(),
        np.array([1j]),
        np.datetime64("2020-01-01", "ns"),
        np.array([GRAM], dtype=object),
    ],
    ids=["function", "unregistered class", "complex", "date", "record in an array"],
)
def test_write_model_rejects_unsupported_value_and_keeps_file(value, path):
    before = path.read_bytes()
    with pytest.raises(InputError) as raised:
        write_model(path, parameters=[0, value])
    assert raised.value.code == "unsupported_value"
    assert raised.value.values == {"path": "parameters.1", "type_name": type(value).__name__}
    assert path.read_bytes() == before


def test_write_model_rejects_subclass_of_registered_class(path):
    class SubGram(Gram):
        pass

    with pytest.raises(InputError) as raised:
        write_model(path, gram=SubGram(GRAM.xx, GRAM.xy))
    assert raised.value.values == {"path": "gram", "type_name": "SubGram"}


def test_read_model_rejects_any_truncation(path):
    for length in reversed(range(path.stat().st_size)):
        os.truncate(path, length)
        assert get_read_error(path).code == "invalid_model_file"


def test_read_model_rejects_any_bit_flip(path):
    content = path.read_bytes()
    with path.open("rb+", buffering=0) as file:
        for position, byte in enumerate(content):
            file.seek(0)
            file.write(content[:position] + bytes([byte ^ 1]) + content[position + 1 :])
            assert get_read_error(path).code in ("invalid_model_file", "newer_model_format")


@pytest.mark.parametrize("name", OTHER_FILES)
def test_read_model_rejects_other_file_types(name, path):
    path.write_bytes(OTHER_FILES[name])
    assert get_read_error(path).code == "invalid_model_file"


def test_read_model_rejects_newer_format(path):
    path.write_bytes(save({}, metadata={"ulmus": json.dumps({"format": FORMAT_VERSION + 1})}))
    error = get_read_error(path)
    assert error.code == "newer_model_format"
    assert error.values == {"path": path, "actual": FORMAT_VERSION + 1, "supported": FORMAT_VERSION}


def test_read_model_builds_only_records_with_spec(path):
    error = get_read_error(path, {"CAWI": get_record_spec("CAWI")}.__getitem__)
    assert (error.code, error.values["reason"]) == ("invalid_model_file", "'Gram'")


def test_read_model_names_missing_file_or_directory(tmp_path):
    for path in tmp_path / "absent.ulmus", tmp_path:
        with pytest.raises(FileNotFoundError, match=f"no model file at .*{path.name}"):
            read_model(path)


def test_read_model_reports_permission_error(path, monkeypatch):
    def raise_permission_error(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(type(path), "open", raise_permission_error)  # chmod would not stop root
    with pytest.raises(PermissionError, match=r"Cannot read .*model\.ulmus"):
        read_model(path)
