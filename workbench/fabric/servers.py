"""Servers' insides, which cabling does not show, and putting them behind a fabric's NICs."""

from dataclasses import dataclass

import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.fabric.core import Fabric
from workbench.fabric.grouping import natural_order
from workbench.fabric.schemas import SCALE_UP, UNLIMITED_GBPS
from workbench.notices import Notice, assumption, warning
from workbench.tables import Column, Schema
from workbench.wording import counted

FILLED_NODES = Schema(
    "fabric.nodes (after wb.fill_hosts)",
    "a node, with this column beside the others",
    Column("gpu", pl.Int64, "an endpoint's number among its host's GPUs; null in hosts that were not filled"),
)
FILLED_LINKS = Schema(
    "fabric.links (after wb.fill_hosts)",
    "a link, with this column beside the others",
    Column("filled", pl.Boolean, "true where the link comes from the server's description and not from the cabling"),
)
# What the cabling readers assume, until the hosts are filled.
NO_INNER_LINKS = assumption(
    "no-inner-links",
    "Cabling shows no links inside hosts: traffic between a host's own NICs crosses the fabric.",
    "Add them with wb.fill_hosts.",
)


@dataclass(frozen=True)
class Server:
    """`pairs` holds each GPU with each NIC that it sends through; by default GPU k has NIC k."""

    name: str
    gpus: int
    nics: int
    scale_up_gbps: float
    hosts_per_domain: int = 1
    pairs: tuple[tuple[int, int], ...] = ()
    nic_names: tuple[str, ...] = ()
    pcie_gbps: float | None = None
    scale_up_assumed: str = ""
    gpu_model: str | None = None


SERVERS = {
    server.name: server
    for server in (
        Server("dgx-a100", gpus=8, nics=8, scale_up_gbps=2400.0, gpu_model="A100-80GB"),
        Server("dgx-h100", gpus=8, nics=8, scale_up_gbps=3600.0, gpu_model="H100"),
        Server("dgx-h200", gpus=8, nics=8, scale_up_gbps=3600.0, gpu_model="H200"),
        Server("dgx-b200", gpus=8, nics=8, scale_up_gbps=7200.0, gpu_model="B200"),
        Server("gb200", gpus=4, nics=4, scale_up_gbps=7200.0, hosts_per_domain=18, gpu_model="GB200"),
        Server("dgx-b300", gpus=8, nics=8, scale_up_gbps=7200.0, gpu_model="B300"),
        Server("gb300", gpus=4, nics=4, scale_up_gbps=7200.0, hosts_per_domain=18, gpu_model="GB300"),
    )
}


def with_servers(
    fabric: Fabric, server: Server, hosts: list[str] | None, domains: dict[str, str], latency_us: float
) -> Fabric:
    """The fabric with `server` behind the NICs of each host that has as many. `domains` names a host's domain."""
    nodes = fabric.nodes.with_row_index("order")
    nics, warnings = _fitting_nics(fabric, nodes, server, hosts)
    pairs = pl.DataFrame(server.pairs or [(k, k) for k in range(server.gpus)], ["gpu", "nic"], orient="row")
    # As in `clos`, a cable starts at its GPU, so an HCA keeps its name, GUID and rank. That takes a GPU for each NIC.
    is_nic_itself = (pl.col("gpu") == pl.col("gpu").min().over("nic")) & (server.nics <= server.gpus)
    uses = nics.join(pairs.with_columns(merged=is_nic_itself), on="nic").with_columns(
        endpoint=pl.when("merged").then("node").otherwise(pl.format("{}.gpu{}", "host", "gpu")),
        switch=pl.col("host").replace(domains) + ".scale_up",
    )
    uses = uses.sort("order", "gpu")
    gpus = uses.unique("endpoint", keep="first", maintain_order=True)
    place = ("order", "host", "device", "tier", "level", "pod", "rack")

    own = nodes.join(gpus.filter("merged").select("node", "gpu"), on="node", how="left")
    if "gpu" in nodes.columns:
        own = own.with_columns(gpu=pl.coalesce("gpu_right", "gpu")).drop("gpu_right")
    without_gpu = pl.col("host").is_in(nics["host"].implode()) & pl.col("gpu").is_null()
    own = own.with_columns(kind=pl.when(without_gpu).then(pl.lit("component")).otherwise("kind"))
    added = gpus.filter(~pl.col("merged")).select(*place, "gpu", node="endpoint", kind=pl.lit("endpoint"))
    links = [
        uses.filter(~pl.col("merged")).select(
            source="endpoint", target="node", capacity_gbps=pl.lit(server.pcie_gbps or UNLIMITED_GBPS), latency_us=0.0
        )
    ]
    parts = [own, added]
    if server.scale_up_gbps and (server.gpus > 1 or domains):
        parts.append(_scale_up_switches(gpus, place, nodes.height))
        rates = {"capacity_gbps": pl.lit(server.scale_up_gbps), "latency_us": pl.lit(latency_us)}
        links.append(gpus.select(source="endpoint", target="switch", tier=pl.lit(SCALE_UP), internal=True, **rates))
    all_nodes = pl.concat(parts, how="diagonal_relaxed").sort("order", "gpu", maintain_order=True).drop("order")
    if server.gpu_model is not None:
        others = pl.col("gpu_model") if "gpu_model" in all_nodes.columns else None
        is_filled = pl.col("node").is_in(gpus["endpoint"].implode())
        all_nodes = all_nodes.with_columns(
            gpu_model=pl.when(is_filled).then(pl.lit(server.gpu_model)).otherwise(others)
        )
    all_links = pl.concat([fabric.links, *(part.with_columns(filled=True) for part in links)], how="diagonal_relaxed")
    kept = [notice for notice in fabric.notices if notice != NO_INNER_LINKS]
    warnings += _slot_warnings(fabric, nics, server)
    return Fabric(all_nodes, all_links, name=fabric.name, network=fabric.network, warnings=[*kept, *warnings])


def _fitting_nics(
    fabric: Fabric, nodes: pl.DataFrame, server: Server, hosts: list[str] | None
) -> tuple[pl.DataFrame, list[Notice]]:
    """The endpoints that become the server's NICs, each with its number as `nic`, and what to say of the hosts."""
    inside = fabric.links.select(pl.col("internal") | (pl.col("tier") == SCALE_UP)).to_series().to_numpy()
    described = nodes["host"].gather(fabric.link_ends[inside].ravel()).drop_nulls().unique()
    endpoints = nodes.filter(kind="endpoint").drop("gpu", strict=False)
    endpoints = endpoints.filter(~pl.col("host").is_in(described.implode()))
    if endpoints.is_empty():
        raise WorkbenchError(f"{fabric.name} has no host without links inside it, so there is nothing to fill.")
    if hosts is not None:
        endpoints = endpoints.filter(pl.col("host").is_in(hosts))
    counts = endpoints.group_by("host", maintain_order=True).len()

    device = pl.col("node").str.extract(r"^\S+\s+(\S+)")
    numbers = {name: number for number, name in enumerate(server.nic_names)}
    nics = endpoints.sort(natural_order("node")).with_columns(
        named=device.replace_strict(numbers, default=None, return_dtype=pl.Int64) if numbers else pl.lit(None, pl.Int64)
    )
    by_name = pl.col("named").drop_nulls().n_unique().over("host") == server.nics
    by_count = pl.when(pl.len().over("host") == server.nics).then(pl.int_range(pl.len()).over("host"))
    nics = nics.with_columns(nic=pl.when(by_name).then("named").otherwise(by_count)).drop_nulls("nic")
    left = counts.join(nics, on="host", how="anti", maintain_order="left")
    others = "; ".join(
        f"{counted(len(names), 'host')} with {counted(count, 'NIC')} ({some(names, 12)})"
        for count, names in left.group_by("len").agg("host").sort("len").rows()
    )
    if nics.is_empty():
        raise WorkbenchError(
            f"No host of {fabric.name} has the {counted(server.nics, 'NIC')} of a {server.name}: there are "
            f"{others or 'none left to fill'}. Choose another server, or name the GPUs' own NICs with nics=."
        )
    filled = counted(nics["host"].n_unique(), "host")
    text = (
        f"Filled {filled} as {server.name}: {counted(server.gpus, 'GPU')} each, with {server.scale_up_gbps:g} Gb/s of "
        "scale-up links a GPU. The cabling does not show this."
    )
    warnings = [assumption("filled-hosts", text)]
    if others:
        text = f"Left as they are, with no GPUs and no links inside them: {others}."
        warnings.append(warning("unfilled-hosts", text, "Fill again for hosts of another kind, or pass nics=."))
    return nics.drop("named"), warnings


def _scale_up_switches(gpus: pl.DataFrame, place: tuple[str, ...], last: int) -> pl.DataFrame:
    """One for each domain. One that joins several hosts lies in none of them."""
    switches = gpus.group_by("switch", maintain_order=True).agg(pl.col(place).first(), alone=pl.n_unique("host") == 1)
    return switches.with_columns(
        pl.when("alone").then(pl.col("host", "device")),
        node="switch",
        order=pl.lit(last),
        kind=pl.lit("component"),
        tier=pl.when("alone").then("tier").otherwise(pl.lit(SCALE_UP)),
    ).drop("switch", "alone")


def _slot_warnings(fabric: Fabric, nics: pl.DataFrame, server: Server) -> list[Notice]:
    names = nics["node"].implode()
    cables = fabric.links.filter(pl.col("source").is_in(names) | pl.col("target").is_in(names))
    if server.pcie_gbps and (faster := cables.filter(pl.col("capacity_gbps") > server.pcie_gbps)).height:
        text = (
            f"{server.name} has PCIe links of {server.pcie_gbps:.0f} Gb/s, but {counted(faster.height, 'cable')} "
            "of its hosts are faster. They keep their rate."
        )
        return [warning("slow-pcie", text, "Lower it with wb.scale_links.")]
    return []
