"""Which transfer puts what weight on which link, laid out so that the inner loops are gathers.

Shapes are rounded up to a few buckets so that compiled code is reused. Padding has weight 0 and points at the last
few links, which are spare.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import csr_array

from workbench.engine.problem import Array

SMALLEST_BUCKET = 128
MOST_SLOTS = 8
CHUNK = 8
# Updates to one place wait for each other, so padding takes turns among several links.
SPARE_LINKS = 8
# Above this many slots per link, gathering by link beats scattering by transfer.
CROWDED = 16


class Shape(NamedTuple):
    transfers: int
    links: int
    slots: int
    spill: int


class Chunks(NamedTuple):
    """The entries again, link by link, in columns of `CHUNK`. Padding repeats a column's first transfer."""

    transfer: Array
    weight: Array
    link: Array


class Incidence(NamedTuple):
    """The first few links of each transfer as a (slots, transfers) table; a wide transfer spills the rest."""

    link: Array
    weight: Array
    spill_transfer: Array
    spill_link: Array
    spill_weight: Array
    chunks: Chunks | None


def bucket(count: int) -> int:
    return max(SMALLEST_BUCKET, 1 << (int(count) - 1).bit_length())


def link_bucket(count: int) -> int:
    """Work on thousands of links rivals that on the transfers, so their buckets also have half steps."""
    padded = bucket(count + SPARE_LINKS)
    return padded * 3 // 4 if padded > 1024 and count + SPARE_LINKS <= padded * 3 // 4 else padded


def shape_for(weights: csr_array) -> Shape:
    """The padded shape for a (transfers, links) matrix. All small problems share one."""
    widths = np.diff(weights.indptr)
    transfers, links = bucket(weights.shape[0]), link_bucket(weights.shape[1])
    small = transfers == SMALLEST_BUCKET
    slots = MOST_SLOTS if small else min(MOST_SLOTS, max(4, (int(widths.max()) + 1) // 2 * 2))
    spill = int(np.maximum(widths - slots, 0).sum())
    return Shape(transfers, links, slots, bucket(spill) if spill or small else 0)


def lay_out(weights: csr_array, shape: Shape, dtype: Any) -> Incidence:
    widths = np.diff(weights.indptr)
    transfer = np.repeat(np.arange(len(widths)), widths)
    slot = np.arange(weights.nnz) - weights.indptr[transfer]
    spilt = np.flatnonzero(slot >= shape.slots)
    place = np.minimum(slot, shape.slots) * shape.transfers + transfer  # The extra row takes the spill.
    link = _spare_links(shape, (shape.slots + 1) * shape.transfers).reshape(-1, shape.transfers)
    weight = np.zeros(link.shape, dtype)
    link.ravel()[place], weight.ravel()[place] = weights.indices, weights.data
    crowded = shape.transfers * shape.slots + shape.spill >= CROWDED * shape.links
    incidence = Incidence(
        link[:-1],
        weight[:-1],
        pad(transfer[spilt], shape.spill, 0, np.int32),
        np.append(weights.indices[spilt], _spare_links(shape, shape.spill - len(spilt))).astype(np.int32),
        pad(weights.data[spilt], shape.spill, 0, dtype),
        _chunks(weights, shape, dtype) if crowded else None,
    )
    if max(shape.transfers, shape.links) > 1 << 16:
        return incidence
    # Short indices keep more of the inner loop in the cache.
    return jax.tree.map(lambda values: values.astype(np.uint16) if values.dtype == np.int32 else values, incidence)


def _chunks(weights: csr_array, shape: Shape, dtype: Any) -> Chunks:
    by_link = weights.tocsc()
    per_link = -(-np.diff(by_link.indptr) // CHUNK)
    link = np.repeat(np.arange(len(per_link)), per_link)
    nth = np.arange(len(link)) - (np.cumsum(per_link) - per_link)[link]
    taking_turns = np.argsort(nth, kind="stable")
    link, nth = link[taking_turns], nth[taking_turns]
    first = by_link.indptr[link] + nth * CHUNK
    entry = first + np.arange(CHUNK)[:, None]
    real = entry < by_link.indptr[link + 1]
    entry = np.where(real, entry, first)
    columns = (shape.transfers * shape.slots + shape.spill) // CHUNK + shape.links
    transfer, weight = np.zeros((CHUNK, columns), np.int32), np.zeros((CHUNK, columns), dtype)
    transfer[:, : len(link)], weight[:, : len(link)] = by_link.indices[entry], by_link.data[entry] * real
    return Chunks(transfer, weight, np.append(link, _spare_links(shape, columns - len(link))).astype(np.int32))


def _spare_links(shape: Shape, count: int) -> np.ndarray:
    return shape.links - 1 - np.arange(count, dtype=np.int32) % SPARE_LINKS


def pad(values: Array, length: int, filler: float, dtype: Any) -> Array:
    """A numpy or JAX vector, cast and lengthened."""
    xp = values.__array_namespace__()
    return xp.concatenate([values.astype(dtype), xp.full(length - len(values), filler, dtype)])


_SCATTERS = {"add": jax.lax.scatter_add, "min": jax.lax.scatter_min, "max": jax.lax.scatter_max}
_PAIRWISE: dict[str, Callable[[Array, Array], Array]] = {
    "add": jax.lax.add,
    # Unlike `minimum` and `maximum`, these have no NaN rule and compile to one instruction.
    "min": lambda a, b: jax.lax.select(a < b, a, b),
    "max": lambda a, b: jax.lax.select(a > b, a, b),
}
_IN_BOUNDS = jax.lax.GatherScatterMode.PROMISE_IN_BOUNDS


def take(values: Array, index: Array) -> Array:
    layout = jax.lax.GatherDimensionNumbers((), (0,), (0,))
    return jax.lax.gather(values, index[..., None], layout, (1,), mode=_IN_BOUNDS)


def combine_at(how: str, into: Array, index: Array, values: Array) -> Array:
    """`into` with `values` added, or their min or max taken, at `index`."""
    layout = jax.lax.ScatterDimensionNumbers((), (0,), (0,))
    return _SCATTERS[how](into, index.reshape(-1, 1), values.ravel(), layout, mode=_IN_BOUNDS)


def _scaled(values: Array, weight: Array, how: str, weighted: bool) -> Array:
    return values if how != "add" else values * (weight if weighted else (weight > 0).astype(values.dtype))


def per_transfer(how: str, incidence: Incidence, of_links: Array, *, weighted: bool = True) -> Array:
    """The sum ("add"), min or max of a value over each transfer's links. The spare links' values must be neutral."""
    slots = zip(incidence.link, incidence.weight, strict=True)
    result = reduce(_PAIRWISE[how], [_scaled(take(of_links, link), weight, how, weighted) for link, weight in slots])
    if incidence.spill_link.size:
        spilt = _scaled(take(of_links, incidence.spill_link), incidence.spill_weight, how, weighted)
        result = combine_at(how, result, incidence.spill_transfer, spilt)
    return result


def lowest_link(incidence: Incidence, of_links: Array) -> tuple[Array, Array, Array]:
    """For each transfer, the least value among its links, one link that has it, and the transfer's weight there."""
    found = take(of_links, incidence.link[0]), incidence.link[0], incidence.weight[0]
    for link, weight in zip(incidence.link[1:], incidence.weight[1:], strict=True):
        other = take(of_links, link), link, weight
        found = jax.tree.map(partial(jax.lax.select, other[0] < found[0]), other, found)
    if not incidence.spill_link.size:
        return found
    spilt = take(of_links, incidence.spill_link)
    least = combine_at("min", found[0], incidence.spill_transfer, spilt)
    entries = jnp.where(spilt == take(least, incidence.spill_transfer), jnp.arange(len(spilt), dtype=jnp.int32), 0)
    entry = combine_at("max", jnp.zeros(len(least), jnp.int32), incidence.spill_transfer, entries)
    other = least, take(incidence.spill_link, entry), take(incidence.spill_weight, entry)
    return jax.tree.map(partial(jax.lax.select, least < found[0]), other, found)


def per_link(how: str, incidence: Incidence, of_transfers: Array, links: int, *, weighted: bool = True) -> Array:
    """The sum ("add") or min of a value over each link's transfers."""
    result = jnp.full(links, 0 if how == "add" else jnp.inf, of_transfers.dtype)
    if chunks := incidence.chunks:
        rows = zip(chunks.transfer, chunks.weight, strict=True)
        parts = [_scaled(take(of_transfers, transfer), weight, how, weighted) for transfer, weight in rows]
        return combine_at(how, result, chunks.link, reduce(_PAIRWISE[how], parts))
    spread = jnp.broadcast_to(of_transfers, incidence.link.shape)
    result = combine_at(how, result, incidence.link, _scaled(spread, incidence.weight, how, weighted))
    if incidence.spill_link.size:
        spilt = _scaled(take(of_transfers, incidence.spill_transfer), incidence.spill_weight, how, weighted)
        result = combine_at(how, result, incidence.spill_link, spilt)
    return result
