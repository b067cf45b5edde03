"""How the kernel's functions are compiled, and kept on disk so that it happens once per install."""

import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numba
from numba.core import event

# Nothing in the kernel allocates, so it can do without reference counts, which would take most of its time.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_INSIDE: dict[str, Any] = {**_OPTIONS, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

stage = numba.njit(**_INSIDE)
inlined = numba.njit(forceinline=True, **_INSIDE)
entry = numba.njit(cache=True, nogil=True, **_OPTIONS)


def of_this_source(define: Callable[[str], Any]) -> Any:
    """Compile the entry point that `define` returns, which must close over its argument.

    Numba's cache watches only an entry point's own file, and what it closes over. So it is given a hash of the rest.
    """
    folder = Path(__file__).parent
    sources = [*sorted(folder.glob("*.py")), folder.parent / "problem.py"]
    return entry(define(hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()))


class _Notice(event.Listener):
    def __init__(self, part: str) -> None:
        self.part, self.is_shown = part, False

    def on_start(self, _: event.Event) -> None:
        if not self.is_shown:
            self.is_shown = True
            print(f"Compiling {self.part}. This takes up to half a minute, once per install.", file=sys.stderr)

    def on_end(self, _: event.Event) -> None:
        pass


@contextmanager
def saying_so(function: Any, part: str = "the flow kernel") -> Iterator[None]:
    """Explain the wait, if calling `function` has to compile it."""
    if function.signatures:
        yield
        return
    with event.install_listener("numba:compile", _Notice(part)):
        yield
