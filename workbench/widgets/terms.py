"""Descriptions of values. A `Memo` computes one and `code_of` writes it as Python, so the two cannot differ."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count
from typing import Any

import workbench
from workbench.display import check_not_stopped

LINE_WIDTH = 120
INDENT = "    "
VIEWS_REMEMBERED = 4


@dataclass(frozen=True, eq=False)
class Term:
    """An expression. Its code is `receiver`, `opening`, each of `parts` after its label, and `closing`.

    Attributes:
        compute: Gives the value from those of the receiver, if any, and the parts.
        origin: The module that its function comes from.
        name: The variable that holds the value; without one, the expression is written wherever it is used.
        remembered: Whether a `Memo` keeps the value.
    """

    compute: Callable[..., Any]
    opening: str
    parts: tuple[tuple[str, "Term"], ...] = ()
    closing: str = ""
    receiver: "Term | None" = None
    origin: str = ""
    name: str = ""
    remembered: bool = True

    @property
    def inputs(self) -> list["Term"]:
        return [term for term in (self.receiver, *(part for _, part in self.parts)) if term is not None]

    @cached_property
    def key(self) -> Hashable:
        """Equal for terms that say the same, whatever their variables are called."""
        labels = tuple(label for label, _ in self.parts)
        return self.origin, self.opening, labels, tuple(term.key for term in self.inputs)

    def named(self, name: str) -> "Term":
        return replace(self, name=name)

    def forgotten(self) -> "Term":
        """For a large value of which only a small part is needed."""
        return replace(self, remembered=False)

    def get(self, attribute: str) -> "Term":
        return Term(lambda owner: getattr(owner, attribute), f".{attribute}", receiver=self)

    def call(self, method: str, /, *arguments: object, **options: object) -> "Term":
        """A call of one of the value's methods, with arguments as for the function `call`."""
        parts, apply = _arguments(arguments, options)
        return Term(lambda owner, *values: apply(getattr(owner, method), values), f".{method}(", parts, ")", self)


def call(function: Callable[..., Any], /, *arguments: object, **options: object) -> Term:
    """A call of a module's function. Arguments are terms or plain values; options that are None are left out."""
    parts, apply = _arguments(arguments, options)
    name, origin = function.__name__, function.__module__
    if getattr(workbench, name, None) is function:
        name, origin = f"wb.{name}", ""
    return Term(lambda *values: apply(function, values), f"{name}(", parts, ")", origin=origin)


def as_term(value: object) -> Term:
    """A term for numbers, text, and lists and dicts of those or of terms. Text enters code only through `repr`."""
    if isinstance(value, Term):
        return value
    if isinstance(value, Mapping):
        parts = tuple((f"{key!r}: ", as_term(item)) for key, item in value.items())
        keys = list(value)
        return Term(lambda *items: dict(zip(keys, items, strict=True)), "{", parts, "}")
    if isinstance(value, list | tuple):
        if all(isinstance(item, str) for item in value):
            texts = [str(item) for item in value]
            return Term(texts.copy, repr(texts), remembered=False)
        return Term(lambda *items: list(items), "[", tuple(("", as_term(item)) for item in value), "]")
    if not is_plain(value):
        raise TypeError(f"{type(value).__name__} cannot be written as code.")
    return Term(lambda: value, repr(value), remembered=False)


def is_plain(value: object) -> bool:
    return value is None or type(value) in (str, int, float, bool)


def _arguments(
    arguments: Sequence[object], options: Mapping[str, object]
) -> tuple[tuple[tuple[str, Term], ...], Callable[[Callable[..., Any], Sequence[Any]], Any]]:
    given = {name: value for name, value in options.items() if value is not None}
    parts = [("", as_term(value)) for value in arguments]
    parts += [(f"{name}=", as_term(value)) for name, value in given.items()]

    def apply(function: Callable[..., Any], values: Sequence[Any]) -> Any:
        return function(*values[: len(arguments)], **dict(zip(given, values[len(arguments) :], strict=True)))

    return tuple(parts), apply


class Memo:
    """Computes terms, and keeps the values that the last few views were made of."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._views: deque[set[Hashable]] = deque(maxlen=VIEWS_REMEMBERED)

    def value(self, term: Term) -> Any:
        if term.key in self._values:
            return self._values[term.key]
        check_not_stopped()
        value = term.compute(*map(self.value, term.inputs))
        if term.remembered:
            self._values[term.key] = value
        return value

    def keep_view(self, terms: Sequence[Term]) -> None:
        """Note what a view is made of, and forget what no recent one was."""
        self._views.append({term.key for term in _inputs_first(terms)})
        wanted = set().union(*self._views)
        self._values = {key: value for key, value in self._values.copy().items() if key in wanted}


def _inputs_first(terms: Sequence[Term]) -> Iterator[Term]:
    seen: set[int] = set()

    def visit(term: Term) -> Iterator[Term]:
        if id(term) not in seen:
            seen.add(id(term))
            for source in term.inputs:
                yield from visit(source)
            yield term

    for term in terms:
        yield from visit(term)


def code_of(function_name: str, printed: Term, displayed: Sequence[Term]) -> str:
    """Code that prints one term and displays others. It is one function, so it sets no other name of the user's."""
    terms = list(_inputs_first([printed, *displayed]))
    lines = ["import workbench as wb", "from IPython.display import display"]
    for origin in sorted({term.origin for term in terms if term.origin}):
        functions = sorted({term.opening.removesuffix("(") for term in terms if term.origin == origin})
        lines.append(f"from {origin} import {', '.join(functions)}")
    lines.append("")
    names: dict[Hashable, str] = {}

    def text(term: Term, indent: str = "", taken: int = 0) -> str:
        """On one line; or given an indent, with a line for each part if one line would be too long."""
        if term.key in names:
            return names[term.key]
        start = (text(term.receiver) if term.receiver else "") + term.opening
        line = start + ", ".join(label + text(part) for label, part in term.parts) + term.closing
        if not indent or not term.parts or len(indent) + taken + len(line) <= LINE_WIDTH:
            return line
        inner = indent + INDENT
        parts = "".join(f"{inner}{label}{text(part, inner, len(label))},\n" for label, part in term.parts)
        return f"{start}\n{parts}{indent}{term.closing}"

    for term in terms:
        if term.name and term.key not in names:
            numbered = (f"{term.name}_{number}" for number in count(2))
            name = next(name for name in chain([term.name], numbered) if name not in names.values())
            lines.append(f"{name} = {text(term, INDENT, len(name) + 3)}")
            names[term.key] = name
    lines += [f"print({text(printed)})", f"display({', '.join(map(text, displayed))})"]
    body = "\n".join(INDENT + line if line else "" for line in lines)
    return f"def {function_name}():\n{body}\n\n\n{function_name}()"
