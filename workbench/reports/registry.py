"""Every ready-made report. A new one is a module that ends with its `Recipe`, and a line here."""

from importlib import import_module

from workbench.reports.recipe import Recipe

# Of several that fit the same inputs and options, the first is made.
_MODULES = (
    "limits.run",
    "cluster.replay",
    "design.oversubscription",
    "blame.cabling",
    "blame.topo_diff",
    "cluster.sharp",
    "cluster.scheduler",
    "blame.diagnosis",
    "blame.diagnosis_files",
    "design.buying",
)

RECIPES: list[Recipe] = [import_module(f"workbench.reports.{name}").RECIPE for name in _MODULES]
KINDS = tuple(dict.fromkeys(recipe.kind for recipe in RECIPES))
