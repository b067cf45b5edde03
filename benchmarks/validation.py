"""The model against measured clusters and packet-level simulation. Prints the tables of docs/validation.md."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

import workbench as wb
from benchmarks import congestion, packet_level
from tests.support import SAMPLES
from workbench.studies.fit.calibrate import LARGE_BYTES
from workbench.studies.fit.calibrate_fit import steps_of
from workbench.workload.collectives import bus_factor


class Cluster(NamedTuple):
    """What the measurements' table does not say. A GH200 has an H100's scale-up rate, but no NVLS."""

    gpu: wb.Gpu | str
    preset: str


CLUSTERS = {
    "alps": Cluster(wb.gpu_preset("H100", name="GH200"), "roce"),
    "polaris": Cluster("A100", "roce"),
    "together": Cluster("B200", "infiniband"),
    "h100": Cluster("H100", "infiniband"),
    "sophia": Cluster("A100", "infiniband"),
    "aws-p5": Cluster("H100", "roce"),
    "aws-p6": Cluster("B200", "roce"),
    "gcp-a3mega": Cluster("H100", "tcp"),
    "aicr": Cluster("B200", "infiniband"),
    "degraded-aicr": Cluster("B200", "infiniband"),
}
SOUND = [name for name in CLUSTERS if not name.startswith("degraded")]
SHIFTS = {"shift_leaf": 16, "shift_half_leaf": 8, "ring_step": 1}


@cache
def runs_of(name: str) -> pl.DataFrame:
    """A cluster's rows as `wb.calibrate` takes them. Where only a bus bandwidth is given, the time follows from it."""
    table = pl.read_csv(SAMPLES / "nccl/measured.csv", infer_schema_length=None)
    table = table.filter(pl.col("run_id").str.starts_with(f"{name}-")).with_columns(
        pl.col("collective").replace("alltoall", "all_to_all"),
        run="run_id",
        ranks=pl.col("nodes") * pl.col("gpus_per_node"),
        algorithm=pl.when(sharp="on")
        .then(pl.lit("sharp"))
        .otherwise(pl.col("algorithm").str.to_lowercase().replace("nvlstree", "nvls_tree")),
    )
    factor = pl.Series([bus_factor(*row) for row in table.select("collective", "ranks").rows()])
    return table.with_columns(pl.col("time_us").fill_null(pl.col("size_bytes") * factor / pl.col("busbw_GBps") / 1e3))


@cache
def fabric_of(name: str) -> wb.Fabric:
    """No source gives its wiring, so every cluster is a non-blocking two-tier fabric. `h100` states no NICs either."""
    runs = runs_of(name)
    return wb.clos(
        hosts=int(runs["nodes"].max()),
        link_gbps=runs["nic_gbps"][0] or 400,
        gpus_per_host=runs["gpus_per_node"][0],
        nics_per_host=runs["nics_per_node"][0] or 8,
        gpu=CLUSTERS[name].gpu,
        sharp=name in ("together", "degraded-aicr"),
    )


@cache
def calibration_of(name: str) -> wb.Calibration:
    """All-to-all stays out of every fit, to be predicted from the other collectives."""
    runs = runs_of(name).filter(pl.col("collective") != "all_to_all")
    return wb.calibrate(fabric_of(name), runs, transport=CLUSTERS[name].preset, progress=False)


def errors_of(name: str, runs: pl.DataFrame, transport: wb.Transport | str) -> pl.DataFrame:
    """`runs` with the error of `wb.simulate` on each."""
    times_s = wb.simulate(fabric_of(name), wb.sequence(*steps_of(runs)), "spray", transport).steps["duration_s"]
    return runs.with_columns(error=times_s * 1e6 / pl.col("time_us") - 1)


def median_errors(runs: pl.DataFrame, column: str = "error") -> tuple[float | None, float | None]:
    """Over all sizes, and from 1 GiB up."""
    size = pl.col(column).abs()
    return runs.select(every=size.median(), large=size.filter(pl.col("size_bytes") >= LARGE_BYTES).median()).row(0)


def together_rows() -> pl.DataFrame:
    """The largest all-reduce of each algorithm and scale, with bus bandwidths."""
    runs = calibration_of("together").runs.filter(pl.col("collective") == "all_reduce", pl.col("nodes") > 1)
    largest = runs.filter(pl.col("size_bytes") == pl.col("size_bytes").max().over("run"))
    return largest.sort("algorithm", "nodes").select(
        "algorithm",
        "nodes",
        "busbw_GBps",
        predicted=pl.col("busbw_GBps") / (1 + pl.col("error")),
        error=1 / (1 + pl.col("error")) - 1,
        held_out_error=1 / (1 + pl.col("held_out_error")) - 1,
    )


@cache
def htsim_rows() -> pl.DataFrame:
    table, times_us = pl.read_csv(SAMPLES / "packet-level/htsim.csv"), []
    for pattern, ratio, size_bytes in table.select("pattern", "oversubscription", "bytes_per_flow").rows():
        fabric = wb.clos(hosts=128, hosts_per_leaf=16, spines=16 // ratio, oversubscription=ratio, link_gbps=100)
        hosts = np.array(fabric.endpoints)
        ends = (hosts, np.roll(hosts, -SHIFTS[pattern])) if pattern in SHIFTS else (hosts[16:48], hosts[[0] * 32])
        flows = pl.DataFrame({"source": ends[0], "target": ends[1]}).with_columns(bytes=size_bytes)
        times_us.append(wb.simulate(fabric, wb.flows(flows), "spray", "eqds").jct_s * 1e6)
    return table.with_columns(predicted_us=pl.Series(times_us)).with_columns(
        (pl.col("predicted_us") / pl.col(f"{peer}_us") - 1).alias(f"{peer}_error") for peer in ("eqds", "ndp")
    )


def measure() -> list[tuple[str, str, str, bool]]:
    every, large = median_errors(calibration_of("alps").runs, "held_out_error")
    together = together_rows().filter(pl.col("nodes") >= 4)["error"].abs().max()
    polaris = max(median_errors(calibration_of("polaris").runs, "held_out_error"))
    adaptive = packet_level.spread_rows().filter(routing="adaptive", queues="trim")
    quiet = congestion.leonardo_rows().filter(service_level=1)
    figures = [
        ("MCCS, a hashed 2:1 leaf-spine: median error", congestion.median_error(congestion.mccs_rows()), 0.065),
        ("Leonardo, quiet: median error", congestion.median_error(quiet), 0.08),
        ("alps, each scale left out: median error over all sizes", every, 0.2),
        ("alps, each scale left out: median error from 1 GiB up", large, 0.05),
        ("polaris, each scale left out: the worse of those two", polaris, 0.15),
        ("together, one calibration: worst bus bandwidth error from 4 nodes up", together, 0.1),
        ("eqds preset: worst error against htsim's EQDS", htsim_rows()["eqds_error"].abs().max(), 0.08),
        ("adaptive routing: worst error against htsim's, with trimming", adaptive["adaptive_error"].abs().max(), 0.1),
    ]
    return [(name, f"{error:.1%}", f"at most {100 * most:g}%", bool(error <= most)) for name, error, most in figures]


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [
        " | ".join("" if cell is None else str(cell) for cell in row) for row in (header, ["---"] * len(header), *rows)
    ]
    print(f"### {title}\n", *(f"| {line} |" for line in lines), "", sep="\n", flush=True)


def percents(*errors: float | None, sign: str = "") -> list[str | None]:
    return [None if error is None else f"{error:{sign}.1%}" for error in errors]


def cluster_row(name: str) -> list[object]:
    runs = calibration_of(name).runs
    uncalibrated = median_errors(errors_of(name, runs, CLUSTERS[name].preset))
    figures = percents(*uncalibrated, *median_errors(runs), *median_errors(runs, "held_out_error"))
    return [name, ", ".join(map(str, runs["nodes"].unique().sort())), runs.height, *figures]


def all_to_all_rows() -> Iterable[list[object]]:
    for name in SOUND:
        runs = runs_of(name).filter(collective="all_to_all")
        for (run,), part in runs.sort("nodes", "size_bytes").group_by("run", maintain_order=True):
            errors = errors_of(name, part, calibration_of(name))["error"]
            yield [run, *percents(errors.abs().median()), *percents(errors[0], errors[-1], sign="+")]


def show_congestion() -> None:
    def median(runs: pl.DataFrame) -> str:
        return f"{congestion.median_error(runs):.1%}"

    mccs = congestion.mccs_rows().select("setup", "job", "mean_time_us", "predicted", "error")
    show(
        "MCCS",
        ["Set-up", "Job", "Measured (ms)", "Predicted (ms)", "Error"],
        [(*row[:2], *(f"{us / 1e3:.1f}" for us in row[2:4]), f"{row[4]:+.1%}") for row in mccs.rows()],
    )
    leonardo, rows = congestion.leonardo_rows().sort("collective", "nodes"), []
    for (kind, nodes), runs in leonardo.group_by("collective", "nodes", maintain_order=True):
        quiet, shared = runs.filter(service_level=1), runs.filter(service_level=0)
        span = f"{quiet['error'].min():+.0%} to {quiet['error'].max():+.0%}"
        rows.append([kind, nodes, quiet.height, median(quiet), span, shared.height, median(shared)])
    show("Leonardo", ["Collective", "Nodes", "Quiet runs", "Error", "Range", "Runs among other users", "Error"], rows)
    changes = {
        "None": ({}, {}),
        "`nic_efficiency=0.93`": ({"nic_efficiency": 0.93},) * 2,
        "`nic_efficiency=1`": ({"nic_efficiency": 1.0},) * 2,
        "`congestion_loss` of 0.1 and 0.05": ({"congestion_loss": 0.1}, {"congestion_loss": 0.05}),
        "`channels=1`": ({"channels": 1},) * 2,
    }
    rows = []
    for name, (of_roce, of_infiniband) in changes.items():
        both = congestion.mccs_rows(**of_roce), congestion.leonardo_rows(**of_infiniband).filter(service_level=1)
        rows.append([name, *(cell for runs in both for cell in (median(runs), f"{runs['error'].abs().mean():.1%}"))])
    show("With one value changed", ["Change", "MCCS, median", "Mean", "Quiet Leonardo, median", "Mean"], rows)
    rows = []
    for (neighbour, nodes), runs in congestion.crab_rows().group_by("neighbour", "nodes", maintain_order=True):
        spans = (f"{runs[name].min():.2f} to {runs[name].max():.2f}" for name in ("slowdown", "predicted"))
        rows.append([neighbour, nodes, *spans, "yes" if runs["warned"].all() else "no"])
    show("CRAB on Leonardo", ["Neighbour", "Nodes", "Measured slowdown", "Predicted", "Warned"], sorted(rows))
    rows = []
    for (system,), runs in congestion.back_pressure_rows().group_by("system", maintain_order=True):
        sizes = runs["plain_error"].abs(), runs["error"].abs()
        rows.append(
            [system, runs.height, *(f"{value:.1%}" for size in sizes for value in (size.median(), size.mean()))]
        )
    show("A back-pressure term", ["System", "Incast rows", "Without, median", "Mean", "With, median", "Mean"], rows)


def show_packet_level() -> None:
    def case(run: dict) -> list[object]:
        transport = f"{run['transport']}, {'lossless' if run['queues'] == 'pfc' else 'trimming'}"
        return [run["pattern"], run["hosts"], f"{run['oversubscription']}:1", transport]

    def spread(times_us: list[float]) -> str:
        return f"{np.mean(times_us):.0f} ({min(times_us):.0f} to {max(times_us):.0f})"

    described, cable = ["Pattern", "Hosts", "Ratio", "Transport"], {1: "sound", 0.5: "half rate", 0: "dead"}
    for title, adaptive in (("Adaptive switches", True), ("Sprayed packets", False)):
        runs = packet_level.spread_rows().filter((pl.col("routing") == "adaptive") == adaptive)
        show(
            f"{title}, with one uplink slow or dead",
            [*described, "htsim's routing", "Uplink", "htsim (µs)", 'Error of `"adaptive"`', 'Error of `"spray"`'],
            [
                [
                    *case(run),
                    run["routing"],
                    cable[run["uplink_factor"]],
                    f"{run['last_finish_us']:.0f}",
                    *percents(run["adaptive_error"], run["spray_error"], sign="+"),
                ]
                for run in runs.rows(named=True)
            ],
        )
    show(
        "Hashed flows",
        [*described, "htsim's seeds", "htsim, mean and range (µs)", '`"ecmp"`, 20 seeds (µs)', "Error of the mean"],
        [
            [
                *case(run),
                len(run["packet_us"]),
                *map(spread, (run["packet_us"], run["model_us"])),
                f"{run['error']:+.0%}",
            ]
            for run in packet_level.hashed_rows().rows(named=True)
        ],
    )
    show(
        "Flow times by size, under Poisson arrivals",
        ["Load", "Sizes", "Flows", "htsim's median (µs)", "Error", "htsim's 99th percentile (µs)", "Error"],
        [
            [f"{load}%", sizes, flows, f"{median:.0f}", f"{median_error:+.1%}", f"{tail:.0f}", f"{tail_error:+.1%}"]
            for load, sizes, flows, median, median_error, tail, tail_error in packet_level.arrival_rows().rows()
        ],
    )


def main() -> None:
    if not (SAMPLES / "nccl").is_dir():
        raise SystemExit(f"There are no measurements in {SAMPLES}. Set WORKBENCH_SAMPLES to the folder that has them.")
    targets = measure()
    show("Headline errors", ["Figure", "Error"], [row[:2] for row in targets])
    show_congestion()
    by_scale = calibration_of("alps").errors.rows()
    header = ["Ranks", "Rows", "Fitted", "Left out", "Left out, from 1 GiB"]
    show("alps, by scale", header, [(ranks or "all", rows, *percents(*errors)) for ranks, rows, *errors in by_scale])
    kinds = [f"{kind}{sizes}" for kind in ("Preset", "Fitted", "Left out") for sizes in ("", ", from 1 GiB")]
    show("Every cluster", ["Cluster", "Nodes", "Rows", *kinds], map(cluster_row, SOUND))
    show(
        "together, bus bandwidth at the largest size",
        ["Algorithm", "Nodes", "Measured (GB/s)", "Predicted (GB/s)", "Error", "Error, scale left out"],
        [(*row[:3], f"{row[3]:.1f}", *percents(*row[4:], sign="+")) for row in together_rows().rows()],
    )
    show("All-to-all, never fitted", ["Run", "Median error", "Smallest size", "Largest size"], all_to_all_rows())
    flagged = pl.concat(
        calibration_of(name).runs.filter("degraded").select("run", "hardware_share") for name in CLUSTERS
    )
    flags = [(run, f"{share:.0%}") for run, share in flagged.unique(maintain_order=True).rows()]
    show("Runs flagged as degraded", ["Run", "Share of what the hardware allows"], flags)
    packets = htsim_rows().select("pattern", "oversubscription", "eqds_us", "predicted_us", "eqds_error", "ndp_error")
    show(
        "The eqds preset against htsim",
        ["Pattern", "Ratio", "htsim EQDS (µs)", "Predicted (µs)", "Error", "Error against NDP"],
        [
            (row[0], f"{row[1]}:1", *(f"{us:.0f}" for us in row[2:4]), *percents(*row[4:], sign="+"))
            for row in packets.rows()
        ],
    )
    show_packet_level()
    raise SystemExit(not all(met for *_, met in targets))


if __name__ == "__main__":
    main()
