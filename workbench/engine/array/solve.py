"""The whole run as one pure, differentiable function."""

import jax
import jax.numpy as jnp

from workbench.engine.array.events import State, advance, first_state, running
from workbench.engine.array.reverse import NEVER, Tape, pull_back
from workbench.engine.array.structure import Structure
from workbench.engine.problem import Array, Backward, Quantities, Times


@jax.jit
def record(structure: Structure, given: Quantities) -> Tape:
    """Run to the end, noting at which event each transfer came and went."""
    transfers, dtype, sized = len(given.size), given.size.dtype, given.size > 0

    def step(carry: tuple[State, Tape, Array]) -> tuple[State, Tape, Array]:
        state, tape, number = carry
        after, event = advance(structure, given, state, jnp.zeros((), dtype))
        left, came = (after.busy != state.busy) & sized, after.start != state.start
        # A departure leaves slower transfers as they were. An arrival can lower any rate, and so can crowding.
        thaw_level = jnp.where(came & sized, 0, jnp.where(event.freeing, event.rate, jnp.inf)).min()
        if given.loss is not None:
            thaw_level = jnp.zeros_like(thaw_level)
        tape = tape._replace(
            left_at=jnp.where(left, 2 * number, tape.left_at),
            came_at=jnp.where(came, 2 * number + 1, tape.came_at),
            freeing=tape.freeing | event.freeing,
            last_interval=jnp.where(left, event.due, tape.last_interval),
            interval=jax.lax.dynamic_update_index_in_dim(tape.interval, event.interval, number, 0),
            thaw_level=jax.lax.dynamic_update_index_in_dim(tape.thaw_level, thaw_level, number, 0),
        )
        return after, tape, number + 1

    state = first_state(structure, given)
    never, per_event = jnp.full(transfers, NEVER, jnp.int32), jnp.zeros(2 * transfers + 1, dtype)
    tape = Tape(Times(state.start, state.busy), never, never, jnp.zeros_like(sized), state.age, per_event, per_event)
    state, tape, _ = jax.lax.while_loop(lambda carry: running(carry[0]), step, (state, tape, jnp.int32(0)))
    return tape._replace(times=Times(state.start, state.busy))


@jax.custom_vjp
def solve(structure: Structure, given: Quantities, how: Backward) -> Times:
    return record(structure, given).times


def _forward(structure: Structure, given: Quantities, how: Backward) -> tuple[Times, tuple]:
    tape = record(structure, given)
    return tape.times, (structure, given, how, tape)


def _backward(saved: tuple, times_bar: Times) -> tuple[None, Quantities, Backward]:
    bars, how_bar = pull_back(*saved, times_bar)
    return None, bars, how_bar


solve.defvjp(_forward, _backward)


@jax.jit
def solve_each(structures: Structure, given: Quantities, how: Backward) -> Times:
    """`solve` for problems of one shape, stacked on a first axis."""
    # Under a caller's jit the structures are constants, which XLA would spend seconds folding.
    return jax.lax.map(lambda problem: solve(*problem, how), (jax.lax.optimization_barrier(structures), given))
