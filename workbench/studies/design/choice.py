"""`wb.choose_fabric`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import polars as pl

from workbench.checks import number, whole_number
from workbench.display import progress_bar, summary_html
from workbench.errors import WorkbenchError, choose
from workbench.fabric.building import Hosts
from workbench.fabric.core import Fabric
from workbench.fabric.edits import Names, as_names
from workbench.fabric.networks import NETWORKS
from workbench.fabric.ranks import host_endpoints
from workbench.formats.catalog import Catalog, CatalogLike, as_catalog
from workbench.notices import Noted, Notice, assumption, merged, warning
from workbench.simulation.evaluate import SEEDS, Runner
from workbench.simulation.job import Job
from workbench.simulation.numerics import numerics_of
from workbench.studies.cluster.failures import FailureRates
from workbench.studies.cluster.models import Models
from workbench.studies.cluster.senders import WorkloadFor
from workbench.studies.cluster.stream import job_stream
from workbench.studies.design.bill import catalog_notices, priced_parts
from workbench.studies.design.costs import Ownership
from workbench.studies.design.designs import FAMILIES, BuildPlan, Need, blueprints
from workbench.studies.design.goal import Goal, checked_slowdown
from workbench.studies.design.mix import Work, is_mix, mix_table, weighted
from workbench.studies.design.price_table import PriceTable
from workbench.studies.design.shortlist import Shortlist, usual_first
from workbench.studies.design.sweep import seed_values, values_of
from workbench.studies.design.trials import MOMENTS, SCORES
from workbench.tables import Column, Schema
from workbench.transport import Transport
from workbench.units import parse_ratio, ratio_warnings
from workbench.wording import counted, money
from workbench.workload.training.gpus import GPUS, Gpu
from workbench.workload.training.step import TrainingStep

TAPERS = (1, 2, 3, 4, 7)

_DESIGN = (
    Column("design", pl.String, "its name: the family, the switch and the taper"),
    Column("family", pl.String, "rail-optimised, rail-only, fat tree, dual-plane, dragonfly or dragonfly+"),
    Column("switch", pl.String, "the model of every switch"),
    Column("network", pl.String, "that switch's, which the design runs under"),
    Column("nic_gbps", pl.Float64, "the rate of a NIC, with all its ports"),
    Column("tiers", pl.Int64, "tiers of switches; null for a dragonfly"),
    Column("oversubscription", pl.Float64, "the ratio that whole cables reach, from the hosts to the top tier"),
    Column("switches", pl.Int64, "how many switches"),
    Column("cables", pl.Int64, "how many cables, the hosts' included"),
    Column("rack_units", pl.Float64, "the height of the switches"),
    Column("watts", pl.Float64, "of the parts whose watts the catalog has; null if it lacks the switch's"),
)
_CODE = Column("code", pl.String, "the call that builds it")

CANDIDATES = Schema(
    "choice.candidates",
    "a design that was simulated, the cheapest first",
    *_DESIGN,
    *SCORES,
    _CODE,
)
RULED_OUT = Schema(
    "choice.ruled_out",
    "a design that was priced but has no goodput, the cheapest first",
    *_DESIGN,
    SCORES[0],
    Column("reason", pl.String, "the candidate that it cannot beat, or why the jobs cannot run on it"),
    _CODE,
)


@dataclass(frozen=True, eq=False, repr=False)
class FabricChoice(Noted):
    """What `choose_fabric` found. `wb.plot_frontier` draws it, and `wb.report_buying` writes it up.

    Attributes:
        design, fabric: The name of the design to buy, and its fabric.
        cost, total_cost: Its price; and that with the hosts, and the power of both over the years of use.
        goodput, goodput_range: The jobs' speed on it, over their speed alone and packed with no limit between switches.
        cost_per_work: `total_cost` for each GPU-hour at full speed.
        jct_s: The job time; for a mix, the weighted mean; None for a stream or a history.
        slowdown: The fastest candidate's speed over this one's, failures aside.
        max_slowdown: The slowdown that was allowed, or None.
        candidates: Every design that was simulated.
        ruled_out: The other designs, each with the reason.
        workloads: The time and slowdown of each kind of job on `fabric`.
        catalog: The parts and prices used.
        assumptions, warnings, notices: What the costs and times assume, what is doubtful, and both together.

    >>> choice = wb.choose_fabric(wb.all_reduce(64, "1GB"), hosts=8, families="fat tree", switches="QM9700")
    >>> choice.design
    'fat tree, QM9700, no uplinks'
    >>> choice.build(choice.candidates["design"][0])
    <Fabric 'fat tree' (infiniband): 64 endpoints on 8 hosts, 1 switch, 128 links>
    """

    design: str
    fabric: Fabric
    cost: float
    total_cost: float
    goodput: float
    goodput_range: tuple[float, float]
    cost_per_work: float
    jct_s: float | None
    slowdown: float
    max_slowdown: float | None
    candidates: pl.DataFrame
    ruled_out: pl.DataFrame
    workloads: pl.DataFrame
    catalog: Catalog
    notices: tuple[Notice, ...]
    _designs: list[BuildPlan] = field(kw_only=True)
    _trials: Shortlist = field(kw_only=True)

    @property
    def frontier(self) -> pl.DataFrame:
        """The candidates that are faster than all that cost no more."""
        return self.candidates.filter("on_frontier")

    @cached_property
    def bill(self) -> pl.DataFrame:
        """The `bill_of_materials` of `fabric`."""
        return priced_parts(self.fabric, self.catalog, self._trials.leader.switch)

    def build(self, design: str) -> Fabric:
        """The fabric of any other design, to simulate, draw or price.

        Args:
            design: A name from `candidates` or `ruled_out`.

        Returns:
            The fabric.
        """
        by_name = {each.name: each for each in self._designs}
        return by_name[choose(design, by_name, "design")].build()

    def _facts(self) -> str:
        currency, candidates = self.catalog.currency, counted(self.candidates.height, "candidate")
        why = "the least" if self.max_slowdown is None else f"the cheapest within {self.max_slowdown:g}"
        return (
            f"{self.design}, for {money(self.cost, currency)} at {self.catalog.name}; goodput {self.goodput:.1%}, "
            f"{currency} {self.cost_per_work:,.3f} a useful GPU-hour; {why} of {candidates}"
        )

    def __repr__(self) -> str:
        return f"<FabricChoice: {self._facts()}>"

    def _repr_html_(self) -> str:
        by_merit = self.candidates.sort(~pl.col("chosen"), "cost_per_work")
        shown = by_merit.select("design", "cost", "goodput", "cost_per_work", "slowdown")
        return summary_html("Choice of fabric", self._facts(), shown, self.notices)


def choose_fabric(
    workload: Work | Job | None = None,
    hosts: int | None = None,
    max_slowdown: float | None = None,
    catalog: CatalogLike = None,
    *,
    gpu_price: float | None = None,
    kwh_price: float | None = None,
    years: float | None = None,
    placement: str = "tree",
    models: Models | None = None,
    workload_for: WorkloadFor | None = None,
    failures: bool | FailureRates = True,
    gpu: Gpu | str | None = None,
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
    moments: int = MOMENTS,
    routing: str | None = None,
    transport: Transport | str | None = None,
    seed: int | None = None,
    seeds: int | Iterable[int] = SEEDS,
    device: Any = None,
    precision: str = "float64",
    tolerance: float = 0.0,
    kernel: str = "auto",
    executor: Any = None,
    progress: bool = True,
) -> FabricChoice:
    """The fabric that gives a shared cluster the least cost per unit of work: fabric, hosts and power over goodput.

    Every family is built from every switch of the catalog at every taper, and priced. Each design that could be the
    best runs the jobs under its own switches' network, where a scheduler puts them, at the same sampled moments.

    Args:
        workload: What the cluster runs: a `wb.job_stream`, by default one of a month; a scheduler history or a table
            of jobs; one workload or `wb.Job`; or a mix as `{workload: share of GPU time}`. A workload that is smaller
            than the cluster runs among copies of itself.
        hosts: GPU hosts to connect, or the compute trays of racks. For a `wb.Job`, those of its fabric by default.
        max_slowdown: If given, the choice is instead the cheapest fabric within this factor of the fastest
            candidate's time: 1.05 allows 5% more.
        catalog: A catalog or its path. By default the bundled one, whose prices are public figures and no quotation.
        gpu_price, kwh_price, years: In place of the catalog's. A GPU's price includes its share of the host.
        placement: The scheduler's rule, as in `wb.schedule`.
        models, workload_for, failures: As in `wb.replay`.
        gpu: The hosts' GPU. By default the one that a training step names, or else an H100.
        gpus_per_host, nics_per_host, hosts_per_domain, scale_up_gbps, storage, latency_us: As in `fat_tree`.
        nic_gbps: The rate of each NIC, or several to choose among. A dual-plane design splits it into two ports.
        families: Any of `"rail-optimised"`, `"rail-only"`, `"fat tree"`, `"dual-plane"`, `"dragonfly"` and
            `"dragonfly+"`. By default, all that suit the hosts.
        switches: The catalog's models to build from; all by default.
        tapers: The ratios to try, as `3` or `"3:1"`.
        shortlist: The fewest designs to simulate. If there are no more than this, none is ruled out.
        moments: How many moments stand behind the choice, rounded up to a power of two. A design that is clearly
            worse runs at fewer.
        routing, transport: For every design, in place of those of its network.
        seeds: How many hash seeds to average over, for a job that fills the cluster.
        executor: As in `sweep`.
        seed, device, precision, tolerance, kernel, progress: As in `simulate`. The seed also draws the moments.

    Returns:
        The choice, with its `fabric`, its `bill`, all `candidates` and their `frontier`.

    >>> job = wb.sequence(wb.compute(0.7), wb.all_to_all(128, "1GB", "direct"))
    >>> choice = wb.choose_fabric(job, hosts=16, families=["rail-optimised", "fat tree"], switches="QM9700")
    >>> choice.design
    'fat tree, QM9700, 2:1 (32 down, 16 up)'
    """
    given: dict[str, Any] = {"routing": routing, "transport": transport, "seed": seed}
    if isinstance(workload, Job):
        hosts = len(host_endpoints(workload.fabric)) if hosts is None else hosts
        given = {name: workload._given[name] if value is None else value for name, value in given.items()}
        given["background"] = workload.background
        workload = workload.workload
    if hosts is None:
        raise WorkbenchError("To choose a fabric, give hosts: the number of GPU hosts that it must connect.")
    if not isinstance(given["routing"], str | None):
        raise WorkbenchError("Routes by tier or by tables fit one fabric only. Give a name such as 'adaptive'.")
    goal, seed = Goal(checked_slowdown(max_slowdown)), given["seed"] or 0
    shortlist, moments = whole_number(shortlist, "shortlist"), whole_number(moments, "moments", least=2)
    runner = Runner(numerics_of(tolerance, device, precision, kernel), executor, progress=False)
    gpu = gpu or _named_gpu(workload)
    machines = Hosts.checked(hosts, gpus_per_host, nics_per_host, scale_up_gbps, hosts_per_domain, gpu)
    need = Need(
        machines.count,
        machines.gpus,
        machines.nics,
        machines.per_domain,
        None if scale_up_gbps is None else machines.scale_up_gbps,
        whole_number(storage, "storage", least=0),
        number(latency_us, "latency_us"),
        gpu,
    )
    prices = {"gpu_price": gpu_price, "kwh_price": kwh_price, "years": years}
    ownership = Ownership.of(need.hosts * need.gpus_per_host, as_catalog(catalog), **prices)
    tapers = values_of(tapers)
    designs, refusals = _designs(need, ownership.catalog, families, switches, nic_gbps, tapers, progress)
    # A goodput of 1 is the best on offer, so that a faster NIC or transport cannot hide what a taper costs.
    reference = max(usual_first(designs), key=lambda design: (design.nic_gbps, design.network == "infiniband"))
    setup = given | {
        "work": job_stream(need.hosts, seed=seed) if workload is None else workload,
        "reference": reference.build(),
        "placement": placement,
        "models": models,
        "workload_for": workload_for,
        "failures": failures,
        "seed": seed,
        "seeds": seed_values(seeds, seed),
        "runner": runner,
    }
    with progress_bar(None, "choose_fabric", "run", show=progress) as bar:
        trials = Shortlist(setup, goal, ownership, moments, bar)
        trials.search(designs, shortlist)
    if not trials.found:
        raise WorkbenchError(f"The workload runs on no design. {next(iter(trials.failed.values()))}")
    return _choice(designs, trials, merged(refusals, *map(ratio_warnings, tapers)))


def _designs(
    need: Need,
    catalog: Catalog,
    families: Names | None,
    switches: Names | None,
    nic_gbps: Any,
    tapers: list,
    progress: bool,
) -> tuple[list[BuildPlan], list[Notice]]:
    models = {model.name: model for model in catalog.switches}
    names = models if switches is None else [choose(name, models, "switch") for name in as_names(switches, "switches")]
    rates_gbps = list(dict.fromkeys(number(gbps, "nic_gbps", positive=True) for gbps in values_of(nic_gbps)))
    ratios = sorted({parse_ratio(taper) for taper in tapers})
    kinds = list(product(rates_gbps, _families(families, need), [models[name] for name in names]))
    with progress_bar(len(kinds), "Pricing", "kind", show=progress) as bar:
        designs, refusals = blueprints(need, catalog, kinds, ratios, bar)
    if not designs:
        cause = refusals[0] if refusals else "Check that the switches have ports of nic_gbps, and widen the search."
        raise WorkbenchError(f"Nothing in {catalog.name} connects {counted(need.hosts, 'host')} that way. {cause}")
    return designs, refusals


def _named_gpu(work: Any) -> Gpu | str | None:
    steps = [job for job, _ in weighted(work) if isinstance(job, TrainingStep)] if is_mix(work) else []
    gpus = [step.job.gpu for step in steps if step.job.gpu]
    slowest = min(gpus, key=lambda gpu: gpu.scale_up_gbps, default=None)
    return slowest.name if slowest is not None and slowest in GPUS.values() else slowest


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


def _choice(designs: list[BuildPlan], trials: Shortlist, notices: tuple[Notice, ...]) -> FabricChoice:
    chosen = trials.leader
    catalog = trials.ownership.catalog

    def row(design: BuildPlan) -> dict[str, Any]:
        named = {"design": design.name, "family": design.family, "switch": design.switch, "network": design.network}
        return named | design.figures | {"nic_gbps": design.nic_gbps, "code": design.code}

    def reason(design: BuildPlan) -> str:
        if design in trials.failed:
            return f"The job cannot run. {trials.failed[design]}"
        return f"Even at the most speed that it could have, it would not beat {chosen.name}."

    scores = trials.table()
    ran = CANDIDATES.from_rows(row(design) for design in designs if design in trials.found)
    scores = scores.join(ran.drop(scores.columns[1:]), on="design", maintain_order="left")
    ruled_out = [row(design) | {"reason": reason(design)} for design in designs if design not in trials.found]
    best = scores.filter("chosen").row(0, named=True)
    kinds, fastest = (trials.found[each].kinds for each in (chosen, trials.fastest))
    return FabricChoice(
        **{
            name: best[name]
            for name in ("design", "cost", "total_cost", "goodput", "cost_per_work", "jct_s", "slowdown")
        },
        fabric=trials.fabrics[chosen],
        goodput_range=(best["goodput_low"], best["goodput_high"]),
        max_slowdown=trials.goal.max_slowdown,
        candidates=PriceTable(CANDIDATES.arrange(scores)),
        ruled_out=PriceTable(RULED_OUT.from_rows(ruled_out)),
        workloads=mix_table(kinds["workload"], trials.shares, kinds["jct_s"], fastest["jct_s"]),
        catalog=catalog,
        notices=merged(notices, _search_notices(designs, trials), catalog_notices(catalog), trials.notices),
        _designs=designs,
        _trials=trials,
    )


def _search_notices(designs: list[BuildPlan], trials: Shortlist) -> Iterable[Notice]:
    if trials.failed:
        design, error = next(iter(trials.failed.items()))
        text = f"The job cannot run on {counted(len(trials.failed), 'design')}, such as {design.name}. {error}"
        yield warning("design-cannot-run", text)
    if left_out := len(designs) - len(trials.found) - len(trials.failed):
        text = (
            f"A bound on their speed ruled out {counted(left_out, 'design')} without a simulation. It takes a design "
            "to be no faster than a fuller one of its kind, which is usual but not certain."
        )
        yield assumption("ruled-out", text, f"To simulate all, give shortlist={len(designs)}.")
    if trials.setup["routing"] is None:
        networks = dict.fromkeys(f"{design.switch} as {NETWORKS[design.network].words}" for design in designs)
        text = f"Each design runs under its switches' network: {', '.join(networks)}."
        yield assumption("switch-networks", text, "A switch's network is a key of the catalog.")
