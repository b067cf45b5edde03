"""Collects every fault of a JSON or YAML document, each with its place, its line and a likely fix.

report = FaultReport(source, text)
config = report.require(Config, tree)      # shape; raises if too broken for further checks
if config.count > 8:
    report.add(("count",), "is too many", "Use at most 8.")
report.raise_any()
"""

import copy
import difflib
import reprlib
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, TypeVar, get_args, get_origin

import pydantic

from workbench.errors import Fault, ValidationError, WorkbenchError, suggest
from workbench.formats.documents import lines_of

KeyPath = tuple[str | int, ...]
"""Keys and list positions from the top of a document."""

Model = TypeVar("Model", bound=pydantic.BaseModel)

# Finding the closest word is slow, and nobody reads ten thousand suggestions.
_FAULTS_WITH_SUGGESTIONS = 200
_SHAPES = {"model_type": "a mapping of keys", "dict_type": "a mapping of keys", "list_type": "a list"}


def checked(check: Callable[[Any], object], *, keep: bool = True) -> pydantic.BeforeValidator:
    """Checks a value with the parser that will read it, so that a fault gets its line. `keep` keeps it as written."""

    def validate(value: Any) -> Any:
        try:
            parsed = check(value)
        except WorkbenchError as error:
            raise ValueError(str(error)) from None
        return value if keep else parsed

    return pydantic.BeforeValidator(validate)


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


Integer = Annotated[int, pydantic.BeforeValidator(_refuse_bool)]
Number = Annotated[float, pydantic.BeforeValidator(_refuse_bool)]


class StrictModel(pydantic.BaseModel):
    """Refuses unknown keys, NaN and infinity. Numbers may be quoted, and a name may look like a number."""

    model_config = pydantic.ConfigDict(
        extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, str_strip_whitespace=True, defer_build=True
    )


class AnyCaseModel(StrictModel):
    """Keys match in any letter case."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _lower_keys(cls, tree: Any) -> Any:
        if not isinstance(tree, dict):
            return tree
        known = {key: key.lower() for key in tree if isinstance(key, str) and key.lower() in cls.model_fields}
        if len(set(known.values())) < len(known):
            raise ValueError("has keys that differ only in letter case. Keep one of each")
        return {known.get(key, key): value for key, value in tree.items()}


class FaultReport:
    """The faults found so far in one document. With its `text`, each fault also names its line."""

    def __init__(self, source: str, text: str | None = None) -> None:
        self.source, self._text = source, text
        self._found: dict[tuple[KeyPath, str], str] = {}
        self._spelling: dict[KeyPath, str | int] = {}  # How the document writes each key that was mended.

    def __len__(self) -> int:
        return len(self._found)

    def add(self, path: KeyPath, problem: str, fix: str = "") -> None:
        as_written = tuple(self._spelling.get(path[: end + 1], part) for end, part in enumerate(path))
        self._found.setdefault((as_written, problem), fix)

    def add_unknown(self, path: KeyPath, what: str, word: object, known: Any) -> None:
        """`word` is none of the `known` names of a `what`, such as a device."""
        fix = suggest(word, known) if len(self) < _FAULTS_WITH_SUGGESTIONS else ""
        self.add(path, f"unknown {what} {word!r}", fix or f"Declare that {what}, or name another.")

    def validate(self, model: type[Model], tree: Any, at: KeyPath = ()) -> Model | None:
        """`tree`, which lies `at` that path, as a `model`; what is wrong with its shape is added to the faults.

        Misspelt keys are read as the keys they resemble, so that later checks can still report their own faults.
        The answer is None if anything else is wrong.
        """
        copied = False
        while True:
            try:
                return model.model_validate(tree)
            except pydantic.ValidationError as error:
                errors = error.errors(include_url=False)
            unknown = [error for error in errors if error["type"] in ("extra_forbidden", "invalid_key")]
            if not copied:
                tree, copied = copy.deepcopy(tree), True
            if not sum(self._mend_key(model, tree, error["loc"], at) for error in unknown):
                for details in errors:
                    path = _path_in(tree, details["loc"], missing=details["type"] == "missing")
                    self.add((*at, *path), *_explained(details))
                return None

    def require(self, model: type[Model], tree: Any, at: KeyPath = ()) -> Model:
        """`validate`, for a part without which nothing further can be checked: a broken one raises the faults."""
        valid = self.validate(model, tree, at)
        if valid is None:
            raise self.error()
        return valid

    def _mend_key(self, model: type[Model], tree: Any, location: KeyPath, at: KeyPath) -> bool:
        """Report an unknown key, then rename it to the key that it resembles or else remove it."""
        *parents, key = (*_path_in(tree, location[:-1]), location[-1])
        holder = tree
        for part in parents:
            holder = holder[part]
        if not isinstance(holder, dict) or key not in holder:  # A YAML alias shares a mapping that is mended already.
            return False
        known = _keys_at(model, tuple(parents))
        self.add_unknown((*at, *parents, key), "key", key, known)
        value = holder.pop(key)
        absent = {name.casefold(): name for name in known if name not in holder and name != key}
        for close in difflib.get_close_matches(str(key).casefold(), absent, n=1):
            holder[absent[close]] = value
            self._spelling[(*at, *parents, absent[close])] = key
        return True

    def raise_any(self) -> None:
        if self._found:
            raise self.error()

    def error(self) -> ValidationError:
        """An error that holds every fault, in the order of their lines."""
        paths = [path for path, _ in self._found]
        lines = lines_of(self._text, paths) if self._text else [None] * len(paths)
        found = sorted(zip(lines, self._found.items(), strict=True), key=lambda fault: fault[0] or 0)
        faults = [Fault(_place(path, line), problem, fix) for line, ((path, problem), fix) in found]
        return ValidationError(self.source, faults)


def format_path(path: KeyPath) -> str:
    """A path as people write it: `devices[0].name`."""
    text = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    return text.removeprefix(".") or "the top level"


def _place(path: KeyPath, line: int | None) -> str:
    return f"line {line}, {format_path(path)}" if line else format_path(path)


def _explained(error: Mapping[str, Any]) -> tuple[str, str]:
    """The problem and the fix for one of pydantic's errors."""
    kind, value = error["type"], error["input"]
    if kind == "missing":
        return "is missing", "Add it."
    if value is None:
        return "is empty", "Give it a value, and check the indentation of the lines below it."
    if kind in _SHAPES:
        return f"should be {_SHAPES[kind]}, not {reprlib.repr(value)}", "Check its brackets and indentation."
    if kind in ("literal_error", "enum"):
        choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"{reprlib.repr(value)} is not a choice", suggest(value, choices)
    if kind == "value_error":
        return str(error["ctx"]["error"]), ""
    wanted = error["msg"].removeprefix("Input ").partition(", ")[0]
    return f"{wanted[:1].lower()}{wanted[1:]}, not {reprlib.repr(value)}", "Correct the value."


def _path_in(tree: Any, location: KeyPath, missing: bool = False) -> KeyPath:
    """The parts of pydantic's `location` that are in the document; the others name members of unions."""
    path = []
    for part in location[:-1] if missing else location:
        in_list = isinstance(tree, list) and isinstance(part, int) and part < len(tree)
        if in_list or (isinstance(tree, dict) and part in tree):
            path.append(part)
            tree = tree[part]
    return (*path, location[-1]) if missing else tuple(path)


def _keys_at(annotation: Any, path: KeyPath) -> list[str]:
    """The keys that a model allows in the mapping at `path`."""
    keys: list[str] = []
    for shape in _alternatives(annotation):
        if get_origin(shape) is not None:
            keys += _keys_at(get_args(shape)[-1], path[1:]) if path else []
            continue
        for name, field in shape.model_fields.items():
            spellings = getattr(field.validation_alias, "choices", [field.validation_alias or name])
            if not path:
                keys.append(spellings[0])
            elif path[0] in (name, *spellings):
                keys += _keys_at(field.annotation, path[1:])
    return keys


def _alternatives(annotation: Any) -> Iterator[Any]:
    """The models, lists and dicts that an annotation allows, without unions and `Annotated` around them."""
    origin = get_origin(annotation)
    if origin in (list, dict) or (isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel)):
        yield annotation
    elif origin is not None:
        for member in get_args(annotation):
            yield from _alternatives(member)
