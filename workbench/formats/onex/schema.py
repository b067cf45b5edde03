"""The top of an ONEx config, and of the state that starts and stops its chaos."""

from typing import Annotated

from pydantic import Field

from workbench.formats.onex.schema_base import Annotatable, Count, Name, Section, one_of
from workbench.formats.onex.schema_fabric import FabricSection, Host, Layer1Profile, NicProfile
from workbench.formats.onex.schema_traffic import Chaos, Dataflow

Running = Annotated[str, one_of("started", "stopped")]


class NicProfiles(Section):
    eth_nic_profiles: list[NicProfile] = Field(default_factory=list)


class DataflowProfiles(Section):
    host_management: NicProfiles = Field(default_factory=NicProfiles)


class Profiles(Section):
    dataflow: DataflowProfiles = Field(default_factory=DataflowProfiles)


class PortMirroring(Annotatable):
    name: Name
    source_port: Name
    destination_port: Count
    mirror_type: Annotated[str, one_of("ingress_frames", "egress_frames")] = "ingress_frames"


class Insights(Section):
    unmodelled = ("port_mirroring",)

    port_mirroring: list[PortMirroring] = Field(default_factory=list)


class Config(Annotatable):
    name: str | None = None
    hosts: list[Host] = Field(default_factory=list)
    fabric: FabricSection = Field(default_factory=FabricSection)
    dataflow: Dataflow = Field(default_factory=Dataflow)
    chaos: Chaos = Field(default_factory=Chaos)
    insights: Insights = Field(default_factory=Insights)
    layer1_profiles: list[Layer1Profile] = Field(default_factory=list)
    profiles: Profiles = Field(default_factory=Profiles)

    @property
    def host_names(self) -> list[str]:
        """The hosts in rank order. A config that lists none has those that its fabric links."""
        links = self.fabric.chosen.host_links if self.fabric.chosen else []
        return list(dict.fromkeys([host.name for host in self.hosts] or [link.host_name for link in links]))

    @property
    def version(self) -> str:
        """The generation whose shape the config has. ONEx has no key that says so."""
        newer = (
            self.fabric.clos is not None
            or self.model_fields_set & {"layer1_profiles", "profiles"}
            or any(
                profile.choice in ("tcpip", "rdma") or profile.model_fields_set & {"bidirectional", "iterations"}
                for profile in self.dataflow.flow_profiles
            )
        )
        return "0.0.48" if newer else "0.0.1"

    def nic_profiles(self) -> dict[str, NicProfile]:
        """The NIC profile of each host that has one."""
        profiles = {profile.name: profile for profile in self.profiles.dataflow.host_management.eth_nic_profiles}
        return {
            entry.host_name: profiles[entry.eth_nic_profile_name]
            for entry in self.dataflow.host_management
            if entry.eth_nic_profile_name in profiles
        }


class BackgroundState(Section):
    flow_names: list[str]
    state: Running


class DropFramesState(Section):
    config_names: list[str]
    state: Running


class ChaosState(Section):
    background_traffic: list[BackgroundState] = Field(default_factory=list)
    drop_frames: list[DropFramesState] = Field(default_factory=list)


class State(Section):
    chaos: ChaosState = Field(default_factory=ChaosState)
