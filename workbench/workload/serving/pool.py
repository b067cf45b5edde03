"""The checked settings of the prefill instances, or of the decode instances."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import gcd
from typing import Any

import numpy as np
import polars as pl

from workbench.checks import flag, whole_number
from workbench.errors import WorkbenchError, choose, some
from workbench.limits import check_limit
from workbench.wording import counted
from workbench.workload.collectives import members_of
from workbench.workload.placing import USUAL_HOST_GPUS
from workbench.workload.training.shape import ModelShape

_COUNTS = {"instances": 1, "tensor": 1, "expert": 1, "redundant_experts": 0}
_USUAL_BATCH = 256


@dataclass(frozen=True)
class Pool:
    """Equal instances. A replica is one tensor group, which holds whole requests. `wb.serving` explains the rest."""

    role: str
    instances: int
    tensor: int
    expert: int
    redundant_experts: int
    overlap: bool
    batch: int = _USUAL_BATCH

    @property
    def instance_gpus(self) -> int:
        return max(self.tensor, self.expert)

    @property
    def replicas(self) -> int:
        """In one instance."""
        return self.instance_gpus // self.tensor

    @property
    def gpus(self) -> int:
        return self.instances * self.instance_gpus

    @property
    def microbatches(self) -> int:
        return 2 if self.overlap else 1


def checked_pool(role: str, given: Mapping[str, Any], model: ModelShape) -> tuple[Pool, pl.Series | None]:
    """Also returns its ranks, if it names any."""
    if not isinstance(given, Mapping):
        raise WorkbenchError(f'Give {role} as a dict such as {{"instances": 2, "tensor": 8}}, not as {given!r}.')
    known = [*_COUNTS, "overlap", "ranks", *["batch"] * (role == "decode")]
    given = {choose(key, known, f"key of {role}"): value for key, value in given.items()}
    counts = {key: whole_number(given.get(key, low), f"{role}'s {key}", least=low) for key, low in _COUNTS.items()}
    pool = Pool(
        role,
        **counts,
        overlap=flag(given.get("overlap", False), f"{role}'s overlap"),
        batch=whole_number(given.get("batch", _USUAL_BATCH), f"{role}'s batch"),
    )
    check_limit("nodes", pool.gpus, f"The number of {role} GPUs")
    _check_degrees(pool, model)
    if given.get("ranks") is None:
        return pool, None
    ranks, _ = members_of(given["ranks"])
    if len(ranks) != pool.gpus:
        raise WorkbenchError(
            f"{role} needs {pool.gpus:,} GPUs for {counted(pool.instances, 'instance')} of {pool.instance_gpus:,}, "
            f"but its ranks list {len(ranks):,}. List each GPU, by its name or its position in fabric.endpoints."
        )
    return pool, ranks if ranks.dtype == pl.String else ranks.cast(pl.Int64)


def key_value_heads(model: ModelShape) -> int:
    """The most parts into which tensor ranks can divide a cache. A latent one is whole on every rank."""
    return 1 if model.key_value_rank else max(1, round(model.head_count * model.key_value_share))


def _check_degrees(pool: Pool, model: ModelShape) -> None:
    tensor, expert, cached_heads = pool.tensor, pool.expert, key_value_heads(model)
    if (model.heads or model.hidden) % tensor:
        whole = f"{model.heads} heads" if model.heads else f"hidden width of {model.hidden}"
        raise WorkbenchError(f"{pool.role}'s tensor, {tensor}, must divide the model's {whole}.")
    if cached_heads % tensor and tensor % cached_heads:
        raise WorkbenchError(
            f"{pool.role}'s tensor, {tensor}, must divide the model's {cached_heads} key-value heads, or be a multiple."
        )
    if not model.expert_layers and (expert > 1 or pool.redundant_experts):
        raise WorkbenchError(f"The model has no experts, so {pool.role} takes no expert degree. Raise instances.")
    if expert > 1 and expert % tensor:
        raise WorkbenchError(f"{pool.role}'s tensor, {tensor}, must divide its expert, {expert}, whose GPUs it groups.")
    if (held := model.experts + pool.redundant_experts) % expert:
        raise WorkbenchError(
            f"{pool.role}'s expert, {expert}, must divide the {held} experts. Choose another, or hold some twice with "
            f'"redundant_experts": {-model.experts % expert}.'
        )


def placed(pools: list[Pool], given: list[pl.Series | None]) -> list[pl.Series]:
    """Each pool's ranks. One that names none takes the first positions that are free."""
    named = [ranks for ranks in given if ranks is not None]
    if 0 < sum(ranks.dtype == pl.String for ranks in named) < len(pools):
        raise WorkbenchError("Give the ranks of prefill and decode alike: both as names, or as positions.")
    if len(named) == len(pools):
        if (both := named[0].filter(named[0].is_in(named[1].implode()))).len():
            raise WorkbenchError(f"prefill and decode both list {some(both)}. Give each GPUs of its own.")
        return named
    free = np.setdiff1d(np.arange(sum(pool.gpus for pool in pools)), named[0] if named else [])
    prefill, decode = pools
    if named:
        return [
            pl.Series("rank", free[: pool.gpus], pl.Int64) if ranks is None else ranks
            for pool, ranks in zip(pools, given, strict=True)
        ]
    ranks = pl.Series("rank", free, pl.Int64)
    if prefill.gpus % gcd(decode.instance_gpus, USUAL_HOST_GPUS):  # After prefill, decode would straddle hosts.
        return [ranks[decode.gpus :], ranks[: decode.gpus]]
    return [ranks[: prefill.gpus], ranks[prefill.gpus :]]
