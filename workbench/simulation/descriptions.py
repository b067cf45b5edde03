"""The names and facts of a workload's steps, as the tables of a result show them."""

import numpy as np
import polars as pl

from workbench.compile.company import origins
from workbench.compile.types import GRAPH, NONE, Pattern, TransferGraph
from workbench.errors import WorkbenchError
from workbench.simulation import schemas
from workbench.workload.collectives import bus_factor
from workbench.workload.compose import FLOWS as GIVEN_FLOWS
from workbench.workload.types import Collective, Flows, Workload

_FACTS = {name: schemas.STEPS.dtypes[name] for name in ("kind", "algorithm", "ranks", "bytes")} | {"bus": pl.Float64}


def node_names(graph: TransferGraph) -> pl.Series:
    """Each node's key in its graph, or else its own name."""
    tree, objects = graph.tree, graph.parts.objects
    names, place = [part.name or None for part in objects], tree.part.copy()
    first_key = {}
    for node in np.flatnonzero(graph.parts.kind[tree.part] == GRAPH):
        keys = objects[tree.part[node]].part_names
        if id(keys) not in first_key:
            first_key[id(keys)] = len(names)
            names += keys
        place[tree.first_member[node] :][: len(keys)] = first_key[id(keys)] + np.arange(len(keys))
    return pl.Series([None if name is None else str(name) for name in names], dtype=pl.String)[place]


def described_steps(graph: TransferGraph) -> pl.DataFrame:
    """A row per step: its number, name and group, what it is, and its factor from algorithm to bus bandwidth."""
    tree, names = graph.tree, node_names(graph)
    is_named, named_above = names.is_not_null().to_numpy(), np.full(len(tree.part), NONE)
    for level in tree.levels[1:]:
        parent = tree.parent[level]
        named_above[level] = np.where(is_named[parent], parent, named_above[parent])
    patterns = (graph.patterns[number] for number in graph.part_pattern)
    facts = pl.DataFrame(list(map(_facts, graph.parts.objects, patterns)), _FACTS, orient="row")
    groups = names.extend_constant(None, 1)[named_above[tree.step_node] % (len(names) + 1)]
    return facts[tree.part[tree.step_node]].select(
        pl.Series("step", np.arange(len(tree.step_node))),
        pl.coalesce(names[tree.step_node], "kind").alias("name"),
        groups.alias("group"),
        pl.all(),
    )


def _facts(part: Workload, pattern: Pattern) -> tuple:
    if isinstance(part, Collective):
        ranks = pattern.expansion.ranks or part.group_size
        return part.kind, pattern.expansion.algorithm, ranks, part.size_bytes, bus_factor(part.kind, ranks)
    if isinstance(part, Flows):
        return "flows", None, None, part.table["bytes"].sum(), None
    return "compute", None, None, None, None


def own_columns(graph: TransferGraph) -> pl.DataFrame:
    """The columns that the user added to tables of flows, with a row per hop; it is empty if there are none."""
    steps = zip(graph.part_pattern, graph.parts.objects, strict=True)
    tables = {number: step.table for number, step in steps if isinstance(step, Flows) and number}
    if not any(map(GIVEN_FLOWS.unknown_columns, tables.values())):
        return pl.DataFrame()
    parts = []
    for number, pattern in zip(origins(graph), graph.patterns, strict=True):
        hops = sum(len(stage.source) for stage in pattern.expansion.stages)
        own = [tables[number][name] for name in GIVEN_FLOWS.unknown_columns(tables[number])] if number in tables else []
        parts.append(pl.DataFrame([pl.repeat(None, hops, eager=True).alias("source"), *own]))
    try:
        given = pl.concat(parts, how="diagonal_relaxed").drop("source")
        return given.rename({name: f"{name}_given" for name in given.columns if name in schemas.FLOWS.dtypes})
    except pl.exceptions.PolarsError as error:
        raise WorkbenchError(f"Your own columns of wb.flows do not fit one table ({error}). Rename them.") from None
