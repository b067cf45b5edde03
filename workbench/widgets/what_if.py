"""The what-if panel."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets as ui
import polars as pl

from workbench.checks import whole_number
from workbench.display import progress_bar
from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.fabric.placement import PLACEMENTS
from workbench.fabric.schemas import SCALE_UP
from workbench.files import PathLike
from workbench.notices import Notice, assumption, warning
from workbench.routing.modes import Routing, routing_name
from workbench.simulation.job import Job, routing_of
from workbench.simulation.result import Result
from workbench.transport import Transport
from workbench.units import format_gbps
from workbench.widgets.answers import what_if as answers
from workbench.widgets.controls import OFFERED_ROUTINGS, Choice, NameList, containing
from workbench.widgets.inputs import fabric_and_job, given
from workbench.widgets.panel import Description, Panel, reveal, row, split
from workbench.widgets.scenarios import AS_GIVEN, GIVEN, Built, ControlValues, Runs
from workbench.widgets.terms import Term, call
from workbench.widgets.workloads import workload_term
from workbench.workload import collectives
from workbench.workload.background import Background
from workbench.workload.training.step import TrainingStep
from workbench.workload.types import Workload

SIZES = [f"{count}{unit}" for unit in ("KiB", "MiB", "GiB") for count in (1, 4, 16, 64, 256)][:-2]
COLLECTIVES = ("all_to_all", "all_reduce", "all_gather", "reduce_scatter", "broadcast")
FIRST_RANKS = 128
RESIZED = assumption(
    "resized-uplinks",
    "Oversubscription is set here by the rate of the uplinks. A real build has fewer cables at full rate, which "
    "differs under hashed routing. Only a fabric straight from wb.fat_tree is built again from whole cables.",
)


class WhatIf(Panel):
    """A widget whose controls change a fabric and its traffic, and which answers with the job time and what limits it.

    Args:
        fabric: A job, a fabric or its path. An ONEx config also brings its workload and background traffic. A fabric
            straight from `wb.fat_tree` or `wb.dragonfly` is built again, from whole cables, at each oversubscription
            or number of global ports.
        workload: A workload such as a training step, or the path of a config, a training file or a trace. Without one,
            the chosen collective runs.
        routing: The first choice of routing: by default that of the fabric's network.
        transport, seed, background: As for `wb.simulate`.

    Attributes:
        fabric, workload, jct_s: What the controls now describe, and its job time.
        curve: Job time against oversubscription; on a dragonfly, against its global ports or their speed; and where
            there are no uplinks, against link speed.
        pinned: A row per pinned scenario.
        oversubscription, link_gbps, global_gbps, global_ports, failed_links, routing: The controls of the fabric.
        collective, algorithm, size, ranks, placement: The controls of the traffic.

    >>> panel = wb.WhatIf(wb.clos(16, 4, 2, latency_us=0), routing="spray")
    >>> panel.oversubscription.value = 8
    >>> panel.headline["job time"], panel.headline["limiting tier"]
    ('128.8 ms', 'leaf-spine')
    """

    def __init__(
        self,
        fabric: Job | Fabric | PathLike,
        workload: Workload | PathLike | None = None,
        routing: Routing | None = None,
        transport: Transport | str | None = None,
        seed: int | None = None,
        *,
        background: Background | None = None,
    ) -> None:
        super().__init__(canvases=2)
        self._runs = runs = self._read(fabric, workload, routing, transport=transport, seed=seed, background=background)
        self.fabric = self._memo.value(runs.fabric)
        self.workload: Workload | None = None if runs.workload is None else self._memo.value(runs.workload)
        self._tokens = self.workload.tokens if isinstance(self.workload, TrainingStep) else None
        self._given_placements = [AS_GIVEN, *PLACEMENTS] if isinstance(self.workload, TrainingStep) else [AS_GIVEN]
        self.jct_s: float | None = None
        self.curve = self.pinned = pl.DataFrame()
        self._pins: list[ControlValues] = []

        endpoints = len(self.fabric.endpoints)
        counts = sorted({*(2**power for power in range(1, endpoints.bit_length())), endpoints})
        self.oversubscription = self._axis_slider("Oversubscription", "oversubscription", "{:.3g}:1".format)
        self.link_gbps = self._axis_slider("Link speed", "link_gbps", format_gbps)
        self.global_gbps = self._axis_slider("Global links", "global_gbps", format_gbps)
        self.global_ports = self._axis_slider("Global ports", "global_ports", "{:g} a switch".format)
        self.size = _slider("Size", SIZES, "1GiB")
        self.ranks = _slider("Ranks", counts, min(endpoints, FIRST_RANKS), continuous_update=False)
        self.collective = Choice("Traffic", COLLECTIVES if runs.workload is None else [GIVEN, *COLLECTIVES])
        self.algorithm = Choice("Algorithm", _algorithms(COLLECTIVES[0]))
        self.placement = Choice("Placement", PLACEMENTS)
        self.routing = Choice("Routing", runs.routings)
        self.failed_links = NameList("Failed links", "type or pick a link", self._complete_link, self._spell_link, 260)
        self._offer_choices()
        self._watch(*(getattr(self, name) for name in ControlValues._fields if name != "collective"))
        self._watch(self.collective, then=self._offer_choices)

        self._pin_button = self._button("Pin this scenario", self._pin, icon="thumb-tack")
        self._unpin = self._button("Clear pins", self._pins.clear)
        self._fail = self._button("Fail the busiest uplink", self._fail_busiest, icon="chain-broken")
        sliders = [self.oversubscription, self.link_gbps, self.global_ports, self.global_gbps, self.size, self.ranks]
        self._arrange(
            [
                ui.HBox(sliders).add_class("wb-sliders"),
                row(self.collective, self.algorithm, self.placement, self.routing),
                row(self.failed_links, self._fail),
            ],
            [self._facts, split(*self._canvases), row(self._pin_button, self._unpin), self._table],
        )
        self._change()

    def _read(self, source: Any, workload: Any, routing: Any, **stated: Any) -> Runs:
        memo = self._memo
        fabric, job = fabric_and_job(memo, source)
        traffic = (
            workload_term(memo, workload) if workload is not None else job and job.get("workload").named("workload")
        )
        if routing is None and job is not None:
            routing = memo.value(job).routing
        routing = routing_of(memo.value(fabric), routing)
        routings = {routing_name(each): given("routing", each) for each in (routing, *OFFERED_ROUTINGS)}
        settings = {name: given(name, value) for name, value in stated.items() if value is not None}
        seed = stated["seed"] if stated["seed"] is not None else memo.value(job).seed if job else 0
        built = Built.of(memo.value(fabric))
        return Runs(memo, fabric, built, job, traffic, routings, whole_number(seed, "seed", least=0), settings)

    def _inputs(self) -> list[Term | None]:
        return [self._runs.fabric, self._runs.job, self._runs.workload]

    def _axis_slider(self, description: str, axis: str, label: Callable[[float], str]) -> ui.SelectionSlider:
        built, stops = getattr(self._runs.built, axis), self._runs.built.stops(axis)
        if self._runs.built.is_rebuilt(axis):
            stops = self._runs.stops
        options = [(f"{label(stop)}, as built" if stop == built else label(stop), stop) for stop in stops]
        slider = _slider(description, options, built or stops[0], disabled=built is None)
        reveal(slider, built)
        return slider

    def _curve_of(self, scenario: ControlValues, prefix: str = "") -> tuple[Term, list[Notice]]:
        """A curve, and why it lacks any points: another build may need a failed link."""
        runs, stops, notices = self._runs, [], []
        options = getattr(self, runs.built.axis).options
        with progress_bar(len(options), "Drawing the curve", "run") as bar:
            for label, stop in options:
                if refusal := runs.refusal(runs.time_at(scenario, stop)):
                    notices.append(warning("no-point", f"The curve has no point at {label}. {refusal}"))
                else:
                    stops.append(stop)
                bar.update()
        return runs.curve_of(scenario, stops, prefix), notices

    @property
    def _build(self) -> Fabric:
        """The switches and cables of the scenario on show, before any is slowed or failed."""
        return self._memo.value(self._runs.build_of(self._scenario()))

    @property
    def result(self) -> Result:
        """The full result of the scenario on show."""
        if self.jct_s is None:
            raise WorkbenchError(f"This scenario has no result. {self.error}")
        return self._memo.value(self._runs.result_of(self._scenario()))

    def pin(self) -> None:
        """Keep the scenario on show, to compare others with.

        >>> panel = wb.WhatIf(wb.clos(8, 4, 2, latency_us=0), routing="spray")
        >>> panel.pin()
        >>> panel.link_gbps.value = 200
        >>> panel.headline["against pin 1"]
        '+100.0%'
        """
        self._change(self._pin)

    def _pin(self) -> None:
        runs, now = self._runs, self._scenario()
        is_new = runs.time_of(now).key not in [runs.time_of(pin).key for pin in self._pins]
        if is_new and not runs.refusal(runs.time_of(now)):
            self._pins.append(now)

    def _offer_choices(self) -> None:
        """A choice stays if the new traffic offers it, but a given workload comes back as it was given."""
        is_given = self.collective.value == GIVEN
        algorithms = self.algorithm.options if is_given else _algorithms(self.collective.value)
        placements = self._given_placements if is_given else PLACEMENTS
        for control, options in ((self.algorithm, algorithms), (self.placement, placements)):
            if control.options != tuple(options):
                chosen, control.options = control.value, tuple(options)
                control.value = chosen if chosen in options and not is_given else control.options[0]

    def _complete_link(self, typed: str) -> pl.DataFrame:
        """Live links, from the top of the fabric down, with their ends unless their names tell them."""
        link = pl.col("link")
        links = self._build.oriented_links().sort("lower_level", descending=True, maintain_order=True)
        links = links.filter(pl.col("capacity_gbps") > 0, ~link.is_in(self.failed_links.value))
        told = pl.all_horizontal(link.str.contains(pl.col(end), literal=True) for end in ("source", "target"))
        ends = links.select(pl.when(~told).then(pl.format("{} to {}", "source", "target"))).to_series()
        return containing(links["link"], typed, ends)

    def _spell_link(self, typed: str) -> str:
        """A link by its name in any letter case, or by its ends in either order; else the text, to be refused."""
        links, wanted = self._build.links, typed.lower()
        by_name = links.filter(pl.col("link").str.to_lowercase() == wanted)
        turned = links.filter(pl.format("{}--{}", "target", "source").str.to_lowercase() == wanted)
        found = pl.concat([links.filter(link=typed), by_name, turned])["link"]
        if found.is_empty() and len(completions := self._complete_link(typed)) == 1:
            found = completions["name"]
        return found[0] if len(found) else typed

    def _fail_busiest(self) -> None:
        result = self.result
        loads = result.links.with_columns(above_hosts=result.fabric.oriented_links()["lower_level"] > 0)
        live = loads.filter(pl.col("capacity_gbps") > 0).with_columns(cable=pl.col("tier") != SCALE_UP)
        busiest = live.sort(
            "cable", "above_hosts", pl.col("utilization").round(9), descending=True, maintain_order=True
        )
        self.failed_links.value = [*self.failed_links.value, *busiest["link"].head(1)]

    def _row_clicked(self, cells: dict[str, Any]) -> None:
        for name, value in self._pins[cells["pin"] - 1]._asdict().items():
            getattr(self, name).value = list(value) if isinstance(value, tuple) else value
            if name == "collective":
                self._offer_choices()

    def _scenario(self) -> ControlValues:
        now = ControlValues(*(getattr(self, name).value for name in ControlValues._fields))
        return now._replace(failed_links=tuple(name.strip() for name in now.failed_links))

    def _describe(self) -> Description:
        self._asked = now = self._scenario()
        runs, value = self._runs, self._memo.value
        pins = {f"pin_{number}_": pin for number, pin in enumerate(self._pins, 1)}
        headline = partial(
            call,
            answers.what_if_headline,
            runs.time_of(now),
            pin_1_s=runs.time_of(self._pins[0], "pin_1_") if pins else None,
            tokens=self._tokens if now.collective == GIVEN else None,
            build=runs.build_of(now) if runs.built.recipe else None,
        )
        with progress_bar(1, "Running the job", "run"):
            self._show_early(value(headline()))  # What limits the time, and the curve, take a dozen more runs.
        curve, notices = self._curve_of(now)
        self._curve = curve
        points = {"now": [curve, getattr(now, runs.built.axis)]}
        for number, (prefix, pin) in enumerate(pins.items(), 1):
            points[f"pin {number}"] = [self._curve_of(pin, prefix)[0], getattr(pin, runs.built.axis)]
        tiers = runs.tiers_of(now)
        figures = [call(answers.plot_curves, points).named("curves"), call(answers.plot_limits, tiers).named("limits")]
        notices += value(runs.model_of(now)).notices
        notices += [
            warning("other-cable", f"This build has no cable {name}, so {other} fails in its place.")
            for name, other in runs.failed_in(now).items()
            if name != other
        ]
        if runs.is_resized(now) and "ports" in self._build.nodes.columns and self._build.nodes["ports"].count():
            notices.append(RESIZED)
        runs_pinned = [runs.time_of(pin).key for pin in self._pins]
        run_now = runs.time_of(now).key
        marked = {"pin": runs_pinned.index(run_now) + 1} if run_now in runs_pinned else None
        caption = "Pinned scenarios (click one to go back to it)" if pins else ""
        return Description(headline(tiers), figures, self._pinned_table(), caption, marked=marked, notices=notices)

    def _pinned_table(self) -> Term | None:
        runs, rows = self._runs, []
        for number, pin in enumerate(self._pins, 1):
            traffic = f"{pin.collective} ({pin.algorithm}), {pin.size}, {pin.ranks} {pin.placement}"
            if pin.collective == GIVEN:
                traffic = GIVEN if pin.placement == AS_GIVEN else f"{GIVEN}, {pin.placement}"
            cells = {
                "jct_s": runs.time_of(pin, f"pin_{number}_"),
                "limiting_tier": call(answers.limiting_tier, runs.tiers_of(pin, f"pin_{number}_")),
                **{axis: getattr(pin, axis) for axis in answers.AXES if getattr(runs.built, axis)},
                "failed_links": len(pin.failed_links),
                "routing": pin.routing,
                "traffic": traffic,
            }
            rows.append(cells)
        return call(answers.pinned_table, rows) if rows else None

    def _show_controls(self, described: bool) -> None:
        runs, now, value = self._runs, self._asked, self._memo.value
        self.pinned = self.table.sort("pin") if described and self._pins else self.pinned.head(len(self._pins))
        self.jct_s, self.curve = None, pl.DataFrame()
        if described:
            self.fabric, self.workload = value(runs.fabric_of(now)), value(runs.workload_of(now))
            self.jct_s, self.curve = value(runs.time_of(now)), value(self._curve)
        for control in (self.algorithm, self.size, self.ranks):
            reveal(control, now.collective != GIVEN)
        reveal(self.placement, len(self.placement.options) > 1)
        reveal(self._unpin, self._pins)
        self._pin_button.disabled = self._fail.disabled = not described


def _algorithms(collective: str) -> list[str]:
    return sorted(collectives.ALGORITHMS[collective], key=lambda name: name != "auto")


def _slider(description: str, options: list, value: object, **more: Any) -> ui.SelectionSlider:
    style = {"description_width": "115px"}
    return ui.SelectionSlider(description=description, options=options, value=value, style=style, **more)
