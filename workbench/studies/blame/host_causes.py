"""Causes in the job's hosts: how many and which they are, how they do in nccl-tests, and their SHARP trees."""

from typing import Any

import polars as pl

from workbench.fabric.grouping import group_devices
from workbench.fabric.guids import locate_guids
from workbench.fabric.host_lists import compress_hosts
from workbench.sharp.contention import sharp_contention
from workbench.sharp.jobs import SharpJobs
from workbench.studies.blame.case import Case
from workbench.studies.blame.cause import Cause
from workbench.studies.blame.job_runs import NOISE
from workbench.studies.blame.model import Effect
from workbench.studies.blame.slow_hosts import THRESHOLD, judged_runs, suspect_in_words, suspects
from workbench.wording import counted, listed, longer, percent

_KINDS = {
    "host": "slow host",
    "switch": "slow switch",
    "uplinks": "slow uplinks",
    "spines": "slow uplinks",
    "everything": "software",
    "run": "slow run",
}
_ACTIONS = {
    "slow host": "Drain the host, and check its PCIe links, GPU clocks and NIC firmware.",
    "slow switch": "Check the switch's temperature, fans and firmware.",
    "slow uplinks": "Look for other traffic and for faulty cables on these links.",
    "software": "Compare the versions and settings of NCCL, the drivers and the firmware.",
    "slow run": "Run nccl-tests on these hosts again.",
}


def new_size(case: Case) -> list[Cause]:
    """It is not simulated: one step of a job does not say how its whole work is shared out."""
    if not case.is_resized:
        return []
    was, now = len(case.before.hosts), len(case.after.hosts)
    action = f"Run it on {counted(was, 'host')} again, or compare it with an earlier run on {now:,}."
    cause = Cause("job size", f"{counted(was, 'host')} before and {now:,} now", [_move_in_words(case)], action)
    if now > was:
        return [cause.at_most("possible", "More hosts send more, but the job may also do more work.")]
    cause.evidence.append(f"The same work on fewer hosts takes up to {longer(now, was)}.")
    return [cause.at_most("likely", "Nothing says whether the two runs did the same work.")]


def _move_in_words(case: Case) -> str:
    old, new = (compress_hosts(side.hosts) for side in (case.before, case.after))
    return f"The job ran on {old:.200}, and now runs on {new:.200}."


def new_placement(case: Case) -> Cause | None:
    """It has no effect of its own: the other causes are simulated on the new hosts."""
    newcomers = [host for host in case.after.hosts if host not in case.before.hosts]
    if not newcomers:
        return None
    hosts = f"the job's {counted(len(case.after.hosts), 'host')}"
    action = "Ask the scheduler for hosts that are close together, as with Slurm's --switches or --segment."
    cause = Cause("placement", f"{hosts}, which changed", [_move_in_words(case)], action, devices=newcomers)
    if case.has_cabling:
        devices = group_devices(case.sound_run.fabric)
        was, now = (
            devices.filter(pl.col("device").is_in(side.hosts))["rack"].n_unique() for side in (case.before, case.after)
        )
        old_share, share = map(_share_between_switches, (case.earlier_links, case.sound_links))
        cause.evidence.append(
            f"It spans {counted(now, 'group')} of leaves, against {was:,} before, and {percent(share)} of what its "
            f"hosts send goes up to the spines, against {percent(old_share)}."
        )
        if now > was:
            cause.subject = f"{hosts}, now under {now:,} groups of leaves"
        if now > was or share > old_share + NOISE:
            cause.blind_spot = "That costs little in the model, but more of the job's traffic can collide with others."
    if case.is_resized:
        cause.at_most("possible", "The job changed its size too, so the cost of its new hosts cannot be told apart.")
    return cause


def _share_between_switches(links: pl.DataFrame) -> float:
    sent = pl.col("forward_bytes") + pl.col("reverse_bytes")
    from_hosts, from_leaves = (links.filter(lower_level=level).select(sent.sum()).item() for level in (0, 1))
    return from_leaves / from_hosts if from_hosts else 0.0


def slow_members(case: Case, known: list[Cause]) -> list[Cause]:
    """What nccl-tests blames. Where a cable at that place is known to be slow, it is more evidence for that."""
    if (runs := case.after.evidence.nccl_runs) is None:
        return []
    judged = judged_runs(runs, case.before.evidence.nccl_runs, THRESHOLD, case.notes)
    found = suspects(judged, case.cabling, THRESHOLD, case.notes, has_switches=case.has_cabling)
    in_job = _devices(case.links, case.after.hosts)
    causes = []
    for group in found.partition_by("finding", maintain_order=True):
        rows = group.rows(named=True)
        met = [
            row
            for row in rows
            if row["kind"] in ("spines", "everything") or in_job.intersection(row["hosts"] or [row["suspect"]])
        ]
        cause = _member_cause(case, met or rows)
        # A host's own cable explains that host, and an uplink its leaf's uplinks. One cable slows no whole switch.
        places = {row["suspect"] for row in rows if row["kind"] in ("host", "uplinks")}
        cables = [other for other in known if places.intersection(other.devices)]
        if slow := next((cable for cable in cables if cable.kind in ("slow cable", "missing cable")), None):
            slow.evidence += cause.evidence
            continue
        if cables:
            cause.at_most("likely", f"Its {cables[0].kind} may be what nccl-tests measured.")
        if not met and case.is_placed:
            cause.alibi = "The job does not use it."
        causes.append(cause)
    return causes


def _devices(links: pl.DataFrame, hosts: list[str]) -> set[str]:
    used = links.filter("used")
    return {*hosts, *used["lower_device"], *used["upper_device"]}


def _member_cause(case: Case, rows: list[dict[str, Any]]) -> Cause:
    """For suspects that the runs cannot tell apart."""
    row, names = rows[0], [one["suspect"] for one in rows]
    subjects = [suspect_in_words(one["kind"], one["suspect"]) for one in rows]
    subject = " or ".join(subjects) if len(rows) < 4 else f"{subjects[0]}, or what ran with it"
    evidence = f"In nccl-tests, {row['verdict'][0].lower()}{row['verdict'][1:]}"
    kind, links = _KINDS[row["kind"]], _links_of(case, row)
    effect = Effect(limit_gbps=dict(links.select("socket", "limit_gbps").rows())) if links.height else None
    cause = Cause(kind, subject, [evidence], _ACTIONS[kind], effect, links["link"].to_list(), names if effect else [])
    cause.blind_spot = "The model only slows its cables, but what is wrong with it may slow more than those."
    if row["kind"] == "run":
        return cause.at_most("possible", "One slow run may be chance.", "nccl-tests")
    is_new_to_job = effect and case.has_moved and not _devices(case.earlier_links, case.before.hosts) & set(names)
    if not (is_new_to_job or row["is_new"]):
        if all(one["is_new"] is False for one in rows) and case.is_placed:
            cause.alibi = "It was as slow before."
        elif row["baseline_bandwidth"] is not None:
            was = percent(row["baseline_bandwidth"])
            level = "possible" if row["baseline_bandwidth"] < 1 - THRESHOLD else "likely"
            cause.at_most(level, f"It reached {was} before, and the runs are too few to show a change.", "nccl-tests")
        cause.at_most("likely", "With no runs of it from before, nothing shows that this is new.")
    if not row["certain"]:
        cause.at_most("likely", "The runs cannot tell it from what ran with it.", "nccl-tests")
    return cause if effect else cause.at_most("likely", "What it costs this job cannot be simulated.")


def _links_of(case: Case, suspect: dict[str, Any]) -> pl.DataFrame:
    """The suspect's cables, each with the `limit_gbps` at which nccl-tests would have run as it did."""
    own, above = pl.col("lower_device") == suspect["suspect"], pl.col("upper_device") == suspect["suspect"]
    chosen = {"host": own, "uplinks": own, "switch": own | above}.get(suspect["kind"], pl.lit(False))
    usual = pl.col("capacity_gbps").mode().max().over("tier")
    return case.links.with_columns(limit_gbps=usual * suspect["relative_bandwidth"]).filter(chosen)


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
    effect = Effect(without_sharp=True) if case.after.model.uses_sharp else None
    action = "Reserve SHARP for the job, or keep the other jobs that use it off these switches."
    alibi = "That was so before too." if rivals_before and rivals and case.is_placed else None
    cause = Cause("SHARP", subject, [evidence], action, effect, alibi=alibi)
    return [cause.at_most("likely", "One snapshot does not say for how long the job went without a tree.")]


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
