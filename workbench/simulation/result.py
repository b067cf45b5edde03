"""What a simulation returns. Each table is built when it is first asked for."""

from functools import cached_property

import numpy as np
import polars as pl

from workbench.display import summary_html
from workbench.engine import driver
from workbench.engine.devices import hardware
from workbench.engine.problem import Quantities
from workbench.errors import LimitError, WorkbenchError
from workbench.limits import check_limit
from workbench.routing.modes import routing_name
from workbench.simulation import lowering, schemas
from workbench.simulation.plan import Plan
from workbench.simulation.schedule import Step
from workbench.units import BYTES_PER_S_PER_GBPS, format_seconds, number
from workbench.workload.collectives import bus_factor
from workbench.workload.compose import FLOWS as GIVEN_FLOWS
from workbench.workload.types import Collective, Flows, Traffic


class Result:
    """The times and link loads of one run, with the inputs that gave them.

    `jct_s` is the job completion time. `warnings` lists what the model assumed or ignored.
    """

    def __init__(
        self, plan: Plan, quantities: Quantities, timing: lowering.Timing, tolerance: float, precision: str
    ) -> None:
        self._plan, self._quantities, self._timing = plan, quantities, timing
        self.fabric, self.workload, self.routing = plan.fabric, plan.workload, plan.routing
        self.transport, self.seed, self.tolerance = plan.transport, plan.seed, tolerance
        self.background = plan.background.given
        self._phase_s = lowering.phase_s(plan, timing)
        self.jct_s = float(self._phase_s @ plan.phase_runs)
        self.warnings = list(plan.warnings)
        if tolerance:
            self.warnings.append(f"Times are approximate: tolerance={tolerance:g} merged events that lie close.")
            if any(problem.order is not None for problem in plan.problems):
                self.warnings.append(
                    "Where sequences run side by side, a tolerance can move single flows' times a lot."
                )
        if precision != "float64":
            self.warnings.append(f"Times were computed in {precision}.")

    @property
    def mean_fct_s(self) -> float:
        """The mean of `flows["fct_s"]`, without building that table."""
        return float(lowering.mean_fct_s(self._plan, self._timing))

    @cached_property
    def _described(self) -> pl.DataFrame:
        columns = {name: schemas.STEPS.dtypes[name] for name in _DESCRIBED}
        return pl.DataFrame(map(_describe, self._plan.steps), columns | {"bus": pl.Float64}, orient="row")

    @cached_property
    def step_totals(self) -> pl.DataFrame:
        """A row per step as written, however often loops repeat it."""
        plan = self._plan
        runs = np.bincount(plan.occurrences.step, plan.phase_runs[plan.occurrences.phase], len(plan.steps))
        table = self._described.with_columns(runs=runs, total_s=lowering.step_s(plan, self._timing))
        table = table.with_columns(mean_s=pl.when(pl.col("runs") > 0).then(pl.col("total_s") / pl.col("runs")))
        return schemas.STEP_TOTALS.arrange(_with_bandwidths(table, "mean_s"))

    @cached_property
    def steps(self) -> pl.DataFrame:
        """A row per run of a step, in order of start."""
        _check_rows(self._plan.phase_runs[self._plan.occurrences.phase].sum(), "result.steps", "result.step_totals")
        table = self._runs(once=False).join(self._described, on="step", maintain_order="left")
        return schemas.STEPS.arrange(_with_bandwidths(table.drop("occurrence", "offset_s"), "duration_s"))

    def _runs(self, *, once: bool) -> pl.DataFrame:
        """Each run of each occurrence of a step, with the start of its phase as `offset_s`."""
        occurrences = self._plan.occurrences
        begin, end = lowering.occurrence_span_s(self._plan, self._timing)
        starts = self._plan.schedule.phase_starts(self._phase_s, once=once)
        phases = pl.DataFrame(
            {
                "phase": np.repeat(np.arange(len(starts)), [len(each) for each in starts] or 0),
                "offset_s": np.concatenate([np.zeros(0), *starts]),
            }
        )
        within = pl.DataFrame({"phase": occurrences.phase, "step": occurrences.step, "begin": begin, "end": end})
        offset = pl.col("offset_s")
        return (
            phases.join(within.with_row_index("occurrence"), on="phase", maintain_order="left_right")
            .select(
                "occurrence",
                "step",
                "offset_s",
                start_s=offset + pl.col("begin"),
                finish_s=offset + pl.col("end"),
                duration_s=pl.col("end") - pl.col("begin"),
                iteration=pl.int_range(pl.len()).over("step"),
            )
            .sort("start_s", maintain_order=True)
        )

    @cached_property
    def flows(self) -> pl.DataFrame:
        """A row per flow, step by step. The rows of `wb.flows` keep their order and your own columns."""
        plan = self._plan
        rows = plan.transfers.hops[plan.instances.transfer] @ plan.phase_runs[plan.instances.phase]
        _check_rows(rows, "result.flows", "result.flows_once")
        return self._flows(once=False)

    @cached_property
    def flows_once(self) -> pl.DataFrame:
        """`flows` with only the first pass of each loop that runs alone, as its other passes are the same."""
        return self._flows(once=True)

    def _flows(self, *, once: bool) -> pl.DataFrame:
        plan, timing, names = self._plan, self._timing, self.fabric.nodes["node"]
        hops = pl.DataFrame(
            {
                "transfer": plan.hops.transfer,
                "source": names[plan.hops.source],
                "target": names[plan.hops.target],
                "bytes": plan.transfers.size_bytes[plan.hops.transfer] * plan.hops.weight,
                "rtt_us": 2 * lowering.hop_latency_us(plan, self.fabric.links["latency_us"].to_numpy()),
            }
        ).hstack(self._own_columns())
        instances = pl.DataFrame(
            {"occurrence": plan.instances.occurrence, "transfer": plan.instances.transfer}
            | {"start_s": timing.start, "finish_s": timing.end, "fct_s": timing.end - timing.start}
        )
        table = (
            self._runs(once=once)
            .select(pl.col("occurrence").cast(pl.Int64), "step", "iteration", "offset_s")
            .join(self._described.select("step", "name"), on="step", maintain_order="left")
            .join(instances, on="occurrence", maintain_order="left_right")
            .with_columns(pl.col("start_s", "finish_s") + pl.col("offset_s"))
            .drop("occurrence", "offset_s")
            .join(hops, on="transfer", maintain_order="left_right")
        )
        return schemas.FLOWS.arrange(table.drop("transfer"))

    def _own_columns(self) -> list[pl.Series]:
        """The columns that the user added to tables of flows, with a row per hop."""
        parts = []
        for step in self._plan.steps:
            hops = sum(len(stage.source) for stage in step.expansion.stages)
            parts.append(pl.DataFrame({"source": pl.repeat(None, hops, dtype=pl.String, eager=True)}))
            if isinstance(step.leaf, Flows):
                own = GIVEN_FLOWS.unknown_columns(step.leaf.table)
                parts[-1] = step.leaf.table.select("source", *own)
        try:
            given = pl.concat(parts, how="diagonal_relaxed").drop("source") if parts else pl.DataFrame()
            ours = {*schemas.FLOWS.dtypes, "transfer"}
            return given.rename({name: f"{name}_given" for name in given.columns if name in ours}).get_columns()
        except pl.exceptions.PolarsError as error:
            raise WorkbenchError(f"Your own columns of wb.flows do not fit one table ({error}). Rename them.") from None

    def _link_table(self, directed: np.ndarray, unit: str, full: float) -> pl.DataFrame:
        """`full` is the load, in `unit`, that fills a link of 1 Gb/s."""
        forward, reverse = directed.reshape(-1, 2).T
        room = pl.col("capacity_gbps") * full
        return (
            self.fabric.links.select("link", "source", "target", "tier", "capacity_gbps")
            .with_columns(pl.Series(f"forward_{unit}", forward), pl.Series(f"reverse_{unit}", reverse))
            .with_columns(
                utilization=pl.when(room > 0).then(pl.Series(np.maximum(forward, reverse)) / room).otherwise(0)
            )
        )

    def _wire_bytes(self, runs: np.ndarray) -> np.ndarray:
        """Per transfer, when each instance runs so many times."""
        sizes = self._quantities.size * BYTES_PER_S_PER_GBPS * runs
        return np.bincount(self._plan.instances.transfer, sizes, len(self._plan.transfers.step))

    @cached_property
    def links(self) -> pl.DataFrame:
        """The bytes and the mean utilisation of each row of `fabric.links`."""
        plan = self._plan
        loads = plan.routes.link_loads(self._wire_bytes(plan.phase_runs[plan.instances.phase]))
        table = self._link_table(loads, "bytes", self.jct_s * BYTES_PER_S_PER_GBPS)
        return schemas.LINKS.arrange(table.with_columns(bytes=pl.col("forward_bytes") + pl.col("reverse_bytes")))

    @cached_property
    def step_links(self) -> pl.DataFrame:
        """The links that each step uses, with the bytes of one run."""
        plan = self._plan
        copies = np.bincount(plan.instances.transfer)[plan.instances.transfer]
        of_steps = plan.routes.grouped(self._wire_bytes(1 / copies), plan.transfers.step, len(plan.steps))
        loads = (of_steps.uses @ of_steps.spread).tocoo()
        table = pl.DataFrame({"step": loads.row, "row": loads.col // 2, "bytes": loads.data}).filter(
            pl.col("bytes") > 0
        )
        table = table.group_by("step", "row").agg(pl.col("bytes").max()).sort("step", "row")
        return schemas.STEP_LINKS.arrange(
            table.hstack(self.fabric.links.select("link", "tier")[table["row"]]).drop("row")
        )

    def links_at(self, time_s: float) -> pl.DataFrame:
        """The rate on each link at one instant of the job."""
        plan, rates_gbps = self._plan, np.zeros(2 * self.fabric.links.height)
        if found := plan.schedule.phase_at(self._phase_s, number(time_s, "time_s")):
            problem, time_s = plan.problems[found[0]], found[1]
            active = (self._timing.start <= time_s) & (time_s < self._timing.drained)
            given = problem.part_of(self._quantities._replace(size=self._quantities.size * active))
            rates = given.rate_cap * (given.size > 0)
            if problem.weights.shape[1]:
                with hardware("cpu").scope():
                    rates = driver.fair_rates(problem.weights, given)
            rates_gbps = plan.routes_of(plan.instances.transfer[problem.instances]).link_loads(rates)
        return schemas.LINKS_AT.arrange(self._link_table(rates_gbps, "gbps", 1))

    def _facts(self) -> str:
        traffic = [step.leaf for step in self._plan.steps if isinstance(step.leaf, Traffic)]
        transports = dict.fromkeys((leaf.transport or self.transport).name for leaf in traffic) or [self.transport.name]
        how = f"{routing_name(self.routing)} routing, {' and '.join(transports)} transport"
        return f"job time {format_seconds(self.jct_s)} on {self.fabric.name} ({how})"

    def __repr__(self) -> str:
        return f"<Result: {self._facts()}>"

    def _repr_html_(self) -> str:
        table = self.step_totals.select("name", "algorithm", "ranks", "runs", "mean_s", "total_s", "busbw_gbytes_per_s")
        return summary_html("Result", self._facts(), table, self.warnings)


_DESCRIBED = ("step", "name", "group", "kind", "algorithm", "ranks", "bytes")


def _describe(step: Step) -> tuple:
    """The `_DESCRIBED` columns and the bus factor."""
    leaf = step.leaf
    if isinstance(leaf, Collective):
        what: tuple = (
            leaf.kind,
            step.expansion.algorithm,
            leaf.group_size,
            leaf.size_bytes,
            bus_factor(leaf.kind, leaf.group_size),
        )
    elif isinstance(leaf, Flows):
        what = ("flows", None, None, leaf.table["bytes"].sum(), None)
    else:
        what = ("compute", None, None, None, None)
    return (step.number, leaf.name or what[0], step.group, *what)


def _with_bandwidths(table: pl.DataFrame, seconds: str) -> pl.DataFrame:
    algbw = pl.when(pl.col(seconds) > 0).then(pl.col("bytes") / pl.col(seconds) / 1e9)
    return table.with_columns(algbw_gbytes_per_s=algbw, busbw_gbytes_per_s=algbw * pl.col("bus")).drop("bus")


def _check_rows(rows: float, table: str, instead: str) -> None:
    try:
        check_limit("table_rows", rows, table)
    except LimitError as error:
        raise LimitError(f"{error} {instead} has the same times without the repeats.") from None
