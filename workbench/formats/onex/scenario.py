"""Reads all of an ONEx config: its fabric, its workload and its background traffic."""

import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from workbench.checks import number
from workbench.errors import WorkbenchError
from workbench.fabric.core import Fabric
from workbench.files import PathLike, read_text
from workbench.formats.documents import parse_document
from workbench.formats.onex.cabling import DEFAULT_LATENCY_US, cable
from workbench.formats.onex.chaos import background_table, with_dropped_frames
from workbench.formats.onex.config import parse_config, sections_of
from workbench.formats.onex.dataflow import DataflowBuilder
from workbench.formats.onex.findings import Findings
from workbench.formats.onex.qos import queues_of
from workbench.formats.onex.schema import Config
from workbench.formats.onex.state import StoppedItems
from workbench.notices import Notice
from workbench.transport import Transport, as_transport
from workbench.workload.background import Background, background
from workbench.workload.types import Workload

_LATENCY_ANNOTATION = re.compile(r"\blatency_us=(\d{1,12}(?:\.\d+)?(?:e-\d+)?)")


@dataclass(frozen=True)
class Options:
    """What ONEx leaves unsaid. None takes the default, with a warning."""

    link_gbps: float | None = None
    latency_us: float | None = None
    transport: Transport | None = None
    split_scatter: bool = False

    def __post_init__(self) -> None:
        if self.link_gbps is not None:
            number(self.link_gbps, "link_gbps", positive=True)
        if self.latency_us is not None:
            number(self.latency_us, "latency_us")


@dataclass(frozen=True)
class Scenario:
    """What a config describes; a part that it lacks is None. `tcp_steps` names the steps that run over TCP."""

    config: Config
    fabric: Fabric | None
    workload: Workload | None
    background: Background | None
    tcp_steps: frozenset[str]
    notices: tuple[Notice, ...]


def read_workload(path: PathLike, *, transport: Transport | str | None = None, split_scatter: bool = False) -> Workload:
    """The dataflow of an ONEx config, as a workload for `simulate` and the studies.

    What was assumed is in `read_fabric(path).warnings`, and the config's background traffic is in
    `Experiment(path).background`.

    Args:
        path: An ONEx config in JSON or YAML.
        transport: Replaces the headers and window that each step has from its flow profile.
        split_scatter: Divide a scatter's `data_size` among its destinations, rather than send all of it to each.

    Returns:
        The dataflow's steps in sequence, among the config's hosts by name.

    Example:
        >>> fabric, job = wb.read_fabric("data/small.onex.yaml"), wb.read_workload("data/small.onex.yaml")
        >>> round(wb.simulate(fabric, job, routing="spray").jct_s, 2)
        0.33
    """
    options = Options(transport=None if transport is None else as_transport(transport), split_scatter=split_scatter)
    sections, findings = read_sections(path)
    workload = build_scenario(sections, options, findings).workload
    if workload is None:
        raise WorkbenchError(f"{path} has no workload. List its steps under dataflow.workload.")
    return workload


def read_sections(path: PathLike) -> tuple[dict[str, Any], Findings]:
    """The top-level sections of a file, and findings that name its lines."""
    text = read_text(path)
    findings = Findings(str(path), text)
    return sections_of(parse_document(text, str(path)), findings), findings


def build_scenario(
    sections: dict[str, Any],
    options: Options,
    findings: Findings,
    stopped: StoppedItems | None = None,
) -> Scenario:
    """Check a config and build its parts. `stopped` holds the names to leave out, for each key of `chaos`."""
    config, stopped = parse_config(sections, findings), stopped or {}
    # Without hosts or switches there is nothing to assume about a fabric, so those warnings go unheard.
    has_fabric = bool(config.fabric.chosen or config.hosts)
    cabling = cable(config, options.link_gbps, findings if has_fabric else Findings(findings.source))
    queues = queues_of(config, cabling.switches, findings)
    streams = None
    if config.fabric.chosen:
        streams = background_table(config, cabling, queues, stopped.get("background_traffic", ()), findings)
        cabling = with_dropped_frames(config, cabling, stopped.get("drop_frames", ()), findings)
    elif config.chaos.drop_frames or config.chaos.background_traffic.flows:
        findings.warn("unplaced-chaos", "Left out the chaos section, as there is no fabric to place it in.")
    builder = DataflowBuilder(config, queues, options.transport, options.split_scatter, findings)
    findings.raise_any()

    workload = builder.workload(config.dataflow.workload) if config.dataflow.workload else None
    load = None
    if streams is not None and streams.height:
        load = background(streams, scheduler=queues.scheduler, weights=queues.weights)
    fabric = None
    if has_fabric:
        latency_us = _latency_us(config, options, findings)
        fabric = cabling.fabric(config.name or PurePath(findings.source).name, latency_us, findings.notices)
    return Scenario(config, fabric, workload, load, frozenset(builder.tcp_steps), findings.notices)


def _latency_us(config: Config, options: Options, findings: Findings) -> float:
    if options.latency_us is not None:
        return options.latency_us
    if annotated := _LATENCY_ANNOTATION.search(config.annotations or ""):
        return float(annotated[1])
    findings.assume(
        "assumed-latency",
        f"ONEx states no latency: assumed {DEFAULT_LATENCY_US:g} µs for each link.",
        hint="Set it with latency_us.",
    )
    return DEFAULT_LATENCY_US
