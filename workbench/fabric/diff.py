"""What changed between two fabrics, a row per cable."""

from typing import Any

import numpy as np
import polars as pl

from workbench.errors import ValidationError, some
from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.grouping import natural_order
from workbench.fabric.guids import INFINIBAND_LINKS, accept_with_guids, cable_ends, guid_rows
from workbench.fabric.interfaces import ETHERNET_NODES, plain_port, port_key, same_devices
from workbench.notices import raise_warnings, warning
from workbench.tables import Column, Schema, TableLike, row_faults
from workbench.units import format_gbps
from workbench.wording import counted

DIFF = Schema(
    "wb.diff_fabrics(), wb.read_topo_diff()",
    "a cable that differs",
    Column("change", pl.String, "added, removed or changed", required=True),
    Column("reason", pl.String, "for a changed cable: replaced_hca, recabled or rate"),
    Column("source", pl.String, "the node at the end that stayed; the switch, where there is a choice"),
    Column("source_port", pl.Int64, "its port number"),
    Column("old_target", pl.String, "the peer before; null for an added cable, or if its name is unknown"),
    Column("old_target_port", pl.Int64, "its port number"),
    Column("new_target", pl.String, "the peer after; null for a removed cable, or if its name is unknown"),
    Column("new_target_port", pl.Int64, "its port number"),
    Column("old_gbps", pl.Float64, "the rate before; null in UFM's reports"),
    Column("new_gbps", pl.Float64, "the rate after; null in UFM's reports"),
    Column("source_guid", pl.String, "GUID of source"),
    Column("old_target_guid", pl.String, "GUID of the peer before"),
    Column("new_target_guid", pl.String, "GUID of the peer after"),
    Column("new_target_kind", pl.String, "switch or hca; for UFM's reports, judged by names and port numbers"),
    Column("old_link", pl.String, "the link in the fabric before; null in UFM's reports"),
    Column("new_link", pl.String, "the link in the fabric after; null in UFM's reports"),
    Column("source_interface", pl.String, "the port at source, where it has a name such as swp1 and no number"),
    Column("old_target_interface", pl.String, "the same for the peer before"),
    Column("new_target_interface", pl.String, "the same for the peer after"),
)
CHANGES = ("added", "removed", "changed")

_SAME_RATE = 1e-9
_END = ("id", "node", "guid", "port", "interface", "plain", "in_host", "socket")


def diff_fabrics(before: Fabric, after: Fabric) -> pl.DataFrame:
    """The cables that were added, removed or changed between two fabrics, in the table that UFM's reports give.

    Nodes are matched by GUID, or by name where they have none, whatever its letter case or domain. A cable that is
    down counts as absent. A cable that keeps one port is "changed": `replaced_hca` if an HCA that is gone gave way to a
    new one, and `recabled` otherwise. A rate that was only assumed is not compared with a known one. If `after` is
    LLDP's view, cables between devices that were not asked are left out, with a `wb.WorkbenchWarning`.

    Args:
        before, after: The two fabrics.

    Returns:
        A row per cable that differs, with its `change`, its ends, and its rates before and after.

    Example:
        >>> before = wb.clos(8, 4)
        >>> after = wb.scale_links(before, 0.5, links=before.links["link"][-1])
        >>> wb.diff_fabrics(before, after).select("change", "reason", "old_gbps", "new_gbps").rows()
        [('changed', 'rate', 400.0, 200.0)]
    """
    check_fabric(before, "before")
    check_fabric(after, "after")
    before, after = _without_same_fillings(before, after), _without_same_fillings(after, before)
    matched = match_nodes(before, after)
    by_port = _ports_compare(before, after)
    new_ids = matched.fill_null(pl.int_range(len(matched), eager=True) + before.nodes.height)
    old = _cables(before, pl.int_range(before.nodes.height, eager=True), by_port).select(pl.all().name.prefix("old_"))
    new = _cables(after, new_ids, by_port).select(pl.all().name.prefix("new_"))

    old, new = _within_sight(old, "old_", after, new_ids), _within_sight(new, "new_", before, None)

    # Among parallel cables without port numbers, those that kept their name or rate pair off first.
    kept = []
    for keys in (["key", "link", "gbps"], ["key", "gbps"], ["key"]):
        pairs, old, new = _pair_off(old, new, keys)
        kept.append(pairs)
    differs = (pl.col("old_gbps") / pl.col("new_gbps") - 1).abs() > _SAME_RATE
    comparable = pl.col("old_rate_assumed") == pl.col("new_rate_assumed")
    rows = [pl.concat(kept).filter(differs & comparable).with_columns(change=pl.lit("changed"), reason=pl.lit("rate"))]

    gone = ~pl.col("old_far_id").is_in(new_ids.implode())
    replaced = (
        pl.col("old_far_in_host") & pl.col("new_far_in_host") & gone & (pl.col("new_far_id") >= before.nodes.height)
    )
    # A host's port is known only by its name, so another name in its place is a cable that has moved.
    replaced &= pl.col("old_far_interface").is_null() & pl.col("new_far_interface").is_null()
    reason = pl.when(replaced).then(pl.lit("replaced_hca")).otherwise(pl.lit("recabled"))
    # Turning one side after the other tries each end of an old cable against each end of a new one.
    for turn_old in (False, True, False, True):
        pairs, old, new = _pair_off(old, new, ["near_socket"])
        rows.append(pairs.with_columns(change=pl.lit("changed"), reason=reason))
        old, new = (_turned(old), new) if turn_old else (old, _turned(new))
    rows += [old.with_columns(change=pl.lit("removed")), new.with_columns(change=pl.lit("added"))]
    return _as_diff(pl.concat(rows, how="diagonal"))


def _ports_compare(before: Fabric, after: Fabric) -> bool:
    """A design's numbered ports say nothing about ports with names, nor does a list without ports."""
    ends = [cable_ends(fabric) for fabric in (before, after)]
    return any(all(own[column].count() for own in ends) for column in ("port", "interface"))


def _within_sight(cables: pl.DataFrame, side: str, other: Fabric, ids: pl.Series | None) -> pl.DataFrame:
    """The cables that `other` could list too. `ids` numbers its nodes as the cables do, if not by row."""
    polled = ETHERNET_NODES.arrange(other.nodes)["polled"]
    if not polled.count():
        return cables
    ids = pl.int_range(len(polled), eager=True) if ids is None else ids
    asked = ids.filter(polled).implode()
    ends = pl.col(f"{side}near_id", f"{side}far_id")
    is_seen = pl.any_horizontal(ends.is_in(asked))
    if unseen := cables.filter(~is_seen)[f"{side}link"].to_list():
        text = f"Did not compare {counted(len(unseen), 'cable')} with no end that {other.name} has the LLDP view of"
        raise_warnings([warning("unseen-cables", f"{text} ({some(unseen, 3)}).", "Save the view of every switch.")])
    return cables.filter(is_seen)


def _without_same_fillings(fabric: Fabric, other: Fabric) -> Fabric:
    """What `fill_hosts` added is no cabling. It is a change only where both fabrics have it, at different rates."""
    if "filled" not in fabric.links.columns:
        return fabric
    theirs = other.links.select("link", other_gbps="capacity_gbps")
    links = fabric.links.join(theirs, on="link", how="left", maintain_order="left")
    ignored = links.select(pl.col("filled") & (pl.col("capacity_gbps") == pl.col("other_gbps")).fill_null(True))
    return fabric.with_capacity(np.where(ignored.to_series().fill_null(False), 0.0, links["capacity_gbps"]))


def match_nodes(before: Fabric, after: Fabric) -> pl.Series:
    """For each row of `after.nodes`, the row of the same node in `before.nodes`, or null if it is new."""
    old, new = (
        fabric.nodes.select("node", "guid", pl.int_range(pl.len()).alias(side))
        for fabric, side in ((before, "old"), (after, "new"))
    )
    named = new.join(old, on="node")
    # Best evidence first. Formats know an HCA by its node's GUID or by its port's, so look both ways.
    evidence = [
        named.filter(pl.col("guid") == pl.col("guid_right")),
        new.join(old, on="guid"),
        new.with_columns(old=guid_rows(before, new["guid"])) if _has_port_guids(after) else named.clear(),
        old.with_columns(new=guid_rows(after, old["guid"])) if _has_port_guids(before) else named.clear(),
        named.filter(pl.col("guid").is_null() | pl.col("guid_right").is_null()),
        _spelt_otherwise(before, after),
    ]
    pairs = named.select("old", "new").clear()
    for table in evidence:
        fresh = (
            table.select("old", "new").drop_nulls().join(pairs, on="old", how="anti").join(pairs, on="new", how="anti")
        )
        pairs = pl.concat(
            [
                pairs,
                fresh.sort("new", "old").filter(pl.col("old").is_first_distinct(), pl.col("new").is_first_distinct()),
            ]
        )
    return new.join(pairs, on="new", how="left", maintain_order="left")["old"]


def _spelt_otherwise(before: Fabric, after: Fabric) -> pl.DataFrame:
    """The rows of nodes without GUIDs that differ only in letter case, a domain, or the short form of a port."""
    old, new = (
        ETHERNET_NODES.arrange(fabric.nodes.with_columns(pl.int_range(pl.len()).alias(side)))
        .filter(pl.col("guid").is_null())
        .select(side, "node", "device", "interface", plain=plain_port(pl.col("interface")))
        .with_columns(name=pl.when(pl.col("plain").is_null()).then("node").otherwise("device"))
        for fabric, side in ((before, "old"), (after, "new"))
    )
    spelt = same_devices(new["name"].unique(), old["name"].unique())
    return new.with_columns(pl.col("name").replace(spelt)).join(old, on=["name", "plain"], nulls_equal=True)


def _has_port_guids(fabric: Fabric) -> bool:
    return INFINIBAND_LINKS.arrange(fabric.links)["source_port_guid"].is_not_null().any()


def accept_diff(diff: TableLike) -> pl.DataFrame:
    """A user's diff table, checked, with canonical GUIDs."""
    table = accept_with_guids(DIFF, diff)
    unknown = ~pl.col("change").is_in(CHANGES)
    if faults := row_faults(table, unknown, "change", "{} is unknown", f"Use {', '.join(CHANGES)}."):
        raise ValidationError("The diff", faults)
    return table


def cable_in_words(change: str, reason: str | None, **cable: Any) -> str:
    """A row of a diff as a clause."""
    source, old, new = (
        end_in_words(cable[role], cable.get(f"{role}_interface") or cable[f"{role}_port"])
        for role in ("source", "old_target", "new_target")
    )
    if change != "changed":
        return f"{source} to {old} is gone" if change == "removed" else f"{source} to {new} is new"
    rates = f"runs at {format_gbps(cable['new_gbps'])}, not {format_gbps(cable['old_gbps'])}"
    if reason == "rate":
        return f"{source} to {old} {rates}"
    what = f"has a new HCA, {new}" if reason == "replaced_hca" else f"leads to {new}, not to {old}"
    return f"{source} {what}" + f", and {rates}" * (cable["old_gbps"] != cable["new_gbps"])


def end_in_words(node: str | None, port: str | int | None) -> str:
    """The name of a host's node may already hold that of its port."""
    return f"{node}" if port is None or f"{node}".endswith(f" {port}") else f"{node} port {port}"


def cable_key(guid: str | pl.Expr, port: str | pl.Expr, peer_guid: str | pl.Expr, peer_port: str | pl.Expr) -> pl.Expr:
    """Text that is the same for a cable from whichever end it is listed."""
    ends = [pl.concat_str(end, separator=":", ignore_nulls=True) for end in ((guid, port), (peer_guid, peer_port))]
    return pl.concat_str(pl.min_horizontal(ends), pl.max_horizontal(ends), separator=" ")


def _cables(fabric: Fabric, ids: pl.Series, by_port: bool) -> pl.DataFrame:
    """Live links with a `near_` and a `far_` end. The near end is a switch if either is, and else the lower one."""
    nodes = fabric.nodes.select("node", "guid", "level", id=ids, in_host=pl.col("host").is_not_null())
    ends = cable_ends(fabric)
    ends = ends.hstack(nodes[ends["row"].to_numpy()]).with_columns(plain=port_key("port", "interface"))
    # Without port numbers, only a host's end says which cable moved.
    socket = (
        pl.concat_str("id", "plain", separator=":")
        if by_port
        else pl.when("in_host").then(pl.col("id").cast(pl.String))
    )
    ends = ends.with_columns(socket=socket).sort(
        pl.col("directed_link") // 2, "in_host", "level", "id", "port", "plain"
    )
    near, far = (
        ends.gather_every(2, side).select(pl.col(*_END).name.prefix(name))
        for side, name in enumerate(("near_", "far_"))
    )
    links = INFINIBAND_LINKS.arrange(fabric.links).select(
        "link", pl.col("rate_assumed").fill_null(False), gbps="capacity_gbps"
    )
    ports = [pl.col(f"{end}_plain") if by_port else pl.lit(None) for end in ("near", "far")]
    cables = links.hstack(near).hstack(far).with_columns(key=cable_key("near_id", ports[0], "far_id", ports[1]))
    return cables.filter(pl.col("gbps") > 0)


def _pair_off(old: pl.DataFrame, new: pl.DataFrame, keys: list[str]) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Cables paired one to one on `keys`, and what is left of each side."""
    on = [*keys, "nth"]
    left, right = (
        side.with_columns(pl.col(prefix + key).alias(key) for key in keys).with_columns(
            nth=pl.int_range(pl.len()).over(keys)
        )
        for side, prefix in ((old, "old_"), (new, "new_"))
    )
    pairs = left.join(right, on=on).drop(on)
    unpaired = [
        side.join(pairs, on=link, how="anti", maintain_order="left")
        for side, link in ((old, "old_link"), (new, "new_link"))
    ]
    return pairs, unpaired[0], unpaired[1]


def _turned(cables: pl.DataFrame) -> pl.DataFrame:
    swapped = {name: name.replace("_near_", "_far_") for name in cables.columns if "_near_" in name}
    return cables.rename(swapped | {far: near for near, far in swapped.items()}).select(cables.columns)


def _as_diff(rows: pl.DataFrame) -> pl.DataFrame:
    table = rows.select(
        "change",
        "reason",
        pl.col("^(old|new)_(gbps|link)$"),
        *(
            pl.col(f"{side}_far_{part}").alias(f"{side}_target{suffix}")
            for side in ("old", "new")
            for part, suffix in (("node", ""), ("guid", "_guid"), ("port", "_port"), ("interface", "_interface"))
        ),
        source=pl.coalesce("old_near_node", "new_near_node"),
        source_guid=pl.coalesce("old_near_guid", "new_near_guid"),
        source_port=pl.coalesce("old_near_port", "new_near_port"),
        source_interface=pl.coalesce("old_near_interface", "new_near_interface"),
        new_target_kind=pl.col("new_far_in_host").replace_strict({True: "hca", False: "switch"}, default=None),
    )
    order = pl.col("change").cast(pl.Enum(CHANGES))
    return DIFF.arrange(
        table.sort(order, "source", "source_port", natural_order("source_interface"), "old_link", "new_link")
    )
