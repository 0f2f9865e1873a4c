"""The model file: safetensors with one versioned JSON header. See docs/model-file.md."""

from ulmus.store.codec import has_same_encoding, is_scalar
from ulmus.store.migrations import FORMAT_VERSION
from ulmus.store.model_file import (
    compute_packed_size,
    read_model,
    write_atomically,
    write_estimator,
    write_model,
)
from ulmus.store.schema import RecordSpec, get_record_spec, register_records

__all__ = [
    "FORMAT_VERSION",
    "RecordSpec",
    "compute_packed_size",
    "get_record_spec",
    "has_same_encoding",
    "is_scalar",
    "read_model",
    "register_records",
    "write_atomically",
    "write_estimator",
    "write_model",
]
