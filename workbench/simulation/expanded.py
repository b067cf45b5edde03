"""A job on its way through the passes of `compile`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from workbench.compile.lower import Program, stated_parameters
from workbench.compile.program import program_of, transfer_graph
from workbench.compile.reuse import program_key
from workbench.compile.types import Parameters, TransferGraph
from workbench.notices import Notice, merged
from workbench.simulation.assumptions import assumptions
from workbench.simulation.job import Job
from workbench.simulation.replicas import replicas_apart
from workbench.simulation.traps import check_whole_jobs, traps


@dataclass(frozen=True, eq=False)
class Expanded:
    """A job and its transfers, which other seeds, routings and background loads leave as they are."""

    job: Job
    graph: TransferGraph
    of_replicas: tuple[Notice, ...] = ()
    size_bytes: np.ndarray | None = None  # For each transfer, if adaptive routes are not for the stated sizes.

    @classmethod
    def of(cls, job: Job) -> "Expanded":
        graph = transfer_graph(job.fabric, job.workload, job.transport)
        check_whole_jobs(job, graph)
        return cls(job, graph)

    def serves(self, job: Job) -> bool:
        """Whether that job has these transfers too."""
        own = self.job
        return job.fabric is own.fabric and job.workload is own.workload and job.transport == own.transport

    def program(self) -> Program:
        job = self.job
        return program_of(job.fabric, self.graph, job.routing, job.transport, job.seed, job.background, self.size_bytes)

    def compiled(self, program_for: Callable[["Expanded"], Program] = program) -> tuple["Expanded", Program]:
        """What is solved: this, but with a timeline for each kind of replica that a training step's routes call for."""
        job, program = self.job, program_for(self)
        apart, notices = replicas_apart(job, program.of_graph(self.graph))
        if apart is None:
            return Expanded(job, self.graph, tuple(notices)) if notices else self, program
        expanded = Expanded(job, transfer_graph(job.fabric, apart, job.transport), tuple(notices))
        return expanded, program_for(expanded)

    def key(self) -> tuple:
        """Equal for jobs that one program serves."""
        job = self.job
        seed = job.seed if job.is_hashed else 0
        key = program_key(job.fabric, self.graph, job.routing, job.transport, seed, job.background)
        return key if self.size_bytes is None else (self.size_bytes, *key)

    @cached_property
    def parameters(self) -> Parameters:
        return stated_parameters(self.job.fabric, self.graph, self.job.transport)

    @cached_property
    def notices(self) -> tuple[Notice, ...]:
        of_parts = (notice for part in reversed(self.graph.parts.objects) for notice in part.notices)
        of_algorithms = (notice for pattern in self.graph.patterns for notice in pattern.expansion.notices)
        of_run = assumptions(self.job, self.graph)
        return merged(traps(self.job, self.graph), of_run, self.job.notices, of_parts, of_algorithms, self.of_replicas)
