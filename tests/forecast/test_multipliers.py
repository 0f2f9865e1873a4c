"""Multiplicative effects of covariates, on generated sales."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.optimize import minimize_scalar

from ulmus import Forecaster, load
from ulmus.forecast.effects.multiplier_regression import STRATUM_SIZE, StratifiedRegression
from ulmus.forecast.effects.multipliers import Multipliers
from ulmus.timeseries import ColumnRoles, History

KNOWN = ["promotion", "price"]
HORIZON = 14


def make_sales(n_series=12, level=20.0, uplifts=2.5, run_length=3, shape=np.inf, n_days=210):
    """Return counts with an elasticity of -2, and their `mean`. `shape` sets the overdispersion."""
    rng = np.random.default_rng(0)
    steps = np.arange(n_days)
    promotion = (rng.random((n_series, n_days)) < 0.2)[:, steps // run_length]
    ratios = rng.choice([1, 1, 0.9, 0.7], (n_series, n_days))[:, steps // 5]
    means = level * rng.lognormal(0, 0.5, (n_series, 1)) * (1 + 0.6 * (steps % 7 == 5))
    means = means * np.where(promotion, np.reshape(uplifts, (-1, 1)), 1) / ratios**2
    noise = rng.gamma(shape, 1 / shape, means.shape) if shape < np.inf else 1
    columns = {
        "unique_id": np.repeat(np.arange(n_series), n_days),
        "ds": np.tile(pd.date_range("2024-01-01", periods=n_days), n_series),
        "y": rng.poisson(means * noise),
        "promotion": promotion.astype(int),
        "price": ratios * rng.uniform(1, 20, (n_series, 1)),
        "mean": means,
    }
    return pd.DataFrame({name: np.ravel(column) for name, column in columns.items()})


def split_sales(frame):
    is_future = frame["ds"] > frame["ds"].max() - pd.Timedelta(days=HORIZON)
    return frame[~is_future], frame[is_future]


def fit_multipliers(frame):
    panel = History.from_frame(frame, ColumnRoles("ds", "y", "unique_id", KNOWN, ())).panel
    return Multipliers.fit(panel, len(KNOWN), 7)


@pytest.fixture(scope="module")
def fitted():
    train, test = split_sales(make_sales(30))
    return Forecaster(HORIZON).fit(train, known=KNOWN), train, test


def test_forecasts_are_unbiased_and_covered_with_and_without_promotion(fitted):
    model, _, test = fitted
    table = model.predict(80, future=test).merge(test)
    for _, rows in table.groupby("promotion"):
        assert rows["forecast"].sum() == pytest.approx(rows["mean"].sum(), rel=0.04)
        assert 0.7 < rows["y"].between(rows["lo_80"], rows["hi_80"]).mean() < 0.9


def test_explain_attributes_the_uplift_to_the_promotion(fitted):
    model, _, test = fitted
    table = model.explain(future=test)
    assert_allclose(table[["history", "calendar", *KNOWN]].sum(axis=1), table["forecast"])
    assert_allclose(table["promotion"] / table["history"], 1.5 * test["promotion"], rtol=0.1)


def test_new_series_scales_with_its_own_level(fitted):
    model, train, test = fitted
    history = train[train["unique_id"] == 0].tail(5).assign(y=lambda rows: 50 * rows["mean"])
    future = test[test["unique_id"] == 0].assign(promotion=np.arange(HORIZON) % 2, price=1.0)
    future["price"] = history["price"].iloc[-1]
    forecast = model.predict(history=history, future=future)["forecast"].to_numpy()
    assert forecast[1::2].sum() / forecast[::2].sum() == pytest.approx(2.5, rel=0.1)


def test_saved_model_keeps_its_multipliers(fitted, tmp_path):
    model, _, test = fitted
    model.save(tmp_path / "model.ulmus")
    loaded = load(tmp_path / "model.ulmus")
    assert_frame_equal(loaded.predict(80, future=test), model.predict(80, future=test))
    coef = loaded.update(test).model_.model.preprocessor.multipliers.shared_coef
    assert_allclose(coef, model.model_.model.preprocessor.multipliers.shared_coef)


@pytest.mark.parametrize(
    "options",
    [
        {"n_series": 150, "level": 0.3, "run_length": 7},
        {"n_series": 60, "level": 5, "run_length": 14, "shape": 3},
        {"n_series": 1, "level": 300, "run_length": 1},
    ],
)
@pytest.mark.parametrize("outlier", [0, 1e6])
def test_multipliers_recover_uplift_and_elasticity(options, outlier):
    frame = make_sales(**options)
    frame.loc[frame["promotion"].idxmax(), "y"] += int(outlier)
    multipliers = fit_multipliers(frame)
    assert np.exp(multipliers.shared_coef[0]) == pytest.approx(2.5, rel=0.07)
    elasticity = multipliers.shared_coef[1] / multipliers.encodings[1].scale
    assert elasticity == pytest.approx(-2, rel=0.1)


def test_series_keep_their_own_uplifts():
    uplifts = np.linspace(1.3, 4, 12)
    multipliers = fit_multipliers(make_sales(level=100, uplifts=uplifts))
    coef = multipliers.shared_coef[0] + multipliers.series_coef[:, 0]
    assert_allclose(np.exp(coef), uplifts, rtol=0.08)


@pytest.mark.parametrize(("level", "effect"), [(100, 50), (0, 50), (100, 0)])
def test_multipliers_are_rejected_for_additive_signed_or_absent_effects(rng, level, effect):
    frame = make_sales()
    pattern = level * (1 + (frame["ds"].dt.day_of_week == 5))
    frame["y"] = pattern + effect * frame["promotion"] + rng.normal(0, 5, len(frame))
    assert fit_multipliers(frame) is None


def test_multipliers_leave_a_v_shape_to_the_additive_terms(rng):
    frame = make_sales().assign(price=lambda rows: rng.normal(15, 5, len(rows)))
    pattern = 100 * (1 + (frame["ds"].dt.day_of_week == 5))
    frame["y"] = pattern * np.exp(0.04 * np.abs(frame["price"] - 15)) + rng.normal(size=len(frame))
    assert fit_multipliers(frame) is None
    assert fit_multipliers(frame.assign(y=frame["y"].round())) is not None


def test_shared_coef_matches_conditional_likelihood(rng):
    x = rng.normal(size=(STRATUM_SIZE, 300))
    y = rng.poisson(rng.uniform(20, 40, 300) * np.exp(0.4 * x)).astype(float)
    regression = StratifiedRegression(x[None], y, np.ones(y.shape, bool), np.zeros(300, int), 1)

    def compute_loss(coef):
        return -np.sum(y * (coef * x - np.log(np.exp(coef * x).sum(axis=0))))

    coef = regression.fit_shared_coef(np.zeros(1, int), np.array([100.0]))
    assert coef[0] == pytest.approx(minimize_scalar(compute_loss).x, rel=1e-3)
