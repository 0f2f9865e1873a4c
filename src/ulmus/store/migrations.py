"""Upgrade the JSON header of an older model file to the current format.

A migration maps JSON to JSON and imports no model class, so it stays valid as the classes change.
To change the format, increment `FORMAT_VERSION` and add a migration from the previous version.
"""

import re
from collections.abc import Callable
from typing import Any

FORMAT_VERSION = 2

type Parts = dict[str, Any]


def migrate_parts(parts: Parts, format_version: int) -> Parts:
    """Apply each migration from `format_version` onwards to the header's `parts`, in place."""
    for version in range(format_version, FORMAT_VERSION):
        parts = MIGRATIONS[version](parts)
    return parts


def _migrate_format_1(parts: Parts) -> Parts:
    """Keep the century of two-digit years, and convert a forecaster's notes to `Note` records."""
    if "estimator" in parts:
        parts.setdefault("conventions", {"record": "Conventions"})["first_year"] = 1969
    model = parts.get("model", {})
    if model.get("record") == "FittedForecaster":
        history = model["history"]
        history["notes"] = [_convert_format_1_note(text) for text in history["notes"]]
    return parts


def _convert_format_1_note(text: str) -> dict[str, Any]:
    """Format 1 stored only the text, so the two codes that callers act on are inferred from it."""
    code = "format_1_note"
    template = "{text}"
    values = [["text", text]]
    if text.startswith("No value at "):
        code = "missing_steps"
    elif match := re.fullmatch(r"Skipped, for want of values: (.*)\.", text, re.DOTALL):
        code = "skipped_series"
        template = "Skipped series without values: {names}."
        values = [["names", match[1]]]
    return {"record": "Note", "code": code, "template": template, "values": {"mapping": values}}


# By source version: MIGRATIONS[n] converts format n to format n + 1.
MIGRATIONS: dict[int, Callable[[Parts], Parts]] = {1: _migrate_format_1}
