"""The goodput of some work on many fabrics with the same hosts, at the same moments and against one reference."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from workbench.checks import number, whole_number
from workbench.errors import WorkbenchError, choose
from workbench.fabric.core import Fabric, check_fabric
from workbench.formats.hosts import with_likely_gpus
from workbench.notices import Noted, Notice, assumption, merged, warning
from workbench.routing.modes import Routing
from workbench.scheduler.history import SchedulerHistory
from workbench.simulation.evaluate import Runner, evaluate
from workbench.simulation.job import Job
from workbench.simulation.runs import Outcome
from workbench.studies.cluster.demand import FILLER, demand_of
from workbench.studies.cluster.failures import FailureRates, Faults, failure_notice, failure_rates
from workbench.studies.cluster.host_choice import PLACEMENTS
from workbench.studies.cluster.host_tree import host_tree
from workbench.studies.cluster.models import Models
from workbench.studies.cluster.moments import (
    Measured,
    damaged,
    damaged_job,
    lone_job,
    measured,
    moment_job,
    without_limits,
)
from workbench.studies.cluster.occupancy import ALWAYS, Occupancy, Span, Tenant, occupancy_of
from workbench.studies.cluster.sampling import CONFIDENCE, Stretches, margin_of, places_of
from workbench.studies.cluster.schedule import placed
from workbench.studies.cluster.senders import OwnWorkloads, Step, WorkloadFor
from workbench.studies.cluster.steady import ratio
from workbench.studies.design.mix import is_mix
from workbench.transport import Transport
from workbench.workload.background import Background
from workbench.workload.compose import compute
from workbench.workload.training.gpus import Gpu

LEAST_MOMENTS, MOST_MOMENTS = 16, 512
# The luck of a few steps averages out over the moments, and is part of the range.
PASSES = 1
_TIMES = ("reference_s", "alone_s", "together_s", "damaged_s")


class Setting(NamedTuple):
    """The jobs on one arrangement of hosts."""

    history: SchedulerHistory
    occupancy: Occupancy
    kinds: np.ndarray
    stretches: Stretches


@dataclass(eq=False)
class Visit:
    """One moment on one fabric. Its arrays have an item for each tenant."""

    time_ns: int
    seed: int
    tenants: list[Tenant]
    steps: dict[str, Step]  # Of the tenants that are simulated,
    simulated: list[int]  # which are these,
    shapes: list[Hashable]  # with these shapes.
    links_down: np.ndarray
    columns: dict[str, np.ndarray]
    found: Measured | None = None


@dataclass(eq=False)
class Track:
    """All that is known so far of one fabric."""

    settings: Job
    setting: Setting
    faults: Faults | None
    visits: dict[Hashable, Visit] = field(default_factory=dict)
    lone: dict[Hashable, Outcome] = field(default_factory=dict)  # Of moments with one job, which come again.
    notices: dict[str, Notice] = field(default_factory=dict)
    failure: BaseException | None = None
    count: int = 0


@dataclass(frozen=True, eq=False)
class Goodput(Noted):
    """The jobs' speed over their speed alone and packed on the reference, weighted by GPU time."""

    track: Track
    visits: list[Visit]
    weights: np.ndarray  # Each moment's share of the GPU time.
    places: np.ndarray | None  # None if no moment was left out.
    kind_names: list[str]
    notices: tuple[Notice, ...]

    @property
    def failure(self) -> BaseException | None:
        """Why the jobs could not run. All figures are then NaN."""
        return self.track.failure

    @cached_property
    def rows(self) -> pl.DataFrame:
        """A row for each job at each moment, with its `share` of all GPU time and its speed after each kind of loss."""
        names = self.visits[0].columns
        columns = {name: np.concatenate([visit.columns[name] for visit in self.visits]) for name in names}
        moment = np.arange(len(self.visits)).repeat([len(visit.tenants) for visit in self.visits])
        alone, together, detoured = (ratio(columns["reference_s"], columns[name]) for name in _TIMES[1:])
        speeds = {"alone": alone, "together": together, "goodput": detoured * columns["useful"]}
        share = columns["weight"] / np.bincount(moment, columns["weight"])[moment] * self.weights[moment]
        speeds = {name: speed * (np.nan if self.failure else 1) for name, speed in speeds.items()}
        return pl.DataFrame(columns | speeds | {"moment": moment, "share": share})

    @cached_property
    def samples(self) -> np.ndarray:
        """The goodput at each moment."""
        return np.bincount(self.rows["moment"], self.rows["goodput"] * self.rows["share"]) / self.weights

    @property
    def mean(self) -> float:
        return float(self.samples @ self.weights)

    @property
    def margin(self) -> float:
        return 0.0 if self.places is None else margin_of(self.places, self.samples)

    @property
    def range(self) -> tuple[float, float]:
        return max(self.mean - self.margin, 0), min(self.mean + self.margin, max(1, float(self.samples.max())))

    @property
    def losses(self) -> dict[str, float]:
        """They add up to what the mean lacks of 1."""
        left = [1.0, *(self.rows[name].dot(self.rows["share"]) for name in ("alone", "together", "goodput"))]
        return dict(zip(("placement", "neighbours", "failures"), (-np.diff(left) + 0.0).tolist(), strict=True))  # type: ignore[arg-type]

    @property
    def kinds(self) -> pl.DataFrame:
        """For each model or workload: its `share`, its mean step and its `slowdown` without failures; null if unmet."""
        share = pl.col("share")
        found = (
            self.rows.filter(pl.col("together_s") > 0)
            .group_by("kind")
            .agg(share.sum(), jct_s=share.dot("together_s") / share.sum(), slowdown=share.sum() / share.dot("together"))
        )
        names = pl.DataFrame({"workload": self.kind_names}).with_columns(kind=pl.int_range(pl.len()))
        return names.join(found, on="kind", how="left", maintain_order="left").drop("kind")


class ClusterStudy:
    """`work` is a stream, a history, a table of jobs, a workload or a mix of them. `wb.replay` explains the rest.

    A `placement` of None keeps a history's own nodes. Moment k is hashed with the k-th of `seeds`, or else `seed + k`.
    With `once`, the jobs of a moment start together and run once, on a sound fabric.
    With `shuffled`, each job's ranks take its hosts in a random order, and not in the fabric's.
    """

    def __init__(
        self,
        work: Any,
        reference: Fabric,
        *,
        placement: str | None = "tree",
        models: Models | None = None,
        workload_for: WorkloadFor | None = None,
        gpu: Gpu | str | None = None,
        failures: bool | FailureRates = True,
        routing: Routing | None = None,
        transport: Transport | str | None = None,
        background: Background | None = None,
        seed: int = 0,
        seeds: int | Sequence[int] | None = None,
        runner: Runner | None = None,
        span: Span = ALWAYS,
        hosts: Any = None,
        once: bool = False,
        shuffled: bool = False,
        with_links: bool = False,
    ) -> None:
        check_fabric(reference)
        self._seed, self._runner = whole_number(seed, "seed", least=0), runner or Runner()
        self._seeds = range(seed, seed + seeds) if isinstance(seeds, int) else seeds
        self._placement = None if placement is None else choose(placement, PLACEMENTS, "placement")
        self._rates, self._span, self._hosts, self._once = failure_rates(failures), span, hosts, once
        self._shuffled = shuffled
        self._trains = workload_for is None and not is_mix(work)
        reference = self._as_run(reference)
        self._demand = demand_of(work, reference, models, workload_for, gpu, self._seed)
        self._defaults: dict[str, Any] = {"routing": routing, "transport": transport, "background": background}
        self._reference = Job(without_limits(reference), compute(0), "spray", transport)
        self._tree = host_tree(reference)
        self._measure = partial(measured, passes=0 if once else PASSES, with_links=with_links)
        self._settings: dict[Hashable, Setting] = {}
        self._tracks: dict[Fabric, Track] = {}
        self._packed: dict[Hashable, Step] = {}
        self._reference_s: dict[Hashable, float] = {}
        self._own = self._setting(reference)

    def history(self, fabric: Fabric) -> SchedulerHistory | None:
        """The jobs on that fabric's hosts; None if they run alone and where they are."""
        return None if self._demand.is_fixed else self._setting(self._as_run(fabric)).history

    @property
    def left_out(self) -> list[str]:
        """The jobs so far for which `workload_for` gave None."""
        return list(self._demand.senders.left_out) if isinstance(self._demand.senders, OwnWorkloads) else []

    def goodputs(
        self,
        fabrics: Iterable[Fabric],
        *,
        moments: int | str | None = None,
        within: float | None = None,
    ) -> list[Goodput]:
        """From so many moments, rounded up to a power of two, or `"all"`. Moments of earlier calls are used again.

        With `within`, they are doubled until each margin is that small.
        """
        tracks = [self._track(self._as_run(fabric)) for fabric in fabrics]
        if isinstance(moments, str):
            choose(moments, ["all"], "number of moments")
            return self._extended(dict.fromkeys(tracks, 0), tracks)
        least = whole_number(LEAST_MOMENTS if moments is None else moments, "moments")
        least = least if self._demand.is_fixed else 1 << (least - 1).bit_length()  # Seeds need no even spacing.
        if not (self._once or self._demand.is_fixed):
            least = max(least, 2)  # One moment would give no range.
        if within is None:
            return self._extended(dict.fromkeys(tracks, least), tracks)
        within, counts = number(within, "within", positive=True), {track: max(least, track.count) for track in tracks}
        while True:
            found = self._extended(counts, tracks)
            wide = {each.track for each in found if each.margin > within and counts[each.track] < MOST_MOMENTS}
            if not wide:
                return [_with_shortfall(each, within) for each in found]
            counts = {track: count * (1 + (track in wide)) for track, count in counts.items()}

    def packed_s(self, settings: Job, shapes: Iterable[Hashable], label: str = "Jobs alone") -> dict[Hashable, float]:
        """The time of jobs of these shapes, each alone on hosts that fill as few racks as possible."""
        shapes = list(dict.fromkeys(shapes))
        jobs = [partial(lone_job, settings, self._packed[shape]) for shape in shapes]
        return {shape: run.jct_s for shape, run in zip(shapes, evaluate(jobs, self._runner, label=label), strict=True)}

    def _as_run(self, fabric: Fabric) -> Fabric:
        return with_likely_gpus(fabric) if self._trains else fabric

    def _setting(self, fabric: Fabric) -> Setting:
        tree, (history, senders, is_fixed) = host_tree(fabric), self._demand
        if not np.array_equal(tree.width, self._tree.width):
            raise WorkbenchError(
                f"Fabrics are compared on the same hosts, but {fabric.name} has {len(tree.endpoints):,} GPUs in "
                f"{len(tree.names):,} hosts, and the reference has {len(self._tree.endpoints):,} in "
                f"{len(self._tree.names):,}."
            )
        if tree.key not in self._settings:
            if self._placement is not None and not is_fixed:
                history = placed(history, tree, self._placement, seed=self._seed, progress=self._runner.progress)
            sending = replace(history, allocations=history.allocations.filter(pl.col("queue").ne_missing(FILLER)))
            needs = {"needs_gpus": not isinstance(senders, OwnWorkloads), "needs_network": not is_fixed}
            occupancy = occupancy_of(sending, tree, self._span, self._hosts, **needs)
            self._settings[tree.key] = Setting(history, occupancy, *self._sampled(occupancy))
        return self._settings[tree.key]

    def _sampled(self, occupancy: Occupancy) -> tuple[np.ndarray, Stretches]:
        """If the jobs run at the same times as on the reference's hosts, so do the moments."""
        for known in list(self._settings.values())[:1]:
            times = [
                each.held.group_by("job").agg(pl.min("start")).sort("job") for each in (known.occupancy, occupancy)
            ]
            if times[0].equals(times[1]):
                return known.kinds, known.stretches
        senders, sizes = self._demand.senders, occupancy.sizes
        kinds = senders.kinds(occupancy)
        scatter = np.sqrt((sizes["racks"].to_numpy() - 1) / sizes["hosts"].to_numpy())
        return kinds, Stretches(
            occupancy, kinds if self._demand.is_fixed else np.take(senders.exposures, kinds) * scatter
        )

    def _track(self, fabric: Fabric) -> Track:
        if fabric not in self._tracks:
            settings, setting = Job(fabric, compute(0), **self._defaults), self._setting(fabric)
            faults = Faults(fabric, setting.occupancy.tree, self._rates) if self._rates else None
            self._tracks[fabric] = Track(settings, setting, faults)
        return self._tracks[fabric]

    def _extended(self, counts: dict[Track, int], tracks: list[Track]) -> list[Goodput]:
        """A count of 0 stands for every stretch."""
        found, new = {}, []
        for track, count in counts.items():
            keys, weights, places = self._draws(track.setting.stretches, count)
            for key in (key for key in keys if key not in track.visits):
                track.visits[key] = self._visit(track, *key)
            visits = [track.visits[key] for key in keys]
            new += [(track, visit) for visit in visits if visit.steps and visit.found is None and not track.failure]
            found[track], track.count = (visits, weights, places), max(count, track.count)
        shapes = [shape for _, visit in new for shape in visit.shapes if shape not in self._reference_s]
        self._reference_s |= self.packed_s(self._reference, shapes)
        self._run(new)
        names = self._demand.senders.names
        return [Goodput(track, *found[track], names, self._notices(track, found[track][2])) for track in tracks]

    def _draws(self, stretches: Stretches, count: int) -> tuple[list[tuple[int, int]], np.ndarray, np.ndarray | None]:
        """Each moment's number and time, its weight, and its place."""
        if not count:
            return list(enumerate(stretches.start_ns.tolist())), stretches.shares, None
        if not self._demand.is_fixed:
            places = places_of(count, self._seed)
            return list(enumerate(stretches.times_ns(places).tolist())), np.full(count, 1 / count), places
        # Each workload has its turn at every seed.
        draw, turn = np.divmod(np.arange(count * len(stretches.shares)), len(stretches.shares))
        keys = list(zip(draw.tolist(), stretches.start_ns[turn].tolist(), strict=True))
        return keys, stretches.shares[turn] / count, turn * count + draw

    def _visit(self, track: Track, draw: int, time_ns: int) -> Visit:
        senders, (_, occupancy, kinds, _) = self._demand.senders, track.setting
        tenants, steps, simulated, shapes = occupancy.tenants_at(time_ns), dict[str, Step](), [], []
        if self._shuffled:
            tenants = [tenant.shuffled(self._seed) for tenant in tenants]
        for place, tenant in enumerate(tenants):
            if (step := senders.step(occupancy, tenant, kinds[tenant.job], tenant.ranks)) is None:
                continue
            if (shape := senders.shape(occupancy, tenant, kinds[tenant.job])) not in self._packed:
                packed = senders.step(occupancy, tenant, kinds[tenant.job], self._tree.packed_ranks(tenant.counts))
                self._packed[shape] = packed or step
            name = occupancy.jobs["application"][tenant.job]
            steps[f"{name} ({place})" if name in steps else name] = step
            simulated.append(place)
            shapes.append(shape)
        job, faults = np.array([tenant.job for tenant in tenants]), track.faults
        columns = {"job": job, "kind": kinds[job], "weight": np.array([tenant.weight for tenant in tenants])}
        columns["useful"] = np.array([faults.useful_share(tenant.hosts) if faults else 1.0 for tenant in tenants])
        columns |= {name: np.zeros(len(tenants)) for name in _TIMES}
        rng = np.random.default_rng([self._seed, 3, draw])
        links_down = faults.links_down(rng) if faults and not self._once else np.zeros(0, np.int64)
        seed = self._seeds[draw % len(self._seeds)] if self._seeds else self._seed + draw
        return Visit(time_ns, seed, tenants, steps, simulated, shapes, links_down, columns)

    def _run(self, visits: list[tuple[Track, Visit]]) -> None:
        keys = [(track, _repeat_key(track, visit)) for track, visit in visits]
        sound = {
            (track, key): partial(moment_job, track.settings, visit.steps, visit.seed)
            for (track, key), (_, visit) in zip(keys, visits, strict=True)
            if key not in track.lone
        }
        hurt = {
            visit: partial(damaged_job, track.settings, visit.links_down, visit.steps, visit.seed)
            for track, visit in visits
            if len(visit.links_down)
        }
        jobs = [*sound.values(), *hurt.values()]
        runs = evaluate(jobs, self._runner, measure=self._measure, label="Replaying moments")
        for (track, key), run in zip(sound, runs, strict=False):
            track.lone[key], track.failure = run, track.failure or run.failure
            for notice in (notice for notice in run.notices if notice.code != "hashed-routes"):
                track.notices.setdefault(notice if notice.code == "note" else notice.code, notice)
        damaged_runs = dict(zip(hurt, runs[len(sound) :], strict=True))
        for (track, key), (_, visit) in zip(keys, visits, strict=True):
            if track.failure:
                continue
            visit.found = track.lone[key].measured[0]
            passes, damaged_s = visit.found.passes, visit.found.passes.together_s
            if visit in damaged_runs:
                run = damaged_runs[visit]
                is_cut = run.is_unreachable
                damaged_s = self._cut_s(track, visit) if is_cut else run.checked().measured[0].passes.together_s
            reference_s = [self._reference_s[shape] for shape in visit.shapes]
            for name, times_s in zip(_TIMES, (reference_s, passes.alone_s, passes.together_s, damaged_s), strict=True):
                visit.columns[name][visit.simulated] = times_s

    def _cut_s(self, track: Track, visit: Visit) -> np.ndarray:
        """Jobs that failures have cut in two stand still. The others lose to their neighbours what they did before."""
        assert visit.found is not None
        settings = damaged(track.settings, visit.links_down).replace(seed=visit.seed)
        jobs = [partial(lone_job, settings, step) for step in visit.steps.values()]
        alone_s = [np.inf if run.is_unreachable else run.jct_s for run in evaluate(jobs, self._runner)]
        return np.array(alone_s) * ratio(visit.found.passes.together_s, visit.found.passes.alone_s)

    def _notices(self, track: Track, places: np.ndarray | None) -> tuple[Notice, ...]:
        history, occupancy = track.setting[:2]
        own = [failure_notice(self._rates)]
        if self._once:
            own.append(assumption("run-once", "Each job's workload starts at once, and runs once."))
        elif not self._demand.is_fixed:
            how = "every moment" if places is None else f"sampled moments, and its range holds at {CONFIDENCE:.0%}"
            text = f"Goodput is that of running jobs at {how}. Idle GPUs and waiting jobs do not count, and a job "
            own.append(assumption("sampled-moments", f"{text}that is slowed does not hold its hosts for longer."))
        if track.settings.is_hashed:
            own.append(assumption("hashed-routes", "Routes are hashed, with another seed at each moment."))
        return merged(occupancy.notices, self._demand.senders.notices, own, history.notices, track.notices.values())


def _repeat_key(track: Track, visit: Visit) -> Hashable:
    """Equal for moments that are sure to come out alike."""
    if len(visit.steps) > 1:
        return visit
    return visit.shapes[0], visit.tenants[visit.simulated[0]].ranks.tobytes(), track.settings.is_hashed and visit.seed


def _with_shortfall(found: Goodput, within: float) -> Goodput:
    if not found.margin > within:
        return found
    text = f"After {len(found.visits):,} moments, goodput is known to ±{found.margin:.2%}, and not to ±{within:.2%}."
    return replace(found, notices=(*found.notices, warning("wide-range", text, "Give more moments.")))
