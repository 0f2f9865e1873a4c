import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.linear_model import Ridge
from sklearn.metrics import confusion_matrix

from ulmus import RVFLRegressor, report


def get_points(figure):
    """Return the (x, y) data of the only line with markers."""
    (line,) = [line for line in figure.axes[0].lines if line.get_marker() == "o"]
    return line.get_xydata()


def test_confusion_matches_sklearn_and_keeps_svg_text(classifier_case, tmp_path, caplog):
    model, X, y = classifier_case
    axes = report.plot_confusion(model, X, y, tmp_path / "c.svg").axes[0]
    expected = confusion_matrix(y, model.predict(X))
    assert [int(text.get_text()) for text in axes.texts] == expected.ravel().tolist()
    assert ">$東京$</text>" in (tmp_path / "c.svg").read_text(encoding="utf-8")
    assert not caplog.records


def test_reliability_curve_matches_sklearn(classifier_case):
    model, X, y = classifier_case
    probabilities = model.predict_proba(X)[:, 1]
    frequency, mean = calibration_curve(
        y == model.classes_[1], probabilities, n_bins=7, strategy="quantile"
    )
    np.testing.assert_allclose(
        get_points(report.plot_calibration(model, X, y)), np.c_[mean, frequency]
    )


def test_regressor_calibration_is_interval_coverage(regressor_case):
    model, X, y = regressor_case
    low, high = model.predict_interval(X, 80).T
    drawn = dict(get_points(report.plot_calibration(model, X, y)))
    assert drawn[0.8] == np.mean((low <= y) & (y <= high))


def test_plot_residuals_uses_named_target(dataset):
    X, y = dataset[0][["size"]], dataset[1].to_frame().assign(other=-dataset[1])
    model = RVFLRegressor(n_hidden=8, weights="normal").fit(X, y)
    drawn = get_points(report.plot_residuals(model, X, y, target="other"))
    np.testing.assert_allclose(np.sort(drawn.sum(axis=1)), np.sort(y["other"]))


def test_permutation_importance_is_independent_of_column_order(regressor_case):
    model, X, y = regressor_case
    axes = report.plot_importance(model, X.iloc[:, ::-1], y).axes[0]
    assert [label.get_text()[:8] for label in axes.get_yticklabels()[:2]] == ["size", "</title>"]
    # Their terms have the variances 100 / 12 and 9 / 4.
    assert [bar.get_width() for bar in axes.patches[:2]] == pytest.approx([0.79, 0.21], abs=0.07)


def test_calibration_bars_are_wilson_intervals(regressor_case):
    figure = report.plot_calibration(*regressor_case)
    coverage = get_points(figure)[:, 1]
    shrinkage = 1.96**2 / len(regressor_case[2])
    radius = np.sqrt(shrinkage * coverage * (1 - coverage) + shrinkage**2 / 4)
    expected = (coverage + shrinkage / 2 + [-radius, radius]) / (1 + shrinkage)
    bars = np.array(figure.axes[0].collections[0].get_segments())
    np.testing.assert_allclose(bars[:, :, 1].T, expected, atol=1e-4)


def test_png_logs_missing_glyphs_once(classifier_case, tmp_path, caplog):
    report.plot_confusion(*classifier_case, tmp_path / "c.png")
    assert [record.msg.code for record in caplog.records] == ["missing_glyphs"]


def test_plots_reject_invalid_arguments(classifier_case, regressor_case):
    model, X, y = regressor_case
    for plot, arguments, message in [
        (report.plot_confusion, regressor_case, "use plot_residuals"),
        (report.plot_predictions, classifier_case, "use plot_confusion"),
        (report.plot_importance, [model], "Pass X and y"),
        (report.plot_calibration, [Ridge(), X, y], "Ridge'>. Expected an Ulmus"),
        (report.plot_calibration, [RVFLRegressor(), X, y], "not fitted"),
        (report.plot_calibration, [model, X, np.c_[y, y]], "2 columns"),
        (report.plot_calibration, [model, X[:0], y[:0]], "no rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            plot(*arguments)
