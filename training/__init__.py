"""Training of the forecast prior that ships with the package: `python -m training`."""
