"""Models whose prediction never decreases, or never increases, in the selected columns."""
