"""Variants of the ELM and RVFL: broad, deep, kernel and growing networks, and pruning."""
