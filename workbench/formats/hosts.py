"""`wb.fill_hosts`: a server, by name or from a file, behind the NICs of real cabling."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from workbench.checks import number
from workbench.errors import WorkbenchError, choose, some
from workbench.fabric.core import Fabric, check_fabric
from workbench.fabric.edits import Names, as_names
from workbench.fabric.grouping import group_devices
from workbench.fabric.ranks import hosts_named
from workbench.fabric.server_guess import guess_server
from workbench.fabric.servers import SERVERS, Server, with_servers
from workbench.files import PathLike
from workbench.formats.nccl_topology import read_nccl_topology
from workbench.notices import as_notice, assumption, warning


def fill_hosts(
    fabric: Fabric,
    server: str | PathLike,
    *,
    hosts: Names | None = None,
    nics: Names | None = None,
    domains: Iterable[Names] | str | None = None,
    scale_up_gbps: float | None = None,
    latency_us: float = 0.0,
) -> Fabric:
    """Put GPUs and scale-up links behind the NICs of each host, which cabling shows as unrelated endpoints.

    Each NIC stands for its GPU, and keeps its name, GUID and rank. Hosts with another number of NICs, such as storage
    and management nodes, are left as they are and named in the warnings.

    Args:
        fabric: Cabling, as from `wb.read_fabric`.
        server: `"dgx-a100"`, `"dgx-h100"`, `"dgx-h200"`, `"dgx-b200"`, `"dgx-b300"`, `"gb200"` or `"gb300"` (one
            tray), or the path of NCCL's
            topology XML.
        hosts: Names or a Slurm host list, to fill only those. Fill again for hosts of another kind.
        nics: The GPUs' own NICs, such as `["mlx5_0", "mlx5_3", ...]`, where hosts have more in this fabric.
        domains: The hosts of each NVLink domain, as a list of host lists; or `"racks"` for the hosts that share their
            leaves or a Slurm block. By default each host is its own domain.
        scale_up_gbps: Each GPU's scale-up rate each way, in place of the server's.
        latency_us: One-way delay of a scale-up link.

    Returns:
        A new fabric. Its nodes gain `gpu`, and its links `filled`.

    >>> cabling = wb.read_fabric("data/operations/before/ibnetdiscover.txt")
    >>> wb.fill_hosts(cabling, "dgx-a100").links.filter(tier="scale-up").height
    256
    """
    check_fabric(fabric)
    chosen = _server(server)
    if scale_up_gbps is not None:
        chosen = replace(chosen, scale_up_gbps=number(scale_up_gbps, "scale_up_gbps"), scale_up_assumed="")
    if nics is not None:
        names = re.split(r"[,\s]+", nics.strip()) if isinstance(nics, str) else as_names(nics, "nics")
        if len(set(names)) != chosen.nics or len(names) != chosen.nics:
            raise WorkbenchError(f"A {chosen.name} has {chosen.nics} NICs. Name each once, not {some(names, 12)}.")
        chosen = replace(chosen, nic_names=tuple(names))
    only = None if hosts is None else hosts_named(fabric, as_names(hosts, "hosts"))
    domain_of = _domains(fabric, domains)
    filled = with_servers(fabric, chosen, only, domain_of, number(latency_us, "latency_us"))
    notices = []
    if chosen.scale_up_assumed:
        notices.append(as_notice(chosen.scale_up_assumed))
    gpu_hosts = filled.nodes.drop_nulls("gpu")["host"].unique()
    largest = max(Counter(domain_of[host] for host in gpu_hosts if host in domain_of).values(), default=1)
    if largest > chosen.hosts_per_domain:
        text = f"A domain has {largest} hosts, but a {chosen.name} is built for {chosen.hosts_per_domain}."
        notices.append(warning("large-domain", text))
    if chosen.hosts_per_domain > 1 and not domain_of:
        text = "Each tray is taken for an NVLink domain of its own."
        notices.append(warning("tray-domains", text, "Pass domains= for whole racks."))
    return filled.replace(warnings=notices) if notices else filled


@lru_cache(maxsize=16)  # Jobs share their routes only if they have the very same fabric.
def with_likely_gpus(fabric: Fabric) -> Fabric:
    """Bare cabling with the servers that its NICs suggest; any other fabric as it is."""
    if (server := guess_server(fabric)) is None:
        return fabric
    text = f"By their NICs, the hosts were taken for {server}."
    guess = assumption("guessed-server", text, "Name another with wb.fill_hosts, or with server= in a diagnosis.")
    return fill_hosts(fabric, server).replace(warnings=[guess])


def _server(server: str | PathLike) -> Server:
    if isinstance(server, os.PathLike) or (isinstance(server, str) and re.search(r"[./]", server)):
        return read_nccl_topology(server)
    if not isinstance(server, str):
        raise WorkbenchError(f"server is one of {some(SERVERS, 9)} or the path of NCCL's topology XML, not {server!r}.")
    name = re.sub(r"[\s_]+", "-", server.strip().lower()).removesuffix("-tray").removesuffix("-nvl72")
    return SERVERS[choose(f"dgx-{name}" if f"dgx-{name}" in SERVERS else name, SERVERS, "server")]


def _domains(fabric: Fabric, domains: Iterable[Names] | str | None) -> dict[str, str]:
    """The name of each listed host's domain."""
    if domains is None:
        return {}
    if isinstance(domains, str) or not isinstance(domains, Iterable):
        if domains != "racks":
            raise WorkbenchError(f"domains is 'racks' or a list such as ['gb[01-18]', 'gb[19-36]'], not {domains!r}.")
        return dict(group_devices(fabric).filter("is_host").select("device", "rack").drop_nulls().rows())
    members = [
        (host, f"domain{position}")
        for position, listed in enumerate(domains)
        for host in hosts_named(fabric, as_names(listed, "a domain"))
    ]
    if twice := [host for host, count in Counter(host for host, _ in members).items() if count > 1]:
        raise WorkbenchError(f"domains lists {some(twice)} more than once. A host is in one domain.")
    return dict(members)
