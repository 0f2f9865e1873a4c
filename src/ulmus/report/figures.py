"""The style, size and serialisation that all plots share."""

import io
import logging
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from matplotlib import rc_context, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.text import Text
from matplotlib.ticker import ScalarFormatter

from ulmus.messages import Note
from ulmus.store import write_atomically

type OptionalPath = str | os.PathLike[str] | None

CHARCOAL = "#26303b"
BLUE = "#1769c2"
GREY = "#66707a"
ORANGE = "#e07b00"
DPI = 130
TICK_STEPS = (1, 2, 5, 10)
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a column name may contain two dollar signs
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#b8bec5",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.xmargin": 0.01,
    "axes.titlelocation": "left",
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-5, 10),
    "grid.color": "#e9ecef",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "legend.frameon": False,
    "legend.handlelength": 1.4,
    "figure.constrained_layout.h_pad": 0.09,
    "figure.constrained_layout.w_pad": 0.09,
}
_SMALL_PLOT_STYLE: dict[Any, Any] = {
    "font.size": 10,
    "legend.columnspacing": 0.9,
    "legend.handletextpad": 0.5,
    "axes.labelcolor": GREY,
}
# Text is left to the viewer's fonts. The fixed salt makes the bytes reproducible.
_SVG_STYLE: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "ulmus"}

_logger = logging.getLogger("ulmus.report")


@contextmanager
def create_figure(path: OptionalPath, size: tuple[float, float], *styles: Any) -> Iterator[Figure]:
    """Yield a figure with `STYLE` and `styles` applied. On exit, save it to `path`, if any."""
    with style.context(["default", STYLE, *styles]):
        figure = Figure(size, dpi=DPI, layout="constrained")
        yield figure
    if path is not None:
        save_figure(figure, path)


@contextmanager
def create_small_plot(path: OptionalPath, height: float = 3.0) -> Iterator[tuple[Figure, Axes]]:
    """Yield axes that fit a phone's screen. On exit, add the legend and save to `path`."""
    with create_figure(path, (4.6, height), _SMALL_PLOT_STYLE) as figure:
        axes = figure.subplots()
        axes.xaxis.set_major_formatter(_ThousandsSeparatorFormatter())
        axes.yaxis.set_major_formatter(_ThousandsSeparatorFormatter())
        yield figure, axes
        if axes.get_legend_handles_labels()[0]:
            figure.legend(loc="outside upper right", ncols=4, fontsize=9, borderaxespad=0)


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write `figure` atomically, in the format of the suffix of `path`. The default is PNG."""
    with write_atomically(path) as temporary:
        temporary.write_bytes(render_figure(figure, temporary.suffix[1:].lower() or "png"))


def render_figure(figure: Figure, file_format: str) -> bytes:
    """Return the bytes of an image file, and log each of matplotlib's warnings once."""
    buffer = io.BytesIO()
    is_svg = file_format == "svg"
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type")) if is_svg else None
    with rc_context(_SVG_STYLE), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", r"Glyph \d+")  # one per character; summarised below
        figure.savefig(buffer, format=file_format, dpi=figure.dpi, metadata=metadata)
    for text in sorted({str(warning.message) for warning in caught}):
        _logger.warning(Note("matplotlib_warning", "{text}", text=text))
    if not is_svg and any(map(_has_missing_glyphs, figure.findobj(Text))):
        _logger.warning(Note("missing_glyphs", "The plot's font lacks some characters. Use .svg."))
    return buffer.getvalue()


def _has_missing_glyphs(text: Text) -> bool:
    font = get_font(findfont(text.get_fontproperties()))
    return not all(font.get_char_index(ord(char)) for char in text.get_text() if char != "\n")


class _ThousandsSeparatorFormatter(ScalarFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        text = super().__call__(x, pos)
        return text if "." in text else re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", text)
