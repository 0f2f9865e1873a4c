import inspect
import json
from annotationlib import Format
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import pytest

from ulmus.loading import KINDS, NETWORK_KINDS
from ulmus.ridge import Gram
from ulmus.store import FORMAT_VERSION, RecordSpec, get_record_spec, register_records, schema
from ulmus.store.codec import decode_value, encode_value

TAGS = sorted({*KINDS, *NETWORK_KINDS})


@dataclass
class Example:
    row_count: int
    label: str = "default"


def load_spec(tag):
    if tag in NETWORK_KINDS:
        import_module(NETWORK_KINDS[tag])
    return get_record_spec(tag)


@pytest.fixture
def empty_registry(monkeypatch):
    monkeypatch.setattr(schema, "_SPECS_BY_TAG", {})
    monkeypatch.setattr(schema, "_SPECS_BY_CLASS", {})


def test_tags_and_keys_match_snapshot_of_format_version():
    """To change a tag or key, increment FORMAT_VERSION, and add a migration and a new snapshot.

    Never edit the snapshot of a released format.
    """
    snapshot = json.loads(
        Path(__file__).with_name(f"schema-format-{FORMAT_VERSION}.json").read_text()
    )
    assert {tag: " ".join(sorted(load_spec(tag).attribute_names)) for tag in TAGS} == snapshot


def test_loading_lists_every_registered_tag():
    for module in set(NETWORK_KINDS.values()):
        import_module(module)
    assert sorted(schema._SPECS_BY_TAG) == TAGS


@pytest.mark.parametrize("tag", TAGS)
def test_spec_attributes_match_constructor_parameters(tag):
    spec = load_spec(tag)
    parameters = inspect.signature(spec.cls, annotation_format=Format.FORWARDREF).parameters
    assert sorted(spec.attribute_names.values()) == sorted(parameters)


def test_renamed_attribute_keeps_its_key(empty_registry):
    register_records(RecordSpec(Example, "OldName", "n:row_count label"))
    tree = encode_value(Example(3, "a"), {}, "example")
    assert tree == {"record": "OldName", "n": 3, "label": "a"}
    assert decode_value(tree, {}, get_record_spec) == Example(3, "a")


def test_build_instance_uses_default_for_absent_key():
    assert RecordSpec(Example, "Example", "n:row_count label").build_instance({"n": 3}) == Example(
        3
    )


def test_get_fields_applies_converter_of_attribute():
    spec = RecordSpec(Example, "Example", "n:row_count", converters={"row_count": str})
    assert spec.get_fields(Example(3)) == {"n": "3"}


@pytest.mark.parametrize(("cls", "tag"), [(Example, "Other"), (Gram, "Example")])
def test_register_records_rejects_duplicate_class_or_tag(cls, tag, empty_registry):
    register_records(RecordSpec(Example, "Example", "row_count"))
    with pytest.raises(ValueError, match="already registered"):
        register_records(RecordSpec(cls, tag, ""))
