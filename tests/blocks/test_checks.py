from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

from ulmus.blocks import checks
from ulmus.messages import InputError

VALID_CASES = [
    (checks.check_choice, "b", {"options": ("a", "b")}, "b"),
    (checks.check_flag, np.True_, {}, True),
    (checks.count, np.int8(3), {"maximum": 3}, 3),
    (checks.count, 0, {"minimum": 0}, 0),
    (checks.check_count_or_auto, "auto", {}, None),
    (checks.check_count_or_auto, 2, {}, 2),
    (checks.check_number, 1, {"minimum": 1, "maximum": 1}, 1.0),
    (checks.check_number, np.float32(0.5), {"above": 0}, 0.5),
    (checks.check_number_or_auto, "auto", {}, None),
    (checks.check_number_or_auto, 2, {"minimum": 0}, 2.0),
    (checks.check_positive, np.inf, {}, np.inf),
]
INVALID_CASES = [
    (checks.check_choice, "c", {"options": ("a", "b")}, "one of 'a', 'b'"),
    (
        checks.check_choice,
        ["a"],
        {"options": {"a"}, "alternatives": " or None"},
        "one of 'a' or None",
    ),
    (checks.check_flag, 1, {}, "True or False"),
    (checks.count, 0, {}, "an integer of at least 1"),
    (checks.count, True, {}, "an integer of at least 1"),
    (checks.count, 2.0, {}, "an integer of at least 1"),
    (checks.count, 1001, {"maximum": 1000}, "an integer from 1 to 1,000"),
    (checks.check_count_or_auto, "Auto", {}, "an integer of at least 1"),
    (checks.check_number, 0, {"above": 0}, "a number above 0"),
    (checks.check_number, 2, {"minimum": 0, "maximum": 1}, "a number of at least 0 and at most 1"),
    *[
        (checks.check_number, value, {"minimum": 0}, "a number of at least 0")
        for value in (-1, np.nan, np.inf, True, "1", None)
    ],
    (checks.check_number_or_auto, -1, {"above": 0}, "'auto' or a number above 0"),
    *[(checks.check_positive, value, {}, "a number above 0") for value in (0, np.nan, True, "1")],
]


def get_error(function, *arguments, **options):
    with pytest.raises(InputError) as raised:
        function(*arguments, **options)
    return raised.value


@pytest.mark.parametrize(("check", "value", "options", "expected"), VALID_CASES)
def test_parameter_check_returns_builtin_value(check, value, options, expected):
    actual = check("size", value, **options)
    assert (actual, type(actual)) == (expected, type(expected))


@pytest.mark.parametrize(("check", "value", "options", "expected"), INVALID_CASES)
def test_parameter_check_names_received_and_expected_value(check, value, options, expected):
    error = get_error(check, "size", value, **options)
    assert (error.code, error.values["parameter"]) == ("invalid_parameter", "size")
    assert str(error.values["argument"]) == f"size={value!r}"
    assert str(error.values["expected"]) == expected


def test_check_level_accepts_only_percentages():
    assert checks.check_level(90) == 90.0
    for value in (0.9, 1, 100, np.nan, "90"):
        assert get_error(checks.check_level, value).values["parameter"] == "level"


@pytest.mark.parametrize("make_state", [int, np.random.RandomState, np.random.default_rng])
def test_resolve_seed_is_reproducible(make_state):
    seeds = [checks.resolve_seed(make_state(seed)) for seed in (1, 1, 2)]
    assert seeds[0] == seeds[1] != seeds[2]


def test_resolve_seed_draws_new_seed_for_none():
    global_state = np.random.get_state()[1:3]  # noqa: NPY002
    assert checks.resolve_seed(None) != checks.resolve_seed(None)
    np.testing.assert_equal(np.random.get_state()[1:3], global_state)  # noqa: NPY002


def test_resolve_seed_rejects_negative_integer():
    assert get_error(checks.resolve_seed, -1).values["parameter"] == "random_state"


def test_check_matrix_copies_only_object_arrays():
    matrix = np.eye(2, dtype=np.float32)
    assert checks.check_matrix("X", matrix) is matrix
    assert_array_equal(checks.check_matrix("X", matrix.astype(object)), np.eye(2), strict=True)


@pytest.mark.parametrize(
    ("values", "code"),
    [
        ([["a"]], "not_numeric"),
        ([[1j]], "not_numeric"),
        ([[1], [1, 2]], "not_numeric"),
        ([1, 2], "invalid_shape"),
        (np.empty((0, 2)), "invalid_shape"),
        ([[1, np.inf]], "invalid_element"),
    ],
)
def test_check_matrix_rejects_invalid_array(values, code):
    error = get_error(checks.check_matrix, "X", values)
    assert (error.code, error.values["parameter"]) == (code, "X")


@pytest.mark.parametrize(("weights", "expected"), [(None, [1.0, 1.0]), ([0, 2], [0.0, 2.0])])
def test_check_sample_weight_returns_float64(weights, expected):
    assert_array_equal(checks.check_sample_weight(weights, 2), np.array(expected), strict=True)


@pytest.mark.parametrize(
    ("weights", "code"),
    [
        ([1], "invalid_shape"),
        ([1, -1], "invalid_element"),
        ([1, np.nan], "invalid_element"),
        ([0, 0], "invalid_weight_range"),
        ([1, 1e200], "invalid_weight_range"),
    ],
)
def test_check_sample_weight_rejects_invalid_weights(weights, code):
    assert get_error(checks.check_sample_weight, weights, 2).code == code


def test_require_finite_locates_first_invalid_element():
    block = np.array([[1, 2], [3, -np.inf], [np.nan, 4]])
    error = get_error(checks.require_finite, "X", block, first_row=100)
    assert (error.values["index"], error.values["value"]) == ("101, 1", -np.inf)


def test_require_in_range_includes_both_bounds():
    checks.require_in_range("rows", np.array([0, 5]), 0, 5)
    checks.require_in_range("rows", np.empty(0, int), 0, 5)
    for indices, expected in (np.array([0, 6]), 6), (np.array(-1), -1):
        assert get_error(checks.require_in_range, "rows", indices, 0, 5).values["value"] == expected


def test_require_memory_rejects_only_more_than_total_memory(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=8 * 2**30))
    checks.require_memory(7 * 2**30, "The fit", "Use fewer nodes.")
    error = get_error(checks.require_memory, 9 * 2**30, "The fit", "Use fewer nodes.")
    assert error.code == "insufficient_memory"
    assert error.values == {
        "operation": "The fit",
        "required": 9,
        "total": 8,
        "remedy": "Use fewer nodes.",
    }


@pytest.mark.parametrize(
    ("membership", "limit_file"),
    [
        ("0::/", "memory.max"),
        ("0::/jobs/17", "jobs/memory.max"),
        ("3:cpu:/\n4:memory:/docker/abc", "memory/memory.limit_in_bytes"),
    ],
)
def test_require_memory_respects_container_limit(membership, limit_file, tmp_path, monkeypatch):
    (tmp_path / "cgroup").write_text(membership)
    monkeypatch.setattr(checks, "_CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(checks, "_CGROUP_ROOT", tmp_path)
    (tmp_path / limit_file).parent.mkdir(exist_ok=True)
    (tmp_path / limit_file).write_text("max\n")
    checks.require_memory(2**30, "A fit", "")
    (tmp_path / limit_file).write_text(f"{2**29}\n")
    with pytest.raises(InputError) as raised:
        checks.require_memory(2**30, "A fit", "")
    assert raised.value.values["total"] == 0.5
