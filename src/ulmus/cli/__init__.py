"""The `ulmus` command: argument parsing and printing around `ulmus.workflows`."""

from ulmus.cli.app import main

__all__ = ["main"]
