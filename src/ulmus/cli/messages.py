"""Print notes and errors on standard error, with flags instead of Python parameter names."""

import logging
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ulmus.cli import flags
from ulmus.messages import InputError, MessageRenderer, Note, escape_unprintable, get_error_note
from ulmus.workflows.notes import log_warning

_FLAGS = {
    name: flag.names.partition("/")[0]
    for group in (flags.FIT_FLAGS, flags.BACKTEST_FLAGS, flags.PREDICT_FLAGS, flags.UPDATE_FLAGS)
    for name, flag in (group | flags.SERIES_FLAGS | flags.READING_FLAGS).items()
} | {"horizon": "--horizon", "backbone": "--backbone", "path": "FILE", "history": "FILE"}
_FLAGS |= {"compact": "--compact", "groups": "--group"}
_SET_ARGUMENTS = {"validation": "validation=N", "n_hidden": "n_hidden=N"}
_TEMPLATES_BY_CODE = {
    "python_remedy": "",
    "backbone_alternatives": ", 'dlinear', 'patchtst', 'timesnet', 'xpatch'",
    "continuation_alternatives": ", 'none', 'kupbi'",
}


class FlagRenderer(MessageRenderer):
    """Renders a parameter as its flag, or else as an argument of `--set`."""

    def __init__(self) -> None:
        self.fit_flags: list[str] = []  # the rendered flags that only a fit accepts

    def get_template(self, note: Note) -> str:
        return _TEMPLATES_BY_CODE.get(note.code, note.template)

    def format_parameter(self, name: str) -> str:
        if (name in flags.SERIES_FLAGS and name not in flags.PREDICT_FLAGS) or name not in _FLAGS:
            self.fit_flags.append(_FLAGS.get(name, "--set"))
        return _FLAGS.get(name, f"--set {_SET_ARGUMENTS.get(name, name)}")

    def format_argument(self, name: str, value: Any) -> str:
        flag = self.format_parameter(name)
        if name not in _FLAGS:
            return f"--set {name}={value}"
        if isinstance(value, list):  # a repeatable flag
            return " ".join(f"{flag} {shlex.quote(str(item))}" for item in value)
        if isinstance(value, bool):
            return flag if value else f"--no-{name}"
        if name == "na":  # without "=", a negative number looks like a flag
            return f"{flag}={shlex.quote(str(value))}"
        is_word = isinstance(value, str) and value.isalpha()
        return f"{flag} {value}" if is_word else f"{flag} {value!r}"


def print_message(text: str) -> None:
    print(escape_unprintable(text), file=sys.stderr)


def print_error(error: Exception) -> None:
    if isinstance(error, OSError) and error.filename:
        text = f"{error.filename}: {error.strerror}."
    elif isinstance(error, OverflowError):
        text = f"A number is too large ({error}). Check the flags and parameters."
    elif isinstance(error, MemoryError):
        text = "Out of memory. Use fewer rows, or a smaller model (--set n_hidden=N or lookback=N)."
    else:
        text = FlagRenderer().render(get_error_note(error))
    print_message(f"Error: {' '.join(text.splitlines())}")


@contextmanager
def explain_fit_flags() -> Iterator[None]:
    """If an error names flags that only a fit accepts, add that a saved model stores them."""
    try:
        yield
    except InputError as error:
        renderer = FlagRenderer()
        renderer.render(error.note)
        if not (names := " and ".join(dict.fromkeys(renderer.fit_flags))):
            raise
        template = "{reason} A saved model keeps the {flags} of its fit."
        raise InputError(error.code, template, reason=error.note, flags=names) from error


@contextmanager
def print_logged_notes() -> Iterator[None]:
    """Print the library's log records and Python's warnings as they arise."""
    logger = logging.getLogger("ulmus")
    original_level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler := _NoteHandler())
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _log_python_warning
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(original_level)


def _log_python_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    log_warning("python_warning", "{text}", text=str(message))


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note = record.msg
        text = FlagRenderer().render(note) if isinstance(note, Note) else record.getMessage()
        print_message(text)
