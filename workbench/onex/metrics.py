"""A result in the shape of ONEx's metrics, in whole microseconds."""

from typing import Any

import polars as pl

from workbench.errors import WorkbenchError
from workbench.formats.onex.scenario import Scenario
from workbench.limits import LIMITS, check_limit
from workbench.notices import Notice, warning
from workbench.simulation.result import Result
from workbench.units import S_PER_US

VERSIONS = ("0.0.1", "0.0.48")

_FIELDS = {
    "0.0.1": ("workload_name", "flow_number", "from_host_name", "to_host_name", "fct"),
    "0.0.48": (
        *("workload_name", "from_host_name", "to_host_name", "fct"),
        *("first_timestamp", "last_timestamp", "bytes_tx", "bytes_rx"),
    ),
}
_TCP_FIELDS = {"0.0.1": ("tcp_info",), "0.0.48": ("tcp_info_initiator", "tcp_info_responder")}
_TABLE_ROWS_PER_RESULT = 10  # A flow result is a dict, which takes that much more memory than a row.
_INT64_END = 2.0**63


def onex_metrics(result: Result, scenario: Scenario, version: str) -> tuple[dict[str, Any], list[Notice]]:
    """The reply to `get_metrics` in one generation's shape, and warnings about it."""
    first_runs = result.flows_once.filter(iteration=0).join(result.step_totals.select("step", "runs"), on="step")
    rows = _TABLE_ROWS_PER_RESULT * float(first_runs["runs"].cast(pl.Float64).sum())
    check_limit("table_rows", rows, f"The list of flow results, at {_TABLE_ROWS_PER_RESULT} rows each,")
    flows = result.flows if version == "0.0.1" else _with_reverse_folded(result.flows)
    flows, warnings = _with_ring_steps(flows, result)
    whole = {
        "fct": pl.col("fct_s") / S_PER_US,
        "first_timestamp": pl.col("start_s") / S_PER_US,
        "last_timestamp": (pl.col("start_s") + pl.col("fct_s")) / S_PER_US,
        "bytes_tx": pl.col("bytes"),
        "bytes_rx": pl.col("bytes_rx") if "bytes_rx" in flows.columns else pl.lit(0.0),
        "rtt": pl.col("rtt_us"),
    }
    if flows.filter(pl.max_horizontal(whole.values()) >= _INT64_END).height:
        raise WorkbenchError("A flow's size or time is past ONEx's 64-bit numbers. Check data_size and iterations.")
    table = flows.with_columns(
        **{name: value.round().cast(pl.Int64) for name, value in whole.items()},
        workload_name="name",
        flow_number=pl.int_range(pl.len()).over("name"),
        from_host_name="source",
        to_host_name="target",
    )
    flow_results = table.select(_FIELDS[version]).to_dicts()
    for flow, rtt_us in zip(flow_results, table["rtt"], strict=True):
        if flow["workload_name"] in scenario.tcp_steps:
            flow.update((field, {"rtt": rtt_us}) for field in _TCP_FIELDS[version])
    return {"jct": round(result.jct_s / S_PER_US), "flow_results": flow_results}, warnings


def _with_reverse_folded(flows: pl.DataFrame) -> pl.DataFrame:
    """One row for both directions of a bidirectional flow, which ends when both have."""
    if "reverse" not in flows.columns:
        return flows
    reverse = pl.col("reverse").fill_null(False)
    flows = flows.with_columns(turn=pl.int_range(pl.len()).over("step", "reverse"))
    back = flows.filter(reverse).select("step", "turn", bytes_rx="bytes", back_s="fct_s")
    return (
        flows.filter(~reverse)
        .join(back, on=["step", "turn"], how="left", maintain_order="left")
        .with_columns(pl.col("bytes_rx").fill_null(0.0), fct_s=pl.max_horizontal("fct_s", "back_s"))
    )


def _with_ring_steps(flows: pl.DataFrame, result: Result) -> tuple[pl.DataFrame, list[Notice]]:
    """A ring's hop, which the model keeps as one flow, as the 2(N-1) equal flows that follow each other on it."""
    rings = result.step_totals.filter(kind="all_reduce", algorithm="ring")
    flows = flows.join(
        rings.select("step", rounds=2 * (pl.col("ranks") - 1)), on="step", how="left", maintain_order="left"
    ).with_columns(pl.col("rounds").fill_null(1).clip(lower_bound=1))
    count, most = int(flows["rounds"].sum()), LIMITS.table_rows // _TABLE_ROWS_PER_RESULT
    if count > most:
        text = (
            f"A flow result for every step of every ring would make {count:,}, and the table_rows limit allows "
            f"{most:,}. Each ring hop is one flow result instead."
        )
        return flows, [warning("folded-rings", text, "wb.set_limits(table_rows=...) raises the limit.")]
    run = pl.struct("step", "iteration").rle_id()
    return (
        flows.with_columns(pl.col("fct_s", "bytes") / pl.col("rounds"), run=run, round=pl.int_ranges("rounds"))
        .explode("round", empty_as_null=False)
        .with_columns(start_s=pl.col("start_s") + pl.col("round") * pl.col("fct_s"))
        .sort("run", "round", maintain_order=True)
    ), []
