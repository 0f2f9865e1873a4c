import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, ShuffleSplit, StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from statsmodels.stats.multitest import multipletests

from tests.study.factories import COLUMNS, make_daily_sales, make_quadratic_data
from ulmus import ELMClassifier, ELMRegressor, Forecaster, backtest, compare
from ulmus.messages import InputError
from ulmus.report import plot_ranks
from ulmus.study import Comparison
from ulmus.study.comparison import compute_friedman_p_value, estimate_mean_difference

ELM = ELMRegressor(20, weights="uniform")
REGRESSORS = {"ridge": Ridge(), "mean": DummyRegressor()}
FORECASTERS = {
    f"{n} days": Forecaster(4, lookback=n, backbone="linear", continuation=None) for n in (2, 14)
}
TABLE = make_quadratic_data()
SERIES = make_daily_sales()


@pytest.fixture(scope="module")
def seven_dataset_comparison():
    datasets = [make_quadratic_data(60, seed) for seed in range(7)]
    return compare(REGRESSORS | {"elm": ELM}, datasets, seeds=1, cv=2)


def test_compare_matches_cross_val_score_for_each_seed():
    X, y = make_quadratic_data()
    result = compare({"ridge": Ridge(), "elm": make_pipeline(ELM)}, (X, y), [4, 9], cv=3)
    for seed in (4, 9):
        model = ELMRegressor(20, weights="uniform", random_state=seed)
        expected = cross_val_score(model, X, y, cv=KFold(3, shuffle=True, random_state=seed))
        assert_allclose(result.scores.loc["data", seed]["elm"], expected)
    assert not hasattr(ELM, "model_") and ELM.random_state == 0


def test_compare_stratifies_classes_in_polars_frame():
    X, y = make_quadratic_data()
    labels = np.where(y > 2, "high", "low")
    model = ELMClassifier(10, weights="uniform")
    data = pl.DataFrame(X), pl.Series(labels)
    result = compare([DummyClassifier(), model], data, 1, cv=3, scoring="neg_log_loss")
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    expected = cross_val_score(model, X, labels, cv=folds, scoring="neg_log_loss")
    assert_allclose(result.scores[repr(model)], expected)


def test_compare_pairs_splits_of_unseeded_splitter():
    result = compare({"a": Ridge(), "b": Ridge()}, TABLE, cv=ShuffleSplit(2))
    assert (result.scores["a"] == result.scores["b"]).all()
    assert result.table.at["b", "p_value"] == 1


def test_compare_keeps_each_group_in_one_fold():
    X = np.repeat(np.arange(40.0), 2)[:, None]
    y = np.repeat(make_quadratic_data(40)[1], 2)
    models = {"mean": DummyRegressor(), "nearest": KNeighborsRegressor(1)}
    assert compare(models, (X, y), 1).table.at["nearest", "score"] > 0.3
    assert compare(models, (X, y, X[:, 0]), 1).table.at["nearest", "score"] < 0


def test_compare_uses_corrected_t_test_and_no_rank_test_for_one_table():
    result = compare(REGRESSORS, make_quadratic_data(100), 2, baseline="mean")
    differences = result.scores["ridge"] - result.scores["mean"]
    row = result.table.loc["ridge"]
    margin = 2.262157 * differences.std() * np.sqrt(1 / 10 + 20 / 80)
    expected = differences.mean() + np.array([-margin, margin])
    assert_allclose([row["low"], row["high"]], expected, 1e-5)
    assert result.friedman_p_value is result.critical_difference is None
    assert "10 folds" in repr(result) and "corrected t" in repr(result)


def test_compare_counts_each_dataset_as_one_block(seven_dataset_comparison):
    result = seven_dataset_comparison
    row = result.table.loc["elm"]
    assert (row["wins"], row["losses"], row["rank"]) == (7, 0, 1)
    assert row["low"] > 0 and row["p_value"] == pytest.approx(2 * 2 / 2**7)
    assert row["score"] == pytest.approx(result.by_dataset.xs("elm", level=1)["score"].mean())
    assert result.friedman_p_value < 0.01


def test_plot_ranks_shows_sorted_ranks_and_critical_difference(seven_dataset_comparison, tmp_path):
    result = seven_dataset_comparison
    (axes,) = plot_ranks(result, tmp_path / "ranks.png").axes
    assert axes.get_yticklabels()[0].get_text() == "elm"
    assert list(axes.lines[-1].get_xdata()) == sorted(result.table["rank"])
    (left, _), (right, _) = axes.collections[0].get_segments()[0]
    assert right - left == pytest.approx(result.critical_difference)
    assert (tmp_path / "ranks.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("n_series", "metric", "convert_frame", "expected_blocks"),
    [(2, "mase", pl.from_pandas, "6 origins"), (11, "mse", lambda frame: frame, "11 series")],
)
def test_compare_matches_backtest_metrics(n_series, metric, convert_frame, expected_blocks):
    frame = make_daily_sales(n_series)
    options = COLUMNS | {"n_windows": 6}
    result = compare(FORECASTERS, (convert_frame(frame), options), 1, scoring=metric)
    backtests = [backtest(model, frame, **options) for model in FORECASTERS.values()]
    assert_allclose(result.table["score"], [each.metrics[metric][0] for each in backtests])
    assert str(result.blocks) == expected_blocks
    assert result.table["rank"].idxmin() == "14 days"


def test_compare_corrects_for_overlapping_windows():
    options = COLUMNS | {"n_windows": 12, "step_size": 1}
    assert compare(FORECASTERS, (SERIES, options), 1).blocks.overlap == pytest.approx(3 / 12)


@pytest.mark.parametrize(
    ("models", "data", "code"),
    [
        ([Ridge()], TABLE, "too_few_models"),
        ([Ridge(), Ridge()], TABLE, "duplicate_models"),
        ([Ridge(), DummyClassifier()], TABLE, "mixed_tasks"),
        (REGRESSORS, SERIES, "invalid_table_dataset"),
        (REGRESSORS, {}, "no_datasets"),
        (FORECASTERS, TABLE, "invalid_series_dataset"),
    ],
)
def test_compare_rejects_invalid_models_or_datasets(models, data, code):
    with pytest.raises(InputError) as raised:
        compare(models, data)
    assert raised.value.code == code


@pytest.mark.parametrize(
    ("models", "data", "options", "parameter"),
    [
        ({"a": Ridge(), "b": Ridge}, TABLE, {}, "models['b']"),
        (REGRESSORS, TABLE, {"seeds": [1, 1]}, "seeds"),
        (REGRESSORS, TABLE, {"seeds": 0}, "seeds"),
        (REGRESSORS, TABLE, {"baseline": "unknown"}, "baseline"),
        (REGRESSORS, TABLE, {"scoring": ["r2"]}, "scoring"),
        (FORECASTERS, SERIES, {"cv": 3}, "cv"),
        (FORECASTERS, SERIES, {"scoring": "r2"}, "scoring"),
    ],
)
def test_compare_rejects_invalid_parameter(models, data, options, parameter):
    with pytest.raises(InputError) as raised:
        compare(models, data, **options)
    assert raised.value.code == "invalid_parameter"
    assert raised.value.values["parameter"] == parameter


def test_compare_rejects_different_horizons():
    with pytest.raises(InputError) as raised:
        compare({"a": Forecaster(2), "b": Forecaster(3)}, SERIES)
    assert raised.value.code == "mixed_tasks"
    assert raised.value.values["tasks"]["b"] == "forecaster with horizon 3"


def test_compare_rejects_non_finite_score():
    with pytest.raises(InputError) as raised:
        compare(REGRESSORS, TABLE, scoring=lambda *_: np.nan)
    assert raised.value.code == "non_finite_score"
    assert raised.value.values["model"] == "ridge"


def test_compare_adds_model_and_dataset_names_to_errors():
    with pytest.raises(InputError, match=r"(?s)model 'invalid'.*set 'sales'"):
        compare(REGRESSORS | {"invalid": ELMRegressor(0)}, {"sales": TABLE})


@settings(max_examples=8)
@given(st.integers(0, 99), st.integers(3, 6), st.integers(25, 40))
def test_table_matches_scipy_and_statsmodels(seed, n_models, n_datasets):
    scores = np.random.default_rng(seed).integers(8, size=(n_datasets, n_models)).astype(float)
    result = Comparison.of_scores(pd.DataFrame(scores), level=90)
    baseline, *others = scores.T
    rows = result.table[1:]
    assert_allclose(result.table["rank"], stats.rankdata(-scores, axis=1).mean(axis=0))
    assert_allclose(result.friedman_p_value, stats.friedmanchisquare(*scores.T).pvalue)
    bounds = [stats.ttest_rel(other, baseline).confidence_interval(0.9) for other in others]
    assert_allclose(rows[["low", "high"]], bounds, atol=1e-12)
    p_values = [stats.wilcoxon((other - baseline)[other != baseline]).pvalue for other in others]
    assert_allclose(rows["p_value"], multipletests(p_values, method="holm")[1])
    assert list(rows["wins"]) == list((scores.T[1:] > baseline).sum(axis=1))


def test_critical_difference_matches_demsar_example(rng):
    result = Comparison.of_scores(pd.DataFrame(rng.random((14, 4))))  # 14 data sets, 4 classifiers
    assert result.critical_difference == pytest.approx(1.25, abs=0.005)


def test_friedman_p_value_of_two_models_matches_sign_test():
    ranks = np.array([[1, 2]] * 30 + [[2, 1]] * 14)
    assert compute_friedman_p_value(ranks) == pytest.approx(stats.chisquare([30, 14]).pvalue)


def test_lower_is_better_reverses_ranks_and_wins_but_not_differences():
    scores = pd.DataFrame({"a": [3.0, 4, 5], "b": [1.0, 2, 3]})
    row = Comparison.of_scores(scores, higher_is_better=False).table.loc["b"]
    assert (row["difference"], row["wins"], row["losses"], row["rank"]) == (-2, 3, 0, 1)


def test_table_treats_rounding_differences_as_ties():
    result = Comparison.of_scores(pd.DataFrame({"a": [0.3] * 20, "b": [0.1 + 0.2] * 20}))
    assert list(result.table["rank"]) == [1.5, 1.5]
    assert result.table.at["b", "p_value"] == result.friedman_p_value == 1


def test_overlap_correction_widens_interval_of_repeated_folds(rng):
    differences = np.tile(rng.normal(size=5), 100)
    uncorrected = estimate_mean_difference(differences, 95, overlap=0)
    corrected = estimate_mean_difference(differences, 95, overlap=0.25)
    expected_width = (uncorrected["high"] - uncorrected["low"]) * 126**0.5
    assert corrected["high"] - corrected["low"] == pytest.approx(expected_width)


def test_of_scores_rejects_missing_value():
    with pytest.raises(InputError) as raised:
        Comparison.of_scores(pd.DataFrame({"a": [1.0, 2], "b": [1.0, None]}))
    assert raised.value.code == "invalid_scores"
    assert raised.value.values["n_missing"] == 1
