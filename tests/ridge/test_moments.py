from copy import deepcopy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.ridge.factories import SEEDS, SHAPES, Problem, assert_moments_match, make_problem
from ulmus.messages import InputError
from ulmus.ridge import Gram, GramFactor, Moments

FORMS = ["primal", "dual"]
HEAD, TAIL = slice(4), slice(4, None)


@pytest.mark.parametrize("n_chunks", [1, 3, 12])
@pytest.mark.parametrize(("form", "expected_type"), [("primal", Gram), ("dual", GramFactor)])
def test_from_parts_matches_single_block(form, expected_type, n_chunks, rng):
    problem = make_problem(rng, *SHAPES[form])
    chunks = np.array_split(rng.permutation(len(problem.H)), n_chunks)
    total = Moments.from_parts(problem.select_rows(chunk).compute_moments(form) for chunk in chunks)
    assert isinstance(total.scatter, expected_type)
    assert_moments_match(total, problem)


@pytest.mark.parametrize("second", FORMS)
@pytest.mark.parametrize("first", FORMS)
def test_addition_and_subtraction_accept_mixed_forms(first, second, rng):
    problem = make_problem(rng, 12, 30)
    head, tail = (
        problem.select_rows(HEAD).compute_moments(first),
        problem.select_rows(TAIL).compute_moments(second),
    )
    assert_moments_match(head + tail, problem)
    assert_moments_match(problem.compute_moments(second) - head, problem.select_rows(TAIL))


def test_addition_converts_tall_factor_to_gram(rng):
    problem = make_problem(rng, 10, 6)
    total = problem.select_rows(HEAD).compute_moments("dual") + problem.select_rows(
        TAIL
    ).compute_moments("dual")
    assert isinstance(total.scatter, Gram)
    assert_moments_match(total, problem)


@pytest.mark.parametrize("n_removed", [1, 5, 11])
@pytest.mark.parametrize("form", FORMS)
def test_subtraction_matches_remaining_rows(form, n_removed, rng):
    problem = make_problem(rng, *SHAPES[form])
    remainder = problem.compute_moments(form) - problem.select_rows(
        slice(n_removed)
    ).compute_moments(form)
    assert_moments_match(remainder, problem.select_rows(slice(n_removed, None)))


@pytest.mark.parametrize("form", FORMS)
def test_subtraction_of_partial_weight_reduces_weight(form, rng):
    problem = make_problem(rng, *SHAPES[form])
    part = problem.select_rows(HEAD)._replace(w=np.full(4, 0.5))
    remainder = problem.compute_moments(form) - part.compute_moments(form)
    problem.w[HEAD] -= 0.5
    assert_moments_match(remainder, problem)


@given(SEEDS, st.sampled_from(FORMS), st.lists(st.integers(0, 5), max_size=12))
def test_any_sequence_of_updates_matches_single_block(seed, form, toggled):
    problem = make_problem(np.random.default_rng(seed), 14, SHAPES[form][1])
    pair_indices = np.arange(14) // 2
    is_included = pair_indices == 6
    moments = problem.select_rows(is_included).compute_moments(form)
    for index in toggled:
        part = problem.select_rows(pair_indices == index).compute_moments(form)
        moments = moments - part if is_included[2 * index] else moments + part
        is_included ^= pair_indices == index
    assert_moments_match(moments, problem.select_rows(is_included), alphas=[0.3])


@pytest.mark.parametrize("form", FORMS)
def test_arithmetic_does_not_modify_operands(form, rng):
    problem = make_problem(rng, *SHAPES[form])
    total, part = problem.compute_moments(form), problem.select_rows(HEAD).compute_moments(form)
    before = deepcopy([total, part])
    _ = total + part, total - part
    for actual, expected in zip([total, part], before, strict=True):
        assert_array_equal(actual.scatter.to_gram().xx, expected.scatter.to_gram().xx)
        assert_array_equal(actual.scatter.to_gram().xy, expected.scatter.to_gram().xy)
        assert_array_equal(actual.yy, expected.yy)


def test_from_parts_accumulates_float32_in_float64(rng):
    problem = make_problem(rng, 40, 6)
    block = problem._replace(H=problem.H.astype(np.float32)).compute_moments("primal")
    total = Moments.from_parts([block] * 1000)
    assert_allclose(total.scatter.xx, 1000 * block.scatter.xx.astype(float), rtol=1e-12)


@pytest.mark.parametrize("form", FORMS)
def test_subtraction_rejects_removing_all_rows(form, rng):
    moments = make_problem(rng, *SHAPES[form]).compute_moments(form)
    with pytest.raises(InputError) as raised:
        moments - moments
    assert raised.value.code == "no_rows_remaining"


@pytest.mark.parametrize("form", FORMS)
def test_subtraction_rejects_unknown_rows(form, rng):
    problem = make_problem(rng, *SHAPES[form])
    unknown_rows = make_problem(rng, 3, SHAPES[form][1])
    with pytest.raises(InputError) as raised:
        problem.compute_moments(form) - unknown_rows.compute_moments(form)
    assert raised.value.code == "unknown_rows"


@pytest.mark.parametrize(("form", "offset"), [("primal", 30), ("primal", 1e4), ("dual", 0.01)])
def test_subtraction_rejects_changed_targets(form, offset, rng):
    problem = make_problem(rng, *SHAPES[form])
    total = problem.compute_moments(form)
    problem.Y[0, 1] += offset
    with pytest.raises(InputError) as raised:
        total - problem.select_rows(HEAD).compute_moments(form)
    assert raised.value.code == "unknown_targets"


@given(SEEDS, st.sampled_from(FORMS), st.sampled_from([0.0, 1e9]))
def test_subtraction_accepts_original_targets_of_exact_fit(seed, form, offset):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(24, 1))
    H = np.tanh(x @ rng.normal(size=(1, 30)) + rng.random(30))  # nearly dependent columns
    Y = offset + np.column_stack([H[:, 0], np.arange(24) < 9, np.full(24, 0.1), H[:, 1] > 0.5])
    problem = Problem(H, Y, rng.uniform(1, 4, 24))
    moments = problem.compute_moments(form)
    for start in range(0, 21, 3):
        moments -= problem.select_rows(slice(start, start + 3)).compute_moments(form)
    assert_allclose(moments.weight, problem.w[21:].sum())


@pytest.mark.parametrize("form", FORMS)
def test_subtraction_flags_cancellation_with_yy_floor(form, rng):
    problem = make_problem(rng, *SHAPES[form], k=2)
    problem.Y[0, 1] = 1e12
    remainder = problem.compute_moments(form) - problem.select_rows([0]).compute_moments(form)
    assert (remainder.yy < remainder.yy_floor).tolist() == [False, True]


@pytest.mark.parametrize("form", FORMS)
def test_select_features_matches_fit_on_subset(form, rng):
    problem = make_problem(rng, *SHAPES[form])
    assert_moments_match(
        problem.compute_moments(form).select_features(slice(4)),
        problem._replace(H=problem.H[:, :4]),
    )


@pytest.mark.parametrize("form", FORMS)
def test_expand_targets_adds_zero_targets(form, rng):
    problem = make_problem(rng, *SHAPES[form], k=2)
    expanded_targets = np.zeros((len(problem.H), 4))
    expanded_targets[:, [3, 1]] = problem.Y
    moments = problem.compute_moments(form).expand_targets(np.array([3, 1]), 4)
    assert_moments_match(moments, problem._replace(Y=expanded_targets))


@pytest.mark.parametrize("form", FORMS)
def test_scale_weights_matches_reweighted_rows(form, rng):
    problem = make_problem(rng, *SHAPES[form])
    total = problem.select_rows(HEAD).compute_moments(form).scale_weights(
        0.3
    ) + problem.select_rows(TAIL).compute_moments(form)
    problem.w[HEAD] *= 0.3
    assert_moments_match(total, problem)


@pytest.mark.parametrize("form", FORMS)
def test_scale_features_matches_rescaled_features(form, rng):
    problem = make_problem(rng, *SHAPES[form])
    factors = np.append(0, rng.uniform(0.2, 5, problem.H.shape[1] - 1))
    rescaled = problem.compute_moments(form).scale_features(factors)
    assert_moments_match(rescaled, problem._replace(H=problem.H * factors))


@pytest.mark.parametrize("form", FORMS)
def test_compute_squared_error_matches_definition(form, rng):
    H, Y, w = problem = make_problem(rng, *SHAPES[form])
    coef, intercept = rng.normal(size=(H.shape[1], 3)), rng.normal(size=3)
    expected = w @ np.square(Y - H @ coef - intercept).sum(axis=1)
    assert_allclose(problem.compute_moments(form).compute_squared_error(coef, intercept), expected)
