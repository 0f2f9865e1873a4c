"""One function per command. Heavy libraries load when a command runs, so `--help` is fast."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from ulmus import workflows
from ulmus.cli import flags
from ulmus.cli.estimators import build_forecaster, build_table_model
from ulmus.cli.messages import FlagRenderer, explain_fit_flags, print_message

_DataFile = Annotated[
    Path, Argument(metavar="FILE", help="A CSV, Excel or Parquet file, or - for standard input.")
]
_ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model saved by fit or forecast.")]
_Horizon = Annotated[int, Option(metavar="N", help="The number of steps to forecast.")]
_Backbone = Annotated[
    Literal["auto", "linear", "rvfl", "recursive", "dlinear", "patchtst", "timesnet", "xpatch"],
    Option(help="The last four are neural networks, which need PyTorch.", case_sensitive=False),
]
_ForecasterParameters = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Such as loss=absolute or continuation.top_k=3."),
]


def run_demo() -> None:
    """Classify a generated table, and forecast a generated series. No files are written."""
    from ulmus.cli.demo import print_demo

    print_demo()


@flags.add_reading_flags
@flags.add_flags(flags.FIT_FLAGS)
def run_fit(
    file: _DataFile,
    target: Annotated[
        list[str],
        Option(metavar="COLUMN", help="The column to predict. Repeatable for numbers or 0/1."),
    ],
    model: Annotated[
        Literal["ulmus", "rvfl", "elm", "deep-rvfl", "bls", "kernel-elm", "growing-rvfl"] | None,
        Option(help="By default ulmus, or rvfl if --set names its parameters."),
    ] = None,
    parameters: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="NAME=VALUE",
            help="Such as effort=4, loss=tweedie or monotonic.price=-1.",
        ),
    ] = None,
    **options: Any,
) -> None:
    """Fit a model that predicts a column, and score it on held-out rows."""
    from ulmus.cli.console import print_table

    build_model = partial(build_table_model, model, parameters or ())
    is_saved = "output" in options
    result = workflows.fit_file(
        file, target, model=build_model, refit=is_saved, renderer=FlagRenderer(), **options
    )
    print_table(result.scores.to_dict("list"))
    if not is_saved:
        print_message("Add -o MODEL to save the model.")


@flags.add_reading_flags
@flags.add_series_flags
@flags.add_flags(flags.FORECAST_FLAGS)
def run_forecast(
    file: _DataFile,
    horizon: _Horizon,
    backbone: _Backbone = "auto",
    parameters: _ForecasterParameters = None,
    **options: Any,
) -> None:
    """Forecast the next steps of one or many time series."""
    from ulmus.cli.console import print_preview

    model = build_forecaster(horizon, backbone, parameters or ())
    options.setdefault("output", print_preview)
    workflows.forecast_file(file, model, renderer=FlagRenderer(), **options)


@flags.add_reading_flags
@flags.add_series_flags
@flags.add_flags(flags.BACKTEST_FLAGS)
def run_backtest(
    file: _DataFile,
    horizon: _Horizon,
    backbone: _Backbone = "auto",
    parameters: _ForecasterParameters = None,
    **options: Any,
) -> None:
    """Score forecasts from past origins against the seasonal naive forecast."""
    from ulmus.cli.console import print_metrics

    model = build_forecaster(horizon, backbone, parameters or ())
    result = workflows.backtest_file(file, model, renderer=FlagRenderer(), **options)
    print_metrics(result.backtest.metrics)


@flags.add_reading_flags
@flags.add_series_flags
@flags.add_flags(flags.ANOMALY_FLAGS)
def run_anomalies(
    file: _DataFile, parameters: _ForecasterParameters = None, **options: Any
) -> None:
    """List the values of time series that lie outside the interval of their one-step forecast."""
    from ulmus.cli.console import print_preview

    model = build_forecaster(1, "auto", parameters or ())
    options.setdefault("output", print_preview)
    workflows.detect_file_anomalies(file, model, **options)


@flags.add_reading_flags
@flags.add_flags(flags.PREDICT_FLAGS)
def run_predict(
    model: _ModelFile,
    file: Annotated[
        Path | None,
        Argument(metavar="[FILE]", help="The rows to predict. For a forecaster: another history."),
    ] = None,
    **options: Any,
) -> None:
    """Append a model's predictions to the rows of a file, or forecast with a saved forecaster."""
    from ulmus.cli.console import print_preview

    options.setdefault("output", print_preview)
    with explain_fit_flags():
        workflows.predict_file(model, file, **options)


@flags.add_reading_flags
@flags.add_flags(flags.UPDATE_FLAGS)
def run_update(
    model: _ModelFile,
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="The new rows. Optional with --events.")
    ] = None,
    **options: Any,
) -> None:
    """Add the rows of a file to a saved model."""
    options.setdefault("output", model)
    with explain_fit_flags():
        workflows.update_from_file(model, file, **options)


def run_inspect(model: _ModelFile) -> None:
    """Show a model's targets, columns, parameters and diagnostics."""
    from ulmus.cli.console import print_table

    print_table(workflows.inspect_model(model, renderer=FlagRenderer()).description)


@flags.add_flags(flags.EXPORT_FLAGS)
def run_export(model: _ModelFile, **options: Any) -> None:
    """Write a default, ELM or RVFL table model as ONNX, or any table model as a compact file."""
    default_output = model.with_suffix(".compact.ulmus" if options.get("compact") else ".onnx")
    workflows.export_model(model, options.pop("output", default_output), **options)
