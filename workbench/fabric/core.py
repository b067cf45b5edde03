"""The `Fabric` type."""

import copy
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from workbench.checks import float_array
from workbench.display import summary_html
from workbench.errors import WorkbenchError, choose, some, suggest
from workbench.fabric.completion import complete, island_warnings, positions
from workbench.fabric.networks import NETWORKS
from workbench.fabric.schemas import IS_DOWN, SCALE_UP, SUMMARY, UNLIMITED_GBPS
from workbench.notices import Noted, merged
from workbench.tables import TableLike
from workbench.wording import counted

if TYPE_CHECKING:
    import networkx as nx


class Fabric(Noted):
    """An immutable network: a table of nodes and a table of full-duplex links.

    Most come from `wb.read_fabric`, `wb.fat_tree` or `wb.clos`. In tables of your own, other declared columns are
    filled in, and any further columns are kept.

    Args:
        nodes: A table with `node` and `kind`. Endpoints are ranked in the order of their rows.
        links: A table with `source`, `target` and `capacity_gbps`, the rate each way.
        name: What messages and figures call it.
        network: What it is, which sets the default routing and transport of everything that runs on it:
            `"infiniband"`, `"roce"` (hashed Ethernet), `"adaptive-ethernet"`, `"ideal"` or `"configured"` (ONEx).
        warnings: Remarks on its making, as text or `wb.Notice` objects. Every result on this fabric repeats them.

    Example:
        >>> nodes = {"node": ["a", "b", "top"], "kind": ["endpoint", "endpoint", "switch"]}
        >>> links = {"source": ["a", "b"], "target": ["top", "top"], "capacity_gbps": [400, 200]}
        >>> wb.Fabric(nodes, links, name="pair")
        <Fabric 'pair' (ideal): 2 endpoints on 2 hosts, 1 switch, 2 links>
    """

    def __init__(
        self,
        nodes: TableLike,
        links: TableLike,
        *,
        name: str = "fabric",
        network: str = "ideal",
        warnings: Iterable[str] = (),
    ) -> None:
        self._nodes, self._links, self._link_ends, assumed = complete(nodes, links, name)
        self._link_ends.flags.writeable = False
        self._name = name
        self._network = choose(network, NETWORKS, "network")
        self.notices = merged(island_warnings(self._nodes, self._link_ends), warnings, assumed)

    @property
    def name(self) -> str:
        """What messages and figures call it."""
        return self._name

    @property
    def nodes(self) -> pl.DataFrame:
        """A row per endpoint, switch or component, with its `kind`, `tier`, `device` and `host`."""
        return self._nodes.clone()

    @property
    def links(self) -> pl.DataFrame:
        """A row per full-duplex link, with its name as `link`, its `tier`, `capacity_gbps` and `latency_us`."""
        return self._links.clone()

    @property
    def link_ends(self) -> np.ndarray:
        """The rows of `nodes` at each link's source and target, with shape (links, 2)."""
        return self._link_ends

    @property
    def endpoints(self) -> list[str]:
        """Endpoint names in rank order."""
        return self._nodes.filter(kind="endpoint")["node"].to_list()

    @property
    def storage(self) -> list[str]:
        """The names of the storage nodes, which flows can reach but ranks never use."""
        return self._nodes.filter(kind="storage")["node"].to_list()

    @property
    def network(self) -> str:
        """Its kind, such as `"infiniband"`, which sets the default routing and transport."""
        return self._network

    def node_rows(self, names: Iterable[str] | pl.Series) -> np.ndarray:
        """Where some nodes are in `nodes`.

        Args:
            names: Node names. An unknown one is an error.

        Returns:
            A row number for each name.

        Example:
            >>> fabric = wb.clos(8, 4)
            >>> fabric.nodes[fabric.node_rows(["host0", "leaf1"])]["kind"].to_list()
            ['endpoint', 'switch']
        """
        return self._rows(names, self._nodes["node"])

    def link_rows(self, names: Iterable[str] | pl.Series) -> np.ndarray:
        """Where some links are in `links`, and so in any array of capacities or gradients.

        Args:
            names: Link names. An unknown one is an error.

        Returns:
            A row number for each name.

        Example:
            >>> fabric = wb.clos(8, 4)
            >>> fabric.link_rows(fabric.links["link"][2:4]).tolist()
            [2, 3]
        """
        return self._rows(names, self._links["link"])

    def _rows(self, names: Iterable[str] | pl.Series, known: pl.Series) -> np.ndarray:
        wanted = names if isinstance(names, pl.Series) else pl.Series(list(names), dtype=pl.String, strict=False)
        rows = positions(wanted, known)
        if (rows < 0).any():
            missing = wanted.filter(rows < 0).unique(maintain_order=True)
            raise WorkbenchError(f"{self._name} has no {known.name} {some(missing)}. {suggest(missing[0], known)}")
        return rows

    def replace(
        self,
        *,
        nodes: TableLike = None,
        links: TableLike = None,
        name: str | None = None,
        network: str | None = None,
        warnings: Iterable[str] = (),
    ) -> "Fabric":
        """This fabric with some parts replaced. The tables are checked again.

        Args:
            nodes, links: New tables; by default this fabric's.
            name: A new name.
            network: Another kind of network, as in `wb.Fabric`.
            warnings: Added to this fabric's.

        Returns:
            A new fabric.

        Example:
            >>> fabric = wb.clos(8, 4)
            >>> fabric.replace(links=fabric.links.with_columns(latency_us=5.0)).links["latency_us"].max()
            5.0
        """
        return Fabric(
            self._nodes if nodes is None else nodes,
            self._links if links is None else links,
            name=name or self._name,
            network=network or self._network,
            # New tables may join the islands.
            warnings=(*(notice for notice in self.notices if notice.code != "islands"), *warnings),
        )

    def with_capacity(self, capacity_gbps: ArrayLike, *, warnings: Iterable[str] = ()) -> "Fabric":
        """This fabric with other link rates. It is much quicker than `replace`.

        Args:
            capacity_gbps: A rate for each row of `links`. 0 takes a link down.
            warnings: Added to this fabric's.

        Returns:
            A new fabric.

        Example:
            >>> fabric = wb.clos(8, 4, link_gbps=400)
            >>> fabric.with_capacity(fabric.links["capacity_gbps"] * 2).links["capacity_gbps"].max()
            800.0
        """
        gbps = float_array(capacity_gbps, "capacity_gbps")
        if gbps.shape != (self._links.height,) or not (gbps >= 0).all():
            raise WorkbenchError(
                f"Give {counted(self._links.height, 'capacity')}, one for each link, all of at least 0."
            )
        changed = copy.copy(self)
        changed._links = self._links.with_columns(capacity_gbps=np.minimum(gbps, UNLIMITED_GBPS))
        changed.notices = merged(self.notices, warnings)
        return changed

    def oriented_links(self) -> pl.DataFrame:
        """Which end of each link is nearer the hosts.

        Returns:
            `links`, with `lower_device`, `upper_device`, `lower_level` and `upper_level` added.

        Example:
            >>> wb.clos(8, 4).oriented_links().select("lower_device", "upper_device").row(0)
            ('host0', 'leaf0')
        """
        level, device = self._nodes["level"].to_numpy(), self._nodes["device"]
        source, target = self._link_ends.T
        falling = level[source] > level[target]
        lower, upper = np.where(falling, [target, source], [source, target])
        return self._links.with_columns(
            lower_device=device[lower], upper_device=device[upper], lower_level=level[lower], upper_level=level[upper]
        )

    def summary(self) -> pl.DataFrame:
        """Counts, capacity and real oversubscription for each tier of links, from the hosts up.

        Returns:
            A row per tier.

        Example:
            >>> wb.clos(8, 4, oversubscription=2).summary().select("tier", "capacity_gbps", "oversubscription").rows()
            [('host-leaf', 3200.0, None), ('leaf-spine', 1600.0, 2.0)]
        """
        links = self.oriented_links().with_columns(rising=pl.col("lower_level") < pl.col("upper_level"))
        gbps = pl.col("capacity_gbps")
        down = links.filter("rising").group_by(device="upper_device").agg(down=gbps.sum())
        up = links.filter("rising").group_by("tier", device="lower_device").agg(up=gbps.sum())
        ratios = (
            up.join(down, on="device")
            .group_by("tier")
            .agg(
                oversubscription=pl.when(pl.col("up").sum() > 0).then(pl.col("down").sum() / pl.col("up").sum()),
                worst_oversubscription=(pl.col("down") / pl.col("up")).filter(pl.col("up") > 0).max(),
            )
        )
        limited = gbps < UNLIMITED_GBPS
        tiers = links.group_by("tier").agg(
            links=pl.len(),
            links_down=IS_DOWN.sum(),
            lower_devices=pl.col("lower_device").n_unique(),
            upper_devices=pl.col("upper_device").n_unique(),
            capacity_gbps=pl.when(limited.any()).then(gbps.filter(limited).sum()),
            height=(pl.col("lower_level") + pl.col("upper_level")).min(),
        )
        return SUMMARY.arrange(tiers.join(ratios, on="tier", how="left").sort("height", "tier").drop("height"))

    def to_networkx(self) -> "nx.MultiGraph":
        """The fabric for NetworkX's graph algorithms.

        Returns:
            A multigraph with an edge per link, keyed by link name. Every other column is an attribute. As a graph
            keeps neither the direction nor the order of its edges, each also has `from_node` and `link_row`.

        Example:
            >>> wb.clos(8, 4, spines=2).to_networkx().degree["leaf0"]
            6
        """
        import networkx as nx

        graph = nx.MultiGraph(name=self._name, network=self._network)
        graph.add_nodes_from((row.pop("node"), row) for row in self._nodes.iter_rows(named=True))
        links = self._links.with_columns(from_node="source", link_row=pl.int_range(pl.len()))
        graph.add_edges_from(
            (row.pop("source"), row.pop("target"), row["link"], row) for row in links.iter_rows(named=True)
        )
        return graph

    def _facts(self) -> str:
        endpoints = counted(self._nodes.filter(kind="endpoint").height, "endpoint")
        hosts = counted(self._nodes.filter(pl.col("kind") != "storage")["host"].drop_nulls().n_unique(), "host")
        storage = f", {counted(len(self.storage), 'storage node')}" if self.storage else ""
        outside = self._nodes.filter(pl.col("host").is_null(), pl.col("tier") != SCALE_UP)
        switches = counted(outside["device"].n_unique(), "switch")
        return f"{endpoints} on {hosts}{storage}, {switches}, {counted(self._links.height, 'link')}"

    def __repr__(self) -> str:
        return f"<Fabric {self._name!r} ({self._network}): {self._facts()}>"

    def _repr_html_(self) -> str:
        return summary_html(
            self._name, f"{self._facts()}; {NETWORKS[self._network].words}", self.summary(), self.notices
        )


def check_fabric(fabric: object, role: str = "") -> None:
    """Refuse anything but a `Fabric`. `role` names the argument where that could be in doubt."""
    if not isinstance(fabric, Fabric):
        expected = f"a fabric as {role}" if role else "a fabric"
        raise WorkbenchError(f"Expected {expected}, not {type(fabric).__name__}. Use wb.read_fabric or wb.clos.")
