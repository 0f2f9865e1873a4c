import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter

from tests.reading.assertions import expect_error
from ulmus import RVFLRegressor, load
from ulmus.reading import read_batches, read_raw_table
from ulmus.workflows import fit_file, predict_file

PERCENTAGES = [12, 25, 7, 18]


def make_workbook(*cells):
    """Return a workbook whose column `rate` has these pairs of a value and a number format."""
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["rate", "y"])
        for row, (value, number_format) in enumerate(cells, 1):
            sheet.write(row, 0, value, workbook.add_format({"num_format": number_format}))
            sheet.write(row, 1, row)
    return file.getvalue()


def make_csv(cells):
    return ("rate,y\n" + "".join(f"{cell},{row}\n" for row, cell in enumerate(cells, 1))).encode()


# For each notation, the file and the value that 1% is read as.
NOTATIONS = {
    "csv percent": (make_csv(f"{p}%" for p in PERCENTAGES), 1),
    "csv points": (make_csv(PERCENTAGES), 1),
    "csv fraction": (make_csv(p / 100 for p in PERCENTAGES), 0.01),
    "xlsx percent": (make_workbook(*((p / 100, "0%") for p in PERCENTAGES)), 0.01),
    "xlsx custom": (make_workbook(*((p / 100, "0.0 %;[Red]-0.0 %") for p in PERCENTAGES)), 0.01),
    "xlsx literal sign": (make_workbook(*((p, '0"%"') for p in PERCENTAGES)), 1),
    "xlsx text": (make_workbook(*((f"{p}%", "@") for p in PERCENTAGES)), 1),
    "parquet fraction": (pd.DataFrame({"rate": np.divide(PERCENTAGES, 100)}).to_parquet(), 0.01),
}
MARKED = {"csv percent", "xlsx percent", "xlsx custom", "xlsx text"}


@pytest.fixture
def read_later(tmp_path):
    """Return a function that reads `rate` with the conventions of a training file."""

    def read_later(training, later, **stored_changes):
        (path := tmp_path / "table").write_bytes(training)
        stored = read_raw_table(path).get_detected_conventions()
        stored = replace(stored, habits=replace(stored.habits, **stored_changes))
        path.write_bytes(later)
        return read_raw_table(path, stored).to_pandas({"rate": "number"})["rate"].tolist()

    return read_later


@pytest.mark.parametrize("later", NOTATIONS)
@pytest.mark.parametrize("training", NOTATIONS)
def test_percentage_has_the_training_scale_or_is_rejected(read_later, training, later):
    (training_file, scale), (later_file, later_scale) = NOTATIONS[training], NOTATIONS[later]
    if later in MARKED or scale == later_scale:
        expected = np.multiply(PERCENTAGES, scale)
        np.testing.assert_allclose(read_later(training_file, later_file), expected)
    elif training in MARKED:
        with expect_error("ambiguous_scale", column="rate"):
            read_later(training_file, later_file)


def test_model_without_stored_scales_reads_each_file_on_its_own_scale(read_later):
    text, workbook = NOTATIONS["csv percent"][0], NOTATIONS["xlsx percent"][0]
    assert read_later(text, workbook, units={}, magnitudes={})[0] == 0.12
    assert read_later(workbook, text, units={}, magnitudes={})[0] == 12


def test_percentage_between_the_two_scales_of_a_plain_column_is_rejected(read_later):
    with expect_error("ambiguous_scale"):
        read_later(make_csv([1.1, 1.3, 1.2]), make_csv(["12%"]))


def test_minutes_are_rejected_by_a_model_of_short_times_with_hours(read_later):
    with expect_error("ambiguous_scale"):
        read_later(make_csv(["1:00:10", "0:48:00"]), make_csv(["59:30"]))
    assert read_later(make_csv(["09:30:10", "14:00:00"]), make_csv(["09:30"])) == [9.5]


def test_saved_model_predicts_a_workbook_like_its_training_csv(tmp_path):
    rates = np.arange(1, 41)
    (tmp_path / "a.csv").write_bytes(make_csv(f"{rate}%" for rate in rates))
    (tmp_path / "b.xlsx").write_bytes(make_workbook(*((rate / 100, "0%") for rate in rates)))
    fit_file(tmp_path / "a.csv", "y", model=RVFLRegressor(n_hidden=8), output=tmp_path / "m")
    model = load(tmp_path / "m")
    first, second = (predict_file(model, tmp_path / name) for name in ("a.csv", "b.xlsx"))
    np.testing.assert_allclose(second.predictions["prediction"], first.predictions["prediction"])


def test_directory_has_the_scale_of_its_first_file(tmp_path):
    (tmp_path / "1.csv").write_bytes(NOTATIONS["csv percent"][0])
    (tmp_path / "2.xlsx").write_bytes(NOTATIONS["xlsx percent"][0])
    rates = pa.Table.from_batches(read_batches(tmp_path))["rate"]
    np.testing.assert_allclose(rates, PERCENTAGES * 2)


@pytest.mark.parametrize("n_first", [1, 15, 29])
@pytest.mark.parametrize(
    "forms", [("12%", "0.2"), ("12%", "20"), ("$5", "€5"), ("59:30", "1:00:10"), ("1:30", "45")]
)
def test_mixed_units_are_rejected_in_any_proportion(read_column, forms, n_first):
    with expect_error("mixed_units", column="x"):
        read_column(*[forms[0]] * n_first, *[forms[1]] * (30 - n_first))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12%", "0", "0", "(3%)"], [12, 0, 0, -3]),
        (["$5", "7", "8"], [5, 7, 8]),
        (["09:30", "14:15:36"], [9.5, 14.26]),
    ],
)
def test_compatible_notations_are_read(read_column, cells, expected):
    assert read_column(*cells).tolist() == expected


def test_workbook_percentages_allow_a_plain_fraction_but_not_plain_points(read_content):
    assert read_content(make_workbook((0.12, "0%"), (0.2, "0.0")))["rate"].tolist() == [0.12, 0.2]
    with expect_error("mixed_units", value=20, column="rate"):
        read_content(make_workbook((0.12, "0%"), (20, "0")))
