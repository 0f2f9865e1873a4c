"""The schema of the model file: which classes it can hold, and under which tags and keys.

Tags and keys are strings in users' files. They are declared here, apart from the Python names, so
that a class or an attribute can be renamed without changing the format. Each package declares its
specs as `RECORDS`, which importing the package registers.
"""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

from ulmus.messages import Note


@dataclass(frozen=True, eq=False)
class RecordSpec:
    """How one class is stored.

    Args:
        cls: The class. Its subclasses do not inherit the spec.
        tag: The name of the record type in the file.
        keys: The keys in the file, separated by spaces. `key:attribute` maps a key to an attribute
            of another name.
        converters: By attribute, a function that returns the value to store in place of one that
            cannot be stored, such as a callable.
        factory: Builds an instance from the attributes, given as keywords. By default `cls`.
    """

    cls: type
    tag: str
    keys: str
    _: KW_ONLY
    converters: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    factory: Callable[..., Any] | None = None

    @cached_property
    def attribute_names(self) -> dict[str, str]:
        """The Python attribute for each key."""
        pairs = (entry.partition(":") for entry in self.keys.split())
        return {key: attribute or key for key, _, attribute in pairs}

    def get_fields(self, instance: Any) -> dict[str, Any]:
        """Return the values to store, by key."""
        fields = {}
        for key, attribute in self.attribute_names.items():
            value = getattr(instance, attribute)
            converter = self.converters.get(attribute)
            fields[key] = converter(value) if converter else value
        return fields

    def build_instance(self, fields: Mapping[str, Any]) -> Any:
        """Invert `get_fields`. A key that is absent takes the constructor's default."""
        arguments = {self.attribute_names[key]: value for key, value in fields.items()}
        return (self.factory or self.cls)(**arguments)


_SPECS_BY_TAG: dict[str, RecordSpec] = {}
_SPECS_BY_CLASS: dict[type, RecordSpec] = {}


def register_records(*specs: RecordSpec) -> tuple[RecordSpec, ...]:
    """Allow model files to hold these classes, and return `specs`."""
    for spec in specs:
        if spec.tag in _SPECS_BY_TAG or spec.cls in _SPECS_BY_CLASS:
            raise ValueError(f"Record {spec.tag!r} ({spec.cls.__name__}) is already registered.")
        _SPECS_BY_TAG[spec.tag] = spec
        _SPECS_BY_CLASS[spec.cls] = spec
    return specs


def get_record_spec(tag: str) -> RecordSpec:
    """Return the spec of `tag`. Raise KeyError if it is not registered."""
    return _SPECS_BY_TAG[tag]


def get_class_spec(cls: type) -> RecordSpec:
    """Return the spec of exactly this class. Raise KeyError if it is not registered."""
    return _SPECS_BY_CLASS[cls]


def find_class_spec(cls: type) -> RecordSpec | None:
    """Return the spec of exactly this class, or None if it is not registered."""
    return _SPECS_BY_CLASS.get(cls)


RECORDS = register_records(
    RecordSpec(
        Note,
        "Note",
        "code template values",
        factory=lambda code, template, values: Note(code, template, **values),
    )
)
