"""JSON and YAML as plain trees, for every format that is written in them.

A duplicate key is an error, an unquoted `2:1` stays text, and nesting and alias expansion are limited.
"""

import gc
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import yaml

from workbench.errors import LimitError, WorkbenchError
from workbench.limits import LIMITS, check_limit

_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"?'
_SLIPS = re.compile(rf"({_STRING})|\u201c([^\u201c\u201d\n]*)\u201d|,(?=\s*[\]}}])")
_CHARACTERS_PER_NODE = 64  # A long text counts as many nodes, since readers copy it for each alias.
_CONTAINERS = {dict, list}
_HABITS = {
    r"^\s*```": "Remove the Markdown fence (```) on line {}.",
    r"(?:^|\s)/[/*]": "Remove the comment on line {}: JSON has none, and YAML's start with #.",
}
_NUMBERS = {
    "int": r"[-+]?(?:0|[1-9][0-9]{0,30})",
    "float": r"[-+]?(?:[0-9]+\.[0-9]*(?:[eE][-+]?[0-9]+)?|\.[0-9]+|[0-9]+[eE][-+]?[0-9]+)",
    "bool": r"true|True|TRUE|false|False|FALSE",
}

_Children = dict[str, tuple[int, yaml.Node]]
"""The line and the value under each key or position of a node."""


class _DuplicateKeyError(ValueError):
    pass


class _Loader(yaml.CSafeLoader):
    """Reads only decimal numbers and true or false as such: `2:1`, `0x1f`, `007`, `no` and dates stay text."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._checked: set[yaml.Node] = set()

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        if node not in self._checked:  # Once `<<` is merged in, keys that override it look like duplicates.
            self._checked.add(node)
            seen = set()
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode):
                    if key.value in seen:
                        raise yaml.MarkedYAMLError(problem=f"duplicate key {key.value!r}", problem_mark=key.start_mark)
                    seen.add(key.value)
        super().flatten_mapping(node)


class _Dumper(yaml.CSafeDumper):
    """Quotes the text that either YAML 1.1 or `_Loader` would read as something else."""


for _tag, _pattern in _NUMBERS.items():
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), "-+.0123456789tTfF")


def format_yaml(tree: Any) -> str:
    """A tree as YAML that `parse_yaml` reads back the same."""
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def parse_document(text: str, source: str) -> Any:
    """JSON if the text opens with a quoted key or a bracket, and YAML otherwise. `source` names it in errors."""
    if re.match(r'\s*(?:\[|\{\s*["\u201c}])', text):
        return parse_json(text, source)
    return parse_yaml(text, source)


def parse_json(text: str, source: str) -> Any:
    """One JSON value. Trailing commas and a web page's curly quotes are accepted: they cannot change the meaning."""
    try:
        try:
            tree = json.loads(text, object_pairs_hook=_unique_keys)
        except json.JSONDecodeError:
            text = _SLIPS.sub(lambda match: match[1] or (" " if match[2] is None else f'"{match[2]}"'), text)
            tree = json.loads(text, object_pairs_hook=_unique_keys)
        if re.search(r"\\u[dD][89a-fA-F]", text):
            json.dumps(tree, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        fix = _likely_fix(text, error.lineno) or "Check the quotes, commas and brackets there."
        if error.pos >= len(text.rstrip()):
            fix = "The text ends early: a closing brace or bracket is missing, or the file is cut off."
        place = f"line {error.lineno}, column {error.colno}"
        raise WorkbenchError(f"{source}, {place}: not valid JSON ({error.msg}). {fix}") from None
    except _DuplicateKeyError as error:
        key, line = error.args[0], _duplicate_line(text)
        raise WorkbenchError(f"{source}, line {line}: duplicate key {key!r}. Keep one of them.") from None
    except UnicodeEncodeError as error:
        half = f"\\u{ord(error.object[error.start]):x}"
        raise WorkbenchError(f"{source}: {half} is half of a character. Complete or remove it.") from None
    except ValueError as error:
        raise WorkbenchError(f"{source}: not valid JSON ({error}). Check its numbers.") from None
    except RecursionError:
        raise LimitError(f"{source} is nested far past the nesting limit of {LIMITS.nesting}.") from None
    check_nesting(tree, source)
    return tree


def parse_yaml(text: str, source: str) -> Any:
    """One YAML document."""
    try:
        _check_yaml_size(text, source)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = " ".join(filter(None, [error.context, error.problem]))
        fix = _likely_fix(text, line) or "Check its keys and indentation."
        if _line_text(text, line).lstrip(" -").startswith("\t"):
            fix = "Indent with spaces, not tabs."
        raise WorkbenchError(f"{source}, line {line}: not valid YAML ({problem}). {fix}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise WorkbenchError(f"{source}, line {line}: {error.reason}. Save the file as plain UTF-8 text.") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError) as error:  # Tags raise the last four.
        raise WorkbenchError(f"{source}: not valid YAML ({error}). Check that it is a plain text file.") from None


@contextmanager
def collector_paused() -> Iterator[None]:
    """A large file is millions of objects with no cycles among them. Searching them for some can double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def as_list(value: Any) -> list[Any]:
    """The values of a key that holds one or many."""
    return value if isinstance(value, list) else [] if value is None else [value]


def check_nesting(tree: Any, source: str) -> None:
    """Refuse a tree of dicts and lists that is nested past the limit."""
    level, depth = [tree] if type(tree) in _CONTAINERS else [], 0
    while level:
        depth += 1
        check_limit("nesting", depth, f"The nesting of {source}")
        contents = (item.values() if type(item) is dict else item for item in level)
        level = [child for children in contents for child in children if type(child) in _CONTAINERS]


def line_of(text: str, path: tuple[str | int, ...]) -> int | None:
    """The line of the deepest part of `path` (keys and list positions) that a JSON or YAML text has."""
    return lines_of(text, [path])[0]


def lines_of(text: str, paths: list[tuple[str | int, ...]]) -> list[int | None]:
    """`line_of` for many paths, with one parse."""
    try:
        root = yaml.compose(text.replace("\t", " "), _Loader)
    except yaml.YAMLError:
        root = None
    children = cache(_children)
    return [_line(root, path, children) if root else None for path in paths]


def _line(node: yaml.Node, path: tuple[str | int, ...], children: Callable[[yaml.Node], _Children]) -> int:
    line = node.start_mark.line
    for part in path:
        if str(part) not in children(node):
            break
        line, node = children(node)[str(part)]
    return line + 1


def _children(node: yaml.Node) -> _Children:
    if isinstance(node, yaml.MappingNode):
        return {str(key.value): (key.start_mark.line, value) for key, value in node.value}
    items = node.value if isinstance(node, yaml.SequenceNode) else []
    return {str(position): (item.start_mark.line, item) for position, item in enumerate(items)}


def _likely_fix(text: str, fault_line: int) -> str:
    """What to do about a habit of pasted or hand-written text, if the first line or the faulty one shows it."""
    for number in (1, fault_line):
        for pattern, fix in _HABITS.items():
            if re.search(pattern, _line_text(text, number)):
                return fix.format(number)
    return ""


def _line_text(text: str, number: int) -> str:
    return "".join(text.split("\n", number)[number - 1 : number])


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise _DuplicateKeyError(key)
            seen.add(key)
    return mapping


def _duplicate_line(text: str) -> int:
    """The line of the repeated key in the first object to close that has one, which is the one `json` met."""
    open_objects: list[tuple[set[str], list[int]]] = []
    for token in re.finditer(rf"({_STRING})(\s*:)?|[{{}}]", text):
        if token[0] == "{":
            open_objects.append((set(), []))
        elif token[0] == "}":
            if repeats := open_objects.pop()[1]:
                return text.count("\n", 0, repeats[0]) + 1
        elif token[2]:
            keys, repeats = open_objects[-1]
            if (key := json.loads(token[1])) in keys:
                repeats.append(token.start())
            keys.add(key)
    return 1


def _check_yaml_size(text: str, source: str) -> None:
    """Walk the parser's events, which takes no stack and expands no alias."""
    anchored: dict[str | None, tuple[int, int]] = {}  # Nodes under each anchor, and their depth.
    open_nodes: list[list[Any]] = []  # Anchor, nodes seen before it, depth so far.
    nodes = aliased = 0
    for event in yaml.parse(text, _Loader):
        depth = 0
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append([event.anchor, nodes, 0])
            nodes += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, below = open_nodes.pop()
            depth = below + 1
            anchored[anchor] = (nodes - before, depth)
        elif isinstance(event, yaml.AliasEvent):
            if any(event.anchor == anchor for anchor, _, _ in open_nodes):
                raise yaml.MarkedYAMLError(problem="an alias inside its own anchor", problem_mark=event.start_mark)  # type: ignore[arg-type]
            size, depth = anchored.get(event.anchor, (1, 0))
            nodes, aliased = nodes + size, aliased + size
            check_limit("yaml_alias_nodes", aliased, f"What the aliases in {source} expand to")
        else:
            if isinstance(event, yaml.ScalarEvent):
                size = 1 + len(event.value) // _CHARACTERS_PER_NODE
                nodes, anchored[event.anchor] = nodes + size, (size, 0)
            continue
        check_limit("nesting", len(open_nodes) + depth, f"The nesting of {source}")
        if open_nodes:
            open_nodes[-1][2] = max(open_nodes[-1][2], depth)
