"""Causes in the cables: what the diff shows, the routes that followed, and flaps and errors."""

from typing import Any

import polars as pl

from workbench.fabric.diff import cable_in_words
from workbench.routing.forwarding import ENTRIES, Forwarding
from workbench.studies.blame.case import Case
from workbench.studies.blame.readings import Readings
from workbench.studies.blame.scenario import Cause, Effect
from workbench.wording import counted, duration, listed

MOST_CHANGES = 12
_ACTIONS = {
    "slow cable": "Clean and reseat both ends, or replace the cable.",
    "missing cable": "Find out why the port is down, and restore the cable.",
    "moved cable": "Put the cable back where the wiring plan has it.",
    "new cable": "Check that the cable is in the wiring plan.",
}


def changed_cables(case: Case) -> list[Cause]:
    """A cause for each change that the job's traffic meets. Cables that traded ports go together."""
    earlier = case.sound_run.links.select("utilization", old_link="link")
    diff = (
        case.diff.with_row_index("row")
        .with_columns(group=case.model.change.groups, rewires=case.model.change.rewires)
        .join(earlier, on="old_link", how="left", maintain_order="left")
        .with_columns(
            met=(pl.col("utilization") > 0).fill_null(False)
            | pl.col("new_link").is_in(case.links.filter("used")["link"].implode())
        )
    )
    causes = []
    tables = [routing for routing in case.model.routings if isinstance(routing, Forwarding)]
    if len(tables) == 2 and tables[0] is not tables[1]:
        # No tables exist for only some of the moved cables, so those and the new routes are one cause.
        causes += _new_routes(case, diff.filter("rewires"), *tables)
        diff = diff.filter(~pl.col("rewires"))
    diff = diff.with_columns(pl.col("met").any().over("group"))
    for row in diff.filter(~pl.col("met")).iter_rows(named=True):
        case.noticed.append((_kind(row), cable_in_words(**row), "The job's traffic does not cross it."))
    met = diff.filter("met").sort(pl.col("utilization").max().over("group"), descending=True, nulls_last=True)
    groups = met.partition_by("group", maintain_order=True)
    if len(groups) > MOST_CHANGES:
        groups[MOST_CHANGES - 1 :] = [pl.concat(groups[MOST_CHANGES - 1 :])]
    return causes + [_cable_cause(case, group) for group in groups]


def _kind(change: dict[str, Any]) -> str:
    if change["change"] != "changed":
        return "missing cable" if change["change"] == "removed" else "new cable"
    if change["reason"] == "recabled":
        return "moved cable"
    return "slow cable" if change["new_gbps"] < change["old_gbps"] else "new cable"


def _cable_cause(case: Case, changes: pl.DataFrame) -> Cause:
    rows = changes.rows(named=True)
    first, kind = rows[0], _kind(rows[0])
    subject = f"{first['source']}{_port(first['source_port'])} to {first['old_target'] or first['new_target']}"
    if len(rows) > 1:
        subject += f", and {counted(len(rows) - 1, 'more cable')}"
    evidence = [f"In the cabling, {cable_in_words(**row)}." for row in rows[:3]]
    links = changes["new_link"].drop_nulls().to_list()
    effect = Effect(changes=tuple(changes["row"]))
    return Cause(kind, subject, evidence, _ACTIONS[kind], effect=effect, links=links, devices=_devices(case, changes))


def _port(number: int | None) -> str:
    return "" if number is None else f" port {number}"


def _devices(case: Case, changes: pl.DataFrame) -> list[str]:
    ends = pl.concat(changes[column] for column in ("source", "old_target", "new_target")).drop_nulls().implode()
    nodes = pl.concat(fabric.nodes.select("node", "device") for fabric in (case.model.before, case.cabling))
    return nodes.filter(pl.col("node").is_in(ends))["device"].unique(maintain_order=True).to_list()


def _new_routes(case: Case, rewired: pl.DataFrame, before: Forwarding, after: Forwarding) -> list[Cause]:
    different = after.entries.join(before.entries, on=list(ENTRIES.dtypes), how="anti")
    if different.is_empty() and rewired.is_empty():
        return []
    routes = f"{different.height:,} of {counted(after.entries.height, 'entry')} in the forwarding tables differ."
    effect = Effect(changes=tuple(rewired["row"]), new_routes=True)
    if rewired.is_empty():
        subject = f"the forwarding tables of {counted(different['switch_guid'].n_unique(), 'switch')}"
        action = "See in the subnet manager's log whether its routing engine changed, or fell back to minhop."
        return [Cause("new routes", subject, [routes], action, effect=effect)]
    cause = _cable_cause(case, rewired.sort("met", "utilization", descending=True, nulls_last=True))
    cause.effect = effect
    cause.evidence.append(routes)
    return [cause]


def unhealthy_cables(case: Case, readings: Readings, known: list[Cause]) -> list[Cause]:
    """Flaps and errors on the job's links. Counters do not say how long each stalled it, so none is simulated."""
    if readings.events is None:
        return []
    links = case.links.select(
        "link", "used", "lower_device", "upper_device", "lower_level", "source_port", "target_port"
    )
    table = readings.events.join(links, on="link")
    flaps = pl.col("flaps")
    rebooted = (
        (pl.col("lower_level") == 0)
        & (pl.len() > 1).over("lower_device")
        & (flaps.min() * 2 > flaps.max()).over("lower_device")
    )
    found = table.with_columns(rebooted=rebooted.fill_null(False)).filter(
        pl.col("status").is_in(["flapping", "errors"])
    )
    causes = []
    for row in found.sort("flaps", "errors", descending=True, nulls_last=True).iter_rows(named=True):
        kind = "flapping cable" if row["status"] == "flapping" else "cable errors"
        subject, evidence = f"{row['target']}{_port(row['target_port'])} to {row['source']}", _counted(row)
        same_cable = next((cause for cause in known if row["link"] in cause.links), None)
        if not row["used"]:
            case.noticed.append((kind, subject, f"{evidence} The job's traffic does not cross it."))
        elif row["rebooted"]:
            case.noticed.append((kind, subject, f"{evidence} So did the host's other cables: it was restarted."))
        elif _was_as_bad(row, readings.earlier):
            case.noticed.append((kind, subject, f"{evidence} It was as bad before."))
        else:
            if same_cable:
                same_cable.evidence.append(evidence)
            action = "Replace the cable or its transceivers; until then, disable the port or drain the host."
            devices = [row["lower_device"], row["upper_device"]]
            confidence = "likely" if readings.is_rise else "possible"
            found_so = [evidence, "The job's traffic crosses it."]
            causes.append(Cause(kind, subject, found_so, action, confidence, None, [row["link"]], devices))
    return _at_most(causes)


def _counted(link: dict[str, Any]) -> str:
    period = "" if link["seconds"] is None else f" in {duration(link['seconds'])}"
    counts = [
        f"{words} {'at least ' if link['reset'] or link['saturated'] else ''}{counted(round(link[column]), noun)}"
        for column, words, noun in (("flaps", "went down", "time"), ("errors", "counted", "error"))
        if link[column]
    ]
    return f"The link {listed(counts)}{period}." if counts else "Its error counters are stuck at their highest value."


def _was_as_bad(link: dict[str, Any], earlier: pl.DataFrame | None) -> bool:
    rate = "flaps_per_hour" if link["status"] == "flapping" else "errors_per_s"
    if earlier is None:
        return False
    rates = earlier.filter(link=link["link"], status=link["status"])[rate].drop_nulls()
    return bool(len(rates)) and link[rate] is not None and link[rate] < 2 * rates[0]


def _at_most(causes: list[Cause]) -> list[Cause]:
    if len(causes) <= MOST_CHANGES:
        return causes
    kept, rest = causes[: MOST_CHANGES - 1], causes[MOST_CHANGES - 1 :]
    evidence = [f"They flap or count errors too: {listed(cause.subject for cause in rest)}."]
    links, devices = ([name for cause in rest for name in getattr(cause, part)] for part in ("links", "devices"))
    subject = counted(len(rest), "more cable")
    return [*kept, Cause(rest[0].kind, subject, evidence, rest[0].action, rest[0].confidence, None, links, devices)]
