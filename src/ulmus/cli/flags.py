"""The flags that a command passes unchanged to its workflow, by the workflow's keyword."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from typer import Option

type Command = Callable[..., None]


class Flag(NamedTuple):
    names: str  # separated by spaces
    value_type: Any
    metavar: str | None
    help: str


_REPORT = Flag("--report", Path, "PAGE.html", "Write an HTML report.")
_LEVELS = Flag("--level", list[float], "PERCENT", "Add an interval, such as 90. Repeatable.")
_QUANTILES = Flag("--quantile", list[float], "P", "Add a quantile, such as 0.9. Repeatable.")
_FUTURE = Flag("--future", Path, "FILE", "The future values of the known covariates.")
_TABLE_OUTPUT = Flag("--output -o", Path, "FILE", "Write .csv, .parquet or .xlsx.")
_EVENTS = Flag("--events", Path, "FILE", "Events by name and date, past and future.")
_FURTHER_EVENTS = _EVENTS._replace(help="Further dates for a forecaster's events.")
_MISSING_MODES = Literal["auto", "zero", "unknown"]
_TASKS = Literal["classification", "regression"]
_RETRAIN_MODES = Literal["never", "update", "refit"]

FIT_FLAGS = {
    "task": Flag("--task", _TASKS, None, "By default, classification for text or two values."),
    "drop": Flag("--drop", list[str], "COLUMN", "A column to exclude. Repeatable."),
    "time_col": Flag("--time", str, "COLUMN", "Hold out the latest rows by this column."),
    "group_col": Flag("--group", str, "COLUMN", "Fit and score for new groups, such as patients."),
    "weight_col": Flag("--weight", str, "COLUMN", "The weight of each row."),
    "categorical": Flag("--categorical", list[str], "COLUMN", "Codes, not numbers. Repeatable."),
    "output": Flag("--output -o", Path, "MODEL", "Save the model to this file."),
    "report": _REPORT,
}
FORECAST_FLAGS = {
    "future": _FUTURE,
    "level": _LEVELS,
    "quantiles": _QUANTILES,
    "output": _TABLE_OUTPUT,
    "save": Flag("--save", Path, "MODEL", "Save the model to this file."),
    "plot": Flag("--plot", Path, "PNG", "Plot the history, forecast and similar past windows."),
    "report": _REPORT,
}
BACKTEST_FLAGS = {
    "start": Flag("--start", str, "TIME", "The first time that is forecast."),
    "n_windows": Flag("--windows", int, "N", "Instead, hold out each series' last N windows."),
    "step_size": Flag("--step", int, "N", "The steps between origins; by default the horizon."),
    "look_ahead": Flag("--look-ahead", bool, None, "Fit once, also on other series' later dates."),
    "retrain": Flag("--retrain", _RETRAIN_MODES, None, "At each later origin; by default never."),
    "level": Flag("--level", float, "PERCENT", "The interval level to score; by default 90."),
    "output": _TABLE_OUTPUT._replace(help="Write each forecast and its actual value."),
    "report": _REPORT,
}
ANOMALY_FLAGS = {
    "level": Flag("--level", float, "PERCENT", "List values outside this interval; by default 99."),
    "output": _TABLE_OUTPUT,
    "plot": Flag("--plot", Path, "PNG", "Plot the history, its intervals and the anomalies."),
}
PREDICT_FLAGS = {
    "proba": Flag("--proba", bool, None, "Add the probability of each class."),
    "level": _LEVELS,
    "quantiles": _QUANTILES,
    "explain": Flag("--explain", bool, None, "Add each column's contribution to the prediction."),
    "label": Flag("--label", str, "NAME", "The class or target to explain; by default the last."),
    "future": _FUTURE,
    "events": _FURTHER_EVENTS,
    "cumulative": Flag("--cumulative", bool, None, "Forecast running totals."),
    "output": _TABLE_OUTPUT,
}
UPDATE_FLAGS = {
    "revise": Flag("--revise", bool, None, "Let the rows change a forecaster's history."),
    "events": _FURTHER_EVENTS,
    "output": Flag("--output -o", Path, "MODEL", "Save here, and leave MODEL unchanged."),
}
EXPORT_FLAGS = {
    "level": _LEVELS,
    "compact": Flag("--compact", bool, None, "Instead, write a small model file for prediction."),
    "output": Flag("--output -o", Path, "FILE", "By default, MODEL with .onnx or .compact.ulmus."),
}
SERIES_FLAGS = {
    "time_col": Flag("--time", str, "COLUMN", "The column of dates or integers."),
    "target_col": Flag("--target", list[str], "COLUMN", "By default, all numeric. Repeatable."),
    "id_col": Flag("--id", list[str], "COLUMN", "A key of a long file's series. Repeatable."),
    "known": Flag("--known", list[str], "COLUMN", "A covariate known in advance. Repeatable."),
    "past": Flag("--past", list[str], "COLUMN", "A covariate known up to now. Repeatable."),
    "static": Flag("--static", list[str], "COLUMN", "Constant within a series. Repeatable."),
    "hierarchy": Flag(
        "--hierarchy", list[str], "total|KEY[,KEY]", "Add sums by these keys. Repeatable."
    ),
    "freq": Flag("--freq", str, "STEP", "Such as 15min, h, D, B, W-MON or MS."),
    "duplicates": Flag("--duplicates", Literal["sum", "mean", "last"], None, "Merge equal times."),
    "missing": Flag("--missing", _MISSING_MODES, None, "The meaning of an absent row."),
    "holidays": Flag("--holidays", str, "CODE", "A country or region, such as US or AU-VIC."),
    "events": _EVENTS,
}
READING_FLAGS = {
    "na": Flag("--na", list[str], "VALUE", "A value that stands for a missing value. Repeatable."),
    "header": Flag("--header/--no-header", bool, None, "Whether the first row has column names."),
    "sheet": Flag("--sheet", str, "NAME", "The sheet of a workbook."),
    "date_format": Flag("--date-format", str, "FORMAT", "Such as %d/%m/%Y."),
    "decimal": Flag("--decimal", str, "MARK", "The decimal mark: . or ,"),
    "encoding": Flag("--encoding", str, "NAME", "The text encoding, such as cp1250."),
}


def add_flags(flags: dict[str, Flag], panel: str | None = None) -> Callable[[Command], Command]:
    """Return a decorator that declares `flags` to Typer, in the help section `panel`.

    The command receives in `**options` only the flags that were given.
    """

    def decorate_command(command: Command) -> Command:
        @wraps(command)
        def run_command(**values: Any) -> None:
            command(**{k: v for k, v in values.items() if v is not None or k not in flags})

        existing = inspect.signature(command).parameters.values()
        parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in existing if p.kind != p.VAR_KEYWORD]
        for name, (names, value_type, metavar, text) in flags.items():
            option = Option(*names.split(), metavar=metavar, help=text, rich_help_panel=panel)
            parameter = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
            parameters.append(parameter.replace(annotation=Annotated[value_type | None, option]))
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {p.name: p.annotation for p in parameters}
        return run_command

    return decorate_command


add_series_flags = add_flags(SERIES_FLAGS, "Columns and times")
add_reading_flags = add_flags(READING_FLAGS, "Reading files")
