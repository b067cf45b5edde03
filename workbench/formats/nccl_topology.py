"""NCCL's topology XML, or RCCL's, as `NCCL_TOPO_DUMP_FILE` writes it or a cloud supplies it for `NCCL_TOPO_FILE`.

    <system><cpu><pci class="0x060400">
      <pci busid="0001:00:00.0" class="0x030200" link_speed="16 GT/s" link_width="16"><gpu sm="80"><nvlink count="2"/>
      <pci busid="0101:00:00.0" class="0x020700" link_speed="16 GT/s" link_width="16"><nic><net name="mlx5_0"/>

A cloud's file has only the PCI tree: no NVLinks, and no names of NICs.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from workbench.errors import WorkbenchError
from workbench.fabric.servers import SERVERS, Server
from workbench.files import PathLike, read_text
from workbench.formats.format import HOST_TOPOLOGY, Format
from workbench.limits import check_limit
from workbench.notices import Notice, assumption, warning

_MOST_DEVICES = 256
_GPU_CLASSES, _INFINIBAND_CLASS, _ETHERNET_CLASS = ("0x0300", "0x0302", "0x1200"), "0x0207", "0x0200"
_NVSWITCH_CLASS, _CPU_CLASS = "0x0680", "0x068001"
_MESHED = assumption("scale-up-mesh", "Links from GPU to GPU are taken for a switch, so any pair gets all of them.")
_AMD = "0x1002"
_LINKS = ("nvlink", "xgmi")
_XGMI_GBPS = {"906": 368.0, "908": 368.0, "90a": 400.0, "910": 400.0, "94": 512.0, "95": 614.4}  # By gcn. One way.


@dataclass(frozen=True)
class _Device:
    element: ElementTree.Element
    above: tuple[ElementTree.Element, ...]

    @property
    def pci_class(self) -> str:
        return self.element.get("class", "").lower()[:6]

    def nearness(self, other: "_Device") -> int:
        """The bridges and CPUs that the two have in common."""
        return sum(mine is theirs for mine, theirs in zip(self.above, other.above, strict=False))


def read_nccl_topology(path: PathLike) -> Server:
    devices = sorted(_pci_devices(_parsed(path), (), str(path)), key=lambda one: one.element.get("busid", "").lower())
    gpus = [one for one in devices if one.element.find("gpu") is not None or one.pci_class in _GPU_CLASSES]
    # A management port is Ethernet too, so Ethernet counts only where there is no InfiniBand.
    nics = [one for one in devices if one.pci_class == _INFINIBAND_CLASS] or [
        one for one in devices if one.element.find("nic") is not None or one.pci_class == _ETHERNET_CLASS
    ]
    if not (0 < len(gpus) <= _MOST_DEVICES and 0 < len(nics) <= _MOST_DEVICES):
        raise WorkbenchError(
            f"{path} has {len(gpus)} GPUs and {len(nics)} NICs. Give the file of one host that has both, as "
            "NCCL_TOPO_DUMP_FILE writes it in a run on all its GPUs."
        )
    if len(nics) > len(gpus):
        nics = _nearest_to_gpus(nics, gpus)
    names = [net.get("name", "") if (net := nic.element.find("nic/net")) is not None else "" for nic in nics]
    pcie_gbps = min((rate for one in gpus + nics if (rate := _pcie_gbps(one.element))), default=None)
    scale_up_gbps, assumed = _scale_up_gbps(gpus, pcie_gbps, Path(path).name)
    return Server(
        Path(path).name,
        len(gpus),
        len(nics),
        scale_up_gbps,
        pairs=_pairs(gpus, nics),
        nic_names=tuple(names) if all(names) else (),
        pcie_gbps=pcie_gbps,
        scale_up_assumed=assumed,
    )


def _parsed(path: PathLike) -> ElementTree.Element:
    text = read_text(path)
    if re.search(r"<!(?:DOCTYPE|ENTITY)", text, re.IGNORECASE):
        raise WorkbenchError(f"{path} has a DOCTYPE, which NCCL's topology never has. Remove it.")
    start = re.search(r"<system\b", text)
    if not start:
        raise WorkbenchError(f"{path} is not NCCL's topology XML, which starts with <system>. Set NCCL_TOPO_DUMP_FILE.")
    body, end, _ = text[start.start() :].partition("</system>")
    try:
        return ElementTree.fromstring("\n" * text.count("\n", 0, start.start()) + body + end)
    except ElementTree.ParseError as error:
        raise WorkbenchError(f"{path} is not valid XML ({error}). Check that the file is whole.") from None


def _pci_devices(element: ElementTree.Element, above: tuple[ElementTree.Element, ...], source: str) -> list[_Device]:
    check_limit("nesting", len(above), f"The nesting of {source}")
    own = [_Device(element, above)] if element.tag == "pci" else []
    return own + [device for child in element for device in _pci_devices(child, (*above, element), source)]


def _nearest_to_gpus(nics: list[_Device], gpus: list[_Device]) -> list[_Device]:
    """NCCL leaves out the NICs that are no GPU's nearest, such as those for storage."""
    best = [max(gpu.nearness(nic) for nic in nics) for gpu in gpus]
    return [nic for nic in nics if any(gpu.nearness(nic) == most for gpu, most in zip(gpus, best, strict=True))]


def _pairs(gpus: list[_Device], nics: list[_Device]) -> tuple[tuple[int, int], ...]:
    """Each of the more numerous kind goes with the nearest of the other kind, and of those with the least used."""
    many, few = (gpus, nics) if len(gpus) >= len(nics) else (nics, gpus)
    uses, pairs = [0] * len(few), []
    fair_share = -(-len(many) // len(few))
    for number, device in enumerate(many):
        unserved = len(many) - number <= uses.count(0)
        free = [other for other in range(len(few)) if uses[other] < (1 if unserved else fair_share)]
        chosen = min(free, key=lambda other: (-device.nearness(few[other]), uses[other]))
        uses[chosen] += 1
        pairs.append((number, chosen) if many is gpus else (chosen, number))
    return tuple(pairs)


def _pcie_gbps(element: ElementTree.Element) -> float | None:
    speed = re.match(r"[0-9]{1,3}(?:\.[0-9]+)?", element.get("link_speed", ""))
    lanes = _whole(element, "link_width")
    if not speed or not lanes:
        return None
    transfers = float(speed[0])
    return transfers * lanes * (128 / 130 if transfers >= 8 else 0.8)


def _scale_up_gbps(gpus: list[_Device], pcie_gbps: float | None, name: str) -> tuple[float, str]:
    """Each GPU's rate to the others, and what was assumed for it."""
    described = [gpu for one in gpus if (gpu := one.element.find("gpu")) is not None]
    if not described:
        like = "dgx-a100" if pcie_gbps and pcie_gbps < 300 else "dgx-h100"
        gbps = SERVERS[like].scale_up_gbps
        if all(one.element.get("vendor", "").lower() == _AMD or one.pci_class == _GPU_CLASSES[2] for one in gpus):
            like, gbps = "host of eight MI300X", 7 * _XGMI_GBPS["94"]
        return gbps, _guessed(f"{name} lists no NVLinks: by its PCI devices, assumed the {gbps:g} Gb/s of a {like}.")
    links = [[link for link in gpu if link.tag in _LINKS and link.get("tclass") != _CPU_CLASS] for gpu in described]
    count = min(sum(_whole(link, "count") for link in own) for own in links)
    if not count:
        gbps = pcie_gbps or SERVERS["dgx-a100"].scale_up_gbps / 10
        text = f"{name} has GPUs without NVLinks: they talk at {gbps:.0f} Gb/s, as through one PCIe switch."
        return gbps, _guessed(text)
    if any(link.tag == "xgmi" for link in links[0]):
        return _xgmi_gbps(count, described[0].get("gcn", ""), name)
    capability = min(_whole(gpu, "sm") for gpu in described)
    link_gbps = 400.0 if capability >= 100 else 160.0 if 0 < capability < 70 else 200.0
    is_switched = all(link.get("tclass", "").startswith(_NVSWITCH_CLASS) for own in links for link in own)
    return count * link_gbps, "" if is_switched else _MESHED


def _xgmi_gbps(count: int, architecture: str, name: str) -> tuple[float, str]:
    known = [gbps for start, gbps in _XGMI_GBPS.items() if architecture.removeprefix("gfx").startswith(start)]
    if known:
        return count * known[0], _MESHED
    text = f"{name} has xGMI links of {architecture!r:.20}, whose rate is not known: assumed that of an MI300X."
    return count * _XGMI_GBPS["94"], _guessed(text)


def _guessed(text: str) -> Notice:
    return warning("scale-up-rate", text, "Pass scale_up_gbps= to set the rate.")


def _whole(element: ElementTree.Element, attribute: str) -> int:
    text = element.get(attribute, "")
    return int(text) if re.fullmatch("[0-9]{1,6}", text) else 0


FORMATS = (Format("NCCL's topology XML", HOST_TOPOLOGY, r"<(?:pci\s+busid|cpu\s[^>]*numaid)=", read_nccl_topology),)
