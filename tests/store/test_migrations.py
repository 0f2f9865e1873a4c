from copy import deepcopy

import pytest

from ulmus.reading import read_raw_table
from ulmus.store import FORMAT_VERSION, get_record_spec
from ulmus.store.codec import decode_value
from ulmus.store.migrations import MIGRATIONS, migrate_parts


def make_forecaster_parts(notes):
    return {"model": {"record": "FittedForecaster", "history": {"notes": notes}}}


def test_migrations_cover_every_older_format():
    assert sorted(MIGRATIONS) == list(range(1, FORMAT_VERSION))


@pytest.mark.parametrize(
    ("text", "expected_code", "expected_text"),
    [
        ("No value at 1 of 174 steps.", "missing_steps", "No value at 1 of 174 steps."),
        (
            "Skipped, for want of values: 'a.\n{b}'.",
            "skipped_series",
            "Skipped series without values: 'a.\n{b}'.",
        ),
        ("Dropped the column '{x}'.", "format_1_note", "Dropped the column '{x}'."),
    ],
)
def test_format_1_migration_converts_text_to_note(text, expected_code, expected_text):
    parts = migrate_parts(make_forecaster_parts([text]), 1)
    [note] = decode_value(parts["model"]["history"]["notes"], {}, get_record_spec)
    assert (note.code, str(note)) == (expected_code, expected_text)


@pytest.mark.parametrize("parts", [{}, {"conventions": {"record": "Conventions", "decimal": "."}}])
def test_format_1_model_keeps_its_century_of_two_digit_years(parts, tmp_path):
    tree = migrate_parts({"estimator": {}, **deepcopy(parts)}, 1)["conventions"]
    (path := tmp_path / "dates.csv").write_text("day\n13/01/50\n13/01/68\n13/01/69\n")
    table = read_raw_table(path, decode_value(tree, {}, get_record_spec))
    assert table.to_pandas({"day": "date"})["day"].dt.year.tolist() == [2050, 2068, 1969]


@pytest.mark.parametrize(
    ("parts", "format_version"),
    [
        ({"model": {"record": "Gram", "xx": 1, "xy": 2}}, 1),
        ({"alpha": 0.5}, 1),
        (make_forecaster_parts(["text"]), FORMAT_VERSION),
    ],
    ids=["other record", "no model", "current format"],
)
def test_migrate_parts_leaves_unaffected_parts_unchanged(parts, format_version):
    assert migrate_parts(deepcopy(parts), format_version) == parts
