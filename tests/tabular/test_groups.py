import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, cross_validate

import ulmus
from tests.ridge.reference import fit_ridge
from ulmus import RVFLRegressor, UlmusClassifier, UlmusRegressor
from ulmus.messages import InputError
from ulmus.study.splits import make_folds
from ulmus.tabular import Stream
from ulmus.tabular.defaults import EFFORT_CONFIGS
from ulmus.tabular.group_validation import (
    clip_group_weights,
    cross_validate_groups,
    estimate_group_correlation,
)
from ulmus.tabular.portfolio.split import PortfolioSplit

NETWORK = RVFLRegressor(n_hidden=48, weights="uniform")


def make_patients(sizes, seed=0, n_cities=0):
    """Return X and y. Each patient has a random effect, and `a` to `c` identify the patient."""
    rng = np.random.default_rng(seed)
    patients = np.repeat(np.arange(len(sizes)), sizes)
    X = pd.DataFrame(rng.normal(size=(len(sizes), 3))[patients], columns=list("abc"))
    X["dose"] = rng.normal(size=len(X))
    X["patient"] = [f"p{seed}-{index}" for index in patients]
    if n_cities:
        X["city"] = [f"c{index}" for index in rng.integers(n_cities, size=len(X))]
    effects = rng.normal(size=len(sizes))[patients]
    return X, effects + 0.5 * X["a"] + 0.6 * X["dose"] + 0.2 * rng.normal(size=len(X))


def compute_coverage(model, X, y):
    lower, upper = model.predict_interval(X, 90).T
    return np.mean((lower <= y) & (y <= upper))


@pytest.fixture(scope="module")
def new_patients():
    return make_patients([1] * 1500, seed=99)


@pytest.mark.parametrize("model", [UlmusRegressor(effort=1), NETWORK], ids=["portfolio", "network"])
@pytest.mark.parametrize("has_id_column", [True, False])
def test_fit_scores_and_intervals_hold_for_new_groups(model, has_id_column, new_patients):
    X, y = make_patients([6] * 80)
    inputs = X if has_id_column else X.drop(columns="patient")
    grouped = clone(model).fit(inputs, y, groups=X["patient"])
    assert abs(grouped.diagnostics_.loo_score - grouped.score(*new_patients)) < 0.15
    assert 0.84 < compute_coverage(grouped, *new_patients) < 0.95
    if has_id_column:
        assert compute_coverage(clone(model).fit(inputs, y), *new_patients) < 0.7


def test_fit_probabilities_are_calibrated_for_new_groups(new_patients):
    X, y = make_patients([6] * 80)
    model = UlmusClassifier(effort=1).fit(X, y > 0, groups="patient")
    accuracy = model.score(new_patients[0], new_patients[1] > 0)
    assert abs(model.predict_proba(new_patients[0]).max(axis=1).mean() - accuracy) < 0.06
    assert abs(model.diagnostics_.loo_score - accuracy) < 0.08


@pytest.mark.parametrize("sizes", [[12] * 5, [300] + [3] * 40], ids=["five", "one huge"])
def test_fit_intervals_cover_new_groups_on_average(sizes, new_patients):
    models = (clone(NETWORK).fit(*make_patients(sizes, i), groups="patient") for i in range(10))
    assert 0.82 < np.mean([compute_coverage(model, *new_patients) for model in models]) < 0.97


def test_fit_holds_for_thousands_of_groups(new_patients):
    model = UlmusRegressor(effort=1).fit(*make_patients([2] * 5000), groups="patient")
    assert abs(model.diagnostics_.loo_score - model.score(*new_patients)) < 0.06
    assert 0.87 < compute_coverage(model, *new_patients) < 0.93


def test_target_encoder_does_not_reveal_the_held_out_group():
    X, y = make_patients([300] * 6, n_cities=280)
    model = clone(NETWORK).fit(X[["city", "patient"]], y, groups="patient")
    assert model.model_.encoder.target_encoder
    assert model.diagnostics_.loo_score < 0.05


def test_fit_reads_text_that_is_written_once_per_group(rng):
    X, y = make_patients([3] * 150)
    is_ill = rng.random(150) < 0.5
    words = rng.choice([f"word{i}" for i in range(100)], (150, 5))
    notes = [
        " ".join([*row, "fever" * ill]) for row, ill in zip(words, is_ill.tolist(), strict=True)
    ]
    X, y = X.assign(note=np.repeat(notes, 3)), y + 5 * np.repeat(is_ill, 3)
    model = UlmusRegressor(effort=1).fit(X[:360], y[:360], groups="patient")
    assert model.score(X[360:], y[360:]) > 0.6
    refitted = model.empty_copy().partial_fit(X[:360], y[:360])
    assert_allclose(refitted.predict(X), model.predict(X), atol=1e-5)


@pytest.mark.parametrize("n_rows", [4, 40], ids=["dual", "primal"])
def test_cross_validate_groups_equals_refits_without_each_group(n_rows, rng):
    X, y = make_patients([n_rows] * 7)
    data = NETWORK._build_dataset(X, y, rng.uniform(0.5, 2, len(X)), "patient")
    (features,) = NETWORK._design(data, 0).maps
    rows = data.unique_rows
    indices = np.flatnonzero(rows.groups != rows.groups[0])[::3]
    H, Y = features(data.inputs), data.aggregate_targets(rows)[0]
    outputs = cross_validate_groups(data, features, indices, "float64")[0].predict(2.0)
    for index, output in zip(indices, outputs, strict=True):
        others = rows.groups != rows.groups[index]
        coef, intercept = fit_ridge(H[others], Y[others], rows.unit_weight[others], 2.0)
        assert_allclose(output, H[index] @ coef + intercept, atol=1e-7)


@pytest.mark.parametrize("sizes", [[3, 3], [4000] + [50] * 9, [2] * 1000])
def test_portfolio_split_trains_and_validates_on_different_groups(sizes):
    X, y = make_patients(sizes)
    data = NETWORK._build_dataset(X, y, None, "patient")
    split = PortfolioSplit.from_dataset(data, EFFORT_CONFIGS[3])
    targets, groups = data.aggregate_targets(data.unique_rows)[0], data.unique_rows.groups
    for fold in split.folds:
        is_training = np.isin(targets[:, 0], split.get_training_block(fold).targets)
        assert not np.isin(groups[split.get_validation_indices(fold)], groups[is_training]).any()


def test_estimate_group_correlation_matches_the_mean_over_pairs(rng):
    groups, weight = rng.integers(5, size=30), rng.uniform(0.5, 2, 30)
    residuals = rng.normal(size=(5, 2))[groups] + rng.normal(size=(30, 2))
    pairs = np.outer(weight, weight) * (groups[:, None] == groups) * (1 - np.eye(30))
    covariance = np.average(residuals @ residuals.T, weights=pairs)
    expected = covariance / np.average(np.square(residuals).sum(axis=1), weights=weight)
    assert estimate_group_correlation(residuals, weight, groups) == pytest.approx(expected)


def test_clip_group_weights_changes_only_the_dominant_group():
    rows = NETWORK._build_dataset(*make_patients([500] + [2] * 50), None, "patient").unique_rows
    totals = pd.Series(clip_group_weights(rows, rows.unit_weight)).groupby(rows.groups).sum()
    assert_allclose(np.sort(totals), [2] * 50 + [10])


@pytest.mark.parametrize("convert", [list, np.array, pl.Series, pd.Categorical, pd.Index])
def test_fit_accepts_groups_in_any_container_and_row_order(convert):
    X, y = make_patients([4] * 12)
    expected = clone(NETWORK).fit(X, y, groups="patient")
    model = clone(NETWORK).fit(X[::-1], y[::-1], groups=convert(X["patient"][::-1].tolist()))
    assert model.columns_[4].ignored == "the group"
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-9)


def test_fit_ignores_a_numeric_group_column_of_an_array(rng):
    X = np.column_stack([rng.normal(size=40), np.repeat(np.arange(10), 4)])
    model = clone(NETWORK).fit(X, X[:, 0], groups=X[:, 1].astype(int))
    assert [column.ignored for column in model.columns_] == [None, "the group"]


def test_fit_keeps_only_categories_that_groups_share():
    X, y = make_patients([4] * 6)
    X = X.assign(name="Dr " + X["patient"], ward=np.repeat(list("xxyyyz"), 4))
    *_, name, ward = clone(NETWORK).fit(X, y, groups="patient").columns_
    assert name.ignored
    assert ward.levels == ("x", "y")


@pytest.mark.parametrize(
    ("groups", "weight", "code"),
    [
        ("patients", None, "unknown_group_column"),
        ([1, 2], None, "invalid_group_shape"),
        (np.ones((4, 2)), None, "invalid_group_shape"),
        (3, None, "invalid_group_shape"),
        ([1, 2, None, 2], None, "missing_group"),
        ([1, 2, np.nan, 2], None, "missing_group"),
        (["a", "b", " ", "b"], None, "missing_group"),
        ([7, 7, 7, 7], None, "single_group"),
        ([1, 1, 1, 2], [1, 1, 1, 0], "single_group"),
    ],
)
def test_fit_rejects_invalid_groups(groups, weight, code):
    with pytest.raises(InputError) as error:
        UlmusRegressor().fit(*make_patients([2, 2]), weight, groups)
    assert error.value.code == code


@pytest.mark.parametrize("sizes", [[1, 1], [1, 30]])
def test_fit_accepts_two_groups(model, sizes):
    X, y = make_patients(sizes)
    y = y > y.median() if sklearn.base.is_classifier(model) else y
    assert len(model.fit(X, y, groups="patient").predict(X)) == len(X)


def test_fit_rejects_groups_with_a_stream():
    with pytest.raises(InputError) as error:
        clone(NETWORK).fit(Stream(lambda: [make_patients([2, 2])]), groups="patient")
    assert error.value.code == "partitions_with_groups"


@pytest.mark.parametrize("n_cities", [0, 280], ids=["no target encoder", "target encoder"])
def test_updates_are_exact_with_groups(n_cities, tmp_path):
    X, y = make_patients([20] * 90, n_cities=n_cities)
    clone(NETWORK).fit(X, y, groups="patient").save(tmp_path / "model.ulmus")
    model = ulmus.load(tmp_path / "model.ulmus")
    assert bool(model.model_.encoder.target_encoder) == bool(n_cities)
    stream = Stream(lambda: [(X[:900], y[:900]), (X[900:], y[900:])])
    assert_allclose(model.empty_copy().partial_fit(stream).predict(X), model.predict(X), atol=1e-7)
    expected = model.empty_copy().partial_fit(X[20:], y[20:]).predict(X)
    model.forget(X[:20].drop(columns="patient"), y[:20], groups=X["patient"][:20])
    assert_allclose(model.predict(X)[20:], expected[20:], atol=1e-7)


def test_update_needs_the_groups_of_a_target_encoder():
    X, y = make_patients([20] * 90, n_cities=280)
    patients = X.pop("patient")
    model = clone(NETWORK).fit(X, y, groups=patients)
    with pytest.raises(InputError) as error:
        model.partial_fit(X, y)
    assert error.value.code == "groups_required"


def test_update_keeps_the_alpha_that_the_groups_selected():
    model = clone(NETWORK).fit(*make_patients([5] * 10), groups="patient")
    alpha = model.diagnostics_.alpha
    assert model.partial_fit(*make_patients([50] * 10, seed=1)).diagnostics_.alpha == alpha


def test_metadata_routing_passes_groups_to_fit():
    X, y = make_patients([4] * 12)
    options = {"cv": GroupKFold(3), "params": {"groups": X["patient"]}, "return_estimator": True}
    with sklearn.config_context(enable_metadata_routing=True):
        models = cross_validate(NETWORK, X, y, **options)["estimator"]
    assert_array_equal([model.model_.fit_metadata.n_groups for model in models], 8)


def test_make_folds_passes_groups_to_fit():
    X, y = make_patients([4] * 12)
    fold, *_ = make_folds(NETWORK, X, y, cv=3, scoring=None, seed=0, groups=X["patient"])
    assert fold.fit_clone(NETWORK).model_.fit_metadata.n_groups == 8


def test_grow_rejects_a_model_with_groups():
    X, y = make_patients([4] * 6)
    model = ulmus.BLSRegressor(n_enhancement=8).fit(X, y, groups="patient")
    with pytest.raises(InputError) as error:
        model.grow(X, y, n_enhancement=4)
    assert error.value.code == "grow_with_groups"
