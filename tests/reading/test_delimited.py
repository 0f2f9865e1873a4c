import io
import sys
from types import SimpleNamespace

import pandas as pd
import pytest

from tests.reading.assertions import expect_error
from ulmus.reading import Conventions, read_batches, read_raw_table, read_table
from ulmus.workflows.inputs import resolve_conventions
from ulmus.workflows.writers import write_table

BATCH_BYTES = 4096
CODE_PAGE_TEXTS = [("Łódź", "latin2"), ("Москва", "windows-1251"), ("東京", "sjis")]
ASCII_LIKE_TEXTS = [("Москва", "utf-16-le"), ("東京", "iso2022_jp")]  # all bytes are below 128


def read_first_column(path, conventions):
    batches = read_batches(path, conventions, batch_bytes=BATCH_BYTES)
    return [value for batch in batches for value in batch["a"].to_pylist()]


@pytest.mark.parametrize("text", ["€3 off", "£ and ½", "疤铰倒鹃", "👨‍🔬 ✅", "\x1b[31mé\x1b[0m"])
def test_valid_utf8_is_never_decoded_as_a_code_page(read_content, text):
    assert read_content(f"a,b\n{text},1\n")["a"][0] == text


@pytest.mark.parametrize("text", ["Zürich", "£5", "5 €", "µg/m³"])
def test_single_cp1252_character_is_decoded_with_a_note(read_content, get_notes, text):
    rows = "Bern,1\n" * 3000
    assert read_content(f"a,b\n{rows}{text},2\n{rows}".encode("cp1252"))["a"][3000] == text
    assert len(get_notes("encoding_assumed")) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("n_ascii_rows", [0, 3000])
def test_decoding_spans_batches(tmp_path, encoding, n_ascii_rows):
    values = ["Bern"] * n_ascii_rows + ["€ für Zürich"] * 3000
    path = tmp_path / "a.csv"
    path.write_text("a,b\n" + "".join(f"{value},1\n" for value in values), encoding)
    assert read_first_column(path, Conventions()) == values


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_standard_input_is_decoded(monkeypatch, encoding):
    content = "a,b\nZürich,1\n".encode(encoding)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert read_table("-")["a"][0] == "Zürich"


@pytest.mark.parametrize(("text", "encoding"), CODE_PAGE_TEXTS + ASCII_LIKE_TEXTS)
def test_explicit_encoding_selects_the_codec(read_content, text, encoding):
    assert read_content(f"a,b\n{text},1\n".encode(encoding), {"encoding": encoding})["a"][0] == text


def test_explicit_code_page_overrides_unicode_with_a_note(tmp_path, get_notes):
    (path := tmp_path / "a.csv").write_text("a,b\né,1\n", "utf-8")
    assert read_first_column(path, Conventions(encoding="cp1252")) == ["Ã©"]
    assert [note["encoding"] for note in get_notes("unicode_overridden")] == ["cp1252"]


@pytest.mark.parametrize(("text", "stored_encoding"), CODE_PAGE_TEXTS)
def test_stored_code_page_applies_only_to_files_that_are_not_unicode(
    tmp_path, text, stored_encoding
):
    (path := tmp_path / "a.csv").write_text(f"a,b\n{text},1\n", stored_encoding)
    stored = read_raw_table(path, Conventions(encoding=stored_encoding)).get_detected_conventions()
    for encoding in (stored_encoding, "utf-8", "utf-16"):
        path.write_text(f"a,b\n{text},1\n", encoding)
        assert read_first_column(path, stored) == [text]


@pytest.mark.parametrize("last_row", [b"1,Z\xfcrich\n", b"1,caf\xe9"], ids=["invalid", "truncated"])
def test_undecodable_byte_is_located(tmp_path, last_row):
    (path := tmp_path / "a.csv").write_bytes(("a,b\n" + "1,Zürich\n" * 3000).encode() + last_row)
    with expect_error("invalid_encoding", line=3002):
        read_first_column(path, Conventions())


def test_quoted_cell_may_span_a_block_boundary(tmp_path):
    value = "\n".join(["some text"] * 50)
    (path := tmp_path / "a.csv").write_text("a,b\n" + f'"{value}",1\n' * 100)
    assert read_first_column(path, Conventions()) == [value] * 100


@pytest.mark.parametrize("n_padding", range(4))
@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-16-le"])
def test_surrogate_pair_may_span_a_chunk_boundary(tmp_path, encoding, n_padding):
    values = ["x" * (n_padding + 1), *["😀😀😀"] * 1000]
    path = tmp_path / "a.csv"
    path.write_text("\ufeffa\n" + "".join(f"{value}\n" for value in values), encoding)
    assert read_first_column(path, Conventions()) == values


def test_explicit_encoding_overrides_a_stored_one_and_detection(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b\né,1\n", "utf-16-le")
    table = read_raw_table(path, Conventions(encoding="utf-16-le"))
    model = SimpleNamespace(conventions_=table.get_detected_conventions())
    path.write_text("a,b\né,1\n", "utf-8")
    assert read_first_column(path, resolve_conventions({}, model)) == ["é"]
    assert read_first_column(path, resolve_conventions({"encoding": "cp1252"}, model)) == ["Ã©"]


def test_explicit_utf16_without_a_byte_order_is_rejected(read_content):
    with expect_error("invalid_encoding"):
        read_content("a,b\nЖ,1\n".encode("utf-16-le"), {"encoding": "utf-16"})


def test_escaped_formulas_are_read_back(tmp_path):
    frame = pd.DataFrame({"+name": ["+ve", "-ve", "=1+1", "@home", "'s", "a'-b"], "n": range(6)})
    write_table(frame, path := tmp_path / "a.csv")
    pd.testing.assert_frame_equal(read_table(path), frame)
