import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ulmus import RVFLRegressor, UlmusRegressor

ROW_COUNT = 200


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame(
        {
            "colour": rng.choice(["blue", "red"], ROW_COUNT),
            "ignored": 1.0,
            "size": rng.uniform(size=ROW_COUNT),
            "mass": rng.uniform(size=ROW_COUNT),
            "shape": rng.choice(["a", "b", "c"], ROW_COUNT),
        }
    )
    frame.loc[0, "size"] = 1e3
    frame.loc[1:20, "mass"] = np.nan
    return frame


def fit_encoder(frame, estimator=None):
    targets = np.random.default_rng(0).normal(size=len(frame))
    model = (estimator or RVFLRegressor(8)).fit(frame, targets).model_
    outputs = model.encoder(model.schema.parse_table(frame, "test"), slice(None))
    return model.encoder, model.schema, outputs


def test_output_slices_select_reference_features(frame):
    encoder, schema, outputs = fit_encoder(frame)
    slices = encoder.output_slices
    scores = (
        frame[["size", "mass"]].clip(encoder.clip_lower, encoder.clip_upper) - encoder.centre
    ) / encoder.scale
    missing = frame[["mass"]].isna()
    assert_allclose(outputs[:, slices.numeric], scores.fillna(0))
    assert_array_equal(outputs[:, slices.tails] != 0, frame[["size"]] == 1e3)
    assert_allclose(outputs[:, slices.missing], missing - missing.mean())
    groups = zip((0, 4), slices.categories, encoder.category_frequencies, strict=True)
    for index, columns, frequencies in groups:
        one_hot = pd.get_dummies(frame.iloc[:, index])[list(schema.columns[index].levels)]
        assert_allclose(frequencies, one_hot.mean())
        assert_allclose(outputs[:, columns], one_hot - one_hot.mean())
    assert outputs[:, slices.target_means].shape == (ROW_COUNT, 0)


def test_get_feature_names_follows_output_order(frame):
    encoder, schema, outputs = fit_encoder(frame)
    names = encoder.get_feature_names(schema)
    assert names[:4] == ["x2", "x3", "x2_tail", "x3_missing"]
    assert sorted(names[4:]) == ["x0=blue", "x0=red", "x4=a", "x4=b", "x4=c"]
    for name, values in zip(names[4:], outputs.T[4:], strict=True):
        index, category = name.removeprefix("x").split("=")
        assert_array_equal(values > 0, frame.iloc[:, int(index)] == category)


def test_get_feature_names_covers_dates_and_target_means(frame):
    frame["date"] = pd.date_range("2024-01-01", periods=ROW_COUNT, freq="7h")
    frame["city"] = [f"city {index % 25}" for index in range(ROW_COUNT)]
    encoder, schema, outputs = fit_encoder(frame, UlmusRegressor())
    names = encoder.get_feature_names(schema)
    assert len(set(names)) == len(names) == outputs.shape[1]
    assert names[2:9] == ["x5", *(f"x5_part{index}" for index in range(1, 7))]
    assert names[encoder.output_slices.target_means] == ["x6_target0", "x6_target1"]


def test_get_feature_names_names_placeholder_column():
    encoder, schema, outputs = fit_encoder(np.ones((ROW_COUNT, 2)))
    assert encoder.get_feature_names(schema) == ["constant"]
    assert outputs.shape[1] == 1
