import numpy as np
import pytest

from ulmus.messages import InputError
from ulmus.store import read_model, write_model
from ulmus.store.packing import pack_tree, unpack_array

RNG = np.random.default_rng(0)
INTEGERS = RNG.integers(-100, 100, (300, 7))
ARRAYS = {
    "grid": INTEGERS / 1024,
    "wide grid": (300 * INTEGERS + 1).astype("float32") / 8,
    "huge": INTEGERS * 2.0**1000,
    "subnormal": INTEGERS * 2.0**-1074,
    "normal": RNG.normal(size=(20, 5, 9)),
    "single precision": RNG.normal(size=900).astype("float32").astype(float),
    "half precision": RNG.normal(size=900).astype("float16"),
    "half precision grid": (INTEGERS / 64).astype("float16"),
    "not finite": np.append(np.ones(500), [np.nan, np.inf, -np.inf]),
    "zeros": np.zeros(500),
    "integers": INTEGERS,
    "largest integers": np.array([-(2**63), 2**63 - 1] * 100),
    "hashes": RNG.integers(2**64, size=300, dtype=np.uint64),
    "mask": INTEGERS > 0,
    "fortran order": np.asfortranarray(INTEGERS),
    "empty": np.empty((0, 3)),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_write_model_packs_an_array_without_loss(name, tmp_path):
    write_model(tmp_path / "file", pack=True, value=ARRAYS[name])
    np.testing.assert_array_equal(read_model(tmp_path / "file")["value"], ARRAYS[name], strict=True)


def test_write_model_packs_text_without_loss(tmp_path):
    values = tuple(f'Å "{i}"\n\ud800' for i in range(500))
    write_model(tmp_path / "packed", pack=True, value=(values, (*values, 1)))
    assert read_model(tmp_path / "packed")["value"] == (values, (*values, 1))


def test_pack_tree_stores_a_grid_in_one_byte_per_value():
    arrays = {"x": ARRAYS["grid"]}
    pack_tree({"array": "x"}, arrays)
    assert arrays["x"].nbytes < INTEGERS.size + 100


def test_unpack_array_rejects_invalid_content():
    arrays = {"x": ARRAYS["grid"]}
    _, shape, code_dtype, step = pack_tree({"array": "x"}, arrays)["layout"]
    with pytest.raises(ValueError, match="non-numeric"):
        unpack_array(arrays["x"], "<U1000000", shape, code_dtype, step)
    with pytest.raises(ValueError, match="reshape"):
        unpack_array(arrays["x"], "<f8", (10**9, 7), code_dtype, step)
    with pytest.raises(ValueError, match="frame"):
        unpack_array(arrays["x"][1:], "<f8", shape, code_dtype, step)


def test_read_model_rejects_a_corrupted_packed_file(tmp_path):
    write_model(tmp_path / "file", pack=True, value=ARRAYS["grid"])
    content = bytearray((tmp_path / "file").read_bytes())
    content[-50] ^= 1
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError) as raised:
        read_model(tmp_path / "file")
    assert raised.value.code == "invalid_model_file"
