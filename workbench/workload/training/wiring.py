"""Joins the stages' passes, their sends and the traffic between data ranks into one graph."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from workbench.workload.training.job import EMBEDDING, OUTPUT, TrainingSettings
from workbench.workload.training.passes import Passes, Units, in_order
from workbench.workload.training.schedules import BACKWARD, FORWARD, INPUT_GRADIENT, WEIGHT_GRADIENT, Pass, Turn
from workbench.workload.training.traffic import JobTraffic, Steps
from workbench.workload.training.work import Costs
from workbench.workload.types import Repeat, Workload

PAIRED = "forward and backward"
SEND, GATHER, REDUCE, OPTIMIZER = "send", "gather weights", "reduce gradients", "optimizer"


class Label(NamedTuple):
    """What a node of the graph is. One that several stages take part in has a label for each."""

    part: str
    stage: int
    phase: str
    chunk: int | None = None
    microbatch: int | None = None
    timeline: int = 0


class Wiring:
    """`parts` and `after` are the arguments of `wb.graph`."""

    def __init__(self, job: TrainingSettings, costs: Costs, ranks: pl.Series) -> None:
        self.parts: dict[str, Workload] = {}
        self.after: dict[str, list[str]] = {}
        self.labels: list[Label] = []
        self._job = job
        self._costs = costs
        self._traffic = JobTraffic(job, costs, ranks)
        self._passes = [Passes(job, costs, self._traffic, stage) for stage in range(job.pipeline)]
        self._sends: dict[tuple[int, int], Workload] = {}
        self._streams: dict[tuple, str] = {}  # The latest node of each queue whose nodes run in order.
        self._gathered: dict[tuple[int, int], list[str]] = {}  # By chunk and bucket, as is the next.
        self._gradients_ready: dict[tuple[int, int], list[str]] = defaultdict(list)
        self._buckets = [self._bucketed(chunk) for chunk in range(len(job.chunks))]
        if job.shards_every_microbatch:
            self._add_sharded_microbatches()
        else:
            self._add_gathers()
            for stage in range(job.pipeline):
                self._add_stage(stage)
            self._add_reductions()
        self._add_ending()

    def _add(self, label: Label, body: Workload, stream: tuple, after: Iterable[str] = ()) -> str:
        self.parts[label.part] = body
        self.after[label.part] = [*self._latest(stream), *after]
        self.labels.append(label)
        self._streams[stream] = label.part
        return label.part

    def _latest(self, stream: tuple) -> list[str]:
        return [self._streams[stream]] if stream in self._streams else []

    def _add_data(self, phase: str, chunk: int, which: str, steps: Steps, after: Iterable[str]) -> list[str]:
        """Collectives between data ranks share a communicator, so they run in the order in which they are issued."""
        if not steps:
            return []
        first, *others = self._job.stages_holding(chunk)
        label = Label(f"{phase}, chunk {chunk}, {which}", first, phase, chunk)
        self.labels += [label._replace(stage=stage) for stage in others]
        return [self._add(label, in_order(steps), ("data", first), after)]

    def _bucketed(self, chunk: int) -> list[Units]:
        """From the chunk's input. As in Megatron-LM, only the first chunk is split: the others have time to spare."""
        job, units = self._job, self._job.chunks[chunk]
        if chunk or not job.overlap or job.data * job.context == 1:
            return [units]
        buckets: list[Units] = [()]
        for unit in units[::-1]:
            weights = self._costs.all_weights(buckets[0])
            if weights and weights * job.gradient_bytes >= job.bucket_bytes:
                buckets.insert(0, ())
            buckets[0] = (unit, *buckets[0])
        return buckets

    def _add_gathers(self) -> None:
        """The weights that the last step's optimiser updated, in the order in which this step needs them."""
        for chunk, buckets in enumerate(self._buckets):
            for number, units in enumerate(buckets):
                steps = self._traffic.gather_weights(chunk, units)
                self._gathered[chunk, number] = self._add_data(GATHER, chunk, f"bucket {number}", steps, [])
        if not self._job.overlap:
            everything = list(self._streams.values())
            self._gathered = dict.fromkeys(self._gathered, everything)

    def _add_stage(self, stage: int) -> None:
        job, turns = self._job, self._job.turns[stage]
        passes = [each for turn in turns for each in turn]
        firsts = set({each.chunk: each for each in passes[::-1] if each.kind == FORWARD}.values())
        lasts = set({each.chunk: each for each in passes if each.kind in (BACKWARD, WEIGHT_GRADIENT)}.values())
        # Megatron-LM's plain schedule has no way to send while it computes.
        sends_block = not job.overlap or job.schedule == "1f1b"
        waits_for: list[str] = []
        for turn in turns:
            inputs = [name for each in turn for name in self._input_of(each)]
            waits_for += inputs
            if len(turn) == 1 and (turn[0] in firsts or turn[0] in lasts):
                done = self._add_in_buckets(stage, turn[0], waits_for, len(inputs))
            else:
                done = self._add_turn(stage, turn, waits_for, len(inputs))
            sends = [name for each in turn for name in self._add_send(stage, each, done)]
            waits_for = sends if sends_block else []
            if job.unlisted_microbatches and turn == (Pass(BACKWARD, 0, 1),):
                self._add_unlisted_microbatches()

    def _add_turn(self, stage: int, turn: Turn, after: list[str], inputs: int) -> str:
        passes, units = self._passes[stage], [self._in_pass_order(each, self._job.chunks[each.chunk]) for each in turn]
        label = self._label(stage, turn[0])
        if len(turn) == 1:
            body = passes.alone(turn[0].kind, units[0])
        else:
            body = passes.paired(*units)
            label = label._replace(part=f"{label.part}, with backward {turn[1].microbatch}", phase=PAIRED)
        return self._add(label, passes.receiving(inputs, body), ("compute", stage), after)

    def _add_in_buckets(self, stage: int, one: Pass, after: list[str], inputs: int) -> str:
        """A chunk's first pass waits for each bucket of weights, and its last releases each bucket of gradients."""
        buckets, label = list(enumerate(self._buckets[one.chunk])), self._label(stage, one)
        passes = self._passes[stage]
        for number, units in buckets if one.kind == FORWARD else buckets[::-1]:
            piece = label._replace(part=f"{label.part}, bucket {number}") if len(buckets) > 1 else label
            body = passes.receiving(inputs, passes.alone(one.kind, self._in_pass_order(one, units)))
            weights = self._gathered[one.chunk, number] if one.kind == FORWARD else []
            done, after, inputs = self._add(piece, body, ("compute", stage), [*after, *weights]), [], 0
            if one.kind != FORWARD:
                self._gradients_ready[one.chunk, number].append(done)
        return done

    def _add_unlisted_microbatches(self) -> None:
        units, passes = self._job.chunks[0], self._passes[0]
        both = in_order([passes.alone(FORWARD, units), passes.alone(BACKWARD, units[::-1])])
        body = Repeat(body=both, times=self._job.unlisted_microbatches)
        self._add(Label("further microbatches", 0, PAIRED, 0, 2), body, ("compute", 0))

    def _label(self, stage: int, one: Pass) -> Label:
        microbatch = one.microbatch + (self._job.unlisted_microbatches if one.microbatch == 2 else 0)
        return Label(f"{one.kind} {microbatch}, chunk {one.chunk}", stage, one.kind, one.chunk, microbatch)

    @staticmethod
    def _in_pass_order(one: Pass, units: Units) -> Units:
        return units if one.kind == FORWARD else units[::-1]

    def _input_of(self, one: Pass) -> list[str]:
        source = one.chunk - _DIRECTIONS.get(one.kind, 0)
        return [_send_name(one, source)] if source != one.chunk and 0 <= source < len(self._job.chunks) else []

    def _add_send(self, stage: int, one: Pass, done: str) -> list[str]:
        job, target = self._job, one.chunk + _DIRECTIONS.get(one.kind, 0)
        if target == one.chunk or not 0 <= target < len(job.chunks):
            return []
        to_stage = job.stage_of(target, one.microbatch)
        if (stage, to_stage) not in self._sends:
            self._sends[stage, to_stage] = in_order(self._traffic.send(stage, to_stage))
        label = Label(_send_name(one, one.chunk), stage, SEND, one.chunk, one.microbatch)
        self.labels.append(label._replace(stage=to_stage))
        return [self._add(label, self._sends[stage, to_stage], (SEND, stage, to_stage), [done])]

    def _add_reductions(self) -> None:
        job = self._job
        for chunk, number in sorted(self._gradients_ready, reverse=True):
            ready = self._gradients_ready[chunk, number]
            if not job.overlap:
                ready = [self._streams["compute", stage] for stage in job.stages_holding(chunk)]
            steps = self._traffic.reduce_gradients(chunk, self._buckets[chunk][number])
            self._add_data(REDUCE, chunk, f"bucket {number}", steps, ready)

    def _add_sharded_microbatches(self) -> None:
        """As FSDP runs them: each unit's weights are fetched ahead of it, and its gradients scattered after it."""
        job, numbered = self._job, list(enumerate(self._job.chunks[0]))
        ahead = job.prefetch if job.overlap else 0
        gathers = {unit: self._traffic.gather_weights(0, (unit,)) for unit in set(job.chunks[0])}
        reductions = {unit: self._traffic.reduce_gradients(0, (unit,)) for unit in gathers}
        # The embeddings are in the root module, which stays gathered until its backward pass.
        freed = set(gathers) - {EMBEDDING, OUTPUT} if job.zero == 3 else set()
        for (one,) in job.turns[0]:
            order, label = numbered if one.kind == FORWARD else numbered[::-1], self._label(0, one)
            arrivals: list[list[str]] = []
            for place, (number, unit) in enumerate(order):
                for later, fetched in order[len(arrivals) : place + ahead + 1]:
                    steps = gathers[fetched] if one.kind == FORWARD or fetched in freed else []
                    which = f"unit {later}, {one.kind} {one.microbatch}"
                    arrivals.append(self._add_data(GATHER, 0, which, steps, self._latest(("compute", 0))))
                after = arrivals[place] if job.overlap else self._latest(("data", 0))
                piece = label._replace(part=f"{label.part}, unit {number}")
                done = self._add(piece, self._passes[0].alone(one.kind, (unit,)), ("compute", 0), after)
                if one.kind == BACKWARD:
                    self._add_data(REDUCE, 0, f"unit {number}, backward {one.microbatch}", reductions[unit], [done])

    def _add_ending(self) -> None:
        """Every stage waits for the norm of all gradients before it updates its weights."""
        job, costs = self._job, self._costs
        owned = np.zeros(job.pipeline)
        for chunk, units in enumerate(job.chunks):
            owned[list(job.stages_holding(chunk))] += costs.owned_weights(units)
        update = [] if job.gpu_tflops else [costs.kernels(costs.optimizer(owned.max()), OPTIMIZER)]
        if steps := [*self._traffic.reduce_tied_embedding(), *update]:
            self._add(Label(OPTIMIZER, 0, OPTIMIZER), in_order(steps), (OPTIMIZER,), list(self._streams.values()))
            self.labels += [Label(OPTIMIZER, stage, OPTIMIZER) for stage in range(1, job.pipeline)]


_DIRECTIONS = {FORWARD: 1, BACKWARD: -1, INPUT_GRADIENT: -1}


def _send_name(one: Pass, source_chunk: int) -> str:
    return f"send {'activations' if one.kind == FORWARD else 'gradients'} {one.microbatch}, chunk {source_chunk}"
