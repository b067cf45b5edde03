"""A plan as a pure JAX function of its parameters."""

from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from workbench.engine.devices import Hardware
from workbench.engine.incidence import Array, pad, shape_for
from workbench.engine.problem import Quantities, Structure, padded_structure
from workbench.engine.solve import solve_each
from workbench.simulation.lowering import ANSWERS, Parameters, Timing, lower, stated_parameters, unhindered_s
from workbench.simulation.plan import Plan
from workbench.transport import Transport

jax.tree_util.register_dataclass(Transport)


class Batch(NamedTuple):
    """Phases of one padded shape, and where in the plan's quantities each of their slots lies; -1 is padding."""

    structures: Structure
    instance: np.ndarray
    constraint: np.ndarray


class TracedPlan:
    """Three compiled parts. The engine, in the middle, is the slow one to compile and is shared by all plans."""

    def __init__(self, plan: Plan, machine: Hardware) -> None:
        self._plan, self._machine = plan, machine
        self._stated = stated_parameters(plan)
        self._batches = _batches(plan, machine.dtype)
        self.entries = sum(batch.structures.incidence.link.size for batch in self._batches) + len(plan.hops.source)
        self._before = jax.jit(self._quantities)
        self._after = jax.jit(self._answer, static_argnums=0)

    def inside(self, of: str, changes: dict[str, Any], skew: float = 0.0) -> Array:
        """The answer when `changes` replace the stated parameters. Call it within the machine's scope."""
        skews = np.asarray(skew, self._machine.dtype)
        padded, *whole = self._before(changes, skews)
        solved = [
            solve_each(batch.structures._replace(skew=np.full(len(batch.instance), skews)), given)
            for batch, given in zip(self._batches, padded, strict=True)
        ]
        return self._after(of, solved, *whole, skews)

    def _quantities(self, changes: dict[str, Any], skew: Array) -> tuple[list[Quantities], Array, Array, Array]:
        dtype = self._machine.dtype
        changes = jax.tree.map(lambda values: jnp.asarray(values, dtype), changes)
        whole = lower(self._plan, Parameters(**self._stated._asdict() | changes), skew)
        capacity = pad(whole.capacity, len(whole.capacity) + 1, 1, dtype)
        others = [pad(values, len(values) + 1, 0, dtype) for values in whole[1:]]
        padded = [
            Quantities(capacity[batch.constraint], *(values[batch.instance] for values in others))
            for batch in self._batches
        ]
        return padded, whole.delay.astype(dtype), unhindered_s(whole).astype(dtype), whole.latency.astype(dtype)

    def _answer(self, of: str, solved: list, start: Array, drained: Array, latency: Array, skew: Array) -> Array:
        for batch, (starts, drains) in zip(self._batches, solved, strict=True):
            real = np.flatnonzero(batch.instance.ravel() >= 0)
            instance = batch.instance.ravel()[real]
            start, drained = (
                start.at[instance].set(starts.ravel()[real]),
                drained.at[instance].set(drains.ravel()[real]),
            )
        return ANSWERS[of](self._plan, Timing(start, drained, drained + latency), skew)

    def __call__(self, of: str, changes: dict[str, Any]) -> Array:
        """The answer in the caller's dtype, whatever the caller's 64-bit mode."""
        changes = jax.tree.map(lambda values: jnp.asarray(values) * 1.0, changes)
        return _scoped(self, of, changes)

    def in_callers_dtype(self, of: str, changes: dict[str, Any]) -> Array:
        leaves = jax.tree.leaves(changes)
        answer = self.inside(of, changes).astype(jnp.result_type(*leaves))
        sound = jnp.stack([jnp.isfinite(answer).all(), *((leaf >= 0).all() for leaf in leaves)]).all()
        # Bad values must not pass for an answer, nor their gradient for convergence.
        return answer + jnp.where(sound, 0, jnp.nan).astype(answer.dtype) * sum(leaf.sum() for leaf in leaves)

    def scope(self) -> Any:
        return self._machine.scope()


# A caller's `grad` transposes after our scope has ended, so each pass has to enter the scope by itself.
@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _scoped(traced: TracedPlan, of: str, changes: dict[str, Any]) -> Array:
    with traced.scope():
        return traced.in_callers_dtype(of, changes)


def _scoped_forward(traced: TracedPlan, of: str, changes: dict[str, Any]) -> tuple[Array, Any]:
    with traced.scope():
        return jax.vjp(partial(traced.in_callers_dtype, of), changes)


def _scoped_backward(traced: TracedPlan, of: str, pull_back: Any, cotangent: Array) -> tuple:
    with traced.scope():
        return pull_back(cotangent)


_scoped.defvjp(_scoped_forward, _scoped_backward)


def _batches(plan: Plan, dtype: Any) -> list[Batch]:
    alike = defaultdict(list)
    for problem in plan.problems:
        if problem.needs_engine:
            shape = shape_for(problem.weights)
            structure = padded_structure(problem.weights, problem.order, shape, dtype)
            instance, constraint = (
                pad(np.arange(part.start, part.stop), length, -1, np.int32)
                for part, length in ((problem.instances, shape.transfers), (problem.constraints, shape.links))
            )
            alike[shape, structure.order and len(structure.order.floor)].append(Batch(structure, instance, constraint))
    return [jax.tree.map(lambda *leaves: np.stack(leaves), *members) for members in alike.values()]
