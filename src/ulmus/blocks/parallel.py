"""Map a function over blocks of rows on a thread pool.

BLAS parallelises matrix products, but the elementwise steps between them use one core. So each
thread processes whole blocks instead, with BLAS limited to one thread.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import cache, wraps
from typing import Any, cast
from weakref import WeakKeyDictionary

from threadpoolctl import ThreadpoolController

from ulmus.blocks.progress import report_progress

_DEFAULT_BLOCK_CELLS = 2**22
_DEVICE_BLOCK_CELLS = 2**26
_MAX_CONCURRENT_BYTES = 2**30

_blas_lock = threading.RLock()  # guards reading and changing the BLAS limit
_thread_state = threading.local()
_is_worker = ContextVar("is_worker", default=False)  # a nested map starts no further threads
# Kept outside the estimators, which must remain copyable and picklable.
_estimator_locks: WeakKeyDictionary[Any, threading.RLock] = WeakKeyDictionary()


def get_block_rows(width: int, cells: int = _DEFAULT_BLOCK_CELLS) -> int:
    """Return the row count of a block of about `cells` values. It is the same on every machine."""
    return min(max(cells // max(width, 1), 64), 8192)


def get_device_block_rows(width: int) -> int:
    """Like `get_block_rows`, but larger, to amortise the overhead of each call to a GPU."""
    return min(max(_DEVICE_BLOCK_CELLS // 2 ** (width - 1).bit_length(), 1024), 2**15)


def map_blocks[T](
    function: Callable[[slice], T],
    n_rows: int,
    block_rows: int,
    label: str | None = None,
    block_bytes: int = 2**25,
) -> Generator[T]:
    """Yield `function(rows)` for consecutive slices of range(n_rows), in order.

    It uses as many threads as BLAS is allowed, so `threadpoolctl` and OMP_NUM_THREADS apply, and
    fewer if blocks of `block_bytes` each would exceed 1 GiB. Progress is reported under `label`,
    if given. BLAS is limited to one thread until the generator is exhausted or closed.
    """
    blocks = [slice(i, min(i + block_rows, n_rows)) for i in range(0, n_rows, block_rows)]
    n_threads = min(len(blocks), _MAX_CONCURRENT_BYTES // max(block_bytes, 1))
    if n_threads > 1:
        n_threads = min(n_threads, _count_available_threads())
    # Without `closing`, a stored traceback would keep the generator, and the BLAS limit, alive.
    with closing(_iter_results(function, blocks, n_threads)) as results:
        for n_completed, result in enumerate(results, 1):
            if label:
                report_progress(label, min(n_completed * block_rows, n_rows), n_rows)
            yield result


def map_parallel[S, T](
    function: Callable[[S], T], items: Sequence[S], label: str | None = None
) -> list[T]:
    """Return `function(item)` for each item, computed on the threads of `map_blocks`."""
    return list(map_blocks(lambda block: function(items[block.start]), len(items), 1, label))


def _iter_results[T](
    function: Callable[[slice], T], blocks: list[slice], n_threads: int
) -> Generator[T]:
    if n_threads <= 1:
        yield from map(function, blocks)
        return
    with limit_blas_threads(), ThreadPoolExecutor(n_threads) as pool:
        pending: deque[Future[T]] = deque()
        for block in blocks:
            # The context holds `np.errstate`, which a new thread would not inherit.
            pending.append(pool.submit(copy_context().run, _run_in_worker, function, block))
            if len(pending) > n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _run_in_worker[T](function: Callable[[slice], T], block: slice) -> T:
    _is_worker.set(True)
    with limit_blas_threads():  # the limits of MKL and of OpenMP builds are per thread
        return function(block)


@dataclass
class _BlasLimit:
    """One thread's open contexts of `limit_blas_threads`, which generators close in any order."""

    reference_count: int = 0
    stack: ExitStack = field(default_factory=ExitStack)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread within the context.

    threadpoolctl ignores a change from any thread but the one that set the current limit. So only
    the thread that lowers the limit restores it, and the others record nothing.
    """
    state = vars(_thread_state).setdefault("limit", _BlasLimit())
    with _blas_lock:
        state.reference_count += 1
        if max(_get_thread_limits("blas"), default=1) > 1:
            state.stack.enter_context(_get_controller("blas").limit(limits=1))
    try:
        yield
    finally:
        with _blas_lock:
            state.reference_count -= 1
            if not state.reference_count:
                state.stack.close()


def serialise_calls[Method: Callable[..., Any]](method: Method) -> Method:
    """Decorate a method that replaces an estimator's model, so that one thread runs at a time."""

    @wraps(method)
    def call_with_lock(estimator: Any, *args: Any, **kwargs: Any) -> Any:
        with _estimator_locks.setdefault(estimator, threading.RLock()):
            return method(estimator, *args, **kwargs)

    return cast(Method, call_with_lock)


@cache
def _get_controller(user_api: str) -> Any:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)

    return ThreadpoolController().select(user_api=user_api)


def _get_thread_limits(user_api: str) -> list[int]:
    return [library.num_threads for library in _get_controller(user_api).lib_controllers]


def _count_available_threads() -> int:
    """Return BLAS's limit or, if threadpoolctl finds no BLAS (as on macOS), OpenMP's."""
    if _is_worker.get():
        return 1
    limits = _get_thread_limits("blas") or _get_thread_limits("openmp")
    return min(limits, default=os.cpu_count() or 1)
