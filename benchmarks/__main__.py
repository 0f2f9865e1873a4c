"""Run suites and write their results into the docs: `python -m benchmarks [SUITE ...]`."""

import argparse
import importlib
import pkgutil
import sys
from pathlib import Path
from types import ModuleType

from benchmarks import suites
from benchmarks.reporting import DOCS_DIRECTORY, describe_machine, write_results
from benchmarks.suites import SuiteOptions


def list_suites() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(suites.__path__)]


def import_suite(name: str) -> ModuleType:
    return importlib.import_module(f"{suites.__name__}.{name}")


def parse_arguments() -> tuple[list[str], SuiteOptions]:
    """Return the names of the selected suites, and the options to run them with."""
    available = list_suites()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", nargs="*", help=f"any of {', '.join(available)}; default: all")
    parser.add_argument("--data", type=Path, help="the directory of public datasets")
    parser.add_argument(
        "--quick", action="store_true", help="use small sizes, and do not update the docs"
    )
    arguments = parser.parse_args()
    selected = arguments.suite or available
    for name in selected:
        if name not in available:
            parser.error(f"unknown suite {name!r}; choose from {', '.join(available)}")
        if import_suite(name).NEEDS_DATA and not (arguments.data and arguments.data.is_dir()):
            parser.error(f"suite {name!r} requires --data to be the directory of datasets")
    return selected, SuiteOptions(arguments.data, arguments.quick)


def report_suite(name: str, options: SuiteOptions) -> None:
    """Run one suite and print its results. Unless the run is quick, also update its page."""
    suite = import_suite(name)
    blocks = []
    for block in suite.run_suite(options):
        print(block, end="\n\n", flush=True)
        blocks.append(block)
    blocks.append(describe_machine(suite.PACKAGES))
    print(blocks[-1], end="\n\n")
    if not options.quick:
        write_results(name, blocks, DOCS_DIRECTORY / suite.PAGE)


def main() -> None:
    selected, options = parse_arguments()
    for name in selected:
        print(f"Running {name} ...", file=sys.stderr)
        report_suite(name, options)


if __name__ == "__main__":
    main()
