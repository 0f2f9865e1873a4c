import numpy as np
import pytest

from ulmus.tabular.evaluation import (
    compute_baseline_scores,
    compute_probability_scores,
    compute_scores,
)


def test_compute_scores_matches_dates_in_different_units():
    days = np.array(["2024-01-31", "2024-01-31", "2024-02-29"], "datetime64[ns]")
    scores = compute_scores(days, days[[0, 2, 2]].astype("datetime64[s]"), is_classification=True)
    assert scores == {"accuracy": 2 / 3, "balanced_accuracy": 0.75}


@pytest.mark.filterwarnings("error")
def test_compute_scores_averages_recall_over_actual_classes_only():
    actual = np.array(["a", "a", "a", "b"], dtype=object)
    scores = compute_scores(actual, np.array(["a", "c", "d", "b"]), is_classification=True)
    assert scores == pytest.approx({"accuracy": 0.5, "balanced_accuracy": 2 / 3})


def test_compute_scores_matches_regression_formulas():
    scores = compute_scores(np.array([0, 2, 4]), np.array([1.0, 2.0, 1.0]), is_classification=False)
    assert scores == pytest.approx({"r2": 1 - 10 / 8, "rmse": (10 / 3) ** 0.5, "mae": 4 / 3})


def test_compute_baseline_scores_has_no_r2_for_constant_target():
    scores = compute_baseline_scores(np.ones(3), np.array([2.0, 4.0]), is_classification=False)
    assert scores == pytest.approx({"r2": np.nan, "rmse": 2, "mae": 2}, nan_ok=True)


@pytest.mark.parametrize("labels", [("fraud", "ok"), ("yes", "no")])
def test_compute_probability_scores_ranks_the_rarer_of_two_classes(labels):
    rare, common = labels
    actual = np.array([rare, common, rare, common, common])
    risk = np.array([0.9, 0.5, 0.4, 0.2, 0.1])
    classes = np.sort(labels)
    probabilities = np.where(classes == rare, risk[:, None], 1 - risk[:, None])
    log_loss = -np.log([0.9, 0.5, 0.4, 0.8, 0.9]).mean()
    expected = {"roc_auc": 5 / 6, "average_precision": (1 + 2 / 3) / 2, "log_loss": log_loss}
    assert compute_probability_scores(actual, probabilities, classes) == pytest.approx(expected)


def test_compute_probability_scores_averages_over_actual_classes_including_unknown_ones():
    probabilities = np.array([[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.3, 0.3, 0.4]])
    scores = compute_probability_scores(np.array([1, 2, 9]), probabilities, np.array([1, 2, 3]))
    assert scores["roc_auc"] == pytest.approx((1 + 1 + 0.5) / 3)
    assert scores["average_precision"] == pytest.approx((1 + 1 + 1 / 3) / 3)
    assert scores["log_loss"] == pytest.approx(-np.log([0.8, 0.8, 1e-15]).mean())


def test_compute_probability_scores_has_no_ranking_for_one_class():
    scores = compute_probability_scores(np.ones(2), np.full((2, 2), 0.5), np.arange(2.0))
    expected = {"roc_auc": np.nan, "average_precision": np.nan, "log_loss": np.log(2)}
    assert scores == pytest.approx(expected, nan_ok=True)


def test_compute_baseline_scores_predicts_training_class_fractions():
    actual = np.array([True, False, False, False])
    scores = compute_baseline_scores(actual, np.arange(10) == 0, is_classification=True)
    assert scores["roc_auc"] == 0.5
    assert scores["average_precision"] == 0.25
    assert scores["log_loss"] == pytest.approx(-np.log([0.1, 0.9, 0.9, 0.9]).mean())


@pytest.mark.parametrize("loss", ["squared", "absolute", "poisson", None])
def test_compute_baseline_scores_treats_weights_as_repeated_rows(loss, rng):
    values, counts = rng.integers(4, size=(2, 31)), rng.integers(1, 9, size=(2, 31))
    options = {"is_classification": loss is None, "loss": loss or "squared"}
    expected = compute_baseline_scores(*map(np.repeat, values, counts, strict=True), **options)
    assert compute_baseline_scores(*values, *counts, **options) == pytest.approx(expected)
    assert ("poisson_deviance" in expected) == (loss == "poisson")
