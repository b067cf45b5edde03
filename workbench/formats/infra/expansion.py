"""Expands a blueprint into a row per node and link. Each template is expanded once, then tiled as arrays."""

from array import array
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from workbench.formats.infra.blueprint import Blueprint, Device, DevicePart, Edge, LinkType, Reference
from workbench.formats.validation import FaultReport, KeyPath, format_path
from workbench.limits import check_limit
from workbench.notices import Notice, warning
from workbench.wording import counted


@dataclass
class _Layout:
    """Where each part lies among the nodes of one device, and the links that the device itself declares."""

    device: Device
    nodes: int = 0
    links: int = 0
    depth: int = 1
    longest_name: int = 0
    has_accelerator: bool = False
    # Each part with its first row and its inside.
    parts: dict[str, tuple[DevicePart, int, "_Layout | None"]] = field(default_factory=dict)
    own_links: array = field(default_factory=lambda: array("q"))  # Source, target and edge number, in turn.


class InfraExpansion:
    """Checks every reference of a blueprint, and its size against the limits, before any table is built.

    Attributes:
        edges: Each edge of each device, with its link type and the name of that device (None for the cluster).
    """

    def __init__(self, blueprint: Blueprint, report: FaultReport) -> None:
        self.edges: list[tuple[Edge, LinkType, str | None]] = []
        self.warnings: list[Notice] = []
        self._blueprint, self._report = blueprint, report
        self._layouts: dict[str, _Layout | None] = {}
        self._rows_listed = 0
        for name, device in blueprint.devices.items():
            if device and name not in self._layouts:
                self._layouts[name] = self._lay_out(device, (name,))
        self._cluster = self._lay_out(blueprint.cluster, ())

    def tables(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Nodes (node, role, device, template, part) and links (source and target rows, and the number in `edges`)."""
        nodes, links = self._tiled(self._cluster, {})
        return nodes, pl.DataFrame(links, schema=["source", "target", "edge"], orient="row")

    def select(self, reference: Reference, at: KeyPath) -> list[int]:
        """The rows of all nodes at or inside what `reference` names."""
        return self._rows(self._cluster, reference, at, whole_devices=True)

    def _lay_out(self, device: Device, within: tuple[str, ...]) -> _Layout:
        source, layout = self._report.source, _Layout(device)
        check_limit("nesting", len(within), f"The nesting of devices in {source}")
        for name, part in device.parts.items():
            inside = self._inside(part, within) if part and part.device is not None else None
            if part is None or (part.device is not None and inside is None):
                continue
            layout.parts[name] = part, layout.nodes, inside
            layout.nodes += part.count * (max(inside.nodes, 1) if inside else 1)
            layout.has_accelerator |= inside.has_accelerator if inside else part.role == "xpu"
            layout.longest_name = max(layout.longest_name, len(name) + (inside.longest_name if inside else 0))
            if inside:
                layout.links += part.count * inside.links
                layout.depth = max(layout.depth, inside.depth + 1)
        check_limit("nesting", layout.depth, f"The nesting of devices in {source}")
        check_limit("nodes", layout.nodes, f"{device.name!r} in {source}")
        check_limit("file_bytes", layout.nodes * layout.longest_name, f"The text of all node names in {source}")
        for edge in device.edges:
            self._join(layout, edge, within[-1] if within else None)
        layout.links += len(layout.own_links) // 3
        check_limit("links", layout.links, f"{device.name!r} in {source}")
        return layout

    def _inside(self, part: DevicePart, within: tuple[str, ...]) -> _Layout | None:
        name, devices = str(part.device), self._blueprint.devices
        if name not in devices:
            self._report.add_unknown(part.at, "device", name, devices)
        elif name in within:
            self._report.add(part.at, f"{name!r} contains itself", "Remove this component, or name another device.")
        elif name not in self._layouts and (device := devices[name]):
            self._layouts[name] = self._lay_out(device, (*within, name))
        return self._layouts.get(name)

    def _join(self, layout: _Layout, edge: Edge, owner: str | None) -> None:
        first, second = self._rows(layout, edge.first, edge.at), self._rows(layout, edge.second, edge.at)
        if edge.link not in layout.device.links:
            self._report.add_unknown(edge.at, "link", edge.link, layout.device.links)
        link_type = layout.device.links.get(edge.link)
        if not (first and second and link_type):
            return
        number = len(self.edges)
        self.edges.append((edge, link_type, owner))
        if edge.scheme == "many2many":
            self._count(len(first) * len(second))
            crossed = np.stack(np.meshgrid(first, second, number, indexing="ij"), axis=-1, dtype=np.int64)
            layout.own_links.frombytes(crossed[crossed[..., 0] != crossed[..., 1]].tobytes())
            return
        if edge.scheme == "ring":
            first = list(dict.fromkeys(first + second))
            second = first[1:] + first[:1]
        elif len(first) != len(second):
            self._warn(
                edge.at,
                f"joins {counted(len(first), 'end')} to {len(second)} one to one, so the extra ones are left out",
            )
        elif first == second:
            self._warn(edge.at, "joins each end to itself, which makes no link")
        for source, target in zip(first, second, strict=False):
            if source != target:
                layout.own_links.extend((source, target, number))

    def _rows(self, layout: _Layout, reference: Reference, at: KeyPath, whole_devices: bool = False) -> list[int]:
        """The rows that a reference names within a device, outer index first; none if it has a fault."""
        rows, name = [0], ""
        inside: _Layout | None = layout
        for wanted, index in reference:
            if inside is None:
                self._report.add(at, f"{name!r} is no device, so it has no {wanted!r}", f"End the name at {name!r}.")
                return []
            name = wanted
            if name not in inside.parts:
                if name not in inside.device.parts:
                    what = "instance" if inside.device is self._blueprint.cluster else "component"
                    self._report.add_unknown(at, what, name, inside.device.parts)
                return []
            part, first_row, inside = inside.parts[name]
            stride = inside.nodes if inside else 1
            copies = self._copies(name, part.count, index, at)
            rows = [row + first_row + copy * stride for row in rows for copy in copies]
        if inside and rows:
            if not whole_devices:
                example = f"{name}[0].{next(iter(inside.device.parts), 'port')}[0]"
                self._report.add(at, f"{name!r} is a device, not a component", f"Reach inside it, as in {example}.")
                return []
            rows = [row + offset for row in rows for offset in range(inside.nodes)]
        if len(rows) > 1:
            self._count(len(rows) // 2)
        return rows

    def _copies(self, name: str, count: int, index: int | slice, at: KeyPath) -> range | list[int]:
        if isinstance(index, int) and -count <= index < count:
            return [index % count]
        valid = f"Use {name}.0" + f" to {name}.{count - 1}" * (count > 1) + ", or raise its count."
        if isinstance(index, int):
            self._report.add(at, f"there is no {name}.{index}, as {name!r} has count {count}", valid)
            return []
        if not (copies := range(count)[index]):
            self._report.add(at, f"the slice of {name!r} selects nothing, as it has count {count}", valid)
        elif max(abs(index.start or 0), abs(index.stop or 0)) > count:
            self._warn(at, f"slices {name!r} past its count of {count}, so the slice is cut short")
        return copies

    def _count(self, rows: int) -> None:
        """A short file can name millions of rows many times over, so all of them count against one limit."""
        self._rows_listed += rows
        if rows > 1:
            check_limit("links", self._rows_listed, f"What the edges and slices in {self._report.source} expand to")

    def _warn(self, at: KeyPath, problem: str) -> None:
        self.warnings.append(warning("short-edge", f"{format_path(at)} {problem}."))

    def _tiled(
        self, layout: _Layout, done: dict[int, tuple[pl.DataFrame, np.ndarray]]
    ) -> tuple[pl.DataFrame, np.ndarray]:
        """One device's nodes and links. `device` is null unless it is an enclosure of other boxes, such as a rack."""
        if id(layout) in done:
            return done[id(layout)]
        only_devices = all(inside for _, _, inside in layout.parts.values())
        encloses = layout is self._cluster or (only_devices and layout.has_accelerator)
        nodes, links = [], []
        for name, (part, first_row, inside) in layout.parts.items():
            prefix = f"{name}." + pl.int_range(part.count, eager=True).cast(pl.String)
            if inside is None:
                columns = {"role": part.role, "device": None, "template": layout.device.name, "part": name}
                constants = {column: pl.lit(value, pl.String) for column, value in columns.items()}
                nodes.append(prefix.to_frame("node").with_columns(**constants))
                continue
            inner_nodes, inner_links = self._tiled(inside, done)
            copy, row = np.divmod(np.arange(part.count * inside.nodes), inside.nodes)
            outer = pl.lit(prefix[copy])
            device = pl.concat_str(outer, "device", separator=".", ignore_nulls=True)
            nodes.append(
                inner_nodes[row].with_columns(
                    node=outer + "." + pl.col("node"), device=device if encloses else pl.lit(None, pl.String)
                )
            )
            shifts = (first_row + np.arange(part.count) * inside.nodes)[:, None, None] * np.array([1, 1, 0])
            links.append((inner_links + shifts).reshape(-1, 3))
        links.append(np.frombuffer(layout.own_links, dtype=np.int64).reshape(-1, 3))
        done[id(layout)] = pl.concat(nodes, rechunk=True), np.concatenate(links)
        return done[id(layout)]
