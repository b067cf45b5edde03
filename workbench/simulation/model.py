"""`wb.FlowModel`."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from workbench.engine.devices import hardware
from workbench.engine.incidence import Array
from workbench.engine.segments import namespace
from workbench.errors import WorkbenchError, choose
from workbench.fabric.core import Fabric
from workbench.routing.modes import Routing
from workbench.simulation.lowering import ANSWERS, check_not_starved, lower, stated_parameters
from workbench.simulation.plan import Plan
from workbench.simulation.simulate import run_plan
from workbench.simulation.traced import TracedPlan
from workbench.transport import Transport, as_transport
from workbench.units import float_array
from workbench.workload.background import Background
from workbench.workload.types import Workload

# A batch is cut into chunks of about this many entries for each device, which bounds its memory.
ENTRIES_PER_CHUNK = 2_000_000


class FlowModel:
    """A workload on a fabric as pure functions, to which `jax.jit`, `jax.grad` and `jax.vmap` apply.

    Routes and algorithms are fixed when the model is built; the arguments are those of `simulate`. Each function takes
    new values for any of the attributes below and keeps the stated values for the rest. JAX arrays in give a JAX array
    of their dtype out. Numpy arrays give numpy's float64. Bad values raise an error, but under a JAX transformation
    nothing can: there, they make the time and its gradient NaN.

    Attributes:
        capacity_gbps, latency_us: A value for each row of `fabric.links`.
        size_bytes: The payload of each transfer: a row of `wb.flows`, or one hop's bytes in a pipelined collective.
        transfer_step: The step of each transfer, as in `result.step_totals`.
        compute_s: A value for each step; 0 unless it is a compute step.
        transport: A JAX pytree, so gradients reach its fields.
    """

    def __init__(
        self,
        fabric: Fabric,
        workload: Workload,
        routing: Routing = "ecmp",
        transport: Transport | str | None = None,
        seed: int = 0,
        *,
        background: Background | None = None,
        device: Any = None,
        precision: str = "float64",
    ) -> None:
        self._machine = hardware(device, precision)
        self._plan = Plan(fabric, workload, routing, transport, seed, background)
        self._stated = stated = stated_parameters(self._plan)
        check_not_starved(self._plan, stated.capacity_gbps, lower(self._plan, stated))
        self.capacity_gbps, self.latency_us, self.size_bytes, self.compute_s = (np.array(v) for v in stated[:4])
        self.transport, self.transfer_step = stated.transport, self._plan.transfers.step.copy()
        self.fabric, self.workload, self.warnings = fabric, workload, list(self._plan.warnings)
        self._sharded: dict[str, Callable] = {}
        self._options = {"background": background, "device": device, "precision": precision}

    def __reduce__(self) -> tuple:
        """Devices and compiled code do not pickle, so a copy is built anew."""
        plan = self._plan
        return partial(FlowModel, **self._options), (
            plan.fabric,
            plan.workload,
            plan.routing,
            plan.transport,
            plan.seed,
        )

    @cached_property
    def _traced(self) -> TracedPlan:
        return TracedPlan(self._plan, self._machine)

    def jct_s(self, capacity_gbps: Array = None, **changes: Any) -> Array:
        """The job completion time. `changes` may be `latency_us`, `size_bytes`, `compute_s` and `transport`."""
        return self._answer("jct", capacity_gbps=capacity_gbps, **changes)

    def mean_fct_s(self, capacity_gbps: Array = None, **changes: Any) -> Array:
        """The mean flow completion time, with the arguments of `jct_s`."""
        return self._answer("mean_fct", capacity_gbps=capacity_gbps, **changes)

    def step_s(self, capacity_gbps: Array = None, **changes: Any) -> Array:
        """The total time in each step as written, with the arguments of `jct_s`."""
        return self._answer("steps", capacity_gbps=capacity_gbps, **changes)

    def value_and_gradient(self, capacity_gbps: Array = None, of: str = "jct") -> tuple[float, np.ndarray]:
        """`"jct"` or `"mean_fct"` in seconds, and its derivative by each link's capacity, in full precision."""
        return self._value_and_gradient(capacity_gbps, of, skew=0.0)

    def tied(self, capacity_gbps: Array = None, of: str = "jct", *, gradient: np.ndarray | None = None) -> np.ndarray:
        """For each link, whether its derivative is a share of one that it ties for with other links.

        Passing the `gradient` from `value_and_gradient` for the same arguments saves a run.
        """
        even = self.value_and_gradient(capacity_gbps, of)[1] if gradient is None else gradient
        skewed = self._value_and_gradient(capacity_gbps, of, skew=1.0)[1]
        rounding = 1e4 * np.finfo(self._machine.dtype).eps
        return np.abs(even - skewed) > rounding * (np.abs(even) + np.abs(even).max(initial=0))

    def _value_and_gradient(self, capacity_gbps: Array, of: str, skew: float) -> tuple[float, np.ndarray]:
        of = choose(of, ("jct", "mean_fct"), "quantity")
        given = self._stated.capacity_gbps if capacity_gbps is None else float_array(capacity_gbps, "capacity_gbps")
        changes = self._checked({"capacity_gbps": given})
        self._check_fed(changes)
        with self._machine.scope():
            value, pull_back = jax.vjp(partial(self._traced.inside, of, skew=skew), changes)
            gradient = pull_back(np.ones((), value.dtype))[0]["capacity_gbps"]
            return float(value), np.asarray(gradient, np.float64)

    def evaluate(self, capacity_gbps: Array = None, of: str = "jct", **changes: Any) -> np.ndarray:
        """`"jct"`, `"mean_fct"` or `"steps"` for many scenarios, given as arrays with a row each.

        They run as one vmapped program, in chunks, sharded over the devices if JAX has several.
        """
        of = choose(of, ANSWERS, "quantity")
        given = {"capacity_gbps": capacity_gbps, **changes}
        rows = self._checked({name: float_array(v, name) for name, v in given.items() if v is not None}, batched=True)
        self._check_fed(rows)
        if len({len(values) for values in rows.values()}) != 1:
            raise WorkbenchError("Give evaluate at least one array, and the same number of rows in each.")
        points, devices = len(next(iter(rows.values()))), len(self._machine.devices)
        if not points:
            return np.zeros((0, len(self.compute_s)) if of == "steps" else 0)
        most = max(1, min(-(-points // devices), ENTRIES_PER_CHUNK // max(self._traced.entries, 1)))
        chunk = devices << (most - 1).bit_length()
        answers = []
        with self._machine.scope():
            for first in range(0, points, chunk):
                taken = np.minimum(np.arange(first, first + chunk), points - 1)
                answers.append(np.asarray(self._batched(of)({name: values[taken] for name, values in rows.items()})))
        return np.concatenate(answers, dtype=np.float64)[:points]

    def _batched(self, of: str) -> Callable:
        batched = jax.vmap(partial(self._traced.inside, of))
        if len(self._machine.devices) == 1:
            return batched
        if of not in self._sharded:
            mesh, rows = jax.sharding.Mesh(np.array(self._machine.devices), ("rows",)), jax.P("rows")
            self._sharded[of] = jax.jit(
                jax.shard_map(batched, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False)
            )
        return self._sharded[of]

    def _answer(self, of: str, **given: Any) -> Array:
        changes = self._checked({name: values for name, values in given.items() if values is not None})
        if namespace(*jax.tree.leaves(changes)) is not np:
            self._check_fed(changes)
            return self._traced(of, changes)
        _, timing = run_plan(self._plan, self._stated._replace(**changes), self._machine)
        return ANSWERS[of](self._plan, timing)

    def _check_fed(self, changes: dict[str, Any]) -> None:
        """Name a starved flow before a compiled run, which cannot. A run from the host checks for itself."""
        given = changes.get("capacity_gbps")
        if given is None or isinstance(given, jax.core.Tracer):
            return
        for capacity_gbps in np.atleast_2d(np.asarray(given, np.float64)):
            if self._plan.background.has_load or not capacity_gbps[self._stated.capacity_gbps > 0].all():
                quantities = lower(self._plan, self._stated._replace(capacity_gbps=capacity_gbps))
                check_not_starved(self._plan, capacity_gbps, quantities)

    def _checked(self, changes: dict[str, Any], *, batched: bool = False) -> dict[str, Any]:
        checked: dict[str, Any] = {}
        for word, values in changes.items():
            name = choose(word, self._stated._fields[: 4 if batched else 5], "model parameter")
            if name == "transport":
                checked[name] = as_transport(values)
                continue
            checked[name] = values = values if isinstance(values, jax.Array) else float_array(values, name)
            if values.shape[int(batched) :] != getattr(self._stated, name).shape:
                rows = "a row per scenario, each with " * batched
                raise WorkbenchError(f"{name} has shape {values.shape}. Give {rows}the shape of model.{name}.")
            if isinstance(values, jax.core.Tracer):
                continue
            known = np.asarray(values, np.float64)
            if not (np.isfinite(known) & (known >= 0)).all():
                raise WorkbenchError(f"{name} must hold finite numbers of at least 0.")
        return checked
