"""`wb.schedule`: a history's jobs on a fabric's hosts. No traffic is simulated."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from workbench.checks import whole_number
from workbench.display import progress_bar
from workbench.engine.local.compiling import saying_so
from workbench.errors import WorkbenchError, choose, some
from workbench.fabric.core import Fabric, check_fabric
from workbench.files import PathLike
from workbench.formats.job_table import as_submissions
from workbench.limits import check_limit
from workbench.notices import Notice, assumption, warning
from workbench.routing.hops import expand as ranges
from workbench.scheduler.applications import known_end
from workbench.scheduler.completion import with_durations
from workbench.scheduler.history import SchedulerHistory, seconds_between
from workbench.scheduler.schemas import RUN
from workbench.studies.cluster import backfill, host_choice
from workbench.studies.cluster.host_choice import PLACEMENTS
from workbench.studies.cluster.host_tree import HostTree, host_tree
from workbench.studies.cluster.polls import polled_tables
from workbench.studies.cluster.stream import JobStream
from workbench.tables import UTC_TIME, TableLike
from workbench.wording import counted

Jobs = SchedulerHistory | TableLike | PathLike

JOBS_PER_SLICE = 2000
_KEPT = ("application", "partition", "queue", "user", "groups", "name", "eligible_time")
_RULES = {
    "tree": "Slurm's tree rule, which never waits for a better place",
    "block": "Slurm's block rule, which waits for a block that holds the job",
    "consecutive": "Slurm's rule without a topology, which takes runs of consecutive hosts",
    "random": "chance",
}


def schedule(
    jobs: Jobs,
    fabric: Fabric,
    placement: str = "tree",
    *,
    block_hosts: int | Iterable[int] | None = None,
    seed: int = 0,
    progress: bool = True,
) -> SchedulerHistory:
    """Queue jobs for a fabric's hosts and place them as Slurm would: first come, first served, with backfill.

    A job gets whole hosts, unless it asks for fewer GPUs than one has. One that cannot run is kept as `Rejected`,
    and a warning names it.

    Args:
        jobs: A `wb.job_stream`, a real history, or a table with `submit_s` (or `submit_time`), `gpus` (or `hosts`)
            and `duration_s`. A path may hold either of the last two.
        fabric: The cluster.
        placement: `"tree"` takes the leaves that fit best. `"block"` waits until an aligned block of leaves holds the
            job. `"consecutive"` is Slurm without a topology. `"random"` takes any hosts.
        block_hosts: For `"block"`, Slurm's `BlockSizes`. By default a rack, or a scale-up domain of several hosts,
            and all its doublings.
        seed: Seeds `"random"`.
        progress: Whether a run that lasts shows a progress bar.

    Returns:
        A history, for `wb.replay` and every scheduler table, plot and report.

    >>> jobs = {"submit_s": [0, 10, 20], "hosts": [6, 4, 2], "duration_s": [100, 50, 60]}
    >>> wb.schedule(jobs, wb.fat_tree(8)).applications["wait_s"].to_list()
    [0.0, 90.0, 0.0]
    """
    check_fabric(fabric, "the second argument")
    tree = host_tree(fabric)
    history = placed(as_submissions(jobs), tree, placement, block_hosts, seed, progress)
    return replace(history, **polled_tables(history, tree))  # type: ignore[arg-type]


def placed(
    source: SchedulerHistory,
    tree: HostTree,
    placement: str,
    block_hosts: int | Iterable[int] | None = None,
    seed: int = 0,
    progress: bool = False,
) -> SchedulerHistory:
    """With only its applications and allocations."""
    placement = choose(placement, PLACEMENTS, "placement")
    if block_hosts is not None and placement != "block":
        raise WorkbenchError(f"block_hosts has no meaning for placement={placement!r}. Give placement='block'.")
    hosts = np.sort(tree.in_order) if placement in ("consecutive", "random") else tree.in_order
    every = _asked_for(source, len(hosts), tree.usual_width)
    jobs = every.filter(pl.col("message").is_null())
    rejected = list(_rejections(every))
    if jobs.is_empty():
        raise WorkbenchError(f"No job of {source.name} can run. {' '.join(rejected) or 'It has no applications.'}")
    check_limit("table_rows", int(jobs["nodes"].sum()), "The table of allocations")
    group, spans = _groups(tree, hosts, placement, block_hosts)
    floor = host_choice.new_floor(PLACEMENTS.index(placement), group, tree.pod[hosts])
    pool_hosts = floor.group_free.copy() if placement == "block" else np.array([len(hosts)])
    rng = np.random.default_rng(whole_number(seed, "seed", least=0))
    start_us, job, host = _run(_asked(jobs, pool_hosts, spans, tree), floor, pool_hosts, tree, rng, progress)

    start = pl.Series(start_us * 1000).cast(UTC_TIME)
    end = pl.col("start_time") + pl.duration(microseconds="run_us", time_unit="ns")
    jobs = jobs.with_columns(start_time=start, state=pl.lit("Completed"), allocations="nodes")
    jobs = jobs.with_columns(end_time=end, finish_time=end)
    order = np.lexsort((hosts[host], job))
    before = pl.Series(ranges(np.zeros(jobs.height, np.int64), jobs["nodes"].to_numpy())[1]) * tree.usual_width
    allocations = jobs.select(*RUN, "partition", "queue", "user", "start_time", "end_time", "gpus")[job].with_columns(
        node=pl.Series(tree.names)[hosts[host][order]],
        gpus=(pl.col("gpus") - before).clip(upper_bound=tree.usual_width),
        placeholder=False,
    )
    unplaced = every.drop_nulls("message").with_columns(state=pl.lit("Rejected"), allocations=0, nodes=None)
    applications = pl.concat([jobs, unplaced], how="diagonal_relaxed").sort("row").drop("row", "run_us", "ready")
    tables = {
        "applications": with_durations(applications)[0],
        "allocations": allocations.with_columns(allocation=pl.format("{}@{}", "application", "node")),
    }
    notices = [*source.notices, *rejected, *_notices(tree, placement)]
    return SchedulerHistory.from_tables(tables, f"{source.name}, {placement} placement", notices)


def _asked_for(source: SchedulerHistory, hosts: int, width: int) -> pl.DataFrame:
    """Each job's `gpus`, `nodes` and `run_us`, in order of priority. One that cannot run has a `message`."""
    held = source.allocations.group_by(RUN).agg(first_held=pl.min("start_time"))
    jobs = source.applications.join(held, on=RUN, how="left", nulls_equal=True, maintain_order="left")
    start = pl.coalesce("start_time", "first_held")
    counts_gpus = not isinstance(source, JobStream) and (jobs["gpus"] > 0).any()
    gpus = pl.coalesce("gpus", pl.when(pl.col("allocations") == 0).then(pl.col("nodes") * width))
    jobs = jobs.select(
        *_KEPT,
        submit_time=pl.coalesce("submit_time", start),
        run_us=(pl.coalesce("run_s", seconds_between(start, known_end(source))) * 1e6).round().cast(pl.Int64),
        gpus=(gpus if counts_gpus else pl.col("nodes") * width).cast(pl.Float64),
    ).with_columns(
        pl.col("partition", "queue").fill_null("default"),
        nodes=(pl.col("gpus") / width).ceil().cast(pl.Int64),
        ready=pl.max_horizontal("submit_time", "eligible_time").dt.epoch("us"),
    )
    message = (
        pl.when((pl.col("run_us") < 0).fill_null(True) | pl.col("ready").is_null())
        .then(pl.lit("no known duration, as for a job that never started"))
        .when((pl.col("gpus") <= 0).fill_null(True))
        .then(pl.lit("no GPUs"))
        .when(pl.col("nodes") > hosts)
        .then(pl.lit(f"larger than the cluster of {counted(hosts, 'host')} with {counted(width, 'GPU')} each"))
    )
    return jobs.with_columns(message=message).with_row_index("row").sort("ready", "row")


def _rejections(jobs: pl.DataFrame) -> Iterator[Notice]:
    for (message,), same in jobs.drop_nulls("message").group_by("message", maintain_order=True):
        yield warning(
            "rejected-jobs",
            f"{counted(same.height, 'job')} of {jobs.height:,} could not be scheduled ({message}): "
            f"{some(same['application'])}.",
            "They are in .applications, with the state Rejected.",
        )


def _notices(tree: HostTree, placement: str) -> Iterator[Notice]:
    yield assumption(
        "scheduling",
        f"Jobs start in order of submission, with conservative backfill, and are placed by {_RULES[placement]}. The "
        "scheduler knows each job's true duration, and has no priorities, quotas or preemption.",
    )
    names = pl.Series(tree.names)
    if len(unreachable := names.filter(tree.is_cut_off)):
        text = f"No job is placed on {counted(len(unreachable), 'cut-off host')}: {some(unreachable)}."
        yield warning("cut-off-hosts", text, "wb.lint_fabric lists the faults.")
    if len(others := names.filter((tree.width != tree.usual_width) & ~tree.is_cut_off)):
        text = f"Only hosts with {counted(tree.usual_width, 'endpoint')} get jobs, which leaves out {some(others)}."
        yield warning("unused-hosts", text, "If they are GPU hosts like the others, mend the fabric's cabling.")


def _groups(
    tree: HostTree, hosts: np.ndarray, placement: str, block_hosts: int | Iterable[int] | None
) -> tuple[np.ndarray, list[int]]:
    """Each host's leaf or base block, and how many base blocks there are in a block of each size."""
    if placement != "block":
        return tree.rack[hosts], [1]
    if block_hosts is None:
        group = tree.domain if np.bincount(tree.domain).max() > 1 else tree.rack
        return group[hosts], [2**level for level in range(len(np.unique(group[hosts])).bit_length())]
    listed = block_hosts if isinstance(block_hosts, Iterable) else [block_hosts]
    sizes = sorted({whole_number(size, "Each of block_hosts") for size in listed})
    if not sizes or any(size % sizes[0] or (size // sizes[0]).bit_count() != 1 for size in sizes):
        raise WorkbenchError(f"Each of block_hosts must be the smallest times a power of two, not {block_hosts!r}.")
    return np.arange(len(hosts)) // sizes[0], [size // sizes[0] for size in sizes]


def _asked(jobs: pl.DataFrame, pool_hosts: np.ndarray, spans: list[int], tree: HostTree) -> backfill.Asked:
    sizes, of_job = np.unique(jobs["nodes"].to_numpy(), return_inverse=True)
    gpus = np.ceil(jobs["gpus"].to_numpy())
    columns = (
        jobs["ready"].to_numpy(),
        np.maximum(jobs["run_us"].to_numpy(), 1),
        sizes[of_job],
        gpus * (gpus < tree.usual_width),
        np.array([_block_shape(size, pool_hosts, spans) for size in sizes])[of_job],
    )
    asked = backfill.Asked(*(np.array(column, np.int64) for column in columns))
    if asked.submit.min() < 0 or asked.submit.max() + asked.duration.max(initial=0) > 2**62 / 1000:
        raise WorkbenchError(
            "The jobs' times lie before 1970 or after 2100. Check them, and give durations in seconds."
        )
    return asked


def _block_shape(hosts: int, pool_hosts: np.ndarray, spans: list[int]) -> tuple[int, int, int]:
    """The smallest block that holds a job, the next size down, and the fewest of those that do in an empty cluster."""
    part = 1
    for span in [*spans, spans[-1] * len(pool_hosts)]:
        parts = np.add.reduceat(pool_hosts, np.arange(0, len(pool_hosts), part))
        blocks = np.split(parts, np.arange(span // part, len(parts), span // part))
        fewest = [np.searchsorted(np.sort(each)[::-1].cumsum(), hosts) + 1 for each in blocks if each.sum() >= hosts]
        if fewest:
            break
        part = span
    return span, part, int(min(fewest))


def _run(
    asked: backfill.Asked,
    floor: host_choice.HostFloor,
    pool_hosts: np.ndarray,
    tree: HostTree,
    rng: np.random.Generator,
    progress: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each job's start, and the job and the floor's host of each allocation."""
    jobs, plan = len(asked.submit), backfill.new_plan(asked, pool_hosts, tree.usual_width)
    with progress_bar(jobs, "Scheduling", "job", show=progress) as bar, saying_so(backfill.plan_jobs, "the scheduler"):
        for first in range(0, jobs, JOBS_PER_SLICE):
            backfill.plan_jobs(plan, asked, first, end := min(jobs, first + JOBS_PER_SLICE))
            bar.update(end - first)
        count = plan.counts[backfill.CLAIMS]
        first_host = np.append(0, plan.entries[:, 1].cumsum())[plan.first_entry[: count + 1]]
        chosen = np.zeros(first_host[-1], np.int64)
        claims = host_choice.Claims(plan.first_entry, plan.entries, first_host, chosen, rng.random(len(chosen)))
        times = np.append(plan.claim_end[:count], plan.claim_start[:count])
        events = np.append(~np.arange(count), np.arange(count))[np.argsort(times, kind="stable")]
        for first in range(0, len(events), JOBS_PER_SLICE):
            host_choice.place_claims(floor, claims, events[first : first + JOBS_PER_SLICE])
            bar.update(0)
    job, row = ranges(first_host[plan.claim], asked.hosts)
    return plan.start, job, chosen[row]
