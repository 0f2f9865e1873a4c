"""The portfolio under a `loss` other than "squared": objectives, their solver, and the fit."""
