"""What instances send: their tensor sums, their expert exchanges, and caches from prefill to decode."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError
from workbench.units import BYTES_PER_S_PER_GBPS
from workbench.workload.experts import KERNELS, copy_bytes
from workbench.workload.serving.pool import key_value_heads
from workbench.workload.serving.roofline import Roofline
from workbench.workload.types import Collective, Overheads, TokenSpread

KV_TRANSFER = Overheads(inside_us=400.0, across_us=400.0, nic_share=0.82)
_ACTIVATION_BYTES = 2
# A usual network, for planning before any fabric is known. No time that is reported rests on these.
_USUAL_CALL_S = 25e-6
_USUAL_NIC_BYTES_PER_S = 47e9
_USUAL_SCALE_UP_SHARE = 0.7


class PoolTraffic:
    """All the layers and steps of a run are merged into one step of each kind, whose `calls` count them."""

    def __init__(self, roofline: Roofline, ranks: pl.Series, nodes_per_token: int | None) -> None:
        self.roofline = roofline
        self._ranks = ranks
        self._pool = pool = roofline.pool
        model, self._kernel = roofline.model, "normal" if pool.role == "prefill" else "low-latency"
        self._spread = TokenSpread(model.experts_per_token, model.experts + pool.redundant_experts, nodes_per_token)
        self._exchanging_layers = model.expert_layers * (pool.expert > 1)
        # Where experts are whole on their GPUs, the combine takes the place of the sum after the MLP.
        self._sums = (2 * model.layers - self._exchanging_layers) * (pool.tensor > 1)
        self._summed_bytes = self._sums * model.hidden * _ACTIVATION_BYTES
        copies = self._exchanging_layers * model.experts_per_token / pool.tensor
        self._dispatched_bytes = copies * copy_bytes(model.hidden, roofline.weight_bytes, self._kernel)
        self._combined_bytes = copies * copy_bytes(model.hidden, _ACTIVATION_BYTES, self._kernel)
        self._members = cache(self._ranks.slice)  # Steps that share their ranks share their routes.

    def prefill(self, replica: int, tokens: int) -> list[Collective]:
        """One replica's request. Its tokens go to the experts of its whole instance."""
        pool = self._pool
        instance, first = divmod(replica * pool.tensor, pool.instance_gpus)
        steps = self._tensor(replica, 1, tokens, 1)
        if self._exchanging_layers:
            out = self._spread._replace(senders=range(first, first + pool.tensor))
            for spread, each in ((out, self._dispatched_bytes), (out._replace(returns=True), self._combined_bytes)):
                steps.append(self._exchange(instance, spread, tokens * each, self._exchanging_layers))
        return steps

    def decode(self, instance: int, tokens: int, passes: int) -> list[Collective]:
        """This many steps of an instance, which make `tokens` in all."""
        replicas = self._pool.replicas
        steps = self._tensor(instance * replicas, replicas, tokens / replicas, passes)
        if self._exchanging_layers:
            size_bytes = tokens / replicas * (self._dispatched_bytes + self._combined_bytes)
            steps.append(self._exchange(instance, self._spread, size_bytes, 2 * self._exchanging_layers * passes))
        return steps

    def usual_s(self) -> tuple[float, float]:
        """On a usual network: the latency of one pass, and the time for each token of one replica."""
        pool, gpu = self._pool, self.roofline.gpu
        inside_bytes_per_s = gpu.scale_up_gbps * BYTES_PER_S_PER_GBPS * _USUAL_SCALE_UP_SHARE
        exchanged_bytes = self._dispatched_bytes + self._combined_bytes
        leaving = max(0, 1 - gpu.gpus_per_domain / pool.instance_gpus) / (1 + (self._kernel == "normal"))
        exchange_s = exchanged_bytes * max(leaving / _USUAL_NIC_BYTES_PER_S, 1 / inside_bytes_per_s)
        calls = (self._sums + 2 * self._exchanging_layers) * pool.microbatches
        return calls * _USUAL_CALL_S, self._summed_bytes / inside_bytes_per_s + exchange_s

    def replica_ranks(self, replica: int) -> pl.Series:
        return self._members(replica * self._pool.tensor, self._pool.tensor)

    def _tensor(self, first: int, replicas: int, tokens: float, passes: int) -> list[Collective]:
        if not self._sums:
            return []
        ranks = self._members(first * self._pool.tensor, replicas * self._pool.tensor)
        size_bytes = tokens * self._summed_bytes
        return [self._step("tensor", "all_reduce", "auto", ranks, size_bytes, self._sums * passes, groups=replicas)]

    def _exchange(self, instance: int, spread: TokenSpread, size_bytes: float, calls: int) -> Collective:
        ranks, kernel = self._members(instance * self._pool.expert, self._pool.expert), self._kernel
        return self._step(
            "expert", "expert_exchange", kernel, ranks, size_bytes, calls, spread=spread, overheads=KERNELS[kernel]
        )

    def _step(
        self, name: str, kind: str, algorithm: str, ranks: pl.Series, size_bytes: float, calls: int, **others: Any
    ) -> Collective:
        name, calls = f"{self._pool.role} {name}", calls * self._pool.microbatches
        return Collective(
            name=name, kind=kind, algorithm=algorithm, ranks=ranks, size_bytes=size_bytes, calls=calls, **others
        )


class CacheTraffic:
    """Each decode rank takes its own heads from the prefill ranks that have them, as in vLLM and SGLang."""

    def __init__(self, prefill: PoolTraffic, decode: PoolTraffic) -> None:
        self._prefill = prefill
        self._decode = decode
        senders, receivers = prefill.roofline.pool.tensor, decode.roofline.pool.tensor
        if senders % receivers and receivers % senders:
            raise WorkbenchError(
                f"Of prefill's tensor, {senders}, and decode's, {receivers}, one must divide the other, so that their "
                "ranks can be paired."
            )
        parts = min(senders, key_value_heads(prefill.roofline.model))
        self._pieces = max(1, parts // receivers)
        target, piece = np.divmod(np.arange(receivers * self._pieces), self._pieces)
        source = target * senders // receivers + piece * (senders // parts)
        self._pairs = np.stack([source, senders + target], axis=1).ravel()
        self._between = cache(self._empty)

    def transfer(self, prefill_replica: int, decode_replica: int, tokens: int) -> Collective:
        size_bytes = self._decode.roofline.cache_bytes(tokens) / self._pieces
        return replace(self._between(prefill_replica, decode_replica), size_bytes=size_bytes)

    def _empty(self, prefill_replica: int, decode_replica: int) -> Collective:
        both = pl.concat([self._prefill.replica_ranks(prefill_replica), self._decode.replica_ranks(decode_replica)])
        return Collective(
            name="cache transfer",
            kind="kv_transfer",
            algorithm="direct",
            ranks=both.gather(self._pairs),
            groups=len(self._pairs) // 2,
            size_bytes=0.0,
            overheads=KV_TRANSFER,
        )
