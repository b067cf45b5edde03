"""The output of `ibqueryerrors`, plain or with `--data`, `--counters`, `--details` or `--report-port`.

    Errors for 0x2c90300200000 "leaf0"
       GUID 0x2c90300200000 port 3: [LinkDownedCounter == 2] [PortXmitWait == 7 (7.000)]
    ## Summary: 12 nodes checked, 1 bad nodes found

It prints only the error counters that are above their threshold, and only the ports that have any. So the rest are 0,
unless they were suppressed. A value with a rounded copy in brackets has 64 bits; data counters always have the copy.
"""

import re

import polars as pl

from workbench.fabric.guids import GUID_DIGITS
from workbench.formats.counters.table import EVENTS, counter_named, counter_table, printed_times
from workbench.formats.format import COUNTERS, Content, Format
from workbench.formats.infiniband.lines import account_for_rest, matching, numbered_lines
from workbench.notices import Notice, warning

_HEADING = r"^(?<kind>Errors|Data Counters) for\b"
_PORT = (
    rf"^GUID 0x(?<guid>{GUID_DIGITS})\s port (?<port>\d{{1,3}}|ALL):"
    r"(?<cells>(?: \[\w+ == \d{1,20}(?: \([^)\]]*\))?\])*)$"
)
_CELL = r"\[(?<name>\w+)\s*==\s*(?<value>[0-9]+)\s*(?<rounded>\()?"
_SUMMARY = r"^## (?<ports_checked>\d{1,9}) ports checked(?:, (?<bad_ports>\d{1,9}) ports have)?"
_NODES = r"^## Summary: (?<nodes_checked>\d{1,9}) nodes checked"


def parse_ibqueryerrors(content: Content) -> tuple[pl.DataFrame, list[Notice]]:
    """`PORT_COUNTERS`, and warnings."""
    source = content.source
    lines = numbered_lines(content.text, source, comments=True)
    times = printed_times(lines)
    headings, rows, summaries = (matching(lines, pattern) for pattern in (_HEADING, _PORT, _SUMMARY))
    notices = account_for_rest(
        lines,
        [headings, rows, times],
        source,
        damaged=r"^GUID\b|== \d+",
        expected="GUID 0x<guid> port 3: [SymbolErrorCounter == 12] ...",
        known=r"^#|^Link info:",
    )
    lists_errors = pl.col("kind").str.to_lowercase().fill_null("errors") == "errors"
    rows = rows.filter(pl.col("port").str.to_uppercase() != "ALL").join_asof(headings, on="line")
    ports = rows.with_columns(pl.col("port").cast(pl.Int64), lists_errors=lists_errors)
    # A run of --counters ends in a summary too, but has checked no errors.
    ends = pl.concat([headings.select("line", "kind"), summaries.select("line", kind=pl.lit("errors"))]).sort("line")
    rest = summaries.join(ends.select("line", pl.col("kind").shift()), on="line").filter(lists_errors)
    # Ports whose query failed, or whose lines were taken out, are counted as checked although nothing is known of them.
    failures = re.search(r"([0-9]{1,9})\s+PMA query failures", content.text, re.IGNORECASE)
    is_thinned = bool((rest["bad_ports"].cast(pl.Int64) > ports.height).any())
    rest = rest.join_asof(matching(lines, _NODES), on="line").select(
        "line",
        pl.col("nodes_checked").cast(pl.Int64),
        pl.col("ports_checked").cast(pl.Int64) * (0 if failures or is_thinned else 1),
        lists_errors=True,
    )
    ports = pl.concat([ports, rest], how="diagonal").sort("line").join_asof(times, on="line")

    values = (
        rows.select(record="line", cell=pl.col("cells").str.extract_all(_CELL))
        .explode("cell", empty_as_null=False)
        .select("record", pl.col("cell").str.extract_groups(_CELL).struct.unnest())
        .with_columns(wide=pl.col("rounded").is_not_null() & ~pl.col("name").str.contains("(?i)Data$|Pkts$"))
    )
    ports = ports.with_columns(record="line")
    suppressed = {
        counter.column
        for listed in re.findall(r"##\s*Suppressed:(.*)", content.text, re.IGNORECASE)
        for name in listed.split()
        if (counter := counter_named(name))
    }
    table = counter_table(ports, values).with_columns(
        pl.col(counter.column).fill_null(pl.when(ports["lists_errors"]).then(0))
        for counter in EVENTS
        if counter.column not in suppressed
    )
    unread = "ports that it does not list count as unread."
    if summaries.is_empty() or is_thinned:
        lack = "It lists fewer ports than its summary counts" if is_thinned else "The summary is missing"
        notices.append(warning("cut-off-output", f"{lack}, so the output is cut off: {unread}", "Save all of it."))
    if failures:
        notices.append(warning("failed-queries", f"{failures[1]} queries failed, so {unread}"))
    if re.search(r"##\s*Thresholds:.*=\s*[1-9]", content.text, re.IGNORECASE):
        hint = "Pass --threshold-file /dev/null to see all."
        notices.append(warning("thresholds", "Counters below their thresholds are taken as 0.", hint))
    return table, notices


FORMATS = (
    Format(
        "the output of ibqueryerrors",
        COUNTERS,
        r"GUID\s+0x[0-9a-f]+\s+port\s+(?:\d+|ALL):|\d\s+nodes checked,|Link info:|^(?:Errors|Data Counters) for 0x",
        parse_ibqueryerrors,
    ),
)
