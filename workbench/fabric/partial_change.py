"""The fabrics between two states: the first, with only some of a diff's changes made."""

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError
from workbench.fabric.completion import positions
from workbench.fabric.components import connected_parts
from workbench.fabric.core import Fabric
from workbench.fabric.diff import diff_fabrics, match_nodes
from workbench.fabric.guids import INFINIBAND_LINKS, INFINIBAND_NODES
from workbench.fabric.interfaces import port_key
from workbench.fabric.ports import cable_table
from workbench.notices import gathering_warnings


class PartialChange:
    """Nodes keep the names and rows that they had before, so that one workload runs on every such fabric."""

    def __init__(self, before: Fabric, after: Fabric) -> None:
        _check_rates_compare(before, after)
        with gathering_warnings() as unseen:
            diff = diff_fabrics(before, after)
        self._before, self.after, self.diff = before, after, diff
        self.unseen = unseen
        """Warnings of the cables that the diff leaves out, since LLDP did not look at them."""
        old, new = INFINIBAND_NODES.arrange(before.nodes), INFINIBAND_NODES.arrange(after.nodes)
        rows = _rows_before(before, after, diff)
        taken = pl.col("node").is_in(old["node"].implode())
        fresh = new.with_columns(node=pl.when(taken).then(pl.col("node") + " (new)").otherwise("node"))
        names = old["node"].gather(rows).fill_null(fresh["node"])
        self._nodes = pl.concat([old, fresh.filter(rows.is_null())], how="diagonal_relaxed")
        addresses = new.select("guid", "lid", node=names)
        self._readdressed_nodes = self._nodes.update(addresses, on="node")

        links = after.links.with_columns(source=names[after.link_ends[:, 0]], target=names[after.link_ends[:, 1]])
        self._new_links = links.select(pl.all().gather(_link_rows(after, diff["new_link"]))).drop("link")
        self._old_rows = _link_rows(before, diff["old_link"])
        self.rewires = (~diff["reason"].is_in(["rate", "replaced_hca"])).fill_null(True).to_numpy()
        """Whether each change moves a cable, and so needs other routes."""
        self.groups = _groups(diff.with_columns(pl.col("new_target").replace(after.nodes["node"], names)))
        """A number shared by changes that can only be made together, such as two cables that swapped ports."""

    def fabric(self, made: np.ndarray, *, new_addresses: bool = False) -> Fabric:
        """The fabric with the changes that `made` marks. `new_addresses` gives every node its later GUID and LID."""
        # A cable that stays in place has the rate that `made` says, and the port GUID that the addresses say.
        swapped = pl.Series(np.where(self.rewires, made, new_addresses))
        gbps = self.diff["new_gbps"].zip_with(pl.Series(made), self.diff["old_gbps"])
        old = self._before.links.with_columns(order=pl.int_range(pl.len()))
        new = (
            self._new_links.with_columns(capacity_gbps=gbps, order=self._old_rows).filter(swapped).drop_nulls("source")
        )
        old = old.update(pl.DataFrame({"order": self._old_rows, "capacity_gbps": gbps}).drop_nulls(), on="order")
        kept = old.filter(~pl.col("order").is_in(self._old_rows.filter(swapped).implode()))
        links = pl.concat([kept, new], how="diagonal_relaxed").sort("order", nulls_last=True, maintain_order=True)
        nodes = self._readdressed_nodes if new_addresses else self._nodes
        return self._before.replace(nodes=nodes, links=links.drop("order"))


def _groups(diff: pl.DataFrame) -> np.ndarray:
    """Changes belong together if one frees a port that another takes."""
    sockets = pl.concat(
        diff.select(
            change=pl.int_range(pl.len()),
            socket=pl.concat_str(
                pl.coalesce(f"{role}_guid", role), port_key(f"{role}_port", f"{role}_interface"), separator=":"
            ),
        )
        for role in ("source", "old_target", "new_target")
    ).drop_nulls()
    pairs = sockets.select("change", first=pl.col("change").min().over("socket"))
    return connected_parts(pairs.to_numpy(), diff.height)


def _link_rows(fabric: Fabric, names: pl.Series) -> pl.Series:
    return pl.Series(positions(names, fabric.links["link"])).replace(-1, None)


def _rows_before(before: Fabric, after: Fabric, diff: pl.DataFrame) -> pl.Series:
    """For each node after, its row before. A new HCA stands for the one it replaced, and other nodes for namesakes."""
    replaced = diff.filter(reason="replaced_hca").unique("new_target", keep="first")
    earlier_name = after.nodes["node"].replace(replaced["new_target"], replaced["old_target"])
    matched = match_nodes(before, after)
    successor = pl.Series(positions(earlier_name, before.nodes["node"])).replace(-1, None)
    free = matched.is_null() & ~successor.is_in(matched.implode()).fill_null(True)
    successor = successor.zip_with(free, successor.clear(len(successor)))
    return matched.zip_with(matched.is_not_null() | ~successor.is_first_distinct(), successor)


def _check_rates_compare(before: Fabric, after: Fabric) -> None:
    cables = [cable_table(fabric).filter(pl.col("capacity_gbps") > 0) for fabric in (before, after)]
    assumed = [INFINIBAND_LINKS.arrange(own)["rate_assumed"].fill_null(False).all() for own in cables]
    usual_gbps = [own["capacity_gbps"].mode().max() for own in cables]
    if assumed[0] != assumed[1] and usual_gbps[0] != usual_gbps[1]:
        unknown = (before, after)[assumed[1]]
        raise WorkbenchError(
            f"The rates of {unknown.name} are only assumed, and differ from the other fabric's, so times would not "
            "compare. Read it with link_gbps=, or with details= set to the other fabric."
        )
