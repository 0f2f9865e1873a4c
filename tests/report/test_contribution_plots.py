import numpy as np
import pandas as pd
import polars as pl
import pytest

from ulmus import RVFLClassifier, RVFLRegressor
from ulmus.messages import InputError
from ulmus.report import plot_contributions


@pytest.fixture(scope="module")
def X():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 13))).add_prefix("$x$")
    return frame.assign(plan=["basic", None] * 100)


@pytest.fixture(scope="module")
def regressor(X):
    y = 3 * X["$x$5"] - 9 * X["plan"].isna()
    return RVFLRegressor(n_hidden=4, weights="uniform").fit(X, y)


def test_waterfall_runs_from_the_baseline_to_the_prediction(regressor, X, tmp_path):
    (axes,) = plot_contributions(regressor, X[1:2], tmp_path / "row.png").axes
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert labels[:2] == ["Baseline", "plan = missing"]
    assert labels[-2:] == ["Other columns (2)", "Total"]
    first, *_, last = axes.patches
    assert first.get_x() == pytest.approx(regressor.explain(X[1:2])["baseline"].item())
    assert last.get_x() + last.get_width() == pytest.approx(regressor.predict(X[1:2]).item())
    assert (tmp_path / "row.png").stat().st_size


@pytest.mark.parametrize("convert", [pl.from_pandas, pd.DataFrame.to_numpy])
def test_summary_ranks_the_columns_for_a_label(X, convert):
    model = RVFLClassifier(n_hidden=4, weights="uniform").fit(
        X, np.where(X["$x$5"] > 0, "up", "down")
    )
    axes = plot_contributions(model, convert(X), label="down").axes[0]
    assert axes.get_yticklabels()[0].get_text() == "$x$5"
    assert "down" in axes.get_xlabel()
    plotted = np.sort(axes.collections[0].get_offsets()[:, 0])
    np.testing.assert_allclose(plotted, np.sort(model.explain(X, label="down")["$x$5"]))


def test_plot_contributions_rejects_no_rows(regressor, X):
    with pytest.raises(InputError) as error:
        plot_contributions(regressor, X[:0])
    assert error.value.code == "no_rows"
