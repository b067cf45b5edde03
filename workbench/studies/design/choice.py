"""`wb.choose_fabric`."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl

from workbench.checks import number, whole_number
from workbench.display import progress_bar, summary_html
from workbench.errors import WorkbenchError, choose
from workbench.fabric.building import Hosts
from workbench.fabric.core import Fabric
from workbench.fabric.edits import Names, as_names
from workbench.formats.catalog import Catalog, CatalogLike, as_catalog
from workbench.routing.routers import router_for
from workbench.simulation.settings import settings_of
from workbench.studies.design.bill import bill_of_materials, catalog_notices
from workbench.studies.design.designs import FAMILIES, Blueprint, Need, blueprints
from workbench.studies.design.mix import Mix, Weighted, mix_table, weighted
from workbench.studies.design.search import Bench, Search
from workbench.studies.design.sweep import seed_values
from workbench.tables import Column, Schema
from workbench.transport import Transport
from workbench.units import format_seconds, parse_ratio, ratio_warnings
from workbench.wording import counted
from workbench.workload.training.step import TrainingStep

TAPERS = (1, 2, 3, 4, 7)

_DESIGN = (
    Column("design", pl.String, "its name: the family, the switch and the taper"),
    Column("family", pl.String, "rail-optimised, rail-only, fat tree, dual-plane, dragonfly or dragonfly+"),
    Column("switch", pl.String, "the model of every switch"),
    Column("nic_gbps", pl.Float64, "the rate of a NIC, with all its ports"),
    Column("tiers", pl.Int64, "tiers of switches; null for a dragonfly"),
    Column("oversubscription", pl.Float64, "the ratio that whole cables reach, from the hosts to the top tier"),
    Column("switches", pl.Int64, "how many switches"),
    Column("cables", pl.Int64, "how many cables, the hosts' included"),
    Column("rack_units", pl.Float64, "the height of the switches"),
    Column("watts", pl.Float64, "of the parts whose watts the catalog has; null if it lacks the switch's"),
    Column("cost", pl.Float64, "the sum of its bill of materials"),
)
_CODE = Column("code", pl.String, "the call that builds it")

CANDIDATES = Schema(
    "choice.candidates",
    "a design that was simulated, the cheapest first",
    *_DESIGN,
    Column("jct_s", pl.Float64, "the job time; for a mix, the weighted mean"),
    Column("slowdown", pl.Float64, "that time over the fastest candidate's"),
    Column("on_frontier", pl.Boolean, "whether it is faster than every candidate that costs no more"),
    Column("chosen", pl.Boolean, "whether it is the cheapest within max_slowdown"),
    _CODE,
)
RULED_OUT = Schema(
    "choice.ruled_out",
    "a design that was priced but has no job time, the cheapest first",
    *_DESIGN,
    Column("reason", pl.String, "the cheaper candidate that it cannot beat, or why the job cannot run on it"),
    _CODE,
)


@dataclass(frozen=True, eq=False, repr=False)
class FabricChoice:
    """What `choose_fabric` found. `wb.plot_frontier` draws it, and `wb.report_buying` writes it up.

    Attributes:
        design, fabric: The name of the cheapest design within the slowdown, and its fabric.
        cost, jct_s, slowdown: Its price, its job time, and that time over the fastest candidate's.
        max_slowdown: The slowdown that was allowed.
        candidates: Every design that was simulated.
        ruled_out: The other designs, each with the reason.
        workloads: Each workload's own time and slowdown on `fabric`.
        catalog: The parts and prices used.
        warnings: What the costs and times assume.

    >>> choice = wb.choose_fabric(wb.all_reduce(64, "1GB"), hosts=8, families="fat tree", switches="QM9700")
    >>> choice.design
    'fat tree, QM9700, no uplinks'
    >>> choice.build(choice.candidates["design"][0])
    <Fabric 'fat tree': 64 endpoints on 8 hosts, 1 switch, 128 links>
    """

    design: str
    fabric: Fabric
    cost: float
    jct_s: float
    slowdown: float
    max_slowdown: float
    candidates: pl.DataFrame
    ruled_out: pl.DataFrame
    workloads: pl.DataFrame
    catalog: Catalog
    warnings: list[str]
    _search: Search = field(kw_only=True)

    @property
    def frontier(self) -> pl.DataFrame:
        """The candidates that are faster than all that cost no more."""
        return self.candidates.filter("on_frontier")

    @cached_property
    def bill(self) -> pl.DataFrame:
        """The `bill_of_materials` of `fabric`."""
        return bill_of_materials(self.fabric, self.catalog, switch=self._search.chosen.switch)

    def build(self, design: str) -> Fabric:
        """The fabric of any other design, to simulate, draw or price.

        Args:
            design: A name from `candidates` or `ruled_out`.

        Returns:
            The fabric.
        """
        by_name = {each.name: each for each in self._search.designs}
        return by_name[choose(design, by_name, "design")].build()

    def _facts(self) -> str:
        return (
            f"{self.design}, for {self.catalog.currency} {self.cost:,.0f} at {self.catalog.name}; "
            f"{format_seconds(self.jct_s)}, a slowdown of {self.slowdown:.3f}; "
            f"the cheapest within {self.max_slowdown:g} of {counted(self.candidates.height, 'candidate')}"
        )

    def __repr__(self) -> str:
        return f"<FabricChoice: {self._facts()}>"

    def _repr_html_(self) -> str:
        shown = self.frontier.select("design", "switches", "cables", "cost", "jct_s", "slowdown")
        return summary_html("Choice of fabric", self._facts(), shown, self.warnings)


def bench_of(choice: FabricChoice) -> Bench:
    """The workloads and settings that a choice was made with."""
    return choice._search.bench


def choose_fabric(
    workload: Mix,
    hosts: int,
    max_slowdown: float = 1.05,
    catalog: CatalogLike = None,
    *,
    gpus_per_host: int = 8,
    nics_per_host: int | None = None,
    nic_gbps: float | Iterable[float] = 400,
    hosts_per_domain: int = 1,
    scale_up_gbps: float | None = None,
    storage: int = 0,
    latency_us: float = 1,
    families: Names | None = None,
    switches: Names | None = None,
    tapers: Iterable[float | str] = TAPERS,
    shortlist: int = 32,
    routing: str = "adaptive",
    transport: Transport | str | None = None,
    seed: int = 0,
    seeds: int | Iterable[int] = 1,
    device: Any = None,
    precision: str = "float64",
    tolerance: float = 0.0,
    kernel: str = "auto",
    progress: bool = True,
) -> FabricChoice:
    """The cheapest fabric that can be bought on which a job is within a slowdown of the fastest.

    Every family is built from every switch of the catalog at every taper, and priced. Gradients of the job time rule
    out designs that cannot beat a cheaper one. All the others are simulated, and no time shown is an estimate.

    Args:
        workload: One, or a mix as `{workload: weight}`, whose weighted mean job time counts. Give its ranks as a
            count or as positions, which mean the same GPUs in every design.
        hosts: GPU hosts to connect, or the compute trays of racks.
        max_slowdown: The most time allowed, over the fastest candidate's: 1.05 allows 5% more.
        catalog: A catalog or its path. By default the bundled one, whose prices are public figures and no quotation.
        gpus_per_host, nics_per_host, hosts_per_domain, storage, latency_us: As in `fat_tree`.
        scale_up_gbps: As in `fat_tree`. By default that of the GPU which a training step names.
        nic_gbps: The rate of each NIC, or several to choose among. A dual-plane design splits it into two ports.
        families: Any of `"rail-optimised"`, `"rail-only"`, `"fat tree"`, `"dual-plane"`, `"dragonfly"` and
            `"dragonfly+"`. By default, all that suit the hosts.
        switches: The catalog's models to build from; all by default.
        tapers: The ratios to try, as `3` or `"3:1"`.
        shortlist: The fewest designs to simulate. If there are no more than this, none is ruled out.
        seeds: How many hash seeds to average over, if the routing hashes.
        routing, transport, seed, device, precision, tolerance, kernel, progress: As in `simulate`.

    Returns:
        The choice, with its `fabric`, its `bill`, all `candidates` and their `frontier`.

    >>> job = wb.sequence(wb.compute(0.5), wb.all_to_all(128, "1GB"))
    >>> choice = wb.choose_fabric(job, hosts=16, families=["rail-optimised", "fat tree"], switches="QM9700")
    >>> choice.design
    'fat tree, QM9700, 2.91:1 (32 down, 11 up)'
    """
    if number(max_slowdown, "max_slowdown") < 1:
        raise WorkbenchError(f"max_slowdown is a factor of at least 1, not {max_slowdown}. For 5%, give 1.05.")
    if not isinstance(routing, str):
        raise WorkbenchError("Routes by tier or by tables fit one fabric only. Give a name such as 'adaptive'.")
    mix, catalog, shortlist = weighted(workload), as_catalog(catalog), whole_number(shortlist, "shortlist")
    settings = settings_of(routing, transport, seed, tolerance, None, device, precision, kernel)
    hashes = router_for(routing).hashes
    bench = Bench(mix, [replace(settings, seed=each) for each in seed_values(seeds, seed)[: None if hashes else 1]])
    scale_up_gbps = _named_gpus_gbps(mix) if scale_up_gbps is None else scale_up_gbps
    machines = Hosts.checked(hosts, gpus_per_host, nics_per_host, scale_up_gbps, hosts_per_domain)
    need = Need(
        machines.count,
        machines.gpus,
        machines.nics,
        machines.per_domain,
        None if scale_up_gbps is None else machines.scale_up_gbps,
        whole_number(storage, "storage", least=0),
        number(latency_us, "latency_us"),
    )
    models = {model.name: model for model in catalog.switches}
    names = models if switches is None else [choose(name, models, "switch") for name in as_names(switches, "switches")]
    rates_gbps = list(dict.fromkeys(number(gbps, "nic_gbps", positive=True) for gbps in _listed(nic_gbps)))
    tapers = _listed(tapers)
    ratios = sorted({parse_ratio(taper) for taper in tapers})
    wanted = _families(families, need)
    designs, refusals = blueprints(need, catalog, wanted, [models[name] for name in names], rates_gbps, ratios)
    if not designs:
        cause = refusals[0] if refusals else "Check that the switches have ports of nic_gbps, and widen the search."
        raise WorkbenchError(f"Nothing in {catalog.name} connects {counted(need.hosts, 'host')} that way. {cause}")

    search = Search(designs, bench, max_slowdown)
    with progress_bar(None, "choose_fabric", "design", show=progress) as bar:
        while step := search.next_design(shortlist):
            search.simulate(*step)
            bar.update()
    if not search.timed:
        raise WorkbenchError(f"The workload runs on no design. {next(iter(search.failed.values()))}")
    if not search.limit_s:
        raise WorkbenchError("The workload takes no time, so any fabric will do. Give it some traffic.")
    notes = [*catalog_notices(catalog), *refusals, *(note for taper in tapers for note in ratio_warnings(taper))]
    if hashes and len(bench.settings) == 1:
        notes.append("The choice rests on one hash seed, and others may favour another. Average over more: seeds=8.")
    return _choice(search, catalog, max_slowdown, notes)


def _named_gpus_gbps(mix: Weighted) -> float | None:
    gpus = [job.job.gpu for job, _ in mix if isinstance(job, TrainingStep)]
    return min((gpu.scale_up_gbps for gpu in gpus if gpu), default=None)


def _listed(given: Any) -> list:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _families(given: Names | None, need: Need) -> list[str]:
    if given is None:
        return [family for family in FAMILIES if need.suits(family)]
    spellings = {family.replace("-", " "): family for family in FAMILIES}
    words = (
        name.lower().replace("_", " ").replace("-", " ").replace("ized", "ised") for name in as_names(given, "families")
    )
    families = list(dict.fromkeys(spellings[choose(word, spellings, "family")] for word in words))
    if unsuited := [family for family in families if not need.suits(family)]:
        raise WorkbenchError(
            f"A {unsuited[0]} fabric does not suit these hosts: rails need several NICs in a host, and a dragonfly "
            "is not built of racks with a shared scale-up switch. Leave it out of families."
        )
    return families


def _choice(search: Search, catalog: Catalog, max_slowdown: float, notes: list[str]) -> FabricChoice:
    def row(design: Blueprint, **more: Any) -> dict[str, Any]:
        named = {"design": design.name, "family": design.family, "switch": design.switch, "nic_gbps": design.nic_gbps}
        return named | design.figures | {"code": design.code} | more

    def reason(design: Blueprint) -> str:
        if rival := None if design.name in search.failed else search.beaten_by(design):
            return f"It cannot be noticeably faster than {rival.name}, which costs no more."
        return f"The job cannot run. {search.failed[design.name]}"

    chosen, timed = search.chosen, search.timed
    fastest = min(timed.values(), key=lambda each: each.time_s)
    rows = [row(design, jct_s=timed[design.name].time_s, chosen=design is chosen) for design in search.simulated]
    time_s = pl.col("jct_s").round_sig_figs(10)
    candidates = (
        CANDIDATES.from_rows(rows)
        .sort(pl.col("cost").round(2), time_s, maintain_order=True)
        .with_columns(
            slowdown=pl.col("jct_s") / fastest.time_s, on_frontier=(time_s < time_s.cum_min().shift()).fill_null(True)
        )
    )
    ruled_out = [row(design, reason=reason(design)) for design in search.designs if design.name not in timed]
    if search.failed:
        name, error = next(iter(search.failed.items()))
        notes.append(f"The job cannot run on {counted(len(search.failed), 'design')}, such as {name}. {error}")
    if len(ruled_out) > len(search.failed):
        notes.append(
            f"Gradients ruled out {counted(len(ruled_out) - len(search.failed), 'design')} without a simulation. That "
            "takes more capacity between switches to gain less and less, which is usual but not certain. "
            f"To simulate all, pass shortlist={len(search.designs)}."
        )
    best = timed[chosen.name]
    return FabricChoice(
        chosen.name,
        chosen.build(),
        chosen.cost,
        best.time_s,
        best.time_s / fastest.time_s,
        float(max_slowdown),
        candidates,
        RULED_OUT.from_rows(ruled_out),
        mix_table(search.bench.mix, best.times_s, fastest.times_s),
        catalog,
        list(dict.fromkeys([*notes, *best.warnings])),
        _search=search,
    )
