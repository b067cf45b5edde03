"""SimGrid as a peer, for the benchmarks and the tests. It needs g++.

It is the one installed under SIMGRID_PREFIX, or else Debian's libsimgrid-dev.
"""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl
from scipy.sparse import csr_array

import workbench as wb
from benchmarks.timing import timed
from workbench.routing.paths import route
from workbench.units import BYTES_PER_S_PER_GBPS

PREFIX = Path(os.environ.get("SIMGRID_PREFIX", "/usr"))
PURE_MAX_MIN = (
    "network/model:CM02",
    "network/TCP-gamma:0",
    "network/crosstraffic:0",
)


def is_installed() -> bool:
    return (PREFIX / "include/simgrid/s4u.hpp").exists()


def version() -> str:
    header = (PREFIX / "include/simgrid/version.h").read_text()
    return ".".join(re.search(rf"SIMGRID_VERSION_{part} (\d+)", header)[1] for part in ("MAJOR", "MINOR"))


def build(folder: Path) -> Path:
    program = folder / "peer"
    source = Path(__file__).with_name("peer.cpp")
    where = [f"-I{PREFIX}/include", f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib"]
    subprocess.run(["g++", "-O2", "-std=c++17", "-w", *where, source, "-o", program, "-lsimgrid"], check=True)
    return program


def routes(fabric: wb.Fabric, flows: pl.DataFrame) -> csr_array:
    """Each flow's directed links, as `simulate` hashes them by default when each `part` is one `wb.flows`."""
    source, target = (fabric.node_rows(flows[end]) for end in ("source", "target"))
    port = flows.select(pl.int_range(pl.len()).over("part" if "part" in flows.columns else pl.lit(0)))
    return route(fabric, source, target, port.to_series().to_numpy(), "ecmp", 0).uses


def run(
    program: Path,
    fabric: wb.Fabric,
    flows: pl.DataFrame,
    optim: str = "Lazy",
    waits: Sequence[tuple[int, int]] = (),
    most_s: float | None = None,
) -> tuple[float, np.ndarray]:
    """The seconds in `Engine::run`, and the finish times.

    `flows` has source, target and bytes, and may have start_s and a numbered part. Each of `waits` is an earlier and a
    later part. A pair of hosts may occur twice only if it has a single path.
    """
    uses = routes(fabric, flows)
    hosts, ends = np.unique([fabric.node_rows(flows[end]) for end in ("source", "target")], return_inverse=True)
    part, delay_s = (flows.get_column(name, default=pl.Series([0] * flows.height)) for name in ("part", "start_s"))
    bytes_per_s = np.repeat(fabric.links["capacity_gbps"].to_numpy(), 2) * BYTES_PER_S_PER_GBPS
    lines = [(len(hosts), len(bytes_per_s), flows.height, part.max() + 1, len(waits)), bytes_per_s, *waits]
    for *flow, links in zip(
        *ends, flows["bytes"], part, delay_s, np.split(uses.indices, uses.indptr[1:-1]), strict=True
    ):
        lines.append((*flow, len(links), *links))
    text = "\n".join(" ".join(map(str, line)) for line in lines)
    options = [f"--cfg={option}" for option in (*PURE_MAX_MIN, f"network/optim:{optim}")]
    done = subprocess.run([program, *options], input=text, capture_output=True, text=True, check=True, timeout=most_s)
    engine_s, *finish_s = map(float, done.stdout.split())
    return engine_s, np.array(finish_s)


def faster_setting(program: Path, fabric: wb.Fabric, flows: pl.DataFrame) -> str:
    """`"Lazy"` or `"Full"`. The second is given up once it has clearly lost, as it can take many minutes."""
    whole_s, (lazy_s, _) = timed(lambda: run(program, fabric, flows, "Lazy"))
    try:
        return "Full" if run(program, fabric, flows, "Full", most_s=1.5 * whole_s)[0] < lazy_s else "Lazy"
    except subprocess.TimeoutExpired:
        return "Lazy"
