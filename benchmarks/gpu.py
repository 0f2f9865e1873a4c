"""Compare a GPU fit with its matrix products and a CPU fit: `python -m benchmarks.gpu [DEVICE]`.

This is not a suite, because the suites must run on any machine.
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from benchmarks.measurement import time_call
from benchmarks.reporting import (
    DOCS_DIRECTORY,
    describe_machine,
    format_duration,
    format_number,
    format_table,
    write_results,
)
from benchmarks.synthetic import RegressionProblem, generate_regression
from ulmus import ELMRegressor
from ulmus.blocks.devices import compute_gram

N_ROWS = 10_000_000
N_COLUMNS = 50
N_HIDDEN = 4_096
CPU_COMPARISON_ROWS = 100_000
BLOCK_ROWS = 2**15


def run_matrix_products(problem: RegressionProblem, device: str, compute_gram: Callable) -> float:
    """Transfer the rows, and accumulate H'H and H'y for H = relu(XW) in float32, with no solve."""
    weights = torch.randn(N_COLUMNS, N_HIDDEN, device=device) / N_COLUMNS**0.5
    gram = torch.zeros(N_HIDDEN, N_HIDDEN, device=device)
    cross_product = torch.zeros(N_HIDDEN, device=device)
    X, y = (torch.asarray(values, device=device) for values in (problem.X, problem.y))
    for rows, targets in zip(X.split(BLOCK_ROWS), y.split(BLOCK_ROWS), strict=True):
        hidden = (rows.float() @ weights).relu_()
        gram += compute_gram(hidden)
        cross_product += hidden.T @ targets.float()
    return float(gram.cpu().trace())


def compare_with_cpu(problem: RegressionProblem, device: str) -> str:
    rows = []
    for dtype in ("auto", "float64"):
        cpu, gpu = (
            time_call(
                partial(ELMRegressor(N_HIDDEN, dtype=dtype, device=name).fit, problem.X, problem.y)
            )
            for name in ("cpu", device)
        )
        difference = cpu.result.predict(problem.X_test) - gpu.result.predict(problem.X_test)
        rows.append(
            {
                "Features": gpu.result.diagnostics_.dtype,
                "Fit on the CPU": format_duration(cpu.seconds),
                "Fit on the GPU": format_duration(gpu.seconds),
                "Largest difference in predictions": f"{np.abs(difference).max():.0e}",
            }
        )
    return format_table(f"{problem.shape_label} with {N_HIDDEN:,} nodes, CPU and GPU", rows)


def compare_with_products(problem: RegressionProblem, device: str) -> str:
    model = ELMRegressor(N_HIDDEN, device=device)
    timings = {
        "Matrix products": time_call(
            lambda: run_matrix_products(problem, device, lambda h: h.T @ h)
        ),
        "Matrix products, one triangle": time_call(
            lambda: run_matrix_products(problem, device, compute_gram)
        ),
        "`ELMRegressor.fit`": time_call(lambda: model.fit(problem.X, problem.y)),
        "`ELMRegressor.predict`": time_call(lambda: model.predict(problem.X)),
    }
    rows = [
        {
            "Job": job,
            "Time": format_duration(timing.seconds),
            "/ matrix products": format_number(timing.seconds / timings["Matrix products"].seconds),
        }
        for job, timing in timings.items()
    ]
    error = f"test error {problem.compute_test_error(model):.3f}"
    return format_table(f"{problem.shape_label} with {N_HIDDEN:,} nodes, {error}", rows)


def main(device: str = "cuda") -> None:
    small = generate_regression(CPU_COMPARISON_ROWS, N_COLUMNS)
    ELMRegressor(N_HIDDEN, device=device).fit(small.X, small.y)  # load the device's libraries
    blocks = [
        compare_with_products(generate_regression(N_ROWS, N_COLUMNS), device),
        compare_with_cpu(small, device),
        f"One {torch.cuda.get_device_name(device)}. {describe_machine(['torch'])}",
    ]
    print(*blocks, sep="\n\n")
    write_results("gpu", blocks, DOCS_DIRECTORY / "benchmarks-scale.md")


if __name__ == "__main__":
    main(*sys.argv[1:])
