"""A training step for a job of any size. docs/cluster.md lists the models and their layouts."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from math import gcd
from typing import NamedTuple

from workbench.checks import number
from workbench.errors import WorkbenchError, choose
from workbench.workload.compose import check_workload
from workbench.workload.training.gpus import Gpu
from workbench.workload.training.shape import ModelShape
from workbench.workload.training.step import TrainingStep, training_step
from workbench.workload.types import Workload

Models = str | ModelShape | Mapping[str | ModelShape | Callable[[int], Workload], float]

USUAL_MODELS: Models = {"dense": 0.5, "moe": 0.5}


class Layout(NamedTuple):
    """Each degree is lowered until it divides the job."""

    shape: ModelShape
    least_gpus: int
    tokens_per_gpu: int
    tensor: int = 1
    pipeline: int = 1
    expert: int = 1


class MixedModel(NamedTuple):
    name: str
    share: float
    step_for: Callable[[int, int], Workload]  # From the job's GPUs, and those that it has in each host.
    expert_gpus: int = 1  # The most that exchange tokens in one group, where that is known.


def _experts(layers: int, hidden: int, width: int, experts: int) -> ModelShape:
    return ModelShape(layers, hidden, width, 4096, experts=experts, experts_per_token=4, key_value_share=1 / 8)


_MOE = (
    Layout(_experts(24, 6144, 4096, 64), 128, 8192, expert=64),
    Layout(_experts(16, 4096, 2048, 64), 16, 16384, expert=16),
    Layout(_experts(12, 2048, 1024, 32), 1, 32768, expert=8),
)
# Each GPU computes and sends what it does in the largest of those, but to a wider group.
WIDE_GROUPS = (256, 128)
FAMILIES: dict[str, tuple[Layout, ...]] = {
    "dense": (
        Layout(ModelShape(80, 8192, 28672, 4096, key_value_share=1 / 8), 128, 2048, tensor=8, pipeline=4),
        Layout(ModelShape(32, 4096, 14336, 4096, key_value_share=1 / 4), 8, 16384),
        Layout(ModelShape(16, 2048, 8192, 4096, key_value_share=1 / 4), 1, 65536),
    ),
    "moe": _MOE,
    "wide-moe": (*(Layout(_experts(24, 6144, 4096, gpus), gpus, 8192, expert=gpus) for gpus in WIDE_GROUPS), *_MOE),
}
"""A job runs the first layout of its family that it is large enough for, and that fits in memory."""
_BUCKET_SIZE = "4GB"


def models_of(models: Models | None, gpu: Gpu) -> list[MixedModel]:
    """With shares that add up to 1."""
    given = USUAL_MODELS if models is None else models
    shares = given if isinstance(given, Mapping) else {given: 1.0} if isinstance(given, str | ModelShape) else {}
    total = sum(number(share, "A model's share of the GPU time") for share in shares.values())
    if not total:
        raise WorkbenchError(
            f'models gives shares of the GPU time, as in {{"dense": 0.7, "moe": 0.3}}, not {models!r}.'
        )
    return [_model(model, share / total, gpu) for model, share in shares.items() if share]


def _model(model: object, share: float, gpu: Gpu) -> MixedModel:
    if isinstance(model, ModelShape):
        name = f"{model.parameters / 1e9:.3g}B {'MoE' if model.experts > 1 else 'dense'}"
        layouts = _layouts_for(model)
    elif callable(model):
        return MixedModel(getattr(model, "__name__", "function"), share, partial(_own_step, model))
    else:
        name = choose(model, FAMILIES, "family of models")
        layouts = FAMILIES[name]
    expert_gpus = max(gcd(layout.expert, layout.shape.experts) for layout in layouts)
    return MixedModel(name, share, partial(_fitting_step, layouts, gpu), expert_gpus)


def _own_step(step_for: Callable[[int], Workload], gpus: int, _per_host: int) -> Workload:
    step = step_for(gpus)
    check_workload(step)
    return step


def _layouts_for(shape: ModelShape) -> tuple[Layout, ...]:
    """From the least sharded on."""
    stages = [count for count in (1, 2, 4, 8, 16) if count <= shape.layers]
    if shape.experts > 1:
        return tuple(Layout(shape, 1, 8192, pipeline=count, expert=64) for count in stages)
    narrow = (Layout(shape, 1, 16384 // tensor, tensor) for tensor in (1, 2, 4))
    return (*narrow, *(Layout(shape, 1, 2048, 8, count) for count in stages))


@lru_cache(maxsize=256)
def _fitting_step(layouts: tuple[Layout, ...], gpu: Gpu, gpus: int, per_host: int) -> TrainingStep:
    for layout in (each for each in layouts if gpus >= each.least_gpus):
        shape = layout.shape
        tensor = gcd(layout.tensor, per_host, shape.hidden, shape.heads or 0)
        pipeline = gcd(layout.pipeline, gpus // tensor)
        data = gpus // tensor // pipeline
        step = training_step(
            shape,
            gpu=gpu,
            data=data,
            tensor=tensor,
            pipeline=pipeline,
            expert=gcd(layout.expert, data, shape.experts),
            microbatches=max(1, layout.tokens_per_gpu * tensor * pipeline // shape.sequence),
            sequence_parallel=tensor > 1,
            zero=1,
            bucket_size=_BUCKET_SIZE,
        )
        if (step.memory["total_gb"] <= gpu.memory_gb).all():
            break
    return step
