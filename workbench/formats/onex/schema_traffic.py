"""The keys that describe a dataflow and its chaos, in both generations."""

from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, Field

from workbench.formats.onex.schema_base import (
    BY_SHAPE,
    MANY,
    ONE,
    Annotatable,
    Choice,
    Count,
    Dscp,
    Mtu,
    Name,
    Port,
    Positive,
    Section,
    one_of,
)
from workbench.formats.onex.schema_fabric import SwitchReference
from workbench.formats.validation import Number

GBPS_OF_RATE_UNIT = {"bps": 1e-9, "Kbps": 1e-6, "Mbps": 1e-3, "Gbps": 1.0}

HostNames = Annotated[list[Name], Field(min_length=1)]
Layer4 = Annotated[str, one_of("tcp", "udp")]


def _spelt_as(*spellings: str) -> Any:
    """An optional key that 0.0.1 writes in camel case."""
    return Field(default=None, validation_alias=AliasChoices(*spellings))


def _refuse_bytes(unit: Any) -> Any:
    if isinstance(unit, str) and unit.strip().endswith("Bps"):
        raise ValueError(f"{unit!r} could be bits or bytes. Rates are bits: write {unit.strip()[:-3]}bps")
    return unit


class SinglePort(Section):
    value: Port = 1


class PortRange(Section):
    start_value: Port = 1
    increment: Annotated[Port, Field(ge=1)] = 1


class Ports(Choice):
    branches = ("single_value", "range")

    single_value: SinglePort | None = None
    range: PortRange | None = None


class Tcp(Section):
    unmodelled = ("congestion_algorithm", "delayed_ack", "selective_ack", "min_rto", "ecn")

    congestion_algorithm: Annotated[str, one_of("bbr", "dctcp", "cubic", "reno")] | None = _spelt_as(
        "congestion_algorithm", "congestionAlgorithm"
    )
    send_buf: Count | None = _spelt_as("send_buf", "sendBuf")
    receive_buf: Count | None = _spelt_as("receive_buf", "receiveBuf")
    source_port: Ports | None = _spelt_as("source_port", "sourcePort")
    destination_port: Ports | None = _spelt_as("destination_port", "destinationPort")
    mss: Annotated[Count, Field(ge=28)] | None = None
    enable_timestamp: bool = False
    initcwnd: Count | None = None
    delayed_ack: Count | None = None
    selective_ack: bool | None = None
    min_rto: Count | None = None
    ecn: bool | None = None


class Udp(Section):
    pass


class Ip(Section):
    dscp: Dscp = 0


class TcpIp(Choice):
    branches = ("tcp", "udp")

    ip: Ip = Field(default_factory=Ip)
    tcp: Tcp | None = None
    udp: Udp | None = None


class Rocev2(Section):
    unmodelled = ("verb",)

    verb: Annotated[str, one_of("write", "read")] = "write"


class Rdma(Choice):
    branches = ("rocev2",)

    rocev2: Rocev2 | None = None


class Ethernet(Section):
    mtu: Mtu = 1500


class FlowProfile(Choice):
    branches = ("tcpip", "rdma", "tcp", "udp")

    choice: str | None = _spelt_as("choice", "l4_protocol_choice")
    name: Name
    data_size: Count
    bidirectional: bool = False
    iterations: Count = 1
    l2_protocol_choice: Annotated[str, one_of("ethernet")] = "ethernet"
    ethernet: Ethernet | None = None
    tcpip: TcpIp | None = None
    rdma: Rdma | None = None
    tcp: Tcp | None = None
    udp: Udp | None = None


class Transfer(Section):
    sources: HostNames
    destinations: HostNames
    flow_profile_name: Name


class AllToAll(Section):
    nodes: HostNames
    flow_profile_name: Name


class AllReduce(AllToAll):
    type: Annotated[str, one_of("ring", "tree", "butterfly")] = "ring"


class Simulated(Section):
    duration: Annotated[Number, Field(ge=0, le=1e12)]


class ComputeItem(Choice):
    branches = ("simulated",)
    needs_branch = True

    nodes: list[Name] = Field(default_factory=list)
    simulated: Simulated | None = None


class Loop(Section):
    iterations: Count
    children: "list[Item]" = Field(default_factory=list)


class Item(Choice):
    branches = ("scatter", "gather", "broadcast", "all_reduce", "all_to_all", "compute", "loop")
    needs_branch = True

    name: Name
    scatter: Transfer | None = None
    gather: Transfer | None = None
    broadcast: Transfer | None = None
    all_reduce: AllReduce | None = None
    all_to_all: AllToAll | None = None
    compute: ComputeItem | None = None
    loop: Loop | None = None


Loop.model_rebuild()


class HostManagement(Section):
    unmodelled = ("management_address", "nic_name")

    host_name: Name
    eth_nic_profile_name: Name | None = None
    management_address: str | None = None
    nic_name: str | None = None


class Dataflow(Section):
    host_management: list[HostManagement] = Field(default_factory=list)
    flow_profiles: list[FlowProfile] = Field(default_factory=list)
    workload: list[Item] = Field(default_factory=list)


class SpineReference(Section):
    switch_index: Positive = 1


class EntrySwitch(Choice):
    branches = ("spine", "pod", "tor")
    needs_branch = True

    spine: SpineReference | None = None
    pod: SwitchReference | None = None
    tor: SwitchReference | None = None


class FrontPanelPort(Section):
    front_panel_port: Count


class EntryPoint(Choice):
    branches = ("switch_reference", "front_panel_port")
    needs_branch = True

    switch_reference: EntrySwitch | None = None
    front_panel_port: FrontPanelPort | None = None


class DsField(Section):
    unmodelled = ("ecn",)

    dscp: Dscp = 0
    ecn: Annotated[Count, Field(le=3)] = 0


class Packet(Section):
    unmodelled = ("src_address", "size", "l4_protocol")

    src_address: str | None = None
    dst_address: str | None = None
    src_port: Port = 1024
    dst_port: Port = 1024
    size: Annotated[Count, Field(ge=64)] = 1000
    l4_protocol: Layer4 | None = None
    ds_field: DsField = Field(default_factory=DsField)


class Burst(Section):
    transmit_duration: Positive
    transmit_gap: Count
    unit: Annotated[str, one_of("ms")] = "ms"


class Stream(Section):
    name: str | None = None
    rate: Annotated[Number, Field(ge=0, le=1e18)]
    rate_unit: Annotated[str, BeforeValidator(_refuse_bytes), one_of(*GBPS_OF_RATE_UNIT)] | None = None
    transmission_mode: Annotated[str, one_of("continuous", "burst")] | None = None
    packet: Packet = Field(default_factory=Packet)
    burst: Burst | None = None


class BackgroundFlow(Annotatable, Choice):
    branches = ("stateless",)

    name: str | None = None
    fabric_entry_point: EntryPoint | None = None
    injection_port: Name | None = None
    stateless: Annotated[Annotated[Stream, ONE] | Annotated[list[Stream], MANY], BY_SHAPE] | None = None


class BackgroundTraffic(Section):
    flows: list[BackgroundFlow] = Field(default_factory=list)


class DropFrames(Annotatable):
    name: Name
    link: Name
    mode: Annotated[str, one_of("percentage_time", "min_time")] = "percentage_time"
    percentage: Annotated[Number, Field(ge=0, le=100)] = 5
    interval: Positive = 1


class Chaos(Section):
    background_traffic: BackgroundTraffic = Field(default_factory=BackgroundTraffic)
    drop_frames: list[DropFrames] = Field(default_factory=list)
