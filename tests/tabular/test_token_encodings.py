"""Free text, numeric codes and pairs of categories in the self-tuning models."""

import copy
import uuid

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import Ridge

from tests.tabular.assertions import assert_input_error, assert_round_trip
from tests.tabular.factories import assert_same_predictions
from ulmus import UlmusClassifier, UlmusRegressor
from ulmus.store import has_same_encoding
from ulmus.tabular import Stream, ngram_fitting, streaming
from ulmus.tabular.encoder import assign_folds
from ulmus.tabular.text_values import hash_ngrams
from ulmus.tabular.token_encodings import weight_ngrams

LETTERS = list("abcdefghijklmnopqrstuvwxyz")


def draw_words(rng, count):
    return ["".join(letters) for letters in rng.choice(LETTERS, (count, 7))]


def make_listings(n, seed=0):
    """Return free text, a postcode and a number, all of which affect the target."""
    fixed = np.random.default_rng(99)
    words, postcodes = draw_words(fixed, 100), fixed.choice(90_000, 60, replace=False)
    rng = np.random.default_rng(seed)
    is_luxury, district, area = rng.random(n) < 0.4, rng.integers(60, size=n), rng.normal(size=n)
    text = [" ".join([*rng.choice(words, 4), "luxury" if k else "basic"]) for k in is_luxury]
    X = pd.DataFrame({"text": text, "postcode": postcodes[district], "area": area})
    return X, 3 * is_luxury + fixed.normal(size=60)[district] + area + 0.1 * rng.normal(size=n)


def build_dataset(X, y, weight=None):
    return UlmusRegressor()._build_dataset(X, y, weight)


def list_encoded_columns(data):
    names = [data.schema.columns[j].name for j in data.schema.source_columns]
    return [{names[j] for j in encoding.columns} for encoding in data.encoder.token_encodings]


@pytest.fixture(scope="module")
def fitted():
    X, y = make_listings(700)
    X.loc[:1, "text"] += " xylophone"
    X.loc[:1, "postcode"] = 54_321
    return UlmusRegressor(effort=1).fit(X, y), X, y


def test_regressor_uses_free_text_and_postcodes(fitted, tmp_path):
    model = fitted[0]
    X, y = make_listings(300, seed=1)
    assert model.score(X, y) > 0.95
    assert model.feature_importances_.min() > 0.05
    assert model.predict(X[:1]) == pytest.approx(model.predict(X)[0])
    assert_round_trip(model, X, tmp_path)


def test_regressor_predicts_unknown_text_and_codes_near_the_mean(fitted):
    model, _, y = fitted
    X = pd.DataFrame({"text": [None, "", "?!"], "postcode": [np.nan, 45_001, 45_002], "area": 0.0})
    assert np.abs(model.predict(X) - y.mean()).max() < y.std()
    assert model.predict(X[:0]).shape == (0,)


def test_classifier_uses_unspaced_text_as_its_only_column():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=400)
    noise = ["".join(map(chr, rng.integers(0x4E00, 0x4E80, 8))) for _ in y]
    X = pd.DataFrame({"text": np.char.add(noise, np.array(["美味", "一般", "难吃"])[y])})
    assert UlmusClassifier(effort=1).fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.95


def test_regressor_reads_unseen_spellings_of_a_category():
    rng = np.random.default_rng(0)
    titles = np.array([f"{word.title()} Officer" for word in draw_words(rng, 30)])
    codes = rng.integers(30, size=300)
    model = UlmusRegressor(effort=1).fit(pd.DataFrame({"title": titles[codes]}), codes % 7)
    misspelt = pd.DataFrame({"title": [title[1:].upper() for title in titles]})
    assert model.predict(misspelt) == pytest.approx(model.predict(pd.DataFrame({"title": titles})))


@pytest.mark.parametrize("seed", range(3))
def test_dataset_ignores_ids_and_noise_text_with_a_sorted_target(seed):
    rng = np.random.default_rng(seed)
    n, words = 600, draw_words(rng, 200)
    X = pd.DataFrame(
        {
            "order": [f"ORD-{i // 50:02}-{i:05}" for i in range(n)],
            "name": [f"customer number {i}" for i in range(n)],
            "token": [str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(n)],
            "noise": [" ".join(rng.choice(words, 10)) for _ in range(n)],
        }
    )
    assert all(column.ignored for column in build_dataset(X, np.sort(rng.random(n))).schema.columns)


@pytest.mark.parametrize("noise", [0, 0.3])
@pytest.mark.parametrize("effect", [np.sqrt, np.square, lambda x: np.sin(x / 8), lambda x: x > 40])
def test_dataset_does_not_encode_an_ordinary_integer(effect, noise):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"count": rng.geometric(0.02, 3000), "other": rng.integers(300, size=3000)})
    y = effect(X["count"]).astype(float)
    y += noise * y.std() * X["count"] / 50 * rng.normal(size=3000)
    assert not build_dataset(X, y).encoder.token_encodings


@pytest.mark.parametrize("interaction", [0, 1])
def test_dataset_encodes_a_pair_only_if_it_interacts(interaction):
    rng = np.random.default_rng(0)
    shop, item, other = rng.integers(30, size=(3, 6000))
    item = (item // 2 + shop) % 30  # correlated, so that one main effect can mimic the other
    X = pd.DataFrame({"shop": shop, "item": item, "other": other}).astype(str)
    y = rng.normal(size=30)[shop] + rng.normal(size=30)[item] + 0.5 * rng.normal(size=6000)
    y += interaction * rng.normal(size=(30, 30))[shop, item]
    assert list_encoded_columns(build_dataset(X, y)) == [{"shop", "item"}] * interaction


def test_dataset_cross_fits_the_inputs_of_training_rows():
    X, y = make_listings(700)
    data = build_dataset(X, y)
    assert list_encoded_columns(data) == [{"text"}, {"postcode"}]
    rows = np.flatnonzero(assign_folds(data.table, slice(None)) == 0)
    y[rows] = np.random.default_rng(0).permutation(y[rows])
    changed = build_dataset(X, y)
    for outputs in data.encoder.output_slices.tokens:
        before, after = (
            each.encoder(each.table, rows, is_training=True)[:, outputs.start]
            for each in (data, changed)
        )
        assert np.corrcoef(before, after)[0, 1] > 0.99
    # The changed targets are noise, which the out-of-fold inputs must not predict.
    inputs = changed.encoder(changed.table, rows, is_training=True)
    assert (
        abs(np.corrcoef(inputs[:, data.encoder.output_slices.tokens[0].start], y[rows])[0, 1]) < 0.3
    )


def test_dataset_treats_weights_as_shuffled_duplicates():
    X, y = make_listings(500)
    rng = np.random.default_rng(0)
    weight = rng.integers(3, size=500)
    rows = rng.permutation(np.repeat(np.arange(500), weight))
    weighted, repeated = build_dataset(X, y, weight), build_dataset(X.iloc[rows], y[rows])
    assert weighted.encoder.token_encodings
    assert has_same_encoding(weighted.encoder.token_encodings, repeated.encoder.token_encodings)


def test_weight_ngrams_matches_scikit_learn():
    counts = sparse.csr_array(np.random.default_rng(0).poisson(0.3, (40, 9)).astype(np.float32))
    expected = TfidfTransformer(sublinear_tf=True).fit(counts)
    actual = weight_ngrams(counts, expected.idf_)
    np.testing.assert_allclose(actual.toarray(), expected.transform(counts).toarray(), atol=1e-6)


def test_solve_ridge_matches_scikit_learn(monkeypatch):
    monkeypatch.setattr(ngram_fitting, "_TOLERANCE", 1e-6)
    rng = np.random.default_rng(0)
    vectors = sparse.random_array((30, 12), density=0.3, rng=rng, dtype=np.float32).tocsr()
    codes, targets, counts = np.arange(90) % 30, rng.normal(size=(90, 2)), rng.uniform(1, 3, 90)
    masks, alphas = rng.random((2, 90)) < 0.7, np.array([0.5, 4])
    coef = ngram_fitting._RidgeProblem(vectors, codes, targets, counts).solve_ridge(masks, alphas)
    for actual, mask, alpha in zip(coef, masks, alphas, strict=True):
        ridge = Ridge(alpha, fit_intercept=False)
        ridge.fit(vectors.toarray()[codes], targets, counts * mask)
        np.testing.assert_allclose(actual, ridge.coef_.T, atol=1e-4)


def test_forget_undoes_partial_fit_and_merge_equals_it(fitted):
    model, X, _ = fitted
    new = make_listings(100, seed=2)
    added = copy.deepcopy(model).partial_fit(*new)
    merged = copy.deepcopy(model).merge(model.empty_copy().partial_fit(*new))
    assert_same_predictions(added, merged, X, 1e-6)
    assert_same_predictions(added.forget(*new), model, X, 1e-6)


def test_forget_erases_a_token_with_its_last_row_and_merge_restores_it(fitted):
    model, X, y = fitted
    word_key = hash_ngrams(np.array(["xylophone"], object))[0][0]

    def find_tokens(estimator):
        text, postcode = estimator.model_.encoder.token_encodings
        return word_key in text.keys, 54_321 - postcode.starts[0] in postcode.keys

    forgotten = copy.deepcopy(model).forget(X[:1], y[:1])
    assert find_tokens(forgotten) == (True, True)
    forgotten.forget(X[1:2], y[1:2])
    assert find_tokens(forgotten) == (False, False)
    for encoding in forgotten.model_.encoder.token_encodings:
        assert not encoding.values[:, encoding.keys < 0].any()
    refitted = forgotten.empty_copy().partial_fit(X[2:], y[2:])
    assert_same_predictions(forgotten, refitted, X, 1e-6)

    assert find_tokens(model.empty_copy().merge(forgotten)) == (False, False)
    forgotten.merge(model.empty_copy().partial_fit(X[:2], y[:2]))
    assert has_same_encoding(forgotten.model_.encoder, model.model_.encoder)


def test_stream_fits_text_on_a_sample_and_adds_all_rows(monkeypatch):
    monkeypatch.setattr(streaming, "MAX_SAMPLE_ROWS", 500)
    batches = [make_listings(400, seed) for seed in range(3)]
    batches = [(X, y + 10) for X, y in batches]
    model = UlmusRegressor(effort=1).fit(Stream(lambda: iter(batches)))
    X, y = make_listings(300, seed=9)
    assert model.diagnostics_.total_weight == 1200
    assert model.score(X, y + 10) > 0.93


@pytest.mark.parametrize(
    ("categorical", "as_array"),
    [(["b"], False), ("b", False), ([-1], False), (np.array([1]), True)],
)
def test_categorical_reads_numbers_as_categories(categorical, as_array):
    X = pd.DataFrame({"a": np.linspace(0, 1, 60), "b": np.tile([7, 3, np.nan], 20)})
    y = X["b"].fillna(5)
    X = X.to_numpy() if as_array else X
    model = UlmusRegressor(effort=1, categorical=categorical).fit(X, y)
    assert [column.levels for column in model.columns_] == [(), ("", "3", "7")]
    assert model.score(X, y) > 0.99


@pytest.mark.parametrize("column", ["c", 2, -3, True, 0.5, None])
def test_categorical_rejects_an_unknown_column(column):
    X = pd.DataFrame({"a": [1, 2, 3], "b": [1, 1, 2]})
    with assert_input_error("unknown_categorical_column", column=column):
        UlmusRegressor(categorical=[column]).fit(X, [1, 2, 3])
