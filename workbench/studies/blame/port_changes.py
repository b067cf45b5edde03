"""How much each counter of each cabled port rose between two readings."""

from typing import Any

import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.fabric.core import Fabric
from workbench.fabric.guids import INFINIBAND_NODES, cable_ends, guid_rows
from workbench.formats.counters.table import COUNTER_COLUMNS, TRAFFIC
from workbench.notices import warning
from workbench.scheduler.history import seconds_between
from workbench.wording import counted

_KEY = ("directed_link", "counter")
_TRAFFIC = [counter.column for counter in TRAFFIC]


def located(fabric: Fabric, readings: pl.DataFrame, warnings: list[str]) -> pl.DataFrame:
    """A row per reading of a counter: `directed_link` (that leaves its port), `counter`, `time`, `value`, `stuck`.

    ibqueryerrors' zeros are there for every port, and yield to what it lists. They are `implied`, and also `doubtful`
    if it checked less than the whole fabric and lists no port of their node.
    """
    nodes, ends = INFINIBAND_NODES.arrange(fabric.nodes), cable_ends(fabric).drop_nulls("port")
    ends = ends.unique(["row", "port"], keep="first").select("row", "port", "directed_link")
    if ends.is_empty():
        raise WorkbenchError(f"{fabric.name} has no port numbers, so counters fit no link. Read it from ibnetdiscover.")
    lids = nodes.select("lid", by_lid=pl.int_range(pl.len())).drop_nulls().unique("lid", keep="none")
    ports = readings.drop_nulls("port").join(lids, on="lid", how="left", maintain_order="left")
    rows = guid_rows(fabric, ports["guid"])
    # A SHARP engine shares its switch's row, but its port 1 is not the switch's.
    is_engine = (nodes["aggregation_guid"].gather(rows) == ports["guid"]).fill_null(False)
    ports = ports.with_columns(row=pl.coalesce(rows, "by_lid", _named_rows(nodes, ports))).filter(~is_engine)
    if (unknown := ports.filter(pl.col("row").is_null())).height:
        name = pl.coalesce("guid", pl.format("LID {}", "lid"), pl.format("{} {}", "host", "device"))
        names = unknown.select(name).to_series().unique(maintain_order=True)
        problem = f"{fabric.name} has no node for the counters of {some(names, 3)}"
        if unknown.height == ports.height:
            raise WorkbenchError(
                f"{problem}. Give cabling of the same fabric; for perfquery, of the same day. Name a scrape of "
                "node_exporter after its host."
            )
        warnings.append(warning("unknown-ports", f"{problem}: left out {counted(unknown.height, 'port')}."))
    listed = ports.join(ends, on=["row", "port"]).with_columns(implied=False, doubtful=False)
    if (
        uncabled := ports.drop_nulls("row").join(ends, on=["row", "port"], how="anti").filter(pl.col("link_downs") > 0)
    ).height:
        names = uncabled.select(pl.format("{}[{}]", nodes["node"].gather(uncabled["row"]), "port")).to_series()
        text = f"Ports that have gone down have no cable in {fabric.name}: {some(names.unique().sort())}."
        warnings.append(warning("uncabled-ports", text))
    rest = _unlisted(nodes, ends, readings.filter(pl.col("port").is_null()), listed, warnings)
    index = ["directed_link", "time", "saturated", "implied", "doubtful"]
    both = pl.concat(table.select(*index, pl.col(COUNTER_COLUMNS).cast(pl.Float64)) for table in (listed, rest))
    values = both.unpivot(COUNTER_COLUMNS, index=index, variable_name="counter").drop_nulls("value")
    return values.with_columns(stuck=pl.col("saturated").list.contains(pl.col("counter")).fill_null(False)).drop(
        "saturated"
    )


def _named_rows(nodes: pl.DataFrame, ports: pl.DataFrame) -> pl.Series:
    """The row of nodes for each port that is known by its host and device. Either may give the host's domain."""
    host = pl.col("host").str.to_lowercase().str.replace(r"^([a-z][^.]*)\..*", "${1}")
    device = pl.coalesce("description", "node").str.extract(r"\s(\S+)$")
    known = nodes.select(host, device=device, row=pl.int_range(pl.len())).unique(["host", "device"], keep="none")
    return ports.select(host, "device").join(known, on=["host", "device"], how="left", maintain_order="left")["row"]


def _unlisted(
    nodes: pl.DataFrame, ends: pl.DataFrame, summaries: pl.DataFrame, listed: pl.DataFrame, warnings: list[Any]
) -> pl.DataFrame:
    """ibqueryerrors' zeros at every port. Nodes are counted too, as it counts the empty ports of a clean switch."""
    node_count = ends["row"].n_unique() + nodes["aggregation_guid"].count()
    summaries = summaries.with_columns(
        is_partial=(pl.col("ports_checked").fill_null(0) < ends.height)
        | (pl.col("nodes_checked") < node_count).fill_null(False)
    )
    if (partial := summaries.filter("is_partial", pl.col("ports_checked") > 0)).height:
        file, ports, reached = partial.select("file", "ports_checked", "nodes_checked").row(0)
        text = (
            f"In {file}, ibqueryerrors checked {ports:,} ports on {reached or 'some'} nodes, but the fabric has "
            f"{ends.height:,} on {node_count:,}. Nodes that it does not list count as unread."
        )
        warnings.append(warning("unchecked-ports", text, "Look for timeouts in its output, and run it again."))
    reached_nodes = listed.select("file", "time", "row", is_reached=True).unique()
    return (
        summaries.join(ends.select("row", "directed_link"), how="cross")
        .join(reached_nodes, on=["file", "time", "row"], how="left", nulls_equal=True)
        .with_columns(
            implied=True,
            doubtful=pl.col("is_partial") & (pl.col("is_reached").is_null() | (pl.col("ports_checked") == 0)),
        )
    )


def latest(values: pl.DataFrame) -> pl.DataFrame:
    """Each counter's last reading. Of readings at one time the largest is the widest, as counters only rise."""
    return values.sort("time", "value", ~pl.col("stuck"), ~pl.col("doubtful"), ~pl.col("implied")).unique(
        _KEY, keep="last"
    )


def first_and_last(values: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    time = pl.col("time")
    return latest(values.filter(time == time.min().over(_KEY))), latest(values.filter(time > time.min().over(_KEY)))


def changes(before: pl.DataFrame | None, after: pl.DataFrame, seconds: float | None) -> pl.DataFrame:
    """Each counter's `rise` over `seconds`, and whether it was `reset` or is `stuck`. With no `before`, its total.

    A counter that was reset or is stuck rose by at least what is given. Traffic, being a rate, is null then.
    """
    if before is None:
        before = after.with_columns(value=0.0, stuck=False, time=pl.lit(None, after["time"].dtype))
    is_unchecked = pl.col("doubtful") | (pl.col("doubtful_before") & pl.col("implied"))
    both = after.join(before, on=_KEY, suffix="_before").filter(~is_unchecked)
    is_traffic = pl.col("counter").is_in(_TRAFFIC)
    # A value below the earlier one is no reset if it is a narrow counter's highest.
    fell = (pl.col("value") < pl.col("value_before")) & ~pl.col("stuck")
    # The tools clear a port's error and wait counters together, so one that has passed its old value began at 0 too.
    all_cleared = ((fell & ~is_traffic).any() & (fell.sum() > 1)).over("directed_link")
    both = both.with_columns(reset=fell | (all_cleared & ~is_traffic & (pl.col("value") > pl.col("value_before"))))
    unknown = (
        pl.col("stuck_before") & ~pl.col("reset")
        | (pl.col("value") < pl.col("value_before")) & ~pl.col("reset")
        | is_traffic & (pl.col("stuck") | (is_traffic & pl.col("reset")).any().over("directed_link"))
    )
    rise = pl.when("reset").then("value").otherwise(pl.col("value") - pl.col("value_before"))
    elapsed = seconds_between("time_before", "time") if seconds is None else pl.lit(seconds)
    table = both.select(
        *_KEY,
        "reset",
        stuck=pl.col("stuck") | pl.col("stuck_before"),
        rise=pl.when(~unknown).then(rise),
        seconds=elapsed,
    )
    if (table["seconds"] < 0).any():
        raise WorkbenchError("The counters of `before` were read later than those of `after`. Swap the two.")
    return table.with_columns(pl.col("seconds").replace(0.0, None))
