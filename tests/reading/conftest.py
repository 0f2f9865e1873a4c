import logging

import pytest

from ulmus import read_table


@pytest.fixture
def read_content(tmp_path):
    """Return a function that reads text or bytes as the file table.csv."""

    def read_content(content, options=None, **kinds):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, kinds, **options or {})

    return read_content


@pytest.fixture
def read_column(read_content):
    """Return a function that reads cells as the column x, whose first cell is on line 2."""

    def read_column(*cells, delimiter=",", kind=None, **options):
        rows = "".join(f'r{row}{delimiter}"{cell}"\n' for row, cell in enumerate(cells))
        return read_content(f"id{delimiter}x\n{rows}", options, x=kind)["x"]

    return read_column


@pytest.fixture
def get_notes(caplog):
    """Return a function that lists the values of the logged notes with a given code."""
    caplog.set_level(logging.INFO, "ulmus.reading")

    def get_notes(code):
        notes = [record.msg for record in caplog.records if record.name == "ulmus.reading"]
        return [note.values for note in notes if note.code == code]

    return get_notes
