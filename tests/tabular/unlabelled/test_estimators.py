import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.tabular.assertions import assert_input_error
from ulmus import (
    CAWI,
    ELMAutoencoder,
    ELMClustering,
    RandomFeatures,
    RandomPriorNovelty,
    RVFLRegressor,
    load,
)

MODELS = [
    RandomFeatures(8),
    ELMAutoencoder(2, n_rounds=2),
    ELMClustering(2, n_hidden=8),
    RandomPriorNovelty(32, n_priors=4),
]
parametrize_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)


def compute_outputs(model, X):
    method = next(name for name in ("transform", "novelty", "predict") if hasattr(model, name))
    return getattr(model, method)(X)


def make_customer_table(n, rng):
    age = rng.normal(40, 10, n)
    return pd.DataFrame(
        {
            "id": np.arange(n),
            "age": age,
            "income": np.where(np.arange(n) % 9, 1000 * age + rng.normal(0, 2000, n), np.nan),
            "plan": rng.choice(["basic", "plus", "max"], n),
            "joined": pd.Timestamp("2024-01-01", tz="Europe/Paris")
            + pd.to_timedelta(rng.integers(300, size=n), "D"),
            "year": 2024,
            "shop": "north",
        }
    )


def sample_circle(n, rng, radius=1.0):
    angle = rng.uniform(0, 2 * np.pi, n)
    return radius * np.column_stack([np.cos(angle), np.sin(angle)]) + rng.normal(0, 0.02, (n, 2))


@parametrize_with_checks(MODELS)
def test_estimator_passes_sklearn_check(estimator, check):
    check(estimator)


@parametrize_model
def test_save_and_load_preserve_outputs(model, rng, tmp_path):
    X = make_customer_table(60, rng)
    model = clone(model).fit(X)
    model.save(tmp_path / "model.ulmus")
    loaded = load(tmp_path / "model.ulmus")
    assert loaded.get_params() == model.get_params()
    assert_allclose(
        compute_outputs(loaded, X[X.columns[::-1]]), compute_outputs(model, X), atol=1e-12
    )
    if hasattr(model, "inverse_transform"):
        embedding = model.transform(X)
        pd.testing.assert_frame_equal(
            loaded.inverse_transform(embedding), model.inverse_transform(embedding)
        )


@parametrize_model
def test_sample_weight_equals_shuffled_repeated_rows(model, rng):
    X = make_customer_table(50, rng).drop(columns="id")
    weight = rng.integers(3, size=50)
    repeated = X.iloc[rng.permutation(np.repeat(np.arange(50), weight))]
    weighted = clone(model).fit(pl.from_pandas(X), sample_weight=weight)
    assert_allclose(
        compute_outputs(clone(model).fit(repeated), X), compute_outputs(weighted, X), atol=1e-8
    )


@parametrize_model
def test_outputs_are_independent_of_batch_size(model, rng):
    X = rng.normal(size=(9000, 2))
    model = clone(model).fit(X[:50])
    assert_allclose(compute_outputs(model, X)[8000:], compute_outputs(model, X[8000:]), atol=1e-12)


@pytest.mark.parametrize(
    "params", [{"weights": "normal"}, {"weights": CAWI("t"), "activation": "fourier"}]
)
def test_random_features_with_ridge_match_rvfl(params, rng):
    X = make_customer_table(80, rng)
    features = RandomFeatures(20, direct_links=True, **params)
    pipeline = make_pipeline(features, Ridge(0.5)).fit(X.drop(columns="id"), X["age"] ** 2)
    rvfl = RVFLRegressor(20, alpha=0.5, **params).fit(X.drop(columns="id"), X["age"] ** 2)
    assert_allclose(pipeline.predict(X), rvfl.predict(X), rtol=1e-7)


def test_set_output_returns_pandas_frame(rng):
    X = make_customer_table(30, rng).set_axis(range(100, 130))
    embedding = ELMAutoencoder(2).set_output(transform="pandas").fit_transform(X)
    assert list(embedding) == ["elmautoencoder0", "elmautoencoder1"]
    assert_array_equal(embedding.index, X.index)


def test_autoencoder_weights_are_transposed_ridge_decoder(rng):
    X = rng.uniform(size=(200, 5)) @ rng.uniform(size=(5, 5))
    W = rng.normal(size=(5, 3))
    standardised = (X - X.mean(axis=0)) / X.std(axis=0)
    model = ELMAutoencoder(activation="identity", weights=W, n_rounds=1).fit(X)
    hidden = standardised @ W * 0.5 / np.sqrt(np.mean((standardised @ W) ** 2))
    expected = standardised @ Ridge(0.2).fit(hidden, standardised).coef_
    assert_allclose(model.transform(X), expected * 0.5 / np.sqrt(np.mean(expected**2)), atol=1e-8)


def test_autoencoder_reconstructs_curved_manifold_better_than_pca(rng):
    u, v = rng.uniform(-1, 1, (2, 600))
    X = np.column_stack([u, v, u + v, u - v, 2 * u + v, u * v, np.full(600, 7.0)])
    models = ELMAutoencoder(2).fit(X[:400]), PCA(2).fit(X[:400])
    errors, pca_errors = (m.inverse_transform(m.transform(X[400:])) - X[400:] for m in models)
    assert np.abs(errors).mean() < np.abs(pca_errors).mean() / 4
    assert not errors[:, -1].any()


def test_wide_autoencoder_reconstructs_table(rng):
    X = make_customer_table(300, rng)
    X.loc[5, "age"] = 1e6
    model = ELMAutoencoder(24).fit(X)
    decoded = model.inverse_transform(model.transform(X))
    assert list(decoded) == list(X) and decoded["id"].isna().all()
    for name in ("plan", "year", "shop"):
        assert list(decoded[name]) == list(X[name])
    assert_allclose(decoded[["age", "income"]], X[["age", "income"]], rtol=0.1)
    assert (decoded["joined"] - X["joined"]).abs().median() < pd.Timedelta(days=1)


def test_autoencoder_sparsity_sets_weights_to_zero(rng):
    X = np.repeat(rng.normal(size=(200, 4)), 3, axis=1) + rng.normal(0, 0.2, (200, 12))
    dense, sparse = (ELMAutoencoder(4, sparsity=s).fit(X) for s in (0, 0.1))
    assert np.mean(dense.components_ == 0) == 0
    assert np.mean(sparse.components_ == 0) > 0.4
    assert np.std(sparse.inverse_transform(sparse.transform(X)) - X) < 0.3


def test_clustering_is_scale_invariant_and_sorted_by_size():
    X, true_labels = make_blobs([30, 90, 60], 4, random_state=1)
    X *= [1, 1e6, 1e-3, 1]
    model = ELMClustering(3).fit(X)
    assert adjusted_rand_score(true_labels, model.labels_) == 1
    assert list(np.bincount(model.labels_)) == [90, 60, 30]
    assert_array_equal(model.predict(X[::-1]), model.labels_[::-1])


def test_novelty_increases_with_distance_inside_and_outside_circle(rng):
    model = RandomPriorNovelty(128).fit(sample_circle(400, rng))
    inwards, outwards = (
        [model.novelty(sample_circle(50, rng, radius)).mean() for radius in radii]
        for radii in ([1, 0.7, 0.2], [1, 1.3, 3, 100, 1e4])
    )
    assert (np.diff(inwards) > 0).all() and (np.diff(outwards) > 0).all()
    assert (model.predict(sample_circle(50, rng, 0.2)) == -1).all()


@pytest.mark.parametrize(("shape", "level"), [((1000, 3), 80), ((300, 30), 95)])
def test_novelty_level_is_percentage_of_inliers(shape, level, rng):
    model = RandomPriorNovelty(320, level=level).fit(rng.normal(size=shape))
    is_inlier = model.predict(rng.normal(size=(2000, shape[1]))) == 1
    assert 100 * is_inlier.mean() == pytest.approx(level, abs=3.5)


def test_novelty_matches_leave_one_out_refits(rng):
    X = rng.uniform(size=(25, 2))
    X_test = rng.uniform(size=(5, 2))
    model = RandomPriorNovelty(10, n_priors=3, level=60).fit(X)
    train, test = ((rows - X.mean(axis=0)) / X.std(axis=0) for rows in (X, X_test))
    features = model.model_.features
    priors = model.model_.priors

    def compute_squared_errors(train_rows, rows):
        ridge = Ridge(1.0).fit(features(train_rows), priors(train_rows))
        return np.square(ridge.predict(features(rows)) - priors(rows)).sum(axis=1)

    loo_errors = sorted(
        compute_squared_errors(np.delete(train, i, 0), train[[i]])[0] for i in range(25)
    )
    threshold = loo_errors[15]  # the 16th smallest: ceil(0.6 * (25 + 1)) = 16
    assert_allclose(model.novelty(X_test), compute_squared_errors(train, test) / threshold)


@pytest.mark.parametrize("change", [{"n0": 1e3}, {"n0": -1e308}, {"n0": None}, {"plan": "gold"}])
def test_novelty_detects_anomalies_removed_by_encoder(change, rng):
    X = pd.DataFrame(rng.normal(size=(200, 60))).add_prefix("n").assign(plan=["a", "b"] * 100)
    model = RandomPriorNovelty(64).fit(X)
    row = X[:1].copy()
    row.iloc[:, :60] *= 0.5
    assert model.predict(row) == 1
    assert model.predict(row.assign(**change)) == -1


@pytest.mark.parametrize(
    ("model", "code", "values"),
    [
        (RandomFeatures(weights="auto"), "weights_need_targets", {"weights": "auto"}),
        (RandomFeatures(weights="aligned"), "weights_need_targets", {"weights": "aligned"}),
        (RandomFeatures(10**12), "insufficient_memory", {"remedy": "Reduce n_hidden."}),
        (ELMAutoencoder(activation="fuzzy"), "invalid_parameter", {"parameter": "activation"}),
        (ELMAutoencoder(sparsity=100), "sparsity_too_large", {"sparsity": 100}),
        (ELMClustering(21), "too_many_clusters", {"n_clusters": 21, "n_rows": 20}),
        (RandomPriorNovelty(level=0.95), "invalid_parameter", {"parameter": "level"}),
        (RandomPriorNovelty(alpha=0), "invalid_parameter", {"parameter": "alpha"}),
    ],
)
def test_fit_rejects_invalid_parameter(model, code, values, rng):
    with assert_input_error(code, **values):
        model.fit(rng.normal(size=(20, 3)))
    assert not hasattr(model, "model_")


def test_inverse_transform_rejects_wrong_width(rng):
    model = ELMAutoencoder(2).fit(rng.normal(size=(20, 3)))
    with assert_input_error("embedding_width_mismatch", n_columns=3, expected=2):
        model.inverse_transform(np.eye(3))
