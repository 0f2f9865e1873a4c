"""Structured notes and errors, and the text formatting that they share.

A message has a stable `code`, which programs and tests match on, and a template with named fields:

    {row_count:,}   the value `row_count`, formatted as by `str.format`
    {@horizon}      the name of the parameter `horizon`
    {@horizon=}     that name with the value `horizon`, as in `horizon=14`

The command line renders the same template with flags, as in `--horizon 14`. A template is a string
literal. User data goes into the values, which are never parsed.
"""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from string import Formatter
from typing import Any

# Control characters, bidirectional overrides, and code points that XML forbids.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_STEP_NAMES = {
    "h": "hour",
    "D": "day",
    "B": "trading day",
    "W": "week",
    **dict.fromkeys(("MS", "ME", "BMS", "BME"), "month"),
    **dict.fromkeys(("QS", "QE", "BQS", "BQE"), "quarter"),
    **dict.fromkeys(("YS", "YE", "BYS", "BYE"), "year"),
}
# The list of each enclosing `collect_notes` block.
_note_lists: ContextVar[tuple[list[Note], ...]] = ContextVar("note_lists", default=())


class MessageRenderer:
    """Renders parameters by their Python names. A subclass can render command-line flags."""

    def render(self, note: Note) -> str:
        """Return the text of `note`. A value that is a `Note` is rendered recursively."""
        formatter = Formatter()
        pieces = []
        for literal, name, format_spec, conversion in formatter.parse(self.get_template(note)):
            pieces.append(literal)
            if name is None:
                continue
            if name.startswith("@") and name.endswith("="):
                pieces.append(self.format_argument(name[1:-1], note.values[name[1:-1]]))
            elif name.startswith("@"):
                pieces.append(self.format_parameter(name[1:]))
            elif isinstance(value := note.values[name], Note):
                pieces.append(self.render(value))
            else:
                pieces.append(format(formatter.convert_field(value, conversion), format_spec or ""))
        return "".join(pieces)

    def get_template(self, note: Note) -> str:
        """Return the template to render. A subclass may replace it, selected by `note.code`."""
        return note.template

    def format_parameter(self, name: str) -> str:
        return name

    def format_argument(self, name: str, value: Any) -> str:
        return f"{name}={value!r}"


@dataclass(frozen=True, init=False)
class Note:
    """A message about the data or a fit. `str(note)` is its text.

    Args:
        code: A stable snake_case identifier of the kind of message.
        template: The text, with the fields that this module describes.
        **values: The values of the fields. NumPy scalars become Python scalars.
    """

    code: str
    template: str
    values: Mapping[str, Any] = field(hash=False)

    def __init__(self, code: str, template: str, /, **values: Any) -> None:
        for name, value in values.items():
            # Importing NumPy would slow `ulmus --help`. A tensor's dtype has no `kind`.
            if getattr(value, "shape", None) == () and getattr(value.dtype, "kind", "O") in "biufU":
                values[name] = value.item()
        vars(self).update(code=code, template=template, values=values)

    @property
    def message(self) -> str:
        return MessageRenderer().render(self)

    def __str__(self) -> str:
        return self.message


class InputError(ValueError):
    """Invalid data or an invalid parameter. It takes the arguments of `Note`.

    Attributes:
        code: A stable identifier of the kind of error.
        values: The values that the message names.
        note: The message, for rendering in another interface.
    """

    def __init__(self, code: str, template: str, /, **values: Any) -> None:
        self.note = Note(code, template, **values)
        self.code = code
        self.values = self.note.values
        super().__init__(self.note.message)

    def __reduce__(self) -> tuple[Any, ...]:
        # Dask and joblib pickle the errors of their workers.
        return partial(type(self), self.code, self.note.template, **self.values), ()


def emit_note(logger: logging.Logger, note: Note, level: int = logging.INFO) -> None:
    """Log `note`, and append it to the list of each enclosing `collect_notes` block."""
    for notes in _note_lists.get():
        notes.append(note)
    logger.log(level, note)


@contextmanager
def collect_notes() -> Iterator[list[Note]]:
    """Yield a list that receives the notes emitted in the current `contextvars` context."""
    notes: list[Note] = []
    token = _note_lists.set((*_note_lists.get(), notes))
    try:
        yield notes
    finally:
        _note_lists.reset(token)


def get_error_note(error: Exception) -> Note:
    """Return the message of any exception as a `Note`, to embed it in another message."""
    if isinstance(error, InputError):
        return error.note
    return Note("error", "{text}", text=str(error))


def describe_argument(name: str, value: Any) -> Note:
    """Return the fragment `{@name=}` for a parameter whose name is known only at run time."""
    if all(part.isidentifier() for part in name.split(".")):
        return Note("argument", "{@" + name + "=}", **{name: value})
    return Note("argument", "{name}={value!r}", name=name, value=value)


def escape_unprintable(text: str) -> str:
    """Replace the characters that a terminal or a browser would interpret by their escapes."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def truncate_text(value: object, width: int) -> str:
    """Shorten to `width` characters. The middle is cut, as names often differ only at the end."""
    text = escape_unprintable(str(value))
    if len(text) <= width:
        return text
    tail_length = width // 3
    return f"{text[: width - tail_length - 1]}\u2026{text[-tail_length:]}"


def format_count(count: int, noun: str) -> str:
    """Return a phrase such as "1 row" or "1,200 classes"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}{'es' if noun.endswith('s') else 's'}"


def format_list(items: Iterable[Any], count: int, limit: int = 3) -> str:
    """Join the first `limit` of `count` items, and count the rest without consuming them."""
    text = ", ".join(map(str, islice(items, limit)))
    return f"{text} and {count - limit:,} more" if count > limit else text


def format_names(names: Collection[Any], limit: int = 3) -> str:
    """Join the `repr` of the first `limit` names, and count the rest."""
    return format_list(map(repr, names), len(names), limit)


def format_number(value: float) -> str:
    """Use four significant digits, but no exponent between 1e3 and 1e15."""
    return f"{value:,.1f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"


def get_step_name(freq: str) -> str:
    """Return the noun for one step of a pandas frequency, such as "month" for "MS"."""
    return _STEP_NAMES.get(freq.partition("-")[0].partition("+")[0], "step")
