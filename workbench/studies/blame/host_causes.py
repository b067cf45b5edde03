"""Causes in the job's hosts: which they are, how they do in nccl-tests, and their SHARP trees."""

from typing import Any

import polars as pl

from workbench.fabric.grouping import group_devices
from workbench.fabric.guids import locate_guids
from workbench.fabric.host_lists import compress_hosts
from workbench.fabric.ranks import host_endpoints, match_hosts
from workbench.sharp.contention import sharp_contention
from workbench.sharp.jobs import SharpJobs
from workbench.studies.blame.case import Case, Side
from workbench.studies.blame.moving import steps_of
from workbench.studies.blame.scenario import Cause, Effect, uses_sharp
from workbench.studies.blame.slow_hosts import THRESHOLD, judged_runs, suspect_in_words, suspects
from workbench.wording import counted, listed, percent

_KINDS = {"host": "slow host", "switch": "slow switch", "uplinks": "slow uplinks", "spines": "slow uplinks"}
_ACTIONS = {
    "slow host": "Drain the host, and check its PCIe links, GPU clocks and NIC firmware.",
    "slow switch": "Check the switch's temperature, fans and firmware.",
    "slow uplinks": "Look for other traffic and for faulty cables on these links.",
    "software": "Compare the versions and settings of NCCL, the drivers and the firmware.",
}


def new_placement(case: Case) -> Cause | None:
    """It has no effect of its own: the other causes are simulated on the new hosts."""
    old, new = case.before.hosts, case.after.hosts
    if old == new:
        return None
    devices = group_devices(case.model.before)
    was, now = (devices.filter(pl.col("device").is_in(hosts))["rack"].n_unique() for hosts in (old, new))
    evidence = [f"The job ran on {compress_hosts(old):.200}, and now runs on {compress_hosts(new):.200}."]
    if case.has_cabling:
        shares = [_share_between_switches(case, side) for side in (case.before, case.after)]
        evidence.append(
            f"It spans {counted(now, 'group')} of leaves, against {was:,} before, and {percent(shares[1])} of what its "
            f"hosts send goes up to the spines, against {percent(shares[0])}."
        )
    subject = f"the job's {counted(len(new), 'host')}, " + (
        f"now under {now:,} groups of leaves" if now > was else "which changed"
    )
    action = "Ask the scheduler for hosts that are close together, as with Slurm's --switches or --segment."
    newcomers = [host for host in new if host not in old]
    doubt = "That costs nothing on a quiet fabric, but the job may meet more of other jobs' traffic."
    return Cause("placement", subject, evidence, action, devices=newcomers, doubt=doubt if now > was else None)


def _share_between_switches(case: Case, side: Side) -> float:
    run = case.sound_run if side is case.after else case.model.run(side.workload)
    links = run.fabric.oriented_links().with_columns(bytes=run.links["bytes"]).filter(~pl.col("internal"))
    from_hosts, from_leaves = (links.filter(lower_level=level)["bytes"].sum() for level in (0, 1))
    return float(from_leaves) / float(from_hosts) if from_hosts else 0.0


def slow_members(case: Case, known: list[Cause]) -> list[Cause]:
    """What nccl-tests blames. Where a cable at that place is known to be at fault, it is more evidence for that."""
    earlier, runs = case.before.evidence.nccl_runs, case.after.evidence.nccl_runs
    if runs is None:
        return []
    found = _suspects(case, runs, earlier, case.notes)
    already = (
        {}
        if earlier is None
        else dict(_suspects(case, earlier, None, []).select("suspect", "relative_bandwidth").rows())
    )
    used = case.links.filter("used", ~pl.col("internal"))
    in_job = {*case.after.hosts, *used["lower_device"], *used["upper_device"]}
    newcomers = set(case.after.hosts) - set(case.before.hosts)
    causes = []
    for group in found.partition_by("finding", maintain_order=True):
        rows = group.rows(named=True)
        names = {row["suspect"] for row in rows}
        met = [row for row in rows if row["suspect"] in in_job or row["kind"] in ("spines", "everything")]
        row = (met or rows)[0]
        kind = "slow run" if row["kind"] == "run" else _KINDS.get(row["kind"], "software")
        subject = (
            " or ".join(suspect_in_words(one["kind"], one["suspect"]) for one in met or rows)
            if len(met or rows) < 4
            else f"{suspect_in_words(row['kind'], row['suspect'])}, or what ran with it"
        )
        evidence = f"In nccl-tests, {row['verdict'][0].lower()}{row['verdict'][1:]}"
        was = already.get(row["suspect"])
        if cable := next((cause for cause in known if _explains(cause, rows)), None):
            cable.evidence.append(evidence)
        elif not met:
            case.noticed.append((kind, subject, evidence + (" The job does not use it." if kind != "slow run" else "")))
        elif was and row["relative_bandwidth"] > was * (1 - THRESHOLD) and not names & newcomers:
            case.noticed.append((kind, subject, f"{evidence} It was as slow before."))
        else:
            links = _links_of(case, row)
            effect = Effect(limit_gbps=dict(links.select("socket", "limit_gbps").rows())) if links.height else None
            confidence = "strong" if effect and row["certain"] else "likely"
            causes.append(
                Cause(
                    kind,
                    subject,
                    [evidence],
                    _ACTIONS[kind],
                    confidence,
                    effect,
                    links["link"].to_list(),
                    sorted(names & in_job),
                )
            )
    return causes


def _suspects(case: Case, runs: pl.DataFrame, baseline: pl.DataFrame | None, notes: list[str]) -> pl.DataFrame:
    judged = judged_runs(runs, baseline, THRESHOLD, notes)
    if case.has_cabling:
        return suspects(judged, case.cabling, notes)
    known = match_hosts(judged["host_names"].explode(empty_as_null=False), host_endpoints(case.cabling))
    return suspects(judged, None, notes).with_columns(pl.col("suspect").replace(known))


def _explains(cable: Cause, group: list[dict[str, Any]]) -> bool:
    """A host's own cable explains that host, and an uplink its leaf's uplinks. One cable slows no whole switch."""
    return any(row["suspect"] in cable.devices and row["kind"] in ("host", "uplinks") for row in group)


def _links_of(case: Case, suspect: dict[str, Any]) -> pl.DataFrame:
    """The suspect's cables, each with the `limit_gbps` at which nccl-tests would have run as it did."""
    own, above = pl.col("lower_device") == suspect["suspect"], pl.col("upper_device") == suspect["suspect"]
    chosen = {"host": own, "uplinks": own, "switch": own | above}.get(suspect["kind"], pl.lit(False))
    usual = pl.col("capacity_gbps").mode().max().over("tier")
    cables = case.links.filter(~pl.col("internal")).with_columns(limit_gbps=usual * suspect["relative_bandwidth"])
    return cables.filter(chosen)


def lost_sharp(case: Case) -> list[Cause]:
    """The job had a streaming tree to itself, and now has none or has to share it."""
    before, after = case.before.evidence.sharp_jobs, case.after.evidence.sharp_jobs
    if after is None or not case.has_cabling:
        return []
    own, rivals = _own_trees(case, after, case.after.hosts)
    own_before, rivals_before = ([], []) if before is None else _own_trees(case, before, case.before.hosts)
    if own_before and not own:
        subject, evidence = "the job's streaming tree", f"SHARP job {listed(own_before)} had one, and none has now."
    elif rivals:
        subject = f"the streaming tree of SHARP job {listed(own)}"
        evidence = f"It meets the tree of {listed(rivals)} where only one can stream."
    else:
        return []
    if rivals_before and rivals:
        case.noticed.append(("SHARP", subject, f"{evidence} That was so before too."))
        return []
    effect = Effect(without_sharp=True) if any(map(uses_sharp, steps_of(case.after.workload))) else None
    action = "Reserve SHARP for the job, or keep the other jobs that use it off these switches."
    return [Cause("SHARP", subject, [evidence], action, "likely", effect)]


def _own_trees(case: Case, jobs: SharpJobs, hosts: list[str]) -> tuple[list[str], list[str]]:
    """The SHARP jobs that stream mostly among these hosts, and their rivals."""
    members = locate_guids(jobs.members.filter(type="SAT"), case.cabling)
    own = (
        members.group_by("job")
        .agg(share=pl.col("host").is_in(hosts).fill_null(False).mean())
        .filter(pl.col("share") > 0.5)["job"]
        .sort()
    )
    contended = sharp_contention(jobs, case.cabling).filter(pl.col("job").is_in(own.implode()))
    rivals = {rival for listed_rivals in contended["rivals"] for rival in listed_rivals.split(", ")}
    return own.to_list(), sorted(rivals - set(own))
