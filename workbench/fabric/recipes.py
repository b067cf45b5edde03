"""Remembers how a fabric was built, so that the what-if panel can build it again with one argument changed."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, ParamSpec
from weakref import WeakKeyDictionary

from workbench.fabric.core import Fabric

_Arguments = ParamSpec("_Arguments")


class BuilderCall(NamedTuple):
    """A builder, and the arguments that it was given, by name."""

    builder: Callable[..., Fabric]
    arguments: dict[str, Any]

    def value(self, name: str) -> Any:
        """An argument as given, or else its default."""
        return self.arguments.get(name, inspect.signature(self.builder).parameters[name].default)


# By identity, so that an edited copy has no recipe.
_RECIPES: WeakKeyDictionary[Fabric, BuilderCall] = WeakKeyDictionary()


def keeps_recipe(build: Callable[_Arguments, Fabric]) -> Callable[_Arguments, Fabric]:
    """Decorates a builder, so that `recipe_of` knows its fabrics."""

    @wraps(build)
    def builder(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> Fabric:
        fabric = build(*arguments, **options)
        _RECIPES[fabric] = BuilderCall(builder, inspect.signature(build).bind(*arguments, **options).arguments)
        return fabric

    return builder


def recipe_of(fabric: Fabric) -> BuilderCall | None:
    """The call that returned this very fabric, if a builder did."""
    return _RECIPES.get(fabric)
