"""`wb.checkpoint`."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from workbench.checks import number, whole_number
from workbench.errors import WorkbenchError
from workbench.notices import assumption
from workbench.workload.compose import FLOWS, repeat
from workbench.workload.training.memory import ADAM_STATE_BYTES
from workbench.workload.training.step import TrainingStep
from workbench.workload.types import Checkpoint, Parallel, Workload


def checkpoint(
    step: TrainingStep,
    storage: str | Iterable[str],
    *,
    beside_steps: int = 0,
    bytes_per_parameter: float | None = None,
    gpu_write_gbps: float | None = None,
) -> Workload:
    """Write a training step's weights and optimiser state once, in equal parts from its GPUs, evenly over storage.

    Args:
        step: From `wb.training_step`.
        storage: The names of the nodes to write to, such as `fabric.storage`.
        beside_steps: How many further steps run while it is written. With 0 it runs alone.
        bytes_per_parameter: By default the weights and Adam's 12 bytes, so 14 as in Megatron-LM; under `zero=3`, where
            the master copy is the only one, 12.
        gpu_write_gbps: The most that one GPU writes, if its host or the file system is slower than the network.

    Returns:
        A workload named `checkpoint`. With `beside_steps`, that and `training` side by side, for `result.jobs`.

    >>> fabric = wb.fat_tree(2, storage=1, network="ideal")
    >>> step = wb.training_step(wb.ModelShape(32, 4096, 14336, 4096, key_value_share=0.25), data=16, zero=1)
    >>> round(wb.simulate(fabric, wb.checkpoint(step, fabric.storage)).jct_s, 2)  # 112 GB into one cable of 50 GB/s
    2.25
    """
    if not isinstance(step, TrainingStep):
        raise WorkbenchError(f"A checkpoint needs what wb.training_step returns, not {type(step).__name__}.")
    names = [storage] if isinstance(storage, str) or not isinstance(storage, Iterable) else list(storage)
    if not names or not all(isinstance(name, str) for name in names):
        raise WorkbenchError(
            "Give storage as one or more node names, such as fabric.storage. wb.fat_tree(storage=8) builds such "
            "nodes, and wb.mark_storage marks them in cabling."
        )
    if bytes_per_parameter is None:
        bytes_per_parameter = ADAM_STATE_BYTES + step.job.parameter_bytes * (step.job.zero < 3)
    total_bytes = step.job.model.parameters * number(bytes_per_parameter, "bytes_per_parameter", positive=True)
    ranks, servers = _ranks(step), pl.Series(list(dict.fromkeys(names)))
    # The file is cut wherever a GPU's part or a server's part ends, in units that make both whole.
    cuts = np.union1d(np.arange(len(ranks) + 1) * len(servers), np.arange(len(servers) + 1) * len(ranks))
    of_gpu = np.diff(cuts) / len(servers)
    table = pl.DataFrame({"bytes": total_bytes * of_gpu / len(ranks), "start_s": 0.0})
    if gpu_write_gbps is not None:
        table = table.with_columns(rate_cap_gbps=of_gpu * number(gpu_write_gbps, "gpu_write_gbps", positive=True))
    ends = {"source": ranks[cuts[:-1] // len(servers)], "target": servers[cuts[:-1] // len(ranks)]}
    assumed = assumption(
        "checkpoint",
        f"A checkpoint is {bytes_per_parameter:g} bytes a parameter, written in equal parts from all GPUs. Storage "
        "takes whatever its cables carry, and the copy to host memory takes no time.",
        "gpu_write_gbps sets a slower file system.",
    )
    table = FLOWS.arrange(table).with_columns(**ends)
    written = Checkpoint(table=table, follows=step.job, is_placed=step.is_placed, name="checkpoint", notices=(assumed,))
    if not (times := whole_number(beside_steps, "beside_steps", least=0)):
        return written
    return Parallel(members=(written, repeat(step, times, name="training")))


def _ranks(step: TrainingStep) -> pl.Series:
    """Those of its traffic, which stays right when the step is moved."""
    listed = {id(each.ranks): each.ranks for each in step._traffic}
    if listed:
        ranks = pl.concat(listed.values()).unique(maintain_order=True)
        return ranks if ranks.dtype == pl.String else ranks.sort()
    if step.is_placed:
        raise WorkbenchError("A step on one GPU does not keep its rank. Write its state with wb.flows.")
    return pl.Series(step._movable_ranks)
