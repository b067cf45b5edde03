"""The layouts that `choose_layout` chooses from."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import WorkbenchError, choose
from workbench.workload.training.job import TrainingSettings, checked_job
from workbench.workload.training.shape import ModelShape
from workbench.workload.training.step import training_step

DATA_INSIDE, PIPELINE_INSIDE = "tp-cp-ep-dp-pp", "tp-cp-pp-dp"
USUAL_HOST_GPUS = 8
LEAST_CONTEXT_TOKENS = 1024  # Shorter pieces of a sequence no longer fill a GPU.
_FOLLOWING = {"microbatches": "global_batch and microbatch_sequences", "stage_layers": "pipeline and interleave"}


class Layout(NamedTuple):
    """Keywords of `wb.training_step`. Those up to `expert` are its degrees."""

    tensor: int
    context: int
    pipeline: int
    data: int
    expert: int
    microbatch_sequences: int
    microbatches: int
    schedule: str
    interleave: int
    recompute: str
    sequence_parallel: bool
    zero: int
    shard_group: int | None
    order: str


class Space:
    """Every layout of a job that Megatron-LM or FSDP could run, within what the user has fixed."""

    def __init__(
        self, model: ModelShape, gpus: int, global_batch: int, domain_gpus: int, given: dict[str, Any]
    ) -> None:
        defaults = training_step.__kwdefaults__ or {}
        given = {choose(name, defaults, "keyword of wb.training_step"): value for name, value in given.items()}
        for name in _FOLLOWING.keys() & given.keys():
            raise WorkbenchError(f"{name} follows from {_FOLLOWING[name]}, so it cannot be given.")
        self.model = model
        self.gpus = gpus
        self.global_batch = global_batch
        self.common = {name: value for name, value in given.items() if name not in Layout._fields}
        self._domain_gpus = domain_gpus
        # An imbalance needs expert groups of its size, which the trial jobs below do not have.
        self._trial = defaults | self.common | {"expert_imbalance": 1.0}
        self._keywords = defaults | self.common
        self._plain = checked_job(model, self._trial)
        searched = {name: value for name, value in given.items() if name in Layout._fields and value is not None}
        self._fixed = {name: self._checked(name, value) for name, value in searched.items()}
        self._refusals: list[WorkbenchError] = []
        self._schedules = cache(self._schedules_of)

    def settings(self, layout: Layout) -> TrainingSettings:
        return checked_job(self.model, self._keywords | layout._asdict())

    def staged(self, pipeline: int, interleave: int) -> TrainingSettings:
        """A job that shows how the model is cut into this many chunks."""
        return checked_job(self.model, self._trial | {"pipeline": pipeline, "interleave": interleave})

    @property
    def overlaps(self) -> bool:
        return self._plain.overlap

    def layouts(self) -> list[Layout]:
        found = [
            Layout(*degrees, sequences, microbatches, *schedule, *others)
            for degrees in self._degrees()
            for choices in [list(self._other_choices(*degrees[:4]))]
            for sequences, microbatches in self._batches(degrees[3])
            for schedule in self._schedules(degrees[2], microbatches, degrees[4] > 1)
            for others in choices
        ]
        if found:
            return found
        fixed = ", ".join(f"{name}={values if values[1:] else values[0]!r}" for name, values in self._fixed.items())
        cause = self._refusals[-1] if self._refusals else self._rule()
        raise WorkbenchError(
            f"No layout puts a batch of {self.global_batch:,} sequences on {self.gpus:,} GPUs"
            f"{f' with {fixed}' if fixed else ''}. {cause}"
        )

    def _rule(self) -> str:
        return (
            "data * context * tensor * pipeline must equal the GPUs, data * microbatch_sequences must divide "
            "global_batch, and interleaving needs a microbatch for each stage. Change global_batch, give fewer ranks, "
            "or list more degrees."
        )

    def _checked(self, name: str, given: Any) -> list[Any]:
        """A value or a list of them, each as `training_step` reads it in the least job that can have it."""
        is_list = isinstance(given, Iterable) and not isinstance(given, str)
        if not (values := list(given) if is_list else [given]):
            raise WorkbenchError(f"{name} lists no value. Give one or more, or leave it out to have it searched.")
        checked = []
        for value in values:
            needs = {
                "expert": {"data": value},
                "shard_group": {"data": value or 1, "zero": 3},
                "interleave": {"pipeline": 2},
                "schedule": {"pipeline": 2, "microbatches": 4, "interleave": 1 + (str(value).lower() == "interleaved")},
            }
            try:
                job = checked_job(self.model, self._trial | needs.get(name, {}) | {name: value})
            except WorkbenchError as error:
                raise WorkbenchError(f"{name}={value!r} cannot be used: {error}") from None
            checked.append(value if name == "order" or value is None else getattr(job, name))
        return list(dict.fromkeys(checked))

    def _options(self, name: str, usual: Iterable[Any]) -> list[Any]:
        return self._fixed.get(name) or list(usual)

    def _is_valid(self, keywords: dict[str, Any]) -> bool:
        try:
            checked_job(self.model, keywords)
        except WorkbenchError as error:
            self._refusals.append(error)
            return False
        return True

    def _degrees(self) -> Iterator[tuple[int, int, int, int, int]]:
        model, parts = self.model, _divisors(self.gpus)
        # Megatron-LM gives each tensor rank whole heads of keys and values.
        heads = model.head_count * model.key_value_share
        most_tensor = max(self._domain_gpus, USUAL_HOST_GPUS)
        tensors = [each for each in parts if each <= most_tensor and (heads % 1 or heads % each == 0)]
        contexts = [each for each in parts if each == 1 or model.sequence >= each * LEAST_CONTEXT_TOKENS]
        pipelines = [each for each in parts if each <= model.layers]
        for tensor, context, pipeline, expert in product(
            self._options("tensor", tensors),
            self._options("context", contexts),
            self._options("pipeline", pipelines),
            self._options("expert", [each for each in parts if model.experts % each == 0]),
        ):
            data, left_over = divmod(self.gpus, tensor * context * pipeline)
            if left_over or self.global_batch % data or data not in self._options("data", [data]):
                continue
            degrees = tensor, context, pipeline, data, expert
            if self._is_valid(self._keywords | dict(zip(Layout._fields, degrees, strict=False))):
                yield degrees

    def _batches(self, data: int) -> list[tuple[int, int]]:
        """The sequences in a microbatch, and the microbatches."""
        own = self.global_batch // data
        return [
            (each, own // each) for each in self._options("microbatch_sequences", _divisors(own)) if own % each == 0
        ]

    def _schedules_of(self, pipeline: int, microbatches: int, has_exchanges: bool) -> list[tuple[str, int]]:
        """Chunks are even, with or without a layer's room for each of the embedding and the output, or a power of 2."""
        layers = self.model.layers
        counts = range(1, (layers + 2) // pipeline + 1) if 1 < pipeline <= microbatches else [1]
        chunks = [
            v for v in counts if v.bit_count() == 1 or 0 in (layers % (pipeline * v), (layers + 2) % (pipeline * v))
        ]
        schedules = self._options("schedule", ["1f1b", "interleaved", *["dualpipe"] * has_exchanges])
        return [
            (schedule, interleave)
            for schedule, interleave in product(schedules, self._options("interleave", chunks))
            if (schedule == "interleaved") == (interleave > 1)
            and self._is_valid(
                self._trial
                | {"pipeline": pipeline, "microbatches": microbatches, "schedule": schedule, "interleave": interleave}
            )
        ]

    def _other_choices(self, tensor: int, context: int, pipeline: int, data: int) -> Iterator[tuple]:
        """Recomputation, sequence parallelism, sharding and order, without those that could change nothing."""
        has_experts, holders = bool(self.model.expert_layers), data * context
        # A fused kernel keeps no scores, so recomputing them would save nothing.
        recomputes = ["none", "full"] if self._plain.fused_attention else ["none", "selective", "full"]
        splits = [False] if tensor == 1 else [True] if has_experts else [True, False]
        # In a pipeline, zero=3 is the same as 2.
        zeros = [0] if holders == 1 else [1, 0, 2] if pipeline > 1 else [1, 0, 2, 3]
        # Megatron-LM takes a mixture of experts only with the pipeline outermost.
        orders = [DATA_INSIDE] if has_experts or 1 in (pipeline, data) else [DATA_INSIDE, PIPELINE_INSIDE]
        in_domain = self._domain_gpus // tensor
        shardings = [
            (zero, group)
            for zero in self._options("zero", zeros)
            for is_hybrid in [zero >= 2 and pipeline == 1 and 1 < in_domain < holders]
            for group in self._options("shard_group", [None, in_domain] if is_hybrid else [None])
            if group is None or (zero and holders % group == 0)
        ]
        for recompute, split, sharding, order in product(
            self._options("recompute", recomputes),
            self._options("sequence_parallel", splits),
            shardings,
            self._options("order", orders),
        ):
            yield recompute, split, *sharding, order


def _divisors(number: int) -> list[int]:
    small = np.arange(1, int(number**0.5) + 1)
    small = small[number % small == 0]
    return np.union1d(small, number // small).tolist()
