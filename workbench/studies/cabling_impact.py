"""What a change of cabling costs a job, and which cable is to blame."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from workbench.display import progress_bar, summary_html
from workbench.errors import RoutingError, WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.diff import DIFF, diff_fabrics
from workbench.fabric.partial_change import PartialChange
from workbench.routing.modes import RouteTable, Routing
from workbench.simulation.simulate import simulate
from workbench.tables import Column, Schema
from workbench.transport import Transport
from workbench.units import format_gbps, format_seconds, whole_number
from workbench.workload.background import Background
from workbench.workload.types import Workload

IMPACT = Schema(
    "cabling_impact.changes",
    "a changed cable, costliest first, with the columns of the diff after these",
    Column("cable", pl.String, "the change, in words"),
    Column("alone_slowdown", pl.Float64, "job time with only this change over the time before; inf if it cannot run"),
    Column("recovered", pl.Float64, "the share of the lost time that undoing only this change wins back"),
    Column("alone_s", pl.Float64, "job time with only this change; null if not simulated"),
    Column("repaired_s", pl.Float64, "job time with every change but this one; null if not simulated"),
)
NOTICEABLE = 5e-4


@dataclass(frozen=True, eq=False, repr=False)
class CablingImpact:
    """A job's time before and after a change of cabling, and each changed cable's part in it."""

    before_s: float
    after_s: float
    changes: pl.DataFrame
    warnings: tuple[str, ...] = ()

    @property
    def slowdown(self) -> float:
        """The time after over the time before; inf if the job can no longer run."""
        return self.after_s / self.before_s

    @property
    def verdict(self) -> str:
        """The finding, in a few sentences."""
        times = f"{format_seconds(self.before_s)} before, {format_seconds(self.after_s)} after"
        if self.changes.is_empty() and self.slowdown == 1:
            return f"The cabling is the same, and the job takes {format_seconds(self.before_s)}."
        if self.slowdown < 1 - NOTICEABLE:
            return f"This job is {1 / self.slowdown - 1:.1%} faster ({times})."
        if self.slowdown <= 1 + NOTICEABLE:
            return f"The change costs this job no time ({times})."
        stopped = math.isinf(self.after_s)
        finding = "This job can no longer run" if stopped else f"This job is {self.slowdown - 1:.1%} slower ({times})"
        guilty = self.changes.filter((pl.col("alone_slowdown") > 1 + NOTICEABLE) | (pl.col("recovered") > NOTICEABLE))
        if guilty.is_empty():
            return f"{finding}, but no one cable was shown to cause it."
        cable, recovered = guilty.select("cable", "recovered").row(0)
        in_part = recovered is not None and recovered < 0.5
        verdict = f"{finding}, {'partly ' * in_part}because of this cable: {cable}."
        if recovered is not None:
            gain = f"wins back {recovered:.0%} of the loss" if recovered > NOTICEABLE else "alone does not help"
            verdict += f" Undoing that {gain}."
        if guilty.height > 1 and (recovered is None or recovered < 1 - NOTICEABLE):
            verdict += f" Next comes this one: {guilty['cable'][1]}."
        return verdict

    def __repr__(self) -> str:
        return f"<CablingImpact: {self.verdict}>"

    def _repr_html_(self) -> str:
        return summary_html("Cabling change", self.verdict, self.changes.select(*IMPACT.dtypes), self.warnings)


def cabling_impact(
    before: Fabric,
    after: Fabric,
    workload: Workload,
    routing: Routing | tuple[Routing, Routing] = "ecmp",
    transport: Transport | str | None = None,
    seed: int = 0,
    *,
    background: Background | None = None,
    max_changes: int = 50,
    progress: bool = True,
) -> CablingImpact:
    """How much slower a job runs after a change of cabling, and because of which cable.

    The workload names endpoints of `before`; a replaced HCA keeps its rank. Each changed cable is simulated alone,
    and again as the only one undone. Cables that traded ports go together.

    Args:
        routing: As for `simulate`, or a pair for before and after, such as the two states' forwarding tables.
        max_changes: How many changes are simulated one by one, those on the job's busiest links first.
    """
    max_changes = whole_number(max_changes, "max_changes", least=0)
    routings = routing if isinstance(routing, tuple | list) else (routing, routing)
    if len(routings) != 2:
        raise WorkbenchError(f"routing takes one value, or a pair for before and after, not {len(routings)}.")
    diff = diff_fabrics(before, after)
    change = PartialChange(before, after, diff)
    fixed_routes = any(isinstance(one, RouteTable) for one in routings)
    first = simulate(before, workload, routings[0], transport, seed, background=background, progress=progress)
    if first.jct_s == 0:
        raise WorkbenchError("The workload takes no time, so it cannot slow down. Give it traffic between endpoints.")
    warnings, times_s = [*first.warnings, *after.warnings], {(0, bytes(diff.height)): first.jct_s}

    def time_s(made: np.ndarray, side: int) -> float | None:
        """With the changes that `made` marks, by preference under the routing of that side."""
        if fixed_routes:
            rewired = made[change.rewires]
            if rewired.any() and not rewired.all():
                return None
            side = int(rewired.any()) if len(rewired) else side
        if (key := (side, made.tobytes())) not in times_s:
            fabric = change.fabric(made, new_addresses=fixed_routes and side == 1)
            try:
                run = simulate(fabric, workload, routings[side], transport, seed, background=background, progress=False)
                times_s[key] = run.jct_s
            except RoutingError as error:
                times_s[key] = math.inf
                warnings.extend([f"After the change: {error}"] * bool(made.all()))
        return times_s[key]

    after_s = time_s(np.ones(diff.height, bool), 1) or math.inf
    loads = diff.join(
        first.links.select("utilization", old_link="link"), on="old_link", how="left", maintain_order="left"
    )
    chosen = np.argsort(-loads["utilization"].fill_null(0).to_numpy(), kind="stable")[:max_changes]
    table = _ranked(_simulated(diff, chosen, change.groups, time_s, progress), first.jct_s, after_s)
    if len(chosen) < diff.height:
        warnings.append(f"Simulated {len(chosen)} of {diff.height:,} changes one by one. Raise max_changes for more.")
    if fixed_routes and len(set(change.groups[change.rewires])) > 1:
        warnings.append("No tables exist for only some of the rewired cables. Use routing='spray' to tell them apart.")
    elif not fixed_routes and routings != ("spray", "spray") and change.rewires.any():
        warnings.append("Hashed routes are dealt anew when a cable comes or goes. Try other seeds, or routing='spray'.")
    return CablingImpact(first.jct_s, after_s, table, tuple(dict.fromkeys(warnings)))


def _simulated(
    diff: pl.DataFrame,
    chosen: np.ndarray,
    groups: np.ndarray,
    time_s: Callable[[np.ndarray, int], float | None],
    progress: bool,
) -> pl.DataFrame:
    times_s = np.full((2, diff.height), np.nan)
    with progress_bar(len(chosen), "Changed cables", "cable", show=progress) as bar:
        for row in chosen:
            only = groups == groups[row]
            times_s[:, row] = time_s(only, 0), time_s(~only, 1)
            bar.update()
    return diff.with_columns(
        cable=pl.Series([_in_words(**row) for row in diff.iter_rows(named=True)], dtype=pl.String),
        alone_s=pl.Series(times_s[0], nan_to_null=True),
        repaired_s=pl.Series(times_s[1], nan_to_null=True),
    )


def _ranked(changes: pl.DataFrame, before_s: float, after_s: float) -> pl.DataFrame:
    repaired = pl.col("repaired_s")
    recovered = pl.lit(None, pl.Float64)
    if math.isinf(after_s):
        recovered = pl.when(repaired.is_finite()).then(1.0)
    elif after_s > before_s * (1 + NOTICEABLE):
        recovered = pl.when(repaired.is_finite()).then((after_s - repaired) / (after_s - before_s))
    changes = changes.with_columns(alone_slowdown=pl.col("alone_s") / before_s, recovered=recovered)
    # Of two equally slow cables neither wins anything back, so the time alone breaks the tie.
    order = [pl.col("recovered").round(6).clip(0).fill_null(0), pl.col("alone_slowdown").round(9)]
    return changes.sort(order, descending=True, nulls_last=True, maintain_order=True).select(
        *IMPACT.dtypes, *DIFF.dtypes
    )


def _in_words(change: str, reason: str | None, **cable: Any) -> str:
    source, old, new = (
        f"{cable[role]}" + f" port {cable[f'{role}_port']}" * (cable[f"{role}_port"] is not None)
        for role in ("source", "old_target", "new_target")
    )
    if change != "changed":
        return f"{source} to {old} is gone" if change == "removed" else f"{source} to {new} is new"
    rates = f"runs at {format_gbps(cable['new_gbps'])}, not {format_gbps(cable['old_gbps'])}"
    if reason == "rate":
        return f"{source} to {old} {rates}"
    what = f"has a new HCA, {new}" if reason == "replaced_hca" else f"leads to {new}, not to {old}"
    return f"{source} {what}" + f", and {rates}" * (cable["old_gbps"] != cable["new_gbps"])
