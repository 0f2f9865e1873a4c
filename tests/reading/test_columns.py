import pytest

from tests.reading.assertions import expect_error


@pytest.mark.parametrize(
    "cells",
    [
        ["01234", "98765"],
        ["9007199254740993", "9007199254740992"],
        ["None", "Apnea", "-"],
        ["NA", "DE", "FR"],
        ["May", "June"],
        ["1.2.10", "1.3.11"],
        ["Jan-01", "Jan-02", "Jan-03"],
        ["a", "A", "m", "M"],
        ["AA", "Aa", "aa"],
        ["AaBb", "AaBB", "aabb", "AABB"],
        ["0x10", "0x11"],
    ],
)
def test_text_is_unchanged(read_column, cells):
    assert read_column(*cells).tolist() == cells


def test_text_has_missing_value_tokens(read_column):
    assert read_column("red", "NA", "", "null").isna().tolist() == [False, True, True, True]


@pytest.mark.parametrize("token", ["none", "None", "NONE", "nat", "<na>"])
def test_numbers_have_the_missing_value_tokens_of_data_frames(read_column, token):
    assert read_column("1.5", token, "2").isna().tolist() == [False, True, False]


def test_partly_numeric_ids_stay_text_with_a_note(read_column, get_notes):
    tickets = [f"PC {number}" if number % 4 == 0 else str(number) for number in range(100, 200)]
    assert read_column(*tickets).tolist() == tickets
    assert [(note["column"], note["value"]) for note in get_notes("read_as_text")] == [
        ("x", "PC 100")
    ]


@pytest.mark.parametrize("cell", ["3 kg", "about 5", "inf", "1e999", "1,5"])
def test_invalid_cell_among_numbers_is_located(read_column, cell):
    with expect_error("invalid_cell", line=4, value=cell, column="x") as raised:
        read_column("1.5", "2.5", cell, "4.5")
    assert raised.value.values["reason"].values["kind"] == "number"


def test_recurring_word_among_numbers_is_an_error_that_suggests_na(read_column):
    with expect_error("invalid_cell", value="unknown") as raised:
        read_column(*range(50), *["unknown"] * 20)
    reason = raised.value.values["reason"]
    assert "20" in reason.values["total"]
    assert reason.values["hint"].values == {"na": "unknown"}


def test_explicit_kind_overrides_inference(read_column):
    assert read_column("12", "13", kind="text").tolist() == ["12", "13"]
    assert read_column("007", kind="number").tolist() == [7]
    assert read_column("", kind="date").isna().all()
    with expect_error("invalid_cell", line=2, value="3 kg", column="x") as raised:
        read_column("3 kg", kind="number")
    assert raised.value.values["reason"].values["kind"] == "number"


@pytest.mark.parametrize("code", ["007", "1234567890123456"])
def test_late_digit_code_makes_the_column_text(read_column, code):
    assert read_column(*range(200), "", code).iloc[-1] == code


def test_category_variants_take_the_most_frequent_spelling(read_column, get_notes):
    cells = read_column("male", "MALE", " male ", "Male.", "female", "no", "No", "No")
    assert cells.tolist() == [*["male"] * 4, "female", *["No"] * 3]
    assert [(note["old"], note["new"]) for note in get_notes("spellings_merged")] == [
        ("MALE", "male")
    ]
