"""The keys that describe hosts, switches and QoS. One schema takes both generations, as releases between mix them."""

from typing import Annotated, Self

from pydantic import Discriminator, Field, model_validator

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
    Names,
    Positive,
    Ratio,
    Section,
    one_of,
    refuse_both,
)

ROUTING_OF_ECMP_MODE = {"random_spray": "spray", "hash_3_tuple": "ecmp_3_tuple", "hash_5_tuple": "ecmp"}
GBPS_OF_LINK_SPEED = {f"speed_{gbps}_gbps": gbps for gbps in (25, 50, 100, 200)}

EcmpMode = Annotated[str, one_of(*ROUTING_OF_ECMP_MODE)]


class Host(Annotatable):
    name: Name
    address: Name
    prefix: Annotated[Count, Field(le=128)] = 24
    l1_profile_name: Name | None = None


class Autonegotiation(Section):
    advertise_fec: bool = True


class ManualLayer1(Section):
    fec_mode: Annotated[str, one_of("reed_solomon", "firecode", "kp4")] = "reed_solomon"


class Layer1Profile(Annotatable, Choice):
    branches = unmodelled = ("autonegotiation", "manual")
    default_branch = "autonegotiation"

    name: Name | None = None
    link_speed: Annotated[str, one_of(*GBPS_OF_LINK_SPEED)] = "speed_100_gbps"
    autonegotiation: Autonegotiation | None = None
    manual: ManualLayer1 | None = None


class NicTuning(Section):
    nic_rx_buffer: Count | None = None
    nic_tx_buffer: Count | None = None
    tx_queue_len: Count | None = None
    flow_control_autoneg: bool | None = None
    flow_control_rx: bool | None = None
    flow_control_tx: bool | None = None
    coalesce_adaptive_rx: bool | None = None
    coalesce_adaptive_tx: bool | None = None
    coalesce_rx_frames: Count | None = None
    coalesce_tx_frames: Count | None = None
    coalesce_rx_usecs: Count | None = None
    coalesce_tx_usecs: Count | None = None
    offload_rx_checksum: bool | None = None
    offload_tx_checksum: bool | None = None
    offload_sg: bool | None = None
    offload_tso: bool | None = None
    offload_gso: bool | None = None
    offload_gro: bool | None = None
    offload_lro: bool | None = None
    offload_tx_nocache_copy: bool | None = None
    offload_tx_udp_segmentation: bool | None = None


class NicProfile(NicTuning):
    unmodelled = ("management_address", "nic_name", *NicTuning.model_fields)

    name: Name
    nic_speed: Positive | None = None
    mtu: Mtu | None = None
    management_address: str | None = None
    nic_name: str | None = None


class SwitchReference(Section):
    pod_index: Positive = 1
    switch_index: Positive = 1


class HostLink(Annotatable, Choice):
    branches = ("tor", "rack", "pod", "spine")
    default_branch = "tor"

    host_name: Name
    host_type: Annotated[str, one_of("external", "internal_traffic_sink")] = "external"
    front_panel_port: Count | None = None
    spine: Positive | None = None
    pod: SwitchReference | None = None
    tor: SwitchReference | None = None
    rack: SwitchReference | None = None


class Spines(Annotatable):
    count: Count = 1
    downlink_ecmp_mode: EcmpMode | None = None
    qos_profile_name: Name | None = None


class Pods(Annotatable):
    count: Count = 1
    pod_profile_name: Names | None = None


class PodSwitches(Spines):
    uplink_ecmp_mode: EcmpMode | None = None
    pod_to_spine_oversubscription: Ratio | None = None


class Tors(Annotatable):
    count: Count = 1
    tor_profile_name: Name | None = None
    rack_profile_name: Name | None = None
    rack_profile_names: list[Name] = Field(default_factory=list)

    @property
    def profile_names(self) -> list[str]:
        return [name for name in (self.tor_profile_name, self.rack_profile_name, *self.rack_profile_names) if name]


class PodProfile(Annotatable):
    name: Name | None = None
    pod_switch: PodSwitches = Field(default_factory=PodSwitches)
    pod_to_spine_oversubscription: Ratio | None = None
    tors: list[Tors] = Field(default_factory=list)
    racks: list[Tors] = Field(default_factory=list)
    rack: Tors | None = None

    @model_validator(mode="after")
    def _one_spelling(self) -> Self:
        inner = {"pod_switch.pod_to_spine_oversubscription": self.pod_switch.pod_to_spine_oversubscription}
        refuse_both(pod_to_spine_oversubscription=self.pod_to_spine_oversubscription, **inner)
        return self


class Oversubscription(Section):
    ratio: Ratio = 1.0
    mode: Annotated[str, one_of("use_host_capacity", "use_fabric_host_links")] = "use_host_capacity"
    host_capacity: Count = 1


class TorProfile(Annotatable):
    unmodelled = ("tor_mode",)

    name: Name | None = None
    tor_mode: Annotated[str, one_of("layer2", "layer3")] | None = None
    uplink_ecmp_mode: EcmpMode | None = None
    tor_uplink_ecmp_mode: EcmpMode | None = None
    tor_downlink_ecmp_mode: EcmpMode | None = None
    qos_profile_name: Name | None = None
    tor_qos_profile_name: Name | None = None
    tor_to_pod_oversubscription: Annotated[
        Annotated[Ratio, ONE] | Annotated[Oversubscription, MANY],
        Discriminator(lambda value: "many" if isinstance(value, dict) else "one"),
    ] = 1.0

    @model_validator(mode="after")
    def _one_spelling(self) -> Self:
        refuse_both(uplink_ecmp_mode=self.uplink_ecmp_mode, tor_uplink_ecmp_mode=self.tor_uplink_ecmp_mode)
        refuse_both(qos_profile_name=self.qos_profile_name, tor_qos_profile_name=self.tor_qos_profile_name)
        return self


class Topology(Annotatable):
    spine: Spines | None = None
    spines: list[Spines] = Field(default_factory=list)
    pods: list[Pods] = Field(default_factory=list)
    host_links: list[HostLink] = Field(default_factory=list)
    pod_profiles: list[PodProfile] = Field(default_factory=list)
    tor_profiles: list[TorProfile] = Field(default_factory=list)
    rack_profiles: list[TorProfile] = Field(default_factory=list)
    parallel_fabric_count: Positive = 1


class IngressAdmission(Section):
    reserved_buffer_bytes: Count = 0
    shared_buffer_bytes: Count = 0
    priority_list: list[Count] = Field(default_factory=list)


class Scheduler(Section):
    scheduler_mode: Annotated[str, one_of("strict_priority", "weighted_round_robin")] | None = None
    weight_list: list[Count] = Field(default_factory=list)


class DscpClass(Section):
    dscp: Dscp
    traffic_class: Count


class ClassQueue(Section):
    traffic_class: Count
    queue: Count


class Classification(Section):
    map_dscp_to_traffic_class: Annotated[
        Annotated[dict[Dscp, Count], ONE] | Annotated[list[DscpClass], MANY], BY_SHAPE
    ] = Field(default_factory=dict)
    map_traffic_class_to_queue: Annotated[
        Annotated[dict[Count, Count], ONE] | Annotated[list[ClassQueue], MANY], BY_SHAPE
    ] = Field(default_factory=dict)


class Wred(Section):
    queue_list: list[Count] = Field(default_factory=list)
    ecn_marking_enabled: bool = False
    min_threshold_bytes: Count = 1
    max_threshold_bytes: Count = 2
    max_probability_percent: Annotated[Count, Field(le=100)] = 100


class Pfc(Section):
    enabled: bool = False
    lossless_priority_list: list[Count]
    headroom_buffer_bytes: Count
    resume_threshold_bytes: Count


class QosProfile(Annotatable):
    unmodelled = ("ingress_admission", "wred", "pfc")

    name: Name
    ingress_admission: IngressAdmission | None = None
    scheduler: Scheduler = Field(default_factory=Scheduler)
    packet_classification: Classification = Field(default_factory=Classification)
    wred: Wred | None = None
    pfc: Pfc | None = None


class FabricSection(Choice):
    branches = ("clos", "spine_pod_rack")

    clos: Topology | None = None
    spine_pod_rack: Topology | None = None
    qos_profiles: list[QosProfile] = Field(default_factory=list)
