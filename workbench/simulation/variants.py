"""Which program answers for a job when some of its parameters are changed."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from workbench.compile.expand import with_own_loads
from workbench.compile.lower import Program
from workbench.compile.reuse import Recent
from workbench.routing.routers import router_for
from workbench.simulation.expanded import Expanded
from workbench.simulation.job import Job

# Rerouted programs are kept up to twice the job's own entries, and so many more.
SPARE_ENTRIES = 500_000


class Compiled(NamedTuple):
    expanded: Expanded
    program: Program


class Variants:
    """`changes` are new values for fields of `Parameters`."""

    def __init__(self, job: Job) -> None:
        self._job, self._as_written = job, Expanded.of(job)
        self.own = Compiled(*self._as_written.compiled())

    @property
    def adapts(self) -> bool:
        return router_for(self._job.routing).adapts

    def may_move_routes(self, changes: dict[str, Any]) -> bool:
        """Where the stated capacities leave adaptive routes no choice, only other capacities can give them one."""
        has_choice = self.own.program.routed.hop_routes.split is not None
        moving = {"capacity_gbps", "size_bytes", "latency_us"} if has_choice else {"capacity_gbps"}
        return self.adapts and not moving.isdisjoint(changes)

    def with_stated_routes(self, changes: dict[str, Any]) -> Compiled:
        return self._unshared if "size_bytes" in changes else self.own

    def routed_for(self, of: str, changes: dict[str, Any]) -> Compiled:
        """With the routes and weights that `simulate` would find for these numpy values."""
        own = self.with_stated_routes(changes)
        stated, job = own.expanded.parameters, self._job
        new = {name: values for name, values in changes.items() if not np.array_equal(values, getattr(stated, name))}
        if "transport" in new and own.program.constrained.mixes_transports:
            job = job.replace(transport=replace(new["transport"], queue_pairs=job.transport.queue_pairs))
        elif not self.may_move_routes(new):
            return own
        fabric = job.fabric.with_capacity(stated._replace(**new).capacity_gbps)
        if "latency_us" in new:
            fabric = fabric.replace(links=fabric.links.with_columns(latency_us=new["latency_us"]))
        job = job.replace(fabric=fabric)
        if of == "jct" and changes.keys().isdisjoint({"size_bytes", "compute_s"}):
            # The job's time alone has the same shape whichever replicas keep a timeline of their own.
            return Compiled(*Expanded(job, self._as_written.graph).compiled(self._program))
        expanded = Expanded(job, own.expanded.graph, size_bytes=new.get("size_bytes"))
        return Compiled(expanded, self._program(expanded))

    @cached_property
    def _unshared(self) -> Compiled:
        """Steps of one size are solved as one, which no longer holds once each has sizes of its own."""
        expanded = Expanded(self._job, with_own_loads(self.own.program.graph))
        return Compiled(expanded, expanded.program())

    def _program(self, expanded: Expanded) -> Program:
        return self._programs.get(expanded.key(), expanded.program, lambda made: made.entries)

    @cached_property
    def _programs(self) -> Recent[Program]:
        expanded, program = self.own
        programs: Recent[Program] = Recent(most=4, most_size=2 * program.entries + SPARE_ENTRIES)
        programs.get(expanded.key(), lambda: program, lambda made: made.entries)
        return programs
