"""Assertions on errors and on saved models."""

from contextlib import contextmanager

import pytest

from tests.tabular.factories import assert_same_predictions
from ulmus import load
from ulmus.messages import InputError


@contextmanager
def assert_input_error(code, match=None, **values):
    """Require an `InputError` with this code, these values, and a message that `match` finds."""
    with pytest.raises(InputError, match=match) as caught:
        yield
    assert caught.value.code == code
    assert {name: caught.value.values[name] for name in values} == values


def assert_round_trip(model, X, directory):
    """Save and load `model`, require the same parameters and predictions, and return the copy."""
    model.save(directory / "model.ulmus")
    loaded = load(directory / "model.ulmus")
    assert repr(loaded) == repr(model)
    assert_same_predictions(loaded, model, X, tolerance=1e-10)
    return loaded
