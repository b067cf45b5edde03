"""The whole run as one pure, differentiable function."""

import jax
import jax.numpy as jnp

from workbench.engine.events import State, advance, first_state, running
from workbench.engine.incidence import Array
from workbench.engine.problem import Quantities, Structure
from workbench.engine.reverse import NEVER, Tape, pull_back


@jax.jit
def record(structure: Structure, given: Quantities) -> Tape:
    """Run to the end, noting at which event each transfer came and went."""
    transfers, dtype = len(given.size), given.size.dtype

    def step(carry: tuple[State, Tape, Array]) -> tuple[State, Tape, Array]:
        state, tape, event = carry
        after, (rate, freeing) = advance(structure, given, state, jnp.zeros((), dtype))
        left = (after.drained != state.drained) & (given.size > 0)
        came = after.start != state.start
        # A departure leaves slower transfers as they were; an arrival can lower any rate.
        thaw_level = jnp.where(came & (given.size > 0), 0, jnp.where(freeing, rate, jnp.inf)).min()
        tape = tape._replace(
            left_at=jnp.where(left, 2 * event, tape.left_at),
            came_at=jnp.where(came, 2 * event + 1, tape.came_at),
            freeing=tape.freeing | freeing,
            time=jax.lax.dynamic_update_index_in_dim(tape.time, after.now, event, 0),
            thaw_level=jax.lax.dynamic_update_index_in_dim(tape.thaw_level, thaw_level, event, 0),
        )
        return after, tape, event + 1

    state = first_state(structure, given)
    never, per_event = jnp.full(transfers, NEVER, jnp.int32), jnp.zeros(2 * transfers + 1, dtype)
    tape = Tape(state.start, state.drained, never, never, jnp.zeros(transfers, bool), per_event, per_event)
    state, tape, _ = jax.lax.while_loop(lambda carry: running(carry[0]), step, (state, tape, jnp.int32(0)))
    return tape._replace(start=state.start, drained=state.drained)


@jax.custom_vjp
def solve(structure: Structure, given: Quantities) -> tuple[Array, Array]:
    """When each transfer starts and when it has drained; infinite for one that is starved."""
    return record(structure, given)[:2]


def _forward(structure: Structure, given: Quantities) -> tuple[tuple[Array, Array], tuple]:
    tape = record(structure, given)
    return tape[:2], (structure, given, tape)


def _backward(saved: tuple, cotangents: tuple[Array, Array]) -> tuple[None, Quantities]:
    return None, pull_back(*saved, *cotangents)


solve.defvjp(_forward, _backward)


@jax.jit
def solve_each(structures: Structure, given: Quantities) -> tuple[Array, Array]:
    """`solve` for problems of one shape, stacked on a first axis."""
    # The loops end only on numbers that compare, so anything else is taken for 0.
    given = Quantities(*(jnp.where(values >= 0, values, 0) for values in given))
    # Under a caller's jit the structures are constants, which XLA would spend seconds folding.
    return jax.lax.map(lambda problem: solve(*problem), (jax.lax.optimization_barrier(structures), given))
