"""Several problems as one differentiable step of a JAX function, which calls back to the host in both directions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from workbench.engine.local import driver
from workbench.engine.local.events import LOG
from workbench.engine.problem import Array, Backward, Piece, Quantities, Times

_LOG_WORDS = LOG.itemsize // 4


class LocalSolver:
    """It has the methods of `ArraySolver`. Call them in 64-bit mode."""

    def __init__(self, pieces: list[Piece], delay: np.ndarray, dtype: Any) -> None:
        self._pieces, self._is_solved = pieces, np.zeros(len(delay), bool)
        for piece in pieces:
            self._is_solved[piece.transfers] = True

    def inputs(self, whole: Quantities) -> Quantities:
        return whole

    def solve(self, inputs: Quantities, how: Backward, weights: Array = None) -> Times:
        """`weights` stands for those of all pieces, laid end to end. It is never read, but gets their cotangent."""
        return _solve(self, Backward(*map(jnp.atleast_1d, how)), inputs, weights)

    def merged(self, whole: Times, solved: Times) -> Times:
        return jax.tree.map(partial(jnp.where, self._is_solved), solved, whole)

    def run(self, given: Quantities) -> Times:
        whole = Times(*np.zeros((2, len(given.size))))
        for problem, links, transfers in self._pieces:
            whole.start[transfers], whole.busy[transfers] = driver.run(problem, given.at(links, transfers))[0]
        return whole

    def record(self, given: Quantities) -> tuple[Times, np.ndarray]:
        whole, log = Times(*np.zeros((2, len(given.size)))), np.zeros((len(given.size), 2), LOG)
        for problem, links, transfers in self._pieces:
            times, own = driver.record(problem, given.at(links, transfers))
            whole.start[transfers], whole.busy[transfers], log[transfers] = *times, own.reshape(-1, 2)
        return whole, log.view(np.uint32)

    def pull_back(
        self, how: Backward, given: Quantities, weights: Array, times: Times, log: np.ndarray, times_bar: Times
    ) -> tuple[Backward, Quantities, Array]:
        how_bar, whole, weights_bar = jax.tree.map(np.zeros_like, (how, given, weights))
        end = 0
        how = Backward(*(each.item() for each in how))
        for problem, links, transfers in self._pieces:
            own, own_bar = (Times(each.start[transfers], each.busy[transfers]) for each in (times, times_bar))
            own_log = np.ascontiguousarray(log[transfers]).view(LOG).ravel()
            entries = slice(end, end := end + problem.weights.nnz)
            if not (own_bar.start.any() or own_bar.busy.any()):
                continue
            part = None if weights is None else weights_bar[entries]
            found, is_chain = driver.pull_back(problem, given.at(links, transfers), own, own_log, own_bar, how, part)
            how_bar.most_spread[0] += is_chain
            whole.capacity[links] += found.capacity  # Problems may share their links.
            for values, part in zip(whole[1:], found[1:], strict=True):
                if part is not None:
                    values[transfers] = part
        return how_bar, whole, weights_bar


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _solve(solver: LocalSolver, how: Backward, given: Quantities, weights: Array) -> Times:
    return on_host(solver.run, _times_like(given), given)


def _forward(solver: LocalSolver, how: Backward, given: Quantities, weights: Array) -> tuple[Times, tuple]:
    log_like = jax.ShapeDtypeStruct((len(given.size), 2 * _LOG_WORDS), np.uint32)
    times, log = on_host(solver.record, (_times_like(given), log_like), given)
    return times, (how, given, weights, times, log)


def _backward(solver: LocalSolver, saved: tuple, times_bar: Times) -> tuple[Backward, Quantities, Array]:
    return on_host(solver.pull_back, saved[:3], *saved, times_bar)


_solve.defvjp(_forward, _backward)


def _times_like(given: Quantities) -> Times:
    return Times(*[jax.ShapeDtypeStruct((len(given.size),), np.float64)] * 2)


def on_host(function: Callable, like: Any, *arguments: Any) -> Any:
    """`function` of numpy arrays. Outside `jit` and `vmap` it is simply called, so Ctrl-C can stop it."""
    if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments)):
        return jax.device_put(function(*jax.device_get(arguments)))

    # A callback runs outside our 64-bit scope, where JAX would round float64. So all travels as words.
    def on_words(*words: Any) -> Any:
        plain = jax.tree.map(lambda leaf, was: np.array(leaf).view(was.dtype).reshape(was.shape), words, given)
        found = function(*plain)
        return jax.tree.map(lambda leaf, sent: np.ravel(leaf).view(np.uint32).reshape(sent.shape), found, shapes)

    def as_words(leaf: Array) -> Array:
        return jax.lax.bitcast_convert_type(leaf, np.uint32)

    def from_words(leaf: Array, wanted: Any) -> Array:
        return jax.lax.bitcast_convert_type(leaf, wanted.dtype)

    given = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), arguments)
    shapes = jax.eval_shape(partial(jax.tree.map, as_words), like)
    found = jax.pure_callback(on_words, shapes, *jax.tree.map(as_words, arguments), vmap_method="sequential")
    return jax.tree.map(from_words, found, like)
