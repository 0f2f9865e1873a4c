import sys

import pyarrow as pa
import pytest

from ulmus.blocks import progress, report_progress
from ulmus.blocks.progress import show_progress_bar
from ulmus.cli.console import print_preview
from ulmus.cli.messages import print_message


def test_print_message_escapes_control_characters(capsys):
    print_message("[red]a\x1b[2J\u202e")
    assert capsys.readouterr().err == "[red]a\\x1b[2J\\u202e\n"


def test_preview_prints_literal_text_and_result_columns(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "60")
    inputs = {f"[/b]{index}": ["[red]:ok:\x07"] * 50 for index in range(9)}
    print_preview(iter([pa.table({**inputs, "prediction": [1234.56] * 50})]), n_result_columns=1)
    out, err = capsys.readouterr()
    assert "[/b]0" in out
    assert "[red]:ok:\\x07" in out
    assert out.count("1,234.6") == 20
    assert "20 of 50 rows" in err


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_bar_is_drawn_only_on_terminal(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    with show_progress_bar("Fitting"):
        report_progress("rows", 1, 2)
    out, err = capsys.readouterr()
    assert not out
    assert ("50%" in err) == is_terminal
