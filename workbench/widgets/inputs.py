"""What a widget is given, as terms: a file is read again by its path, and an object is fetched by a key."""

import secrets
from collections.abc import Callable, Mapping
from typing import Any

from workbench.errors import LimitError, WorkbenchError
from workbench.fabric.core import check_fabric
from workbench.files import is_path
from workbench.formats.fabrics import is_onex_file, read_fabric
from workbench.onex.experiment import Experiment
from workbench.simulation.job import Job
from workbench.widgets.terms import Memo, Term, as_term, call, is_plain

_GIVEN: dict[str, object] = {}


def widget_input(key: str) -> Any:
    """An object that a widget was given. The code that a widget shows uses this, whatever your variables are called.

    Args:
        key: As it stands in that code. It holds for as long as the kernel runs.

    Returns:
        The very object.

    >>> fabric = wb.clos(4, 2)
    >>> key = wb.FabricExplorer(fabric).code.split("widget_input('")[1].split("'")[0]
    >>> wb.widget_input(key) is fabric
    True
    """
    if key not in _GIVEN:
        raise WorkbenchError(
            f"No widget in this kernel was given {key!r}. Put your own object in the place of this call, or show the "
            "widget again and copy its code anew. A widget that is given paths writes code that runs in any kernel."
        )
    return _GIVEN[key]


def given(name: str, value: object) -> Term:
    """A term for an object of the user's. One that code can spell, such as a routing's name, is spelt."""
    if is_plain(value) or (isinstance(value, Mapping) and all(map(is_plain, [*value, *value.values()]))):
        return as_term(value)
    known = (key for key, earlier in _GIVEN.items() if earlier is value and key.startswith(f"{name}-"))
    # A random key, so that code from an earlier kernel cannot fetch an unrelated object.
    key = next(known, f"{name}-{secrets.token_hex(4)}")
    _GIVEN[key] = value
    return call(widget_input, key).named(name)


def given_or_read(memo: Memo, name: str, value: Any, *readers: Callable[..., object]) -> Term:
    """A term for an object, or for a file as the first of the readers that accepts it gives it."""
    if not is_path(value):
        return given(name, value)
    refusals: dict[str, str] = {}
    for reader in readers:
        term = call(reader, str(value)).named(name)
        try:
            memo.value(term)
        except WorkbenchError as error:
            if len(readers) == 1 or isinstance(error, LimitError):
                raise
            refusals.setdefault(str(error), reader.__name__)
        else:
            return term
    if len(refusals) == 1:
        raise WorkbenchError(*refusals)
    raise WorkbenchError("\n".join(f"wb.{reader} says: {refusal}" for refusal, reader in refusals.items()))


def fabric_and_job(memo: Memo, source: Any, name: str = "fabric") -> tuple[Term, Term | None]:
    """A job and an ONEx config with a workload hold both. Other files and objects hold only a fabric."""
    job = given("job", source) if isinstance(source, Job) else None
    if is_path(source) and is_onex_file(source):
        config = call(Experiment, str(source)).named("config")
        job = config.get("job").named("job") if memo.value(config).has_workload else None
    fabric = given_or_read(memo, name, source, read_fabric) if job is None else job.get("fabric").named(name)
    check_fabric(memo.value(fabric), name)
    return fabric, job
