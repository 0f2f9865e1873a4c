"""Measure wall-clock time, peak memory, and the BLAS baseline time that normalises timings."""

import multiprocessing
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.suites import SuiteOptions
from benchmarks.synthetic import RegressionProblem, generate_regression

type Job = Callable[[], Any]

N_ROUNDS = 3
MIN_SECONDS_PER_ROUND = 0.05
MAX_REPEATED_JOB_SECONDS = 5.0
MEMORY_SAMPLE_INTERVAL_SECONDS = 0.002

BASELINE_SHAPE = (100_000, 50)
BASELINE_N_HIDDEN = 1_024
BASELINE_BLOCK_ROWS = 4_096


@dataclass(frozen=True, order=True)
class Timing[T]:
    """The duration and the return value of one call. Timings are ordered by duration."""

    seconds: float
    result: T = field(compare=False)


def time_call[T](job: Callable[[], T]) -> Timing[T]:
    start = time.perf_counter()
    result = job()
    return Timing(time.perf_counter() - start, result)


def time_interleaved(jobs: Mapping[str, Job], pause_seconds: float = 0.0) -> dict[str, Timing]:
    """Return each job's fastest call over `N_ROUNDS` rounds. A slow job runs only once.

    The jobs alternate, so that a change in machine load affects all of them equally.
    """
    fastest = {name: _time_round(job, pause_seconds) for name, job in jobs.items()}
    for _ in range(N_ROUNDS - 1):
        for name, job in jobs.items():
            if fastest[name].seconds <= MAX_REPEATED_JOB_SECONDS:
                fastest[name] = min(fastest[name], _time_round(job, pause_seconds))
    return fastest


def _time_round(job: Job, pause_seconds: float) -> Timing:
    """Repeat `job` for `MIN_SECONDS_PER_ROUND`, at least once, and return the fastest call."""
    time.sleep(pause_seconds)
    deadline = time.perf_counter() + MIN_SECONDS_PER_ROUND
    fastest = time_call(job)
    while time.perf_counter() < deadline:
        fastest = min(fastest, time_call(job))
    return fastest


@dataclass(frozen=True)
class ResourceUsage:
    """Wall-clock time and resident memory."""

    seconds: float
    peak_bytes: int
    bytes_before: int = 0

    @property
    def extra_bytes(self) -> int:
        return self.peak_bytes - self.bytes_before


def measure_job(prepare_job: Callable[[], Job]) -> ResourceUsage:
    """Measure one call of the job that `prepare_job` returns, in a new process.

    `prepare_job` must be picklable. The memory that it allocates counts as `bytes_before`.
    """
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_prepare_and_run, args=(prepare_job, sender))
    child.start()
    sender.close()  # Otherwise `recv` would block forever if the child failed.
    bytes_before = receiver.recv()
    peak_bytes = max(bytes_before, _sample_peak_memory(child.pid, child.is_alive))
    if child.exitcode:
        raise ChildProcessError(f"The measured job exited with status {child.exitcode}.")
    return ResourceUsage(receiver.recv(), peak_bytes, bytes_before)


def measure_command(command: Sequence[str], working_directory: Path) -> tuple[ResourceUsage, str]:
    """Measure a whole process. Also return its output, which must fit in a pipe's buffer."""
    start = time.perf_counter()
    with subprocess.Popen(
        command, cwd=working_directory, stdout=subprocess.PIPE, text=True
    ) as child:
        peak_bytes = _sample_peak_memory(child.pid, lambda: child.poll() is None)
        usage = ResourceUsage(time.perf_counter() - start, peak_bytes)
        output = child.stdout.read()
    if child.returncode:
        raise ChildProcessError(f"The measured command exited with status {child.returncode}.")
    return usage, output


def _sample_peak_memory(pid: int, is_running: Callable[[], bool]) -> int:
    process = psutil.Process(pid)
    peak_bytes = 0
    while is_running():
        with suppress(psutil.NoSuchProcess):
            peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(MEMORY_SAMPLE_INTERVAL_SECONDS)
    return peak_bytes


def _prepare_and_run(prepare_job: Callable[[], Job], sender: Connection) -> None:
    job = prepare_job()
    sender.send(psutil.Process().memory_info().rss)
    sender.send(time_call(job).seconds)


@dataclass(frozen=True)
class BaselineELM:
    weights: np.ndarray
    readout: np.ndarray

    def predict(self, X: np.ndarray) -> np.ndarray:
        return np.tanh(X @ self.weights) @ self.readout


def fit_blas_baseline(X: np.ndarray, y: np.ndarray, n_hidden: int, alpha: float) -> BaselineELM:
    """Do only the work that any ELM fit needs: H = tanh(XW), H'H and H'y, then one solve.

    There is no input validation, scaling, bias or intercept.
    """
    n_rows, n_columns = X.shape
    weights = np.random.default_rng(0).standard_normal((n_columns, n_hidden), dtype=X.dtype)
    weights *= n_columns**-0.5
    gram = alpha * np.eye(n_hidden, dtype=X.dtype)
    cross_product = np.zeros(n_hidden, dtype=X.dtype)
    for start in range(0, n_rows, BASELINE_BLOCK_ROWS):
        rows = slice(start, start + BASELINE_BLOCK_ROWS)
        hidden = X[rows] @ weights
        np.tanh(hidden, out=hidden)
        gram += hidden.T @ hidden
        cross_product += hidden.T @ y[rows]
    return BaselineELM(weights, np.linalg.solve(gram, cross_product))


def time_blas_baseline(problem: RegressionProblem, n_hidden: int) -> float:
    """Return the seconds that `fit_blas_baseline` takes on `problem` in float32."""
    problem = problem.astype("float32")
    job = partial(fit_blas_baseline, problem.X, problem.y, n_hidden, 1.0)
    return time_interleaved({"baseline": job})["baseline"].seconds


def measure_baseline_time(options: SuiteOptions) -> float:
    """Time the BLAS baseline at a fixed size. Multiples of it are comparable between machines."""
    n_rows, n_columns = BASELINE_SHAPE
    problem = generate_regression(options.scale_rows(n_rows), n_columns)
    return time_blas_baseline(problem, BASELINE_N_HIDDEN)
