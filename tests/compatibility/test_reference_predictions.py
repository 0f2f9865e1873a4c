"""A new fit reproduces the recorded predictions, up to rounding."""

import pytest

from tests.compatibility.assertions import assert_outputs_match
from tests.models.record_reference import read_reference
from tests.models.reference_cases import REFERENCE_CASES

REFERENCE = read_reference()


@pytest.mark.parametrize("name", sorted(REFERENCE_CASES.keys() | REFERENCE.keys()))
def test_fit_matches_reference(name):
    case = REFERENCE_CASES[name]
    assert_outputs_match(case(), REFERENCE[name], case.tolerance)
