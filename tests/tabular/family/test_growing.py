import numpy as np
import pandas as pd
import pytest

from tests.tabular.assertions import assert_round_trip
from tests.tabular.factories import make_product_data
from tests.tabular.reference import predict_ridge
from ulmus import GrowingRVFLClassifier, GrowingRVFLRegressor, RVFLRegressor
from ulmus.features.initialisers import BASIC_INITIALISERS
from ulmus.features.stochastic_configuration import GrowthConfig
from ulmus.ridge import TrainingBlock
from ulmus.tabular.family.growing import GrowthEstimate


def test_trace_matches_ridge_refit_at_every_node(rng):
    X, y = make_product_data(120)
    weight = rng.uniform(0.5, 2, 120)
    weight[:80] /= weight[:80].mean()
    train, validation = (
        TrainingBlock(X[s], y[s, None], weight[s]) for s in (slice(80), slice(80, None))
    )
    growth = GrowthConfig(
        8, 20, "tanh", patience=8, tolerance=0.0, alpha=0.3, is_classification=False
    )
    layer, trace = growth.grow_layer(train, validation, BASIC_INITIALISERS["uniform"], seed=0)
    H = layer(X)
    mean = np.average(y[:80], weights=weight[:80])
    assert layer.n_nodes == trace.validation_loss.argmin() + 1 > 4

    def compute_residual(n_nodes):
        columns = H[:, : 3 + n_nodes]
        return y - predict_ridge(columns[:80], y[:80], weight[:80], 0.3, columns)

    for j in range(layer.n_nodes):
        node = H[:80, 3 + j] - np.average(H[:80, 3 + j], weights=weight[:80])
        a, b = np.sqrt(weight[:80]) * [node, compute_residual(j)[:80]]
        cosine = abs(a @ b) / np.linalg.norm(a) / np.linalg.norm(b)
        assert trace.angle[j] == pytest.approx(np.degrees(np.arccos(cosine)), abs=1e-2)
        assert cosine**2 > trace.bar[j]
        squares = weight * compute_residual(j + 1) ** 2
        totals = weight * (y - mean) ** 2
        assert trace.training_error[j] == pytest.approx(squares[:80].sum() / totals[:80].sum())
        assert trace.validation_error[j] == pytest.approx(squares[80:].sum() / totals[80:].sum())


def test_selected_nodes_beat_equally_many_random_nodes():
    X, y = make_product_data(600)
    grown_score = GrowingRVFLRegressor(8).fit(X, y).score(*make_product_data(2000, seed=1))
    random_score = (
        RVFLRegressor(8, activation="wavelet").fit(X, y).score(*make_product_data(2000, seed=1))
    )
    assert 1 - grown_score < (1 - random_score) / 2


def test_trace_names_relevant_column_and_round_trips(rng, tmp_path):
    X = pd.DataFrame(rng.uniform(-1, 1, (600, 4)), columns=list("abcd"))
    model = GrowingRVFLClassifier(6).fit(X, X["c"].abs() > 0.5)
    assert model.trace_["leading_input"].mode().tolist() == ["c"]
    assert model.trace_["kept"].sum() == model.diagnostics_.n_hidden
    pd.testing.assert_frame_equal(assert_round_trip(model, X, tmp_path).trace_, model.trace_)


def test_growth_stops_at_tolerance():
    model = GrowingRVFLRegressor(tolerance=0.1).fit(*make_product_data(600))
    errors = model.trace_["validation_error"]
    assert errors.iloc[-1] <= 0.1 < errors.iloc[:-1].min()


def test_growth_stops_early_on_pure_noise(rng):
    model = GrowingRVFLRegressor(patience=10).fit(rng.normal(size=(300, 10)), rng.normal(size=300))
    assert (~model.trace_["kept"]).sum() == 10
    assert model.diagnostics_.loo_score < 0.03
    assert not model.outlook(0.5).within_reach


def test_estimate_extrapolates_power_law():
    errors = 0.1 + 2 / np.arange(1, 41)
    assert GrowthEstimate.from_errors(errors, 0.2, has_stalled=False).n_hidden == 20
    extrapolated = GrowthEstimate.from_errors(errors, 0.12, has_stalled=False)
    assert extrapolated.n_hidden == pytest.approx(100, abs=1)
    assert not GrowthEstimate.from_errors(errors, 0.09, has_stalled=False).within_reach
    assert not GrowthEstimate.from_errors(errors, 0.12, has_stalled=True).within_reach


def test_outlook_of_short_run_predicts_long_run(rng):
    X = rng.uniform(-1, 1, (1500, 6))
    y = np.sin(3 * X).sum(axis=1) + 0.4 * rng.normal(size=1500)
    short, long = (GrowingRVFLRegressor(n, weights="uniform").fit(X, y) for n in (30, 150))
    target_error = 0.9 * short.trace_["validation_error"].min()
    predicted, actual = (model.outlook(target_error).n_hidden for model in (short, long))
    assert actual / 2 < predicted < 2 * actual
    assert not short.outlook(0.01).within_reach  # noise is 5 % of the variance
