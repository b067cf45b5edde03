"""What the formats leave unsaid: which nodes are endpoints and switches, and what a link with no rate carries."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from workbench.errors import choose, some
from workbench.fabric.schemas import SCALE_UP, UNLIMITED_GBPS
from workbench.formats.infra.blueprint import Blueprint, Edge, LinkType
from workbench.formats.validation import format_path
from workbench.notices import Notice, assumption, warning

STORAGE_COMPONENT = "storage_server"
"""The formats have no word for storage, so a custom component of this name stands for it."""
RACK_SCALE_UP_LINK = "rack_scale_up"
"""A link between devices whose name starts so is a scale-up link, as in an NVL72."""
_PORTS = ["nic", "port"]
_PLACES_SHOWN = 3
_DEFAULT_GBPS = 100.0


@dataclass(frozen=True)
class Assumptions:
    """The user's answers to what a file cannot say; `parse_infra` describes them."""

    link_gbps: float | None
    gbps_by_link: Mapping[str, float]
    latency_us: float | None
    lanes: int


def with_kinds(nodes: pl.DataFrame, blueprint: Blueprint, endpoints: Mapping[str, str]) -> pl.DataFrame:
    """Accelerators, or the chosen components, are endpoints. In any other device the chip is the switch."""
    is_endpoint = pl.col("role") == "xpu"
    for device_name, component in endpoints.items():
        device = blueprint.devices[choose(device_name, blueprint.devices, "device in endpoints:")]
        assert device is not None  # A blueprint with a fault gets no further than its report.
        leaves = [name for name, part in device.parts.items() if part and part.device is None]
        chosen = pl.col("part") == choose(component, leaves, f"component of {device.name!r} in endpoints:")
        is_endpoint = pl.when(pl.col("template") == device.name).then(chosen).otherwise(is_endpoint)
    nodes = nodes.with_columns(is_endpoint=is_endpoint, is_chip=pl.col("role").is_in(["switch", "cpu"]))
    nodes = nodes.with_columns(is_storage=(pl.col("part") == STORAGE_COMPONENT) & (pl.col("role") == "custom"))
    in_host = (pl.col("is_endpoint") | pl.col("is_storage")).any().over("device")
    has_chip = pl.col("is_chip").any().over("device")
    kind = (
        pl.when("is_endpoint")
        .then(pl.lit("endpoint"))
        .when("is_storage")
        .then(pl.lit("storage"))
        .when(~in_host & (pl.col("is_chip") | ~has_chip))
        .then(pl.lit("switch"))
        .otherwise(pl.lit("component"))
    )
    return nodes.with_columns(kind=kind, in_host=in_host).drop("is_endpoint", "is_storage", "is_chip", "part")


def without_repeats(
    links: pl.DataFrame, edges: list[tuple[Edge, LinkType, str | None]]
) -> tuple[pl.DataFrame, list[Notice]]:
    """InfraGraph has one link per pair of nodes: the last one stated."""
    pair = pl.min_horizontal("source", "target") * 2**32 + pl.max_horizontal("source", "target")
    overridden = links.filter(pl.col("edge") != pl.col("edge").last().over(pair))["edge"].unique().sort()
    places = ", ".join(format_path(edges[number][0].at) for number in overridden[:_PLACES_SHOWN])
    text = (
        f"Later edges join the same pairs as {places}{', ...' * (len(overridden) > _PLACES_SHOWN)}. "
        "Each pair has one link, the last: parallel cables need ports of their own."
    )
    return links.filter(pair.is_last_distinct()), [warning("repeated-edge", text)] if places else []


def with_rates(
    nodes: pl.DataFrame, links: pl.DataFrame, edges: list[tuple[Edge, LinkType, str | None]], assumed: Assumptions
) -> tuple[pl.DataFrame, list[Notice]]:
    """Links with their type, capacity, latency and, for the accelerators' own, the tier `scale-up`."""
    numbers: dict[tuple[LinkType, str | None], int] = {}
    type_of_edge = np.array([numbers.setdefault((link, owner), len(numbers)) for _, link, owner in edges], dtype=int)
    types = pl.DataFrame(
        [
            (
                link.name,
                owner is None,
                assumed.gbps_by_link.get(link.name, link.gbps),
                link.gigatransfers_per_s,
                link.latency_us,
            )
            for link, owner in numbers
        ],
        schema={"link_type": pl.String, "outer": pl.Boolean, "gbps": pl.Float64, "gts": pl.Float64, "us": pl.Float64},
        orient="row",
    ).with_row_index("type")
    links = links.hstack(types[type_of_edge[links["edge"].to_numpy()]]).drop("edge")
    links = links.with_columns(
        scale_up=_is_scale_up(nodes, links) | pl.col("link_type").str.starts_with(RACK_SCALE_UP_LINK)
    )

    unrated, outer = pl.col("gbps").is_null() & pl.col("gts").is_null(), pl.col("outer")
    notes = {
        warning(
            "missing-rate", f"no bandwidth for the cables {{}}: assumed {_DEFAULT_GBPS:g} Gb/s.", "Set link_gbps=."
        ): unrated & outer & (assumed.link_gbps is None),
        warning(
            "missing-rate",
            "no bandwidth for the scale-up links {}: they never limit a flow.",
            "Set gbps_by_link={name: Gb/s}.",
        ): unrated & pl.col("scale_up"),
        assumption("unlimited-links", "no bandwidth for the inner links {}: they never limit a flow."): (
            unrated & ~outer & ~pl.col("scale_up")
        ),
        assumption(
            "assumed-lanes",
            f"transfers per second for {{}}: assumed {assumed.lanes} lanes and no encoding overhead.",
            "Set lanes=.",
        ): pl.col("gbps").is_null() & pl.col("gts").is_not_null(),
        warning("cable-down", "a bandwidth of 0 for {}: those links are down."): pl.coalesce("gbps", "gts") == 0,
        assumption("assumed-latency", "no latency for the cables {}: assumed 0.", "Set latency_us=."): (
            outer & pl.col("us").is_null() & (assumed.latency_us is None)
        ),
    }
    used = links.unique("type", keep="first", maintain_order=True)
    warnings = [
        Notice("The file gives " + note.replace("{}", some(names), 1), note.code, note.hint, note.is_assumption)
        for note, applies in notes.items()
        if (names := used.filter(applies)["link_type"].unique(maintain_order=True).to_list())
    ]
    fallback_gbps = pl.when(outer).then(assumed.link_gbps or _DEFAULT_GBPS).otherwise(UNLIMITED_GBPS)
    return links.select(
        "source",
        "target",
        "link_type",
        capacity_gbps=pl.coalesce("gbps", pl.col("gts") * assumed.lanes, fallback_gbps),
        latency_us=pl.coalesce("us", pl.when(outer).then(assumed.latency_us or 0.0).otherwise(0.0)),
        tier=pl.when("scale_up").then(pl.lit(SCALE_UP)),
        internal=pl.when("scale_up").then(True),
    ), warnings


def _is_scale_up(nodes: pl.DataFrame, links: pl.DataFrame) -> pl.Series:
    """A type of link inside hosts that joins accelerators to each other or to switches, and is not called PCI."""
    source, target = (nodes[links[end]] for end in ("source", "target"))
    fabric_roles = ["xpu", "switch", "custom"]
    inside = source["in_host"] & (source["device"] == target["device"])
    return (
        links.with_columns(
            fits=inside & source["role"].is_in(fabric_roles) & target["role"].is_in(fabric_roles),
            at_endpoint=(source["kind"] == "endpoint") | (target["kind"] == "endpoint"),
        )
        .select(
            (pl.col("fits").all() & pl.col("at_endpoint").any()).over("type")
            & ~pl.col("outer")
            & ~pl.col("link_type").str.contains("(?i)pci")
        )
        .to_series()
    )


def with_rack_switches(nodes: pl.DataFrame, links: pl.DataFrame) -> pl.DataFrame:
    """A switch outside the hosts that has scale-up links is their shared scale-up switch, and not a leaf."""
    ends = links.filter(tier=SCALE_UP).select("source", "target").to_numpy()
    shared = pl.when(pl.Series(np.isin(np.arange(nodes.height), ends)), ~pl.col("in_host"))
    return nodes.with_columns(
        kind=shared.then(pl.lit("component")).otherwise("kind"),
        tier=shared.then(pl.lit(SCALE_UP)),
        level=shared.then(0),
    )


def with_crossbars(nodes: pl.DataFrame, links: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, list[Notice]]:
    """A switch with no inner connection would forward nothing, so its ports get a crossbar that never limits."""
    source, target = (nodes["device"][links[end]] for end in ("source", "target"))
    wired = pl.col("device").is_in(source.filter(source == target).unique().implode())
    loose = ~pl.col("in_host") & ~wired & (pl.len().over("device") > 1)
    ports = nodes.with_row_index("source").filter(loose)
    if ports.is_empty():
        return nodes, links, []
    crossbars = ports.select(pl.col("device").unique(maintain_order=True)).with_columns(
        node=pl.col("device") + ".crossbar", kind=pl.lit("switch"), role=pl.lit("switch"), in_host=False
    )
    spokes = ports.select(
        "source",
        target=pl.col("device").rle_id().cast(pl.Int64) + nodes.height,
        capacity_gbps=UNLIMITED_GBPS,
        latency_us=0.0,
    )
    nodes = nodes.with_columns(kind=pl.when(loose).then(pl.lit("component")).otherwise("kind"))
    templates = some(ports["template"].unique(maintain_order=True))
    text = f"Nothing connects the ports inside {templates}: assumed a non-blocking crossbar in each."
    notice = assumption("crossbar", text)
    return pl.concat([nodes, crossbars], how="diagonal"), pl.concat([links, spokes], how="diagonal_relaxed"), [notice]


def cabling_warnings(nodes: pl.DataFrame, links: pl.DataFrame) -> list[Notice]:
    """What is legal but seldom meant: no endpoint, or a port with two cables."""
    warnings = []
    ends, is_endpoint = links.select("source", "target").to_numpy(), (nodes["kind"] == "endpoint").to_numpy()
    if not is_endpoint.any():
        text = "No device has an npu or xpu, so there is no endpoint."
        warnings.append(warning("no-endpoints", text, "Give endpoints={device: component}."))
    between = (nodes["device"][links["source"]] != nodes["device"][links["target"]]).to_numpy()
    cables = pl.Series(np.bincount(ends[between].ravel(), minlength=nodes.height))
    if not (shared := nodes.filter(cables > 1, pl.col("role").is_in(_PORTS))["node"]).is_empty():
        text = f"More than one cable ends at {some(shared)}. Each is kept, at its full rate."
        warnings.append(warning("port-used-twice", text))
    return warnings
