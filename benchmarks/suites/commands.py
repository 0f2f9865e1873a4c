"""Wall-clock time of whole commands in a new process, including start-up."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measurement import Job, measure_baseline_time, time_call, time_interleaved
from benchmarks.reporting import Row, format_duration, format_table
from benchmarks.suites import SuiteOptions

PAGE = "benchmarks-commands.md"
NEEDS_DATA = True
PACKAGES = ()

IMPORTS = "import pandas, sklearn.linear_model, numba"
DATA_COMMANDS = {
    "`ulmus fit`, titanic": ("fit", "tabular/as-found/titanic.csv", "--target=survived"),
    "`ulmus forecast`, airline": (
        "forecast",
        "series/as-found/airline-passengers.csv",
        "--horizon=12",
    ),
}


def run_suite(options: SuiteOptions) -> Iterator[str]:
    data_commands = {
        name: ["-m", "ulmus", command, options.data_directory / file, flag]
        for name, (command, file, flag) in DATA_COMMANDS.items()
    }
    commands = {
        f'`python -c "{IMPORTS}"`': ["-c", IMPORTS],
        "`ulmus --help`": ["-m", "ulmus", "--help"],
    }
    timings = time_interleaved(
        {
            name: _make_python_job(*arguments)
            for name, arguments in (commands | data_commands).items()
        }
    )
    baseline_seconds = measure_baseline_time(options)
    rows = [
        {
            "Command": name,
            "Time": format_duration(timing.seconds),
            "/ baseline time": f"{timing.seconds / baseline_seconds:.2f}",
        }
        for name, timing in timings.items()
    ]
    yield format_table(
        f"With warm caches; the baseline time was {format_duration(baseline_seconds)}", rows
    )
    if not options.quick:
        yield format_table(
            "One run each",
            [
                _time_report_and_first_run(name, arguments)
                for name, arguments in data_commands.items()
            ],
        )


def _time_report_and_first_run(name: str, arguments: list[object]) -> Row:
    with TemporaryDirectory() as directory:
        commands = {
            "With `--report`": _make_python_job(
                *arguments, "--report", Path(directory) / "page.html"
            ),
            "First run, with JIT compilation": _make_python_job(
                *arguments, NUMBA_CACHE_DIR=directory
            ),
        }
        return {"Command": name} | {
            key: format_duration(time_call(job).seconds) for key, job in commands.items()
        }


def _make_python_job(*arguments: object, **extra_environment: str) -> Job:
    # An installed package has cached bytecode, so let the checkout write its cache too.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **extra_environment}
    command = [sys.executable, *map(str, arguments)]
    return partial(subprocess.run, command, check=True, capture_output=True, env=environment)
