"""How the kernel's functions are compiled, and kept on disk so that it happens once per install."""

import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, event

# Nothing in the kernel allocates, so it can do without reference counts, which would take most of its time.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_INSIDE: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

stage = numba.njit(**_INSIDE)
inlined = numba.njit(forceinline=True, **_INSIDE)


def kept_on_disk(compiled: Any) -> Any:
    """Numba's `cache=True` for a function that it compiles, but a cache that fails costs only time."""
    with suppress(RuntimeError):  # There is no folder to write in.
        compiled._cache = _ForgivingCache(compiled.py_func)
    return compiled


# The last two come from a cache of an earlier release, which names classes that are gone.
_UNREADABLE = (OSError, EOFError, pickle.UnpicklingError, AttributeError, ImportError)


class _ForgivingCache(caching.FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except _UNREADABLE:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(*_UNREADABLE):
            super().save_overload(sig, data)


def of_this_source(define: Callable[[str], Any]) -> Any:
    """Compile the entry point that `define` returns, which must close over its argument.

    Numba's cache watches only an entry point's own file, and what it closes over. So it is given a hash of the rest.
    """
    folder = Path(__file__).parent
    compiled = (path for path in sorted(folder.glob("*.py")) if path.stem not in ("callback", "driver"))
    sources = [*compiled, folder.parent / "problem.py"]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return kept_on_disk(numba.njit(define(digest), nogil=True, **_OPTIONS))


class _Notice(event.Listener):
    def __init__(self, part: str, how_often: str) -> None:
        self.part, self.how_often, self.is_shown = part, how_often, False

    def on_start(self, _: event.Event) -> None:
        if not self.is_shown:
            self.is_shown = True
            print(f"Compiling {self.part}. This takes up to half a minute, {self.how_often}.", file=sys.stderr)

    def on_end(self, _: event.Event) -> None:
        pass


@contextmanager
def saying_so(function: Any, part: str = "the flow kernel") -> Iterator[None]:
    """Explain the wait, if calling `function` has to compile it."""
    if function.overloads:
        yield
        return
    is_kept = isinstance(function._cache, _ForgivingCache)
    how_often = (
        "once per install" if is_kept else "in each process: set NUMBA_CACHE_DIR to a folder that can be written"
    )
    with event.install_listener("numba:compile", _Notice(part, how_often)):
        yield
