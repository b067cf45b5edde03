"""Slurm's notations for resources, times, durations and hosts, a column at a time.

Each parser takes a column of distinct cells and gives their values. One that it cannot read raises `CellError`.
"""

import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import polars as pl

from workbench.fabric.host_lists import expand_hosts
from workbench.limits import check_limit
from workbench.tables import UTC_TIME

UNSET = ("unknown", "none", "none assigned", "n/a", "(null)", "invalid")
_CELL = pl.col("cell")
_LARGEST = 2**62
_UNITS = {unit: 1024.0**power for power, unit in enumerate(("", "K", "M", "G", "T", "P"))}
_MIG_SLICE = r"[0-9]g\.[0-9]+gb"
_YEARS = (1970, 2199)


class CellError(ValueError):
    """Its arguments are a cell, and what is wrong with it."""


def _refuse(cells: pl.Series, is_bad: pl.Series, problem: str) -> None:
    if is_bad.any():
        raise CellError(cells.filter(is_bad)[0], problem)


def _evaluated(cells: pl.Series, value: pl.Expr) -> pl.Series:
    return cells.to_frame("cell").lazy().select(value).collect().to_series()


def _amount(text: pl.Expr, bare_unit: pl.Expr) -> pl.Expr:
    """A number with an optional binary K, M, G, T or P; null for anything else."""
    number = text.str.extract(r"(?i)^([0-9]{1,18}(?:\.[0-9]*)?)[KMGTP]?$").cast(pl.Float64)
    unit = pl.coalesce(text.str.extract(r"([A-Za-z])$").str.to_uppercase(), bare_unit)
    amount = number * unit.replace_strict(_UNITS, default=None, return_dtype=pl.Float64)
    return pl.when(amount <= _LARGEST).then(amount)


def amounts(cells: pl.Series) -> pl.Series:
    parsed = _evaluated(cells, _amount(_CELL, pl.lit("")))
    _refuse(cells, parsed.is_null(), "is not an amount such as 4 or 1.5G")
    return parsed


def states(cells: pl.Series) -> pl.Series:
    """`CANCELLED by 7` is Cancelled, and `NODE_FAIL` is NodeFail."""
    words = cells.str.extract(r"^(\S*)").str.strip_chars_end("+").str.replace_all("_", " ")
    return words.str.to_titlecase().str.replace_all(" ", "")


def resources(cells: pl.Series) -> pl.Series:
    """Structs of the resource columns, and `nodes`, from lists such as `cpu=8,gres/gpu=2,mem=64G,node=1`.

    `gpus` counts whole GPUs, and is null if the list names none. MIG slices are among the other resources.
    """
    name, amount = pl.col("name"), pl.col("amount")
    pairs = cells.to_frame("cell").with_row_index().with_columns(pair=_CELL.str.split(","))
    pairs = pairs.explode("pair", empty_as_null=False)
    parts = pl.col("pair").str.to_lowercase().str.extract_groups(r'^\s*(?<name>[^="\\\pC]+)=(?<amount>\S+)\s*$')
    bare_unit = pl.when(name == "mem").then(pl.lit("M")).otherwise(pl.lit(""))
    distinct = pairs.select("pair").unique().with_columns(parts.struct.unnest())
    distinct = distinct.with_columns(amount=_amount(amount, bare_unit)).with_columns(
        is_typed=name.str.starts_with("gres/gpu:"),  # Such a count repeats part of the plain one.
        is_slice=name.str.starts_with("gres/gpu:") & name.str.contains(_MIG_SLICE),
        entry=pl.when(~name.is_in(["mem", "cpu", "gres/gpu", "node"])).then(pl.format('"{}": {}', name, amount)),
    )
    pairs = pairs.join(distinct, on="pair", maintain_order="left")
    _refuse(pairs["cell"], pairs["amount"].is_null(), "is not a TRES list such as cpu=8,mem=64G")

    def of(wanted: str) -> pl.Expr:
        return pl.when(name == wanted).then(amount).max()

    lists = pairs.group_by("index").agg(
        memory_bytes=of("mem").round().cast(pl.Int64),
        vcores=of("cpu"),
        gpus=of("gres/gpu"),
        nodes=of("node").round(),
        has_types=pl.col("is_typed").any(),
        typed=(amount * pl.col("is_typed")).sum(),
        slices=(amount * pl.col("is_slice")).sum(),
        entries="entry",
    )
    others = pl.col("entries").list.drop_nulls().list.sort().list.join(", ")
    gpus = (pl.coalesce("gpus", pl.when("has_types").then("typed")) - pl.col("slices")).clip(0)
    as_json = pl.when(others != "").then(pl.concat_str(pl.lit("{"), others, pl.lit("}")))
    return lists.sort("index").select("memory_bytes", "vcores", "nodes", gpus=gpus, other_resources=as_json).to_struct()


def times(cells: pl.Series, zone: str) -> pl.Series:
    """Year-first times, in `zone` unless they name their own, or seconds since the epoch."""
    local = _CELL.str.to_datetime("%Y-%m-%dT%H:%M:%S", time_unit="us", strict=False, cache=False)
    parsed = _evaluated(cells, local.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null"))
    parsed = parsed.dt.convert_time_zone("UTC")
    # sacct itself prints only the spelling above, unless SLURM_TIME_FORMAT is set.
    others = parsed.is_null().arg_true()
    parsed = parsed.scatter(others, pl.Series([_time(cell, zone) for cell in cells.gather(others)], dtype=parsed.dtype))
    _refuse(cells, ~parsed.dt.year().is_between(*_YEARS), "is outside the years 1970 to 2199")
    return parsed.cast(UTC_TIME)


def _time(cell: str, zone: str) -> datetime:
    if re.fullmatch(r"[0-9]{9,10}", cell):
        return datetime.fromtimestamp(int(cell), UTC)
    try:
        time = datetime.fromisoformat(cell.upper().replace("/", "-").replace(" UTC", "Z"))
        return (time if time.tzinfo else time.replace(tzinfo=ZoneInfo(zone))).astimezone(UTC)
    except (ValueError, OverflowError):
        raise CellError(cell, "is not a year-first time such as 2025-03-04T14:30:00") from None


def durations_s(cells: pl.Series) -> pl.Series:
    """Seconds from `[days-][hours:]minutes:seconds`, or from plain seconds."""
    pattern = r"^(?:([0-9]{1,4})-)?(?:(?:([0-9]{1,4}):)?([0-9]{1,4}):)?([0-9]{1,8}(?:\.[0-9]*)?)$"
    days, hours, minutes, seconds = cells.str.extract_groups(pattern).struct.unnest().cast(pl.Float64)
    _refuse(cells, seconds.is_null(), "is not a duration such as 1-02:30:00")
    has_thousands = cells.str.contains(r"^[1-9][0-9]{0,2}\.[0-9]{3}$") & ~cells.str.ends_with(".000")
    _refuse(cells, has_thousands, "may have a point between thousands, since sacct prints whole seconds")
    return ((days.fill_null(0) * 24 + hours.fill_null(0)) * 60 + minutes.fill_null(0)) * 60 + seconds


def hosts(cells: pl.Series) -> pl.Series:
    """Lists of names. Jobs rarely share a whole host list, but they share its spans, each of which is expanded once."""
    part = pl.col("part")
    parts = cells.to_frame("cell").with_row_index()
    parts = parts.with_columns(part=_CELL.str.extract_all(r"(?:[^,\[]|\[[^\]]*\]?)+")).explode(
        "part", empty_as_null=True
    )
    groups = part.fill_null(_CELL).str.strip_chars()
    groups = groups.str.extract_groups(r"^(?<head>[^\[]*\[)(?<span>[^\[\]]*)(?<tail>\][^\[]*)$")
    spans = parts.with_columns(groups.struct.unnest()).with_columns(pl.col("span").str.split(","))
    spans = spans.explode("span", empty_as_null=False).select(
        "index", "cell", part=pl.coalesce(pl.concat_str("head", "span", "tail"), part.str.strip_chars(), _CELL)
    )
    distinct, names, count = spans.unique("part", maintain_order=True), [], 0
    for cell, text in distinct.select("cell", "part").iter_rows():
        try:
            names.append(expand_hosts(text))
        except ValueError as error:
            raise CellError(cell, str(error)) from None
        count += len(names[-1])
        check_limit("table_rows", count, "The allocation table")
    flat = pl.Series([name for listed in names for name in listed], dtype=pl.String)
    sizes = pl.Series([len(listed) for listed in names], dtype=pl.Int64)
    spans = spans.join(distinct.select("part", size=sizes, end=sizes.cum_sum()), on="part", maintain_order="left")
    check_limit("table_rows", int(spans["size"].sum()), "The allocation table")
    places = spans.select("index", place=pl.int_ranges(pl.col("end") - pl.col("size"), "end"))
    places = places.explode("place", empty_as_null=False)
    listed = places.with_columns(name=flat.gather(places["place"])).group_by("index", maintain_order=True)
    return listed.agg(pl.col("name").unique(maintain_order=True))["name"]


def array_tasks(job_id: str) -> list[str] | None:
    """The tasks of a range such as `70_[1-9:2,12%4]`; None for any other ID."""
    span = r"[0-9]{1,9}(?:-[0-9]{1,9}(?::[1-9][0-9]{0,8})?)?"
    match = re.fullmatch(rf"([0-9]+)_\[({span}(?:,{span})*)(?:%[0-9]+)?\]", job_id)
    if not match:
        return None
    spans = [
        range(int(first), int(last or first) + 1, int(step or 1))
        for first, last, step in re.findall(r"([0-9]+)(?:-([0-9]+))?(?::([0-9]+))?", match[2])
    ]
    check_limit("nodes", sum(map(len, spans)), f"The job array {job_id:.60}")
    return [f"{match[1]}_{task}" for tasks in spans for task in tasks] or None
