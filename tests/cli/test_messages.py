import warnings

import pytest

from ulmus.cli.messages import FlagRenderer, explain_fit_flags, print_logged_notes
from ulmus.messages import InputError, Note, describe_argument


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("header", False, "--no-header"),
        ("header", True, "--header"),
        ("revise", True, "--revise"),
        ("n_windows", 30, "--windows 30"),
        ("duplicates", "sum", "--duplicates sum"),
        ("date_format", "%d/%m/%Y", "--date-format '%d/%m/%Y'"),
        ("na", "-200", "--na=-200"),
        ("na", "", "--na=''"),
        ("continuation", "auto", "--set continuation=auto"),
    ],
)
def test_renderer_formats_argument_as_flag(name, value, expected):
    assert FlagRenderer().render(describe_argument(name, value)) == expected


def test_renderer_formats_parameters_and_omits_python_remedy():
    remedy = Note("python_remedy", " Use pandas.")
    note = Note("example", "Set {@id_col} or {@validation}.{remedy}", remedy=remedy)
    assert FlagRenderer().render(note) == "Set --id or --set validation=N."


def test_renderer_leaves_user_text_unchanged():
    template = "Column {column!r} has {text}. Use {@time_col}."
    note = Note("example", template, column="id_col", text="{@freq} freq=1")
    assert FlagRenderer().render(note) == "Column 'id_col' has {@freq} freq=1. Use --time."


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (
            "Use {@duplicates}.",
            "Use --duplicates. A saved model keeps the --duplicates of its fit.",
        ),
        ("Use {@revise}.", "Use --revise."),
    ],
)
def test_explain_fit_flags_extends_only_errors_that_name_them(template, expected):
    with pytest.raises(InputError) as raised, explain_fit_flags():
        raise InputError("example", template)
    assert FlagRenderer().render(raised.value.note) == expected


def test_python_warning_is_printed_as_note(capsys):
    with print_logged_notes():
        warnings.warn("Check {this}.", stacklevel=1)
    assert capsys.readouterr().err == "Warning: Check {this}.\n"
