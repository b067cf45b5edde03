"""`wb.FlowModel`."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from workbench.checks import float_array
from workbench.compile.lower import Program, check_not_starved, lower
from workbench.compile.reuse import Recent
from workbench.compile.types import Parameters
from workbench.engine.choice import SMALL_TRANSFERS, Engine
from workbench.engine.problem import Array
from workbench.engine.segments import namespace
from workbench.errors import WorkbenchError, choose
from workbench.fabric.core import Fabric
from workbench.limits import check_limit
from workbench.notices import Noted, merged, warning
from workbench.routing.hops import expand as ranges
from workbench.routing.modes import Routing
from workbench.simulation.job import Job, as_job
from workbench.simulation.numerics import Numerics, numerics_of
from workbench.simulation.rerouted import rerouted
from workbench.simulation.solve import solve
from workbench.simulation.timeline import Timeline
from workbench.simulation.timing import ANSWERS, flow_rows
from workbench.simulation.traced import Linearized, TracedProgram
from workbench.simulation.variants import Compiled, Variants
from workbench.transport import Transport, as_transport
from workbench.workload.background import Background
from workbench.workload.types import Workload

# A batch is cut into chunks of about this many transfers and hops for each device, which bounds its memory.
ENTRIES_PER_CHUNK = 500_000
ENTRIES_PER_ACCELERATOR_CHUNK = 32_000_000
# On one CPU, fewer scenarios than this are solved one by one sooner than a batch is compiled.
ROWS_WORTH_A_BATCH = 2_000
# For each kind of gradient, how far the exact one may spread before the critical chain takes its place.
MOST_SPREAD = {"auto": 4.0, "exact": np.inf, "critical-chain": 0.0}
MIXED_EFFICIENCIES = warning(
    "mixed-transports",
    "Steps with a transport of their own compete with other steps for hosts' links, so the derivatives by the run's "
    "nic_efficiency and scale_up_efficiency are NaN.",
)

# So that a model of the same things, as each call of a study builds, compiles nothing.
_TRACED: Recent[TracedProgram] = Recent(most=8, most_size=2_000_000)


class FlowModel(Noted):
    """A workload on a fabric as pure functions, to which `jax.jit`, `jax.grad` and `jax.vmap` apply.

    Each function takes new values for any of the attributes below, and keeps the stated values for the rest.
    JAX arrays in give a JAX array of their dtype out. Numpy arrays give numpy's float64.
    Bad values raise an error, but under a JAX transformation nothing can: there, the time and its gradient are NaN.

    Algorithms are fixed when the model is built, and so are all routes but adaptive ones, which follow the values
    given, also in gradients. Only calls with numpy arrays use a `tolerance`; gradients rest on exact runs.

    Args:
        fabric, workload, routing, transport, seed, background, device, precision, tolerance, kernel: As in `simulate`.
        gradient: `"exact"`; `"critical-chain"`, which charges each instant of the path that ends last to what holds
            it back; or `"auto"` for the exact one, unless the run is so jagged that it would be noise.

    Attributes:
        capacity_gbps, latency_us: A value for each row of `fabric.links`.
        size_bytes: The payload of each transfer: a row of `wb.flows`, or one hop's bytes in a pipelined collective.
        transfer_step: The step of each transfer, as in `result.step_totals`.
        compute_s: A value for each step; 0 unless it is a compute step.
        transport: A JAX pytree, so gradients reach its fields.
        job, assumptions, warnings: What it models, as in a `Result`.

    >>> model = wb.FlowModel(wb.clos(2, 2, 0, latency_us=0), wb.all_to_all(2, "10GB"))
    >>> model.jct_s().round(3), model.jct_s(2 * model.capacity_gbps).round(3)
    (np.float64(0.1), np.float64(0.05))
    """

    def __init__(
        self,
        fabric: Fabric | Job,
        workload: Workload | None = None,
        routing: Routing | None = None,
        transport: Transport | str | None = None,
        seed: int | None = None,
        *,
        background: Background | None = None,
        device: Any = None,
        precision: str = "float64",
        tolerance: float = 0.0,
        kernel: str = "auto",
        gradient: str = "auto",
    ) -> None:
        self._gradient = choose(gradient, MOST_SPREAD, "gradient")
        self.job = job = as_job(fabric, workload, routing, transport, seed, background)
        self._numerics = numerics_of(tolerance, device, precision, kernel)
        self._variants = Variants(job)
        expanded, self._program = self._variants.own
        self._stated = stated = expanded.parameters
        check_not_starved(self._program, stated.capacity_gbps, lower(self._program, stated))
        self.fabric = job.fabric
        self.workload = job.workload
        self.transport = job.transport
        self.capacity_gbps = np.array(stated.capacity_gbps)
        self.latency_us = np.array(stated.latency_us)
        self.compute_s = np.array(stated.compute_s)
        mixed = [MIXED_EFFICIENCIES] * self._program.constrained.mixes_transports
        self.notices = merged(expanded.notices, self._numerics.notices, mixed)
        self._traced_programs: dict[tuple, TracedProgram] = {}
        self._flow_orders: dict[Program, tuple[np.ndarray, np.ndarray]] = {}
        self._linearizations: Recent[Linearized] = Recent(most=1, most_size=1)
        self._sharded: dict[tuple, Callable] = {}

    def __reduce__(self) -> tuple:
        """Compiled code does not pickle, so a copy is built anew."""
        return partial(FlowModel, **self._numerics.keywords, gradient=self._gradient), (self.job,)

    @cached_property
    def size_bytes(self) -> np.ndarray:
        """The stated payload of each transfer."""
        return self._stated.size_bytes[self._transfers_by_step[1]]

    @cached_property
    def transfer_step(self) -> np.ndarray:
        """The step of each transfer."""
        return self._transfers_by_step[0]

    @cached_property
    def _transfers_by_step(self) -> tuple[np.ndarray, np.ndarray]:
        first, load = self._program.transfers.first, self._program.graph.loads.of_step
        check_limit("flows", np.diff(first)[load].sum(), "The list of every step's transfers")
        return ranges(first[load], np.diff(first)[load])

    def jct_s(self, capacity_gbps: Array = None, **changes: Any) -> Array:
        """The job completion time.

        Args:
            capacity_gbps: A rate for each row of `fabric.links`; the stated ones by default.
            changes: New values for any of `latency_us`, `size_bytes`, `compute_s` and `transport`.

        Returns:
            Seconds.
        """
        return self._answer("jct", capacity_gbps=capacity_gbps, **changes)

    def mean_fct_s(self, capacity_gbps: Array = None, **changes: Any) -> Array:
        """The mean flow completion time.

        Args:
            capacity_gbps, changes: As for `jct_s`.

        Returns:
            Seconds.

        >>> model = wb.FlowModel(wb.clos(2, 2, 0, latency_us=0), wb.all_to_all(2, "10GB"))
        >>> model.mean_fct_s(size_bytes=[5e9, 15e9]).round(3)
        np.float64(0.2)
        """
        return self._answer("mean_fct", capacity_gbps=capacity_gbps, **changes)

    def step_s(self, capacity_gbps: Array = None, **changes: Any) -> Array:
        """The total time in each step as written.

        Args:
            capacity_gbps, changes: As for `jct_s`.

        Returns:
            Seconds, for each row of `result.step_totals`.

        >>> model = wb.FlowModel(wb.clos(2, 2, 0, latency_us=0), wb.all_to_all(2, "10GB"))
        >>> model.step_s().round(3)
        array([0.1])
        """
        return self._answer("steps", capacity_gbps=capacity_gbps, **changes)

    def fct_s(self, capacity_gbps: Array = None, **changes: Any) -> Array:
        """Each flow's completion time, so that a percentile can be an objective.

        Args:
            capacity_gbps, changes: As for `jct_s`.

        Returns:
            A time for each row of `result.flows`, in the order that this table has at the stated values.

        >>> import jax
        >>> model = wb.FlowModel(wb.clos(8, 4), wb.arrivals(8, count=200, per_s=1e4, size="10MB"))
        >>> slope = jax.grad(lambda gbps: jax.numpy.percentile(model.fct_s(gbps), 99))(model.capacity_gbps)
        >>> bool(slope.sum() < 0)
        True
        """
        return self._answer("flows", capacity_gbps=capacity_gbps, **changes)

    def value_and_gradient(
        self, capacity_gbps: Array = None, of: str = "jct", *, reroute: bool = True
    ) -> tuple[float, np.ndarray]:
        """A time and its derivative by each link's capacity, in full precision whatever JAX's settings.

        Args:
            capacity_gbps: As for `jct_s`.
            of: `"jct"` or `"mean_fct"`.
            reroute: Whether adaptive routes follow these capacities, and move in the derivative. If not, they stay
                as the stated capacities have them, and a loop of calls compiles only once.

        Returns:
            The time in seconds, and seconds per Gb/s for each row of `fabric.links`. Links that tie share a derivative.

        >>> model = wb.FlowModel(wb.clos(2, 2, 0, latency_us=0), wb.all_to_all(2, "10GB"))
        >>> model.value_and_gradient()[1].round(6)
        array([-0.000125, -0.000125])
        """
        return self._value_and_gradient(capacity_gbps, of, skew=0.0, reroute=reroute)[:2]

    def gradient_method(self, capacity_gbps: Array = None, of: str = "jct") -> str:
        """How the gradient is found here.

        Args:
            capacity_gbps, of: As for `value_and_gradient`.

        Returns:
            `"exact"`, or `"critical-chain"` if any part of the run takes that.

        >>> wb.FlowModel(wb.clos(4, 4), wb.all_to_all(4, "10GB")).gradient_method()
        'exact'
        """
        return self._value_and_gradient(capacity_gbps, of, skew=0.0)[2]

    def tied(self, capacity_gbps: Array = None, of: str = "jct", *, gradient: np.ndarray | None = None) -> np.ndarray:
        """Which links help only if others are upgraded with them.

        Args:
            capacity_gbps, of: As for `value_and_gradient`.
            gradient: What that gave for the same arguments, which saves a run.

        Returns:
            For each link, whether its derivative is a share of one that it ties for with other links.

        >>> model = wb.FlowModel(wb.clos(2, 2, 0, latency_us=0), wb.all_to_all(2, "10GB"))
        >>> model.tied()
        array([ True,  True])
        """
        even = self.value_and_gradient(capacity_gbps, of)[1] if gradient is None else gradient
        skewed = self._value_and_gradient(capacity_gbps, of, skew=1.0)[1]
        rounding = 1e4 * np.finfo(self._numerics.engine(self._program).dtype).eps
        return np.abs(even - skewed) > rounding * (np.abs(even) + np.abs(even).max(initial=0))

    def _value_and_gradient(
        self, capacity_gbps: Array, of: str, skew: float, reroute: bool = True
    ) -> tuple[float, np.ndarray, str]:
        of = choose(of, ("jct", "mean_fct"), "quantity")
        given = self._stated.capacity_gbps if capacity_gbps is None else float_array(capacity_gbps, "capacity_gbps")
        changes = self._checked({"capacity_gbps": given})
        value, pull_back = self._linearized(of, changes, skew, reroute=reroute)
        bars, is_chain = pull_back(np.ones(()))
        return float(value), np.asarray(bars["capacity_gbps"], np.float64), "critical-chain" if is_chain else "exact"

    def _linearized(self, of: str, changes: dict[str, Any], skew: float = 0.0, *, reroute: bool = True) -> Linearized:
        def make() -> Linearized:
            variants = self._variants
            compiled = variants.routed_for(of, changes) if reroute else variants.with_stated_routes(changes)
            program, moves_routes = compiled.program, reroute and variants.adapts
            _check_fed(compiled, changes)
            # Only the local kernel knows what the weights are worth.
            numerics = Numerics(kernel="local") if moves_routes and program.routed.hop_routes.split else self._numerics
            traced = self._traced(changes, compiled, numerics.engine(program))
            if of != "flows":
                return traced.linearized(of, changes, skew, moves_routes=moves_routes)
            rows = self._flow_instances(changes, program)
            times_s, pull_back = traced.linearized("instances", changes, skew, moves_routes=moves_routes)
            return times_s[rows], lambda bar: pull_back(np.bincount(rows, bar, len(times_s)))

        key = of, skew, reroute, list(changes), [np.array(leaf) for leaf in jax.tree.leaves(changes)]
        return self._linearizations.get(key, make, lambda _: 1)

    def evaluate(self, capacity_gbps: Array = None, of: str = "jct", **changes: Any) -> np.ndarray:
        """Many scenarios at once. Where that is quicker, they run as one vmapped program, sharded over the devices.

        Args:
            capacity_gbps: A row per scenario, with a rate for each link.
            of: `"jct"`, `"mean_fct"` or `"steps"`.
            changes: Rows of `latency_us`, `size_bytes` or `compute_s`, likewise.

        Returns:
            Seconds, in a row per scenario.

        >>> model = wb.FlowModel(wb.clos(2, 2, 0, latency_us=0), wb.all_to_all(2, "10GB"))
        >>> model.evaluate([[400, 400], [400, 100]]).round(3)
        array([0.1, 0.4])
        """
        of = choose(of, ("jct", "mean_fct", "steps"), "quantity")
        given = {"capacity_gbps": capacity_gbps, **changes}
        rows = self._checked({name: float_array(v, name) for name, v in given.items() if v is not None}, batched=True)
        if len({len(values) for values in rows.values()}) != 1:
            raise WorkbenchError("Give evaluate at least one array, and the same number of rows in each.")
        points = len(next(iter(rows.values())))
        if not points:
            return np.zeros((0, len(self.compute_s)) if of == "steps" else 0)
        engine = self._numerics.engine(self._program, is_traced=True)
        if not self._suits_a_batch(engine, points):
            return np.array([self._on_host(of, {name: rows[name][at] for name in rows}) for at in range(points)])
        _check_fed(self._variants.with_stated_routes(rows), rows)
        entries = ENTRIES_PER_ACCELERATOR_CHUNK if engine.takes_batches else ENTRIES_PER_CHUNK
        most = max(1, min(-(-points // len(engine.devices)), entries // self._program.entries))
        chunk = len(engine.devices) << (most - 1).bit_length()
        answers, batched = [], self._batched(of, rows)
        with engine.scope():
            for first in range(0, points, chunk):
                taken = np.minimum(np.arange(first, first + chunk), points - 1)
                answers.append(np.asarray(batched({name: values[taken] for name, values in rows.items()})))
        return np.concatenate(answers, dtype=np.float64)[:points]

    def _suits_a_batch(self, engine: Engine, points: int) -> bool:
        if engine.kernel == "local" or self._variants.adapts:
            return False
        if len(engine.devices) > 1 or engine.devices[0].platform != "cpu":
            return True
        return self._program.largest_problem <= SMALL_TRANSFERS and points >= ROWS_WORTH_A_BATCH

    def _batched(self, of: str, rows: dict[str, Any]) -> Callable:
        traced = self._traced(rows)
        batched = jax.vmap(partial(traced.inside, of))
        if len(traced.engine.devices) == 1:
            return batched
        if (traced, of) not in self._sharded:
            mesh, by_row = jax.sharding.Mesh(np.array(traced.engine.devices), ("rows",)), jax.P("rows")
            sharded = jax.shard_map(batched, mesh=mesh, in_specs=by_row, out_specs=by_row, check_vma=False)
            self._sharded[traced, of] = jax.jit(sharded)
        return self._sharded[traced, of]

    def _answer(self, of: str, **given: Any) -> Array:
        changes = self._checked({name: values for name, values in given.items() if values is not None})
        if namespace(*jax.tree.leaves(changes)) is np:
            return self._on_host(of, changes)
        rows = self._flow_instances(changes) if of == "flows" else None
        if "transport" in changes and self._program.constrained.mixes_transports:
            changes["transport"] = _with_fixed_efficiencies(changes["transport"], self.transport)
        if self._variants.may_move_routes(changes):
            shape = (len(rows),) if rows is not None else self.compute_s.shape if of == "steps" else ()
            value = partial(self._on_host, of, numerics=self._numerics.exact())
            return rerouted(shape, value, lambda at, bar: self._linearized(of, at)[1](bar)[0], changes)
        _check_fed(self._variants.with_stated_routes(changes), changes)
        return self._traced(changes)(of, changes) if rows is None else self._traced(changes)("instances", changes)[rows]

    def _on_host(self, of: str, changes: dict[str, Any], numerics: Numerics | None = None) -> Array:
        expanded, program = self._variants.routed_for(of, changes)
        timing = solve(program, expanded.parameters._replace(**changes), numerics or self._numerics).timing
        return timing.fct_s[self._flow_instances(changes, program)] if of == "flows" else ANSWERS[of](program, timing)

    def _traced(
        self, changes: dict[str, Any], compiled: Compiled | None = None, engine: Engine | None = None
    ) -> TracedProgram:
        """Models that differ only in their capacities share one, as long as those are among the changes."""
        unmoved = self._variants.with_stated_routes(changes)
        expanded, program = compiled = compiled or unmoved
        stated, engine = expanded.parameters, engine or self._numerics.engine(program, is_traced=True)
        own = program, engine, "capacity_gbps" in changes
        if compiled is unmoved and own in self._traced_programs:
            return self._traced_programs[own]
        traced = _TRACED.get(
            (engine, self._gradient, stated[1:] if "capacity_gbps" in changes else stated[:], expanded.key()),
            lambda: TracedProgram(program, stated, engine, MOST_SPREAD[self._gradient]),
            lambda _: program.entries,
        )
        if compiled is unmoved:
            self._traced_programs[own] = traced
        return traced

    def _flow_instances(self, changes: dict[str, Any], program: Program | None = None) -> np.ndarray:
        """The instance behind each row of `result.flows`, in `program` if that has other routes than the stated."""
        expanded, own = self._variants.with_stated_routes(changes)
        if own not in self._flow_orders:
            self._flow_orders[own] = self._flows_by_step(own, expanded.parameters)
        rows, instances = self._flow_orders[own]
        if program is not None and program is not own:
            instances = self._flows_by_step(program, expanded.parameters._replace(**changes))[1]
        return instances[np.argsort(rows)]

    def _flows_by_step(self, program: Program, given: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """The rows of `result.flows`, step by step, and their instances. They take a run to find."""
        check_limit("table_rows", flow_rows(program).sum(), "The list of flows")
        timeline = Timeline(program, solve(program, given, self._numerics).timing)
        runs = timeline.runs(moving=True)
        run, instances, _ = timeline.flows(runs)
        rows = np.argsort(runs.step[run], kind="stable")
        return rows, instances[rows]

    def _checked(self, changes: dict[str, Any], *, batched: bool = False) -> dict[str, Any]:
        checked: dict[str, Any] = {}
        for word, values in changes.items():
            name = choose(word, Parameters._fields[: 4 if batched else 5], "model parameter")
            if name == "transport":
                checked[name] = as_transport(values)
                continue
            checked[name] = values = values if isinstance(values, jax.Array) else float_array(values, name)
            if values.shape[int(batched) :] != getattr(self, name).shape:
                rows = "a row per scenario, each with " if batched else ""
                raise WorkbenchError(f"{name} has shape {values.shape}. Give {rows}the shape of model.{name}.")
            if isinstance(values, jax.core.Tracer):
                continue
            known = np.asarray(values, np.float64)
            if not (np.isfinite(known) & (known >= 0)).all():
                raise WorkbenchError(f"{name} must hold finite numbers of at least 0.")
        return checked


def _check_fed(compiled: Compiled, changes: dict[str, Any]) -> None:
    """Name a starved flow before a compiled run, which cannot. A run from the host checks for itself."""
    given, program, stated = changes.get("capacity_gbps"), compiled.program, compiled.expanded.parameters
    if given is None or isinstance(given, jax.core.Tracer):
        return
    for capacity_gbps in np.atleast_2d(np.asarray(given, np.float64)):
        if program.background.has_load or not capacity_gbps[stated.capacity_gbps > 0].all():
            check_not_starved(program, capacity_gbps, lower(program, stated._replace(capacity_gbps=capacity_gbps)))


def _with_fixed_efficiencies(given: Transport, stated: Transport) -> Transport:
    """The weights hold the stated efficiencies. Another value, or a derivative, must come out as NaN."""

    def fixed(name: str) -> Array:
        return getattr(stated, name) + jnp.sqrt(-((getattr(given, name) - getattr(stated, name)) ** 2))

    return replace(given, nic_efficiency=fixed("nic_efficiency"), scale_up_efficiency=fixed("scale_up_efficiency"))
