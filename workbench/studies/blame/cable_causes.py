"""Causes in the cables: what the diff shows, the routes that followed, and flaps and errors."""

from typing import Any

import polars as pl

from workbench.fabric.diff import cable_in_words, end_in_words
from workbench.fabric.interfaces import port_label
from workbench.routing.forwarding import ENTRIES, Forwarding
from workbench.studies.blame.case import Case
from workbench.studies.blame.cause import Cause
from workbench.studies.blame.model import Effect
from workbench.studies.blame.readings import IS_FAULTY, Readings
from workbench.wording import counted, duration, listed

MOST_CHANGES = 12
_ACTIONS = {
    "slow cable": "Clean and reseat both ends, or replace the cable.",
    "missing cable": "Find out why the port is down, and restore the cable.",
    "moved cable": "Put the cable back where the wiring plan has it.",
    "new cable": "Check that the cable is in the wiring plan.",
}
_NOT_CROSSED = "The job's traffic does not cross it."


def changed_cables(case: Case) -> list[Cause]:
    """A cause for each part of the diff. Past `MOST_CHANGES`, those on the job's quietest links go together."""
    if not case.changes:
        return []
    earlier = case.sound_links.select("used", old_link="link", load=pl.col("forward_bytes") + pl.col("reverse_bytes"))
    diff = case.diff.join(earlier, on="old_link", how="left", maintain_order="left").with_columns(
        pl.col("load").fill_null(0.0),
        met=pl.any_horizontal("used", pl.col("new_link").is_in(case.links.filter("used")["link"].implode())),
    )
    is_met, load = diff["met"].fill_null(False).to_numpy(), diff["load"].to_numpy()
    causes, met = [], []
    for effect in case.changes:
        if effect.routing is not None:
            causes += _new_routes(case, diff, effect)
        elif is_met[list(effect.changes)].any():
            met.append(effect)
        else:
            rows = [diff.row(row, named=True) for row in effect.changes]
            causes += [Cause(_kind(row), cable_in_words(**row), [], alibi=_NOT_CROSSED) for row in rows]
    met.sort(key=lambda effect: -load[list(effect.changes)].max())
    if len(met) > MOST_CHANGES:
        met[MOST_CHANGES - 1 :] = [Effect(tuple(row for each in met[MOST_CHANGES - 1 :] for row in each.changes))]
    return causes + [_cable_cause(case, diff, effect) for effect in met]


def _kind(change: dict[str, Any]) -> str:
    if change["change"] != "changed":
        return "missing cable" if change["change"] == "removed" else "new cable"
    if change["reason"] == "recabled":
        return "moved cable"
    return "slow cable" if change["new_gbps"] < change["old_gbps"] else "new cable"


def _cable_cause(case: Case, diff: pl.DataFrame, effect: Effect) -> Cause:
    changes = diff[list(effect.changes)].sort("load", descending=True, maintain_order=True)
    rows = changes.with_columns(port=port_label("source")).rows(named=True)
    first, kind = rows[0], _kind(rows[0])
    subject = f"{end_in_words(first['source'], first['port'])} to {first['old_target'] or first['new_target']}"
    if len(rows) > 1:
        subject += f", and {counted(len(rows) - 1, 'more cable')}"
    evidence = [f"In the cabling, {cable_in_words(**row)}." for row in rows[:3]]
    links = changes["new_link"].drop_nulls().to_list()
    cause = Cause(kind, subject, evidence, _ACTIONS[kind], effect, links, _devices(case, changes))
    if case.before.evidence.fabric is None:
        cause.at_most("likely", "With no cabling from before, nothing shows that this is new.", "earlier cabling")
    return cause


def _devices(case: Case, changes: pl.DataFrame) -> list[str]:
    ends = pl.concat(changes[column] for column in ("source", "old_target", "new_target")).drop_nulls().implode()
    nodes = pl.concat(fabric.nodes.select("node", "device") for fabric in (case.sound_run.fabric, case.cabling))
    return nodes.filter(pl.col("node").is_in(ends))["device"].unique(maintain_order=True).to_list()


def _new_routes(case: Case, diff: pl.DataFrame, effect: Effect) -> list[Cause]:
    before, after = case.after.model.job.routing, effect.routing
    assert isinstance(before, Forwarding)
    assert isinstance(after, Forwarding)
    different = after.entries.join(before.entries, on=list(ENTRIES.dtypes), how="anti")
    routes = f"{different.height:,} of {counted(after.entries.height, 'entry')} in the forwarding tables differ."
    if effect.changes:
        cause = _cable_cause(case, diff, effect)
        cause.evidence.append(routes)
        return [cause]
    subject = f"the forwarding tables of {counted(different['switch_guid'].n_unique(), 'switch')}"
    action = "See in the subnet manager's log whether its routing engine changed, or fell back to minhop."
    return [Cause("new routes", subject, [routes], action, effect)] if different.height else []


def unhealthy_cables(case: Case, readings: Readings, known: list[Cause]) -> list[Cause]:
    """Flaps and errors. Counters do not say how long each stalled the job, so none is simulated."""
    if readings.events is None:
        return []
    links = case.links.select(
        "link", "used", "lower_device", "upper_device", "lower_level", "source_port", "target_port"
    )
    flaps = pl.col("flaps")
    # A host cannot restart under a job that goes on running.
    rebooted = (
        (pl.col("lower_level") == 0)
        & ~pl.col("is_recent")
        & (pl.len() > 1).over("lower_device")
        & (flaps.min() * 2 > flaps.max()).over("lower_device")
    )
    found = readings.events.join(links, on="link").with_columns(rebooted=rebooted.fill_null(False)).filter(IS_FAULTY)
    causes = []
    for row in found.sort("is_recent", "flaps", "errors", descending=True, nulls_last=True).iter_rows(named=True):
        kind = "flapping cable" if row["status"] == "flapping" else "cable errors"
        subject = f"{end_in_words(row['target'], row['target_port'])} to {row['source']}"
        action = "Replace the cable or its transceivers; until then, disable the port or drain the host."
        devices = [row["lower_device"], row["upper_device"]]
        cause = Cause(kind, subject, [_counted(row)], action, None, [row["link"]], devices)
        if not row["used"]:
            cause.alibi = _NOT_CROSSED
        elif row["rebooted"]:
            cause.alibi = "So did the host's other cables: it was restarted."
        elif _was_as_bad(case, row, readings.earlier):
            cause.alibi = "It was as bad before."
        elif same_cable := next((other for other in known if row["link"] in other.links), None):
            same_cable.evidence.append(_counted(row))
        if not readings.is_rise:
            cause.at_most("possible", "One reading of the counters does not say when that happened.", "counters")
        causes.append(cause.at_most("likely", "Counters do not say how long that stalled the job."))
    return [cause for cause in causes if cause.alibi] + _fewer([cause for cause in causes if not cause.alibi])


def _counted(link: dict[str, Any]) -> str:
    period = "" if link["seconds"] is None else f" in {duration(link['seconds'])}"
    counts = [
        f"{words} {'at least ' if link['reset'] or link['saturated'] else ''}{counted(round(link[column]), noun)}"
        for column, words, noun in (("flaps", "went down", "time"), ("errors", "counted", "error"))
        if link[column]
    ]
    return f"The link {listed(counts)}{period}." if counts else "Its error counters are stuck at their highest value."


def _was_as_bad(case: Case, link: dict[str, Any], earlier: pl.DataFrame | None) -> bool:
    """For the job, which must have crossed it then too. A mean over days says nothing of the rate in its run."""
    rate = "flaps_per_hour" if link["status"] == "flapping" else "errors_per_s"
    if earlier is None or link[rate] is None or not (link["is_recent"] and case.is_placed):
        return False
    crossed = earlier.join(case.earlier_links.filter("used"), on="link", how="semi")
    return bool((link[rate] < 2 * crossed.filter(link=link["link"], status=link["status"])[rate]).any())


def _fewer(causes: list[Cause]) -> list[Cause]:
    if len(causes) <= MOST_CHANGES:
        return causes
    last, *rest = causes[MOST_CHANGES - 1 :]
    last.evidence.append(f"These flap or count errors too: {listed(cause.subject for cause in rest)}.")
    last.subject += f", and {counted(len(rest), 'more cable')}"
    last.links += [link for cause in rest for link in cause.links]
    last.devices += [device for cause in rest for device in cause.devices]
    return causes[:MOST_CHANGES]
