"""A catalog of parts, as YAML or JSON. catalog.yaml, beside this file, is the bundled one and shows every key."""

from collections import Counter
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import pydantic

from workbench.errors import WorkbenchError, choose
from workbench.files import PathLike, read_text, write_text
from workbench.formats.documents import format_yaml, parse_document
from workbench.formats.validation import AnyCaseModel, FaultReport, Integer, Number, checked
from workbench.wording import counted

VERSION = 2
SWITCH_NETWORKS = ("infiniband", "adaptive-ethernet", "roce")
_LISTS = ("switches", "cables", "transceivers", "nics")

Amount = Annotated[Number, pydantic.Field(ge=0, le=1e15)]
Positive = Annotated[Number, pydantic.Field(gt=0, le=1e6)]
Count = Annotated[Integer, pydantic.Field(ge=1, le=4096)]


class _Entry(AnyCaseModel):
    model_config = pydantic.ConfigDict(frozen=True)


class Part(_Entry):
    name: Annotated[str, pydantic.Field(min_length=1)]
    price: Amount
    watts: Amount | None = None
    source: str = ""


def _network(name: Any) -> str:
    return choose(str(name).replace("_", "-").replace(" ", "-"), SWITCH_NETWORKS, "network")


class Switch(Part):
    network: Annotated[str, checked(_network, keep=False)] = "infiniband"
    ports: Annotated[dict[Positive, Count], pydantic.Field(min_length=1)]
    cages: Count | None = None  # One for each of its fastest ports, by default.
    rack_units: Amount | None = None

    def ports_per_cage(self, port_gbps: float) -> int:
        return -(-self.ports[port_gbps] // (self.cages or min(self.ports.values())))


class Cable(Part):
    gbps: Positive
    reach_m: Positive
    optical: bool = False
    price_per_m: Amount = 0.0


class Transceiver(Part):
    gbps: Positive
    reach_m: Positive
    ports: Count = 1


class Nic(Part):
    gbps: Positive


class Floor(_Entry):
    hosts_per_rack: Count = 4
    in_rack_m: Positive = 2.0
    host_to_leaf_m: Positive = 20.0
    in_pod_m: Positive = 50.0
    between_pods_m: Positive = 100.0
    ports_per_host_module: Count = 1


class Catalog(_Entry):
    """Parts with their prices and watts, as `read_catalog` returns them.

    Attributes:
        version: Of the file's format.
        name, currency, note: Shown beside every cost.
        gpu_price, gpu_watts: What a GPU costs and draws, with its share of the host.
        kwh_price, years: The price of a kilowatt-hour, and how long the cluster is used.
        floor: The lengths of cables, by where their ends are.
        switches, cables, transceivers, nics: The parts. docs/buying.md lists their keys.

    >>> wb.read_catalog().switches[1].ports
    {400.0: 64, 200.0: 128}
    """

    version: Integer = VERSION
    name: str = "your catalog"
    currency: str = "USD"
    note: str = ""
    gpu_price: Amount = 38_000.0
    gpu_watts: Amount = 1275.0
    kwh_price: Amount = 0.1
    years: Positive = 5.0
    floor: Floor = pydantic.Field(default_factory=Floor)
    switches: Annotated[list[Switch], pydantic.Field(min_length=1)]
    cables: Annotated[list[Cable], pydantic.Field(min_length=1)]
    transceivers: list[Transceiver] = pydantic.Field(default_factory=list)
    nics: Annotated[list[Nic], pydantic.Field(min_length=1)]

    def write(self, path: PathLike) -> Path:
        """Write the catalog as YAML, to edit it. The bundled one keeps its comments.

        Args:
            path: The file to write.

        Returns:
            Its path.

        >>> wb.read_catalog(wb.read_catalog().write("mine.yaml")).currency
        'USD'
        """
        is_bundled = self == read_catalog()
        return write_text(path, _bundled_text() if is_bundled else format_yaml(self.model_dump(exclude_none=True)))

    def __repr__(self) -> str:
        parts = counted(sum(len(getattr(self, name)) for name in _LISTS), "part")
        return f"<Catalog {self.name!r}: {parts}, in {self.currency}>"

    __str__ = __repr__


CatalogLike = Catalog | PathLike | None
"""A catalog, the path of one, or None for the bundled one."""


def read_catalog(path: PathLike | None = None) -> Catalog:
    """A catalog of switches, cables, transceivers and NICs.

    Args:
        path: A YAML or JSON file. By default the bundled catalog, whose prices are public figures and no quotation.

    Returns:
        The catalog. Its `write(path)` saves a copy to edit.

    >>> [switch.name for switch in wb.read_catalog().switches]
    ['QM8700', 'QM9700', 'SN5600', 'Q3400-RA', 'S9321-64E']
    """
    if path is None:
        return _bundled().model_copy(deep=True)
    return _parsed(read_text(path), str(path))


def as_catalog(catalog: CatalogLike) -> Catalog:
    return catalog if isinstance(catalog, Catalog) else read_catalog(catalog)


def _bundled_text() -> str:
    return files("workbench.formats").joinpath("catalog.yaml").read_text("utf-8")


@cache
def _bundled() -> Catalog:
    return _parsed(_bundled_text(), "the bundled catalog")


def _parsed(text: str, source: str) -> Catalog:
    tree = parse_document(text, source) if text.strip() else None
    if not isinstance(tree, dict):
        raise WorkbenchError(f"{source} is not a catalog. Start from a copy: wb.read_catalog().write('catalog.yaml').")
    report = FaultReport(source, text)
    for key, version in tree.items():
        if str(key).lower() == "version" and str(version).removesuffix(".0") not in ("1", "2"):
            report.add((key,), f"version {version!r} is not known", f"This release reads versions 1 to {VERSION}.")
            raise report.error()
    catalog = report.require(Catalog, tree)
    for section in _LISTS:
        seen: Counter[str] = Counter()
        for position, part in enumerate(getattr(catalog, section)):
            seen[part.name.casefold()] += 1
            if seen[part.name.casefold()] > 1:
                report.add((section, position, "name"), f"{part.name!r} is used twice", "Rename one.")
    report.raise_any()
    return _migrated(catalog)


def _migrated(catalog: Catalog) -> Catalog:
    """Version 1 names no networks. A switch of a bundled model gets that one's, and any other stays adaptive."""
    if all("network" in switch.model_fields_set for switch in catalog.switches):
        return catalog.model_copy(update={"version": VERSION})
    known = {switch.name.casefold(): switch.network for switch in _bundled().switches}
    switches = [
        switch.model_copy(update={"network": known[switch.name.casefold()]})
        if "network" not in switch.model_fields_set and switch.name.casefold() in known
        else switch
        for switch in catalog.switches
    ]
    return catalog.model_copy(update={"version": VERSION, "switches": switches})
