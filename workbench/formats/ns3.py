"""Writes the topology text of the ns-3 backends of HPCC, ASTRA-sim and SimAI.

    3 1 2                     nodes, switches, links
    2                         the switches
    0 2 400Gbps 0.001ms 0     ends, rate, delay, error rate

Nodes are numbers: first the ranks in their order, then storage, the scale-up switches, and all else that forwards.
"""

from pathlib import Path

import numpy as np
import polars as pl

from workbench.errors import WorkbenchError, some
from workbench.fabric.core import Fabric
from workbench.fabric.domains import joined_by, scale_up_domains
from workbench.fabric.schemas import BUILT_NODES, SCALE_UP, TERMINALS, UNLIMITED_GBPS
from workbench.files import write_text
from workbench.notices import Notice, raise_warnings, warning

_SIMAI_GPUS = ("A100", "A800", "H100", "H800")
_FASTEST_STOCK_GBPS = 400
_MOST_PORTS = 1024
_RANK, _STORAGE, _SCALE_UP_SWITCH, _SWITCH = range(4)


def write_ns3(fabric: Fabric, path: Path, *, for_simai: bool = False) -> Path:
    """Routes there use one link for each pair of nodes, so parallel cables become one of their whole rate."""
    if not fabric.endpoints:
        raise WorkbenchError(f"{fabric.name} has no endpoints, so ns-3 would have nothing to run.")
    number, kinds = _numbered(fabric)
    low, high = np.sort(number[fabric.link_ends], axis=1).T
    gbps = pl.col("capacity_gbps")
    links = fabric.links.with_columns(low=low, high=high).filter(gbps > 0, pl.col("low") != pl.col("high"))
    notices = []
    if len(free := links.filter(gbps >= UNLIMITED_GBPS)["link"]):
        fastest_gbps = links.select(gbps.filter(gbps < UNLIMITED_GBPS).max()).item() or _FASTEST_STOCK_GBPS
        links = links.with_columns(gbps.clip(upper_bound=fastest_gbps))
        text = f"ns-3 needs a rate for every link: gave {fastest_gbps:g} Gb/s to those with no limit ({some(free, 3)})."
        notices.append(warning("ns3-unlimited", text, "Give them a capacity_gbps."))
    links = links.group_by("low", "high").agg(gbps.sum(), pl.max("latency_us")).sort("low", "high")
    switches = np.flatnonzero(kinds >= _SCALE_UP_SWITCH)
    notices += _limits(links, kinds)
    if for_simai:
        inner = int((kinds == _SCALE_UP_SWITCH).sum())
        counts = [_gpus_per_server(fabric), inner, len(switches) - inner, links.height, _simai_gpu(fabric, notices)]
    else:
        counts = [len(switches), links.height]
    rate, delay = _plain(links["capacity_gbps"]), _plain(links["latency_us"] / 1000)
    rows = links.select(pl.format("{} {} {}Gbps {}ms 0", "low", "high", rate, delay)).to_series()
    head = [" ".join(map(str, words)) for words in ([len(kinds), *counts], switches)]
    write_text(path, "\n".join([*head, *rows, ""]))
    raise_warnings(notices)
    return path


def _numbered(fabric: Fabric) -> tuple[np.ndarray, np.ndarray]:
    """Each node's number, and each number's kind. Nodes that a link with no limit joins are one, but no two GPUs."""
    nodes, links, ends = fabric.nodes, fabric.links, fabric.link_ends
    gbps = links["capacity_gbps"].to_numpy()
    is_scale_up = (links["tier"] == SCALE_UP).to_numpy()
    is_used = np.isin(np.arange(nodes.height), ends[gbps > 0]) | nodes["kind"].is_in(TERMINALS).to_numpy()
    kind = np.full(nodes.height, _SWITCH)
    kind[ends[is_scale_up]] = _SCALE_UP_SWITCH
    kind[(nodes["kind"] == "storage").to_numpy()] = _STORAGE
    kind[(nodes["kind"] == "endpoint").to_numpy()] = _RANK
    is_free, is_terminal = gbps >= UNLIMITED_GBPS, kind <= _STORAGE
    merged = joined_by(fabric, is_free)
    is_shared = np.bincount(merged, is_terminal)[merged] > 1
    merged = joined_by(fabric, is_free & ~(is_shared & is_terminal)[ends].any(axis=1))
    order = np.argsort(kind, kind="stable")
    order = order[is_used[order]]
    firsts = order[np.sort(np.unique(merged[order], return_index=True)[1])]
    number = np.full(nodes.height, -1)
    number[merged[firsts]] = np.arange(len(firsts))
    return number[merged], kind[firsts]


def _plain(numbers: pl.Series) -> pl.Series:
    """With no exponent, which ns-3 would take for the start of the unit."""
    texts = {value: np.format_float_positional(value, 12, trim="-") for value in numbers.unique()}
    return numbers.replace_strict(texts, return_dtype=pl.String)


def _limits(links: pl.DataFrame, kinds: np.ndarray) -> list[Notice]:
    notices = []
    at_switches = links.filter(kinds[links["high"].to_numpy()] >= _SCALE_UP_SWITCH)["capacity_gbps"]
    if len(fast := at_switches.filter(at_switches > _FASTEST_STOCK_GBPS).unique().sort()):
        text = f"ns-3's stock configs may have no ECN thresholds for ports of {', '.join(_plain(fast))} Gb/s."
        notices.append(warning("ns3-rates", text, "Add each rate, in b/s, to KMIN_MAP, KMAX_MAP and PMAX_MAP."))
    if (ports := np.bincount(links.select("low", "high").to_numpy().ravel()).max(initial=0)) > _MOST_PORTS:
        text = f"A switch has {ports:,} ports, and ASTRA-sim's ns-3 is built for {_MOST_PORTS:,}."
        notices.append(warning("ns3-ports", text, "Write a smaller fabric."))
    return notices


def _gpus_per_server(fabric: Fabric) -> int:
    """SimAI takes each run of that many ranks for one scale-up domain."""
    domains = pl.Series(scale_up_domains(fabric)).filter(fabric.nodes["kind"] == "endpoint")
    sizes = domains.rle().struct["len"]
    if sizes.n_unique() > 1 or len(sizes) > domains.n_unique():
        raise WorkbenchError(
            "SimAI needs scale-up domains of one size, each with its ranks in a row. Use format='ns-3' instead."
        )
    return sizes[0]


def _simai_gpu(fabric: Fabric, notices: list[Notice]) -> str:
    models = BUILT_NODES.arrange(fabric.nodes)["gpu_model"].drop_nulls().unique().sort()
    known = {model.partition("-")[0].upper() for model in models}
    if len(known) == 1 and known <= set(_SIMAI_GPUS):
        return known.pop()
    text = f"SimAI knows only {some(_SIMAI_GPUS)}, and the fabric has {some(models) or 'none'}: wrote H100."
    notices.append(warning("simai-gpu", text, "Change the end of the first line if another is closer."))
    return "H100"
