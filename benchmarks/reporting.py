"""Format benchmark results as Markdown, and write them into the docs."""

import platform
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from math import isnan
from pathlib import Path

import psutil
from threadpoolctl import threadpool_info

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
CORE_PACKAGES = ("ulmus", "numpy", "scipy", "pandas", "scikit-learn")

type Row = dict[str, str]  # column header -> cell text


def write_results(suite: str, blocks: Iterable[str], page: Path) -> None:
    """Replace the text between the suite's marker comments, or append it if there are none."""
    begin = f"<!-- begin {suite} -->\n"
    end = f"<!-- end {suite} -->\n"
    text = page.read_text(encoding="utf-8")
    if begin not in text:
        text += f"\n{begin}{end}"
    before = text[: text.index(begin)]
    after = text[text.index(end) :]
    results = "\n\n".join(blocks)
    page.write_text(f"{before}{begin}\n{results}\n\n{after}", encoding="utf-8")


def format_table(title: str, rows: Sequence[Mapping[str, str]], label_columns: int = 1) -> str:
    """Format a titled table. The first `label_columns` are aligned left, the others right."""
    header = list(rows[0])
    alignment = ["---"] * label_columns + ["--:"] * (len(header) - label_columns)
    lines = [header, alignment, *(row.values() for row in rows)]
    return f"**{title}**\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)


def format_number(value: float) -> str:
    """Use three significant digits, an integer from 100 up, and an empty string for NaN."""
    if isnan(value):
        return ""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def format_duration(seconds: float) -> str:
    if seconds >= 0.1:
        return f"{format_number(seconds)} s"
    if seconds >= 1e-3:
        return f"{format_number(seconds * 1e3)} ms"
    return f"{format_number(seconds * 1e6)} µs"


def format_megabytes(n_bytes: float) -> str:
    return f"{format_number(n_bytes / 1e6)} MB"


def describe_machine(peer_packages: Iterable[str]) -> str:
    """Return the line of hardware and package versions that follows a suite's results."""
    blas_pools = {
        f"{pool['internal_api']} on {pool['num_threads']} threads"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    blas = ", ".join(sorted(blas_pools)) or "the system BLAS"
    memory_gib = psutil.virtual_memory().total / 2**30
    versions = ", ".join(f"{name} {version(name)}" for name in (*CORE_PACKAGES, *peer_packages))
    return (
        f"Measured on {get_cpu_name()} with {memory_gib:.0f} GiB and {platform.system()}; "
        f"{blas}. Python {platform.python_version()}, {versions}."
    )


def get_cpu_name() -> str:
    # On Linux, `platform` reports the architecture but not the model.
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(models, platform.processor() or platform.machine())
