"""Work that the browser asks for, on a thread of its own, so that the kernel still hears newer settings and Stop."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from IPython import get_ipython

from workbench.display import Watcher, stopping_on

# Work that ends sooner holds the kernel, and so takes its turn among cells and clicks.
PATIENCE_S = 0.5

Change = Callable[[threading.Event], None]
"""Gets an event, which is set once a newer setting has made its answer pointless."""


class Worker:
    """Makes a widget's changes one after another. `on_idle` is called whenever none is left."""

    def __init__(self, watcher: Watcher, on_idle: Callable[[], None]) -> None:
        self._watcher, self._on_idle = watcher, on_idle
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._turn = threading.Lock()
        self._working_in: int | None = None
        self._waiting: list[tuple[threading.Event, threading.Event]] = []

    @property
    def is_inside(self) -> bool:
        """Whether the caller is part of a change, as a control that a change sets is."""
        return self._working_in == threading.get_ident()

    def make(self, change: Change, *, replaces: bool) -> None:
        """A change from Python is done when this returns. One from the browser may go on."""
        for _, outdated in list(self._waiting) if replaces else ():
            outdated.set()
        events = threading.Event(), threading.Event()
        self._waiting.append(events)
        if is_from_browser():
            wait([self._thread.submit(self._make, change, events, self._watcher)], PATIENCE_S)
        else:
            self._make(change, events, None)

    def stop(self) -> None:
        for stopped, _ in list(self._waiting):
            stopped.set()

    def _make(self, change: Change, events: tuple[threading.Event, threading.Event], watcher: Watcher | None) -> None:
        stopped, outdated = events
        try:
            with self._turn, stopping_on(stopped, watcher):
                self._working_in = threading.get_ident()
                try:
                    if watcher:
                        watcher("Working", 0.0)
                    change(outdated)
                finally:
                    self._working_in = None
        finally:
            self._waiting.remove(events)
            if not self._waiting:
                self._on_idle()


def is_from_browser() -> bool:
    kernel = getattr(get_ipython(), "kernel", None)
    return kernel is not None and kernel.get_parent().get("header", {}).get("msg_type") == "comm_msg"
