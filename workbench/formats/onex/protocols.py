"""The transport that an ONEx flow profile describes: its packets' payload and headers, and its window."""

from workbench.formats.onex.schema_traffic import FlowProfile, Tcp
from workbench.transport import Transport

DEFAULT_MTU_BYTES = 1500

_ETHERNET_BYTES = 8 + 14 + 4 + 12  # Preamble, header, frame check and the gap between frames.
_IPV4_BYTES = 20
_TCP_BYTES = 20
_TCP_TIMESTAMP_BYTES = 12
_UDP_BYTES = 8
_ROCE_BYTES = _UDP_BYTES + 12 + 4  # UDP, base transport header and invariant CRC.
_ROCE_PAYLOADS_BYTES = (4096, 2048, 1024, 512, 256)


def protocol_of(profile: FlowProfile) -> str | None:
    """`"tcp"`, `"udp"` or `"rdma"`, or None if the profile does not say."""
    if profile.choice == "tcpip":
        return profile.tcpip.choice if profile.tcpip else None
    return profile.choice


def tcp_of(profile: FlowProfile) -> Tcp | None:
    """The profile's TCP settings, or None if it uses another protocol."""
    if protocol_of(profile) not in ("tcp", None):
        return None
    return (profile.chosen.tcp if profile.choice == "tcpip" and profile.chosen else profile.tcp) or Tcp()


def transport_of(profile: FlowProfile, mtu_bytes: int) -> Transport:
    """The profile's protocol over IPv4 and Ethernet, with full packets."""
    outer_bytes, room_bytes = _ETHERNET_BYTES + _IPV4_BYTES, mtu_bytes - _IPV4_BYTES
    if tcp := tcp_of(profile):
        options_bytes = _TCP_TIMESTAMP_BYTES * tcp.enable_timestamp
        segment_bytes = min(room_bytes - _TCP_BYTES, tcp.mss or mtu_bytes) - options_bytes
        return Transport(
            name="onex tcp",
            payload_bytes=segment_bytes,
            initial_window_bytes=(tcp.initcwnd or 0) * segment_bytes,
            header_bytes=outer_bytes + _TCP_BYTES + options_bytes,
            window_bytes=min(filter(None, (tcp.send_buf, tcp.receive_buf)), default=0),
        )
    if protocol_of(profile) == "udp":
        return Transport(name="onex udp", payload_bytes=room_bytes - _UDP_BYTES, header_bytes=outer_bytes + _UDP_BYTES)
    fitting_bytes = room_bytes - _ROCE_BYTES
    payload_bytes = next((size for size in _ROCE_PAYLOADS_BYTES if size <= fitting_bytes), fitting_bytes)
    return Transport(name="onex rocev2", payload_bytes=payload_bytes, header_bytes=outer_bytes + _ROCE_BYTES)
