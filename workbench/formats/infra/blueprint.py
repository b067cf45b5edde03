"""What infra.proto and InfraGraph have in common: device templates, before they are expanded into nodes.

The cluster itself is one more device, whose parts are the instances. An entry that is None had a fault, which is
reported already, so that what refers to it raises no second one.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote

from workbench.formats.validation import FaultReport, KeyPath

Reference = tuple[tuple[str, int | slice], ...]
"""Parts and their indexes from the outside in, as `host[0:4].nic[0]` names them."""

_STEP = re.compile(r"([^.\[\]]+)(?:\[([^\]]*)\]|\.([0-9]+)(?![^.]))?\.?")
_INDEX = re.compile(r"\s*(-?[0-9]{1,18})?\s*")


@dataclass(frozen=True)
class LinkType:
    """A named kind of link. Whatever the file leaves unsaid is None."""

    name: str
    gbps: float | None = None
    gigatransfers_per_s: float | None = None
    latency_us: float | None = None
    description: str = ""

    def noted(self, key: str) -> str | None:
        """What the description says as `key=value`, since the formats have no field for it."""
        found = re.search(rf"\b{key}=([\w.%~-]+)", self.description)
        return unquote(found[1]) if found else None


@dataclass(frozen=True)
class DevicePart:
    """`count` components with one `role`, or as many copies of another `device`."""

    count: int
    role: str
    at: KeyPath
    device: str | None = None


class Edge(NamedTuple):
    first: Reference
    second: Reference
    link: str
    scheme: str
    at: KeyPath


@dataclass
class Device:
    name: str
    parts: dict[str, DevicePart | None] = field(default_factory=dict)
    links: dict[str, LinkType | None] = field(default_factory=dict)
    edges: list[Edge] = field(default_factory=list)


@dataclass
class Blueprint:
    cluster: Device
    devices: dict[str, Device | None]
    keeps_repeats: bool
    """Whether a pair that is joined twice has two links."""

    def link_names(self) -> list[str]:
        return [name for device in (self.cluster, *self.devices.values()) if device for name in device.links]


def check_name(name: str, at: KeyPath, report: FaultReport) -> None:
    """Report a name that references could not spell."""
    if not name or re.search(r"[.\[\]]", name):
        report.add(at, f"{name!r} cannot be a name", "Use at least one character, and no dot or square bracket.")


def parse_reference(text: str) -> Reference | None:
    """`host[0:4].nic[::2]`, `host[0]nic[1]` or `host.0.nic.1`; a bare name means all. None if it is none of them."""
    steps: list[tuple[str, int | slice]] = []
    position = 0
    while step := _STEP.match(text, position):
        indexes = [_INDEX.fullmatch(part) for part in (step[2] or step[3] or ":").split(":")]
        numbers = [int(index[1]) if index[1] else None for index in indexes if index]
        if len(numbers) < len(indexes) or len(numbers) > 3 or numbers[2:] == [0]:
            return None
        steps.append((step[1].strip(), numbers[0] if len(numbers) == 1 and numbers[0] is not None else slice(*numbers)))
        position = step.end()
    return tuple(steps) if steps and position == len(text) else None
