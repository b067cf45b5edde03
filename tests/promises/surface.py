"""What a program can depend on in the workbench that is importable: names, parameters, columns, options and routes."""

import dataclasses
import importlib
import inspect
import pkgutil
import re

import typer

import workbench as wb


def surface():
    modules = {found.name for found in pkgutil.walk_packages(wb.__path__, "workbench.")} - {"workbench.__main__"}
    modules = [importlib.import_module(name) for name in sorted(modules)]

    def defined(name):
        """Modules may move between releases, so what is not public is found by its own name."""
        return next(vars(module)[name] for module in modules if name in vars(module))

    public = {name: getattr(wb, name) for name in wb.__all__}
    classes = {name: thing for name, thing in public.items() if inspect.isclass(thing)}
    calls = {name: thing for name, thing in public.items() if inspect.isfunction(thing)}
    for name, cls in classes.items():
        calls |= {f"{name}.{member}": getattr(cls, member) for member in _members(cls) if _is_method(cls, member)}
        if inspect.isfunction(cls.__init__):
            calls[name] = cls
    commands = typer.main.get_command(importlib.import_module("workbench.cli").app).commands
    server = defined("create_app")(wb.Experiment(), 1).openapi()
    return {
        "members": {name: _members(cls) for name, cls in classes.items()},
        "bases": {name: [base for base in classes if issubclass(cls, classes[base])] for name, cls in classes.items()},
        "parameters": {name: _parameters(call) for name, call in calls.items()},
        "columns": {name: _columns(schema) for name, schema in defined("SCHEMAS").items()},
        "options": {name: _options(command) for name, command in commands.items()},
        "routes": {path: sorted(methods) for path, methods in server["paths"].items()},
        "keys": {"study file": list(defined("Study").model_fields), "limits": list(wb.set_limits())},
    }


def _members(cls):
    """Methods, properties, fields, and the attributes that the project's own classes assign."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("workbench.")]
    names = {name for base in ours for name in [*vars(base), *vars(base).get("__annotations__", ())]}
    for base in ours:
        for targets in re.findall(r"^ +(self\.[\w., ]+)(?::[^=\n]+)? = ", inspect.getsource(base), re.MULTILINE):
            names.update(re.findall(r"self\.(\w+)(?![\w.])", targets))
    return sorted(name for name in names if not name.startswith("_"))


def _is_method(cls, name):
    return inspect.isfunction(getattr(cls, name, None)) or inspect.ismethod(getattr(cls, name, None))


def _parameters(call):
    return {
        name: f"{parameter.kind.name.lower()} {_default(parameter.default)}"
        for name, parameter in inspect.signature(call).parameters.items()
        if name != "self"
    }


def _default(value):
    if value is inspect.Parameter.empty:
        return "required"
    if isinstance(value, int | float) and not isinstance(value, bool):
        return repr(float(value))
    return "a record" if dataclasses.is_dataclass(value) else repr(value)


def _columns(schema):
    return {
        column.name: f"{column.dtype.base_type().__name__} {'required' if column.required else 'optional'}"
        for column in schema.columns
    }


def _options(command):
    return {
        spelling: "required" if option.required else _default(option.default)
        for option in command.params
        for spelling in [*option.opts, *option.secondary_opts]
    }
