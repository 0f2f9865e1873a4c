"""Emit the notes and warnings of workflows."""

import logging
from typing import Any

from ulmus.messages import Note, collect_notes, emit_note

__all__ = ["collect_notes", "log_note", "log_warning", "logger"]

logger = logging.getLogger("ulmus.workflows")
logger.addHandler(logging.NullHandler())  # without a handler, logging prints warnings


def log_note(code: str, template: str, /, **values: Any) -> None:
    emit_note(logger, Note(code, template, **values))


def log_warning(code: str, template: str, /, **values: Any) -> None:
    """Log a note with the code "warning", whose value `reason` is the specific note."""
    note = Note("warning", "Warning: {reason}", reason=Note(code, template, **values))
    emit_note(logger, note, logging.WARNING)
