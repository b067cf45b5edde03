"""From the fields of Slurm's jobs and steps to the tables of a history."""

from collections.abc import Callable
from functools import partial

import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.formats.slurm import values
from workbench.formats.slurm.sacct_text import HEADERS
from workbench.limits import check_limit
from workbench.notices import Notice, assumption, warning
from workbench.scheduler.completion import with_durations
from workbench.scheduler.schemas import RESOURCES, TABLES, Tables

_SIZES = (*RESOURCES, "other_resources")
_UNFINISHED = ("Pending", "Running", "Suspended", "Completing", "Configuring")
_NEVER_UNSET = ("id", "name", "user")


def job_rows(fields: pl.DataFrame, zone: str, source: str, notices: list[Notice]) -> pl.DataFrame:
    """A row for each job, array task and step, from the text of their fields."""
    if (unnamed := fields.filter(pl.col("id") == "")).height:
        raise WorkbenchError(f"{source}, {unnamed['place'][0]}: the job ID is empty. Fill it in, or remove the line.")
    is_total = pl.col("id").str.contains(r"(?i)^(?:(?:grand |sub)?total|sum)$")
    if (totals := fields.filter(is_total)).height:
        notices.append(assumption("totals-row", f"{source}, {totals['place'][0]}: skipped this row of totals."))
    rows = _with_resources(_with_times(_parsed(fields.filter(~is_total), zone, source), zone))
    check_limit("table_rows", int(rows["allocations"].sum()), f"The allocation table of {source}")
    return _with_array_tasks(rows, source, notices)


def _parsed(fields: pl.DataFrame, zone: str, source: str) -> pl.DataFrame:
    """Every field of `HEADERS`, null where it is unset. Each distinct cell is parsed once."""
    parsers: dict[str, Callable[[pl.Series], pl.Series]] = {
        **{field: partial(values.times, zone=zone) for field in HEADERS if field.endswith("_time")},
        **dict.fromkeys(("held", "asked"), values.resources),
        **dict.fromkeys(("vcores", "gpus", "nodes"), values.amounts),
        "elapsed_s": values.durations_s,
        "hosts": values.hosts,
        "state": values.states,
    }
    fields = fields.with_columns(pl.lit("").alias(field) for field in HEADERS if field not in fields.columns)
    rows = fields.with_columns(pl.col(*HEADERS).replace("", None), host_list="hosts")
    for field in (field for field in HEADERS if field not in _NEVER_UNSET):
        cells = rows[field].drop_nulls().unique(maintain_order=True)
        cells = cells.filter(~cells.str.to_lowercase().is_in(values.UNSET))
        try:
            parsed = parsers[field](cells) if field in parsers else cells
        except values.CellError as error:
            cell, problem = error.args
            place = fields.filter(pl.col(field) == cell)["place"][0]
            raise WorkbenchError(
                f"{source}, {place}: {HEADERS[field][0]} {cell!r:.60} {problem}. Export it again."
            ) from None
        places = rows.select(field).join(cells.to_frame().with_row_index(), on=field, how="left", maintain_order="left")
        rows = rows.with_columns(parsed.gather(places["index"]).alias(field))
    return rows.with_columns(host_list=pl.when(pl.col("hosts").is_not_null()).then("host_list"))


def _with_times(rows: pl.DataFrame, zone: str) -> pl.DataFrame:
    state, start, finish = pl.col("state"), pl.col("start_time"), pl.col("end_time")
    # A pending job may show an expected start, and one cancelled in the queue shows its end as its start.
    is_cancelled_unrun = state.eq_missing("Cancelled") & start.eq_missing(finish) & pl.col("hosts").is_null()
    rows = rows.with_columns(
        pl.when(state.ne_missing("Pending") & ~is_cancelled_unrun).then(pl.col("start_time", "hosts")),
        elapsed=(pl.col("elapsed_s") * 1e9).round().cast(pl.Int64).cast(pl.Duration("ns")),
    )
    # When summer time ends, an hour comes twice. Elapsed tells in which of the two a start or an end lies.
    elapsed = pl.col("elapsed")
    doubtful = pl.when(finish - start != elapsed).then(pl.col("start_time", "end_time"))
    local = doubtful.dt.convert_time_zone(zone).dt.replace_time_zone(None)
    rows = rows.with_columns(
        local.dt.replace_time_zone(zone, ambiguous="latest").dt.convert_time_zone("UTC").name.prefix("late_")
    )
    late_start, late_end = pl.col("late_start_time"), pl.col("late_end_time")
    rows = rows.with_columns(
        start_time=pl.when((finish - late_start == elapsed) | (late_end - late_start == elapsed))
        .then(late_start)
        .otherwise(start),
        end_time=pl.when((late_end - start == elapsed) | (late_end - late_start == elapsed))
        .then(late_end)
        .otherwise(finish),
    )
    reached, is_over = start + elapsed, ~state.is_in(_UNFINISHED).fill_null(False)
    rows = rows.with_columns(
        # Elapsed leaves out the time for which a job was suspended.
        end_time=pl.when(is_over).then(pl.coalesce(reached, finish)),
        finish_time=pl.when(is_over).then(pl.coalesce(finish, reached)),
        last_seen=pl.when(~is_over).then(reached),
    )
    # A pending job was still so at the last moment that the export knows of.
    latest = pl.max_horizontal(pl.col("submit_time", "start_time", "end_time", "finish_time", "last_seen").max())
    rows = rows.with_columns(last_seen=pl.when(state == "Pending").then(latest).otherwise("last_seen"))
    return rows.drop("elapsed", "elapsed_s", "late_start_time", "late_end_time")


def _with_resources(rows: pl.DataFrame) -> pl.DataFrame:
    """What a job holds is its AllocTRES, or else what it asked for, or else its plain counts."""
    is_pending, allocations = pl.col("state").eq_missing("Pending"), pl.col("hosts").list.len().cast(pl.Int64)
    held, asked = pl.col("held"), pl.col("asked")

    def counted(name: str) -> pl.Expr:
        return pl.col(name) if name in rows.columns else pl.lit(None)

    def holds(name: str) -> pl.Expr:
        granted = pl.when(held.is_not_null()).then(held.struct[name])
        return pl.coalesce(granted.when(pl.col("start_time").is_not_null()).then(asked.struct[name]), counted(name))

    def wants(name: str) -> pl.Expr:
        return pl.when(asked.is_not_null()).then(asked.struct[name]).otherwise(counted(name))

    return rows.with_columns(
        *(pl.when(~is_pending).then(holds(name)).alias(name) for name in _SIZES),
        *(pl.when(is_pending).then(wants(name)).alias(f"pending_{name}") for name in _SIZES),
        nodes=pl.when(~is_pending).then(pl.coalesce(allocations, holds("nodes").round().cast(pl.Int64))),
        allocations=allocations.fill_null(0),
    ).drop("held", "asked")


def _with_array_tasks(rows: pl.DataFrame, source: str, notices: list[Notice]) -> pl.DataFrame:
    """With `application` and `step` for the ID, and `in_range` for each of a range of array tasks."""
    job_id = pl.col("id")
    ranges = rows.filter(job_id.str.contains("_[", literal=True))
    tasks, count = {}, 0
    for text, copies in ranges["id"].value_counts().iter_rows():
        tasks[text] = values.array_tasks(text)
        count += copies * len(tasks[text] or ())
        check_limit("table_rows", count, f"The allocation table of {source}")
    if cut := [text for text, listed in tasks.items() if listed is None]:
        place = ranges.filter(job_id.is_in(cut))["place"][0]
        text = f"{source}, {place}: this list of array tasks is cut short, so it counts as one job."
        notices.append(warning("cut-array", text, "Export with SLURM_BITSTR_LEN=0."))
    if tasks:
        listed = pl.DataFrame(
            [list(tasks), list(tasks.values())], {"id": pl.String, "task": pl.List(pl.String)}, orient="col"
        )
        rows = rows.join(listed.explode("task", empty_as_null=True), on="id", how="left", maintain_order="left_right")
    task = pl.col("task") if tasks else pl.lit(None, pl.String)
    has_range, parts = job_id.str.contains("[", literal=True), job_id.str.splitn(".", 2).struct
    return rows.with_columns(
        application=pl.when(has_range).then(pl.coalesce(task, job_id)).otherwise(parts[0]),
        step=pl.when(~has_range).then(parts[1].replace("", None)),
        in_range=task.is_not_null(),
    ).drop("id", "place", "task", strict=False)


def job_tables(rows: pl.DataFrame, notices: list[Notice]) -> Tables:
    jobs, steps = rows.filter(pl.col("step").is_null()), rows.drop_nulls("step")
    if (orphans := steps.join(jobs, on="application", how="anti")["application"].unique().sort()).len():
        if jobs.is_empty() and (steps["step"] == "0").all():
            text = "Every job ID ends in .0, which names a step."
            notices.append(warning("ids-as-steps", text, "If a spreadsheet added that, take it off."))
        text = f"Some steps have no line for their job, so they are only in job_steps: {some(orphans)}."
        notices.append(warning("orphan-steps", text))
    jobs, notes = with_durations(jobs.with_columns(queue="partition"))
    notices += notes

    placed = jobs.filter(pl.col("allocations") > 0)
    if (placed["allocations"] > 1).any():
        text = "sacct gives each job's total, so its resources were split evenly over its nodes."
        notices.append(assumption("even-split", text))
    shared = [name for name in TABLES["allocations"].dtypes if name in placed.columns]
    allocations = (
        placed.select(*shared, "allocations", node="hosts")
        .explode("node", empty_as_null=False)
        .with_columns(
            pl.col(RESOURCES) / pl.col("allocations"),
            allocation=pl.format("{}@{}", "application", "node"),
            placeholder=False,
            other_resources=None,
        )
    )
    entered = {"submit_time": pl.lit("Pending"), "start_time": pl.lit("Running"), "end_time": pl.col("state")}
    changes = pl.concat(
        jobs.select("application", "submit_time", time=time, state=state) for time, state in entered.items()
    )
    waiting = jobs.filter(state="Pending").with_columns(
        message="reason", **{name: f"pending_{name}" for name in _SIZES}
    )
    tables = {
        "applications": jobs.sort("submit_time", maintain_order=True),
        "allocations": allocations,
        "state_changes": changes.drop_nulls("time").sort("time", maintain_order=True),
        "requests": waiting,
        "job_steps": steps,
    }
    return {name: TABLES[name].arrange(table).select(list(TABLES[name].dtypes)) for name, table in tables.items()}
