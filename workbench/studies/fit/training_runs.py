"""A row of measured runs as a training step on a fabric, given what a fit says of its cluster."""

import re
from typing import Any, NamedTuple

from workbench.errors import WorkbenchError
from workbench.fabric.clos import clos
from workbench.fabric.core import Fabric
from workbench.simulation.job import Job
from workbench.transport import Transport, transport_preset
from workbench.workload.training.gpus import GPUS, Gpu, gpu_preset
from workbench.workload.training.shape import ModelShape
from workbench.workload.training.step import TrainingStep, training_step
from workbench.workload.training.work import EFFICIENCIES

CABLE_US = 0.5
USUAL_VOCABULARY = 51_200
TOLERATED_BUBBLE = 1 / 8

FULLY_OVERLAPPED = "fully overlapped"
SOFTWARE: dict[str, dict[str, Any]] = {
    "plain": {"fused_attention": False, "overlap": False},
    "fused": {"fused_attention": True, "overlap": False},
    "overlapped": {"fused_attention": True, "overlap": True},
    FULLY_OVERLAPPED: {"fused_attention": True, "overlap": True, "tensor_overlap": True},
}
"""What a table of runs does not say of the software, as keywords of `wb.training_step`. A fit picks one."""

BLANKS = {
    "gpus_per_host": "that of the GPU's usual host",
    "nics_per_host": "one for each GPU",
    "nic_gbps": "the fit's unstated_nic_gbps",
    "scale_up_gbps": "the GPU's data-sheet rate",
    "vocab": f"{USUAL_VOCABULARY:,}",
    "gated_mlp": "true",
    "vpp": "1, or a layer to a chunk where the bubble would be over an eighth of the compute",
    "zero_stage": "1, or 0 for FP16 runs",
    "micro_batch": "1",
    "recompute": "none",
    "sequence_parallel": "true, unless recomputation is full",
    "precision": "bf16",
}


class ClusterValues(NamedTuple):
    """All that is fitted for one cluster. The first four are fields of `wb.Gpu`, and the next three of a transport."""

    matrix_efficiency: Any
    fp8_efficiency: Any
    memory_efficiency: Any
    launch_us: Any
    scale_up_efficiency: Any
    nic_efficiency: Any
    startup_us: Any
    unstated_nic_gbps: Any

    def applied_to(self, gpu: Gpu) -> Gpu:
        return gpu_preset(gpu, **{name: getattr(self, name) for name in EFFICIENCIES})

    def transport(self) -> Transport:
        """NCCL's channels, protocols and packets are those of the InfiniBand preset."""
        return transport_preset(
            "infiniband",
            name="fitted",
            scale_up_efficiency=self.scale_up_efficiency,
            nic_efficiency=self.nic_efficiency,
            startup_us=self.startup_us,
        )


class MeasuredRun:
    """One row. Building it checks it."""

    def __init__(self, row: dict[str, Any], number: int) -> None:
        self.row = row
        self.number = number
        self.name = row["run_id"] or f"row {number}"
        try:
            self.gpu = _gpu(row["gpu"])
            self._model = _model(row)
            self._keywords = _layout(row)
        except WorkbenchError as error:
            raise self._named(error) from None
        self.gpus_per_host = row["gpus_per_host"] or self.gpu.gpus_per_domain

    @property
    def cluster(self) -> str:
        """Runs on the same kind of host are one cluster, unless a `cluster` column says otherwise."""
        if self.row.get("cluster") is not None:
            return str(self.row["cluster"])
        scale_up = f", {self.row['scale_up_gbps']:g} Gb/s scale-up" if self.row["scale_up_gbps"] else ""
        return f"{self.row['gpu']}{scale_up}"

    def job(self, software: str, parameters: ClusterValues) -> Job:
        return Job(self.fabric(parameters), self.step(software, parameters), transport=self.transport(parameters))

    def step(self, software: str, parameters: ClusterValues) -> TrainingStep:
        try:
            keywords = self._keywords | SOFTWARE[software]
            if software == FULLY_OVERLAPPED:
                keywords |= _hidden_exchanges(self.row, keywords)
            return training_step(self._model, gpu=parameters.applied_to(self.gpu), **keywords)
        except WorkbenchError as error:
            raise self._named(error) from None

    def fabric(self, parameters: ClusterValues) -> Fabric:
        """The run's hosts on one switch: the table gives no topology, so nothing is oversubscribed."""
        hosts = -(-self.row["gpus"] // self.gpus_per_host)
        try:
            return clos(
                hosts,
                hosts_per_leaf=hosts,
                spines=0,
                link_gbps=self.row["nic_gbps"] or parameters.unstated_nic_gbps,
                latency_us=CABLE_US,
                gpus_per_host=self.gpus_per_host,
                nics_per_host=self.row["nics_per_host"] or self.gpus_per_host,
                scale_up_gbps=self.row["scale_up_gbps"] or self.gpu.scale_up_gbps,
                gpu=self.gpu,
                network="infiniband",
            )
        except WorkbenchError as error:
            raise self._named(error) from None

    def transport(self, parameters: ClusterValues) -> Transport:
        """A rate that is itself fitted needs no efficiency."""
        return (parameters if self.row["nic_gbps"] else parameters._replace(nic_efficiency=1.0)).transport()

    def _named(self, error: WorkbenchError) -> WorkbenchError:
        return type(error)(f"Run {self.name}: {error}")


def _gpu(name: str) -> Gpu:
    """The chip that a name such as `H100-96GB-HBM2e` mentions, with the memory that it states."""
    spelt = name.upper().replace("AMPERE", "A100")
    chip = re.search("|".join(preset.split("-")[0] for preset in GPUS), spelt)
    memory = re.search(r"(\d+) ?GB\b", spelt)
    if not (chip and memory):
        return gpu_preset(chip[0] if chip else name)
    return GPUS.get(f"{chip[0]}-{memory[1]}GB") or gpu_preset(chip[0], memory_gb=_usable_gb(chip[0], int(memory[1])))


def _usable_gb(chip: str, named_gb: int) -> float:
    """A name gives its preset's memory rounded down, or else another size in units of 2^30 bytes."""
    preset_gb = gpu_preset(chip).memory_gb
    return preset_gb if 0.9 * preset_gb < named_gb <= preset_gb else named_gb * 2**30 / 1e9


def _model(row: dict[str, Any]) -> ModelShape:
    return ModelShape(
        layers=row["layers"],
        hidden=row["hidden"],
        mlp_hidden=row["ffn_hidden"],
        sequence=row["seq_len"],
        vocabulary=row["vocab"] or USUAL_VOCABULARY,
        experts=row["experts"] or 1,
        experts_per_token=row["top_k"] or 1,
        key_value_share=row["kv_heads"] / row["heads"] if row["kv_heads"] and row["heads"] else 1,
        gated_mlp=row["gated_mlp"] is not False,
        heads=row["heads"],
    )


def _layout(row: dict[str, Any]) -> dict[str, Any]:
    tensor, pipeline, context, sequences = (row[name] or 1 for name in ("tp", "pp", "cp", "micro_batch"))
    data = row["dp"] or max(1, row["gpus"] // (tensor * pipeline * context))
    if data * tensor * pipeline * context != row["gpus"]:
        raise WorkbenchError(
            f"dp * tp * pp * cp is {data * tensor * pipeline * context:,}, but gpus is {row['gpus']:,}."
        )
    microbatches, left_over = divmod(row["global_batch"], data * sequences)
    if left_over:
        raise WorkbenchError(f"dp * micro_batch is {data * sequences:,}, which does not divide global_batch.")
    precision, recompute = (row["precision"] or "bf16").lower(), (row["recompute"] or "none").lower()
    zero = int(precision != "fp16") if row["zero_stage"] is None else row["zero_stage"]
    splits_sequence = recompute != "full" if row["sequence_parallel"] is None else row["sequence_parallel"]
    return {
        "data": data,
        "tensor": tensor,
        "pipeline": pipeline,
        "context": context,
        "expert": row["ep"] or 1,
        "microbatches": microbatches,
        "microbatch_sequences": sequences,
        "interleave": (row["vpp"] or _usual_interleave(row["layers"], pipeline, microbatches)) if pipeline > 1 else 1,
        "zero": zero,
        "recompute": recompute,
        "sequence_parallel": splits_sequence,
        "scatter_gather": True,
        "precision": precision,
        # Megatron-LM sums BF16 gradients in 32 bits. With FP16, and under FSDP, they travel as they are.
        "gradient_bytes": 2 if precision == "fp16" or zero >= 2 else 4,
    }


def _hidden_exchanges(row: dict[str, Any], layout: dict[str, Any]) -> dict[str, Any]:
    """Tokens go once to each node, in the run's own precision. A pipeline of unstated kind is DualPipe if it can be."""
    if layout["expert"] == 1:
        return {}
    keywords = {"nodes_per_token": layout["expert"], "dispatch_bytes": 1 if layout["precision"] == "fp8" else 2}
    stages, microbatches = layout["pipeline"], layout["microbatches"]
    if row["vpp"] is None and stages % 2 == 0 and microbatches % 2 == 0 and microbatches >= 2 * stages:
        return keywords | {"schedule": "dualpipe", "interleave": 1}
    return keywords


def _usual_interleave(layers: int, pipeline: int, microbatches: int) -> int:
    if (pipeline - 1) / microbatches <= TOLERATED_BUBBLE:
        return 1
    return max(1, (layers if layers % pipeline == 0 else layers + 2) // pipeline)
