"""One iteration of training a transformer. docs/training.md derives every count."""

from dataclasses import dataclass, fields

import numpy as np

from workbench.errors import WorkbenchError
from workbench.limits import check_limit
from workbench.units import number, whole_number
from workbench.workload.collectives import Ranks, collective, members_of
from workbench.workload.compose import compute, parallel, repeat, sequence
from workbench.workload.types import Workload

BUBBLE = "pipeline bubble"
_STEPS_PER_STAGE = 10


@dataclass(frozen=True)
class ModelShape:
    """A decoder-only transformer with a gated MLP, dense or with a mixture of experts in every layer.

    Attributes:
        hidden: The width of the residual stream.
        mlp_hidden: The inner width of the MLP, or of one expert.
        sequence: Tokens in one sequence.
        experts, experts_per_token: 1 and 1 for a dense model.
        key_value_share: Key-value heads over query heads.
    """

    layers: int
    hidden: int
    mlp_hidden: int
    sequence: int
    vocabulary: int = 128_000
    experts: int = 1
    experts_per_token: int = 1
    key_value_share: float = 1.0

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            checked = whole_number(value, each.name) if each.type is int else number(value, each.name, positive=True)
            if checked > (1e9 if each.type is int else 1):
                raise WorkbenchError(f"{each.name} is {value}, more than any model has. Check the number.")
            object.__setattr__(self, each.name, checked)
        if self.experts_per_token > self.experts:
            raise WorkbenchError(f"experts_per_token is {self.experts_per_token}, but experts is only {self.experts}.")

    @property
    def attention_parameters(self) -> float:
        """In one layer: the query, key, value and output matrices."""
        return 2 * (1 + self.key_value_share) * self.hidden**2

    @property
    def mlp_parameters(self) -> float:
        """In one layer's MLP, or in one expert: the gate, up and down matrices."""
        return 3.0 * self.hidden * self.mlp_hidden

    @property
    def embedding_parameters(self) -> float:
        """In the input and output embeddings together."""
        return 2.0 * self.vocabulary * self.hidden

    @property
    def parameters(self) -> float:
        """In the whole model."""
        return (
            self.layers * (self.attention_parameters + self.experts * self.mlp_parameters) + self.embedding_parameters
        )

    @property
    def forward_flops_per_token(self) -> float:
        """Two for each weight that a token meets, and the causal attention scores."""
        weights = self.attention_parameters + self.experts_per_token * self.mlp_parameters
        return self.layers * 2 * (weights + self.sequence * self.hidden) + self.embedding_parameters


def training_step(
    model: ModelShape,
    *,
    data: int = 1,
    tensor: int = 1,
    pipeline: int = 1,
    expert: int = 1,
    microbatches: int = 1,
    microbatch_sequences: int = 1,
    gpu_tflops: float = 400.0,
    activation_bytes: float = 2,
    gradient_bytes: float = 4,
    overlap: bool = True,
    ranks: Ranks | None = None,
) -> Workload:
    """One training iteration on `data * tensor * pipeline` GPUs, as a workload.

    Its steps are named for their dimension, so `wb.exposed_communication(result)` says what each one costs.

    Args:
        data, tensor, pipeline: The parallel degrees. Tensor ranks are neighbours, then come data, then pipeline.
        expert: How many neighbouring data ranks share one set of experts.
        microbatches: How many each pipeline runs in one iteration.
        gpu_tflops: What one GPU sustains while it computes, in 10^12 operations a second.
        activation_bytes, gradient_bytes: The size of one value on the wire.
        overlap: Whether gradients are reduced during the last backward pass, and backward tensor all-reduces run
            beside the weight gradients.
        ranks: The endpoints in rank order, as from `wb.place_ranks`; the first ones by default.
    """
    if not isinstance(model, ModelShape):
        raise WorkbenchError(
            f"Expected a wb.ModelShape, not {type(model).__name__}. wb.read_training_step reads a file."
        )
    data, tensor, pipeline, expert, microbatches, microbatch_sequences = (
        whole_number(value, name)
        for name, value in {
            **{"data": data, "tensor": tensor, "pipeline": pipeline, "expert": expert},
            **{"microbatches": microbatches, "microbatch_sequences": microbatch_sequences},
        }.items()
    )
    for part, whole, what in (
        (pipeline, model.layers, "pipeline, {}, must divide the model's {} layers"),
        (tensor, model.hidden, "tensor, {}, must divide the model's hidden width of {}"),
        (expert, data, "expert, {}, must divide data, {}, whose ranks it groups"),
        (expert, model.experts, "expert, {}, must divide the model's {} experts"),
    ):
        if whole % part:
            raise WorkbenchError(f"The degree {what.format(part, whole)}.")
    gpus = data * tensor * pipeline
    check_limit("nodes", gpus, "data * tensor * pipeline")
    check_limit("steps", _STEPS_PER_STAGE * pipeline, "The training step")
    members, _ = members_of(gpus if ranks is None else ranks)
    if len(members) != gpus:
        raise WorkbenchError(f"data * tensor * pipeline is {gpus:,}, but there are {len(members):,} ranks.")

    tokens = microbatch_sequences * model.sequence
    flops_per_s = number(gpu_tflops, "gpu_tflops", positive=True) * 1e12
    iteration = _Iteration(
        model,
        members.to_numpy().reshape(pipeline, data // expert, expert, tensor),
        layer_s=tokens * model.forward_flops_per_token / model.layers / tensor / flops_per_s,
        activations_bytes=tokens * model.hidden * number(activation_bytes, "activation_bytes"),
        gradient_bytes=number(gradient_bytes, "gradient_bytes"),
        overlap=overlap,
    )
    return iteration.workload(microbatches)


@dataclass(frozen=True)
class _Iteration:
    """`grid` holds the ranks by pipeline stage, copy of the experts, place among the experts, and tensor shard."""

    model: ModelShape
    grid: np.ndarray
    layer_s: float  # One layer's forward pass over one microbatch on one GPU.
    activations_bytes: float
    gradient_bytes: float
    overlap: bool

    @property
    def layers(self) -> int:
        return self.model.layers // len(self.grid)

    def workload(self, microbatches: int) -> Workload:
        """One forward, one backward takes `microbatches + stages - 1` slots.

        The slots in which the pipeline fills and drains are written as one microbatch that passes each stage alone,
        and the others as all stages at work. That keeps both the time and the bytes.
        """
        stages = len(self.grid)
        alone = [self._slot(range(stage, stage + 1), BUBBLE if stage else "compute") for stage in range(stages)]
        full = self._slot(range(stages), "compute")
        if not self.overlap or (microbatches == 1 and stages > 1):
            steady = [repeat(sequence(*full), microbatches - 1)] * (microbatches > 1)
            return sequence(*(part for slot in alone for part in slot), *steady, *self._reduce(1), name="training step")
        # The last layer's gradients exist only once the backward pass has ended.
        early, late = self._reduce(1 - 1 / self.layers) * (self.layers > 1), self._reduce(1 / self.layers)
        before = [part for slot in alone for part in slot] * (microbatches > 1)
        before += [repeat(sequence(*full), microbatches - 2)] if microbatches > 2 else []
        *forward, backward = full
        return sequence(*before, *forward, parallel(backward, sequence(*early)), *late, name="training step")

    def _slot(self, stages: range, label: str) -> list[Workload]:
        """One microbatch forward and one backward on these stages. The backward pass comes last."""
        grid = self.grid[stages.start : stages.stop]
        tensor = _across(grid, (3,), "all_reduce", self.activations_bytes, "tensor")
        routed_bytes = self.activations_bytes * self.model.experts_per_token / grid.shape[3]
        experts = [repeat(step, 2) for step in _across(grid, (2,), "all_to_all", routed_bytes, "expert")]
        half = compute(self.layer_s / 2, name=label)
        beside = parallel if self.overlap else sequence
        forward = sequence(repeat(sequence(half, *tensor), 2), *experts)
        backward = sequence(repeat(sequence(half, beside(half, *tensor)), 2), *experts)
        return [repeat(forward, self.layers), *self._sends(stages), repeat(backward, self.layers)]

    def _sends(self, stages: range) -> list[Workload]:
        """Activations to the next stage, then gradients to the one before; each tensor rank sends its own slice."""
        size_bytes = self.activations_bytes / self.grid.shape[3]
        steps: list[Workload] = []
        for direction in (1, -1):
            senders = np.array([stage for stage in stages if 0 <= stage + direction < len(self.grid)], np.int64)
            # A rank is in one group at most, so even and odd stages send as two steps, side by side.
            parts = [senders[senders % 2 == parity] for parity in (0, 1)]
            pairs = [np.stack([self.grid[part].ravel(), self.grid[part + direction].ravel()], 1) for part in parts]
            sends = [collective("broadcast", pair, size_bytes, "direct", "pipeline") for pair in pairs if len(pair)]
            steps += [parallel(*sends)] if sends else []
        return steps

    def _reduce(self, share: float) -> list[Workload]:
        """All-reduce a share of the gradients among the ranks that hold the same weights."""
        model, (stages, _, expert, tensor) = self.model, self.grid.shape
        per_weight = share * self.gradient_bytes / tensor
        common = (self.layers * model.attention_parameters + model.embedding_parameters / stages) * per_weight
        experts = self.layers * model.experts * model.mlp_parameters / expert * per_weight
        if expert == 1:
            return _across(self.grid, (1, 2), "all_reduce", common + experts, "data")
        return [
            *_across(self.grid, (1, 2), "all_reduce", common, "data"),
            *_across(self.grid, (1,), "all_reduce", experts, "data"),
        ]


def _across(grid: np.ndarray, axes: tuple[int, ...], kind: str, size_bytes: float, name: str) -> list[Workload]:
    """A collective in every group of ranks that differ only along these axes; none if the groups are single ranks."""
    count = np.prod([grid.shape[axis] for axis in axes])
    groups = np.moveaxis(grid, axes, range(-len(axes), 0)).reshape(-1, count)
    return [collective(kind, groups, size_bytes, "auto", name)] if count > 1 else []
