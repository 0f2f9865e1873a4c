import numpy as np
import pandas as pd
import pytest

from tests.cli.conftest import houses, ulmus, week  # noqa: F401  (fixtures)
from ulmus import Forecaster, RVFLClassifier, RVFLRegressor, backtest
from ulmus.report import forecast_report, table_report

# Markup with a script and a request, TeX delimiters, non-Latin text and a control character.
UNSAFE_TEXT = "</title><img src=x.png onerror=window.ran=1>$\\no{$ 東京 \x1b"


@pytest.fixture(scope="session")
def unsafe_text():
    return UNSAFE_TEXT


@pytest.fixture(scope="session")
def dataset():
    """`price` depends only on `size` and the UNSAFE_TEXT column, and `kind` only on `price`."""
    rng = np.random.default_rng(0)
    n = 400
    frame = pd.DataFrame(
        {
            "noise": np.where(rng.random(n) < 0.3, np.nan, rng.normal(size=n)),
            "size": rng.uniform(0, 10, n),
            UNSAFE_TEXT: rng.choice([UNSAFE_TEXT, "plain"], n),
            "W" * 150: "constant",
            "day": pd.to_datetime(rng.integers(0, 900, n), unit="D"),
        }
    )
    price = frame["size"] + 3 * (frame[UNSAFE_TEXT] == "plain") + rng.normal(0, 1, n)
    kind = pd.Series(np.where(price > 8, "$東京$", UNSAFE_TEXT), name=UNSAFE_TEXT)
    return frame, price.rename("price"), kind


@pytest.fixture(scope="session")
def classifier_case(dataset):
    """A classifier, and its held-out rows."""
    X, _, y = dataset
    return RVFLClassifier(n_hidden=32, weights="normal").fit(X[:250], y[:250]), X[250:], y[250:]


@pytest.fixture(scope="session")
def regressor_case(dataset):
    X, y, _ = dataset
    return RVFLRegressor(n_hidden=32, weights="normal").fit(X[:250], y[:250]), X[250:], y[250:]


@pytest.fixture(scope="session")
def panel():
    """300 noisy weekly waves, of increasing scale. A small one has a late level shift."""
    rng = np.random.default_rng(0)
    steps = np.arange(84)
    wave = 20 + 5 * np.sin(2 * np.pi * steps / 7)
    series = {f"s{size}": size * (wave + rng.normal(size=84)) for size in range(1, 300)}
    series[UNSAFE_TEXT] = wave + rng.normal(size=84) + 60 * (steps >= 79)
    return pd.DataFrame({"day": pd.date_range("2024-01-01", periods=84), **series})


@pytest.fixture(scope="session")
def forecaster(panel):
    return Forecaster(7, backbone="linear", lookback=14, continuation=None).fit(panel)


@pytest.fixture(scope="session")
def backtest_result(forecaster, panel):
    return backtest(forecaster, panel)


@pytest.fixture(scope="session")
def classifier_page(classifier_case):
    return table_report(*classifier_case)


@pytest.fixture(scope="session")
def forecast_page(forecaster):
    return forecast_report(forecaster, series=1)
