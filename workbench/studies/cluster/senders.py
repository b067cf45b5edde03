"""What each job of a history sends: a model's training step, a workload of a mix, or what the user's function says."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.notices import Notice, assumption
from workbench.studies.cluster.host_tree import HostTree, host_tree
from workbench.studies.cluster.models import Models, models_of
from workbench.studies.cluster.occupancy import Occupancy, Tenant
from workbench.studies.cluster.relocation import by_position, endpoints_used, relocated
from workbench.wording import listed, percent
from workbench.workload.compose import check_workload
from workbench.workload.placing import names_no_ranks, settled
from workbench.workload.training.gpus import Gpu, gpu_preset
from workbench.workload.types import Collective, Workload

WorkloadFor = Callable[[dict[str, Any], list[str]], Workload | None]

MODEL_MIX = "model-mix"
# Rings and pipelines cross few leaves, so scattering them costs about this share of what it costs an all-to-all.
_RING_EXPOSURE = 0.15
_JOINED = assumption("joined-messages", "With so many copies, an all-to-all's messages keep the pace of the slowest.")


class Step(NamedTuple):
    """A workload, and the endpoints that it is to move from and to, if any. It moves where it is run."""

    workload: Workload
    old: np.ndarray | None = None
    new: np.ndarray | None = None

    def on(self, fabric: Fabric) -> Workload:
        stays = self.old is None or self.new is None
        return self.workload if stays else relocated(fabric, self.workload, self.old, self.new)  # type: ignore[arg-type]


class Senders(Protocol):
    names: list[str]  # Of the kinds of job.
    exposures: list[float]  # A guess at how much scattering costs each kind. It only guides the sampling.
    notices: tuple[Notice, ...]

    def kinds(self, occupancy: Occupancy) -> np.ndarray:
        """One for each of its jobs."""

    def shape(self, occupancy: Occupancy, tenant: Tenant, kind: int) -> Hashable:
        """Equal for tenants that take the same time on the same hosts."""

    def step(self, occupancy: Occupancy, tenant: Tenant, kind: int, ranks: np.ndarray) -> Step | None:
        """None for a job that is not simulated."""


class ModelMix:
    def __init__(self, models: Models | None, gpu: Gpu | str | None, fabric: Fabric, seed: int) -> None:
        built_for = fabric.nodes["gpu_model"].drop_nulls().first() if "gpu_model" in fabric.nodes.columns else None
        hardware = gpu_preset(_known_gpu(built_for) if gpu is None else gpu)
        self._models, self._seed, self._steps = models_of(models, hardware), seed, dict[tuple, Workload]()
        self.names = [model.name for model in self._models]
        self.exposures = [_RING_EXPOSURE if "dense" in name else 1.0 for name in self.names]
        shares = listed(f"{percent(model.share)} {model.name}" for model in self._models)
        text = (
            f"A history does not say what jobs sent. Each job of several hosts is assumed to train a model that fits "
            f"its size on the {hardware.name}, with ranks in the fabric's order: {shares}, by GPU time."
        )
        if (widest := max(model.expert_gpus for model in self._models)) > 1:
            text += f" Experts exchange tokens in groups of at most {widest} GPUs."
        self.notices: tuple[Notice, ...] = (assumption(MODEL_MIX, text, "models= or workload_for= changes that."),)

    def kinds(self, occupancy: Occupancy) -> np.ndarray:
        """The jobs of each size are shuffled, and their GPU time is cut by the shares."""
        hosts, gpu_time = occupancy.sizes["hosts"].to_numpy(), occupancy.sizes["time"].to_numpy()
        rng, kinds = np.random.default_rng([self._seed, 1]), np.zeros(len(hosts), np.int64)
        cuts = np.cumsum([model.share for model in self._models])[:-1]
        for size in np.unique(hosts):
            jobs = rng.permutation(np.flatnonzero(hosts == size))
            middles = (gpu_time[jobs].cumsum() - gpu_time[jobs] / 2) / gpu_time[jobs].sum()
            kinds[jobs] = np.searchsorted(cuts, (middles + rng.random()) % 1)
        return kinds

    def shape(self, occupancy: Occupancy, tenant: Tenant, kind: int) -> Hashable:
        return kind, tenant.counts.tobytes()

    def step(self, occupancy: Occupancy, tenant: Tenant, kind: int, ranks: np.ndarray) -> Step | None:
        if len(tenant.hosts) == 1:
            return None
        key = kind, len(ranks), int(np.gcd.reduce(tenant.counts))
        if key not in self._steps:
            step = self._models[kind].step_for(*key[1:])
            ends = [each.ranks if isinstance(each, Collective) else each.table["source"] for each in step._traffic]
            ends += [each.table["target"] for each in step._traffic if not isinstance(each, Collective)]
            if not all(each.dtype.is_integer() and (each < len(ranks)).all() for each in ends):
                raise WorkbenchError(
                    f"{self.names[kind]}({len(ranks)}) must give a workload whose ranks are a count, or positions "
                    f"below {len(ranks)}. To name endpoints, use workload_for."
                )
            self._steps[key] = settled(step)
        return Step(self._steps[key], np.arange(len(ranks)), ranks)


class WorkloadMix:
    """Each job is a copy of a workload, on as many whole hosts. Its `name` is that workload's place in the mix."""

    def __init__(self, workloads: list[Workload], fabric: Fabric) -> None:
        self._workloads = [settled(workload) for workload in workloads]
        self.names = [workload.name or workload.describe() for workload in workloads]
        self.exposures = [_exposure(workload) for workload in workloads]
        self.notices: tuple[Notice, ...] = ()
        tree = host_tree(fabric)
        self.hosts = [_hosts_used(tree, fabric, workload) for workload in workloads]
        self._old = [tree.ranks(hosts, tree.width[hosts]) for hosts in self.hosts]
        self.can_move = True

    def expect_many(self, fabric: Fabric) -> None:
        """Makes each copy cheap. Its all-to-alls become one transfer each, as in a training step."""

        def is_apart(step: Any) -> bool:
            return isinstance(step, Collective) and step.kind == "all_to_all" and step.groups == 1 and not step.lockstep

        def joined(step: Any) -> Any:
            return replace(step, lockstep=True) if is_apart(step) else step

        if any(is_apart(step) for workload in self._workloads for step in workload._traffic):
            self.notices = (_JOINED,)
        self._workloads = [by_position(fabric, workload)._with_traffic(joined) for workload in self._workloads]

    def kinds(self, occupancy: Occupancy) -> np.ndarray:
        return occupancy.jobs["name"].to_numpy().astype(np.int64)

    def shape(self, occupancy: Occupancy, tenant: Tenant, kind: int) -> Hashable:
        return kind

    def step(self, occupancy: Occupancy, tenant: Tenant, kind: int, ranks: np.ndarray) -> Step | None:
        if not self.can_move:
            return Step(self._workloads[kind])
        order = np.argsort(self._old[kind])
        return Step(self._workloads[kind], self._old[kind][order], ranks[order])


class OwnWorkloads:
    def __init__(self, workload_for: WorkloadFor, fabric: Fabric) -> None:
        if not callable(workload_for):
            raise WorkbenchError("workload_for is a function of (application, ranks) that returns a workload.")
        self._workload_for, self._endpoints = workload_for, np.array(fabric.endpoints, object)
        self._fabric, self._steps = fabric, dict[tuple, Step | None]()
        self.names, self.exposures, self.left_out = ["workload_for"], [1.0], dict[str, None]()
        text = "The history does not say what jobs sent, on which of a host's GPUs, or in which rank order. "
        self.notices: tuple[Notice, ...] = (assumption("own-workloads", f"{text}Ranks are in the fabric's order."),)

    def kinds(self, occupancy: Occupancy) -> np.ndarray:
        return np.zeros(occupancy.jobs.height, np.int64)

    def shape(self, occupancy: Occupancy, tenant: Tenant, kind: int) -> Hashable:
        return occupancy.jobs["application"][tenant.job], occupancy.jobs["submit_time"][tenant.job], *tenant.counts

    def step(self, occupancy: Occupancy, tenant: Tenant, kind: int, ranks: np.ndarray) -> Step | None:
        if (key := (self.shape(occupancy, tenant, kind), ranks.tobytes())) not in self._steps:
            row = occupancy.jobs.row(tenant.job, named=True) | {
                "hosts": [occupancy.tree.names[h] for h in tenant.hosts]
            }
            if (workload := self._workload_for(row, self._endpoints[ranks].tolist())) is None:
                self.left_out[str(row["application"])] = None
            self._steps[key] = None if workload is None else self._on_own_gpus(workload, ranks)
        return self._steps[key]

    def _on_own_gpus(self, workload: Workload, ranks: np.ndarray) -> Step:
        check_workload(workload)
        if not names_no_ranks(workload):
            return Step(workload)
        if (needed := endpoints_used(self._fabric, workload).max(initial=0) + 1) > len(ranks):
            raise WorkbenchError(
                f"workload_for gave a workload of {needed:,} GPUs for a job of {len(ranks):,}. Use its ranks."
            )
        return Step(settled(workload), np.arange(len(ranks)), ranks)


def _known_gpu(name: object) -> str:
    try:
        return gpu_preset(str(name)).name
    except WorkbenchError:
        return "H100"


def _exposure(workload: Workload) -> float:
    is_ring = (isinstance(step, Collective) and "all_to_all" not in step.kind for step in workload._traffic)
    return _RING_EXPOSURE if all(is_ring) else 1.0


def _hosts_used(tree: HostTree, fabric: Fabric, workload: Workload) -> np.ndarray:
    used = endpoints_used(fabric, workload)
    if len(used) and not 0 <= used[0] <= used[-1] < len(tree.endpoints):
        raise WorkbenchError(
            f"The workload needs {used[-1] + 1:,} GPUs, but {fabric.name} has {len(tree.endpoints):,}. Use fewer "
            "ranks or a larger fabric."
        )
    hosts = np.arange(len(tree.width)).repeat(tree.width)[np.isin(tree.endpoints, used)]
    return np.unique(hosts) if len(hosts) else tree.in_order[:1]
