"""Where each request goes, and the graph of what the fabric then carries.

A graph is fixed before a fabric is known, but batches depend on how quick the fabric is. So batches are planned for a
usual network, and each spell of decoding starts when the caches of its joiners have really arrived. A spell waits for
the compute of the one before it only where a real scheduler would: a slower network makes batches larger, not later.
"""

from heapq import heapreplace
from typing import NamedTuple

import numpy as np
import polars as pl

from workbench.notices import Notice
from workbench.workload.serving.batching import Spell, StepTraffic, decoded
from workbench.workload.serving.overload import overloads
from workbench.workload.serving.traffic import CacheTraffic, PoolTraffic
from workbench.workload.types import Collective, Compute, Parallel, Sequence, Workload


class Plan(NamedTuple):
    """`requests` are in order of arrival. `part` is a position in the graph: a request's arrival, which its prefill and
    its transfer follow, or a spell's traffic.
    """

    requests: pl.DataFrame  # With request, prefill_instance, decode_instance, compute_s, steps and part.
    spells: pl.DataFrame  # With instance, steps, tokens and part.
    parts: dict[str, Workload]
    edges: list[tuple[int, int]]
    notices: tuple[Notice, ...]


def planned(requests: pl.DataFrame, prefill: PoolTraffic, decode: PoolTraffic, gpus: pl.Series) -> Plan:
    requests = requests.with_row_index("request").sort("arrival_s", maintain_order=True)
    arrival_s, prompt = requests["arrival_s"].to_numpy(), requests["prompt_tokens"].to_numpy()
    steps = np.maximum(requests["output_tokens"].to_numpy() - 1, 0)
    compute_s, pool = prefill.roofline.prefill_s(prompt.astype(np.float64)), decode.roofline.pool
    source, begin_s, ready_s = _prefills(prefill, arrival_s, prompt, compute_s)
    nth, instance = np.divmod(np.argsort(np.argsort(ready_s, kind="stable")), pool.instances)
    target = instance * pool.replicas + nth % pool.replicas

    parts = _Parts(gpus)
    caches, first_part = CacheTraffic(prefill, decode), []
    last_prefill: dict[int, int] = {}
    columns = (each.tolist() for each in (requests["request"].to_numpy(), arrival_s, prompt, compute_s, source, target))
    for request, at_s, tokens, seconds, sender, receiver in zip(*columns, strict=True):
        arrived = parts.add(f"arrival {request}", [Compute(seconds=at_s, name="arrival")])
        work: list[Workload] = [Compute(seconds=seconds, name="prefill"), *prefill.prefill(sender, tokens)]
        if prefill.roofline.pool.overlap and work[1:]:
            work = [Parallel(members=(work[0], Sequence(members=tuple(work[1:]))))]
        last_prefill[sender] = parts.add(f"prefill {request}", work, arrived, last_prefill.get(sender))
        parts.add(f"transfer {request}", [caches.transfer(sender, receiver, tokens)], last_prefill[sender])
        first_part.append(arrived)

    latency_s, token_s = decode.usual_s()
    usual = StepTraffic([0.0], [latency_s], [token_s / pool.replicas])
    joined_s, spells, transfer = np.zeros(len(steps)), [], np.array(first_part) + 2
    for number in np.unique(instance).tolist():
        own = np.flatnonzero(instance == number)
        batches = decoded(decode.roofline, ready_s[own], prompt[own], steps[own], usual)
        joined_s[own] = batches.joined_s
        spells += _add_spells(parts, decode, number, batches.spells, transfer[own].tolist())
    requests = requests.with_columns(
        prefill_instance=source // prefill.roofline.pool.replicas,
        decode_instance=instance,
        compute_s=compute_s,
        steps=steps,
        part=np.array(first_part),
    )
    notices = overloads(arrival_s, ready_s - begin_s, prefill=begin_s - arrival_s, decode=joined_s - ready_s)
    table = pl.DataFrame(spells, dict.fromkeys(("instance", "steps", "tokens", "part"), pl.Int64), orient="row")
    return Plan(requests, table, parts.members, parts.edges, tuple(notices))


def _prefills(
    prefill: PoolTraffic, arrival_s: np.ndarray, prompt: np.ndarray, compute_s: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each request's replica, which is the first to be free, and when it should begin and end there."""
    pool, (latency_s, token_s) = prefill.roofline.pool, prefill.usual_s()
    traffic_s = latency_s + token_s * prompt
    whole_s = np.maximum(compute_s, traffic_s) if pool.overlap else compute_s + traffic_s
    free = [(0.0, replica) for replica in range(pool.instances * pool.replicas)]
    replicas, begins_s = [], []
    for at_s, seconds in zip(arrival_s.tolist(), whole_s.tolist(), strict=True):
        free_s, replica = free[0]
        replicas.append(replica)
        begins_s.append(max(free_s, at_s))
        heapreplace(free, (begins_s[-1] + seconds, replica))
    return np.array(replicas), np.array(begins_s), begins_s + whole_s


class _Parts:
    """A graph's members, each after all that it waits for. The first sends nothing, and holds every GPU."""

    def __init__(self, gpus: pl.Series) -> None:
        self.members: dict[str, Workload] = {}
        self.edges: list[tuple[int, int]] = []
        idle = Collective(kind="broadcast", algorithm="direct", ranks=gpus, groups=len(gpus), size_bytes=0.0)
        self.add("instances", [idle.named("instances")])

    def add(self, key: str, steps: list[Workload], *after: int | None) -> int:
        number = len(self.members)
        self.members[key] = Sequence(members=tuple(steps))  # So that steps keep their own names.
        self.edges += [(earlier, number) for earlier in after if earlier is not None]
        return number


def _add_spells(
    parts: _Parts, decode: PoolTraffic, instance: int, spells: list[Spell], transfers: list[int]
) -> list[tuple[int, int, int, int]]:
    """Returns a row of `Plan.spells` for each spell with traffic."""
    rows: list[tuple[int, int, int, int]] = []
    earlier: list[int] = []
    for nth, spell in enumerate(spells):
        after, sent = [*earlier, *(transfers[joiner] for joiner in spell.joiners)], []
        if traffic := decode.decode(instance, spell.tokens, spell.steps):
            sent = [parts.add(f"decode {instance}, spell {nth}, traffic", [*traffic], *after)]
            rows.append((instance, spell.steps, spell.tokens, sent[0]))
            after = after if decode.roofline.pool.overlap else sent
        computed = parts.add(
            f"decode {instance}, spell {nth}", [Compute(seconds=spell.compute_s, name="decode")], *after
        )
        earlier = [*sent, computed] if spell.holds_up_next else sent
    return rows
