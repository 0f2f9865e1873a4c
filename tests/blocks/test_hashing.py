from itertools import permutations, product

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal

from ulmus.blocks import hash_rows, splitmix64
from ulmus.blocks.hashing import hash_texts

STRUCTURED_ROWS = {
    "counts": lambda: np.arange(50_000)[:, None],
    "lattice": lambda: list(product(range(-15, 15), repeat=3)),
    "flags": lambda: list(product([0, 1], repeat=14)),
    "signs": lambda: list(product([-1, 1], repeat=14)),
    "powers of two": lambda: list(product(2.0 ** np.arange(-12, 12), repeat=3)),
    "permutations": lambda: list(permutations(range(7))),
    "neighbouring floats": lambda: 1 + np.array(list(product(range(25), repeat=3))) * 2.0**-52,
}


def test_splitmix64_matches_published_values():
    states = np.array([0, 0x9E3779B97F4A7C15], np.uint64)
    assert splitmix64(states).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
    assert states[0] == 0


@given(arrays(np.float64, array_shapes(min_dims=2, max_dims=2)))
def test_hash_rows_hashes_each_row_independently(values):
    before = values.tobytes()
    with np.errstate(invalid="ignore"):  # signalling NaNs
        assert hash_rows(values).tolist() == [hash_rows(row[None])[0] for row in values]
    assert values.tobytes() == before


def test_hash_rows_ignores_order_and_layout_across_blocks(rng):
    values, order = rng.normal(size=(3000, 40)), rng.permutation(3000)
    assert_array_equal(hash_rows(values[order]), hash_rows(values)[order])
    assert_array_equal(hash_rows(np.asfortranarray(values)), hash_rows(values))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float32, ">f8"])
def test_hash_rows_ignores_dtype(dtype):
    assert_array_equal(hash_rows(np.eye(3).astype(dtype)), hash_rows(np.eye(3)))


def test_hash_rows_normalises_zeros_and_nans():
    values = np.array([[0.0], [-0.0], [np.nan], [-np.nan]])
    zero, negative_zero, nan, negative_nan = hash_rows(values)
    assert zero == negative_zero != nan == negative_nan


@pytest.mark.parametrize("name", STRUCTURED_ROWS)
def test_hash_rows_spreads_structured_rows_uniformly(name):
    hashes = hash_rows(np.array(STRUCTURED_ROWS[name]()))
    assert len(np.unique(hashes)) == len(hashes)
    for bucket in hashes >> np.uint64(61), hashes % np.uint64(8):
        assert np.bincount(bucket.astype(int)) / len(hashes) == pytest.approx([1 / 8] * 8, abs=0.02)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_hash_rows_accepts_empty_arrays(shape):
    hashes = hash_rows(np.empty(shape))
    assert (hashes.shape, hashes.dtype) == (shape[:1], np.uint64)


def compute_reference_fnv1a(text):
    value = 0xCBF29CE484222325
    for byte in (text or "").encode():
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return value


@given(st.lists(st.none() | st.text(), min_size=2), st.booleans())
def test_hash_texts_matches_reference(texts, is_chunked):
    array = pa.array(texts, pa.string())[1:]
    hashes = hash_texts(pa.chunked_array([array[:1], array[1:]]) if is_chunked else array)
    expected = splitmix64(np.array([*map(compute_reference_fnv1a, texts[1:])], np.uint64))
    assert hashes.tolist() == expected.tolist()


def test_hashes_match_model_file_format():
    """Release 0.1.0 computed these values. Model files store hashes, so they must not change."""
    row_hashes = hash_rows(np.array([[0, 0, 0], [1, 2, 3], [-1.5, np.nan, np.inf]]))
    assert row_hashes.tolist() == [0xE220A8397B1DCDAF, 0x11E9B8597E4C6FC2, 0xE3F3E2196AD02C3C]
    text_hashes = hash_texts(pa.array(["", "ulmus", "Zürich"]))
    assert text_hashes.tolist() == [0xC3817C016BA4FF30, 0x722FA062C6AE6353, 0x99FCE95413B7844D]
