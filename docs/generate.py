"""Writes docs/reference.md, the public names by task, and docs/tables.md, every table's columns, from the source.

Types are named here, so that the pages are the same with every polars.
"""

import importlib
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

import workbench as wb
from workbench.tables import SCHEMAS

DOCS = Path(__file__).parent
PACKAGE = DOCS.parent / "workbench"
NOTICE = "<!-- Written by docs/generate.py. Change the source, then run it again. -->"

# In reading order. A name goes under the last task whose pattern matches its module and name, as in `fabric.clos.clos`.
TASKS = {
    "Build, read and change a fabric": r"^fabric|^formats|plot_fabric",
    "Describe a workload": r"^workload|read_workload",
    "Run it": r"^simulation|^onex|^routing|^transport|^plots.(results|style)",
    "Compare designs": r"^studies|^plots.(studies|sweep|sensitivity)",
    "Choose what to buy": r"buying|catalog|prices|optimize|frontier|choose|choice\.(?!make_report)",
    "Match measured collectives": r"calibrat|nccl",
    "Model a training job": r"training|model_config|trace(?!_events)|exposed|pipeline|layout",
    "Serve a model": r"serving|read_requests|expert_exchange|checkpoint",
    "Check the cabling": r"infiniband|ufm|forwarding|diff|cabling|guids|lint",
    "Inspect SHARP": r"sharp",
    "Find why a job got slower": r"diagnos|counters|fill_hosts",
    "Study a scheduler's history": r"scheduler|yunikorn|sacct|replay",
    "Explore with widgets": r"^widgets",
    "Write a report": r"^reports",
    "Handle errors and limits": r"^errors|^limits|^engine|^tables|^files",
}
TYPE_NAMES = {"String": "text", "Boolean": "true or false", "Datetime": "time (UTC)", "Enum": "text"}


def names_by_task() -> dict[str, list[str]]:
    """Within a task: functions, then their plots, then classes."""
    found: dict[str, list[str]] = {task: [] for task in TASKS}
    for name in sorted(wb.__all__, key=lambda name: (name[0].isupper(), name.startswith("plot_"), name)):
        place = f"{getattr(wb, name).__module__.removeprefix('workbench.')}.{name}"
        tasks = [task for task, pattern in TASKS.items() if re.search(pattern, place)]
        found[tasks[-1] if tasks else next(iter(TASKS))].append(name)
    return found


def source_of(name: str) -> str:
    path = Path(inspect.getfile(getattr(wb, name)))
    return f"../{path.relative_to(Path(wb.__file__).parent.parent).as_posix()}"


def reference_page(address_of: Callable[[str], str] = source_of) -> str:
    lines = [
        "# Reference",
        NOTICE,
        "Every public name, after `import workbench as wb`. Follow its link, or type `wb.simulate?` in a notebook, for "
        "its arguments, what it returns and an example. [Tables](tables.md) gives the columns of each table.",
        "The examples take `wb`, `np` (numpy) and `pl` (polars) as imported, and run in the folder that holds `data/`.",
    ]
    for task, names in names_by_task().items():
        rows = [(f"[`{name}`]({address_of(name)})", _summary(name)) for name in names]
        lines += [f"## {task}", _grid(("Name", "What it is for"), rows)]
    return "\n\n".join(lines) + "\n"


def tables_page() -> str:
    for path in sorted(PACKAGE.rglob("*.py")):
        if "Schema(" in path.read_text(encoding="utf-8"):
            importlib.import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
    names = sorted(SCHEMAS, key=str.casefold)
    lines = [
        "# Tables",
        NOTICE,
        "Tables are polars frames, and `.to_pandas()` works on each. Wherever a table goes in, a pandas frame is "
        "accepted too, and only the columns marked as required must be there. A column's name ends in its unit.",
        _grid(("Table", "One row is"), [(_link(f"`{name}`"), _prose(SCHEMAS[name].row)) for name in names]),
    ]
    for name in names:
        columns = [
            (f"`{column.name}`" + " (required)" * column.required, _type_name(column.dtype), _prose(column.meaning))
            for column in SCHEMAS[name].columns
        ]
        lines += [
            f"## `{name}`",
            f"One row is {_prose(SCHEMAS[name].row)}.",
            _grid(("Column", "Type", "Meaning"), columns),
        ]
    return "\n\n".join(lines) + "\n"


def _summary(name: str) -> str:
    return " ".join((getattr(wb, name).__doc__ or "").split("\n\n")[0].split()).replace("|", r"\|")


def _type_name(dtype: Any) -> str:
    if isinstance(dtype, pl.List):
        return f"list of {_type_name(dtype.inner)}"
    base = dtype.base_type().__name__
    return (
        "whole number" if dtype.is_integer() else "number" if dtype.is_float() else TYPE_NAMES.get(base, base.lower())
    )


def _prose(text: str) -> str:
    return re.sub(r"([|<*])", r"\\\1", text)


def _link(heading: str) -> str:
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{heading}](#{anchor})"


def _grid(header: tuple[str, ...], rows: list[Any]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


if __name__ == "__main__":
    for name, page in {"reference.md": reference_page(), "tables.md": tables_page()}.items():
        (DOCS / name).write_text(page, encoding="utf-8", newline="\n")
