"""`wb.Job`: the whole question. Defaults are settled here, and nowhere else."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from workbench.checks import whole_number
from workbench.display import summary_html
from workbench.errors import WorkbenchError, choose
from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.networks import NETWORKS
from workbench.fabric.server_guess import is_bare_cabling
from workbench.formats.hosts import with_likely_gpus
from workbench.notices import Noted, merged
from workbench.routing.modes import Routing, routing_name
from workbench.routing.routers import ROUTERS, router_for
from workbench.transport import PRESETS, Transport, as_transport, transport_preset
from workbench.wording import counted
from workbench.workload.background import Background
from workbench.workload.compose import check_workload
from workbench.workload.serving.service import Serving
from workbench.workload.training.step import TrainingStep
from workbench.workload.types import Collective, Sequence, Traffic, Workload

_PARTS = ("fabric", "workload", "routing", "transport", "seed", "background", "description", "warnings")


class Job(Noted):
    """A workload on a fabric, with all that decides its time. Whatever takes a fabric and a workload takes a job.

    Args:
        fabric: From `wb.fat_tree`, `wb.clos` or `wb.read_fabric`. Cabling shows no GPUs, so for a collective it gets
            the servers that its NICs suggest, unless `wb.fill_hosts` has named them.
        workload: A step such as `wb.all_reduce`, or steps put together by `wb.sequence`, `wb.graph` and the like.
        routing: `"adaptive"`, `"ecmp"` (5-tuple hash), `"ecmp_3_tuple"`, `"spray"`, `"configured"` (each switch as its
            config says), modes by node tier such as `{"leaf": "spray"}`, or `wb.read_forwarding(path)`. By default,
            that of `fabric.network`.
        transport: A preset's name or a `Transport`. By default, that of `fabric.network`, or an ONEx step's profile.
        seed: Seeds the ECMP hash.
        background: Constant load from `wb.background`.
        description: The workload in a few words; by default its own.
        warnings: Remarks on how the job was chosen, as text or `wb.Notice` objects. Every result repeats them.

    >>> job = wb.Job(wb.fat_tree(8), wb.all_reduce(64, "1GB"))
    >>> job.routing, job.transport.name
    ('adaptive', 'infiniband')
    """

    def __init__(
        self,
        fabric: Fabric,
        workload: Workload,
        routing: Routing | None = None,
        transport: Transport | str | None = None,
        seed: int = 0,
        background: Background | None = None,
        *,
        description: str | None = None,
        warnings: Iterable[str] = (),
    ) -> None:
        check_fabric(fabric)
        check_workload(workload)
        if not isinstance(background, Background | None):
            raise WorkbenchError(f"background must come from wb.background, not be a {type(background).__name__}.")
        given = (fabric, workload, routing, transport, seed, background, description, merged(warnings))
        self._given: dict[str, Any] = dict(zip(_PARTS, given, strict=True))
        self.fabric = fabric = _as_run(fabric, workload)
        self.routing = routing_of(fabric, routing)
        self.transport = as_transport(NETWORKS[fabric.network].transport if transport is None else transport)
        self.seed = whole_number(seed, "seed", least=0)
        self.background = background
        has_other_transport = transport is not None or self.transport != PRESETS["ideal"]
        self.workload = workload._without_profiles if has_other_transport else workload
        self.notices = merged(fabric.notices, self._given["warnings"])

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise AttributeError(f"A job does not change. For another {name}, use job.replace({name}=...).")
        super().__setattr__(name, value)

    @property
    def transport_name(self) -> str:
        """What carries its traffic, in words: `transport`, and any that steps have of their own."""
        names = dict.fromkeys((step.transport or self.transport).name for step in self.workload._traffic)
        return " and ".join(names) or self.transport.name

    @property
    def description(self) -> str:
        """The workload in a few words."""
        return self._given["description"] or described(self.workload)

    @property
    def is_hashed(self) -> bool:
        """Whether the seed can change its routes, and so its time."""
        if self.routing == "configured":
            switches = self.fabric.nodes.filter(kind="switch")
            return not all(switches[side].eq_missing("spray").all() for side in ("uplink_mode", "downlink_mode"))
        return router_for(self.routing).hashes

    def replace(self, **changes: Any) -> "Job":
        """This job with some parts changed. A routing or transport that was never given follows a new fabric.

        Args:
            changes: New values for any of the arguments of `wb.Job`.

        Returns:
            A new job.

        >>> job = wb.Job(wb.fat_tree(8), wb.all_reduce(64, "1GB"))
        >>> job.replace(fabric=wb.fat_tree(8, network="roce")).routing
        'ecmp'
        """
        changes = {choose(name, _PARTS, "part of a job"): value for name, value in changes.items()}
        outdated: dict[str, Any] = {"description": None} if "workload" in changes else {}
        return Job(**self._given | outdated | changes)

    def _tuned(self, **fields: Any) -> "Job":
        """With these fields changed in every transport that carries its traffic, its steps' own included."""

        def tune(step: Traffic) -> Traffic:
            own = step.transport and transport_preset(step.transport, **fields)
            return replace(step, transport=own, is_from_profile=False)

        has_own = any(step.transport for step in self.workload._traffic)
        workload = self.workload._with_traffic(tune) if has_own else self.workload
        transport = transport_preset(self.transport, **fields)
        return self.replace(workload=workload, transport=transport, description=self._given["description"])

    def _facts(self) -> str:
        how = f"{routing_name(self.routing)} routing, {self.transport_name} transport"
        return f"{self.description} on {self.fabric.name} ({how})"

    def __repr__(self) -> str:
        return f"<Job: {self._facts()}>"

    def _repr_html_(self) -> str:
        return summary_html("Job", self._facts(), None, self.notices)


def _as_run(fabric: Fabric, workload: Workload) -> Fabric:
    """On bare cabling, a collective would send a host's own traffic through the switches, many times too slowly."""
    if not is_bare_cabling(fabric) or fabric.network == "ideal":
        return fabric
    needs_gpus = any(isinstance(step, Collective) and step.tree is None for step in workload._traffic)
    return with_likely_gpus(fabric) if needs_gpus else fabric


def as_job(
    fabric: Fabric | Job,
    workload: Workload | None = None,
    routing: Routing | None = None,
    transport: Transport | str | None = None,
    seed: int | None = None,
    background: Background | None = None,
) -> Job:
    """The job that a public function's first arguments mean. Whatever is given beside a `Job` wins over its own."""
    parts = {"workload": workload, "routing": routing, "transport": transport, "seed": seed, "background": background}
    given: dict[str, Any] = {name: value for name, value in parts.items() if value is not None}
    if isinstance(fabric, Job):
        if isinstance(workload, str):
            raise WorkbenchError(f"After a Job, give settings by name, as in routing=... for {workload!r}.")
        return fabric.replace(**given) if given else fabric
    check_fabric(fabric)
    if workload is None:
        raise WorkbenchError("Give a workload after the fabric, such as wb.all_reduce(8, '1GB'), or give a wb.Job.")
    return Job(fabric, **given)


def routing_of(fabric: Fabric, routing: Routing | None) -> Routing:
    """A checked routing: the one given, or else the fabric's."""
    if routing is None:
        return NETWORKS[fabric.network].routing
    router_for(routing)
    return choose(routing, ROUTERS, "routing") if isinstance(routing, str) else routing


def described(workload: Workload) -> str:
    if isinstance(workload, Sequence) and workload.step_count <= 2:
        return ", then ".join(map(described, workload.parts))
    if isinstance(workload, TrainingStep):
        return f"a training step of {workload.describe()}"
    if isinstance(workload, Serving):
        return workload.describe()
    return counted(workload.step_count, "step") if workload.parts else workload.describe()
