"""Follows cables through patch panels, and gives each leg of a breakout cable a port of its own.

The cables here also have a `part` at each end, which is one of `PARTS` or null for an interface, and `breakout`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import polars as pl

from workbench.errors import some
from workbench.formats.cabling.table import CABLES, ENDS
from workbench.notices import Notice, assumption, warning
from workbench.wording import counted

PARTS = {
    "front": r"(?i)front\W?port",
    "rear": r"(?i)rear\W?port",
    "other": r"(?i)power|console\W?(server)?\W?port|circuit",
}
PATCHED = CABLES | {"source_part": pl.String, "target_part": pl.String, "breakout": pl.Boolean}

RearPorts = Mapping[tuple[str, str], tuple[str, int]]
"""For a panel and one of its front ports, the rear port behind it and the position there."""

_MOST_PANELS = 64


class _Socket(NamedTuple):
    device: str
    part: str | None
    port: str


def part_of(kind: pl.Expr) -> pl.Expr:
    """From NetBox's type of an end, such as `dcim.frontport` or `Power Outlet`."""
    return pl.coalesce(pl.when(kind.str.contains(pattern)).then(pl.lit(part)) for part, pattern in PARTS.items())


def paired(firsts: list[Any], seconds: list[Any]) -> list[tuple[Any, Any]]:
    """The legs of a cable with several ends: one to one if both sides have as many, and else fanned out."""
    if not firsts or not seconds:
        return []
    legs = max(len(firsts), len(seconds))
    return [(firsts[leg * len(firsts) // legs], seconds[leg * len(seconds) // legs]) for leg in range(legs)]


def through_panels(cables: pl.DataFrame, rear_ports: RearPorts) -> tuple[pl.DataFrame, list[Notice]]:
    """Only cables between interfaces. Without `rear_ports`, a front port leads to the rear port of the same name."""
    parts = pl.col("source_part", "target_part")
    is_other, is_direct = pl.any_horizontal(parts.eq_missing("other")), pl.all_horizontal(parts.is_null())
    notices = []
    if others := cables.filter(is_other).height:
        text = f"Left out {counted(others, 'cable')} of power, consoles or circuits."
        notices.append(assumption("other-cables", text))
    panels = _Panels(cables.filter(~is_other, ~is_direct), rear_ports)
    links = pl.DataFrame(list(panels.links()), schema=cables.schema)
    hint = "Give the API's list of front ports too, which has each one's rear port."
    if panels.by_name and links.height:
        text = f"Joined the front and rear ports of one name on the patch panels {some(sorted(panels.by_name), 3)}."
        notices.append(warning("panels-by-name", text, hint))
    if panels.dead_ends:
        ports = sorted(f"{end.device} {end.port}" for end in panels.dead_ends)
        text = f"Left out {counted(len(ports), 'cable')} that a patch panel leads to no interface ({some(ports, 3)})."
        notices.append(warning("dead-end-cables", text, hint))
    return pl.concat([cables.filter(is_direct), links]), notices


class _Panels:
    def __init__(self, cables: pl.DataFrame, rear_ports: RearPorts) -> None:
        self.by_name: set[str] = set()
        self.dead_ends: set[_Socket] = set()
        self._rear_ports = rear_ports
        self._front_ports: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
        for (panel, front), (rear, position) in rear_ports.items():
            self._front_ports[panel, rear][position] = front
        self._mapped = {panel for panel, _ in rear_ports}
        self._cabled: dict[_Socket, list[tuple[_Socket, dict[str, Any]]]] = defaultdict(list)
        for row in cables.iter_rows(named=True):
            first, second = (_Socket(row[end], row[f"{end}_part"], row[f"{end}_port"]) for end in ENDS)
            self._cabled[first].append((second, row))
            self._cabled[second].append((first, row))

    def links(self) -> Iterator[dict[str, Any]]:
        """A row for each pair of interfaces that the panels join."""
        seen = set()
        for start in [socket for socket in self._cabled if socket.part is None]:
            for socket, cable in self._cabled[start]:
                end, path = self._traced(socket, cable)
                if end is None:
                    self.dead_ends.add(start)
                elif (pair := frozenset((start, end))) not in seen:
                    seen.add(pair)
                    yield _link(start, end, path)

    def _traced(self, socket: _Socket, cable: dict[str, Any]) -> tuple[_Socket | None, list[dict[str, Any]]]:
        path, positions = [cable], list[int]()
        while socket.part is not None:
            onward = self._cabled.get(self._behind(socket, positions))
            if not onward or len(path) > _MOST_PANELS:
                return None, path
            socket, cable = onward[0]
            path.append(cable)
        return socket, path

    def _behind(self, socket: _Socket, positions: list[int]) -> _Socket:
        """The port on the panel's other face. A trunk carries several front ports, each at its position."""
        panel, part, port = socket
        if panel not in self._mapped:
            self.by_name.add(panel)
            return _Socket(panel, "rear" if part == "front" else "front", port)
        if part == "front":
            rear, position = self._rear_ports.get((panel, port), ("", 1))
            if len(self._front_ports[panel, rear]) > 1:
                positions.append(position)
            return _Socket(panel, "rear", rear)
        fronts = self._front_ports[panel, port]
        if len(fronts) > 1:
            return _Socket(panel, "front", fronts.get(positions.pop(), "") if positions else "")
        return _Socket(panel, "front", next(iter(fronts.values()), ""))


def _link(start: _Socket, end: _Socket, path: list[dict[str, Any]]) -> dict[str, Any]:
    lengths_m = [cable["length_m"] for cable in path]
    return path[0] | {
        **{"source": start.device, "source_port": start.port, "source_part": None},
        **{"target": end.device, "target_port": end.port, "target_part": None},
        "gbps": min((cable["gbps"] for cable in path if cable["gbps"] is not None), default=None),
        "length_m": None if None in lengths_m else sum(lengths_m),
        **{name: any(cable[name] for cable in path) for name in ("down", "breakout")},
    }


def split_breakouts(cables: pl.DataFrame) -> pl.DataFrame:
    """The port `1` that breaks out becomes `1:1`, `1:2` and so on. Adds `source_legs` and `target_legs`."""
    cables = cables.with_columns(row=pl.int_range(pl.len()))
    ends = pl.concat(
        cables.filter("breakout").select(
            "row", side=pl.lit(end), at=end, port=f"{end}_port", far=far, far_port=f"{far}_port"
        )
        for end, far in (ENDS, ENDS[::-1])
    )
    ends = ends.sort("far", "far_port").with_columns(
        legs=pl.len().over("at", "port"), leg=pl.int_range(1, pl.len() + 1).over("at", "port")
    )
    for end in ENDS:
        legs = ends.filter(pl.col("legs") > 1, side=end).select("row", "leg", pl.col("legs").alias(f"{end}_legs"))
        cables = cables.join(legs, on="row", how="left", maintain_order="left")
        port = pl.col(f"{end}_port")
        cables = cables.with_columns(pl.coalesce(port + ":" + pl.col("leg").cast(pl.String), port)).drop("leg")
    return cables.drop("row")
