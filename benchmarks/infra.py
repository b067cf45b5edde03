"""Reading a fat tree of 1,024 eight-GPU servers from InfraGraph, written an edge per cable as its own tools do."""

import json
import tempfile
from pathlib import Path

import networkx as nx

import workbench as wb
from benchmarks.figures import Figure, print_figures
from benchmarks.timing import timed
from tests.infra.documents import device, edge

HOSTS, GPUS, HALF_RADIX = 1024, 8, 16
LEAVES = HOSTS * GPUS // HALF_RADIX


def _document() -> dict:
    wiring = [
        edge("xpu", "nvswitch", "nvlink", "many2many"),
        edge("xpu", "slot", "pcie"),
        edge("slot", "nic", "pcie"),
        edge("cpu", "slot", "pcie", "many2many"),
    ]
    parts = {"xpu": ("xpu", GPUS), "nic": ("nic", GPUS), "slot": ("custom", GPUS), "nvswitch": ("switch", 4)}
    chip = [edge("asic", "port", "ic", "many2many")]
    edges = []
    for cable in range(HOSTS * GPUS):
        switch, port = divmod(cable, HALF_RADIX)
        pod, plane = divmod(switch, HALF_RADIX)
        edges += [
            edge(f"host[{cable // GPUS}] nic[{cable % GPUS}]", f"leaf[{switch}] port[{port}]"),
            edge(f"leaf[{switch}] port[{HALF_RADIX + port}]", f"spine[{pod * HALF_RADIX + port}] port[{plane}]"),
            edge(f"spine[{switch}] port[{HALF_RADIX + port}]", f"core[{plane * HALF_RADIX + port}] port[{pod}]"),
        ]
    counts = {"host": HOSTS, "leaf": LEAVES, "spine": LEAVES, "core": LEAVES // 2}
    return {
        "devices": [
            device("server", wiring, cpu=("cpu", 1), **parts),
            device("switch", chip, asic=("cpu", 1), port=("port", 2 * HALF_RADIX)),
        ],
        "links": [{"name": "eth", "physical": {"bandwidth": {"gigabits_per_second": 400}}}],
        "instances": [
            {"name": name, "device": "server" if name == "host" else "switch", "count": count}
            for name, count in counts.items()
        ],
        "edges": edges,
    }


def measure() -> list[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "fat-tree.json"
        path.write_text(json.dumps(_document(), indent=2))
        read_fabric = wb.read_fabric  # Imports are not timed.
        read_s, fabric = timed(lambda: read_fabric(path))
    copy_s, graph = timed(fabric.to_networkx)
    ratio = read_s / copy_s
    if not nx.is_connected(graph):
        raise AssertionError("The fat tree was read wrongly.")
    name = f"Reading InfraGraph of {HOSTS:,} servers ({fabric.nodes.height:,} nodes, {fabric.links.height:,} links)"
    return [(name, f"{read_s:.1f} s, {ratio:.1f} times a copy of it into networkx", "under 2 times", ratio < 2)]


if __name__ == "__main__":
    print_figures(measure())
