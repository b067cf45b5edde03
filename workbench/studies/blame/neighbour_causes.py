"""Other jobs' traffic on the job's links: measured if the counters show it, and else supposed from the history."""

from dataclasses import dataclass, replace

import polars as pl

from workbench.fabric.ranks import host_endpoints
from workbench.studies.blame.case import Case, Side, with_job_bytes
from workbench.studies.blame.job_runs import Run
from workbench.studies.blame.readings import Readings
from workbench.studies.blame.scenario import Cause, Effect
from workbench.units import BYTES_PER_S_PER_GBPS, format_gbps
from workbench.wording import counted, listed, percent
from workbench.workload.compose import flows

NOTICEABLE_SHARE = 0.05
_WAYS = ("forward", "reverse")
_ACTION = "Keep the two jobs under different leaves, or give them service levels of their own."


@dataclass(frozen=True)
class OldTraffic:
    """Other jobs' traffic that is no news.

    Attributes:
        met: What the job met before.
        standing: What it meets now, and was on those links before. A job that moved into it has its placement to blame.
    """

    met: Effect | None = None
    standing: Effect | None = None


def noisy_neighbours(case: Case, readings: Readings, placement: Cause | None) -> tuple[list[Cause], OldTraffic]:
    """The cause, if there is one. What the job moved into is added to the evidence of `placement`."""
    if not case.has_cabling:
        return [], OldTraffic()
    now = _measured(case.links, readings.traffic, case.after.hosts)
    if now is None or (readings.is_diluted and not now["used"].any()):
        return _supposed(case, placement), OldTraffic()
    if placement:
        placement.doubt = None
    taken, earlier = now.filter("used"), None
    if readings.earlier is not None:
        links = with_job_bytes(case.before.evidence.fabric or case.cabling, case.model.run(case.before.workload))
        earlier = _measured(links, readings.earlier, case.before.hosts)
    was = (now.clear() if earlier is None else earlier).select("socket", was_gbps="taken_gbps")
    taken = taken.join(was, on="socket", how="left", maintain_order="left").with_columns(
        pl.col("was_gbps").fill_null(0.0)
    )
    has_risen = pl.col("taken_gbps") - pl.col("was_gbps") > NOTICEABLE_SHARE * pl.col("capacity_gbps")
    standing = taken.with_columns(taken_gbps=pl.when(has_risen).then("was_gbps").otherwise("taken_gbps")).filter(
        pl.col("taken_gbps") > 0
    )
    if standing.height:
        _note_standing(case, standing, placement)
    old = OldTraffic(None if earlier is None else _effect(earlier.filter("used")), _effect(standing))
    risen = taken.filter(has_risen)
    return [_measured_cause(case, risen, _effect(taken), earlier is not None)] if risen.height else [], old


def _note_standing(case: Case, standing: pl.DataFrame, placement: Cause | None) -> None:
    sharing = _sharing(case, case.after, standing)
    subject = _jobs_in_words(sharing) if sharing else "other jobs"
    links = counted(standing.height, "link")
    if placement:
        placement.evidence.append(f"There it meets traffic of {subject} on {links}, which was there before too.")
        placement.links = standing["link"].to_list()
    else:
        case.noticed.append(("noisy neighbour", subject, f"Its traffic on {links} of the job's was there before too."))


def _measured_cause(case: Case, taken: pl.DataFrame, effect: Effect | None, has_earlier_rates: bool) -> Cause:
    worst = taken.sort(pl.col("taken_gbps") / pl.col("capacity_gbps"), "link", descending=True).row(0, named=True)
    evidence = [
        f"The counters show other traffic on {counted(taken.height, 'link')} that the job uses: up to "
        f"{format_gbps(worst['taken_gbps'])}, or {percent(worst['taken_gbps'] / worst['capacity_gbps'])}, of each "
        f"uplink of {worst['lower_device']}."
    ]
    if has_earlier_rates:
        was = format_gbps(worst["was_gbps"]) if worst["was_gbps"] else "next to none"
        evidence.append(f"Before, there was {was}.")
    switches = taken["lower_device"].unique().sort().to_list()
    sharing = _sharing(case, case.after, taken)
    new = [run for run in sharing if run.name not in _earlier_names(case)]
    subject = _jobs_in_words(new or sharing) if sharing else f"other traffic through {listed(switches)}"
    if sharing:
        evidence.append(
            f"In the scheduler's history, {subject} ran on those switches at the time"
            + (", and not before." if new and case.before.run else ".")
        )
    # Without rates from before, only the history can show that the traffic is new.
    confidence = "strong" if has_earlier_rates or (new and case.before.run) else "likely"
    return Cause("noisy neighbour", subject, evidence, _ACTION, confidence, effect, taken["link"].to_list(), switches)


def _earlier_names(case: Case) -> set[str]:
    """The jobs that ran, beside the earlier run, under the leaves that the job had then or has now."""
    now = replace(case.after, run=case.before.run)
    return {run.name for side in (case.before, now) for run in _sharing(case, side, case.links)}


def _effect(taken: pl.DataFrame | None) -> Effect | None:
    return (
        None
        if taken is None or taken.is_empty()
        else Effect(taken_gbps=dict(taken.select("socket", "taken_gbps").rows()))
    )


def _jobs_in_words(runs: list[Run]) -> str:
    return f"job{'s' if len(runs) > 1 else ''} {listed(run.label for run in runs)}"


def _measured(links: pl.DataFrame, health: pl.DataFrame | None, hosts: list[str]) -> pl.DataFrame | None:
    """The links between switches that have other traffic, with its `taken_gbps`; None if the counters cannot say.

    The cables of the job's hosts carry only the job, so they show how fast it ran. Which of a switch's uplinks each
    flow took is not known, so those are pooled.
    """
    if health is None:
        return None
    links = links.join(health.select("link", "forward_gbps", "reverse_gbps"), on="link").filter(~pl.col("internal"))
    gbps, sent = (pl.col(f"forward_{unit}") + pl.col(f"reverse_{unit}") for unit in ("gbps", "bytes"))
    is_own = pl.col("lower_device").is_in(hosts)
    gbps_per_byte = links.filter(is_own, "used").select((gbps / sent).median()).item()
    uplinks = links.filter(pl.col("lower_level") > 0).drop_nulls(["forward_gbps", "reverse_gbps"])
    if gbps_per_byte is None or uplinks.is_empty():
        return None
    # Where the workload is not the real one, the job must not pass for a stranger: a leaf's other hosts set a limit.
    others = (
        links.filter(lower_level=0)
        .group_by(lower_device="upper_device")
        .agg(
            pl.when(~is_own).then(pl.col(f"{way}_gbps").fill_null(pl.col("capacity_gbps"))).sum().alias(f"{way}_most")
            for way in _WAYS
        )
    )
    excess = [
        pl.min_horizontal(
            (pl.col(f"{way}_gbps") - pl.col(f"{way}_bytes") * gbps_per_byte).sum().over("lower_device"), f"{way}_most"
        )
        for way in _WAYS
    ]
    per_link = pl.max_horizontal(excess) / pl.len().over("lower_device")
    taken = uplinks.join(others, on="lower_device", how="left").with_columns(taken_gbps=per_link)
    return taken.filter(pl.col("taken_gbps") > NOTICEABLE_SHARE * pl.col("capacity_gbps"))


def _sharing(case: Case, side: Side, links: pl.DataFrame) -> list[Run]:
    """The neighbours under the job's leaves among these links, those with the most hosts there first."""
    cables = case.links.filter(~pl.col("internal"), lower_level=0)
    leaves = set(cables.filter(pl.col("lower_device").is_in(side.hosts))["upper_device"]) & set(links["lower_device"])
    under = set(cables.filter(pl.col("upper_device").is_in(leaves))["lower_device"]) - set(side.hosts)
    runs = [run for run in (side.run.neighbours if side.run else []) if len(run.hosts) > 1 and under & set(run.hosts)]
    return sorted(runs, key=lambda run: -len(under & set(run.hosts)))


def _supposed(case: Case, placement: Cause | None) -> list[Cause]:
    """The most that new neighbours could do: each of their hosts sends at full rate to the one half their job away."""
    sharing, known = _sharing(case, case.after, case.links), _earlier_names(case)
    met_before = {run.name for run in _sharing(case, case.before, case.links)}
    if placement and (moved_to := [run for run in sharing if run.name in known - met_before]):
        placement.doubt = f"It now shares leaves with {_jobs_in_words(moved_to)}, whose traffic is not known."
    runs = [run for run in sharing if run.name not in known]
    if not runs:
        return []
    endpoints = host_endpoints(case.model.before)
    nic_gbps = case.links.filter(~pl.col("internal"), lower_level=0)["capacity_gbps"].mode().max()
    streams = [
        {"source": source, "target": target, "bytes": nic_gbps * BYTES_PER_S_PER_GBPS}  # type: ignore[operator]
        for run in runs
        for position, host in enumerate(run.hosts)
        for source, target in zip(endpoints[host], endpoints[run.hosts[position - len(run.hosts) // 2]], strict=False)
    ]
    loads = with_job_bytes(case.cabling, case.model.run(flows(streams)))
    offered = loads.select(pl.max_horizontal("forward_bytes", "reverse_bytes") / BYTES_PER_S_PER_GBPS).to_series()
    taken = case.links.with_columns(taken_gbps=pl.min_horizontal(offered, pl.col("capacity_gbps") / 2)).filter(
        "used", pl.col("lower_level") > 0, pl.col("taken_gbps") > 0
    )
    if taken.is_empty():
        case.noticed.append(("noisy neighbour", _jobs_in_words(runs), "It shares leaves with the job, but no link."))
        return []
    evidence = [
        f"In the scheduler's history, {_jobs_in_words(runs)} ran under the job's leaves and could use "
        f"{counted(taken.height, 'link')} of its own.",
        "The time is for full rate, with half of each shared link left to the job.",
    ]
    switches = taken["lower_device"].unique().sort().to_list()
    return [
        Cause(
            "noisy neighbour",
            _jobs_in_words(runs),
            evidence,
            _ACTION,
            "possible",
            _effect(taken),
            taken["link"].to_list(),
            switches,
        )
    ]
