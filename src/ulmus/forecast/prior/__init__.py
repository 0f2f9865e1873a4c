"""A small network, trained on generated series, whose outputs serve as fixed features."""
