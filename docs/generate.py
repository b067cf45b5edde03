"""Writes docs/reference.md and docs/tables.md from the source.

Signatures are read from the source text and types are named here, so the pages are the same on every Python and polars.
"""

import ast
import importlib.util
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from workbench.tables import SCHEMAS

DOCS = Path(__file__).parent
PACKAGE = DOCS.parent / "workbench"
NOTICE = "<!-- Written by docs/generate.py. Change the source, then run it again. -->"

# A name goes under the first topic whose pattern its module matches.
TOPICS = {
    "Widgets": r"^widgets",
    "Reports": r"^reports",
    "InfiniBand and SHARP": r"infiniband|sharp|ufm|forwarding|diff|cabling|guids|lint",
    "Schedulers": r"scheduler|yunikorn|sacct",
    "Workloads": r"^workload|onex\.scenario|^formats.*training",
    "Calibration": r"calibrat|nccl",
    "Fabrics": r"^fabric|^formats",
    "Simulation": r"^simulation|^onex|^routing|^transport",
    "Studies": r"^studies",
    "Figures": r"^plots",
    "Errors and settings": r"",
}
READING_ORDER = [
    "Fabrics",
    "Workloads",
    "Simulation",
    "Studies",
    "Calibration",
    "InfiniBand and SHARP",
    "Schedulers",
    "Figures",
]
TYPE_NAMES = {"String": "text", "Boolean": "true or false", "Datetime": "time (UTC)", "Enum": "text"}

Definition = ast.FunctionDef | ast.ClassDef


def reference_page() -> str:
    entries: dict[str, dict[str, Definition]] = {topic: {} for topic in [*READING_ORDER, *TOPICS]}
    for line in _parsed(PACKAGE / "__init__.pyi"):
        assert isinstance(line, ast.ImportFrom)
        module = line.module or ""
        topic = next(topic for topic, pattern in TOPICS.items() if re.search(pattern, module))
        body = _parsed(Path(importlib.util.find_spec(f"workbench.{module}").origin))
        defined = {node.name: node for node in body if isinstance(node, Definition)}
        entries[topic] |= {alias.name: defined[alias.name] for alias in line.names}
    entries = {topic: names for topic, names in entries.items() if names}
    lines = [
        "# Reference",
        NOTICE,
        "Every public name, after `import workbench as wb`. `help(wb.simulate)` gives a name's whole description, and "
        "[tables.md](tables.md) gives the columns of each table.",
        "\n".join(f"- {_link(topic)}" for topic in entries),
    ]
    for topic, names in entries.items():
        lines.append(f"## {topic}")
        for name in sorted(names, key=lambda name: (name.startswith("plot_"), name)):
            lines += _entry(names[name])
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


def _parsed(path: Path) -> list[ast.stmt]:
    return ast.parse(path.read_text(encoding="utf-8")).body


def _entry(node: Definition) -> Iterator[str]:
    if not (summary := _summary(node)):
        raise SystemExit(f"wb.{node.name} has no docstring. Give it one whose first line stands alone.")
    yield f"### `wb.{node.name}`"
    if (arguments := _arguments(node)) is not None:
        yield f"```text\n{_wrapped(f'wb.{node.name}(', arguments, ')' + _returns(node))}\n```"
    yield summary
    methods = [member for member in node.body if isinstance(member, ast.FunctionDef) and member.name[0] != "_"]
    if isinstance(node, ast.ClassDef) and methods:
        yield "\n".join(dict.fromkeys(map(_member, methods)))


def _member(method: ast.FunctionDef) -> str:
    is_property = any(re.search("property|setter", ast.unparse(decorator)) for decorator in method.decorator_list)
    call = "" if is_property else f"({', '.join(_arguments(method) or [])})"
    return f"- `.{method.name}{call}`: {_summary(method)}".removesuffix(": ")


def _summary(node: Definition) -> str:
    return " ".join((ast.get_docstring(node) or "").split("\n\n")[0].split())


def _arguments(node: Definition) -> list[str] | None:
    """Names and defaults; None for a class that has no constructor of its own."""
    if isinstance(node, ast.ClassDef):
        if made := next((member for member in node.body if getattr(member, "name", "") == "__init__"), None):
            return _arguments(made)  # type: ignore[arg-type]
        fields = [member for member in node.body if isinstance(member, ast.AnnAssign)]
        return [_argument(ast.unparse(field.target), _field_default(field.value)) for field in fields] or None
    spec = node.args
    defaults = [*[None] * (len(spec.posonlyargs + spec.args) - len(spec.defaults)), *spec.defaults]
    arguments = [
        _argument(one.arg, default) for one, default in zip(spec.posonlyargs + spec.args, defaults, strict=True)
    ]
    arguments += [f"*{spec.vararg.arg}"] if spec.vararg else ["*"] * bool(spec.kwonlyargs)
    arguments += [_argument(one.arg, default) for one, default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True)]
    arguments += [f"**{spec.kwarg.arg}"] if spec.kwarg else []
    return [argument for argument in arguments if argument not in ("self", "cls")]


def _field_default(value: ast.expr | None) -> ast.expr | None:
    if isinstance(value, ast.Call) and ast.unparse(value.func) == "field":
        return next((keyword.value for keyword in value.keywords if keyword.arg == "default"), ast.Constant(...))
    return value


def _argument(name: str, default: ast.expr | None) -> str:
    return name if default is None else f"{name}={ast.unparse(default)}".replace("'", '"')


def _returns(node: Definition) -> str:
    returned = ast.unparse(node.returns).strip("'") if isinstance(node, ast.FunctionDef) and node.returns else "None"
    return "" if returned == "None" else f" -> {returned}"


def _wrapped(opening: str, arguments: list[str], closing: str) -> str:
    lines = [opening]
    for nth, argument in enumerate(arguments, 1):
        if len(lines[-1]) + len(argument) > 96:
            lines.append("    ")
        lines[-1] += argument + ", " * (nth < len(arguments))
    return "\n".join(line.rstrip() for line in lines) + closing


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
