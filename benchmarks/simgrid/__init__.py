"""SimGrid as a peer, for the benchmarks and the tests. It needs g++ and Debian's libsimgrid-dev."""

import subprocess
from pathlib import Path

import numpy as np

import workbench as wb
from workbench.routing.paths import route
from workbench.units import BYTES_PER_S_PER_GBPS

PURE_MAX_MIN = (
    "network/model:CM02",
    "network/TCP-gamma:0",
    "network/crosstraffic:0",
    "maxmin/precision:1e-9",
    "surf/precision:1e-12",
)


def is_installed() -> bool:
    return Path("/usr/include/simgrid/s4u.hpp").exists()


def build(folder: Path) -> Path:
    program = folder / "peer"
    source = Path(__file__).with_name("peer.cpp")
    subprocess.run(["g++", "-O2", "-std=c++17", source, "-o", program, "-lsimgrid"], check=True)
    return program


def run(program: Path, fabric: wb.Fabric, flows, optim: str = "Lazy") -> tuple[float, np.ndarray]:
    """The seconds in `Engine::run`, and the finish times, on the routes that `simulate` takes with its defaults.

    `flows` is a table of source, target and bytes in which no pair occurs twice.
    """
    source, target = (fabric.node_rows(flows[end]) for end in ("source", "target"))
    uses = route(fabric, source, target, np.arange(len(source)), "ecmp", 0).uses
    hosts, ends = np.unique([source, target], return_inverse=True)
    bytes_per_s = np.repeat(fabric.links["capacity_gbps"].to_numpy(), 2) * BYTES_PER_S_PER_GBPS
    lines = [f"{len(hosts)} {len(bytes_per_s)} {len(source)}", *map(str, bytes_per_s)]
    for start, end, size, links in zip(*ends, flows["bytes"], np.split(uses.indices, uses.indptr[1:-1]), strict=True):
        lines.append(f"{start} {end} {size} {len(links)} {' '.join(map(str, links))}")
    options = [f"--cfg={option}" for option in (*PURE_MAX_MIN, f"network/optim:{optim}")]
    done = subprocess.run([program, *options], input="\n".join(lines), capture_output=True, text=True, check=True)
    engine_s, *finish_s = map(float, done.stdout.split())
    return engine_s, np.array(finish_s)
