"""Other jobs' traffic on the job's links: measured if the counters show it, and else possible by the history."""

from typing import NamedTuple

import polars as pl

from workbench.studies.blame.case import Case
from workbench.studies.blame.cause import Cause
from workbench.studies.blame.job_runs import JobRun
from workbench.studies.blame.model import Effect
from workbench.studies.blame.readings import Readings
from workbench.units import format_gbps
from workbench.wording import counted, listed, percent

NOTICEABLE_SHARE = 0.05
_WAYS = ("forward", "reverse")
_KIND = "noisy neighbour"
_ACTION = "Keep the two jobs under different leaves, or give them service levels of their own."


class OldTraffic(NamedTuple):
    """Other jobs' traffic that is no news.

    Attributes:
        met: What the job met before.
        standing: What it meets now, and was on those links before. A job that moved into it has its placement to blame.
    """

    met: tuple[Effect, ...] = ()
    standing: tuple[Effect, ...] = ()


class _Sharer(NamedTuple):
    """A job with hosts under the job's leaves, and those of the leaves whose uplinks both may use."""

    run: JobRun
    leaves: set[str]


def noisy_neighbours(case: Case, readings: Readings, placement: Cause | None) -> tuple[list[Cause], OldTraffic]:
    """What the job moved into is added to the evidence of `placement`."""
    if not (case.has_cabling and case.is_placed):
        return [], OldTraffic()
    sharers = _sharers(case.after.run, case.after.hosts, case.links)
    were_there = {one.run.name for one in _sharers(case.before.run, case.after.hosts, case.links) if one.leaves}
    old = [one for one in sharers if one.run.name in were_there]
    new = [one for one in sharers if one.run.name not in were_there]
    measured = _measured(case.links, readings.traffic, case.after.hosts)
    causes, traffic, named = list[Cause](), OldTraffic(), list[_Sharer]()
    if measured is not None:
        causes, traffic, named = _measured_causes(case, readings, measured.filter("used"), old, new, placement)
    read = set() if measured is None or not readings.saw(case.after.run) else set(measured["lower_device"])

    unread = []
    for one in (one for one in new if one not in named):
        if not one.leaves:
            causes.append(Cause(_KIND, _jobs([one]), [], alibi="It shares leaves with the job, but no link."))
        elif one.leaves <= read and readings.saw(one.run):
            alibi = "The counters show no new traffic of it on the job's links."
            causes.append(Cause(_KIND, _jobs([one]), [], alibi=alibi))
        else:
            unread.append(one)
    if placement and (moved_to := [one for one in old if not one.leaves <= read]):
        placement.blind_spot = f"It shares leaves with {_jobs(moved_to)}, whose traffic is not known."
    return [*causes, *([_unmeasured_cause(case, unread)] if unread else [])], traffic


def _sharers(run: JobRun | None, hosts: list[str], links: pl.DataFrame) -> list[_Sharer]:
    """The run's neighbours under these hosts' leaves, those with the most hosts there first."""
    if run is None:
        return []
    cables = links.filter(lower_level=0).group_by("upper_device").agg("lower_device")
    under = {leaf: set(own) for leaf, own in cables.rows() if not set(hosts).isdisjoint(own)}
    near = set[str]().union(*under.values()) - set(hosts)
    left = set(links.filter("used", pl.col("lower_level") > 0)["lower_device"]) & set(under)
    found = [
        _Sharer(other, {leaf for leaf in left if 0 < len(under[leaf].intersection(other.hosts)) < len(other.hosts)})
        for other in run.neighbours
        if len(other.hosts) > 1 and near.intersection(other.hosts)
    ]
    return sorted(found, key=lambda one: -len(near.intersection(one.run.hosts)))


def _measured_causes(
    case: Case, readings: Readings, now: pl.DataFrame, old: list[_Sharer], new: list[_Sharer], placement: Cause | None
) -> tuple[list[Cause], OldTraffic, list[_Sharer]]:
    """The traffic that rose and the traffic that did not, and the neighbours who are blamed for the first."""
    earlier = None if readings.earlier is None else _measured(case.earlier_links, readings.earlier, case.before.hosts)
    was = (now.clear() if earlier is None else earlier).select("socket", was_gbps="taken_gbps")
    now = now.join(was, on="socket", how="left", maintain_order="left")
    rise, least = pl.col("taken_gbps") - pl.col("was_gbps").fill_null(0), NOTICEABLE_SHARE * pl.col("capacity_gbps")
    risen = now.filter(rise > least).with_columns(rise_gbps=rise)
    standing = now.with_columns(taken_gbps=pl.when(rise > least).then("was_gbps").otherwise("taken_gbps"))
    standing = standing.filter(pl.col("taken_gbps") > least)
    met = standing if earlier is None or not case.has_moved else earlier.filter("used", pl.col("taken_gbps") > least)

    causes, named = [], []
    if risen.height:
        named = _senders(case, readings, new, risen) or _senders(case, readings, old, risen)
        causes.append(_risen_cause(case, readings, risen, named))
    if standing.height:
        subject = _jobs([one for one in _senders(case, readings, old, standing) if one not in named]) or "other jobs"
        links = counted(standing.height, "link")
        if placement:
            placement.evidence.append(f"There it meets traffic of {subject} on {links}, which was there before too.")
            placement.links = standing["link"].to_list()
        else:
            causes.append(Cause(_KIND, subject, [], alibi=f"Its traffic on {links} of the job's was there before too."))
    return causes, OldTraffic(_effects(met, "taken_gbps"), _effects(standing, "taken_gbps")), named


def _senders(case: Case, readings: Readings, sharers: list[_Sharer], links: pl.DataFrame) -> list[_Sharer]:
    """Those that share these uplinks, unless their hosts' own cables were read and are idle."""
    assert readings.traffic is not None
    busy = readings.traffic.filter(pl.col("utilization").fill_null(1) > NOTICEABLE_SHARE)
    hosts = set(case.links.join(busy, on="link", how="semi")["lower_device"])
    return [one for one in sharers if one.leaves & set(links["lower_device"]) and hosts.intersection(one.run.hosts)]


def _risen_cause(case: Case, readings: Readings, risen: pl.DataFrame, senders: list[_Sharer]) -> Cause:
    worst = risen.sort(pl.col("taken_gbps") / pl.col("capacity_gbps"), "link", descending=True).row(0, named=True)
    share = worst["taken_gbps"] / worst["capacity_gbps"]
    evidence = [
        f"The counters show other traffic on {counted(risen.height, 'link')} that the job uses: up to "
        f"{format_gbps(worst['taken_gbps'])}, or {percent(share)}, of each uplink of {worst['lower_device']}."
    ]
    if worst["was_gbps"] is not None:
        was_some = worst["was_gbps"] > NOTICEABLE_SHARE * worst["capacity_gbps"]
        evidence.append(f"Before, there was {format_gbps(worst['was_gbps']) if was_some else 'next to none'}.")
    if senders:
        evidence.append(f"In the scheduler's history, {_jobs(senders)} ran on those switches at the time.")
    switches = risen["lower_device"].unique().sort().to_list()
    subject = _jobs(senders) or f"other traffic through {listed(switches)}"
    (effect,) = _effects(risen, "rise_gbps")
    cause = Cause(_KIND, subject, evidence, _ACTION, effect, risen["link"].to_list(), switches)
    cause.blind_spot = "Its mean rate costs little in the model, but a mean hides bursts."
    if not readings.saw(case.after.run):
        cause.at_most("possible", "The counters were not read while the job ran, by the history's clock.", "counters")
    if worst["was_gbps"] is None:
        cause.at_most("likely", "With no rates from before, nothing shows that this traffic is new.")
    return cause


def _unmeasured_cause(case: Case, sharers: list[_Sharer]) -> Cause:
    """What they send is not known, and no guess at it is simulated."""
    leaves = sorted(set[str]().union(*(one.leaves for one in sharers)))
    links = case.links.filter("used", pl.col("lower_device").is_in(leaves))["link"].to_list()
    before = ", and not before" if case.before.run else ""
    evidence = (
        f"In the scheduler's history, {_jobs(sharers)} ran under the job's leaves{before}. "
        f"Both could use {counted(len(links), 'uplink')}."
    )
    cause = Cause(_KIND, _jobs(sharers), [evidence], _ACTION, None, links, leaves)
    return cause.at_most("possible", "No counters show what it sent while the job ran.", "counters")


def _effects(links: pl.DataFrame, column: str) -> tuple[Effect, ...]:
    return (Effect(taken_gbps=dict(links.select("socket", column).rows())),) if links.height else ()


def _jobs(sharers: list[_Sharer]) -> str:
    return f"job{'s' * (len(sharers) > 1)} {listed(one.run.label for one in sharers)}" if sharers else ""


def _measured(links: pl.DataFrame, health: pl.DataFrame | None, hosts: list[str]) -> pl.DataFrame | None:
    """The links between switches that were read, with the `taken_gbps` of other traffic; None if there are none.

    The cables of the job's hosts carry only the job, so they show how fast it ran. Which of a switch's uplinks each
    flow took is not known, so those are pooled.
    """
    if health is None:
        return None
    links = links.join(health.select("link", "forward_gbps", "reverse_gbps"), on="link")
    gbps, sent = (pl.col(f"forward_{unit}") + pl.col(f"reverse_{unit}") for unit in ("gbps", "bytes"))
    is_own = pl.col("lower_device").is_in(hosts)
    gbps_per_byte = links.filter(is_own, sent > 0).select((gbps / sent).median()).item()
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
    per_link = pl.max_horizontal(*excess, 0.0) / pl.len().over("lower_device")
    return uplinks.join(others, on="lower_device", how="left").with_columns(taken_gbps=per_link)
