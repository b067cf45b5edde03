"""The report of SHARP use."""

import os

import polars as pl

from workbench.fabric.core import Fabric
from workbench.files import PathLike
from workbench.formats.infiniband.sharp import read_sharp_jobs, read_sharp_reservations
from workbench.plots.sharp import plot_sharp_trees
from workbench.plots.studies import plot_comparison
from workbench.reports.inputs import FABRIC, SHARP_JOBS
from workbench.reports.provenance import is_path
from workbench.reports.recipe import Recipe, Slot, marked
from workbench.reports.report import Report
from workbench.reports.study_keys import Size
from workbench.sharp.contention import sharp_contention
from workbench.sharp.jobs import RESERVATIONS, SharpJobs, check_jobs
from workbench.sharp.links import sharp_tree_links
from workbench.simulation.simulate import simulate
from workbench.studies.job import as_fabric
from workbench.tables import TableLike
from workbench.units import TIMES, counted, format_bytes, format_seconds, parse_size
from workbench.wording import listed, percent
from workbench.workload.collectives import all_reduce

_MOST_TREES_TIMED = 12


def report_sharp(
    jobs: SharpJobs | PathLike,
    fabric: Fabric | PathLike | None = None,
    reservations: TableLike | PathLike | None = None,
    *,
    generation: str | None = None,
    size: float | str = "1GiB",
) -> Report:
    """A report of SHARP use: the jobs and their trees, which of them contend, and what each gains over a ring.

    Args:
        jobs, reservations: UFM's saved answers, or what `read_sharp_jobs` and `read_sharp_reservations` return.
        fabric: The cabling. With it, the trees are drawn, checked and timed.
        generation: As for `sharp_contention`.
        size: The buffer of the all-reduce that is timed.
    """
    active = read_sharp_jobs(jobs) if isinstance(jobs, str | os.PathLike) else jobs
    check_jobs(active)
    cabling, size_bytes = None if fabric is None else as_fabric(fabric), parse_size(size)
    contention = sharp_contention(active, cabling, generation=generation)
    active = active.on(cabling) if cabling else active

    report = Report(f"SHARP use on {cabling.name}" if cabling else "SHARP use", "One snapshot of the active jobs.")
    report.add_input(jobs, "SHARP jobs").add_settings(generation=generation).add_assumptions(active.warnings)
    _find_use(report, active, cabling)
    _find_contention(report, active, contention)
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
                f"{_jobs(broken)}. Either a cable is down, or the two snapshots are of different dates."
            )
        report.add_input(fabric, "fabric").add_assumptions(cabling.warnings)
    report.add_table(active.trees.drop("reservation_key", "job_id"), "Trees", rows=20)
    if cabling and broken.height:
        report.add_table(
            broken.drop("reservation_key", "job_id", "link", "cables"), "Tree steps without a cable", rows=10
        )
    if contention.height:
        report.add_section("Contention").add_table(contention.drop("guid"), "Where streaming trees outnumber the limit")
    if cabling:
        _add_gain(report, active, cabling, broken, size_bytes)
    if reservations is not None:
        _add_reservations(report, active, reservations)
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


def _find_contention(report: Report, jobs: SharpJobs, contention: pl.DataFrame) -> None:
    report.add_headline("Jobs that contend", f"{contention['job'].n_unique():,}", "for a streaming tree")
    for (generation,), found in contention.partition_by("generation", as_dict=True).items():
        limit = "switch" if generation == "Quantum" else "port"
        switches = found["switch"].fill_null(found["guid"]).unique(maintain_order=True)
        report.add_finding(
            f"Under {generation}'s limit of one streaming tree for each {limit}, {_jobs(found)} contend at "
            f"{listed(switches)}, and cannot all stream at once."
        )
    if contention.is_empty() and jobs.trees.filter(type="SAT")["job"].n_unique() > 1:
        report.add_finding("No two jobs contend for a streaming tree.")


def _add_gain(report: Report, jobs: SharpJobs, fabric: Fabric, broken: pl.DataFrame, size_bytes: float) -> None:
    """Time an all-reduce on each whole streaming tree, against a ring on the same HCAs."""
    trees = jobs.trees.filter(pl.col("members") > 1, type="SAT").join(
        broken, on=["job", "tree_id"], how="anti", maintain_order="left"
    )
    rows = []
    for job, tree_id in (
        trees.sort("members", descending=True, maintain_order=True).head(_MOST_TREES_TIMED)["job", "tree_id"].rows()
    ):
        tree = jobs.select(job, tree_id)
        ranks = tree.ranks(fabric)
        ring = simulate(fabric, all_reduce(ranks, size_bytes), "spray")
        sharp = simulate(fabric, all_reduce(ranks, size_bytes, "sharp", tree=tree), "spray")
        rows.append({"job": job, "tree_id": tree_id, "ranks": len(ranks), "ring_s": ring.jct_s, "sharp_s": sharp.jct_s})
        report.add_assumptions([*ring.warnings, *sharp.warnings])
    if not rows:
        return
    times = pl.DataFrame(rows).with_columns(speedup=pl.col("ring_s") / pl.col("sharp_s"))
    largest, speedups = times.row(0, named=True), times["speedup"].round(2).to_numpy()
    span = f"{speedups.min():g} to {speedups.max():g}" if speedups.min() < speedups.max() else f"{speedups[0]:g}"
    report.add_finding(
        f"In the model, an all-reduce of {format_bytes(size_bytes)} is {span}{TIMES} as fast on a streaming tree as on "
        f"a ring. On the {largest['ranks']:,} HCAs of job {largest['job']} it takes "
        f"{format_seconds(largest['sharp_s'])}, against {format_seconds(largest['ring_s'])}."
    )
    bars = times.select(step=pl.format("{}, tree {}", "job", "tree_id"), ring="ring_s", SHARP="sharp_s")
    figure = plot_comparison(bars.unpivot(index="step", variable_name="result", value_name="time_s"))
    report.add_section("What SHARP gains")
    report.add_figure(figure.update_layout(title=f"All-reduce of {format_bytes(size_bytes)}"))
    report.add_table(times, "All-reduce times")
    report.add_settings(size=format_bytes(size_bytes), routing="spray", transport="ideal")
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
    if (idle := table.filter(jobs=0)).height:
        report.add_finding(
            f"No job is running in {idle.height:,} of {counted(table.height, 'reservation')}, holding "
            f"{counted(int(idle['ports'].sum()), 'port')}: {listed(idle['app_id'])}."
        )
    report.add_section("Reservations").add_table(table, "Reserved ports and active jobs").add_input(
        source, "reservations"
    )


RECIPE = Recipe(
    "sharp",
    report_sharp,
    (
        Slot("jobs", (SHARP_JOBS,)),
        Slot("fabric", (FABRIC,), needed=False),
        Slot("reservations", (marked("SHARP reservations", r"\Wguids\W\s*:"),), needed=False),
    ),
    "SHARP jobs, with their fabric and reservations if you have them",
    keys={"generation": str, "size": Size},
)
