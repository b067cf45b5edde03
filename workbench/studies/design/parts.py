"""Picks a catalog's part for each switch, cable and NIC of a fabric."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import polars as pl

from workbench.checks import number
from workbench.errors import WorkbenchError, choose
from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.ports import cable_table, host_cable_gbps, port_use, ports_taken
from workbench.fabric.schemas import LINKS, UNLIMITED_GBPS
from workbench.formats.catalog import Cable, Catalog, Floor, Part, Transceiver
from workbench.limits import check_limit

ENDS = ("source", "target")
_SPAN = pl.Schema({"span_price": pl.Float64} | dict.fromkeys(("cable", "source_module", "target_module"), pl.String))
# The switches that a network is built of only if no other fits. InfiniBand is the builders' default, so it takes any.
_UNSUITED = {"roce": ("infiniband",), "adaptive-ethernet": ("infiniband", "roce")}
AnyPart = TypeVar("AnyPart", bound=Part)


@dataclass(frozen=True)
class Parts:
    """A fabric's parts, by their names in the catalog.

    Attributes:
        switches: A row per `switch`: its `model`, the `ports`, `port_gbps` and `ports_per_cage` that it runs with,
            and the `port_price`.
        cables: A row per cable, as in `cable_table`, with its `gbps`, `length_m` and `cable`. Each end has its
            `..._module`, null for copper, and `..._per_module`, the cables that share one. `price_with_ports` includes
            its share of the modules and switches.
        nics: A row per `node` of a host that has cables: its `nic` and their `count`.
    """

    switches: pl.DataFrame
    cables: pl.DataFrame
    nics: pl.DataFrame


def pick_parts(
    fabric: Fabric, catalog: Catalog, switch: str | None = None, lengths_m: Mapping[str, float] | None = None
) -> Parts:
    check_fabric(fabric)
    known = [*LINKS.dtypes, "length_m"]  # The user's other columns could be taken for ours.
    cables = cable_table(fabric).drop(set(fabric.links.columns) - set(known))
    if cables.is_empty():
        raise WorkbenchError(f"{fabric.name} has no cables between devices, so there is nothing to count.")
    cables = _as_bought(cables.with_columns(length_m=_lengths(fabric, cables, catalog.floor, lengths_m)), catalog)
    switches = _switches(fabric, cables, catalog, switch)
    cables = cables.with_columns(price_with_ports=0.0)
    for end in ENDS:
        at = switches.select("port_gbps", "ports_per_cage", "port_price", **{f"{end}_device": "switch"})
        taken = ports_taken(pl.col("gbps"), pl.col("port_gbps"))
        in_cage = (pl.col("ports_per_cage") // taken).clip(lower_bound=1)
        per_module = pl.when(f"{end}_in_host").then(catalog.floor.ports_per_host_module).otherwise(in_cage)
        cables = cables.join(at, on=f"{end}_device", how="left", maintain_order="left").with_columns(
            per_module.alias(f"{end}_per_module"),
            pl.col("price_with_ports") + (taken * pl.col("port_price")).fill_null(0),
        )
        cables = cables.drop("port_gbps", "ports_per_cage", "port_price")
    keys = ["gbps", "length_m", "source_per_module", "target_per_module"]
    kinds = cables.select(keys).unique(maintain_order=True)
    chosen = pl.DataFrame([_cheapest_span(catalog, *kind) for kind in kinds.rows()], _SPAN, orient="row")
    cables = cables.join(kinds.hstack(chosen), on=keys, maintain_order="left")
    cables = cables.with_columns(pl.col("price_with_ports") + pl.col("span_price")).drop("span_price")
    return Parts(switches, cables, _nics(cables, catalog))


def _lengths(fabric: Fabric, cables: pl.DataFrame, floor: Floor, by_tier: Mapping[str, float] | None) -> pl.Series:
    """A link's own `length_m`, or else its tier's, or else the catalog's for where its ends are."""
    if not isinstance(by_tier, Mapping | None):
        raise WorkbenchError(f"lengths_m is a dict by tier, such as {{'host-leaf': 3}}, not {by_tier!r}.")
    tiers = cables["tier"].unique(maintain_order=True)
    given = {
        choose(tier, tiers, "tier of cables"): number(metres, f"The length of {tier} cables", positive=True)
        for tier, metres in (by_tier or {}).items()
    }
    own = cables.get_column("length_m", default=pl.repeat(None, cables.height, eager=True))
    metres = own.cast(pl.Float64, strict=False)
    if metres.null_count() > own.null_count() or not (metres.is_finite() & (metres > 0)).all():
        raise WorkbenchError(f"The links of {fabric.name} have a length_m that is no length. Give metres above 0.")
    source, target = (fabric.nodes["pod", "level"][cables[f"{end}_row"]] for end in ENDS)
    far = (source["pod"] != target["pod"]).fill_null(False) | (source["level"] > 2) | (target["level"] > 2)
    at_host = pl.col("source_in_host") | pl.col("target_in_host")
    host = pl.when("source_in_host").then("source_device").when("target_in_host").then("target_device")
    leaf = pl.when("source_in_host").then("target_device").otherwise("source_device")
    by_place = (
        pl.when(at_host, host.drop_nulls().n_unique().over(leaf) <= floor.hosts_per_rack)
        .then(floor.in_rack_m)
        .when(at_host)
        .then(floor.host_to_leaf_m)
        .when(far)
        .then(floor.between_pods_m)
        .otherwise(floor.in_pod_m)
    )
    of_tier = pl.col("tier").replace_strict(given, default=None, return_dtype=pl.Float64)
    return cables.select(pl.coalesce(metres, of_tier, by_place)).to_series()


def _as_bought(cables: pl.DataFrame, catalog: Catalog) -> pl.DataFrame:
    """A row per cable, with its rate as `gbps`. A link that is down has its tier's, and a trunk is several cables."""
    capacity = pl.col("capacity_gbps").round(6)
    live = pl.when(capacity > 0).then(capacity)
    cables = cables.with_columns(gbps=pl.coalesce(live, live.drop_nulls().mode().max().over("tier")))
    made = {gbps for switch in catalog.switches for gbps in switch.ports} | {nic.gbps for nic in catalog.nics}
    usual, gbps = host_cable_gbps(cables) or np.nan, pl.col("gbps")
    is_trunk = ~gbps.is_in(made) & (gbps % usual == 0) & (gbps < UNLIMITED_GBPS)
    cables = cables.with_columns(
        count=pl.when(is_trunk).then(gbps / usual).otherwise(1).cast(pl.Int64),
        gbps=pl.when(is_trunk).then(usual).otherwise(gbps),
    )
    if (odd := cables.filter(~gbps.is_in(made).fill_null(False))).height:
        raise WorkbenchError(
            f"{odd['link'][0]!r} runs at {odd['capacity_gbps'][0]:g} Gb/s, and {catalog.name} has parts for "
            f"{', '.join(f'{rate:g}' for rate in sorted(made))} Gb/s only. Build the fabric from whole cables with "
            "wb.fat_tree, or add parts of that rate to the catalog."
        )
    check_limit("links", int(cables["count"].sum()), "The number of cables")
    return cables[np.repeat(np.arange(cables.height), cables["count"])].drop("count")


def _switches(fabric: Fabric, cables: pl.DataFrame, catalog: Catalog, wanted: str | None) -> pl.DataFrame:
    """The model that has just the ports that a switch states, or else the cheapest with enough."""
    names = [model.name for model in catalog.switches]
    models = catalog.switches if wanted is None else [catalog.switches[names.index(choose(wanted, names, "switch"))]]
    needs = port_use(fabric, cables=cables.with_columns(capacity_gbps="gbps"))
    keys = ["ports", "port_gbps", "ports_used"]
    kinds, rows = needs.unique(keys, keep="first", maintain_order=True), []
    for name, stated, gbps, used in kinds.select("switch", *keys).rows():
        fitting = [
            (model, rate) for model in models for rate, ports in model.ports.items() if rate >= gbps and ports >= used
        ]
        if not fitting:
            have = f"{models[0].name} does not have" if wanted else f"no switch of {catalog.name} has"
            raise WorkbenchError(
                f"{name!r} needs {used:,} ports of {gbps:g} Gb/s, which {have}. "
                "Build the fabric from a real switch with wb.fat_tree, or add one to the catalog."
            )
        unsuited = _UNSUITED.get(fabric.network, ())
        model, rate = min(
            fitting,
            key=lambda fit: (
                fit[0].network in unsuited,
                (fit[1], fit[0].ports[fit[1]]) != (gbps, stated),
                fit[0].price,
                fit[1],
            ),
        )
        rows.append((model.name, model.ports[rate], rate, model.ports_per_cage(rate), model.price))
    schema = {"model": pl.String, "model_ports": pl.Int64, "model_gbps": pl.Float64, "ports_per_cage": pl.Int64}
    schema["price"] = pl.Float64
    chosen = kinds.select(keys).hstack(pl.DataFrame(rows, schema, orient="row"))
    return needs.join(chosen, on=keys, nulls_equal=True, maintain_order="left").select(
        "switch",
        "model",
        "ports_per_cage",
        ports="model_ports",
        port_gbps="model_gbps",
        port_price=pl.col("price") / pl.col("model_ports"),
    )


def _cheapest_span(catalog: Catalog, gbps: float, length_m: float, *per_module: int) -> tuple:
    """A row of `_SPAN`."""

    def suits(part: Cable | Transceiver) -> bool:
        return part.gbps >= gbps and part.reach_m >= length_m

    near, far = (
        _cheapest(module for module in catalog.transceivers if suits(module) and module.ports == ports)
        for ports in per_module
    )
    spans: list[tuple] = []
    for cable in filter(suits, catalog.cables):
        price = cable.price + cable.price_per_m * length_m
        if not cable.optical:
            spans.append((price, cable.name, None, None))
        elif near and far:
            price += near.price / near.ports + far.price / far.ports
            spans.append((price, cable.name, near.name, far.name))
    if not spans:
        ports = " and ".join(map(str, sorted(set(per_module))))
        raise WorkbenchError(
            f"Nothing in {catalog.name} carries {gbps:g} Gb/s over {length_m:g} m. Add such a cable, or an optical "
            f"one and transceivers with that reach and with ports: {ports}."
        )
    return min(spans, key=lambda span: span[0])


def _nics(cables: pl.DataFrame, catalog: Catalog) -> pl.DataFrame:
    """One NIC with a port for each of a node's cables, as in dual ToR; or one for each, if none is that fast."""
    ends = pl.concat(cables.filter(f"{end}_in_host").select("gbps", node=end) for end in ENDS)
    nodes = ends.group_by("node", maintain_order=True).agg(total=pl.sum("gbps"), each=pl.max("gbps"), count=pl.len())
    shared = pl.col("total") <= max(nic.gbps for nic in catalog.nics)
    nodes = nodes.select(
        "node", gbps=pl.when(shared).then("total").otherwise("each"), count=pl.when(shared).then(1).otherwise("count")
    )
    name_of_rate = {}
    for gbps in nodes["gbps"].unique():
        if not (nic := _cheapest(nic for nic in catalog.nics if nic.gbps >= gbps)):
            raise WorkbenchError(f"{catalog.name} has no NIC for {gbps:g} Gb/s. Add one.")
        name_of_rate[gbps] = nic.name
    return nodes.with_columns(nic=pl.col("gbps").replace_strict(name_of_rate, default=None, return_dtype=pl.String))


def _cheapest(parts: Iterable[AnyPart]) -> AnyPart | None:
    """Of equally cheap ones, the one that draws least."""
    return min(parts, key=lambda part: (part.price, np.inf if part.watts is None else part.watts), default=None)
