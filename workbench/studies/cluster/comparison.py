"""`wb.compare_goodput`: the same work on several fabrics, under several placement rules."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from workbench.errors import WorkbenchError, choose
from workbench.fabric.core import Fabric, check_fabric
from workbench.notices import Notice, raise_warnings
from workbench.scheduler.history import SchedulerHistory
from workbench.simulation.evaluate import Runner
from workbench.studies.cluster.failures import FailureRates
from workbench.studies.cluster.goodput import ClusterStudy
from workbench.studies.cluster.host_choice import PLACEMENTS
from workbench.studies.cluster.models import Models
from workbench.studies.cluster.senders import WorkloadFor
from workbench.tables import Column, Schema
from workbench.workload.training.gpus import Gpu

GOODPUTS = Schema(
    "wb.compare_goodput()",
    "a fabric under one placement rule",
    Column("fabric", pl.String, "its name"),
    Column("network", pl.String, "its kind"),
    Column("oversubscription", pl.Float64, "from its hosts to its top tier: the product of all tiers'", required=True),
    Column("placement", pl.String, "the scheduler's rule", required=True),
    Column("goodput", pl.Float64, "as in wb.replay, against the first fabric's hosts", required=True),
    Column("goodput_low", pl.Float64, "the lower end of its range"),
    Column("goodput_high", pl.Float64, "the upper end"),
    Column("placement_loss", pl.Float64, "what the jobs would lose each alone"),
    Column("neighbours_loss", pl.Float64, "what they lose to one another"),
    Column("failures_loss", pl.Float64, "what they lose to restarts, checkpoints and parts that are down"),
    Column("mean_wait_s", pl.Float64, "how long jobs wait to start, weighted by GPU time; goodput leaves it out"),
    Column("moments", pl.Int64, "how many were simulated"),
)


def compare_goodput(
    work: Any,
    fabrics: Mapping[str, Fabric] | Iterable[Fabric],
    placements: str | Iterable[str] = ("tree", "block", "random"),
    *,
    models: Models | None = None,
    workload_for: WorkloadFor | None = None,
    gpu: Gpu | str | None = None,
    failures: bool | FailureRates = True,
    within: float = 0.01,
    moments: int | None = None,
    seed: int = 0,
    executor: Any = None,
    progress: bool = True,
) -> pl.DataFrame:
    """Schedule the same jobs on each fabric by each rule, and replay them at the same moments.

    Args:
        work: Whatever `wb.schedule` takes; or a workload, or `{workload: share of the GPU time}`, whose copies then
            fill the cluster.
        fabrics: Fabrics with the same hosts, in a list or by name. Each runs under its own network. A goodput of 1 is
            that of the first one's hosts with no limit between switches.
        placements: Rules of `wb.schedule`.
        models, workload_for, gpu, failures, within, moments, seed, executor, progress: As for `wb.replay`.

    Returns:
        A row for each rule and fabric, for `wb.plot_goodput`.

    >>> fabrics = [wb.fat_tree(16, hosts_per_leaf=4, oversubscription=ratio) for ratio in (1, 4)]
    >>> table = wb.compare_goodput(wb.all_to_all(64, "1GB"), fabrics, "random", failures=False, moments=4)
    >>> table["oversubscription"].to_list(), (table["goodput"] > 0.99).to_list()
    ([1.0, 4.0], [True, False])
    """
    listed = list(
        fabrics.values() if isinstance(fabrics, Mapping) else fabrics if isinstance(fabrics, Iterable) else [fabrics]
    )
    rules = [
        choose(rule, PLACEMENTS, "placement") for rule in ([placements] if isinstance(placements, str) else placements)
    ]
    if not listed or not rules:
        raise WorkbenchError("Give at least one fabric and one placement rule to compare.")
    for fabric in listed:
        check_fabric(fabric)
    names = list(map(str, fabrics)) if isinstance(fabrics, Mapping) else [fabric.name for fabric in listed]
    rows, notices, runner = [], list[Notice](), Runner(executor=executor, progress=progress)
    shared: dict[str, Any] = {"models": models, "workload_for": workload_for, "gpu": gpu, "failures": failures}
    for rule in rules:
        study = ClusterStudy(work, listed[0], placement=rule, seed=seed, runner=runner, **shared)
        goodputs = study.goodputs(listed, moments=moments, within=None if moments else within)
        for name, fabric, found in zip(names, listed, goodputs, strict=True):
            if found.failure:
                raise found.failure
            history = study.history(fabric)
            row = {"fabric": name, "network": fabric.network, "placement": rule, "goodput": found.mean}
            row |= {"goodput_low": found.range[0], "goodput_high": found.range[1], "moments": len(found.visits)}
            row |= {f"{cause}_loss": loss for cause, loss in found.losses.items()}
            row["oversubscription"] = fabric.summary()["oversubscription"].product()
            rows.append(row | {"mean_wait_s": history and mean_wait_s(history)})
            notices += found.notices
    raise_warnings(notices)
    return GOODPUTS.from_rows(rows)


def mean_wait_s(history: SchedulerHistory) -> float:
    """By GPU time. In a plain mean, the many small jobs that slip into gaps would hide the waits of the large."""
    gpu_s = pl.col("gpus") * pl.col("run_s")
    return history.applications.drop_nulls("wait_s").select(gpu_s.dot("wait_s") / gpu_s.sum()).fill_nan(0).item()
