"""What a change of cabling costs a job, and which cable is to blame."""

import math
from dataclasses import dataclass
from typing import Any

import polars as pl

from workbench.checks import whole_number
from workbench.display import summary_html
from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.diff import DIFF, cable_in_words
from workbench.fabric.networks import NETWORKS
from workbench.fabric.partial_change import PartialChange
from workbench.files import PathLike
from workbench.notices import Noted, Notice, assumption, merged, warning
from workbench.routing.modes import Routing, routing_name
from workbench.simulation.evaluate import SEEDS, Runner
from workbench.simulation.job import Job, as_job, routing_of
from workbench.simulation.numerics import numerics_of
from workbench.studies.blame.attribution import Attribution, attribute, range_in_words, slowdown_range
from workbench.studies.blame.model import Effect, Model
from workbench.studies.blame.moving import job_on
from workbench.tables import Column, Schema
from workbench.transport import Transport
from workbench.wording import BARELY_NOTICEABLE, differs, duration, longer, routing_words
from workbench.workload.background import Background
from workbench.workload.types import Workload

IMPACT = Schema(
    "cabling_impact.changes",
    "a changed cable, costliest first, with the columns of the diff after these; times are means over the hash seeds",
    Column("cable", pl.String, "the change, in words"),
    Column("share", pl.Float64, "its group's part of the lost time, from 0 to 1; 1 if it stops the job"),
    Column("alone_slowdown", pl.Float64, "job time with only this change over the time before; inf if it cannot run"),
    Column("recovered", pl.Float64, "the share of the lost time that undoing only this change wins back"),
    Column("alone_s", pl.Float64, "job time with only this change; null if not simulated"),
    Column("repaired_s", pl.Float64, "job time with every change but this one; null if not simulated"),
    Column("group", pl.Int64, "shared by cables that are made and undone together, such as two that traded ports"),
)
COSTLY = pl.col("share") > BARELY_NOTICEABLE
"""Whether a row of `changes` was shown to cost time."""
_MOST_CABLES_NAMED = 3
_COST = pl.col("share").round(6)


@dataclass(frozen=True, eq=False, repr=False)
class CablingImpact(Noted):
    """What `wb.cabling_impact` returns: a job's time before and after a change, and each changed cable's part in it.

    Attributes:
        before_s, after_s: The job time in seconds on each cabling; inf if the job can no longer run. Under a hashed
            routing each is the mean over the seeds.
        slowdown_range, seeds: The least and the greatest `slowdown` among the hash seeds, and how many of those ran.
        changes: A row for each changed cable, costliest first.
        routing: The names of the routing before and after.
        notices: Its `assumptions` and `warnings` together.

    >>> before = wb.clos(8, 4, latency_us=0)
    >>> after = wb.scale_links(before, 0.5, links=before.links["link"][0])
    >>> impact = wb.cabling_impact(before, after, wb.all_reduce(8, "1GB", "ring"), "adaptive")
    >>> round(impact.slowdown, 3), impact.costliest.height
    (2.0, 1)
    """

    before_s: float
    after_s: float
    slowdown_range: tuple[float, float]
    seeds: int
    changes: pl.DataFrame
    routing: tuple[str, str]
    notices: tuple[Notice, ...]

    @property
    def slowdown(self) -> float:
        """The time after over the time before; inf if the job can no longer run."""
        return self.after_s / self.before_s

    @property
    def costliest(self) -> pl.DataFrame:
        """The row of `changes` that costs most, or several that tie. It is empty if the job is no slower."""
        causes = self._causes()
        return causes[0] if causes else self.changes.clear()

    def _causes(self) -> list[pl.DataFrame]:
        """The cables that cost time, worst first, with those that tie together."""
        return self.changes.filter(COSTLY).with_columns(cost=_COST).partition_by("cost", include_key=False)

    @property
    def times(self) -> str:
        """The two times in words, with the range of the slowdown if hash seeds differ."""
        times = f"{duration(self.before_s)} before, {duration(self.after_s)} after"
        return "; ".join(filter(None, [times, range_in_words(self.slowdown_range, self.seeds)]))

    @property
    def verdict(self) -> str:
        """The finding, in a few sentences that name the routing."""
        return " ".join(self.sentences)

    @property
    def sentences(self) -> list[str]:
        """The verdict: first the cost and its cause, then what a repair wins back."""
        before, after = map(routing_words, self.routing)
        routed = f"with {before}" if before == after else f"with {before} before and {after} after"
        if self.changes.is_empty() and self.slowdown == 1:
            is_partial = any(notice.code == "unseen-cables" for notice in self.notices)
            cabling = "LLDP shows only part of the cabling. That part" if is_partial else "The cabling"
            return [f"{cabling} is the same, and the job takes {duration(self.before_s)} {routed}."]
        if not differs(self.before_s, self.after_s, fine=True):
            luck = range_in_words(self.slowdown_range, self.seeds)
            still = duration(self.after_s) + f" ({luck})" * bool(luck)
            return [f"The change costs this job no time {routed}: it still takes {still}."]
        finding = "This job can no longer run"
        if math.isfinite(self.after_s):
            finding = f"{routed[0].upper()}{routed[1:]}, this job {_slower(self.slowdown)} ({self.times})"
        if self.slowdown < 1:
            return [f"{finding}."]
        if not (causes := self._causes()):
            return [f"{finding}, but no one cable was shown to cause it."]
        worst, *others = causes
        recovered, apart = worst["recovered"][0], worst["group"].n_unique() > 1
        in_part = recovered is not None and recovered < 0.5 and (bool(others) or not apart)
        sentences = [f"{finding}, {'partly because' if in_part else 'because'} of {_cables_in_words(worst)}."]
        if recovered is not None:
            gain = f"wins back {recovered:.0%} of the loss" if recovered >= 0.005 else "does not help"
            sentences.append(f"Undoing only {'one of those cables' if apart else 'that change'} {gain}.")
        if others and (recovered is None or recovered < 1 - BARELY_NOTICEABLE):
            sentences.append(f"The next cause is {_cables_in_words(others[0])}.")
        return sentences

    def __repr__(self) -> str:
        return f"<CablingImpact: {self.verdict}>"

    def _repr_html_(self) -> str:
        return summary_html(
            "Cabling change", self.verdict, self.changes.select(*IMPACT.dtypes).drop("group"), self.notices
        )


def cabling_impact(
    before: Fabric | Job,
    after: Fabric,
    workload: Workload | Job | None = None,
    routing: Routing | tuple[Routing, Routing] | None = None,
    transport: Transport | str | None = None,
    seed: int | None = None,
    *,
    background: Background | None = None,
    max_changes: int = 50,
    seeds: int = SEEDS,
    executor: Any = None,
    folder: PathLike | None = None,
    device: Any = None,
    precision: str = "float64",
    tolerance: float = 0.0,
    kernel: str = "auto",
    progress: bool = True,
) -> CablingImpact:
    """How much slower a job runs after a change of cabling, and because of which cable.

    Each changed cable is simulated alone, and again as the only one undone. Cables that traded ports go together.

    Args:
        before, after: The two cablings. The first may be a `wb.Job` on it, which then needs no workload.
        workload: What runs, on endpoints of `before`, or a `wb.Job`. A replaced HCA keeps its rank.
        routing: As for `simulate`, or a pair for before and after, such as the two states' forwarding tables.
        max_changes: How many changes are simulated one by one, those on the job's busiest links first.
        seeds: Under a hashed routing, how many seeds each time is the mean of, counting from `seed`.
        executor, folder: As in `sweep`.
        transport, seed, background, device, precision, tolerance, kernel, progress: As for `simulate`.

    Returns:
        A `wb.CablingImpact`. Its `verdict` is the answer in words, with the routing that it holds for.

    >>> before = wb.clos(8, 4, latency_us=0)
    >>> after = wb.scale_links(before, 0.8, links=before.links["link"][0])
    >>> wb.cabling_impact(before, after, wb.all_reduce(8, "1GB", "ring"), "adaptive").verdict
    'With adaptive routing, this job is 25.0% slower (35 ms before, 43.75 ms after), because of this cable: ...'
    """
    if isinstance(workload, Job):
        before, workload = job_on(workload, before.fabric if isinstance(before, Job) else before), None
    job = as_job(before, workload, None, transport, seed, background)
    check_fabric(after, "after")
    runner = Runner(numerics_of(tolerance, device, precision, kernel), executor, folder, progress)
    model = Model(job, PartialChange(job.fabric, after), runner, whole_number(seeds, "seeds"))
    return impact_under(routing, model, max_changes)


def impact_under(routing: Routing | tuple[Routing, Routing] | None, model: Model, max_changes: int) -> CablingImpact:
    max_changes = whole_number(max_changes, "max_changes", least=0)
    first, last = routing_pair(routing)
    model = model if first is None else model.with_routing(first)
    job, after, diff = model.job, model.change.after, model.change.diff
    later_routing = job.routing if last is None else routing_of(after, last)

    loads = model.loads().links.select("utilization", old_link="link")
    load = diff.join(loads, on="old_link", how="left", maintain_order="left")["utilization"].fill_null(0).to_numpy()
    effects = model.cable_effects(later_routing)
    effects.sort(key=lambda effect: -load[list(effect.changes)].max(initial=-1))
    found = attribute(model, effects[:max_changes], unweighed=effects[max_changes:])
    changes = _changes(diff, effects, found)

    notices = []
    if (simulated := changes["alone_s"].count()) < diff.height:
        text = f"Simulated {simulated} of {diff.height:,} changes one by one."
        notices.append(warning("unsimulated-changes", text, "Raise max_changes for more."))
    if any(effect.routing and len(set(model.change.groups[list(effect.changes)])) > 1 for effect in effects):
        text = "No forwarding tables exist for only some of the moved cables, so those are blamed together."
        notices.append(assumption("moved-together", text, "routing='adaptive' tells them apart."))
    if after.network != job.fabric.network:
        was, now = (NETWORKS[fabric.network].words for fabric in (job.fabric, after))
        text = f"The later cabling is {now}, but both are timed as {was}, so that only the cables differ."
        notices.append(warning("other-network", text, "wb.compare sets two networks side by side."))
    return CablingImpact(
        before_s=float(found.sound_s.mean()),
        after_s=float(found.faulty_s.mean()),
        slowdown_range=slowdown_range(found.sound_s, found.faulty_s),
        seeds=max(len(found.sound_s), len(found.faulty_s)),
        changes=changes,
        routing=(routing_name(job.routing), routing_name(later_routing)),
        notices=merged(found.notices, after.notices, model.change.unseen, notices),
    )


def routing_pair(routing: Routing | tuple[Routing, Routing] | None) -> tuple[Routing | None, Routing | None]:
    if not isinstance(routing, tuple | list):
        return routing, routing
    if len(routing) != 2:
        raise WorkbenchError(f"routing takes one value, or a pair for before and after, not {len(routing)}.")
    return routing[0], routing[1]


def _changes(diff: pl.DataFrame, effects: list[Effect], found: Attribution) -> pl.DataFrame:
    before_s, after_s = found.sound_s.mean(), found.faulty_s.mean()
    rows: list[dict[str, Any]] = [{"cable": cable_in_words(**row)} for row in diff.iter_rows(named=True)]
    for group, effect in enumerate(effects):
        for row in effect.changes:
            rows[row]["group"] = group
    for effect, blame in zip(effects, found.blames, strict=False):
        alone_s, repaired_s = blame.alone_s.mean(), blame.undone_s.mean()
        figures = {"alone_s": alone_s, "repaired_s": repaired_s, "alone_slowdown": alone_s / before_s}
        if math.isinf(after_s):
            figures |= {"share": float(math.isinf(blame.lost_s)), "recovered": float(math.isfinite(repaired_s))}
        elif after_s > before_s * (1 + BARELY_NOTICEABLE):
            figures["share"] = min(1.0, blame.lost_s / (after_s - before_s))
            figures["recovered"] = (after_s - repaired_s) / (after_s - before_s) if repaired_s < math.inf else None
        for row in effect.changes:
            rows[row] |= figures
    changes = IMPACT.from_rows(rows).hstack(diff.select(*DIFF.dtypes))
    return changes.sort(_COST, pl.col("alone_slowdown").round(6), descending=True, nulls_last=True, maintain_order=True)


def _slower(slowdown: float) -> str:
    words = longer(1, slowdown, fine=True)
    return f"is {words.removesuffix('longer')}slower" if words.endswith("longer") else f"takes {words}"


def _cables_in_words(tied: pl.DataFrame) -> str:
    """Cables of equal cost, none of which is put before the others."""
    if tied.height == 1:
        return f"this cable: {tied['cable'][0]}"
    names = tied["cable"].head(_MOST_CABLES_NAMED).to_list()
    if tied.height > len(names):
        names.append(f"{tied.height - len(names):,} more")
    how = "cost the same" if tied["group"].n_unique() > 1 else "changed together"
    return f"{tied.height:,} cables that {how}: {'; '.join(names[:-1])}; and {names[-1]}"
