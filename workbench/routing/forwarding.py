"""Routes that follow a subnet manager's unicast forwarding tables."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from workbench.display import summary_html
from workbench.errors import RoutingError
from workbench.fabric.core import Fabric
from workbench.fabric.guids import INFINIBAND_NODES, cable_ends, guid_rows
from workbench.limits import check_limit
from workbench.routing.inside_hosts import Hops, InsideHosts
from workbench.tables import Column, Schema
from workbench.wording import counted

ENTRIES = Schema(
    "forwarding.entries",
    "a switch's route to one destination",
    Column("switch_guid", pl.String, "the switch"),
    Column("lid", pl.Int64, "the destination's LID"),
    Column("port", pl.Int64, "the port that traffic leaves by; 0 is the switch itself"),
)
DESTINATIONS = Schema(
    "forwarding.destinations",
    "a LID whose owner the dump names",
    Column("lid", pl.Int64, "the LID"),
    Column("guid", pl.String, "its port's GUID"),
)
NO_PORT = 255


class ForwardingHoleError(RoutingError):
    """Forwarding tables have no entry for a destination, or one that leads nowhere.

    >>> issubclass(wb.ForwardingHoleError, wb.RoutingError)
    True
    """


class ForwardingLoopError(RoutingError):
    """Forwarding tables send traffic round in a circle.

    >>> issubclass(wb.ForwardingLoopError, wb.RoutingError)
    True
    """


@dataclass(frozen=True, eq=False, repr=False)
class Forwarding:
    """A subnet manager's forwarding tables, to pass as `routing`.

    An HCA sends from its lowest live port to the destination's lowest LID. Adaptive routing is not in these tables.
    GPUs that scale-up links join use those, and a GPU without a live cable sends through its host's nearest one.

    Attributes:
        entries: Each switch's port for each destination LID.
        destinations: The owner of each LID, where the dump names it.
        name: What results call this routing.
        warnings: What was skipped in reading.

    >>> fabric = wb.read_fabric("data/infiniband/before.ibnetdiscover.txt")
    >>> rows = [fabric.nodes["node"].index_of(node) for node in ("leaf0", "gpu00 mlx5_0", "gpu01 mlx5_0")]
    >>> guid, lid = fabric.nodes["guid"][rows[0]], fabric.nodes["lid"][rows[2]]
    >>> with open("leaf0.ibroute", "w") as dump:
    ...     print(f"Unicast lids [0-99] of switch Lid 1 guid {guid} ('leaf0'):\\n0x{lid:04x} 002", file=dump)
    >>> pairs, directed_links = wb.read_forwarding("leaf0.ibroute").walk(fabric, rows[1:2], rows[2:])
    >>> fabric.links["link"][directed_links // 2].to_list()
    ['gpu00 mlx5_0[1]--leaf0[1]', 'gpu01 mlx5_0[1]--leaf0[2]']
    """

    entries: pl.DataFrame
    destinations: pl.DataFrame
    name: str = "forwarding tables"
    warnings: tuple[str, ...] = ()

    def walk(self, fabric: Fabric, source_rows: np.ndarray, target_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The hops that the tables give between pairs of nodes.

        Args:
            fabric: Cabling with the switches' GUIDs.
            source_rows, target_rows: The two ends of each pair, as rows of `fabric.nodes`.

        Returns:
            For each hop, its pair's position and its directed link; by pair, in travel order.
        """
        sources, targets = np.asarray(source_rows, np.int64), np.asarray(target_rows, np.int64)
        inside = InsideHosts(fabric)
        stays = inside.joins(sources, targets)
        leaving = np.flatnonzero((sources != targets) & ~stays)
        hops = [
            *inside.across(np.flatnonzero((sources != targets) & stays), sources, targets),
            *inside.out_of(leaving, sources),
            *self._between_nics(fabric, leaving, inside.nic[sources], inside.nic[targets]),
            *inside.into(leaving, targets),
        ]
        pairs, links = (np.concatenate(column) for column in zip(*hops, strict=True))
        order = np.argsort(pairs, kind="stable")
        return pairs[order], links[order]

    def _between_nics(self, fabric: Fabric, pair: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> list[Hops]:
        lookup = _Lookup(self, fabric, targets)
        pair = pair[sources[pair] != targets[pair]]
        at = checkpoint = sources[pair]
        hops, entries = list[Hops](), 0
        while len(pair):
            link = lookup.next_link(at, pair, first=not hops)
            entries += len(pair)
            check_limit("route_entries", entries, f"The routes of {self.name}")
            hops.append((pair, link))
            at = lookup.heads[link]
            if (looped := at == checkpoint).any():
                raise lookup.loop_error(at[looped][0], pair[looped][0])
            # Brent's rule: moving the checkpoint at each power of two finds any loop, without keeping the paths.
            if (len(hops) + 1).bit_count() == 1:
                checkpoint = at
            going = at != targets[pair]
            pair, at, checkpoint = pair[going], at[going], checkpoint[going]
        return hops

    def _facts(self) -> str:
        switches, lids = (self.entries[column].n_unique() for column in ("switch_guid", "lid"))
        return f"{counted(switches, 'switch')}, {counted(lids, 'LID')}, {counted(self.entries.height, 'entry')}"

    def __repr__(self) -> str:
        return f"<Forwarding {self.name!r}: {self._facts()}>"

    def _repr_html_(self) -> str:
        return summary_html(self.name, self._facts(), notices=self.warnings)


class _Lookup:
    """The tables laid over one fabric, as arrays, for the given targets."""

    def __init__(self, tables: Forwarding, fabric: Fabric, targets: np.ndarray) -> None:
        self.tables, self.fabric, self.targets = tables, fabric, targets
        nodes, ends = INFINIBAND_NODES.arrange(fabric.nodes), cable_ends(fabric)
        self.names, self.heads = nodes["node"], ends["peer_row"].to_numpy()
        self.is_switch = (nodes["kind"] == "switch").to_numpy()
        self.slot = np.cumsum(self.is_switch) - 1
        guids = tables.entries["switch_guid"].unique()
        switches = pl.DataFrame({"switch_guid": guids, "row": guid_rows(fabric, guids)}).drop_nulls()
        switches = switches.filter(self.is_switch[switches["row"].to_numpy()])
        if switches.is_empty():
            raise RoutingError(
                f"{tables.name} has a table for no switch of {fabric.name}. Read cabling that has their GUIDs."
            )

        self.lids = self._lids(nodes)[targets]
        lids, self.column = np.unique(self.lids, return_inverse=True)
        check_limit("route_entries", self.is_switch.sum() * len(lids), f"The tables of {tables.name}")
        entries = tables.entries.join(pl.DataFrame({"lid": lids}).with_row_index("column"), on="lid").join(
            switches, on="switch_guid"
        )
        self.ports = np.full((self.is_switch.sum(), len(lids)), NO_PORT, np.uint8)
        self.ports[self.slot[entries["row"].to_numpy()], entries["column"].to_numpy()] = entries["port"].to_numpy()

        live = ends.filter(pl.col("capacity_gbps") > 0, pl.col("port").is_between(1, NO_PORT - 1)).sort("port")
        row, port, link = (live[column].to_numpy() for column in ("row", "port", "directed_link"))
        on_switch = self.is_switch[row]
        self.link_at_port = np.full((len(self.ports), NO_PORT + 1), -1)
        self.link_at_port[self.slot[row[on_switch]], port[on_switch]] = link[on_switch]
        self.lowest_link = np.full(nodes.height, -1)
        cabled, lowest = np.unique(row, return_index=True)
        self.lowest_link[cabled] = link[lowest]

    def _lids(self, nodes: pl.DataFrame) -> np.ndarray:
        """Each node's LID, or -1. LIDs get reassigned, so the dump's own word comes before the cabling's."""
        named = self.tables.destinations
        if named.is_empty():
            return nodes["lid"].fill_null(-1).to_numpy()
        owners = named.with_columns(row=guid_rows(self.fabric, named["guid"])).drop_nulls("row")
        owners = owners.group_by("row").agg(pl.col("lid").min())
        lids = np.full(nodes.height, -1)
        lids[owners["row"].to_numpy()] = owners["lid"].to_numpy()
        return lids

    def next_link(self, at: np.ndarray, pair: np.ndarray, first: bool = False) -> np.ndarray:
        """The directed link that each pair's traffic takes from where it is. Only its own source HCA sends it on."""
        port = self.ports[self.slot[at], self.column[pair]]
        link = np.where(
            self.is_switch[at], self.link_at_port[self.slot[at], port], self.lowest_link[at] if first else -1
        )
        if (stuck := np.flatnonzero(link < 0)).size:
            raise self._hole_error(int(at[stuck[0]]), pair[stuck[0]], port[stuck[0]], first)
        return link

    def _hole_error(self, at: int, pair: int, port: int, first: bool) -> ForwardingHoleError:
        node, lid = self.names[at], self.lids[pair]
        if not self.is_switch[at]:
            problem = f"its source {node!r} has no live cable" if first else f"they deliver it to {node!r}"
        elif lid < 0:
            problem = "its LID is not known"
        elif port == NO_PORT:
            problem = f"{node!r} has no entry for its LID {lid}"
        else:
            problem = f"{node!r} sends its LID {lid} to port {port}, which has no live cable"
        return ForwardingHoleError(
            f"The tables of {self.tables.name} have a hole for traffic to {self.names[int(self.targets[pair])]!r}: "
            f"{problem}. Dump the tables and the cabling at the same time, after the subnet manager has rerouted."
        )

    def loop_error(self, start: int, pair: int) -> ForwardingLoopError:
        circle = [start]
        while len(circle) == 1 or circle[-1] != start:
            circle.append(self.heads[self.next_link(np.array(circle[-1:]), np.array([pair]))[0]])
        return ForwardingLoopError(
            f"The tables of {self.tables.name} have a loop for traffic to {self.names[int(self.targets[pair])]!r}: "
            f"{' -> '.join(self.names[np.array(circle)])}. Dump them again after the subnet manager's sweep."
        )
