"""Benchmarks of Ulmus and other libraries (peers). See `docs/benchmarks.md` for the results."""
