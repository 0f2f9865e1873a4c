"""Render a Jinja template as a self-contained HTML page."""

import os
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from html import escape
from math import floor, isnan, log10
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from ulmus.messages import Note, escape_unprintable, format_count, format_number, truncate_text
from ulmus.report.figures import OptionalPath, render_figure
from ulmus.store import write_atomically
from ulmus.version import __version__

_NAN_TEXT = "\N{EN DASH}"
_MINUS = "\N{MINUS SIGN}"


@dataclass(frozen=True)
class Page:
    """A self-contained HTML page. A notebook displays it in an iframe."""

    html: str

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to `path` atomically."""
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(self.html.encode())

    def __repr__(self) -> str:
        return f"<Page of {len(self.html):,} characters>"

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 80vh; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{escape(self.html)}"></iframe>'


def render_page(
    template_name: str, path: OptionalPath, notes: Sequence[str | Note], **context: Any
) -> Page:
    """Render and save a page. Notes with the code "warning" are repeated at its top."""
    warnings = [str(note) for note in notes if isinstance(note, Note) and note.code == "warning"]
    template = _get_environment().get_template(template_name)
    page = Page(template.render(context, version=__version__, notes=notes, warnings=warnings))
    if path is not None:
        page.save(path)
    return page


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("ulmus.report"),
        autoescape=True,
        undefined=StrictUndefined,
        # The exact type check skips Markup, a subclass of str that is already escaped.
        finalize=lambda value: escape_unprintable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "align_decimals": _align_decimals,
        "data_url": _encode_data_url,
        "format_count": format_count,
        "integer": "{:,.0f}".format,
        "number": _format_value,
        "percent": _format_percent,
        "signed_percent": _format_signed_percent,
        "truncate_text": truncate_text,
    }
    return environment


def _encode_data_url(figure: Figure) -> str:
    """Encode an SVG for <img>, where it runs no script and its ids and styles are isolated."""
    return f"data:image/svg+xml;base64,{b64encode(render_figure(figure, 'svg')).decode()}"


def _format_value(value: float) -> str:
    if isnan(value):
        return _NAN_TEXT
    text = f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else format_number(value)
    return _MINUS + text[1:] if text.startswith("-") else text


def _align_decimals(values: list[float]) -> list[str]:
    """Format all values with the decimals that give the largest four significant digits."""
    largest = max(map(abs, values))
    if not 1e-3 < largest < 1e15:
        return [_format_value(value) for value in values]
    decimals = max(3 - floor(log10(largest)), 0)
    return [f"{value:z,.{decimals}f}".replace("-", _MINUS) for value in values]


def _format_signed_percent(fraction: float) -> str:
    sign = "+" if fraction > 0 else _MINUS if fraction < 0 else ""
    return sign + _format_percent(abs(fraction))


def _format_percent(fraction: float, decimals: int = 1) -> str:
    return _NAN_TEXT if isnan(fraction) else f"{100 * fraction:,.{decimals}f}\N{NO-BREAK SPACE}%"
