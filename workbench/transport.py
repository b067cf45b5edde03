"""Transports: what separates a real connection from the ideal fluid."""

from dataclasses import dataclass, field

from workbench.errors import choose


@dataclass(frozen=True)
class Transport:
    """The defaults are the ideal fluid. Change a preset with `dataclasses.replace`.

    Attributes:
        payload_bytes: Payload in a full packet.
        header_bytes: Bytes on the wire per packet besides its payload.
        window_bytes: Most payload in flight per connection, which caps its rate at window / round trip. 0 is no cap.
        startup_us: Time added once to each transfer.
        step_us: Time added to each step of a collective.
    """

    name: str = field(default="ideal", metadata={"static": True})
    payload_bytes: float = 4096.0
    header_bytes: float = 0.0
    window_bytes: float = 0.0
    startup_us: float = 0.0
    step_us: float = 0.0


PRESETS = {"ideal": Transport()}


def as_transport(transport: Transport | str | None) -> Transport:
    """A transport from a preset's name, or the ideal one from None."""
    if isinstance(transport, Transport):
        return transport
    return PRESETS[choose("ideal" if transport is None else transport, PRESETS, "transport")]
