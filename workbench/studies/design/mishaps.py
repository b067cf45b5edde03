"""What failures and scattered placement do to the job time on a fabric that has been chosen."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from workbench.display import progress_bar
from workbench.fabric.core import Fabric
from workbench.fabric.edits import fail_links, fail_switch, scale_links
from workbench.fabric.schemas import SCALE_UP
from workbench.simulation.evaluate import Runner
from workbench.simulation.job import Job
from workbench.studies.design.mix import carried_bytes, timed

SOUND, SCATTERED = "nothing is wrong", "the job's hosts are scattered"


def mishap_times(
    jobs: list[Job], weights: np.ndarray, routings: Iterable[str], seeds: Sequence[int], runner: Runner
) -> pl.DataFrame:
    """A row per `case` and `routing`: its `jct_s`, infinite if traffic is cut off, and its `slowdown` over `SOUND`.

    Each job runs by itself, and both figures are weighted means. The `kind` of a case is placement, slow, uplink (a
    cable or switch above the leaves) or edge; `part` is what failed.
    """
    fabric = jobs[0].fabric
    carried = weights @ timed(jobs, fabric, seeds[:1], runner, carried_bytes).measured
    cases = [
        (SOUND, None, None, fabric),
        (SCATTERED, "placement", None, scattered(fabric, seeds[0])),
        *_faults(fabric, carried),
    ]
    rows = []
    routings = list(routings)
    with progress_bar(len(routings) * len(cases), "Failures", "case", show=runner.progress) as bar:
        for routing in routings:
            routed = [job.replace(routing=routing) for job in jobs]
            for case, kind, part, damaged in cases:
                runs = timed(routed, damaged, seeds, replace(runner, progress=False))
                times_s = np.full(len(jobs), np.inf) if runs.is_unreachable else runs.times_s
                if case == SOUND:
                    sound_s = times_s
                named = {"case": case, "kind": kind, "part": part, "routing": routing}
                rows.append(named | {"jct_s": weights @ times_s, "slowdown": weights @ (times_s / sound_s)})
                bar.update()
    return pl.DataFrame(rows)


def scattered(fabric: Fabric, seed: int) -> Fabric:
    """A built fabric with its hosts plugged in in random order, which scatters the ranks of any workload.

    The hosts of a rack with one scale-up switch move together, and a last, smaller rack stays where it is.
    """
    nodes = fabric.nodes.with_row_index("row")
    in_hosts = nodes.filter(pl.col("host").is_not_null(), pl.col("kind") != "storage")
    hosts = in_hosts.group_by("host", maintain_order=True).agg("row")["row"]
    rows = np.array(hosts.to_list(), np.int64)
    shared = nodes.filter(pl.col("host").is_null(), tier=SCALE_UP)["node"]
    per_domain = 1
    if len(shared):
        gpus = fabric.links.filter(target=shared[0])["source"]
        per_domain = nodes.filter(pl.col("node").is_in(gpus.implode()))["host"].n_unique()
    domains = rows[: len(rows) // per_domain * per_domain].reshape(len(rows) // per_domain, -1)
    moved_to, taken_from = np.arange(nodes.height), np.arange(nodes.height)
    shuffled = np.random.default_rng(seed).permutation(domains)
    moved_to[domains], taken_from[shuffled] = shuffled, domains
    plugged = pl.when("internal").then("source").otherwise(nodes["node"][moved_to[fabric.link_ends[:, 0]]])
    return fabric.replace(
        nodes=fabric.nodes.with_columns(fabric.nodes["rack", "pod"][taken_from]),
        links=fabric.links.with_columns(source=plugged),
    )


def _faults(fabric: Fabric, carried: np.ndarray) -> list[tuple[str, str, str, Fabric]]:
    """The busiest cable and the busiest switch of each tier, failed in turn."""
    cables = fabric.links.with_columns(carried=carried).filter(~pl.col("internal"))
    cables = cables.with_columns(pl.col("carried").round_sig_figs(9))
    faults = []
    for tier, link in _busiest(cables, "link"):
        if tier.startswith(("host", "storage")):
            owner = "a host's" if tier.startswith("host") else "a storage server's"
            faults.append((f"{owner} cable fails", "edge", link, fail_links(fabric, link)))
        else:
            faults.append((f"a {tier} cable runs at half rate", "slow", link, scale_links(fabric, 0.5, links=link)))
            faults.append((f"a {tier} cable fails", "uplink", link, fail_links(fabric, link)))
    ends = pl.concat(cables.select("carried", node=end) for end in ("source", "target"))
    totals = ends.group_by("node").agg(pl.sum("carried").round_sig_figs(9))
    switches = fabric.nodes.filter(kind="switch").join(totals, on="node", maintain_order="left")
    for tier, switch in _busiest(switches, "node"):
        kind = "edge" if tier == "leaf" else "uplink"
        faults.append((f"a {tier} switch fails", kind, switch, fail_switch(fabric, switch)))
    return faults


def _busiest(parts: pl.DataFrame, name: str) -> list[tuple[str, str]]:
    return parts.group_by("tier", maintain_order=True).agg(pl.col(name).get(pl.col("carried").arg_max())).rows()
