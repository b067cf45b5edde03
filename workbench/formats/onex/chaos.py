"""ONEx chaos: background streams as constant load, and dropped frames as lost capacity."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from workbench.errors import some
from workbench.formats.documents import as_list
from workbench.formats.onex.cabling import Cabling, referenced_switch
from workbench.formats.onex.findings import Findings
from workbench.formats.onex.qos import Queues
from workbench.formats.onex.schema import Config
from workbench.formats.onex.schema_traffic import GBPS_OF_RATE_UNIT, BackgroundFlow, Stream
from workbench.formats.onex.switches import switch_name
from workbench.formats.validation import KeyPath
from workbench.limits import check_limit
from workbench.workload.background import BACKGROUND

_PORT = re.compile(r"(spine|pod|tor) +switch +(?:(\d{1,9})\.)?(\d{1,9}) +port +(\d{1,9})", re.IGNORECASE)
_LINK = re.compile(r"link +([spt])\.(?:(\d{1,9})\.)?(\d{1,9})/(\d{1,9})", re.IGNORECASE)
_TIER_OF_LETTER = {"s": "spine", "p": "pod", "t": "tor"}


def with_dropped_frames(config: Config, cabling: Cabling, stopped: Container[str], findings: Findings) -> Cabling:
    """Each link that goes dark keeps the share of its capacity for which it is lit."""
    lit_share: dict[str, float] = {}
    for position, drop in enumerate(config.chaos.drop_frames):
        port = _port(drop.link, _LINK, "Link P.2.1/1", cabling, ("chaos", "drop_frames", position, "link"), findings)
        if port is None or drop.name in stopped:
            continue
        if drop.mode == "min_time":
            findings.warn(
                "idle-chaos",
                "Left out the drop_frames {}: min_time is too short to change a link's capacity.",
                drop.name,
            )
            continue
        lit_share[port["link"]] = lit_share.get(port["link"], 1.0) * (1 - drop.percentage / 100)
        sentence = "ONEx does not say when a link goes dark, so drop_frames scales the capacity of {} by its lit share."
        findings.assume("averaged-drops", sentence, port["link"])
    share = pl.col("link").replace_strict(lit_share, default=1.0, return_dtype=pl.Float64) if lit_share else 1.0
    return replace(cabling, links=cabling.links.with_columns(pl.col("capacity_gbps") * share))


def background_table(
    config: Config, cabling: Cabling, queues: Queues, stopped: Container[str | None], findings: Findings
) -> pl.DataFrame:
    """The streams that are not `stopped`, as a table for `wb.background`."""
    owners: dict[str | None, list[str]] = defaultdict(list)
    for host in config.hosts:
        owners[host.address].append(host.name)
    rows: list[dict[str, Any]] = []
    for position, flow in enumerate(config.chaos.background_traffic.flows):
        path = ("chaos", "background_traffic", "flows", position)
        label = flow.name or f"flows[{position}]"
        if not flow.stateless:
            findings.warn("idle-chaos", "The background flow {} has no stream, so it sends nothing.", label)
            continue
        entry, port_gbps = _entry(flow, config, cabling, path, findings)
        for number, stream in enumerate(as_list(flow.stateless)):
            place = (*path, "stateless", number) if isinstance(flow.stateless, list) else (*path, "stateless")
            load = _load(stream, flow, port_gbps, place, findings)
            load["queue"] = queues.queue(stream.packet.ds_field.dscp, place, findings)
            if not entry or flow.name in stopped:
                continue
            targets = [host for host in owners[stream.packet.dst_address] if host != entry[0]]
            if len(targets) > 1:
                findings.add((*place, "packet", "dst_address"), f"belongs to {some(targets)}", "Give each its own.")
            elif targets:
                rows.append({"source": entry[0], "target": targets[0], **load})
            else:
                sentence = "Spread {} evenly over the entry switch's next links, as no other host has its dst_address."
                findings.assume("spread-stream", sentence, label)
                rows += _spread(entry, load, cabling)
            check_limit("flows", len(rows), f"The background traffic of {findings.source}")
    return BACKGROUND.from_rows(rows)


def _entry(
    flow: BackgroundFlow, config: Config, cabling: Cabling, path: KeyPath, findings: Findings
) -> tuple[list[str], float]:
    """The nodes up to the switch where a flow enters (none after a fault), and the speed of its injection port."""
    point = flow.fabric_entry_point
    if (point is None) == (flow.injection_port is None):
        findings.add(path, "needs one place to enter", "Give either injection_port or fabric_entry_point.")
    elif flow.injection_port:
        example = "Pod Switch 1.1 Port 2"
        if port := _port(flow.injection_port, _PORT, example, cabling, (*path, "injection_port"), findings):
            return [port["switch"]], port["capacity_gbps"]
    elif point and point.choice == "switch_reference":
        place, known = (*path, "fabric_entry_point", "switch_reference"), set(cabling.switches["node"])
        if switch := referenced_switch(point.chosen.choice, point.chosen.chosen, known, place, findings):
            return [switch], 0.0
    elif point:
        number = point.chosen.front_panel_port
        hosts = [link.host_name for link in config.fabric.chosen.host_links if link.front_panel_port == number]
        if hosts:
            return [hosts[0], *cabling.links.filter(source=hosts[0])["target"].head(1)], 0.0
        fix = "Give a host link that front_panel_port, or enter by switch_reference."
        findings.add((*path, "fabric_entry_point", "front_panel_port"), f"no host link uses port {number}", fix)
    return [], 0.0


def _port(
    name: str, pattern: re.Pattern[str], example: str, cabling: Cabling, path: KeyPath, findings: Findings
) -> dict[str, Any] | None:
    """The `switch` in a port's or a link's name, and the row of the link on that port."""
    match = pattern.fullmatch(name)
    if not match or (match[1][0].lower() == "s") != (match[2] is None):
        findings.add(path, f"cannot read the name {name!r}", f"Write it like {example!r}; a spine has no pod number.")
        return None
    switch = switch_name(_TIER_OF_LETTER[match[1][0].lower()], int(match[2] or 0), int(match[3]))
    ports = pl.concat([cabling.links.filter(target=switch), cabling.links.filter(source=switch)])
    if 1 <= int(match[4]) <= ports.height:
        return {"switch": switch, **ports.row(int(match[4]) - 1, named=True)}
    if switch in cabling.switches["node"]:
        findings.add(path, f"{switch} has no port {match[4]}", f"It has {ports.height}: from 1, downlinks first.")
    else:
        findings.add(path, f"the fabric has no {switch}", "Pods and switches count from 1.")
    return None


def _load(stream: Stream, flow: BackgroundFlow, port_gbps: float, path: KeyPath, findings: Findings) -> dict[str, Any]:
    if not stream.rate_unit and flow.fabric_entry_point:
        findings.add((*path, "rate_unit"), "is missing", f"Give one of {', '.join(GBPS_OF_RATE_UNIT)}.")
    elif not stream.rate_unit and stream.rate > 100:
        findings.add((*path, "rate"), f"{stream.rate:g} is not a percentage of the port's speed", "Give 0 to 100.")
    duty = 1.0
    if stream.burst and stream.transmission_mode == "continuous":
        findings.warn("ignored-burst", "The background flow {} is continuous, so its burst is left out.", flow.name)
    elif stream.burst:
        duty = stream.burst.transmit_duration / (stream.burst.transmit_duration + stream.burst.transmit_gap)
    elif stream.transmission_mode == "burst":
        findings.add((*path, "burst"), "is missing", "Give transmit_duration and transmit_gap in ms.")
    return {
        "rate_gbps": stream.rate * (GBPS_OF_RATE_UNIT[stream.rate_unit] if stream.rate_unit else port_gbps / 100),
        "duty": duty,
        "source_port": stream.packet.src_port,
        "target_port": stream.packet.dst_port,
    }


def _spread(entry: list[str], load: dict[str, Any], cabling: Cabling) -> Iterator[dict[str, Any]]:
    """An equal share of the load on each live uplink of the entry switch, or on its downlinks if it is at the top."""
    live = cabling.links.filter(pl.col("capacity_gbps") > 0)
    ends = live.filter(source=entry[-1])["target"].to_list()
    ends = ends or [node for node in live.filter(target=entry[-1])["source"] if node not in entry]
    for end in ends:
        share_gbps = load["rate_gbps"] / len(ends)
        yield {**load, "source": entry[0], "target": end, "path": [*entry, end], "rate_gbps": share_gbps}
