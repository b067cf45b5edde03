"""The pieces that every builder makes a fabric from: hosts, storage, switches and cables."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from workbench.checks import number, whole_number
from workbench.errors import WorkbenchError
from workbench.fabric.ports import ports_taken
from workbench.fabric.scale_up import MESHED, NVLS_SHARES
from workbench.fabric.schemas import SCALE_UP, UNLIMITED_GBPS
from workbench.notices import Notice, assumption, warning
from workbench.workload.training.gpus import Gpu, gpu_preset

CABLE_RATES_GBPS = (1, 10, 25, 40, 50, 56, 100, 200, 400, 800)


class HostParts(NamedTuple):
    """`nodes` has each node's `host_number`. `nic_node` is the node behind each NIC's cables, host by host."""

    nodes: pl.DataFrame
    links: list[pl.DataFrame]
    nic_node: pl.Series


@dataclass(frozen=True)
class Hosts:
    """Alike hosts. `per_domain` of them in a row share a scale-up switch. `gpu_model` is None if it is not known."""

    count: int
    gpus: int
    nics: int
    per_domain: int
    scale_up_gbps: float
    gpu_model: str | None
    notices: tuple[Notice, ...]

    @classmethod
    def checked(
        cls,
        count: int,
        gpus: int,
        nics: int | None,
        scale_up_gbps: float | None,
        per_domain: int,
        gpu: Gpu | str | None = None,
        *,
        assumes_gpu: bool = False,
    ) -> "Hosts":
        """From a builder's arguments. Without `nics`, each GPU has one.

        Without `gpu`, the scale-up rate is the usual GPU's, and with `assumes_gpu` so is everything else.
        """
        count, gpus = whole_number(count, "hosts"), whole_number(gpus, "gpus_per_host")
        nics = gpus if nics is None else whole_number(nics, "nics_per_host")
        per_domain = whole_number(per_domain, "hosts_per_domain")
        if max(gpus, nics) % min(gpus, nics):
            raise WorkbenchError(
                f"{gpus} GPUs cannot share {nics} NICs evenly. Make one count a multiple of the other."
            )
        model = gpu_preset(("GB200" if per_domain > 1 else "H100") if gpu is None else gpu)
        if model.name in MESHED and per_domain > 1:
            raise WorkbenchError(f"The {model.name} has no scale-up switch to share. Leave hosts_per_domain out.")
        # A mesh with fewer GPUs leaves some of their links unused.
        used = min(1, (gpus - 1) / max(1, model.gpus_per_domain - 1)) if model.name in MESHED else 1
        gbps = model.scale_up_gbps * used if scale_up_gbps is None else number(scale_up_gbps, "scale_up_gbps")
        name = model.name if gpu is not None or assumes_gpu else None
        notices = []
        if gpu is None and gpus * per_domain > 1 and gbps:
            if assumes_gpu:
                nvls = ", and NVLS" if model.name in NVLS_SHARES else ""
                text = f"The GPUs are taken to be {name}s, with {gbps:g} Gb/s of scale-up links each way{nvls}."
                notices.append(assumption("assumed-gpu", text, "Name another with gpu=."))
            elif scale_up_gbps is None:
                text = f"No scale-up rate was given: assumed {gbps:g} Gb/s per GPU, each way."
                notices.append(assumption("assumed-scale-up", text, "Give gpu= or scale_up_gbps=."))
        if gpu is not None and per_domain == 1 and model.gpus_per_domain > max(gpus, 8):
            text = f"Scale-up links join only a host's GPUs, though a rack of {name}s joins {model.gpus_per_domain}."
            notices.append(warning("small-domain", text, "An NVL72 is gpus_per_host=4, hosts_per_domain=18."))
        return cls(count, gpus, nics, per_domain, gbps, name, tuple(notices))

    @property
    def most_nodes(self) -> int:
        return self.count * (self.gpus + (self.nics if self.nics < self.gpus else 0) + self._has_scale_up)

    @property
    def most_inner_links(self) -> int:
        scale_up = self.gpus * (self.gpus - 1) // 2 if self.gpu_model in MESHED else self.gpus
        return self.count * (self.gpus * (self.nics < self.gpus) + scale_up * self._has_scale_up)

    @property
    def _has_scale_up(self) -> bool:
        return self.gpus * self.per_domain > 1 and self.scale_up_gbps > 0

    def build(self, latency_us: float) -> HostParts:
        """A NIC is a node of its own only where GPUs share it; otherwise its cables start at the GPU."""
        host, gpu = grid(self.count, self.gpus)
        gpu_node = names("host", host) + names(".gpu", gpu) if self.gpus > 1 else names("host", host)
        nodes, links = [_in_hosts(host, gpu_node, "endpoint")], []
        if self.gpu_model is not None:
            nodes[0] = nodes[0].with_columns(gpu_model=pl.lit(self.gpu_model))
        nic_host, nic = grid(self.count, self.nics)
        if self.nics < self.gpus:
            nic_node = names("host", nic_host) + names(".nic", nic)
            nodes.append(_in_hosts(nic_host, nic_node, "component"))
            nic_of_gpu = host * self.nics + gpu * self.nics // self.gpus
            links.append(cables(gpu_node, nic_node[nic_of_gpu], UNLIMITED_GBPS, 0.0))
        else:
            nic_node = gpu_node[nic_host * self.gpus + nic * self.gpus // self.nics]
        if self._has_scale_up:
            if self.gpu_model in MESHED:
                inner = self._mesh(gpu_node, latency_us)
            else:
                nodes.append(self._scale_up_switches())
                inner = cables(gpu_node, nodes[-1]["node"][host // self.per_domain], self.scale_up_gbps, latency_us)
            links.append(inner.with_columns(tier=pl.lit(SCALE_UP), internal=True))
        return HostParts(pl.concat(nodes, how="diagonal"), links, nic_node)

    def _mesh(self, gpu_node: pl.Series, latency_us: float) -> pl.DataFrame:
        near, far = np.triu_indices(self.gpus, 1)
        host, pair = grid(self.count, len(near))
        source, target = (gpu_node[host * self.gpus + end[pair]] for end in (near, far))
        return cables(source, target, self.scale_up_gbps / (self.gpus - 1), latency_us)

    def _scale_up_switches(self) -> pl.DataFrame:
        first_host = np.arange(0, self.count, self.per_domain)
        if self.per_domain == 1:
            return _in_hosts(first_host, names("host", first_host) + ".scale_up", "component")
        shared = _in_hosts(first_host, names("scale_up", first_host // self.per_domain), "component")
        return shared.drop("host").with_columns(tier=pl.lit(SCALE_UP))


def _in_hosts(host: np.ndarray, node: pl.Series, kind: str) -> pl.DataFrame:
    table = pl.DataFrame({"node": node, "host": names("host", host), "host_number": host})
    return table.with_columns(kind=pl.lit(kind), tier=pl.lit("host"), level=pl.lit(0, pl.Int64))


def storage_servers(count: int) -> pl.DataFrame:
    return pl.DataFrame({"node": names("storage", np.arange(count))}).with_columns(
        host="node", kind=pl.lit("storage"), tier=pl.lit("storage"), level=pl.lit(0, pl.Int64)
    )


def grid(outer: int, inner: int) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of an outer and an inner index, the inner changing fastest."""
    return np.divmod(np.arange(outer * inner), max(inner, 1))


def names(prefix: str, numbers: np.ndarray) -> pl.Series:
    return prefix + pl.Series(numbers).cast(pl.String)


def switches(tier: str, level: int, count: int, sharp: bool) -> pl.DataFrame:
    return pl.DataFrame({"node": names(tier, np.arange(count))}).with_columns(
        kind=pl.lit("switch"), tier=pl.lit(tier), level=pl.lit(level, pl.Int64), sharp=pl.lit(bool(sharp))
    )


def cables(source: pl.Series, target: pl.Series, capacity_gbps: float, latency_us: float) -> pl.DataFrame:
    return pl.DataFrame({"source": source, "target": target}).with_columns(
        capacity_gbps=pl.lit(capacity_gbps, pl.Float64), latency_us=pl.lit(latency_us, pl.Float64)
    )


def plugged_in(links: pl.DataFrame, port_gbps: float) -> pl.DataFrame:
    """Cables with port numbers from 1, in the order of their rows.

    A cable faster than `port_gbps` takes several ports in a row, and has the number of the first.
    """
    ends = pl.concat(
        links.with_row_index("row").select("row", "capacity_gbps", node=end) for end in ("source", "target")
    )
    taken = ports_taken(pl.col("capacity_gbps"), pl.lit(port_gbps))
    port = ends.select((taken.cum_sum() - taken + 1).over("node", order_by="row")).to_series()
    return links.with_columns(source_port=port[: links.height], target_port=port[links.height :])


def uplink_rate(link_gbps: float, uplink_gbps: float | None) -> tuple[float, int]:
    """The rate of the cables between switches, and how many ports of `link_gbps` each end takes."""
    rate = link_gbps if uplink_gbps is None else number(uplink_gbps, "uplink_gbps", positive=True)
    if rate % link_gbps:
        raise WorkbenchError(
            f"uplink_gbps is {rate:g}, which is not a whole number of {link_gbps:g} Gb/s ports. "
            "Give a multiple of link_gbps."
        )
    return rate, int(rate / link_gbps)


def unmade_rate_warnings(*rates_gbps: float) -> list[Notice]:
    return [
        warning("unmade-rate", f"No cable is made for {gbps:g} Gb/s.", "Usual rates are 100, 200, 400 and 800.")
        for gbps in dict.fromkeys(rates_gbps)
        if gbps not in CABLE_RATES_GBPS
    ]
