"""Report the progress of long computations to a listener, such as a progress bar."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

type Listener = Callable[[str, int, int], None]

DISPLAY_DELAY_SECONDS = 0.3  # a shorter computation displays no bar

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def report_progress(label: str, completed: int, total: int) -> None:
    """Tell the current listener, if any, that `completed` of `total` items are done."""
    if listener := _listener.get():
        listener(label, completed, total)


@contextmanager
def watch_progress(listener: Listener) -> Iterator[None]:
    """Call `listener(label, completed, total)` for each report inside this context."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def suppress_progress() -> AbstractContextManager[None]:
    """Discard the reports inside this context, so that many batches can use a single bar."""
    return watch_progress(lambda *_: None)


@contextmanager
def show_progress_bar(title: str) -> Iterator[None]:
    """Display a transient bar if stderr is a terminal, unless a listener is already set."""
    if _listener.get() is not None:
        yield
        return
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(title)
    display_time = time.monotonic() + DISPLAY_DELAY_SECONDS

    def update_bar(label: str, completed: int, total: int) -> None:
        bar.update(task, description=f"{title}: {label}", completed=completed, total=total)
        if time.monotonic() >= display_time and sys.stderr.isatty():
            bar.start()

    try:
        with watch_progress(update_bar):
            yield
    finally:
        if bar.live.is_started:
            bar.stop()
