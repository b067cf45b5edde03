"""A program as a pure JAX function of its parameters."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from workbench.compile.lower import Program, instance_delay_s, lower, unhindered
from workbench.compile.moving import Worth, conditions_of, moving_bar
from workbench.compile.types import Parameters
from workbench.engine.array.batches import ArraySolver
from workbench.engine.choice import Engine
from workbench.engine.local.callback import LocalSolver
from workbench.engine.problem import Array, Backward
from workbench.errors import WorkbenchError
from workbench.simulation.timing import ANSWERS, Timing, with_waits
from workbench.transport import Transport

jax.tree_util.register_dataclass(Transport)

# Up to this size, optimised code takes longer to compile than it saves in hundreds of gradients.
MOST_UNOPTIMIZED_ENTRIES = 200_000

Linearized = tuple[np.ndarray, Callable[[np.ndarray], tuple[dict[str, Any], bool]]]
"""An answer, and a function from its cotangent to those of the changes, and whether they follow the critical chain."""


class TracedProgram:
    """The stretches before, between and after the kernel's rounds are compiled each by itself.

    So the array kernel, which is the slow one to compile, is shared by all programs.
    """

    def __init__(self, program: Program, stated: Parameters, engine: Engine, most_spread: float = np.inf) -> None:
        self._program, self._stated, self.engine = program, stated, engine
        self.backward = Backward(np.zeros((), engine.dtype), np.asarray(most_spread, engine.dtype))
        solver: Any = LocalSolver if engine.kernel == "local" else ArraySolver
        delay_s = instance_delay_s(program)
        self._solvers = [solver(pieces, delay_s, engine.dtype) for pieces in program.rounds if pieces]
        self._waits_known_at = 1 if program.rounds[0] else 0
        self._stretch = jax.jit(self._until_next_round, static_argnums=(0, 1))
        options = _quick_to_compile() if program.entries <= MOST_UNOPTIMIZED_ENTRIES else None
        self._from_host = _compiled_both_ways(self._until_next_round, options)
        self._through_conditions = jax.jit(self._pulled_through_conditions, compiler_options=options)

    def inside(self, of: str, changes: dict[str, Any]) -> Array:
        """The answer when `changes` replace the stated parameters. Call it within the engine's scope."""
        return self._answer(self._stretch, of, changes, self.backward, None)

    def _answer(self, stretch: Callable, of: str, changes: dict[str, Any], how: Backward, weights: Any) -> Array:
        """`weights` may have a stand-in for each round's weights, to get their cotangents from the local kernel."""
        carried: Any = changes, how.skew
        for position, solver in enumerate(self._solvers):
            timing, inputs = stretch(position, None, *carried)
            carried = timing, solver.solve(inputs, how, *(weights[position : position + 1] if weights else ()))
        return stretch(len(self._solvers), of, *carried)

    def linearized(self, of: str, changes: dict[str, Any], skew: float, *, moves_routes: bool) -> Linearized:
        """The answer at the numpy `changes` that the program was routed for, and its pull-back, all on the host."""
        program, engine = self._program, self.engine
        split = program.routed.hop_routes.split if moves_routes else None
        how, inputs, weights = self.backward._replace(skew=np.asarray(skew, engine.dtype)), changes, None
        if split:
            added_us = np.zeros(len(program.routed.hops.route))
            inputs = changes | {"private_weight": program.constrained.limits.private_weight, "added_us": added_us}
            weights = [
                np.zeros(sum(each.problem.weights.nnz for each in pieces)) for pieces in program.rounds if pieces
            ]
        with engine.scope():
            value, kernels = jax.vjp(partial(self._answer, self._from_host, of), inputs, how, weights)

        def pull_back(cotangent: np.ndarray) -> tuple[dict[str, Any], bool]:
            with engine.scope():
                bars, how_bar, weights_bar = jax.device_get(kernels(np.asarray(cotangent, value.dtype)))
                if split:
                    shared = np.concatenate([np.zeros(0), *weights_bar])
                    worth = Worth(shared, bars.pop("private_weight"), bars.pop("added_us"))
                    moving = moving_bar(program, split, self._stated._replace(**changes), worth, skew)
                    bars = jax.tree.map(np.add, bars, jax.device_get(self._through_conditions(changes, moving)))
            return bars, bool(how_bar.most_spread)

        return np.asarray(value, np.float64), pull_back

    def _pulled_through_conditions(self, changes: dict[str, Any], bar: Any) -> dict[str, Any]:
        def conditions(changes: dict[str, Any]) -> Any:
            return conditions_of(self._program, jax.tree.map(jnp.asarray, self._stated._replace(**changes)))

        return jax.vjp(conditions, changes)[1](bar)[0]

    def _until_next_round(self, position: int, of: str | None, earlier: Any, solved: Any) -> Any:
        """The first stretch gets the changes and the skew, and the last gives the answer."""
        if position:
            timing = earlier._replace(times=self._solvers[position - 1].merged(earlier.times, solved))
        else:
            timing = self._unsolved(earlier, solved)
        if position == self._waits_known_at:
            timing = with_waits(self._program, timing)
        if of is not None:
            return ANSWERS[of](self._program, timing)
        # The kernels' loops end only on numbers that compare, so anything else is taken for 0.
        sound = jax.tree.map(lambda each: jnp.where((each >= 0) & (each < jnp.inf), each, 0), timing.quantities)
        return timing, self._solvers[position].inputs(sound)

    def _unsolved(self, changes: dict[str, Any], skew: Array) -> Timing:
        def as_array(values: Array) -> Array:
            array = jnp.asarray(values, self.engine.dtype)
            # XLA would work out all that follows from a constant while it compiles, a hundred times as slowly.
            return array if isinstance(values, jax.Array) else jax.lax.optimization_barrier(array)

        as_arrays = partial(jax.tree.map, as_array)
        program, changes = self._program, as_arrays(changes)
        if "private_weight" in changes:
            limits = program.constrained.limits._replace(private_weight=changes.pop("private_weight"))
            program = replace(program, constrained=program.constrained._replace(limits=limits))
        added_us = changes.pop("added_us", 0.0)
        given = self._stated._replace(**changes)
        quantities = as_arrays(lower(program, given, skew, added_us))
        return Timing(quantities, unhindered(program, quantities), as_arrays(given.compute_s), skew)

    def __call__(self, of: str, changes: dict[str, Any]) -> Array:
        """The answer in the caller's dtype, whatever the caller's 64-bit mode."""
        return _scoped(self, of, in_one_dtype(changes))

    def in_callers_dtype(self, of: str, changes: dict[str, Any]) -> Array:
        leaves = jax.tree.leaves(changes)
        answer = self.inside(of, changes).astype(jnp.result_type(*leaves))
        sound = jnp.stack([jnp.isfinite(answer).all(), *((leaf >= 0).all() for leaf in leaves)]).all()
        # Bad values must not pass for an answer, nor their gradient for convergence.
        return answer + jnp.where(sound, 0, jnp.nan).astype(answer.dtype) * sum(leaf.sum() for leaf in leaves)


@cache
def _quick_to_compile() -> dict[str, Any]:
    """Options that compile five times as fast. XLA does not promise to keep them."""
    options: dict[str, Any] = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(abs).lower(1).compile(options)
    except jax.errors.JaxRuntimeError:
        return {}
    return options


def _compiled_both_ways(stretch: Callable, options: dict[str, Any] | None) -> Callable:
    """For `jax.vjp` from the host. Only an outermost `jit` takes options, so each direction has its own."""
    forward = jax.jit(
        lambda position, of, *carried: jax.vjp(partial(stretch, position, of), *carried),
        static_argnums=(0, 1),
        compiler_options=options,
    )
    backward = jax.jit(lambda pull_back, bar: pull_back(bar), compiler_options=options)
    both = jax.custom_vjp(stretch, nondiff_argnums=(0, 1))
    both.defvjp(forward, lambda position, of, pull_back, bar: backward(pull_back, bar))
    return both


def in_one_dtype(changes: dict[str, Any]) -> dict[str, Any]:
    """It is settled before our scope is entered, where a weak type would widen."""
    changes = jax.tree.map(lambda values: jnp.asarray(values) * 1.0, changes)
    dtype = jnp.result_type(*jax.tree.leaves(changes))
    return jax.tree.map(lambda values: values.astype(dtype), changes)


# A caller's `grad` transposes after our scope has ended, so each pass has to enter the scope by itself.
@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _scoped(traced: TracedProgram, of: str, changes: dict[str, Any]) -> Array:
    with traced.engine.scope():
        return traced.in_callers_dtype(of, changes)


def _scoped_forward(traced: TracedProgram, of: str, changes: dict[str, Any]) -> tuple[Array, Any]:
    with traced.engine.scope():
        return jax.vjp(partial(traced.in_callers_dtype, of), differentiated_once(changes))


def _scoped_backward(traced: TracedProgram, of: str, pull_back: Any, cotangent: Array) -> tuple:
    with traced.engine.scope():
        return pull_back(cotangent)


_scoped.defvjp(_scoped_forward, _scoped_backward)


@jax.custom_jvp
def differentiated_once(changes: Any) -> Any:
    return changes


@differentiated_once.defjvp
def _refuse(changes: tuple, tangents: tuple) -> Any:
    raise WorkbenchError(
        "A FlowModel has no second derivatives, as its slopes jump wherever two events change places. For a "
        "curvature, take the difference of two gradients some way apart."
    )
