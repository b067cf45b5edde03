"""Flows, compute, and sequences, parallels and loops of workloads."""

from typing import TypeVar

import polars as pl

from workbench.checks import number, whole_number
from workbench.errors import Fault, ValidationError, WorkbenchError, suggest
from workbench.limits import check_limit
from workbench.notices import warning
from workbench.tables import Column, Schema, TableLike, as_polars, row_faults
from workbench.units import parse_size
from workbench.workload.placing import apart
from workbench.workload.types import Compute, Flows, Parallel, Repeat, Sequence, Workload

FLOWS = Schema(
    "wb.flows(table)",
    "a flow",
    Column("source", pl.String, "the sending endpoint: its name, or its position in fabric.endpoints", required=True),
    Column("target", pl.String, "the receiving endpoint, likewise", required=True),
    Column("bytes", pl.Float64, "the payload size, in bytes or as text such as 1GiB", required=True),
    Column("start_s", pl.Float64, "the delay from the start of the step; 0 by default"),
    Column("path", pl.List(pl.String), "node names from source to target, to pin the route"),
    Column("rate_cap_gbps", pl.Float64, "the most that the flow may take on the wire"),
    Column("source_port", pl.Int64, "the transport port in the 5-tuple hash; the row number by default"),
    Column("target_port", pl.Int64, "the other port in the 5-tuple hash"),
)

_SET_ON_STEPS = {
    "priority": "Make a step of each class, with wb.flows(rows).prioritized(n), and put them in wb.parallel.",
    "queue": "Use wb.flows(table).using(queue=n).",
}

Composite = TypeVar("Composite", bound=Workload)


def flows(table: TableLike, *, name: str | None = None) -> Flows:
    """Flows that start together, or at times of their own.

    Args:
        table: A row per flow, with `source`, `target` and `bytes`. The ends are names, or whole numbers for positions
            in `fabric.endpoints`. Optional columns are `start_s`, `path`,
            `rate_cap_gbps`, `source_port` and `target_port`. Others are passed through to `result.flows`, unless they
            look like a misspelling of these.
        name: The step's name in results.

    Returns:
        A step, which ends with its last flow.

    >>> incast = wb.flows({"source": ["host0", "host1"], "target": "host2", "bytes": ["1GB", "2GB"]})
    >>> wb.simulate(wb.clos(4, 4, 0, latency_us=0), incast).flows["fct_s"].round(3).to_list()
    [0.04, 0.06]
    """
    frame = as_polars(table, FLOWS.name)
    if frame.schema.get("bytes") == pl.String:
        sizes = {text: parse_size(text) for text in frame["bytes"].drop_nulls().unique()}
        frame = frame.with_columns(pl.col("bytes").replace_strict(sizes, default=None, return_dtype=pl.Float64))
    frame = accepted_with_ends(FLOWS, frame).with_columns(pl.col("start_s").fill_null(0.0))
    check_limit("flows", frame.height, FLOWS.name)
    faults = misspelt_columns(FLOWS, frame, ("start", "path", "rate"))
    for column in ("bytes", "start_s"):
        bad = ~pl.col(column).is_finite() | (pl.col(column) < 0)
        faults += row_faults(frame, bad, column, "{} is out of range", "Give a finite number of at least 0.")
    bad_cap = pl.col("rate_cap_gbps").is_nan() | (pl.col("rate_cap_gbps") <= 0)
    faults += row_faults(frame, bad_cap, "rate_cap_gbps", "{} would starve the flow", "Give a rate above 0, or null.")
    if faults:
        raise ValidationError(FLOWS.name, faults)
    notices = tuple(
        warning("idle-column", f"The flows' column {column!r} is only a label, and has no effect on them.", hint)
        for column in FLOWS.unknown_columns(frame)
        if (hint := _SET_ON_STEPS.get(column.strip().lower()))
    )
    return Flows(table=frame, name=name, notices=notices)


def accepted_with_ends(schema: Schema, table: TableLike) -> pl.DataFrame:
    """Its `source` and `target` stay positions if both hold whole numbers, and otherwise become names."""
    frame = as_polars(table, schema.name)
    ends = [dtype for name, dtype in frame.schema.items() if name.strip().lower() in ("source", "target")]
    by_position = bool(ends) and all(dtype.is_integer() for dtype in ends)
    return schema.accept(frame).with_columns(pl.col("source", "target").cast(pl.Int64 if by_position else pl.String))


def misspelt_columns(schema: Schema, table: pl.DataFrame, starts: tuple[str, ...]) -> list[Fault]:
    """Unknown columns that start as an optional one does, and would otherwise be passed over."""
    return [
        Fault(f"column {column}", "looks misspelt", f"{suggest(column, schema.dtypes)} If not, rename it.")
        for column in schema.unknown_columns(table)
        if column.lower().startswith(starts)
    ]


def compute(seconds: float, *, name: str | None = None) -> Compute:
    """A wait that uses no network.

    Args:
        seconds: How long it takes.
        name: The step's name in results.

    Returns:
        A step.

    >>> wb.simulate(wb.clos(2), wb.compute(0.25)).jct_s
    0.25
    """
    return Compute(seconds=number(seconds, "A compute time in seconds"), name=name)


def sequence(*parts: Workload, name: str | None = None) -> Sequence:
    """Run the parts in order, each when the one before it has finished.

    Args:
        parts: Any workloads.
        name: Its name, which is the `group` of its steps in results.

    Returns:
        A workload.

    >>> wb.simulate(wb.clos(2), wb.sequence(wb.compute(1), wb.compute(2))).jct_s
    3.0
    """
    return checked_composite(Sequence(members=parts, name=name))


def parallel(*parts: Workload, name: str | None = None) -> Parallel:
    """Start the parts together; they compete for links.

    Args:
        parts: Any workloads. Those with a name get a row in `result.jobs`. Training steps, services and traces that
            name no ranks get GPUs of their own.
        name: Its name, which is the `group` of its steps in results.

    Returns:
        A workload, which ends when all its parts have.

    >>> wb.simulate(wb.clos(2), wb.parallel(wb.compute(1, name="a"), wb.compute(2, name="b"))).jobs.rows()
    [('a', 0.0, 1.0), ('b', 0.0, 2.0)]
    """
    checked_composite(Parallel(members=parts))
    return Parallel(members=apart(parts), name=name)


def repeat(body: Workload, times: int, *, name: str | None = None) -> Repeat:
    """Run `body` again and again. Unless other traffic competes with it, it is solved only once.

    Args:
        body: Any workload.
        times: How often it runs. Each pass starts when the one before it has finished.
        name: Its name, which is the `group` of its steps in results.

    Returns:
        A workload.

    >>> wb.simulate(wb.clos(2), wb.repeat(wb.compute(0.5), 1_000_000)).jct_s
    500000.0
    """
    return checked_composite(Repeat(body=body, times=whole_number(times, "times", least=0), name=name))


def check_workload(workload: object) -> None:
    if not isinstance(workload, Workload):
        raise WorkbenchError(
            f"Expected a workload, not {type(workload).__name__}. "
            "Wrap a table in wb.flows(table), and unpack a list as in wb.sequence(*parts)."
        )


def checked_composite(workload: Composite) -> Composite:
    for part in workload.parts:
        check_workload(part)
    check_limit("nesting", workload.depth, "The workload's nesting")
    check_limit("steps", workload.step_count, "The workload")
    return workload
