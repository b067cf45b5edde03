"""An ONEx dataflow as a workload."""

from dataclasses import replace

import numpy as np
import polars as pl

from workbench.formats.onex.findings import Findings
from workbench.formats.onex.protocols import DEFAULT_MTU_BYTES, protocol_of, tcp_of, transport_of
from workbench.formats.onex.qos import Queues
from workbench.formats.onex.schema import Config
from workbench.formats.onex.schema_traffic import AllReduce, FlowProfile, Item, PortRange, Ports, SinglePort
from workbench.limits import check_limit
from workbench.transport import Transport
from workbench.workload.collectives import all_reduce, all_to_all
from workbench.workload.compose import compute, flows, parallel, repeat, sequence
from workbench.workload.types import Traffic, Workload

_PORT_COUNT = 65536


class DataflowBuilder:
    """Builds the workload of a config whose names are checked. `transport`, if given, replaces every profile's."""

    def __init__(
        self, config: Config, queues: Queues, transport: Transport | None, split_scatter: bool, findings: Findings
    ) -> None:
        self._transport, self._split_scatter, self._findings = transport, split_scatter, findings
        self._profiles = {profile.name: profile for profile in config.dataflow.flow_profiles}
        self._nic_mtus = {host: nic.mtu for host, nic in config.nic_profiles().items() if nic.mtu}
        self._queues = {
            profile.name: queues.queue(
                profile.chosen.ip.dscp if profile.choice == "tcpip" and profile.chosen else 0,
                ("dataflow", "flow_profiles", position),
                findings,
            )
            for position, profile in enumerate(config.dataflow.flow_profiles)
        }
        self._flow_count = 0
        self.tcp_steps: set[str] = set()

    def workload(self, items: list[Item]) -> Workload:
        """The items in order, with a barrier after each."""
        return sequence(*(self._step(item) for item in items))

    def _step(self, item: Item) -> Workload:
        spec = item.chosen
        if item.choice == "loop":
            return repeat(self.workload(spec.children), spec.iterations, name=item.name)
        if item.choice == "compute":
            return compute(spec.simulated.duration, name=item.name)
        profile = self._profiles[spec.flow_profile_name]
        if tcp_of(profile):
            self.tcp_steps.add(item.name)
        if item.choice == "all_reduce":
            return self._all_reduce(item.name, spec, profile)

        size_bytes = float(profile.data_size * profile.iterations)
        if item.choice == "all_to_all":
            sources = targets = spec.nodes
            if not (profile.bidirectional or _ports_of(profile)):
                return self._carried(
                    all_to_all(sources, size_bytes * len(sources), "direct", name=item.name), profile, sources
                )
        else:
            sources, targets = spec.sources, spec.destinations
        if item.choice == "scatter" and self._split_scatter:
            size_bytes /= len(targets)
        table = self._pairs(item.name, sources, targets, profile).with_columns(bytes=pl.lit(size_bytes))
        return self._carried(flows(table, name=item.name), profile, [*sources, *targets])

    def _all_reduce(self, name: str, spec: AllReduce, profile: FlowProfile) -> Workload:
        if _ports_of(profile):
            self._findings.warn(
                "ignored-ports", "The all_reduce {} picks its own ports, not those of its flow profile.", name
            )
        orders = [spec.nodes, spec.nodes[::-1]] if profile.bidirectional else [spec.nodes]
        if profile.bidirectional:
            self._findings.assume(
                "bidirectional", "The bidirectional all_reduce {} runs twice at once, in opposite host orders.", name
            )
        algorithm = "binary_tree" if spec.type == "tree" else spec.type
        steps = [
            self._carried(all_reduce(nodes, profile.data_size, algorithm, name=name), profile, nodes)
            for nodes in orders
        ]
        step = parallel(*steps) if profile.bidirectional else steps[0]
        return step if profile.iterations == 1 else repeat(step, profile.iterations)

    def _pairs(self, name: str, sources: list[str], targets: list[str], profile: FlowProfile) -> pl.DataFrame:
        """A flow from each source to each other target. The reverse flows of a bidirectional profile follow them."""
        self._flow_count += len(sources) * len(targets) * (1 + profile.bidirectional)
        check_limit("flows", self._flow_count, f"The dataflow of {self._findings.source}")
        source, target = np.divmod(np.arange(len(sources) * len(targets)), len(targets))
        pairs = pl.DataFrame({"source": pl.Series(sources)[source], "target": pl.Series(targets)[target]})
        pairs = pairs.filter(pl.col("source") != pl.col("target"))
        if pairs.is_empty():
            self._findings.warn(
                "no-traffic", "The workload item {} sends nothing: its only source is its only destination.", name
            )
        pairs = pairs.with_columns(
            pl.Series(column, _port_numbers(ports, pairs.height)) for column, ports in _ports_of(profile).items()
        )
        if not profile.bidirectional:
            return pairs
        swapped = {"source": "target", "target": "source", "source_port": "target_port", "target_port": "source_port"}
        reverse = pairs.rename(swapped, strict=False)
        return pl.concat([pairs.with_columns(reverse=False), reverse.with_columns(reverse=True)], how="diagonal")

    def _carried(self, step: Traffic, profile: FlowProfile, hosts: list[str]) -> Traffic:
        """The step in its profile's queue and protocol, at the smallest MTU among its hosts."""
        stated = [profile.ethernet.mtu] if profile.ethernet else []
        mtus = {self._nic_mtus.get(host, stated[0] if stated else DEFAULT_MTU_BYTES) for host in hosts}
        if self._transport is None:
            if protocol_of(profile) is None:
                self._findings.assume(
                    "default-protocol", "Assumed TCP for flow profiles that name no protocol: {}.", profile.name
                )
            if len(mtus) > 1:
                self._findings.warn(
                    "mixed-mtu", "The hosts of {} differ in MTU, so all its flows use the smallest.", step.name
                )
        transport = self._transport or transport_of(profile, min([*mtus, *stated]))
        return replace(step.using(transport, queue=self._queues[profile.name]), is_from_profile=not self._transport)


def _ports_of(profile: FlowProfile) -> dict[str, Ports]:
    tcp = tcp_of(profile)
    stated = {"source_port": tcp.source_port, "target_port": tcp.destination_port} if tcp else {}
    return {column: ports for column, ports in stated.items() if ports and ports.choice}


def _port_numbers(ports: Ports, count: int) -> np.ndarray:
    if ports.choice == "single_value":
        return np.full(count, (ports.single_value or SinglePort()).value)
    series = ports.range or PortRange()
    return (series.start_value + series.increment * np.arange(count)) % _PORT_COUNT
