"""The default table models: self-tuning ensembles. Start at `fitting.fit_portfolio`."""
