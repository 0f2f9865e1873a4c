"""The package version, in a module that any layer can import without a cycle."""

__version__ = "0.2.0"
