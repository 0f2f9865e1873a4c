import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the limits are set)
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import ThreadpoolController

from ulmus.blocks import get_block_rows, limit_blas_threads, map_blocks, watch_progress

BLAS = ThreadpoolController().select(user_api="blas")
TIMEOUT_SECONDS = 30


def get_blas_threads(_=None):
    return {library.num_threads for library in BLAS.lib_controllers}


def raise_key_error(*_):
    raise KeyError("injected")


@pytest.fixture
def two_threads():
    with BLAS.limit(limits=2):
        if get_blas_threads() != {2}:
            pytest.skip("This BLAS has no thread control.")
        yield


@pytest.fixture(params=[1, 2], ids=["serial", "threaded"])
def blas_thread_limit(request):
    with BLAS.limit(limits=request.param):
        yield


@given(st.integers(0, 60), st.integers(1, 70))
def test_map_blocks_covers_rows_once_in_order(n_rows, block_rows):
    blocks = list(map_blocks(lambda rows: range(rows.start, rows.stop), n_rows, block_rows))
    assert [row for block in blocks for row in block] == list(range(n_rows))
    assert all(len(block) == block_rows for block in blocks[:-1])
    assert all(0 < len(block) <= block_rows for block in blocks)


def test_map_blocks_preserves_order_when_later_block_finishes_first(two_threads):
    third_started = threading.Event()

    def process_block(rows):
        if rows.start == 0:
            assert third_started.wait(TIMEOUT_SECONDS)
        if rows.start == 2:
            third_started.set()
        return rows.start

    assert list(map_blocks(process_block, 5, 1)) == [0, 1, 2, 3, 4]


def test_map_blocks_bounds_pending_blocks(blas_thread_limit):
    started = []
    results = map_blocks(started.append, 100, 1)
    next(results)
    results.close()
    assert 1 <= len(started) <= 3


def test_map_blocks_raises_in_order_and_stops(blas_thread_limit):
    started, results = [], []

    def process_block(rows):
        started.append(rows)
        return raise_key_error() if rows.start == 3 else rows.start

    with pytest.raises(KeyError, match="injected"):
        results.extend(map_blocks(process_block, 100, 1))
    assert results == [0, 1, 2]
    assert len(started) <= 6


def test_map_blocks_propagates_errstate(blas_thread_limit):
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        list(map_blocks(lambda _: np.exp(1000.0), 4, 1))


@pytest.mark.parametrize(
    ("threads", "n_rows", "block_bytes"),
    [(1, 4, 1), (2, 1, 1), (2, 4, 2**30)],
    ids=["one BLAS thread", "one block", "huge blocks"],
)
def test_map_blocks_runs_on_calling_thread(threads, n_rows, block_bytes):
    with BLAS.limit(limits=threads):
        thread_ids = set(
            map_blocks(lambda _: threading.get_ident(), n_rows, 1, block_bytes=block_bytes)
        )
    assert thread_ids == {threading.get_ident()}


def test_map_blocks_limits_and_restores_blas_threads(two_threads):
    assert list(map_blocks(get_blas_threads, 4, 1)) == [{1}] * 4
    assert get_blas_threads() == {2}


def test_map_blocks_restores_blas_threads_after_break(two_threads):
    for _ in map_blocks(get_blas_threads, 10, 1):
        break
    assert get_blas_threads() == {2}


@pytest.mark.parametrize(
    ("function", "listener"), [(raise_key_error, print), (get_blas_threads, raise_key_error)]
)
def test_map_blocks_restores_blas_threads_while_traceback_is_referenced(
    function, listener, two_threads
):
    with pytest.raises(KeyError) as exception_info, watch_progress(listener):
        list(map_blocks(function, 10, 1, label="Fitting"))
    # A notebook also keeps a reference to the last traceback.
    assert get_blas_threads() == {2}, exception_info


def test_limit_blas_threads_is_reference_counted(two_threads):
    first, second = limit_blas_threads(), limit_blas_threads()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    threads_after_first_exit = get_blas_threads()
    second.__exit__(None, None, None)
    assert (threads_after_first_exit, get_blas_threads()) == ({1}, {2})


def test_map_blocks_reports_labelled_progress_to_listener(blas_thread_limit):
    reports = []
    with watch_progress(lambda *report: reports.append(report)):
        list(map_blocks(str, 10, 4, label="Fitting"))
        list(map_blocks(str, 10, 4))
    list(map_blocks(str, 10, 4, label="Unwatched"))
    assert reports == [("Fitting", 4, 10), ("Fitting", 8, 10), ("Fitting", 10, 10)]


@pytest.mark.parametrize(("width", "rows"), [(0, 8192), (1, 8192), (1024, 1024), (10**7, 64)])
def test_get_block_rows_scales_with_width_within_bounds(width, rows):
    assert get_block_rows(width, cells=2**20) == rows


def test_overlapping_limits_in_two_threads_restore_blas_threads(two_threads):
    """The first thread to set the limit leaves first, and is still alive when the second leaves."""
    expected = threadpoolctl.threadpool_info()
    limits = [limit_blas_threads(), limit_blas_threads()]
    threadpoolctl.OpenBLASController.clear_controlling_thread(force=True)
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(limits[0].__enter__).result()
        second.submit(limits[1].__enter__).result()
        first.submit(limits[0].__exit__, None, None, None).result()
        second.submit(limits[1].__exit__, None, None, None).result()
    assert threadpoolctl.threadpool_info() == expected


def test_map_blocks_uses_threads_without_detected_blas(monkeypatch):
    monkeypatch.setattr("ulmus.blocks.parallel._get_thread_limits", lambda user_api: [])
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    barrier = threading.Barrier(2, timeout=10)

    def get_nested_thread_ids(block):
        barrier.wait()
        return set(map_blocks(lambda _: threading.get_ident(), 4, 1))

    first, second = map_blocks(get_nested_thread_ids, 2, 1)
    assert len(first) == len(second) == 1
    assert first != second
