"""`result.stats`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Stats(Mapping[str, Any]):
    """How a result was computed. Read a field as `stats.kernel` or `stats["kernel"]`.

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

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))
