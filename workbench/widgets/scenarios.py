"""The scenarios of the what-if panel: what a fabric offers to vary, and the runs that answer each setting."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.dragonfly import dragonfly
from workbench.fabric.edits import fail_links, scale_links, set_oversubscription
from workbench.fabric.fat_tree import fat_tree
from workbench.fabric.placement import place_ranks
from workbench.fabric.recipes import BuilderCall, recipe_of
from workbench.fabric.schemas import SCALE_UP, UNLIMITED_GBPS
from workbench.simulation.job import Job
from workbench.simulation.model import FlowModel
from workbench.simulation.simulate import simulate
from workbench.studies.limits.slopes import tier_elasticities
from workbench.units import parse_ratio
from workbench.widgets.answers.what_if import curve_table
from workbench.widgets.inputs import given
from workbench.widgets.terms import Memo, Term, call
from workbench.workload import collectives

RATIOS = (1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0)
SPEEDS_GBPS = (100.0, 200.0, 400.0, 800.0, 1600.0)
PORT_FACTORS = (0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4)
GLOBAL = "global"
GIVEN, AS_GIVEN = "given workload", "as given"


class ControlValues(NamedTuple):
    """The values of the controls, by their names."""

    oversubscription: float
    link_gbps: float
    global_gbps: float
    global_ports: int
    failed_links: tuple[str, ...]
    routing: str
    collective: str
    algorithm: str
    size: str
    ranks: int
    placement: str


class Built(NamedTuple):
    """A fabric's own value on each axis, or None where it has no such links.

    Attributes:
        cable_tiers: Those that the link speed applies to.
        recipe: How to build the fabric again at another value of its `axis`. Without one, its rates are scaled.
    """

    oversubscription: float | None
    link_gbps: float
    global_gbps: float | None
    global_ports: int | None
    cable_tiers: list[str]
    recipe: BuilderCall | None

    @classmethod
    def of(cls, fabric: Fabric) -> "Built":
        cables = fabric.oriented_links().filter(pl.col("capacity_gbps").is_between(0, UNLIMITED_GBPS, closed="none"))
        if cables.is_empty() or len(fabric.endpoints) < 2:
            raise WorkbenchError(f"{fabric.name} needs two endpoints and a link with a rate before it can be varied.")
        outside = cables.filter(~pl.col("internal"), pl.col("tier") != SCALE_UP)
        cables = outside if outside.height else cables
        between_groups = cables.filter(tier=GLOBAL) if cables["tier"].n_unique() > 1 else cables.clear()
        cables = cables.join(between_groups, on="link", how="anti", maintain_order="left")
        lowest = cables.filter(pl.col("lower_level") == pl.col("lower_level").min())
        ratios = fabric.summary().filter(pl.col("tier") != SCALE_UP)["oversubscription"].drop_nulls().round_sig_figs(6)
        ratio, global_ports, recipe = ratios[0] if len(ratios) else None, None, recipe_of(fabric)
        if recipe and recipe.builder is fat_tree and ratio:
            ratio = parse_ratio(recipe.value("oversubscription"))
        elif recipe and recipe.builder is dragonfly and between_groups.height and not recipe.value("links_per_pair"):
            global_ports = int(recipe.value("global_ports"))
        else:
            recipe = None
        return cls(
            ratio,
            _usual_gbps(lowest),
            _usual_gbps(between_groups) if between_groups.height else None,
            global_ports,
            cables["tier"].unique(maintain_order=True).to_list(),
            recipe,
        )

    @property
    def axis(self) -> str:
        """What the curve runs along."""
        axes = ("global_ports", "global_gbps", "oversubscription", "link_gbps")
        return next(axis for axis in axes if getattr(self, axis))

    def is_rebuilt(self, axis: str) -> bool:
        return self.recipe is not None and axis == self.axis

    def stops(self, axis: str) -> list[float]:
        built = getattr(self, axis)
        if built is None:
            return [1.0]
        if axis == "global_ports":
            return sorted({max(round(built * factor), 1) for factor in PORT_FACTORS})
        return sorted({*(RATIOS if axis == "oversubscription" else SPEEDS_GBPS), built})


def _usual_gbps(cables: pl.DataFrame) -> float:
    return float(cables["capacity_gbps"].mode().sort()[-1])


def _counterpart(name: str, origin: Fabric, build: Fabric, taken: list[str]) -> str:
    """A cable of the same tier, or else of the highest: from the same switch, or else as far along the tier."""
    cable = origin.links.filter(link=name).row(0, named=True)
    free = build.oriented_links().filter(~pl.col("internal"), ~pl.col("link").is_in(taken))
    tier = cable["tier"] if cable["tier"] in free["tier"] else free.sort("lower_level")["tier"][-1]
    alike, peers = free.filter(tier=tier), origin.links.filter(tier=cable["tier"])["link"]
    if cable["source"] in alike["source"]:
        return alike.filter(source=cable["source"])["link"][-1]
    return alike["link"][alike.height * peers.to_list().index(name) // len(peers)]


@dataclass(frozen=True)
class Runs:
    """Describes the runs of scenarios. `prefix` starts the names of their variables in the code.

    Attributes:
        job: The one that was given, if any, whose other parts each scenario keeps.
        routings: Each choice of routing by its label.
        settings: Further parts of each job.
    """

    memo: Memo
    fabric: Term
    built: Built
    job: Term | None
    workload: Term | None
    routings: dict[str, Term]
    seed: int
    settings: dict[str, Term]

    def build_at(self, stop: float) -> Term:
        """The switches and cables at a value of the curve's axis."""
        recipe, axis = self.built.recipe, self.built.axis
        if recipe is None or stop == getattr(self.built, axis):
            return self.fabric
        arguments = {name: given(name, value) for name, value in recipe.arguments.items()}
        return call(recipe.builder, **{**arguments, axis: stop}).named(f"fabric_at_{stop:g}".replace(".", "_"))

    def build_of(self, scenario: ControlValues) -> Term:
        return self.build_at(getattr(scenario, self.built.axis))

    def is_resized(self, scenario: ControlValues) -> bool:
        """Whether its oversubscription comes from the uplinks' rates, and not from their number."""
        changed = self.built.oversubscription not in (None, scenario.oversubscription)
        return changed and not self.built.is_rebuilt("oversubscription")

    def fabric_of(self, scenario: ControlValues) -> Term:
        fabric, built = self.build_of(scenario), self.built
        if self.is_resized(scenario):
            fabric = call(set_oversubscription, fabric, scenario.oversubscription)
        if scenario.link_gbps != built.link_gbps:
            fabric = call(scale_links, fabric, scenario.link_gbps / built.link_gbps, tier=built.cable_tiers)
        if built.global_gbps and scenario.global_gbps != built.global_gbps:
            fabric = call(scale_links, fabric, scenario.global_gbps / built.global_gbps, tier=GLOBAL)
        failed = list(dict.fromkeys(self.failed_in(scenario).values()))
        return call(fail_links, fabric, failed) if failed else fabric

    def failed_in(self, scenario: ControlValues) -> dict[str, str]:
        """The link that fails for each name. Where the name is of another build's cable, a like one takes its place."""
        build, failed = self.memo.value(self.build_of(scenario)), {name: name for name in scenario.failed_links}
        for name in failed:
            if self.built.recipe and name not in build.links["link"]:
                others = (self.memo.value(self.build_at(stop)) for stop in self.stops)
                if origin := next((other for other in others if name in other.links["link"]), None):
                    failed[name] = _counterpart(name, origin, build, list(failed.values()))
        return failed

    @cached_property
    def stops(self) -> list[float]:
        """The values of the curve's axis at which the fabric can be built."""
        return [stop for stop in self.built.stops(self.built.axis) if not self.refusal(self.build_at(stop))]

    def refusal(self, term: Term) -> str:
        """Why a term cannot be computed, or "" if it can."""
        try:
            self.memo.value(term)
        except WorkbenchError as error:
            return str(error)
        return ""

    def workload_of(self, scenario: ControlValues, prefix: str = "") -> Term:
        # Every build has the same hosts in the same order, but not under the same leaves.
        build = self.build_of(scenario) if scenario.placement == "spread" else self.fabric
        if scenario.collective == GIVEN and self.workload is not None:
            if scenario.placement == AS_GIVEN:
                return self.workload
            ranks = call(place_ranks, build, self.workload.get("gpus"), scenario.placement, seed=self.seed)
            return self.workload.call("placed", ranks).named(f"{prefix}placed")
        ranks = call(place_ranks, build, scenario.ranks, scenario.placement, seed=self.seed)
        collective = getattr(collectives, scenario.collective)
        return call(collective, ranks.named(f"{prefix}ranks"), scenario.size, scenario.algorithm).named(
            f"{prefix}traffic"
        )

    def job_of(self, scenario: ControlValues, prefix: str = "", fabric_name: str = "") -> Term:
        fabric = self.fabric_of(scenario)
        fabric = fabric if fabric.name else fabric.named(fabric_name)
        workload, routing = self.workload_of(scenario, prefix), self.routings[scenario.routing]
        if self.job is None:
            return call(Job, fabric, workload, routing, **self.settings)
        return self.job.call("replace", fabric=fabric, workload=workload, routing=routing, **self.settings)

    def result_of(self, scenario: ControlValues, prefix: str = "", fabric_name: str = "") -> Term:
        job = self.job_of(scenario, prefix, fabric_name)
        return call(simulate, job.named(f"{prefix}scenario") if fabric_name else job).forgotten()

    def time_of(self, scenario: ControlValues, prefix: str = "") -> Term:
        result = self.result_of(scenario, prefix, f"{prefix}changed").named(f"{prefix}result")
        return result.get("jct_s")

    def model_of(self, scenario: ControlValues, prefix: str = "") -> Term:
        return call(FlowModel, self.job_of(scenario, prefix, f"{prefix}changed").named(f"{prefix}scenario"))

    def tiers_of(self, scenario: ControlValues, prefix: str = "") -> Term:
        return call(tier_elasticities, self.model_of(scenario, prefix)).named(f"{prefix}tiers")

    def time_at(self, scenario: ControlValues, stop: float, prefix: str = "") -> Term:
        """A run of its own for each point of a curve, since an algorithm or a route may be chosen by the capacities."""
        point = scenario._replace(**{self.built.axis: stop})  # type: ignore[arg-type]
        return self.result_of(point, prefix).get("jct_s")

    def curve_of(self, scenario: ControlValues, stops: Iterable[float], prefix: str = "") -> Term:
        times_s = {stop: self.time_at(scenario, stop, prefix) for stop in stops}
        return call(curve_table, self.built.axis, times_s).named(f"{prefix}curve")
