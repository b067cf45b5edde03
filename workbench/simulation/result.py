"""What a simulation returns. Each table is built when it is first asked for."""

import time
from functools import cached_property

import numpy as np
import polars as pl

from workbench.checks import number
from workbench.compile.lower import Program, hop_latency_us
from workbench.display import summary_html
from workbench.errors import LimitError
from workbench.limits import check_limit
from workbench.notices import Noted, Notice, merged, warning
from workbench.routing.hops import expand as ranges
from workbench.routing.modes import routing_name
from workbench.routing.routes import Entries, as_matrix
from workbench.simulation import schemas
from workbench.simulation.descriptions import described_steps, node_names, own_columns
from workbench.simulation.expanded import Expanded
from workbench.simulation.numerics import Numerics
from workbench.simulation.solve import Solution
from workbench.simulation.stats import Stats
from workbench.simulation.timeline import Runs, Timeline
from workbench.simulation.timing import flow_rows, mean_fct_s, step_s
from workbench.units import BYTES_PER_S_PER_GBPS, format_seconds
from workbench.wording import counted
from workbench.workload.types import Flows

# Below this size, packet-level runs show flow times that queues decide. docs/validation.md has the figures.
SHORT_FLOW_BYTES = 100_000
# A notebook shows the range over hash seeds by itself if one run takes no longer than this.
MOST_RERUN_S = 0.5


class Result(Noted):
    """The times and link loads of one run of `wb.simulate`, with the inputs that gave them.

    Its tables are built when they are first read.

    Attributes:
        jct_s: The job completion time.
        assumptions: What is always true of such a run.
        warnings: What is doubtful in this job, and worth acting on. A clean run has none.
        stats: How it was computed: `kernel`, `device`, `events`, `transfers`, `solved_transfers` and `seconds`.
        job, fabric, workload, routing, transport, seed, tolerance, background: What was run.

    >>> result = wb.simulate(wb.clos(2, 2, 0, latency_us=0), wb.all_to_all(2, "2GB"))
    >>> round(result.jct_s, 3), result.links["utilization"].round(3).to_list()
    (0.02, [1.0, 1.0])
    """

    def __init__(
        self,
        expanded: Expanded,
        program: Program,
        numerics: Numerics,
        solution: Solution,
        started_s: float | None = None,
    ) -> None:
        # A program may come from another job of the same shape, whose names and sizes are not this one's.
        self._program = program = program.of_graph(expanded.graph)
        self._expanded = expanded
        self._numerics = numerics
        self._parameters = expanded.parameters
        self._timing = solution.timing
        self._timeline = Timeline(program, solution.timing)
        self.job = job = expanded.job
        self.fabric = job.fabric
        self.workload = job.workload
        self.routing = job.routing
        self.transport = job.transport
        self.seed = job.seed
        self.background = job.background
        self.tolerance = numerics.tolerance
        self.jct_s = float(self._timeline.node_s[0])
        tasks = program.folded.tasks
        solved = tasks.instance_count * ~tasks.is_wait
        self.stats = Stats(
            kernel=solution.engine.kernel,
            device=solution.engine.device_name,
            events=solution.events,
            transfers=int(solved @ program.folded.phase_runs[tasks.phase]),
            solved_transfers=int(solved.sum()) - solution.spared_transfers,
            seconds=0.0 if started_s is None else time.perf_counter() - started_s,
        )

    @cached_property
    def notices(self) -> tuple[Notice, ...]:  # type: ignore[override]
        """Its `warnings` and `assumptions` together."""
        return merged(self._expanded.notices, self._short_flows(), self._numerics.notices)

    @cached_property
    def jct_range_s(self) -> tuple[float, float]:
        """The least and the greatest job time over eight hash seeds, from this run's on. It takes further runs."""
        from workbench.simulation.evaluate import SEEDS, Runner, evaluate  # That module makes results.

        if not self.job.is_hashed:
            return self.jct_s, self.jct_s
        (others,) = evaluate([self.job.replace(seed=self.seed + 1)], Runner(self._numerics), seeds=SEEDS - 1)
        least_s, most_s = others.range_s
        return min(least_s, self.jct_s), max(most_s, self.jct_s)

    def _short_flows(self) -> list[Notice]:
        if not any(self._program.rounds):
            return []
        parts = self._program.graph.parts.objects
        sizes = (part.table["bytes"].to_numpy() for part in parts if isinstance(part, Flows))
        if short := sum(int(np.count_nonzero((each > 0) & (each < SHORT_FLOW_BYTES))) for each in sizes):
            text = "The model has no queues, so it makes the slowest of short flows too quick."
            flows = f"the {counted(short, 'flow')} under {SHORT_FLOW_BYTES // 1000} kB"
            return [warning("short-flows", f"{text} Read a percentile that rests on {flows} as a lower bound.")]
        return []

    @property
    def mean_fct_s(self) -> float:
        """The mean of `flows["fct_s"]`, without building that table."""
        return float(mean_fct_s(self._program, self._timing))

    @cached_property
    def _described(self) -> pl.DataFrame:
        return described_steps(self._program.graph)

    @property
    def _step_runs(self) -> np.ndarray:
        tree = self._program.graph.tree
        return tree.passes[tree.step_node]

    @cached_property
    def step_totals(self) -> pl.DataFrame:
        """A row per step as written, however often loops repeat it."""
        table = self._described.with_columns(runs=self._step_runs, total_s=step_s(self._program, self._timing))
        table = table.with_columns(mean_s=pl.when(pl.col("runs") > 0).then(pl.col("total_s") / pl.col("runs")))
        return schemas.STEP_TOTALS.arrange(_with_bandwidths(table, "mean_s"))

    @cached_property
    def steps(self) -> pl.DataFrame:
        """A row per run of a step, in order of start."""
        check_rows(self._step_runs.sum(), "result.steps", "result.step_totals")
        runs = self._timeline.runs()
        table = self._described[runs.step].with_columns(
            iteration=_iterations(runs),
            start_s=runs.start_s,
            finish_s=runs.start_s + runs.duration_s,
            duration_s=runs.duration_s,
        )
        return schemas.STEPS.arrange(_with_bandwidths(table, "duration_s"))

    @cached_property
    def jobs(self) -> pl.DataFrame:
        """A row per named part of the outermost `wb.parallel` or `wb.graph`, with its start and finish."""
        nodes, start_s, finish_s = self._timeline.jobs()
        names = node_names(self._program.graph)[nodes]
        return schemas.JOBS.arrange(pl.DataFrame({"job": names, "start_s": start_s, "finish_s": finish_s}).drop_nulls())

    @cached_property
    def flows(self) -> pl.DataFrame:
        """A row per flow, step by step. The rows of `wb.flows` keep their order and your own columns."""
        check_rows(flow_rows(self._program).sum(), "result.flows", "result.flows_once")
        return self._flows(self._timeline.runs(moving=True))

    @cached_property
    def flows_once(self) -> pl.DataFrame:
        """`flows` with only the first pass of each loop that nothing disturbs, as its other passes are the same."""
        return self._flows(self._timeline.runs(moving=True, once=True))

    def _flows(self, runs: Runs) -> pl.DataFrame:
        program, timing, names = self._program, self._timing, self.fabric.nodes["node"]
        run, instance, hop = self._timeline.flows(runs)
        hops, start_s = program.routed.hops, runs.phase_start_s[run] + timing.times.start[instance]
        table = pl.DataFrame(
            {
                "source": names[hops.source[hop]],
                "target": names[hops.target[hop]],
                "bytes": self._parameters.size_bytes[program.folded.instances.transfer[instance]] * hops.weight[hop],
                "start_s": start_s,
                "finish_s": start_s + timing.fct_s[instance],
                "fct_s": timing.fct_s[instance],
                "rtt_us": 2 * hop_latency_us(program.routed, self._parameters.latency_us)[hop],
                "step": runs.step[run],
                "name": self._described["name"][runs.step[run]],
                "iteration": _iterations(runs)[run],
            }
        )
        return schemas.FLOWS.arrange(table.hstack([column[hop] for column in own_columns(program.graph)]))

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

    def _link_loads(self, of_instances: np.ndarray) -> np.ndarray:
        constrained, routed = self._program.constrained, self._program.routed
        route = constrained.limits.row_route[constrained.instance_row]
        return routed.routes.link_loads(np.bincount(route, of_instances * self._program.instance_pull, routed.count))

    @cached_property
    def links(self) -> pl.DataFrame:
        """The bytes and the mean utilisation of each row of `fabric.links`."""
        folded = self._program.folded
        runs = folded.phase_runs[folded.tasks.phase][folded.instances.task]
        loads = self._link_loads(self._timing.quantities.size * BYTES_PER_S_PER_GBPS * runs)
        table = self._link_table(loads, "bytes", self.jct_s * BYTES_PER_S_PER_GBPS)
        return schemas.LINKS.arrange(table.with_columns(bytes=pl.col("forward_bytes") + pl.col("reverse_bytes")))

    @cached_property
    def step_links(self) -> pl.DataFrame:
        """The links that each step uses, with the bytes of one run."""
        program, first = self._program, self._program.transfers.first
        wire_bytes = np.zeros(first[-1] + 1)  # The last is for waits.
        gigabits = self._timing.quantities.size * program.instance_pull
        wire_bytes[program.folded.instances.transfer] = gigabits * BYTES_PER_S_PER_GBPS
        load = np.repeat(np.arange(len(first) - 1), np.diff(first))
        sizes = as_matrix(Entries(load, program.transfers.route, wire_bytes[:-1]), len(first) - 1, program.routed.count)
        directed = (sizes @ program.routed.routes.uses @ program.routed.routes.spread).tocsc()
        busier = directed[:, 0::2].maximum(directed[:, 1::2]).tocsr()
        busier.eliminate_zeros()
        busier.sort_indices()
        of_step = program.graph.loads.of_step
        counts = np.diff(busier.indptr)[of_step] * (self._step_runs > 0)
        check_limit("table_rows", counts.sum(), "result.step_links")
        step, entry = ranges(busier.indptr[of_step], counts)
        links = self.fabric.links.select("link", "tier")[busier.indices[entry]]
        return schemas.STEP_LINKS.arrange(links.with_columns(step=step, bytes=busier.data[entry]))

    def links_at(self, time_s: float) -> pl.DataFrame:
        """The rate on each link at one moment.

        Args:
            time_s: Seconds from the start of the job.

        Returns:
            A row for each row of `fabric.links`, with `forward_gbps`, `reverse_gbps` and `utilization`.

        >>> wb.simulate(wb.clos(2, 2, 0), wb.all_to_all(2, "2GB")).links_at(0.01)["forward_gbps"].to_list()
        [400.0, 400.0]
        """
        from workbench.engine.local.driver import fair_rates

        time_s, program, (start_s, busy_s) = number(time_s, "time_s"), self._program, self._timing.times
        runs, rates_gbps = self._timeline.runs(moving=True, at_s=time_s), np.zeros(len(start_s))
        # Phases that run at one time share no link.
        starts_s = dict(zip(program.folded.tasks.phase[runs.task], runs.phase_start_s, strict=True))
        for phase, phase_start_s in starts_s.items():
            problem, links, own = program.pieces[phase]
            age_s = time_s - phase_start_s - start_s[own]
            given = self._timing.quantities.at(links, own)
            is_running = (age_s >= 0) & (age_s < busy_s[own])
            rates_gbps[own] = fair_rates(problem, given._replace(size=given.size * is_running))
        return schemas.LINKS_AT.arrange(self._link_table(self._link_loads(rates_gbps), "gbps", 1))

    def _facts(self) -> str:
        how = f"{routing_name(self.routing)} routing, {self.job.transport_name} transport"
        return f"job time {format_seconds(self.jct_s)} on {self.fabric.name} ({how})"

    def _luck(self) -> str:
        if not self.job.is_hashed:
            return ""
        if self.stats.seconds > MOST_RERUN_S and "jct_range_s" not in vars(self):
            return f". That is with hash seed {self.seed}; jct_range_s spans several"
        least, most = map(format_seconds, self.jct_range_s)
        return f". Other hash seeds give {least} to {most}" if least != most else ""

    def __repr__(self) -> str:
        return f"<Result: {self._facts()}>"

    def _repr_html_(self) -> str:
        table = self.step_totals.select("name", "algorithm", "ranks", "runs", "mean_s", "total_s", "busbw_gbytes_per_s")
        return summary_html("Result", self._facts() + self._luck(), table, self.notices)


def _iterations(runs: Runs) -> np.ndarray:
    """How many times each run's step has run before."""
    counts, iteration = np.bincount(runs.step), np.empty(len(runs.step), np.int64)
    iteration[np.argsort(runs.step, kind="stable")] = ranges(np.zeros_like(counts), counts)[1]
    return iteration


def _with_bandwidths(table: pl.DataFrame, seconds: str) -> pl.DataFrame:
    algbw = pl.when(pl.col(seconds) > 0).then(pl.col("bytes") / pl.col(seconds) / 1e9)
    return table.with_columns(algbw_gbytes_per_s=algbw, busbw_gbytes_per_s=algbw * pl.col("bus")).drop("bus")


def check_rows(rows: float, table: str, instead: str) -> None:
    try:
        check_limit("table_rows", rows, table)
    except LimitError as error:
        raise LimitError(f"{error} {instead} has the same times without the repeats.") from None
