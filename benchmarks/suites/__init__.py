"""Benchmark suites. Each module is one suite, and its name is the suite's name.

A suite module defines:

- `run_suite(options)`, which yields blocks of Markdown;
- `NEEDS_DATA`, whether it reads `options.data_directory`;
- `PACKAGES`, the peer packages whose versions are printed below its results;
- `PAGE`, the file in `docs/` that holds its results.
"""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class SuiteOptions:
    data_directory: Path | None
    quick: bool

    def scale_rows(self, n_rows: int) -> int:
        """Return `n_rows`, reduced for a quick run."""
        return min(n_rows, max(300, n_rows // 200)) if self.quick else n_rows
