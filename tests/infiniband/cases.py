"""Samples, synthetic files and small hand-built cabling that several tests use."""

import json
from functools import cache

import workbench as wb
from tests.support import ROOT, sample
from workbench.formats.format import Content
from workbench.formats.registry import identify

DATA = ROOT / "data" / "infiniband"


@cache
def sample_fabric(relative):
    return wb.read_fabric(sample(f"infiniband/{relative}"))


@cache
def synthetic(state):
    return wb.read_fabric(DATA / f"{state}.ibnetdiscover.txt")


def guide(name):
    return sample(f"infiniband/ufm-guide/{name}")


def guid(number):
    return f"0x{number:016x}"


def saved(folder, content, name="input.txt"):
    path = folder / name
    path.write_text(
        content if isinstance(content, str) else json.dumps(content, indent=1), encoding="utf-8", newline=""
    )
    return path


def discovered(*cables):
    """ibnetdiscover text. A cable is (node, port, peer, port[, rate]); a node is ("S" or "H", GUID, description)."""
    records = {}
    for node, port, peer, peer_port, *rate in cables:
        for near, near_port, far, far_port in ((node, port, peer, peer_port), (peer, peer_port, node, port)):
            line = f'[{near_port}] "{far[0]}-{far[1]:016x}"[{far_port}] # "{far[2]}" lid 0 {"".join(rate) or "4xHDR"}'
            records.setdefault(near, []).append(line)
    return "".join(
        f'{"Switch" if kind == "S" else "Ca"} 40 "{kind}-{number:016x}" # "{name}"\n' + "\n".join(lines) + "\n"
        for (kind, number, name), lines in records.items()
    )


def cabled(*cables, **options):
    content = Content(discovered(*cables).encode(), "cabling")
    return identify(content).reader(content, **options)


def switch(number):
    return ("S", 0xA00000 + 0x100 * number, f"s{number}")


def hca(number, name=None):
    return ("H", 0xB00000 + 0x100 * number, f"h{number} mlx5_0" if name is None else name)


def ufm_resources(fabric):
    """UFM's links, ports and systems for a fabric, in the shapes of its guide."""
    nodes = {node["node"]: node for node in fabric.nodes.iter_rows(named=True)}
    links, ports = [], []
    for link in fabric.links.iter_rows(named=True):
        width, speed = link["rate"].split("x")
        record = {"width": f"IB_{width}x", "severity": "Info"}
        for end, side in (("source", "source"), ("destination", "target")):
            node, port = nodes[link[side]], link[f"{side}_port"]
            bare, suffix = node["guid"][2:], f":{port}" * (node["kind"] == "switch")
            record |= {f"{end}_guid": bare, f"{end}_port": str(port)}
            record[f"{end}_port_node_description"] = node["node"] + suffix
            state = {"logical_state": "Active", "active_speed": speed, "active_width": f"{width}x"}
            ports.append({"name": f"{bare}_{port}", "guid": bare, "lid": node["lid"], **state})
        links.append(record)
    kinds = {"endpoint": "host", "switch": "switch"}
    systems = [{"guid": node["guid"][2:], "type": kinds[node["kind"]]} for node in nodes.values()]
    return {"links": links, "ports": ports, "systems": systems}
