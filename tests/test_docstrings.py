"""`wb.anything?` is enough to use it, and the examples in it run.

For one name: `pytest tests/test_docstrings.py -k fat_tree`. For one package: `-k workbench.scheduler`.
"""

import dataclasses
import doctest
import importlib
import inspect
import re
from contextlib import ExitStack
from functools import cached_property

import numpy as np
import polars as pl
import pytest

import workbench as wb
from tests.infiniband import ufm_stand_in
from tests.scheduler import stand_in
from tests.support import ROOT, sample
from workbench.cli.lab import copy_examples

PUBLIC = [getattr(wb, name) for name in wb.__all__]
PUBLIC = [thing for thing in PUBLIC if inspect.isclass(thing) or inspect.isfunction(thing)]


def full_name(thing):
    return f"{thing.__module__}.{thing.__qualname__}"


def members(cls):
    """The public methods and properties that the project gives a class, inherited ones too."""
    ours = [base for base in reversed(cls.__mro__) if base.__module__.startswith("workbench.")]
    found = {name: member for base in ours for name, member in vars(base).items() if not name.startswith("_")}
    found = {name: getattr(member, "__func__", member) for name, member in found.items()}
    return {
        name: member
        for name, member in found.items()
        if inspect.isfunction(member) or isinstance(member, property | cached_property)
    }


def described(docstring):
    """The names that start an entry under `Args:` or `Attributes:`. One entry may describe several: `a, b: ...`."""
    blocks = re.findall(r"^(?:Args|Attributes):\n((?:(?: .*)?(?:\n|\Z))+)", docstring, re.MULTILINE)
    entries = re.findall(r"^    ([*\w, ]+): +\S", "\n".join(blocks), re.MULTILINE)
    return {name.strip("* ") for entry in entries for name in entry.split(",")}


def unnamed(names, docstring):
    missing = [name for name in names if name not in {"self", "cls", *described(docstring)} and name[0] != "_"]
    return [f"Args: or Attributes: lacks {', '.join(missing)}"] if missing else []


def function_gaps(function, *, has_example=False):
    docstring, signature = inspect.getdoc(function), inspect.signature(function)
    if not docstring:
        return ["no docstring"]
    gaps = unnamed(signature.parameters, docstring)
    if signature.return_annotation not in (None, "None") and not re.search(r"^(Returns|Yields):$", docstring, re.M):
        gaps.append("no Returns: block")
    if not has_example and ">>>" not in docstring:
        gaps.append("no example")
    return gaps


def class_gaps(cls):
    """A class that its own example does not construct is one that users only receive, so its arguments are private."""
    docstring = inspect.cleandoc(cls.__doc__ or "")
    gaps = [] if ">>>" in docstring else ["no example"]
    if f"wb.{cls.__name__}(" in docstring and not issubclass(cls, Exception):
        gaps += unnamed(inspect.signature(cls.__init__).parameters, docstring)
    elif dataclasses.is_dataclass(cls):
        gaps += unnamed([field.name for field in dataclasses.fields(cls)], docstring)
    for name, member in members(cls).items():
        if inspect.isfunction(member):
            gaps += [f".{name}: {gap}" for gap in function_gaps(member, has_example=f".{name}(" in docstring)]
        elif not inspect.getdoc(member):
            gaps.append(f".{name}: no docstring")
    return gaps


def examples():
    for path in sorted((ROOT / "workbench").rglob("*.py")):
        if ">>> " in path.read_text(encoding="utf-8"):
            parts = path.relative_to(ROOT).with_suffix("").parts
            module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
            yield from (found for found in doctest.DocTestFinder().find(module, globs={}) if found.examples)


@pytest.mark.parametrize("thing", PUBLIC, ids=full_name)
def test_help_is_complete(thing):
    gaps = class_gaps(thing) if inspect.isclass(thing) else function_gaps(thing)
    if gaps:
        pytest.fail(f"wb.{thing.__name__}: " + "; ".join(gaps), pytrace=False)


def test_gaps_are_noticed():
    def area(width_m, height_m) -> float:
        """The area, from width_m and height_m.

        Args:
            width_m: How wide.
        """

    assert function_gaps(area) == ["Args: or Attributes: lacks height_m", "no Returns: block", "no example"]


@pytest.mark.parametrize("name", [name for name in wb.__all__ if name.startswith("plot_")])
def test_every_plot_takes_a_title(name):
    assert "title" in inspect.signature(getattr(wb, name)).parameters


@pytest.fixture(scope="module")
def example_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    copy_examples(ROOT, folder)
    return folder


@pytest.fixture
def clients(example):
    """The clients that the example of a client's method takes as given, each with a stand-in of its own."""
    used = {name for line in example.examples for name in re.findall(r"\b(\w+)\.", line.source)}
    found = {}
    with ExitStack() as stack:
        if example.name.startswith("workbench.clients."):
            for name, release in {"scheduler": "1.9", "old_scheduler": "0.12"}.items():
                if name in used:
                    found[name] = wb.YuniKorn(stack.enter_context(stand_in.serving(release)).url, allow_writes=True)
            if "ufm" in used:
                sample("infiniband/ufm-guide")
                server = stack.enter_context(ufm_stand_in.serving())
                found["ufm"] = wb.UFM(server.url, token=ufm_stand_in.TOKEN, allow_writes=True)
        yield {name: stack.enter_context(client) for name, client in found.items()}


@pytest.mark.parametrize("example", list(examples()), ids=lambda example: example.name)
def test_example_runs(example, example_folder, clients, monkeypatch):
    """Each runs with `wb`, `np` and `pl` in scope, in a folder that holds a copy of data/."""
    monkeypatch.chdir(example_folder)
    example.globs = {"wb": wb, "np": np, "pl": pl, **clients}
    printed = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    if runner.run(example, out=printed.append).failed:
        pytest.fail("".join(printed), pytrace=False)
