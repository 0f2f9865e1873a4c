"""Keep a numeric column in one unit: within a file, and between a model's files.

A percentage has two scales: the text 12% is parsed as 12, and a workbook stores it as 0.12. A model
records the unit and the magnitude of its training columns, and later files are converted to them.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ulmus.blocks import Array
from ulmus.messages import Note
from ulmus.reading import numbers
from ulmus.reading.cells import (
    AmbiguousCellError,
    Cells,
    count_valid,
    find_first,
    has_bytes,
    keep_where,
    match_cells,
)
from ulmus.reading.layout import make_name_key
from ulmus.reading.options import DetectedDialect, FileOrigin

# These strings are stored in model files.
PERCENT = "%"
FRACTION = "fraction"  # a workbook's numbers that are displayed as percentages
CLOCK = "h:mm:ss"

_VALUE_OF_100_PERCENT = {PERCENT: 100.0, FRACTION: 1.0}
# By the unit of a training column, the factor that a later column without that unit may lack.
_ALTERNATIVE_FACTORS = {PERCENT: 100.0, FRACTION: 0.01, CLOCK: 1 / 60}
_FRACTION_METADATA = {b"unit": FRACTION.encode()}
_UNIT_BYTES = r"[^-+.,0-9eE ]"
_TWO_FIELDS = r"\d+:\d\d"
_THREE_FIELDS = r"\d+:\d\d:[\d.]+"
_MIN_TIME_OF_DAY_HOURS = 6  # shorter times are often written as m:ss, and as h:mm:ss from an hour
_MAX_CLEAR_DISTANCE = 0.8  # in powers of ten, of the 2 between the scales of a percentage
_MAX_SAMPLE_ROWS = 200
_N_SAMPLE_CELLS = 20_000


def mark_as_fractions(cells: pa.Table, indices: Iterable[int]) -> pa.Table:
    """Record in the metadata of the columns at `indices` that their unit is `FRACTION`."""
    for index in indices:
        field = cells.field(index).with_metadata(_FRACTION_METADATA)
        cells = cells.set_column(index, field, cells.column(index))
    return cells


def get_marked_unit(field: pa.Field) -> str | None:
    return FRACTION if field.metadata == _FRACTION_METADATA else None


def detect_unit(cells: Cells, values: Cells) -> str | None:
    """Return `PERCENT`, `CLOCK` or None for the `cells` that were parsed as `values`.

    Raises:
        AmbiguousCellError: If the cells have different units. A zero fits any unit, and a plain
            number fits a currency.
    """
    if not has_bytes(cells, _UNIT_BYTES):
        return None
    units = pc.struct_field(pc.extract_regex(cells, f"(?P<unit>:|{numbers.SYMBOL})"), "unit")
    is_relative = pc.any(pc.is_in(units, pa.array([PERCENT, ":"]))).as_py()
    compared = keep_where(pc.not_equal(values, 0), units.fill_null("") if is_relative else units)
    if pc.count_distinct(compared).as_py() > 1:
        unit = max(pc.value_counts(compared.drop_null()).to_pylist(), key=lambda c: c["counts"])
        raise _make_mixed_error(cells, pc.equal(compared, unit["values"]))
    if pc.any(pc.equal(units, PERCENT)).as_py():
        return PERCENT
    if not count_valid(long_times := keep_where(match_cells(cells, _THREE_FIELDS), values)):
        return None
    is_short = keep_where(pc.not_equal(values, 0), match_cells(cells, _TWO_FIELDS))
    if (longest_short := pc.max(values.filter(is_short)).as_py()) is not None:
        longest = pc.max(long_times).as_py()
        if longest < _MIN_TIME_OF_DAY_HOURS or longest_short > max(longest, 24):
            raise _make_mixed_error(cells, pc.invert(is_short))
    return CLOCK


def convert_to_model(
    values: Cells, unit: str | None, name: str, stored: DetectedDialect | None, origin: FileOrigin
) -> Cells:
    """Convert the `values` of the column `name` from `unit` to the scale that a model `stored`."""
    if stored is None or not (unit or stored.units):
        return values
    if name not in stored.magnitudes and name not in stored.units:
        key = make_name_key(name)
        name = next(
            (n for n in (*stored.units, *stored.magnitudes) if make_name_key(n) == key), name
        )
    factor = _find_factor(values, unit, stored.units.get(name), stored.magnitudes.get(name))
    if factor == 1:
        return values
    template = "Read 12% as {value} in {column!r}, as in the training file."
    origin.log_note("percent_rescaled", template, value=12 if factor > 1 else 0.12, column=name)
    return pc.multiply(values, factor) if factor > 1 else pc.divide(values, round(1 / factor))


def _find_factor(
    values: Cells, unit: str | None, model_unit: str | None, model_magnitude: float | None
) -> float:
    """Return the factor that converts `values` from `unit` to the scale of a training column.

    If only one of the columns has a unit, their magnitudes decide. A model without either record
    gets the factor 1.

    Raises:
        AmbiguousCellError: If the magnitudes leave the scale in doubt.
    """
    if unit in _VALUE_OF_100_PERCENT and model_unit in _VALUE_OF_100_PERCENT:
        return _VALUE_OF_100_PERCENT[model_unit] / _VALUE_OF_100_PERCENT[unit]
    if unit == model_unit or model_magnitude is None or (unit == CLOCK and not model_unit):
        return 1.0
    magnitude = _compute_magnitude(values.cast(pa.float64(), safe=False).to_numpy())
    if magnitude is None:
        return 1.0
    other = _ALTERNATIVE_FACTORS[model_unit] if model_unit else 1 / _ALTERNATIVE_FACTORS[unit or ""]
    distances = {f: abs(magnitude + np.log10(f) - model_magnitude) for f in (1.0, other)}
    factor = min(distances, key=distances.__getitem__)
    if model_unit and factor != 1:
        template = (
            "seems to have another scale than the training column, which held {notation}. "
            "Write the column in that form."
        )
        notation = "times such as 0:59:30" if model_unit == CLOCK else "percentages such as 12%"
        reason = Note("ambiguous_scale", template, notation=notation)
    elif not model_unit and distances[factor] > _MAX_CLEAR_DISTANCE:
        template = (
            "is a percentage, and the training column held plain numbers, in which 12% could be "
            "12 or 0.12. Write plain numbers on that scale."
        )
        reason = Note("ambiguous_scale", template)
    else:
        return factor
    raise AmbiguousCellError(find_first(pc.not_equal(values, 0)), reason)


def describe_columns(
    cells: pa.Table, indices: Mapping[str, int], decimal_mark: str
) -> tuple[dict[str, str], dict[str, float]]:
    """Return the units and the magnitudes of the numeric columns, by name, from a sample of rows.

    The magnitudes are rounded, so that they reveal no value of the data.
    """
    n_rows = min(len(cells), _MAX_SAMPLE_ROWS, max(_N_SAMPLE_CELLS // len(indices), 10))
    step = len(cells) // n_rows
    sample = pa.Table.from_batches(
        batch.take(np.arange(0, len(batch), step)) for batch in cells.to_batches() if len(batch)
    )
    indices = {name: j for name, j in indices.items() if _may_hold_numbers(cells.field(j).type)}
    chunks = [chunk for j in indices.values() for chunk in sample[j].cast(pa.string()).chunks]
    texts = pc.utf8_trim_whitespace(pa.chunked_array(chunks, pa.string()).combine_chunks())
    values = numbers.parse_numbers(pa.chunked_array([texts]), decimal_mark).to_numpy()
    shape = (len(indices), len(sample))
    is_unit = {
        unit: (np.asarray(match_cells(texts, pattern).fill_null(False)) & ~np.isnan(values))
        .reshape(shape)
        .any(axis=1)
        for unit, pattern in ((PERCENT, ".*%.*"), (CLOCK, _THREE_FIELDS))
    }
    units = {}
    magnitudes = {}
    for position, (name, column) in enumerate(zip(indices, values.reshape(shape), strict=True)):
        found = (unit for unit, mask in is_unit.items() if mask[position])
        if unit := get_marked_unit(cells.field(indices[name])) or next(found, None):
            units[name] = unit
        if (magnitude := _compute_magnitude(column)) is not None:
            magnitudes[name] = round(4 * magnitude) / 4
    return units, magnitudes


def _may_hold_numbers(arrow_type: pa.DataType) -> bool:
    types = pa.types
    predicates = (types.is_string, types.is_large_string, types.is_integer, types.is_floating)
    return any(predicate(arrow_type) for predicate in (*predicates, types.is_decimal))


def _compute_magnitude(values: Array) -> float | None:
    """Return the median decimal logarithm of the non-zero absolute values."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(np.log10(sizes))) if len(sizes) else None


def _make_mixed_error(cells: Cells, is_usual: Cells) -> AmbiguousCellError:
    template = "has another unit than {example!r}. Write the whole column in one unit and form."
    reason = Note("mixed_units", template, example=cells[find_first(is_usual)].as_py())
    return AmbiguousCellError(find_first(pc.invert(is_usual)), reason)
