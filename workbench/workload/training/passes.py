"""One stage's passes through its units, as the compute and the collectives in their order."""

from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import groupby

from workbench.workload.training.job import DENSE_LAYER, EMBEDDING, EXPERT_LAYER, OUTPUT, TrainingSettings
from workbench.workload.training.schedules import BACKWARD, FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT
from workbench.workload.training.traffic import JobTraffic, Steps
from workbench.workload.training.work import Block, Costs, Kernels, Work
from workbench.workload.types import Parallel, Repeat, Sequence, Workload

Units = tuple[str, ...]


class Passes:
    """Equal passes are one object, so that they are compiled once."""

    def __init__(self, job: TrainingSettings, costs: Costs, traffic: JobTraffic, stage: int) -> None:
        self._job = job
        self._costs = costs
        self._traffic = traffic
        self._stage = stage
        self.alone = cache(self._alone)
        self.paired = cache(self._paired)
        self.receiving = cache(self._receiving)
        self._unit = cache(self._unit_steps)
        self._out, self._back = (traffic.exchange(stage, outward=outward) for outward in (True, False))

    def _alone(self, kind: str, units: Units) -> Workload:
        """`units` are in the order of the pass."""
        runs = [(unit, len(list(same))) for unit, same in groupby(units)]
        return in_order(step for unit, count in runs for step in _repeated(self._unit(kind, unit), count))

    def _receiving(self, inputs: int, passes: Workload) -> Workload:
        """Under `scatter_gather`, the tensor ranks first put together the slices that other stages sent them."""
        job = self._job
        if not (inputs and job.scatter_gather) or job.sequence_parallel:
            return passes
        gather = self._traffic.tensor(self._stage, "all_gather", job.activations_bytes, "pipeline")
        return in_order([*gather * inputs, *passes.parts])

    def _paired(self, forward: Units, backward: Units) -> Workload:
        """Expert layers of the two passes run in pairs, each exchanging tokens while the other computes.

        Where one pass has more of them, the exchanges of those run beside what is left of the other pass.
        """
        if self._job.expert == 1:
            return in_order([self.alone(FORWARD, forward), self.alone(BACKWARD, backward)])
        pairs = min(forward.count(EXPERT_LAYER), backward.count(EXPERT_LAYER))
        paired = Counter({EXPERT_LAYER: pairs})
        rests = [
            [step for unit in (Counter(units) - paired).elements() for step in self._unit(kind, unit)]
            for kind, units in ((FORWARD, forward), (BACKWARD, backward))
        ]
        exchanging, other = rests if forward.count(EXPERT_LAYER) > pairs else rests[::-1]
        exchanges = [step for step in exchanging if step in (*self._out, *self._back)]
        own_work = [step for step in exchanging if step not in exchanges]
        return in_order([*_repeated(self._paired_layers(), pairs), *own_work, *_beside(other, exchanges)])

    def _paired_layers(self) -> Steps:
        *others, experts = self._costs.blocks[EXPERT_LAYER]
        return [
            *self._recomputed(EXPERT_LAYER),
            *self._hiding([step for block in others for step in self._forward(block)], self._out),
            *self._hiding(self._backward(experts, INPUT_GRADIENT), self._out),
            *self._hiding([*self._forward(experts), *self._backward(experts, WEIGHT_GRADIENT)], self._back),
            *self._hiding([step for block in others[::-1] for step in self._backward(block, BACKWARD)], self._back),
        ]

    def _hiding(self, steps: Steps, exchange: Steps) -> Steps:
        def slowed(step: Workload) -> Workload:
            return self._costs.beside_exchange(step) if isinstance(step, Kernels) else step._with_parts(slowed)

        return _beside(list(map(slowed, steps)), exchange)

    def _unit_steps(self, kind: str, unit: str) -> Steps:
        blocks = self._costs.blocks[unit]
        steps = self._recomputed(unit) if kind in (BACKWARD, INPUT_GRADIENT) else []
        for block in blocks if kind == FORWARD else blocks[::-1]:
            own = self._forward(block) if kind == FORWARD else self._backward(block, kind)
            if block.role == "experts" and kind != WEIGHT_GRADIENT:
                own = [*self._out, *own, *self._back]
            steps += own
        return steps

    def _recomputed(self, unit: str) -> Steps:
        is_recomputed = self._job.recompute == "full" and unit in (DENSE_LAYER, EXPERT_LAYER)
        return list(self._unit(FORWARD, unit)) if is_recomputed else []

    def _forward(self, block: Block) -> Steps:
        """The input is gathered if the sequence is split, and the tensor ranks' partial outputs are summed."""
        before = self._gather(block) if block.role != EMBEDDING else []
        after = self._sum(block) if block.role != OUTPUT else []
        work, rounds = self._costs.forward(block), []
        if self._has_ring(block):
            score_share = block.score_flops / (block.score_flops + block.matrix_flops)
            rounds = self._rounds(work.scaled(score_share), [(1, self._job.context - 1), (0, 1)])
            work = work.scaled(1 - score_share)
        if self._job.tensor_overlap:
            return [*_beside(self._compute(work), [*before, *after]), *rounds]
        return [*before, *self._compute(work), *rounds, *after]

    def _backward(self, block: Block, kind: str) -> Steps:
        """The mirror image. The sum can run beside the gradients of the weights that take the block's input."""
        job, work = self._job, self._costs.backward(block)
        weights_share, score_share = self._costs.backward_shares(block)
        # Only a slice of the input was kept, so the weights' gradients need it gathered again.
        again = self._gather(block) if block.role not in (EMBEDDING, "experts") else []
        if kind == WEIGHT_GRADIENT:
            return [*again, *self._compute(work.scaled(weights_share))]
        before = self._gather(block) if block.role != OUTPUT else []
        after = self._sum(block) if block.role != EMBEDDING else []
        share, rounds = 1.0, []
        if kind == INPUT_GRADIENT:
            share, again = 1 - weights_share, []
        if self._has_ring(block):  # The first round sends keys and values, the last their gradients, and the rest both.
            rounds = self._rounds(work.scaled(score_share), [(1, 1), (2, job.context - 2), (1, 1)])
            share -= score_share
        if job.tensor_overlap:
            return [*rounds, *_beside(self._compute(work.scaled(share)), [*before, *again, *after])]
        if not (job.overlap and after) or kind == INPUT_GRADIENT or block.role == "experts":
            return [*before, *rounds, *again, *self._compute(work.scaled(share)), *after]
        late_share = weights_share * block.input_share
        early, late = self._compute(work.scaled(share - late_share)), self._compute(work.scaled(late_share))
        return [*before, *rounds, *_beside(early, again), *_beside(late, after)]

    def _has_ring(self, block: Block) -> bool:
        return block.role == "attention" and self._job.context > 1

    def _rounds(self, scores: Work, sends: list[tuple[int, int]]) -> Steps:
        """Attention to each context rank's keys in turn. `sends` has the copies that rounds send, and how many do."""
        compute, steps = self._compute(scores.scaled(1 / self._job.context)), []
        for copies, rounds in sends:
            send = self._traffic.context(self._stage, copies) if copies and rounds else []
            steps += _repeated(_beside(compute, send) if self._job.overlap else [*compute, *send], rounds)
        return steps

    def _gather(self, block: Block) -> Steps:
        return self._tensor(block, "all_gather") if self._is_split(block) else []

    def _sum(self, block: Block) -> Steps:
        return self._tensor(block, "reduce_scatter" if self._is_split(block) else "all_reduce")

    def _is_split(self, block: Block) -> bool:
        return self._job.sequence_parallel or block.role == "experts"

    def _tensor(self, block: Block, kind: str) -> Steps:
        job, is_routed = self._job, block.role == "experts"
        copies = job.model.experts_per_token * job.expert_imbalance if is_routed else 1
        name = "embedding" if block.role in (EMBEDDING, OUTPUT) else "tensor"
        return self._traffic.tensor(self._stage, kind, copies * job.activations_bytes, name, routed=is_routed)

    def _compute(self, work: Work) -> Steps:
        return [self._costs.kernels(work)]


def in_order(steps: Iterable[Workload]) -> Workload:
    return Sequence(members=tuple(steps))


def _beside(first: Steps, second: Steps) -> Steps:
    if not (first and second):
        return [*first, *second]
    return [Parallel(members=tuple(steps[0] if len(steps) == 1 else in_order(steps) for steps in (first, second)))]


def _repeated(steps: Steps, times: int) -> Steps:
    return steps * times if times <= 1 else [Repeat(body=in_order(steps), times=times)]
