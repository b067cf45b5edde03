"""Applications, with their state logs, allocations and pending requests."""

from typing import Any

from workbench.formats.yunikorn.observations import Observations
from workbench.formats.yunikorn.values import (
    Record,
    count,
    flag,
    integer,
    items,
    name,
    partition_name,
    record,
    resources,
    text,
)
from workbench.scheduler.schemas import ENDING_STATES, FINISHED_STATES, RESOURCES, RUNNING_STATES

_NS_PER_MS = 1_000_000


def read_application(seen: Observations, app: Record) -> None:
    run = {"application": name(app, "applicationID"), "submit_time": seen.instant(app.get("submissionTime"))}
    place = {"partition": partition_name(app.get("partition")) or seen.partition, "queue": text(app.get("queueName"))}
    state = text(app.get("applicationState"))
    start_time = end_time = None
    for entry in map(record, items(app.get("stateLog"))):
        time, entered = seen.instant(entry.get("time")), name(entry, "applicationState")
        seen.add("state_changes", {"time": time, "state": entered, **run})
        if entered in RUNNING_STATES:
            start_time, end_time = start_time or time, None
        elif entered in ENDING_STATES or (entered in FINISHED_STATES and end_time is None):
            end_time = time
    finish_time = seen.instant(app.get("finishedTime"))
    used, peak = resources(app.get("usedResource")), resources(app.get("maxUsedResource"))
    row = {
        **run,
        **place,
        "user": text(app.get("user")),
        "state": state,
        # startTime is reset at each return to Running, so the log comes first.
        "start_time": start_time or seen.instant((integer(app.get("startTime")) or 0) * _NS_PER_MS),
        "end_time": end_time or finish_time,
        "finish_time": finish_time,
        **{resource: max(used[resource], peak[resource]) for resource in RESOURCES},
        "other_resources": peak["other_resources"] or used["other_resources"],
        **resources(app.get("usedResource"), "used_"),
        **(resources(app["pendingResource"], "pending_") if "pendingResource" in app else {}),
        "gpu_seconds": _gpu_seconds(app),
        "groups": ",".join(filter(None, map(text, items(app.get("groups"))))) or None,
        "message": text(app.get("rejectedMessage")),
    }
    seen.add_sighting("applications", row)
    read_allocations(seen, app.get("allocations"), run | place)
    for request in map(record, items(app.get("requests"))):
        _read_request(seen, request, run)


def read_allocations(seen: Observations, allocations: Any, known: Record) -> None:
    """`known` holds the columns that the enclosing application or node supplies."""
    copies: dict[tuple[str, str | None], set[str | None]] = {}
    for allocation in map(record, items(allocations)):
        key, uuid = name(allocation, "allocationKey"), text(allocation.get("uuid"))
        node = text(allocation.get("nodeId")) or known.get("node")
        owner = named = text(allocation.get("applicationId")) or known.get("application")
        if uuid:
            owner = seen.owner_of_uuid.setdefault(uuid + key, named)
        enclosed = owner == known.get("application", owner)
        if owner != named or not enclosed:
            seen.warn(
                "shared-allocations",
                "some allocations are listed under two applications; the first applicationId read was kept.",
            )
        # Up to 1.5 one request could be placed several times, even on one node.
        uuids = copies.setdefault((key, node), set())
        uuids.add(uuid)
        row = {
            "queue": text(allocation.get("queueName")),
            "partition": partition_name(allocation.get("partition")) or seen.partition,
            **(known if enclosed else {}),
            "allocation": key if len(uuids) == 1 else f"{key}#{len(uuids)}",
            "application": owner,
            "node": node,
            **resources(allocation.get("resource")),
            "priority": integer(allocation.get("priority")) or 0,
            "placeholder": flag(allocation.get("placeholder")),
            "request_time": seen.instant(allocation.get("requestTime")),
            "allocation_time": seen.instant(allocation.get("allocationTime")),
        }
        seen.add_sighting("allocations", row)


def _read_request(seen: Observations, request: Record, run: Record) -> None:
    asked = {
        "allocation": name(request, "allocationKey"),
        "request_time": seen.instant(request.get("requestTime")),
        **resources(request.get("resource")),
    }
    for entry in map(record, items(request.get("allocationLog")) or [None]):
        reason = {"message": text(entry.get("message")), "attempts": count(entry.get("count"))}
        seen.add_sighting("requests", run | asked | reason)


def _gpu_seconds(app: Record) -> float | None:
    in_1_6 = record(app.get("resourceUsage")).get("TrackedResourceMap")
    by_instance_type = record(record(app.get("resourceHistory")).get("resourceUsage") or in_1_6)
    return sum(resources(usage)["gpus"] for usage in by_instance_type.values()) if by_instance_type else None
