"""Transports: what separates a real connection from the ideal fluid."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

from workbench.checks import number, whole_number
from workbench.errors import WorkbenchError, choose

_STATIC = {"static": True}  # These shape the routes and algorithms, so JAX does not trace them.


@dataclass(frozen=True)
class Transport:
    """What separates real connections from the ideal fluid, which the defaults describe.

    Start from a preset with `wb.transport_preset`, or from measurements with `wb.calibrate`. Every field that is a
    float is differentiable through `FlowModel`.

    Attributes:
        name: What results and sweeps call it.
        payload_bytes: Payload in a full packet.
        header_bytes: Bytes on the wire per packet besides its payload.
        window_bytes: Most payload in flight per queue pair, which caps its rate at window / round trip. 0 is no cap.
        initial_window_bytes: The first window of slow start, which doubles every round trip. 0 is no slow start.
        startup_us: Time added once to each transfer, such as a kernel launch.
        step_us: Time added to each step of a transfer between hosts. A flow is one step.
        scale_up_step_us: Time added to each step inside a host.
        nic_efficiency: The share of its cable's rate that a host reaches.
        scale_up_efficiency: The same for links inside a host.
        congestion_loss: The share of its capacity that a link between switches loses when offered far too much.
        tree_efficiency: The share of the NICs' rate that a tree keeps when GPUs merge the streams of several hosts.
        nvls_efficiency: The share of the scale-up rate that is kept when the scale-up switch reduces.
        sharp_efficiency: The share of the NICs' rate that is kept when the network's switches reduce.
        step_overlap: The share of a ring's step latency that hides behind the sending of the step's own data.
        chunk_us: Time that each level of a tree holds a full chunk while the pipeline fills.
        full_chunk_bytes: Bytes per connection from which chunks are full; below, they shrink as its square root.
        queue_pairs: Queue pairs per connection. Each carries an equal part and is hashed by itself.
        nvls: Whether `"auto"` and `"sharp"` may reduce in the scale-up switches. By default, if the fabric's GPUs can.
        sharp: Whether the job has SHARP switched on, so that `"auto"` may use it on a fabric read from cabling.
        channels: The connections by which a ring or tree leaves a host, though each NIC keeps at least one. 0 is as
            many as NCCL opens.
        buffer_bytes: What a collective's channel has in flight at most, as `NCCL_BUFFSIZE`. 0 is no limit.
        simple_step_us: What NCCL's Simple protocol adds to a ring's steps between hosts, and to every step of NVLS.
        low_latency_efficiency: The share of its rate that a ring keeps under the LL protocols, which save that time.
        post_us: Time that a rank takes to post a send to the network.

    >>> halved = wb.Transport(name="halved", nic_efficiency=0.5)
    >>> round(wb.simulate(wb.clos(2, 2, 0, latency_us=0), wb.all_to_all(2, "2GB"), transport=halved).jct_s, 3)
    0.04
    """

    name: str = field(default="ideal", metadata=_STATIC)
    payload_bytes: float = 4096.0
    header_bytes: float = 0.0
    window_bytes: float = 0.0
    initial_window_bytes: float = 0.0
    startup_us: float = 0.0
    step_us: float = 0.0
    scale_up_step_us: float = 0.0
    nic_efficiency: float = 1.0
    scale_up_efficiency: float = 1.0
    congestion_loss: float = 0.0
    tree_efficiency: float = 1.0
    nvls_efficiency: float = 1.0
    sharp_efficiency: float = 1.0
    step_overlap: float = 0.0
    chunk_us: float = 0.0
    full_chunk_bytes: float = 4.0 * 2**20
    queue_pairs: int = field(default=1, metadata=_STATIC)
    nvls: bool | None = field(default=None, metadata=_STATIC)
    sharp: bool = field(default=False, kw_only=True, metadata=_STATIC)
    channels: int = field(default=1, kw_only=True, metadata=_STATIC)
    buffer_bytes: float = field(default=0.0, kw_only=True)
    simple_step_us: float = field(default=0.0, kw_only=True)
    low_latency_efficiency: float = field(default=1.0, kw_only=True)
    post_us: float = field(default=0.0, kw_only=True)


# docs/transports.md says where each of these values comes from.
_GPU_HOST = Transport(
    startup_us=6.0,
    step_us=2.0,
    scale_up_step_us=0.5,
    scale_up_efficiency=0.8,
    tree_efficiency=0.7,
    nvls_efficiency=0.85,
    sharp_efficiency=0.9,
    step_overlap=0.5,
    chunk_us=50.0,
    channels=0,
    buffer_bytes=4.0 * 2**20,
    simple_step_us=10.0,
    low_latency_efficiency=0.92,
    post_us=2.5,
)
PRESETS = {
    preset.name: preset
    for preset in (
        Transport(),
        replace(_GPU_HOST, name="roce", header_bytes=82.0, post_us=5.0, nic_efficiency=0.95),
        replace(_GPU_HOST, name="infiniband", header_bytes=26.0, step_us=1.0, nic_efficiency=0.95),
        replace(
            _GPU_HOST,
            name="tcp",
            payload_bytes=1448.0,
            header_bytes=90.0,
            window_bytes=4.0 * 2**20,
            initial_window_bytes=14_480.0,
            step_us=15.0,
        ),
        replace(_GPU_HOST, name="eqds", header_bytes=128.0, window_bytes=50.0 * 4096, congestion_loss=0.24),
    )
}


def transport_preset(preset: Transport | str, **changes: Any) -> Transport:
    """A transport, such as RDMA over InfiniBand or RoCE, with some fields changed.

    Args:
        preset: `"roce"`, `"infiniband"`, `"tcp"`, `"eqds"` or `"ideal"`, or a transport.
        changes: New values for fields of `wb.Transport`, whose names end in their units.

    Returns:
        A transport, for `simulate(transport=...)` or `workload.using(...)`.

    >>> wb.transport_preset("roce", queue_pairs=4).queue_pairs
    4
    """
    known = [each.name for each in fields(Transport)]
    changes = {choose(name, known, "transport field"): value for name, value in changes.items()}
    return as_transport(replace(as_transport(preset), **changes))


def as_transport(transport: Transport | str | None) -> Transport:
    """A checked, plain transport: from a preset's name, or the ideal one from None."""
    if not isinstance(transport, Transport):
        return PRESETS[choose("ideal" if transport is None else transport, PRESETS, "transport")]
    # The constructor cannot check: JAX also builds transports that hold gradients and placeholders.
    return Transport(**{each.name: _checked(each.name, getattr(transport, each.name)) for each in fields(Transport)})


def _checked(name: str, value: Any) -> Any:
    what = f"A transport's {name}"
    if name in ("queue_pairs", "channels"):
        return whole_number(value, what, least=0 if name == "channels" else 1)
    if name == "nvls" and value is None:
        return value
    if name in ("name", "nvls", "sharp"):
        if not isinstance(value, str if name == "name" else bool):
            raise WorkbenchError(f"{what} must be {'text' if name == 'name' else 'True or False'}, not {value!r}.")
        return value
    if hasattr(value, "aval"):  # A JAX array may be traced, and then has no value to check.
        return value
    is_share = name.endswith(("_efficiency", "_overlap"))
    value = number(value, what, positive=name.endswith(("_efficiency", "payload_bytes", "chunk_bytes")))
    if (is_share and value > 1) or (name == "congestion_loss" and value >= 1):
        raise WorkbenchError(
            f"{what} is a fraction {'up to' if is_share else 'below'} 1, not {value}. For 5%, give 0.05."
        )
    return value
