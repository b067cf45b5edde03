"""Writes the synthetic nccl-tests logs in data/nccl/. Run it as `python data/generate/realism.py`.

No hardware made these times: they are the model's own under `TRUTH`, with 3% of noise. They show how calibration is
used, and that it finds known values again; docs/validation.md has the comparison with real clusters.
"""

from pathlib import Path

import numpy as np

import workbench as wb

FOLDER = Path(__file__).parent.parent / "nccl"
GPUS = 8
FABRIC = wb.clos(hosts=8, gpus_per_host=GPUS, nics_per_host=GPUS, scale_up_gbps=3600, rail_optimized=True)
TRUTH = wb.transport_preset(
    "roce", startup_us=12, step_us=4, nic_efficiency=0.86, scale_up_efficiency=0.82, chunk_us=90
)
SIZES_BYTES = 4 ** np.arange(5, 18)
NAMES = "      size         count      type   redop    root" + "     time   algbw   busbw #wrong" * 2


def sweep(hosts: int, transport: wb.Transport, rng: np.random.Generator) -> list[str]:
    ranks = hosts * GPUS
    lines = ["# Collective test starting: all_reduce_perf", "# Using devices"]
    lines += [
        f"#  Rank {rank:2} Group  0 Pid {1000 + rank} on host{rank // GPUS} device {rank % GPUS:2} Synthetic GPU"
        for rank in range(ranks)
    ]
    lines.append(f"# {NAMES}")
    for size in SIZES_BYTES:
        time_s = wb.simulate(FABRIC, wb.all_reduce(ranks, size, "auto"), "spray", transport).jct_s
        row = f"{size:12} {size // 4:13}     float     sum      -1"
        for time_us in time_s * 1e6 * rng.lognormal(0, 0.03, 2):
            algbw = size / time_us / 1e3
            row += f" {time_us:8.1f} {algbw:7.2f} {algbw * 2 * (ranks - 1) / ranks:7.2f}      0"
        lines.append(row)
    return lines


def main() -> None:
    rng = np.random.default_rng(0)
    logs = {
        "all_reduce.log": [line for hosts in (1, 2, 4, 8) for line in sweep(hosts, TRUTH, rng)],
        "all_reduce-faulty.log": sweep(4, wb.transport_preset(TRUTH, nic_efficiency=0.3), rng),
    }
    FOLDER.mkdir(exist_ok=True)
    for name, lines in logs.items():
        (FOLDER / name).write_text("\n".join(["# Synthetic: made by data/generate/realism.py", *lines, ""]))


if __name__ == "__main__":
    main()
