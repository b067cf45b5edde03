"""Prometheus text, as node_exporter and infiniband_exporter serve it.

    node_infiniband_port_data_transmitted_bytes_total{device="mlx5_0",port="1"} 1.493376e+07
    infiniband_switch_port_link_downed_total{guid="0x506b4b03005c2740",port="1"} 1 1741078800000

Data is in bytes already. node_exporter names no host, so that comes from a label that Prometheus added, from
`node_uname_info`, or else from the file's name.
"""

import re
from pathlib import Path

import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.guids import canonical_guid
from workbench.formats.counters.table import BYTES_PER_WORD, counter_table, moments, printed_times
from workbench.formats.format import COUNTERS, Content, Format
from workbench.formats.infiniband.lines import account_for_rest, line_list, matching, numbered_lines
from workbench.notices import Notice
from workbench.tables import UTC_TIME

_OURS = r"(?:node_infiniband|infiniband_(?:switch|hca))_"
_SAMPLE = (
    r'^(?<metric>[a-z_:][\w:]*) (?:\{(?<labels>(?:[^"}]|"(?:[^"\\]|\\.)*")*)\}|\s) '
    r"(?<value>[-+]?(?:\d+(?:\.\d*)?(?:e[-+]?\d{1,3})?|nan|inf))(?:\s (?<stamp>\d{10,13}(?:\.\d+)?))?$"
)
# For each counter's usual name, the names of node_exporter and then of infiniband_exporter, without their affixes.
_METRICS = {
    "XmitData": "data_transmitted_bytes legacy_data_transmitted_bytes transmit_data_bytes",
    "RcvData": "data_received_bytes legacy_data_received_bytes receive_data_bytes",
    "XmitPkts": "packets_transmitted legacy_packets_transmitted transmit_packets",
    "RcvPkts": "packets_received legacy_packets_received receive_packets",
    "XmitWait": "transmit_wait",
    "LinkDowned": "link_downed",
    "LinkErrorRecovery": "link_error_recovery",
    "SymbolError": "symbol_error",
    "RcvErrors": "errors_received receive_errors",
    "LocalLinkIntegrityErrors": "local_link_integrity_errors",
    "RcvRemotePhysicalErrors": "receive_remote_physical_errors",
    "RcvSwitchRelayErrors": "receive_switch_relay_errors",
    "ExcessiveBufferOverrunErrors": "excessive_buffer_overrun_errors",
    "XmitDiscards": "discards_transmitted transmit_discards",
    "XmitConstraintErrors": "constraint_errors_transmitted transmit_constraint_errors",
    "RcvConstraintErrors": "constraint_errors_received receive_constraint_errors",
    "VL15Dropped": "vl15_dropped",
    "State": "state_id",  # No counter, but a port that offers none still gets its row.
}
_NAMES = {metric: name for name, metrics in _METRICS.items() for metric in metrics.split()}
_PORT = ("time", "host", "device", "guid", "port")
_COUNTS_WORDS = r'(?m)^\s*infiniband_exporter_build_info\{.*\bversion="v?0\.[0-9]\.'


def parse_prometheus(content: Content) -> tuple[pl.DataFrame, list[Notice]]:
    """`PORT_COUNTERS`, and warnings."""
    source = content.source
    lines = numbered_lines(content.text, source, comments=True)
    times = printed_times(lines)
    samples = matching(lines, _SAMPLE).with_columns(pl.col("metric").str.to_lowercase())
    expected = 'a metric and its value, such as node_infiniband_link_downed_total{device="mlx5_0",port="1"} 2'
    notices = account_for_rest(lines, [samples, times], source, damaged=rf"^\W*{_OURS}", expected=expected, known="^#")
    bare = pl.col("metric").str.extract(rf"^{_OURS}(?:port_)?(.*?)(?:_total)?$")
    is_node = pl.col("metric").str.starts_with("node_")
    values = (
        _with_scrapes(samples, times, Path(source).name)
        .with_columns(name=bare.replace_strict(_NAMES, default=None, return_dtype=pl.String))
        .drop_nulls("name")
        .select(
            *("line", "metric", "time", "name"),
            pl.col("value").cast(pl.Float64).fill_nan(None),
            host=pl.when(is_node).then("host"),
            device=pl.when(is_node).then(_label("device")),
            guid=pl.when(~is_node).then(canonical_guid(_label("guid"))),
            port=_label("port").str.extract(r"^([0-9]{1,3})$").cast(pl.Int64),
            wide=~is_node,
        )
    )
    for is_bad, problem in (
        (pl.col("port").is_null() | pl.coalesce("device", "guid").is_null(), "names no port, with its device or guid"),
        (~pl.col("value").is_between(0, 2.0**66) | (pl.col("value") % 1 != 0), "is not a whole count"),
        (
            ~pl.struct("metric", *_PORT).is_first_distinct(),
            "repeats an earlier one. Save each scrape in a file of its own, or below the output of date -Is",
        ),
    ):
        if (bad := values.filter(is_bad)).height:
            raise WorkbenchError(f"{source}, {line_list(bad)}: this sample {problem}.")
    is_bytes = pl.col("name").str.ends_with("Data") & (is_node | (re.search(_COUNTS_WORDS, content.text) is None))
    values = values.with_columns(
        record=pl.min("line").over(_PORT),
        value=pl.when(is_bytes).then(pl.col("value") / BYTES_PER_WORD).otherwise("value"),
    )
    ports = values.select("record", *_PORT).unique("record", maintain_order=True)
    return counter_table(ports, values.drop_nulls("value")), notices


def _label(name: str) -> pl.Expr:
    return pl.col("labels").str.extract(rf'(?i)(?:^|,)\s*{name}\s*=\s*"([^"]+)"')


def _with_scrapes(samples: pl.DataFrame, times: pl.DataFrame, file_name: str) -> pl.DataFrame:
    """The samples with the `time` and the `host` of their scrape, which is all that lies below one printed date."""
    samples = samples.join_asof(times.with_columns(scrape="line"), on="line")
    labelled = pl.coalesce(_label("hostname"), _label("host"), _label("node"), _label("instance"))
    samples = samples.with_columns(target=labelled.str.replace(r":[0-9]+$", ""))

    def told(metric: str, what: pl.Expr) -> pl.Expr:
        return what.filter(pl.col("metric") == metric).first().over("scrape", "target")

    samples = samples.with_columns(
        host=pl.coalesce(told("node_uname_info", _label("nodename")), "target", pl.lit(file_name.partition(".")[0])),
        clock_s=told("node_time_seconds", pl.col("value").cast(pl.Float64)),
    )
    clock = pl.when(pl.col("clock_s").is_between(1e9, 7e9)).then(pl.col("clock_s") * 1e9).cast(pl.Int64).cast(UTC_TIME)
    return samples.with_columns(time=pl.coalesce(moments(samples["stamp"]), clock, "time"))


FORMATS = (
    Format("Prometheus text of node_exporter or infiniband_exporter", COUNTERS, rf"^\s*{_OURS}\w", parse_prometheus),
)
