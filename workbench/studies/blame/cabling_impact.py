"""What a change of cabling costs a job, and which cable is to blame."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from workbench.checks import whole_number
from workbench.display import progress_bar, summary_html
from workbench.errors import RoutingError, WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.diff import DIFF, diff_fabrics
from workbench.fabric.partial_change import PartialChange
from workbench.routing.modes import RouteTable, Routing, routing_name
from workbench.simulation.settings import settings_of
from workbench.simulation.simulate import simulate
from workbench.tables import Column, Schema
from workbench.transport import Transport
from workbench.units import format_gbps
from workbench.wording import BARELY_NOTICEABLE, differs, duration, longer, routing_words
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
    Column("group", pl.Int64, "shared by cables that traded ports, which are made and undone together"),
)
COSTLY = (pl.col("alone_slowdown") > 1 + BARELY_NOTICEABLE) | (pl.col("recovered") > BARELY_NOTICEABLE)
"""Whether a row of `changes` was shown to cost time."""
_MOST_CABLES_NAMED = 3
# Of two equally slow cables neither wins anything back, so the time alone breaks the tie.
_COST = (pl.col("recovered").round(6).clip(0).fill_null(0), pl.col("alone_slowdown").round(6))


@dataclass(frozen=True, eq=False, repr=False)
class CablingImpact:
    """What `wb.cabling_impact` returns: a job's time before and after a change, and each changed cable's part in it.

    Attributes:
        before_s, after_s: The job time in seconds on each cabling; inf if the job can no longer run.
        changes: A row for each changed cable, costliest first.
        warnings: What the model assumed or left out.
        routing: The names of the routing before and after.

    >>> before = wb.clos(8, 4, latency_us=0)
    >>> after = wb.scale_links(before, 0.5, links=before.links["link"][0])
    >>> impact = wb.cabling_impact(before, after, wb.all_reduce(8, "1GB"), "adaptive")
    >>> round(impact.slowdown, 3), impact.costliest.height
    (2.0, 1)
    """

    before_s: float
    after_s: float
    changes: pl.DataFrame
    warnings: tuple[str, ...] = ()
    routing: tuple[str, str] = ("ecmp", "ecmp")

    @property
    def slowdown(self) -> float:
        """The time after over the time before; inf if the job can no longer run."""
        return self.after_s / self.before_s

    @property
    def costliest(self) -> pl.DataFrame:
        """The row of `changes` that costs most, or several that tie. It is empty if the job is no slower."""
        causes = self._causes()
        return causes[0] if causes else self.changes.clear()

    def _causes(self) -> list[pl.DataFrame]:
        """The cables that cost time, worst first, with those that tie together."""
        if self.slowdown <= 1 + BARELY_NOTICEABLE:
            return []
        return self.changes.filter(COSTLY).with_columns(cost=pl.struct(*_COST)).partition_by("cost", include_key=False)

    @property
    def verdict(self) -> str:
        """The finding, in a few sentences that name the routing."""
        return " ".join(self.sentences)

    @property
    def sentences(self) -> list[str]:
        """The verdict: first the cost and its cause, then what a repair wins back."""
        before, after = map(routing_words, self.routing)
        routed = f"with {before}" if before == after else f"with {before} before and {after} after"
        if self.changes.is_empty() and self.slowdown == 1:
            return [f"The cabling is the same, and the job takes {duration(self.before_s)} {routed}."]
        if not differs(self.before_s, self.after_s, fine=True):
            return [f"The change costs this job no time {routed}: it still takes {duration(self.after_s)}."]
        finding = "This job can no longer run"
        if math.isfinite(self.after_s):
            times = f"{duration(self.before_s)} before, {duration(self.after_s)} after"
            finding = f"{routed[0].upper()}{routed[1:]}, this job {_slower(self.slowdown)} ({times})"
        if self.slowdown < 1:
            return [f"{finding}."]
        if not (causes := self._causes()):
            return [f"{finding}, but no one cable was shown to cause it."]
        worst, *others = causes
        recovered, apart = worst["recovered"][0], worst["group"].n_unique() > 1
        in_part = recovered is not None and recovered < 0.5 and (bool(others) or not apart)
        sentences = [f"{finding}, {'partly because' if in_part else 'because'} of {_cables_in_words(worst)}."]
        if recovered is not None:
            gain = f"wins back {recovered:.0%} of the loss" if recovered >= 0.005 else "does not help"
            sentences.append(f"Undoing only {'one of those cables' if apart else 'that change'} {gain}.")
        if others and (recovered is None or recovered < 1 - BARELY_NOTICEABLE):
            sentences.append(f"The next cause is {_cables_in_words(others[0])}.")
        return sentences

    def __repr__(self) -> str:
        return f"<CablingImpact: {self.verdict}>"

    def _repr_html_(self) -> str:
        return summary_html(
            "Cabling change", self.verdict, self.changes.select(*IMPACT.dtypes).drop("group"), self.warnings
        )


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
    device: Any = None,
    precision: str = "float64",
    tolerance: float = 0.0,
    kernel: str = "auto",
    progress: bool = True,
) -> CablingImpact:
    """How much slower a job runs after a change of cabling, and because of which cable.

    Each changed cable is simulated alone, and again as the only one undone. Cables that traded ports go together.

    Args:
        before, after: The two cablings.
        workload: What runs, on endpoints of `before`. A replaced HCA keeps its rank.
        routing: As for `simulate`, or a pair for before and after, such as the two states' forwarding tables.
        max_changes: How many changes are simulated one by one, those on the job's busiest links first.
        transport, seed, background, device, precision, tolerance, kernel: As for `simulate`.
        progress: Whether a long run shows a progress bar.

    Returns:
        A `wb.CablingImpact`. Its `verdict` is the answer in words, with the routing that it holds for.

    >>> before = wb.clos(8, 4, latency_us=0)
    >>> after = wb.scale_links(before, 0.8, links=before.links["link"][0])
    >>> wb.cabling_impact(before, after, wb.all_reduce(8, "1GB"), "adaptive").verdict
    'With adaptive routing, this job is 25.0% slower (35 ms before, 43.75 ms after), because of this cable: ...'
    """
    max_changes = whole_number(max_changes, "max_changes", least=0)
    routings = routing if isinstance(routing, tuple | list) else (routing, routing)
    if len(routings) != 2:
        raise WorkbenchError(f"routing takes one value, or a pair for before and after, not {len(routings)}.")
    names = (_name(routings[0]), _name(routings[1]))
    settings = settings_of(routings[0], transport, seed, tolerance, background, device, precision, kernel)
    diff = diff_fabrics(before, after)
    change = PartialChange(before, after, diff)
    fixed_routes = any(isinstance(one, RouteTable) for one in routings)
    first = simulate(before, workload, **settings.keywords, progress=progress)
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
                run = simulate(fabric, workload, **replace(settings, routing=routings[side]).keywords, progress=False)
                times_s[key] = run.jct_s
            except RoutingError as error:
                times_s[key] = math.inf
                if made.all():
                    warnings.append(f"After the change: {error}")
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
    elif not fixed_routes and not {*names} <= {"spray", "adaptive"} and change.rewires.any():
        warnings.append(
            "Hashed routes are dealt anew when a cable comes or goes, so part of a cable's cost is luck. "
            "Try other seeds, or routing='adaptive'."
        )
    return CablingImpact(first.jct_s, after_s, table, tuple(dict.fromkeys(warnings)), names)


def _name(routing: Routing) -> str:
    if not isinstance(routing, str | Mapping | RouteTable):
        raise WorkbenchError(f"Unknown routing {routing!r}. Give a mode such as 'adaptive', or forwarding tables.")
    return routing.strip().casefold() if isinstance(routing, str) else routing_name(routing)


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
        group=pl.Series(groups, dtype=pl.Int64),
        alone_s=pl.Series(times_s[0], nan_to_null=True),
        repaired_s=pl.Series(times_s[1], nan_to_null=True),
    )


def _ranked(changes: pl.DataFrame, before_s: float, after_s: float) -> pl.DataFrame:
    repaired = pl.col("repaired_s")
    recovered = pl.lit(None, pl.Float64)
    if math.isinf(after_s):
        recovered = pl.when(repaired.is_finite()).then(1.0)
    elif after_s > before_s * (1 + BARELY_NOTICEABLE):
        recovered = pl.when(repaired.is_finite()).then((after_s - repaired) / (after_s - before_s))
    changes = changes.with_columns(alone_slowdown=pl.col("alone_s") / before_s, recovered=recovered)
    ranked = changes.sort(_COST, descending=True, nulls_last=True, maintain_order=True)
    return ranked.select(*IMPACT.dtypes, *DIFF.dtypes)


def _slower(slowdown: float) -> str:
    words = longer(1, slowdown, fine=True)
    return f"is {words.removesuffix('longer')}slower" if words.endswith("longer") else f"takes {words}"


def _cables_in_words(tied: pl.DataFrame) -> str:
    """Cables of equal cost, none of which is put before the others."""
    if tied.height == 1:
        return f"this cable: {tied['cable'][0]}"
    names = tied["cable"].head(_MOST_CABLES_NAMED).to_list()
    if tied.height > len(names):
        names.append(f"{tied.height - len(names):,} more")
    how = "cost the same" if tied["group"].n_unique() > 1 else "traded ports"
    return f"{tied.height:,} cables that {how}: {'; '.join(names[:-1])}; and {names[-1]}"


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
