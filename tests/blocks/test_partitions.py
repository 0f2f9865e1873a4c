import pickle

import pytest

from ulmus.blocks import checks
from ulmus.blocks.partitions import Stream, call_on_partition
from ulmus.messages import InputError


def test_stream_sums_results_and_skips_none():
    stream = Stream(lambda: [(1, 2), (0, 5), (3, 4)])
    assert stream.map_sum(lambda x, y: x * y or None, "Summing") == 14
    assert stream.map_sum(lambda x, y: None, "Summing") is None


def test_stream_rejects_iterable():
    with pytest.raises(InputError) as raised:
        Stream([(1, 2)])
    assert raised.value.code == "stream_not_callable"


def test_call_on_partition_preserves_code_and_values():
    with pytest.raises(InputError) as raised:
        call_on_partition(checks.count, "batch 3", "horizon", 0)
    cause = raised.value.__cause__
    for error in raised.value, pickle.loads(pickle.dumps(raised.value)):
        assert error.code == "invalid_parameter"
        assert error.values == {**cause.values, "partition": "batch 3", "cause": cause.note}
        assert str(error) == f"In batch 3: {cause}"


def test_call_on_partition_prefixes_other_value_errors():
    with pytest.raises(InputError, match=r"^In batch 3: .*'\{x\}'$"):
        call_on_partition(float, "batch 3", "{x}")
