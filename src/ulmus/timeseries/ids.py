"""The ids of series, of one key column or several, and other values that a series has once."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ulmus.blocks import Array
from ulmus.dataframes.conversion import Series

KEY_SEPARATOR = " / "


class Ids(ABC):
    """The ids of S series. Two ids are equal if their names are."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, series: Array) -> Ids: ...

    @cached_property
    @abstractmethod
    def names(self) -> Array:
        """The ids as text."""

    @cached_property
    @abstractmethod
    def keys(self) -> tuple[Attribute, ...]:
        """The values of each key column."""

    @abstractmethod
    def concat_ids(self, others: Ids) -> Ids:
        """Append `others`, which have the same keys. Keep each dtype that can represent them."""

    def compute_hashes(self) -> Array:
        """Return a uint64 hash of each name. The hashes are part of the model-file format."""
        return np.asarray(pd.util.hash_array(self.names, categorize=False))

    def find_indices(self, others: Ids) -> Array:
        """Return the index of each of `others`, or -1. Names are compared, so 7 matches "7"."""
        index = pd.Index(self.names, dtype="object")
        return np.asarray(index.get_indexer(pd.Index(others.names, dtype="object")))


@dataclass(frozen=True, eq=False)
class SeriesIds(Ids):
    """The S values of a single key, with the dtype in which results return them."""

    values: Array  # (S,) numbers or text
    dtype: str | None = None  # as pandas names it
    categories: Array | None = None  # `categories` and `ordered` describe a categorical dtype
    ordered: bool = False

    @classmethod
    def from_column(cls, column: Series) -> tuple[SeriesIds, Array]:
        """Return the sorted distinct ids, and each row's index in them, or -1 if it is null."""
        codes, distinct = pd.factorize(column)
        values, indices = np.unique(_to_storable_array(distinct), return_inverse=True)
        dtype = column.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            ids = cls(values, "category", _to_storable_array(dtype.categories), bool(dtype.ordered))
        elif dtype == pd.ArrowDtype(pa.string()):  # pandas would misread `str(dtype)`
            ids = cls(values, "utf8[pyarrow]")
        else:
            ids = cls(values, None if dtype.kind in "Mm" else str(dtype))
        return ids, np.append(indices, -1).astype(np.int32)[codes]

    @classmethod
    def from_names(cls, names: Any) -> SeriesIds:
        return cls(_to_storable_array(pd.Index(names)))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, series: Array) -> SeriesIds:
        return replace(self, values=self.values[series])

    @cached_property
    def names(self) -> Array:
        return format_labels(self.values)

    @cached_property
    def keys(self) -> tuple[Attribute, ...]:
        return (Attribute(np.arange(len(self), dtype=np.int32), self),)

    def concat_ids(self, others: Ids) -> SeriesIds:
        assert isinstance(others, SeriesIds)
        if not (len(self) and len(others)):
            return others if len(others) else self
        if self.values.dtype.kind == "O" or others.values.dtype.kind == "O":
            values = np.append(self.names, others.names)
            if self.values.dtype.kind != "O":
                return SeriesIds(values)
        else:
            values = np.append(self.values, others.values)
        if self.categories is not None:
            categories = np.asarray(pd.unique(np.append(self.categories, values)))
            return replace(self, values=values, categories=categories)
        cast = values.astype(self.values.dtype)
        return replace(self, values=cast) if np.array_equal(cast, values) else SeriesIds(values)

    def to_series(self) -> Series:
        """Return the values in the user's dtype."""
        if self.categories is not None:
            return pd.Series(pd.Categorical(self.values, pd.Index(self.categories), self.ordered))
        return pd.Series(self.values, dtype=self.dtype)


@dataclass(frozen=True, eq=False)
class Attribute:
    """The value of one key or static column in each of S series."""

    codes: Array  # (S,) indices into `values`, or -1 for null
    values: SeriesIds  # distinct. New values are appended, and some may be unused

    @classmethod
    def from_column(cls, column: Series) -> Attribute:
        """Factorise `column`, with a code for each row."""
        values, codes = SeriesIds.from_column(column)
        return cls(codes, values)

    def take_series(self, indices: Array) -> Attribute:
        """Return the attribute of the series at `indices`. The index -1 gives null."""
        return replace(self, codes=np.append(self.codes, np.int32(-1))[indices])

    def concat_series(self, other: Attribute) -> Attribute:
        """Append the series of `other`. The existing codes do not change."""
        values = self.values.concat_ids(other.values[self.values.find_indices(other.values) < 0])
        codes = np.append(values.find_indices(other.values), -1)[other.codes]
        return Attribute(np.append(self.codes, codes).astype(np.int32), values)

    def to_column(self, series: Array) -> Series:
        """Return the values of `series` in the user's dtype, or its nullable form if needed."""
        codes = self.codes[series]
        column = self.values.to_series()
        if not (codes < 0).any():
            return column.take(codes).reset_index(drop=True)
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biu":
            column = column.convert_dtypes()
        return column.reindex(codes).reset_index(drop=True)


@dataclass(frozen=True, eq=False)
class CompositeIds(Ids):
    """Ids of several keys, named like `north / tea`. A value with a slash or a quote is quoted."""

    attributes: tuple[Attribute, ...]
    labels: Array | None = None  # (S,) the names of derived series, whose keys may be null

    def __len__(self) -> int:
        return len(self.attributes[0].codes)

    def __getitem__(self, series: Array) -> CompositeIds:
        attributes = tuple(replace(key, codes=key.codes[series]) for key in self.attributes)
        return CompositeIds(attributes, None if self.labels is None else self.labels[series])

    @cached_property
    def names(self) -> Array:
        if self.labels is not None:
            return self.labels
        parts = (_quote_labels(key.values.names)[key.codes] for key in self.attributes)
        return np.asarray(reduce(lambda left, right: left + KEY_SEPARATOR + right, parts))

    @cached_property
    def keys(self) -> tuple[Attribute, ...]:
        return self.attributes

    def concat_ids(self, others: Ids) -> CompositeIds:
        pairs = zip(self.attributes, others.keys, strict=True)
        labels = None if self.labels is None else np.append(self.labels, others.names)
        return CompositeIds(tuple(old.concat_series(new) for old, new in pairs), labels)


def combine_keys(keys: Sequence[Attribute]) -> Ids:
    """Return the ids that consist of `keys`, which have no nulls."""
    return keys[0].values[keys[0].codes] if len(keys) == 1 else CompositeIds(tuple(keys))


def join_key_values(values: Sequence[Any]) -> str:
    """Return the name of the series whose keys have these `values`."""
    return KEY_SEPARATOR.join(_quote_labels(format_labels(np.array(values, dtype=object))))


def factorise_keys(frame: pd.DataFrame, names: Sequence[Any]) -> tuple[Ids, Array]:
    """Return the sorted distinct ids in columns without nulls, and each row's index in them."""
    ids: Ids
    ids, series = SeriesIds.from_column(frame[names[0]])
    for name in names[1:]:  # only integer codes are combined, never the text of each row
        key = Attribute.from_column(frame[name])
        n_values = max(len(key.values), 1)
        pairs = series * np.int64(n_values)
        pairs += key.codes
        series, distinct = _factorise_integers(pairs, len(ids) * n_values)
        previous, codes = np.divmod(distinct, n_values)
        keys = (each.take_series(previous) for each in ids.keys)
        ids = CompositeIds((*keys, Attribute(codes.astype(np.int32), key.values)))
    return ids, series


def _factorise_integers(values: Array, stop: int) -> tuple[Array, Array]:
    """Return the int32 codes and the sorted distinct `values`, which are in `range(stop)`."""
    if stop > len(values):
        codes, distinct = pd.factorize(values, sort=True)
        return codes.astype(np.int32), distinct
    is_present = np.zeros(stop, bool)
    is_present[values] = True
    return (np.cumsum(is_present, dtype=np.int32) - 1)[values], np.flatnonzero(is_present)


def _quote_labels(labels: Array) -> Array:
    """Quote as CSV does, so that different keys never join to the same name."""
    quoted = ['"' + s.replace('"', '""') + '"' if "/" in s or '"' in s else s for s in labels]
    return np.array(quoted, dtype=object)


def format_labels(values: Any) -> Array:
    """Convert to text. 7.0 becomes "7", since pandas stores integers with NaN as floats."""
    labels = [int(v) if isinstance(v, float) and v.is_integer() else v for v in values.tolist()]
    return np.array([str(label) for label in labels], dtype=object)


def _to_storable_array(labels: Any) -> Array:
    """Convert to a type that a model file can hold: numbers if possible, or else text."""
    values = np.asarray(labels)
    if values.dtype.kind == "O":
        values = np.asarray(pd.Series(values, dtype=object).infer_objects())
    return values.copy() if values.dtype.kind in "biuf" else format_labels(labels)
