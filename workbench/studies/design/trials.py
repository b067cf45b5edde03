"""Designs that run the same work at the same sampled moments, and the best of them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.notices import Notice, merged, warning
from workbench.studies.cluster.goodput import ClusterStudy, Goodput
from workbench.studies.design.costs import Ownership
from workbench.studies.design.goal import Goal, with_frontier
from workbench.studies.design.mix import is_mix, weighted
from workbench.studies.design.search import Search
from workbench.tables import Column
from workbench.wording import percent
from workbench.workload.serving.service import PACED

FIRST_MOMENTS = 2
FEWEST_FOR_A_RANGE = 8
MOMENTS = 16
"""The moments behind a choice, unless its caller says."""
# A few moments can agree by chance, so a design's loss is taken to vary between them by at least this share of itself.
LEAST_SCATTER = 0.35
TIE = 0.001
"""A gain in cost per unit of work that is too small to look for."""
_LEAST_BUSY = 0.5
_PRICED_AS_DEFAULT = ("H100", "H800", "H200")

_PACED = warning(
    "paced-requests",
    "The requests arrive over time, so all fabrics that keep up have the same goodput, whatever their latency.",
    "Check the choice with wb.serving_summary, or give every request an arrival_s of 0 to buy for full load.",
)

SCORES = (
    Column("cost", pl.Float64, "the price of the fabric"),
    Column("total_cost", pl.Float64, "that, the hosts, and the power of both over the years of use"),
    Column("goodput", pl.Float64, "the jobs' speed over their speed alone and packed, with no limit between switches"),
    Column("goodput_low", pl.Float64, "the low end of its range over moments or hash seeds; null if too few ran"),
    Column("goodput_high", pl.Float64, "the high end"),
    Column("cost_per_work", pl.Float64, "total_cost for each GPU-hour at full speed"),
    Column("moments", pl.Int64, "the moments that were simulated; null if one job fills the cluster"),
    Column("jct_s", pl.Float64, "the job time; for a mix, the weighted mean; null for a stream or a history"),
    Column("slowdown", pl.Float64, "the fastest candidate's speed over this one's, failures aside"),
    Column("on_frontier", pl.Boolean, "whether it is faster than every candidate that costs no more"),
    Column("chosen", pl.Boolean, "whether it is the one to buy"),
)


@dataclass(frozen=True, eq=False)
class Option:
    """A fabric that could be bought. `known_watts` leaves out the parts that the catalog has no figure for."""

    name: str
    cost: float
    known_watts: float
    oversubscription: float

    def build(self) -> Fabric:
        raise NotImplementedError


AnyOption = TypeVar("AnyOption", bound=Option)


class Score(NamedTuple):
    goodput: float
    speed: float  # The goodput with no failures.

    def times(self, factor: float) -> "Score":
        return Score(self.goodput * factor, self.speed * factor)


class Trials(Search[AnyOption, Score]):
    """Each design runs at a few moments, and only those that could be the best at more.

    The first design that runs is the anchor, and gets all the moments. Any other is scored by how it compares with
    the anchor at its own moments, which takes out what a moment owes to the jobs that happen to run in it.
    """

    def __init__(self, setup: dict[str, Any], goal: Goal, ownership: Ownership, most_moments: int, bar: Any) -> None:
        """`setup` has the arguments of `ClusterStudy`, and `bar` counts the runs."""
        super().__init__(goal)
        self.setup = setup
        self.ownership = ownership
        self.study = ClusterStudy(**setup)
        self.is_sampled = self.study.history(setup["reference"]) is not None
        # A job that fills the cluster has no moments but its hash seeds and draws of what is down.
        self._first_moments = FIRST_MOMENTS if self.is_sampled else len(setup["seeds"])
        self.most_moments = self._first_moments << ((most_moments - 1) // self._first_moments).bit_length()
        self.found: dict[AnyOption, Goodput] = {}
        self.failed: dict[AnyOption, BaseException] = {}
        self.fabrics: dict[AnyOption, Fabric] = {}
        self.bar = bar
        self._moments: dict[AnyOption, int] = {}
        self._anchor: dict[int, Goodput] = {}  # By the count of moments.

    def varied(self, options: Iterable[AnyOption], bar: Any, **changes: Any) -> Self:
        """The same question among some of the designs, with another placement rule, job mix or routing."""
        other = type(self)(self.setup | changes, self.goal, self.ownership, self.most_moments, bar)
        other.fabrics = self.fabrics
        return other.run_all(options)

    def run_all(self, options: Iterable[AnyOption]) -> Self:
        for option in options:
            self.run(option)
        while doubted := self.in_doubt():
            self.run(doubted)
        return self

    def run_in_full(self, options: Iterable[AnyOption]) -> Self:
        for option in options:
            while option not in self.failed and not self.is_settled(option):
                self.run(option)
        return self

    def is_settled(self, option: AnyOption) -> bool:
        return self._moments.get(option) == self.most_moments

    def run(self, option: AnyOption) -> None:
        """For the first time, or else at twice as many moments."""
        if option not in self.fabrics:
            self.fabrics[option] = option.build()
        is_anchor = not self.found
        self._measure(option, max(self._first_moments, 2 * self._moments.get(option, 0)))
        while is_anchor and option in self.found:
            moments = self._moments[option]
            self._anchor[moments] = self.found[option]
            if moments == self.most_moments:
                break
            self._measure(option, 2 * moments)
        self.scores = {each: self._against_anchor(each) for each in self.found}
        if self.found:
            self.leader = self._best()

    def _best(self) -> AnyOption:
        return min(self.found, key=self.standing)

    def _measure(self, option: AnyOption, moments: int) -> None:
        (found,) = self.study.goodputs([self.fabrics[option]], moments=moments)
        self.bar.update()
        if found.failure is None:
            if not self.found and is_mix(self.setup["work"]) and not found.kinds["jct_s"].count():
                raise WorkbenchError("The workload takes no time, so any fabric will do. Give it some traffic.")
            self.found[option] = found
            self._moments[option] = moments
        else:
            self.found.pop(option, None)
            self.failed[option] = found.failure

    def _against_anchor(self, option: AnyOption) -> Score:
        own, then, at_last = map(
            _score, (self.found[option], self._anchor[self._moments[option]], self._anchor[self.most_moments])
        )
        return Score(*(mine * (last / same) for mine, same, last in zip(own, then, at_last, strict=True)))

    def best_case(self, option: AnyOption) -> Score:
        """Its score if the moments that it has not run yet are kind to it, by two standard errors."""
        if self.is_settled(option):
            return self.scores[option]
        moments = self._moments[option]
        ratios = self.found[option].samples / self._anchor[moments].samples
        scatter = max(np.std(ratios, ddof=len(ratios) > 1), LEAST_SCATTER * abs(1 - ratios.mean()))
        return self.scores[option].times(1 + 2 * scatter / math.sqrt(moments) / ratios.mean())

    @property
    def top_speed(self) -> float:
        return max(score.speed for score in self.scores.values())

    def rank(self, design: AnyOption, score: Score) -> tuple:
        if self.goal.max_slowdown is None:
            return self.goal.rank(self.total_cost(design), 1 / score.goodput)
        return self.goal.rank(design.cost, self.top_speed / score.speed)

    def could_win(self, design: AnyOption, score: Score) -> bool:
        """By more than a tie. A faster design also moves the limit of a slowdown, and so can put the leader out."""
        to_beat = self.scores[self.leader]
        ousting = to_beat.speed * (self.goal.max_slowdown or math.inf) * (1 + 1e-9)
        return self.rank(design, score) < self.rank(self.leader, to_beat.times(1 + TIE)) or score.speed > ousting

    def total_cost(self, option: AnyOption) -> float:
        return self.ownership.total(option.cost, option.known_watts)

    @property
    def anchor(self) -> AnyOption:
        return next(iter(self.found))

    @property
    def best_cheaper(self) -> AnyOption | None:
        cheaper = [option for option in self.found if option.cost < self.leader.cost - 0.01]
        return min(cheaper, key=self.standing, default=None)

    @property
    def fastest(self) -> AnyOption:
        """Of those that ran the same jobs as the leader. Ties go to the first that ran."""
        alike = [option for option in self.found if self.is_settled(option) or not self.is_sampled]
        return max(alike, key=lambda option: self.scores[option].speed)

    def in_doubt(self) -> AnyOption | None:
        """The design whose next moments matter most, or None once the choice is settled."""
        if self.found and not self.is_settled(self.leader):
            return self.leader
        unsettled = {option: self.best_case(option) for option in self.found if not self.is_settled(option)}
        rivals = [option for option, score in unsettled.items() if self.could_win(option, score)]
        return min(rivals, key=lambda option: self.rank(option, unsettled[option]), default=None)

    @property
    def notices(self) -> tuple[Notice, ...]:
        found = self.found[self.leader].notices
        return merged([_PACED] * (PACED in found), self._doubts(), self.ownership.notices, found)

    def _doubts(self) -> Iterator[Notice]:
        """Inputs that tilt the choice without a sign in its figures."""
        ownership, found = self.ownership, self.found[self.leader]
        busy = found.track.setting.stretches.busy_gpus / ownership.gpus
        if busy < _LEAST_BUSY and not is_mix(self.setup["work"]):
            text = (
                f"The jobs keep only {percent(busy)} of the {ownership.gpus:,} GPUs busy, so they meet few neighbours. "
                "A taper will cost more once the cluster fills."
            )
            yield warning("idle-cluster", text, "Give jobs that fill it, such as wb.job_stream(hosts, sizes=...).")
        nodes = self.setup["reference"].nodes
        gpu = nodes["gpu_model"].drop_nulls().first() if "gpu_model" in nodes.columns else None
        if gpu and gpu not in _PRICED_AS_DEFAULT and ownership.has_default_gpu_price:
            text = f"The GPUs are {gpu!s}s, but they are priced as H100s. Dearer GPUs call for a fuller fabric."
            yield warning("default-gpu-price", text, "Give gpu_price=, and put gpu_watts in the catalog.")

    def table(self) -> pl.DataFrame:
        """A row for each design that ran, the cheapest first: its `design`, `oversubscription` and `SCORES`."""
        leader, top_speed, rows = self.leader, self.top_speed, []
        for option, found in self.found.items():
            goodput, speed = self.scores[option]
            has_range = self.is_settled(option) or not self.is_sampled or self._moments[option] >= FEWEST_FOR_A_RANGE
            low, high = (end * goodput / found.mean if has_range else None for end in found.range)
            total = self.total_cost(option)
            rows.append(
                {
                    "design": option.name,
                    "oversubscription": option.oversubscription,
                    "cost": option.cost,
                    "total_cost": total,
                    "goodput": goodput,
                    "goodput_low": low,
                    "goodput_high": high,
                    "cost_per_work": total / (self.ownership.gpu_hours * goodput),
                    "moments": self._moments[option] if self.is_sampled else None,
                    "jct_s": self._jct_s(found),
                    "slowdown": top_speed / speed,
                    "chosen": option is leader,
                }
            )
        schema = {"design": pl.String, "oversubscription": pl.Float64} | {each.name: each.dtype for each in SCORES}
        return with_frontier(pl.DataFrame(rows, schema))

    @property
    def shares(self) -> list[float]:
        """Of the GPU time, for each kind of job: as given, or else as the moments have them."""
        work = self.setup["work"]
        return (
            [share for _, share in weighted(work)] if is_mix(work) else self.found[self.leader].kinds["share"].to_list()
        )

    def _jct_s(self, found: Goodput) -> float | None:
        times_s = found.kinds["jct_s"]
        return (
            float(times_s.to_numpy() @ self.shares) if is_mix(self.setup["work"]) and not times_s.has_nulls() else None
        )


def _score(found: Goodput) -> Score:
    return Score(found.mean, found.mean + found.losses["failures"])
