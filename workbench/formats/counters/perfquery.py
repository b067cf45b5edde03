"""The output of `perfquery`, for any number of ports. Plain counters are narrow, and those of `-x` have 64 bits.

# Port extended counters: Lid 2052 port 1 (CapMask: 0x5300 CapMask2: 0x0000002)
PortXmitData:....................178791657177235
"""

import polars as pl

from workbench.errors import WorkbenchError
from workbench.formats.counters.table import ALL_PORTS, counter_table, printed_times
from workbench.formats.format import COUNTERS, Content, Format
from workbench.formats.infiniband.lines import account_for_rest, line_list, matching, numbered_lines, under_headings
from workbench.notices import Notice, warning

_HEADING = (
    r"^# (?<kind>[a-z][\w\x20]*?)(?:\s counters)?: (?:Lid (?<lid>\d{1,5})\b)?.*?"
    r"(?:Gid [0-9a-f:]+)?\s port (?<port>\d{1,3})\b"
)
_VALUE = r"^(?<name>\w+):\.* (?<value>\d{1,20})$"
_SELECTORS = r"^\w+:\.*\s*0x[0-9a-f]+$|^#"


def parse_perfquery(content: Content) -> tuple[pl.DataFrame, list[Notice]]:
    """`PORT_COUNTERS`, and warnings."""
    source = content.source
    lines = numbered_lines(content.text, source, comments=True)
    times = printed_times(lines)
    headings, values = matching(lines, _HEADING), matching(lines, _VALUE)
    warnings = account_for_rest(
        lines,
        [headings, values, times],
        source,
        damaged=r"^\w+:\.{2}",
        expected="a counter and its value, such as PortXmitWait:....41864608",
        known=_SELECTORS,
    )
    headings = headings.join_asof(times, on="line").with_columns(pl.col("lid", "port").cast(pl.Int64), record="line")
    values = under_headings(values, headings, source, "# Port counters")
    kind = pl.col("kind").str.to_lowercase().str.strip_chars()
    ports = headings.filter(kind.is_in(["port", "port extended"]))
    if (unaddressed := ports.filter(pl.col("lid").is_null())).height:
        raise WorkbenchError(f"{source}, {line_list(unaddressed)}: this port has no LID. Run perfquery with a LID.")
    if ports.height < headings.height:
        others = line_list(headings.join(ports, on="line", how="anti"))
        warnings.append(warning("other-counters", f"Skipped other kinds of counters: {others}."))
    if (summed := ports.filter(port=ALL_PORTS)).height:
        text = f"Skipped sums over all ports, which fit no link; add -l to -a: {line_list(summed)}."
        warnings.append(warning("summed-ports", text))
    values = values.with_columns(wide=kind == "port extended")
    return counter_table(ports.filter(pl.col("port") != ALL_PORTS), values), warnings


FORMATS = (Format("the output of perfquery", COUNTERS, r"#\s*Port (?:extended )?counters:", parse_perfquery),)
