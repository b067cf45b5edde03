"""`result.stats`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stats:
    """How a result was computed.

    Attributes:
        kernel: `"local"` or `"array"`.
        device: `"cpu"`, or the accelerator's name.
        events: The starts and finishes that the kernel stopped for; 0 if no transfers had to share a link.
        transfers: The transfers of the whole job, with every loop written out.
        solved_transfers: Those that were left to solve after folding.
        seconds: The wall time of the call.
    """

    kernel: str
    device: str
    events: int
    transfers: int
    solved_transfers: int
    seconds: float
