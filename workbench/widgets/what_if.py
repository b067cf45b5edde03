"""The what-if panel."""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import ipywidgets as ui
import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.edits import fail_links, scale_links, set_oversubscription
from workbench.fabric.placement import PLACEMENTS, place_ranks
from workbench.fabric.schemas import UNLIMITED_GBPS
from workbench.plots.sensitivity import plot_sensitivity
from workbench.plots.style import COLORS, Figure, time_unit
from workbench.plots.sweep import plot_sweep
from workbench.routing.modes import MODES, Routing, routing_name
from workbench.simulation.model import FlowModel
from workbench.simulation.result import Result
from workbench.simulation.simulate import simulate
from workbench.studies.sensitivity import tier_elasticities
from workbench.transport import Transport
from workbench.units import format_gbps, format_seconds
from workbench.widgets.panel import Panel, call, facts_html, reveal, row, split
from workbench.widgets.parts import Canvas, Table
from workbench.workload import collectives
from workbench.workload.background import Background
from workbench.workload.types import Workload

RATIOS = (1, 1.5, 2, 3, 4, 6, 8)
SPEEDS_GBPS = (100, 200, 400, 800, 1600)
SIZES = [f"{count}{unit}" for unit in ("KiB", "MiB", "GiB") for count in (1, 4, 16, 64, 256)][:-2]
GIVEN = "given workload"
COLLECTIVES = ("all_to_all", "all_reduce", "all_gather", "reduce_scatter", "broadcast")
FIRST_RANKS = 128
FIGURE_HEIGHT = 320


class Scenario(NamedTuple):
    """The values of the controls, by their names."""

    oversubscription: float
    link_gbps: float
    failed_links: tuple[str, ...]
    routing: str
    collective: str
    algorithm: str
    size: str
    ranks: int
    placement: str


class WhatIf(Panel):
    """A widget whose controls change a fabric and its traffic, and which answers with the job time and what limits it.

    Without a `workload` it runs the chosen collective. The other arguments are those of `simulate`.

    Attributes:
        fabric, workload, jct_s: What the controls now describe, and its job time.
        curve: Job time against oversubscription, or against link speed where there are no uplinks.
        pinned: A row per pinned scenario.
        oversubscription, link_gbps, failed_links, routing, collective, algorithm, size, ranks, placement: The controls.
    """

    def __init__(
        self,
        fabric: Fabric,
        workload: Workload | None = None,
        routing: Routing = "ecmp",
        transport: Transport | str | None = None,
        seed: int = 0,
        *,
        background: Background | None = None,
    ) -> None:
        super().__init__()
        check_fabric(fabric)
        self.fabric = self._built = fabric
        self.workload = self._given = workload
        self.jct_s: float | None = None
        self.curve = self.pinned = pl.DataFrame()
        self._settings: dict[str, Any] = {"transport": transport, "seed": seed, "background": background}
        self._routings: dict[str, Routing] = {routing_name(routing): routing} | {mode: mode for mode in MODES}
        self._pins: dict[Scenario, tuple[dict[str, Any], pl.DataFrame]] = {}
        self._curves: dict[Scenario, pl.DataFrame] = {}
        self._resized = lru_cache(16)(partial(set_oversubscription, fabric))
        self._edited = lru_cache(16)(self._edit)

        cables = fabric.oriented_links().filter(pl.col("capacity_gbps").is_between(0, UNLIMITED_GBPS, closed="none"))
        cables = cables if cables["internal"].all() else cables.filter(~pl.col("internal"))
        if cables.is_empty() or len(fabric.endpoints) < 2:
            raise WorkbenchError(f"{fabric.name} needs two endpoints and a link with a rate before it can be varied.")
        lowest = cables.filter(pl.col("lower_level") == pl.col("lower_level").min())
        self._cable_tiers = cables["tier"].unique(maintain_order=True).to_list()
        self._built_gbps = float(lowest["capacity_gbps"].mode().sort()[-1])
        built_ratios = fabric.summary()["oversubscription"].drop_nulls().round_sig_figs(6)
        self._axis = "oversubscription" if len(built_ratios) else "link_gbps"
        self._built_ratio = built_ratios[0] if len(built_ratios) else 1

        endpoints = len(fabric.endpoints)
        counts = sorted({*(2**power for power in range(1, endpoints.bit_length())), endpoints})
        ratios = _stops(RATIOS, self._built_ratio, "{:.3g}:1".format) if len(built_ratios) else [("no uplinks", 1)]
        self.oversubscription = _slider("Oversubscription", ratios, self._built_ratio, disabled=len(ratios) == 1)
        self.link_gbps = _slider("Link speed", _stops(SPEEDS_GBPS, self._built_gbps, format_gbps), self._built_gbps)
        self.size = _slider("Size", SIZES, "1GiB")
        self.ranks = _slider("Ranks", counts, min(endpoints, FIRST_RANKS), continuous_update=False)
        choices = [GIVEN] * (workload is not None) + list(COLLECTIVES)
        self.collective = _dropdown("Traffic", choices)
        self.algorithm = _dropdown("Algorithm", collectives.ALGORITHMS[COLLECTIVES[0]])
        self.placement = _dropdown("Placement", PLACEMENTS)
        self.routing = _dropdown("Routing", self._routings)
        self.failed_links = ui.TagsInput(allow_duplicates=False, placeholder="link name", layout={"flex": "1"})
        self._watch(*(getattr(self, name) for name in Scenario._fields if name != "collective"))
        self._watch(self.collective, then=self._offer_algorithms)

        self._facts, self._curve, self._limits = ui.HTML(), Canvas(), Canvas()
        self._table = Table(partial(self._change, self._restore))
        self._unpin = self._button("Clear pins", self._pins.clear)
        fail = self._button("Fail the busiest uplink", self._fail_busiest, icon="chain-broken")
        self._arrange(
            [
                split(self.oversubscription, self.link_gbps),
                split(self.size, self.ranks),
                row(self.collective, self.algorithm, self.placement, self.routing),
                row(ui.Label("Failed links"), self.failed_links, fail),
            ],
            [
                self._facts,
                split(self._curve, self._limits),
                row(self._button("Pin this scenario", self._pin, icon="thumb-tack"), self._unpin),
                self._table,
            ],
        )
        self._change()

    @property
    def result(self) -> Result:
        """The full result of the scenario on show."""
        if self.workload is None or self.jct_s is None:
            raise WorkbenchError(f"This scenario has no result. {self.error}")
        return simulate(self.fabric, self.workload, self._routings[self.routing.value], **self._settings)

    @property
    def figure(self) -> Figure | None:
        """The curve on show, with those of the pinned scenarios."""
        return self._curve.figure

    def pin(self) -> None:
        """Keep the scenario on show, to compare others with."""
        self._change(self._pin)

    def _offer_algorithms(self) -> None:
        self.algorithm.options = collectives.ALGORITHMS.get(self.collective.value, self.algorithm.options)
        self.algorithm.index = 0

    def _scenario(self) -> Scenario:
        now = Scenario(*(getattr(self, name).value for name in Scenario._fields))
        return now._replace(failed_links=tuple(name.strip() for name in now.failed_links))

    def _edit(self, ratio: float, link_gbps: float, failed_links: tuple[str, ...]) -> Fabric:
        fabric = self._built if ratio == self._built_ratio else self._resized(ratio)
        if link_gbps != self._built_gbps:
            fabric = scale_links(fabric, link_gbps / self._built_gbps, tier=self._cable_tiers)
        return fail_links(fabric, failed_links) if failed_links else fabric

    def _refresh(self) -> None:
        now, self.jct_s = self._scenario(), None
        for control in (self.algorithm, self.size, self.ranks, self.placement):
            reveal(control, now.collective != GIVEN)
        try:
            self._answer(now)
        except (WorkbenchError, KeyboardInterrupt):
            # The last answer must not pass for this scenario's.
            self._facts.value, self.jct_s = "", None
            self._curve.show(None)
            self._limits.show(None)
            raise

    def _answer(self, now: Scenario) -> None:
        self.fabric, self.workload = self._edited(*now[:3]), self._given
        if now.collective != GIVEN or self.workload is None:
            ranks = place_ranks(self._built, now.ranks, now.placement, self._settings["seed"])
            self.workload = getattr(collectives, now.collective)(ranks, now.size, now.algorithm)
        model = FlowModel(self.fabric, self.workload, self._routings[now.routing], **self._settings)
        self.jct_s = float(model.jct_s())
        # The time goes out at once; what limits it and the curve take a dozen more runs.
        self._facts.value = facts_html({"job time": format_seconds(self.jct_s)})
        tiers = tier_elasticities(model)
        strongest = tiers["downgrade_elasticity"].to_numpy().min()
        limiting = tiers.filter(pl.col("downgrade_elasticity") <= min(0.999 * strongest, -1e-3))["tier"]
        self._limit = ", ".join(limiting) or "none"

        pinned_s = next((cells["jct_s"] for cells, _ in self._pins.values()), None)
        self._facts.value = facts_html(
            {
                "job time": format_seconds(self.jct_s),
                "against pin 1": f"{self.jct_s / pinned_s - 1:+.1%}" if pinned_s else None,
                "limiting tier": self._limit,
                "its elasticity": f"{strongest:.2f}" if len(limiting) else None,
            }
        )
        self._limits.show(plot_sensitivity(tiers).update_layout(height=FIGURE_HEIGHT))
        self.curve = self._curve_of(now, model)
        self._curve.show(self._curve_figure(now, self.jct_s))
        self.pinned = pl.DataFrame([cells for cells, _ in self._pins.values()])
        self._table.show(self.pinned, "Pinned scenarios (click one to go back to it)" * bool(self._pins))
        reveal(self._unpin, self._pins)
        self._explain(self._code(now), model.warnings)

    def _curve_of(self, now: Scenario, model: FlowModel) -> pl.DataFrame:
        """Moving along the curve does not change it, so the last one is kept."""

        def at(stop: Any) -> Scenario:
            return now._replace(**{self._axis: stop})

        key = at(0)
        if key not in self._curves:
            stops = [value for _, value in getattr(self, self._axis).options]
            capacities = (self._edited(*at(stop)[:3]).links["capacity_gbps"].to_numpy() for stop in stops)
            times_s = [
                self.jct_s if at(stop) == now else float(model.jct_s(gbps))
                for stop, gbps in zip(stops, capacities, strict=True)
            ]
            points = {self._axis: list(map(float, stops)), "jct_s": times_s}
            self._curves = {key: pl.DataFrame(points)}
        return self._curves[key]

    def _curve_figure(self, now: Scenario, jct_s: float) -> Figure:
        curves = {"now": self.curve} | {f"pin {cells['pin']}": curve for cells, curve in self._pins.values()}
        table = pl.concat(curve.with_columns(scenario=pl.lit(name), seed=0) for name, curve in curves.items())
        figure = plot_sweep(table, self._axis)
        figure.add_scatter(
            x=[getattr(now, self._axis)],
            y=[jct_s * time_unit(table["jct_s"].to_numpy().max())[1]],
            marker={"symbol": "circle-open", "size": 16, "color": COLORS[5], "line": {"width": 3}},
            mode="markers",
            hoverinfo="skip",
            showlegend=False,
        )
        ticks = [ratio for ratio in RATIOS if ratio % 1 == 0] if self._axis == "oversubscription" else SPEEDS_GBPS
        return figure.update_layout(height=FIGURE_HEIGHT, xaxis_tickvals=ticks)

    def _pin(self) -> None:
        now = self._scenario()
        if self.jct_s is not None and now not in self._pins:
            traffic = f"{now.collective} ({now.algorithm}), {now.size}, {now.ranks} {now.placement}"
            cells = {
                "pin": len(self._pins) + 1,
                "oversubscription": float(now.oversubscription),
                "link_gbps": float(now.link_gbps),
                "failed_links": len(now.failed_links),
                "routing": now.routing,
                "traffic": GIVEN if now.collective == GIVEN else traffic,
                "jct_s": self.jct_s,
                "limiting_tier": self._limit,
            }
            self._pins[now] = cells, self.curve

    def _restore(self, cells: dict[str, Any]) -> None:
        for name, value in list(self._pins)[cells["pin"] - 1]._asdict().items():
            getattr(self, name).value = list(value) if isinstance(value, tuple) else value
            if name == "collective":
                self._offer_algorithms()

    def _fail_busiest(self) -> None:
        result = self.result
        loads = result.links.with_columns(above_hosts=result.fabric.oriented_links()["lower_level"] > 0)
        busiest = loads.filter(pl.col("capacity_gbps") > 0).sort(
            "above_hosts", "utilization", descending=True, maintain_order=True
        )
        self.failed_links.value = [*self.failed_links.value, busiest["link"][0]]

    def _code(self, now: Scenario) -> list[str]:
        transport, seed, background = self._settings.values()
        own_routing = not isinstance(self._routings[now.routing], str)
        given = {"workload": now.collective == GIVEN, "routing": own_routing, "background": background is not None}
        given["transport"] = isinstance(transport, Transport)
        names = [name for name, is_given in given.items() if is_given]
        lines = [f"# {', '.join(['fabric', *names])}: as given to the panel", "changed = fabric"]
        if now.oversubscription != self._built_ratio:
            lines.append(f"changed = wb.set_oversubscription(changed, {now.oversubscription})")
        if now.link_gbps != self._built_gbps:
            factor = f"{now.link_gbps} / {self._built_gbps}"
            lines.append(f"changed = {call('scale_links', 'changed', factor, tier=self._cable_tiers)}")
        if now.failed_links:
            lines.append(f"changed = wb.fail_links(changed, {list(now.failed_links)})")
        if now.collective != GIVEN:
            lines.append(f"ranks = wb.place_ranks(fabric, {now.ranks}, {now.placement!r}, seed={seed})")
            lines.append(f"workload = wb.{now.collective}(ranks, {now.size!r}, {now.algorithm!r})")
        stated = {"routing": now.routing, "transport": transport, "seed": seed}
        stated = {name: value for name, value in stated.items() if name not in names}
        passed = [f"{name}={name}" for name in names if name != "workload"]
        return [*lines, f"result = {call('simulate', 'changed', 'workload', *passed, **stated)}"]


def _stops(usual: Iterable[float], built: float, label: Callable[[float], str]) -> list[tuple[str, float]]:
    return [(label(value) + ", as built" * (value == built), value) for value in sorted({*usual, built})]


def _slider(description: str, options: list, value: object, **more: Any) -> ui.SelectionSlider:
    style = {"description_width": "115px"}
    return ui.SelectionSlider(description=description, options=options, value=value, style=style, **more)


def _dropdown(description: str, options: Iterable[str]) -> ui.Dropdown:
    return ui.Dropdown(description=description, options=list(options), layout={"width": "auto"})
