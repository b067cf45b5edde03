"""The report of SHARP use."""

import os

import polars as pl

from workbench.fabric.core import Fabric
from workbench.fabric.guids import INFINIBAND_NODES
from workbench.files import PathLike, is_path
from workbench.formats.format import FABRIC, SHARP_JOBS, SHARP_RESERVATIONS
from workbench.formats.infiniband.sharp import read_sharp_jobs, read_sharp_reservations
from workbench.plots.sharp import plot_sharp_trees
from workbench.plots.studies import plot_comparison
from workbench.reports.common import explain_routings
from workbench.reports.page.report import Report
from workbench.reports.recipe import Recipe, Slot
from workbench.reports.routings import modes_used, resolved_name
from workbench.reports.study_keys import Size
from workbench.routing.modes import Routing
from workbench.sharp.contention import GENERATIONS, sharp_contention
from workbench.sharp.jobs import RESERVATIONS, SharpJobs, check_jobs
from workbench.sharp.links import sharp_tree_links
from workbench.simulation.evaluate import SEEDS, evaluate
from workbench.simulation.job import Job, as_job
from workbench.studies.read_job import as_fabric
from workbench.tables import TableLike
from workbench.transport import Transport
from workbench.units import TIMES, format_bytes, parse_size
from workbench.wording import counted, duration, listed, percent, routing_words
from workbench.workload.collectives import all_reduce
from workbench.workload.compose import compute

_MOST_TREES_TIMED = 12


def report_sharp(
    jobs: SharpJobs | PathLike,
    fabric: Job | Fabric | PathLike | None = None,
    reservations: TableLike | PathLike | None = None,
    *,
    generation: str | None = None,
    size: float | str = "1GiB",
    routing: Routing | None = None,
    transport: Transport | str | None = None,
    seed: int | None = None,
    network: str | None = None,
) -> Report:
    """A report of SHARP use: the jobs and their trees, which of them contend, and what each gains over a ring.

    Args:
        jobs, reservations: UFM's saved answers, or what `read_sharp_jobs` and `read_sharp_reservations` return.
        fabric: The cabling, or a `wb.Job` on it. With it, the trees are drawn, checked and timed.
        generation: As for `sharp_contention`.
        size: The buffer of the all-reduce that is timed.
        routing, transport, seed: As for `simulate`.
        network: As for `read_fabric`.

    Returns:
        A `Report`, whose first finding says which jobs contend, or that none does.

    >>> wb.report_sharp("data/infiniband/sharp-jobs.json", generation="Quantum").headlines["Jobs that contend"][0]
    '2'
    """
    active = read_sharp_jobs(jobs) if isinstance(jobs, str | os.PathLike) else jobs
    check_jobs(active)
    cabling, size_bytes = None if fabric is None else as_fabric(fabric, network=network), parse_size(size)
    contention = sharp_contention(active, cabling, generation=generation)
    active = active.on(cabling) if cabling else active

    report = Report(f"SHARP use on {cabling.name}" if cabling else "SHARP use", "One snapshot of the active jobs.")
    report.add_input(jobs, "SHARP jobs").add_settings(generation=generation).add_assumptions(active.notices)
    _find_contention(report, active, contention, known=generation is not None or _states_generations(cabling))
    _find_use(report, active, cabling)
    report.add_section("Jobs and trees")
    if cabling:
        steps = sharp_tree_links(cabling, active)
        broken = steps.filter(pl.col("link").is_null())
        if broken.height < steps.height:
            report.add_figure(
                plot_sharp_trees(cabling, active), "Each colour is one job. The marked switches are roots."
            )
        if broken.height:
            report.add_finding(
                f"The cabling has no live cable for {broken.height:,} of the trees' {steps.height:,} steps, in "
                f"{_jobs(broken)}. Either a cable is down, or the two snapshots are of different dates.",
                lead=contention.is_empty(),
            )
        report.add_input(fabric, "fabric").add_assumptions(cabling.notices)
    trees = active.trees.drop("reservation_key", "job_id").sort("members", descending=True, maintain_order=True)
    trees = trees.with_columns(use=pl.col("type").replace({"SAT": "streaming", "LLT": "small messages"}))
    columns = {"job": "job", "tree_id": "tree", "use": "for", "members": "HCAs", "aggregation_nodes": "switches"}
    report.add_table(trees, "Trees", rows=20, columns=columns | {"levels": "levels"})
    if cabling and broken.height:
        steps = broken.drop("reservation_key", "job_id", "link", "cables")
        report.add_table(steps, "Tree steps without a cable", rows=10)
    if contention.height:
        worst = contention.drop("guid").sort(pl.col("limit") / pl.col("trees"), maintain_order=True)
        columns = {"switch": "switch", "peer": "port to", "job": "job", "rivals": "rivals", "trees": "streaming trees"}
        columns |= {"limit": "limit", "generation": "limit of"}
        report.add_section("Contention").add_table(worst, "Where streaming trees outnumber the limit", columns=columns)
    if cabling:
        source = fabric.replace(fabric=cabling) if isinstance(fabric, Job) else cabling
        job = as_job(source, compute(0), routing, transport, seed)
        _add_gain(report, active, job, broken, size_bytes)
    if reservations is not None:
        _add_reservations(report, active, reservations)
    if report.lead is None:
        report.add_finding(report.findings[0], lead=True)
    if active.jobs.height:
        report.add_term(
            "Streaming tree",
            "Switches that add up large messages as they pass, so that each host sends its data once. A job's other "
            "trees take only small messages.",
        )
    return report


def _jobs(table: pl.DataFrame) -> str:
    names = table["job"].unique(maintain_order=True)
    return f"job{'s' * (len(names) > 1)} {listed(names)}"


def _find_use(report: Report, jobs: SharpJobs, fabric: Fabric | None) -> None:
    hcas, switches = (table["guid"].n_unique() for table in (jobs.members, jobs.aggregation_nodes))
    streaming = jobs.trees.filter(type="SAT")
    report.add_headline(
        "Jobs", f"{jobs.jobs.height:,}", f"in {counted(jobs.jobs['reservation_key'].n_unique(), 'reservation')}"
    )
    report.add_headline("Trees", f"{jobs.trees.height:,}", f"{streaming.height:,} streaming")
    covered = ""
    if fabric and fabric.endpoints:
        covered = (
            f"{percent(jobs.members['node'].drop_nulls().n_unique() / len(fabric.endpoints))} of the fabric's endpoints"
        )
    report.add_headline("HCAs in a tree", f"{hcas:,}", covered)
    if jobs.jobs.is_empty():
        report.add_finding("No job is using SHARP.")
        return
    report.add_finding(
        f"SHARP serves {counted(jobs.jobs.height, 'job')} with {counted(jobs.trees.height, 'tree')}, over "
        f"{counted(switches, 'switch')} and {counted(hcas, 'HCA')}{f', which is {covered}' * bool(covered)}."
    )
    if (without := jobs.jobs.join(streaming, on="job", how="anti", maintain_order="left")).height:
        report.add_finding(f"With no streaming tree, {_jobs(without)} can reduce only small messages in the network.")


def _states_generations(fabric: Fabric | None) -> bool:
    if fabric is None:
        return False
    switches = INFINIBAND_NODES.arrange(fabric.nodes).filter(pl.col("host").is_null())
    return bool(switches["generation"].is_in(GENERATIONS).fill_null(False).all())


def _find_contention(report: Report, jobs: SharpJobs, contention: pl.DataFrame, *, known: bool) -> None:
    generations = contention.partition_by("generation", as_dict=True)
    # The first finding names the jobs that the tile counts.
    if generations and not known:
        (generation,), first = next(iter(generations.items()))
        report.add_headline("Jobs that contend", f"{first['job'].n_unique():,}", f"if the switches are {generation}")
    else:
        report.add_headline("Jobs that contend", f"{contention['job'].n_unique():,}", "for a streaming tree")
    if known and len(generations) > 1:
        report.add_finding(f"On switches of two generations, {_jobs(contention)} contend for streaming trees.")
    for (generation,), found in generations.items():
        limit = "at a time" if generation == "Quantum" else "on each port"
        places = found.group_by(place=pl.coalesce("switch", "guid"), maintain_order=True).agg(pl.max("trees"))
        switches = places.sort("trees", descending=True, maintain_order=True)["place"]
        contend = (
            _jobs(found).replace("job", "Job", 1) if known else f"If the switches are {generation}, {_jobs(found)}"
        )
        report.add_finding(
            f"{contend} cannot stream at the same time: they meet at {listed(switches)}, and a {generation} switch "
            f"runs one streaming tree {limit}."
        )
    if contention.is_empty() and jobs.trees.filter(type="SAT")["job"].n_unique() > 1:
        report.add_finding("No two jobs contend for a streaming tree.")


def _add_gain(report: Report, jobs: SharpJobs, job: Job, broken: pl.DataFrame, size_bytes: float) -> None:
    """Time an all-reduce on each whole streaming tree, against a ring on the same HCAs."""
    trees = jobs.trees.filter(pl.col("members") > 1, type="SAT").join(
        broken, on=["job", "tree_id"], how="anti", maintain_order="left"
    )
    timed = trees.sort("members", descending=True, maintain_order=True).head(_MOST_TREES_TIMED)
    rows = []
    for name, tree_id in timed["job", "tree_id"].rows():
        tree = jobs.select(name, tree_id)
        ranks = tree.ranks(job.fabric)
        ways = all_reduce(ranks, size_bytes, "ring"), all_reduce(ranks, size_bytes, "sharp", tree=tree)
        ring, sharp = evaluate([job.replace(workload=way) for way in ways], seeds=SEEDS)
        least_s, most_s = ring.range_s
        row = {"job": name, "tree_id": tree_id, "ranks": len(ranks), "ring_s": ring.jct_s, "sharp_s": sharp.jct_s}
        rows.append(row | {"speedup": ring.jct_s / sharp.jct_s, "least_ring_s": least_s, "most_ring_s": most_s})
        report.add_assumptions([*ring.notices, *sharp.notices])
    if not rows:
        return
    times, largest, routing = pl.DataFrame(rows), rows[0], resolved_name(job.fabric, job.routing)
    speedups = times["speedup"].round(2).to_numpy()
    span = f"{speedups.min():g} to {speedups.max():g}" if speedups.min() < speedups.max() else f"{speedups[0]:g}"
    ends = [duration(largest[f"{end}_ring_s"]) for end in ("least", "most")]
    luck = f" (mean of {SEEDS} hash seeds, which range from {ends[0]} to {ends[1]})" if ends[0] != ends[1] else ""
    report.add_headline("Gain over a ring", f"{span}{TIMES}", f"in the model, with {routing_words(routing)}")
    report.add_finding(
        f"In the model, an all-reduce of {format_bytes(size_bytes)} is {span}{TIMES} as fast on a streaming tree as on "
        f"a ring with {routing_words(routing)}. On the {largest['ranks']:,} HCAs of job {largest['job']} it takes "
        f"{duration(largest['sharp_s'])}, against {duration(largest['ring_s'])}{luck}."
    )
    explain_routings(report, modes_used(job.fabric, job.routing))
    bars = times.select(step=pl.format("{}, tree {}", "job", "tree_id"), ring="ring_s", SHARP="sharp_s")
    bars = bars.unpivot(index="step", variable_name="result", value_name="time_s")
    report.add_section("What SHARP gains")
    report.add_figure(plot_comparison(bars, title=f"All-reduce of {format_bytes(size_bytes)}"))
    headers = ("job", "tree", "HCAs", "on a ring", "with SHARP", "speed-up")
    report.add_table(times, "All-reduce times", columns=dict(zip(times.columns, headers, strict=False)))
    report.add_settings(size=format_bytes(size_bytes), routing=routing, transport=job.transport_name)
    report.add_assumptions("Each tree is timed alone on the fabric, so contention is not in these times.")
    if trees.height > times.height:
        report.add_assumptions(f"Only the {times.height} largest of {trees.height:,} streaming trees are timed.")


def _add_reservations(report: Report, jobs: SharpJobs, source: TableLike | PathLike) -> None:
    ports = read_sharp_reservations(source) if is_path(source) else RESERVATIONS.accept(source)
    running = jobs.jobs.group_by(app_id="reservation_key").agg(jobs=pl.len())
    table = ports.group_by("app_id", "pkey", maintain_order=True).agg(ports=pl.count("guid"))
    table = table.join(running, on="app_id", how="left", maintain_order="left").with_columns(
        pl.col("jobs").fill_null(0)
    )
    table = table.sort("jobs", "ports", descending=[False, True], maintain_order=True)
    if (idle := table.filter(jobs=0)).height:
        report.add_finding(
            f"No job is running in {idle.height:,} of {counted(table.height, 'reservation')}, holding "
            f"{counted(int(idle['ports'].sum()), 'port')}: {listed(idle['app_id'])}."
        )
    columns = {"app_id": "reservation, idle first", "pkey": "partition key", "ports": "ports", "jobs": "active jobs"}
    report.add_section("Reservations").add_table(table, "Reserved ports and active jobs", columns=columns)
    report.add_input(source, "reservations")


RECIPE = Recipe(
    "sharp",
    report_sharp,
    (
        Slot("jobs", (SHARP_JOBS,)),
        Slot("fabric", (FABRIC,), needed=False),
        Slot("reservations", (SHARP_RESERVATIONS,), needed=False),
    ),
    "SHARP jobs, with their fabric and reservations if you have them",
    keys={"generation": str, "size": Size},
)
