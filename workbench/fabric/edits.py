"""What-if edits. Each returns a new fabric with the same rows in the same order, and only capacities changed."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from workbench.checks import number
from workbench.errors import WorkbenchError, choose, suggest
from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.schemas import MANAGEMENT, UNLIMITED_GBPS
from workbench.units import parse_ratio, ratio_warnings

Names = str | Iterable[str]
"""One name, or several."""


def set_oversubscription(
    fabric: Fabric, ratio: float | str, tier: str | None = None, *, per_switch: bool = False
) -> Fabric:
    """The fabric with a tier's uplinks set to a ratio of downlink to uplink capacity, and so its bisection bandwidth.

    Links that are down stay down, and the others do not make up for them. Tiers further up keep their own ratios.

    Args:
        fabric: The fabric to start from.
        ratio: `3` or `"3:1"`.
        tier: A tier of links (`"leaf-spine"`) or of the switches below them (`"leaf"`). By default, the lowest uplinks.
        per_switch: Size each switch by its own downlinks. By default all get the uplinks that the fullest one needs,
            as in `clos` and ONEx, so a half-empty rack is less oversubscribed.

    Returns:
        A new fabric with the same links at other rates.

    Example:
        >>> wb.set_oversubscription(wb.clos(8, 4), "4:1").summary()["oversubscription"].to_list()
        [None, 4.0]
    """
    check_fabric(fabric)
    warnings, ratio = ratio_warnings(ratio), parse_ratio(ratio)
    gbps, live = pl.col("capacity_gbps"), pl.col("capacity_gbps") > 0
    rising = (pl.col("lower_level") < pl.col("upper_level")) & (pl.col("tier") != MANAGEMENT)
    links = fabric.oriented_links().with_columns(rising=rising)
    links = links.with_columns(chosen=_uplinks(fabric, links, tier))
    # A link that is down counts as one like its neighbours, so that failing and resizing commute.
    built_gbps = gbps.filter(live).mean().fill_null(0.0) * pl.len()
    down = links.filter("rising").group_by(lower_device="upper_device").agg(down=built_gbps)
    switches = links.filter("chosen").group_by("lower_device").agg(up=built_gbps).join(down, on="lower_device")
    if not switches.filter(pl.col("up") > 0, pl.col("down") > 0).height or (switches["down"] >= UNLIMITED_GBPS).any():
        raise WorkbenchError(
            f"{fabric.name} has no ratio to set there: the switches need live uplinks and limited downlinks. "
            "Use wb.scale_links."
        )
    needed = (pl.col("down") if per_switch else pl.col("down").max()) / ratio
    factors = switches.filter(pl.col("up") > 0, needed > 0).select("lower_device", factor=needed / pl.col("up"))
    factor = links.join(factors, on="lower_device", how="left", maintain_order="left")["factor"].fill_null(1.0)

    links = links.with_columns(after=pl.when("chosen").then(gbps * factor).otherwise(gbps))
    above = links.filter("rising", pl.col("lower_level") > pl.col("lower_level").filter("chosen").max())
    for level in above["lower_level"].unique().sort():
        below = links.filter("rising", live, upper_level=level).group_by("upper_device")
        change = dict(below.agg(pl.sum("after") / gbps.sum()).rows())
        follows = pl.col("rising") & (gbps < UNLIMITED_GBPS)
        growth = pl.col("lower_device").replace_strict(change, default=1.0, return_dtype=pl.Float64)
        links = links.with_columns(after=pl.col("after") * pl.when(follows).then(growth).otherwise(1.0))
    return fabric.with_capacity(links["after"], warnings=warnings)


def scale_links(fabric: Fabric, factor: float, *, tier: Names | None = None, links: Names | None = None) -> Fabric:
    """The fabric with some links faster or slower. Unlimited links stay unlimited.

    Args:
        fabric: The fabric to start from.
        factor: What to multiply their rates by: 0.5 is half rate.
        tier: The name of a tier of links, or a list of them.
        links: The name of a link, or a list of them, in place of `tier`. With neither, all links are scaled.

    Returns:
        A new fabric with the same links at other rates.

    Example:
        >>> wb.scale_links(wb.clos(8, 4), 0.5, tier="leaf-spine").summary()["capacity_gbps"].to_list()
        [3200.0, 1600.0]
    """
    check_fabric(fabric)
    factor = number(factor, "factor", positive=True)
    if tier is not None and links is not None:
        raise WorkbenchError("Give either tier or links to scale, not both.")
    gbps = fabric.links["capacity_gbps"].to_numpy()
    chosen = _named(fabric, links) if links is not None else in_tiers(fabric, tier)
    return fabric.with_capacity(np.where(chosen & (gbps < UNLIMITED_GBPS), gbps * factor, gbps))


def fail_links(fabric: Fabric, links: Names) -> Fabric:
    """The fabric with the named links down. They keep their rows, with no capacity, and routing avoids them.

    Args:
        fabric: The fabric to start from.
        links: A name from `fabric.links["link"]`, or a list of them.

    Returns:
        A new fabric.

    Example:
        >>> fabric = wb.clos(8, 4)
        >>> wb.fail_links(fabric, fabric.links["link"][-1]).summary()["links_down"].to_list()
        [0, 1]
    """
    check_fabric(fabric)
    return fabric.with_capacity(np.where(_named(fabric, links), 0.0, fabric.links["capacity_gbps"]))


def fail_switch(fabric: Fabric, switch: Names) -> Fabric:
    """The fabric with every cable of a switch down.

    Args:
        fabric: The fabric to start from.
        switch: A switch's device name, node name or GUID, or a list of them.

    Returns:
        A new fabric.

    Example:
        >>> wb.fail_switch(wb.clos(8, 4), "spine0").summary()["links_down"].to_list()
        [0, 2]
    """
    check_fabric(fabric)
    # Inside a host, a switch is one node; outside, a whole device.
    nodes = fabric.nodes.with_columns(unit=pl.when(pl.col("host").is_null()).then("device").otherwise("node"))
    switches = nodes.filter(pl.col("kind") != "endpoint")
    units = []
    for name in as_names(switch, "switch"):
        found = switches.filter(pl.any_horizontal(pl.col("node", "unit", "guid") == name))
        if found.is_empty():
            hint = suggest(name, switches["unit"])
            raise WorkbenchError(f"{fabric.name} has no switch {name!r}. {hint} To cut off a host, fail its links.")
        units += found["unit"].to_list()
    inside = nodes["unit"].is_in(units).to_numpy()[fabric.link_ends]
    return fabric.with_capacity(np.where(inside[:, 0] != inside[:, 1], 0.0, fabric.links["capacity_gbps"]))


def in_tiers(fabric: Fabric, tier: Names | None) -> np.ndarray:
    """Whether each link is in one of the tiers; None means all."""
    tiers = fabric.links["tier"]
    known = tiers.unique(maintain_order=True)
    wanted = known if tier is None else [choose(name, known, "tier") for name in as_names(tier, "tier")]
    return tiers.is_in(list(wanted)).to_numpy()


def as_names(names: Names, what: str) -> list[str]:
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if wrong := [name for name in listed if not isinstance(name, str)]:
        raise WorkbenchError(f"Give {what} as a name or a list of names, not as {type(wrong[0]).__name__}.")
    return listed


def _named(fabric: Fabric, links: Names) -> np.ndarray:
    return np.isin(np.arange(fabric.links.height), fabric.link_rows(as_names(links, "links")))


def _uplinks(fabric: Fabric, links: pl.DataFrame, tier: str | None) -> pl.Series:
    """Whether each link is an uplink of the tier, which may be named after the links or the switches below."""
    uplink = links["rising"] & links["lower_device"].is_in(links.filter("rising")["upper_device"].implode())
    if not uplink.any():
        raise WorkbenchError(f"{fabric.name} has no switch with uplinks, so no ratio to set. Use wb.scale_links.")
    if tier is None:
        return uplink & (links["lower_level"] == links["lower_level"].filter(uplink).min())
    source, target = fabric.link_ends.T
    rises = fabric.nodes["level"].to_numpy()[source] == links["lower_level"].to_numpy()
    below = fabric.nodes["tier"].gather(np.asarray(np.where(rises, source, target)))
    known = pl.concat([links["tier"].filter(uplink), below.filter(uplink)]).unique(maintain_order=True)
    tier = choose(tier, known, "tier with uplinks")
    return uplink & ((links["tier"] == tier) | (below == tier))
