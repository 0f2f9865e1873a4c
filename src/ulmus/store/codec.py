"""Encode a model as a JSON tree and a flat table of numeric arrays, and decode it."""

import copy
import datetime as dt
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from typing import Any
from uuid import UUID

import numpy as np

from ulmus.blocks import Array, checks
from ulmus.messages import InputError
from ulmus.store.packing import unpack_array, unpack_strings
from ulmus.store.schema import RecordSpec, find_class_spec

type SpecLookup = Callable[[str], RecordSpec]

_CONTAINERS = (list, dict)  # the types of a JSON tree other than scalars


def encode_value(value: Any, arrays: dict[str, Array], path: str) -> Any:
    """Convert `value` to a JSON tree.

    Args:
        value: A scalar, an array, a registered record, or a sequence or mapping of those.
        arrays: Receives the numeric arrays, each under its path.
        path: The dotted location of `value` in the file, such as "model.members.0".

    Raises:
        InputError: If a value could not be restored from the file.
    """
    if isinstance(value, np.generic | np.ndarray) and not _is_encodable_array(value):
        raise _make_unsupported_error(value, path)
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if spec := find_class_spec(type(value)):
        fields = spec.get_fields(value).items()
        trees = {key: encode_value(item, arrays, f"{path}.{key}") for key, item in fields}
        return {"record": spec.tag, **trees}
    if isinstance(value, np.ndarray):
        return _encode_array(value, arrays, path)
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return checks.resolve_seed(copy.deepcopy(value))  # the seed that the next fit would draw
    if kind := _find_scalar_kind(value):
        arguments = _get_scalar_codecs()[kind].encode(value)
        return {"scalar": kind, "of": encode_value(arguments, arrays, path)}
    if isinstance(value, tuple | list):
        return [encode_value(item, arrays, f"{path}.{i}") for i, item in enumerate(value)]
    if isinstance(value, Mapping):  # as pairs, because the keys of a JSON object must be strings
        return {"mapping": encode_value(list(value.items()), arrays, path)}
    raise _make_unsupported_error(value, path)


def decode_value(tree: Any, arrays: Mapping[str, Array], get_spec: SpecLookup) -> Any:
    """Invert `encode_value` and `pack_tree`, building only the records that `get_spec` knows.

    Lists are decoded as tuples, and mappings as dicts.
    """
    if type(tree) not in _CONTAINERS:
        return tree
    items = tree.values() if isinstance(tree, dict) else tree
    # Most items are scalars, for which a call would take most of the time to load a small file.
    values = [decode_value(x, arrays, get_spec) if type(x) in _CONTAINERS else x for x in items]
    if isinstance(tree, list):
        return tuple(values)
    contents = dict(zip(tree, values, strict=True))
    match contents:
        case {"record": tag, **fields}:
            return get_spec(tag).build_instance(fields)
        case {"array": name}:
            return arrays[name]
        case {"packed": packed, "layout": layout}:
            return unpack_array(packed, *layout)
        case {"strings": packed}:
            return unpack_strings(packed)
        case {"scalar": kind, "of": arguments}:
            return _get_scalar_codecs()[kind].decode(*arguments)
        case {"mapping": pairs}:
            return dict(pairs)
        case {"dtype": dtype, "values": values}:
            # A string width is inferred from the values, so a small file cannot force a huge array.
            if not re.fullmatch(r"[<>][Mm]8(\[\w+\])?", dtype):
                dtype = {"O": object, "S": bytes}.get(dtype[1:2], str)
            return np.array(values, dtype)
    raise ValueError(f"unknown value with keys {sorted(tree)}")


def has_same_encoding(first: Any, second: Any) -> bool:
    """Return whether a model file would store the two values identically."""
    first_arrays: dict[str, Array] = {}
    second_arrays: dict[str, Array] = {}
    first_tree = encode_value(first, first_arrays, "")
    second_tree = encode_value(second, second_arrays, "")
    # The JSON text is compared too, because NaN != NaN.
    if first_tree != second_tree and json.dumps(first_tree) != json.dumps(second_tree):
        return False
    return all(
        np.array_equal(array, second_arrays[name], equal_nan=True)
        for name, array in first_arrays.items()
    )


def is_scalar(value: object) -> bool:
    """Return whether `value` is a single value that a model file can store, such as a label."""
    value = value.item() if isinstance(value, np.generic) else value
    return value is None or isinstance(value, int | float | str) or bool(_find_scalar_kind(value))


def _encode_array(array: Array, arrays: dict[str, Array], path: str) -> dict[str, Any]:
    if array.dtype.kind in "biuf":
        # safetensors writes the raw buffer, and LAPACK returns arrays in Fortran order.
        arrays[path] = np.require(array, array.dtype.newbyteorder("<"), "C")
        return {"array": path}
    items = array.astype(np.int64) if array.dtype.kind in "Mm" else array
    return {"dtype": array.dtype.str, "values": encode_value(items.tolist(), arrays, path)}


def _is_encodable_array(values: np.generic | Array) -> bool:
    if values.dtype.kind == "O":
        return all(map(is_scalar, values.flat))
    # A datetime64 scalar is rejected, since `item` turns nanoseconds into a plain integer.
    return values.dtype.kind in ("biufSUTMm" if isinstance(values, np.ndarray) else "biufSU")


def _make_unsupported_error(value: Any, path: str) -> InputError:
    return InputError(
        "unsupported_value",
        "Cannot save {path}: a model file holds numbers, text and registered Ulmus classes, but "
        "this value has type {type_name}. Replace the value, or use pickle.",
        path=path,
        type_name=type(value).__name__,
    )


@dataclass(frozen=True)
class _ScalarCodec:
    """Stores a scalar type that JSON lacks as a list of plain constructor arguments."""

    cls: type
    encode: Callable[[Any], list[Any]]
    decode: Callable[..., Any]


def _encode_timestamp(value: dt.datetime) -> list[Any]:
    # The ISO text has the UTC offset. The zone's name adds the daylight saving rules.
    zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
    return [value.isoformat(), zone]


def _encode_as_text(value: object) -> list[Any]:
    return [str(value)]


@cache
def _get_scalar_codecs() -> dict[str, _ScalarCodec]:
    import pandas as pd  # on first use, because every package with records imports this module

    def decode_timestamp(text: str, zone: str | None) -> pd.Timestamp:
        return pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)

    # datetime is a subclass of date, so it must come first.
    return {
        "timestamp": _ScalarCodec(dt.datetime, _encode_timestamp, decode_timestamp),
        "date": _ScalarCodec(dt.date, _encode_as_text, dt.date.fromisoformat),
        "time": _ScalarCodec(dt.time, _encode_as_text, dt.time.fromisoformat),
        "duration": _ScalarCodec(dt.timedelta, lambda t: [str(pd.Timedelta(t))], pd.Timedelta),
        "period": _ScalarCodec(
            pd.Period,
            lambda value: [value.ordinal, value.freqstr],
            lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
        ),
        "interval": _ScalarCodec(
            pd.Interval, lambda value: [value.left, value.right, value.closed], pd.Interval
        ),
        "decimal": _ScalarCodec(Decimal, _encode_as_text, Decimal),
        "bytes": _ScalarCodec(bytes, lambda value: [value.hex()], bytes.fromhex),
        "uuid": _ScalarCodec(UUID, _encode_as_text, UUID),
    }


def _find_scalar_kind(value: object) -> str | None:
    kinds = (kind for kind, codec in _get_scalar_codecs().items() if isinstance(value, codec.cls))
    return next(kinds, None)
